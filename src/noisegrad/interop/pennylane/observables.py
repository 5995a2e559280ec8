"""PennyLane observables as sums of products, with the coefficients kept apart from the structure.

The structure is hashable and goes into a model's key. The coefficients may be traced by a framework, so they are
applied to the model's outputs afterwards.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import pennylane as qml
from pennylane.operation import Operator

from noisegrad.circuit import Hermitian, Observable, Pauli, Projector, Term, checks, paulis
from noisegrad.errors import NoisegradError
from noisegrad.interop.pennylane import sparse

#: Wire labels, and what acts on them: "X", "Y" or "Z", bits to project on such as "01", or a matrix's bytes.
Factor: TypeAlias = tuple[tuple[Any, ...], str | bytes]
#: Factors on different wires. The empty product is the identity.
Product: TypeAlias = tuple[Factor, ...]
#: A sum, as a coefficient and a product for each term.
Terms: TypeAlias = list[tuple[Any, Product]]

_LETTERS = {qml.X: "X", qml.Y: "Y", qml.Z: "Z"}
_MAX_TRACED_WIRES = 5  # A traced matrix takes an output for each of its 4^wires Pauli strings.
# So many wires of a matrix turn into Paulis in one product, by a matrix of 16^wires numbers.
_WIRES_PER_PRODUCT = 3
_FEW_TERMS = 16  # whose square is quick to work out pair by pair, on any number of wires


def terms(obs: Operator, bridge: ModuleType, squared: bool = False) -> Terms:
    """An observable, or its square, as coefficients and products. Only coefficients can be traced values."""
    if type(obs) in _LETTERS:
        return _pauli_word([obs], squared)
    if isinstance(obs, qml.Identity):
        return [(1.0, ())]
    if isinstance(obs, qml.ops.SProd):
        scale = obs.scalar**2 if squared else obs.scalar
        return [(scale * coefficient, product) for coefficient, product in terms(obs.base, bridge, squared)]
    if isinstance(obs, qml.ops.Sum) and not squared:
        return [term for operand in obs.operands for term in terms(operand, bridge)]
    if isinstance(obs, qml.ops.Prod) and len(obs.wires) == sum(len(factor.wires) for factor in obs.operands):
        return _tensor_product(obs.operands, bridge, squared)
    if isinstance(obs, qml.Projector) and len(obs.data[0]) == len(obs.wires):
        return _basis_projector(obs, bridge)
    sentence = _pauli_sentence(obs)
    if sentence is None or (squared and _squares_faster_as_matrix(obs, len(sentence), bridge)):
        return matrix_terms(obs, bridge, squared)
    if squared:
        sentence = sentence @ sentence
    return [(coefficient, _pauli_product(word.items())) for word, coefficient in sentence.items()]


def _pauli_product(letters: Iterable[tuple[Any, str]]) -> Product:
    """The product for pairs of a wire label and a Pauli letter."""
    return tuple(((label,), letter) for label, letter in letters if letter != "I")


def _pauli_word(factors: Sequence[Operator], squared: bool) -> Terms:
    if squared:
        return [(1.0, ())]
    return [(1.0, tuple([(factor.wires.labels, _LETTERS[type(factor)]) for factor in factors]))]


def _tensor_product(factors: Sequence[Operator], bridge: ModuleType, squared: bool) -> Terms:
    """Factors on different wires, multiplied out."""
    if _LETTERS.keys() >= set(map(type, factors)):  # a shortcut, since a molecule has thousands of these
        return _pauli_word(factors, squared)
    expanded = []
    for choice in itertools.product(*(terms(factor, bridge, squared) for factor in factors)):
        coefficients, products = zip(*choice)
        expanded.append((math.prod(coefficients), sum(products, ())))
    return expanded


def _basis_projector(obs: Operator, bridge: ModuleType) -> Terms:
    """One term; or, if the bits are traced, a term for every bit string, with coefficient 1 for the right one."""
    bits = obs.data[0]

    def projector(word: Iterable[Any]) -> Product:
        return ((obs.wires.labels, "".join(str(int(bit)) for bit in word)),)

    if not bridge.is_traced(bits):
        return [(1.0, projector(bits))]
    checks.count("The number of wires of a Projector on traced bits", len(bits), high=checks.MAX_DENSE_WIRES)
    words = itertools.product((0, 1), repeat=len(bits))
    return [((bits == np.array(word)).all() * 1.0, projector(word)) for word in words]


def _pauli_sentence(obs: Operator) -> Any:
    """The observable as PennyLane's sum of Pauli words, or None if it is better taken as a matrix."""
    if isinstance(obs, qml.SparseHamiltonian):
        return sparse.pauli_sentence(obs)
    return obs.pauli_rep


