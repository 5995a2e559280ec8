"""The device's derivatives under autograd, PyTorch and JAX, against default.mixed."""

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import numpy as pnp
from scipy.stats import unitary_group

from noisegrad import NoisegradError

jax.config.update("jax_enable_x64", True)

RNG = np.random.default_rng(0)
WEIGHTS, INPUTS, STRENGTH = RNG.uniform(-2, 2, (2, 3)), RNG.uniform(0.2, 2, (3, 4)), np.array(0.15)


def layers(w, p):
    qml.Rot(w[0, 0], w[0, 1], w[0, 2], 0)
    qml.CRX(w[1, 0], [0, 1])
    qml.AmplitudeDamping(p, 0)
    qml.RY(0.3, 1)
    qml.RX(0.5, 2)
    qml.CNOT([1, 2])


def angles(w, x, p):
    qml.AngleEmbedding(x[..., :2], [0, 1])
    qml.RZ(np.array([0.1, 0.2, 0.3]) if x.ndim == 2 else 0.1, 1)
    layers(w, p)
    return qml.expval(qml.Y(1)), qml.probs([2, 0]), qml.var(qml.X(0) + qml.Z(1))


def amplitudes(w, x, p):
    qml.AmplitudeEmbedding(x, [1, 0], normalize=True)
    layers(w, p)
    return qml.purity([0]), qml.vn_entropy([0]), qml.density_matrix([1, 0])


def matrices(w, x, p):
    def constant(k):
        return qml.math.convert_like(unitary_group.rvs(2**k, random_state=k), p * 1j)

    qml.H(0)
    qml.QubitUnitary(qml.Rot.compute_matrix(w[1, 0], w[1, 1], w[1, 2]), 1)
    qml.QubitUnitary(qml.CRY.compute_matrix(x[0, 0]) @ constant(2), [1, 0])
    qml.QubitUnitary(constant(3) @ qml.MultiRZ.compute_matrix(x[0, 1], 3), [2, 0, 1])
    layers(w, p)
    square = x[:2, :2] + x[:2, :2].T
    return qml.expval(qml.Hermitian(square, 0)), qml.expval(qml.dot(w[0], [qml.X(0), qml.Z(1), qml.Y(2)]))


def cost(device, circuit, **options):
    qnode = qml.QNode(circuit, qml.device(device), **options)

    def function(*arguments):
        results = qnode(*arguments)
        return sum(qml.math.sum(qml.math.real((1 + 2j) * r + r * r)) for r in results)

    return function


def with_autograd(function):
    return qml.grad(function)(*map(pnp.array, (WEIGHTS, INPUTS, STRENGTH)))


def with_torch(function):
    arguments = [torch.tensor(a, requires_grad=True) for a in (WEIGHTS, INPUTS, STRENGTH)]
    return torch.autograd.grad(function(*arguments), arguments)


def with_jax(function):
    return jax.grad(function, (0, 1, 2))(WEIGHTS, INPUTS, STRENGTH)


def with_jit(function):
    return jax.jit(jax.grad(function, (0, 1, 2)))(WEIGHTS, INPUTS, STRENGTH)


@pytest.mark.parametrize("gradient", [with_autograd, with_torch, with_jit])
@pytest.mark.parametrize("circuit", [angles, amplitudes, matrices])
def test_gradients_for_weights_inputs_and_strengths(circuit, gradient):
    expected = with_torch(cost("default.mixed", circuit))
    for ours, theirs in zip(gradient(cost("noisegrad.mixed", circuit)), expected):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def scalar(w, x, p):
    qml.AngleEmbedding(x[..., :2], [0, 1])
    layers(w, p)
    return [qml.expval(qml.Y(1) @ qml.Z(0))]


@pytest.mark.parametrize("gradient", [with_autograd, with_torch, with_jax, with_jit])
@pytest.mark.parametrize("method", ["backprop", "parameter-shift", "adjoint"])
def test_methods_agree(method, gradient):
    ours = cost("noisegrad.mixed", scalar, diff_method=method)
    expected = with_torch(lambda w, x, p: cost("default.mixed", scalar)(w, x[0], p))
    for pair in zip(gradient(lambda w, x, p: ours(w, x[0], p)), expected):
        np.testing.assert_allclose(*pair, atol=1e-6)


