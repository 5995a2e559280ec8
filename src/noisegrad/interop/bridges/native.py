"""What the bridges share: one operation on NumPy arrays, whose derivatives are that operation again.

It takes a *point* (weights, inputs and strengths), any number of *directions* of the same shapes, and perhaps a
*cotangent*, which is shaped like the outputs. For a model f, the results are:

    point                          f
    point, direction v             the derivative of f along v (a Jacobian-vector product)
    point, cotangent c             the gradients of c · f (a vector-Jacobian product)
    point, direction v, and c      the gradients of c · (the derivative along v), a Hessian-vector product

The derivative of each line is another line, so a framework that knows this one operation can nest forward mode,
reverse mode and `vmap` in any order. `rules` has those steps.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from noisegrad.circuit import StateInputs
from noisegrad.engine import Model, Pullback
from noisegrad.errors import NoisegradError
from noisegrad.measure import Sampled


class Role(NamedTuple):
    """What one array of the operation is for.

    Attributes:
        slot: 0 for the point, 1 and up for the directions, and −1 for the cotangent.
        part: 0 for weights, 1 for inputs and 2 for strengths. The cotangent has only part 0.
    """

    slot: int
    part: int


Operands: TypeAlias = dict[Role, Any]

WEIGHTS = Role(slot=0, part=0)
INPUTS = Role(slot=0, part=1)
STRENGTHS = Role(slot=0, part=2)
POINT = (WEIGHTS, INPUTS, STRENGTHS)
COTANGENT = Role(slot=-1, part=0)
HIGHEST_ORDER = 2


class ForwardCache:
    """The latest forward pass of one traced call, which spares the reverse pass from repeating it."""

    #: The bytes of the arguments, and their pullback. They are one attribute so that threads swap them together.
    latest: tuple[object, Any] = (None, None)


class Request(NamedTuple):
    """What the operation knows before it has values.

    Attributes:
        cache: Where the forward pass waits for the reverse pass, or None if no gradient is expected.
        run_axes: How many leading axes of each operand count separate runs. `vmap` adds them.
        for_strengths: Whether the strengths' gradient is wanted. A method that truncates then heeds it too.
        redraw: Whether a call that is differentiated draws its own trajectories. See `_redrawn`.
        state_shape: If the inputs are quantum states that `split_states` has made real, the shape of one.
    """

    model: Model | Sampled
    cache: ForwardCache | None = None
    run_axes: int = 0
    for_strengths: bool = False
    redraw: bool = True
    state_shape: tuple[int, ...] = ()


def check_model(model: object) -> Model | Sampled:
    """The model itself. Anything else is refused."""
    if not isinstance(model, Model | Sampled):
        raise NoisegradError(f"Expected a Model, such as ng.Model(circuit, ng.Z(0)); got {model!r}.")
    return model


def check_shapes(model: Model | Sampled, weights: Any, inputs: Any, strengths: Any) -> None:
    """Refuse arrays that do not fit the model. It reads no values, so a framework can refuse while it traces."""
    if weights.shape not in (model.weight_shape, (model.circuit.num_weights,)):
        message = (
            f"The weights have shape {tuple(weights.shape)}, but the circuit takes {model.weight_shape}."
        )
        if weights.shape[1:] == model.weight_shape:
            message += " If they hold a set for each run, pass one set, such as `weights[0]`."
        raise NoisegradError(message)
    if strengths is not None and strengths.shape != (len(model.sites),):
        raise NoisegradError(
            f"The strengths have shape {tuple(strengths.shape)}, but the model has {len(model.sites)}."
        )
    shape = None if inputs is None else tuple(inputs.shape)
    if not model.num_inputs:
        if shape is not None:
            raise NoisegradError(f"The circuit takes no inputs; got {shape}.")
    elif shape is None or not (shape[-1:] == (model.num_inputs,) or _state_shape(model, inputs)):
        states = _state_inputs(model)
        sizes = ", ".join(map(str, states.shape if states else [model.num_inputs]))
        raise NoisegradError(f"The circuit takes inputs of shape (..., {sizes}); got {shape}.")


def _state_inputs(model: Model | Sampled) -> StateInputs | None:
    return (model.model if isinstance(model, Sampled) else model).state_inputs


def _state_shape(model: Model | Sampled, inputs: Any) -> tuple[int, ...]:
    """The shape of one sample if the inputs are complex amplitudes or density matrices, and otherwise `()`."""
    states = _state_inputs(model)
    return states.shape if states and inputs is not None and states.needs_rows(inputs) else ()


def split_states(model: Model | Sampled, inputs: Any, numpy: Any) -> tuple[Any, tuple[int, ...]]:
    """The inputs with each state as its real parts and then its imaginary ones, and the `state_shape`.

    The framework, whose NumPy is `numpy`, differentiates this step itself. So its own convention for complex
    gradients holds, and the operation stays real.
    """
    shape = _state_shape(model, inputs)
    if not shape:
        return inputs, ()
    flat = inputs.reshape(*inputs.shape[: -len(shape)], math.prod(shape)) + 0j
    return numpy.concatenate([flat.real, flat.imag], -1), shape


def joined_states(rows: np.ndarray, state_shape: tuple[int, ...]) -> np.ndarray:
    """The reverse of `split_states`."""
    if not state_shape:
        return rows
    real, imaginary = np.split(rows, 2, axis=-1)
    return (real + 1j * imaginary).reshape(*rows.shape[:-1], *state_shape)


def point(weights: Any, inputs: Any, strengths: Any) -> Operands:
    """The operands of a plain call, without those that are None."""
    return {role: value for role, value in zip(POINT, (weights, inputs, strengths)) if value is not None}


def point_roles(roles: Collection[Role]) -> list[Role]:
    """The parts of the point that a call has, in the order of their gradients."""
    return [role for role in POINT if role in roles]


def output_shape(request: Request, operands: Operands) -> tuple[int, ...]:
    """The axes of the runs and the batch, and then the model's own last axis, if it has one."""
    if INPUTS in operands:
        return (*operands[INPUTS].shape[:-1], *request.model.last_axis)
    return (*operands[WEIGHTS].shape[: request.run_axes], *request.model.last_axis)


