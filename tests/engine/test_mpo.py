"""Matrix product operators against the Kraus simulator, the exact method and closed forms."""

import itertools
import math
import tracemalloc

import numpy as np
import oracle
import pytest
from engine_circuits import draw, mean_z

import noisegrad as ng
from noisegrad.engine import Call, Problem
from noisegrad.engine.api import GaveUp


def noisy_lattice(qubits, layers, layout="chain", strength=0.01):
    noise = ng.NoiseModel().add("depolarizing", strength, after="layers")
    return noise.apply(ng.ansatz.lattice(qubits, layers, layout))


def own_estimate(model, weights=()):
    return model.estimate(weights, cross_check=False)


@pytest.mark.parametrize("seed", range(8))
def test_at_full_bond_any_circuit_is_exact_and_says_so(seed):
    rng = np.random.default_rng(seed)
    circuit = oracle.random_circuit(rng, 5, 12, weights=3, inputs=2, edges=False)
    outputs = oracle.random_outputs(rng, circuit)
    weights, inputs = rng.uniform(-2, 2, 3), rng.uniform(-2, 2, (2, 2))
    model = ng.Model(circuit, outputs, method="mpo:16")
    exact = model.using("exact")
    values, errors = model.estimate(weights, inputs, cross_check=False)
    np.testing.assert_allclose(values, exact(weights, inputs), atol=1e-10)
    assert not errors.any()

    cotangent = rng.normal(size=values.shape)
    ours, theirs = (each.vjp(weights, inputs)[1] for each in (model, exact))
    for gradient, truth in zip(ours(cotangent), theirs(cotangent)):
        np.testing.assert_allclose(gradient, truth, atol=1e-8)
    np.testing.assert_allclose(ours.strengths(cotangent), theirs.strengths(cotangent), atol=1e-8)


def test_wide_noise_long_rotations_and_prepared_states_are_exact():
    circuit = ng.Circuit(6)
    w = circuit.weights(4)
    circuit.prepare([w[0], 1, 0.3, w[1]], [4, 1], imaginary=[0, w[2], 0, 1])
    circuit.prepare_density([[0.7, 0.1j], [-0.1j, 0.3]], [0])
    circuit.pauli_rotation(w[3], "XYZXY", [5, 0, 1, 3, 4]).global_depolarizing(0.1).toffoli(4, 0, 2)
    circuit.readout(0.02, 0.1, 2)
    outputs = [ng.Z(2) + 3, ng.X(1) @ ng.Y(4), ng.Zeros(range(6)), ng.Probabilities([2, 5]), ng.Observable()]
    model = ng.Model(circuit, outputs, method="mpo:64")
    weights = np.array([0.3, -0.8, 0.5, 1.1])
    exact = model.using("exact")
    np.testing.assert_allclose(model(weights), exact(weights), atol=1e-12)
    np.testing.assert_allclose(model.jacobian(weights)[0], exact.jacobian(weights)[0], atol=1e-10)


def test_the_numbering_of_the_wires_costs_no_accuracy():
    names = np.random.default_rng(0).permutation(40).tolist()
    edges = [(names[a], names[b]) for a, b in ng.ansatz.edges(40, "chain")]
    model = ng.Model(noisy_lattice(40, 2, edges), mean_z(40), method="mpo:16")
    weights = draw(model)
    value, error = own_estimate(model, weights)
    assert value == pytest.approx(model.using("exact")(weights), abs=1e-12) and error == 0


@pytest.mark.parametrize("layout", ["chain", "ring", "grid"])
def test_the_error_covers_the_truth_and_is_not_far_too_wide(layout):
    exact = ng.Model(noisy_lattice(8, 7, layout), [mean_z(8), ng.X(3), ng.Z(3) @ ng.Z(4)])
    ratios = []
    for seed in range(12):
        weights = draw(exact, seed=seed) * (0.3 if seed % 2 else 1)
        values, errors = own_estimate(exact.using("mpo:8"), weights)
        ratios += list(errors / abs(values - exact(weights)))
    assert np.mean(np.array(ratios) >= 1) >= 0.94 and np.median(ratios) < 30


def test_a_truncated_gradient_is_close_and_every_call_gives_one_value():
    model = ng.Model(noisy_lattice(9, 8), mean_z(9), method="mpo:24")
    weights = draw(model)
    value, gradient = model.value_and_grad(weights)
    truth = model.using("exact").value_and_grad(weights)[1]
    assert 1e-6 < np.linalg.norm(gradient - truth) / np.linalg.norm(truth) < 0.1
    assert value == model(weights) == own_estimate(model, weights).value


