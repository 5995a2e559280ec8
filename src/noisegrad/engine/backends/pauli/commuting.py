"""Find dropped terms that could all push the value the same way.

Many small rotations or dampings can turn one string P into P·(1 + g·Q₁)·(1 + g·Q₂)·…, where the Q commute. That happens
to a parity under readout error, and to a probe that is coupled to many qubits. The terms of a high order are tiny, but
they are many, and one state can give them all the same sign. Any state with a large, definite value of ΣQ comes close
to that, however entangled it is. So if the dropped part of such a *commuting family* is larger than the fitted error,
that error is refuted, and only the proven bound is left.

In such a family, an even number of the three pairs among any three strings anticommute. Among ordinary dropped terms
that holds about half of the time, unless they hardly ever share a wire.
"""

from __future__ import annotations

import numpy as np

from noisegrad.engine.backends.pauli.kernels.records import HASH_MULTIPLIER, SIZES
from noisegrad.engine.backends.pauli.keys import KeyLayout
from noisegrad.engine.backends.pauli.losses import Losses

#: The fewest triples of drawn terms from which a family can be told.
_MIN_TRIPLES = 20

#: In a family, at least this share of the triples is even, and this share of the strings have a wire in common.
_MIN_EVEN_SHARE = 0.9
_MIN_OVERLAP_SHARE = 0.9

#: The lower bit of each letter in a word.
_LOW_BITS = 0x5555555555555555


def commuting_sizes(losses: Losses, layout: KeyLayout) -> np.ndarray:
    """For each label, the summed sizes of the terms that one stage dropped if they are such a family, and else 0."""
    keys = losses.draws().keys
    if len(keys) < _MIN_TRIPLES:
        return np.zeros(losses.num_labels)
    labels = layout.labels(keys)
    order = np.lexsort((keys[:, 0] * HASH_MULTIPLIER, labels))  # at random within each label
    strings = keys[order] & layout.letter_masks
    labels = labels[order]

    first, second, third = strings[:-2], strings[1:-1], strings[2:]
    is_triple = labels[:-2] == labels[2:]
    is_even = ~_anticommute(first ^ second, first ^ third)
    overlaps = (_support(first) & _support(second)).any(axis=1)
    triples, even, overlapping = (
        np.bincount(labels[:-2], is_triple & holds, losses.num_labels) for holds in (True, is_even, overlaps)
    )
    is_family = (even >= _MIN_EVEN_SHARE * triples) & (overlapping >= _MIN_OVERLAP_SHARE * triples)
    return np.where(is_family & (triples >= _MIN_TRIPLES), losses.by_label[:, SIZES], 0.0)


def _anticommute(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each row of two arrays of strings, whether they differ on an odd number of the wires that both act on."""
    differ = _support(first) & _support(second) & _support(first ^ second)
    bits = np.unpackbits(np.bitwise_xor.reduce(differ, axis=1).view(np.uint8))
    return bits.reshape(-1, 64).sum(axis=1) % 2 == 1


def _support(strings: np.ndarray) -> np.ndarray:
    """A bit for each wire on which a string is not the identity."""
    return (strings | strings >> 1) & _LOW_BITS
