"""A `qml.SparseHamiltonian` as a sum of Pauli words, straight from its stored entries.

A Pauli word is two bit masks: x marks its letters X and Y, and z its letters Z and Y. Its only entries are

    P[r, r ^ x] = (−i)^(number of Ys) · (−1)^(parity of r & z).

So the entries of a matrix whose row and column differ by x belong to the words with that x alone. Their
Walsh–Hadamard transform over the rows r gives the coefficient for every z at once. A Hamiltonian has no more distinct x
than it has terms, so the work grows with its terms times its rows, and not with the 4^wires words that exist.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Hashable, Iterator

import cachetools
import numpy as np
import pennylane as qml
import scipy.linalg
import scipy.sparse
from pennylane.pauli import PauliSentence, PauliWord

from noisegrad._util.blas import one_blas_thread
from noisegrad.circuit import checks
from noisegrad.errors import NoisegradError, TooLargeError

#: Each term becomes an output of a model. This is several times what a molecule on 20 wires has.
MAX_TERMS = 100_000
# Planning a term costs as much as planning some dozens of the entries of a dense matrix.
_ENTRIES_PER_TERM = 32
# A coefficient that is so much smaller than the largest entry is a rounded 0.
_ROUNDING = 2e-15
# The transform takes so many bits in one matrix product. More bits mean more arithmetic but fewer passes over memory.
_BITS_PER_PRODUCT = 4
_CACHED_MATRICES = 64

_LETTER_OF_BITS = {(1, 0): "X", (1, 1): "Y", (0, 1): "Z"}
_POWERS_OF_I = np.array([1, 1j, -1, -1j])


def _contents(obs: qml.SparseHamiltonian) -> Hashable:
    """A key that holds no large array, and that changes if the matrix is edited in place."""
    matrix = obs.sparse_matrix()
    digest = hashlib.sha256()
    for array in (matrix.indptr, matrix.indices, matrix.data):
        digest.update(np.ascontiguousarray(array).data)
    return obs.wires.labels, matrix.dtype, digest.digest()


@cachetools.cached(cachetools.LRUCache(_CACHED_MATRICES), key=_contents, lock=threading.Lock())
def pauli_sentence(obs: qml.SparseHamiltonian) -> PauliSentence | None:
    """The observable's Pauli words; or None if it has so many, on so few wires, that a dense matrix is cheaper."""
    matrix = obs.sparse_matrix()
    labels = obs.wires.labels
    largest_entry = abs(matrix.data).max(initial=0)
    if not np.isfinite(largest_entry):
        raise NoisegradError("The matrix of a SparseHamiltonian holds NaN or infinity.")

    terms: list[tuple[int, int, float]] = []
    for x, z_masks, coefficients in _coefficients(matrix, _ROUNDING * largest_entry):
        num_terms = len(terms) + len(z_masks)
        if len(labels) <= checks.MAX_DENSE_WIRES and num_terms > 4 ** len(labels) / _ENTRIES_PER_TERM:
            return None
        if num_terms > MAX_TERMS:
            raise TooLargeError(
                f"A SparseHamiltonian on more than {checks.MAX_DENSE_WIRES} wires is taken as a sum of Pauli words, "
                f"and this one has more than {MAX_TERMS:,}. Measure a diagonal matrix as qml.probs times its "
                "diagonal, and write any other as a sum of observables on fewer wires."
            )
        if (abs(coefficients.imag) > checks.TOLERANCE * largest_entry).any():
            raise NoisegradError("The matrix of a SparseHamiltonian is not Hermitian.")
        terms += [(x, z, value) for z, value in zip(z_masks.tolist(), coefficients.real.tolist())]
    return PauliSentence({_word(x, z, labels): value for x, z, value in terms})


def _coefficients(
    matrix: scipy.sparse.csr_matrix, cutoff: float
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each x that occurs, with the z and the complex coefficient of each of its words that exceeds the cutoff."""
    size = matrix.shape[0]
    rows = np.repeat(np.arange(size, dtype=matrix.indices.dtype), np.diff(matrix.indptr))
    has_imaginary_part = np.iscomplexobj(matrix.data) and matrix.data.imag.any()
    entries = (
        matrix.data.astype(complex, copy=False) if has_imaginary_part else matrix.data.real.astype(float)
    )
    # Column x of this matrix holds the entries [r, r ^ x] of the given one.
    by_x = scipy.sparse.csr_matrix((entries, rows ^ matrix.indices, matrix.indptr), matrix.shape).tocsc()
    for x in np.flatnonzero(np.diff(by_x.indptr)).tolist():
        column = by_x[:, x : x + 1]
        if abs(column.data).sum() <= cutoff * size:  # what rounding left of entries that cancel
            continue
        with one_blas_thread():
            sums = _walsh_hadamard(column.toarray().ravel())
        z_masks = np.flatnonzero(abs(sums) > cutoff * size)
        num_ys = sum(z_masks >> bit & 1 for bit in range(x.bit_length()) if x >> bit & 1)
        yield x, z_masks, _POWERS_OF_I[num_ys % 4] * sums[z_masks] / size


def _walsh_hadamard(vector: np.ndarray) -> np.ndarray:
    """The sum over r of (−1)^(parity of r & z) · vector[r], for each z."""
    bits_left = len(vector).bit_length() - 1
    while bits_left:
        bits = min(bits_left, _BITS_PER_PRODUCT)
        # This transforms the highest bits of the index and makes them the lowest, so all end where they began.
        vector = vector.reshape(2**bits, -1).T @ scipy.linalg.hadamard(2**bits, vector.dtype)
        bits_left -= bits
    return vector.ravel()


def _word(x: int, z: int, labels: tuple) -> PauliWord:
    """The word for two masks, whose highest bits belong to the first label."""
    letters = {}
    for bit, label in zip(reversed(range(len(labels))), labels):
        if (x | z) >> bit & 1:
            letters[label] = _LETTER_OF_BITS[x >> bit & 1, z >> bit & 1]
    return PauliWord(letters)
