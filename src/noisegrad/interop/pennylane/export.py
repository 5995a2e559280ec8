"""Export a circuit, with its noise, as a PennyLane function."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pennylane as qml

from noisegrad.circuit import (
    GATES,
    Bit,
    Circuit,
    Condition,
    Expression,
    Noise,
    Observable,
    Operation,
    Probabilities,
    StateInputs,
    parse_noise,
    primitives,
    state_inputs_of,
    walk,
    without_unused_measurements,
)
from noisegrad.engine import Model
from noisegrad.errors import NoisegradError
from noisegrad.interop.pennylane.export_operations import apply
from noisegrad.interop.pennylane.export_outputs import measurement, readout_offsets, to_operator

# The steps of an expression that `qml.math` does not have under the same name.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "reciprocal": lambda value: 1 / value,
}


def to_pennylane(source: Circuit | Model | Observable, noise: Noise = None) -> Any:
    """Convert a circuit or a model to a function for any QNode, or an observable to an operator.

    Args:
        source: A `Circuit`, a `Model` with its noise and outputs, or an observable.
        noise: A `NoiseModel` or its text, whose channels are added to the circuit.

    Returns:
        For an observable, PennyLane's operator. Otherwise a function `(weights, inputs)` that applies the gates and
        channels, and for a model returns its measurements. The weights have the circuit's shape, and the inputs have
        shape (features,) or (batch, features). It is differentiable in every framework.

    Examples:
        >>> import pennylane as qml
        >>> circuit = ng.Circuit(1)
        >>> circuit = circuit.ry(circuit.weights(1)[0], 0).bit_flip(0.1, 0)
        >>> function = ng.to_pennylane(ng.Model(circuit, ng.Z(0)))
        >>> qnode = qml.QNode(function, qml.device("default.mixed"))
        >>> round(float(qnode([np.pi])), 6)
        -0.8
        >>> ng.to_pennylane(ng.X(0) @ ng.Z(1))
        X(0) @ Z(1)
    """
    if isinstance(source, Observable):
        return to_operator(source, {})
    if not isinstance(source, Circuit | Model):
        raise NoisegradError(f"to_pennylane takes a Circuit, a Model or an observable, not {source!r}.")
    model = source if isinstance(source, Model) else None
    circuit = source.circuit if isinstance(source, Model) else source.copy()
    noise = parse_noise(noise)
    if noise is not None:
        circuit = noise.apply(circuit)

    states = state_inputs_of(circuit)
    density_wires: tuple[int, ...] = ()
    if states is not None and states.form == "density":
        # PennyLane takes the matrix itself, so its Pauli expectations are not needed.
        loading = circuit.operations[states.position]
        density_wires = loading.wires
        circuit = circuit.copy()
        circuit.operations[states.position] = Operation(GATES["identity"], (), density_wires[:1])
        circuit.num_inputs = 0

    operations = _exported_operations(circuit, model)
    _check_measurements(operations)
    postselected = _postselected_outcomes(operations)
    _check_outputs(model)
    offsets = _offsets(operations, model)
    expressions = list(walk(parameter for op in operations for parameter in op.parameters))

    def function(weights: Any = None, inputs: Any = None) -> Any:
        if states is not None and states.form != "real":
            inputs = _loaded_state(states, _as_array(inputs), density_wires)
        value_of = _evaluate(expressions, *_checked_arguments(circuit, weights, inputs))
        bits = _queue(operations, value_of, postselected)
        if model is None:
            return None
        results = [measurement(output, offsets, bits) for output in model.outputs]
        is_one_bare_output = len(results) == 1 and model.last_axis != (1,)
        return results[0] if is_one_bare_output else results

    return function


def _exported_operations(circuit: Circuit, model: Model | None) -> list[Operation]:
    """The operations to apply, with over-rotations as plain gates and with readout error last."""
    operations: Sequence[Operation] = circuit.operations
    if model is not None:
        operations = without_unused_measurements(operations, model.outputs)
    expanded: list[Operation] = []
    for op in operations:
        expanded += primitives([op]) if op.kind.plain.name == "over_rotation" else [op]
    return sorted(expanded, key=lambda op: op.kind.is_readout)


def _check_measurements(operations: Sequence[Operation]) -> None:
    """Refuse mid-circuit measurements that `qml.measure` cannot stand for."""
    misread_wires = {op.wires[0] for op in operations if op.kind.is_readout}
    for op in operations:
        if op.kind.plain.is_measurement and (op.kind.is_conditional or op.wires[0] in misread_wires):
            raise NoisegradError(
                f"PennyLane has no mid-circuit measurement under a condition or with readout error, as on wire "
                f"{op.qubits[0]}."
            )


def _check_outputs(model: Model | None) -> None:
    if model is None:
        return
    for output in model.outputs:
        if not isinstance(output, Observable | Probabilities):
            raise NoisegradError(
                f"A {type(output).__name__} output cannot be exported to PennyLane; use observables or Probabilities."
            )


def _offsets(operations: Sequence[Operation], model: Model | None) -> dict[int, float]:
    """The `readout_offsets`, which only a model's observables can carry."""
    if not any(op.kind.is_readout and len(set(op.parameters)) > 1 for op in operations):
        return {}
    if model is None:
        raise NoisegradError(
            "Readout error with unequal rates depends on what is measured, so export the model: "
            "to_pennylane(ng.Model(circuit, outputs, noise))."
        )
    return readout_offsets(operations)


