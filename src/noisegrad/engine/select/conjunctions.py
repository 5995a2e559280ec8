"""Find a logical AND of many wires, such as the reflection in amplitude amplification.

An AND of w wires turns a Pauli string into 2ʷ strings whose coefficients are 2⁻ʷ. They hold next to none of the norm,
and yet can hold all of the value. Pauli propagation and an MPO both drop them unawares, and then agree with each other.
"""

from __future__ import annotations

from collections.abc import Iterable

from noisegrad.circuit import Operation, primitives

#: A chain of Toffoli gates is wide from so many wires up, counting those that hold its partial results.
_WIDE = 12


def has_wide_and(operations: Iterable[Operation]) -> bool:
    """Whether Toffoli gates gather many wires into one."""
    gathered: dict[int, set[int]] = {}
    for op in primitives(operations):
        if op.body.kind.name == "toffoli":
            *controls, target = op.body.wires
            sources = gathered.setdefault(target, set())
            sources.update(controls, *(gathered.get(control, ()) for control in controls))
            if len(sources) >= _WIDE:
                return True
    return False
