"""Find a logical AND of many wires, such as the reflection in amplitude amplification.

An AND of w wires turns a Pauli string into 2ʷ strings whose coefficients are 2⁻ʷ. They hold next to none of the norm,
and yet can hold all of the value. Pauli propagation and an MPO both drop them unawares, and then agree with each other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from noisegrad.circuit import Operation, primitives

#: An AND is wide from so many wires up, counting those that hold its partial results.
_WIDE = 12


def has_wide_and(operations: Iterable[Operation]) -> bool:
    """Whether gates that compute an AND gather many wires into one."""
    gathered: defaultdict[int, set[int]] = defaultdict(set)
    for op in primitives(operations):
        if op.kind.name == "swap":
            first, second = op.wires
            gathered[first], gathered[second] = gathered[second], gathered[first]
        for target in _targets(op):
            for source in set(op.wires) - {target}:
                gathered[target] |= {source} | gathered[source]
            if len(gathered[target]) >= _WIDE:
                return True
    return False


def _targets(op: Operation) -> tuple[int, ...]:
    """The wires into which an operation can write an AND."""
    body = op.body
    match body.kind.name:
        case "toffoli":
            return body.wires[2:]
        case "cswap":
            return body.wires[1:]
        case "ccz":
            return body.wires
        case "reset" if op.kind.is_conditional:
            return body.wires
    return ()
