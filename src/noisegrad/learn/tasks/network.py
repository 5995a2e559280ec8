"""The hybrid network in training: an optional layer, the circuit, and what turns its readings into scores.

    values → [layer before] → inputs → circuit → readings → layer after → scores → loss

The gradient runs this chain backwards: the loss gives the cotangent of the scores, the layer after that of the
readings, and the circuit's vector-Jacobian product those of its weights and inputs. A learned measurement has no
trained layer after. Its outcome weights are solved for in each step (see `heads.signal_loss`).
"""

from __future__ import annotations

import functools
import math

import numpy as np

from noisegrad.circuit import Output, Probabilities, Z
from noisegrad.errors import TooLargeError
from noisegrad.learn.options import Settings
from noisegrad.learn.starts import drawn_weights
from noisegrad.learn.tasks import heads
from noisegrad.learn.tasks.heads import Affine
from noisegrad.learn.tasks.supervised import LEARNED_SHOTS, Supervised
from noisegrad.learn.tasks.task import Objective, with_errors
from noisegrad.measure import REFERENCE_SHOTS, Estimator, RunBatch, shots_to_resolve

#: The trained arrays by name, each with a first axis for the runs.
Arrays = dict[str, np.ndarray]

#: Stands for a signal that noise has erased.
_MOST_SHOTS_NEEDED = 1e30
#: `shots_needed` takes a covariance of the readings, and compares every pair of classes. Past these sizes it
#: would cost more than the training.
_MOST_WIRES_FOR_SHOTS_NEEDED = 6
_MOST_CLASSES_FOR_SHOTS_NEEDED = 20
#: The shot noise varies little from row to row, so it is averaged over this many.
_ROWS_FOR_SHOT_NOISE = 16
#: Nobody has asked for `shots_needed`, so an approximate method gets only so many seconds to find the shot noise.
_SECONDS_FOR_SHOT_NOISE = 3.0
#: An approximate method finds the variance of a shot to within this share.
_SHOT_VARIANCE_ERROR = 0.1
# The penalty is a normal prior on each weight, with these precisions. Small weights before the circuit keep its
# angles in a range where it is smooth. Those after it are in units of log-odds, or of the target's deviation.
_PRECISION_BEFORE = 70.0
_PRECISION_AFTER = {"cross-entropy": 0.7, "square": 1.5}


def readings(measurement: str, wires: range) -> list[Output]:
    """The model outputs behind a prediction."""
    return [Probabilities(wires)] if measurement == "learned" else [Z(wire) for wire in wires]


