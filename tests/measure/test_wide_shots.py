"""Variances from pairs of terms and draws from the normal distribution, against outcomes and closed forms."""

import itertools
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import noisegrad as ng
from noisegrad.analysis import measurement_variance
from noisegrad.learn import Run, Settings, train_runs
from noisegrad.measure import NORMAL_NOTE, Pilot, RunBatch
from noisegrad.measure.budget import TimeBudget
from noisegrad.measure.convergence import converge
from noisegrad.measure.grouping import group_outputs
from noisegrad.measure.pairs import PairMoments
from noisegrad.measure.readers import Arguments
from noisegrad.measure.shot_reader import ShotReader
from noisegrad.measure.zz_rotations import with_zz_rotations

PAULI = {"method": "pauli:1e-2"}


def total(pauli, qubits):
    return sum(map(pauli, range(qubits)))


def ghz(qubits):
    circuit = ng.Circuit(qubits).h(0)
    for pair in itertools.pairwise(range(qubits)):
        circuit.cnot(*pair)
    return circuit


def rotations(qubits):
    circuit = ng.Circuit(qubits)
    for wire, angle in enumerate(circuit.weights(qubits)):
        circuit.ry(angle, wire)
    return circuit


@pytest.fixture
def without_exact(monkeypatch):
    monkeypatch.setattr("noisegrad.measure.moments._EXACT_SECONDS", -1.0)


def random_circuit(rng, qubits):
    """Few gates of many kinds, so that some light cones overlap and others do not."""
    circuit = rotations(qubits)
    (x,) = circuit.inputs(1)
    for _ in range(rng.integers(2, 8)):
        random_step(circuit, x, rng)
    return circuit


def random_step(circuit, x, rng):
    a, b, c = map(int, rng.permutation(circuit.num_wires)[:3])
    steps = [
        lambda: circuit.cnot(a, b),
        lambda: circuit.cz(a, b),
        lambda: circuit.swap(a, b),
        lambda: circuit.rzz(x, a, b),
        lambda: circuit.crx(0.7, a, b),
        lambda: circuit.toffoli(a, b, c),
        lambda: circuit.amplitude_damping(0.3, a),
        lambda: circuit.kraus([0.8 * np.eye(4), 0.6 * ng.Pauli("XY").matrix()], [a, b]),
        lambda: circuit.global_depolarizing(0.2, range(circuit.num_wires)),
        lambda: circuit.postselect(circuit.h(a).cnot(a, b).cnot(a, c).h(a).measure(a), 0),
        lambda: feedback(circuit, a, b),
    ]
    steps[rng.integers(len(steps))]()


def feedback(circuit, source, target):
    with circuit.when(circuit.measure(source)):
        circuit.ry(1.0, target)


@pytest.mark.parametrize("seed", range(30))
def test_pairs_give_the_covariance_that_the_listed_outcomes_give(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 5)
    calibration = None
    if seed % 2:
        circuit = ng.NoiseModel().add("readout", (0.05, 0.15)).apply(circuit)
        calibration = np.stack([rng.uniform(0.7, 1, (2, 5)), -rng.uniform(0.7, 1, (2, 5))], axis=1)
    outputs = [
        sum(rng.normal() * ng.Z(wire) for wire in range(5)) + ng.X(0) @ ng.Y(1) - ng.X(2) + ng.Y(1) + 3,
        ng.Zeros([1, 2, 4]) + ng.Hermitian([[1, 2 - 1j], [2 + 1j, -3]], 3) @ ng.Z(0),
        ng.Probabilities([3, 0]),
    ]
    batch = RunBatch.of(circuit, [0, 1])
    arguments = Arguments(rng.uniform(0.3, 2.5, (2, 2, 5)), rng.normal(size=(2, 2, 1)), batch.strengths)
    listed, paired = (ShotReader(batch, circuit, outputs, 1, calibration, wires) for wires in (12, 0))
    np.testing.assert_allclose(
        paired.covariance(arguments, Pilot(2)), listed.covariance(arguments, Pilot()), atol=1e-9
    )