def _postselected_outcomes(operations: Sequence[Operation]) -> dict[int, int]:
    """The outcome that the measurement at each position keeps. In PennyLane a measurement postselects by itself."""
    last_measured_at: dict[Bit, int] = {}
    outcomes: dict[int, int] = {}
    for position, op in enumerate(operations):
        if op.kind.is_measurement:
            last_measured_at[op.bits[0]] = position
        elif op.kind.is_postselection:
            refusal = NoisegradError(f"PennyLane postselects one outcome of each measurement, not {op.kept}.")
            digits = _only_outcome(op.kept, len(op.bits))
            if digits is None or not last_measured_at.keys() >= set(op.bits):
                raise refusal
            for bit, digit in zip(op.bits, digits):
                if outcomes.setdefault(last_measured_at[bit], digit) != digit:
                    raise refusal
    return outcomes


def _only_outcome(condition: Condition, num_bits: int) -> list[int] | None:
    """The value of each bit, if the condition holds for just one outcome."""
    values = set(condition.values)
    if condition.negated:
        values = {0, 1} - values if num_bits == 1 else set()
    if len(values) != 1:
        return None
    return [int(digit) for digit in f"{values.pop():0{num_bits}b}"]


def _checked_arguments(circuit: Circuit, weights: Any, inputs: Any) -> tuple[Any, Any]:
    """The flat weights and the inputs, each still in its framework."""
    weights = _as_array(weights)
    inputs = _as_array(inputs)
    if tuple(weights.shape) != circuit.weight_shape or tuple(inputs.shape[-1:]) != (circuit.num_inputs,):
        raise NoisegradError(
            f"The circuit takes weights of shape {circuit.weight_shape} and {circuit.num_inputs} inputs; "
            f"got shapes {tuple(weights.shape)} and {tuple(inputs.shape)}."
        )
    return qml.math.flatten(weights), inputs


def _loaded_state(states: StateInputs, inputs: Any, density_wires: tuple[int, ...]) -> Any:
    """Queue a density matrix, or split complex amplitudes into their parts. Gives the inputs that are left."""
    if not states.needs_rows(inputs):
        raise NoisegradError(
            f"The circuit takes states shaped {states.batch_shape}; got {tuple(inputs.shape)}."
        )
    if density_wires:
        qml.QubitDensityMatrix(inputs, density_wires)
        return None
    amplitudes = inputs + 0j
    return qml.math.concatenate([qml.math.real(amplitudes), qml.math.imag(amplitudes)], axis=-1)


def _as_array(value: Any) -> Any:
    if hasattr(value, "shape"):
        return value
    return np.array(() if value is None else value)


def _evaluate(expressions: Sequence[Expression], weights: Any, inputs: Any) -> dict[int, Any]:
    """The value of each expression, by its `id`. Operands come before the expressions that use them."""
    value_of: dict[int, Any] = {}
    for expression in expressions:
        if expression.op == "weight":
            value = weights[expression.args[0]]
        elif expression.op == "input":
            value = inputs[..., expression.args[0]]
        else:
            function = _ARITHMETIC.get(expression.op) or getattr(qml.math, expression.op)
            value = function(*_look_up(expression.args, value_of))
        value_of[id(expression)] = value
    return value_of


def _look_up(operands: Sequence[Any], value_of: Mapping[int, Any]) -> list[Any]:
    """Each expression's value. A constant stands for itself."""
    return [value_of.get(id(operand), operand) for operand in operands]


def _queue(
    operations: Sequence[Operation], value_of: Mapping[int, Any], postselected: Mapping[int, int]
) -> dict[int, Any]:
    """Apply the operations, and return the latest value of `qml.measure` for each bit."""
    bits: dict[int, Any] = {}
    for position, op in enumerate(operations):
        values = _look_up(op.parameters, value_of)
        if op.kind.is_measurement:
            wire, bit = op.wires
            bits[bit] = qml.measure(wire, postselect=postselected.get(position))
        elif op.condition is not None:
            body = functools.partial(apply, op.body, values, is_first=False)
            qml.cond(_as_measurement_value(op.condition, bits), body)()
        elif not op.kind.is_postselection:
            apply(op, values, is_first=position == 0)
    return bits


def _as_measurement_value(condition: Condition, bits: Mapping[int, Any]) -> Any:
    """The condition in PennyLane's arithmetic on measurement values. A bit that has not been measured is 0."""
    number = 0
    for bit in condition.bits:
        number = 2 * number + bits.get(operator.index(bit), 0)
    # The factor makes integers of them, since NumPy adds booleans as a logical or.
    matches = sum(1 * (number == value) for value in condition.values)
    return matches == (0 if condition.negated else 1)
