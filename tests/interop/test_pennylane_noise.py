"""The device's option `noise`, against the same noise on a Model and written out on default.mixed."""

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp

import noisegrad as ng

WEIGHTS = pnp.array([0.3, 0.9, 1.4])


def ansatz(w):
    qml.RY(w[0], 0)
    qml.RX(w[1], 2)
    qml.CNOT([0, 2])
    qml.Barrier(range(3))
    qml.CRY(w[2], [2, 1])
    qml.Barrier(range(3))


def native():
    circuit = ng.Circuit(3)
    w = circuit.weights(3)
    circuit.ry(w[0], 0).rx(w[1], 2).cnot(0, 2).barrier().end_layer()
    return circuit.cry(w[2], 2, 1).barrier().end_layer()


def qnode(noise, measure, body=ansatz, wires=3, **options):
    def function(*arguments):
        body(*arguments)
        return measure()

    return qml.QNode(function, qml.device("noisegrad.mixed", wires=wires, noise=noise, seed=0), **options)


def rules():
    noise = ng.NoiseModel().add("amplitude_damping", 0.1, after="gates").add("global_depolarizing", 0.05)
    return noise.add("bit_flip", 0.1, after="measurement", wires=2).add("readout", (0.02, 0.1))


NOISES = {
    "rules": rules,
    "layers": lambda: ng.NoiseModel().add_layer([("cnot", (0, 2))], [("XY", (1, 2), 0.1)]).exempt("cry"),
    "calibrated": lambda: ng.NoiseModel.from_backend("manila", transpile=True, scale=3),
}


@pytest.mark.parametrize("name", NOISES)
@pytest.mark.parametrize("diff_method", ["best", "parameter-shift"])
def test_values_and_gradients_are_those_of_a_model(name, diff_method):
    noise = NOISES[name]()
    value, gradient = ng.Model(native(), ng.X(1) @ ng.Y(2) + ng.Z(0), noise).value_and_grad(np.array(WEIGHTS))
    node = qnode(noise, lambda: qml.expval(qml.X(1) @ qml.Y(2) + qml.Z(0)), diff_method=diff_method)
    assert np.allclose(node(WEIGHTS), value)
    assert np.allclose(qml.grad(node)(WEIGHTS), gradient)


@pytest.mark.parametrize("name", ["rules", "calibrated"])
def test_a_change_of_basis_gets_no_noise_and_a_state_no_readout_error(name):
    noise = NOISES[name]()
    model = ng.Model(native(), ng.Y(2), noise)
    expected = model(np.array(WEIGHTS))
    probabilities, state = qnode(noise, lambda: (qml.probs(op=qml.Y(2)), qml.state()))(WEIGHTS)
    assert np.allclose(probabilities @ [1, -1], expected)
    assert np.allclose(state, model.state(np.array(WEIGHTS), wires=range(3)))
    sampled = qml.set_shots(qnode(noise, lambda: qml.expval(qml.Y(2))), 100_000)(WEIGHTS)
    assert abs(sampled - expected) < 0.012


def test_text_is_the_channels_written_out_also_for_a_batch():
    def written_out(x):
        qml.RY(x, "b")
        qml.DepolarizingChannel(0.1, "b")
        qml.CNOT(["b", "a"])
        qml.BitFlip(0.2, "a")
        qml.BitFlip(0.2, "b")
        return qml.probs(["a", "b"])

    def body(x):
        qml.RY(x, "b")
        qml.QubitUnitary(qml.CNOT.compute_matrix(), ["b", "a"])

    node = qnode(
        ["depolarizing:0.1", "bit_flip:0.2@entanglers"], lambda: qml.probs(["a", "b"]), body, ["a", "b"]
    )
    for x in (0.4, np.array([0.4, 1.0])):
        assert np.allclose(node(x), qml.QNode(written_out, qml.device("default.mixed"))(x))


@pytest.mark.parametrize(
    "gate",
    [
        lambda angle: qml.IsingZZ(angle, [0, 1]),
        lambda angle: qml.IsingXX(angle, [1, 0]),
        lambda angle: qml.IsingYY(angle, [0, 1]),
        lambda angle: qml.PauliRot(angle, "XY", [0, 1]),
        lambda angle: qml.U3(angle, 0.2, 0.5, 1),
        lambda angle: qml.adjoint(qml.IsingZZ(angle, [0, 1])),
        lambda angle: qml.adjoint(qml.SX(1)),
    ],
)
def test_a_gate_that_default_mixed_decomposes_gets_its_noise_once(gate):
    def body(angle):
        qml.RY(0.7, 0)
        qml.RX(0.3, 1)
        return gate(angle)

    def written_out(angle):
        qml.RY(0.7, 0)
        qml.AmplitudeDamping(0.1, 0)
        qml.RX(0.3, 1)
        qml.AmplitudeDamping(0.1, 1)
        for wire in gate(angle).wires:
            qml.AmplitudeDamping(0.1, wire)
        return qml.state()

    node = qnode("amplitude_damping:0.1@gates", qml.state, body, 2)
    assert np.allclose(node(0.4), qml.QNode(written_out, qml.device("default.mixed", wires=2))(0.4))


def test_labels_are_the_models_wires_and_the_model_is_copied():
    noise = ng.NoiseModel().add("bit_flip", 0.1, after="gates", wires=4)
    node = qnode(noise, lambda: qml.expval(qml.Z(4)), lambda: qml.BasisState(np.array([0, 1]), [2, 4]), None)
    noise.add("bit_flip", 0.3, after="gates")
    assert np.allclose(node(), -0.8)


def test_feedback_sees_the_models_readout_error():
    def body():
        qml.cond(qml.measure(0), qml.X)(1)

    node = qnode("readout:0.1,0", lambda: (qml.expval(qml.Z(1)), qml.density_matrix(1)), body, 2)
    value, state = node()
    assert np.allclose(state, np.diag([0.9, 0.1]))
    assert np.allclose(value, 0.9 * 0.8 - 0.1)


def test_what_would_be_wrong_is_refused():
    def z():
        return qml.expval(qml.Z(0))

    with pytest.raises(ng.NoisegradError, match="matches nothing"):
        qnode("bit_flip:0.1@swap", z)(WEIGHTS)
    with pytest.raises(ng.NoisegradError, match="shift rule of RY"):
        qml.grad(qnode("over_rotation:0.1", z, diff_method="parameter-shift"))(WEIGHTS)
    with pytest.raises(ng.NoisegradError, match="Hadamard test"):
        qml.grad(qnode("bit_flip:0.1", z, diff_method="direct-hadamard"))(WEIGHTS)
    with pytest.raises(ng.NoisegradError, match="no gates for the device's noise"):
        qml.grad(qnode("bit_flip:0.1@gates", z, lambda w: qml.QubitUnitary(qml.RY.compute_matrix(w[0]), 0)))(
            WEIGHTS
        )
    with pytest.raises(ng.NoisegradError, match="bases X, Y and Z only"):
        qnode("readout:0.1,0.2", lambda: qml.probs(op=qml.H(0)))(WEIGHTS)
    with pytest.raises(ng.NoisegradError, match=r"qnode\.func"):
        ng.from_pennylane(qml.QNode(ansatz, qml.device("noisegrad.mixed", noise="bit_flip:0.1")), weights=3)
    with pytest.raises(ng.NoisegradError, match="add_noise"):
        qml.device("noisegrad.mixed", noise=qml.NoiseModel({}))