@pytest.mark.parametrize("options", [{}, PAULI, {"tolerance": 0.1}, {"method": "mpo:8"}])
def test_a_ghz_state_has_the_variance_of_one_large_spin(options, without_exact):
    model = ng.Model(ghz(40), total(ng.Z, 40), ng.NoiseModel().add("readout", 0.1), **options)
    assert ng.Sampled(model, 100).standard_error() ** 2 == pytest.approx((40 + 40 * 39 * 0.8**2) / 100)
    inverted = ng.Sampled(model, 100, mitigation="readout")
    assert inverted.standard_error() ** 2 == pytest.approx((40 / 0.8**2 + 40 * 39) / 100, rel=1e-4)


def test_global_noise_correlates_distant_terms():
    model = ng.Model(rotations(30).global_depolarizing(0.2, range(30)), total(ng.Z, 30))
    assert measurement_variance(model, np.zeros(30)) == pytest.approx(0.2 * 30 + 0.8 * 0.2 * 30**2)


def test_postselection_correlates_terms_whose_light_cones_are_apart():
    circuit = ng.Circuit(20).h(0).h(1).cnot(0, 2).cnot(1, 2)
    circuit.postselect(circuit.measure(2), 0)
    assert ng.Sampled(ng.Model(circuit, total(ng.Z, 20)), 1).standard_error() ** 2 == pytest.approx(4 / 0.5)


def test_a_variance_that_creeps_among_trajectories_of_an_mps_is_not_taken_as_settled():
    by_bond = {8: 10.2, 10: 10.7, 13: 10.3, 16: 11.4, 20: 11.5, 25: 11.6}
    settled = converge(
        lambda method, _: np.array([[by_bond[method.bond]]]), [ng.MPS(8, 32)], np.ones(1), TimeBudget()
    )
    assert settled.covariance == 11.6


def test_a_variance_that_creeps_with_the_bond_dimension_is_not_taken_as_settled():
    by_bond = {16: 14.0, 23: 14.4, 32: 14.7, 46: 15.8, 64: 17.6, 91: 18.6, 128: 18.8, 182: 18.8}
    settled = converge(
        lambda method, _: np.array([[by_bond[method.bond]]]), [ng.MPO(16)], np.ones(1), TimeBudget()
    )
    assert settled.covariance == 18.8


@pytest.mark.parametrize("method", ["pauli:0.05", "trajectories:32", "mpo:8"])
def test_an_approximate_variance_is_within_a_tenth(method, without_exact):
    circuit = ng.ansatz.lattice(9, 3, "grid")
    noise = ng.NoiseModel().add("depolarizing", 0.02, after="layers")
    model = ng.Model(circuit, total(ng.Z, 9) + total(ng.X, 9), noise)
    weights = np.random.default_rng(0).normal(0, 0.4, circuit.weight_shape)
    exact = measurement_variance(model, weights)
    assert 1e-6 < abs(measurement_variance(model.using(method), weights) / exact - 1) < 0.1


@pytest.mark.parametrize("options", [PAULI, {"tolerance": 0.1}])
def test_normal_draws_have_the_mean_and_covariance_of_bits(options):
    circuit = ghz(30)
    circuit.ry(circuit.inputs(1)[0], 0)
    outputs = [total(ng.Z, 30), ng.Z(0) @ ng.Z(1) + 2, ng.Z(5), ng.X(0) @ ng.Z(1)]
    shots = 10**10
    sampled = ng.Sampled(ng.Model(circuit, outputs, **options), shots)
    assert sampled.plan.normal and NORMAL_NOTE in str(sampled.plan)
    assert (sampled.plan.bases, sampled.plan.shots) == (2, 2 * shots)
    cos, sin = np.cos(1.0), np.sin(1.0)
    noise = (sampled(None, np.ones((1500, 1))) - [0, cos + 2, 0, sin]) * np.sqrt(shots)
    expected = np.diag([29**2 + 1 + 58 * cos, sin**2, 1, cos**2])
    expected[0, 2] = expected[2, 0] = 29 + cos
    sizes = np.sqrt(np.diag(expected))
    np.testing.assert_allclose((noise.T @ noise / 1500 - expected) / np.outer(sizes, sizes), 0, atol=0.12)
    assert sampled.shots_spent == 1500 * 2 * shots


