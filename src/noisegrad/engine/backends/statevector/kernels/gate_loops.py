"""The innermost loops: apply one small matrix to many groups of packets, forwards or backwards.

`memory` holds a tile of the state ψ at `state`, and of its adjoint λ at `adjoint`. Each loop follows the inner part of
a step's walk from the position `at`, for `count` groups. Along it the local index does not change, so the matrix stays
in registers. It lies at `scratch`, row by row, with a packet for each entry since the lanes can differ in it.

A loop for the way back does three things to each group. It undoes the gate on ψ, with the matrix u at `scratch`. It
sums the overlaps g[a, b] = λ[a]·conj(ψ[b]) of λ after the gate and ψ before it, which are the gradient for the gate's
matrix, into `scratch + OVERLAPS`. And it takes λ back, with the matrix h at `scratch + ADJOINT_MATRIX`.

A flip moves to another packet by its high bits, and to another lane by its lowest three. A partner's packet is
therefore `flipped` into the lanes of the first, and back before it is stored.
"""

from typing import Any

import numpy as np

from noisegrad.engine.backends.statevector.kernels.packets import (
    SLICE_LANES,
    filled,
    flipped,
    get,
    get_slice,
    packet_position,
    plus,
    plus_overlap,
    plus_times,
    put,
    times,
    zero_slice,
)
from noisegrad.engine.backends.statevector.program import MAX_MATRIX, PACKET
from noisegrad.engine.runtime.jit import LANES, element_at, outlined, trailing_zeros

Array = np.ndarray

# Offsets within a thread's scratch space. The copy of a group lies so far past either of the two matrices.
ADJOINT_MATRIX = MAX_MATRIX * PACKET
OVERLAPS = 2 * MAX_MATRIX * PACKET
_GROUP_COPY = 3 * MAX_MATRIX * PACKET


@outlined
def _get_four(memory: Array, at: int) -> Any:
    return (
        get(memory, at),
        get(memory, at + PACKET),
        get(memory, at + 2 * PACKET),
        get(memory, at + 3 * PACKET),
    )


@outlined
def _get_four_slices(memory: Array, at: int) -> Any:
    return (
        get_slice(memory, at),
        get_slice(memory, at + PACKET),
        get_slice(memory, at + 2 * PACKET),
        get_slice(memory, at + 3 * PACKET),
    )


@outlined
def diagonal(memory: Array, state: int, scratch: int, ints: Array, walk: int, count: int, at: int) -> None:
    """No flip: each amplitude is scaled."""
    u = get(memory, scratch)
    for t in range(1, count + 1):
        put(memory, state + at, times(u, get(memory, state + at)))
        at ^= element_at(ints, walk + trailing_zeros(t))


@outlined
def diagonal_back(
    memory: Array, state: int, adjoint: int, scratch: int, ints: Array, walk: int, count: int, at: int
) -> None:
    u = get(memory, scratch)
    h = get(memory, scratch + ADJOINT_MATRIX)
    g = other_g = filled(0j)
    for t in range(1, count + 1):
        psi = times(u, get(memory, state + at))
        lam = get(memory, adjoint + at)
        put(memory, state + at, psi)
        put(memory, adjoint + at, times(h, lam))
        g, other_g = other_g, plus_overlap(lam, psi, g)  # two sums in turn, so that neither waits for itself
        at ^= element_at(ints, walk + trailing_zeros(t))
    put(memory, scratch + OVERLAPS, plus(g, other_g))


@outlined
def within_packet(
    memory: Array, state: int, scratch: int, ints: Array, walk: int, count: int, at: int, flip: int
) -> None:
    """One flip that only changes the lane. The matrix's first row then serves every lane."""
    u00 = get(memory, scratch)
    u01 = get(memory, scratch + PACKET)
    for t in range(1, count + 1):
        psi = get(memory, state + at)
        put(memory, state + at, plus_times(u01, flipped(psi, flip), times(u00, psi)))
        at ^= element_at(ints, walk + trailing_zeros(t))


@outlined
def within_packet_back(
    memory: Array,
    state: int,
    adjoint: int,
    scratch: int,
    ints: Array,
    walk: int,
    count: int,
    at: int,
    flip: int,
) -> None:
    u00 = get(memory, scratch)
    u01 = get(memory, scratch + PACKET)
    h00 = get(memory, scratch + ADJOINT_MATRIX)
    h01 = get(memory, scratch + ADJOINT_MATRIX + PACKET)
    g00 = g01 = filled(0j)
    for t in range(1, count + 1):
        psi = get(memory, state + at)
        psi = plus_times(u01, flipped(psi, flip), times(u00, psi))
        put(memory, state + at, psi)
        lam = get(memory, adjoint + at)
        put(memory, adjoint + at, plus_times(h01, flipped(lam, flip), times(h00, lam)))
        g00 = plus_overlap(lam, psi, g00)
        g01 = plus_overlap(lam, flipped(psi, flip), g01)
        at ^= element_at(ints, walk + trailing_zeros(t))
    put(memory, scratch + OVERLAPS, g00)
    put(memory, scratch + OVERLAPS + PACKET, g01)


