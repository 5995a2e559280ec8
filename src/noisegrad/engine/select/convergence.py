"""Compare a claim with tighter runs of its own method.

A method can be wrong in the same way at every setting, so such runs never confirm a claim. But they often refute one.
An estimated error falls short mostly at loose settings, on kinds of circuit that its formula was not fitted to. Those
runs are also the cheapest, and a tighter one that costs a fraction of a second has moved most of the way to the truth.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisegrad.engine.api import Call, Method, Problem
from noisegrad.engine.select.opinion import Opinion
from noisegrad.errors import TooLargeError

#: Each run aims at an error that is so many times smaller than the last, and is taken to cost so many times as much.
_STEP = 3.0

#: The most runs for one claim.
_MAX_RUNS = 4


class _Run(NamedTuple):
    """What a method gave, or None if it was broken off, and the estimated seconds that it took."""

    opinion: Opinion | None
    cost: float


class TighterRuns:
    """Those of one call. They are kept, since a race may have the same claim checked again."""

    def __init__(self, problem: Problem, call: Call) -> None:
        self._problem = problem
        self._call = call
        self._runs: dict[Method, _Run] = {}

    @property
    def spent(self) -> float:
        """The estimated seconds of all runs so far."""
        return sum(run.cost for run in self._runs.values())

    def cover(self, claim: Opinion, cost: float, budget: float) -> np.ndarray:
        """The claim's gap to the tightest run within the budget, plus that run's error.

        Args:
            cost: The seconds that the claim took.
        """
        tightest = claim
        for _ in range(_MAX_RUNS):
            method = tightest.method.rebalanced(_STEP, 1.0)
            if method not in self._runs:
                if _STEP * cost > budget:
                    break
                self._runs[method] = self._run(method, budget)
            opinion, cost = self._runs[method]
            if opinion is None:
                break
            tightest = opinion
            budget -= cost
        return claim.gap_to(tightest) + tightest.errors

    def _run(self, method: Method, allowance: float) -> _Run:
        call = self._call.under(method)
        call.allowance = allowance
        try:
            return _Run(
                Opinion.of(self._problem.simulation_by(method), call, self._problem.width), call.spent
            )
        except TooLargeError:
            return _Run(None, allowance)  # how far it had got depends on its threads, and no choice may
