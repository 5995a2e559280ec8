"""Find dropped terms that could all push the value the same way.

Many small rotations or dampings can turn one string P into P·(1 + g·Q₁)·(1 + g·Q₂)·…, where the Q commute. That happens
to a parity under readout error, and to a qubit that is coupled to many others. The terms of a high order are tiny, but
they are many, and one state can give them all the same sign. Any state with a large, definite value of ΣQ comes close
to that, however entangled it is. So if the dropped part of such a *commuting family* is larger than the fitted error,
that error is refuted, and only the proven bound is left.

In such a family, an even number of the three pairs among any three strings anticommute. Among ordinary dropped terms
that share a wire, it holds far less often. So a family shows as a long run of *even* triples among the terms that were
drawn, in the order in which they were dropped.
"""

from __future__ import annotations

import numpy as np

from noisegrad.engine.backends.pauli.kernels.records import HASH_MULTIPLIER
from noisegrad.engine.backends.pauli.keys import KeyLayout, count_bits, support
from noisegrad.engine.backends.pauli.losses import Losses

#: So many even triples in a row make a family.
_MIN_TRIPLES = 28


def commuting_sizes(losses: Losses, layout: KeyLayout) -> np.ndarray:
    """For each label, the summed sizes of the terms that one stage dropped from such families."""
    draws = losses.draws()
    if len(draws.keys) < _MIN_TRIPLES:
        return np.zeros(losses.num_labels)
    labels = layout.labels(draws.keys)
    # By label, then by step, and at random within a step.
    order = np.lexsort((draws.keys[:, 0] * HASH_MULTIPLIER, draws.next_steps, labels))
    strings = draws.keys[order] & layout.letter_masks
    labels = labels[order]

    first, second, third = strings[:-2], strings[1:-1], strings[2:]
    share_a_wire = (support(first) & support(second) & support(third)).any(axis=1)
    is_odd = _anticommute(first ^ second, first ^ third)
    runs = np.cumsum((share_a_wire & is_odd) | (labels[:-2] != labels[2:]))
    is_in_family = np.bincount(runs, share_a_wire)[runs] >= _MIN_TRIPLES
    sizes = abs(draws.weights[order][2:]) * (is_in_family & share_a_wire)
    return np.bincount(labels[2:], sizes, losses.num_labels)


def _anticommute(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each row of two arrays of strings, whether they differ on an odd number of the wires that both act on."""
    return count_bits(support(first) & support(second) & support(first ^ second)) % 2 == 1
