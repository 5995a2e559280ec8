"""Wide circuits in which the terms that Pauli propagation drops add up, and whose true values are known.

Each family is a function `(rng) -> Known`. Most are beyond the exact method, and those on a grid or behind a random
Clifford circuit are beyond a matrix product state too. So only Pauli propagation's own evidence can expose a miss.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.linalg

import noisegrad as ng
from noisegrad.circuit import ansatz


class Known(NamedTuple):
    """A circuit without weights, one observable, and its true value."""

    circuit: ng.Circuit
    observable: ng.Observable
    truth: float


def ghz_state(qubits, contrast=1.0):
    """cos α |0…0⟩ + sin α |1…1⟩, in which X on all qubits has the expectation sin 2α, the contrast."""
    circuit = ng.Circuit(qubits).ry(np.arcsin(contrast), 0)
    for edge in itertools.pairwise(range(qubits)):
        circuit.cnot(*edge)
    return circuit


def ghz(qubits, rounds, phase, coupling, contrast=1.0):
    """A GHZ state gathers a phase. Hopping on a grid leaves it alone, since all its qubits agree."""
    circuit = ghz_state(qubits, contrast)
    for _ in range(rounds):
        for wire in range(qubits):
            circuit.rz(phase / (rounds * qubits), wire)
        for edge in ansatz.edges(qubits, "grid"):
            circuit.rxx(coupling, *edge).ryy(coupling, *edge)
    return Known(circuit, ng.Pauli("X" * qubits, range(qubits)), contrast * np.cos(phase))


def all_to_all(qubits, steps, coupling, kick, routed=False):
    """The kicked Ising model with one coupling between every two qubits. It is solved as one large spin.

    If it is `routed`, the qubits stand in a line, and a network of SWAP gates makes every two of them meet.
    """
    circuit = ng.Circuit(qubits)
    for wire in range(qubits):
        circuit.h(wire)
    for _ in range(steps):
        if routed:
            for layer in range(qubits):
                for wire in range(layer % 2, qubits - 1, 2):
                    circuit.rzz(coupling, wire, wire + 1).swap(wire, wire + 1)
        else:
            for pair in itertools.combinations(range(qubits), 2):
                circuit.rzz(coupling, *pair)
        for wire in range(qubits):
            circuit.rx(kick, wire)

    ones = np.arange(qubits + 1)
    raising = np.diag(np.sqrt(ones[1:] * (qubits + 1 - ones[1:])), 1)
    total_x = raising + raising.T
    total_z = qubits - 2 * ones
    step = scipy.linalg.expm(-0.5j * kick * total_x) * np.exp(-0.25j * coupling * total_z**2)
    state = np.linalg.matrix_power(step, steps) @ np.linalg.eigh(total_x).eigenvectors[:, -1]
    return Known(circuit, ng.X(0), (state.conj() @ total_x @ state).real / qubits)


def wide_ghz(rng):
    """The GHZ state on 36 to 100 qubits."""
    qubits = int(rng.integers(6, 11)) ** 2
    return ghz(qubits, int(rng.integers(2, 7)), _phase(rng), 10 ** rng.uniform(-3, -2.3), _contrast(rng))


def wide_all_to_all(rng, routed=False):
    """Weak couplings among 24 to 48 qubits."""
    qubits = int(rng.integers(24, 49))
    steps = int(rng.integers(4, 8))
    return all_to_all(qubits, steps, rng.uniform(0.6, 1.3) / qubits, rng.uniform(0.4, 1), routed)


def routed_all_to_all(rng):
    """The same on a line of qubits."""
    return wide_all_to_all(rng, routed=True)


def cluster_echo(rng):
    """A GHZ state gathers a phase while the CZ gates of a 2D cluster state are done and undone, under dephasing."""
    qubits = int(rng.integers(6, 10)) ** 2
    rounds = 2 * int(rng.integers(1, 4))
    angles = rng.normal(1, 0.3, (rounds, qubits)) * _phase(rng) / (rounds * qubits)
    flip = rng.uniform(0, 0.15) / (rounds * qubits)
    contrast = _contrast(rng)
    circuit = ghz_state(qubits, contrast)
    for wire in range(qubits):
        circuit.h(wire)
    for layer in angles:
        # On either side of the CZ gates, X on a wire becomes a stabilizer of the cluster.
        for edge in ansatz.edges(qubits, "grid"):
            circuit.cz(*edge)
        for wire, angle in enumerate(layer):
            neighbours = [sum(edge) - wire for edge in ansatz.edges(qubits, "grid") if wire in edge]
            circuit.pauli_rotation(angle, "X" + "Z" * len(neighbours), [wire, *neighbours])
        for edge in ansatz.edges(qubits, "grid"):
            circuit.cz(*edge)
        for wire in range(qubits):
            circuit.bit_flip(flip, wire)
    truth = contrast * np.cos(angles.sum()) * (1 - 2 * flip) ** angles.size
    return Known(circuit, ng.Pauli("Z" * qubits, range(qubits)), truth)


def encoded_ghz(rng):
    """Between its rotations, a GHZ state is scrambled by a random Clifford circuit on a grid and unscrambled."""
    qubits = int(rng.integers(6, 9)) ** 2
    rounds = int(rng.integers(3, 9))
    angles = rng.normal(1, 0.5, (rounds, qubits)) * _phase(rng) / (rounds * qubits)
    contrast = _contrast(rng)
    circuit = ghz_state(qubits, contrast)
    for layer in angles:
        for wire, angle in enumerate(layer):
            circuit.rz(angle, wire)
        scrambler = _random_clifford(rng, qubits, layers=4)
        circuit = circuit + scrambler + scrambler.inverse()
    # Undoing the CNOT gates turns X on all qubits into X on the first.
    for control, target in reversed(list(itertools.pairwise(range(qubits)))):
        circuit.cnot(control, target)
    return Known(circuit, ng.X(0), contrast * np.cos(angles.sum()))


def code_rounds(rng):
    """A repetition code's logical |+⟩ under coherent Z errors, whose checks are copied to ancillas and back."""
    data = int(rng.integers(15, 41))
    rounds = int(rng.integers(4, 13))
    angles = np.full((rounds, data), _phase(rng) / (rounds * data))
    check_angle = rng.uniform(0.002, 0.02)
    contrast = _contrast(rng)
    circuit = ng.Circuit(2 * data - 1) + ghz_state(data, contrast)
    for layer in angles:
        for wire, angle in enumerate(layer):
            circuit.rz(angle, wire)
        for check in range(data - 1):
            ancilla = data + check
            circuit.cnot(check, ancilla).cnot(check + 1, ancilla).rz(check_angle, ancilla)
            circuit.cnot(check + 1, ancilla).cnot(check, ancilla)
    return Known(circuit, ng.Pauli("X" * data, range(data)), contrast * np.cos(angles.sum()))


