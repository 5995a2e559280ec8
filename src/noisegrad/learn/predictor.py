"""A trained network with its preprocessing: predict, save and load."""

from __future__ import annotations

import functools
import json
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from noisegrad.circuit import Circuit
from noisegrad.engine import Model
from noisegrad.errors import NoisegradError
from noisegrad.learn import heads
from noisegrad.learn.circuit_data import circuit_from_data, circuit_to_data
from noisegrad.learn.data import features_by_name
from noisegrad.learn.device import Device, Placed
from noisegrad.learn.draws import Seeds
from noisegrad.learn.heads import Affine
from noisegrad.learn.meter import Meter
from noisegrad.learn.network import readings
from noisegrad.learn.preprocessing import Scaler

FILE_NAME = "model.json"
FORMAT = "noisegrad-model"
FORMAT_VERSION = 1
_ROWS_PER_CALL = 4096


@dataclass(frozen=True, repr=False, eq=False)
class Predictor:
    """What `fit` returns. It predicts under the noise, shots and mitigation that it was scored with.

    Attributes:
        circuit: The trained circuit with its noise; `weights` are its weights.
        columns: The names of the features, in the order that an array must have them.
        classes: The labels, in the order of `predict_proba`'s columns. None for regression.
        summary: Scores, curves, the classical baseline, settings and versions, as plain data.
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
    columns: list[str]
    classes: list[Any] | None
    summary: dict[str, Any] = field(default_factory=dict)

    def scores(self, data: Any, encoding: str = "utf-8-sig") -> np.ndarray:
        """The network's outputs, one row for each row of `data`.

        `data` is an array, or a DataFrame or the path of a CSV file, whose columns are matched by name.
        """
        values = self.scaler(features_by_name(data, self.columns, encoding))[None]
        inputs = values if self.before is None else self.before(values)
        self._meter.device.begin("prediction", 0)
        chunks = [
            self._meter.measure(self.weights[None], inputs[:, start : start + _ROWS_PER_CALL])
            for start in range(0, inputs.shape[1], _ROWS_PER_CALL)
        ]
        return self.after(np.concatenate(chunks, axis=1))[0]

    def predict(self, data: Any, encoding: str = "utf-8-sig") -> np.ndarray:
        """The label or the number for each row. `data` is as for `scores`."""
        scores = self.scores(data, encoding)
        return scores[:, 0] if self.classes is None else np.array(self.classes)[heads.chosen_class(scores)]

    def predict_proba(self, data: Any, encoding: str = "utf-8-sig") -> np.ndarray:
        """The softmax of the scores. It is a fitted probability unless the loss was "square"."""
        if self.classes is None:
            raise NoisegradError("A regression has no class probabilities. Use predict.")
        return np.exp(heads.log_probabilities(self.scores(data, encoding)))

    def save(self, directory: str | os.PathLike) -> Path:
        """Write `model.json` in `directory`, whole or not at all."""
        content = {"format": FORMAT, "format_version": FORMAT_VERSION, **self.__getstate__()}
        content["circuit"] = circuit_to_data(self.circuit)
        text = json.dumps(content, default=lambda value: value.tolist())
        path = Path(directory, FILE_NAME)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{FILE_NAME}.{os.getpid()}")
        try:
            draft.write_text(text + "\n", "utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        return path

    @classmethod
    def load(cls, directory: str | os.PathLike) -> Predictor:
        """Read what `save` wrote. Loading runs no code from the file."""
        path = Path(directory) if Path(directory).is_file() else Path(directory, FILE_NAME)
        if not path.is_file():
            raise NoisegradError(f"{directory} holds no {FILE_NAME}. Make one with `noisegrad train`.")
        try:
            content = json.loads(path.read_text("utf-8-sig"))
            if content.pop("format") != FORMAT:
                raise ValueError("it is in another format")
            if (version := content.pop("format_version")) > FORMAT_VERSION:
                raise ValueError(f"its format version is {version}, so it needs a newer noisegrad")
            scaling, *arrays = content["scaler"]
            content |= {
                "circuit": circuit_from_data(content["circuit"]),
                "weights": np.array(content["weights"], float),
                "scaler": Scaler(scaling, *map(np.array, arrays)),
                "before": content["before"] and Affine(*map(np.array, content["before"])),
                "after": Affine(*map(np.array, content["after"])),
            }
            predictor = cls(**content)
            predictor.predict(predictor.scaler.centre[None] + 1)
        except (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise NoisegradError(f"Cannot load {path} as a noisegrad model: {cause}") from None
        return predictor

    @functools.cached_property
    def _meter(self) -> Meter:
        device = Device([Placed(self.circuit)], Seeds([self.seed]), Model)
        return Meter(device, readings(self.measurement, range(self.read_wires)), self.shots, self.mitigation)

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def __repr__(self) -> str:
        metric = self.summary["metric"]
        return f"<Predictor: {self.circuit.num_wires} qubits, {metric} {self.summary['final'][metric]:.3f}>"
