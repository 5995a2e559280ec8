"""The checks of Pauli propagation's fitted error: the audit of dropped terms, and classical spins."""

import itertools

import numpy as np
import pytest
from engine_circuits import mean_z, ring

import noisegrad as ng
from noisegrad.engine.backends.pauli import accuracy, audit, buckets, collective, outputs, propagation, stage


def own_estimate(model, *arguments):
    return model.estimate(*arguments, cross_check=False)


@pytest.fixture
def unchecked(monkeypatch):
    """A function that gives a model's error without the audit and the collective check.

    The rules for commuting families, plateaus and long strings cover some of the same misses. They are off for the
    whole test, so that it tests those two.
    """
    monkeypatch.setattr(outputs, "_MAX_WIRES_OF_A_SHORT_STRING", np.inf)
    monkeypatch.setattr(propagation, "commuting_sizes", lambda *_: 0.0)
    monkeypatch.setattr(accuracy, "_is_on_plateau", lambda *_: False)

    def error(model, *arguments):
        with monkeypatch.context() as patch:
            for check in (audit.Audit, collective.CollectiveCheck):
                patch.setattr(check, "widened", lambda _, errors, *__: errors)
            return own_estimate(model, *arguments).error

    return error


def dephasing_ghz(qubits, phase, tilt=np.pi / 2, rounds=4):
    """X on all qubits has the expectation sin(tilt)·cos(phase), since hopping leaves a GHZ state alone."""
    circuit = ng.Circuit(qubits)
    circuit.ry(circuit.inputs(1)[0] if tilt is None else tilt, 0)
    for edge in itertools.pairwise(range(qubits)):
        circuit.cnot(*edge)
    for _ in range(rounds):
        for wire in range(qubits):
            circuit.rz(phase / (rounds * qubits), wire)
        for edge in ng.ansatz.edges(qubits, "grid"):
            circuit.rxx(0.002, *edge).ryy(0.002, *edge)
    return circuit


def all_x(qubits):
    return ng.Pauli("X" * qubits, range(qubits))


@pytest.mark.parametrize("tilt", [np.pi / 2, 0.2])
def test_a_ghz_state_on_64_qubits_is_covered(unchecked, tilt):
    """At the full tilt the value is −3.3, which the range exposes. At the small one it takes the audit."""
    model = ng.Model(dephasing_ghz(64, 3.0, tilt), all_x(64), method="pauli:1e-4")
    value, error = own_estimate(model)
    miss = abs(value - np.sin(tilt) * np.cos(3))
    assert 0.4 < miss < error
    assert (unchecked(model) > miss) == (value < -1)


def test_a_ghz_state_behind_a_cluster_state_is_covered(unchecked):
    """Between two layers of CZ gates, Z rotations act as they would without them."""
    edges = ng.ansatz.edges(49, "grid")
    circuit = dephasing_ghz(49, 0.0, tilt=0.1, rounds=0)
    for _ in range(6):
        for edge in edges:
            circuit.cz(*edge)
        for wire in range(49):
            circuit.rz(4 / (6 * 49), wire)
    model = ng.Model(circuit, all_x(49), method="pauli:1e-4")
    value, error = own_estimate(model)
    assert 5 * unchecked(model) < abs(value - np.sin(0.1) * np.cos(4)) < error


def test_only_the_outputs_and_samples_that_miss_are_widened(unchecked):
    observables = [ng.Z(0) @ ng.Z(40), all_x(64), ng.X(5)]
    model = ng.Model(dephasing_ghz(64, 3.0, tilt=None), observables, method="pauli:1e-4")
    tilts = np.zeros((20, 1))
    tilts[[3, 18]] = 0.2
    values, errors = own_estimate(model, None, tilts)
    assert (abs(values[:, 1] - np.sin(tilts[:, 0]) * np.cos(3)) <= errors[:, 1]).all()
    assert np.argwhere(errors > unchecked(model, None, tilts)).tolist() == [[3, 1], [18, 1]]


