"""Turn a circuit into blocks: symbolic Pauli transfer matrices, with neighbours on the same wires fused.

The state of k wires is its 4ᵏ Pauli expectations, in the order I, X, Y, Z with the first wire most significant. An
operation's transfer matrix is a sum of constant matrices (its kind's `basis`), each times a *feature* of its
parameters, such as cos θ. Measurement and feedback arrive here as channels on further wires, one for each bit.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from noisegrad.circuit import FIRST_BIT, PROJECTIONS, Expression, Kind, Operation, deferred
from noisegrad.engine.backends.density import amplitudes
from noisegrad.engine.backends.density.tape import TensorTape
from noisegrad.engine.backends.density.tensors import Symbolic
from noisegrad.engine.frontend.expressions.tape import Check, Entry, limit_checks

# The labels of legs within this module.
_OUT, _MIDDLE, _IN, _FEATURE = range(4)

#: The Pauli expectations of |0⟩.
_ZERO_STATE = Symbolic.constant({}, [1, 0, 0, 1])

#: A moment at which outputs are read. Its parameter is the mark of a snapshot, or `_END`.
_STOP = Kind("stop", "barrier", num_wires=1)
_END = -1


class Block(NamedTuple):
    """A transfer matrix on k wires, with 4ᵏ rows, stored row by row.

    The first block on a wire is its initial state, and has only one column.
    """

    wires: tuple[int, ...]
    matrix: Symbolic
    postselects: bool = False

    @property
    def is_state(self) -> bool:
        return self.matrix.size == 4 ** len(self.wires)


class Lowered(NamedTuple):
    """A circuit's blocks in time order, and the checks that they need.

    Attributes:
        stops: How many blocks come before each snapshot, by its mark. No block fuses across one.
        first_readout: With snapshots, the blocks from this one on are the readout errors.
    """

    blocks: list[Block]
    checks: list[Check]
    stops: dict[int, int]
    first_readout: int


def lower(
    tape: TensorTape,
    operations: Sequence[Operation],
    num_wires: int,
    read: Iterable[int] = (),
    snapshots: Collection[int] = (),
) -> Lowered:
    """Turn operations into blocks, and find the places of the `snapshots` with these marks.

    A block starts every wire, and every bit that an operation uses or that is among the wires `read`.
    """
    checks = limit_checks(tape, operations)
    steps = deferred(_with_stops(operations, snapshots) if snapshots else operations)
    # The symbolic features come first, so that the tape can gather their sines and roots into a few instructions.
    symbolic_features = [_features(tape, op) if _has_symbols(op) else None for op in steps]

    lowering = _Lowering(tape, checks)
    prepared = {wire for op in steps if op.kind.is_preparation for wire in op.wires}
    used = {wire for op in steps for wire in op.wires}.union(read)
    bits = sorted(wire for wire in used if wire >= FIRST_BIT)
    for wire in (*range(num_wires), *bits):
        if wire not in prepared:
            lowering.append(Block((wire,), _ZERO_STATE))
    for op, features in zip(steps, symbolic_features):
        lowering.add(op, features)
    first_readout = lowering.stops.pop(_END, len(lowering.blocks))
    return Lowered(lowering.blocks, checks, lowering.stops, first_readout)


def _with_stops(operations: Sequence[Operation], marks: Collection[int]) -> list[Operation]:
    """Markers expand to nothing, so a stop replaces each that is read. One more precedes the readout error."""
    replaced = [
        Operation(_STOP, (op.kind.data,), ()) if op.kind.is_snapshot and op.kind.data in marks else op
        for op in operations
    ]
    return [*replaced, Operation(_STOP, (_END,), ())]


def _has_symbols(op: Operation) -> bool:
    return any(isinstance(parameter, Expression) for parameter in op.parameters)


def _features(tape: TensorTape, op: Operation) -> list[Entry]:
    values = op.parameters if op.kind.is_preparation else op.kind.features(*op.parameters)
    return [tape.value(value) for value in values]


class _Lowering:
    """The list of blocks as it grows."""

    def __init__(self, tape: TensorTape, checks: list[Check]) -> None:
        self.blocks: list[Block] = []
        self.stops: dict[Any, int] = {}
        self._tape = tape
        self._checks = checks
        self._last_block: dict[int, int] = {}  # on each wire
        self._bases: dict[Kind, Symbolic] = {}
        self._constant_matrices: dict[tuple, Symbolic] = {}
        self._spare_wires = itertools.count(-1, -1)

    def append(self, block: Block) -> None:
        for wire in block.wires:
            self._last_block[wire] = len(self.blocks)
        self.blocks.append(block)

    def add(self, op: Operation, features: list[Entry] | None) -> None:
        """Add an operation. `features` is None if all its parameters are numbers."""
        if op.kind is _STOP:
            self.stops[op.parameters[0]] = len(self.blocks)
            self._last_block.clear()
            return
        if op.kind.takes_amplitudes:
            parts = features or _features(self._tape, op)
            pieces = amplitudes.pure_state(self._tape, op, parts, self._spare_wires, self._checks)
            for wires, matrix in pieces:
                self.append(Block(wires, matrix))
            return
        matrix = self._constant_matrix(op) if features is None else self._matrix(op, features)
        block = Block(op.wires, matrix, op.kind in PROJECTIONS)
        number = self._last_block.get(op.wires[0])
        if number is not None and self._can_fuse(number, block):
            self.blocks[number] = self._fused(self.blocks[number], block)
        else:
            self.append(block)

    def _constant_matrix(self, op: Operation) -> Symbolic:
        key = op.kind, op.parameters, len(op.wires)
        matrix = self._constant_matrices.get(key)
        if matrix is None:
            matrix = self._constant_matrices[key] = self._matrix(op, _features(self._tape, op))
        return matrix

    def _matrix(self, op: Operation, features: list[Entry]) -> Symbolic:
        vector = self._tape.tensor({_FEATURE: len(features)}, features)
        if op.kind.takes_density:  # its parameters are the Pauli expectations themselves
            return vector
        if op.kind not in self._bases:
            legs = {_FEATURE: len(features), _OUT: op.kind.basis[0].size}
            self._bases[op.kind] = Symbolic.constant(legs, op.kind.basis)
        return self._tape.contract(vector, self._bases[op.kind])

    def _can_fuse(self, number: int, later: Block) -> bool:
        earlier = self.blocks[number]
        if earlier.wires != later.wires or earlier.postselects or later.postselects:
            return False
        if any(self._last_block[wire] != number for wire in later.wires):
            return False
        # What depends on inputs stays apart from what does not, which is then computed once for a whole batch.
        return earlier.matrix.varies == later.matrix.varies or (
            earlier.is_state and earlier.matrix.is_constant
        )

    def _fused(self, earlier: Block, later: Block) -> Block:
        rows = 4 ** len(later.wires)
        product = self._tape.contract(
            later.matrix.relabel({_OUT: rows, _MIDDLE: rows}),
            earlier.matrix.relabel({_MIDDLE: rows, _IN: earlier.matrix.size // rows}),
        )
        return Block(later.wires, product)
