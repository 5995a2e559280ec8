"""The mean fields of samples that share one propagation, and may differ in their initial states.

Their losses are weighed in one mean field, that of their average state. If the samples are unlike, as all-up and
all-down are, that average is featureless. It shows neither drift nor order, though each sample has its own. So a few
of them also get a mean field each, and what any of those shows is taken to hold for all.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from noisegrad.engine.backends.pauli import accuracy
from noisegrad.engine.backends.pauli.hidden_order import has_hidden_order
from noisegrad.engine.backends.pauli.initial_state import InitialState
from noisegrad.engine.backends.pauli.kernels.records import Program
from noisegrad.engine.backends.pauli.mean_field import MeanField
from noisegrad.engine.backends.pauli.schedule import Schedule
from noisegrad.engine.frontend.spots import spread_out

#: The most samples that get a mean field of their own. Each takes a propagation.
_MAX_UNLIKE_SAMPLES = 4


class SampleFields:
    """Those of one job, whose entries are in `program` and whose initial states are in `tables`.

    Attributes:
        unlike_samples: The indices of a few samples, each as far as can be from those before it.
        shared: The mean field of the average state.
        has_hidden_order: Whether any of those samples has it (hidden_order.py).
    """

    def __init__(self, schedule: Schedule, state: InitialState, program: Program, tables: np.ndarray) -> None:
        bloch = state.bloch_vectors(tables)
        self.unlike_samples = spread_out(_MAX_UNLIKE_SAMPLES, bloch, errors=np.zeros((len(bloch), 1)))
        starts = bloch[self.unlike_samples]
        self._own = [MeanField.evolved(schedule, program, start) for start in starts]
        self.has_hidden_order = any(
            has_hidden_order(schedule, start, field) for start, field in zip(starts, self._own)
        )
        self.shared = self._own[0]
        if len(self._own) > 1:
            self.shared = MeanField.evolved(schedule, program, bloch.mean(axis=0))

    def widened(self, errors: np.ndarray, drift_along: Callable[[MeanField], np.ndarray]) -> np.ndarray:
        """The errors, shaped (samples, columns), raised to what the samples' own drifts call for.

        Args:
            drift_along: Repeats the propagation with another mean field, and gives each column's drift.
        """
        for field in self._own:
            if field is not self.shared:
                errors = np.maximum(errors, accuracy.WEIGHTS.drift * abs(drift_along(field)))
        return errors
