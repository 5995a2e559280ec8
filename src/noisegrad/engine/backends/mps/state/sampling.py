"""Measured bits from a chain, at any width.

With the centre on the first site, all the others have orthonormal rows. The probability of the first bit is then the
squared norm of one slice of the first tensor. That slice, times the next tensor, gives the second bit's probability
given the first, and so on. A shot thus takes one pass along the chain.

Under noise, a shot is drawn from one trajectory. All kicks that are not unitary are steered, so that every trajectory
has the norm 1, and all are equally likely. A call's samples are shots, as in `frontend/samples.py`. The first of a
shot's random inputs seeds all of its other random numbers.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from noisegrad.circuit import Probabilities, Samples, Term
from noisegrad.engine.api import NOTHING, Call, ErrorParts, Gradients, Method, Plan, Problem
from noisegrad.engine.backends.mps.core.chain import canonicalise, tensors_of
from noisegrad.engine.backends.mps.state.case import Case
from noisegrad.engine.backends.mps.state.simulation import ChainSimulation
from noisegrad.engine.backends.mps.state.simulator import ChainCone, ChainSimulator, memory_refusal
from noisegrad.engine.frontend.expressions import Expressions
from noisegrad.engine.frontend.light_cones import Request
from noisegrad.engine.frontend.readout import scales_and_shifts
from noisegrad.engine.frontend.samples import call_without_draws
from noisegrad.engine.frontend.unravelling import UnravelledCone
from noisegrad.engine.frontend.unravelling.keys import hashed, root_key, trajectory_keys, uniform
from noisegrad.errors import NoisegradError

#: The shots that pass along a chain together, and the trajectories whose arguments are made together.
_SHOTS_AT_ONCE = 256
_TRAJECTORIES_AT_ONCE = 64

#: A trajectory's own random numbers count up from 1 and down from the largest number, and those of a shot from here.
_FIRST_COUNTER = 2**62


class _FinalStates(ChainSimulation):
    """The light cone of some wires' probabilities, of which only the norm is read."""

    def compile(self, cone: UnravelledCone) -> ChainCone:
        return super().compile(cone._replace(requests=[Request(0, Term(1.0, ()))]))