def ghz(qubits, phase):
    circuit = ng.Circuit(qubits).h(0)
    for edge in itertools.pairwise(range(qubits)):
        circuit.cnot(*edge)
    for wire in range(qubits):
        circuit.rz(phase / qubits, wire).phase_flip(0.001, wire)
    return circuit


def test_a_heavy_output_is_not_damped_away():
    value, error = own_estimate(ng.Model(ghz(64, 3), ng.Pauli("X" * 64), method="mpo:8"))
    assert value == pytest.approx(math.cos(3) * 0.998**64, abs=1e-10) and error == 0


@pytest.mark.parametrize("qubits", [40, 150])
def test_a_light_output_that_rests_on_a_heavy_string_is_never_wrongly_called_exact(qubits):
    circuit = ghz(qubits, 1)
    for edge in reversed(list(itertools.pairwise(range(qubits)))):
        circuit.cnot(*edge)
    value, error = own_estimate(ng.Model(circuit, ng.X(0) + ng.Z(1), method="mpo:8"))
    assert abs(value - 1 - math.cos(1) * 0.998**qubits) <= error + 1e-9


@pytest.mark.parametrize("output", [ng.Z(5), ng.Zeros(range(3))])
def test_the_error_covers_a_circuit_that_scrambles_and_then_undoes_itself(output):
    half = ng.ansatz.lattice(12, 8, "grid")
    half = half.bind(np.random.default_rng(0).uniform(-np.pi, np.pi, half.weight_shape))
    value, error = own_estimate(ng.Model(half + half.inverse(), output, method="mpo:8"))
    assert 0.1 < abs(value - 1) <= error


def test_the_error_covers_a_projector_beside_a_term_of_far_larger_norm():
    size = 20
    forward = ng.ansatz.lattice(size, 3, "chain")
    forward = forward.bind(np.random.default_rng(0).normal(0, 1, forward.weight_shape))
    circuit = ng.Circuit(size + 1) + forward
    for wire in range(size):
        circuit.rx(0.15, wire)
    circuit += forward.inverse()
    output = ng.Zeros(range(size)) + ng.Z(size)
    value, error = own_estimate(ng.Model(circuit, output, method="mpo:8"))
    assert 1e-4 < abs(value - ng.Model(circuit, output)()) <= error


def swap_test(size, layers, seed=0):
    """Wire 0 compares two copies of one state, so its ⟨Z⟩ is 1. The last wire is idle."""
    circuit = ng.Circuit(2 * size + 2)
    angles = np.random.default_rng(seed).normal(0, 0.3, (layers, size))
    for register in (range(1, size + 1), range(size + 1, 2 * size + 1)):
        for layer in angles:
            for angle, wire in zip(layer, register):
                circuit.ry(angle, wire)
            for edge in itertools.pairwise(register):
                circuit.cnot(*edge)
    circuit.h(0)
    for wire in range(1, size + 1):
        circuit.cswap(0, wire, wire + size)
    return circuit.h(0)


@pytest.mark.parametrize("decay", [0.0, 0.03])
def test_the_error_covers_a_swap_test_whose_observable_spreads_over_all_wires(decay):
    circuit = swap_test(16, 3).amplitude_damping(decay, 0)  # which adds a multiple of the identity to Z
    value, error = own_estimate(ng.Model(circuit, ng.Z(0), method="mpo:16"))
    assert 0.1 < abs(value - 1) <= error


@pytest.mark.parametrize("size, layers, seed", [(16, 3, 0), (24, 2, 1)])
def test_the_error_covers_a_term_that_spreads_beside_a_larger_one_that_does_not(size, layers, seed):
    model = ng.Model(swap_test(size, layers, seed), ng.Z(0) + 5 * ng.Z(2 * size + 1), method="mpo:16")
    value, error = own_estimate(model)
    assert 0.1 < abs(value - 6) <= error


def test_the_error_covers_what_leaks_through_a_weak_link():
    circuit = ng.Circuit(10)
    for wire in range(10):
        circuit.bit_flip(0.1 if wire < 5 else 0.5, wire)
    for _ in range(120):
        for wire in [*range(0, 9, 2), *range(1, 9, 2)]:
            angle = 0.004 if wire == 4 else 0.7
            circuit.rxx(angle, wire, wire + 1).ryy(angle, wire, wire + 1).rzz(angle, wire, wire + 1)
    exact = ng.Model(circuit, sum(map(ng.Z, range(5))))
    value, error = exact.using("mpo:16").estimate(cross_check=False)
    assert 1e-4 < abs(value - exact()) < error


