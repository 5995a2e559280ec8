"""The structure of a tape as hashable steps, and the functions that build a circuit from them.

A step is a tuple `(build, wire labels, *details)`, and `build(builder, labels, *details)` adds it to a circuit.
It is a plain tuple because one is made for each operation in each call of the device.

A value that may change from call to call is not in the step. The step takes a symbol for it from the builder: a
weight if the whole batch shares the value, and an input if it has a batch axis.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from noisegrad._util.blas import one_blas_thread
from noisegrad.circuit import (
    FIRST_BIT,
    Circuit,
    Condition,
    Kind,
    NoiseModel,
    Operation,
    checks,
    paulis,
    states,
)
from noisegrad.errors import NoisegradError
from noisegrad.interop.pennylane import mid_circuit
from noisegrad.interop.pennylane.operations import convert

#: The widest transfer matrix of symbols that is one operation. Its basis holds 256^wires numbers.
MAX_TRANSFER_WIRES = 2

# In a circuit of up to `_SMALL_CIRCUIT_WIRES`, a unitary on up to `_MAX_UNITARY_WIRES` costs less as one channel on
# the density matrix than as the gates of its decomposition.
_SMALL_CIRCUIT_WIRES = 8
_MAX_UNITARY_WIRES = 4
_CACHED_CHANNELS = 16  # One on 5 wires takes 8 MB.
_ROUNDING = 1e-12
_TRACE_TOLERANCE = 1e-3  # It admits matrices that were typed to three decimals.

# Sums a wire against its partner, Pauli by Pauli, and leaves the result in the identity's place.
_JOIN = Kind("join", "channel", basis=np.outer(np.eye(16)[0], np.eye(4))[None])
# The same against a transposed matrix, in which Y has the other sign.
_JOIN_TRANSPOSED = Kind("join", "channel", basis=np.outer(np.eye(16)[0], np.diag([1, 1, -1, 1]))[None])


class SymbolCount(NamedTuple):
    """How many weights, or inputs, a circuit takes. The scalars come first, and then the entries of vectors."""

    scalars: int
    vector_entries: int


class VectorSlot(NamedTuple):
    """Stands in a step for a vector that arrives at run time."""

    batched: bool
    size: int


class CircuitBuilder:
    """A circuit under construction, which hands out its symbols in the order of the recorded values.

    Attributes:
        wire_of: The wire or bit on which each label now lies. Some steps move a label to a new wire.
        readout_errors: The probability of a flip, for each wire that has a mid-circuit measurement.
        noise: The device's noise model, which the step `apply_noise` applies.
    """

    def __init__(
        self, labels: Sequence[Any], weights: SymbolCount, inputs: SymbolCount, noise: NoiseModel | None
    ) -> None:
        self.noise = noise
        self.circuit = Circuit(len(labels) or 1)
        self.wire_of = {label: wire for wire, label in enumerate(labels)}
        self.readout_errors: dict[int, float] = {}
        weight_symbols = self.circuit.weights(sum(weights))
        input_symbols = self.circuit.inputs(sum(inputs))
        # Both are indexed by whether the value is batched.
        self._scalars = (iter(weight_symbols[: weights.scalars]), iter(input_symbols[: inputs.scalars]))
        self._entries = (iter(weight_symbols[weights.scalars :]), iter(input_symbols[inputs.scalars :]))

    def next_scalar(self, batched: int) -> Any:
        return next(self._scalars[batched])

    def next_vector(self, slot: VectorSlot) -> tuple[Any, ...]:
        return tuple(itertools.islice(self._entries[slot.batched], slot.size))

    def wires(self, labels: Iterable[Any]) -> tuple[int, ...]:
        return tuple(self.wire_of[label] for label in labels)

    def new_wires(self, count: int) -> tuple[int, ...]:
        if self.noise is not None:
            raise NoisegradError(
                "Under a noise model, QubitDensityMatrix must come first on its wires, and a trainable channel may "
                f"have at most {MAX_TRANSFER_WIRES} wires."
            )
        first = self.circuit.num_wires
        self.circuit.num_wires += count
        return tuple(range(first, first + count))

    def add(self, operations: Iterable[Operation]) -> None:
        """Append operations whose wires are labels."""
        for op in operations:
            self.circuit.append(op._replace(wires=self.wires(op.wires)))


def constant_operator(
    builder: CircuitBuilder, labels: tuple, operator_class: type, keywords: tuple, *values: float
) -> None:
    """An operator of PennyLane's, with constant parameters."""
    builder.add(convert(_operator(labels, operator_class, keywords, values)))