class Sampler:
    """A simulation of a problem whose only output is `Samples`."""

    def __init__(self, problem: Problem) -> None:
        (output,) = problem.outputs
        assert isinstance(output, Samples)
        self._wires = output.wires
        self._shots_planned = problem.batch
        self._problem = replace(
            problem,
            outputs=[Probabilities(output.wires)],
            num_inputs=problem.num_inputs - len(output.wires),
            width=1,
            batch=1,
        )
        self._states = _FinalStates(self._problem)
        errors = scales_and_shifts(problem.operations)
        numbers = [number for wire in self._wires for number in errors.get(wire, (1.0, 0.0))]
        self._readout = Expressions(replace(self._problem, operations=()), numbers) if errors else None

    def plan(self, method: Method) -> Plan:
        (cone,) = self._states.cones
        bond = method.to_data()["bond"]
        needs = cast(ChainCone, cone.compiled).needs(bond, 0)
        count = self._num_trajectories(method, self._shots_planned)
        budget = self._problem.budget.limit
        return Plan(
            f"samples of a matrix product state of bond dimension {bond}",
            len(self._states.light_cones[0].wires),
            needs.value_bytes,
            budget,
            count * needs.value_seconds / self._states.value_share,
            refusal=memory_refusal(bond, needs.value_bytes, budget),
        )

    def forward(self, call: Call, outputs: np.ndarray, keep: bool) -> None:
        self.estimate(call, outputs, np.empty(outputs.size))

    def estimate(self, call: Call, outputs: np.ndarray, errors: np.ndarray) -> ErrorParts:
        """The errors of each shot's wires add up to twice the total variation distance from the true distribution."""
        inner, draws = call_without_draws(call, self._problem.num_inputs)
        shot_keys = hashed(draws[:, 0].copy().view(np.uint64)).view(np.int64)
        count = self._num_trajectories(call.method, len(shot_keys))
        keys = shot_keys[:count]
        if call.method.random:
            pairs = range(1, math.ceil(count / 2) + 1)
            keys = trajectory_keys(root_key(call.method.to_data()["seed"]), np.zeros(1), pairs)[:count]

        signs = outputs.reshape(len(shot_keys), -1)
        try:
            lost, distances = self._draw(inner, keys, shot_keys, signs).mean(axis=0)
        finally:
            call.spent += inner.spent

        # Shots that share their trajectories follow the mixture of those few, of which nothing more is known.
        shares_trajectories = self._states.cones[0].random and call.method.random
        per_entry = 2 / len(self._wires)
        statistical = np.full(errors.size, per_entry * shares_trajectories)
        errors[:] = statistical + per_entry * min(math.sqrt(lost), 1)
        return ErrorParts(statistical, np.full(errors.size, per_entry * distances))

    def backward(self, call: Call, cotangents: np.ndarray, outputs: np.ndarray = NOTHING) -> Gradients:
        raise NoisegradError("Measured bits have no gradient.")

    def _num_trajectories(self, method: Method, shots: int) -> int:
        if not self._states.cones[0].random:
            return 1
        return min(2 * self._states.num_pairs(method), shots) if method.random else shots

    def _draw(self, call: Call, keys: np.ndarray, shot_keys: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """Fill `signs`, dealing the shots out to the trajectories. Give each one's lost weight and distance."""
        (cone,) = self._states.cones
        compiled = cast(ChainCone, cone.compiled)
        rows = self._states.rows(call, None)[0]
        kicks = cone.kicks.evaluate(rows.noise)
        simulator = ChainSimulator(compiled, call, kicks.spreads, steers=True)
        site_of = {wire: site for site, wire in enumerate(compiled.schedule.final_order)}
        sites = [site_of[wire] for wire in self._wires]
        readout = None if self._readout is None else self._readout(call).reshape(-1, 2)

        def draw_from(first: int, number: int, case: Case) -> tuple[float, float]:
            canonicalise(case.chain)
            tensors = tensors_of(case.chain)
            shots = np.arange(first + number, len(shot_keys), len(keys))
            for batch in np.array_split(shots, math.ceil(len(shots) / _SHOTS_AT_ONCE)):
                counters = np.arange(len(tensors) + len(sites), dtype=np.uint64) + np.uint64(_FIRST_COUNTER)
                for_state, for_readout = np.split(uniform(shot_keys[batch], counters), [len(tensors)], axis=1)
                true_signs = 1 - 2 * _draw_bits(tensors, for_state)[:, sites]
                signs[batch] = true_signs if readout is None else _misread(true_signs, readout, for_readout)
            return case.total_discarded + case.frozen_weight, case.distance

        losses = []
        for first in range(0, len(keys), _TRAJECTORIES_AT_ONCE):
            cases = cone.cases(rows, kicks.operators, keys[first : first + _TRAJECTORIES_AT_ONCE], NOTHING)[0]
            losses += simulator.map(partial(draw_from, first), cases)
        return np.array(losses)


def _draw_bits(tensors: list[np.ndarray], draws: np.ndarray) -> np.ndarray:
    """Bits shaped (shots, sites), from as many numbers between 0 and 1. The centre must be on the first site."""
    shots = np.arange(len(draws))
    bits = np.empty(draws.shape, np.int64)
    vectors = np.ones(
        (len(draws), 1), complex
    )  # for each shot, the state of the next bond given its bits so far
    for site, tensor in enumerate(tensors):
        branches = (vectors @ tensor.reshape(len(tensor), -1)).reshape(len(draws), 2, -1)
        parts = branches.view(float)
        weights = np.einsum("nbk,nbk->nb", parts, parts)
        bits[:, site] = draws[:, site] * weights.sum(axis=1) < weights[:, 1]
        vectors = branches[shots, bits[:, site]] / np.sqrt(weights[shots, bits[:, site], None])
    return bits


def _misread(signs: np.ndarray, readout: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The signs that are reported. `readout` has a row for each wire, by which their mean is scale·sign + shift."""
    scales, shifts = readout.T
    return np.where(2 * draws - 1 < scales * signs + shifts, 1, -1)