def test_a_loose_method_does_not_spoil_the_variance_of_a_narrow_sum():
    model = ng.Model(ng.ansatz.lattice(4, 3, "chain"), total(ng.Z, 4))
    weights = np.random.default_rng(0).normal(0, 0.4, model.weight_shape)
    loose = ng.Sampled(model.using("pauli:0.5"), 100)
    assert loose.standard_error(weights) == pytest.approx(ng.Sampled(model, 100).standard_error(weights))


def test_a_variance_that_does_not_settle_is_refused(without_exact, monkeypatch):
    monkeypatch.setattr("noisegrad.measure.convergence._MAX_RUNGS", 2)
    monkeypatch.setattr("noisegrad.measure.convergence._RIVALS", ())
    monkeypatch.setattr("noisegrad.measure.moments._PATIENT_SECONDS", 1e-3)
    model = ng.Model(rotations(9), total(ng.Z, 9), **PAULI)
    # The exact method is the last resort, where it is within reach.
    assert measurement_variance(model, np.ones(9)) == pytest.approx(9 * np.sin(1) ** 2)
    with pytest.raises(ng.TooLargeError, match=r"settled.*by pauli:0.01"):
        ng.Sampled(deep_chain(**PAULI), 1).standard_error(np.zeros(deep_chain().weight_shape))


def deep_chain(**options):
    """Planning all its pairs exactly would take minutes."""
    noise = ng.NoiseModel().add("depolarizing", 0.01, after="layers")
    return ng.Model(ng.ansatz.lattice(30, 10, "chain"), total(ng.Z, 30), noise, **options)


@pytest.fixture
def exactly_planned_terms(monkeypatch):
    """The number of terms in each problem that the exact method prepares."""
    counts = []
    prepare = ng.engine.Exact.prepare

    def counting(problem):
        counts.append(sum(len(getattr(output, "terms", ())) for output in problem.outputs))
        return prepare(problem)

    monkeypatch.setattr(ng.engine.Exact, "prepare", staticmethod(counting))
    return counts


def test_the_pairs_of_a_deep_circuit_are_not_planned_exactly(exactly_planned_terms):
    model = deep_chain(**PAULI)
    z = (1 - 0.04 / 3) ** 10
    error = ng.Sampled(model, 1).standard_error(np.zeros(model.weight_shape))
    assert error**2 == pytest.approx(30 * (1 - z**2))
    assert 0 < max(exactly_planned_terms) <= 30


def test_another_kind_of_method_steps_in_and_a_long_search_says_so(monkeypatch, caplog):
    model = deep_chain(**PAULI)
    weights = np.random.default_rng(0).normal(0, 0.1, model.weight_shape)
    by_pauli_strings = ng.Sampled(model, 1).standard_error(weights) ** 2
    assert "shot noise" not in caplog.text
    monkeypatch.setattr("noisegrad.measure.convergence._FIRST_RESOLUTION", 1e-9)  # far too slow
    monkeypatch.setattr("noisegrad.measure.moments._PATIENT_SECONDS", 8.0)
    monkeypatch.setattr("noisegrad.measure.moments._NOTICE_SECONDS", 0.3)
    by_operator_chain = ng.Sampled(model, 1).standard_error(weights) ** 2
    assert 0 < abs(by_pauli_strings / by_operator_chain - 1) < 0.1
    assert caplog.text.count("shot noise has not settled") == 1


def test_a_refusal_under_a_tolerance_names_a_method_that_goes_on(monkeypatch):
    monkeypatch.setattr("noisegrad.measure.moments._SEARCH_SECONDS", 1e-4)
    monkeypatch.setattr("noisegrad.measure.moments._SECONDS_OVER_VALUES", 0)
    monkeypatch.setattr("noisegrad.measure.moments._PATIENT_SECONDS", 1.0)
    monkeypatch.setattr("noisegrad.measure.shot_reader._PILOT_SECONDS", 0.0)
    model = deep_chain(tolerance=0.5)
    with pytest.raises(ng.TooLargeError, match=r"not its shot noise.*method='pauli"):
        ng.Sampled(model, 10**9).standard_error(np.zeros(model.weight_shape))


