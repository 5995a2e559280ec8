"""PennyLane operators, with numbers or symbols for parameters, as our operations."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import autoray
import numpy as np
import pennylane as qml
from pennylane.allocation import Allocate, Deallocate
from pennylane.operation import Operator

from noisegrad.circuit import KINDS, Expression, Operation, channels, checks, gates, substitute
from noisegrad.errors import NoisegradError

# `qml.math` then treats a symbol as NumPy does.
autoray.register_backend(Expression, "numpy")

#: The PennyLane class that equals each of our gates and channels, with its parameters in the same order.
EQUIVALENTS: dict[str, type] = {
    "x": qml.X, "y": qml.Y, "z": qml.Z, "h": qml.H, "s": qml.S, "t": qml.T, "sx": qml.SX,
    "cnot": qml.CNOT, "cy": qml.CY, "cz": qml.CZ, "ch": qml.CH,
    "swap": qml.SWAP, "iswap": qml.ISWAP, "ecr": qml.ECR,
    "toffoli": qml.Toffoli, "ccz": qml.CCZ, "cswap": qml.CSWAP,
    "rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "phase": qml.PhaseShift, "rot": qml.Rot, "u3": qml.U3,
    "rxx": qml.IsingXX, "ryy": qml.IsingYY, "rzz": qml.IsingZZ,
    "crx": qml.CRX, "cry": qml.CRY, "crz": qml.CRZ, "cphase": qml.ControlledPhaseShift,
    "amplitude_damping": qml.AmplitudeDamping, "phase_damping": qml.PhaseDamping,
    "generalized_amplitude_damping": qml.GeneralizedAmplitudeDamping,
    "bit_flip": qml.BitFlip, "phase_flip": qml.PhaseFlip, "depolarizing": qml.DepolarizingChannel,
    "reset_error": qml.ResetError, "thermal_relaxation": qml.ThermalRelaxationError,
}  # fmt: skip
#: Operators that leave a density matrix as it is.
INERT = (qml.Identity, qml.GlobalPhase, qml.Barrier, qml.WireCut, qml.Snapshot)
#: The rotations of quantum chemistry. Each has one angle, and the same decomposition on any wires.
EXCITATIONS = frozenset([
    qml.SingleExcitation, qml.SingleExcitationPlus, qml.SingleExcitationMinus,
    qml.DoubleExcitation, qml.DoubleExcitationPlus, qml.DoubleExcitationMinus,
    qml.OrbitalRotation, qml.FermionicSWAP,
])  # fmt: skip

_KINDS = {operator_class: KINDS[name] for name, operator_class in EQUIVALENTS.items()}
_MATRIX_OPERATORS = (
    qml.QubitUnitary,
    qml.ControlledQubitUnitary,
    qml.DiagonalQubitUnitary,
    qml.SpecialUnitary,
)
# A rotation about a dense generator holds matrices of 16^wires numbers, two for each gap between its eigenvalues.
_MAX_GENERATOR_WIRES = 4


def convert(op: Operator) -> list[Operation]:
    """The operations that `op` stands for. Their wires are still PennyLane's labels."""
    wires = tuple(op.wires)
    parameters = tuple(map(_scalar, op.data))
    symbolic = any(np.asarray(parameter).dtype == object for parameter in parameters)
    if type(op) in _KINDS:
        return [Operation(_KINDS[type(op)], parameters, wires)]
    if isinstance(op, INERT):
        return []
    if isinstance(op, qml.PauliRot | qml.MultiRZ):
        return _pauli_rotation(parameters[0], op.hyperparameters.get("pauli_word", "Z" * len(wires)), wires)
    if isinstance(op, qml.PauliError):
        return _pauli_error(parameters[0], op.hyperparameters["operators"], wires)
    if isinstance(op, qml.operation.Channel) and not symbolic:
        return [Operation(channels.kraus(op.kraus_matrices(), len(wires)), (), wires)]
    if isinstance(op, qml.ops.Adjoint) and type(op.base) in _KINDS:
        (base,) = convert(op.base)
        if base.kind.inverse:
            return [base.kind.inverse(base)]
    if type(op) in EXCITATIONS and isinstance(parameters[0], Expression):
        return _excitation(type(op), parameters[0], wires)
    if not symbolic and _is_small_unitary(op):
        return [Operation(gates.unitary(op.matrix(), len(wires)), (), wires)]
    refuse_dynamic_wires(op)
    return _decomposed(op)


def is_fixed_inverse(op: Operator) -> bool:
    """Whether it inverts a gate without parameters, and is one gate of ours too, as `qml.adjoint(qml.S)` is."""
    if not isinstance(op, qml.ops.Adjoint) or op.data or type(op.base) not in _KINDS:
        return False
    return bool(_KINDS[type(op.base)].inverse)


def refuse_dynamic_wires(op: Operator) -> None:
    """Refuse `qml.allocate`, since a circuit's wires are fixed when it is planned."""
    if isinstance(op, Allocate | Deallocate):
        raise NoisegradError(
            "qml.allocate is not supported. Name the work wires yourself, or let "
            "qml.transforms.resolve_dynamic_wires(qnode, min_int=first_free_wire) name them."
        )


