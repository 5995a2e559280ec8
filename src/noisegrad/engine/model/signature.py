"""The shapes of a model's arguments and results, and one call that has been checked against them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from noisegrad.circuit import Circuit, StateInputs, Strengths, numeric_array, state_inputs_of
from noisegrad.engine.api import NOTHING, Call, Gradients, Method
from noisegrad.engine.model.arguments import real_array
from noisegrad.errors import NoisegradError


class Signature:
    """What a model takes and gives.

    Attributes:
        weight_shape: The shape of one run's weights. They may also come in the `flat_shape`.
        num_inputs: The numbers in one sample.
        width: The numbers that the outputs give for one sample.
        last_axis: `(width,)`, or `()` for one bare observable.
    """

    def __init__(self, circuit: Circuit, width: int, scalar: bool) -> None:
        self._circuit = circuit
        self.weight_shape = tuple(circuit.weight_shape)
        self.flat_shape = (circuit.num_weights,)
        self.num_inputs = circuit.num_inputs
        self.width = width
        self.last_axis = () if scalar else (width,)

    def __reduce__(self) -> tuple[type, tuple[Circuit, int, bool]]:
        return Signature, (self._circuit, self.width, not self.last_axis)

    @cached_property
    def strengths(self) -> Strengths:
        """The circuit's noise strengths. Finding them takes a pass over it, and most calls never pass any."""
        return Strengths(self._circuit.operations)

    @cached_property
    def states(self) -> StateInputs | None:
        """How the circuit takes quantum states as its samples, if it does."""
        return state_inputs_of(self._circuit)


