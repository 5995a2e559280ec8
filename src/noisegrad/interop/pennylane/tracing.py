"""Trace a PennyLane function once, on symbols, into a Circuit."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.measurements import ExpectationMP, MeasurementProcess, ProbabilityMP
from pennylane.operation import Operator
from pennylane.ops import MidMeasure
from pennylane.tape import QuantumScript
from pennylane.wires import Wires

from noisegrad.circuit import (
    Circuit,
    Condition,
    Expression,
    Observable,
    Operation,
    Probabilities,
    gates,
    states,
    substitute,
)
from noisegrad.errors import NoisegradError
from noisegrad.interop import bridges
from noisegrad.interop.pennylane import mid_circuit
from noisegrad.interop.pennylane.observables import observable, terms
from noisegrad.interop.pennylane.operations import convert, refuse_dynamic_wires
from noisegrad.interop.pennylane.signatures import ArgumentShapes, Shapes, argument_shapes
from noisegrad.interop.pennylane.symbols import Symbol

_ROUNDING = 1e-12


class _Instruction(NamedTuple):
    """One of our operations, or PennyLane's measurement or barrier, on wire labels and perhaps under a condition."""

    op: Any
    condition: Condition | None = None


def from_pennylane(source: Any, weights: Any = None, inputs: Any = None, *, wires: Any = None) -> Any:
    """Convert a PennyLane function, QNode or tape to a circuit, or its observables to a model's outputs.

    A function runs once, on symbols, so its angles may be any NumPy formula in its arguments. A QNode's transforms
    and the noise on its device are kept. What the function returns is not. Its k-th `qml.measure` writes bit k,
    and each `qml.Barrier` ends a layer.

    Args:
        source: A function, QNode or tape; an observable, `qml.expval` or `qml.probs`; or a list of these.
        weights: The shape of the weights, or a dictionary from argument names to shapes. Several arrays
            are joined into one flat array, in the dictionary's order.
        inputs: The number of features of one sample, or a dictionary from argument names to shapes.
        wires: The labels of wires 0, 1, … By default whole numbers stay as they are, and other labels
            follow the QNode's device or else their first use.

    Returns:
        A `Circuit` for a function, QNode or tape, an `Observable` or `Probabilities` for a measurement, and a list
        for a list.

    Examples:
        >>> import pennylane as qml
        >>> def ansatz(weights, x):
        ...     qml.RY(weights[0] * x[0], 0)
        ...     qml.CNOT([0, 1])
        ...     qml.BitFlip(0.1, 1)
        >>> circuit = ng.from_pennylane(ansatz, weights=1, inputs=1)
        >>> model = ng.Model(circuit, ng.from_pennylane(qml.Z(1)))
        >>> model([np.pi], [[0.0], [1.0]]).round(3)
        array([ 0.8, -0.8])
    """
    if isinstance(source, list | tuple):
        return [from_pennylane(element, wires=wires) for element in source]
    if isinstance(source, Operator | MeasurementProcess):
        with qml.QueuingManager.stop_recording():
            return _output(source, wires)
    if isinstance(source, QuantumScript):
        return _circuit(source, ArgumentShapes({}, {}), None, wires)
    if not callable(source):
        raise NoisegradError(f"from_pennylane takes a function, QNode, tape or observable, not {source!r}.")
    shapes = argument_shapes(source, weights, inputs)
    device = source.device if isinstance(source, qml.QNode) else None
    if getattr(device, "noise", None) is not None:
        raise NoisegradError(
            "A circuit cannot hold the noise model of the QNode's device. Convert `qnode.func`, and give "
            "`qnode.device.noise` to the Model or the training."
        )
    return _circuit(_trace(source, shapes), shapes, device, wires)


