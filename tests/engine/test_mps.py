"""Matrix product states: exact at full bond, honest when truncated, and usable at any width."""

import itertools
import math
import tracemalloc

import numpy as np
import oracle
import pytest
from engine_circuits import draw, mean_z, ring

import noisegrad as ng
from noisegrad.circuit import GATES
from noisegrad.engine import Call, Problem
from noisegrad.engine.api import GaveUp


def scattered_circuit(rng, num_wires):
    """Every gate, on any wires, after two prepared states: one constant and one from the inputs."""
    circuit = ng.Circuit(num_wires)
    weights = circuit.weights(6)
    wires = rng.permutation(num_wires).tolist()
    circuit.prepare(circuit.inputs(8), wires[:3])
    circuit.prepare(rng.normal(size=4) + 1j * rng.normal(size=4), wires[3:5])
    for name in rng.permutation(list(GATES)):
        kind = GATES[name]
        angles = [weights[rng.integers(6)] * rng.normal() for _ in kind.parameters]
        circuit.add(str(name), *angles, *rng.permutation(num_wires)[: kind.num_wires].tolist())
    return circuit.pauli_rotation(weights[0], "XYZZY", rng.permutation(num_wires)[:5].tolist())


def assorted_outputs(rng, num_wires):
    def wires(count):
        return rng.permutation(num_wires)[:count].tolist()

    strings = [
        rng.normal() * ng.Pauli("".join(rng.choice(list("XYZ"), k)), wires(k)) for k in (1, 2, 3, 5, 7) * 3
    ]
    matrix = rng.normal(size=(8, 8)) + 1j * rng.normal(size=(8, 8))
    tilted = [ng.I() + 0.6 * ng.X(wire) + 0.3 * ng.Z(wire) for wire in wires(5)]
    return [
        sum(strings),
        ng.Hermitian(matrix + matrix.conj().T, wires(3)),
        ng.Log(ng.Zeros(wires(num_wires))),
        tilted[0] @ tilted[1] @ tilted[2] @ tilted[3] @ tilted[4],
        ng.Probabilities(wires(5)),
        ng.PauliExpectations(wires(3)),
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_full_bond_equals_the_exact_method(seed):
    rng = np.random.default_rng(seed)
    readout = ng.NoiseModel().add("readout_error", (0.02, 0.05))
    exact = ng.Model(scattered_circuit(rng, 8), assorted_outputs(rng, 8), readout)
    arguments = rng.normal(size=6), rng.normal(size=(2, 8))
    expected, expected_pullback = exact.vjp(*arguments)
    model = exact.using(ng.MPS(16))
    values, errors = model.estimate(*arguments, cross_check=False)
    np.testing.assert_allclose(values, expected, atol=1e-10)
    assert not errors.any()

    cotangent = rng.normal(size=values.shape)
    for gradient, truth in zip(model.vjp(*arguments)[1](cotangent), expected_pullback(cotangent)):
        np.testing.assert_allclose(gradient, truth, atol=1e-8)


@pytest.mark.parametrize("seed", range(4, 10))
def test_noisy_circuits_agree_with_the_kraus_simulator(seed):
    rng = np.random.default_rng(seed)
    circuit = oracle.random_circuit(rng, 4, 10, weights=3, inputs=2, edges=False)
    outputs = oracle.random_outputs(rng, circuit)
    arguments = rng.uniform(-2, 2, 3), rng.uniform(-2, 2, (1, 2))
    values, errors = ng.Model(circuit, outputs, method=ng.MPS(4, 200, seed)).estimate(
        *arguments, cross_check=False
    )
    assert (abs(values - oracle.evaluate(circuit, outputs, *arguments)) <= 2.5 * errors + 1e-9).all()


def test_steered_kicks_give_the_gradients_of_strong_damping():
    noise = ng.NoiseModel().add("amplitude_damping", 0.2, after="layers")
    exact = ng.Model(ng.ansatz.lattice(4, 3, "chain"), mean_z(4) + ng.X(1), noise)
    weights = draw(exact)
    value, pullback = exact.using(ng.MPS(4, 1000)).vjp(weights)
    truth, true_pullback = exact.vjp(weights)
    assert value == pytest.approx(truth, abs=0.03)
    np.testing.assert_allclose(pullback(1.0)[0], true_pullback(1.0)[0], atol=0.04)
    np.testing.assert_allclose(pullback.strengths(1.0), true_pullback.strengths(1.0), atol=0.15)


def test_noise_needs_trajectories():
    model = ng.Model(ring(3, 1), ng.Z(0), method="mps:8")
    assert "trajectories" in model.plan.refusal
    with pytest.raises(ng.NoisegradError, match="mps:8:64"):
        model(draw(model))


@pytest.mark.parametrize("text", ["mps:0", "mps:2.5", "mps:8:0", "mps:100000", "mps"])
def test_bad_settings_are_refused(text):
    with pytest.raises(ng.NoisegradError, match=r"bond dimension|trajectories|Cannot read"):
        ng.Model(ng.Circuit(1), ng.Z(0), method=text)


def brickwork(num_wires, layers):
    circuit = ng.Circuit(num_wires)
    for layer in circuit.weights((layers, num_wires, 2)):
        for wire, (y_angle, z_angle) in enumerate(layer):
            circuit.ry(y_angle, wire).rz(z_angle, wire)
        for wire in [*range(0, num_wires - 1, 2), *range(1, num_wires - 1, 2)]:
            circuit.cz(wire, wire + 1)
    return circuit


def test_the_error_sees_an_output_that_is_linear_in_what_was_discarded():
    circuit = ng.Circuit(16)
    edges = ng.ansatz.edges(16, "grid")
    for edge in edges:
        circuit.rxx(0.05, *edge)
    exact = ng.Model(circuit, [ng.Pauli("XY", edge) for edge in edges] + [mean_z(16)])
    values, errors = exact.using(ng.MPS(3)).estimate(cross_check=False)
    assert abs(values - exact()).max() > 0.04
    assert (abs(values - exact()) <= errors).all()


@pytest.mark.parametrize("bond", [2, 4, 8, 16])
@pytest.mark.parametrize("num_wires", [36, 64])
def test_the_error_covers_a_sum_over_a_wide_weak_grid(num_wires, bond):
    rng = np.random.default_rng(0)
    circuit = ng.Circuit(num_wires)
    edges = ng.ansatz.edges(num_wires, "grid")
    for edge in edges:
        circuit.rxx(rng.normal(0.08, 0.02), *edge).rzz(rng.normal(0.08, 0.02), *edge)
    exact = ng.Model(circuit, sum(ng.Pauli("XY", edge) for edge in edges))
    value, error = exact.using(ng.MPS(bond)).estimate(cross_check=False)
    assert 1e-3 < abs(value - exact()) < error


def test_the_error_covers_deep_chains_and_is_not_far_too_wide():
    exact = ng.Model(brickwork(12, 10), ng.Z(6))
    ratios = []
    for seed, bond in itertools.product(range(10), (8, 16)):
        weights = draw(exact, seed=seed)
        value, error = exact.using(ng.MPS(bond)).estimate(weights, cross_check=False)
        ratios.append(error / abs(value - exact(weights)))
    assert np.mean(np.array(ratios) >= 1) >= 0.95 and np.median(ratios) < 15


def test_the_error_covers_fine_trotter_steps_whose_effects_cancel():
    circuit = ng.Circuit(26)
    for wire in (10, 12, 14, 16):
        circuit.x(wire)
    for _, wire in itertools.product(range(90), [*range(0, 25, 2), *range(1, 25, 2)]):
        circuit.rxx(0.02, wire, wire + 1).ryy(0.02, wire, wire + 1).rzz(0.02, wire, wire + 1)
    model = ng.Model(circuit, ng.Pauli("ZZ", (14, 16)), method="mps:8")
    value, error = model.estimate(cross_check=False)
    assert 0.01 < abs(value - model.using("mps:24")()) < error < 0.2


def shuttled_bell_pairs(num_wires, pairs, crosstalk):
    """One half of each nested Bell pair is swapped to the far end. `crosstalk` acts on each bond after each move."""
    circuit = ng.Circuit(num_wires)
    for wire in range(pairs):
        circuit.h(wire).cnot(wire, 2 * pairs - 1 - wire)
    for front in range(2 * pairs - 1, num_wires - 1):
        for wire in range(front, front - pairs, -1):
            circuit.swap(wire, wire + 1)
        for wire in [*range(0, num_wires - 1, 2), *range(1, num_wires - 1, 2)]:
            crosstalk(circuit, wire, wire + 1)
    return circuit


@pytest.mark.parametrize(("pairs", "wires"), [(1, (1, 3)), (2, (2, 4)), (3, (3, 5))])
def test_the_error_covers_weak_hopping_when_bell_pairs_fill_the_bond(pairs, wires):
    circuit = shuttled_bell_pairs(20, pairs, lambda circuit, *bond: circuit.rxx(0.01, *bond).ryy(0.01, *bond))
    exact = ng.Model(circuit, ng.Pauli("XX", wires))
    value, error = exact.using(ng.MPS(2**pairs)).estimate(cross_check=False)
    assert 1e-6 < abs(value - exact()) < error


@pytest.mark.parametrize("pairs", [2, 3])
def test_the_error_covers_a_bell_pair_that_does_not_fit(pairs):
    circuit = shuttled_bell_pairs(16, pairs, lambda circuit, *bond: circuit.rzz(0.05, *bond))
    for wire, letters in itertools.product(range(pairs), ["XX", "XY"]):
        exact = ng.Model(circuit, ng.Pauli(letters, (wire, 15 - wire)))
        for bond in range(2 ** (pairs - 1), 2**pairs):
            value, error = exact.using(ng.MPS(bond)).estimate(cross_check=False)
            assert abs(value - exact()) <= error + 1e-12


@pytest.mark.parametrize("first", [4, 5, 6])
def test_the_error_covers_a_rare_outcome_whose_lost_amplitude_is_out_of_phase(first):
    circuit = ng.Circuit(14)
    for wire in range(14):
        circuit.h(wire)
    for _ in range(6):
        for wire in [*range(0, 14, 2), *range(1, 14, 2)]:
            bond = wire, (wire + 1) % 14
            circuit.rxx(0.002, *bond).ryy(-0.0013, *bond).rzz(0.001, *bond)
        for wire in range(14):
            circuit.rz(0.038 * (-1) ** wire, wire)
    exact = ng.Model(circuit, ng.Log(ng.Projector("+" * first + "--" + "+" * (12 - first), range(14))))
    value, error = exact.using(ng.MPS(2)).estimate(cross_check=False)
    assert abs(value - exact()) <= error


def test_the_error_of_a_lost_state_is_the_whole_range():
    circuit = ng.Circuit(28)
    for wire in range(28):
        circuit.h(wire)
    for _ in range(2):  # a cluster state is made, and unmade
        for edge in ng.ansatz.edges(28, "grid"):
            circuit.cz(*edge)
        for wire in range(28):
            circuit.rx(1e-3, wire)
    for wire in range(28):
        circuit.h(wire)
    value, error = ng.Model(circuit, ng.Zeros(range(28)), method="mps:4").estimate(cross_check=False)
    assert value < 0.1 and error >= 1  # the true value is above 0.9999


def test_the_error_includes_what_a_prepared_state_loses():
    rng = np.random.default_rng(0)
    exact = ng.Model(ng.encoding.amplitude(8), ng.Pauli("XX", (3, 4)))
    inputs = 1 + 0.3 * rng.normal(size=(10, 256))
    values, errors = exact.using(ng.MPS(4)).estimate(None, inputs, cross_check=False)
    assert (abs(values - exact(None, inputs)) > 1e-6).all() and (
        abs(values - exact(None, inputs)) < errors
    ).all()


def test_a_truncated_gradient_is_near_the_true_one():
    exact = ng.Model(brickwork(14, 8), mean_z(14))
    weights = draw(exact)
    truth = exact.value_and_grad(weights)[1]
    gap = np.linalg.norm(exact.using(ng.MPS(24)).value_and_grad(weights)[1] - truth)
    assert 1e-9 < gap < 0.1 * np.linalg.norm(truth)


def test_the_logarithm_of_a_projector_keeps_its_digits_at_any_width():
    exact = ng.Model(brickwork(120, 5), ng.Log(ng.Zeros(range(120))))
    weights = draw(exact)
    truth, true_gradient = exact.value_and_grad(weights)
    value, gradient = exact.using(ng.MPS(32)).value_and_grad(weights)
    assert truth < -60 and value == pytest.approx(truth, abs=1e-6)
    np.testing.assert_allclose(gradient, true_gradient, atol=1e-5)
    value, error = exact.using(ng.MPS(12)).estimate(weights, cross_check=False)
    assert 0 < abs(value - truth) < error < 1


def ghz(num_wires):
    circuit = ng.Circuit(num_wires).h(0)
    for wire in range(1, num_wires):
        circuit.cnot(0, wire)
    return circuit


def test_samples_of_a_hundred_wires_are_correlated():
    bits = ng.Model(ghz(100), ng.Z(0), method="mps:2").sample(shots=600, seed=0)
    assert set(bits.sum(axis=1)) == {0, 100} and abs(bits.mean() - 0.5) < 0.07


@pytest.mark.parametrize("method", ["mps:8", "mps:8:300"])
def test_noisy_samples_have_the_true_marginals(method):
    circuit = brickwork(18, 2)
    circuit.rx(circuit.inputs(1)[0], 5).cnot(2, 7)
    noise = ng.NoiseModel().add("amplitude_damping", 0.15, after="cz").add("readout_error", (0.03, 0.1))
    wires = np.random.default_rng(0).permutation(18)[:15].tolist()
    exact = ng.Model(circuit, ng.Z(0), noise)
    weights = draw(exact)
    signs = 1 - 2.0 * exact.using(method).sample(weights, [[1.0]], shots=900, wires=wires, seed=0)[0]
    pairs = [(a, b) for a, b in itertools.combinations(range(15), 2) if abs(wires[a] - wires[b]) == 1]
    outputs = [ng.Z(wire) for wire in wires] + [ng.Z(wires[a]) @ ng.Z(wires[b]) for a, b in pairs]
    means = [*signs.mean(axis=0), *(signs[:, a] @ signs[:, b] / 900 for a, b in pairs)]
    np.testing.assert_allclose(means, ng.Model(circuit, outputs, noise)(weights, [[1.0]])[0], atol=0.13)


def test_wide_samples_are_misread_at_the_rates_of_each_wire():
    rng = np.random.default_rng(0)
    true_bits = rng.integers(2, size=60)
    rates = rng.uniform(0, 0.5, (60, 2))  # of reading 1 for 0, and 0 for 1
    rates[::5] = 0
    circuit = ng.Circuit(60)
    for wire in np.flatnonzero(true_bits).tolist():
        circuit.x(wire)
    for wire in np.flatnonzero(rates.any(axis=1)).tolist():
        circuit.readout_error(*rates[wire], wire)
    wires = rng.permutation(60)[:50].tolist()
    bits = ng.Model(circuit, ng.Z(0), method="mps:2").sample(shots=4000, wires=wires, seed=0)
    is_misread = bits != true_bits[wires]
    expected = rates[wires, true_bits[wires]]
    np.testing.assert_allclose(is_misread.mean(axis=0), expected, atol=0.03)
    assert not is_misread[:, expected == 0].any()
    # Independent errors add their variances.
    assert is_misread.sum(axis=1).var() == pytest.approx(expected @ (1 - expected), rel=0.1)


def test_each_shot_gets_its_own_trajectory_unless_a_count_is_given():
    circuit = ng.Circuit(20).global_depolarizing(1.0, range(20))

    def distinct(method):
        return len(np.unique(ng.Model(circuit, ng.Z(0), method=method).sample(shots=50, seed=0), axis=0))

    assert distinct("mps:2") == 50 and distinct("mps:2:4") <= 4


def test_threads_change_no_number():
    noise = ng.NoiseModel().add("depolarizing", 0.01)
    models = [ng.Model(brickwork(20, 8), mean_z(20), noise, method="mps:12:4", threads=k) for k in (1, 3)]
    weights = draw(models[0])
    for use in (
        lambda model: tuple(model.estimate(weights, cross_check=False)),
        lambda model: model.value_and_grad(weights)[1],
        lambda model: model.sample(weights, shots=20, seed=1),
    ):
        np.testing.assert_array_equal(*map(use, models))


def test_a_deep_gradient_stays_within_the_budget_and_changes_no_number():
    circuit = brickwork(16, 44)
    roomy = ng.Model(circuit, mean_z(16), method="mps:16")
    weights = draw(roomy)
    budget = 8 * 2**20
    tight = ng.Model(circuit, mean_z(16), method="mps:16", memory=budget)
    tight.value_and_grad(weights)
    peaks = []
    gradients = []
    for model in (tight, roomy):
        tracemalloc.start()
        gradients.append(model.value_and_grad(weights)[1])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] < budget < peaks[1]
    np.testing.assert_array_equal(*gradients)


