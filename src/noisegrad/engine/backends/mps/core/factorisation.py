"""Split a matrix into two of lower rank. Most of a chain's time is spent here.

The best split is the singular value decomposition. This one is nearly as good, and is several times faster: a QR
factorisation with pivots finds the rank and the largest rows, and a step of subspace iteration turns their span towards
the leading singular vectors. Unlike the eigenvalues of M·M†, it does not square the rounding errors.

The result is always an orthogonal projection of the matrix, and the weight that it discards is measured.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisegrad.engine.backends.mps.core.lapack import (
    ADJOINT,
    PLAIN,
    factorise,
    factorise_with_pivots,
    form_orthonormal_rows,
    multiply,
)
from noisegrad.engine.runtime.jit import element_at, outlined, store

#: In the place of a largest rank: keep the whole matrix, and spend no time on finding its rank.
KEEP_ALL = 0

#: A part of a matrix with less than this share of its squared norm is a rounding error. It is dropped, and not counted.
UNCOUNTED_SHARE = 1e-26

#: A discarded share below this would be lost in the difference of two squared norms.
_RESOLVED = 1e-12

#: LAPACK's work arrays have so many numbers for each row, which lets it work in blocks.
_WORK_PER_ROW = 34


class Workspace(NamedTuple):
    """The arrays that a split works in. It leaves its two factors in `weights` and `basis`."""

    weights: np.ndarray
    basis: np.ndarray
    transposed: np.ndarray
    scales: np.ndarray
    work: np.ndarray
    real_work: np.ndarray
    pivots: np.ndarray


def new_workspace(max_entries: int, max_side: int, dtype: np.dtype) -> Workspace:
    """A workspace for matrices with up to so many entries, and so many rows or columns."""
    return Workspace(
        weights=np.empty(max_entries, dtype),
        basis=np.empty(max_entries, dtype),
        transposed=np.empty(max_entries, dtype),
        scales=np.empty(max_side, dtype),
        work=np.empty(_WORK_PER_ROW * (max_side + 1), dtype),
        real_work=np.empty(2 * max_side),
        pivots=np.empty(max_side, np.int32),
    )


@outlined
def split(
    space: Workspace,
    matrix: np.ndarray,
    rows: int,
    columns: int,
    max_rank: int,
    left: np.ndarray,
    right: np.ndarray,
    rightward: bool,
) -> tuple[int, float, float]:
    """Write matrix ≈ left·right. Return the rank and two shares of the squared norm: what was discarded, and roughly
    the smallest part that was kept in its place.

    If `rightward`, the columns of `left` are orthonormal, and otherwise the rows of `right`. Either factor may
    overwrite the matrix.
    """
    if rightward:
        _transpose(space.transposed, matrix, rows, columns)
        rank, discarded, least_kept = _project_rows(space, space.transposed, columns, rows, max_rank)
        _transpose(left, space.basis, rank, rows)
        _transpose(right, space.weights, columns, rank)
    else:
        rank, discarded, least_kept = _project_rows(space, matrix, rows, columns, max_rank)
        copy(left, space.weights, rows * rank)
        copy(right, space.basis, rank * columns)
    return rank, discarded, least_kept


@outlined
def _project_rows(
    space: Workspace, matrix: np.ndarray, rows: int, columns: int, max_rank: int
) -> tuple[int, float, float]:
    """Find an orthonormal `basis` for the rows, shaped (rank, columns), and their `weights`, shaped (rows, rank)."""
    basis = space.basis
    copy(basis, matrix, rows * columns)
    rank = min(rows, columns)
    total = left_over = least_kept = 0.0
    if max_rank == KEEP_ALL:
        factorise(basis, rows, columns, space.scales, space.work)
    else:
        total = squared_norm(matrix, rows * columns)
        factorise_with_pivots(basis, rows, columns, space.scales, space.work, space.real_work, space.pivots)
        while rank > 1 and squared_norm(basis[(rank - 1) * (columns + 1) :], 1) <= UNCOUNTED_SHARE * total:
            rank -= 1
        if rank > max_rank:
            rank = max_rank
            least_kept = squared_norm(basis[(rank - 1) * (columns + 1) :], 1) / total
            for row in range(rank, rows):
                left_over += squared_norm(basis[row * columns + rank :], min(row + 1, columns) - rank)
            _iterate_subspace(space, matrix, rows, columns, rank)

    form_orthonormal_rows(basis, rank, columns, space.scales, space.work)
    multiply(space.weights, matrix, PLAIN, basis, ADJOINT, rows, columns, rank)
    if left_over > _RESOLVED * total:
        left_over = max(total - squared_norm(space.weights, rows * rank), 0.0)
    return rank, left_over / total if left_over else 0.0, least_kept


@outlined
def _iterate_subspace(space: Workspace, matrix: np.ndarray, rows: int, columns: int, rank: int) -> None:
    """From the factorisation M = L·Q with pivots in `basis`, go to that of L†·M, with L cut to `rank` columns."""
    for row in range(rows):
        start = (element_at(space.pivots, row) - 1) * rank
        for column in range(rank):
            entry = element_at(space.basis, row * columns + column)
            store(space.weights, start + column, entry if column <= row else entry - entry)
    multiply(space.basis, space.weights, ADJOINT, matrix, PLAIN, rank, rows, columns)
    factorise(space.basis, rank, columns, space.scales, space.work)


@outlined
def copy(out: np.ndarray, source: np.ndarray, count: int) -> None:
    """Copy the first entries."""
    for index in range(count):
        store(out, index, element_at(source, index))


@outlined
def squared_norm(array: np.ndarray, count: int) -> float:
    """That of the first entries."""
    total = 0.0
    for index in range(count):
        entry = element_at(array, index)
        total += entry.real * entry.real + entry.imag * entry.imag
    return total


@outlined
def _transpose(out: np.ndarray, matrix: np.ndarray, rows: int, columns: int) -> None:
    for column in range(columns):
        for row in range(rows):
            store(out, column * rows + row, element_at(matrix, row * columns + column))