def swap_test(rng):
    """The overlap of two similar noisy states of 12 to 32 qubits each. The ancilla's Z spreads over both of them."""
    qubits = int(rng.integers(12, 33))
    angles = rng.normal(0, 2, (int(rng.integers(2, 5)), qubits, 2))
    first, second = angles, angles + rng.normal(0, 0.03, angles.shape)
    strength = 10 ** rng.uniform(-3.5, -2.7)
    noise = ng.NoiseModel().add("depolarizing", strength, after="cnot")

    circuit = ng.Circuit(2 * qubits + 1)
    _add_layers(circuit, first, start=1)
    _add_layers(circuit, second, start=1 + qubits)
    circuit.h(0)
    for wire in range(1, 1 + qubits):
        circuit.cswap(0, wire, wire + qubits)

    # Depolarizing noise is its own adjoint, so the overlap is the chance that the second preparation undoes the first.
    echo = noise.apply(_add_layers(ng.Circuit(qubits), first))
    for op in _add_layers(ng.Circuit(qubits), second).inverse().operations:
        for wire in op.wires if len(op.wires) == 2 else ():
            echo.depolarizing(strength, wire)
        echo.append(op)
    return Known(noise.apply(circuit.h(0)), ng.Z(0), ng.Model(echo, ng.Zeros(range(qubits)))())


