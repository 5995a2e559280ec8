"""From a circuit and its outputs to a program that fits the memory budget, or to the reason why none does."""

from __future__ import annotations

import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from noisegrad._util.memory import readable
from noisegrad.circuit import Snapshot, wires_of
from noisegrad.engine.api import Plan, Problem
from noisegrad.engine.backends.density import costs
from noisegrad.engine.backends.density.codegen.arena import OutOfRoom
from noisegrad.engine.backends.density.codegen.writer import TensorProgramWriter
from noisegrad.engine.backends.density.forward_mode import TensorForwardMode
from noisegrad.engine.backends.density.lower import lower
from noisegrad.engine.backends.density.planning.candidates import Candidate, Planner
from noisegrad.engine.backends.density.planning.cones import LightCones
from noisegrad.engine.backends.density.planning.outputs import read_outputs
from noisegrad.engine.backends.density.planning.paths import Objective
from noisegrad.engine.backends.density.planning.snapshots import read_with_snapshots
from noisegrad.engine.backends.density.program import DOT, GROUP, PASS, PROJECT, TILE_LANES, TensorProgram
from noisegrad.engine.backends.density.tape import TensorTape
from noisegrad.engine.frontend.expressions.assemble import assemble
from noisegrad.engine.frontend.expressions.interpreter import Executable
from noisegrad.engine.frontend.expressions.program import (
    REVERSE,
    RUN_STAGE,
    SAMPLE_STAGE,
    Program,
    gradient_instructions,
    memory_needed,
    term_flops,
)
from noisegrad.engine.frontend.expressions.tape import Check, Recording

#: The most operations, noise included, that this backend plans. Planning takes some tens of microseconds for each.
MAX_OPERATIONS = 1_000_000

_METHOD = "exact, in the Pauli basis"
_NUMBER_BYTES = 8
_TERM_BYTES = 20  # three operands and a factor

#: A gradient needs room for this many of its largest tensors: one, the one before it, and their two cotangents.
_FEWEST_TENSORS = 4
#: Unless the user sets a budget, a plan takes the larger of these bytes and this many of its largest tensors.
#: More would spare little recomputing.
_USUAL_BUDGET = 3 * 2**30
_AMPLE_TENSORS = 16
#: While a tape is recorded and assembled, it takes about this many times its final size.
_RECORDING_OVERHEAD = 4
#: An arena that turns out too small grows by this factor, from at least these bytes.
_ARENA_GROWTH = 1.25
_SMALLEST_ARENA = 2**16


class Planned(NamedTuple):
    """A plan, with its program if it fits."""

    plan: Plan
    executable: Executable | None = None


class Survey(NamedTuple):
    """The cheapest contraction, before it is recorded. The plan's memory is the least that could do."""

    planner: Planner
    candidate: Candidate
    checks: list[Check]
    plan: Plan


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """Planning makes millions of small objects and next to no cycles. Looking for them takes a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_garbage_collector_paused()
def make_plan(problem: Problem, first_survey: Survey | None = None) -> Planned:
    """Find a contraction, record it and assemble it, or else refuse. No state is allocated.

    A caller that has asked `make_survey` for the price can pass its result on, which this then uses up.
    """
    if len(problem.operations) > MAX_OPERATIONS:
        return _refuse_length(problem)
    limit = problem.budget.limit
    # Large tensors can be recomputed when memory is short, but a tape cannot. So if the fastest contraction has too
    # long a tape, a second survey keeps all that it can off the tape.
    for short_tape in (False, True):
        survey = first_survey if first_survey and not short_tape else make_survey(problem, short_tape)
        plan = survey.plan
        if not survey.planner.fits(survey.candidate):
            break
        tape_bytes = _TERM_BYTES * survey.candidate.terms
        max_tape_bytes = limit if short_tape else plan.budget / _RECORDING_OVERHEAD
        if tape_bytes > max_tape_bytes:
            plan = replace(plan, memory=plan.memory + tape_bytes, budget=limit)
            continue
        planned = _build(problem, survey)
        if planned.plan.memory <= limit:
            return planned
        plan = replace(planned.plan, budget=limit)
    return _refuse_size(problem, plan)


@_garbage_collector_paused()
def make_survey(problem: Problem, short_tape: bool = False) -> Survey:
    """Lower the circuit and price its outputs. With `short_tape`, every tensor that can be large is made so."""
    limit = problem.budget.limit
    tape = TensorTape(problem.num_weights, problem.num_strengths, problem.num_inputs)
    marks = {output.mark for output in problem.outputs if isinstance(output, Snapshot)}
    lowered = lower(tape, problem.operations, problem.num_wires, wires_of(problem.outputs), marks)
    checks = lowered.checks
    objective = Objective(problem.batch, limit / _NUMBER_BYTES / _FEWEST_TENSORS, short_tape)
    planner = Planner(tape, LightCones(lowered.blocks), objective)
    if marks:
        candidate = read_with_snapshots(planner, lowered, problem.outputs, checks)
    else:
        candidate = read_outputs(planner, problem.outputs, checks)
    planner.plan_seconds = candidate.seconds
    live_qubits = _qubits(candidate.peak, problem.num_wires)

    work = costs.WORK_PER_DIRECTION ** len(problem.directions)
    size = costs.SIZE_PER_DIRECTION ** len(problem.directions)
    candidate = Candidate(
        work * candidate.seconds, size * candidate.peak, work * candidate.terms, candidate.record
    )
    tensor_bytes = _NUMBER_BYTES * candidate.peak
    budget = problem.budget.requested or min(max(_USUAL_BUDGET, _AMPLE_TENSORS * tensor_bytes), limit)
    plan = Plan(_METHOD, live_qubits, _FEWEST_TENSORS * tensor_bytes, budget, candidate.seconds)
    return Survey(planner, candidate, checks, plan)


def _build(problem: Problem, survey: Survey) -> Planned:
    """Record and assemble what a survey found. The plan then has the program's true memory and arithmetic."""
    outputs = [tensor.entries for tensor in survey.candidate.record()]
    recording = Recording(survey.planner.tape, outputs, survey.checks)
    for direction in problem.directions:
        recording = TensorForwardMode(recording, direction).rewrite()
    program = _assemble_within(recording, survey.plan.budget, smallest_arena=survey.plan.memory)
    memory = float(memory_needed(cast(Program, program)))
    plan = replace(
        survey.plan,
        live_qubits=_qubits(survey.planner.peak, problem.num_wires),
        memory=memory,
        budget=max(survey.plan.budget, memory),
        shared_flops=_flops(program, RUN_STAGE),
        sample_flops=_flops(program, SAMPLE_STAGE),
    )
    return Planned(
        plan, Executable(program, recording.checks, plan.shared_flops, plan.sample_flops, plan.budget)
    )


