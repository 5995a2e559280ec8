"""Write CNOT–RZ–CNOT as the one ZZ rotation that it is, which narrows the light cones of pairs of terms.

Light cones are found gate by gate. They pass a row of ZZ rotations, which commute, in one step, but widen at every
CNOT. Compilers and other libraries often write the rotation in three gates, and noise then falls between them. A CNOT
turns each Pauli error into another, so such noise becomes a Pauli channel on both wires, which widens no cone either.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from noisegrad.circuit import GATES, Kind, Operation, shared


def with_zz_rotations(operations: Sequence[Operation]) -> list[Operation]:
    """Equivalent operations, without the pairs of CNOTs that enclose only RZ on the target and Pauli channels.

    All other operations keep their order and parameters, so the noise strengths stay as they are.
    """
    kept: dict[int, Operation] = {}
    positions_on: dict[int, list[int]] = defaultdict(list)
    for position, op in enumerate(operations):
        enclosure = _enclosure(op, kept, positions_on) if op.kind.name == "cnot" else None
        if enclosure is None:
            kept[position] = op
            for wire in op.wires:
                positions_on[wire].append(position)
            continue
        opening, *enclosed = enclosure
        del kept[opening]
        for inner in enclosed:
            kept[inner] = _between_cnots(kept[inner], op.wires)
        for wire in op.wires:
            positions = positions_on[wire]
            positions[positions.index(opening) :] = enclosed
    return list(kept.values())


def _enclosure(
    closing: Operation, kept: dict[int, Operation], positions_on: dict[int, list[int]]
) -> list[int] | None:
    """The positions of the CNOT that this one undoes and of all that is between them, or None if there is none."""
    positions = set()
    for wire in closing.wires:
        for position in reversed(positions_on[wire]):
            positions.add(position)
            op = kept[position]
            if op.kind.name == "cnot" and op.wires == closing.wires:
                break
            is_rotation = op.kind.name == "rz" and op.wires == closing.wires[1:]
            if not is_rotation and not (set(op.wires) <= set(closing.wires) and _is_pauli_channel(op.kind)):
                return None
        else:
            return None
    return sorted(positions)


def _is_pauli_channel(kind: Kind) -> bool:
    """Whether it has a matrix that only scales each Pauli string."""
    if not kind.is_channel or not kind.basis.size:
        return False
    return np.count_nonzero(kind.basis) == np.count_nonzero(kind.basis.diagonal(axis1=1, axis2=2))


def _between_cnots(op: Operation, wires: tuple[int, ...]) -> Operation:
    """The one operation that does the same as `op` with a CNOT on these wires before and after it."""
    if op.kind.is_gate:
        return op._replace(kind=GATES["rzz"], wires=wires)
    return op._replace(kind=_channel_between_cnots(op.kind, tuple(map(wires.index, op.wires))), wires=wires)


@shared
def _channel_between_cnots(channel: Kind, places: tuple[int, ...]) -> Kind:
    """`places` has 0 for the control and 1 for the target, for each of the channel's wires."""
    # A string is scaled as the channel scales the string that the CNOT turns it into.
    turned = abs(GATES["cnot"].transfer()).argmax(axis=0)
    letters = np.unravel_index(turned, (4, 4))
    seen = np.ravel_multi_index([letters[place] for place in places], (4,) * len(places))
    basis = np.array([np.diag(matrix.diagonal()[seen]) for matrix in channel.basis])
    return Kind(
        "between_cnots",
        "channel",
        channel.parameters,
        basis,
        channel.features,
        channel.limits,
        data=(channel, places),
    )
