"""Run the cases of one light cone on threads, within the memory budget and the allowance of work."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from noisegrad._util.blas import one_blas_thread
from noisegrad._util.memory import readable
from noisegrad.engine.api import NOTHING, Call, GaveUp, Problem
from noisegrad.engine.backends.mps.core.evolution import Segments
from noisegrad.engine.backends.mps.core.factorisation import UNCOUNTED_SHARE
from noisegrad.engine.backends.mps.state.accuracy import TruncationErrors
from noisegrad.engine.backends.mps.state.case import Case
from noisegrad.engine.backends.mps.state.compiled_cone import LoweredCone
from noisegrad.engine.backends.mps.state.initial_state import Start
from noisegrad.engine.frontend.unravelling import CaseResults, Cases, UnravelledCone
from noisegrad.engine.runtime.threads import thread_count
from noisegrad.engine.runtime.work import WorkCounter
from noisegrad.errors import TooLargeError

Result = TypeVar("Result")

#: The share of the budget for chains. The rest is for the tables that have a row for each sample or case.
CHAINS_SHARE = 0.6

#: A shorter case spends most of its time in Python, where threads only get in each other's way.
_WORTH_THREADS_SECONDS = 2e-3

#: A kick whose spread is below this is unitary but for rounding.
_UNITARY_SPREAD = 1e-12

#: Kicks are steered if one has more spread than the first, or all together have more than the second. Steering keeps
#: the norm from scattering, but now and then spoils the mirroring of a pair.
_STRONG_SPREAD = 0.05
_MAX_UNSTEERED_SPREAD = 0.5


class ChainCone(LoweredCone):
    """A `CompiledCone`."""

    def __init__(self, cone: UnravelledCone, problem: Problem) -> None:
        super().__init__(cone)
        self.problem = problem
        columns = np.arange(problem.width)[self.readings.columns]
        self.precise_columns = np.isin(columns, list(problem.precise_columns))

    @property
    def uncounted_distance(self) -> float:
        """How far the state may be from the exact one through what the splits drop as rounding errors."""
        return math.sqrt(UNCOUNTED_SHARE) * int(self.schedule.steps["span"].sum())

    def simulator(self, spreads: np.ndarray, call: Call) -> ChainSimulator:
        needs_steering = (spreads > _STRONG_SPREAD).any() or spreads @ self.kicks.uses > _MAX_UNSTEERED_SPREAD
        return ChainSimulator(self, call, spreads, bool(needs_steering))


def memory_refusal(bond: int, needed: float, budget: float) -> str:
    """Why chains of so many bytes do not fit, or nothing if they do."""
    if needed <= CHAINS_SHARE * budget:
        return ""
    return (
        f"An MPS of bond dimension {bond} needs a memory budget of {readable(needed / CHAINS_SHARE)} here, but it is "
        f"{readable(budget)}. A smaller bond dimension would help; `memory` sets the budget."
    )


class ChainSimulator:
    """A `CaseSimulator` for one call. It counts its own work."""

    seconds = 0.0

    def __init__(self, cone: ChainCone, call: Call, spreads: np.ndarray, steers: bool) -> None:
        self._cone = cone
        self._call = call
        self._bond: int = call.method.bond  # type: ignore[attr-defined]
        self._steered = (spreads > _UNITARY_SPREAD) & steers
        self.preserves_norm = not (spreads > _UNITARY_SPREAD).any()

    def run(self, cases: Cases, room: float = 0, earlier: CaseResults | None = None) -> CaseResults:
        cone = self._cone
        num_cases = len(cases.keys)
        wants_gradient = cases.d_raw.size > 0

        def table(width: int, wanted: bool, dtype: type = float) -> np.ndarray:
            return np.zeros((num_cases, width if wanted else 0), dtype)

        varying = [preparation for preparation in cone.preparations if preparation.varies]
        results = CaseResults(
            raw=table(cone.readings.num_raw, True),
            d_angles=table(len(cone.angles), wants_gradient),
            d_kick_operators=table(cone.kicks.num_entries, wants_gradient and cone.kicks.varies, complex),
            d_amplitudes=[table(preparation.length, wants_gradient, complex) for preparation in varying],
            final_states=NOTHING,
            truncation_errors=table(cone.readings.width, cases.check_every > 0),
            distances=table(1, cases.check_every > 0),
        )
        first_order = self.map(partial(self._read_case, cases, results), cases)
        if cases.check_every:
            # The cases of a sample all take the first-order errors of the one that measured them.
            measured = first_order[:: cases.check_every]
            results.truncation_errors[:] += np.repeat(measured, cases.check_every, axis=0)
            results.distances[results.truncation_errors.any(axis=1)] += cone.uncounted_distance
            bounds = results.distances * cone.readings.ranges
            np.minimum(results.truncation_errors, bounds, out=results.truncation_errors)
        return results

    def map(self, function: Callable[[int, Case], Result], cases: Cases) -> list[Result]:
        """Take each case through the circuit, and call a function with its number and its final state."""
        call = self._call
        numbers = range(len(cases.keys))
        threads, segments = self._share_memory(len(numbers), _goes_back(cases, 0))
        advice = "A smaller bond dimension would be quicker."
        counter = WorkCounter(call.allowance - call.spent, call.method, advice)
        shared_start: Start | None = None

        def start_of(number: int) -> Start:
            amplitudes = [_row(cases, number, table) for table in cases.amplitudes]
            return self._cone.initial_state.start(amplitudes, self._bond, counter)

        def run_case(number: int) -> Result:
            factors = self._cone.factors.for_case(
                key=int(cases.keys[number]),
                angles=_row(cases, number, cases.angles),
                operators=_row(cases, number, cases.kick_operators),
                steered=self._steered,
            )
            start = shared_start or start_of(number)
            tape = segments if _goes_back(cases, number) else None
            # If any case could give up, which one does so first would depend on the threads.
            may_give_up = number == 0 and math.isfinite(call.allowance)
            return function(number, Case(self._cone, factors, start, self._bond, counter, tape, may_give_up))

        try:
            with one_blas_thread():
                if all(len(table) == 1 for table in cases.amplitudes):
                    shared_start = start_of(0)
                results = counter.map(run_case, numbers, threads)
        except GaveUp as collapse:  # what the other threads had done by then does not count
            call.spent += collapse.progress * self._cone.needs(self._bond, 0).value_seconds
            raise
        except TooLargeError:
            call.spent = call.allowance
            raise
        call.spent += counter.seconds
        return results

    def _share_memory(self, num_cases: int, goes_back: bool) -> tuple[int, Segments]:
        """How many threads fit in the budget, and the segments for each one's way back."""
        problem = self._cone.problem
        room = CHAINS_SHARE * problem.budget.limit
        threads = min(thread_count(problem.threads), num_cases)
        needs = self._cone.needs(self._bond, room / threads)
        needed = needs.gradient_bytes if goes_back else needs.value_bytes
        refusal = memory_refusal(self._bond, needed, problem.budget.limit)
        if refusal:
            raise TooLargeError(refusal)
        threads = min(threads, int(room // needed)) if needs.value_seconds > _WORTH_THREADS_SECONDS else 1
        problem.budget.make_room(threads * needed / CHAINS_SHARE)
        return threads, needs.segments

    def _read_case(self, cases: Cases, results: CaseResults, number: int, case: Case) -> np.ndarray:
        """Fill a case's row of the results, and return its first-order errors if it is one that measures them."""
        cone = self._cone
        raw = results.raw[number] = case.raw_numbers()
        if cases.d_raw.size:
            d_raw = _row(cases, number, cases.d_raw).copy()
            if self.preserves_norm:
                # The norm then has no gradient. Without its part along the state, the adjoint state truncates better.
                d_raw[0] -= d_raw @ raw / raw[0]
            gradients = case.add_gradients(d_raw, results.d_angles[number], results.d_kick_operators[number])
            for table, gradient in zip(results.d_amplitudes, gradients):
                table[number] = gradient
        if not cases.check_every:
            return NOTHING

        if case.total_discarded or cone.precise_columns.any():
            errors = TruncationErrors(case, raw, _row(cases, number, cases.noise)[None], cone.precise_columns)
            results.distances[number] = raw[0] * case.distance
            results.truncation_errors[number] = errors.second_order()
            is_useless = (results.truncation_errors[number] >= cone.readings.ranges).all()
            if _goes_back(cases, number) and not is_useless:
                return errors.first_order()
        return np.zeros(cone.readings.width)


def _goes_back(cases: Cases, number: int) -> bool:
    """Whether a case needs a tape: for its gradient, or to measure its errors."""
    return cases.d_raw.size > 0 or (cases.check_every > 0 and number % cases.check_every == 0)


def _row(cases: Cases, number: int, table: np.ndarray) -> np.ndarray:
    """A case's row of a table that has one for each of some equal groups of consecutive cases."""
    return table[number * len(table) // len(cases.keys)]
