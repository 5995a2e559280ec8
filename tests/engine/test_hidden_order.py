"""Circuits on which the Pauli strings that a method drops add up unseen."""

import itertools

import numpy as np
import pytest

import noisegrad as ng
from noisegrad.engine.backends.pauli import accuracy
from noisegrad.engine.frontend import ladders


def has_ladders(pairs):
    circuit = ng.Circuit(6)
    for pair in pairs:
        circuit.cnot(*pair).rz(0.1, pair[1]).rzz(0.1, *pair)
    return ladders.has_ladders(circuit.operations)


def test_only_nested_gates_are_ladders():
    chain = list(itertools.pairwise(range(6)))
    assert has_ladders(chain[:2] + chain[1::-1])
    assert has_ladders([(0, 3), (1, 3), (2, 3), (3, 2), (1, 3)])
    assert not has_ladders(4 * chain)
    assert not has_ladders(4 * (chain[::2] + chain[1::2]))
    assert not has_ladders(4 * [pair for pair in chain for _ in range(2)])  # RZZ, written with CNOTs


@pytest.mark.parametrize("threshold", [3e-3, 3e-4, 3e-5])
def test_the_error_covers_each_occupation_after_small_double_excitations(threshold):
    """The eight rotations of an excitation add up in amplitude, and the dropped terms hold 7/8 of its effect."""
    rng = np.random.default_rng(1)
    circuit = ng.Circuit(16).x(0).x(1).x(2).x(3)
    words = ["XXXY", "XXYX", "XYXX", "YXXX", "YYYX", "YYXY", "YXYY", "XYYY"]
    for angle in rng.normal(0, 0.015, 60):
        wires = [*rng.choice(4, 2, replace=False), *(4 + rng.choice(12, 2, replace=False))]
        for word, sign in zip(words, [1, 1, -1, -1, -1, -1, 1, 1]):
            circuit.pauli_rotation(sign * angle, word, wires)
    exact = ng.Model(circuit, [ng.Z(wire) for wire in range(16)])
    values, errors = exact.using(ng.PauliPropagation(threshold)).estimate(cross_check=False)
    assert (abs(values - exact()) <= errors + 1e-12).all()


@pytest.mark.parametrize("tilt, is_hidden", [(0.0, True), (0.1, True), (0.8, False)])
def test_singlets_widen_the_error_unless_the_start_is_tilted(monkeypatch, tilt, is_hidden):
    circuit = ng.Circuit(8)
    for wire in range(0, 8, 2):
        circuit.x(wire).h(wire).rz(tilt, wire).x(wire + 1).rx(tilt, wire + 1).cnot(wire, wire + 1)
    for edge in ng.ansatz.edges(8, "chain") * 3:
        circuit.rxx(0.3, *edge).ryy(0.3, *edge).rzz(0.3, *edge)
    model = ng.Model(circuit, ng.Pauli("ZZ", (2, 3)), method="pauli:0.01")
    monkeypatch.setattr(accuracy, "_MAX_TIGHTENINGS", 0)
    error = model.estimate(cross_check=False).error
    monkeypatch.setattr(accuracy, "WEIGHTS", accuracy.WEIGHTS._replace(hidden=0))
    assert (error > model.estimate(cross_check=False).error) == is_hidden


@pytest.mark.parametrize("bond, steps", [(16, 4), (8, 16)])
def test_the_error_of_an_mpo_covers_fine_steps_of_hopping_fermions(bond, steps):
    """A grid of 2 × 4 sites has two wires each. A hop is a rotation of all the wires that it passes."""
    circuit = ng.Circuit(16)
    signs = np.repeat([1, -1, 1, -1, -1, 1, -1, 1], 2)
    for wire in np.flatnonzero(signs < 0):
        circuit.x(wire)
    hops = [(site, site + 1) for site in (0, 2, 4, 6, 1, 5)] + [(site, site + 4) for site in range(4)]
    for (start, stop), spin in itertools.product(hops * steps, range(2)):
        wires = range(2 * start + spin, 2 * stop + spin + 1)
        for letter in "XY":
            circuit.pauli_rotation(0.12 / steps, letter + "Z" * (len(wires) - 2) + letter, wires)
    exact = ng.Model(circuit, sum(float(sign) * ng.Z(wire) for wire, sign in enumerate(signs)) / 16)
    value, error = exact.using(ng.MPO(bond)).estimate(cross_check=False)
    assert abs(value - exact()) <= error < 0.2


