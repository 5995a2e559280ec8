"""Check the fitted error where the gates leave a state *dark*, but a small disturbance of that state grows.

Controlled gates leave |0…0⟩ alone. So in a model of an epidemic or an avalanche, a region is either still dark, or has
died out, or is active, and the state is a mixture of those outcomes. The dark part is read by a projector on many
wires, which holds next to none of the observable's norm. Every threshold drops it. And in the mean field the least
disturbance makes everything active, so nothing in the formula shows the loss.

This check follows the dark state instead, and keeps each wire in its likeliest pure state. The drift along that
*branch* is what a dark region would add to the error. Nothing says how likely such a region is, so it counts in full.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from noisegrad.engine.backends.pauli.initial_state import InitialState
from noisegrad.engine.backends.pauli.kernels.records import Program
from noisegrad.engine.backends.pauli.mean_field import MeanField
from noisegrad.engine.backends.pauli.outputs import PauliSums
from noisegrad.engine.backends.pauli.schedule import Schedule

#: The disturbance is that each wire starts flipped with this probability.
_DISTURBANCE = 0.003

#: It has grown if it moves an output so many times as far as it would, together with the noise, without spreading.
_MIN_GROWTH = 3.0

#: The states that are nearly dark err in the same direction, so the dark one counts so many times.
_MARGIN = 1.25


class DarkStateCheck:
    """The check of one job, whose entries are in `program`."""

    def __init__(self, schedule: Schedule, state: InitialState, sums: PauliSums, program: Program) -> None:
        self._schedule = schedule
        self._state = state
        self._sums = sums
        self._program = program

    def widened(
        self, errors: np.ndarray, expectations: np.ndarray, drift_along: Callable[[MeanField], np.ndarray]
    ) -> np.ndarray:
        """The errors, raised to what a dark state could add. They and the expectations are shaped (samples, columns).

        Args:
            drift_along: Repeats the propagation with another mean field, and gives each column's drift.
        """
        if not self._state.is_product:
            return errors
        for z in (1.0, -1.0):
            branch = self._mean_field_from(z, purifies=True)
            dark_values = self._values_in(branch)
            # To lose a part matters only as far as its own value differs from that of the rest.
            at_stake = _MARGIN * abs(dark_values - expectations) * self._is_unstable(z, branch, dark_values)
            if (at_stake > errors).any():
                errors = np.maximum(errors, np.minimum(at_stake, _MARGIN * abs(drift_along(branch))))
        return errors

    def _is_unstable(self, z: float, branch: MeanField, dark_values: np.ndarray) -> np.ndarray:
        """For each column, whether a disturbance of the branch that starts with this ⟨Z⟩ grows."""
        flips_on_a_wire = _DISTURBANCE + 1 - branch.probability ** (1 / self._num_wires)
        disturbed = self._mean_field_from(z * (1 - 2 * _DISTURBANCE), purifies=False)
        shifts = abs(self._values_in(disturbed) - dark_values)
        return shifts > _MIN_GROWTH * flips_on_a_wire * 2 * self._sums.extents

    @property
    def _num_wires(self) -> int:
        return len(self._schedule.layout.places)

    def _mean_field_from(self, z: float, purifies: bool) -> MeanField:
        """The one in which every wire starts with this ⟨Z⟩."""
        tables = np.tile([1.0, 0.0, z, 0.0], self._num_wires)[:, None]
        (bloch,) = self._state.bloch_vectors(tables)
        return MeanField.evolved(self._schedule, self._program, bloch, purifies)

    def _values_in(self, mean_field: MeanField) -> np.ndarray:
        """The expectation of each sum at the end of a mean field."""
        tables = self._state.tables_of(mean_field.final[:, None])
        return self._state.expectations(self._sums.rows, tables, self._sums.num_columns)[:, 0]
