"""The six benchmark workloads, as plain data that every simulator's environment can read."""

import itertools
from dataclasses import dataclass

import numpy as np


@dataclass
class Problem:
    """A cost whose value and gradient for the weights are timed.

    A gate is `(name, parameters, wires)`, with noisegrad's names. A parameter is a number, `("w", index)`
    or `("x", feature)`. An observable is a list of terms `(coefficient, letters, wires)`, with the letters
    X, Y, Z and 0 for |0⟩⟨0|. With a batch, the cost is the observables' mean square error against the
    targets; without one, it is the single observable.
    """

    name: str
    wires: int
    shape: tuple
    gates: list
    observables: list
    batch: int = 0

    @property
    def weights(self):
        return np.random.default_rng(0).uniform(-np.pi, np.pi, self.shape)

    @property
    def inputs(self):
        return np.random.default_rng(1).uniform(0, np.pi, (self.batch, self.wires))

    @property
    def targets(self):
        return np.random.default_rng(2).uniform(-1, 1, (self.batch, len(self.observables)))

    def bound_gates(self, weights, sample):
        """The gates with entries of `weights` and `sample` for parameters."""
        arrays = {"w": weights.reshape(-1), "x": sample}
        for name, parameters, wires in self.gates:
            yield name, [p if np.isscalar(p) else arrays[p[0]][p[1]] for p in parameters], wires


def _chain(name, n, layers, cost):
    gates, angles = [], (("w", i) for i in itertools.count())
    for _ in range(layers):
        for wire, gate in itertools.product(range(n), ("rx", "ry")):
            gates += [(gate, [next(angles)], [wire]), ("amplitude_damping", [0.1], [wire])]
        gates += [("cz", [], pair) for pair in itertools.pairwise(range(n))]
    return Problem(name, n, (layers, n, 2), gates, [[(1.0, "", []), *cost]])


def _ring(name, n, layers, observables, *, after_rot=None, after_cnot=0.01, encoding=None, batch=0):
    gates = [(encoding, [("x", wire)], [wire]) for wire in range(n) if encoding]
    angles = (("w", i) for i in itertools.count())
    for _ in range(layers):
        for wire in range(n):
            gates.append(("rot", list(itertools.islice(angles, 3)), [wire]))
            gates += [(after_rot[0], after_rot[1:], [wire])] if after_rot else []
        for pair in ring_pairs(n):
            gates += [("cnot", [], pair), *(("depolarizing", [after_cnot], [wire]) for wire in pair)]
    return Problem(name, n, (layers, n, 3), gates, observables, batch)


def ring_pairs(n):
    """The CNOTs of one layer: a ring, or a single one on two wires."""
    return [(j, (j + 1) % n) for j in range(n if n > 2 else 1)]


def _each_z(n):
    return [[(1.0, "Z", [wire])] for wire in range(n)]


def _deep(n):
    mean_z = [(1 / n, "Z", [wire]) for wire in range(n)]
    return _ring(f"deep{n}", n, 10, [mean_z], after_rot=("amplitude_damping", 0.01))


WORKLOADS = {
    problem.name: problem
    for problem in (
        _chain("shallow", 10, 2, [(-1.0, "0" * 10, range(10))]),
        _chain("wide", 100, 3, [(-0.01, "0", [wire]) for wire in range(100)]),
        _ring(
            "iris", 2, 5, _each_z(1), after_rot=("depolarizing", 0.1), after_cnot=0.1, encoding="rx", batch=5
        ),
        _ring("batch", 6, 4, _each_z(6), encoding="ry", batch=128),
        _deep(8),
        _deep(10),
    )
}

# Each workload's value and gradient norm, so that a run without peers is still checked.
EXPECTED = {
    "shallow": (0.996993181414, 0.004707016822),
    "wide": (0.443618017166, 0.014309944229),
    "iris": (0.303593678910, 0.145642047342),
    "batch": (0.339033253120, 0.020062649912),
    "deep8": (-0.001573963748, 0.032583505514),
    "deep10": (0.001036378007, 0.010186302649),
}
