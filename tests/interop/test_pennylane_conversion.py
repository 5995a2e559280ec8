"""from_pennylane and to_pennylane, against default.mixed."""

import functools
import math
import pickle

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pennylane import numpy as pnp
from random_circuits import random_circuit, random_observable

import noisegrad as ng
from noisegrad.circuit import CHANNELS, GATES
from noisegrad.interop.pennylane.operations import EXCITATIONS

RNG = np.random.default_rng(0)
W, X = RNG.uniform(0.1, 0.4, (2, 3, 3)), RNG.uniform(0.1, 0.9, 3)
WIRES = [0, 1, 2]


def templates(weights, x):
    qml.IQPEmbedding(x, WIRES)
    qml.StronglyEntanglingLayers(weights, WIRES)
    qml.AngleEmbedding(np.pi * x, WIRES, rotation="Y")
    qml.BasicEntanglerLayers(weights[0], WIRES)


def formulas(inputs, w):
    qml.RX(np.sin(inputs[0]) * w[0, 0, 0] - 1, 0)
    qml.RY(pnp.arccos(inputs[1]) + qml.math.cos(w[0, 0, 1]) ** 2, 1)
    qml.RY(inputs @ w[1, 0] / 2, 2)
    qml.RX(w[0, 0, 0], 0)
    qml.RX(w[0, 0, 0], 0)
    qml.IsingXY(w[0, 0, 0], [2, 0])
    qml.AmplitudeDamping(w[1, 1, 1], 0)


def operators(w, x):
    qml.StatePrep(np.array([0.6, 0, 0, 0.8j]), [2, 0])
    qml.BasisEmbedding([1], 1)
    qml.adjoint(qml.Rot(*x, 1))
    qml.adjoint(qml.SX(0))
    qml.ctrl(qml.RX(w[0, 0, 0], 0), [1, 2], control_values=[1, 0])
    qml.PauliRot(w[0, 0, 1], "XIY", WIRES)
    qml.FermionicSWAP(w[0, 0, 2], [1, 0])
    qml.QubitUnitary(qml.CRX.compute_matrix(0.3), [2, 1])
    qml.QubitChannel(qml.BitFlip.compute_kraus_matrices(0.2), 1)
    qml.PauliError("XZ", 0.1, [0, 2])
    qml.Barrier()
    qml.QFT(WIRES)


def state_of(function, device="default.mixed"):
    @functools.wraps(function)
    def circuit(*arguments, **named):
        function(*arguments, **named)
        return qml.density_matrix(WIRES)

    return qml.QNode(circuit, qml.device(device) if isinstance(device, str) else device)


def rho(circuit):
    return ng.Model(circuit, ng.Z(0)).state(W, X)


@pytest.mark.parametrize("function", [templates, formulas, operators])
def test_a_traced_function_and_its_export_give_the_same_state(function):
    circuit = pickle.loads(pickle.dumps(ng.from_pennylane(function, weights=W.shape, inputs=3)))
    expected = state_of(function)(*((X, W) if function is formulas else (W, X)))
    np.testing.assert_allclose(rho(circuit), expected, atol=1e-11)
    np.testing.assert_allclose(state_of(ng.to_pennylane(circuit))(W, X), expected, atol=1e-11)


@pytest.mark.parametrize("function", [templates, formulas])
def test_noise_on_the_qnode_or_its_device_is_kept(function):
    noise = qml.NoiseModel(
        {qml.noise.op_in(["RX", "Rot"]): qml.noise.partial_wires(qml.AmplitudeDamping, 0.1)}
    )
    for qnode in (
        qml.add_noise(state_of(function), noise),
        qml.noise.insert(state_of(function), qml.BitFlip, 0.1),
        state_of(function, qml.add_noise(qml.device("default.mixed"), noise)),
    ):
        expected = qnode(*((X, W) if function is formulas else (W, X)))
        np.testing.assert_allclose(rho(ng.from_pennylane(qnode, W.shape, 3)), expected, atol=1e-11)


