"""The shots of one group of terms, and their variance.

In general every shot is drawn as a whole bit string. Two kinds of group have so few outcomes that it is enough to draw
how often each occurs, at a cost that does not grow with the shots: a group on few wires, and one with only two values.
"""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from noisegrad.circuit import Circuit, Output, Probabilities, Z, outcome_bits
from noisegrad.engine import draw_counts, normalised
from noisegrad.errors import TooLargeError
from noisegrad.measure.grouping import Group
from noisegrad.measure.readers import Arguments, ExpectationReader
from noisegrad.measure.runs import RunBatch

#: Up to so many wires, counts are drawn from the probabilities of all the outcomes.
MAX_TABLE_WIRES = 12

#: An approximate method lists the outcomes of a larger circuit on only so many wires, unless the outputs read them all.
#: Each outcome is an output with an error of its own, and the errors add up.
_FEW_WIRES = 6

#: The bits of one evaluation, which take minutes to draw, and those that are held at once.
MAX_SAMPLED_BITS = 10**9
_BITS_PER_CALL = 4_000_000

#: A product that adds its `value` to a `column` for each shot with this `outcome`.
_COUNTED = np.dtype([("column", int), ("outcome", int), ("value", float)])


class Pilot(NamedTuple):
    """The trial shots from which the variance of a wide sum is estimated, where its pairs of terms do not fit.

    Attributes:
        rng: Their source, if it is not the run's own.
        mean: Where there is one group, this may give its exact mean, which then needs no simulation of its own.
        preferred: Whether they are tried before the pairs. That suits an average over many weights, which needs
            few shots for each.
    """

    shots: int = 2_000
    rng: np.random.Generator | None = None
    mean: Callable[[Arguments], np.ndarray] | None = None
    preferred: bool = False


class GroupSampler(ABC):
    """Samples one group. Its results are shaped (runs, sets, rows, width), like a reader's.

    Args:
        width: The number of columns of all the outputs.
        calibration: The mean sign that is read on each wire after preparing 0 and 1, shaped (runs, 2, wires).
            With it, readout error is inverted.
    """

    def __init__(
        self, batch: RunBatch, circuit: Circuit, group: Group, width: int, calibration: np.ndarray | None
    ) -> None:
        self.batch = batch
        self.group = group
        self.width = width
        self.calibration = calibration
        self._circuit = circuit

    def prepare(self) -> None:
        """Make the model of this basis. `SharedBases` makes that unnecessary."""
        self.reader = self._reader_of(self._output())

    @abstractmethod
    def _output(self) -> Output:
        """What the model gives after the basis change."""

    @abstractmethod
    def mean(self, shots: np.ndarray, arguments: Arguments) -> np.ndarray:
        """The mean over fresh shots. `shots` is shaped (runs, sets, rows)."""

    @abstractmethod
    def covariance(self, arguments: Arguments, pilot: Pilot) -> np.ndarray:
        """That of a single shot, with two last axes for the columns."""

    def values(self, bits: np.ndarray, run: int) -> np.ndarray:
        """What each of these bit strings adds to each column: (..., wires) to (..., width)."""
        return self.group.values(self._signs(bits, run), self.width)

    def _signs(self, bits: np.ndarray, run: int) -> np.ndarray:
        """The sign of each bit, with readout error inverted if there is a calibration."""
        signs = 1.0 - 2.0 * bits
        if self.calibration is not None:
            after_zero, after_one = self.calibration[run][:, self.group.wires]
            signs = (2 * signs - after_zero - after_one) / (after_zero - after_one)
        return signs

    def values_by_run(self, bits: np.ndarray) -> np.ndarray:
        """The `values`, along a first axis of runs if their calibrations differ, and otherwise of length 1."""
        runs = 1 if self.calibration is None else len(self.calibration)
        return np.stack([self.values(bits, run) for run in range(runs)])

    def _reader_of(self, output: Output) -> ExpectationReader:
        return ExpectationReader(self.batch, self.group.with_basis_change(self._circuit), [output])


