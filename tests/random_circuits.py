"""Seeded random circuits, observables and outputs that cover everything the library can describe."""

import numpy as np

import noisegrad as ng
from noisegrad.circuit import CHANNELS, GATES


def random_kraus(rng, wires, count=1):
    """A random channel's operators; with a count of 1, a random unitary."""
    d = 2**wires
    return np.linalg.qr(rng.normal(size=(count * d, d, 2)) @ [1, 1j])[0].reshape(count, d, d)


def random_wires(rng, wires, most):
    return rng.permutation(wires)[: rng.integers(1, min(most, wires) + 1)].tolist()


def random_angle(rng, symbols):
    if not len(symbols) or rng.random() < 0.15:
        return rng.choice([rng.uniform(-4, 4), 0.0, np.pi / 2], p=[0.8, 0.1, 0.1])
    a, b = rng.choice(symbols, 2)
    forms = [
        2 * a + 0.1,
        a * b,
        a - b / 3,
        np.sin(a) * b,
        a**2,
        np.tanh(a),
        1 / (2 + np.cos(a)),
        np.arctan(a),
    ]
    forms += [np.log(1 + a * a), np.sqrt(1 + b * b), np.exp(-a * a), np.arccos(np.sin(a) / 2), -a]
    return a if rng.random() < 0.6 else forms[rng.integers(len(forms))]


def random_strengths(rng, name, symbols, edges):
    def one():
        if len(symbols) and rng.random() < 0.2:
            return 0.2 + 0.15 * np.sin(rng.choice(symbols))
        return float(rng.integers(2)) if edges and rng.random() < 0.15 else rng.uniform(0.02, 0.4)

    if name == "thermal_relaxation":
        t1 = rng.uniform(1, 2)
        return [one(), t1, t1 * rng.choice([0.5, 1.0, 1.5, 2.0]), one()]
    count = len(CHANNELS[name].parameters) if name in CHANNELS else 1
    if name in ("pauli_channel", "reset_error"):
        return [one() * share for share in rng.permutation([0.5, 0.25, 0.25] if count == 3 else [1.0, 0.0])]
    return [one() for _ in range(count)]


def random_state(rng, circuit, symbols):
    wires = random_wires(rng, circuit.num_wires, 3)
    vector, form = random_kraus(rng, len(wires))[0, 0], rng.integers(3)
    if form == 0:
        stack = random_kraus(rng, len(wires), 2)[:, :, 0]
        circuit.prepare_density(stack.T @ stack.conj(), wires)
    elif form == 1 or not len(symbols):
        circuit.prepare(vector, wires)
    else:
        circuit.prepare([1.0, *rng.choice(symbols, len(vector) - 1)], wires, imaginary=vector.imag)


def random_circuit(
    rng, wires, depth, weights=4, inputs=0, *, noise=0.3, edges=True, readout=True, prepare=True
):
    """About `wires * depth` operations, drawn from every gate and channel, on any wires.

    A share `noise` of them are channels, whose strengths may be symbols and, with `edges`, exactly 0 or 1.
    Any weights and inputs of modest size are valid.
    """
    circuit = ng.Circuit(wires)
    symbols = np.concatenate([circuit.weights(weights).ravel(), circuit.inputs(inputs)])
    if prepare and rng.random() < 0.3:
        random_state(rng, circuit, symbols)
    gates = [*GATES, "unitary", *["pauli_rotation", "rx", "ry", "rot", "cnot"] * 3]
    channels = [*(name for name in CHANNELS if readout or name != "readout"), "kraus", "pauli_error"]
    while len(circuit.operations) < wires * depth:
        name = rng.choice(channels if rng.random() < noise else gates)
        where = random_wires(rng, wires, 5 if name == "pauli_rotation" else 3)
        word = "".join(rng.choice(list("IXYZ"), len(where)))
        if name == "unitary":
            circuit.unitary(random_kraus(rng, len(where))[0], where)
        elif name == "kraus":
            circuit.kraus(random_kraus(rng, len(where), 2), where)
        elif name == "pauli_rotation":
            circuit.pauli_rotation(random_angle(rng, symbols), word, where)
        elif name == "pauli_error":
            circuit.pauli_error(*random_strengths(rng, name, symbols, edges), word, where)
        elif (kind := (GATES | CHANNELS)[name]).num_wires <= wires:
            angles = (random_angle(rng, symbols) for _ in kind.parameters)
            values = angles if name in GATES else random_strengths(rng, name, symbols, edges)
            circuit.add(name, *values, *rng.permutation(wires)[: kind.num_wires])
    return circuit


def random_observable(rng, wires, terms=3):
    """A constant plus Pauli strings, product projectors and Hermitian matrices."""
    total = rng.normal() * ng.I()
    for form in rng.integers(4, size=terms):
        where = random_wires(rng, wires, 3 if form == 0 else wires)
        if form == 0:
            matrix = random_kraus(rng, len(where))[0]
            term = ng.Hermitian(matrix + matrix.conj().T, where)
            spare = sorted(set(range(wires)) - set(where))
            term = term @ ng.Z(spare[0]) if spare and rng.random() < 0.5 else term
        elif form == 1:
            term = ng.Projector("".join(rng.choice(list("01+-rl"), len(where))), where)
        else:
            term = ng.Pauli("".join(rng.choice(list("IXYZ"), len(where))), where)
        total += rng.normal() * term
    return total


def random_outputs(rng, circuit):
    """One output of every sort. `Log` takes a positive operator, so that its value is finite."""
    n = circuit.num_wires
    symbols = np.concatenate([circuit.weights().ravel(), circuit.inputs()])
    return [
        random_observable(rng, n),
        ng.Probabilities(random_wires(rng, n, 3)),
        ng.Zeros(range(n)),
        ng.PauliExpectations(random_wires(rng, n, 2)),
        ng.Log(2 * ng.Hermitian([[1, 0.3j], [-0.3j, 0.5]], rng.integers(n))),
        ng.Value(random_angle(rng, symbols)),
    ]
