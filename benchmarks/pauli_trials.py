"""The estimates on which Pauli propagation's error is fitted and measured, each with its true value."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import families
import numpy as np
import pauli_coherent
from pauli_workloads import (
    Case,
    angles,
    ising_energy,
    kicked,
    kicked_circuit,
    ring_circuit,
    total_z,
    with_noise,
)

import noisegrad as ng
from noisegrad.circuit import ansatz

THRESHOLDS = 1e-2, 3e-3, 1e-3, 3e-4
WIDE_THRESHOLDS = 1e-2, 1e-3, 1e-4, 3e-5
LOOSE_THRESHOLDS = 0.5, 0.1, 0.03

#: A wide circuit that needs more than this at some threshold is refused there. Some would otherwise take minutes.
WIDE_MEMORY = 100 * 2**20


class Trial(NamedTuple):
    """A model with its threshold, the arguments of one estimate, and the true outputs."""

    family: str
    model: ng.Model
    arguments: tuple
    truth: np.ndarray


def fitted(seed, cases) -> Iterator[Trial]:
    """The families that the weights are fitted to."""
    yield from ansatzes(seed, cases)
    yield from networks(seed, cases // 10)
    yield from small_steps(seed, cases // 5)


def held_out(seed, cases) -> Iterator[Trial]:
    """Families that play no part in the fit: those that the exact method can check, and wide coherent ones."""
    for name, number in itertools.product(families.FAMILIES, range(cases)):
        case = families.draw(name, seed * cases + number)
        exact = case.model(threads=1)
        yield from _at_thresholds(name, exact, (case.weights,), exact(case.weights))
    for (name, build), number in itertools.product(pauli_coherent.FAMILIES.items(), range(cases)):
        circuit, observable, truth = build(np.random.default_rng([seed, number]))
        model = ng.Model(circuit, observable, method="pauli:1", threads=1, memory=WIDE_MEMORY)
        yield from _at_thresholds(name, model, (), truth, WIDE_THRESHOLDS)


def ibm(path) -> Iterator[Trial]:
    """IBM's 127-qubit circuits, against a table with the columns theta_h, 4a and 5a of arXiv 2308.05077's data."""
    table = np.genfromtxt(path, delimiter=",", names=True)
    for column, steps, observable in (("4a", 5, total_z(127) / 127), ("5a", 9, ng.Z(62))):
        circuit = kicked(127, steps, "heavy-hex", 62, 0.0).circuit
        model = ng.Model(circuit, observable, method="pauli:1", threads=1)
        for kick, truth in zip(table["theta_h"], table[column]):
            yield from _at_thresholds(f"IBM {column}", model, (np.full(circuit.weight_shape, kick),), truth)


def _at_thresholds(family, model, arguments, truth, thresholds=THRESHOLDS):
    for threshold in thresholds:
        yield Trial(family, model.using(ng.PauliPropagation(threshold)), arguments, truth)


def random_circuit(rng):
    """A deep circuit on a few qubits, or a shallow one on many, and its layout."""
    wide = rng.random() < 0.25
    qubits, depth = (
        (int(rng.integers(24, 70)), int(rng.integers(3, 5)))
        if wide
        else rng.integers((7, 4), (10, 13)).tolist()
    )
    layout = "chain" if wide else str(rng.choice(["ring", "grid", "chain"]))
    builders = [
        lambda: ansatz.lattice(qubits, depth, layout),
        lambda: kicked_circuit(qubits, depth if wide else 2 * depth, layout),
        lambda: ansatz.qaoa(qubits, depth, layout),
        lambda: ring_circuit(qubits, depth),
        lambda: ansatz.rot_ring(qubits, depth // 2),
        lambda: ansatz.hamiltonian_variational(qubits, depth // 2, layout),
    ]
    return builders[rng.integers(4 if wide else 6)](), layout


def draw(rng):
    """A case, and the kind of its angles."""
    circuit, layout = random_circuit(rng)
    qubits, noisy = circuit.num_wires, rng.random() < 0.6
    circuit = with_noise(
        circuit, *(10 ** rng.uniform(-2.7, -1.3, 2) * rng.permutation([1, rng.integers(2)]) * noisy)
    )
    kind = str(rng.choice(["random", "small", "equal"]))
    weights = angles(circuit, rng.uniform(0.1, 0.4) if kind == "small" else None, rng)
    if kind == "equal":
        weights[:] = rng.uniform(0.15, 1.4)
    observables = [ising_energy(qubits, layout), total_z(qubits), ng.Z(qubits // 2), ng.Zeros([1, 2, 3])]
    return Case(circuit, observables[rng.choice(4, p=[0.35, 0.3, 0.25, 0.1])], weights), kind


def ansatzes(seed, cases):
    """Common ansatzes at each threshold, and after training, which is free to exploit the truncation."""
    for number in range(cases):
        rng = np.random.default_rng([seed, number])
        case, kind = draw(rng)
        exact = case.model(threads=1)
        truth = exact(case.weights)
        yield from _at_thresholds(f"{kind} angles", exact, (case.weights,), truth)
        yield from _at_thresholds("loose thresholds", exact, (case.weights,), truth, LOOSE_THRESHOLDS)
        model = exact.using(ng.PauliPropagation(rng.choice([0.03, 0.01, 0.01])))
        weights = families.trained(model, case.weights)
        yield Trial("after training", model, (weights,), exact(weights))


def networks(seed, cases):
    """Batches of inputs, with several outputs."""
    for number in range(cases):
        rng = np.random.default_rng([seed, number, 1])
        circuit = [ansatz.lattice(8, 5, "ring"), ring_circuit(8, 7), ansatz.rot_ring(8, 3)][number % 3]
        circuit = with_noise(ng.encoding.angle(8) + circuit, *10 ** rng.uniform(-3, -1.5, 2))
        arguments = angles(circuit, [None, 0.3][number % 2], rng), rng.uniform(0, np.pi, (4, 8))
        for outputs in (list(map(ng.Z, range(8))), ng.Probabilities([2, 3, 4]), ng.Zeros(range(8))):
            exact = ng.Model(circuit, outputs, threads=1)
            yield from _at_thresholds(
                "batches", exact, arguments, exact(*arguments), [rng.choice(THRESHOLDS[:3])]
            )


def fine_steps(rng):
    circuit, step = ng.Circuit(8), 10 ** rng.uniform(-2.2, -1.2)
    for _ in range(100):
        for wire in range(8):
            circuit.rzz(step, wire, (wire + 1) % 8).rx(rng.uniform(0.5, 1.5) * step, wire)
    return circuit


def excitations(rng):
    circuit = ng.Circuit(8).x(0).x(1).x(2).x(3)
    for angle in rng.normal(0, 0.08, rng.integers(8, 25)):
        wires = [*rng.choice(4, 2, replace=False), *(4 + rng.choice(4, 2, replace=False))]
        pauli_coherent.add_double_excitation(circuit, 4 * angle, wires)
    return circuit


def echo(rng):
    circuit = ansatz.lattice(8, 4, "ring")
    weights = angles(circuit, None, rng)
    return circuit.bind(weights) + circuit.bind(weights + rng.normal(0, 0.1, weights.shape)).inverse()


def small_steps(seed, cases):
    """Small circuits in which dropped terms add up with one sign."""
    builders = {"fine Trotter steps": fine_steps, "fermionic excitations": excitations, "echoes": echo}
    for number, (name, build) in itertools.product(range(cases), builders.items()):
        circuit = build(np.random.default_rng([seed, number, 2]))
        exact = ng.Model(circuit, [ng.Z(3), ising_energy(8, "ring")][number % 2], threads=1)
        yield from _at_thresholds(name, exact, (), exact(), (0.03, *THRESHOLDS))
