"""What a gate or channel is: a Pauli transfer matrix that is linear in a few features of its parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from noisegrad.circuit.symbols import Scalar

Role = Literal["gate", "channel", "readout", "amplitudes", "density"]


class Limit(NamedTuple):
    """A range that a parameter, or a function of several, must stay within."""

    label: str
    value: Scalar
    low: float = 0.0
    high: float = 1.0

    def complaint(self, name: str, value: float) -> str:
        return f"{name}: {self.label} is {value:g}; it must lie in [{self.low:g}, {self.high:g}]."


@dataclass(frozen=True, eq=False)
class Kind:
    """One sort of operation.

    Its transfer matrix is `sum(f * b for f, b in zip(features(*parameters), basis))`. Rows are outputs and
    columns inputs, over the Pauli strings in the order I, X, Y, Z with the first wire most significant.
    The engine exploits exact zeros and ones, so `basis` carries no rounding noise in those places, and it
    is fastest when each entry draws on a single feature.

    A kind with `expand` has no matrix: it stands for the operations that `expand(parameters, wires)` gives.
    Readout error acts last on its wire, wherever it is placed. The roles "amplitudes" (real parts, then
    imaginary parts; the engine normalises them) and "density" (Pauli expectations) set the initial state
    of wires that nothing has touched.
    """

    name: str
    role: Role = "gate"
    parameters: tuple[str, ...] = ()
    basis: np.ndarray = field(default_factory=lambda: np.empty((0, 0, 0)), repr=False)
    features: Callable[..., Sequence[Scalar]] = field(default=lambda: (1.0,), repr=False)
    limits: Callable[..., Sequence[Limit]] = field(default=lambda *_: (), repr=False)
    expand: Callable[[tuple[Scalar, ...], tuple[int, ...]], Sequence[Operation]] | None = field(
        default=None, repr=False
    )


class Operation(NamedTuple):
    """A kind placed on wires. `rule` is the index of the noise rule that placed it, if one did."""

    kind: Kind
    parameters: tuple[Scalar, ...]
    wires: tuple[int, ...]
    rule: int | None = None