class HybridNetwork(Objective):
    """A supervised task for runs in lockstep.

    Attributes:
        values: The preprocessed features, shaped (runs, rows, columns). Each run's rows are held in the order
            train, validation, test.
        targets: What the scores should be, shaped (runs, rows, scores).
        parts: The slice of the rows that each of those parts takes.
        shapes: The shape of each trained array for one run, in their order among the parameters.
    """

    def __init__(self, task: Supervised, batch: RunBatch, settings: Settings) -> None:
        super().__init__(task, batch, settings)
        self.task = task
        self.learned = task.measurement == "learned"
        self.shots = task.shots_per_prediction(settings)
        self._learned_shots = self.shots or LEARNED_SHOTS
        self._load_rows()
        num_readings = self._connect()
        num_inputs = task.circuit.num_inputs
        num_scores = self.targets.shape[-1]

        self.shapes: dict[str, tuple[int, ...]] = {"angles": (batch.circuit.num_weights,)}
        if task.layer_before:
            self.shapes["before"] = (self.values.shape[-1], num_inputs)
            # Added to amplitudes, an offset would tell ψ from −ψ, which are one state.
            if task.scaling != "amplitude":
                self.shapes["before_offset"] = (1, num_inputs)
        if not self.learned:
            if task.layer_after:
                self.shapes["after"] = (num_readings, num_scores)
            self.shapes["after_offset"] = (1, num_scores)

    def _connect(self) -> int:
        """Set up the estimators for training and for the metrics, and return how many outputs they read."""
        outputs = readings(self.task.measurement, self.task.read_wires)
        self.estimator = self.training_estimator(outputs, self.task.layer_before)
        self.reader = self.reading_estimator(outputs, self.shots)
        return len(outputs)

    def _load_rows(self) -> None:
        task = self.task
        seeds = self.batch.seeds
        splits = {int(seed): task.split(int(seed)) for seed in seeds.distinct}
        row_order = {seed: np.concatenate(list(split.values())) for seed, split in splits.items()}
        scalers = {seed: task.scaler(seed) for seed in splits}

        # Runs go in lockstep only if their parts have the same sizes.
        self.parts = {}
        start = 0
        for name, rows in splits[seeds.all[0]].items():
            self.parts[name] = slice(start, start + len(rows))
            start += len(rows)

        def scaled_targets(seed: int) -> np.ndarray:
            centre, half_range = task.target_scale(seed)
            return (task.targets[row_order[seed]] - centre) / half_range

        self.values = seeds.stack(lambda seed: scalers[seed](task.features[row_order[seed]]))
        self.targets = seeds.stack(scaled_targets)
        # Seeds whose training rows lack a category pad their columns, which must not change their start.
        self._unpadded_columns = seeds.stack(lambda seed: np.array([[sum(scalers[seed].coding.widths)]]))

    # Parameters

    def initial(self, step: int = 0) -> np.ndarray:
        """The circuit's weights come first from the seed, so they are the same with and without layers."""
        arrays = self._zeros()
        arrays["angles"] = drawn_weights(self.settings, self.batch.seeds, self.shapes["angles"][0], step)
        if "before" in arrays:
            arrays["before"] = self._random_matrix("before", step, self._unpadded_columns)
        if "after" in arrays:
            arrays["after"] = self._random_matrix("after", step, self.shapes["after"][0])
        if "before_offset" in arrays:
            # ⟨Z⟩ after a rotation is steepest at π/2.
            arrays["before_offset"] += np.pi / 2
        return self._pack(arrays)

    def _random_matrix(self, name: str, step: int, fan_in: np.ndarray | int) -> np.ndarray:
        """A layer that maps standardised values to ones of deviation 0.5."""
        normal = self.batch.seeds.draw(name, step, lambda rng: rng.standard_normal(self.shapes[name]))
        return 0.5 * normal / np.sqrt(fan_in)

    def unpack(self, parameters: np.ndarray) -> Arrays:
        """The arrays in parameters that are shaped (runs, parameters)."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        pieces = np.split(parameters, ends[:-1], axis=1)
        return {
            name: np.ascontiguousarray(piece).reshape(-1, *shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces)
        }

    def _pack(self, arrays: Arrays) -> np.ndarray:
        return np.hstack([arrays[name].reshape(len(self.values), -1) for name in self.shapes])

    def _zeros(self) -> Arrays:
        return {name: np.zeros((len(self.values), *shape)) for name, shape in self.shapes.items()}

    # Layers

    def before(self, arrays: Arrays) -> Affine | None:
        """The layer before the circuit, if there is one."""
        if not self.task.layer_before:
            return None
        matrix = arrays["before"]
        has_offset = "before_offset" in arrays
        return Affine(matrix, arrays["before_offset"] if has_offset else np.zeros_like(matrix[:, :1]))

    def _inputs(self, arrays: Arrays, values: np.ndarray) -> np.ndarray:
        layer = self.before(arrays)
        return values if layer is None else layer(values)

    def _trained_after(self, arrays: Arrays) -> Affine:
        """Without a layer after, each score is a reading plus its offset."""
        offset = arrays["after_offset"]
        if "after" in arrays:
            return Affine(arrays["after"], offset)
        return Affine(np.tile(np.eye(offset.shape[-1]), (len(offset), 1, 1)), offset)

    @property
    def _calibrates(self) -> bool:
        """Whether the last layer is fitted to the readings of the training rows, after training."""
        return self.learned or self.task.threshold == "midway"

    def after(self, arrays: Arrays) -> Affine:
        """The layer that predictions use. Any calibration sees the training rows as training does."""
        if not self._calibrates:
            return self._trained_after(arrays)
        rows = self.parts["train"]
        targets = self.targets[:, rows]
        measured = self.estimator.measure(arrays["angles"], self._inputs(arrays, self.values[:, rows]))
        if self.learned:
            return self.task.outcome_weights(measured, targets, self._learned_shots)
        trained = self._trained_after(arrays)
        shift = heads.midpoint_threshold(trained(measured), targets)
        return Affine(trained.matrix @ shift.matrix, shift(trained.offset))

    @property
    def setup_shots(self) -> int:
        calibration_rows = self.parts["train"].stop if self._calibrates else 0
        return self.estimator.setup_shots + calibration_rows * (self.settings.shots or 0)

    # Training

    def _training_rows(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The values and targets of this step's minibatch."""
        rows = self.parts["train"]
        picks = self.minibatch(rows.stop, step)
        if picks is None:
            return self.values[:, rows], self.targets[:, rows]
        runs = np.arange(len(picks))[:, None]
        return self.values[runs, picks], self.targets[runs, picks]

    def _loss(
        self, arrays: Arrays, measured: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The loss, and its gradient for the scores; with a learned measurement, for the probabilities."""
        if self.learned:
            return heads.signal_loss(measured, targets, self._learned_shots)
        return heads.loss_and_gradient(self.task.loss, self._trained_after(arrays)(measured), targets)

    @functools.cached_property
    def _penalty_coefficients(self) -> np.ndarray:
        """For each parameter, what half its square is multiplied by in the penalty."""
        rows = self.parts["train"]
        # A mean square error is a log-likelihood times twice the variance, taken as that of the targets.
        is_square = self.task.loss == "square" and not self.learned
        variance = self.targets[:, rows].var(axis=1).mean(axis=1)[:, None, None] if is_square else 1.0
        precisions = self._zeros()
        if "before" in precisions:
            precisions["before"] += _PRECISION_BEFORE * variance
        if "after" in precisions:
            precisions["after"] += _PRECISION_AFTER[self.task.loss]
        return self._pack(precisions) * (self.task.penalty * (2 if is_square else 1) / rows.stop)

    def _penalty(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its value and gradient. The optimiser sees it, and the metric `cost` leaves it out."""
        gradient = self._penalty_coefficients * parameters
        return (gradient * parameters).sum(axis=1) / 2, gradient

    def arguments(self, parameters: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        arrays = self.unpack(parameters)
        values, _ = self._training_rows(step)
        return arrays["angles"], self._inputs(arrays, values)

    def cost(self, parameters: np.ndarray, step: int) -> np.ndarray:
        arrays = self.unpack(parameters)
        values, targets = self._training_rows(step)
        measured = self.estimator.measure(arrays["angles"], self._inputs(arrays, values))
        return self._loss(arrays, measured, targets)[0] + self._penalty(parameters)[0]

    def cost_and_gradient(self, parameters: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        arrays = self.unpack(parameters)
        values, targets = self._training_rows(step)
        measured, pullback = self.estimator.vjp(arrays["angles"], self._inputs(arrays, values))
        cost, cotangent = self._loss(arrays, measured, targets)

        gradients: Arrays = {}
        if not self.learned:
            gradients["after"], gradients["after_offset"] = heads.layer_gradient(measured, cotangent)
            cotangent = self._trained_after(arrays).back(cotangent)
        gradients["angles"], input_cotangent = pullback(cotangent)
        if self.task.layer_before:
            input_cotangent = np.ascontiguousarray(input_cotangent)
            gradients["before"], gradients["before_offset"] = heads.layer_gradient(values, input_cotangent)
        if not self.task.penalty:
            return cost, self._pack(gradients)
        penalty, penalty_gradient = self._penalty(parameters)
        return cost + penalty, self._pack(gradients) + penalty_gradient

    # Metrics

    def read(self, arrays: Arrays) -> tuple[np.ndarray, np.ndarray | None]:
        """What predictions measure on all rows, and the error of an approximate method."""
        return self.reader.estimate(arrays["angles"], self._inputs(arrays, self.values))

    def metrics(self, parameters: np.ndarray) -> dict[str, np.ndarray]:
        return self.transfer(parameters, self)

    def transfer(self, parameters: np.ndarray, other: Objective) -> dict[str, np.ndarray]:
        assert isinstance(other, HybridNetwork)
        arrays = self.unpack(parameters)
        return other.evaluate(arrays, self.after(arrays))

    def evaluate(self, arrays: Arrays, after: Affine) -> dict[str, np.ndarray]:
        """The cost on the training rows, and the task's score on each part."""
        measured, errors = self.read(arrays)
        scores = after(measured)
        train = self.parts["train"]
        metrics = {"cost": self._loss(arrays, measured[:, train], self.targets[:, train])[0]}
        metric_errors = {}
        if errors is not None:
            metric_errors["cost"] = self._cost_error(arrays, measured[:, train], errors[:, train])
        for part, rows in self.parts.items():
            name = self.task.scored.on(part).name
            metrics[name] = self.task.score(scores[:, rows], self.targets[:, rows])
            if errors is not None:
                score_errors = after.worst_error(errors[:, rows])
                metric_errors[name] = self.task.score_error(
                    scores[:, rows], score_errors, self.targets[:, rows]
                )
        return with_errors(metrics, metric_errors)

    def _cost_error(self, arrays: Arrays, measured: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """How far the cost moves when every reading of the training rows moves the worst way within its error."""
        targets = self.targets[:, self.parts["train"]]
        cost, cotangent = self._loss(arrays, measured, targets)
        if not self.learned:
            cotangent = self._trained_after(arrays).back(cotangent)
        uphill = errors * np.sign(cotangent)
        highest = self._loss(arrays, measured + uphill, targets)[0]
        lowest = self._loss(arrays, measured - uphill, targets)[0]
        return np.maximum(abs(highest - cost), abs(lowest - cost))

    def closing_metrics(self, parameters: np.ndarray) -> dict[str, np.ndarray]:
        if (
            "shots_needed" not in self.task.metrics
            or len(self.task.read_wires) > _MOST_WIRES_FOR_SHOTS_NEEDED
            or self.targets.shape[-1] > _MOST_CLASSES_FOR_SHOTS_NEEDED
        ):
            return {}
        self.batch.search_seconds = _SECONDS_FOR_SHOT_NOISE
        try:
            fewest, most = self._shots_needed(self.unpack(parameters))
        except TooLargeError:
            self.left_out = {"shots_needed": "the shot noise would take too long to work out"}
            return {}
        if not self.settings.approximate:
            return {"shots_needed": most}
        if np.isnan(most).any():
            self.left_out = {"shots_needed": "it divides by a signal that lies within the method's error"}
            return {}
        error = most - (1 - _SHOT_VARIANCE_ERROR) * fewest
        return with_errors({"shots_needed": most}, {"shots_needed": error})

    def _shots_needed(self, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The shots for the means of the two closest classes to lie two standard errors from their midpoint.

        Returns the fewest and the most that an approximate method's error on their gap allows. The most are NaN
        where that error could close the gap.
        """
        outputs = readings(self.task.measurement, self.task.read_wires)
        mitigation = self.settings.mitigation
        matrix = self.after(arrays).matrix
        rows = self.parts[self.task.judged]
        inputs = self._inputs(arrays, self.values[:, rows])
        members = heads.memberships(self.targets[:, rows])

        exact = self.reader if self.shots is None else Estimator(self.batch, outputs, None, mitigation)
        measured, errors = exact.estimate(arrays["angles"], inputs)
        sampled = Estimator(self.batch, outputs, REFERENCE_SHOTS, mitigation)
        few_inputs = inputs[:, :: 1 + inputs.shape[1] // _ROWS_FOR_SHOT_NOISE]
        covariance = sampled.covariance(arrays["angles"][:, None], few_inputs)[:, 0].mean(axis=1)

        gaps, variances = heads.class_gaps(measured, members, covariance, matrix)
        has_rows = members.sum(axis=1) > 0
        is_pair = has_rows[:, :, None] & has_rows[:, None] & ~np.eye(has_rows.shape[1], dtype=bool)
        gap_errors = 0.0 if errors is None else heads.class_gap_errors(errors, members, matrix)

        def shots_for(sizes: np.ndarray) -> np.ndarray:
            by_pair = np.where(sizes < 0, np.nan, shots_to_resolve((sizes / 2) ** 2, variances, 2))
            return np.minimum(np.where(is_pair, by_pair, 1).max(axis=(1, 2)), _MOST_SHOTS_NEEDED)

        return shots_for(abs(gaps) + gap_errors), shots_for(abs(gaps) - gap_errors)
