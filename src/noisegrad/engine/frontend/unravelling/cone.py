"""The share of one light cone in a call: one case for each sample, or the average of many pairs of trajectories.

Cases run a chunk at a time, so memory grows neither with the samples nor with the trajectories.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisegrad.engine.api import NOTHING, Call
from noisegrad.engine.frontend.light_cones import LightCone
from noisegrad.engine.frontend.readout import ReadoutErrors
from noisegrad.engine.frontend.symbols import SymbolTable, select_rows
from noisegrad.engine.frontend.unravelling.averages import PairAverage, sum_in_order
from noisegrad.engine.frontend.unravelling.contract import Cases, CaseSimulator, CompiledCone, UnravelledCone
from noisegrad.engine.frontend.unravelling.jumps import Jumps, is_drawn
from noisegrad.engine.frontend.unravelling.kept_states import RunCases
from noisegrad.engine.frontend.unravelling.keys import trajectory_keys
from noisegrad.engine.frontend.unravelling.kicks import Kicks, KickValues
from noisegrad.engine.frontend.unravelling.preparations import PurePreparation, preparations_of

#: The float64 numbers in the arguments and results of one chunk. More would spread Python's overhead no further.
_CHUNK_NUMBERS = 2**20

#: Under a small budget, a chunk's tables take at most this share. Their temporary copies take about as much again.
_CHUNK_SHARE = 1 / 16

_MAX_PAIRS_AT_ONCE = 128

#: One rare pair is taken to differ from the others by this share of a term's range.
_RARE_STEP = 0.25

#: A sample is taken to miss at most so many times its own variance. A tiny probability thus keeps a tiny error.
_MAX_UNDERSTATEMENT = 15.0

#: The rule of three: an event that is expected more often than this is missed by under 5% of samples.
_MAX_UNSEEN_JUMPS = 3.0


class SampleRows(NamedTuple):
    """Some samples of one or more runs.

    Attributes:
        parameters: The values of the parameter symbols, in one row or a row for each sample.
        noise: Likewise for the noise symbols.
        inputs: The call's inputs, with a row for each sample. It has no columns if no preparation reads them.
        sample_numbers: Each sample's number within its run, from which its random numbers follow.
        cotangents: Those of the outputs, with a row for each sample. It has no columns if no gradient is wanted.
    """

    parameters: np.ndarray
    noise: np.ndarray
    inputs: np.ndarray
    sample_numbers: np.ndarray
    cotangents: np.ndarray

    def select(self, rows: slice) -> SampleRows:
        """A view of some samples."""
        return SampleRows(*[select_rows(table, rows) for table in self])


class Totals(NamedTuple):
    """What the light cones add to, with a row for each sample. A table that is not wanted has no columns.

    Attributes:
        values: The outputs.
        variances: For each output, the variance of one pair of trajectories.
        squared_noise_bounds: For each output, the square of the most that the noise can move it.
        unseen_jumps: For each output, the most that it would move through jumps which were too rare to be drawn.
        truncation_errors: For each output, the mean error that comes from how the backend holds a state.
        truncation_bounds: A proven bound on that, which is far wider.
        d_parameters: The gradient for the parameter symbols.
        d_noise: The gradient for the noise symbols.
        d_inputs: The gradient for the inputs that preparations read themselves.
        edges: What `refuse_at_edges` needs for each noise symbol.
    """

    values: np.ndarray
    variances: np.ndarray
    squared_noise_bounds: np.ndarray
    unseen_jumps: np.ndarray
    truncation_errors: np.ndarray
    truncation_bounds: np.ndarray
    d_parameters: np.ndarray
    d_noise: np.ndarray
    d_inputs: np.ndarray
    edges: np.ndarray

    def select(self, rows: slice) -> Totals:
        """A view of some rows."""
        return Totals(*[table[rows] for table in self])


class _Outcome(NamedTuple):
    """Raw numbers and gradients with a row for each case or, once averaged, for each sample."""

    raw: np.ndarray
    d_angles: np.ndarray
    d_kick_operators: np.ndarray
    d_jump_probabilities: np.ndarray
    d_preparations: np.ndarray  # for the columns of each that varies, side by side
    truncation_errors: np.ndarray
    distances: np.ndarray


class _Chunk(NamedTuple):
    """Samples that run together, with their rows of kick operators and the means to run their cases."""

    rows: SampleRows
    kick_operators: np.ndarray
    simulator: CaseSimulator
    run_cases: RunCases
    wants_errors: bool


class ConeSimulation:
    """One light cone, compiled by a backend. It adds the expressions that it needs to the two tables of symbols.

    Attributes:
        compiled: The backend's form of it.
        random: Whether it needs trajectories.
        reads_inputs: Whether it needs `SampleRows.inputs`.
    """

    def __init__(
        self,
        cone: LightCone,
        compile_cone: Callable[[UnravelledCone], CompiledCone],
        readout: ReadoutErrors,
        parameter_symbols: SymbolTable,
        noise_symbols: SymbolTable,
        budget: float,
    ) -> None:
        operations = [op for op in cone.operations if not op.kind.is_preparation]
        self._preparations = preparations_of(cone.operations, parameter_symbols)
        self.kicks = Kicks([op for op in operations if op.kind.is_channel], noise_symbols)
        self.compiled = compile_cone(
            UnravelledCone(cone.wires, self._preparations, operations, self.kicks, cone.requests, readout)
        )
        self._readings = self.compiled.readings

        angles = self.compiled.angles
        self._is_drawn = np.array([is_drawn(angle) for angle in angles], bool)
        self._angle_columns = parameter_symbols.add(angle for angle in angles if not is_drawn(angle))
        self._jumps = Jumps([angle for angle in angles if is_drawn(angle)], noise_symbols)

        self._varying_preparations = [
            each for each in self._preparations if isinstance(each, PurePreparation) and each.varies
        ]
        self.reads_inputs = any(each.reads_inputs for each in self._varying_preparations)
        self._mixed_start = any(preparation.random for preparation in self._preparations)
        self.random = self._mixed_start or self.kicks.num_entries > 0 or self._jumps.num_sites > 0

        # The raw numbers are held with their cotangents and their means, and the rest with its gradient.
        self._numbers_per_case = 3 * self._readings.num_raw + self._readings.width + 2 * len(angles)
        self._numbers_per_case += self.compiled.extra_numbers
        if self.kicks.varies:
            self._numbers_per_case += 2 * self.kicks.num_entries
        self._chunk_numbers = int(min(_CHUNK_NUMBERS, _CHUNK_SHARE * budget / 8))

    @property
    def memory(self) -> int:
        """The bytes for the smallest chunk, besides its states."""
        width = self._readings.width
        if self.random:  # one pair, and an average with its nine sums and their terms
            return 8 * (2 * self._numbers_per_case + 20 * width)
        return 8 * (self._numbers_per_case + 2 * width)

    def run(
        self, call: Call, rows: SampleRows, num_pairs: int, key: int, run_cases: RunCases, totals: Totals
    ) -> float:
        """Add this cone's share to `totals`, and return the seconds that a value and gradient count as."""
        kicks = self.kicks.evaluate(rows.noise)
        simulator = self.compiled.simulator(kicks.spreads, call)
        wants_errors = totals.truncation_errors.size > 0
        num_samples = len(rows.sample_numbers)
        wants_kick_gradient = self.kicks.varies and rows.cotangents.size > 0
        d_operators = np.zeros((num_samples, self.kicks.num_entries if wants_kick_gradient else 0), complex)

        cases_per_sample = 2 * min(num_pairs, self._pairs_at_once) if self.random else 1
        chunk_size = max(1, self._chunk_numbers // (self._numbers_per_case * cases_per_sample))
        for start in range(0, num_samples, chunk_size):
            span = slice(start, start + chunk_size)
            chunk = _Chunk(
                rows.select(span), select_rows(kicks.operators, span), simulator, run_cases, wants_errors
            )
            outcome = self._run_chunk(chunk, num_pairs, key, totals.select(span))
            if wants_kick_gradient:
                d_operators[span] = outcome.d_kick_operators

        if wants_kick_gradient:
            self.kicks.backward(kicks, d_operators, totals.d_noise, totals.edges)
        if not self.random:
            return num_samples * simulator.seconds
        self._add_unseen_noise(rows, kicks, num_pairs, totals)
        return num_samples * simulator.seconds * 2 * num_pairs

    @property
    def _pairs_at_once(self) -> int:
        return max(1, min(self._chunk_numbers // (2 * self._numbers_per_case), _MAX_PAIRS_AT_ONCE))

    def _run_chunk(self, chunk: _Chunk, num_pairs: int, key: int, totals: Totals) -> _Outcome:
        """Add the values of some samples to `totals`, with all their gradients but that for the kicks."""
        readings = self._readings
        noise = chunk.rows.noise
        wants_gradient = chunk.rows.cotangents.size > 0
        if wants_gradient:
            cotangents = chunk.rows.cotangents[:, readings.columns]
            d_raw = readings.backward(cotangents, noise)
        else:
            d_raw = np.empty((len(totals.values), 0))

        if self.random:
            average, outcome = self._average(chunk, d_raw, num_pairs, key)
            totals.values[:, readings.columns] += average.mean
            if chunk.wants_errors:
                totals.variances[:, readings.columns] += average.cautious_variance
        else:
            unused_keys = np.zeros(len(d_raw), np.int64)  # one case for each sample, which draws nothing
            outcome = self._simulate(chunk, unused_keys, d_raw)
            totals.values[:, readings.columns] += readings.forward(outcome.raw, noise)

        if outcome.truncation_errors.size:
            totals.truncation_errors[:, readings.columns] += outcome.truncation_errors
            totals.truncation_bounds[:, readings.columns] += outcome.distances * readings.ranges
        if wants_gradient:
            totals.d_parameters[:, self._angle_columns] = outcome.d_angles
            self._add_preparation_gradients(outcome.d_preparations, totals)
            totals.d_noise[:, self._jumps.columns] = outcome.d_jump_probabilities
            if readings.varies:
                readings.add_noise_gradient(outcome.raw, cotangents, noise, totals.d_noise)
        return outcome

    def _add_preparation_gradients(self, gradients: np.ndarray, totals: Totals) -> None:
        start = 0
        for preparation in self._varying_preparations:
            table = totals.d_inputs if preparation.reads_inputs else totals.d_parameters
            target = table[:, preparation.columns]
            target += gradients[:, start : start + target.shape[1]]
            start += target.shape[1]

    def _average(
        self, chunk: _Chunk, d_raw: np.ndarray, num_pairs: int, key: int
    ) -> tuple[PairAverage, _Outcome]:
        """The average of the outputs over the pairs numbered from 1, and the plain mean of their outcomes."""
        sample_numbers = chunk.rows.sample_numbers
        num_samples = len(sample_numbers)
        if d_raw.size and (not chunk.simulator.preserves_norm or self._jumps.num_sites):
            self._add_control_variate(chunk, d_raw, key)

        average = PairAverage()
        means: list[np.ndarray] = []
        for first in range(1, num_pairs + 1, self._pairs_at_once):
            pairs = range(first, min(first + self._pairs_at_once, num_pairs + 1))
            outcome = self._simulate(chunk, trajectory_keys(key, sample_numbers, pairs), d_raw)
            raw = (outcome.raw[::2] + outcome.raw[1::2]) / 2  # the mean within each mirrored pair
            values = self._readings.forward(raw, chunk.rows.noise)
            average.add(_samples_second(values, num_samples), _samples_second(raw[:, :1], num_samples))
            shares = [
                sum_in_order(_samples_second(table, num_samples)) / (2 * num_pairs) for table in outcome
            ]
            means = [mean + share for mean, share in zip(means, shares)] if means else shares
        return average, _Outcome(*means)

    def _add_control_variate(self, chunk: _Chunk, d_raw: np.ndarray, key: int) -> None:
        """Make the gradient that of V − b·N, for the value V and the squared norm N, by changing N's cotangent.

        N has the mean 1 at all arguments, so its gradient has the mean 0. The coefficient b is V/N of a *pilot*, the
        pair numbered 0, which is not among those averaged and so brings no bias. V is the sum of the raw numbers
        times their cotangents, and N is raw number 0. `d_raw` is changed in place.
        """
        keys = trajectory_keys(key, chunk.rows.sample_numbers, range(1))
        pilot = self._simulate(chunk, keys, np.empty((len(d_raw), 0)))
        raw = pilot.raw.reshape(len(d_raw), 2, -1).sum(axis=1)
        d_raw[:, 0] -= (d_raw * raw).sum(axis=1) / raw[:, 0]

    def cases(
        self, rows: SampleRows, kick_operators: np.ndarray, keys: np.ndarray, d_raw: np.ndarray
    ) -> tuple[Cases, np.ndarray]:
        """A case for each key, and the scores of their jumps. The keys of a sample are next to each other."""
        angles = rows.parameters[:, self._angle_columns]
        scores = NOTHING
        if self._jumps.num_sites:
            evaluated_angles = angles.repeat(len(keys) // len(angles), axis=0)
            drawn_angles, scores = self._jumps.draw(rows.noise, keys)
            angles = np.empty((len(keys), len(self._is_drawn)))
            angles[:, ~self._is_drawn] = evaluated_angles
            angles[:, self._is_drawn] = drawn_angles
        amplitudes = [each.amplitudes(rows.parameters, rows.inputs, keys) for each in self._preparations]
        return Cases(keys, angles, kick_operators, amplitudes, d_raw, rows.noise), scores

    def _simulate(self, chunk: _Chunk, keys: np.ndarray, d_raw: np.ndarray) -> _Outcome:
        """Run a case for each key."""
        parameters = chunk.rows.parameters
        inputs = chunk.rows.inputs
        num_cases = len(keys)
        cases, scores = self.cases(chunk.rows, chunk.kick_operators, keys, d_raw)
        if chunk.wants_errors:
            cases = cases._replace(check_every=num_cases // len(d_raw))
        results = chunk.run_cases(chunk.simulator, cases)
        del cases  # the amplitudes can be as large as a state, and so can their gradient's temporary arrays

        d_angles = results.d_angles
        d_jump_probabilities = d_preparations = np.empty((num_cases, 0))
        if d_raw.size and self._jumps.num_sites:
            d_angles = d_angles[:, ~self._is_drawn]
            # The score function: the case's value times the derivative of its draws' log-probability.
            weighted_raw = results.raw * d_raw.repeat(num_cases // len(d_raw), axis=0)
            d_jump_probabilities = scores * weighted_raw.sum(axis=1, keepdims=True)
        if d_raw.size and self._varying_preparations:
            d_preparations = np.hstack(
                [
                    preparation.backward(parameters, inputs, d_amplitudes)
                    for preparation, d_amplitudes in zip(self._varying_preparations, results.d_amplitudes)
                ]
            )
        truncation = [
            table.reshape(num_cases, table.shape[-1])
            for table in (results.truncation_errors, results.distances)
        ]
        return _Outcome(
            results.raw, d_angles, results.d_kick_operators, d_jump_probabilities, d_preparations, *truncation
        )

    def _add_unseen_noise(self, rows: SampleRows, kicks: KickValues, num_pairs: int, totals: Totals) -> None:
        """Record what the trajectories' own scatter cannot show."""
        columns = self._readings.columns
        squared_ranges = self._readings.squared_ranges
        jump_probabilities = rows.noise[:, self._jumps.columns]
        if rows.cotangents.size:
            totals.edges[:, self._jumps.columns] = (jump_probabilities == 0) | (jump_probabilities == 1)
        if not totals.variances.size:
            return

        # The noise moves a term by at most its range times the probability that anything happens at all.
        expected_jumps = jump_probabilities.sum(axis=1, keepdims=True)
        expected_errors = (self.kicks.uses * kicks.error_probabilities).sum() + expected_jumps
        any_error = 1.0 if self._mixed_start else np.minimum(expected_errors, 1)
        totals.squared_noise_bounds[:, columns] += squared_ranges * any_error**2

        # A small value, such as a population after strong damping, may sit in a few rare trajectories. A sample with
        # too few of those is off, and understates its own variance too.
        rare_variances = squared_ranges * any_error**2 * _RARE_STEP**2 / num_pairs
        totals.variances[:, columns] += np.minimum(
            rare_variances, _MAX_UNDERSTATEMENT * totals.variances[:, columns]
        )

        # A jump or a starting state may be too rare to have been drawn. One jump can move all the terms of a sum alike.
        unseen_share = np.minimum(expected_jumps + self._mixed_start, _MAX_UNSEEN_JUMPS / (2 * num_pairs))
        totals.unseen_jumps[:, columns] += self._readings.ranges * unseen_share


def _samples_second(table: np.ndarray, num_samples: int) -> np.ndarray:
    """From the shape (samples × n, columns) to (n, samples, columns)."""
    by_sample = table.reshape(num_samples, len(table) // num_samples, table.shape[1])
    return np.ascontiguousarray(by_sample.swapaxes(0, 1))
