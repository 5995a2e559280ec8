"""Split a tape's operations into their structure, which picks a cached model, and their values.

PennyLane builds the tape anew in each call, usually with the same gates and other angles. Planning a model costs far
more than running it, so whatever is likely to change becomes a weight or an input of the model, and the rest
becomes its key.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.operation import Channel, Operator, StatePrepBase

from noisegrad._util.blas import one_blas_thread
from noisegrad.circuit import checks, paulis, states
from noisegrad.engine import Estimate
from noisegrad.errors import NoisegradError
from noisegrad.interop.pennylane import mid_circuit, models, steps
from noisegrad.interop.pennylane.models import OutputRequest
from noisegrad.interop.pennylane.observables import pauli_traces
from noisegrad.interop.pennylane.operations import EQUIVALENTS, EXCITATIONS, INERT, is_fixed_inverse

_KEYWORDS: dict[type, Callable[[Any], tuple]] = {
    qml.PCPhase: lambda op: (("dim", op.hyperparameters["dimension"][0]),),
    qml.PauliError: lambda op: (("operators", "".join(op.hyperparameters["operators"])),),
    qml.PauliRot: lambda op: (("pauli_word", op.hyperparameters["pauli_word"]),),
    qml.MultiControlledX: lambda op: (("control_values", tuple(map(bool, op.control_values))),),
}
#: The operators that a class, its wires, its scalar parameters and `_KEYWORDS` describe in full.
SIMPLE = frozenset([
    *EQUIVALENTS.values(), *_KEYWORDS, *EXCITATIONS,
    qml.GlobalPhase, qml.MultiRZ, qml.CRot, qml.QFT, qml.QubitCarry, qml.QubitSum,
    qml.CPhaseShift00, qml.CPhaseShift01, qml.CPhaseShift10,
])  # fmt: skip
#: The gates with which PennyLane turns the eigenbases of X and Y into that of Z.
_PAULI_BASIS_CHANGES = (qml.H, qml.S, qml.Z)

# A matrix that is differentiated, broadcast or traced by jit takes a symbol for each number that describes it:
# 16^wires for a channel, and twice 4^wires for a unitary.
_MAX_VARIABLE_MAP_WIRES = 4
_MAX_VARIABLE_UNITARY_WIRES = 6
_MAX_CONSTANT_CHANNEL_WIRES = 5
# Up to these sizes, and that of a variable unitary, constants are run-time values too. Each call then costs more, but
# new ones need no new plan.
_RUN_TIME_MATRIX_WIRES = 3
_RUN_TIME_STATE_WIRES = 14
# Circuits up to these sizes cost more to plan than to run. A larger one without noise is worth a plan for the state
# vector, which takes no matrix at run time.
_SMALL_NOISY_WIRES = 8
_SMALL_PURE_WIRES = 5


@dataclass
class _Values:
    """What fills a model's weights, or its inputs. For the inputs, each entry has a leading batch axis."""

    scalars: list[Any] = field(default_factory=list)
    vectors: list[Any] = field(default_factory=list)

    def copy(self) -> _Values:
        return _Values(list(self.scalars), list(self.vectors))

    def count(self) -> steps.SymbolCount:
        return steps.SymbolCount(len(self.scalars), sum(vector.shape[-1] for vector in self.vectors))

    def joined(self, bridge: ModuleType) -> Any:
        """One array, with the scalars and then the vectors along its last axis."""
        parts = list(self.vectors)
        if self.scalars or not parts:
            parts.insert(0, bridge.pack(self.scalars))
        return parts[0] if len(parts) == 1 else qml.math.concatenate(parts, axis=-1)