@pytest.mark.parametrize("seed", range(8))
def test_zz_rotations_in_three_gates_keep_their_meaning(seed):
    rng = np.random.default_rng(seed)
    circuit = rotations(3)
    for _ in range(30):
        a, b, c = map(int, rng.permutation(3))
        between = [
            *[("rz", rng.normal(), wire) for wire in (a, b, b, b, b, c)],
            *[("pauli_channel", 0.01, 0.02, 0.04, wire) for wire in (a, b, c)],
            *[("pauli_error", 0.05, "XZ", wires) for wires in ((a, b), (b, a), (b, c))],
            ("amplitude_damping", 0.1, b),
            ("h", a),
            ("cnot", b, c),
        ]
        circuit.cnot(a, b)
        for choice in rng.integers(len(between), size=rng.integers(4)):
            name, *arguments = between[choice]
            getattr(circuit, name)(*arguments)
        circuit.cnot(*rng.choice([(a, b), (a, b), (b, a)])).ry(rng.normal(), c)
    fused = circuit.replace(with_zz_rotations(circuit.operations))
    assert len(fused.operations) < len(circuit.operations)
    models = [ng.Model(each, ng.Z(0)) for each in (circuit, fused)]
    weights = rng.normal(size=3)
    np.testing.assert_allclose(*[model.state(weights) for model in models], atol=1e-12)
    np.testing.assert_array_equal(*[model.strengths for model in models])


@pytest.mark.parametrize("method", ["pauli:1e-6", "trajectories:4096", "mps:4:1024", "mpo:16"])
def test_each_method_takes_noise_from_within_a_zz_rotation(method):
    circuit = rotations(2).cnot(0, 1).pauli_channel(0.1, 0.2, 0.05, 0).rz(0.5, 1).bit_flip(0.2, 1).cnot(0, 1)
    fused = circuit.replace(with_zz_rotations(circuit.operations))
    outputs = [ng.X(0), ng.Z(1), ng.Y(0) @ ng.Z(1), ng.X(0) @ ng.X(1)]
    expected = ng.Model(circuit, outputs)([1.0, 0.7])
    np.testing.assert_allclose(ng.Model(fused, outputs, method=method)([1.0, 0.7]), expected, atol=0.04)


def test_zz_rotations_in_three_gates_have_no_more_pairs():
    whole = rotations(20)
    in_parts = rotations(20)
    for a, b in itertools.pairwise(range(20)):
        whole.rzz(0.3, a, b)
        in_parts.cnot(a, b).rz(0.3, b).cnot(a, b)
    groups = group_outputs([total(ng.X, 20)])[1]
    assert PairMoments(in_parts, groups, 1).num_terms == PairMoments(whole, groups, 1).num_terms < 70


@pytest.mark.parametrize(("purpose", "most_simulated"), [("training", 12), ("prediction", 44)])
def test_only_training_reuses_a_covariance_and_only_while_it_is_steady(
    purpose, most_simulated, without_exact, monkeypatch
):
    simulated = []
    from_expectations = PairMoments.covariance
    monkeypatch.setattr(
        PairMoments, "covariance", lambda *call: simulated.append(1) or from_expectations(*call)
    )
    circuit = rotations(20)
    batch = RunBatch.of(circuit, [0], **PAULI)
    reader = ShotReader(batch, circuit, [total(ng.Z, 20)], 1)
    batch.begin(purpose, 0)

    def relative_error(angle):
        arguments = Arguments(np.full((1, 1, 20), angle), None, batch.strengths)
        variance = reader.covariance(arguments, Pilot(), for_draws=True).item()
        return abs(variance / (20 * np.sin(angle) ** 2) - 1)

    assert max(map(relative_error, np.linspace(1.0, 1.1, 40))) < 0.1
    assert most_simulated - 6 < len(simulated) <= most_simulated
    assert max(map(relative_error, [0.5, 0.4, 0.3, 0.2, 0.1])) < 0.01


