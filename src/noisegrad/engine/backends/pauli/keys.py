"""Where the letters of a Pauli string sit in its key.

Each wire takes two bits, from the lowest bit up. The *label*, which is the output column that the term belongs to,
takes the highest bits. So terms of different outputs never merge, and all outputs travel together.

    one word:       word 0: label … letters
    several words:  word 0: fingerprint | word 1: letters | … | last word: label … letters

The *fingerprint* is a hash of the other words: the XOR of a random word for each letter on each wire. It is linear, so
a gate updates it with one XOR, as it does the letters. Finding equal keys then takes one word at any width.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from noisegrad.engine.backends.pauli.kernels.records import HASH_MULTIPLIER

#: The lower bit of each letter in a word.
_LOW_BITS = 0x5555555555555555


def support(strings: np.ndarray) -> np.ndarray:
    """A bit for each wire on which a string is not the identity. The strings are keys with only their letters."""
    return (strings | strings >> 1) & _LOW_BITS


def count_bits(words: np.ndarray) -> np.ndarray:
    """The number of set bits in each row."""
    return np.bitwise_count(words.view(np.uint64)).sum(axis=1)


class KeyLayout:
    """The layout for these wires, in this order, and for so many labels.

    Attributes:
        num_words: The words in a key.
        has_fingerprint: Whether word 0 is a fingerprint.
        places: For each wire, the bit at which its letter starts. Bit p is bit p & 63 of word p >> 6.
        letter_masks: For each word, the bits that hold letters.
        label_shift: The bit of the last word at which the label starts.
    """

    def __init__(self, wires: Sequence[int], num_labels: int) -> None:
        letter_bits = 2 * len(wires)
        label_bits = max(num_labels - 1, 0).bit_length()
        content_words = max(-(-(letter_bits + label_bits) // 64), 1)
        self.has_fingerprint = content_words > 1
        self.num_words = content_words + 1 if self.has_fingerprint else 1
        self.label_shift = min(64 - label_bits, 63)  # a shift by 64 is undefined
        first_place = 64 if self.has_fingerprint else 0
        self.places = {wire: first_place + 2 * position for position, wire in enumerate(wires)}
        self.letter_masks = self.to_words([((1 << letter_bits) - 1) << first_place])[0]
        x, z = np.random.default_rng(0).integers(-(2**63), 2**63, (2, len(wires)))
        self._fingerprints = dict(zip(wires, np.column_stack([np.zeros_like(x), x, z, x ^ z])))

    def to_words(self, numbers: Sequence[int]) -> np.ndarray:
        """Python's integers as int64 words, shaped (numbers, num_words)."""
        raw = b"".join(number.to_bytes(8 * self.num_words, "little") for number in numbers)
        return np.frombuffer(raw, "<i8").astype(np.int64).reshape(-1, self.num_words)

    def encode(self, strings: Sequence[int], labels: np.ndarray) -> np.ndarray:
        """The keys, shaped (strings, num_words), of integers whose letters are already in their places."""
        keys = self.to_words(strings)
        if self.has_fingerprint:
            keys[:, 0] = labels * HASH_MULTIPLIER
            for wire, place in self.places.items():
                letters = (keys[:, place >> 6] >> (place & 63)) & 3
                keys[:, 0] ^= self._fingerprints[wire][letters]
        keys[:, -1] |= labels << self.label_shift
        return keys

    def labels(self, rows: np.ndarray) -> np.ndarray:
        """The label of each row of an array whose first columns hold keys."""
        label_bits = rows[:, self.num_words - 1] & ~self.letter_masks[-1]
        return (label_bits.view(np.uint64) >> np.uint64(self.label_shift)).view(np.int64)

    def place(self, wires: Sequence[int], code: int) -> int:
        """The letters of a code on these wires, moved to their places in a key."""
        return sum(((code >> (2 * k)) & 3) << self.places[wire] for k, wire in enumerate(reversed(wires)))

    def touched_words(self, wires: Sequence[int]) -> list[int]:
        """The words that change with the letters on these wires. Word 0 always does."""
        return sorted({0, *(self.places[wire] >> 6 for wire in wires)})

    def flips(self, wires: Sequence[int]) -> np.ndarray:
        """A flat table: for each touched word and each delta on these wires, the bits to flip in that word."""
        words = self.touched_words(wires)
        deltas = np.arange(4 ** len(wires))
        table = np.zeros((len(words), len(deltas)), np.int64)
        for k, wire in enumerate(reversed(wires)):
            letters = (deltas >> (2 * k)) & 3
            place = self.places[wire]
            table[words.index(place >> 6)] ^= letters << (place & 63)
            if self.has_fingerprint:
                table[0] ^= self._fingerprints[wire][letters]
        return table.ravel()