def inverse_gate(builder: CircuitBuilder, labels: tuple, operator_class: type) -> None:
    """The inverse of a gate of PennyLane's that has no parameters."""
    builder.add(convert(qml.adjoint(operator_class(wires=labels))))


def variable_operator(
    builder: CircuitBuilder, labels: tuple, operator_class: type, keywords: tuple, *batched: int
) -> None:
    """An operator of PennyLane's, with a symbol for each parameter. `batched` has a 0 or a 1 for each."""
    op = _operator(labels, operator_class, keywords, [0.0] * len(batched))
    if batched:  # They are set afterwards, since some constructors compare their parameters with numbers.
        op.data = tuple(map(builder.next_scalar, batched))
    builder.add(convert(op))


def _operator(labels: tuple, operator_class: type, keywords: tuple, values: Sequence[float]) -> Any:
    options = dict(keywords)
    if operator_class is qml.PauliError:  # Its word comes before its parameter.
        return qml.PauliError(options["operators"], *values, wires=labels)
    return operator_class(*values, wires=labels, **options)


def measurement(
    builder: CircuitBuilder, labels: tuple, reset: bool, postselect: int | None, readout_error: float
) -> None:
    """A mid-circuit measurement, whose bit flips with the probability `readout_error`."""
    (wire,) = builder.wires(labels)
    bit = builder.circuit.num_bits
    builder.wire_of[mid_circuit.BitLabel(bit)] = FIRST_BIT + bit
    if readout_error:
        builder.readout_errors[wire] = readout_error
    mid_circuit.measure(builder.circuit, wire, reset, postselect)


def conditional(
    builder: CircuitBuilder, labels: tuple, condition: Condition, build: Callable[..., None], *details: Any
) -> None:
    """Another step, which acts where the condition holds."""
    with builder.circuit.when(condition):
        build(builder, labels, *details)


def barrier(builder: CircuitBuilder, labels: tuple) -> None:
    """A barrier, which also ends a layer. Without labels it spans all wires."""
    builder.circuit.barrier(builder.wires(labels) or None).end_layer()


def apply_noise(builder: CircuitBuilder, labels: tuple) -> None:
    """Put the device's noise on the circuit so far. Later steps, which change the basis, get none."""
    assert builder.noise is not None
    # A batch of angles is an input here, but its gate must get the same noise as it does for a single angle.
    circuit = builder.circuit.replace(op._replace(encoding=False) for op in builder.circuit.operations)
    builder.circuit = builder.noise.apply(circuit)


def refuse_readout_error(builder: CircuitBuilder, labels: tuple) -> None:
    """Readout error is defined on Paulis, so flipped bits in any other basis would contradict exact results."""
    wires = builder.wires(labels)
    if any(op.kind.is_readout and op.wires[0] in wires for op in builder.circuit.operations):
        raise NoisegradError(
            "Under a noise model with readout error, outcomes are read in the bases X, Y and Z only. Write the "
            "observable as a sum of Paulis, with qml.pauli_decompose, or put the change of basis in the circuit."
        )


def check_trace_preserving(kraus: np.ndarray, labels: tuple) -> float:
    """How far Kraus operators, of shape (count, size, size), are from keeping the trace. Far ones are refused."""
    stacked = kraus.reshape(-1, kraus.shape[-1])
    deviation = abs(stacked.conj().T @ stacked - np.eye(stacked.shape[1])).max()
    if not deviation < _TRACE_TOLERANCE:
        raise NoisegradError(
            f"The matrix on wires {list(labels)} is not unitary: U†U differs from the identity by {deviation:.3g}."
        )
    return deviation


