"""What one method said about one run: its outputs, their errors, and how far those errors are proven."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisegrad.engine.api import Call, ErrorParts, Method, Simulation
from noisegrad.engine.estimate import Evidence

#: Takes a table of errors to the factor by which they are too large. Up to 1 they are good enough.
Excess = Callable[[np.ndarray], float]

#: Two simulations of the same number differ by rounding, as a share of its size or of 1.
_ROUNDING = 1e-12


class Opinion(NamedTuple):
    """Its tables are shaped (samples, outputs).

    Attributes:
        errors: The distances that are said to cover the truth.
        statistical: The part of those that comes from random draws.
        founded: Distances that rest on proof and statistics alone. They may be far wider, or infinite.
        cross_checked: Whether an independent method has confirmed or widened the errors.
    """

    method: Method
    outputs: np.ndarray
    errors: np.ndarray
    statistical: np.ndarray
    founded: np.ndarray
    cross_checked: bool = False

    @classmethod
    def of(cls, simulation: Simulation, call: Call, width: int) -> Opinion:
        """Run a call, whose runs then count as further samples."""
        outputs, errors = np.empty((2, call.runs * max(call.samples, 1), width))
        parts = simulation.estimate(call, outputs.ravel(), errors.ravel()) or ErrorParts.usual(
            call.method, errors.ravel()
        )
        statistical = parts.statistical.reshape(errors.shape)
        founded = statistical + parts.bound.reshape(errors.shape)
        return cls(call.method, outputs, errors, statistical, founded)

    @classmethod
    def without_errors(cls, simulation: Simulation, call: Call, width: int) -> Opinion:
        """Run a call for its outputs alone, which is quicker. Its errors count as infinite."""
        outputs = np.empty((call.runs * max(call.samples, 1), width))
        simulation.forward(call, outputs.ravel(), keep=False)
        unknown = np.full_like(outputs, np.inf)
        return cls(call.method, outputs, unknown, np.zeros_like(outputs), unknown)

    @property
    def is_founded(self) -> bool:
        """Whether no error rests on an estimate of what truncation did."""
        return bool((self.founded <= self.errors).all())

    @property
    def evidence(self) -> Evidence:
        """What the weakest of the errors rests on."""
        if self.cross_checked:
            return "cross-checked"
        if not self.is_founded:
            return "heuristic"
        if self.statistical.any():
            return "statistical"
        return "bound" if self.errors.any() else "exact"

    @property
    def truncation(self) -> np.ndarray:
        """The part of the errors that is not statistical."""
        with np.errstate(invalid="ignore"):  # ∞ − ∞, for a logarithm whose argument could be 0
            return np.nan_to_num(self.errors - self.statistical, nan=0.0, posinf=np.inf)

    @property
    def rounding(self) -> np.ndarray:
        """By how much another simulation of the same outputs may differ through rounding alone."""
        return _ROUNDING * np.maximum(abs(np.nan_to_num(self.outputs, neginf=0.0)), 1)

    def of_samples(self, samples: slice | np.ndarray) -> Opinion:
        """The same about some of the samples."""
        return self._replace(
            outputs=self.outputs[samples],
            errors=self.errors[samples],
            statistical=self.statistical[samples],
            founded=self.founded[samples],
        )

    def covering(self, distances: np.ndarray) -> Opinion:
        """The same with errors of at least these distances, as far as no proof rules those out."""
        return self._replace(errors=np.maximum(self.errors, np.minimum(distances, self.founded)))

    def gap_to(self, other: Opinion) -> np.ndarray:
        """How far the outputs of the two are apart. Two logarithms of 0 agree."""
        with np.errstate(invalid="ignore"):
            return np.where(self.outputs == other.outputs, 0.0, abs(self.outputs - other.outputs))
