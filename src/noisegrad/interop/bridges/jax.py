"""The bridge to JAX: a custom VJP around callbacks, so that `grad`, `jit` and `vmap` compose."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from noisegrad.engine import Model
from noisegrad.interop.bridges import no_second_derivative
from noisegrad.interop.bridges.native import Call, output_shape
from noisegrad.interop.extras import extra

with extra("jax"):
    import jax
    import jax.numpy as jnp

    # It hands over XLA's own buffers, which takes a tenth of the time of `jax.pure_callback`.
    from jax.experimental.buffer_callback import buffer_callback
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def array(value: Any, complex_valued: bool = False) -> jax.Array:
    return jnp.asarray(value, complex if complex_valued else float)


def pack(values: Sequence[Any]) -> jax.Array:
    places = [k for k, value in enumerate(values) if is_traced(value)]
    gap = np.zeros(np.shape(values[0]) if values else ())
    numbers = array(np.array([gap if is_traced(value) else value for value in values]).T)
    if not places:
        return numbers
    return numbers.at[..., np.array(places)].set(array(jnp.stack([values[k] for k in places], -1)))


def _on_host(function: Callable[..., Sequence[Any]], results: Sequence[Any], *arguments: Any) -> list[Any]:
    """Apply a NumPy function. Under `vmap` all its arguments and results gain the same leading axes."""
    if not any(map(is_traced, arguments)):
        values = function(*(a if a is None else np.asarray(a) for a in arguments))
        return [r if r is None else jnp.asarray(value, r.dtype) for value, r in zip(values, results)]

    def fill(_: Any, buffers: Sequence[Any], *given: Any) -> None:
        for buffer, value in zip(buffers, function(*(a if a is None else np.asarray(a) for a in given))):
            if buffer is not None:
                np.asarray(buffer)[...] = value

    callback = jax.custom_jvp(buffer_callback(fill, list(results), vmap_method="broadcast_all"))
    callback.defjvp(no_second_derivative)
    # Copies, which XLA removes: `custom_jvp` fails on a NumPy array that `vmap` has wrapped.
    return callback(*jax.tree.map(jnp.array, arguments))


class _Host:
    """The NumPy side of one traced call. It spares the reverse pass from repeating the forward pass."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._last: tuple[Any, Any] = (None, None)

    def _call(self, arguments: Sequence[Any], keep: bool) -> Call:
        run_axes = arguments[0].ndim - len(self.model.weight_shape)
        return Call(self.model, *arguments, keep=keep, run_axes=run_axes)

    def _kept(self, arguments: Sequence[Any]) -> Call:
        key = [(a.shape, a.tobytes()) for a in arguments if a is not None]
        last = self._last
        if last[0] != key:
            last = self._last = key, self._call(arguments, True)
        return last[1]

    def outputs(self, keep: bool, *arguments: Any) -> list[np.ndarray]:
        return [(self._kept(arguments) if keep else self._call(arguments, False)).outputs]

    def gradients(self, cotangent: np.ndarray, *arguments: Any) -> Sequence[Any]:
        return self._kept(arguments).gradients(cotangent)


def _result(model: Model, *arguments: Any) -> tuple[tuple[int, ...], Any]:
    return output_shape(model, *arguments), jnp.result_type(
        *(a.dtype for a in arguments[:2] if a is not None)
    )


def _outputs(keep: bool, host: _Host, *arguments: Any) -> jax.Array:
    result = jax.ShapeDtypeStruct(*_result(host.model, *arguments))
    return _on_host(functools.partial(host.outputs, keep), [result], *arguments)[0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _differentiable(host: _Host, weights: Any, inputs: Any, strengths: Any) -> jax.Array:
    return _outputs(False, host, weights, inputs, strengths)


def _backward(host: _Host, arguments: Sequence[Any], cotangent: jax.Array) -> tuple[Any, ...]:
    results = [a if a is None else jax.ShapeDtypeStruct(a.shape, a.dtype) for a in arguments]
    return tuple(_on_host(host.gradients, results, cotangent, *arguments))


_differentiable.defvjp(lambda host, *arguments: (_outputs(True, host, *arguments), arguments), _backward)


def _apply(*given: Any, model: Model, places: tuple[int, ...]) -> jax.Array:
    return _differentiable(_Host(model), *map(dict(zip(places, given)).get, range(3)))


def _describe(*given: Any, model: Model, places: tuple[int, ...]) -> Any:
    return jax.core.ShapedArray(*_result(model, *map(dict(zip(places, given)).get, range(3))))


def _mapped(given: Sequence[Any], axes: Sequence[Any], **options: Any) -> tuple[jax.Array, int]:
    if [place for place, axis in zip(options["places"], axes) if axis is not None] == [1]:
        return _MODEL.bind(given[0], jnp.moveaxis(given[1], axes[1], 0), *given[2:], **options), 0
    return jax.vmap(functools.partial(_apply, **options), tuple(axes))(*given), 0


def _linearised(given: Sequence[Any], tangents: Sequence[Any], **options: Any) -> Any:
    return jax.jvp(functools.partial(_apply, **options), list(given), [*map(ad.instantiate_zeros, tangents)])


# This primitive is `_differentiable` but for one rule: `vmap` over the inputs alone makes a batch, whose samples
# share their work and sum their gradients, and not a run for each sample.
_MODEL = Primitive("noisegrad")
_MODEL.def_impl(_apply)
_MODEL.def_abstract_eval(_describe)
mlir.register_lowering(_MODEL, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_jvps[_MODEL] = _linearised
batching.primitive_batchers[_MODEL] = _mapped


def evaluate(model: Model, weights: Any, inputs: Any = None, strengths: Any = None) -> jax.Array:
    given = {place: a for place, a in enumerate((weights, inputs, strengths)) if a is not None}
    return _MODEL.bind(*given.values(), model=model, places=tuple(given))
