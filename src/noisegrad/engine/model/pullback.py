"""One call of a model, served by a simulation: its outputs, their errors and their gradients."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from noisegrad.engine.api import NOTHING, Gradients, Method, Simulation
from noisegrad.engine.estimate import Estimate, weakest
from noisegrad.engine.model.arguments import check_size
from noisegrad.engine.model.signature import CheckedCall
from noisegrad.engine.model.simulations import Simulations
from noisegrad.engine.select.opinion import Opinion
from noisegrad.engine.select.tolerance import Chooser, Tolerance


class Pullback(CheckedCall):
    """What `Model.vjp` returns beside the outputs. Call it with a cotangent to get the gradients.

    Every other call of a model also goes through one, since it joins the checked arguments to their simulation.
    """

    __slots__ = ("_simulation", "_simulations")

    def __init__(
        self,
        simulations: Simulations,
        method: Method,
        weights: Any,
        inputs: Any,
        strengths: Any,
        lockstep: bool,
    ) -> None:
        if inputs is not None:
            simulations = simulations.taking(inputs)
        CheckedCall.__init__(self, simulations.signature, method, weights, inputs, strengths, lockstep)
        self._simulations = simulations
        self._simulation: Simulation | None = None

    @property
    def simulation(self) -> Simulation:
        """The simulation that serves this call, prepared on first use."""
        return self._simulation or self._prepare()

    def _prepare(self) -> Simulation:
        call = self.call
        if self.shape:
            check_size(call.runs * (call.samples or 1) * self._signature.width)
        self._simulation = self._simulations.get(call.method, call.strengths is not NOTHING, call.samples)
        return self._simulation

    def forward(self, keep: bool) -> Any:
        """The outputs. With `keep`, the simulation may hold on to what the gradients will need."""
        simulation = self._simulation or self._prepare()
        if not self.shape:
            scalar = np.empty(1)
            simulation.forward(self.call, scalar, keep)
            return scalar[0]
        outputs = np.empty(self.shape)
        simulation.forward(self.call, outputs.ravel(), keep)
        return outputs

    def estimate(self, cross_check: bool = False) -> Estimate:
        """The outputs and their errors."""
        simulation = self.simulation
        if isinstance(self.call.method, Tolerance):
            self.call.method = replace(self.call.method, cross_check=cross_check)
        if isinstance(simulation, Chooser):
            opinions = simulation.opinions(self.call)
        else:
            opinions = [Opinion.of(simulation, self.call, self._signature.width)]
            if cross_check and not opinions[0].is_founded:
                opinions = self._chooser().checked(self.call, opinions[0])
        outputs = np.reshape([opinion.outputs for opinion in opinions], self.shape)
        errors = np.reshape([opinion.errors for opinion in opinions], self.shape)
        evidence = weakest(opinion.evidence for opinion in opinions)
        is_lost = np.isneginf(outputs)  # the logarithm of 0, or of a value that rounding has swamped
        if is_lost.any():
            errors = np.where(is_lost, np.inf, errors)
            evidence = weakest([evidence, "bound"])
        return Estimate(outputs[()], errors[()], opinions[0].method, evidence)

    def _chooser(self) -> Chooser:
        """The simulation under any tolerance, which knows all the methods."""
        chooser = self._simulations.get(Tolerance(1.0), self.call.strengths is not NOTHING, self.call.samples)
        assert isinstance(chooser, Chooser)
        return chooser

    def flat_backward(self, cotangents: np.ndarray, outputs: np.ndarray = NOTHING) -> Gradients:
        """The flat gradients of cotangents · outputs. It also fills `outputs`, if they are given."""
        simulation = self._simulation or self._prepare()
        gradients = simulation.backward(self.call, cotangents, outputs)
        edges = self._simulations.domain_edges
        if edges:  # an expression such as √w can make the chain rule multiply 0 by infinity
            edges.take_limits(self.call, cotangents, gradients)
        return gradients

    def strengths(self, cotangent: ArrayLike) -> np.ndarray:
        """The gradient for `model.strengths`. Where it diverges (damping at 1) the entry is ±inf."""
        call = self.call
        values = self._signature.strengths.values
        if call.strengths is NOTHING:  # they were folded in as constants, so another simulation is needed
            inputs = call.inputs if call.samples else None
            pullback = Pullback(self._simulations, call.method, call.weights, inputs, values, call.lockstep)
        else:
            pullback = copy.copy(self)
            pullback.call = copy.copy(call)
        pullback.call.for_strengths = True
        gradients = pullback.backward(self.flat_cotangents(cotangent))
        return gradients.strengths.reshape(*self._run_axis, len(values))
