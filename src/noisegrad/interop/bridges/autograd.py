"""The bridge to autograd, which PennyLane's NumPy is built on. Plain NumPy arrays pass through it too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import getval, isbox

from noisegrad.engine import Model
from noisegrad.interop.bridges import no_second_derivative
from noisegrad.interop.bridges.native import Call

is_traced = isbox


def array(value: Any, complex_valued: bool = False) -> Any:
    return value if isbox(value) else np.asarray(value, complex if complex_valued else float)


@primitive
def _pack(*values: Any) -> np.ndarray:
    return np.real_if_close(np.array(values)).T


def pack(values: Sequence[Any]) -> Any:
    return _pack(*values)


@primitive
def _outputs(weights: Any, inputs: Any, strengths: Any, call: Call) -> np.ndarray:
    return call.outputs


@primitive
def _gradients(weights: Any, inputs: Any, strengths: Any, call: Call, cotangent: Any) -> tuple:
    """It takes the arguments, though `call` has their values, so that an outer trace sees the dependence."""
    return tuple(np.empty(0) if each is None else each for each in call.gradients(cotangent))


def _pull(positions: Sequence[int], _outputs: Any, arguments: Any, _options: Any) -> Any:
    def pull(cotangent: Any) -> list[Any]:
        gradients = _gradients(*arguments, cotangent)
        return [gradients[position] for position in positions]

    return pull


defvjp_argnums(_pack, lambda positions, *_: lambda cotangent: [cotangent.T[k] for k in positions])
defvjp_argnums(_outputs, _pull)
defvjp_argnums(_gradients, lambda *_: no_second_derivative)


def evaluate(model: Model, weights: Any, inputs: Any = None, strengths: Any = None) -> Any:
    arguments = weights, inputs, strengths
    return _outputs(*arguments, Call(model, *map(getval, arguments), keep=any(map(isbox, arguments))))
