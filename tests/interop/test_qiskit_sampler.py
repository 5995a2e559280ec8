import pickle

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector
from qiskit.transpiler import CouplingMap
from qiskit_machine_learning.algorithms import VQC
from qiskit_machine_learning.neural_networks import SamplerQNN
from qiskit_machine_learning.optimizers import L_BFGS_B

import noisegrad as ng
from noisegrad.qiskit import Estimator, Sampler, SamplerGradient

FEATURES, ANSATZ = zz_feature_map(2, reps=1), real_amplitudes(2, reps=1)
X, W = np.array([[0.3, 1.2], [2.0, -0.4]]), np.array([0.1, 0.7, -1.1, 2.0])


def network(sampler, circuit):
    return SamplerQNN(
        circuit=circuit,
        sampler=sampler,
        gradient=SamplerGradient(sampler),
        input_params=FEATURES.parameters,
        weight_params=ANSATZ.parameters,
        input_gradients=True,
    )


@pytest.mark.parametrize("width", [3, 15])
def test_registers_and_shapes_are_as_in_qiskit(width):
    a, b = ClassicalRegister(2, "a"), ClassicalRegister(width + 7, "b")
    circuit = QuantumCircuit(QuantumRegister(width), a, b)
    circuit.rx(Parameter("t"), 0)
    circuit.x(2)
    circuit.cx(0, 1)
    circuit.measure(0, a[1])
    circuit.measure(range(1, width), b[:7:-1])
    pub = circuit, np.pi * np.array([[[0], [1], [1]], [[1], [0], [0]]]), 5
    ours, theirs = (each.run([pub]).result()[0] for each in (Sampler(), StatevectorSampler()))
    copy = pickle.loads(pickle.dumps(ours))
    assert ours.data.a == theirs.data.a and copy.data.b == theirs.data.b and ours.metadata["shots"] == 5


@pytest.mark.parametrize("form", ["plain", "laid out", "dynamic"])
def test_a_network_has_the_gradient_of_its_probabilities(form):
    circuit, noise = FEATURES.compose(ANSATZ), None
    expected = [Statevector(circuit.assign_parameters([*x, *W])).probabilities() for x in X]
    if form == "laid out":
        circuit = transpile(circuit, coupling_map=CouplingMap.from_line(3), initial_layout=[2, 1])
    elif form == "dynamic":
        circuit.add_register(ClassicalRegister(2, "c"))
        circuit.measure(0, 0)
        with circuit.if_test((0, 1)):
            circuit.ry(ANSATZ.parameters[0], 1)
        circuit.measure(1, 1)
        noise = ng.NoiseModel.from_backend("manila", transpile=True)
    qnn = network(Sampler(noise, shot_noise=False), circuit)
    assert form == "dynamic" or qnn.forward(X, W) == pytest.approx(np.array(expected))
    d_inputs, d_weights = qnn.backward(X, W)
    dx, dw = 1e-6 * np.array([1, -2]), 1e-6 * np.array([3, 1, -1, 2])
    change = (qnn.forward(X + dx, W + dw) - qnn.forward(X - dx, W - dw)) / 2
    assert abs(change).max() > 1e-7 and d_inputs @ dx + d_weights @ dw == pytest.approx(change, abs=1e-13)


def test_vqc_trains_on_a_device():
    x = np.random.default_rng(0).uniform(0, np.pi, (60, 2))
    odd = (
        network(Sampler(shot_noise=False), FEATURES.compose(ANSATZ))
        .forward(x, [1, -0.5, 0.3, 2])[:, 1::2]
        .sum(1)
    )
    x, y = x[abs(odd - 0.5) > 0.2], (odd > 0.5)[abs(odd - 0.5) > 0.2].astype(int)
    sampler = Sampler(ng.NoiseModel.from_backend("manila", transpile=True), seed=0)
    vqc = VQC(
        2, FEATURES, ANSATZ, optimizer=L_BFGS_B(maxiter=15), initial_point=np.full(4, 0.1), sampler=sampler
    )
    vqc.neural_network.gradient = SamplerGradient(sampler)
    assert vqc.fit(x, y).score(x, y) > 0.9


def test_a_circuit_without_measurements_is_refused():
    with pytest.raises(ng.NoisegradError, match="measure_all"):
        Sampler().run([QuantumCircuit(1)])


def test_an_approximate_method_reports_its_error():
    noise = ng.NoiseModel().add("depolarizing", 0.02, after="gates")
    circuit = FEATURES.compose(ANSATZ)
    pub = circuit, "ZZ", [[*x, *W] for x in X]
    exact, rough, chosen = (
        Estimator(noise, **options).run([pub]).result()[0]
        for options in ({}, {"method": ng.Trajectories(64, seed=0)}, {"tolerance": 0.05})
    )
    assert not exact.data.stds.any() and not exact.metadata["error"].any()
    model = Estimator(noise, method=ng.Trajectories(64, seed=0)).model(circuit, ["ZZ"])
    error = model.estimate(None, pub[2])[1].ravel()
    assert error.all() and rough.metadata["error"] == pytest.approx(error)
    assert rough.data.stds == pytest.approx(error / 1.96, rel=1e-4)
    assert (abs(rough.data.evs - exact.data.evs) < 4 * rough.data.stds).all()
    assert abs(chosen.data.evs - exact.data.evs).max() <= 0.05 >= chosen.metadata["error"].max()
    circuit.measure_all()
    result = Sampler(noise, method=ng.Trajectories(64, seed=0)).run([(circuit, pub[2])]).result()[0]
    assert 0 < result.metadata["error"] < 1


def test_many_bits_can_be_measured_under_a_tolerance():
    ghz = QuantumCircuit(30)
    ghz.h(0)
    ghz.cx(range(29), range(1, 30))
    ghz.measure_all()
    (result,) = Sampler(tolerance=0.1, seed=0).run([ghz], shots=50).result()
    assert set(result.data.meas.get_counts()) == {"0" * 30, "1" * 30}
    assert result.metadata["error"] == 0.1
    with pytest.raises(ng.NoisegradError, match="`tolerance` may take the place"):
        Sampler(method="mps:8").run([ghz])