def counted_call(circuit, method, allowance=math.inf):
    outputs = [mean_z(circuit.num_wires)]
    size = math.prod(circuit.weight_shape)
    simulation = method.prepare(Problem(circuit.operations, circuit.num_wires, size, 0, 0, outputs, 1))
    call = Call(method, 1, 0, np.random.default_rng(0).uniform(-3, 3, size))
    call.allowance = allowance
    simulation.forward(call, np.empty(1), False)
    return call.spent


def test_work_is_linear_in_width_and_depth():
    spent = counted_call(brickwork(30, 20), ng.MPS(8))
    assert counted_call(brickwork(60, 40), ng.MPS(8)) == pytest.approx(4 * spent, rel=0.3)


def test_an_allowance_ends_a_run_that_is_too_long_or_hopeless():
    with pytest.raises(ng.TooLargeError, match="allowed"):
        counted_call(brickwork(30, 10), ng.MPS(32), allowance=1e-3)
    with pytest.raises(GaveUp) as collapse:
        counted_call(ng.ansatz.lattice(36, 20, "grid"), ng.MPS(8), allowance=100)
    assert collapse.value.progress < 0.4


@pytest.mark.parametrize(
    ("circuit", "outputs"),
    [
        (ng.Circuit(3), [ng.Z(1), ng.Probabilities([2, 0])]),
        (ng.Circuit(1).ry(0.4, 0), ng.X(0)),
        (ng.Circuit(2).h(0).cnot(0, 1), [2 * ng.I(), 0 * ng.Z(0)]),
        (ng.Circuit(4).ry(0.4, 0).cnot(0, 3), [ng.Z(1), ng.Z(3), ng.Log(ng.Zeros([0, 2]))]),
    ],
)
def test_chains_with_next_to_nothing_on_them(circuit, outputs):
    exact = ng.Model(circuit, outputs)
    values, pullback = exact.using("mps:2").vjp()
    np.testing.assert_allclose(values, exact(), atol=1e-12)
    assert pullback(np.ones_like(values))[0].size == 0


