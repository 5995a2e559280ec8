"""A chain of tensors in mixed canonical form, and the operations that keep it so.

The tensor on site k is shaped (bonds[k], dimension, bonds[k + 1]). The product of one matrix from each site is one
entry of the whole vector. Tensors to the left of the *centre* have orthonormal columns, and those to its right have
orthonormal rows. The centre therefore carries the whole norm, and what is discarded there is discarded from the whole
vector, no more and no less.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from noisegrad.engine.backends.mps.core import costs
from noisegrad.engine.backends.mps.core.factorisation import KEEP_ALL, Workspace, copy, new_workspace, split
from noisegrad.engine.backends.mps.core.lapack import PLAIN, multiply
from noisegrad.engine.runtime.jit import element_at, kernel, outlined, store

#: A chain's own two buffers and the three of its workspace each hold the merged sites of a step.
_NUM_BUFFERS = 5


class Chain(NamedTuple):
    """A chain as flat arrays, which kernels change in place.

    Attributes:
        entries: The tensors. Each has room for its largest size, from `starts[k]` on.
        bonds: The dimension of each cut, with a 1 at either end.
        centre: Its site, as the only entry of an array.
        work: The picoseconds that kernels have counted, likewise.
        lost_amplitudes: For each cut, the summed roots of the weights that steps have discarded there.
        stunted_weights: For each cut, the sum of what those weights might have grown to; see `coherent_loss`.
        block: The sites of a step once they are merged, shaped (index of the block's matrix, left bond, right bond).
        spare: Room for as many numbers.
        keeps_norm: Whether it is scaled after each truncation to the norm that it had before.
        price_share: What its arithmetic costs, as a share of the prices for complex numbers.
    """

    entries: np.ndarray
    starts: np.ndarray
    bonds: np.ndarray
    centre: np.ndarray
    work: np.ndarray
    lost_amplitudes: np.ndarray
    stunted_weights: np.ndarray
    block: np.ndarray
    spare: np.ndarray
    workspace: Workspace
    dimension: int
    max_bond: int
    keeps_norm: bool
    price_share: float


def largest_bonds(num_sites: int, dimension: int, max_bond: int) -> np.ndarray:
    """The most that each cut can need. Near the ends that is the dimension of the shorter side."""
    cuts = np.arange(num_sites + 1)
    shorter_sides = np.minimum(np.minimum(cuts, cuts[::-1]), max_bond.bit_length())
    return np.minimum(float(dimension) ** shorter_sides, max_bond).astype(np.int64)


def chain_numbers(bonds: np.ndarray, dimension: int, max_span: int) -> float:
    """How many numbers a chain with room for these bonds holds."""
    tensors = dimension * float(bonds[:-1].astype(float) @ bonds[1:])
    return tensors + _NUM_BUFFERS * dimension**max_span * float(bonds.max()) ** 2


def chain_of(
    tensors: Sequence[np.ndarray], max_bond: int, max_span: int, keeps_norm: bool
) -> tuple[Chain, float]:
    """A chain with its centre on site 0, and the weight that was discarded to fit it within `max_bond`.

    Args:
        tensors: Shaped (left bond, dimension, right bond), in any gauge and with any bonds.
        max_span: The most sites that a step will merge.
        keeps_norm: See `Chain`.
    """
    dimension = tensors[0].shape[1]
    bonds = np.array([1] + [tensor.shape[2] for tensor in tensors])
    room = largest_bonds(len(tensors), dimension, max_bond)
    fits = (bonds <= room).all()
    chain = _loaded(tensors, room if fits else bonds, max_bond, max_span if fits else 1, keeps_norm)
    discarded = canonicalise(chain)
    if fits:
        return chain, discarded
    smaller = _loaded(tensors_of(chain), room, max_bond, max_span, keeps_norm)
    smaller.work[0] = chain.work[0]
    return smaller, discarded


def _loaded(
    tensors: Sequence[np.ndarray], room: np.ndarray, max_bond: int, max_span: int, keeps_norm: bool
) -> Chain:
    dimension = tensors[0].shape[1]
    dtype = np.result_type(float, *{tensor.dtype for tensor in tensors})
    starts = np.append(0, np.cumsum(dimension * room[:-1] * room[1:]))
    entries = np.empty(starts[-1], dtype)
    for start, tensor in zip(starts.tolist(), tensors):
        entries[start : start + tensor.size] = tensor.ravel()
    max_side = dimension**max_span * int(room.max())
    max_entries = max_side * int(room.max())
    return Chain(
        entries=entries,
        starts=starts,
        bonds=np.array([1] + [tensor.shape[2] for tensor in tensors], np.int64),
        centre=np.zeros(1, np.int64),
        work=np.zeros(1, np.int64),
        lost_amplitudes=np.zeros(len(room)),
        stunted_weights=np.zeros(len(room)),
        block=np.empty(max_entries, dtype),
        spare=np.empty(max_entries, dtype),
        workspace=new_workspace(max_entries, max_side, dtype),
        dimension=dimension,
        max_bond=max_bond,
        keeps_norm=keeps_norm,
        price_share=1.0 if dtype.kind == "c" else costs.REAL_SHARE,
    )


def tensors_of(chain: Chain) -> list[np.ndarray]:
    """Views of the tensors, which hold until the chain next changes."""
    bonds = chain.bonds.tolist()
    return [
        chain.entries[start : start + left * chain.dimension * right].reshape(left, chain.dimension, right)
        for start, left, right in zip(chain.starts.tolist(), bonds, bonds[1:])
    ]


def coherent_loss(chain: Chain) -> float:
    """The weight that the steps so far have cost, if the amplitudes that they discarded would have added up.

    Discarded weights add up as they are if each lies in a new direction. But under many small steps, the same small
    amplitude √w arrives again and again, and is cut off each time. That freezes the state, as in the quantum Zeno
    effect. The sign of it is a gap between w and the least weight k that was kept. Left alone, the amplitude would
    have grown for √(k/w) steps before it earned a place, so each of those steps costs √(k·w) and not w.

    No cut can lose more than the square of its summed amplitudes.
    """
    return float(np.minimum(chain.stunted_weights, chain.lost_amplitudes**2).sum())


@kernel
def canonicalise(chain: Chain) -> float:
    """Bring tensors in any gauge into canonical form about site 0, and return the weight that truncation discards."""
    last_site = len(chain.bonds) - 2
    chain.centre[0] = 0
    move_centre(chain, last_site, last_site, KEEP_ALL)
    return move_centre(chain, 0, 0, chain.max_bond)


@outlined
def move_centre(chain: Chain, first_site: int, last_site: int, max_rank: int) -> float:
    """Move the centre to the nearest of some sites, and return the weight that was discarded on the way."""
    discarded = 0.0
    while not first_site <= chain.centre[0] <= last_site:
        site = chain.centre[0]
        rightward = site < first_site
        neighbour_site = site + 1 if rightward else site - 1
        tensor = chain.entries[chain.starts[site] :]
        neighbour = chain.entries[chain.starts[neighbour_site] :]
        left = chain.bonds[site]
        right = chain.bonds[site + 1]
        if rightward:
            rank, lost, _ = _split(
                chain, tensor, left * chain.dimension, right, max_rank, tensor, chain.block, True
            )
            width = chain.dimension * chain.bonds[site + 2]
            multiply(chain.spare, chain.block, PLAIN, neighbour, PLAIN, rank, right, width)
            chain.bonds[site + 1] = rank
        else:
            rank, lost, _ = _split(
                chain, tensor, left, chain.dimension * right, max_rank, chain.block, tensor, False
            )
            width = chain.dimension * chain.bonds[site - 1]
            multiply(chain.spare, neighbour, PLAIN, chain.block, PLAIN, width, left, rank)
            chain.bonds[site] = rank
        copy(neighbour, chain.spare, rank * width)
        chain.centre[0] = neighbour_site
        discarded += lost
    return discarded


@outlined
def merge_sites(chain: Chain, site: int, span: int) -> None:
    """Multiply some neighbouring tensors into `chain.spare`, shaped (left bond, their indices, right bond)."""
    rows = chain.bonds[site] * chain.dimension
    copy(chain.spare, chain.entries[chain.starts[site] :], rows * chain.bonds[site + 1])
    for other in range(site + 1, site + span):
        inner = chain.bonds[other]
        columns = chain.dimension * chain.bonds[other + 1]
        copy(chain.block, chain.spare, rows * inner)
        multiply(
            chain.spare, chain.block, PLAIN, chain.entries[chain.starts[other] :], PLAIN, rows, inner, columns
        )
        rows *= chain.dimension


@outlined
def gather(
    block: np.ndarray, merged: np.ndarray, left: int, size: int, right: int, permutation: np.ndarray
) -> None:
    """From the shape (left, size, right) to (size, left, right), with the block's own order of the wires."""
    for index in range(size):
        for row in range(left):
            source = (row * size + permutation[index]) * right
            copy(block[(index * left + row) * right :], merged[source:], right)


@outlined
def _scatter(
    merged: np.ndarray, block: np.ndarray, left: int, size: int, right: int, permutation: np.ndarray
) -> None:
    """The inverse of `gather`."""
    for index in range(size):
        for row in range(left):
            target = (row * size + permutation[index]) * right
            copy(merged[target:], block[(index * left + row) * right :], right)


@outlined
def open_block(chain: Chain, step: Any, permutation: np.ndarray) -> None:
    """Bring the centre to a step's sites, and merge them into `chain.block`."""
    move_centre(chain, step.site, step.site + step.span - 1, KEEP_ALL)
    merge_sites(chain, step.site, step.span)
    left = chain.bonds[step.site]
    right = chain.bonds[step.site + step.span]
    gather(chain.block, chain.spare, left, chain.dimension**step.span, right, permutation)


@outlined
def close_block(
    chain: Chain, step: Any, matrices: np.ndarray, form: int, permutation: np.ndarray, rightward: bool
) -> float:
    """Apply a step's matrix in this form to `chain.block`, split it into sites, and return the discarded weight."""
    dimension = chain.dimension
    size = dimension**step.span
    first = step.site
    last = step.site + step.span - 1
    left = chain.bonds[first]
    right = chain.bonds[last + 1]
    merged = chain.spare
    if step.block >= 0:
        multiply(merged, matrices[step.matrix :], form, chain.block, PLAIN, size, size, left * right)
        copy(chain.block, merged, size * left * right)
    _scatter(merged, chain.block, left, size, right, permutation)

    discarded = 0.0
    while first < last:  # split off one site at a time, and leave the rest in `merged`
        size //= dimension
        if rightward:
            tensor = chain.entries[chain.starts[first] :]
            left, lost, least_kept = _split(
                chain, merged, left * dimension, size * right, chain.max_bond, tensor, merged, True
            )
            first += 1
            cut = first
            chain.bonds[cut] = left
        else:
            tensor = chain.entries[chain.starts[last] :]
            right, lost, least_kept = _split(
                chain, merged, left * size, dimension * right, chain.max_bond, merged, tensor, False
            )
            cut = last
            chain.bonds[cut] = right
            last -= 1
        discarded += lost
        chain.lost_amplitudes[cut] += math.sqrt(lost)
        chain.stunted_weights[cut] += math.sqrt(lost * max(lost, least_kept))
    copy(chain.entries[chain.starts[first] :], merged, left * dimension * right)
    chain.centre[0] = first
    chain.work[0] += costs.STEP
    return discarded


@outlined
def _split(
    chain: Chain,
    matrix: np.ndarray,
    rows: int,
    columns: int,
    max_rank: int,
    left: np.ndarray,
    right: np.ndarray,
    rightward: bool,
) -> tuple[int, float, float]:
    """`split`, which also counts the work and restores the norm."""
    rank, discarded, least_kept = split(
        chain.workspace, matrix, rows, columns, max_rank, left, right, rightward
    )
    price = rows * columns * (costs.ENTRY + costs.FACTORISATION * min(rows, columns))
    chain.work[0] += int(chain.price_share * price)
    if chain.keeps_norm and discarded:
        centre = right if rightward else left
        scale = 1 / math.sqrt(1 - discarded)
        for index in range(rank * (columns if rightward else rows)):
            store(centre, index, scale * element_at(centre, index))
    return rank, discarded, least_kept
