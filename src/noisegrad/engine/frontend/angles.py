"""Recognise gates that are fixed pieces of a construction, and not rotations that a model or a training has set."""

from __future__ import annotations

import math

from noisegrad.circuit import Expression, Operation

#: Files often give an angle to six or seven digits.
_ROUNDING = 1e-6


def has_angles_in_steps_of(op: Operation, step: float) -> bool:
    """Whether each parameter is a number, and a multiple of `step`. That holds for a gate without any, such as CNOT."""
    return all(
        not isinstance(angle, Expression) and abs(math.remainder(angle, step)) < _ROUNDING
        for angle in op.parameters
    )
