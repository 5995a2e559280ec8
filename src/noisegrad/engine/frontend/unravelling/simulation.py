"""A whole backend, given a way to simulate the pure states of one light cone.

A call evaluates two tables of symbols. The *parameter symbols* are angles and amplitudes, which usually differ between
samples. The *noise symbols* are the channels' features (see `kicks.py`), the jumps' probabilities and the readout
errors. They rarely differ between samples, and are kept apart so that each channel is then factorised once for a run.
A *run* is one set of weights: a lockstep call has many, and any other call has one.

The exact method comes here too. A light cone without noise is one case for each sample, and nothing in it is random.
"""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np

from noisegrad.engine.api import NOTHING, Call, ErrorParts, Gradients, Method, Plan, Problem
from noisegrad.engine.frontend.expressions import Expressions
from noisegrad.engine.frontend.light_cones import light_cones, requests_of
from noisegrad.engine.frontend.readout import ReadoutErrors
from noisegrad.engine.frontend.simplify import simplified
from noisegrad.engine.frontend.symbols import SymbolTable, broadcast_rows, sum_rows
from noisegrad.engine.frontend.unravelling.averages import statistical_error
from noisegrad.engine.frontend.unravelling.cone import ConeSimulation, SampleRows, Totals
from noisegrad.engine.frontend.unravelling.contract import CompiledCone, UnravelledCone
from noisegrad.engine.frontend.unravelling.edges import refuse_at_edges
from noisegrad.engine.frontend.unravelling.jumps import with_jumps
from noisegrad.engine.frontend.unravelling.kept_states import KeptStates, RunCases, run_afresh
from noisegrad.engine.frontend.unravelling.keys import root_key
from noisegrad.errors import TooLargeError

#: Kept final states save a gradient only about a fifth of its time, so they get few bytes and a small share.
_MAX_KEPT_BYTES = 2**27
_KEPT_SHARE = 1 / 8


class _Compiled(NamedTuple):
    """The light cones, and the evaluators of the symbols that they need. There may be no noise symbols."""

    cones: list[ConeSimulation]
    parameters: Expressions
    noise: Expressions | None


