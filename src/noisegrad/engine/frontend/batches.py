"""Split a call with many samples into batches, so that its memory does not grow with their number."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from noisegrad.engine.api import NOTHING, Backend, Call, ErrorParts, Gradients, Method, Plan, Problem
from noisegrad.engine.frontend.charging import charged_to

#: The share of the budget for arrays that have a row for each sample. The states get the rest.
SAMPLES_SHARE = 0.25

#: Larger batches than this are no faster, so they are not taken however large the budget is.
_MAX_BATCH_BYTES = 2**28


class _Batch(NamedTuple):
    """A part of a call, with its runs, its rows among all the runs' samples, and its place in the flat outputs."""

    call: Call
    runs: slice
    rows: slice
    outputs: slice


class SampleBatches:
    """A backend whose calls are split by runs and by samples where they would not fit.

    Where a run's samples are cut does not depend on the other runs, so neither does its rounding.
    """

    def __init__(self, problem: Problem, backend: Backend) -> None:
        self._problem = problem
        self.backend = backend
        self._batch_size = 0

    def plan(self, method: Method) -> Plan:
        return self.backend.plan(method)

    def forward(self, call: Call, outputs: np.ndarray, keep: bool) -> None:
        if self._fits(call):
            return self.backend.forward(call, outputs, keep)
        for batch in self._batches(call):
            # What a batch keeps goes with its call. `keep` still counts, since it changes what truncation drops.
            self.backend.forward(batch.call, outputs[batch.outputs], keep)

    def estimate(self, call: Call, outputs: np.ndarray, errors: np.ndarray) -> ErrorParts | None:
        if self._fits(call):
            return self.backend.estimate(call, outputs, errors)
        parts = []
        for batch in self._batches(call):
            batch_errors = errors[batch.outputs]
            batch_parts = self.backend.estimate(batch.call, outputs[batch.outputs], batch_errors)
            parts.append(batch_parts or ErrorParts.usual(call.method, batch_errors))
        return ErrorParts(*map(np.concatenate, zip(*parts)))

    def backward(self, call: Call, cotangents: np.ndarray, outputs: np.ndarray = NOTHING) -> Gradients:
        if self._fits(call):
            return self.backend.backward(call, cotangents, outputs)
        problem = self._problem
        d_weights = np.zeros((call.runs, problem.num_weights))
        d_strengths = np.zeros((call.runs, problem.num_strengths))
        d_inputs = np.zeros((call.runs * (call.samples or 1), problem.num_inputs))
        for batch in self._batches(call):
            batch_outputs = NOTHING if outputs is NOTHING else outputs[batch.outputs]
            totals = d_weights[batch.runs], d_strengths[batch.runs], d_inputs[batch.rows]
            _add_to(totals, self.backend.backward(batch.call, cotangents[batch.outputs], batch_outputs))
        return Gradients(
            d_weights.ravel(),
            NOTHING if call.strengths is NOTHING else d_strengths.ravel(),
            d_inputs.ravel() if call.samples else NOTHING,
        )

    def _fits(self, call: Call) -> bool:
        num_rows = call.runs * (call.samples or 1)
        return num_rows == 1 or num_rows <= self._max_rows(call.method)

    def _max_rows(self, method: Method) -> int:
        """The most samples, over all runs, that the backend gets at once."""
        if not self._batch_size:
            budget = self._problem.budget.limit
            room = min(SAMPLES_SHARE * budget, _MAX_BATCH_BYTES)
            if method.predictable:  # its states may need more than the rest, and then the samples give way
                plan = self.backend.plan(method)
                room = min(room, budget - plan.memory) if plan.fits else room
            self._batch_size = max(int(room / max(self.backend.bytes_per_sample, 1)), 1)
        return self._batch_size

    def _batches(self, call: Call) -> Iterator[_Batch]:
        """Each holds whole runs, or some samples of one run. The time that it took is added to the call's."""
        max_rows = self._max_rows(call.method)
        samples = call.samples or 1
        runs_at_once = max(max_rows // samples, 1)
        width = self._problem.width
        for first_run in range(0, call.runs, runs_at_once):
            runs = slice(first_run, first_run + runs_at_once)
            for first_sample in range(0, samples, max_rows):
                part = call.part(runs, slice(first_sample, first_sample + max_rows))
                start = first_run * samples + first_sample
                stop = start + part.runs * (part.samples or 1)
                with charged_to(call, part):
                    yield _Batch(part, runs, slice(start, stop), slice(start * width, stop * width))


def _add_to(totals: tuple[np.ndarray, ...], gradients: Gradients) -> None:
    for total, gradient in zip(totals, gradients):
        total += gradient.reshape(total.shape)