class Recording:
    """A tape's operations as `steps`, with the values for their symbols.

    Attributes:
        bridge: The module in `interop.bridges` for the framework that the values belong to.
        bits: The bit that each mid-circuit measurement writes.
        steps_before_snapshots: How many steps come before each `qml.Snapshot`.
        rescales_after_snapshot: Whether a norm, by which all results are multiplied, comes after a snapshot.
    """

    def __init__(
        self, operations: Sequence[Operator], bridge: ModuleType, settings: models.DeviceSettings
    ) -> None:
        self.bridge = bridge
        self.settings = settings
        self.method = settings.method
        self.bits = mid_circuit.MeasuredBits()
        self.steps_before_snapshots: list[int] = []
        self.rescales_after_snapshot = False
        self._operations = operations
        self._steps: list[tuple] = []
        self._weights = _Values()
        self._inputs = _Values()
        self._squared_norms: list[Any] = []  # of the states and matrices that the engine normalises
        self._under_condition = False
        self._awaits_noise = settings.noise is not None
        self._extend(operations)
        if self._awaits_noise:
            self._steps.append((steps.apply_noise, ()))
            self._awaits_noise = False

    def followed_by(self, operations: Sequence[Operator]) -> Recording:
        """A recording with a change of basis at the end, which is free of noise. This one stays as it is."""
        if not operations:
            return self
        longer = copy.copy(self)
        longer._steps = list(self._steps)
        longer._weights = self._weights.copy()
        longer._inputs = self._inputs.copy()
        longer._squared_norms = list(self._squared_norms)
        for op in operations:
            if self.settings.noise is not None and type(op) not in _PAULI_BASIS_CHANGES:
                longer._steps.append((steps.refuse_readout_error, op.wires.labels))
        longer._extend(operations)
        return longer

    @property
    def postselects(self) -> bool:
        """Whether a mid-circuit measurement discards an outcome."""
        return mid_circuit.postselects(self._operations)

    @functools.cached_property
    def is_small(self) -> bool:
        """Whether planning costs more than running, so that even constant matrices are best left to run time."""
        noisy = any(isinstance(op, Channel | qml.QubitDensityMatrix) for op in self._operations)
        labels = {label for op in self._operations for label in op.wires.labels}
        return self.method.exact and len(labels) <= (_SMALL_NOISY_WIRES if noisy else _SMALL_PURE_WIRES)

    @functools.cached_property
    def _takes_new_wires(self) -> bool:
        """Whether a constant may add wires. A noise model allows none, and snapshots would have to carry them all."""
        return self.settings.noise is None and not any(
            isinstance(op, qml.Snapshot) for op in self._operations
        )

    def arguments(self) -> tuple[Any, Any]:
        """The model's weights, and its inputs of shape (batch, inputs), which are None without broadcasting."""
        weights = self._weights.joined(self.bridge)
        if self._batch_size() is None:
            return weights, None
        return weights, self._inputs.joined(self.bridge)

    def compiled(self, outputs: tuple[OutputRequest, ...], readout_error: float | None) -> models.Compiled:
        """The model for these outputs, whose final measurements have this readout error."""
        structure = models.Structure(
            tuple(self._steps),
            self._weights.count(),
            self._inputs.count(),
            outputs,
            readout_error,
            self.settings,
        )
        return models.compiled(structure, self._batch_size() or 1)

    def evaluate(self, outputs: tuple[OutputRequest, ...], readout_error: float | None) -> Any:
        """The outputs, side by side on the last axis, in the framework's own array."""
        model = self.compiled(outputs, readout_error).model
        return self._unnormalised(self.bridge.evaluate(model, *self.arguments()))

    def estimate(self, outputs: tuple[OutputRequest, ...], readout_error: float | None) -> Estimate:
        """The outputs and their errors, if the operations hold NumPy's numbers."""
        result = self.compiled(outputs, readout_error).model.estimate(*self.arguments())
        values, errors = map(self._unnormalised, result)
        return Estimate(values, errors, result.method, result.evidence)

    def _batch_size(self) -> int | None:
        sizes = set(map(len, self._inputs.scalars + self._inputs.vectors))
        if len(sizes) > 1:
            raise NoisegradError(f"The batch sizes of the operations do not match: {sorted(sizes)}.")
        return sizes.pop() if sizes else None

    def _unnormalised(self, values: Any) -> Any:
        """The engine normalises amplitudes. PennyLane and its gradients do not, unless they postselect."""
        if self._squared_norms and not mid_circuit.postselects(self._operations):
            for squared_norm in self._squared_norms:
                values = values * qml.math.expand_dims(squared_norm, -1)
        return values

    def _extend(self, operations: Iterable[Operator]) -> None:
        for op in operations:
            if type(op) in SIMPLE:
                self._add_simple(op)
            elif isinstance(op, qml.Snapshot):
                self.steps_before_snapshots.append(len(self._steps))
            elif self._awaits_noise and isinstance(op, qml.Barrier):
                self._steps.append((steps.barrier, op.wires.labels))
            elif not isinstance(op, INERT):
                self._add_other(op)

    def _add_simple(self, op: Operator) -> None:
        operator_class = type(op)
        keywords = _KEYWORDS[operator_class](op) if operator_class in _KEYWORDS else ()
        if isinstance(op, Channel) and self._belongs_in_plan(op.data):
            strengths = map(float, op.data)
            self._steps.append(
                (steps.constant_operator, op.wires.labels, operator_class, keywords, *strengths)
            )
            return
        batch_axes = []
        for value in op.data:
            ndim = getattr(value, "ndim", 0)
            if ndim > 1:
                raise NoisegradError(f"{op.name} takes numbers or batches of them, not shape {value.shape}.")
            batch_axes.append(ndim)
            (self._inputs if ndim else self._weights).scalars.append(value)
        self._steps.append((steps.variable_operator, op.wires.labels, operator_class, keywords, *batch_axes))

    def _belongs_in_plan(self, strengths: Sequence[Any]) -> bool:
        """Whether a channel's strengths should be constants of the plan, though others then need another plan.

        Zeros there allow a state vector, and an approximate method spends nothing on a constant's gradient.
        """
        if any(getattr(value, "ndim", 0) or self.bridge.is_traced(value) for value in strengths):
            return False
        return not self.method.exact or not any(strengths)

    def _add_other(self, op: Operator) -> None:
        if isinstance(op, qml.ops.MidMeasure):
            self.bits.add(op)
            readout_error = self.settings.readout_error
            self._steps.append((steps.measurement, op.wires.labels, op.reset, op.postselect, readout_error))
        elif isinstance(op, qml.ops.Conditional):
            self._add_conditional(op)
        elif is_fixed_inverse(op):
            self._steps.append((steps.inverse_gate, op.wires.labels, type(op.base)))
        elif isinstance(op, qml.BasisState) and self._awaits_noise:
            self._refuse_hidden_from_noise(op, self.bridge.is_traced(op.data[0]))
            self._extend(qml.X(wire) for bit, wire in zip(op.data[0], op.wires) if bit)
        elif isinstance(op, qml.BasisState):  # As angles, other bits need no new plan.
            for bit, wire in zip(op.data[0], op.wires):
                self._add_simple(qml.RX(np.pi * self.bridge.array(bit), wire))
        elif isinstance(op, qml.QubitDensityMatrix):
            self._add_mixed_state(op)
        elif isinstance(op, StatePrepBase):
            self._add_pure_state(op)
        elif isinstance(op, Channel):
            self._add_map(op, op.kraus_matrices())
        elif op.has_decomposition and not (op.has_matrix and self._prefers_matrix(op)):
            self._extend(op.decomposition())
        else:
            self._add_map(op, [op.matrix() if op.has_matrix else op.sparse_matrix().toarray()])

    def _refuse_hidden_from_noise(self, op: Operator, varies: bool) -> None:
        """A matrix or basis state that is known only at run time has no gates for a noise model to find."""
        if varies and self._awaits_noise:
            raise NoisegradError(
                f"A trainable, broadcast or jitted {op.name} has no gates for the device's noise to follow. "
                "Write it with rotations, or give it constant numbers."
            )

    def _add_conditional(self, op: Operator) -> None:
        """Record the operator under `qml.cond`, and then put each of its steps under the condition."""
        condition = self.bits.condition(op.meas_val)
        first_step = len(self._steps)
        was_under_condition = self._under_condition
        self._under_condition = True
        self._extend([op.base])
        self._under_condition = was_under_condition

        for position in range(first_step, len(self._steps)):
            build, labels, *details = self._steps[position]
            is_wide_map = build is steps.variable_map and len(labels) > steps.MAX_TRANSFER_WIRES
            if is_wide_map or build in (steps.mixed_state, steps.pure_state, steps.variable_unitary):
                raise NoisegradError(
                    f"{op.base.name} cannot be under qml.cond: a condition takes no state, and trainable matrices "
                    f"on at most {steps.MAX_TRANSFER_WIRES} wires."
                )
            self._steps[position] = (steps.conditional, labels, condition, build, *details)

    def _prefers_matrix(self, op: Operator) -> bool:
        """PennyLane decomposes a matrix slowly, and not always differentiably, so that is the last resort."""
        if isinstance(op, qml.ControlledQubitUnitary) and self.bridge.is_traced(op.data[0]):
            return True
        if isinstance(op, qml.DiagonalQubitUnitary | qml.ControlledQubitUnitary | qml.SpecialUnitary):
            return len(op.wires) <= _MAX_VARIABLE_MAP_WIRES
        return isinstance(op, qml.QubitUnitary)

    def _varies(self, value: Any, ndim: int) -> bool:
        """Whether a value, of `ndim` axes for one sample, is batched or traced."""
        return value.ndim > ndim or self.bridge.is_traced(value)

    def _add_vector(self, build: Callable[..., Any], op: Operator, vector: Any) -> None:
        """A step whose numbers, of shape (size,) or (batch, size), arrive at run time."""
        batched = vector.ndim > 1
        (self._inputs if batched else self._weights).vectors.append(vector)
        self._steps.append((build, op.wires.labels, steps.VectorSlot(batched, vector.shape[-1])))

    def _add_constant(self, build: Callable[..., Any], op: Operator, values: Sequence[Any]) -> None:
        """A step whose numbers are part of the key."""
        self._steps.append((build, op.wires.labels, _complex_stack(values).tobytes()))

    def _add_map(self, op: Operator, kraus: Sequence[Any]) -> None:
        """A channel from its Kraus operators, or a unitary as the only one."""
        varies = any(self._varies(matrix, 2) for matrix in kraus)
        is_noisy_gate = self._awaits_noise and not isinstance(op, Channel)
        self._refuse_hidden_from_noise(op, varies and is_noisy_gate)
        is_wide_unitary = len(kraus) == 1 and len(op.wires) > _RUN_TIME_MATRIX_WIRES
        if varies:
            _check_variable(op, _MAX_VARIABLE_UNITARY_WIRES if is_wide_unitary else _MAX_VARIABLE_MAP_WIRES)
            if is_wide_unitary:
                self._add_wide_unitary(op, kraus[0])
            else:
                self._add_vector(steps.variable_map, op, _flat_transfer_matrix(kraus, self.bridge))
            return
        if len(kraus) > 1:
            checks.count(f"The number of wires of {op.name}", len(op.wires), 1, _MAX_CONSTANT_CHANNEL_WIRES)
        max_wires = _RUN_TIME_MATRIX_WIRES
        if is_wide_unitary and self._takes_new_wires:
            max_wires = _MAX_VARIABLE_UNITARY_WIRES
        if len(op.wires) > max_wires or self._under_condition or is_noisy_gate or not self.is_small:
            self._add_constant(steps.constant_map, op, kraus)
            return
        stack = _complex_stack(kraus)
        steps.check_trace_preserving(stack, op.wires.labels)
        if is_wide_unitary:
            self._add_wide_unitary(op, stack[0])
        else:
            self._add_vector(steps.variable_map, op, self.bridge.array(paulis.transfer(stack).ravel()))

    def _add_wide_unitary(self, op: Operator, matrix: Any) -> None:
        *batch, size, _ = matrix.shape
        entries = qml.math.reshape(self.bridge.array(matrix, complex_valued=True), (*batch, size * size))
        parts = _real_and_imaginary_parts(entries, self.bridge)
        self._add_vector(steps.variable_unitary, op, parts)
        self._add_squared_norm(qml.math.sum(parts**2, axis=-1) / size)

    def _add_squared_norm(self, squared_norm: Any) -> None:
        self._squared_norms.append(squared_norm)
        self.rescales_after_snapshot |= bool(self.steps_before_snapshots)

    def _add_mixed_state(self, op: Operator) -> None:
        (matrix,) = op.data
        size = 2 ** len(op.wires)
        if matrix.shape[-2:] != (size, size):
            raise NoisegradError(
                f"{op.name} on {len(op.wires)} wires takes a {size}×{size} matrix, not shape {tuple(matrix.shape)}."
            )
        if not self._varies(matrix, 2) and not self.is_small:
            self._add_constant(steps.mixed_state, op, op.data)
            return
        _check_variable(op, checks.MAX_DENSE_WIRES)
        with one_blas_thread():
            if not self.bridge.is_traced(matrix):
                states.check_density(op.name, _complex_stack(op.data))
            expectations = pauli_traces(matrix, self.bridge)
        self._add_vector(steps.mixed_state, op, expectations)

    def _add_pure_state(self, op: Operator) -> None:
        num_wires = len(op.wires)
        used_labels = {label for _, labels, *_ in self._steps for label in labels}
        if num_wires > states.MAX_AMPLITUDE_WIRES or not used_labels.isdisjoint(op.wires):
            if any(map(self.bridge.is_traced, op.data)):
                raise NoisegradError(
                    f"A trainable or jitted {op.name} must come first on its wires, "
                    f"and have at most {states.MAX_AMPLITUDE_WIRES}."
                )
            self._extend(op.decomposition())
            return

        vector = op.state_vector()
        if hasattr(vector, "toarray"):  # a sparse matrix
            vector = vector.toarray().ravel()
        vector = qml.math.reshape(vector, (-1, 2**num_wires) if op.batch_size else (2**num_wires,))
        parts = _real_and_imaginary_parts(vector, self.bridge)
        is_data = isinstance(op, qml.AmplitudeEmbedding)  # The next call will bring another sample.
        if is_data or num_wires <= _RUN_TIME_STATE_WIRES or self._varies(vector, 1):
            self._add_vector(steps.pure_state, op, parts)
        else:
            self._add_constant(steps.pure_state, op, [vector])
        self._add_squared_norm(qml.math.sum(parts**2, axis=-1))


