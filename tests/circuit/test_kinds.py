"""Every gate and channel against the oracle's textbook matrices and against PennyLane."""

import itertools
import pickle

import numpy as np
import oracle
import pennylane as qml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import noisegrad as ng
from noisegrad.circuit import CHANNELS, GATES, average_infidelity, channels, gates

WORDS = ["Y", "XZ", "YXZ", "ZYXY"]
RNG = np.random.default_rng(0)
UNITARY, KRAUS = oracle.random_kraus(RNG, 3)[0], oracle.random_kraus(RNG, 2, 3)
ALL_GATES = [*GATES.values(), *map(gates.pauli_rotation, WORDS), gates.unitary(UNITARY, 3)]
ALL_CHANNELS = [kind for kind in CHANNELS.values() if kind.role == "channel"]
ALL_CHANNELS += [*map(channels.pauli_error, ["I", "Y", "XIZ"]), channels.kraus(KRAUS, 2)]
SMALL = [kind for kind in ALL_GATES + ALL_CHANNELS if kind.num_wires <= 3]


def label(kind):
    return kind.name + (kind.data if isinstance(kind.data, str) else "")


def values_for(kind, seed):
    rng = np.random.default_rng(seed)
    if kind.role == "gate" or kind.name == "kraus":
        return rng.uniform(-7, 7, len(kind.parameters)).tolist()
    return oracle.random_strengths(rng, kind.name, [], edges=True)


def superoperator(mixture):
    return sum(weight * np.kron(k, np.conj(k)) for weight, k in mixture)


def unweighted(operators):
    return superoperator((1, k) for k in operators)


def unitary_of(operations, wires):
    total = np.eye(2**wires).reshape((2,) * wires + (-1,))
    for op in operations:
        total = oracle.act(oracle.mixture(op.kind, op.parameters)[0][1], total, op.wires)
    return total.reshape(2**wires, -1)


@pytest.mark.parametrize("kind", SMALL, ids=label)
@settings(derandomize=True, max_examples=8, deadline=None)
@given(seed=st.integers(0, 10**6))
def test_transfer_matrix_and_kraus_operators_match_the_textbook(kind, seed):
    values = values_for(kind, seed)
    expected = superoperator(oracle.mixture(kind, values))
    strings = np.array([oracle.pauli(w).ravel() for w in itertools.product("IXYZ", repeat=kind.num_wires)])
    transfer = strings.conj() @ expected @ strings.T / 2**kind.num_wires
    np.testing.assert_allclose(kind.transfer(*values), transfer, atol=1e-14)
    np.testing.assert_allclose(unweighted(kind.kraus(*values)), expected, atol=1e-14)


@pytest.mark.parametrize("kind", [k for k in SMALL if not k.expand] + [CHANNELS["readout"]], ids=label)
def test_basis_preserves_the_trace_exactly_and_has_no_rounding_noise(kind):
    first_rows = np.zeros_like(kind.basis[:, 0])
    first_rows[0, 0] = 1
    assert np.array_equal(kind.basis[:, 0], first_rows)
    assert kind.features(*values_for(kind, 0))[0] == 1.0
    for exact in (0, 1):
        distance = abs(abs(kind.basis) - exact)
        assert not ((distance > 0) & (distance < 1e-9)).any()


@pytest.mark.parametrize("kind", ALL_GATES, ids=label)
def test_inverse_and_expansion(kind):
    n = kind.num_wires
    op = ng.circuit.Operation(kind, tuple(values_for(kind, 1)), tuple(np.roll(range(n), 1).tolist()))
    np.testing.assert_allclose(unitary_of([op, kind.inverse(op)], n), np.eye(2**n), atol=1e-14)
    if kind.expand:
        steps = kind.expand(op.parameters, op.wires)
        assert not any(step.kind.expand for step in steps)
        np.testing.assert_allclose(unitary_of(steps, n), unitary_of([op], n), atol=1e-14)


@pytest.mark.parametrize("kind", ALL_GATES + ALL_CHANNELS, ids=label)
def test_a_kind_stays_the_same_object_through_pickling(kind):
    assert pickle.loads(pickle.dumps(kind)) is kind


def test_equal_matrices_give_one_kind_that_later_edits_do_not_reach():
    matrix = oracle.H.copy()
    kind = gates.unitary(matrix, 1)
    assert gates.unitary(matrix.tolist(), 1) is kind
    matrix[:] = 0
    np.testing.assert_allclose(kind.kraus()[0], oracle.H)


def test_single_precision_matrices_are_accepted_and_lose_no_trace():
    kind = channels.kraus(KRAUS.astype(np.complex64), 2)
    assert np.array_equal(kind.basis[0, 0], np.eye(16)[0])


PENNYLANE = {
    "identity": qml.Identity, "x": qml.X, "y": qml.Y, "z": qml.Z, "h": qml.H, "s": qml.S, "t": qml.T,
    "sx": qml.SX, "sdg": qml.adjoint(qml.S), "tdg": qml.adjoint(qml.T), "sxdg": qml.adjoint(qml.SX),
    "toffoli": qml.Toffoli, "rxx": qml.IsingXX, "ryy": qml.IsingYY, "rzz": qml.IsingZZ, "rot": qml.Rot,
    "rzx": lambda t, wires: qml.PauliRot(t, "ZX", wires), "phase": qml.PhaseShift, "cphase": qml.CPhase,
    "phase_damping": qml.PhaseDamping, "amplitude_damping": qml.AmplitudeDamping, "bit_flip": qml.BitFlip,
    "phase_flip": qml.PhaseFlip, "depolarizing": qml.DepolarizingChannel, "reset_error": qml.ResetError,
    "generalized_amplitude_damping": qml.GeneralizedAmplitudeDamping,
    "thermal_relaxation": qml.ThermalRelaxationError,
}  # fmt: skip


@pytest.mark.parametrize("name", GATES)
def test_gates_follow_pennylane(name):
    kind = GATES[name]
    values = values_for(kind, 2)
    theirs = (PENNYLANE.get(name) or getattr(qml, name.upper()))(*values, wires=range(kind.num_wires))
    np.testing.assert_allclose(kind.matrix(*values), qml.matrix(theirs), atol=1e-14)
    if values:
        assert list(kind.frequencies) == [tuple(f) for f in theirs.parameter_frequencies]


@pytest.mark.parametrize("name", sorted(set(CHANNELS) & set(PENNYLANE)))
@pytest.mark.parametrize("seed", range(4))
def test_channels_follow_pennylane(name, seed):
    values = values_for(CHANNELS[name], seed)
    theirs = PENNYLANE[name](*values, wires=0).kraus_matrices()
    # PennyLane adds 1e-14 under its square roots.
    np.testing.assert_allclose(unweighted(CHANNELS[name].kraus(*values)), unweighted(theirs), atol=2e-7)


def test_average_infidelity_is_the_mean_over_the_six_axis_states():
    states = [(oracle.I + sign * oracle.pauli(p)) / 2 for p in "XYZ" for sign in (1, -1)]
    for kind in ALL_CHANNELS:
        if kind.num_wires == 1:
            values = values_for(kind, 3)
            channel = superoperator(oracle.mixture(kind, values))
            fidelity = np.mean([rho.ravel().conj() @ channel @ rho.ravel() for rho in states]).real
            assert average_infidelity(kind, values) == pytest.approx(1 - fidelity, abs=1e-14)
    assert average_infidelity("Two-qubit depolarizing", 0.1) == pytest.approx(0.08)
    assert average_infidelity("readout", (0.02, 0.04)) == pytest.approx(0.03)
