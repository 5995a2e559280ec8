"""A pure initial state |ψ⟩⟨ψ| / ⟨ψ|ψ⟩ from its amplitudes.

A narrow state becomes one table of Pauli expectations. A wide one stays in pieces, the ket and the bra apart.
Tensors are real, so a complex number has a *part* leg: index 0 is its real part and index 1 its imaginary part.
Amplitudes come with all the real parts first.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from noisegrad.circuit import Limit, Operation, paulis
from noisegrad.engine.backends.density.tape import TensorTape
from noisegrad.engine.backends.density.tensors import Symbolic, offsets, strides
from noisegrad.engine.frontend.expressions.tape import ONE, Check, Entry

#: The widest tables. One of symbols takes some 40 terms of the tape for each of its 4ᵏ entries. On a batch of a noisy
#: classifier, pieces are about twice as fast on 5 wires and 3 to 60 times on 8, but they take longer to plan.
_MAX_SYMBOLIC_WIRES = 4
_MAX_CONSTANT_WIRES = 10

_NONZERO_NORM = Limit("the amplitudes' squared norm", 0.0, 1e-300, np.inf)

#: The wires of a block, and its matrix.
Piece = tuple[tuple[int, ...], Symbolic]


def pure_state(
    tape: TensorTape,
    op: Operation,
    parts: list[Entry],
    spare_wires: Iterator[int],
    checks: list[Check],
) -> list[Piece]:
    """The blocks that start the wires of `op` in the state with these parts. This may add to `checks`."""
    bra = tape.tensor({0: len(parts)}, _moderated(tape, parts))
    squared_norm = tape.dot(bra, bra)
    if squared_norm.node == ONE:
        inverse = Entry(1 / squared_norm.scale)
    else:
        inverse = tape.function("reciprocal", squared_norm)
        checks.append(Check(op.kind.name, _NONZERO_NORM, tape.node(squared_norm)))
    ket = tape.contract(bra, tape.scalar(inverse))
    if fits_a_table(bra, len(op.wires)):
        return [(op.wires, _table(tape, ket, bra, len(op.wires)))]
    return list(_pieces(ket, bra, op.wires, spare_wires))


def fits_a_table(amplitudes: Symbolic, num_wires: int) -> bool:
    """Whether the state is narrow enough for one table."""
    return num_wires <= (_MAX_CONSTANT_WIRES if amplitudes.is_constant else _MAX_SYMBOLIC_WIRES)


def _moderated(tape: TensorTape, parts: list[Entry]) -> list[Entry]:
    """The parts over the sum of their sizes, so that their squares neither overflow nor vanish."""
    if all(part.node == ONE for part in parts):
        return parts
    zero = Entry(0.0)
    sizes = [tape.multiply(part, tape.function("sign", part)) for part in parts if part.scale]
    # The state does not depend on this factor, so it needs no derivative.
    root = tape.function("rescale", tape.sum(sizes or [zero]))
    return [tape.multiply(tape.multiply(part, root), root) if part.scale else zero for part in parts]


def _as_real_maps(factors: np.ndarray) -> np.ndarray:
    """Multiplication by complex factors, with the axes (part in, *the factors' axes, part out)."""
    return np.array([np.stack([image.real, image.imag], axis=-1) for image in (factors, 1j * factors)])


#: The product of a number with the conjugate of another: (part of the first, part of the second, part out).
_TIMES_CONJUGATE = _as_real_maps(np.array([1, -1j]))


def _table(tape: TensorTape, ket: Symbolic, bra: Symbolic, k: int) -> Symbolic:
    """The Pauli expectations of |ket⟩⟨bra| on k wires. One wire at a time, its two bits turn into a Pauli."""
    ket_bits = range(k)
    bra_bits = range(k, 2 * k)
    pauli_legs = range(2 * k, 3 * k)
    bra_part = 3 * k
    part = bra_part + 1  # the label of the running product's part leg, which each step replaces by the next

    conjugate = Symbolic.constant({part: 2, bra_part: 2, part + 1: 2}, _TIMES_CONJUGATE)
    state = tape.contract(ket.relabel({part: 2} | dict.fromkeys(ket_bits, 2)), conjugate)
    state = tape.contract(state, bra.relabel({bra_part: 2} | dict.fromkeys(bra_bits, 2)))
    for pauli, bra_bit, ket_bit in zip(pauli_legs, bra_bits, ket_bits):
        part += 1
        legs = {part: 2, pauli: 4, bra_bit: 2, ket_bit: 2, part + 1: 2}
        state = tape.contract(state, Symbolic.constant(legs, _as_real_maps(paulis.MATRICES)))
    real_parts = state.take({}, offsets(pauli_legs, state.legs, strides(state.legs)))
    # The trace is exactly 1. Light cones rely on seeing that.
    real_parts.scales[0] = 1.0
    real_parts.nodes[0] = ONE
    return real_parts


def _pieces(
    ket: Symbolic, bra: Symbolic, wires: tuple[int, ...], spare_wires: Iterator[int]
) -> Iterator[Piece]:
    """The same state as blocks, which the planner contracts in whatever order suits the outputs and the batch.

    A wire has four values, so it can carry two bits. The wires are paired: the first of a pair starts with the ket's
    two bits for that pair, and the second with the bra's. Two spare wires carry the part legs. Constant blocks then
    turn each pair's bits into Paulis. In the end a spare wire is read at index 0, like any wire that is not measured,
    and that takes the real part.
    """
    groups = [wires[k : k + 2] for k in range(0, len(wires), 2)]
    pairs = [group if len(group) == 2 else (*group, next(spare_wires)) for group in groups]
    part_wires = next(spare_wires), next(spare_wires)
    shape = (2, *(2 ** len(group) for group in groups))
    padding = [(0, 4 - size) for size in shape]
    for side, amplitudes in enumerate((ket, bra)):
        scales = np.pad(amplitudes.scales.reshape(shape), padding).ravel()
        nodes = np.pad(amplitudes.nodes.reshape(shape), padding).ravel()
        carriers = (part_wires[side], *(pair[side] for pair in pairs))
        yield carriers, Symbolic({}, scales, nodes, amplitudes.varies)
    product = np.zeros((4,) * 4)
    product[:2, 0, :2, :2] = _TIMES_CONJUGATE.transpose(2, 0, 1)
    yield part_wires, Symbolic.constant({}, product)
    for group, pair in zip(groups, pairs):
        yield (part_wires[0], *pair), _bits_to_paulis(len(group))


@functools.cache
def _bits_to_paulis(num_wires: int) -> Symbolic:
    """The matrix from (part, ket bits, bra bits) to (part, Pauli, Pauli), for one wire or two."""
    d = 2**num_wires
    strings = paulis.columns(d).T.reshape(4, -1, d, d)
    matrix = np.zeros((4,) * 6)
    matrix[:2, :, : strings.shape[1], :2, :d, :d] = _as_real_maps(strings).transpose(5, 1, 2, 0, 4, 3)
    return Symbolic.constant({}, matrix)
