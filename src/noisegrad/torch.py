"""A noisy circuit as a PyTorch layer."""

from __future__ import annotations

import math

from numpy.typing import ArrayLike

from noisegrad.circuit import Noise, NoiseModel, numeric_array, parse_noise
from noisegrad.engine import Estimate, Model, real_array
from noisegrad.interop.bridges.native import check_model, check_shapes
from noisegrad.interop.bridges.torch import estimate, evaluate, torch
from noisegrad.measure import Sampled

__all__ = ["QuantumLayer"]


class QuantumLayer(torch.nn.Module):
    """A model whose weights are the parameter `weights`. It maps (..., inputs) to (..., outputs).

    In training mode, a call that records a gradient draws its own trajectories, seeded by its arguments. After
    `eval()` all calls share the model's draw, which is the smooth function that a line search needs.
    Tensors on a GPU are copied to the host, where the simulation runs, and the results are copied back.

    Args:
        model: The circuit, its outputs and its noise. A `Sampled` one draws shots, and trains by parameter shift.
        weights: The initial weights, of shape `model.weight_shape` or flat. By default they are uniform on
            (−π, π), from PyTorch's generator.
        dtype: The type of the weights; PyTorch's default if None. The engine always computes in float64.

    Examples:
        >>> import torch
        >>> from noisegrad.torch import QuantumLayer
        >>> circuit = ng.encoding.angle(2) + ng.ansatz.hardware_efficient(2, 1)
        >>> noise = ng.NoiseModel().add("depolarizing", 0.01)
        >>> layer = QuantumLayer(ng.Model(circuit, [ng.Z(0), ng.Z(1)], noise))
        >>> network = torch.nn.Sequential(torch.nn.Linear(5, 2), layer)
        >>> outputs = network(torch.rand(8, 5))
        >>> outputs.shape
        torch.Size([8, 2])
        >>> outputs.sum().backward()
        >>> layer.weights.grad.shape == layer.weights.shape
        True
    """

    def __init__(
        self, model: Model | Sampled, weights: ArrayLike | None = None, *, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.model = check_model(model)
        self.weights = torch.nn.Parameter(torch.empty(model.weight_shape, dtype=dtype))
        if weights is None:
            self.reset_parameters()
            return
        initial_weights = self._tensor(weights, "weights")
        any_sample = torch.empty(model.num_inputs) if model.num_inputs else None
        check_shapes(model, initial_weights, any_sample, None)
        with torch.no_grad():
            self.weights.copy_(initial_weights.reshape(model.weight_shape))

    def reset_parameters(self) -> None:
        """Draw the weights afresh, uniform on (−π, π)."""
        torch.nn.init.uniform_(self.weights, -math.pi, math.pi)

    @property
    def noise(self) -> NoiseModel | None:
        """The noise rules. Assign others, their text or None, to run the same weights under other noise."""
        return self.model.noise

    @noise.setter
    def noise(self, noise: Noise) -> None:
        self.model = self.model.with_noise(parse_noise(noise))

    def forward(self, inputs: ArrayLike | None = None, strengths: ArrayLike | None = None) -> torch.Tensor:
        """Run the model at the layer's weights. Calling the layer does this.

        Args:
            inputs: Shape (..., `model.num_inputs`), with any leading batch axes. None if the circuit has no inputs.
            strengths: Noise strengths in place of `model.strengths`, and of that shape. They are differentiable.

        Returns:
            The outputs, of shape (..., `model.width`), or (...) for one bare observable. They have the type and
            the device of the inputs, or of the weights if those are more precise.
        """
        return evaluate(self.model, *self._arguments(inputs, strengths), redraw=self.training)

    def estimate(self, inputs: ArrayLike | None = None, strengths: ArrayLike | None = None) -> Estimate:
        """The outputs and their errors, as `Model.estimate` gives them. Neither has a gradient.

        Args:
            inputs: Shape (..., `model.num_inputs`), or None if the circuit has no inputs.
            strengths: Noise strengths in place of `model.strengths`, and of that shape.

        Returns:
            The outputs, and for each a distance from the truth that holds 95% of the time. Both are shaped as
            `forward` gives the outputs. The pair has the attributes `method` and `evidence`.
        """
        return estimate(self.model, *self._arguments(inputs, strengths))

    def extra_repr(self) -> str:
        """Describe the model, for PyTorch to print.

        Returns:
            Its sizes and its noise, and its method if that is approximate.
        """
        model = self.model
        noise = self.noise and self.noise.describe()
        text = f"qubits={model.circuit.num_wires}, inputs={model.num_inputs}, outputs={model.width}, noise={noise}"
        if isinstance(model, Model) and not model.method.exact:
            text += f", method={model.method}"
        return text

    def _arguments(
        self, inputs: ArrayLike | None, strengths: ArrayLike | None
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
        """The weights, inputs and strengths, as tensors whose shapes fit the model."""
        arguments = (
            self.weights,
            None if inputs is None else self._tensor(inputs, "inputs"),
            None if strengths is None else self._tensor(strengths, "strengths"),
        )
        check_shapes(self.model, *arguments)
        return arguments

    def _tensor(self, value: ArrayLike, name: str) -> torch.Tensor:
        if isinstance(value, torch.Tensor):
            return value
        array = numeric_array(value)
        if name == "inputs" and array is not None and array.dtype.kind == "c":
            precision = torch.promote_types(self.weights.dtype, torch.complex64)
            return torch.tensor(array, dtype=precision, device=self.weights.device)
        return torch.from_numpy(real_array(value, name)).to(self.weights)