def test_vmap_and_jacobian():
    ours, theirs = (qml.QNode(scalar, qml.device(name)) for name in ("noisegrad.mixed", "default.mixed"))

    def mapped(w):
        return jax.vmap(lambda x: ours(w, x, 0.1)[0])(INPUTS)

    expected = qml.jacobian(lambda w: theirs(w, INPUTS, 0.1)[0])(pnp.array(WEIGHTS))
    np.testing.assert_allclose(jax.jit(jax.jacobian(mapped))(WEIGHTS), expected, atol=1e-10)
    np.testing.assert_allclose(
        qml.jacobian(lambda w: ours(w, INPUTS, 0.1)[0])(pnp.array(WEIGHTS)), expected, atol=1e-10
    )


def test_a_traced_channel_and_a_traced_density_matrix():
    @jax.jit
    @jax.value_and_grad
    @qml.qnode(qml.device("noisegrad.mixed"))
    def circuit(p):
        qml.QubitDensityMatrix(jax.numpy.diag(jax.numpy.array([p, 1 - p])), 0)
        qml.QubitChannel(qml.BitFlip.compute_kraus_matrices(p), 0)
        return qml.expval(qml.Z(0))

    np.testing.assert_allclose(circuit(0.2), (-(0.6**2), 4 * 0.6))


@pytest.mark.parametrize(
    "gate",
    [
        lambda x: qml.SpecialUnitary(x[:15], [1, 0]),
        lambda x: qml.DiagonalQubitUnitary(torch.exp(1j * x), range(5)),
        lambda x: qml.ControlledQubitUnitary(qml.RY.compute_matrix(x[9]), [1, 0]),
        lambda x: qml.QubitUnitary(torch.matrix_exp(1j * torch.outer(x, x).sin()), [4, 0, 2, 1, 3]),
        lambda x: qml.BlockEncode(x[:4].reshape(2, 2), [0, 1]),
    ],
)
def test_gates_with_trainable_arrays(gate):
    def circuit(x):
        qml.AngleEmbedding(np.arange(1.0, 6), range(5))
        gate(x)
        return qml.expval(qml.Y(0) + qml.Z(0))

    x = torch.linspace(0.3, 1, 32, dtype=torch.float64).square().requires_grad_()
    qnodes = (qml.QNode(circuit, qml.device(name)) for name in ("noisegrad.mixed", "default.mixed"))
    torch.testing.assert_close(*(torch.autograd.grad(qnode(x), x) for qnode in qnodes))


def test_the_gradient_for_each_entry_of_a_wide_unitary_also_with_snapshots():
    def circuit(matrix):
        qml.AngleEmbedding(np.arange(1.0, 5), range(4), rotation="Y")
        qml.Snapshot("before", qml.expval(qml.Z(0)))
        qml.QubitUnitary(matrix, [1, 3, 0, 2])
        qml.Snapshot("after", qml.expval(qml.X(1)))
        return qml.expval(qml.Z(0))

    def gradient(device):
        snapshots = qml.snapshots(qml.QNode(circuit, qml.device(device), diff_method="backprop"))
        return qml.grad(lambda matrix: sum(snapshots(matrix).values()))(rotation)

    rotation = pnp.array(np.linalg.qr(RNG.normal(size=(16, 16)))[0])
    np.testing.assert_allclose(gradient("noisegrad.mixed"), gradient("default.qubit"), atol=1e-10)


def test_parametrized_evolution():
    @qml.qnode(qml.device("noisegrad.mixed"))
    def circuit(p):
        qml.evolve(qml.pulse.constant * qml.X(0))([p], 0.5)
        return qml.expval(qml.Z(0))

    np.testing.assert_allclose(circuit(0.9), np.cos(0.9), atol=1e-6)


