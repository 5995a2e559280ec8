"""Small patches of a wide circuit, and the errors that are measured on them."""

from collections import Counter

import branching
import numpy as np
import pytest
import random_circuits

import noisegrad as ng
from noisegrad.engine import Call, Exact
from noisegrad.engine.select import hearing, panel, patches, tolerance
from noisegrad.engine.select.side_runs import SideRuns


def patches_of(model):
    return patches.cut_patches(model._simulations._problem(free_strengths=False, samples=0))


def neighbour_counts(problem):
    edges = {frozenset(op.wires) for op in problem.operations if len(op.wires) == 2}
    return Counter(wire for edge in edges for wire in edge)


@pytest.fixture
def patch_size(monkeypatch):
    """Sets the wires of a patch. No witness takes part, and no proof is taken for being close."""
    monkeypatch.setattr(tolerance, "_NO_SEARCH", 0)
    admit = panel.Panel._admit
    monkeypatch.setattr(
        panel.Panel, "_admit", lambda self, method: method.name == "pauli" and admit(self, method)
    )
    monkeypatch.setattr(hearing, "_CLOSE_PROOF_IF_UNSUPPORTED", 1)
    return lambda size: monkeypatch.setattr(patches, "_affordable_size", lambda *_: size)


def test_a_patch_of_a_grid_is_a_square_and_its_periodic_boundary_keeps_four_neighbours(patch_size):
    patch_size(9)
    (patch,) = patches_of(ng.Model(ng.ansatz.lattice(49, 2, "grid"), ng.Z(24)))
    open_counts, periodic_counts = map(neighbour_counts, patch.problems)
    assert open_counts == {16: 2, 17: 3, 18: 2, 23: 3, 24: 4, 25: 3, 30: 2, 31: 3, 32: 2}
    assert periodic_counts.keys() == open_counts.keys()
    assert max(periodic_counts.values()) == 4 and periodic_counts.total() >= 34


def test_patches_start_at_the_largest_terms_and_know_their_share(patch_size):
    patch_size(6)
    outputs = [ng.Value(1.0), 3 * ng.Z(30) + ng.X(10) + 5, ng.Probabilities([10, 11]), ng.Zeros(range(40))]
    first, second = patches_of(ng.Model(ng.ansatz.lattice(40, 2, "chain"), outputs))
    assert (first.columns.tolist(), first.shares.tolist()) == ([1], [0.75])
    assert (second.columns.tolist(), second.shares.tolist()) == ([1, 2, 3, 4, 5], [0.25, 1, 1, 1, 1])


def test_the_first_patch_lies_around_the_least_certain_output(patch_size, monkeypatch):
    """All that happens in this chain happens at one end, where a qubit leaks."""
    circuit = ng.Circuit(30)
    for wire in range(30):
        circuit.x(wire)
    for _ in range(30):
        for wire in [*range(0, 29, 2), *range(1, 29, 2)]:
            circuit.rxx(0.01, wire, wire + 1).ryy(0.01, wire, wire + 1)
        circuit.amplitude_damping(0.05, 0)
    patch_size(6)
    monkeypatch.setattr(hearing, "_LIST_OVERRUN", 0)
    monkeypatch.setattr(hearing, "_MAX_SIDE_SECONDS", 0)
    monkeypatch.setattr(panel, "FIRST_TRIES", [])
    model = ng.Model(circuit, [ng.Z(wire) for wire in range(30)], method="mpo:2")
    values, errors = model.estimate()
    misses = abs(values - model.using("mpo:8")())
    assert misses[0] > 2 * model.estimate(cross_check=False).error[0]
    assert (misses[:3] <= errors[:3]).all()


def test_a_noisy_or_deep_circuit_gets_a_smaller_patch():
    def size(layers, noise=None):
        (patch,) = patches_of(ng.Model(ng.ansatz.lattice(100, layers, "grid"), ng.Z(55), noise))
        return len(neighbour_counts(patch.problems[0]))

    assert size(5) > size(50) > size(5, ng.NoiseModel().add("depolarizing", 0.01, after="layers")) >= 9