def _squares_faster_as_matrix(obs: Operator, num_terms: int, bridge: ModuleType) -> bool:
    """Squaring term by term takes a step in Python for each pair, and a matrix has 4^wires entries."""
    num_wires = len(obs.wires)
    if num_wires > checks.MAX_DENSE_WIRES or num_terms <= max(_FEW_TERMS, 2**num_wires / 8):
        return False
    return not any(map(bridge.is_traced, obs.data))


def matrix_terms(obs: Operator, bridge: ModuleType, squared: bool, as_paulis: bool = False) -> Terms:
    """One factor that holds the matrix; or, if it is traced or with `as_paulis`, a term for each Pauli string."""
    labels = obs.wires.labels
    size = 2 ** len(labels)
    checks.count(f"The number of wires of {obs.name} as a matrix", len(labels), high=checks.MAX_DENSE_WIRES)
    matrix = _matrix(obs)
    if squared:
        matrix = matrix @ matrix

    if bridge.is_traced(matrix) or (as_paulis and np.shape(matrix) == (size, size)):
        checks.count(f"The number of wires of a trainable {obs.name}", len(labels), high=_MAX_TRACED_WIRES)
        coefficients = pauli_traces(matrix, bridge) / size
        words = itertools.product(paulis.LETTERS, repeat=len(labels))
        return [
            (coefficient, _pauli_product(zip(labels, word))) for coefficient, word in zip(coefficients, words)
        ]

    matrix = np.asarray(qml.math.to_numpy(matrix), complex)
    if isinstance(obs, qml.ops.Prod):  # Of factors that do not commute, PennyLane keeps the real part.
        matrix = (matrix + matrix.conj().T) / 2
    return [(1.0, ((labels, matrix.tobytes()),))]


def _matrix(obs: Operator) -> Any:
    if isinstance(obs, qml.SparseHamiltonian):
        return obs.sparse_matrix().toarray()
    if isinstance(obs, qml.Hermitian):
        return obs.data[0]
    return qml.matrix(obs, wire_order=obs.wires)


def pauli_traces(matrix: Any, bridge: ModuleType) -> Any:
    """tr(P·matrix) for each Pauli string P: shape (..., 2^wires, 2^wires) becomes (..., 4^wires)."""
    *batch, size, _ = matrix.shape
    table = bridge.array(matrix, complex_valued=True)
    remaining = size
    while remaining > 1:
        # The first few remaining bits of the row and of the column turn into Paulis, which go to the end.
        side = min(remaining, 2**_WIRES_PER_PRODUCT)
        remaining //= side
        table = qml.math.reshape(table, (math.prod(batch), side, remaining, side, remaining, -1))
        table = qml.math.reshape(qml.math.transpose(table, (0, 2, 4, 5, 1, 3)), (-1, side * side))
        table = table @ bridge.array(paulis.columns(side).conj(), complex_valued=True)
    return qml.math.real(qml.math.reshape(table, (*batch, size * size)))


def constant_terms(summands: Terms, bridge: ModuleType) -> tuple[tuple[float, Product], ...]:
    """The terms with real numbers for coefficients, so that they can be part of a model and of its key."""
    if any(bridge.is_traced(coefficient) for coefficient, _ in summands):
        raise NoisegradError(
            "With `method` or `tolerance`, an observable's coefficients must be constants, since its error "
            "depends on them. Measure its terms one by one, and weigh them outside the QNode."
        )
    return tuple((complex(qml.math.to_numpy(coefficient)).real, product) for coefficient, product in summands)


def observable(summands: Iterable[tuple[float, Product]], wire_of: Mapping[Any, int]) -> Observable:
    """Our observable for constant terms, given the wire of each label."""

    @functools.cache  # A molecule has thousands of terms, but only a few factors on each wire.
    def convert(factor: Factor) -> tuple[Any, ...]:
        (term,) = _factor(factor, wire_of).terms
        return term.factors

    converted: list[Term] = []
    for coefficient, product in summands:
        factors = tuple(itertools.chain.from_iterable(map(convert, product)))
        converted += (coefficient * Observable([Term(1.0, factors)])).terms
    return Observable(converted)


def _factor(factor: Factor, wire_of: Mapping[Any, int]) -> Observable:
    """Our observable for a factor. It has one term, whose coefficient is 1."""
    labels, content = factor
    wires = [wire_of[label] for label in labels]
    if isinstance(content, str):
        return Pauli(content, wires) if content in "XYZ" else Projector(content, wires)
    entries = np.frombuffer(content, complex)
    if entries.size != 4 ** len(wires):
        raise NoisegradError(f"The matrix of an observable does not fit its wires, {list(labels)}.")
    return Hermitian(entries.reshape(2 ** len(wires), -1), wires)
