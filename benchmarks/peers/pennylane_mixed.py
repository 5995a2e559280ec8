"""PennyLane's default.mixed with backpropagation, for costs that are diagonal in the Z basis."""

import autograd
import numpy as np
import pennylane as qml

OPERATIONS = {
    "rx": qml.RX,
    "ry": qml.RY,
    "rot": qml.Rot,
    "cz": qml.CZ,
    "cnot": qml.CNOT,
    "amplitude_damping": qml.AmplitudeDamping,
    "depolarizing": qml.DepolarizingChannel,
}


def eigenvalues(terms, n):
    bits = np.indices((2,) * n).reshape(n, -1)
    drop = {"Z": 2, "0": 1}
    return sum(
        scale * np.prod([1 - drop[letter] * bits[wire] for letter, wire in zip(letters, wires)], axis=0)
        for scale, letters, wires in terms
    )


def cost_function(problem, interface):
    """One probs() serves every observable, and the batch is broadcast: the fastest way to ask."""
    table = np.transpose([eigenvalues(terms, problem.wires) for terms in problem.observables])
    features, targets = problem.inputs.T, problem.targets

    @qml.qnode(qml.device("default.mixed", wires=problem.wires), interface=interface, diff_method="backprop")
    def probabilities(weights):
        for name, values, wires in problem.bound_gates(weights, features):
            OPERATIONS[name](*values, wires=wires)
        return qml.probs(range(problem.wires))

    def cost(weights):
        outputs = probabilities(weights) @ table
        return qml.math.mean((outputs - targets) ** 2) if problem.batch else outputs[0]

    return cost


def with_autograd(problem):
    weights = qml.numpy.array(problem.weights, requires_grad=True)
    step = autograd.value_and_grad(cost_function(problem, "autograd"))
    return lambda: step(weights)


def with_jit(problem):
    import jax

    jax.config.update("jax_enable_x64", True)
    weights = jax.numpy.asarray(problem.weights)
    step = jax.jit(jax.value_and_grad(cost_function(problem, "jax")))
    return lambda: step(weights)
