"""Find Fourier arithmetic, which can compute a wide AND without any Toffoli gate.

Draper's adder, and multi-controlled gates without ancillas, work out a carry by controlled rotations through π/2, π/4,
π/8 and so on. A probe (conjunctions.py) has far too many terms before that is done, but the angles give it away.

A transpiler rewrites each controlled rotation in other gates with other angles. So the gates that follow each other on
a pair of wires are multiplied, and the angle is read from an invariant of their product.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from noisegrad.circuit import Operation, paulis

#: Fourier arithmetic has this angle, and twice, four and eight times it. An approximate transform may drop finer ones.
_FINEST_ANGLE = math.pi / 16

#: A transform of five or six wires has no more than so many rotations by the finest angle, and is too narrow to matter.
_FEW = 2

#: How far an angle may be from a multiple of the finest, as a share of the finest.
_ROUNDING = 1e-4

_YY = paulis.matrix("YY")
_SWAPPED = np.ix_([0, 2, 1, 3], [0, 2, 1, 3])


def has_fourier_arithmetic(operations: Iterable[Operation]) -> bool:
    """Whether the controlled rotations have angles that halve. The operations have numbers for their parameters."""
    multiples = (controlled_angle(block) / _FINEST_ANGLE for block in _two_wire_blocks(operations))
    counts = Counter(round(each) for each in multiples if abs(each - round(each)) < _ROUNDING)
    # A linear ramp of angles has those too, but it has three times the finest just as often.
    return min(counts[1], counts[2], counts[4], counts[8]) > max(2 * counts[3], _FEW)


def controlled_angle(block: list[Operation]) -> float:
    """The θ of a controlled rotation that equals these gates, up to gates on one wire and a SWAP.

    The first gate is on both wires. For the product U, Makhlin's invariant |tr(U·YY·Uᵀ·YY)| is then 4·cos(θ/2).
    """
    first_wire = block[0].wires[0]
    product = np.eye(4)
    for op in block:
        assert op.kind.matrix is not None
        matrix = op.kind.matrix(*op.parameters)
        if len(op.wires) == 1:
            matrix = np.kron(matrix, np.eye(2))
        product = (matrix if op.wires[0] == first_wire else matrix[_SWAPPED]) @ product
    return 2 * math.acos(min(abs(np.trace(product @ _YY @ product.T @ _YY)) / 4, 1.0))


def _two_wire_blocks(operations: Iterable[Operation]) -> list[list[Operation]]:
    """The runs of gates on one pair of wires. Each begins and ends with a gate on both."""
    blocks = []
    latest: dict[int, list[Operation]] = {}
    since_latest: defaultdict[int, list[Operation]] = defaultdict(list)
    for op in operations:
        if not op.kind.is_gate or len(op.wires) > 2:
            for wire in op.wires:
                latest.pop(wire, None)
        elif len(op.wires) == 1:
            since_latest[op.wires[0]].append(op)
        else:
            first, second = op.wires
            between = since_latest.pop(first, []) + since_latest.pop(second, [])
            if first in latest and latest[first] is latest.get(second):
                latest[first] += [*between, op]
            else:
                latest[first] = latest[second] = [op]
                blocks.append(latest[first])
    return blocks
