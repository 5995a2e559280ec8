"""Matrix products and QR factorisations for kernels, from the BLAS and LAPACK that come with SciPy.

Numba's own `np.linalg` allocates, takes long to compile, and has no QR with pivots. Here a matrix is the start of a
flat array, stored row by row, with real or complex entries. LAPACK stores columns, and so sees its transpose.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import get_cython_function_address, intrinsic

from noisegrad.engine.runtime.jit import outlined
from noisegrad.engine.runtime.llvm import BYTE

# How a factor enters a product, as the letters that BLAS takes.
PLAIN = ord("N")
ADJOINT = ord("C")


def _routine(library: str, real_name: str, complex_name: str, complex_only: int | None = None) -> Any:
    """An intrinsic that calls a Fortran routine with a tuple of arguments, each by reference.

    Its first argument is an array, whose type chooses the real or the complex routine. A float in the tuple takes
    that type. The argument at the index `complex_only` is left out for the real routine.
    """
    for name in (real_name, complex_name):
        address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
        binding.add_symbol(
            f"noisegrad_{name}", address
        )  # by name, so that cached kernels find it in any process

    @intrinsic
    def routine(_: Any, like: Any, arguments: Any) -> Any:
        is_complex = isinstance(like.dtype, types.Complex)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = cgutils.unpack_tuple(builder, args[1])
            pointers = [
                _reference(context, builder, value, kind, like.dtype)
                for index, (value, kind) in enumerate(zip(values, arguments))
                if is_complex or index != complex_only
            ]
            function_type = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
            symbol = f"noisegrad_{complex_name if is_complex else real_name}"
            builder.call(cgutils.get_or_insert_function(builder.module, function_type, symbol), pointers)

        return types.void(like, arguments), generate

    return routine


def _reference(context: Any, builder: Any, value: Any, kind: Any, number_type: Any) -> Any:
    """A pointer to an array's entries, or to a copy of a number in the type that Fortran expects."""
    if isinstance(kind, types.Array):
        pointer = context.make_array(kind)(context, builder, value).data
    else:
        if isinstance(kind, types.Float):
            value = context.cast(builder, value, kind, number_type)
        elif kind != types.uint8:  # that is a letter
            value = context.cast(builder, value, kind, types.int32)
        pointer = cgutils.alloca_once_value(builder, value)
    return builder.bitcast(pointer, BYTE.as_pointer())


_gemm = _routine("blas", "dgemm", "zgemm")
_geqrf = _routine("lapack", "dgeqrf", "zgeqrf")
_geqp3 = _routine("lapack", "dgeqp3", "zgeqp3", complex_only=8)
_ungqr = _routine("lapack", "dorgqr", "zungqr")


@outlined
def multiply(
    out: np.ndarray,
    a: np.ndarray,
    a_form: int,
    b: np.ndarray,
    b_form: int,
    rows: int,
    inner: int,
    columns: int,
) -> None:
    """out = a·b, where the factors are (rows, inner) and (inner, columns) once they are in their given forms."""
    a_stride = inner if a_form == PLAIN else rows
    b_stride = columns if b_form == PLAIN else inner
    a_letter = np.uint8(a_form)
    b_letter = np.uint8(b_form)
    _gemm(out, (b_letter, a_letter, columns, rows, inner, 1.0, b, b_stride, a, a_stride, 0.0, out, columns))


@outlined
def factorise(matrix: np.ndarray, rows: int, columns: int, scales: np.ndarray, work: np.ndarray) -> None:
    """Write the matrix as L·Q in place: L on and below the diagonal, and Q as reflections above it and in `scales`."""
    _geqrf(matrix, (columns, rows, matrix, columns, scales, work, len(work), 0))


@outlined
def factorise_with_pivots(
    matrix: np.ndarray,
    rows: int,
    columns: int,
    scales: np.ndarray,
    work: np.ndarray,
    real_work: np.ndarray,
    pivots: np.ndarray,
) -> None:
    """As `factorise`, but take the row with the largest remainder first. `pivots` gets their numbers, from 1."""
    for row in range(rows):
        pivots[row] = 0
    _geqp3(matrix, (columns, rows, matrix, columns, pivots, scales, work, len(work), real_work, 0))


@outlined
def form_orthonormal_rows(
    matrix: np.ndarray, rows: int, columns: int, scales: np.ndarray, work: np.ndarray
) -> None:
    """Replace the first rows of a factorised matrix by those of Q."""
    _ungqr(matrix, (columns, rows, rows, matrix, columns, scales, work, len(work), 0))
