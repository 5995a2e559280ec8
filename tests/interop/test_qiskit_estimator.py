import pickle

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import HamiltonianGate, real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import NoiseModel
from qiskit_aer.primitives import EstimatorV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_machine_learning.algorithms import NeuralNetworkClassifier
from qiskit_machine_learning.neural_networks import EstimatorQNN
from qiskit_machine_learning.optimizers import L_BFGS_B

import noisegrad as ng
from noisegrad.qiskit import Estimator, EstimatorGradient

FEATURES, ANSATZ = zz_feature_map(2, reps=1), real_amplitudes(2, reps=1)
CIRCUIT = FEATURES.compose(ANSATZ)


def network(estimator, circuit=CIRCUIT, **options):
    gradient = EstimatorGradient(estimator) if isinstance(estimator, Estimator) else None
    return EstimatorQNN(
        circuit=circuit,
        estimator=estimator,
        gradient=gradient,
        input_params=FEATURES.parameters,
        weight_params=ANSATZ.parameters,
        **options,
    )


@pytest.mark.parametrize(
    ("observables", "shape"),
    [
        ("ZX", ()),
        ("ZX", (3,)),
        (["ZI", {"XY": 0.5, "II": 1}], ()),
        (["ZI", "IZ"], (2,)),
        ([["ZI"], ["XX"]], (4, 1, 3)),
    ],
)
def test_pubs_broadcast_as_in_qiskit(observables, shape):
    pub = CIRCUIT, observables, np.random.default_rng(0).uniform(-2, 2, (*shape, 6))
    ours, theirs = (each.run([pub]).result()[0].data for each in (Estimator(), StatevectorEstimator()))
    assert ours.evs.shape == ours.stds.shape == theirs.evs.shape
    assert np.allclose(ours.evs, theirs.evs, atol=1e-12)


def test_a_changed_circuit_is_not_served_from_the_cache():
    estimator, circuit = Estimator(), QuantumCircuit(1)
    for turns in range(1, 4):
        circuit.rx(0.5, 0)
        assert estimator.run([(circuit, "Z")]).result()[0].data.evs == pytest.approx(np.cos(0.5 * turns))


def test_circuits_that_differ_slightly_or_inside_a_custom_gate_are_told_apart():
    estimator = Estimator()
    for wrap in (False, True):
        for angle in (0.5, 0.5 + 1e-7, 1.5):
            circuit = QuantumCircuit(1, name="block")
            circuit.rx(angle, 0)
            if wrap:
                gate, circuit = circuit.to_gate(), QuantumCircuit(1)
                circuit.append(gate, [0])
            assert estimator.run([(circuit, "Z")]).result()[0].data.evs == pytest.approx(
                np.cos(angle), abs=1e-12
            )


def test_matrices_that_qiskit_finds_equal_are_told_apart():
    estimator = Estimator()
    for angle in (0.5, 0.5 + 1e-6):
        circuit = QuantumCircuit(1)
        circuit.append(HamiltonianGate(angle / 2 * np.array([[0, 1], [1, 0]]), 1.0), [0])
        assert estimator.run([(circuit, "Z")]).result()[0].data.evs == pytest.approx(np.cos(angle), abs=1e-12)


def test_a_rule_added_later_reaches_a_cached_circuit():
    estimator, circuit = Estimator(ng.NoiseModel()), QuantumCircuit(1)
    circuit.x(0)
    for expected in (-1, -0.8, -0.64):
        assert estimator.run([(circuit, "Z")]).result()[0].data.evs == pytest.approx(expected)
        estimator.noise.add("bit_flip", 0.1, after="x")


def test_shot_noise_has_the_precision_asked_for():
    pub = CIRCUIT, "ZZ", np.ones((2000, 6))
    exact = Estimator().run([pub], precision=0.1).result()[0].data.evs
    noisy = Estimator(shot_noise=True, seed=0).run([pub], precision=0.1).result()[0].data.evs
    assert np.ptp(exact) == 0 and np.std(noisy - exact) == pytest.approx(0.1, rel=0.1)


def test_a_network_matches_aer_with_parameter_shift():
    backend = FakeManilaV2()
    circuit = transpile(CIRCUIT, backend, seed_transpiler=0)
    observables = [SparsePauliOp(word).apply_layout(circuit.layout) for word in ("ZI", "ZZ")]
    options = {"observables": observables, "input_gradients": True, "default_precision": 0.0}
    model = NoiseModel.from_backend(backend)
    simulator = {"method": "density_matrix", "noise_model": model, "max_parallel_threads": 1}
    aer = EstimatorV2(options={"backend_options": simulator})
    theirs = network(aer, circuit, **options)
    x, w = np.array([[0.3, 1.2], [2.0, -0.4]]), np.array([0.1, 0.7, -1.1, 2.0])
    expected = theirs.forward(x, w), *theirs.backward(x, w)
    for noise in (ng.NoiseModel.from_backend(backend, readout=False), ng.from_aer(model, readout=False)):
        ours = network(Estimator(noise), circuit, **options)
        for got, wanted in zip((ours.forward(x, w), *ours.backward(x, w)), expected):
            assert abs(got - wanted).max() < 1e-8


def test_a_classifier_trains_on_a_named_backend_and_can_be_saved():
    qnn = network(Estimator(ng.NoiseModel.from_backend("manila", transpile=True)))
    x = np.random.default_rng(0).uniform(0, np.pi, (200, 2))
    teacher = network(Estimator()).forward(x, [1.0, -0.5, 0.3, 2.0])[:, 0]
    x, y = x[abs(teacher) > 0.4], np.sign(teacher[abs(teacher) > 0.4])
    classifier = NeuralNetworkClassifier(qnn, optimizer=L_BFGS_B(maxiter=20), initial_point=np.full(4, 0.1))
    assert classifier.fit(x, y).score(x, y) > 0.9
    copy = network(pickle.loads(pickle.dumps(qnn.estimator)))
    assert np.array_equal(copy.forward(x, classifier.weights), qnn.forward(x, classifier.weights))


def test_a_backend_refuses_circuits_that_are_not_transpiled():
    with pytest.raises(ng.NoisegradError, match="no noise for h"):
        Estimator(FakeManilaV2()).run([(CIRCUIT, "ZZ", np.ones(6))])


def test_each_request_gets_the_parameters_that_it_names_and_is_checked():
    gradient, z, values = EstimatorGradient(Estimator()), SparsePauliOp("ZZ"), np.linspace(0, 2, 6)
    chosen = [None, list(CIRCUIT.parameters)[::-2]]
    full, part = gradient.run([CIRCUIT] * 2, [z] * 2, [values] * 2, chosen).result().gradients
    assert full.any() and part == pytest.approx(full[::-2])
    with pytest.raises(ValueError, match="number of values"):
        gradient.run([CIRCUIT] * 2, [z] * 2, [values, values[1:]])


def test_noise_after_rotations_never_passes_over_the_gates_with_parameters():
    circuit = QuantumCircuit(1)
    circuit.ry(0.3, 0)
    circuit.ry(ANSATZ.parameters[0], 0)

    def value(after):
        estimator = Estimator(ng.NoiseModel().add("bit_flip", 0.1, after=after))
        return estimator.run([(circuit, "Z", [-0.3])]).result()[0].data.evs

    with pytest.raises(ng.NoisegradError, match=r"would miss the gates with parameters.*\['ry'\]"):
        value("rotations")
    expected = 0.8 * (0.8 * np.cos(0.3) ** 2 + np.sin(0.3) ** 2)
    assert value("ry") == pytest.approx(expected)
    assert value(["rotations", "encoding"]) == pytest.approx(expected)