def _trace(function: Any, shapes: ArgumentShapes) -> QuantumScript:
    """The tape that the function makes of symbols."""
    arguments = _symbols("weight", shapes.weights) | _symbols("input", shapes.inputs)
    try:
        if not isinstance(function, qml.QNode):
            return qml.tape.make_qscript(function)(**arguments)
        tapes, _ = qml.workflow.construct_batch(function, level="user")(**arguments)
        if hasattr(function.device, "original_device"):  # A transform on the device may add noise.
            tapes, _ = function.device.preprocess_transforms()(tapes)
    except Exception as error:  # The user's code and PennyLane's fail on symbols in many different ways.
        raise NoisegradError(_explanation(error)) from error
    if len(tapes) != 1:
        raise NoisegradError(f"The QNode's transforms make {len(tapes)} circuits of it; a Circuit is one.")
    return tapes[0]


def _symbols(source: str, shapes: Shapes) -> dict[str, Any]:
    """An array of symbols for each argument. They are numbered through all the arrays in turn."""
    symbols = (Symbol(source, number) for number in itertools.count())
    arrays = {}
    for name, shape in shapes.items():
        array = np.fromiter(symbols, object, math.prod(shape)).reshape(shape)
        arrays[name] = array if shape else array.item()
    return arrays


def _explanation(error: Exception) -> str:
    """Why tracing failed, and what would work."""
    culprit = _culprit(error)
    if isinstance(error, NoisegradError):
        return f"Cannot trace {culprit}. {error}"
    if culprit == "AmplitudeEmbedding":
        return (
            "Cannot trace AmplitudeEmbedding on symbols. Trace the rest, and put "
            "`ng.encoding.amplitude(qubits, features)` before it with +; or use the device noisegrad.mixed."
        )
    return (
        f"Cannot trace {culprit} on symbols ({type(error).__name__}: {error}). Use gates whose angles "
        "are NumPy formulas in the arguments, or run the function on the device noisegrad.mixed."
    )


def _culprit(error: Exception) -> str:
    """The outermost operator that was at work when `error` arose."""
    for record in inspect.getinnerframes(error.__traceback__, 0):  # type: ignore[arg-type]
        owner = record.frame.f_locals.get("self")
        if isinstance(owner, Operator):
            return type(owner).__name__
    return "the function"


def _circuit(tape: QuantumScript, shapes: ArgumentShapes, device: Any, wires: Any) -> Circuit:
    """The circuit for a tape, with the order of wires and the readout error of its device, if it has one."""
    bits = mid_circuit.MeasuredBits()
    instructions: list[_Instruction] = []
    with qml.QueuingManager.stop_recording():
        for op in tape.operations:
            instructions += _instructions(op, tape.wires, bits)

    device_labels = getattr(device, "wires", None) or ()
    work_labels = [label for instruction in instructions for label in instruction.op.wires]
    wire_of = _number_wires([*device_labels, *tape.wires, *work_labels], wires)
    circuit = Circuit(max(wire_of.values(), default=0) + 1)
    circuit.weights(_weight_shape(shapes.weights))
    circuit.inputs(_total_size(shapes.inputs))

    for op, condition in instructions:
        op_wires = tuple(wire_of[label] for label in op.wires)
        if isinstance(op, MidMeasure):
            mid_circuit.measure(circuit, op_wires[0], op.reset, op.postselect)
        elif isinstance(op, qml.Barrier):
            circuit.end_layer()
        else:
            parameters = substitute(op.parameters, lambda symbol: Expression(symbol.op, *symbol.args))
            circuit.append(Operation(op.kind, parameters, op_wires).given(condition))

    readout_error = getattr(device, "readout_err", None)
    if readout_error:
        for wire in wire_of.values():
            circuit.readout(readout_error, wire)
    return circuit


