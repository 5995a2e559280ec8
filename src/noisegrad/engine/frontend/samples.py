"""The output `Samples`, drawn from one computation of the probabilities of all outcomes.

A call for `Samples` has one run. Its samples are shots, which differ only in their last inputs: a random number in
[−1, 1) for each wire. The wires are drawn in turn, each given the outcomes of those before it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from noisegrad.circuit import Probabilities, Samples
from noisegrad.engine.api import NOTHING, Call, Gradients, Method, Plan, Problem, Simulation
from noisegrad.engine.frontend.charging import charged_to
from noisegrad.errors import NoisegradError, TooLargeError


@runtime_checkable
class EstimatesDistributions(Protocol):
    """A simulation that can bound the summed errors of all probabilities more tightly than by adding them up."""

    def estimate_distribution(self, call: Call, probabilities: np.ndarray) -> float:
        """Fill `probabilities` for a call of one sample, and return the error of all of them together."""


def call_without_draws(call: Call, num_circuit_inputs: int) -> tuple[Call, np.ndarray]:
    """The call of one sample that all the shots share, and their random numbers, shaped (shots, wires)."""
    rows = call.inputs.reshape(call.samples, -1)
    if num_circuit_inputs:
        inner = Call(call.method, 1, 1, call.weights, call.strengths, rows[:1, :num_circuit_inputs].copy())
    else:
        inner = Call(call.method, 1, 0, call.weights, call.strengths)
    inner.allowance = call.allowance - call.spent
    return inner, rows[:, num_circuit_inputs:]


class SamplesFromProbabilities:
    """A simulation of a problem whose only output is `Samples`, on top of a backend for linear outputs."""

    def __init__(self, problem: Problem, backend: Callable[[Problem], Simulation]) -> None:
        (output,) = problem.outputs
        assert isinstance(output, Samples)
        self._num_outcomes = 2 ** len(output.wires)
        self._num_circuit_inputs = problem.num_inputs - len(output.wires)
        self._backend = backend(
            replace(
                problem,
                outputs=[Probabilities(output.wires)],
                num_inputs=self._num_circuit_inputs,
                width=self._num_outcomes,
                batch=1,
            )
        )

    def plan(self, method: Method) -> Plan:
        return self._backend.plan(method)

    def forward(self, call: Call, outputs: np.ndarray, keep: bool) -> None:
        inner = self._call_for_probabilities(call)
        probabilities = np.empty(self._num_outcomes)
        with charged_to(call, inner):
            self._backend.forward(inner, probabilities, False)
        self._draw(call, probabilities, outputs)

    def estimate(self, call: Call, outputs: np.ndarray, errors: np.ndarray) -> None:
        """The errors of each shot's wires add up to the error of the whole distribution."""
        inner = self._call_for_probabilities(call)
        probabilities = np.empty(self._num_outcomes)
        with charged_to(call, inner):
            if isinstance(self._backend, EstimatesDistributions):
                total_error = self._backend.estimate_distribution(inner, probabilities)
            else:
                separate_errors = np.empty(self._num_outcomes)
                self._backend.estimate(inner, probabilities, separate_errors)
                total_error = separate_errors.sum()
        self._draw(call, probabilities, outputs)
        errors[:] = total_error * call.samples / len(errors)

    def backward(self, call: Call, cotangents: np.ndarray, outputs: np.ndarray = NOTHING) -> Gradients:
        raise NoisegradError("Measured bits have no gradient.")

    def _call_for_probabilities(self, call: Call) -> Call:
        """The call without its random numbers. A job that is too large is refused before its table takes memory."""
        plan = self.plan(call.method)
        if not plan.fits:
            raise TooLargeError(plan.refusal)
        return call_without_draws(call, self._num_circuit_inputs)[0]

    def _draw(self, call: Call, probabilities: np.ndarray, outputs: np.ndarray) -> None:
        draws = call.inputs.reshape(call.samples, -1)[:, self._num_circuit_inputs :]
        # marginals[k] holds the probabilities of the outcomes on the first k + 1 wires.
        marginals = [np.maximum(probabilities, 0, out=probabilities)]
        while len(marginals[0]) > 2:
            marginals.insert(0, marginals[0][::2] + marginals[0][1::2])

        outcomes_so_far = np.zeros(call.samples, np.int64)
        for marginal, draw, column in zip(marginals, draws.T, outputs.reshape(draws.shape).T):
            zero = marginal[2 * outcomes_so_far]
            one = marginal[2 * outcomes_so_far + 1]
            bits = (zero - one + draw * (zero + one) < 0) | (zero == 0)
            column[:] = 1 - 2 * bits
            outcomes_so_far = 2 * outcomes_so_far + bits