def wide_and(rng):
    """A cluster state of 16 to 36 qubits gathers errors and is undone. A ladder of Toffoli gates asks if all are 0."""
    qubits = int(rng.integers(4, 7)) ** 2
    angles = rng.normal(0, 0.15, qubits)
    flip = rng.choice([0, 0.002])
    cluster = ng.Circuit(2 * qubits - 1)
    for wire in range(qubits):
        cluster.h(wire)
    for edge in ansatz.edges(qubits, "grid"):
        cluster.cz(*edge)
    circuit = cluster.copy()
    for wire, angle in enumerate(angles):
        circuit.rz(angle, wire).phase_flip(flip, wire)
    circuit += cluster.inverse()

    add_toffoli = rng.choice([ng.Circuit.toffoli, _add_clifford_and_t, _add_margolus])
    circuit.x(0)
    result = 0
    for wire in range(1, qubits):
        add_toffoli(circuit.x(wire), result, wire, qubits + wire - 1)
        result = qubits + wire - 1
    return Known(circuit, ng.Z(result), 1 - 2 * np.prod((1 + (1 - 2 * flip) * np.cos(angles)) / 2))


def conserved_charge(rng):
    """Some 1s spread over a grid of 36 to 64 qubits. Their parity is read after damping, or a probe counts them."""
    qubits = int(rng.integers(6, 9)) ** 2
    ones = int(rng.integers(2, 9))
    circuit = ng.Circuit(qubits + 1)
    for wire in rng.choice(qubits, ones, replace=False):
        circuit.x(wire)
    hop, repulsion = rng.uniform(0.2, 0.8, 2)
    for edge in ansatz.edges(qubits, "grid") * int(rng.integers(2, 5)):
        circuit.rxx(hop, *edge).ryy(hop, *edge).rzz(repulsion, *edge)

    if rng.random() < 0.5:
        decay = rng.uniform(0.002, 0.02)
        for wire in range(qubits):
            circuit.amplitude_damping(decay, wire)
        return Known(circuit, ng.Pauli("Z" * qubits, range(qubits)), (2 * decay - 1) ** ones)
    coupling = rng.uniform(0.3, 2) / qubits
    circuit.h(qubits)
    for wire in range(qubits):
        circuit.rzz(coupling, wire, qubits)
    return Known(circuit, ng.X(qubits), np.cos(coupling * (qubits - 2 * ones)))


def coupled_cluster(rng):
    """Small double excitations of four electrons in 14 to 18 orbitals, each written as eight Pauli rotations."""
    qubits = int(rng.integers(14, 19))
    circuit = ng.Circuit(qubits).x(0).x(1).x(2).x(3)
    for amplitude in rng.normal(0, 10 ** rng.uniform(-1.6, -0.8), rng.integers(20, 60)):
        add_double_excitation(
            circuit,
            amplitude,
            [*rng.choice(4, 2, replace=False), *(4 + rng.choice(qubits - 4, 2, replace=False))],
        )
    occupation = ng.Z(int(rng.choice(circuit.operations[-1].wires)))
    return Known(circuit, occupation, ng.Model(circuit, occupation)())


def gauge_theory(rng):
    """The mean plaquette of a Z₂ gauge theory on the 40 links of a grid, which starts as a toric code or as all 0s.

    The truth comes from the dual Ising model, which has one spin for each of the 16 plaquettes.
    """
    link = {edge: number for number, edge in enumerate(sorted(ansatz.edges(25, "grid")))}
    corners = [5 * row + column for row in range(4) for column in range(4)]
    plaquettes = [[link[v, v + 1], link[v, v + 5], link[v + 1, v + 6], link[v + 5, v + 6]] for v in corners]
    circuit, dual = ng.Circuit(len(link)), ng.Circuit(len(plaquettes))
    if rng.random() < 0.5:
        for spin, (*others, last) in enumerate(plaquettes):
            dual.h(spin)
            circuit.h(last)
            for other in others:
                circuit.cnot(last, other)

    step = 10 ** rng.uniform(-0.9, -0.1)
    field = step * 10 ** rng.uniform(-1, 0)
    for _ in range(rng.integers(3, 9)):
        for spin, wires in enumerate(plaquettes):
            circuit.pauli_rotation(step, "XXXX", wires)
            dual.rx(step, spin)
        for wire in link.values():
            spins = [spin for spin, wires in enumerate(plaquettes) if wire in wires]
            circuit.rz(field, wire)
            dual.pauli_rotation(field, "Z" * len(spins), spins)
    truth = ng.Model(dual, sum(map(ng.X, range(16))) / 16)()
    return Known(circuit, sum(ng.Pauli("XXXX", wires) for wires in plaquettes) / 16, truth)