class CheckedCall(ABC):
    """One call of a model, which is also its pullback: the function from a cotangent to the gradients.

    A *cotangent* is the derivative of some loss for each output. This object keeps its own copy of the arguments,
    so it stays valid after later calls. Small models take a few microseconds a call, so it does little else.

    Attributes:
        call: The arguments as a simulation takes them.
        shape: That of the outputs.
    """

    __slots__ = ("_run_axis", "_signature", "_state_type", "call", "shape")

    def __init__(
        self, signature: Signature, method: Method, weights: Any, inputs: Any, strengths: Any, lockstep: bool
    ) -> None:
        self._signature = signature
        #: If the inputs came as states, `float` or `complex`. The call holds them as real rows.
        self._state_type: type | None = None
        weights = real_array(() if weights is None else weights, "weights")
        #: `(runs,)` in lockstep, and otherwise `()`.
        self._run_axis: tuple[int, ...] = ()
        if lockstep or weights.shape != signature.weight_shape:
            self._run_axis = self._checked_run_axis(weights, lockstep)
        self.call = Call(method, len(weights) if lockstep else 1, 0, weights, NOTHING, NOTHING, lockstep)
        self.shape: tuple[int, ...] = self._run_axis + signature.last_axis
        if inputs is not None or signature.num_inputs:
            self._take_inputs(inputs)
        if strengths is not None:
            self._take_strengths(strengths)

    @abstractmethod
    def flat_backward(self, cotangents: np.ndarray, outputs: np.ndarray = NOTHING) -> Gradients:
        """As `Simulation.backward`, for this call."""

    @abstractmethod
    def strengths(self, cotangent: ArrayLike) -> np.ndarray:
        """The gradient for `model.strengths`."""

    def __call__(self, cotangent: ArrayLike) -> tuple[np.ndarray, np.ndarray | None]:
        """The gradients for the weights, summed over the batch, and for the inputs (None without inputs)."""
        d_weights, _, d_inputs = self.backward(self.flat_cotangents(cotangent))
        return d_weights, d_inputs if self.call.samples else None

    def backward(self, cotangents: np.ndarray, outputs: np.ndarray = NOTHING) -> Gradients:
        """The gradients, shaped like the arguments, for flat cotangents that are taken as checked."""
        call = self.call
        d_weights, d_strengths, d_inputs = self.flat_backward(cotangents, outputs)
        shaped = (
            d_weights.reshape(call.weights.shape),
            NOTHING if call.strengths is NOTHING else d_strengths.reshape(call.strengths.shape),
            self.like_inputs(d_inputs.reshape(self._run_axis + call.inputs.shape[-2:]))
            if call.samples
            else NOTHING,
        )
        return tuple.__new__(Gradients, shaped)  # half the time of the named tuple's own constructor

    def like_inputs(self, d_rows: np.ndarray) -> np.ndarray:
        """A gradient for the call's rows as one for its inputs, which differ if they came as states."""
        states = self._state_type and self._signature.states
        if not states:
            return d_rows
        gradient = states.gradient(d_rows)
        return gradient if self._state_type is complex else gradient.real.copy()

    def flat_cotangents(self, cotangent: ArrayLike) -> np.ndarray:
        """A user's cotangent, checked against the outputs' shape and flattened."""
        array = real_array(cotangent, "cotangent")
        if array.shape != self.shape:
            raise NoisegradError(f"The cotangent has shape {array.shape}, but the outputs have {self.shape}.")
        return array.ravel()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The axes of runs and samples that the outputs have."""
        return self.shape[: len(self.shape) - len(self._signature.last_axis)]

    def _checked_run_axis(self, weights: np.ndarray, lockstep: bool) -> tuple[int, ...]:
        signature = self._signature
        run_axis = weights.shape[:1] if lockstep else ()
        one_run = weights.shape[len(run_axis) :]
        has_no_runs = lockstep and not any(run_axis)
        if has_no_runs or one_run not in (signature.weight_shape, signature.flat_shape):
            sizes = ", ".join(map(str, signature.weight_shape))
            wanted = f"(runs, {sizes})" if lockstep else signature.weight_shape
            message = f"The weights have shape {weights.shape}, but the circuit takes {wanted}, or that flat."
            if not lockstep and weights.shape[1:] == signature.weight_shape:
                message += (
                    " They seem to hold a set for each run, as `training.weights` does. Pass one set, such as "
                    "`weights[0]`, or evaluate them all with `model.lockstep(weights)`."
                )
            raise NoisegradError(message)
        return run_axis

    def _take_inputs(self, inputs: Any) -> None:
        """They are one sample, a batch, or in lockstep a batch for each run."""
        count = self._signature.num_inputs
        if not count:
            raise NoisegradError("The circuit takes no inputs. Declare them with `circuit.inputs(n)`.")
        if inputs is None:
            raise NoisegradError(f"The circuit needs inputs of shape (batch, {count}).")
        states = self._signature.states
        array = real_array(inputs, "inputs") if states is None else self._rows_of(inputs, states)
        shape = array.shape
        has_samples = array.size and shape[-1:] == (count,)
        if not has_samples or (array.ndim > 2 and shape[:-2] != self._run_axis):
            # States have become rows by now, and the message speaks of what was given.
            given = np.shape(inputs)
            wanted = states.batch_shape if states and given != shape else f"(batch, {count})"
            raise NoisegradError(f"The inputs have shape {given}, but the circuit takes {wanted}.")
        self.call.inputs = array
        self.call.samples = 1
        if array.ndim > 1:
            self.call.samples = shape[-2]
            self.shape = (*self._run_axis, shape[-2], *self._signature.last_axis)

    def _rows_of(self, inputs: Any, states: StateInputs) -> np.ndarray:
        """The real rows for inputs that may be states, or such rows already."""
        array = numeric_array(inputs)
        if array is not None and states.needs_rows(array):
            if states.form == "real":
                raise NoisegradError(
                    "Here complex amplitudes need a circuit that declares them: "
                    "ng.encoding.amplitude(qubits, complex_valued=True)."
                )
            self._state_type = complex if array.dtype.kind == "c" else float
            return np.ascontiguousarray(states.checked_rows(array))
        if array is not None and array.shape[-1:] != (self._signature.num_inputs,):
            raise NoisegradError(
                f"The inputs have shape {array.shape}, but the circuit takes {states.batch_shape}."
            )
        rows = real_array(inputs, "inputs")
        states.check_rows(rows)
        return rows

    def _take_strengths(self, strengths: Any) -> None:
        """They are one set, or in lockstep a set for each run."""
        array = real_array(strengths, "strengths")
        count = len(self._signature.strengths.values)
        wanted = (*self._run_axis, count)
        if array.shape not in ((count,), wanted):
            raise NoisegradError(f"The strengths have shape {array.shape}, but the model takes {wanted}.")
        if count:
            self.call.strengths = array if array.shape == wanted else np.tile(array, (self.call.runs, 1))
