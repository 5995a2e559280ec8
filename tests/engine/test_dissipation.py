"""Engineered dissipation: which circuits have it, and the errors of Pauli propagation under it."""

import numpy as np
import pytest

import noisegrad as ng
from noisegrad.engine import Call, Exact
from noisegrad.engine.frontend.dissipation import has_engineered_dissipation
from noisegrad.engine.select import conjunctions, probes

SINGLET = np.array([0, 1, -1, 0]) / 2**0.5

#: It turns a singlet into the triplet with the same magnetisation (Diehl et al., Nature Physics 4, 878).
PUMP = [np.eye(4) - np.outer(SINGLET, SINGLET), np.outer(abs(SINGLET), SINGLET)]


def feedback(circuit):
    with circuit.when(circuit.measure(2)):
        circuit.z(0)


def relaxation_of_a_pair(circuit):
    """As Qiskit Aer writes it for a gate: one Kraus set for both wires."""
    one = [np.diag([1, 0.99**0.5]), np.array([[0, 0.1], [0, 0]])]
    for pair in ([0, 1], [1, 2]):
        circuit.kraus([np.kron(first, second) for first in one for second in one], pair)


@pytest.mark.parametrize(
    "add, expected",
    [
        (lambda circuit: circuit.kraus(PUMP, [0, 1]), True),
        (lambda circuit: circuit.reset(2), True),
        (lambda circuit: circuit.amplitude_damping(0.1, 2), True),
        (feedback, True),
        (lambda circuit: circuit.reset(3), False),
        (lambda circuit: circuit.measure(2), False),
        (lambda circuit: circuit.depolarizing(0.1, 2).two_qubit_depolarizing(0.1, 0, 1), False),
        (lambda circuit: [circuit.amplitude_damping(0.1 + 0.1 * wire, wire) for wire in range(3)], False),
        (relaxation_of_a_pair, False),
    ],
)
def test_it_is_told_from_ordinary_noise(add, expected):
    circuit = ng.Circuit(4).h(0).cnot(0, 1).cnot(1, 2)
    add(circuit)
    assert has_engineered_dissipation(circuit.operations) == expected


def condensate(side, steps, by_ancillas):
    """The pump on each bond of a grid in a field, from the Néel state, and the true ⟨XX⟩ of all pairs of sites."""
    sites = side * side
    circuit = ng.Circuit(2 * sites if by_ancillas else sites)
    z = np.array([(-1.0) ** (site // side + site % side) for site in range(sites)])
    for site in np.flatnonzero(z < 0).tolist():
        circuit.x(site)
    zz, xx = np.outer(z, z), np.eye(sites)
    for _ in range(steps):
        for i, j in ng.ansatz.edges(sites, "grid"):
            if by_ancillas:
                circuit.cnot(i, j).h(i).toffoli(i, j, sites + i).cnot(sites + i, i).reset(sites + i).h(
                    i
                ).cnot(i, j)
            else:
                circuit.kraus(PUMP, [i, j])
            bond = zz[i, j]
            for table in (xx, zz):  # the correlations obey closed equations
                table[[i, j]] = table[[i, j]].mean(axis=0)
                table[:, [i, j]] = table[:, [i, j]].mean(axis=1, keepdims=True)
                table[i, i] = table[j, j] = 1
            zz[i, j] = zz[j, i] = bond
            xx[i, j] = xx[j, i] = (1 - bond) / 2
        for site in range(sites):
            circuit.rz(0.7, site)
    return circuit, xx


@pytest.mark.parametrize("by_ancillas", [False, True])
def test_the_closed_equations_are_right(by_ancillas):
    circuit, xx = condensate(2, 2, by_ancillas)
    assert ng.Model(circuit, ng.X(0) @ ng.X(3))() == pytest.approx(xx[0, 3])


@pytest.mark.parametrize("side, by_ancillas, threshold", [(10, False, 2e-4), (8, True, 3e-4)])
def test_the_order_of_a_pumped_condensate_is_covered(side, by_ancillas, threshold):
    circuit, xx = condensate(side, 20, by_ancillas)
    middle = side * (side + 1) // 2
    pairs = [(middle, middle + 1), (middle, middle + 2 * side + 2)]
    outputs = [(ng.X(i) @ ng.X(j) + ng.Y(i) @ ng.Y(j)) / 2 for i, j in pairs]
    values, errors = ng.Model(circuit, outputs, method=f"pauli:{threshold}").estimate(cross_check=False)
    misses = abs(values - [xx[pair] for pair in pairs])
    assert misses.min() > 0.1 and (misses <= errors).all()


def test_the_search_for_an_and_leaves_a_probe_that_is_being_averaged(monkeypatch):
    """Otherwise each pump would start probes that run through all the others."""
    circuit, _ = condensate(6, 10, by_ancillas=False)
    applied = []
    apply = probes.Step.apply
    monkeypatch.setattr(probes.Step, "apply", lambda step, terms: applied.append(1) or apply(step, terms))
    assert not conjunctions.has_wide_and(circuit.operations, Call(Exact(), 1, 0, np.empty(0)))
    assert len(applied) < 100 * len(circuit.operations)
