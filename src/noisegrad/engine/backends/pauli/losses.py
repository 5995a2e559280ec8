"""What a propagation has dropped: sums over all those terms, and a few of the terms themselves.

kernels/losses.py fills the arrays, and says what they hold.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisegrad.engine.backends.pauli.kernels.records import (
    DRAW_COEFFICIENT,
    DRAW_EXTRA_WORDS,
    DRAW_NEXT_STEP,
    DRAW_PRIORITY,
    LOSSES_PER_LABEL,
)

# The urns for each label, and the fewest and most in all. More make the audit less noisy, and each stage slower.
_URNS_PER_LABEL = 128
_MIN_URNS = 512
_MAX_URNS = 4096


class Draws(NamedTuple):
    """Dropped terms that were drawn in proportion to their sizes, in the order in which they were dropped.

    Attributes:
        keys: Shaped (draws, words).
        next_steps: The step of the schedule that each would have gone through next.
        weights: The sign of each, times the summed sizes of all the terms that it stands for.
        probabilities: The probability with which each was drawn.
    """

    keys: np.ndarray
    next_steps: np.ndarray
    weights: np.ndarray
    probabilities: np.ndarray


class Lottery(NamedTuple):
    """How dropped terms are drawn. Each label has urns of its own, so that one which drops little is not crowded out.

    Attributes:
        seed: Decides which terms are drawn. With None, none are.
        num_urns: In all.
        first_urns: For each label, the first of its urns. Labels share urns only if there are too few.
        urns_each: The urns of one label, a power of two.
    """

    seed: int | None
    num_urns: int
    first_urns: np.ndarray
    urns_each: int

    @classmethod
    def among(cls, takes_part: np.ndarray, seed: int | None, scale: int = 1) -> Lottery:
        """One for the labels in this mask, with so many times the usual number of urns."""
        num_shares = 1 << (int(takes_part.sum()) - 1).bit_length()
        num_urns = scale * min(max(_URNS_PER_LABEL * num_shares, _MIN_URNS), _MAX_URNS)
        urns_each = max(num_urns // num_shares, 1)
        return cls(seed, num_urns, (np.cumsum(takes_part) - 1) * urns_each % num_urns, urns_each)


class Losses:
    """The losses of a propagation, or of a part of one. A lottery without labels keeps nothing.

    Attributes:
        sums: The losses of each label, and then the summed sizes in each urn.
        urns: The term that leads in each urn, shaped (urns, words).
    """

    def __init__(self, lottery: Lottery, key_words: int) -> None:
        self.lottery = lottery
        self.num_labels = len(lottery.first_urns)
        self._key_words = key_words
        # The sums have one length with or without a seed, so that most runs of a call can share their workspaces.
        self.sums = np.zeros(LOSSES_PER_LABEL * self.num_labels + lottery.num_urns)
        num_urns = 0 if lottery.seed is None else lottery.num_urns
        self.urns = np.zeros((num_urns, key_words + DRAW_EXTRA_WORDS), np.int64)

    @property
    def by_label(self) -> np.ndarray:
        """A view of the labels' losses, shaped (labels, losses)."""
        return self.sums[: LOSSES_PER_LABEL * self.num_labels].reshape(-1, LOSSES_PER_LABEL)

    def new_part(self) -> Losses:
        """Empty losses of the same shape, for a thread to fill. If nothing is kept, all can share this object."""
        return Losses(self.lottery, self._key_words) if self.num_labels else self

    def add(self, part: Losses) -> None:
        """Take in the losses of a part."""
        self.sums += part.sums
        if len(self.urns):
            winners = np.flatnonzero(part._floats(DRAW_PRIORITY) > self._floats(DRAW_PRIORITY))
            self.urns[winners] = part.urns[winners]

    def draws(self) -> Draws:
        """The terms that won their urns."""
        next_steps = self.urns[:, self._key_words + DRAW_NEXT_STEP]
        filled = np.flatnonzero(self._floats(DRAW_PRIORITY))
        filled = filled[np.argsort(next_steps[filled], kind="stable")]
        coefficients = self._floats(DRAW_COEFFICIENT)[filled]
        sizes = self.sums[LOSSES_PER_LABEL * self.num_labels + filled]
        keys = self.urns[filled, : self._key_words]
        return Draws(keys, next_steps[filled], np.sign(coefficients) * sizes, abs(coefficients) / sizes)

    def _floats(self, extra_word: int) -> np.ndarray:
        return self.urns[:, self._key_words + extra_word].view(float)


#: For propagations whose error is not wanted.
NO_LOSSES = Losses(Lottery(None, 0, np.empty(0, np.int64), 0), 0)
