"""The transform that the device asks PennyLane to apply to each tape before it runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pennylane as qml
from pennylane.devices import default_mixed, default_qubit, preprocess
from pennylane.measurements import MeasurementProcess
from pennylane.operation import Channel, Operator
from pennylane.tape import QuantumScript
from pennylane.wires import Wires

from noisegrad.interop.pennylane import mid_circuit
from noisegrad.interop.pennylane.operations import is_fixed_inverse, refuse_dynamic_wires
from noisegrad.interop.pennylane.recording import SIMPLE, is_too_wide_to_broadcast
from noisegrad.interop.pennylane.state_preparation import check_before_decomposing, with_whole_states

NAME = "noisegrad.mixed"

_SIMPLE_ON_DEFAULT_MIXED = frozenset(
    operator_class
    for operator_class in SIMPLE
    if operator_class.__name__ in default_mixed.DEFAULT_MIXED_GATES
)


@qml.transform
def prepare(
    tape: QuantumScript, wires: Wires | None, backprop: bool, has_noise_model: bool, is_last: bool
) -> tuple[Sequence[QuantumScript], Any]:
    """Check a tape as default.mixed does, and decompose the operators that the device does not take.

    It is one transform that skips the steps with nothing to do, since each costs more than a small circuit.

    Args:
        wires: The device's wires, or None for any.
        backprop: Whether the tape holds a framework's own arrays, which the engine will differentiate.
        has_noise_model: Whether the device has one. It needs the barriers, and a state's gates.
        is_last: Whether the tape goes straight to the engine. If so, our own gates stay whole: as CNOT–RZ–CNOT, a ZZ
            rotation would widen the light cones, and get three gates' noise. If a transform follows, it must find the
            gates of default.mixed, so that it puts its channels in the same places.
    """
    simple = SIMPLE if is_last else _SIMPLE_ON_DEFAULT_MIXED
    is_simple = simple.issuperset(map(type, tape.operations))
    if not is_simple:
        for op in tape.operations:
            refuse_dynamic_wires(op)
    _validate_wires(tape, wires)
    if not is_simple:
        tape = _decomposed(tape, backprop, has_noise_model, is_last)

    if backprop and tape.shots:
        preprocess.no_sampling(tape, name=f"backprop + {NAME}")
    preprocess.validate_measurements.tape_transform(
        tape, _is_analytic, default_qubit.accepted_sample_measurement, name=NAME
    )
    preprocess.validate_observables.tape_transform(tape, _is_observable, name=NAME)

    if not is_simple and _runs_sample_by_sample(tape):
        return qml.transforms.broadcast_expand(tape)
    return (tape,), preprocess.null_postprocessing


def _validate_wires(tape: QuantumScript, wires: Wires | None) -> None:
    """PennyLane's check is slow, so it runs only where a quick look at the labels leaves a doubt."""
    labels = {label for element in tape.circuit for label in element.wires.labels}
    if wires and labels.issubset(wires.labels):
        return
    if not wires and set(map(type, labels)) <= {int, str}:
        return
    preprocess.validate_device_wires(tape, wires, name=NAME)


def _decomposed(tape: QuantumScript, backprop: bool, has_noise_model: bool, is_last: bool) -> QuantumScript:
    """The tape in the device's gates. Its measurements stay aside, or a Hamiltonian would be copied term by term."""
    # A noise model, or a transform that follows, may put noise after each gate of a state's decomposition.
    keep_states_whole = backprop and is_last and not has_noise_model
    operations = with_whole_states(tape.operations) if keep_states_whole else tape.operations
    gates = {*default_mixed.DEFAULT_MIXED_GATES, "MidMeasureMP"}
    gates_only = QuantumScript(operations, shots=tape.shots)

    def stops(op: Operator) -> bool:
        if is_last and (type(op) in SIMPLE or is_fixed_inverse(op)):
            return True
        return (has_noise_model and isinstance(op, qml.Barrier)) or _stops_decomposing(op)

    (decomposed,), _ = preprocess.decompose(gates_only, stops, target_gates=gates, name=NAME)
    return QuantumScript(decomposed.operations, tape.measurements, tape.shots)


def _stops_decomposing(op: Operator) -> bool:
    if op.name in default_mixed.DEFAULT_MIXED_GATES or isinstance(op, Channel | qml.ops.MidMeasure):
        return True
    check_before_decomposing(op)
    return False


def _runs_sample_by_sample(tape: QuantumScript) -> bool:
    if tape.shots and mid_circuit.postselects(tape.operations) and tape.batch_size:
        return True  # Each sample keeps its own number of shots.
    return any(map(is_too_wide_to_broadcast, tape.operations))


def _is_analytic(mp: MeasurementProcess) -> bool:
    """A sum of Paulis passes without a walk over its terms, here and in `_is_observable`."""
    if isinstance(mp, qml.measurements.ExpectationMP) and mp.obs is not None and mp.obs.pauli_rep is not None:
        return True
    return default_qubit.accepted_analytic_measurement(mp)


def _is_observable(obs: Operator) -> bool:
    return obs.pauli_rep is not None or default_mixed.observable_stopping_condition(obs)
