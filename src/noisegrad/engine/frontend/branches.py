"""How strongly a circuit's gates branch one Pauli string into others. Fine Trotter steps branch weakly."""

from __future__ import annotations

import numpy as np

#: An entry from this size up keeps a string, as a cosine does. A smaller one branches off a new string.
_MAX_BRANCH = 0.7


def typical_branch(entries: np.ndarray) -> float:
    """Σs² / Σs over the sizes s of the branches among these entries of Pauli transfer matrices, or 0 if none branch."""
    branches = abs(entries[abs(entries) < _MAX_BRANCH])
    return float(branches @ branches / (branches.sum() or 1.0))