@outlined
def pair(
    memory: Array, state: int, scratch: int, ints: Array, walk: int, count: int, start: int, flip: int
) -> None:
    """One flip between two packets. Its matrix fits the registers of AVX2 only as slices, so it walks once for each."""
    changes_lane = flip % SLICE_LANES
    to_partner = packet_position(flip) + flip % LANES - changes_lane
    for lane in range(0, LANES, SLICE_LANES):
        u00, u01, u10, u11 = _get_four_slices(memory, scratch + lane)
        at = start + lane
        for t in range(1, count + 1):
            psi0 = get_slice(memory, state + at)
            psi1 = get_slice(memory, state + (at ^ to_partner))
            if changes_lane:
                psi1 = flipped(psi1, flip)
            psi0, psi1 = plus_times(u01, psi1, times(u00, psi0)), plus_times(u11, psi1, times(u10, psi0))
            put(memory, state + at, psi0)
            put(memory, state + (at ^ to_partner), flipped(psi1, flip) if changes_lane else psi1)
            at ^= element_at(ints, walk + trailing_zeros(t))


@outlined
def pair_back(
    memory: Array,
    state: int,
    adjoint: int,
    scratch: int,
    ints: Array,
    walk: int,
    count: int,
    start: int,
    flip: int,
) -> None:
    """Its four sums fill half of the registers of AVX2 even as slices, so it takes the walk once for each slice.

    For the same reason it stores ψ before it loads λ.
    """
    changes_lane = flip % SLICE_LANES
    to_partner = packet_position(flip) + flip % LANES - changes_lane
    for lane in range(0, LANES, SLICE_LANES):
        u00, u01, u10, u11 = _get_four_slices(memory, scratch + lane)
        h00, h01, h10, h11 = _get_four_slices(memory, scratch + ADJOINT_MATRIX + lane)
        g00 = g01 = g10 = g11 = zero_slice()
        at = start + lane
        for t in range(1, count + 1):
            psi0 = get_slice(memory, state + at)
            psi1 = get_slice(memory, state + (at ^ to_partner))
            if changes_lane:
                psi1 = flipped(psi1, flip)
            psi0, psi1 = plus_times(u01, psi1, times(u00, psi0)), plus_times(u11, psi1, times(u10, psi0))
            put(memory, state + at, psi0)
            put(memory, state + (at ^ to_partner), flipped(psi1, flip) if changes_lane else psi1)

            lam0 = get_slice(memory, adjoint + at)
            lam1 = get_slice(memory, adjoint + (at ^ to_partner))
            if changes_lane:
                lam1 = flipped(lam1, flip)
            g00 = plus_overlap(lam0, psi0, g00)
            g01 = plus_overlap(lam0, psi1, g01)
            g10 = plus_overlap(lam1, psi0, g10)
            g11 = plus_overlap(lam1, psi1, g11)
            lam0, lam1 = plus_times(h01, lam1, times(h00, lam0)), plus_times(h11, lam1, times(h10, lam0))
            put(memory, adjoint + at, lam0)
            put(memory, adjoint + (at ^ to_partner), flipped(lam1, flip) if changes_lane else lam1)
            at ^= element_at(ints, walk + trailing_zeros(t))
        for k, g in enumerate((g00, g01, g10, g11)):
            put(memory, scratch + OVERLAPS + k * PACKET + lane, g)


@outlined
def _add_four_products(
    memory: Array, entries: int, psi0: Any, psi1: Any, psi2: Any, psi3: Any, total: Any
) -> Any:
    """The total, plus the products of four consecutive entries of a matrix with four packets."""
    u0, u1, u2, u3 = _get_four(memory, entries)
    total = plus_times(u1, psi1, plus_times(u0, psi0, total))
    return plus_times(u3, psi3, plus_times(u2, psi2, total))


@outlined
def _get_connected(memory: Array, state: int, at: int, flip0: int, flip1: int) -> Any:
    """The four packets that two flips connect, in the lanes of the first."""
    both = flip0 ^ flip1
    return (
        get(memory, state + at),
        flipped(get(memory, state + (at ^ packet_position(flip0))), flip0),
        flipped(get(memory, state + (at ^ packet_position(flip1))), flip1),
        flipped(get(memory, state + (at ^ packet_position(both))), both),
    )