def test_labels_several_arrays_readout_and_measurements():
    def measurements():
        return [
            qml.expval(qml.dot([0.5, 2], [qml.Z("b"), qml.H("a") @ qml.Projector([1], "b")])),
            qml.probs("a"),
        ]

    @qml.qnode(qml.device("noisegrad.mixed", wires=["a", "unused", "b"], readout_prob=0.1))
    def qnode(second, first):
        qml.Rot(*first, "b")
        qml.CRY(second, ["b", "a"])
        return measurements()

    circuit = ng.from_pennylane(qnode, weights={"first": 3, "second": ()})
    model = ng.Model(circuit, ng.from_pennylane(measurements(), wires=qnode.device.wires))
    assert circuit.num_wires == 3
    np.testing.assert_allclose(model([*X, 0.7]), np.hstack(qnode(0.7, X)), atol=1e-12)


def test_hamiltonians_go_both_ways():
    hamiltonian = qml.spin.heisenberg("chain", [3], coupling=[0.5, 1, 2]) + qml.Hermitian(
        np.eye(4)[::-1], [2, 0]
    )
    observable = ng.from_pennylane(hamiltonian)
    for matrix in observable.matrix(WIRES), qml.matrix(ng.to_pennylane(observable), WIRES):
        np.testing.assert_allclose(matrix, qml.matrix(hamiltonian, WIRES), atol=1e-12)
    with pytest.raises(ng.NoisegradError, match="not Hermitian"):
        ng.from_pennylane(qml.X(0) @ qml.Y(0))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda w: qml.X(0) if w[0] > 0 else None, "compare it"),
        (lambda w: qml.X(0) if 2 * w[0] == 1 else None, "compare it"),
        (lambda w: qml.RX(math.sin(w[0]), 0), "no value"),
        (lambda w: qml.RX(w[0] % 2, 0), "remainder"),
        (lambda w: qml.RX(torch.sin(w[0]), 0), "Cannot trace the function"),
        (lambda w: qml.AmplitudeEmbedding(w, 0, normalize=True), "AmplitudeEmbedding"),
        (lambda w: qml.QubitUnitary(np.diag(w), 0), "QubitUnitary"),
        (lambda w: qml.RX(w, 0), "RX has a batch"),
        (lambda w, other: None, "Cannot tell which argument"),
        (3, "takes a function"),
    ],
)
def test_what_cannot_be_traced_is_refused_by_name(function, message):
    with pytest.raises(ng.NoisegradError, match=message):
        ng.from_pennylane(function, weights=2)


@pytest.mark.parametrize("name", sorted(GATES.keys() | CHANNELS.keys()))
def test_every_gate_and_channel_is_exported(name):
    kind, circuit = (GATES | CHANNELS)[name], ng.Circuit(3)
    w = circuit.weights(4)
    for wire in WIRES:
        circuit.rot(0.3, 1.0 + wire, 0.7, wire)
    parameters = (0.1, 0.25) if name == "readout" else w[: len(kind.parameters)]
    circuit.add(name, *parameters, *[2, 0, 1][: kind.num_wires])
    outputs = [ng.X(2) @ ng.Y(0), ng.Y(2) + ng.Z(1) @ ng.X(0), 1 - ng.Zeros([2, 1]), ng.Probabilities([2, 0])]
    model, weights = ng.Model(circuit, outputs), [0.1, 0.3, 0.2, 0.15]
    exported = qml.QNode(ng.to_pennylane(model), qml.device("default.mixed"))(weights)
    np.testing.assert_allclose(np.hstack(exported), model(weights), atol=1e-11)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_random_circuits_survive_the_round_trip(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 3, 5, inputs=2, edges=False, readout=False).readout(0.05, 0.2, 1)
    model = ng.Model(circuit, [random_observable(rng, 3), ng.Probabilities([2, 1])])
    weights, inputs = rng.uniform(-1, 1, 4), rng.uniform(-1, 1, 2)
    for name in ("default.mixed", "noisegrad.mixed"):
        exported = qml.QNode(ng.to_pennylane(model), qml.device(name))(weights, inputs)
        np.testing.assert_allclose(np.hstack(exported), model(weights, inputs), atol=1e-9)


