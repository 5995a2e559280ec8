"""Check the errors of an analysis over many points at a few of them.

A cross-check of one point can take seconds (see `Model.estimate`). A method that misjudges its error does so on a
kind of state, so the points that are checked are those most likely to be special, and those that conclusions rest on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from noisegrad.engine import Evidence, spread_out, weakest

#: A check that confirms an error may still raise it by up to this factor, to take in that of the second method.
_CONFIRMED_GROWTH = 2.0

#: So many points are checked for being unlike each other. The lowest and the highest are often among them.
_UNLIKE_POINTS = 5


class Evaluated(NamedTuple):
    """Values and errors, both shaped (quantities, points), and what the errors rest on."""

    values: np.ndarray
    errors: np.ndarray
    evidence: Evidence


def spot_checked(
    evaluate: Callable[[np.ndarray, bool], Evaluated],
    num_points: int,
    spots: Sequence[int] | None = None,
    checks_choose_method: bool = False,
) -> Evaluated:
    """Evaluate all points without a check, and then a few with one.

    If a check overrules an error, any point may be as far off, so no error stays below that one.

    Args:
        evaluate: Takes the indices of some points, and whether to cross-check them.
        spots: The points to check. By default the lowest, the highest, and a few that are unlike each other.
        checks_choose_method: Whether a tolerance would answer by another method where a check overrules the first.
            All points are then done again with checks, since only that keeps them within it.
    """
    everywhere = np.arange(num_points)
    unchecked = evaluate(everywhere, False)
    if unchecked.evidence != "heuristic":
        return unchecked
    if spots is None:
        values = unchecked.values[0]
        unlike = spread_out(_UNLIKE_POINTS, unchecked.values.T, unchecked.errors.T)
        spots = sorted(map(int, {values.argmin(), values.argmax(), *unlike}))
    checked = evaluate(np.array(spots), True)

    claimed = unchecked.errors[:, spots]
    gaps = abs(checked.values - unchecked.values[:, spots])
    is_overruled = (checked.errors > _CONFIRMED_GROWTH * claimed) | (gaps > claimed + checked.errors)
    if not is_overruled.any():
        errors = unchecked.errors.copy()
        errors[:, spots] = np.maximum(claimed, checked.errors)
        return Evaluated(unchecked.values, errors, weakest(["cross-checked", checked.evidence]))
    if checks_choose_method:
        return evaluate(everywhere, True)
    misses = (gaps + checked.errors).max(axis=1, where=is_overruled, initial=0.0, keepdims=True)
    return Evaluated(unchecked.values, np.maximum(unchecked.errors, misses), "heuristic")