class TrajectorySimulation(ABC):
    """A simulation of linear outputs. Only its `light_cones` are found at once; the rest waits for a plan or call.

    Attributes:
        value_share: The share of a value and gradient's time that the value alone takes.
    """

    value_share: ClassVar[float]

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._operations = list(with_jumps(simplified(problem.operations)))
        on_the_state = [op for op in self._operations if not op.kind.is_readout]
        requests = requests_of(problem.outputs, problem.precise_columns)
        self.light_cones = light_cones(on_the_state, requests, self.cone_cost)

    @staticmethod
    @abstractmethod
    def cone_cost(num_wires: int) -> float:
        """The work of a light cone on so many wires, in any unit. It decides which cones are merged."""

    @abstractmethod
    def compile(self, cone: UnravelledCone) -> CompiledCone:
        """The backend's own form of a light cone."""

    @abstractmethod
    def num_trajectories(self, method: Method) -> int:
        """How many trajectories the method asks for."""

    @abstractmethod
    def plan(self, method: Method) -> Plan:
        """The cost of a value and its gradient."""

    @property
    @abstractmethod
    def refusal(self) -> str:
        """Why the job is too large, or nothing if it fits."""

    def num_pairs(self, method: Method) -> int:
        """How many pairs each sample gets. A variance and the control variate need at least two."""
        return max(2, math.ceil(self.num_trajectories(method) / 2))

    @property
    def cones(self) -> list[ConeSimulation]:
        """The light cones, compiled on first use."""
        return self._compiled.cones

    @cached_property
    def _compiled(self) -> _Compiled:
        problem = self.problem
        parameter_symbols = SymbolTable()
        noise_symbols = SymbolTable()
        readout = ReadoutErrors(self._operations, noise_symbols)
        cones = [
            ConeSimulation(
                cone, self.compile, readout, parameter_symbols, noise_symbols, problem.budget.limit
            )
            for cone in self.light_cones
        ]
        if not noise_symbols:
            return _Compiled(cones, Expressions(problem, parameter_symbols), None)
        # An evaluator also checks the ranges of its problem's operations, and once is enough.
        unchecked = dataclasses.replace(problem, operations=())
        return _Compiled(
            cones, Expressions(unchecked, parameter_symbols), Expressions(problem, noise_symbols)
        )

    @cached_property
    def bytes_per_sample(self) -> float:
        """The memory of the tables that have a row for each sample of a call, at the peak of a gradient."""
        if self.refusal:
            return 0.0
        cones, parameters, noise = self._compiled
        # A symbol has a value and a gradient, and each is copied once or twice on its way. An output has a value,
        # a variance, a bound and a cotangent. Each evaluator gives a gradient for the inputs, and they are added.
        numbers = 4 * parameters.count + 6 * self.problem.width + 4 * self.problem.num_inputs
        if noise is None:
            return 8.0 * numbers
        numbers += 8 * noise.count
        noise_for_each = noise.varies or not self.problem.num_inputs
        return 8.0 * numbers + max((cone.kicks.bytes_per_sample(noise_for_each) for cone in cones), default=0)

    def forward(self, call: Call, outputs: np.ndarray, keep: bool) -> None:
        """Fill `outputs`. With `keep`, leave in `call.memo` what saves `backward` work."""
        if not keep:
            totals = self._run(call)
        elif self.problem.width == 1:
            # The cotangent of a single column only scales the gradient, which therefore need not wait for it.
            totals = call.memo = self._run(call, np.ones((len(outputs), 1)))
        else:
            kept = KeptStates(min(_MAX_KEPT_BYTES, _KEPT_SHARE * self.problem.budget.limit))
            totals = self._run(call, run_cases=kept.run_and_keep)
            call.memo = kept
        outputs[:] = totals.values.ravel()

    def estimate(self, call: Call, outputs: np.ndarray, errors: np.ndarray) -> ErrorParts:
        totals = self._run(call, wants_errors=not call.method.exact)
        outputs[:] = totals.values.ravel()
        statistical = np.zeros(len(errors))
        if totals.squared_noise_bounds.any():
            noise_bounds = np.sqrt(totals.squared_noise_bounds)
            statistical = statistical_error(
                totals.variances, noise_bounds, totals.unseen_jumps, self.num_pairs(call.method)
            ).ravel()
        if call.method.exact:
            errors[:] = 0
            return ErrorParts(statistical, statistical)
        errors[:] = statistical + totals.truncation_errors.ravel()
        return ErrorParts(statistical, totals.truncation_bounds.ravel())

    def estimate_distribution(self, call: Call, probabilities: np.ndarray) -> float:
        """The outcomes' standard deviations add up, but the bound on the noise holds for all of them together."""
        totals = self._run(call, wants_errors=not call.method.exact)
        probabilities[:] = totals.values.ravel()
        truncation_error = float(totals.truncation_errors.sum())
        if not totals.squared_noise_bounds.any():
            return truncation_error
        deviation = np.sqrt(totals.variances).sum()
        noise_bound = np.sqrt(totals.squared_noise_bounds.max())
        return truncation_error + float(
            statistical_error(
                deviation**2, noise_bound, totals.unseen_jumps.max(), self.num_pairs(call.method)
            )
        )

    def backward(self, call: Call, cotangents: np.ndarray, outputs: np.ndarray = NOTHING) -> Gradients:
        """The gradients, and the `outputs` if an array is given for them. It needs no `forward` before it."""
        cotangents = cotangents.reshape(-1, self.problem.width)
        if self.problem.width == 1:
            # The same arithmetic with or without `forward`, so that both give the same bits.
            totals = (
                call.memo if isinstance(call.memo, Totals) else self._run(call, np.ones(cotangents.shape))
            )
            d_parameters = totals.d_parameters * cotangents
            d_noise = totals.d_noise * cotangents
            d_inputs = totals.d_inputs * cotangents
        else:
            run_cases = call.memo.resuming() if isinstance(call.memo, KeptStates) else run_afresh
            totals = self._run(call, cotangents, run_cases)
            d_parameters = totals.d_parameters
            d_noise = totals.d_noise
            d_inputs = totals.d_inputs
        if outputs is not NOTHING:
            outputs[:] = totals.values.ravel()

        _, parameters, noise = self._compiled
        gradients = _pull_back(parameters, call, d_parameters)
        if d_inputs.size:
            np.add(gradients.inputs, d_inputs.ravel(), out=gradients.inputs)
        if noise is not None:
            gradients = gradients.plus(_pull_back(noise, call, d_noise))
            refuse_at_edges(self.problem, call, totals.edges, partial(_pull_back, noise, call), gradients)
        return gradients

    def _run(
        self,
        call: Call,
        cotangents: np.ndarray | None = None,
        run_cases: RunCases = run_afresh,
        wants_errors: bool = False,
    ) -> Totals:
        """The outputs and, given their cotangents with a row for each sample, the gradients for the symbols."""
        if self.refusal:
            raise TooLargeError(self.refusal)
        samples_per_run = call.samples or 1
        wants_gradient = cotangents is not None
        rows, noise = self.rows(call, cotangents)
        totals = self._zero_totals(rows, wants_gradient, wants_errors)

        num_pairs = self.num_pairs(call.method)
        key = root_key(getattr(call.method, "seed", 0))
        seconds = 0.0
        for number, cone in enumerate(self.cones):
            if not cone.kicks.varies:
                seconds += cone.run(call, rows, num_pairs, key + number, run_cases, totals)
                continue
            # How kicks are drawn depends on their size. Runs go one by one, so that none depends on another's noise.
            for run, run_noise in enumerate(np.split(noise, call.runs)):
                span = slice(run * samples_per_run, (run + 1) * samples_per_run)
                run_rows = rows.select(span)._replace(noise=run_noise)
                seconds += cone.run(call, run_rows, num_pairs, key + number, run_cases, totals.select(span))
        call.spent += seconds if wants_gradient else self.value_share * seconds
        return totals

    def rows(self, call: Call, cotangents: np.ndarray | None) -> tuple[SampleRows, np.ndarray]:
        """The symbols' values for all the samples of a call, and the noise symbols' again in their own few rows."""
        _, parameter_evaluator, noise_evaluator = self._compiled
        samples_per_run = call.samples or 1
        num_rows = call.runs * samples_per_run
        parameters = broadcast_rows(_flatten_runs(parameter_evaluator(call)), num_rows)
        noise = np.empty((1, 0)) if noise_evaluator is None else _flatten_runs(noise_evaluator(call))
        sample_numbers = call.first_sample + np.arange(num_rows) % samples_per_run
        if cotangents is None:
            cotangents = np.empty((num_rows, 0))
        inputs = self._inputs_to_read(call, num_rows)
        return SampleRows(
            parameters, broadcast_rows(noise, num_rows), inputs, sample_numbers, cotangents
        ), noise

    def _inputs_to_read(self, call: Call, num_rows: int) -> np.ndarray:
        if not any(cone.reads_inputs for cone in self.cones):
            return np.empty((num_rows, 0))
        inputs = call.inputs.reshape(-1, self.problem.num_inputs)
        is_shared_by_runs = len(inputs) < num_rows
        return np.tile(inputs, (call.runs, 1)) if is_shared_by_runs else inputs

    def _zero_totals(self, rows: SampleRows, wants_gradient: bool, wants_errors: bool) -> Totals:
        num_rows = len(rows.sample_numbers)
        error_columns = self.problem.width if wants_errors else 0
        parameter_columns = rows.parameters.shape[1] if wants_gradient else 0
        noise_columns = rows.noise.shape[1] if wants_gradient else 0
        return Totals(
            values=np.zeros((num_rows, self.problem.width)),
            variances=np.zeros((num_rows, error_columns)),
            squared_noise_bounds=np.zeros((num_rows, error_columns)),
            unseen_jumps=np.zeros((num_rows, error_columns)),
            truncation_errors=np.zeros((num_rows, error_columns)),
            truncation_bounds=np.zeros((num_rows, error_columns)),
            d_parameters=np.zeros((num_rows, parameter_columns)),
            d_noise=np.zeros((num_rows, noise_columns)),
            d_inputs=np.zeros((num_rows, rows.inputs.shape[1] if wants_gradient else 0)),
            edges=np.zeros((num_rows, noise_columns)),
        )


def _flatten_runs(values: np.ndarray) -> np.ndarray:
    """From the shape (runs, rows, symbols) to (runs × rows, symbols)."""
    runs, rows, symbols = values.shape
    return values.reshape(runs * rows, symbols)


def _pull_back(evaluator: Expressions, call: Call, cotangents: np.ndarray) -> Gradients:
    """The gradients for a call's arguments, from cotangents of some symbols with a row for each sample."""
    return evaluator.backward(call, cotangents if evaluator.varies else sum_rows(cotangents, call.runs))
