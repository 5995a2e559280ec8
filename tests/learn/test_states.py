"""State preparation and ground states, against dense matrices and the NRQNN paper."""

import functools

import numpy as np
import oracle
import pytest

import noisegrad as ng
from noisegrad.learn import cost_observable

NOISE = ng.NoiseModel().add("amplitude_damping", 0.1).add("readout", (0.05, 0.1))
ZERO, EYE = np.diag([1.0, 0]), np.eye(2)


def kron(*matrices):
    return functools.reduce(np.kron, matrices)


@pytest.mark.parametrize(
    ("name", "reward"),
    [
        ("z", kron(ZERO, ZERO, ZERO)),
        ("x", kron(*[(EYE + oracle.pauli("X")) / 2] * 3)),
        ("y", kron(*[(EYE + oracle.pauli("Y")) / 2] * 3)),
        ("y-parity", (np.eye(8) + oracle.pauli("YYY")) / 2),
        ("hermitian", kron(ZERO, EYE, EYE)),
        ("local", (kron(ZERO, EYE, EYE) + kron(EYE, ZERO, EYE) + kron(EYE, EYE, ZERO)) / 3),
        ("x-local", np.eye(8) / 2 + sum(map(oracle.pauli, ["XII", "IXI", "IIX"])) / 6),
        ("2-local", (kron(ZERO, ZERO, EYE) + kron(EYE, ZERO, ZERO)) / 2),
        ("9-local", kron(ZERO, ZERO, ZERO)),
    ],
)
def test_named_costs(name, reward):
    np.testing.assert_allclose(cost_observable(name, 3).matrix(range(3)), np.eye(8) - reward, atol=1e-14)


@pytest.mark.parametrize(
    ("target", "vector"),
    [
        ("zeros", np.eye(8)[0]),
        ("110", np.eye(8)[6]),
        ("plus", np.ones(8)),
        ("ghz", np.eye(8)[0] + np.eye(8)[7]),
        (ng.Circuit(3).h(2).s(2), np.eye(8)[0] + 1j * np.eye(8)[1]),
        (np.arange(8) * np.exp(1j * np.arange(8)),) * 2,
    ],
)
def test_fidelity_is_the_overlap_with_the_target_whatever_the_readout(target, vector):
    circuit = ng.ansatz.hardware_efficient(3, 2)
    training = ng.train(ng.StatePreparation(circuit, "hermitian", target), NOISE, steps=2)
    state = oracle.state(NOISE.apply(circuit), training.weights[0])
    expected = np.vdot(vector, state @ vector).real / np.vdot(vector, vector).real
    assert training.final["fidelity"][0] == pytest.approx(expected, abs=1e-12)


def test_each_seed_has_its_own_reachable_target():
    circuit = ng.ansatz.hardware_efficient(3, 2)
    task = ng.StatePreparation(circuit, target="random")
    training = ng.train(task, NOISE, seeds=2, steps=2)
    for seed, weights in enumerate(training.weights):
        angles = task.target_angles(seed).reshape(circuit.weight_shape)
        overlap = np.trace(oracle.state(circuit, angles) @ oracle.state(NOISE.apply(circuit), weights)).real
        assert training.final["fidelity"][seed] == pytest.approx(overlap, abs=1e-12)
        assert task.model(seed=seed)(angles) == pytest.approx(0, abs=1e-12)
        assert task.model(NOISE, seed)(weights) == pytest.approx(training.final["cost"][seed])


def test_log_fidelity_survives_where_fidelity_underflows():
    training = ng.train(ng.StatePreparation(ng.ansatz.layered(900, 1, "rx"), "local"), steps=0)
    expected = 2 * np.log(abs(np.cos(training.weights / 2))).sum()
    assert expected < -800
    assert training.final["log_fidelity"][0] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("qubits", [4, 9])
def test_exact_energy_of_the_critical_ising_ring(qubits):
    hamiltonian = -sum(ng.Z(i) @ ng.Z((i + 1) % qubits) + ng.X(i) for i in range(qubits))
    task = ng.GroundState(ng.ansatz.hardware_efficient(qubits, 1), hamiltonian)
    assert task.exact_energy == pytest.approx(-2 / np.sin(np.pi / (2 * qubits)), abs=1e-9)


def test_exact_energy_of_zero_and_of_too_many_qubits():
    def energy(qubits):
        return ng.GroundState(ng.ansatz.hardware_efficient(qubits, 1), cost_observable("local", qubits))

    assert energy(9).exact_energy == pytest.approx(0, abs=1e-9)
    assert set(ng.train(energy(30), steps=1).final) == {"cost", "energy"}


def test_ground_state_is_found():
    hamiltonian = ng.Z(0) @ ng.Z(1) + 0.5 * ng.X(0) + 0.5 * ng.X(1)
    training = ng.train(ng.GroundState(ng.ansatz.hardware_efficient(2, 2), hamiltonian), steps=200, seeds=3)
    assert np.median(training.final["energy"]) == pytest.approx(-np.sqrt(2), abs=1e-3)
    np.testing.assert_allclose(
        training.final["energy_error"], training.final["energy"] + np.sqrt(2), atol=1e-12
    )


def medians(observable, channel, strengths, qubits=10, target="zeros", seeds=16, **options):
    task = ng.StatePreparation(ng.ansatz.hardware_efficient(qubits, 2), observable, target)
    summary = ng.train(task, channel, strengths=strengths, seeds=seeds, record_every=999, **options).summary()
    return summary.groupby("strength").median(numeric_only=True)


def test_the_effects_in_the_nrqnn_paper():
    assert medians("y", "phase_damping", [0, 0.9]).cost.tolist() == pytest.approx([0.01, 1], abs=0.05)
    assert medians("z", "amplitude_damping", [0.1, 0.9]).cost.tolist() == pytest.approx([0.54, 0], abs=0.1)
    hermitian = medians("hermitian", "phase_damping", [0.1, 0.9])
    assert hermitian.cost.max() < 0.02
    assert hermitian.fidelity.max() < 0.01


@pytest.mark.parametrize("remedy", [{"restart_every": 40}, {"anneal": 0.5}])
def test_remedies_reach_the_best_fidelity_under_damping(remedy):
    """Each 1 in the target must suffer the last damping, so no weights beat 0.9 for each."""
    options = {"qubits": 30, "target": "01" * 15, "seeds": 3, "steps": 600}
    best = 15 * np.log(0.9)
    assert medians("local", "amplitude_damping", [0.1], **options).log_fidelity.item() < best - 0.5
    assert medians("local", "amplitude_damping", [0.1], **options, **remedy).log_fidelity.item() > best - 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observable": "hermitain"}, "Did you mean 'hermitian'"),
        ({"observable": ng.Z(5)}, "wire 5"),
        ({"target": "011"}, "3 bits"),
        ({"target": "gzh"}, "Did you mean 'ghz'"),
        ({"target": [1, 0, 0]}, "target"),
        ({"target": ng.ansatz.hardware_efficient(2, 1)}, "no symbols"),
    ],
)
def test_bad_tasks_are_named(arguments, message):
    with pytest.raises(ng.NoisegradError, match=message):
        ng.StatePreparation(ng.ansatz.hardware_efficient(2, 1), **arguments)
