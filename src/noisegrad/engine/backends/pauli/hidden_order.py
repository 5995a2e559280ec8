"""Recognise a circuit whose state has order that the mean field cannot see.

Clifford gates can spread a simple state over many wires. Many dropped strings then have expectations near ±1, and whole
groups have one sign. The drift would show that, but the entanglement has wiped out its mean field. So accuracy.py
counts the dropped terms more heavily in such a circuit.

One sign is a ladder of CNOTs (frontend/ladders.py). The other is a Bell pair that the mean field has to break up, as on
the way to a toric code or a chain of singlets. A circuit with random angles makes such pairs too, by chance, but it
does not start near a stabilizer state.
"""

from __future__ import annotations

import numpy as np

from noisegrad.engine.backends.pauli.mean_field import MeanField
from noisegrad.engine.backends.pauli.schedule import Schedule

#: A Bell pair has the squared correlations 3, and no mixture of products has more than 1.
_MIN_FORGOTTEN_CORRELATION = 2.0

#: The initial state is near a stabilizer state if, on the average wire, some letter has this expectation.
_MIN_INITIAL_EXPECTATION = 0.9


def has_hidden_order(schedule: Schedule, bloch: np.ndarray, mean_field: MeanField) -> bool:
    """Whether the circuit shows either sign. The mean field started from the Bloch vectors `bloch`."""
    if schedule.has_ladders:
        return True
    wires = [place // 2 for place in schedule.layout.places.values()]
    breaks_bell_pair = mean_field.forgotten >= _MIN_FORGOTTEN_CORRELATION
    return breaks_bell_pair and _is_near_stabilizer_state(bloch.reshape(-1, 4)[wires])


def _is_near_stabilizer_state(bloch_by_wire: np.ndarray) -> bool:
    return bool(abs(bloch_by_wire[:, 1:]).max(axis=1).mean() >= _MIN_INITIAL_EXPECTATION)
