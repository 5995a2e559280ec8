"""Check the fitted error of samples that share one propagation, and differ in their initial states.

Their losses are weighed in one mean field, that of their average state. If the samples are unlike, as all-up and
all-down are, that average is featureless and shows no drift, though each sample has its own. So a few of them get a
mean field each, and the errors of all must cover the largest drift that those show.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from noisegrad.engine.backends.pauli import accuracy
from noisegrad.engine.backends.pauli.initial_state import InitialState
from noisegrad.engine.frontend.spots import spread_out

#: The samples that get a mean field of their own. Each takes a propagation.
_MAX_SAMPLES = 4


class OwnDriftCheck:
    """The check of one job, whose initial states are in `tables`."""

    def __init__(self, state: InitialState, tables: np.ndarray) -> None:
        self._state = state
        self._tables = tables

    def widened(
        self, errors: np.ndarray, expectations: np.ndarray, drift_from: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """The errors, raised to the samples' own drifts. They and the expectations are shaped (samples, columns).

        Args:
            drift_from: Gives each column's drift in the mean field that starts from some Bloch vectors.
        """
        samples = spread_out(_MAX_SAMPLES, expectations, errors, self._tables.T)
        if len(samples) == 1:
            return errors
        for sample in samples:
            bloch = self._state.bloch_vectors(self._tables[:, [sample]])
            errors = np.maximum(errors, accuracy.WEIGHTS.drift * abs(drift_from(bloch)))
        return errors