def _scalar(value: Any) -> Any:
    """The number or symbol in an array without axes. Anything else stays as it is."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _is_small_unitary(op: Operator) -> bool:
    """Whether to take `op` as one matrix. Templates are left to decompose, so that noise rules find their gates."""
    is_one_gate = isinstance(op, _MATRIX_OPERATORS) or not op.has_decomposition
    return is_one_gate and op.has_matrix and len(op.wires) <= checks.MAX_CHANNEL_WIRES


def _pauli_rotation(angle: Any, word: str, wires: Sequence[Any]) -> list[Operation]:
    word, wires = channels.without_identities(word, wires)
    if not word:  # a global phase
        return []
    return [Operation(gates.pauli_rotation(word), (angle,), wires)]


def _pauli_error(probability: Any, word: str, wires: Sequence[Any]) -> list[Operation]:
    word, wires = channels.without_identities(word, wires)
    if not word:
        return []
    return [Operation(channels.pauli_error(word), (probability,), wires)]


def _excitation(operator_class: type, angle: Expression, labels: Sequence[Any]) -> list[Operation]:
    """PennyLane's decomposition, which it would build anew for each of a molecule's hundreds of excitations."""
    operations = []
    for op in _excitation_template(operator_class, len(labels)):
        parameters = substitute(op.parameters, lambda _: angle) if op.parameters else ()
        operations.append(Operation(op.kind, parameters, tuple([labels[wire] for wire in op.wires])))
    return operations


@functools.cache
def _excitation_template(operator_class: type, num_wires: int) -> list[Operation]:
    """The decomposition on wires 0, 1, …, with a placeholder for the angle."""
    op = operator_class(0.0, wires=range(num_wires))
    op.data = (Expression("weight", 0),)
    return _decomposed(op)


def _decomposed(op: Operator) -> list[Operation]:
    """PennyLane's decomposition or, where that fails, the rotation about the operator's generator."""
    try:
        return [part for child in op.decomposition() for part in convert(child)]
    except Exception as error:  # PennyLane's rules fail on symbols in many different ways.
        rotation = _as_rotation(op)
        if rotation is not None:
            return rotation
        if isinstance(error, NoisegradError):
            raise type(error)(f"In {op.name}: {error}") from None
        raise NoisegradError(
            f"{op.name} on wires {list(op.wires)} does not decompose into gates whose angles are numbers "
            "or formulas in the weights and inputs. Write it with such gates, or give it constants."
        ) from error


def _as_rotation(op: Operator) -> list[Operation] | None:
    """The operations for an `op` of the form exp(−i·angle·H), or None if it has another form."""
    if isinstance(op, qml.ops.Exp) and op.has_generator:
        return _evolution(op.base, -_scalar(op.coeff).imag)
    has_one_angle = len(op.data) == 1 and np.ndim(op.data[0]) == 0
    if has_one_angle and op.has_generator and len(op.wires) <= _MAX_GENERATOR_WIRES:
        return [_dense_rotation(-op.generator(), _scalar(op.data[0]), op.wires)]
    return None


def _evolution(hamiltonian: Operator, time: Any) -> list[Operation]:
    """exp(−i·time·H), exactly: a rotation for each Pauli term if they all commute, or else one dense rotation."""
    terms = hamiltonian.pauli_rep
    if terms is not None and all(a.commutes_with(b) for a, b in itertools.combinations(terms, 2)):
        rotations = []
        for word, coefficient in terms.items():
            angle = 2 * time * _real(_scalar(coefficient))
            rotations += _pauli_rotation(angle, "".join(word.values()), tuple(word))
        return rotations
    is_constant = not any(np.asarray(value).dtype == object for value in hamiltonian.data)
    if not is_constant or len(hamiltonian.wires) > _MAX_GENERATOR_WIRES:
        raise NoisegradError(
            f"qml.evolve under terms that do not commute takes constant coefficients and at most "
            f"{_MAX_GENERATOR_WIRES} wires. Use qml.TrotterProduct."
        )
    return [_dense_rotation(hamiltonian, time, hamiltonian.wires)]


def _real(coefficient: Any) -> Any:
    """The coefficient of a Hamiltonian, as a symbol or a float."""
    if isinstance(coefficient, Expression):
        return coefficient
    if not np.isclose(np.imag(coefficient), 0):
        raise NoisegradError(f"The Hamiltonian is not Hermitian: a term has the coefficient {coefficient}.")
    return float(np.real(coefficient))


def _dense_rotation(hamiltonian: Operator, angle: Any, wires: Sequence[Any]) -> Operation:
    """exp(−i·angle·H) as one gate."""
    matrix = checks.hermitian("The generator", qml.matrix(hamiltonian, wire_order=wires), len(wires))
    kind = gates.rotation(np.asarray(matrix, complex).tobytes(), len(matrix))
    return Operation(kind, (angle,), tuple(wires))
