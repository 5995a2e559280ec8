"""Measure a method's true error on small patches of a circuit (patches.py), and widen its error on the whole to match.

What makes truncation lose a value is mostly local: an ordered state, a weak coupling, small steps that add up. So it
happens on a patch too, where the exact method shows it, whatever its cause. A patch's value may be far from the whole
circuit's. That does no harm, since only the method's gap to it counts.

A patch never confirms an error. It shows nothing of an effect that takes more wires than it has.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisegrad.engine.api import Call, Method
from noisegrad.engine.frontend.spots import spread_out
from noisegrad.engine.select.exact import Exact
from noisegrad.engine.select.opinion import Opinion
from noisegrad.engine.select.patches import MAX_PATCH_SAMPLES, Patch
from noisegrad.engine.select.side_runs import SideRuns

#: The gap on the whole circuit is taken to be up to so many times that on a patch, term for term.
_FINITE_SIZE_MARGIN = 2.0

#: A run on a patch may take as long as the claim did, or so many seconds.
_LEAST_ALLOWANCE = 1.0

#: About the seconds that it takes to prepare the simulations of a patch, which no run counts.
_PREPARING_SECONDS = 0.15


class _Measured(NamedTuple):
    """A method's true gaps on a patch and the errors that it gave there, for each column of the whole problem."""

    gaps: np.ndarray
    errors: np.ndarray
    shares: np.ndarray


class PatchCheck:
    """That of one call.

    Args:
        patches: Cuts those of the call's problem, with the first around the output of a given column.
    """

    def __init__(self, patches: Callable[[int], list[Patch]], call: Call) -> None:
        self._patches = patches
        self._call = call
        self._runs: dict[Patch, list[SideRuns]] = {}

    @property
    def spent(self) -> float:
        """The estimated seconds of all runs so far."""
        return sum(map(self._spent_on, self._runs))

    def cover(self, claim: Opinion, cost: float, budget: float) -> np.ndarray:
        """The errors that the patches call for. The first patch always runs, and the others within the budget.

        Args:
            cost: The seconds that the claim took.
        """
        total = np.zeros((len(_Measured._fields), claim.outputs.shape[1]))
        least_certain_column = int(claim.truncation.max(axis=0).argmax())
        for patch in self._patches(least_certain_column):
            if patch not in self._runs:
                call = self._few_samples(claim)
                self._runs[patch] = [SideRuns(problem, call) for problem in patch.problems]
            total[:, patch.columns] += self._measured(patch, claim.method, max(cost, _LEAST_ALLOWANCE))
            budget -= self._spent_on(patch)
            if budget < self._spent_on(patch):
                break
        return _extrapolated(_Measured(*total), claim)

    def _few_samples(self, claim: Opinion) -> Call:
        call = self._call
        if call.samples <= MAX_PATCH_SAMPLES:
            return call
        inputs = call.inputs.reshape(call.samples, -1)
        return call.of_samples(spread_out(MAX_PATCH_SAMPLES, claim.outputs, claim.truncation, inputs))

    def _spent_on(self, patch: Patch) -> float:
        return sum(_PREPARING_SECONDS + runs.spent for runs in self._runs[patch])

    def _measured(self, patch: Patch, method: Method, allowance: float) -> _Measured:
        """For each of the patch's columns, the boundary and the sample with the largest gap."""
        gaps, errors = [], []
        for runs in self._runs[patch]:
            opinion = runs.run(method, allowance).opinion
            truth = opinion and runs.run(Exact(), allowance).opinion
            if opinion and truth:
                gaps += list(np.maximum(opinion.gap_to(truth) - truth.rounding, 0.0))
                errors += list(opinion.errors)
        if not gaps:
            return _Measured(*np.zeros((len(_Measured._fields), len(patch.columns))))
        worst = np.argmax(gaps, axis=0), np.arange(len(patch.columns))
        return _Measured(np.array(gaps)[worst], np.array(errors)[worst], patch.shares)


def _extrapolated(measured: _Measured, claim: Opinion) -> np.ndarray:
    """The larger of two guesses: the gap grows with the number of terms, or as the method's own error does."""
    gaps, errors, shares = measured
    by_terms = _FINITE_SIZE_MARGIN * _ratio(gaps, shares)
    # An output that is on no patch is taken to fall short as the others do together.
    shortfall = np.where(shares > 0, _ratio(gaps, errors), _ratio(gaps.sum(), errors.sum()))
    return np.maximum(by_terms, np.maximum(shortfall, 1.0) * claim.errors)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """It is 0 where the denominator is."""
    return numerator / np.where(denominator > 0, denominator, np.inf)
