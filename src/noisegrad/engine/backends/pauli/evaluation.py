"""One call: its values or its gradient. estimation.py adds their errors.

A value is computed along two branches, which meet in the expectations. A gradient follows every arrow back, and each
array `d_x` holds the cotangent of `x`: the derivative of cotangents · outputs with respect to `x`.

    arguments → body variables → entries → rows (the propagated terms) ↘
                                                                        expectations → outputs
    arguments → state variables → tables (the initial state)           ↗

The *body* is the part of the circuit that the terms go through (lowering.py). *Variables* are the numbers, such as
cos θ, in which the gates' matrices are linear (blocks.py).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

import numpy as np

from noisegrad.engine.api import NOTHING, Call, Gradients, Problem
from noisegrad.engine.backends.pauli import accuracy, costs
from noisegrad.engine.backends.pauli.budget import Budget
from noisegrad.engine.backends.pauli.initial_state import InitialState
from noisegrad.engine.backends.pauli.losses import NO_LOSSES, Losses
from noisegrad.engine.backends.pauli.outputs import PauliSums
from noisegrad.engine.backends.pauli.propagation import Propagation
from noisegrad.engine.backends.pauli.schedule import Schedule
from noisegrad.engine.runtime.threads import thread_count

# `forward` records a tape while the call has used less than the first share of its budget, and keeps it for `backward`
# while below the second. `backward` needs the rest to propagate the other jobs again.
_TAPING_SHARE = 1 / 4
_KEEPING_SHARE = 1 / 2

# Expectations are taken over slices of the terms. In terms × samples: with less work than the first number there is
# one slice, and no slice has more than half of the second, so that Ctrl-C is soon noticed.
_MIN_SLICED_PRODUCTS = 10_000
_MAX_PRODUCTS = 2**22

#: The most slices whose results wait to be added up. More would keep more threads busy, and take more memory.
_SLICES_AT_ONCE = 8


class _HasThreshold(Protocol):
    threshold: float


class Prepared(NamedTuple):
    """What all calls share.

    Attributes:
        num_operations: The operations in the light cone of the outputs.
    """

    problem: Problem
    sums: PauliSums
    state: InitialState
    schedule: Schedule
    num_operations: int


class Job(NamedTuple):
    """What one propagation serves: all samples of a run, or just one if inputs enter the body.

    As a tuple it indexes arrays shaped (runs, samples, …). A job has one row of body variables, `variables[job][0]`.
    """

    run: int
    samples: slice


class Result(NamedTuple):
    propagation: Propagation
    expectations: np.ndarray


class ForwardPass(NamedTuple):
    """What `forward` leaves for `backward`: the results of the jobs for which there was room, by number."""

    results: dict[int, Result]
    budget: Budget


class Evaluation:
    """One call. Its arrays are shaped (runs, samples, …), with one row of samples where all samples are alike."""

    def __init__(self, prepared: Prepared, call: Call, outputs: np.ndarray, budget: Budget) -> None:
        self._prepared = prepared
        self._problem, self._sums, self._state, self._schedule, _ = prepared
        self._matrices = self._schedule.matrices
        self._call = call
        self._budget = budget
        self._threshold = cast(_HasThreshold, call.method).threshold
        self._precise_columns = sorted(self._problem.precise_columns)
        self._shape = call.runs, call.samples or 1, self._sums.num_columns
        self._outputs = None if outputs is NOTHING else outputs.reshape(self._shape)
        self._state_variables = self._state.expressions(call)
        self._body_variables = self._matrices.expressions(call)

        num_bodies = self._body_variables.shape[1]
        sample_groups = [slice(k, k + 1) for k in range(num_bodies)] if num_bodies > 1 else [slice(None)]
        self._jobs = [Job(run, samples) for run in range(call.runs) for samples in sample_groups]
        # Whole jobs are the cheapest to share out, if there are enough to keep the threads evenly busy.
        threads = thread_count(self._problem.threads)
        jobs_in_parallel = len(self._jobs) >= 2 * threads
        self._threads_across_jobs = threads if jobs_in_parallel else 1
        self._threads_in_a_job = 1 if jobs_in_parallel else threads

    def forward(self, keep: bool) -> ForwardPass:
        """Fill the outputs. With `keep`, truncate as for a gradient, and keep the tapes that fit."""
        budget = self._budget
        results: dict[int, Result] = {}

        def forward_job(number: int) -> None:
            job = self._jobs[number]
            taped = keep and budget.has_room(share=_TAPING_SHARE)
            propagation = self._new_propagation(job, self._threshold, for_gradient=keep)
            propagation.run(budget, taped)
            result = Result(propagation, self._expectations(propagation, self._tables(job)))
            self._fill_outputs(job, result)
            if taped and (len(self._jobs) == 1 or budget.has_room(share=_KEEPING_SHARE)):
                results[number] = result
                budget.hold(propagation.uncounted_bytes)

        self._for_each_job(forward_job)
        return ForwardPass(results, budget)

    def backward(self, cotangents: np.ndarray, forward_pass: ForwardPass | None) -> Gradients:
        """The gradients of cotangents · outputs. It also fills the outputs, if there are any.

        Args:
            cotangents: Flat, with a number for each output.
            forward_pass: What `forward` kept, or None if it never ran, as in `Model.value_and_grad`. Each job that
                it lacks is propagated here first, with a tape.
        """
        d_outputs = cotangents.reshape(self._shape)
        d_body_variables = np.zeros(self._body_variables.shape)
        d_state_variables = np.zeros((*self._shape[:2], self._state_variables.shape[2]))
        reusable = {}
        if forward_pass:
            self._budget.inherit(forward_pass.budget)
            # Sensitivities to the strengths make other terms survive, so a plain forward pass does not serve them.
            if not self._call.for_strengths:
                reusable = forward_pass.results

        def backward_job(number: int) -> None:
            job = self._jobs[number]
            tables = self._tables(job)
            result = reusable.get(number)
            if result is None:
                propagation = self._new_propagation(job, self._threshold, for_gradient=True)
                if self._outputs is None and not forward_pass:
                    # As for one row of a Jacobian, most outputs may be of no interest.
                    propagation.rows = propagation.rows[self._sums.terms_needed(d_outputs[job])]
                propagation.run(self._budget, taped=True)
            else:
                propagation = result.propagation
            if self._outputs is not None:
                self._fill_outputs(
                    job, result or Result(propagation, self._expectations(propagation, tables))
                )

            # The chain rule: outputs, expectations, and then each of the two branches.
            d_expectations = self._sums.outputs_backward(d_outputs[job])
            d_rows, d_tables = self._expectations_backward(propagation, tables, d_expectations)
            self._state.tables_backward(self._state_variables_of(job), d_tables, d_state_variables[job])
            d_entries = propagation.backward(self._budget, d_rows)
            d_body_variables[job][0] = self._matrices.backward(self._body_variables[job][0], d_entries)

        self._for_each_job(backward_job)
        if self._state_variables.shape[1] == 1:
            d_state_variables = d_state_variables.sum(axis=1)
        through_state = self._state.expressions.backward(self._call, d_state_variables)
        through_body = self._matrices.expressions.backward(self._call, d_body_variables)
        return through_state.plus(through_body)

    def _for_each_job(self, function: Callable[[int], None]) -> None:
        self._budget.work.map(function, range(len(self._jobs)), self._threads_across_jobs)

    def _new_propagation(
        self, job: Job, threshold: float, for_gradient: bool = False, losses: Losses = NO_LOSSES
    ) -> Propagation:
        """The terms of the outputs, ready to go through the body with this job's numbers."""
        variables = self._body_variables[job][0]
        if for_gradient:
            # Threshold 0 promises every derivative, so no term may vanish that the strengths could revive.
            for_strengths = self._call.for_strengths or threshold == 0
            entries, sensitivities = self._matrices.entries_and_sensitivities(variables, for_strengths)
        else:
            entries = self._matrices.entries(variables)
            sensitivities = NOTHING
        program = self._schedule.program(threshold, entries, sensitivities)
        # A row is a key, a coefficient and perhaps a sensitivity, which starts at 0.
        rows = np.zeros((len(self._sums.labels), program.row_words), np.int64)
        rows[:, : program.key_words] = self._sums.keys
        rows[:, program.key_words] = self._sums.coefficients.view(np.int64)
        return Propagation(self._schedule, program, rows, self._threads_in_a_job, losses)

    def _state_variables_of(self, job: Job) -> np.ndarray:
        """Shaped (samples, variables), with one row if the job's samples share their initial state."""
        if self._state_variables.shape[1] == 1:
            return self._state_variables[job.run]
        return self._state_variables[job]

    def _tables(self, job: Job) -> np.ndarray:
        """The Pauli expectations of each part of the initial state, shaped (entries, samples)."""
        variables = self._state_variables_of(job)
        tables = self._budget.empty(self._state.num_entries * len(variables), float).reshape(
            -1, len(variables)
        )
        self._state.fill_tables(variables, tables)
        return tables

    def _expectations(self, propagation: Propagation, tables: np.ndarray) -> np.ndarray:
        """Those of the sums, shaped (samples, columns)."""
        rows = propagation.rows

        def of_slice(terms: slice) -> np.ndarray:
            return self._state.expectations(rows[terms], tables, self._sums.num_columns)

        return self._sum_over_slices(of_slice, len(rows), tables).T

    def _expectations_backward(
        self, propagation: Propagation, tables: np.ndarray, d_expectations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The cotangents of the coefficients that arrived, and of the tables."""
        if tables.shape[1] == 1:  # the samples share one initial state
            d_expectations = d_expectations.sum(axis=0, keepdims=True)
        d_totals = np.ascontiguousarray(d_expectations.T)
        rows = propagation.rows
        d_rows = self._budget.empty(len(rows), float)

        def of_slice(terms: slice) -> np.ndarray:
            return self._state.expectations_backward(rows[terms], tables, d_totals, d_rows[terms])

        return d_rows, self._sum_over_slices(of_slice, len(rows), tables)

    def _sum_over_slices(
        self, function: Callable[[slice], np.ndarray], num_terms: int, tables: np.ndarray
    ) -> np.ndarray:
        """The sum of a function over slices of the terms, always in the same order."""
        samples = tables.shape[1]
        products_per_term = samples + costs.OVERLAP_SETUP_SAMPLES

        def counted(terms: slice) -> np.ndarray:
            self._budget.work.spend(costs.OVERLAP * (terms.stop - terms.start) * products_per_term)
            return function(terms)

        if num_terms * samples <= _MIN_SLICED_PRODUCTS:
            return counted(slice(0, num_terms))
        num_slices = 2 * -(-num_terms * products_per_term // _MAX_PRODUCTS)
        slices = [
            slice(num_terms * k // num_slices, num_terms * (k + 1) // num_slices) for k in range(num_slices)
        ]
        # A slice's result has the size of the tables or of the expectations, and its scratch is below the first.
        slice_bytes = 2 * tables.nbytes + 8 * samples * self._sums.num_columns
        at_once = min(_SLICES_AT_ONCE, num_slices)
        if self._threads_in_a_job == 1 or not self._budget.has_room(at_once * slice_bytes, _KEEPING_SHARE):
            at_once = 1
        total: np.ndarray | float = 0.0
        for first in range(0, num_slices, at_once):
            results = self._budget.work.map(counted, slices[first : first + at_once], self._threads_in_a_job)
            while results:
                total += results.pop(0)
        return np.asarray(total)

    def _fill_outputs(self, job: Job, result: Result) -> None:
        assert self._outputs is not None
        outputs = self._sums.outputs(result.expectations)
        if self._precise_columns:
            # The logarithm of mere rounding would look like an answer. That of 0 is known to be lost.
            precise = outputs[:, self._precise_columns]
            is_rounding = abs(precise) <= self._rounding(result.propagation)
            outputs[:, self._precise_columns] = np.where(is_rounding, 0.0, precise)
        self._outputs[job] = outputs

    def _rounding(self, propagation: Propagation) -> np.ndarray:
        """The rounding error of each precise column."""
        relative = accuracy.relative_rounding(self._prepared.num_operations, len(propagation.rows))
        return relative * self._sums.largest_outputs(self._precise_columns)
