"""Choose which of many results to check, when there is no time for all.

A method misjudges its error on a kind of state, and similar points have similar states. So the checks are spread out:
each next point is the one that is furthest from all those before it (farthest-first traversal). A point that is unlike
the rest therefore comes early, however many others there are.
"""

from __future__ import annotations

import numpy as np


def spread_out(count: int, values: np.ndarray, errors: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
    """The indices of at most `count` points, the least certain first. A point that repeats another is left out.

    Args:
        values: With a row for each point.
        errors: Shaped like the values. They span many orders of magnitude, so their logarithms are compared.
        arguments: Further tables with a row for each point, such as the inputs. Each table counts alike.
    """
    logarithms = np.log(np.maximum(errors, np.finfo(float).eps))
    coordinates = np.hstack([_unit_diameter(table) for table in (values, logarithms, *arguments)])

    chosen = [int(errors.max(axis=1).argmax())]
    distances = np.full(len(coordinates), np.inf)  # from each point to the nearest that was chosen
    while len(chosen) < count:
        distances = np.minimum(distances, np.linalg.norm(coordinates - coordinates[chosen[-1]], axis=1))
        if not distances.any():
            break
        chosen.append(int(distances.argmax()))
    return np.array(chosen)


def _unit_diameter(table: np.ndarray) -> np.ndarray:
    """The table, scaled so that no two rows are more than 1 apart. The logarithm of 0 counts as 0."""
    finite = np.where(np.isfinite(table), table, 0.0)
    return finite / (np.linalg.norm(np.ptp(finite, axis=0)) or 1.0)