@pytest.mark.parametrize("field", [0.0, 0.5])
def test_the_error_of_an_mpo_covers_a_short_quench_with_couplings_between_all_pairs(field):
    couplings = np.random.default_rng(0).normal(0, 0.004, (18, 18))
    circuit = ng.Circuit(18)
    for wire in range(9):
        circuit.x(wire)
    for _ in range(6):
        for pair in itertools.combinations(range(18), 2):
            circuit.rxx(couplings[pair], *pair).ryy(couplings[pair], *pair).rzz(couplings[pair], *pair)
        for wire in range(18):
            circuit.rz(field, wire)
    exact = ng.Model(circuit, sum(map(ng.Z, range(9))) / 9)
    value, error = exact.using("mpo:6").estimate(cross_check=False)
    assert abs(value - exact()) <= error < 0.1


def test_the_error_covers_spin_squeezing_whose_steps_all_drop_the_same_strings(monkeypatch):
    """The exchange conserves the total Z, and a coupling of 1% of it adds up over many steps."""
    circuit = ng.Circuit(16)
    for edge in ng.ansatz.edges(16, "grid") * 150:
        circuit.rxx(0.305, *edge).ryy(0.295, *edge).rzz(0.3, *edge)
    exact = ng.Model(circuit, sum(map(ng.Z, range(16))) / 16)
    model = exact.using("pauli:3e-3")
    monkeypatch.setattr(accuracy, "_MAX_TIGHTENINGS", 0)
    value, error = model.estimate(cross_check=False)
    monkeypatch.setattr(accuracy, "_LAYERS_FOR_EACH_REPEAT", np.inf)
    assert model.estimate(cross_check=False).error < abs(value - exact()) < error


def test_a_probe_of_an_ordered_magnet_keeps_the_proof_of_its_loosest_run():
    """Each coupling adds sin(g)·⟨Z⟩ to the probe. The mean field heats up and has ⟨Z⟩ = 0, and no string arrives."""
    circuit = ng.Circuit(17).h(16)
    for step in range(30):
        for edge in ng.ansatz.edges(16, "grid"):
            circuit.rzz(0.7, *edge)
        for wire in range(16):
            circuit.rx(0.6, wire)
        if step >= 20:
            circuit.rzz(0.01, 5, 16).rzz(0.01, 10, 16)
    exact = ng.Model(circuit, ng.Y(16))
    _, pullback = exact.using("pauli:5e-3").vjp()
    value, error = np.empty((2, 1))
    (bound,) = pullback.simulation.estimate(pullback.call, value, error).bound
    assert 0.05 < abs(value[0] - exact()) < bound < 0.21


def test_the_error_covers_small_terms_that_are_lost_beside_large_conserved_ones(monkeypatch):
    edges = ng.ansatz.edges(16, "grid")
    circuit = ng.Circuit(16)
    for wire in range(16):
        circuit.h(wire)
    for edge in edges * 30:
        circuit.rxx(0.4, *edge).ryy(0.4, *edge).rzz(0.16, *edge)
    hopping = sum(ng.Pauli(word, edge) for edge in edges for word in ("XX", "YY"))
    exact = ng.Model(circuit, (hopping + 50 * sum(map(ng.Z, range(16)))) / 16)
    monkeypatch.setattr(accuracy, "_MAX_TIGHTENINGS", 0)
    value, error = exact.using("pauli:1e-2").estimate(cross_check=False)
    assert 1 < abs(value - exact()) < error < 5
