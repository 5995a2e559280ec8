"""Find a weak link: two wires that are coupled again and again, but far more weakly than the other pairs are.

Each step adds tiny strings across such a link, and the strong gates on both sides have already filled the bond. So both
chains drop those strings as they arise, at any bond, and lose a part of what should have leaked through.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

#: A weak link's coupling is below this share of the median pair's.
_MAX_SHARE = 0.1

#: Its losses add up to little unless it acts at least so many times.
_MIN_REPEATS = 20


def has_weak_link(block_wires: Sequence[Sequence[int]], couplings: np.ndarray) -> bool:
    """Whether these blocks have one.

    Args:
        couplings: For each block, the largest entry of its matrix that changes the weight of a Pauli string.
    """
    by_pair: dict[frozenset[int], list[float]] = defaultdict(list)
    for wires, coupling in zip(block_wires, couplings.tolist()):
        if len(wires) == 2 and coupling:
            by_pair[frozenset(wires)].append(coupling)
    # The first block on a wire also prepares its state, so the largest coupling would say nothing.
    strengths = [float(np.median(each)) for each in by_pair.values() if len(each) >= _MIN_REPEATS]
    return bool(strengths and min(strengths) < _MAX_SHARE * np.median(strengths))
