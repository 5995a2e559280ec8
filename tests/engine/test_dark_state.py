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


def test_the_error_covers_an_epidemic_in_which_0_and_1_have_changed_places():
    circuit = ng.Circuit(QUBITS)
    for wire in set(range(QUBITS)) - {24}:
        circuit.x(wire)
    for edge in EDGES * 4:
        for control, target in (edge, edge[::-1]):
            circuit.crx(-ANGLE, control, target).rx(ANGLE, target).phase_flip(0.5, target)
    value, error = own_estimate(circuit)
    assert value - error < -1 < value


def test_the_error_covers_a_seed_that_is_mostly_absent():
    circuit = add_epidemic(ng.Circuit(QUBITS).ry(0.4, 24), decay=0.0)
    value, error = own_estimate(circuit)
    least_truth = np.cos(0.4)  # that of a seed which turns all wires to 1
    assert value < least_truth and value + error > 1


def test_hopping_excitations_do_not_multiply_and_leave_the_error_alone(monkeypatch):
    circuit = ng.Circuit(QUBITS)
    for wire in range(0, QUBITS, 2):
        circuit.x(wire)
    for edge in EDGES * 4:
        circuit.rxx(0.4, *edge).ryy(0.4, *edge).rzz(0.3, *edge).amplitude_damping(0.01, edge[0])
    assert 0 < own_estimate(circuit).error == own_error_unchecked(circuit, monkeypatch) < 0.5