def _total_size(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def _weight_shape(shapes: Shapes) -> tuple[int, ...] | int:
    """One array of weights keeps its shape. Several, or a scalar, become a flat array."""
    if len(shapes) == 1:
        (shape,) = shapes.values()
        return shape or 1
    return _total_size(shapes)


def _instructions(op: Operator, all_wires: Wires, bits: mid_circuit.MeasuredBits) -> list[_Instruction]:
    if isinstance(op, MidMeasure):
        bits.add(op)
        return [_Instruction(op)]
    if isinstance(op, qml.Barrier):
        # It ends a layer even if it is only visual, and so leaves no operation.
        return [_Instruction(part) for part in (*_operations(op, all_wires), op)]
    if not isinstance(op, qml.ops.Conditional):
        return [_Instruction(part) for part in _operations(op, all_wires)]
    outer = bits.condition(op.meas_val)
    return [
        _Instruction(part, outer if inner is None else outer & inner)
        for part, inner in _instructions(op.base, all_wires, bits)
    ]


def _operations(op: Operator, all_wires: Wires) -> list[Operation]:
    """As `convert`, with barriers and states too. States are built on wires 0, 1, … and then take the labels back."""
    refuse_dynamic_wires(op)
    if op.batch_size is not None:
        raise NoisegradError(f"{op.name} has a batch of parameters. Write the function for one sample.")
    labels = tuple(op.wires)
    if isinstance(op, qml.Barrier) and not op.only_visual and all_wires:
        labels = labels or tuple(all_wires)
        return [Operation(gates.barrier(len(labels)), (), labels)]
    if isinstance(op, qml.QubitDensityMatrix):
        return [states.mixed(op.data[0], range(len(labels)))._replace(wires=labels)]
    if isinstance(op, qml.StatePrep):
        vector = op.data[0].toarray().ravel() if op.is_sparse else np.asarray(op.data[0])
        return [states.pure(vector, range(len(labels)))._replace(wires=labels)]
    return convert(op)


def _are_wire_numbers(labels: Iterable[Any]) -> bool:
    return all(isinstance(label, Integral) and int(label) >= 0 for label in labels)


def _number_wires(labels: Iterable[Any], wires: Any) -> dict[Any, int]:
    """The wire of each label, by the rule that `from_pennylane` states for `wires`."""
    labels = list(dict.fromkeys(labels))
    if wires is None and _are_wire_numbers(labels):
        return {label: int(label) for label in labels}
    if wires is None:
        wires = labels
    elif isinstance(wires, int):
        wires = range(wires)
    wire_of = {label: wire for wire, label in enumerate(wires)}
    missing = [label for label in labels if label not in wire_of]
    if missing:
        raise NoisegradError(f"`wires` lacks the labels {missing}.")
    return wire_of


def _output(source: Any, wires: Any) -> Observable | Probabilities:
    """A model's output for an observable, `qml.expval` or `qml.probs`."""
    if getattr(source, "mv", None) is not None:
        raise NoisegradError(
            "A measurement value belongs to its circuit. Take `circuit.bits()[k]` for the k-th qml.measure: "
            "it is an output by itself, and a wire for Z and Probabilities."
        )
    if wires is None and not _are_wire_numbers(source.wires):
        raise NoisegradError(f"Give `wires`, the labels of wires 0, 1, …, to place {list(source.wires)}.")
    wire_of = _number_wires(source.wires, wires)
    if isinstance(source, ProbabilityMP) and source.obs is None:
        return Probabilities([wire_of[label] for label in source.wires or wire_of])
    obs = source.obs if isinstance(source, ExpectationMP) else source
    if not isinstance(obs, Operator):
        raise NoisegradError(
            f"A model cannot return {source}. It takes observables, qml.expval and qml.probs."
        )
    # Only matrices and projectors need a bridge, whose import takes longer than converting a molecule's terms.
    bridge: Any = bridges.choose(obs.data) if obs.pauli_rep is None else None
    summands = terms(obs, bridge)
    return observable([(_real(coefficient), product) for coefficient, product in summands], wire_of)


def _real(coefficient: Any) -> float:
    value = complex(qml.math.to_numpy(coefficient))
    if abs(value.imag) > _ROUNDING * max(1, abs(value)):
        raise NoisegradError(f"The observable is not Hermitian: a term has the coefficient {value}.")
    return value.real
