"""Build and cache the model for the structure of a tape.

A model is made from its cache key and nothing else, so a cached plan cannot serve a different circuit.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any, NamedTuple

import cachetools
import cachetools.keys
import pennylane as qml

from noisegrad.circuit import (
    FIRST_BIT,
    Circuit,
    I,
    NoiseModel,
    Observable,
    Snapshot,
    Success,
    checks,
    without_final_readout,
)
from noisegrad.engine import Method, Model
from noisegrad.interop.pennylane.mid_circuit import BitLabel
from noisegrad.interop.pennylane.observables import observable
from noisegrad.interop.pennylane.steps import CircuitBuilder, SymbolCount

# A model counts in the cache for the memory of its plan, but for no less than lets `_MAX_MODELS` fill it, and for no
# more than lets `_MIN_MODELS` fit. So the few models of one training step stay, however large they are.
_CACHE_BYTES = 2**30
_MIN_MODELS = 4
_MAX_MODELS = 1024


class DeviceSettings(NamedTuple):
    """What a device was given. `readout_error` is the probability that a measured bit flips."""

    wires: tuple
    readout_error: float
    method: Method
    memory: float | None
    noise: NoiseModel | None


class OutputRequest(NamedTuple):
    """One output of a model, in terms of wire labels.

    Attributes:
        kind: `Observable`, `Probabilities`, `PauliExpectations` or `Success`; or None for wires that will be sampled.
        subject: Constant terms for an observable, and wire labels for the others.
        after_steps: For a snapshot, how many steps come before it.
    """

    kind: type | None
    subject: tuple = ()
    after_steps: int | None = None

    def labels(self) -> Iterable[Any]:
        if self.kind is not Observable:
            return self.subject
        return [label for _, product in self.subject for labels, _ in product for label in labels]


class Structure(NamedTuple):
    """All that a model is built from.

    Attributes:
        steps: The operations, as `steps` describes them.
        final_readout_error: The probability that a bit flips when it is measured at the end. It is None for
            outputs that feel no readout error, not even that of the noise model, such as states.
    """

    steps: tuple
    weights: SymbolCount
    inputs: SymbolCount
    outputs: tuple[OutputRequest, ...]
    final_readout_error: float | None
    settings: DeviceSettings


class Compiled(NamedTuple):
    """A model, the wire of its circuit on which each label ends, its bytes in the cache, and its key there."""

    model: Model
    wire_of: dict[Hashable, int]
    size: float
    structure: Structure


@cachetools.cached(
    cachetools.LRUCache(_CACHE_BYTES, getsizeof=lambda entry: entry.size),
    key=lambda structure, batch: cachetools.keys.hashkey(structure),  # It hashes the steps only once.
    lock=threading.Lock(),
)
def compiled(structure: Structure, batch: int) -> Compiled:
    """The model for this structure, with its plan for a first call of `batch` samples."""
    settings = structure.settings
    gate_labels = [label for _, labels, *_ in structure.steps for label in labels]
    measured_labels = [label for output in structure.outputs for label in output.labels()]
    labels = _in_users_order(gate_labels + measured_labels, settings.wires)
    if settings.noise is not None:
        labels = _as_noise_numbers_them(labels, settings.wires)

    builder = CircuitBuilder(labels, structure.weights, structure.inputs, settings.noise)
    snapshots = _build_steps(builder, structure)
    circuit = _with_readout_errors(builder, measured_labels, structure.final_readout_error)

    outputs = [
        snapshots.get(number) or _output(request, builder)
        for number, request in enumerate(structure.outputs)
        if request.kind is not None
    ]
    model = Model(circuit, outputs or [I()], method=settings.method, memory=settings.memory)
    size = min(max(model.plan_for(batch).memory, _CACHE_BYTES / _MAX_MODELS), _CACHE_BYTES / _MIN_MODELS)
    return Compiled(model, builder.wire_of, size, structure)


def _build_steps(builder: CircuitBuilder, structure: Structure) -> dict[int, Snapshot]:
    """Add the steps to the builder's circuit. Gives the outputs that are snapshots, by their numbers."""
    due: dict[int | None, list[int]] = {}
    for number, request in enumerate(structure.outputs):
        due.setdefault(request.after_steps, []).append(number)
    snapshots = {}
    with qml.QueuingManager.stop_recording():
        for position in range(len(structure.steps) + 1):
            for number in due.get(position, ()):
                snapshots[number] = builder.circuit.snapshot(_output(structure.outputs[number], builder))
            if position < len(structure.steps):
                build, *details = structure.steps[position]
                build(builder, *details)
    return snapshots


def _in_users_order(labels: Iterable[Hashable], device_wires: tuple) -> list[Any]:
    """Each wire label once. The planner sweeps across the wires, so they keep the order that the user had in mind."""
    used: dict[Any, None] = dict.fromkeys(label for label in labels if not isinstance(label, BitLabel))
    if all(isinstance(label, Integral) for label in used):
        return sorted(used)
    return [label for label in dict.fromkeys(device_wires) | used if label in used]


def _as_noise_numbers_them(labels: list[Any], device_wires: tuple) -> list[Any]:
    """The label of each wire of a noise model, which tells wires apart by their numbers, used or not."""
    labels = list(dict.fromkeys([*device_wires, *labels]))
    numbers = [
        label for label in labels if label is not None
    ]  # None is the spare wire of a sampled identity.
    if all(isinstance(label, Integral) and int(label) >= 0 for label in numbers):
        num_wires = checks.count("The number of wires", max(numbers, default=0) + 1, high=checks.MAX_WIRES)
        return list(dict.fromkeys([*range(num_wires), *labels]))
    return labels


def _with_readout_errors(
    builder: CircuitBuilder, measured_labels: list[Any], final_error: float | None
) -> Circuit:
    """The builder's circuit, with readout error on its mid-circuit measurements and on the wires measured last."""
    circuit = builder.circuit
    errors = dict(builder.readout_errors)
    if final_error:
        errors.update((wire, final_error) for wire in builder.wires(measured_labels) if wire < FIRST_BIT)
    for wire, probability in sorted(errors.items()):
        circuit.readout(probability, wire)
    misread_wires = sorted({op.wires[0] for op in circuit.operations if op.kind.is_readout})
    if final_error is not None or not misread_wires:
        return circuit
    # A measurement with nothing after it would count as final, and lose its error along with the others.
    for wire in misread_wires:
        circuit.add("identity", wire)
    return circuit.replace(without_final_readout(circuit.operations))


def _output(request: OutputRequest, builder: CircuitBuilder) -> Any:
    if request.kind is Success:
        return Success()
    if request.kind is Observable:
        return observable(request.subject, builder.wire_of)
    return request.kind(builder.wires(request.subject))  # type: ignore[misc]