def is_too_wide_to_broadcast(op: Operator) -> bool:
    """Whether `op` has a batch of states or matrices that only constants can stand for, one at a time."""
    if type(op) in SIMPLE:
        return False
    max_wires = states.MAX_AMPLITUDE_WIRES if isinstance(op, StatePrepBase) else _MAX_VARIABLE_MAP_WIRES
    return len(op.wires) > max_wires and op.batch_size is not None


def _check_variable(op: Operator, max_wires: int) -> None:
    subject = f"The number of wires of a trainable, broadcast or jitted {op.name}"
    checks.count(subject, len(op.wires), 1, max_wires)


def _complex_stack(values: Sequence[Any]) -> np.ndarray:
    return np.array([qml.math.to_numpy(value) for value in values], complex)


def _real_and_imaginary_parts(vector: Any, bridge: ModuleType) -> Any:
    """The real parts along the last axis, and then the imaginary parts if the type has any."""
    if "complex" not in str(vector.dtype):
        return bridge.array(vector)
    parts = [bridge.array(qml.math.real(vector)), bridge.array(qml.math.imag(vector))]
    return qml.math.concatenate(parts, axis=-1)


def _flat_transfer_matrix(kraus: Sequence[Any], bridge: ModuleType) -> Any:
    """The Pauli transfer matrix, as (..., size^4), of Kraus operators of shape (..., size, size).

    It is worked out in the framework, which can then differentiate it.
    """
    *batch, size, _ = kraus[0].shape
    matrices = [bridge.array(matrix, complex_valued=True) for matrix in kraus]
    # The sum of K ⊗ K* maps a flattened density matrix to the next one.
    superoperator = sum(k[..., :, None, :, None] * qml.math.conj(k)[..., None, :, None, :] for k in matrices)
    superoperator = qml.math.reshape(superoperator, (*batch, size**2, size**2))
    pauli_basis = bridge.array(paulis.columns(size), complex_valued=True)
    transfer = qml.math.real(qml.math.conj(pauli_basis).T @ superoperator @ pauli_basis) / size
    return qml.math.reshape(transfer, (*batch, -1))
