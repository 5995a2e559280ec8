"""Runs that a check makes beside the race. They are kept, since a race may have several claims checked."""

from __future__ import annotations

from typing import NamedTuple

from noisegrad.engine.api import Call, Method, Problem
from noisegrad.engine.select.candidate import planned_price
from noisegrad.engine.select.opinion import Opinion
from noisegrad.errors import TooLargeError


class Run(NamedTuple):
    """What a method gave, or None if it was broken off, and the estimated seconds that it took."""

    opinion: Opinion | None
    cost: float


class SideRuns:
    """Those of one call on one problem."""

    def __init__(self, problem: Problem, call: Call) -> None:
        self._problem = problem
        self._call = call
        self._runs: dict[Method, Run] = {}

    def __contains__(self, method: Method) -> bool:
        return method in self._runs

    @property
    def spent(self) -> float:
        """The estimated seconds of all runs so far."""
        return sum(run.cost for run in self._runs.values())

    def run(self, method: Method, allowance: float, with_errors: bool = True) -> Run:
        """The call under this method, unless that takes more than so many seconds."""
        if method not in self._runs:
            self._runs[method] = self._new_run(method, allowance, with_errors)
        return self._runs[method]

    def _new_run(self, method: Method, allowance: float, with_errors: bool) -> Run:
        call = self._call.under(method)
        call.allowance = allowance
        try:
            simulation = self._problem.simulation_by(method)
            price = planned_price(simulation, call, self._problem) if method.predictable else 0.0
            if price > allowance:
                return Run(None, 0.0)
            opinion_of = Opinion.of if with_errors else Opinion.without_errors
            opinion = opinion_of(simulation, call, self._problem.width)
        except TooLargeError:
            return Run(None, allowance)  # how far it had got depends on its threads, and no choice may
        return Run(opinion, max(price, call.spent))