@pytest.mark.parametrize("encoding", [ng.encoding.iqp(2), ng.encoding.amplitude(2, 3)])
def test_an_exported_model_is_differentiable_and_takes_batches(encoding):
    noise = ng.NoiseModel().add("depolarizing", 0.1).add("two_qubit_depolarizing", 0.2)
    model = ng.Model(encoding + ng.ansatz.hardware_efficient(2, 2), ng.Z(1), noise)
    weights, inputs = RNG.uniform(-3, 3, model.weight_shape), RNG.uniform(0.1, 1, (3, model.num_inputs))
    qnode = qml.QNode(ng.to_pennylane(model), qml.device("default.mixed"))
    tensors = [torch.tensor(a, requires_grad=True) for a in (weights, inputs)]
    for pair in zip(
        torch.autograd.grad(qnode(*tensors).sum(), tensors), model.vjp(weights, inputs)[1](np.ones(3))
    ):
        np.testing.assert_allclose(*pair, atol=1e-10)


def test_what_cannot_be_exported_is_refused():
    with pytest.raises(ng.NoisegradError, match="export the model"):
        ng.to_pennylane(ng.Circuit(1).readout(0.1, 0.2, 0))
    with pytest.raises(ng.NoisegradError, match="Log output cannot be exported"):
        ng.to_pennylane(ng.Model(ng.Circuit(1), ng.Log(ng.Zeros([0]))))
    with pytest.raises(ng.NoisegradError, match="takes weights of shape"):
        ng.to_pennylane(ng.ansatz.hardware_efficient(2, 1))(np.zeros(3))


@pytest.mark.parametrize("options", [{}, {"wires": [0, 1]}, {"only_visual": True}])
def test_a_barrier_ends_a_layer_as_on_the_device(options):
    def function(weights):
        for angle in weights:
            qml.RX(angle, 0)
            qml.Barrier(**options)
        return qml.expval(qml.Z(0))

    noise = "bit_flip:0.1@layers"
    weights = np.array([0.3, 0.4])
    on_device = qml.QNode(function, qml.device("noisegrad.mixed", noise=noise))(weights)
    traced = ng.Model(ng.from_pennylane(function, weights=2), ng.Z(0), noise)(weights)
    assert [traced, on_device] == pytest.approx([0.8**2 * np.cos(0.7)] * 2)


def test_barriers_survive_the_round_trip():
    circuit = ng.Circuit(3).x(0).barrier([2, 0]).x(2)
    assert ng.from_pennylane(ng.to_pennylane(circuit)).operations == circuit.operations


def test_the_way_round_amplitude_embedding_gives_pennylanes_numbers():
    def rest(weights):
        qml.BasicEntanglerLayers(weights, range(3))

    @qml.qnode(qml.device("default.qubit"))
    def whole(weights, x):
        qml.AmplitudeEmbedding(x, range(3), pad_with=0.0, normalize=True)
        rest(weights)
        return qml.expval(qml.Z(1))

    with pytest.raises(ng.NoisegradError, match=r"ng\.encoding\.amplitude"):
        ng.from_pennylane(whole, weights=(2, 3), inputs=7)
    model = ng.Model(ng.encoding.amplitude(3, 7) + ng.from_pennylane(rest, weights=(2, 3)), ng.Z(1))
    weights, x = np.arange(6.0).reshape(2, 3), np.arange(7.0)
    assert model(weights, x) == pytest.approx(whole(weights, x))


ISING = qml.dot([0.7, -0.4, 0.3], [qml.Z(0) @ qml.Z(1), qml.X(1), qml.Y(0) @ qml.X(1) @ qml.Z(2)])
COMMUTING = qml.dot([0.5, -1.0, 0.2], [qml.Z(0) @ qml.Z(1), qml.X(0) @ qml.X(1), qml.Identity(2)])
EVOLUTIONS = {
    "Trotter": lambda t: qml.TrotterProduct(ISING, t[0], n=2),
    "Trotter of order 4": lambda t: qml.TrotterProduct(ISING, t[0] * t[1], order=4),
    "Trotter of sums": lambda t: qml.TrotterProduct(qml.ops.Sum(2 * COMMUTING, qml.Y(1)), t[0], order=2),
    "adjoint of Trotter": lambda t: qml.adjoint(qml.TrotterProduct(ISING, t[0])),
    "one word": lambda t: qml.evolve(0.3 * qml.X(0) @ qml.Y(2), t[0]),
    "one letter": lambda t: qml.evolve(qml.Y(1), -t[1] / 2),
    "commuting terms": lambda t: qml.evolve(COMMUTING, t[0]),
    "other terms": lambda t: qml.evolve(ISING, t[0]),
    "a matrix": lambda t: qml.evolve(qml.Hermitian(np.array([[1, 2j], [-2j, 0]]), 1), t[0]),
    "adjoint": lambda t: qml.adjoint(qml.evolve(COMMUTING, t[0])),
    "controlled": lambda t: qml.ctrl(qml.evolve(qml.X(0) @ qml.Y(1), t[0]), 2),
    "exp": lambda t: qml.exp(qml.X(0) @ qml.Z(1), -0.5j * t[0]),
    "exp of a sum": lambda t: qml.exp(COMMUTING, 1j * t[0] / 3),
    "ApproxTimeEvolution": lambda t: qml.ApproxTimeEvolution(ISING, t[0], 2),
    "CommutingEvolution": lambda t: qml.CommutingEvolution(COMMUTING, t[0]),
}


