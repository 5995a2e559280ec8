"""One call of a user's `run(settings, seed)`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from noisegrad.circuit import NoiseModel
from noisegrad.errors import NoisegradError
from noisegrad.study.cells import Cell
from noisegrad.study.usercode import Reads, importable


@functools.lru_cache(maxsize=16)
def _reads(session: str, folder: Path) -> Reads:
    """A function may load a file once and keep it, so each run also counts what earlier ones read."""
    return Reads(folder)


def call(cell: Cell, seed: int, folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray], dict[str, str]]:
    """The run's metrics and curves, and the digests of the files that it read."""
    assert cell.function is not None
    settings = copy.deepcopy(cell.settings.settings or {})
    if cell.function.takes_noise:
        settings["noise"] = cell.noise or NoiseModel()
    reads = _reads(cell.function.session, folder)
    with importable(cell.function.home), reads.watch():
        returned = cell.function.run(settings, seed)
    metrics, curves = _sorted_out(returned)
    if (metric := cell.function.metric) is not None and metric not in metrics:
        raise NoisegradError(f"The function returned {', '.join(metrics)}, but not the metric {metric!r}.")
    return metrics, curves, reads.digests


def _sorted_out(returned: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Numbers and text are metrics. Sequences are curves, whose last values are metrics too."""
    tables = returned if isinstance(returned, tuple) else (returned,)
    if not all(isinstance(table, Mapping) for table in tables) or not any(tables):
        raise NoisegradError(
            f"The function returned {returned!r:.40}. Return metrics and curves by name, as in "
            '{"accuracy": 0.9, "loss": [0.7, 0.4, 0.2]}.'
        )
    metrics: dict[str, Any] = {}
    curves = {}
    for name, value in [(str(name), value) for table in tables for name, value in table.items()]:
        if value is None or isinstance(value, str):
            metrics[name] = value
        elif (numbers := _numbers(name, value)).ndim:
            curves[name] = numbers.astype(float)
        else:
            metrics[name] = numbers.item()
    last = {name: float(curve[-1]) for name, curve in curves.items() if name != "step"}
    return last | metrics, curves


def _numbers(name: str, value: Any) -> np.ndarray:
    numbers = np.asarray(value.tolist() if hasattr(value, "tolist") else value)
    if numbers.dtype.kind not in "biuf" or numbers.ndim > 1 or not numbers.size:
        raise NoisegradError(
            f"The function returned {value!r:.40} for {name!r}. A metric is a real number or text, and a "
            "curve is a flat list of one or more real numbers."
        )
    return numbers
