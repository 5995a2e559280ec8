"""Time noisegrad on random circuit shapes that it was not tuned for, beside gate-by-gate TensorCircuit.

Each seed gives a fresh set, with other sizes, gates, channels and wire numbers.

    python benchmarks/shapes.py --seed 7 --peer-python peer-env/bin/python
"""

import functools
import itertools
import operator
import sys

import numpy as np
from peers import harness
from speed import step_of
from workloads import Problem, ring_pairs

import noisegrad as ng

CHANNELS = ["amplitude_damping", "phase_damping", "depolarizing", "bit_flip"]
ROTATIONS = [("rx", "ry"), ("ry", "rz"), ("ry",), ("rz", "rx")]


class Sketch:
    """A problem being drawn. Wires are renumbered at random, and each layer gets its own noise."""

    def __init__(self, rng, wires):
        self.rng, self.n = rng, int(wires)
        self.number = rng.permutation(wires).tolist()
        self.gates, self.weights = [], 0

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def add(self, name, parameters, wires):
        self.gates.append((name, parameters, [self.number[wire] for wire in wires]))

    def weight(self):
        self.weights += 1
        return ("w", self.weights - 1)

    def encode(self):
        gate = self.pick(["rx", "ry"])
        for wire in range(self.n):
            self.add(gate, [("x", wire)], [wire])
        return self

    def layer(self, pairs, entanglers=("cnot", "cz")):
        rotations, entangler = self.pick(ROTATIONS), self.pick(entanglers)
        for wire, gate in itertools.product(range(self.n), rotations):
            self.add(gate, [self.weight()], [wire])
        for pair in pairs:
            self.add(entangler, [] if entangler in ("cnot", "cz") else [self.weight()], pair)
        channel = self.pick(CHANNELS)
        for wire in range(self.n):
            self.add(channel, [self.rng.uniform(0.005, 0.05)], [wire])
        return self

    def term(self, letters, wires):
        return (self.rng.normal(), letters, [self.number[wire] for wire in wires])

    def projector(self):
        """A last layer of rotations, so that the entanglers matter, then the projector on |0…0⟩."""
        return [[self.layer([]).term("0" * self.n, range(self.n))]]

    def problem(self, name, observables, batch=0):
        return Problem(name, self.n, (self.weights,), self.gates, observables, int(batch))


def brickwork(n):
    return [(j, j + 1) for start in (0, 1) for j in range(start, n - 1, 2)]


def ring(rng):
    s = Sketch(rng, rng.integers(10, 17))
    s.layer(ring_pairs(s.n), ["cnot"]).layer(ring_pairs(s.n))
    return s.problem("ring", s.projector())


def grid(rng):
    sites = np.arange(3 * rng.integers(3, 5)).reshape(3, -1)
    edges = [pair for line in [*sites, *sites.T] for pair in itertools.pairwise(line)]
    s = Sketch(rng, sites.size).layer(edges).layer(rng.permutation(edges)[: len(edges) // 2])
    return s.problem("grid", s.projector())


def heavy_hex(rng):
    """A cell of 12 qubits, with spokes from some of its corners, coupled in three rounds."""
    corners = rng.permutation(range(0, 12, 2))[: rng.integers(2, 7)]
    cell = ring_pairs(12)
    edges = cell[::2] + cell[1::2] + [(corner, 12 + k) for k, corner in enumerate(corners)]
    s = Sketch(rng, 12 + len(corners)).layer(edges).layer(edges)
    return s.problem("heavy-hex", s.projector())


def long_range(rng):
    s = Sketch(rng, 2 * rng.integers(5, 7))
    for _ in range(3):
        s.layer(rng.permutation(s.n).reshape(-1, 2))
    return s.problem("long-range", s.projector())


def entanglers(rng):
    s = Sketch(rng, rng.integers(6, 9))
    for _ in range(4):
        s.layer(brickwork(s.n), ["rzz", "rxx", "ryy", "crx", "cry"])
    return s.problem("entanglers", [[s.term("ZZ", pair) for pair in brickwork(s.n)]])


def reuploading(rng):
    s = Sketch(rng, rng.integers(3, 6))
    for _ in range(rng.integers(3, 6)):
        s.encode().layer(ring_pairs(s.n))
    return s.problem("re-uploading", [[s.term("Z", [0])]], batch=2 * rng.integers(8, 32) + 1)


def hamiltonian(rng):
    s = Sketch(rng, rng.integers(6, 9))
    for _ in range(3):
        s.layer(brickwork(s.n))
    supports = [rng.permutation(s.n)[: rng.integers(1, 5)] for _ in range(rng.integers(200, 500))]
    terms = [s.term("".join(rng.choice(list("XYZ"), len(wires))), wires) for wires in supports]
    return s.problem("hamiltonian", [terms])


def odd_batch(rng):
    s = Sketch(rng, rng.integers(4, 7)).encode()
    for _ in range(3):
        s.layer(ring_pairs(s.n))
    outputs = [[s.term(s.pick("XZ"), [wire])] for wire in range(3)]
    return s.problem("odd-batch", outputs, batch=s.pick([3, 7, 13, 37, 101]))


SHAPES = {
    "ring": ring,
    "grid": grid,
    "heavy-hex": heavy_hex,
    "long-range": long_range,
    "entanglers": entanglers,
    "re-uploading": reuploading,
    "hamiltonian": hamiltonian,
    "odd-batch": odd_batch,
}


def draw(name, seed):
    """The problem of this shape for this seed."""
    return SHAPES[name](np.random.default_rng([seed, list(SHAPES).index(name)]))


def observable(terms):
    def product(letters, wires):
        factors = [ng.Zeros(wire) if p == "0" else ng.Pauli(p, wire) for p, wire in zip(letters, wires)]
        return functools.reduce(operator.matmul, factors, ng.I())

    return sum(scale * product(letters, wires) for scale, letters, wires in terms)


def model_of(problem):
    """Any problem, gate by gate."""
    circuit = ng.Circuit(problem.wires)
    weights, inputs = circuit.weights(problem.shape), circuit.inputs(problem.wires if problem.batch else 0)
    for name, values, wires in problem.bound_gates(weights, inputs):
        circuit.add(name, *values, *wires)
    outputs = [observable(terms) for terms in problem.observables]
    return ng.Model(circuit, outputs if problem.batch else outputs[0])


def prepare(problem):
    return step_of(model_of(problem), problem)


def main():
    parser = harness.parser(__doc__, "shapes", list(SHAPES))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows = []
    for name in options.names:
        problem = draw(name, options.seed)
        ours = harness.launch(sys.executable, "shapes:prepare", problem, options)
        live = "–" if isinstance(ours, str) else ours["live_qubits"]
        rows.append(
            [name, problem.wires, len(problem.gates), problem.batch or "–", live, harness.timing(ours)]
        )
        if not options.alone:
            target, environment = "peers.tensorcircuit_gates:prepare", harness.OLD_XLA_RUNTIME
            theirs = harness.launch(options.peer_python, target, problem, options, environment)
            rows[-1] += [harness.timing(theirs), harness.speedup(ours, theirs)]
    columns = [] if options.alone else ["tensorcircuit-gates", "Speed-up"]
    harness.finish(["Shape", "Qubits", "Operations", "Batch", "Live qubits", "noisegrad", *columns], rows)


if __name__ == "__main__":
    main()