@pytest.mark.parametrize("unsampled", [10**9, 0])
@pytest.mark.parametrize("padding", [0, 70])
def test_the_whole_sum_is_unbiased(monkeypatch, padding, unsampled):
    """Both places that drop terms take part, as do noise that branches and keys of several words."""
    monkeypatch.setattr(propagation, "_MAX_TERMS_UNSAMPLED", unsampled)
    monkeypatch.setattr(accuracy, "_MAX_TIGHTENINGS", 0)
    monkeypatch.setattr(accuracy, "fitted_error", lambda *_: 0.0)
    whole_sums = []
    estimate_sums = audit.Audit._affordable_sums

    def spy(*arguments, **keywords):
        sums = estimate_sums(*arguments, **keywords)
        whole_sums.append((sums.means[-1, 0, 0], sums.standard_errors[-1, 0, 0]))
        return sums

    monkeypatch.setattr(audit.Audit, "_affordable_sums", spy)
    rng = np.random.default_rng(1)
    circuit = ng.Circuit(6 + padding)
    for _ in range(4):
        for wire in range(6):
            circuit.ry(rng.normal(0, 0.15), wire).cnot(wire, (wire + 1) % 6).amplitude_damping(0.05, wire)
            circuit.rxx(rng.normal(0, 0.1), wire, (wire + 2) % 6).depolarizing(0.02, wire)
    exact = ng.Model(circuit, [ng.Z(0) + ng.Z(3), *map(ng.Z, range(6, 6 + padding))])
    values, _ = own_estimate(exact.using("pauli:0.05"))
    miss = exact()[0] - values[0]
    means, standard_errors = np.transpose(whole_sums)
    assert (abs(means - miss) < 3.5 * standard_errors).all()
    assert standard_errors.min() < (0.15 if unsampled else 0.4) * abs(miss)


@pytest.mark.usefixtures("unchecked")
def test_threads_do_not_change_an_audited_error(monkeypatch):
    monkeypatch.setattr(buckets, "_TERMS_PER_BUCKET", 40)
    monkeypatch.setattr(stage, "_MIN_TASK_TERMS", 100)
    monkeypatch.setattr(stage, "_MAX_BUCKET_GROWTH", 4)
    circuit = dephasing_ghz(64, 3.0, tilt=0.05)
    errors = [
        own_estimate(ng.Model(circuit, all_x(64), method="pauli:1e-4", threads=n)).error for n in (1, 2, 3)
    ]
    assert 0.1 < errors[0] < 0.5 and len(set(errors)) == 1


@pytest.mark.parametrize("seed", range(5))
def test_generic_dynamics_raise_no_alarm(unchecked, seed):
    model = ng.Model(ring(10, 6), [mean_z(10), ng.Z(4)], method="pauli:0.003")
    weights = np.random.default_rng(seed).uniform(-np.pi, np.pi, model.weight_shape)
    np.testing.assert_array_equal(own_estimate(model, weights).error, unchecked(model, weights))


def kicked_top(qubits, steps, coupling, kick, depolarizing=0.0, with_cnots=False):
    circuit = ng.Circuit(qubits)
    for wire in range(qubits):
        circuit.h(wire)
    for _ in range(steps):
        for pair in itertools.combinations(range(qubits), 2):
            if with_cnots:
                circuit.cnot(*pair).rz(coupling, pair[1]).cnot(*pair)
            else:
                circuit.rzz(coupling, *pair)
        for wire in range(qubits):
            circuit.rx(kick, wire).depolarizing(depolarizing, wire)
    return circuit


@pytest.mark.parametrize("with_cnots", [False, True])
def test_weak_couplings_among_40_qubits_are_covered(unchecked, with_cnots):
    """The true value comes from the symmetric subspace, as in benchmarks/pauli_coherent.py."""
    model = ng.Model(kicked_top(40, 6, 0.025, 0.77, with_cnots=with_cnots), ng.X(0), method="pauli:1e-3")
    value, error = own_estimate(model)
    assert unchecked(model) < abs(value - 0.7236) < error < 0.4