@outlined
def _group_of_four(
    memory: Array,
    state: int,
    scratch: int,
    ints: Array,
    walk: int,
    count: int,
    at: int,
    flip0: int,
    flip1: int,
) -> None:
    """Two flips, whose group fits in registers."""
    for t in range(1, count + 1):
        psi0, psi1, psi2, psi3 = _get_connected(memory, state, at, flip0, flip1)
        for row in range(4):
            flip = (flip0 if row & 1 else 0) ^ (flip1 if row & 2 else 0)
            result = _add_four_products(
                memory, scratch + 4 * row * PACKET, psi0, psi1, psi2, psi3, filled(0j)
            )
            put(memory, state + (at ^ packet_position(flip)), flipped(result, flip))
        at ^= element_at(ints, walk + trailing_zeros(t))


@outlined
def group(step: Any, memory: Array, state: int, scratch: int, ints: Array, at: int) -> None:
    """Two or more flips. A group that meets a packet twice stores the same result twice."""
    size = 1 << step.num_flips
    count = 1 << step.inner_bits
    partners = step.partners
    if size == 4:
        flip0 = element_at(ints, partners + 1)
        flip1 = element_at(ints, partners + 2)
        _group_of_four(memory, state, scratch, ints, step.walk, count, at, flip0, flip1)
        return
    copy = scratch + _GROUP_COPY
    for t in range(1, count + 1):
        for column in range(size):
            flip = element_at(ints, partners + column)
            put(
                memory,
                copy + column * PACKET,
                flipped(get(memory, state + (at ^ packet_position(flip))), flip),
            )
        for row in range(size):
            flip = element_at(ints, partners + row)
            total = filled(0j)
            for column in range(0, size, 4):
                psi0, psi1, psi2, psi3 = _get_four(memory, copy + column * PACKET)
                entries = scratch + (row * size + column) * PACKET
                total = _add_four_products(memory, entries, psi0, psi1, psi2, psi3, total)
            put(memory, state + (at ^ packet_position(flip)), flipped(total, flip))
        at ^= element_at(ints, step.walk + trailing_zeros(t))


@outlined
def group_overlaps(
    step: Any, memory: Array, state: int, adjoint: int, scratch: int, ints: Array, start: int
) -> None:
    """The overlaps for two or more flips. The registers hold two rows and four columns of them at a time."""
    size = 1 << step.num_flips
    partners = step.partners
    walk = step.walk
    share = filled(1 / (1 + step.repeats) + 0j)  # a packet that a group meets several times must count once
    flip0 = element_at(ints, partners + 1)
    flip1 = element_at(ints, partners + 2)
    for patch in range(size * size // 8):
        row = 2 * (patch % (size // 2))
        column = 4 * (patch // (size // 2))
        row_flip = element_at(ints, partners + row)
        column_flip = element_at(ints, partners + column)
        to_row0 = packet_position(row_flip)
        to_row1 = packet_position(row_flip ^ flip0)
        to_column = packet_position(column_flip)

        # All packets are taken in the lanes of the patch's first column, and the sums are flipped back at the end.
        g00 = g01 = g02 = g03 = g10 = g11 = g12 = g13 = filled(0j)
        at = start
        for t in range(1, (1 << step.inner_bits) + 1):
            psi0, psi1, psi2, psi3 = _get_connected(memory, state, at ^ to_column, flip0, flip1)
            lam = flipped(get(memory, adjoint + (at ^ to_row0)), row_flip ^ column_flip)
            g00 = plus_overlap(lam, psi0, g00)
            g01 = plus_overlap(lam, psi1, g01)
            g02 = plus_overlap(lam, psi2, g02)
            g03 = plus_overlap(lam, psi3, g03)
            lam = flipped(get(memory, adjoint + (at ^ to_row1)), row_flip ^ column_flip ^ flip0)
            g10 = plus_overlap(lam, psi0, g10)
            g11 = plus_overlap(lam, psi1, g11)
            g12 = plus_overlap(lam, psi2, g12)
            g13 = plus_overlap(lam, psi3, g13)
            at ^= element_at(ints, walk + trailing_zeros(t))
        for k, g in enumerate((g00, g01, g02, g03, g10, g11, g12, g13)):
            entry = (row + (k >> 2)) * size + column + (k & 3)
            put(memory, scratch + OVERLAPS + entry * PACKET, flipped(times(share, g), column_flip))
