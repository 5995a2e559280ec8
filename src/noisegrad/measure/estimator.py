"""Estimate outputs and their gradients for a batch of runs: with or without shots, as they are or mitigated."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from noisegrad.circuit import Circuit, Output, num_columns
from noisegrad.engine import Method
from noisegrad.measure import mitigation as mitigations
from noisegrad.measure.extrapolation import Extrapolation, total
from noisegrad.measure.readers import Arguments, ExpectationReader
from noisegrad.measure.runs import RunBatch
from noisegrad.measure.samplers import Pilot
from noisegrad.measure.shift_rule import ShiftRule
from noisegrad.measure.shot_reader import ShotReader
from noisegrad.measure.zne import Mitigation

#: Takes the cotangents of the values to the gradients for the weights and for the inputs.
PullbackFunction = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]


class Level(NamedTuple):
    """One level of noise in zero-noise extrapolation. Without extrapolation there is one, which counts in full.

    Attributes:
        reader: Gives its result.
        columns: The columns of the strengths that its circuit takes.
        amplify: Turns the batch's strengths into those that it takes its columns from, unless it is None.
        rule: The shift rule whose offsets its circuit takes as further weights, if any.
    """

    reader: ExpectationReader | ShotReader
    columns: np.ndarray | slice
    amplify: Callable[[np.ndarray], np.ndarray] | None
    rule: ShiftRule | None


class Estimator:
    """Reads `outputs`. Its gradients are in reverse mode and take no shots; `ShiftEstimator` gives those from shots.

    Weights are shaped (runs, weights), inputs (runs, rows, inputs) or None for one row, and values
    (runs, rows, outputs).

    Args:
        shots: For each evaluation and basis. None gives the expectations themselves.
        mitigation: The option's text, which `Mitigation` reads.

    Attributes:
        setup_shots: Those that each run spent on calibrating the readout.
    """

    def __init__(
        self, batch: RunBatch, outputs: Sequence[Output], shots: int | None = None, mitigation: str = "none"
    ) -> None:
        self.batch = batch
        self.setup_shots = 0
        self._outputs = outputs
        self._mitigation = mitigation
        zne, inverts_readout = Mitigation.of(mitigation)
        read = self._outputs_to_read(outputs)
        levels = mitigations.noise_levels(batch, read, zne)
        extrapolator = "richardson" if zne is None else zne.extrapolator
        self._extrapolation = Extrapolation.of_outputs(
            extrapolator, [level.factor for level in levels], outputs
        )
        rules = self._shift_rules([level.circuit for level in levels])

        calibration = None
        if inverts_readout:
            mitigations.check_readout_mitigation(outputs)
            if shots is None:
                levels = list(map(mitigations.with_perfect_readout, levels))
            else:
                calibration = mitigations.calibrate_readout(batch, shots)
                self.setup_shots = 0 if calibration is None else 2 * shots

        self._levels = []
        for (_, circuit, columns, amplify), share, rule in zip(levels, self._extrapolation.shares, rules):
            if rule is not None:
                circuit = rule.with_offsets(circuit)
            reader: ExpectationReader | ShotReader
            if shots is None:
                reader = ExpectationReader(batch, circuit, read)
            else:
                reader = ShotReader(batch, circuit, read, max(1, round(shots * share)), calibration)
            takes_all = amplify is None and np.array_equal(columns, np.arange(batch.strengths.shape[1]))
            self._levels.append(Level(reader, slice(None) if takes_all else columns, amplify, rule))

    def _outputs_to_read(self, outputs: Sequence[Output]) -> Sequence[Output]:
        """What the levels read. A subclass may need more than the outputs."""
        return outputs

    def _shift_rules(self, circuits: Sequence[Circuit]) -> Sequence[ShiftRule | None]:
        """The shift rule of each level's circuit. Reverse mode needs none."""
        return [None] * len(circuits)

    @property
    def shot_readers(self) -> list[ShotReader]:
        """The reader of each level of noise. There are none without shots."""
        return [level.reader for level in self._levels if isinstance(level.reader, ShotReader)]

    def measure(self, weights: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
        """The values."""
        return self.measure_many(weights[:, None], inputs)[:, 0]

    def measure_many(self, weights: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
        """As `measure`, with a second axis for several sets of weights in each run."""
        return self._extrapolation(self._level_values(weights, inputs)).value

    def estimate(
        self, weights: np.ndarray, inputs: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The values, and the error that an approximate method adds to any shot noise; None if it is exact."""
        if not self.batch.approximate:
            return self.measure(weights, inputs), None
        values = []
        errors = []
        for level in self._levels:
            value, error = level.reader.estimate(self._arguments(level, weights[:, None], inputs))
            values.append(value[:, 0])
            errors.append(error[:, 0])
        return self._extrapolation(values).value, self._extrapolation.worst_error(values, errors)

    def calibration_error(self, weights: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
        """How far the shot noise of the readout calibration moves every value. It is the same in each call."""
        if not self.setup_shots:
            rows = 1 if inputs is None else inputs.shape[1]
            return np.zeros((len(weights), rows, sum(map(num_columns, self._outputs))))
        expectations = [
            reader.expectation(self._arguments(level, weights[:, None], inputs))[:, 0]
            for level, reader in zip(self._levels, self.shot_readers)
        ]
        return abs(self._extrapolation(expectations).value - self._without_shots.measure(weights, inputs))

    def resolve(self, weights: np.ndarray, inputs: np.ndarray | None) -> Method:
        """The method that the first run takes without shots: under a tolerance, its choice."""
        level = self._levels[0]
        assert isinstance(level.reader, ExpectationReader)
        first_inputs = None if inputs is None else inputs[0]
        return level.reader.model.resolve(weights[0], first_inputs, self._strengths(level)[0])

    def covariance(self, weights: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
        """The covariance of the values of `measure_many` under shot noise, with two last axes for the outputs.

        Through an exponential fit it holds to first order in the shot noise.
        """
        return total(
            self._level_covariance(level, sensitivity, weights, inputs)
            for level, sensitivity in zip(self._levels, self._sensitivities(weights, inputs))
        )

    def variance(self, weights: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
        """The diagonal of `covariance`."""
        sensitivities = self._sensitivities(weights, inputs)
        return total(
            np.square(sensitivity) * reader.variance(self._arguments(level, weights, inputs), Pilot())
            for level, reader, sensitivity in zip(self._levels, self.shot_readers, sensitivities)
        )

    def _sensitivities(self, weights: np.ndarray, inputs: np.ndarray | None) -> Sequence[np.ndarray | float]:
        """By how much each level counts in the values of `measure_many`, without shot noise."""
        if self._extrapolation.is_linear:
            return self._extrapolation.coefficients
        return self._extrapolation(self._without_shots._level_values(weights, inputs)).sensitivities

    def vjp(self, weights: np.ndarray, inputs: np.ndarray | None) -> tuple[np.ndarray, PullbackFunction]:
        """The values without shots, and their pullback."""
        values = []
        pullbacks = []
        for level in self._levels:
            assert isinstance(level.reader, ExpectationReader)
            arguments = weights, inputs, self._strengths(level)
            value, level_pullback = self.batch.current(level.reader.model, *arguments).lockstep_vjp(
                *arguments
            )
            values.append(value)
            pullbacks.append(level_pullback)
        combined, sensitivities = self._extrapolation(values)

        def pullback(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
            if inputs is None:  # then the model's outputs have no axis of rows
                cotangent = cotangent[:, 0]
            gradients = [each(sensitivity * cotangent) for sensitivity, each in zip(sensitivities, pullbacks)]
            d_weights, d_inputs = zip(*gradients)
            return total(d_weights), None if inputs is None else total(d_inputs)

        combined = np.ascontiguousarray(combined)
        return (combined[:, None] if inputs is None else combined), pullback

    def pullback(self, weights: np.ndarray, inputs: np.ndarray | None) -> PullbackFunction:
        """As `vjp`, for a caller that does not need the values and should not pay shots for them."""
        return self.vjp(weights, inputs)[1]

    @functools.cached_property
    def _without_shots(self) -> Estimator:
        return Estimator(self.batch, self._outputs, None, self._mitigation)

    def _level_values(self, weights: np.ndarray, inputs: np.ndarray | None) -> list[np.ndarray]:
        """Each level's outputs, shaped (runs, sets, rows, outputs)."""
        return [level.reader(self._arguments(level, weights, inputs)) for level in self._levels]

    def _level_covariance(
        self,
        level: Level,
        sensitivity: np.ndarray | float,
        weights: np.ndarray,
        inputs: np.ndarray | None,
        for_draws: bool = False,
    ) -> np.ndarray:
        """What a level that counts by this sensitivity adds to the covariance."""
        assert isinstance(level.reader, ShotReader)
        covariance = level.reader.covariance(self._arguments(level, weights, inputs), Pilot(), for_draws)
        factors = np.atleast_1d(sensitivity)
        return factors[..., :, None] * factors[..., None, :] * covariance

    def _arguments(self, level: Level, weights: np.ndarray, inputs: np.ndarray | None) -> Arguments:
        return Arguments(weights, inputs, self._strengths(level))

    def _strengths(self, level: Level) -> np.ndarray:
        strengths = self.batch.strengths if level.amplify is None else level.amplify(self.batch.strengths)
        return strengths[:, level.columns]
