"""States that are partly |0…0⟩, which their gates leave alone, and partly spread over all wires."""

import numpy as np
import pytest

import noisegrad as ng
from noisegrad.engine.backends.pauli.dark_state import DarkStateCheck

QUBITS = 49
EDGES = ng.ansatz.edges(QUBITS, "grid")
MEAN_Z = sum(map(ng.Z, range(QUBITS))) / QUBITS
ANGLE = 1.3
LAYERS = 14


def add_epidemic(circuit, decay, flip=0.0):
    """Each 1 infects its neighbours and decays."""
    for _ in range(LAYERS):
        for edge in EDGES:
            for control, target in (edge, edge[::-1]):
                circuit.crx(ANGLE, control, target).phase_flip(0.5, target)
        for wire in range(QUBITS):
            circuit.amplitude_damping(decay, wire).bit_flip(flip, wire)
    return circuit


def sampled_mean_z(seeds, decay, flip, samples=4000):
    """The same process on classical bits."""
    rng = np.random.default_rng(0)
    bits = np.zeros((QUBITS, samples), bool)
    bits[seeds] = True
    for _ in range(LAYERS):
        for edge in EDGES:
            for control, target in (edge, edge[::-1]):
                bits[target] ^= bits[control] & (rng.random(samples) < np.sin(ANGLE / 2) ** 2)
        bits &= rng.random(bits.shape) > decay
        bits ^= rng.random(bits.shape) < flip
    return 1 - 2 * bits.mean()


def own_estimate(circuit):
    return ng.Model(circuit, MEAN_Z, method="pauli:1e-3").estimate(cross_check=False)


def own_error_unchecked(circuit, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(DarkStateCheck, "widened", lambda self, errors, *_: errors)
        return own_estimate(circuit).error


@pytest.mark.parametrize("seeds, flip", [([24], 0.0), ([0, 48], 0.0), ([], 0.002)])
def test_the_error_covers_an_epidemic_that_may_die_out_or_never_start(seeds, flip, monkeypatch):
    circuit = ng.Circuit(QUBITS)
    for wire in seeds:
        circuit.x(wire)
    add_epidemic(circuit, 0.15, flip)
    value, error = own_estimate(circuit)
    assert own_error_unchecked(circuit, monkeypatch) < abs(value - sampled_mean_z(seeds, 0.15, flip)) < error


def test_the_error_covers_a_seed_that_is_mostly_absent():
    circuit = add_epidemic(ng.Circuit(QUBITS).ry(0.4, 24), decay=0.0)
    value, error = own_estimate(circuit)
    least_truth = np.cos(0.4)  # that of a seed which turns all wires to 1
    assert value < least_truth and value + error > 1


def test_a_row_with_few_excitations_is_covered_beside_rows_with_many():
    circuit = ng.Circuit(QUBITS)
    for wire, angle in enumerate(circuit.inputs(QUBITS)):
        circuit.ry(angle, wire).phase_flip(0.5, wire)
    inputs = np.full((3, QUBITS), 1.5)
    inputs[0] = np.pi * (np.arange(QUBITS) == 24)
    model = ng.Model(add_epidemic(circuit, 0.15), MEAN_Z, method="pauli:1e-3")
    values, errors = model.estimate(None, inputs, cross_check=False)
    assert errors[1] < abs(values[0] - sampled_mean_z([24], 0.15, 0.0)) < errors[0]


def test_excitations_that_cannot_die_out_leave_the_error_alone(monkeypatch):
    circuit = add_epidemic(ng.Circuit(QUBITS).x(24), decay=0.0)
    assert own_estimate(circuit).error == own_error_unchecked(circuit, monkeypatch)
