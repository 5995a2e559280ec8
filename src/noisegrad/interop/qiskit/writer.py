"""Our circuits as Qiskit's. Wire i is always qubit i.

In Qiskit's matrices and state vectors the first qubit is the least significant, and in ours the most. So the wires of
a unitary, a channel or a prepared state are reversed on the way.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from noisegrad.circuit import Circuit, Condition, Expression, Operation, Scalar
from noisegrad.circuit.noise import variant_name
from noisegrad.errors import NoisegradError
from noisegrad.interop.extras import extra
from noisegrad.interop.qiskit.collector import STANDARD
from noisegrad.interop.qiskit.conditions import to_condition
from noisegrad.interop.qiskit.errors import explained
from noisegrad.interop.qiskit.expressions import to_parameter
from noisegrad.interop.qiskit.names import KIND_BY_QISKIT_NAME, QISKIT_NAMES, SPECIAL_U3

with extra("qiskit"):
    from qiskit import QuantumCircuit
    from qiskit.circuit import ClassicalRegister, Parameter, ParameterVector
    from qiskit.quantum_info import Kraus

Step = TypeVar("Step")


def to_qiskit(circuit: Circuit, weights: Any = None, inputs: Any = None) -> QuantumCircuit:
    """Convert a circuit to Qiskit. Wire i becomes qubit i.

    Channels become Kraus instructions, and the bits become the register `c`.

    Args:
        circuit: The circuit to convert.
        weights: Numbers for the weights, shaped `circuit.weight_shape`. Without them, the weights become the flat
            parameter vector `w`.
        inputs: One sample's features, shaped (inputs,). Without them, the inputs become the parameter vector `x`.

    Returns:
        A `QuantumCircuit`.

    Examples:
        >>> circuit = ng.Circuit(2)
        >>> w = circuit.weights(1)
        >>> converted = ng.to_qiskit(circuit.ry(w[0], 0).cnot(0, 1))
        >>> [item.name for item in converted.data], converted.parameters[0].name
        (['ry', 'cx'], 'w[0]')
    """
    circuit = bound(circuit, weights, inputs)
    vectors = {
        "weight": ParameterVector("w", circuit.num_weights),
        "input": ParameterVector("x", circuit.num_inputs),
    }

    def parameter_for(symbol: Expression) -> Parameter:
        return vectors[symbol.op][symbol.args[0]]

    return write(circuit, lambda values: [to_parameter(value, parameter_for) for value in values])


def bound(circuit: Circuit, weights: Any, inputs: Any) -> Circuit:
    """The circuit with numbers in place of the weights and inputs that are given."""
    if not isinstance(circuit, Circuit):
        raise NoisegradError(f"Expected a noisegrad Circuit, not a {type(circuit).__name__}.")
    return circuit.bind(weights, inputs)


def write(circuit: Circuit, convert: Callable[[Sequence[Scalar]], Sequence[Any]]) -> QuantumCircuit:
    """The circuit in Qiskit, where `convert` turns each operation's parameters into Qiskit's."""

    def add(result: QuantumCircuit, op: Operation) -> None:
        append(result, op, convert(op.parameters))

    steps = [(op.condition, op.body) for op in circuit.operations]
    return write_steps(circuit.num_wires, circuit.num_bits, steps, add)


@explained("Qiskit cannot hold the circuit")
def write_steps(
    num_wires: int,
    num_bits: int,
    steps: Iterable[tuple[Condition | None, Step]],
    add: Callable[[QuantumCircuit, Step], object],
) -> QuantumCircuit:
    """A circuit of `add(circuit, step)` for each step. Neighbours under one condition share an `if_test`."""
    result = QuantumCircuit(num_wires)
    if num_bits:
        result.add_register(ClassicalRegister(num_bits, "c"))
    remaining = deque(steps)

    def take_block(condition: Condition) -> list[Step]:
        block = []
        while remaining and remaining[0][0] == condition and not _overwrites(remaining[0][1], condition):
            block.append(remaining.popleft()[1])
        return block

    while remaining:
        condition, step = remaining.popleft()
        if condition is None:
            add(result, step)
            continue
        if_block = [step]
        else_block = []
        # Qiskit tests once for a whole block, so a step that changes the test's result needs a block to itself.
        if not _overwrites(step, condition):
            if_block += take_block(condition)
            else_block = take_block(~condition)
        with result.if_test(to_condition(condition, result.cregs[0])) as otherwise:
            for step in if_block:
                add(result, step)
        if else_block:
            with otherwise:
                for step in else_block:
                    add(result, step)
    return result


def _overwrites(step: object, condition: Condition) -> bool:
    """Whether a step measures into a bit that the condition tests."""
    return isinstance(step, Operation) and not set(condition.bits).isdisjoint(step.bits)


def append(result: QuantumCircuit, op: Operation, values: Sequence[Any]) -> None:
    """Add an operation that has no condition, with `values` as its parameters."""
    kind = op.kind
    wires = list(op.wires)
    if variant_name(op):
        _append_variant(result, op)
    elif kind.name in QISKIT_NAMES:
        result.append(_standard_gate(op, values), wires, copy=False)
    elif kind.is_measurement:
        result.measure(wires[0], op.bits[0].index)
    elif kind.name == "delay":
        duration, unit = kind.data
        result.delay(duration, wires[0], unit)
    elif kind.is_barrier and not kind.is_snapshot:  # A snapshot's marker expands to nothing.
        result.barrier(*wires)
    elif kind.expand:
        for part in kind.expand(tuple(values), op.wires):
            append(result, part, part.parameters)
    elif kind.name == "pauli_rotation":
        _append_pauli_rotation(result, kind.data, values[0], wires)
    elif kind.is_readout or kind.takes_density or kind.needs_bits:
        message = f"A Qiskit circuit cannot hold {kind.name}. Export the circuit without it."
        if kind.takes_density:
            message += " A device cannot load a mixed state either, so give its noise as rules instead."
        raise NoisegradError(message)
    else:
        _append_array(result, op, values)


def _append_variant(result: QuantumCircuit, op: Operation) -> None:
    """Add a measurement or reset under the name that it was read with, such as `measure_2`."""
    with extra("qiskit"):
        from qiskit_ibm_runtime.circuit import MidCircuitMeasure, MidCircuitReset

    origin = op.origins[-1]
    instruction = MidCircuitMeasure if op.kind.is_measurement else MidCircuitReset
    result.append(instruction(origin.name, origin.label), op.qubits, [bit.index for bit in op.bits])


def _append_array(result: QuantumCircuit, op: Operation, values: Sequence[Any]) -> None:
    """Add a state, a unitary or a channel, which Qiskit holds as an array of numbers."""
    kind = op.kind
    if any(isinstance(parameter, Expression) for parameter in op.parameters):
        message = (
            f"Qiskit cannot hold {kind.name} with symbols in it. Give numbers for the weights and inputs."
        )
        if kind.takes_amplitudes:
            message += " On a device, load samples with rotations instead of amplitudes."
        raise NoisegradError(message)
    qubits = list(reversed(op.wires))
    if kind.takes_amplitudes:
        real, imaginary = np.reshape(values, (2, -1))
        result.prepare_state(real + 1j * imaginary, qubits, normalize=True)
    elif kind.is_gate:
        result.unitary(kind.kraus(*values)[0], qubits)
    else:
        result.append(Kraus(list(kind.kraus(*values))).to_instruction(), qubits)


def _standard_gate(op: Operation, angles: Sequence[Any]) -> Any:
    """Qiskit's gate, under the name and label that it was read with if it came from Qiskit."""
    name = QISKIT_NAMES[op.kind.name]
    label = None
    if op.origins:
        origin = op.origins[-1]
        if KIND_BY_QISKIT_NAME.get(origin.name) is op.kind:
            name = origin.name
            label = origin.label
        elif op.kind.name == "u3" and origin.name in SPECIAL_U3:
            name, angles = _special_u3(origin.name, angles)
            label = origin.label
    gate = STANDARD[name].base_class
    return gate(*angles, label=label) if label else gate(*angles)


def _special_u3(name: str, angles: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """A U3 as the u2 or r that it was read from, where its angles show that it still is one."""
    theta, phi, lam = angles
    if name == "u2" and isinstance(theta, float) and theta == np.pi / 2:
        return "u2", [phi, lam]
    if name == "r" and isinstance(phi, float) and isinstance(lam, float) and abs(phi + lam) < 1e-14:
        return "r", [theta, phi + np.pi / 2]
    return "u", angles


def _append_pauli_rotation(result: QuantumCircuit, word: str, angle: Any, wires: list[int]) -> None:
    """Add a rotation about a string of one or two Paulis. Those that Qiskit lacks are an RZZ in another basis."""
    name = f"r{word.lower()}"
    if name in STANDARD:
        getattr(result, name)(angle, *wires)
        return
    basis_change = QuantumCircuit(2)
    for qubit, letter in enumerate(word):
        if letter == "X":
            basis_change.h(qubit)
        elif letter == "Y":
            basis_change.sx(qubit)
    result.compose(basis_change, wires, inplace=True)
    result.rzz(angle, *wires)
    result.compose(basis_change.inverse(), wires, inplace=True)