def test_a_method_that_gives_wide_bits_draws_them():
    sampled = ng.Sampled(ng.Model(ghz(30), total(ng.Z, 30), method="mps:2"), 7)
    assert not sampled.plan.normal
    estimate = sampled.estimate()
    assert round(estimate.value * 7 / 30, 9) in range(-7, 8, 2)
    assert estimate.standard_error**2 == pytest.approx(30**2 / 7)


def test_cheap_bits_are_drawn_under_a_tolerance_too():
    sampled = ng.Sampled(ng.Model(ghz(30), total(ng.Z, 30), tolerance=0.1), 7)
    assert not sampled.plan.normal
    assert sampled() * 7 / 30 == pytest.approx(
        round(ng.Sampled(ng.Model(ghz(30), total(ng.Z, 30)), 7)() * 7 / 30)
    )


def test_an_exact_model_has_a_variance_without_bits_and_names_tolerance_for_them():
    circuit = ng.ansatz.lattice(49, 2, "grid")
    noise = ng.NoiseModel().add("depolarizing", 0.01, after="layers")
    sampled = ng.Sampled(ng.Model(circuit, total(ng.Z, 49), noise, memory=2**24), 10)
    weights = np.zeros(circuit.weight_shape)
    z = (1 - 0.04 / 3) ** 2
    assert sampled.standard_error(weights) ** 2 == pytest.approx(49 * (1 - z**2) / 10)
    assert not sampled.plan.normal
    with pytest.raises(ng.TooLargeError, match="tolerance"):
        sampled(weights)


def test_a_drawn_gradient_has_the_mean_and_the_noise_of_the_shift_rule():
    weights = np.random.default_rng(0).uniform(0.5, 2.5, 40)
    exact = ng.Sampled(ng.Model(rotations(40), total(ng.Z, 40)), 1000)
    sampled = ng.Sampled(exact.model.using("pauli:1e-2"), 1000)
    variances = (np.sin(weights) ** 2).sum() + np.cos(2 * weights)  # with one angle shifted
    errors = np.array([sampled.gradient(weights) for _ in range(40)]) + np.sin(weights)
    assert (errors**2).mean() == pytest.approx(variances.mean() / 2 / 1000, rel=0.1)
    assert sampled.shots_spent == 40 * 80 * 1000
    needed = 20**2 * variances.sum() / 2 / (np.sin(weights) ** 2).sum()
    assert exact.shots_needed_for_gradient(weights, sigmas=20) == np.ceil(needed)
    assert sampled.shots_needed_for_gradient(weights, sigmas=20) == pytest.approx(needed, rel=0.05)


@pytest.mark.parametrize("shots", [None, 10**4])
@pytest.mark.parametrize("mitigation", ["zne", "readout"])
def test_a_mitigated_value_shows_its_two_errors_apart(shots, mitigation):
    circuit = ng.ansatz.lattice(20, 2, "chain")
    noise = ng.NoiseModel().add("depolarizing", 0.01, after="layers").add("readout", 0.02)
    model = ng.Model(circuit, total(ng.Z, 20), noise)
    weights = np.random.default_rng(0).normal(0, 0.3, circuit.weight_shape)
    estimate = ng.Sampled(model.using("pauli:1e-2"), shots, mitigation=mitigation).estimate(weights)
    value, error = estimate
    assert abs(value - ng.Sampled(model, None, mitigation=mitigation)(weights)) < error
    assert error == pytest.approx(
        estimate.simulation_error + estimate.calibration_error + 1.96 * estimate.standard_error
    )
    assert estimate.simulation_error > 0 and (estimate.standard_error > 0) == bool(shots)
    assert repr(pickle.loads(pickle.dumps(estimate))) == repr(estimate)


def test_the_error_of_readout_mitigation_covers_its_calibration():
    model = ng.Model(ng.Circuit(1).x(0), ng.Z(0), ng.NoiseModel().add("readout", 0.1))
    estimates = [ng.Sampled(model, 1000, seed=seed, mitigation="readout").estimate() for seed in range(60)]
    assert np.mean([abs(value + 1) <= error for value, error in estimates]) >= 0.95
    # For this state, the calibration has as much shot noise as the value.
    calibration_errors = np.array([estimate.calibration_error for estimate in estimates])
    assert np.sqrt(np.mean(calibration_errors**2)) == pytest.approx(estimates[0].standard_error, rel=0.3)