@pytest.mark.parametrize("with_cnots", [False, True])
def test_weak_couplings_are_still_covered_when_swaps_route_them_along_a_line(unchecked, with_cnots):
    circuit = ng.Circuit(40)
    for wire in range(40):
        circuit.h(wire)
    for _ in range(6):
        for layer in range(40):
            for a in range(layer % 2, 39, 2):
                if with_cnots:
                    circuit.cnot(a, a + 1).rz(0.025, a + 1).cnot(a + 1, a).cnot(a, a + 1)
                else:
                    circuit.rzz(0.025, a, a + 1).swap(a, a + 1)
        for wire in range(40):
            circuit.rx(0.77, wire)
    model = ng.Model(circuit, ng.X(0), method="pauli:1e-3")
    value, error = own_estimate(model)
    assert max(unchecked(model), abs(value - 0.7236)) < error < 0.4


@pytest.mark.parametrize("depolarizing", [0.0, 0.1])
def test_classical_spins_follow_a_collective_circuit_and_leave_a_good_value_alone(
    monkeypatch, unchecked, depolarizing
):
    seen = []
    classical = collective.CollectiveCheck._classical_expectations
    monkeypatch.setattr(
        collective.CollectiveCheck,
        "_classical_expectations",
        lambda *arguments: seen.append(classical(*arguments)) or seen[-1],
    )
    monkeypatch.setattr(collective, "_MIN_PARTNERS", 4)
    exact = ng.Model(
        kicked_top(8, 4, 0.08, 0.6, depolarizing, with_cnots=depolarizing > 0), [ng.X(0), ng.Y(1) @ ng.Z(2)]
    )
    model = exact.using("pauli:1e-4")
    np.testing.assert_array_equal(own_estimate(model).error, unchecked(model))
    mean, standard_error = seen[0]
    assert (abs(mean - exact()) < 3 * standard_error).all() and standard_error.max() < 0.04


def hopping_on_a_grid(ones):
    """An entangled state of 64 qubits with so many 1s, and a spare wire."""
    circuit = ng.Circuit(65)
    for wire in range(ones):
        circuit.x(9 * wire)
    for edge in ng.ansatz.edges(64, "grid") * 3:
        circuit.rxx(0.6, *edge).ryy(0.6, *edge).rzz(0.5, *edge)
    return circuit


@pytest.mark.parametrize("threshold", [1e-2, 1e-3, 1e-4, 1e-5])
def test_a_conserved_parity_under_damping_is_covered(threshold):
    circuit = hopping_on_a_grid(4)
    for wire in range(64):
        circuit.amplitude_damping(0.02, wire)
    value, error = own_estimate(ng.Model(circuit, ng.Pauli("Z" * 64, range(64)), method=f"pauli:{threshold}"))
    assert abs(value - 0.96**4) <= error


@pytest.mark.parametrize("threshold", [3e-2, 1e-3, 2e-4])
def test_a_probe_of_a_conserved_charge_is_covered(threshold):
    circuit = hopping_on_a_grid(6).h(64)
    for wire in range(64):
        circuit.rzz(0.035, wire, 64)
    value, error = own_estimate(ng.Model(circuit, ng.X(64), method=f"pauli:{threshold}"))
    assert abs(value - np.cos(0.035 * (64 - 2 * 6))) <= error


@pytest.mark.parametrize("threshold", [3e-2, 1e-3, 1e-4])
def test_a_sum_of_two_probes_is_covered(threshold):
    """The mean of two probes, each on its own copy of the system."""
    system = hopping_on_a_grid(6).h(64)
    for wire in range(64):
        system.rzz(0.02, wire, 64)
    circuit = ng.Circuit(130)
    for op in system.operations:
        circuit.append(op).append(op._replace(wires=tuple(wire + 65 for wire in op.wires)))
    value, error = own_estimate(ng.Model(circuit, (ng.X(64) + ng.X(129)) / 2, method=f"pauli:{threshold}"))
    assert abs(value - np.cos(0.02 * (64 - 2 * 6))) <= error
