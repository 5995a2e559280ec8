"""All the methods that can take one call. They race for a tolerance, and they check each other's errors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from noisegrad._util.memory import readable
from noisegrad.circuit import Samples
from noisegrad.engine.api import Call, GaveUp, Method, Problem
from noisegrad.engine.backends.mps import MPS
from noisegrad.engine.backends.mps.operator import MPO
from noisegrad.engine.backends.pauli import PauliPropagation
from noisegrad.engine.backends.statevector import Trajectories
from noisegrad.engine.select.candidate import VALUE_SHARE, Candidate
from noisegrad.engine.select.choice import ExactGuess, is_pure
from noisegrad.engine.select.conjunctions import has_wide_and
from noisegrad.engine.select.exact import Exact
from noisegrad.engine.select.opinion import Opinion
from noisegrad.engine.select.patch_check import PatchCheck
from noisegrad.engine.select.patches import Patch
from noisegrad.engine.select.side_runs import SideRuns
from noisegrad.errors import NoisegradError, TooLargeError

#: The approximate methods that compete, each at its loosest useful setting.
FIRST_TRIES: list[Method] = [PauliPropagation(0.03), Trajectories(32), MPS(8, trajectories=4), MPO(16)]


def _first_tries(problem: Problem) -> Iterator[Method]:
    """Those that suit this problem."""
    has_noise = not is_pure(problem)
    for method in FIRST_TRIES:
        if isinstance(method, MPS) and (not has_noise or isinstance(problem.outputs[0], Samples)):
            yield replace(method, trajectories=None)  # it needs none, or takes one for each shot
        elif has_noise or not isinstance(method, Trajectories):  # which would be the exact state vector
            yield method


class Panel:
    """The candidates for a call of one run.

    Args:
        exact_guess: The exact method is planned only once that guess makes it the cheapest way forward.
        patches: Gives small parts of the problem, on which the exact method can measure another's error.
        adapt: Changes each method before its first try, such as by redrawing it.
        before_try: Hears of each method just before it runs.

    Attributes:
        reasons: A sentence for each method that cannot take the call.
        tighter_runs: Runs beside the race, which check a claim against its own method.
        patch_check: Runs on the patches.
    """

    def __init__(
        self,
        problem: Problem,
        exact_guess: ExactGuess,
        patches: Callable[[int], list[Patch]],
        call: Call,
        adapt: Callable[[Method], Method] = lambda method: method,
        before_try: Callable[[Method], object] | None = None,
    ) -> None:
        self.problem = problem
        self.call = call
        self._exact_guess = exact_guess
        self._patches = patches
        self._adapt = adapt
        self._before_try = before_try
        self.candidates: list[Candidate] = []
        self.reasons: list[str] = []
        self.tighter_runs = SideRuns(problem, call)
        self.patch_check = PatchCheck(patches, call)
        for method in (Exact(), *_first_tries(problem)):
            self._admit(adapt(method))

    @property
    def spent(self) -> float:
        """The estimated seconds of all that has run."""
        return sum(each.spent for each in self.candidates) + self.tighter_runs.spent + self.patch_check.spent

    def of_samples(self, samples: np.ndarray) -> Panel:
        """A fresh panel for the call's samples with these indices."""
        return Panel(
            self.problem, self._exact_guess, self._patches, self.call.of_samples(samples), self._adapt
        )

    def hear(self, candidate: Candidate, allowance: float) -> Opinion | None:
        """A candidate's next try. It is None if the candidate had yet to be planned, or did not get to the end."""
        if not candidate.is_planned:
            candidate.make_plan()
            self._note_if_too_large(candidate)
            return None
        if self._before_try is not None:
            self._before_try(candidate.method)
        try:
            return candidate.attempt(min(allowance, candidate.first_allowance))
        except GaveUp as error:
            candidate.retry(error.progress)
        except TooLargeError:
            if candidate.first_allowance < allowance:
                candidate.postpone()
            else:
                candidate.price = math.inf
        return None

    def is_blind(self, method: Method) -> bool:
        """Whether the method can lose most of this problem's value with no sign of it in its error."""
        return isinstance(method, PauliPropagation | MPO) and self._has_wide_and

    @cached_property
    def _has_wide_and(self) -> bool:
        return has_wide_and(self.problem.operations, self.call)

    def _admit(self, method: Method) -> None:
        # Samples may share nearly all their work, so the least that a batch costs is that of one sample.
        guess = VALUE_SHARE * self._exact_guess.seconds + self._exact_guess.planning_seconds
        try:
            candidate = Candidate(method, self.problem, self.call, guess if method.exact else None)
        except NoisegradError as error:
            self.reasons.append(str(error))
            return
        self.candidates.append(candidate)
        self._note_if_too_large(candidate)

    def _note_if_too_large(self, candidate: Candidate) -> None:
        if math.isinf(candidate.price):
            memory = candidate.simulation.plan(candidate.method).memory
            self.reasons.append(f"{type(candidate.method).__name__} would need {readable(memory)}.")