@pytest.mark.parametrize("gradient", ["spsa", "parameter-shift"])
def test_training_says_that_it_drew_from_the_normal_distribution_and_resumes(gradient, without_exact):
    task = ng.GroundState(ng.ansatz.lattice(20, 2, "chain"), -total(ng.X, 20))
    settings = Settings(shots=1000, gradient=gradient, steps=6, init="normal", init_scale=0.2, **PAULI)
    checkpoints = []
    whole = train_runs(
        task, [Run(0)], settings, on_step=lambda progress: checkpoints.append(progress.checkpoint())
    )
    assert whole.notes == [NORMAL_NOTE]
    assert whole.final["energy"] < whole.curves["energy"][0, 0]
    resumed = train_runs(task, [Run(0)], settings, resume=checkpoints[2])
    np.testing.assert_array_equal(resumed.weights, whole.weights)
    assert resumed.notes == whole.notes


def amplitude_model():
    return ng.Model(ng.encoding.amplitude(1, 2) + ng.ansatz.hardware_efficient(1, 1), ng.Z(0))


def test_torch_refuses_the_gradient_for_amplitudes_only_where_it_is_wanted():
    torch = pytest.importorskip("torch")
    from noisegrad.torch import QuantumLayer

    layer = QuantumLayer(ng.Sampled(amplitude_model(), None), [[[0.3, 0.4]]])
    inputs = torch.tensor([[1.0, 2.0]], dtype=torch.float64)
    layer(inputs).sum().backward()
    expected = amplitude_model().vjp([0.3, 0.4], [1.0, 2.0])[1](1.0)[0]
    np.testing.assert_allclose(next(layer.parameters()).grad.ravel(), expected, atol=1e-6)
    with pytest.raises(ng.NoisegradError, match="amplitudes"):
        layer(inputs.requires_grad_()).sum().backward()


def test_jax_refuses_the_gradient_for_amplitudes_only_where_it_is_wanted():
    jax = pytest.importorskip("jax")
    from noisegrad.jax import function

    sampled = function(ng.Sampled(amplitude_model(), None))
    arguments = jax.numpy.array([0.3, 0.4]), jax.numpy.array([1.0, 2.0])
    expected = amplitude_model().vjp([0.3, 0.4], [1.0, 2.0])[1](1.0)[0]
    np.testing.assert_allclose(jax.jit(jax.grad(sampled))(*arguments), expected, atol=1e-6)
    with pytest.raises(ng.NoisegradError, match="amplitudes"):
        jax.grad(sampled, 1)(*arguments)


def test_pennylane_takes_shots_on_many_wires():
    qml = pytest.importorskip("pennylane")

    def program(measurements, angle=1.0):
        qml.RY(angle, 0)
        for wire in range(29):
            qml.CNOT([wire, wire + 1])
        return measurements()

    qnode = qml.QNode(program, qml.device("noisegrad.mixed", seed=0, **PAULI), shots=10**8)
    apart = np.array(qnode(lambda: [qml.expval(qml.Z(wire)) for wire in range(30)]))
    assert np.ptp(apart) < 1e-9 < abs(apart[0] - np.cos(1)) < 5e-4
    assert 0 < abs(qnode(lambda: qml.expval(qml.sum(*map(qml.Z, range(30))))) - 30 * np.cos(1)) < 3e-3
    bits = qml.set_shots(qnode, 50)(lambda: qml.sample(wires=[0, 29]))
    assert bits.any() and (bits[:, 0] == bits[:, 1]).all()
    gradient = qml.grad(lambda angle: qnode(lambda: qml.expval(qml.Z(29)), angle))(qml.numpy.array(1.0))
    assert gradient == pytest.approx(-np.sin(1), abs=1e-3)


def test_new_noise_may_be_text():
    sampled = ng.Sampled(ng.Model(ng.Circuit(1).x(0), ng.Z(0)), 100).with_noise("readout:1")
    assert sampled() == 1


