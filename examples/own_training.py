"""The training code of own_training.toml."""

import numpy as np
from scipy.optimize import minimize

import noisegrad as ng


def run(settings, seed):
    qubits = settings["qubits"]
    circuit = ng.ansatz.hardware_efficient(qubits, layers=2)
    model = ng.Model(circuit, 1 - ng.Zeros(range(qubits)), settings["noise"])
    costs = []

    def cost_and_gradient(weights):
        cost, gradient = model.value_and_grad(weights.reshape(circuit.weight_shape))
        costs.append(cost)
        return cost, gradient.ravel()

    start = np.random.default_rng(seed).uniform(-np.pi, np.pi, circuit.num_weights)
    best = minimize(cost_and_gradient, start, jac=True, method=settings["method"])
    return {"fidelity": 1 - best.fun, "evaluations": len(costs), "cost": np.minimum.accumulate(costs)}