def test_a_table_that_is_too_large_is_refused():
    model = ng.Model(ng.Circuit(30), ng.Probabilities(range(23)), method="mps:2")
    assert "at most 4,194,304" in model.plan.refusal


def test_training_follows_the_exact_method():
    task = ng.GroundState(brickwork(6, 2), mean_z(6) + ng.X(2) @ ng.X(3))
    exact, chained = (ng.train(task, steps=10, seeds=1, method=method) for method in ("exact", "mps:8"))
    np.testing.assert_allclose(chained.weights, exact.weights, atol=1e-5)


@pytest.mark.parametrize("method", ["mps:16", "mpo:256"])
@pytest.mark.parametrize(("layers", "spread"), [(4, 0.01), (6, 0.003), (4, 0.05), (3, 1.0)])
def test_a_rare_outcome_that_rounding_has_changed_is_not_called_exact(method, layers, spread):
    circuit = ng.ansatz.hardware_efficient(8, layers)
    weights = np.random.default_rng(0).normal(0, spread, circuit.weight_shape)
    # Each amplitude of a plain state vector keeps its own digits.
    state = np.zeros([2] * 8, complex)
    state.flat[0] = 1
    for layer in weights / 2:
        for wire, (a, b) in enumerate(layer):
            rx = np.array([[np.cos(a), -1j * np.sin(a)], [-1j * np.sin(a), np.cos(a)]])
            ry = np.array([[np.cos(b), -np.sin(b)], [np.sin(b), np.cos(b)]])
            state = np.moveaxis(np.tensordot(ry @ rx, state, (1, wire)), 0, wire)
        for wire in range(7):
            np.moveaxis(state, (wire, wire + 1), (0, 1))[1, 1] *= -1
    truth = 2 * np.log(abs(state.flat[-1]))

    model = ng.Model(circuit, ng.Log(ng.Projector("1" * 8, range(8))), method=method)
    value, error = model.estimate(weights, cross_check=False)
    assert abs(value - truth) <= error + 1e-9
    assert error == 0 or spread < 1


