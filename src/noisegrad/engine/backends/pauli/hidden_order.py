"""Recognise a circuit whose state has order that the mean field cannot see.

Clifford gates can spread a simple state over many wires. Many dropped strings then have expectations near ±1, and whole
groups have one sign. The drift would show that, but the entanglement has wiped out its mean field. So accuracy.py
counts the dropped terms more heavily if a circuit shows either of two signs.

1. It has *ladders*: Clifford gates on overlapping pairs of wires that are later undone in the opposite order. That is
   how a rotation on several wires is written, as in a chemistry ansatz or a lattice gauge theory.
2. It starts near a stabilizer state and makes a Bell pair that the mean field has to break up, as on the way to a toric
   code or a chain of singlets. A circuit with random angles makes such pairs too, by chance, but starts elsewhere.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

#: A Bell pair has the squared correlations 3, and no mixture of products has more than 1.
_MIN_FORGOTTEN_CORRELATION = 2.0

#: The initial state is near a stabilizer state if, on the average wire, some letter has this expectation.
_MIN_INITIAL_EXPECTATION = 0.9


@dataclass
class _Rung:
    """A Clifford gate that has not been undone, and whether another was done and undone since on one of its wires."""

    encloses_another: bool = False


def has_ladders(clifford_pairs: Iterable[tuple[int, ...]]) -> bool:
    """The first sign, given the wires of each two-wire Clifford gate in turn. A gate undoes the last on its pair."""
    stacks: defaultdict[int, list[_Rung]] = defaultdict(list)
    for pair in clifford_pairs:
        first, second = (stacks[wire] for wire in pair)
        if not (first and second and first[-1] is second[-1]):
            rung = _Rung()
            first.append(rung)
            second.append(rung)
            continue
        if first[-1].encloses_another:
            return True
        for stack in (first, second):
            stack.pop()
            if stack:
                stack[-1].encloses_another = True
    return False


def entangles_a_stabilizer_state(bloch: np.ndarray, forgotten: float) -> bool:
    """The second sign.

    Args:
        bloch: The Bloch vectors of the initial state, shaped (wires, 4).
        forgotten: The largest sum of squared correlations that the mean field had to forget at once.
    """
    if forgotten < _MIN_FORGOTTEN_CORRELATION:
        return False
    return bool(abs(bloch[:, 1:]).max(axis=1).mean() >= _MIN_INITIAL_EXPECTATION)