@pytest.mark.parametrize("name", EVOLUTIONS)
def test_time_evolution_with_a_trainable_time(name):
    def function(t):
        for wire in WIRES:
            qml.Rot(0.3, 1.0 + wire, 0.7, wire)
        EVOLUTIONS[name](t)

    times = np.array([0.8, -1.3])
    model = ng.Model(ng.from_pennylane(function, weights=2), ng.Z(0))
    np.testing.assert_allclose(model.state(times), state_of(function, "default.qubit")(times), atol=1e-11)


def test_noise_on_a_qnode_finds_the_steps_of_a_trainable_trotter_product():
    noise = qml.NoiseModel({qml.noise.wires_in(WIRES): lambda op, **_: qml.BitFlip(0.1, op.wires[0])})
    qnode = qml.add_noise(state_of(EVOLUTIONS["Trotter"]), noise)
    model = ng.Model(ng.from_pennylane(qnode, weights=1), ng.Z(0))
    np.testing.assert_allclose(model.state([0.8]), qnode([0.8]), atol=1e-11)


def test_wide_evolution_is_exact_or_refused():
    couplings = qml.sum(*(qml.Z(wire) @ qml.Z(wire + 1) for wire in range(7)))
    circuit = ng.from_pennylane(lambda t: (qml.H(0), qml.evolve(couplings, t)), weights=())
    assert ng.Model(circuit, ng.X(0))([0.3]) == pytest.approx(np.cos(0.6))
    with pytest.raises(ng.NoisegradError, match="TrotterProduct"):
        ng.from_pennylane(lambda t: qml.evolve(couplings + qml.X(0), t), weights=())


def test_dynamic_wires_are_refused_with_advice_that_works():
    def function():
        qml.RY(0.7, 0)
        with qml.allocate(1) as (work,):
            qml.CNOT([0, work])
        return qml.expval(qml.X(0) + qml.Z(0))

    qnode = qml.QNode(function, qml.device("noisegrad.mixed"))
    for call in (qnode, lambda: ng.from_pennylane(function)):
        with pytest.raises(ng.NoisegradError, match=r"qml\.allocate"):
            call()
    resolved = qml.transforms.resolve_dynamic_wires(qnode, min_int=1)
    model = ng.Model(ng.from_pennylane(resolved), ng.X(0) + ng.Z(0))
    np.testing.assert_allclose([resolved(), model()], np.cos(0.7))


@pytest.mark.parametrize("operator_class", sorted(EXCITATIONS, key=str))
def test_excitations_keep_their_own_angles_and_wires(operator_class):
    def function(weights):
        for wire in range(4):
            qml.Rot(0.3 + wire, 1.0 + wire, 0.7 * wire, wire)
        operator_class(weights[0], wires=[2, 0, 3, 1][: operator_class.num_wires])
        operator_class(np.sin(weights[1]) - weights[0], wires=[1, 2, 0, 3][: operator_class.num_wires])
        return qml.state()

    weights = np.array([0.9, -1.4])
    model = ng.Model(ng.from_pennylane(function, weights=2), ng.Z(0))
    state = qml.QNode(function, qml.device("default.qubit", wires=4))(weights)
    np.testing.assert_allclose(model.state(weights), np.outer(state, state.conj()), atol=1e-12)