def test_torch_layer_between_classical_layers():
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, [0, 1])
        qml.StronglyEntanglingLayers(weights, [0, 1])
        qml.DepolarizingChannel(0.1, 0)
        return [qml.expval(qml.Z(wire)) for wire in (0, 1)]

    gradients = []
    for name in ("noisegrad.mixed", "default.mixed"):
        torch.manual_seed(0)
        layer = qml.qnn.TorchLayer(qml.QNode(circuit, qml.device(name)), {"weights": (2, 2, 3)})
        network = torch.nn.Sequential(torch.nn.Linear(3, 2), layer, torch.nn.Linear(2, 1))
        network(torch.rand(4, 5, 3)).square().sum().backward()
        gradients.append([parameter.grad for parameter in network.parameters()])
    torch.testing.assert_close(*gradients)


def rotation(x):
    qml.RX(x, 0)
    qml.BitFlip(0.1, 0)
    return qml.expval(qml.Z(0))


HESSIANS = {
    "autograd": lambda f: qml.grad(qml.grad(f))(pnp.array(0.4)),
    "torch": lambda f: torch.autograd.functional.hessian(f, torch.tensor(0.4, dtype=torch.float64)),
    "jax": lambda f: jax.grad(jax.grad(f))(0.4),
    "jax.hessian": lambda f: jax.hessian(f)(0.4),
}


@pytest.mark.parametrize("max_diff", [1, 2])
@pytest.mark.parametrize("framework", HESSIANS)
def test_second_derivatives(framework, max_diff):
    qnode = qml.QNode(rotation, qml.device("noisegrad.mixed"), max_diff=max_diff)
    assert HESSIANS[framework](qnode) == pytest.approx(-0.8 * np.cos(0.4))


def test_a_hessian_for_weights_inputs_and_strengths():
    def joined(device):
        function = cost(device, angles)
        return lambda a: function(a[:6].reshape(2, 3), a[6:12].reshape(3, 2), a[12])

    point = np.concatenate([WEIGHTS.ravel(), INPUTS[:, :2].ravel(), [STRENGTH]])
    expected = torch.autograd.functional.hessian(joined("default.mixed"), torch.tensor(point))
    ours = joined("noisegrad.mixed")
    np.testing.assert_allclose(qml.jacobian(qml.grad(ours))(pnp.array(point)), expected, atol=1e-9)
    np.testing.assert_allclose(torch.func.hessian(ours)(torch.tensor(point)), expected, atol=1e-9)


def damped(gamma):
    qml.RX(1.0, 0)
    qml.AmplitudeDamping(gamma, 0)
    return qml.expval(qml.Z(0))


def test_a_strength_gets_no_finite_differences():
    qnode = qml.QNode(damped, qml.device("noisegrad.mixed"), max_diff=2)
    with jax.enable_x64(False):
        assert jax.grad(qnode)(jax.numpy.array(0.3)) == pytest.approx(1 - np.cos(1), abs=1e-6)
    with pytest.raises(NoisegradError, match="AmplitudeDamping has no parameter-shift rule"):
        qml.grad(qml.set_shots(qnode, 100))(pnp.array(0.3))


def test_forward_mode_works_and_third_derivatives_are_refused():
    qnode = qml.QNode(rotation, qml.device("noisegrad.mixed"))
    assert torch.func.jacfwd(qnode)(torch.tensor(0.4)) == pytest.approx(-0.8 * np.sin(0.4))
    assert jax.jacfwd(qnode)(0.4) == pytest.approx(-0.8 * np.sin(0.4))
    with pytest.raises(NoisegradError, match="this is a third"):
        qml.grad(qml.grad(qml.grad(qnode)))(pnp.array(0.4))


@pytest.mark.parametrize(
    "differentiate", [lambda f: qml.grad(f)(pnp.array(0.4)), lambda f: jax.jit(jax.grad(f))(0.4)]
)
def test_shots_train_by_parameter_shift(differentiate):
    qnode = qml.set_shots(qml.QNode(rotation, qml.device("noisegrad.mixed", seed=jax.random.key(0))), 20_000)
    assert differentiate(qnode) == pytest.approx(-0.8 * np.sin(0.4), abs=0.02)
