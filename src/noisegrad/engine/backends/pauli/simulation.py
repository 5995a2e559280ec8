"""Pauli propagation as a backend of the engine.

An expectation tr(O·Λ(ρ)) is also tr(Λ†(O)·ρ), so the observable O can go backwards through the circuit Λ in place of
the state going forwards. O is held as a sum of Pauli strings. A Clifford gate renames each string, Pauli noise shrinks
it, and a rotation splits it in two. Strings whose coefficients fall to the threshold are dropped, and those that reach
the start are evaluated in the initial state ρ.

This module prepares what all calls share. evaluation.py serves one call.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from noisegrad.engine.api import NOTHING, Call, ErrorParts, Gradients, Method, Plan, Problem
from noisegrad.engine.backends.pauli import costs
from noisegrad.engine.backends.pauli.budget import Budget, TapePage
from noisegrad.engine.backends.pauli.estimation import Estimation
from noisegrad.engine.backends.pauli.evaluation import Evaluation, ForwardPass, Prepared
from noisegrad.engine.backends.pauli.initial_state import InitialState
from noisegrad.engine.backends.pauli.keys import KeyLayout
from noisegrad.engine.backends.pauli.lowering import lower
from noisegrad.engine.backends.pauli.outputs import PauliSums, measured_wires
from noisegrad.engine.backends.pauli.schedule import Schedule
from noisegrad.engine.frontend.batches import SAMPLES_SHARE

#: About the bytes of the Python objects that describe one job.
_JOB_BYTES = 400

#: The most arrays like a job's expectations that are alive at once. The error formula needs this many. The audit
#: needs more, but it runs when the terms are gone, and takes their room.
_EXPECTATION_COPIES = 12

#: A run may have this many times fewer samples than `Problem.batch` says.
_BATCH_SLACK = 5


class PauliSimulation:
    """A problem with linear outputs, prepared for any threshold. It is a `Backend`; see there for its methods."""

    def __init__(self, problem: Problem) -> None:
        lowered = lower(problem.operations, measured_wires(problem.outputs, problem.budget.limit))
        wires_in_order = [wire for wires in lowered.parts for wire in wires]
        layout = KeyLayout(wires_in_order, num_labels=problem.width)  # the width counts output columns
        num_gates = sum(len(block.transfers) for block in (*lowered.single_wires, *lowered.body))
        self._prepared = Prepared(
            problem,
            PauliSums(problem.outputs, layout),
            InitialState(problem, lowered, layout),
            Schedule(problem, lowered.body, layout),
            num_operations=num_gates + sum(len(op.wires) for op in lowered.preparations),
        )
        self._pages: list[TapePage] = problem.budget.new_pool()
        self.bytes_per_sample = _bytes_per_sample(self._prepared)

    def plan(self, method: Method) -> Plan:
        """How many terms there will be depends on the weights, so memory and time are the least that a call takes."""
        problem = self._prepared.problem
        schedule = self._prepared.schedule
        num_terms = len(self._prepared.sums.labels)
        num_steps = len(schedule.steps)
        description = f"{method}: {num_terms:,} Pauli strings go back through {num_steps:,} steps"
        seconds = (
            costs.PLANNED_STAGE * len(schedule.stage_ends)
            + costs.PLANNED_STEP * num_steps
            + costs.PLANNED_TERM_STEP * num_steps * num_terms
        )
        if schedule.matrices.expressions.varies:
            description += ", for each sample"
            seconds *= problem.batch
        # Four copies of the rows, and the entries with their sensitivities and cotangents.
        memory = 8.0 * (4 * (schedule.layout.num_words + 2) * num_terms + 3 * schedule.matrices.num_entries)
        return Plan(
            f"{description}. What they grow to depends on the weights",
            len(schedule.layout.places),
            memory,
            problem.budget.limit,
            costs.PLANNED_CALL + seconds,
        )

    def forward(self, call: Call, outputs: np.ndarray, keep: bool) -> None:
        with self._budget(call) as budget:
            forward_pass = Evaluation(self._prepared, call, outputs, budget).forward(keep)
        if keep:
            call.memo = forward_pass

    def estimate(self, call: Call, outputs: np.ndarray, errors: np.ndarray) -> ErrorParts:
        bounds = np.empty(errors.size)
        with self._budget(call) as budget:
            Estimation(self._prepared, call, outputs, budget).estimate(errors, bounds)
        return ErrorParts(statistical=np.zeros(errors.size), bound=bounds)

    def backward(self, call: Call, cotangents: np.ndarray, outputs: np.ndarray = NOTHING) -> Gradients:
        forward_pass = call.memo if isinstance(call.memo, ForwardPass) else None
        with self._budget(call) as budget:
            return Evaluation(self._prepared, call, outputs, budget).backward(cotangents, forward_pass)

    @contextmanager
    def _budget(self, call: Call) -> Iterator[Budget]:
        memory = self._prepared.problem.budget
        sample_bytes = call.runs * (call.samples or 1) * self.bytes_per_sample
        budget = Budget(call, memory, self._pages, reserved=min(sample_bytes, SAMPLES_SHARE * memory.limit))
        try:
            yield budget
        finally:
            budget.close()
            call.spent += budget.work.seconds


def _bytes_per_sample(prepared: Prepared) -> float:
    """The arrays of an `Evaluation` that grow with its samples. Terms and tapes are the business of its `Budget`."""
    problem = prepared.problem
    state = prepared.state
    body = prepared.schedule.matrices.expressions
    # Variables come with their cotangents. Gradients come through the state and through the body, and are then added.
    sample_numbers = 2 * state.expressions.count + 3 * problem.num_inputs + 3 * problem.width
    run_bytes = 8 * 3 * (problem.num_weights + problem.num_strengths)
    job_bytes = _JOB_BYTES + 8 * 2 * body.count
    if body.varies:
        sample_bytes = job_bytes
    else:
        sample_bytes = 0
        run_bytes += job_bytes
        if state.expressions.varies:
            # One job holds all samples' tables, their cotangents, one slice's share of those, and its running products.
            sample_numbers += 3 * state.num_entries + len(prepared.schedule.layout.places)
            sample_numbers += _EXPECTATION_COPIES * problem.width
    fewest_samples = max(problem.batch // _BATCH_SLACK, 1)
    return 8 * sample_numbers + sample_bytes + run_bytes / fewest_samples
