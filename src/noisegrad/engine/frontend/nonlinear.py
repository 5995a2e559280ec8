"""The outputs that are not linear in the state, `Log` and `Value`, on top of a simulation of linear ones.

`Log(observable)` is the logarithm of a linear output, so its derivative and its error follow by the chain rule.
`Value(expression)` does not depend on the state at all.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisegrad.circuit import I, Log, Observable, Output, Value, num_columns
from noisegrad.engine.api import NOTHING, Call, ErrorParts, Gradients, Method, Plan, Problem, Simulation
from noisegrad.engine.frontend.charging import charged_to
from noisegrad.engine.frontend.expressions import Expressions


class _ForwardPass(NamedTuple):
    """What `forward` leaves for `backward`: the call of the linear simulation, and what it gave."""

    call: Call
    linear: np.ndarray


class NonlinearOutputs:
    """A simulation of a problem with `Log` or `Value` outputs. Its tables have a row for each run and sample."""

    def __init__(self, problem: Problem, prepare_linear: Callable[[Problem], Simulation]) -> None:
        self._width = problem.width
        self._linear_columns: list[int] = []  # where each column of the linear simulation goes
        self._value_columns: list[int] = []
        self._logs: list[int] = []  # among the columns of the linear simulation
        linear_outputs: list[Output] = []
        column = 0
        for output in problem.outputs:
            if isinstance(output, Value):
                self._value_columns.append(column)
            else:
                if isinstance(output, Log):
                    self._logs.append(len(self._linear_columns))
                linear_outputs.append(output.observable if isinstance(output, Log) else output)
                self._linear_columns += range(column, column + num_columns(output))
            column += num_columns(output)

        # Without a linear output the backend still runs, on the identity, since it checks the parameters' ranges.
        self._linear_width = max(len(self._linear_columns), 1)
        self.linear = prepare_linear(
            dataclasses.replace(
                problem,
                outputs=linear_outputs or [I()],
                width=self._linear_width,
                precise_columns=frozenset(self._logs),
            )
        )
        self._log_scales = np.array(
            [_largest_coefficient(o.observable) for o in problem.outputs if isinstance(o, Log)]
        )
        expressions = [output.expression for output in problem.outputs if isinstance(output, Value)]
        self._values = (
            Expressions(dataclasses.replace(problem, operations=()), expressions) if expressions else None
        )

    def plan(self, method: Method) -> Plan:
        return self.linear.plan(method)

    def forward(self, call: Call, outputs: np.ndarray, keep: bool) -> None:
        forward_pass = self._forward_pass(call, keep)
        call.memo = forward_pass if keep else None
        self._fill(call, forward_pass.linear, outputs)

    def estimate(self, call: Call, outputs: np.ndarray, errors: np.ndarray) -> ErrorParts | None:
        inner = call.part()
        linear = self._table(call)
        linear_errors = np.empty(linear.size)
        with charged_to(call, inner):
            parts = self.linear.estimate(inner, linear.ravel(), linear_errors)
        parts = parts or ErrorParts.usual(call.method, linear_errors)
        self._fill(call, linear, outputs)
        if call.method.exact:
            errors[:] = 0
            return None
        errors[:] = self._output_errors(linear, linear_errors)
        # A logarithm's error is not linear in its argument's, so the parts are taken as differences.
        statistical = np.zeros(errors.size)
        if parts.statistical.any():
            statistical = self._output_errors(linear, parts.statistical)
        proven = self._output_errors(linear, parts.statistical + parts.bound)
        with np.errstate(invalid="ignore"):
            return ErrorParts(statistical, np.nan_to_num(proven - statistical, nan=0.0, posinf=np.inf))

    def backward(self, call: Call, cotangents: np.ndarray, outputs: np.ndarray = NOTHING) -> Gradients:
        cotangents = cotangents.reshape(-1, self._width)
        inner, linear = call.memo if isinstance(call.memo, _ForwardPass) else self._forward_pass(call, True)
        if outputs is not NOTHING:
            self._fill(call, linear, outputs)

        d_linear = np.zeros(linear.shape)
        d_linear[:, : len(self._linear_columns)] = cotangents[:, self._linear_columns]
        arguments = self._log_arguments(call, linear)
        d_linear[:, self._logs] /= np.where(arguments > 0, arguments, np.inf)
        inner.for_strengths = call.for_strengths
        gradients = self.linear.backward(inner, d_linear.ravel())

        if self._values is None:
            return gradients
        d_values = cotangents[:, self._value_columns].reshape(call.runs, call.samples or 1, -1)
        if not self._values.varies:
            d_values = d_values.sum(axis=1)
        return gradients.plus(self._values.backward(call, d_values))

    def _output_errors(self, linear: np.ndarray, linear_errors: np.ndarray) -> np.ndarray:
        """The flat errors of the outputs, from flat errors of the linear simulation."""
        table = linear_errors.reshape(linear.shape)[:, : len(self._linear_columns)].copy()
        table[:, self._logs] = _error_of_logarithm(linear[:, self._logs], table[:, self._logs])
        errors = np.zeros((len(linear), self._width))
        errors[:, self._linear_columns] = table
        return errors.ravel()

    def _table(self, call: Call) -> np.ndarray:
        return np.empty((call.runs * (call.samples or 1), self._linear_width))

    def _forward_pass(self, call: Call, keep: bool) -> _ForwardPass:
        inner, linear = call.part(), self._table(call)
        with charged_to(call, inner):
            self.linear.forward(inner, linear.ravel(), keep)
        return _ForwardPass(inner, linear)

    def _log_arguments(self, call: Call, linear: np.ndarray) -> np.ndarray:
        """Where truncation has lost an argument, the method's resolution stands in, so that training can go on."""
        arguments = linear[:, self._logs]
        return np.where(arguments > 0, arguments, call.method.resolution * self._log_scales)

    def _fill(self, call: Call, linear: np.ndarray, outputs: np.ndarray) -> None:
        finished = linear[:, : len(self._linear_columns)].copy()
        with np.errstate(divide="ignore"):
            finished[:, self._logs] = np.log(self._log_arguments(call, linear))
        outputs.reshape(-1, self._width)[:, self._linear_columns] = finished
        if self._values is not None:
            outputs.reshape(call.runs, -1, self._width)[..., self._value_columns] = self._values(call)


def _largest_coefficient(observable: Observable) -> float:
    """Among the Pauli strings of an observable with one term."""
    ((coefficient, factors),) = observable.terms
    return abs(coefficient) * math.prod(float(abs(factor.table).max()) for factor in factors)


def _error_of_logarithm(arguments: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The distance to the logarithm of the lowest possible argument. It is infinite where that could be 0."""
    lowest = arguments - errors
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(lowest > 0, np.log(arguments / lowest), np.inf)
