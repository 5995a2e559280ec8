"""A trained network with its preprocessing: predict, save and load."""

from __future__ import annotations

import functools
import os
import warnings
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from noisegrad._util import checks
from noisegrad._util.files import write_files
from noisegrad.circuit import Circuit, with_states_as_rows
from noisegrad.errors import NoisegradError
from noisegrad.learn.data.files import DEFAULT_ENCODING, read_text
from noisegrad.learn.data.layout import TableLayout, TableSource
from noisegrad.learn.data.preprocessing import Scaler
from noisegrad.learn.fitting.model_file import (
    FILE_NAME,
    SAVED_KEYWORDS,
    fields_from_json,
    fields_to_json,
    is_model,
)
from noisegrad.learn.fitting.notes import LEAK, MissingValueWarning, filled_notes
from noisegrad.learn.fitting.prediction import Prediction
from noisegrad.learn.fitting.summary import FitSummary
from noisegrad.learn.metrics import uncertainty_of
from noisegrad.learn.network_options import MEASUREMENTS, SCALINGS
from noisegrad.learn.options import Settings
from noisegrad.learn.tasks.heads import Affine, with_both_classes
from noisegrad.learn.tasks.network import readings
from noisegrad.learn.training.approximation import labels_of
from noisegrad.measure import (
    REFERENCE_SHOTS,
    Estimator,
    Folded,
    Mitigation,
    Placed,
    RunBatch,
    shots_to_resolve,
)

#: Rows in one call of the engine. More spread its overhead, and hold more readings in memory.
_ROWS_PER_CALL = 4096
#: Fewer for a covariance, which holds the square of the readings for each row.
_ROWS_PER_COVARIANCE = 64
#: What a damaged file raises while it is taken apart. A `NoisegradError` is a `ValueError`.
_SIGNS_OF_DAMAGE = (
    ValueError,
    KeyError,
    TypeError,
    IndexError,
    AttributeError,
    OverflowError,
    RecursionError,
)


@dataclass(frozen=True)
class Prepared:
    """New rows as the network takes them, and `notes` on the cells that had to be filled in."""

    values: np.ndarray
    notes: list[str]


Data: TypeAlias = "TableSource | Prepared"


