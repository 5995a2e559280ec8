"""A deep noisy circuit, a local cost and seeded weights, for tests of the engine."""

import numpy as np

import noisegrad as ng


def ring(wires, layers, inputs=False, reupload=False):
    circuit = ng.Circuit(wires)
    weights, x = circuit.weights((layers, wires, 3)), circuit.inputs(wires if inputs else 0)
    for layer in range(layers):
        for wire in range(wires):
            if inputs and (reupload or not layer):
                circuit.ry(x[wire], wire)
            circuit.rot(*weights[layer, wire], wire).amplitude_damping(0.05, wire)
        for wire in range(wires):
            circuit.cnot(wire, (wire + 1) % wires).depolarizing(0.01, wire)
    return circuit


def mean_z(wires):
    return sum(ng.Z(wire) for wire in range(wires)) / wires


def draw(model, *lead, seed=0):
    return np.random.default_rng(seed).uniform(-3, 3, lead + model.weight_shape)