@pytest.mark.parametrize("bond", [2, 4, 8])
@pytest.mark.parametrize("steps", [12, 150])
def test_the_error_covers_a_state_that_small_steps_freeze(steps, bond):
    """A domain wall melts on a grid. Each step adds less than the truncation keeps, so the wall stays as it was."""
    circuit = ng.Circuit(16)
    for wire in range(8):
        circuit.x(wire)
    for _ in range(steps):
        for edge in ng.ansatz.edges(16, "grid"):
            circuit.rxx(0.6 / steps, *edge).ryy(0.6 / steps, *edge).rzz(0.6 / steps, *edge)
    exact = ng.Model(circuit, [ng.Z(wire) for wire in range(4, 8)])
    values, errors = exact.using(ng.MPS(bond)).estimate(cross_check=False)
    assert (abs(values - exact()) <= errors).all()


@pytest.mark.parametrize("letter", "XZ")
def test_a_long_string_is_read_with_lopsided_readout_errors(letter):
    """The readout errors make 2⁸⁰ Pauli strings of it. Each pair of wires is in the state cos θ |00⟩ + sin θ |11⟩."""
    rates = np.random.default_rng(0).uniform(0, [0.004, 0.02], (80, 2))
    circuit = ng.Circuit(80)
    (theta,) = circuit.weights(1)
    for wire in range(0, 80, 2):
        circuit.ry(2 * theta, wire).cnot(wire, wire + 1)
    for wire in range(80):
        circuit.readout_error(*rates[wire], wire)

    def truth(theta):
        scales = (1 - rates.sum(axis=1)).reshape(40, 2)
        shifts = (rates[:, 1] - rates[:, 0]).reshape(40, 2)
        both, one = (np.sin(2 * theta), 0) if letter == "X" else (1, np.cos(2 * theta))
        return np.prod(both * scales.prod(1) + one * (scales * shifts[:, ::-1]).sum(1) + shifts.prod(1))

    model = ng.Model(circuit, ng.Pauli(letter * 80, range(80)), method="mps:4")
    value, gradient = model.value_and_grad([0.7])
    assert value == pytest.approx(truth(0.7), rel=1e-10)
    assert gradient[0] == pytest.approx((truth(0.70001) - truth(0.69999)) / 2e-5, rel=1e-5)