def constant_map(builder: CircuitBuilder, labels: tuple, matrices: bytes) -> None:
    """A unitary or a stack of Kraus operators."""
    size = 2 ** len(labels)
    kraus = np.frombuffer(matrices, complex).reshape(-1, size, size)
    is_exact = check_trace_preserving(kraus, labels) < _ROUNDING
    is_one_gate = is_exact and len(labels) <= checks.MAX_CHANNEL_WIRES
    channel_is_cheap = len(labels) <= _MAX_UNITARY_WIRES and builder.circuit.num_wires <= _SMALL_CIRCUIT_WIRES
    # A noise model must see a unitary as gates.
    if len(kraus) > 1 or (channel_is_cheap and not is_one_gate and builder.noise is None):
        builder.add([Operation(_constant_channel(matrices, size), (), labels)])
    else:  # As gates it allows a state vector.
        unitary = kraus[0] if is_exact else _nearest_unitary(kraus[0])
        builder.add(convert(qml.QubitUnitary(unitary, labels)))


@functools.lru_cache(_CACHED_CHANNELS)
def _constant_channel(matrices: bytes, size: int) -> Kind:
    """A time series repeats one matrix in every step, and a planner works on each kind only once."""
    kraus = np.frombuffer(matrices, complex).reshape(-1, size, size)
    with one_blas_thread():
        return Kind("kraus", "channel", basis=paulis.transfer(kraus)[None])


def _nearest_unitary(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


@functools.cache
def _transfer_kind(num_wires: int) -> Kind:
    """The channel whose parameters are the entries of its Pauli transfer matrix."""
    size = 4**num_wires
    basis = np.eye(size * size).reshape(-1, size, size)
    return Kind("transfer", "channel", ("entry",) * len(basis), basis, lambda *entries: entries)


def variable_map(builder: CircuitBuilder, labels: tuple, slot: VectorSlot) -> None:
    """A Pauli transfer matrix whose every entry is a symbol."""
    entries = builder.next_vector(slot)
    num_wires = len(labels)
    if num_wires <= MAX_TRANSFER_WIRES:
        builder.add([Operation(_transfer_kind(num_wires), entries, labels)])
        return
    # The matrix starts new wires instead, as a state would: some for its rows and some for its columns. Joining the
    # columns to the old wires multiplies the state by the matrix, and leaves the product on the rows.
    rows = builder.new_wires(num_wires)
    columns = builder.new_wires(num_wires)
    builder.circuit.append(Operation(states.preparation("density", 2 * num_wires), entries, rows + columns))
    for pair in zip(builder.wires(labels), columns):
        builder.circuit.append(Operation(_JOIN, (), pair))
    builder.wire_of.update(zip(labels, rows))


def variable_unitary(builder: CircuitBuilder, labels: tuple, slot: VectorSlot) -> None:
    """A unitary U whose entries are symbols, the real and perhaps imaginary parts. Its transfer matrix has many more.

    The entries of U, taken as amplitudes, are its Choi state. That state's expectation of P ⊗ Qᵀ is the entry (P, Q)
    of the transfer matrix, so it is joined to the old wires as in `variable_map`.
    """
    entries = builder.next_vector(slot)
    rows = builder.new_wires(len(labels))
    columns = builder.new_wires(len(labels))
    size = 4 ** len(labels)
    builder.circuit.prepare(entries[:size], rows + columns, imaginary=entries[size:] or None)
    for pair in zip(builder.wires(labels), columns):
        builder.circuit.append(Operation(_JOIN_TRANSPOSED, (), pair))
    builder.wire_of.update(zip(labels, rows))


def pure_state(builder: CircuitBuilder, labels: tuple, source: bytes | VectorSlot) -> None:
    """A pure state of untouched wires, from constants or from symbols for the real and perhaps imaginary parts."""
    wires = builder.wires(labels)
    if isinstance(source, bytes):
        builder.circuit.prepare(np.frombuffer(source, complex), wires)
        return
    parts = builder.next_vector(source)
    size = 2 ** len(labels)
    builder.circuit.prepare(parts[:size], wires, imaginary=parts[size:] or None)


def mixed_state(builder: CircuitBuilder, labels: tuple, source: bytes | VectorSlot) -> None:
    """A mixed state. It replaces whatever its wires held, so a label that is in use moves to a new wire."""
    used_wires = {wire for op in builder.circuit.operations for wire in op.wires}
    for label in labels:
        if builder.wire_of[label] in used_wires:
            (builder.wire_of[label],) = builder.new_wires(1)
    if isinstance(source, bytes):
        matrix = np.frombuffer(source, complex).reshape(2 ** len(labels), -1)
        builder.circuit.prepare_density(matrix, builder.wires(labels))
    else:
        kind = states.preparation("density", len(labels))
        builder.add([Operation(kind, builder.next_vector(source), labels)])
