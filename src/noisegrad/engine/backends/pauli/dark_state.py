"""Check the fitted error where a part of the state stays *dark*, while the rest comes alive.

Controlled gates leave |0…0⟩ alone. So in a model of an epidemic or an avalanche, a few excitations either spread over
all wires or die out, and the state is a mixture of both outcomes. The dark part is read by a projector on many wires,
which holds next to none of the observable's norm. Every threshold drops it, and the mean field follows only the part
that spreads, so nothing in the formula shows the loss.

This check follows the dark part instead. It starts from the initial state without its excitations, and keeps each wire
in its likeliest pure state. The drift along that *branch*, times the branch's probability, is a part of the true error.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from noisegrad.engine.backends.pauli.initial_state import InitialState
from noisegrad.engine.backends.pauli.kernels.mean_field import total_damping
from noisegrad.engine.backends.pauli.kernels.records import Program
from noisegrad.engine.backends.pauli.mean_field import MeanField
from noisegrad.engine.backends.pauli.outputs import PauliSums
from noisegrad.engine.backends.pauli.schedule import Schedule

#: The highest probability with which one excitation is taken to die out. It is higher only near the critical point of
#: a model, where the two outcomes differ less.
_MAX_EXTINCTION = 0.9

#: The states that are nearly dark err in the same direction, so the dark part counts so many times.
_MARGIN = 1.25


class DarkStateCheck:
    """The check of one job, whose entries are in `program`."""

    def __init__(self, schedule: Schedule, state: InitialState, sums: PauliSums, program: Program) -> None:
        self._schedule = schedule
        self._state = state
        self._sums = sums
        self._program = program

    def widened(
        self,
        errors: np.ndarray,
        expectations: np.ndarray,
        tables: np.ndarray,
        drift_along: Callable[[MeanField], np.ndarray],
    ) -> np.ndarray:
        """The errors, raised to the dark part's share. They and the expectations are shaped (samples, columns).

        Args:
            tables: Those of the initial state, shaped (entries, samples).
            drift_along: Repeats the propagation with another mean field, and gives each column's drift.
        """
        if not self._state.is_product:
            return errors
        aligned, excited = _nearest_aligned(tables.reshape(-1, 4, len(tables.T)))
        survival = 1 - self._extinction()
        weight = _MARGIN * np.prod(1 - excited * survival, axis=0)[:, None]
        if (2 * weight * self._sums.extents <= errors).all():
            return errors
        start = self._state.bloch_vectors(np.tile(aligned, len(excited))[:, None])
        branch = MeanField.evolved(self._schedule, self._program, start, purifies=True)
        weight *= branch.probability**survival  # what leaves the branch may die out too

        # To lose a part matters only as far as its own value differs from that of the rest.
        dark_tables = self._state.tables_of(branch.final[:, None])
        dark_values = self._state.expectations(self._sums.rows, dark_tables, self._sums.num_columns)[:, 0]
        at_stake = weight * abs(dark_values - expectations)
        if (at_stake <= errors).all():
            return errors
        return np.maximum(errors, np.minimum(at_stake, weight * abs(drift_along(branch))))

    def _extinction(self) -> float:
        """The probability that an excitation dies out, if it does not spread. Only damping can remove it."""
        fully_mixed, scratch = np.eye(2, 64)
        damping = total_damping(self._schedule.steps, self._program, fully_mixed, scratch)
        return min(1 - math.exp(-damping / len(self._schedule.layout.places)), _MAX_EXTINCTION)


def _nearest_aligned(bloch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Bloch vector along an axis that the wires are nearest to, and the probability that each differs from it.

    `bloch` is shaped (wires, letters, samples), and the probabilities (wires, samples).
    """
    totals = bloch.sum(axis=(0, 2))
    letter = 1 + np.argmax(abs(totals[1:]))
    sign = math.copysign(1, totals[letter])
    aligned = np.zeros(4)
    aligned[[0, letter]] = 1, sign
    return aligned, (1 - sign * bloch[:, letter]) / 2
