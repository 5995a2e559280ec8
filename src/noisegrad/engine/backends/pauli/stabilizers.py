"""Recognise a circuit that stays near an entangled stabilizer state, which the mean field cannot describe.

A chemistry ansatz is one. It writes each excitation as eight small rotations, each between two ladders of CNOTs. The
terms that those branch off have expectations of ±1, and whole groups have the same sign. The drift would show that,
but the ladders have wiped out its mean field. So accuracy.py counts the dropped terms more heavily in such a circuit.
"""

from __future__ import annotations

import numpy as np

#: Nearly all gates are close to Clifford gates if at least this share of their branches is below that size.
_MIN_SMALL_SHARE = 0.75
_SMALL_BRANCH = 0.15

#: A smaller branch is a rounded 0.
_ROUNDING = 1e-12

#: A wire starts near a stabilizer state if a letter has this expectation. The average wire must.
_MIN_INITIAL_EXPECTATION = 0.9

#: A Bell pair has the squared correlations 3, and no mixture of products has more than 1.
_MIN_FORGOTTEN_CORRELATION = 2.0


def is_near_entangled_stabilizer_state(branches: np.ndarray, bloch: np.ndarray, forgotten: float) -> bool:
    """Whether the circuit is of that kind.

    Args:
        branches: The sizes of the blocks' entries that branch off a new string.
        bloch: The Bloch vectors of the initial state, shaped (wires, 4).
        forgotten: The largest sum of squared correlations that the mean field had to forget at once.
    """
    if forgotten < _MIN_FORGOTTEN_CORRELATION:
        return False
    branches = branches[branches > _ROUNDING]
    is_nearly_clifford = np.count_nonzero(branches < _SMALL_BRANCH) >= _MIN_SMALL_SHARE * len(branches)
    return bool(is_nearly_clifford and abs(bloch[:, 1:]).max(axis=1).mean() >= _MIN_INITIAL_EXPECTATION)
