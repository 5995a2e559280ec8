"""Choose the order of the wires along the chain.

Each gate between the two sides of a cut can entangle them, and so raises the bond dimension that the cut needs. A
good order therefore has few gates across each cut. Finding the best one is NP-hard, so a few are tried: the user's
numbering, the reverse Cuthill–McKee order, and spectral orders, which sort the wires by the slowest vibrations of the
graph of gates.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from noisegrad._util.blas import one_blas_thread

#: The spectral orders take a dense eigendecomposition, whose time grows as the cube of the wires.
_MAX_SPECTRAL_WIRES = 600

#: On a square grid the two slowest vibrations are equally slow, and only some of their mixtures run along the rows.
_MIXING_ANGLES = np.linspace(0, np.pi, 36, endpoint=False) + 0.01


def order_wires(wires: Sequence[int], block_wires: Sequence[tuple[int, ...]]) -> list[int]:
    """The wires from one end of the chain to the other, for blocks on `block_wires`."""
    index_of = {wire: index for index, wire in enumerate(wires)}
    gate_counts = Counter(pair for block in block_wires for pair in itertools.combinations(block, 2))
    edges = np.array([(index_of[a], index_of[b]) for a, b in gate_counts], int).reshape(-1, 2)
    if (abs(edges[:, 0] - edges[:, 1]) == 1).all():
        return list(wires)
    counts = np.array(list(gate_counts.values()), float)
    with one_blas_thread():  # which vibrations are found among equally slow ones depends on the rounding
        best = min(_orders(len(wires), edges, counts), key=lambda order: _congestion(order, edges, counts))
    return [wires[index] for index in best]


def gathered(order: list[int], groups: Sequence[Sequence[int]]) -> list[int]:
    """The order with the wires of each group next to each other, where the first of them was."""
    position = {wire: place for place, wire in enumerate(order)}
    anchor = dict(position)
    for group in groups:
        anchor.update(dict.fromkeys(group, min(position[wire] for wire in group)))
    return sorted(order, key=anchor.__getitem__)


def _orders(num_wires: int, edges: np.ndarray, counts: np.ndarray) -> Iterator[np.ndarray]:
    from scipy.sparse import csgraph, csr_array

    graph = csr_array((counts, edges.T.astype(np.int32)), (num_wires, num_wires))
    graph = graph + graph.T
    yield np.arange(num_wires)
    yield csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)
    if num_wires > _MAX_SPECTRAL_WIRES:
        return

    num_parts, part_of_wire = csgraph.connected_components(graph)
    laplacian = csgraph.laplacian(graph.toarray())
    vibrations = np.zeros((num_wires, 2))
    for part in range(num_parts):
        members = np.flatnonzero(part_of_wire == part)
        if len(members) > 2:
            vibrations[members] = np.linalg.eigh(laplacian[np.ix_(members, members)])[1][:, 1:3]
    for angle in _MIXING_ANGLES:
        heights = vibrations @ [np.cos(angle), np.sin(angle)]
        yield np.lexsort(
            (heights.round(9), part_of_wire)
        )  # rounded, so that ties fall alike on every machine


def _congestion(order: np.ndarray, edges: np.ndarray, counts: np.ndarray) -> float:
    """The sum over the cuts of the squared number of gates across each. The square makes the worst cuts count most."""
    ends = np.sort(np.argsort(order)[edges], axis=1)
    opened = np.bincount(ends[:, 0], counts, len(order))
    closed = np.bincount(ends[:, 1], counts, len(order))
    return float(((opened - closed).cumsum() ** 2).sum())