def test_a_patch_follows_its_qubits_through_swaps(patch_size):
    """A router takes wire 0 to the far end of a chain and leaves it there. Its partners all end up one wire lower."""
    circuit = ng.Circuit(12).ry(0.3, 0)
    for wire in range(11):
        circuit.ry(0.1 * wire, wire + 1)
        if wire % 2:
            circuit.rxx(0.7, wire, wire + 1)
        circuit.swap(wire, wire + 1)
    patch_size(6)
    model = ng.Model(circuit, ng.Z(11))
    (patch,) = patches_of(model)
    runs = SideRuns(patch.problems[0], Call(Exact(), 1, 0, np.empty(0)))
    assert neighbour_counts(patch.problems[0]) == {11: 5, 1: 1, 3: 1, 5: 1, 7: 1, 9: 1}
    assert runs.run(Exact(), np.inf).opinion.outputs.item() == pytest.approx(model())


def probed_magnet(steps, coupling=0.01):
    """Wire 16 is a probe in |+⟩, weakly coupled to four spins of a 4 × 4 torus that stays ordered."""
    circuit = ng.Circuit(17).h(16)
    for step in range(steps):
        for site in range(16):
            circuit.rzz(0.7, site, site // 4 * 4 + (site + 1) % 4).rzz(0.7, site, (site + 4) % 16)
        for site in range(16):
            circuit.rx(0.7, site)
        for site in (0, 1, 4, 5) if step >= 20 else ():
            circuit.rzz(coupling, 16, site)
    return circuit


def test_a_patch_shows_what_pauli_propagation_misses_on_a_probe_of_a_magnet(patch_size):
    exact = ng.Model(probed_magnet(30), ng.Y(16))
    model = exact.using("pauli:1e-3")
    gap = abs(model() - exact())
    patch_size(0)
    assert gap > 2 * model.estimate().error
    patch_size(9)
    assert gap <= ng.Model(probed_magnet(30), ng.Y(16), method="pauli:1e-3").estimate().error <= 3 * gap


def test_an_output_on_no_patch_falls_short_like_the_others(patch_size, monkeypatch):
    """The circuit is two copies of the same, and only one of them gets a patch."""
    patch_size(9)
    monkeypatch.setattr(patches, "_MAX_PATCHES", 1)
    half = probed_magnet(30)
    circuit = ng.Circuit(34)
    for shift in (0, 17):
        for op in half.operations:
            circuit.append(op._replace(wires=tuple(wire + shift for wire in op.wires)))
    values, errors = ng.Model(circuit, [ng.Y(16), ng.Y(33)], method="pauli:1e-3").estimate()
    assert (abs(values - ng.Model(half, ng.Y(16))()) <= 1.5 * errors).all()


def test_a_patch_leaves_an_error_alone_that_is_wide_enough(patch_size):
    circuit = ng.ansatz.lattice(36, 5, "grid")
    weights = np.random.default_rng(0).normal(0, 0.3, circuit.weight_shape)
    errors = []
    for size in (0, 12):
        patch_size(size)
        errors.append(ng.Model(circuit, ng.Z(14), method="pauli:1e-3").estimate(weights).error)
    assert errors[0] == errors[1]


def assert_patches_can_be_simulated(model, rng):
    """Two independent methods agree on each patch, so its operations are a valid circuit."""
    weights = rng.uniform(-3, 3, model.circuit.num_weights)
    inputs = rng.uniform(-1, 1, (2, model.circuit.num_inputs))
    problems = [problem for patch in patches_of(model) for problem in patch.problems]
    assert problems
    for problem in problems:
        runs = SideRuns(problem, Call(Exact(), 1, 2, weights, inputs=inputs))
        exact, propagated = (runs.run(method, np.inf).opinion for method in (Exact(), ng.PauliPropagation(0)))
        np.testing.assert_allclose(propagated.outputs, exact.outputs, atol=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_any_gates_noise_and_outputs_can_be_cut(patch_size, monkeypatch, seed):
    patch_size(3 + seed % 2)
    monkeypatch.setattr(patches, "_MIN_WIRES", 1)
    rng = np.random.default_rng(seed)
    circuit = random_circuits.random_circuit(rng, 6, 40, inputs=2)
    assert_patches_can_be_simulated(ng.Model(circuit, random_circuits.random_outputs(rng, circuit)), rng)


@pytest.mark.parametrize("seed", range(5))
def test_measurements_and_feedback_can_be_cut(patch_size, monkeypatch, seed):
    patch_size(3)
    monkeypatch.setattr(patches, "_MIN_WIRES", 1)
    rng = np.random.default_rng(seed)
    circuit = branching.build(branching.random_program(rng, 5, 3, 30, keep=False), 5, 3)
    assert_patches_can_be_simulated(ng.Model(circuit, [ng.Z(0), *circuit.bits()]), rng)
