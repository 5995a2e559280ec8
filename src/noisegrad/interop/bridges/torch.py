"""The bridge to PyTorch's autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from noisegrad.engine import Model
from noisegrad.errors import NoisegradError
from noisegrad.interop.bridges import no_second_derivative
from noisegrad.interop.bridges.native import Call
from noisegrad.interop.extras import extra

with extra("torch"):
    import torch
    from torch.autograd import forward_ad


def is_traced(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    return value.requires_grad or forward_ad.unpack_dual(value).tangent is not None


def array(value: Any, complex_valued: bool = False) -> torch.Tensor:
    tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
    return tensor.to("cpu", torch.complex128 if complex_valued else torch.float64)


def pack(values: Sequence[Any]) -> torch.Tensor:
    """Numbers go in at once: making a tensor of each would cost more than a small circuit does."""
    places = [k for k, value in enumerate(values) if isinstance(value, torch.Tensor)]
    if not places:
        return array(np.array(values).T)
    tensors = array(torch.stack([values[k] for k in places], -1))
    if len(places) == len(values):
        return tensors
    gap = np.zeros(tensors.shape[:-1])
    numbers = np.array([gap if isinstance(value, torch.Tensor) else value for value in values]).T
    return array(numbers).index_copy(-1, torch.tensor(places), tensors)


def _numpy(tensor: torch.Tensor | None) -> Any:
    if tensor is None:
        return None
    try:
        return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)
    except RuntimeError as error:
        raise NoisegradError(
            "This tensor has no values to read, as under torch.func or vectorize=True. "
            "Use backward() or torch.autograd, and pass a batch as leading axes."
        ) from error


def _tensor(values: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    tensor = torch.from_numpy(values)
    return tensor if like.dtype is torch.float64 and like.is_cpu else tensor.to(like.device, like.dtype)


def _gradients(call: Call, cotangent: torch.Tensor, arguments: Sequence[Any]) -> tuple[Any, ...]:
    pairs = zip(call.gradients(_numpy(cotangent)), arguments)
    return tuple(_tensor(d, a) if a is not None and a.requires_grad else None for d, a in pairs)


class _Outputs(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: Call, like: torch.Tensor, *arguments: Any) -> torch.Tensor:
        context.call, context.arguments = call, arguments
        return _tensor(call.outputs, like)

    @staticmethod
    def backward(context: Any, cotangent: torch.Tensor) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            return None, None, *_Gradients.apply(context.call, cotangent, *context.arguments)
        return None, None, *_gradients(context.call, cotangent, context.arguments)


class _Gradients(torch.autograd.Function):
    """Under `create_graph`, it ties the gradients to the arguments, so that a Hessian cannot read as zero."""

    @staticmethod
    def forward(_: Any, call: Call, cotangent: torch.Tensor, *arguments: Any) -> tuple[Any, ...]:
        return _gradients(call, cotangent, arguments)

    backward = staticmethod(no_second_derivative)


def evaluate(model: Model, weights: torch.Tensor, inputs: Any = None, strengths: Any = None) -> torch.Tensor:
    """The result has the wider of the weights' and the inputs' types, and lies on that one's device."""
    # `torch.compile` would otherwise try to trace the planner.
    run = torch.compiler.disable(_evaluate) if torch.compiler.is_compiling() else _evaluate
    return run(model, weights, inputs, strengths)


def _evaluate(model: Model, weights: torch.Tensor, inputs: Any, strengths: Any) -> torch.Tensor:
    arguments = weights, inputs, strengths
    keep = torch.is_grad_enabled() and any(a is not None and a.requires_grad for a in arguments)
    wider = inputs is not None and inputs.is_floating_point() and inputs.itemsize >= weights.itemsize
    call = Call(model, *map(_numpy, arguments), keep=keep)
    return _Outputs.apply(call, inputs if wider else weights, *arguments)
