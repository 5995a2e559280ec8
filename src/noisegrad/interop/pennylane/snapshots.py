"""Read a tape's `qml.Snapshot`s from one simulation, so that their cost grows only with the tape's length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pennylane as qml
from pennylane.measurements import MeasurementProcess, ProbabilityMP
from pennylane.operation import Channel, Operator, StatePrepBase

from noisegrad.interop.pennylane import analytic
from noisegrad.interop.pennylane.recording import Recording

# Snapshots evolve a density matrix. On more wires than this, and without noise, a state vector for each costs less.
_MAX_PURE_WIRES = 8


def can_share(operations: Sequence[Operator], recording: Recording) -> bool:
    """Whether one model can serve the snapshots among these operations, which `recording` holds."""
    if not recording.method.exact or recording.settings.readout_error or recording.rescales_after_snapshot:
        return False
    has_begun = False
    for op in operations:
        has_begun |= isinstance(op, qml.Snapshot)
        is_late_state = has_begun and isinstance(op, StatePrepBase | qml.QubitDensityMatrix)
        if is_late_state or isinstance(op, qml.ops.MidMeasure):
            return False
    is_noisy = any(isinstance(op, Channel) for op in operations)
    return is_noisy or len({label for op in operations for label in op.wires.labels}) <= _MAX_PURE_WIRES


def leaves_state(mp: MeasurementProcess) -> bool:
    """Whether it can be read without gates that change the basis."""
    return not (isinstance(mp, ProbabilityMP) and mp.diagonalizing_gates())


def measure(recording: Recording, measurements: dict[int, MeasurementProcess]) -> dict[int, Any]:
    """The result of each measurement without shots. The keys are the numbers of their snapshots on the tape."""
    outputs = analytic.Outputs(recording, readout_error=None)
    readers = {}
    for number, mp in measurements.items():
        outputs.after_steps = recording.steps_before_snapshots[number]
        readers[number] = analytic.reader(mp, outputs)
    return {number: read(outputs.values) for number, read in readers.items()}