@dataclass(frozen=True, repr=False, eq=False)
class Predictor:
    """What `fit` returns. It predicts under the noise, shots and mitigation that it was scored with.

    Attributes:
        circuit: The trained circuit with its noise.
        weights: The circuit's weights, flat.
        scaler: The preprocessing, fitted on the training rows.
        before: The linear layer before the circuit, or None.
        after: The linear layer that turns the circuit's readings into scores.
        measurement: "z" reads ⟨Z⟩ of each wire, and "learned" the probability of each outcome.
        read_wires: How many wires are read, from wire 0 on.
        shots: The shots behind each prediction, or None for exact values.
        mitigation: The error mitigation, as `train` names it.
        seed: Picks the shots.
        layout: The columns of the table that it was trained on.
        classes: The labels, in the order of `predict_proba`'s columns. None for regression.
        summary: Scores, curves, the classical baseline and settings, as a dictionary that `FitSummary` describes.
        engine: The keywords of `Model`. Of these, `method` and `tolerance` are saved. The method is that of
            the final scores, which is tighter than the one that trained.
        folded: If the mitigation folds gates, the noisy circuit at each of its noise factors.

    Examples:
        >>> features = np.linspace(-1, 1, 40)[:, None]
        >>> predictor = ng.fit(features, features[:, 0] > 0, steps=40, layers=1, test=0)
        >>> _ = predictor.save("model")
        >>> ng.Predictor.load("model").predict([[-0.8], [0.8]]).tolist()
        [False, True]
    """

    circuit: Circuit
    weights: np.ndarray
    scaler: Scaler
    before: Affine | None
    after: Affine
    measurement: str
    read_wires: int
    shots: int | None
    mitigation: str
    seed: int
    layout: TableLayout
    classes: list[object] | None
    summary: FitSummary
    engine: dict[str, Any] = field(default_factory=dict)
    folded: list[Folded] = field(default_factory=list)

    @property
    def approximate(self) -> bool:
        """Whether its `method` or `tolerance` allows approximate values."""
        return Settings(**self.engine).approximate

    @property
    def columns(self) -> list[str]:
        """The names of the features, in the order that an array must have them."""
        return [column.name for column in self.layout.features]

    def using(self, **engine: object) -> Predictor:
        """The same network, simulated in another way.

        Args:
            **engine: `method`, `tolerance`, `memory` or `threads`, as for `Model`. A method or a tolerance
                replaces both.

        Returns:
            A new predictor.
        """
        Settings.refuse_removed(engine)
        for name in engine:
            checks.choice("keyword of Model", name, Settings().engine)
        cleared = dict.fromkeys(SAVED_KEYWORDS) if engine.keys() & set(SAVED_KEYWORDS) else {}
        return replace(self, engine=Settings.of(self.engine | cleared | engine).engine)

    def read(self, data: Data, encoding: str = DEFAULT_ENCODING, header: bool | None = None) -> Prepared:
        """Read new rows once, for any of the methods that take `data`.

        Args:
            data: A DataFrame or the path of a CSV or .xlsx file, whose columns are matched by name, or an
                array shaped (rows, features).
            encoding: The text encoding of the file.
            header: Whether the file has one; by default, if the training file had. Without one, columns are
                matched by position, and the target's may be absent.

        Returns:
            The preprocessed `values`, with `notes` on the cells that were filled in.

        Warns:
            MissingValueWarning: If a cell is missing, or holds a category that training did not see.
        """
        if isinstance(data, Prepared):
            return data
        if isinstance(data, np.ndarray | list | tuple):
            circuit, rows_of_states = with_states_as_rows(self.circuit, data)
            if circuit is not self.circuit:
                raise NoisegradError(
                    "This model was trained on real amplitudes. To predict complex ones, train it on a complex array."
                )
            if rows_of_states is not data:
                return Prepared(self.scaler(np.atleast_2d(rows_of_states)), [])
        coding = self.scaler.coding
        features = self.layout.read(data, coding.categories, encoding, header)
        rows = Prepared(self.scaler(features), filled_notes(self.columns, features, coding))
        for note in rows.notes:
            warnings.warn(note, MissingValueWarning, stacklevel=2)
        return rows

    def estimate(self, data: Data, encoding: str = DEFAULT_ENCODING) -> Prediction:
        """Predict, with the errors that an approximate `method` or `tolerance` brings.

        Args:
            data: New rows, as for `read`.
            encoding: The text encoding of the file.

        Returns:
            A `Prediction`, with `values`, `scores`, `errors`, `probabilities` and `settled` for each row, and
            the `method` and `evidence` behind the errors.
        """
        return self._predicted(data, encoding, cross_check=True)

    def _without_errors(self, data: Data, encoding: str) -> Prediction:
        """A prediction whose errors nobody reads. Under a tolerance a check may still change the method."""
        return self._predicted(data, encoding, cross_check=bool(self.engine.get("tolerance")))

    def _predicted(self, data: Data, encoding: str, cross_check: bool) -> Prediction:
        batch = self._estimator.batch
        batch.begin("prediction", 0)
        batch.cross_check = cross_check
        scores = []
        errors = []
        for inputs in self._inputs_in_chunks(self.read(data, encoding), _ROWS_PER_CALL):
            measured, measured_errors = self._estimator.estimate(self.weights[None], inputs)
            if measured_errors is None:
                measured_errors = np.zeros_like(measured)
            scores.append(self.after(measured)[0])
            errors.append(self.after.worst_error(measured_errors)[0])
        method = labels_of(batch.methods) or "exact"
        return Prediction(np.vstack(scores), np.vstack(errors), self.classes, method, batch.evidence)

    def scores(self, data: Data, encoding: str = DEFAULT_ENCODING) -> np.ndarray:
        """The network's outputs.

        Args:
            data: New rows, as for `read`.
            encoding: The text encoding of the file.

        Returns:
            An array shaped (rows, classes), or (rows, 1) for two classes and for a regression.
        """
        return self._without_errors(data, encoding).scores

    def predict(self, data: Data, encoding: str = DEFAULT_ENCODING) -> np.ndarray:
        """Predict the target.

        Args:
            data: New rows, as for `read`.
            encoding: The text encoding of the file.

        Returns:
            The labels, or the numbers in the target's unit, shaped (rows,).
        """
        return self._without_errors(data, encoding).values

    def predict_proba(self, data: Data, encoding: str = DEFAULT_ENCODING) -> np.ndarray:
        """The softmax of the scores. It is a fitted probability unless the loss was "square".

        Args:
            data: New rows, as for `read`.
            encoding: The text encoding of the file.

        Returns:
            An array shaped (rows, classes), with the columns in the order of `classes`.
        """
        return self._without_errors(data, encoding).probabilities

    def shots_needed(self, data: Data, sigmas: float = 2.0, encoding: str = DEFAULT_ENCODING) -> np.ndarray:
        """What it costs for each row's class to stand out from shot noise.

        Args:
            data: New rows, as for `read`.
            sigmas: By how many standard deviations of shot noise the class must lead the next.
            encoding: The text encoding of the file.

        Returns:
            The numbers of shots, shaped (rows,). Under `tolerance` or `method` they suffice for the smallest lead
            that its error allows, and so are infinite where that error hides the lead.
        """
        if self.classes is None:
            raise NoisegradError("shots_needed measures the lead of one class, so it is for classification.")
        rows = self.read(data, encoding)
        prediction = replace(self, shots=None).estimate(rows)
        scores = with_both_classes(prediction.scores)
        matrix = with_both_classes(self.after.matrix[0])
        runner_up, winner = np.argsort(scores, axis=1)[:, -2:].T
        top_two = np.stack([runner_up, winner], axis=1)
        lead_error = np.take_along_axis(with_both_classes(prediction.errors), top_two, axis=1).sum(axis=1)
        lead = np.maximum(np.diff(np.sort(scores)[:, -2:])[:, 0] - lead_error, 0)
        # The lead is linear in the readings, with these coefficients for each row.
        coefficients = (matrix[:, winner] - matrix[:, runner_up]).T

        estimator = self._estimator_with(REFERENCE_SHOTS)
        chunks = self._inputs_in_chunks(rows, _ROWS_PER_COVARIANCE)
        covariances = [estimator.covariance(self.weights[None, None], inputs)[0, 0] for inputs in chunks]
        variance = np.einsum("ri,rij,rj->r", coefficients, np.concatenate(covariances), coefficients)
        return shots_to_resolve(lead**2, variance, sigmas)

    def to_json(self) -> str:
        """The model as text.

        Returns:
            The content of `model.json`.
        """
        return fields_to_json(self.__getstate__())

    def save(self, directory: str | os.PathLike) -> Path:
        """Write `model.json`, whole or not at all. It replaces a model, but no other file.

        Args:
            directory: Where to write it. It is made if it does not exist.

        Returns:
            The path of the file.
        """
        path = Path(directory, FILE_NAME)
        write_files(directory, {FILE_NAME: self.to_json()}, ours=lambda _: is_model(path))
        return path

    @classmethod
    def load(cls, directory: str | os.PathLike) -> Predictor:
        """Read a model that this release or an earlier one saved. Loading runs no code from the file.

        Args:
            directory: The directory that holds `model.json`, or the file itself.

        Returns:
            The predictor.
        """
        path = Path(directory) if Path(directory).is_file() else Path(directory, FILE_NAME)
        if not path.is_file():
            raise NoisegradError(f"{directory} holds no {FILE_NAME}. Make one with `noisegrad train`.")
        try:
            predictor = cls(**fields_from_json(read_text(path, DEFAULT_ENCODING)))
            predictor._check_settings()
            predictor._check_arrays()
        except _SIGNS_OF_DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise NoisegradError(f"Cannot load {path} as a noisegrad model: {cause}") from None
        return predictor

    def _check_settings(self) -> None:
        Settings(shots=self.shots, mitigation=self.mitigation, **self.engine)
        checks.choice("measurement", self.measurement, MEASUREMENTS)
        checks.choice("scaling", self.scaler.scaling, SCALINGS)
        checks.count("read_wires", self.read_wires, 1, self.circuit.num_wires)
        checks.seed(self.seed)
        if len({level.factor for level in self.folded}) != len(
            Mitigation.of(self.mitigation).folding_factors
        ):
            raise ValueError("its folded circuits do not match its mitigation")

    def _check_arrays(self) -> None:
        """That the parts of a loaded model fit together.

        The circuit is not run, since no row is valid for every circuit: arccos(2x) cannot take x = 1.
        """
        is_category = [column.kind == "category" for column in self.layout.features]
        if is_category != [names is not None for names in self.scaler.coding.categories]:
            raise ValueError("its columns do not match its preprocessing")
        any_row = np.array([["" if category else 1.0 for category in is_category]], object)
        (inputs,) = self._inputs_in_chunks(Prepared(self.scaler(any_row), []), 1)
        if self.weights.shape != (self.circuit.num_weights,) or inputs.shape != (
            1,
            1,
            self.circuit.num_inputs,
        ):
            raise ValueError("the shape of its weights or inputs does not match its circuit")
        num_readings = 2**self.read_wires if self.measurement == "learned" else self.read_wires
        if self.after.matrix.shape[:-1] != (1, num_readings):
            raise ValueError("the shape of its last layer does not match its readings")
        scores = self.after(np.ones((1, 1, num_readings)))
        if not all(np.isfinite(array).all() for array in (self.weights, inputs, scores)):
            raise ValueError("its numbers are not finite")
        if self.classes is not None and len(self.classes) != max(2, scores.shape[-1]):
            raise ValueError("its classes do not match its scores")

    def _inputs_in_chunks(self, rows: Prepared, size: int) -> list[np.ndarray]:
        """The circuit's inputs, in arrays shaped (1, at most `size`, inputs)."""
        inputs = rows.values[None] if self.before is None else self.before(rows.values[None])
        return [inputs[:, start : start + size] for start in range(0, inputs.shape[1], size)]

    @functools.cached_property
    def _estimator(self) -> Estimator:
        return self._estimator_with(self.shots)

    def _estimator_with(self, shots: int | None) -> Estimator:
        placed = Placed(self.circuit)
        placed.folds[Mitigation.of(self.mitigation).folding_factors] = self.folded
        batch = RunBatch([placed], [self.seed], **self.engine)
        return Estimator(batch, readings(self.measurement, range(self.read_wires)), shots, self.mitigation)

    def __getstate__(self) -> dict[str, object]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def __repr__(self) -> str:
        metric = self.summary["metric"]
        final = self.summary["final"]
        text = f"{self.circuit.num_wires} qubits, {metric} {final[metric]:.3f}"
        if error := final.get(uncertainty_of(metric)):
            text += f" ± {error:.2g}"
        if self.summary["evidence"] == "heuristic":
            text += " (unchecked)"
        if self.summary["split"] == "time":
            text += " on the latest rows"
        if any(note.startswith(LEAK) for note in self.summary["notes"]):
            text += ", but a feature copies the target"
        return f"<Predictor: {text}>"
