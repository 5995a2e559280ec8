"""Find *ladders*: Clifford gates on overlapping pairs of wires that are later undone in the opposite order.

That is how a rotation on several wires is written, as in a chemistry ansatz, a Hubbard model or a lattice gauge theory.
Inside a ladder a simple state looks entangled, and a short Pauli string looks long. So the methods that truncate Pauli
strings drop parts there which matter far more than usual, and both widen their errors.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from noisegrad.circuit import Operation
from noisegrad.engine.frontend.angles import has_angles_in_steps_of


@dataclass
class _Rung:
    """A gate that has not been undone, and whether another was done and undone since on one of its wires."""

    encloses_another: bool = False


def has_ladders(operations: Iterable[Operation]) -> bool:
    """Whether there is one. A rung is taken to undo the last rung on its wires, if that is on the same pair."""
    stacks: defaultdict[int, list[_Rung]] = defaultdict(list)
    for op in filter(_may_be_rung, operations):
        first, second = (stacks[wire] for wire in op.wires)
        if not (first and second and first[-1] is second[-1]):
            rung = _Rung()
            first.append(rung)
            second.append(rung)
            continue
        if first[-1].encloses_another:
            return True
        for stack in (first, second):
            stack.pop()
            if stack:
                stack[-1].encloses_another = True
    return False


def _may_be_rung(op: Operation) -> bool:
    """Whether it is a fixed gate on two wires, such as CNOT, or a rotation of two by a multiple of π/2."""
    return len(op.wires) == 2 and op.kind.is_gate and has_angles_in_steps_of(op, math.pi / 2)