def _assemble_within(recording: Recording, budget: float, smallest_arena: float) -> TensorProgram:
    """The program with the largest arena that the budget allows, or else with the smallest that works."""
    room = budget
    has_grown = False
    while True:
        try:
            program = assemble(recording, TensorProgramWriter(int(room // _NUMBER_BYTES)))
        except OutOfRoom:  # the arena is fragmented, or several terms hold tensors at once
            room = _ARENA_GROWTH * max(room, _SMALLEST_ARENA)
            has_grown = True
            continue
        excess = memory_needed(cast(Program, program)) - budget
        # The tape takes memory too, so the next try shrinks the arena by what the whole program is over budget.
        room = _NUMBER_BYTES * program.stages["arena_size"].sum() - excess
        if excess <= 0 or has_grown or room < smallest_arena:
            return program


def _refuse_length(problem: Problem) -> Planned:
    refusal = (
        f"This circuit has {len(problem.operations):,} operations, noise included, and the exact simulation of noise "
        f"takes at most {MAX_OPERATIONS:,}. Take fewer layers or qubits."
    )
    return Planned(
        Plan(_METHOD, problem.num_wires, math.inf, problem.budget.limit, math.inf, refusal=refusal)
    )


def _refuse_size(problem: Problem, plan: Plan) -> Planned:
    advice = "`tolerance=`, with the error that you accept on each output, allows an approximation"
    if problem.directions:
        advice = "Forward mode and second derivatives take more memory than a gradient"
    elif any(isinstance(output, Snapshot) for output in problem.outputs):
        advice = (
            "No approximate method reads snapshots, though one can take a circuit that ends at their place"
        )
    refusal = (
        f"This circuit keeps {plan.live_qubits} qubits live and needs {readable(plan.memory)}, but the budget is "
        f"{readable(plan.budget)}. Fewer layers or qubits, gates between near neighbours, or an observable on fewer "
        f"wires would help. {advice}, and `memory` sets the budget."
    )
    return Planned(replace(plan, refusal=refusal))


def _qubits(size: float, num_wires: int) -> int:
    """The qubits whose density matrix has about so many entries."""
    return min(max(math.ceil(math.log(size, 4) - 1e-6), 1), num_wires)


def _flops(program: TensorProgram, stage: int) -> float:
    """The arithmetic of a value and gradient in one stage."""
    instructions = gradient_instructions(cast(Program, program), stage)

    def having(*opcodes: int) -> np.ndarray:
        return instructions[np.isin(instructions["opcode"], opcodes)]

    def projection_products(opcode: int) -> int:
        projections = having(opcode)
        return ((projections["stop"] - projections["start"]) * projections["size"]).sum()

    dots = having(DOT, DOT + REVERSE)
    forward_flops, reverse_flops = _pass_flops(program)
    return float(
        term_flops(instructions)
        + 2 * (dots["size"] * dots["inner_size"]).sum()
        + 2 * projection_products(PROJECT)
        + 4 * projection_products(PROJECT + REVERSE)
        + forward_flops[having(PASS)["pass_number"]].sum()
        + reverse_flops[having(PASS + REVERSE)["pass_number"]].sum()
    )


def _pass_flops(program: TensorProgram) -> tuple[np.ndarray, np.ndarray]:
    """The arithmetic of each pass, forwards and in reverse."""
    matrices = program.matrices
    passes = program.passes
    flops_per_row = 2 * GROUP / (GROUP + 1) * TILE_LANES * matrices["num_copies"]  # headers do no arithmetic
    forward = flops_per_row * (matrices["reverse"] - matrices["forward"])
    reverse = 2 * flops_per_row * (matrices["stop"] - matrices["reverse"])
    forward_before = np.concatenate([[0], np.cumsum(forward)])
    reverse_before = np.concatenate([[0], np.cumsum(reverse)])
    start = passes["first_matrix"]
    stop = start + passes["num_matrices"]
    # In reverse, all but the last matrix run again.
    recomputed = forward_before[stop - 1] - forward_before[start]
    return (
        passes["num_tiles"] * (forward_before[stop] - forward_before[start]),
        passes["num_tiles"] * (recomputed + reverse_before[stop] - reverse_before[start]),
    )