class BitSampler(GroupSampler):
    """Draws whole bit strings, which works at any width."""

    def _output(self) -> Output:
        return Z(0)  # the model only draws samples, so any output will do

    def mean(self, shots: np.ndarray, arguments: Arguments) -> np.ndarray:
        num_wires = len(self.group.wires)
        most_shots = int(shots.max())
        if most_shots * num_wires > MAX_SAMPLED_BITS:
            raise TooLargeError(
                f"{most_shots:,} shots of {num_wires} wires are more than {MAX_SAMPLED_BITS:,} bits. Take fewer shots."
            )
        shots_per_call = max(1, _BITS_PER_CALL // num_wires)
        total = np.zeros((*arguments.shape, self.width))
        for start in range(0, most_shots, shots_per_call):
            for index, bits in self._draw(np.minimum(shots_per_call, shots - start), arguments):
                total[index] += self._totals(bits, run=index[0])
        return total / shots[..., None]

    def _totals(self, bits: np.ndarray, run: int) -> np.ndarray:
        """What these bit strings add to each column together."""
        counted, others = self._split_products
        totals = others.totals(self._signs(bits, run), self.width)
        if counted.size:
            totals += self._counted_sums(_outcome_counts(bits), run)
        return totals

    @functools.cached_property
    def _split_products(self) -> tuple[np.ndarray, Group]:
        """The products that count one outcome each, as a table of `_COUNTED`, and a group of the others.

        `Probabilities` has a product for every outcome, and one histogram serves them all. With fewer products than
        outcomes the histogram could be too large, so none is counted.
        """
        group = self.group
        if len(group.products) < 2 ** len(group.wires):
            return np.array([], _COUNTED), group
        place_values = {wire: 2**place for place, wire in enumerate(reversed(group.wires))}
        counted = []
        others = []
        for product in group.products:
            hit, miss = product.two_values() or (None, None)
            if miss == 0 and len(product.factors) == len(place_values):
                wires_at_one = (factor.wire for factor in product.factors if factor.offset != factor.scale)
                counted.append((product.column, sum(place_values[wire] for wire in wires_at_one), hit))
            else:
                others.append(product)
        return np.array(counted, _COUNTED), Group(group.axes, others)

    def _counted_sums(self, frequencies: np.ndarray, run: int, power: int = 1) -> np.ndarray:
        """For each column, the sum of its counted products to this power, over outcomes with these frequencies."""
        table = frequencies.reshape((2,) * len(self.group.wires))
        if self.calibration is not None:
            # With readout error inverted, each bit counts in part as 0 and in part as 1.
            for signs in self._signs(np.array([[0], [1]]), run).T:
                shares = np.stack([1 + signs, 1 - signs], axis=1) / 2
                table = np.tensordot(table, shares**power, axes=(0, 0))  # this puts the first axis last
        counted = self._split_products[0]
        sums = counted["value"] ** power * table.ravel()[counted["outcome"]]
        return np.bincount(counted["column"], sums, minlength=self.width)

    @property
    def counted_columns(self) -> np.ndarray:
        """The column of each product that counts one outcome."""
        return self._split_products[0]["column"]

    def counted_variance(self, arguments: Arguments, pilot: Pilot) -> np.ndarray:
        """That of a single shot in each column whose only product is a counted one. It needs no covariances."""
        try:
            probabilities = normalised(self._reader_of(Probabilities(self.group.wires))(arguments))
        except TooLargeError:
            draws = self._draw(np.full(arguments.shape, pilot.shots), arguments, pilot.rng)
            counts = np.array([_outcome_counts(bits) for _, bits in draws])
            probabilities = counts.reshape(*arguments.shape, -1) / pilot.shots
        variance = np.zeros((*arguments.shape, self.width))
        for index in np.ndindex(arguments.shape):
            mean = self._counted_sums(probabilities[index], run=index[0])
            variance[index] = self._counted_sums(probabilities[index], run=index[0], power=2) - mean**2
        return np.maximum(variance, 0)

    def covariance(self, arguments: Arguments, pilot: Pilot) -> np.ndarray:
        covariance = self._pilot_covariance(arguments, pilot)
        smallest_hit = _smallest_hit(self.group)
        if self.width > 1 or covariance.all() or not smallest_hit:
            return covariance
        # Wide projectors hit too rarely for the trial shots to see. But a shot that hits gives `smallest_hit` or
        # more, so the mean square is at least that times the mean.
        read_mean = pilot.mean or self._reader_of(self.group.observable())
        mean = abs(read_mean(arguments))[..., None]
        return np.maximum(covariance, mean * (smallest_hit - mean))

    def _pilot_covariance(self, arguments: Arguments, pilot: Pilot) -> np.ndarray:
        covariance = np.zeros((*arguments.shape, self.width, self.width))
        draws = self._draw(np.full(arguments.shape, pilot.shots), arguments, pilot.rng)
        # A few shots at a time would spend their time in Python, so several draws are valued together.
        at_once = max(1, _BITS_PER_CALL // (pilot.shots * max(len(self.group.wires), self.width)))
        for run, run_draws in itertools.groupby(draws, key=lambda draw: draw[0][0]):
            while block := dict(itertools.islice(run_draws, at_once)):
                values = self.values(np.stack(list(block.values())), run)
                for index, shot_values in zip(block, values):
                    covariance[index] = np.cov(shot_values.T)
        return covariance

    def _draw(
        self, shots: np.ndarray, arguments: Arguments, rng: np.random.Generator | None = None
    ) -> Iterator[tuple[tuple[int, int, int], np.ndarray]]:
        """Each (run, set, row) that has shots, with their bits."""
        if self.batch.approximate and self.batch.has_exact_bits:
            model = self.reader.model.using(None)
        else:
            model = self.batch.current(self.reader.model, *arguments.for_lockstep())
        for run, weight_set, row in np.argwhere(shots > 0):
            bits = model.sample(
                arguments.weights[run, weight_set],
                None if arguments.inputs is None else arguments.inputs[run, row],
                shots=int(shots[run, weight_set, row]),
                wires=self.group.wires,
                seed=rng or int(self.batch.generators[run].integers(2**63)),
                strengths=arguments.strengths[run],
            )
            yield (run, weight_set, row), bits


class MultinomialSampler(GroupSampler):
    """Draws the count of each outcome, from the probabilities of them all."""

    def _output(self) -> Output:
        return Probabilities(self.group.wires)

    @functools.cached_property
    def outcome_values(self) -> np.ndarray:
        """The value of each outcome, shaped (runs or 1, 1, outcomes, width)."""
        return self.values_by_run(outcome_bits(len(self.group.wires)))[:, None]

    def _probabilities(self, simulated: np.ndarray) -> np.ndarray:
        """Those of the outcomes, from what the model gave."""
        return simulated

    def mean(self, shots: np.ndarray, arguments: Arguments) -> np.ndarray:
        probabilities = self._probabilities(self.reader(arguments))
        counts = np.stack(list(map(draw_counts, probabilities, shots, self.batch.generators)))
        return (counts / shots[..., None]) @ self.outcome_values

    def covariance(self, arguments: Arguments, pilot: Pilot) -> np.ndarray:
        return shot_covariance(normalised(self.reader(arguments)), self.outcome_values)

    def simulation_error(self, arguments: Arguments) -> np.ndarray:
        """How far an approximate method may have moved what the shots average to."""
        return self.reader.estimate(arguments)[1] @ abs(self.outcome_values)


class BinomialSampler(MultinomialSampler):
    """For a group with two values, whose mean gives their probabilities at any width."""

    def _output(self) -> Output:
        return self.group.observable()

    @functools.cached_property
    def outcome_values(self) -> np.ndarray:
        values = np.zeros((1, 1, 2, self.width))
        values[..., self._column] = self.group.two_values()
        return values

    @property
    def _column(self) -> int:
        return self.group.products[0].column

    def _probabilities(self, simulated: np.ndarray) -> np.ndarray:
        first, second = self.outcome_values[0, 0, :, self._column]
        probability = np.clip((simulated - second) / (first - second), 0, 1)
        return np.concatenate([probability, 1 - probability], axis=-1)

    def covariance(self, arguments: Arguments, pilot: Pilot) -> np.ndarray:
        read_mean = pilot.mean or self.reader
        return shot_covariance(self._probabilities(read_mean(arguments)), self.outcome_values)

    def simulation_error(self, arguments: Arguments) -> np.ndarray:
        return self.reader.estimate(arguments)[1] * (np.arange(self.width) == self._column)


def shot_covariance(probabilities: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The covariance of one shot, from probabilities (…, rows, outcomes) and their values (…, outcomes, width)."""
    deviations = values[..., None, :, :] - (probabilities @ values)[..., None, :]
    return (deviations * probabilities[..., None]).mT @ deviations


def _outcome_counts(bits: np.ndarray) -> np.ndarray:
    """How often each outcome occurs among bit strings shaped (shots, wires)."""
    num_wires = bits.shape[1]
    return np.bincount(np.ravel_multi_index(tuple(bits.T), (2,) * num_wires), minlength=2**num_wires)


def _smallest_hit(group: Group) -> float:
    """For a sum of projectors whose coefficients have one sign, the smallest of their sizes. Otherwise 0."""
    hits = []
    for product in group.products:
        values = product.two_values()
        if values is None or values[1] != 0:
            return 0.0
        hits.append(values[0])
    return max(min(hits), -max(hits), 0.0)


def choose_sampler(
    batch: RunBatch, group: Group, calibration: np.ndarray | None, table_wires: int
) -> type[GroupSampler]:
    """The cheapest way to sample a group. Inverting readout error gives a Pauli string more than two values."""
    if calibration is None and group.two_values():
        return BinomialSampler
    num_wires = len(group.wires)
    reads_few_outcomes = len(group.products) ** 2 < 2**num_wires
    if batch.approximate and batch.circuit.num_wires > MAX_TABLE_WIRES and reads_few_outcomes:
        table_wires = min(table_wires, _FEW_WIRES)
    return MultinomialSampler if num_wires <= table_wires else BitSampler