def test_what_an_ordinary_observable_loses_without_damping_does_not_widen_its_error():
    edges = ng.ansatz.edges(127, "heavy-hex")
    circuit = ng.Circuit(127)
    for _ in range(9):
        for wire in range(127):
            circuit.rx(np.pi / 4, wire)
        for edge in edges:
            circuit.rzz(-np.pi / 2, *edge)
    value, error = own_estimate(ng.Model(circuit, ng.Z(62), method="mpo:16"))
    assert abs(value - 0.478) <= error < 0.2  # the truth is from arXiv:2308.05077


def test_the_probability_of_one_wire_has_half_the_error_of_its_z():
    model = ng.Model(noisy_lattice(10, 16), [ng.Z(5), ng.Zeros([5])], method="mpo:4")
    values, errors = own_estimate(model, draw(model))
    assert errors[0] > 1e-4
    assert values[1] == pytest.approx((1 + values[0]) / 2)
    assert errors[1] == pytest.approx(errors[0] / 2)


def test_an_observable_that_does_not_fit_the_bond_is_still_read_whole():
    rng = np.random.default_rng(0)
    energy = sum(rng.normal() * ng.Z(a) @ ng.Z(b) for a, b in itertools.combinations(range(10), 2))
    circuit = ng.Circuit(10)
    for wire in range(10):
        circuit.ry(rng.normal(), wire)
    model = ng.Model(circuit, energy, method="mpo:2")
    assert model() == pytest.approx(model.using("exact")(), abs=1e-12)


def test_a_small_budget_holds_and_changes_no_number():
    circuit, outputs = noisy_lattice(12, 30), [ng.Z(5), mean_z(12)]
    roomy = ng.Model(circuit, outputs, method="mpo:32")
    budget = int(0.7 * roomy.plan.memory)
    tight = ng.Model(circuit, outputs, method="mpo:32", memory=budget)
    weights = draw(roomy)
    assert tight.plan.fits
    tracemalloc.start()
    values, pullback = tight.vjp(weights)
    gradient = pullback(np.ones(2))[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < budget
    roomy_values, roomy_pullback = roomy.vjp(weights)
    np.testing.assert_array_equal(values, roomy_values)
    np.testing.assert_array_equal(gradient, roomy_pullback(np.ones(2))[0])


def spend(circuit, bond, allowance):
    """The call after a forward pass at random angles, and the refusal if there was one."""
    weights = np.random.default_rng(0).uniform(-np.pi, np.pi, circuit.num_weights)
    problem = Problem(
        circuit.operations, circuit.num_wires, len(weights), 0, 0, [mean_z(circuit.num_wires)], 1
    )
    call = Call(ng.MPO(bond), 1, 0, weights)
    call.allowance = allowance
    try:
        ng.MPO.prepare(problem).forward(call, np.empty(1), False)
    except ng.TooLargeError as refusal:
        return call, refusal
    return call, None


def test_work_is_counted_and_a_job_past_its_allowance_stops_early():
    circuit = noisy_lattice(30, 14)
    whole, refusal = spend(circuit, 24, math.inf)
    assert refusal is None and whole.spent == spend(circuit, 24, 10 * whole.spent)[0].spent
    broken_off, refusal = spend(circuit, 24, whole.spent / 4)
    assert "allowed" in str(refusal) and broken_off.spent < whole.spent / 3


def test_a_deep_grid_at_random_angles_is_given_up_early():
    _, refusal = spend(noisy_lattice(36, 12, "grid", 0.001), 16, 100)
    assert isinstance(refusal, GaveUp) and refusal.progress < 0.4


def test_what_it_cannot_do_is_refused_by_name():
    with pytest.raises(ng.NoisegradError, match="cannot simulate prepare on 4 wires"):
        ng.Model(ng.Circuit(4).prepare(np.ones(16), range(4)), ng.Z(0), method="mpo:8")()
    with pytest.raises(ng.TooLargeError, match="1,024 columns"):
        ng.Model(ng.Circuit(11), ng.Probabilities(range(11)), method="mpo:8")()
    with pytest.raises(ng.NoisegradError, match="squared norm"):
        circuit = ng.Circuit(1)
        ng.Model(circuit.prepare(circuit.weights(2), [0]), ng.Z(0), method="mpo:8")([0.0, 0.0])
    for bond in (0, 2.5, 10**6):
        with pytest.raises(ng.NoisegradError, match="bond dimension"):
            ng.MPO(bond)
