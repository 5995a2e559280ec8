"""Quantum states as a circuit's inputs.

A circuit's symbols are real, so a state reaches it as a *row* of real numbers: amplitudes as their real parts and then
their imaginary parts, and a density matrix as its Pauli expectations. Whether a circuit takes states is read from its
operations, and so survives joining, noise and saving.

The gradient for a complex number is that for its real part, plus i times that for its imaginary part.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from noisegrad._util.blas import one_blas_thread
from noisegrad.circuit import paulis, states
from noisegrad.circuit.operation import Operation, parameters_of
from noisegrad.circuit.outputs import Output, Value
from noisegrad.circuit.symbols import Expression, Scalar, sources
from noisegrad.errors import NoisegradError


class _Operations(Protocol):
    """A `Circuit`, as far as this module needs to know it."""

    operations: list[Operation]
    num_inputs: int

    def copy(self) -> Self: ...


AnyCircuit = TypeVar("AnyCircuit", bound=_Operations)


class StateInputs(NamedTuple):
    """How a circuit takes a state as its sample.

    Attributes:
        form: "real" or "complex" amplitudes, or a "density" matrix.
        shape: That of one state.
        position: Where the preparation stands among the circuit's operations.
    """

    form: Literal["real", "complex", "density"]
    shape: tuple[int, ...]
    position: int

    @property
    def batch_shape(self) -> str:
        """The shape of a batch of states, for a message."""
        return f"(batch, {', '.join(map(str, self.shape))})"

    def needs_rows(self, inputs: Any) -> bool:
        """Whether an array of any framework holds states that are not yet the circuit's rows."""
        if tuple(inputs.shape[-len(self.shape) :]) != self.shape:
            return False
        is_complex = getattr(inputs.dtype, "kind", "") == "c" or getattr(inputs.dtype, "is_complex", False)
        return self.form != "real" or is_complex

    def rows(self, array: np.ndarray) -> np.ndarray:
        """The rows for states, or for directions in which they move, after any leading axes. Nothing is checked."""
        if self.form == "density":
            batch_shape = array.shape[:-2]
            with one_blas_thread():
                tables = paulis.expectations(array, len(batch_shape))
            return tables.reshape(*batch_shape, self.shape[0] ** 2)
        return np.concatenate([array.real, array.imag], axis=-1, dtype=float)

    def checked_rows(self, array: np.ndarray) -> np.ndarray:
        """The rows for states, which must be physical."""
        if self.form == "density":
            with one_blas_thread():
                states.check_density("The inputs", array)
        return self.rows(array)

    def check_rows(self, rows: np.ndarray) -> None:
        """Refuse rows that stand for no state. Amplitudes are normalised, so they need no check."""
        if self.form == "density":
            subject = (
                f"The inputs are no matrices of shape {self.shape}, so they are read as Pauli expectations"
            )
            with one_blas_thread():
                states.check_density(subject, paulis.density_matrices(rows))

    def gradient(self, d_rows: np.ndarray) -> np.ndarray:
        """The complex gradient for states, from that for their rows."""
        if self.form == "density":
            with one_blas_thread():
                return self.shape[0] * paulis.density_matrices(d_rows)
        real, imaginary = np.split(d_rows, 2, axis=-1)
        return real + 1j * imaginary


def state_inputs_of(circuit: _Operations) -> StateInputs | None:
    """How the circuit takes states, if its inputs are those of one preparation and of nothing else."""
    operations = circuit.operations if circuit.num_inputs else []
    for position, op in enumerate(operations):
        loaded = _loaded_state(op, circuit.num_inputs, position) if op.kind.is_preparation else None
        if loaded is not None:
            others = parameters_of(operations[:position] + operations[position + 1 :])
            return None if any(source == "input" for source, _ in sources(others)) else loaded
    return None


def _loaded_state(op: Operation, num_inputs: int, position: int) -> StateInputs | None:
    side = 2 ** len(op.wires)
    if op.kind.takes_density:
        # The first expectation is the trace, which `encoding.density` fixes at 1.
        is_loaded = num_inputs == side**2 and _are_inputs(op.parameters[1:], 1, num_inputs)
        has_fixed_trace = not isinstance(op.parameters[0], Expression)
        return StateInputs("density", (side, side), position) if is_loaded and has_fixed_trace else None
    real = op.parameters[:side]
    imaginary = op.parameters[side:]
    if _are_inputs(real, 0, num_inputs) and _are_inputs(imaginary, 0, 0):
        return StateInputs("real", (num_inputs,), position)
    half = num_inputs // 2
    if num_inputs == 2 * half and _are_inputs(real, 0, half) and _are_inputs(imaginary, half, num_inputs):
        return StateInputs("complex", (half,), position)
    return None


def _are_inputs(parameters: Sequence[Scalar], start: int, stop: int) -> bool:
    """Whether the parameters are the inputs from `start` up to `stop`, followed by any zeros."""
    count = stop - start
    padding = parameters[count:]
    if len(parameters) < count or any(isinstance(value, Expression) or value for value in padding):
        return False
    return all(
        isinstance(value, Expression) and value.op == "input" and value.args[0] == index
        for value, index in zip(parameters, range(start, stop))
    )


def with_complex_amplitudes(circuit: AnyCircuit, real: StateInputs) -> AnyCircuit:
    """A copy of a circuit that takes real amplitudes, with as many inputs again for the imaginary parts."""
    (count,) = real.shape
    widened = circuit.copy()
    widened.num_inputs = 2 * count
    op = widened.operations[real.position]
    side = len(op.parameters) // 2
    imaginary = [Expression("input", index) for index in range(count, 2 * count)]
    parameters = (*op.parameters[:side], *imaginary, *op.parameters[side + count :])
    widened.operations[real.position] = op._replace(parameters=parameters)
    return widened


def refuse_values_of_amplitudes(outputs: Iterable[Output]) -> None:
    """Refuse a `Value` of an input, which would read only the real part once the amplitudes are complex."""
    expressions = [output.expression for output in outputs if isinstance(output, Value)]
    if any(source == "input" for source, _ in sources(expressions)):
        raise NoisegradError("A Value output is real, so it cannot depend on complex amplitudes.")


def with_states_as_rows(circuit: AnyCircuit, inputs: Any) -> tuple[AnyCircuit, Any]:
    """The circuit that takes these inputs, and the inputs as its rows. Anything but states is returned as it is."""
    taken = state_inputs_of(circuit)
    array = numeric_array(inputs) if taken else None
    if taken is None or array is None:
        return circuit, inputs
    are_states = taken.needs_rows(array) and array.ndim <= len(taken.shape) + 1
    if not are_states:
        if array.dtype.kind == "c" or array.ndim > 2:
            raise NoisegradError(
                f"The states have shape {array.shape}, but the circuit takes {taken.batch_shape}."
            )
        if array.shape[-1:] == (circuit.num_inputs,):
            taken.check_rows(array)
        return circuit, inputs
    if taken.form == "real":
        circuit = with_complex_amplitudes(circuit, taken)
    return circuit, taken.checked_rows(array)


def numeric_array(value: Any) -> np.ndarray | None:
    """The value as an array of real or complex numbers, or None if it is none."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        return None
    return array if array.dtype.kind in "biufc" else None