def epidemic(rng, samples=200_000):
    """A few 1s spread over a grid of 49 to 81 qubits, or die out. Dephasing makes that a classical random process.

    The truth is the mean of so many samples of that process, and is good to about 0.002.
    """
    qubits = int(rng.integers(7, 10)) ** 2
    angle, decay = rng.uniform(0.6, 1.4), rng.uniform(0.1, 0.3)
    circuit = ng.Circuit(qubits)
    is_one = np.zeros((qubits, samples), bool)
    for wire in rng.choice(qubits, rng.integers(1, 4), replace=False):
        circuit.x(wire)
        is_one[wire] = True
    for _ in range(rng.integers(8, 16)):
        for edge in ansatz.edges(qubits, "grid"):
            for control, target in (edge, edge[::-1]):
                circuit.crx(angle, control, target).phase_flip(0.5, target)
                is_one[target] ^= is_one[control] & (rng.random(samples) < np.sin(angle / 2) ** 2)
        for wire in range(qubits):
            circuit.amplitude_damping(decay, wire)
            is_one[wire] &= rng.random(samples) > decay
    return Known(circuit, sum(map(ng.Z, range(qubits))) / qubits, 1 - 2 * is_one.mean())


def add_double_excitation(circuit, amplitude, wires):
    """Move the two 1s on the first two of these wires to the other two, with this amplitude."""
    words = ["XXXY", "XXYX", "XYXX", "YXXX", "YYYX", "YYXY", "YXYY", "XYYY"]
    for word, sign in zip(words, [1, 1, -1, -1, -1, -1, 1, 1]):
        circuit.pauli_rotation(sign * amplitude / 4, word, wires)


FAMILIES = {
    family.__name__: family
    for family in (
        *(wide_ghz, wide_all_to_all, routed_all_to_all, cluster_echo),
        *(encoded_ghz, code_rounds, swap_test, wide_and, conserved_charge),
        *(coupled_cluster, gauge_theory, epidemic),
    )
}


def _add_clifford_and_t(circuit, a, b, target):
    """The textbook decomposition of a Toffoli gate."""
    circuit.h(target)
    for control, gate in ((b, "tdg"), (a, "t"), (b, "tdg"), (a, "t")):
        circuit.cnot(control, target).add(gate, target)
    circuit.h(target).t(b).cnot(a, b).t(a).tdg(b).cnot(a, b)


def _add_margolus(circuit, a, b, target):
    """A Toffoli gate up to a phase, with three CNOTs."""
    for control, sign in ((b, 1), (a, 1), (b, -1)):
        circuit.ry(sign * np.pi / 4, target).cnot(control, target)
    circuit.ry(-np.pi / 4, target)


def _add_layers(circuit, angles, start=0):
    """Layers of RY, RZ and a chain of CNOTs on the wires from `start` on. `angles` is shaped (layers, wires, 2)."""
    for layer in angles:
        wires = range(start, start + len(layer))
        for wire, (y, z) in zip(wires, layer):
            circuit.ry(y, wire).rz(z, wire)
        for edge in itertools.pairwise(wires):
            circuit.cnot(*edge)
    return circuit


def _phase(rng):
    return rng.uniform(0.3, 7)


def _contrast(rng):
    """Well below 1, a wrong value stays within the range of the observable, which then exposes nothing."""
    return 10 ** rng.uniform(-1.3, 0)


def _random_clifford(rng, qubits, layers):
    circuit = ng.Circuit(qubits)
    for _ in range(layers):
        for wire in range(qubits):
            circuit.add(str(rng.choice(["h", "s", "sx"])), wire)
        for edge in ansatz.edges(qubits, "grid"):
            if rng.random() < 0.5:
                circuit.cz(*edge)
    return circuit