def order(roles: Collection[Role]) -> int:
    """How many times the model is differentiated: once for each direction, and once for a cotangent."""
    return len({role.slot for role in roles}) - 1


def refuse_third_derivative(*_: object) -> NoReturn:
    """It takes any arguments, so that it can stand for a framework's rule."""
    raise NoisegradError("noisegrad gives first and second derivatives, and this is a third.")


def check_order(request: Request, roles: Collection[Role]) -> None:
    """Refuse derivatives that the model cannot give."""
    if order(roles) > HIGHEST_ORDER:
        refuse_third_derivative()
    has_direction = max(roles).slot > 0
    if has_direction and isinstance(request.model, Sampled):
        raise NoisegradError(
            "Sampled gives values and gradients only. Forward mode and second derivatives need its `model`."
        )


def compute(request: Request, operands: Operands) -> list[np.ndarray]:
    """Run the operation on NumPy arrays.

    Returns:
        With a cotangent, a gradient for each part of the point, shaped like that part. Without, one array of
        `output_shape`.
    """
    shape = output_shape(request, operands)
    if 0 in shape:  # an empty batch, which the engine refuses
        if COTANGENT in operands:
            return [np.zeros(operands[role].shape) for role in point_roles(operands)]
        return [np.zeros(shape)]

    arguments, directions = _model_arguments(request, operands)
    if directions:
        check_order(request, operands)
    if COTANGENT in operands:
        return _gradients(request, _pullback(request, arguments, directions), operands)
    return [np.asarray(_outputs(request, arguments, directions)).reshape(shape)]


