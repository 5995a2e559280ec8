"""The backend as the engine sees it: a problem that is planned once and then serves any number of calls."""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

from noisegrad.circuit import Log
from noisegrad.engine.api import NOTHING, Call, Gradients, Method, Plan, Problem
from noisegrad.engine.backends.density.executor import TensorInterpreter
from noisegrad.engine.backends.density.logarithms import LogarithmCheck
from noisegrad.engine.backends.density.plan import Survey, make_plan
from noisegrad.errors import TooLargeError


class DensitySimulation:
    """A `Simulation` that contracts Pauli transfer matrices. It handles every kind of output itself."""

    def __init__(self, problem: Problem, check_logarithms: bool = True, survey: Survey | None = None) -> None:
        self.problem = problem
        self.planned = make_plan(problem, survey)
        self._logarithms = None
        has_logarithms = any(isinstance(output, Log) for output in problem.outputs)
        if has_logarithms and check_logarithms and not problem.directions:
            self._logarithms = LogarithmCheck(problem, partial(DensitySimulation, check_logarithms=False))

    @cached_property
    def _interpreter(self) -> TensorInterpreter:
        plan, executable = self.planned
        if executable is None:
            raise TooLargeError(plan.refusal)
        return TensorInterpreter(executable, self.problem.budget, self.problem.threads)

    def plan(self, method: Method | None = None) -> Plan:
        return self.planned.plan

    def forward(self, call: Call, outputs: np.ndarray, keep: bool) -> None:
        self._interpreter.forward(call, outputs, keep)
        if self._logarithms:
            # `backward` needs to know which logarithms were spoilt, and that it was this simulation that found them.
            call.memo = self, self._logarithms.apply(call, outputs)

    def backward(self, call: Call, cotangents: np.ndarray, outputs: np.ndarray = NOTHING) -> Gradients:
        """The gradients of cotangents · outputs. It needs no `forward` first, and fills `outputs` if they are given."""
        if self._logarithms:
            return self._backward_with_logarithms(call, cotangents, outputs)
        return self._interpreter.backward(call, cotangents, outputs)

    def _backward_with_logarithms(self, call: Call, cotangents: np.ndarray, outputs: np.ndarray) -> Gradients:
        """A logarithm of -inf has no gradient, also where the check has made it so."""
        assert self._logarithms is not None
        if isinstance(call.memo, tuple) and call.memo[0] is self and outputs is NOTHING:
            spoilt = call.memo[1]
        else:
            values = np.empty(cotangents.size) if outputs is NOTHING else outputs
            gradients = self._interpreter.backward(call, cotangents, values)
            spoilt = self._logarithms.apply(call, values)
            if spoilt is None:
                return gradients
        if spoilt is not None:
            cotangents = cotangents.copy()
            cotangents[spoilt] = 0
        return self._interpreter.backward(call, cotangents)

    def estimate(self, call: Call, outputs: np.ndarray, errors: np.ndarray) -> None:
        self.forward(call, outputs, False)
        errors[:] = 0