def test_shots_need_no_pydantic():
    program = (
        "import sys; sys.modules['pydantic'] = None\n"
        "import noisegrad as ng\n"
        "assert ng.Sampled(ng.Model(ng.Circuit(1).x(0), ng.Z(0), 'readout:0'), 10)() == -1"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("calibrated", [False, True])
def test_counted_outcomes_agree_with_listed_ones(calibrated):
    model = ng.Model(
        ng.Circuit(3).ry(0.7, 0).ry(1.9, 1).cnot(0, 2).ry(0.4, 2),
        [
            ng.Probabilities([2, 0, 1]),
            ng.Z(0) @ ng.Z(2),
            2 * ng.Projector("011", range(3)) - ng.Projector("1", [1]),
        ],
    )
    calibration = np.array([[[0.9, 0.8, 0.95], [-0.7, -0.9, -0.6]]]) if calibrated else None
    batch = RunBatch.beside(model, 0)
    arguments = Arguments(np.zeros((1, 1, 0)), None, batch.strengths)
    counted, listed = [
        ShotReader(batch, model.circuit, model.outputs, 10**6, calibration, table_wires)(arguments)
        for table_wires in (0, 3)
    ]
    np.testing.assert_allclose(counted, listed, atol=0.01)


@pytest.mark.parametrize("calibrated", [False, True])
def test_the_variance_of_counted_outcomes_is_that_of_listed_ones(calibrated):
    model = ng.Model(ng.Circuit(3).ry(0.01, 0).ry(1.9, 1).cnot(0, 2), ng.Probabilities([2, 0, 1]))
    calibration = np.array([[[0.9, 0.8, 0.95], [-0.7, -0.9, -0.6]]]) if calibrated else None
    batch = RunBatch.beside(model, 0)
    arguments = Arguments(np.zeros((1, 1, 0)), None, batch.strengths)
    counted, listed = [
        ShotReader(batch, model.circuit, model.outputs, 1, calibration, wires).variance(arguments, Pilot())
        for wires in (0, 3)
    ]
    np.testing.assert_allclose(counted, listed, atol=1e-12)


@pytest.mark.parametrize("tolerance", [None, 0.01])
def test_shots_of_many_probabilities_hold_no_array_of_shots_by_outcomes(tolerance):
    model = ng.Model(ghz(13), ng.Probabilities(range(13)), tolerance=tolerance)
    sampled = ng.Sampled(model, 5_000, seed=0)
    assert NORMAL_NOTE not in str(sampled.plan)
    sampled()
    tracemalloc.start()
    values = sampled()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(values, model(), atol=0.03)
    assert peak < 2**26


def test_rare_outcomes_beside_other_outputs_have_their_binomial_variance():
    circuit = ng.Circuit(4).ry(0.01, 0).ry(1.9, 1).cnot(0, 2).ry(1.0, 3)
    circuit.postselect(circuit.measure(3), 0)
    model = ng.Model(circuit, [ng.X(1), ng.Probabilities([0, 1, 2]), ng.Z(0) + ng.Z(1)])
    batch = RunBatch.beside(model, 0)
    reader = ShotReader(batch, circuit, model.outputs, 1, table_wires=0)
    variance = reader.variance(Arguments(np.zeros((1, 1, 0)), None, batch.strengths), Pilot()).ravel()
    probabilities = model()[1:-1]
    success = np.cos(0.5) ** 2
    np.testing.assert_allclose(variance[1:-1], probabilities * (1 - probabilities) / success, atol=1e-12)
    np.testing.assert_allclose(variance[0], np.cos(1.9) ** 2 / success, rtol=0.1)


def test_a_covariance_of_too_many_outputs_is_refused():
    model = ng.Model(ng.Circuit(14).h(0), [ng.Probabilities(range(14)), ng.X(0)])
    with pytest.raises(ng.TooLargeError, match="only output"):
        ng.Sampled(model, 100).standard_error()


def test_no_shots_give_a_gradient_through_an_infinite_derivative():
    circuit = ng.Circuit(1)
    circuit.ry(np.sqrt(circuit.weights(1)[0]), 0)
    with pytest.raises(ng.NoisegradError, match="infinite derivative"):
        ng.Sampled(ng.Model(circuit, ng.X(0)), 10).shots_needed_for_gradient([0.0])