def _model_arguments(request: Request, operands: Operands) -> tuple[list[Any], list[list[Any]]]:
    """The point and each direction as [weights, inputs, strengths], with at most one axis of runs and one of rows."""
    run_axes = request.run_axes
    runs = (math.prod(operands[WEIGHTS].shape[:run_axes]),) if run_axes else ()
    slots: dict[int, list[Any]] = {}
    for (slot, part), value in operands.items():
        if slot == COTANGENT.slot:
            continue
        shape_in_run = (-1, value.shape[-1]) if part == INPUTS.part else value.shape[run_axes:]
        value = value.reshape(runs + shape_in_run)
        if part == INPUTS.part:
            value = joined_states(value, request.state_shape)
        slots.setdefault(slot, [None, None, None])[part] = value
    arguments = slots.pop(0)
    return arguments, list(slots.values())


def _outputs(request: Request, arguments: list[Any], directions: list[list[Any]]) -> Any:
    """The outputs, or their derivative along the directions. They are never reused, since shots must be fresh."""
    if directions:
        return _along(request, arguments, directions).forward(False)
    if request.cache is None:
        evaluate = request.model.lockstep if request.run_axes else request.model
        return evaluate(*arguments)
    outputs, pullback = _vjp(request, arguments)
    request.cache.latest = (_contents(arguments), pullback)
    return outputs


def _pullback(request: Request, arguments: list[Any], directions: list[list[Any]]) -> Pullback:
    """The pullback at this point: that of the forward pass, if the cache still holds it."""
    if directions:
        return _along(request, arguments, directions)
    cache = request.cache or ForwardCache()
    contents = _contents(arguments)
    cached_contents, pullback = cache.latest
    if cached_contents == contents:
        return pullback
    _, pullback = _vjp(request, arguments)
    # Under `jit(grad(f))` no forward pass runs to renew the cache, so every call would repeat these shots.
    if not isinstance(request.model, Sampled):
        cache.latest = (contents, pullback)
    return pullback


def _gradients(request: Request, pullback: Pullback, operands: Operands) -> list[np.ndarray]:
    if request.for_strengths and isinstance(request.model, Model):
        pullback.call.for_strengths = True
    cotangent = np.array(operands[COTANGENT], float, order="C").ravel()
    for_weights, for_strengths, for_inputs = pullback.backward(cotangent)
    if request.state_shape:
        flat = for_inputs.reshape(-1, math.prod(request.state_shape))
        for_inputs = np.hstack([flat.real, flat.imag])
    gradients = zip(POINT, (for_weights, for_inputs, for_strengths))
    return [gradient.reshape(operands[role].shape) for role, gradient in gradients if role in operands]


def _contents(arguments: Sequence[Any]) -> list[tuple[tuple[int, ...], bytes]]:
    return [(value.shape, value.tobytes()) for value in arguments if value is not None]


def _along(request: Request, arguments: list[Any], directions: list[list[Any]]) -> Pullback:
    model: Any = request.model  # a Model, as `check_order` has seen to
    return model.along(directions, *arguments, lockstep=request.run_axes > 0)


def _vjp(request: Request, arguments: Sequence[Any]) -> tuple[np.ndarray, Pullback]:
    model: Any = request.model
    if request.redraw and isinstance(model, Model) and not model.method.exact:
        model = _redrawn(model, arguments)
    vjp = model.lockstep_vjp if request.run_axes else model.vjp
    return vjp(*arguments)


def _redrawn(model: Model, arguments: Sequence[Any]) -> Model:
    """The model with trajectories that belong to this point.

    On the model's one draw, an optimiser would fit that draw. Seeding by the arguments gives each step another and
    needs no state, so a call that a framework repeats, reorders or resumes gives the same numbers.
    """
    checksums = [zlib.crc32(value.tobytes()) for value in arguments if value is not None]
    return model.using(model.method.redrawn(*checksums))
