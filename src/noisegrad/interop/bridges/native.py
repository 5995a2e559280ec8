"""What the bridges share: one call of a model on NumPy arrays, with any leading batch axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from noisegrad.engine import Model
from noisegrad.errors import NoisegradError


def check_model(model: Any) -> Model:
    if not isinstance(model, Model):
        raise NoisegradError(f"Expected a Model, such as ng.Model(circuit, ng.Z(0)); got {model!r}.")
    return model


def output_shape(model: Model, weights: Any, inputs: Any, strengths: Any) -> tuple[int, ...]:
    """The shape of the outputs, from the shapes of the arguments alone, which it checks."""
    if weights.shape != model.weight_shape:
        raise NoisegradError(
            f"The weights have shape {tuple(weights.shape)}, but the circuit takes {model.weight_shape}."
        )
    if strengths is not None and strengths.shape != (len(model.sites),):
        raise NoisegradError(
            f"The strengths have shape {tuple(strengths.shape)}, but the model has {len(model.sites)}."
        )
    shape = None if inputs is None else tuple(inputs.shape)
    if (shape and shape[-1:]) != ((model.num_inputs,) if model.num_inputs else None):
        wanted = f"inputs of shape (..., {model.num_inputs})" if model.num_inputs else "no inputs"
        raise NoisegradError(f"The circuit takes {wanted}; got {shape}.")
    return (*(shape or ())[:-1], *model.last_axis)


class Call:
    """The `outputs` of a model. With `keep`, `gradients` may follow, as often as needed.

    The first `run_axes` axes of every argument, and of the results, count independent runs.
    """

    def __init__(
        self, model: Model, weights: Any, inputs: Any, strengths: Any, *, keep: bool, run_axes: int = 0
    ) -> None:
        self._shapes = [None if a is None else a.shape for a in (weights, inputs, strengths)]
        runs = weights.shape[:run_axes]
        if 0 in runs or (inputs is not None and not inputs.size):  # An empty batch, which the engine refuses.
            batch = runs if inputs is None else inputs.shape[:-1]
            self.outputs = np.empty(batch + model.last_axis)
            return
        lead = (int(np.prod(runs)),) if runs else ()
        batch = runs
        if inputs is not None:
            batch, inputs = inputs.shape[:-1], inputs.reshape(*lead, -1, inputs.shape[-1])
        if runs:
            weights = weights.reshape(lead + model.weight_shape)
            strengths = None if strengths is None else strengths.reshape(lead + strengths.shape[-1:])
        if keep:
            outputs, self._pull = (model.lockstep_vjp if runs else model.vjp)(weights, inputs, strengths)
        else:
            outputs = (model.lockstep if runs else model)(weights, inputs, strengths)
        self.outputs = np.asarray(outputs).reshape(batch + outputs.shape[len(lead) + (inputs is not None) :])

    def gradients(self, cotangent: np.ndarray) -> Sequence[Any]:
        """For the weights, the inputs and the strengths; None for those that were not given."""
        if not self.outputs.size:
            return [None if shape is None else np.zeros(shape) for shape in self._shapes]
        d_weights, d_strengths, d_inputs = self._pull.backward(np.array(cotangent, float, order="C").ravel())
        pairs = zip((d_weights, d_inputs, d_strengths), self._shapes)
        return [None if shape is None else gradient.reshape(shape) for gradient, shape in pairs]
