"""Recognise *engineered dissipation*: resets, feedback or pumps that drive a circuit towards an entangled state.

Ordinary noise shrinks an observable's Pauli strings because it destroys what they measure. Engineered dissipation
shrinks them by averaging: one string spreads over thousands of tiny ones, which all keep their value in the ordered
state that it prepares. Their norm then says nothing of what they are worth.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from noisegrad.circuit import Kind, Operation
from noisegrad.engine.frontend.simplify import simplified

#: A channel is a *pump* if it makes a correlation of this size from the fully mixed state. The relaxation of a chip's
#: qubits during one gate makes far less.
_MIN_PUMPED_CORRELATION = 1e-3


def has_engineered_dissipation(operations: Iterable[Operation]) -> bool:
    """Whether there is feedback, a pump, a reset of a coupled wire, or a damping that spares some coupled wires."""
    coupled: set[int] = set()
    damped: defaultdict[str, set[int]] = defaultdict(set)
    for op in simplified(operations):
        kind = op.kind
        if kind.is_conditional or (kind.name == "reset" and op.wires[0] in coupled):
            return True
        if kind.is_gate and len(op.wires) > 1:
            coupled.update(op.wires)
        elif kind.is_channel and kind.basis.size and kind.name != "reset":
            if _is_pump(kind):
                return True
            if _polarises(kind):
                damped[kind.name].update(op.wires)
    return any(wires & coupled and coupled - wires for wires in damped.values())


def _expectations_made(kind: Kind) -> np.ndarray:
    """The size of each string's expectation after the channel has acted on the fully mixed state, roughly."""
    return abs(kind.basis[:, :, 0]).sum(axis=0).reshape((4,) * kind.num_wires)


@lru_cache(maxsize=1024)
def _polarises(kind: Kind) -> bool:
    return not np.allclose(_expectations_made(kind).ravel()[1:], 0)


@lru_cache(maxsize=1024)
def _is_pump(kind: Kind) -> bool:
    made = _expectations_made(kind)
    num_letters = np.count_nonzero(np.indices(made.shape), axis=0)
    return bool((made[num_letters > 1] > _MIN_PUMPED_CORRELATION).any())
