"""Matrix product operators as a backend of the engine: plans, budgets, and the rows of a call on several threads.

A *row* is one set of values for the features: a sample of a run, or a whole run if no gate depends on the inputs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisegrad._util.blas import one_blas_thread
from noisegrad._util.memory import readable
from noisegrad.engine.api import NOTHING, Call, ErrorParts, Gradients, Method, Plan, Problem
from noisegrad.engine.backends.mps.operator import costs
from noisegrad.engine.backends.mps.operator.accuracy import ROUNDING, error_of, rounding_error_of
from noisegrad.engine.backends.mps.operator.evaluation import UNDAMPED, Damping, Evaluation, damping_for
from noisegrad.engine.backends.mps.operator.program import Program
from noisegrad.engine.frontend.batches import SAMPLES_SHARE
from noisegrad.engine.runtime.threads import thread_count
from noisegrad.engine.runtime.work import WorkCounter
from noisegrad.errors import TooLargeError

#: On more wires than this, damping can make a string that matters so small that its loss goes unnoticed.
_MAX_WIRES_OF_HARMLESS_DAMPING = 16

#: For up to so many columns, `forward` keeps each one's gradient, so that `backward` need not simulate again.
_MAX_KEPT_COLUMNS = 64


class OperatorSimulation:
    """A problem with linear outputs, prepared for any bond. It is a `Backend`; see there for its methods."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._room = (1 - SAMPLES_SHARE) * problem.budget.limit
        self._keeps_gradients = problem.width <= _MAX_KEPT_COLUMNS
        self._refusal = ""
        self.bytes_per_sample = 8.0 * 4 * (problem.width + problem.num_inputs)
        try:
            self._program = Program(problem)
        except TooLargeError as error:
            self._refusal = str(error)
            return
        self._damping = damping_for(self._program.columns)
        feature_arrays = 3 + (problem.width if self._keeps_gradients else 0)
        self.bytes_per_sample += 8.0 * feature_arrays * self._program.expressions.count

    def plan(self, method: Method) -> Plan:
        """How far the bonds grow depends on the weights. Memory and time allow for the largest."""
        problem = self._problem
        budget = problem.budget.limit
        if self._refusal:
            return Plan(str(method), problem.num_wires, np.inf, budget, np.inf, refusal=self._refusal)
        program = self._program
        bond = method.to_data()["bond"]
        memory = 8 * float(program.segments(bond, self._room).numbers)
        refusal = ""
        if memory > self._room:
            refusal = (
                f"{method} needs {readable(memory / (1 - SAMPLES_SHARE))} of memory, and the budget is "
                f"{readable(budget)}. Lower the bond dimension, or raise `memory=`."
            )
        description = (
            f"{method}: a chain of tensors goes through {len(program.schedule.steps):,} steps and back"
        )
        seconds = costs.planned_seconds(program, bond)
        if program.expressions.varies:
            description += ", for each sample"
            seconds *= problem.batch
        return Plan(description, program.schedule.num_sites, memory, budget, seconds, refusal=refusal)

    def forward(self, call: Call, outputs: np.ndarray, keep: bool) -> None:
        rows = self._rows(call)
        keep = keep and self._keeps_gradients
        values = np.empty((len(rows), self._problem.width))
        gradients = np.empty((*values.shape, rows.features.shape[1] if keep else 0))

        def read(row: int) -> None:
            evaluation = rows.evaluate(row, self._damping)
            for number, column in enumerate(self._program.columns):
                reading = evaluation.read(column, with_gradient=keep)
                values[row, number] = reading.value
                if keep:
                    gradients[row, number] = reading.gradient

        rows.for_each(read)
        rows.spread(values, outputs)
        if keep:
            call.memo = _Kept(values, gradients)

    def estimate(self, call: Call, outputs: np.ndarray, errors: np.ndarray) -> ErrorParts:
        rows = self._rows(call)
        values = np.empty((len(rows), self._problem.width))
        row_errors = np.empty(values.shape)

        def read(row: int) -> None:
            values[row], row_errors[row] = self._estimate_row(rows, row, self._damping)
            if self._can_hide_losses(self._damping) and not row_errors[row].all():
                self._confirm_exact(rows, row, values[row], row_errors[row])

        rows.for_each(read)
        rows.spread(values, outputs)
        rows.spread(row_errors, errors)
        return ErrorParts.usual(call.method, errors)

    def backward(self, call: Call, cotangents: np.ndarray, outputs: np.ndarray = NOTHING) -> Gradients:
        rows = self._rows(call)
        row_cotangents = rows.collect(cotangents)
        d_features = np.zeros(rows.features.shape)
        values = np.empty(row_cotangents.shape)

        def read(row: int) -> None:
            evaluation = rows.evaluate(row, self._damping)
            for number, cotangent in enumerate(row_cotangents[row]):
                if cotangent or outputs is not NOTHING:
                    reading = evaluation.read(self._program.columns[number], with_gradient=True)
                    values[row, number] = reading.value
                    d_features[row] += cotangent * reading.gradient

        if isinstance(call.memo, _Kept):
            values = call.memo.values
            for number in range(self._problem.width):
                d_features += row_cotangents[:, number, None] * call.memo.gradients[:, number]
        else:
            rows.for_each(read)
        if outputs is not NOTHING:
            rows.spread(values, outputs)
        return self._program.expressions.backward(call, d_features)

    def _rows(self, call: Call) -> _Rows:
        plan = self.plan(call.method)
        if not plan.fits:
            raise TooLargeError(plan.refusal)
        threads = min(thread_count(self._problem.threads), int(self._room // plan.memory))
        self._problem.budget.make_room(threads * plan.memory)
        return _Rows(self._program, call, self._room, threads)

    def _can_hide_losses(self, damping: Damping) -> bool:
        is_wide = self._program.schedule.num_sites > _MAX_WIRES_OF_HARMLESS_DAMPING
        return damping != UNDAMPED and (is_wide or self._program.has_ladders)

    def _estimate_row(self, rows: _Rows, row: int, damping: Damping) -> tuple[np.ndarray, np.ndarray]:
        """The value and the error of each column."""
        evaluation = rows.evaluate(row, damping)
        values, errors = np.empty((2, self._problem.width))
        for number, column in enumerate(self._program.columns):
            reading = evaluation.read(column, with_gradient=False)
            values[number] = reading.value
            truncations = reading.truncations
            if self._can_hide_losses(damping) and truncations.state_losses.any():
                truncations = truncations._replace(undamped=evaluation.undamped(column, reading.value))
            errors[number] = error_of(truncations)
            if not errors[number] and number in self._problem.precise_columns:
                errors[number] = rounding_error_of(truncations, reading.value)
        return values, errors

    def _confirm_exact(self, rows: _Rows, row: int, values: np.ndarray, errors: np.ndarray) -> None:
        """An error of 0 counts as proof. So it stands only if a run without damping gives the same."""
        undamped_values, undamped_errors = self._estimate_row(rows, row, UNDAMPED)
        gaps = abs(values - undamped_values)
        extents = np.array([column.extent for column in self._program.columns])
        gaps[gaps <= ROUNDING * extents] = 0
        np.copyto(errors, gaps + undamped_errors, where=errors == 0)


class _Kept(NamedTuple):
    """The values, shaped (rows, columns), and their gradients, shaped (rows, columns, features)."""

    values: np.ndarray
    gradients: np.ndarray


class _Rows:
    """The rows of one call, and the work that is spent on them.

    Attributes:
        features: Their values, shaped (rows, features).
    """

    def __init__(self, program: Program, call: Call, room: float, threads: int) -> None:
        self._program = program
        self._call = call
        self._threads = threads
        self._bond = call.method.to_data()["bond"]
        self._segments = program.segments(self._bond, room)
        self._counter = WorkCounter(call.allowance - call.spent, call.method, costs.ADVICE)
        self.features = program.expressions(call).reshape(-1, program.expressions.count)

    def __len__(self) -> int:
        return len(self.features)

    def for_each(self, read: Callable[[int], None]) -> None:
        """Call a function with each row's number, and add the work to the call's."""
        try:
            with one_blas_thread():
                self._counter.map(read, range(len(self)), self._threads)
        finally:
            self._call.spent += self._counter.seconds

    def evaluate(self, row: int, damping: Damping) -> Evaluation:
        """Take one row's state through the circuit."""
        share = (self._call.allowance - self._call.spent) / len(self)
        work = costs.RowWork(self._counter, self._program, self._call.method, share)
        return Evaluation(self._program, self.features[row], self._bond, damping, self._segments, work)

    def spread(self, table: np.ndarray, flat: np.ndarray) -> None:
        """Write a table shaped (rows, columns) to a flat array that has those columns for every sample."""
        flat.reshape(len(self), -1, table.shape[1])[:] = table[:, None]

    def collect(self, flat: np.ndarray) -> np.ndarray:
        """The transpose of `spread`."""
        return flat.reshape(len(self), -1, len(self._program.columns)).sum(axis=1)
