"""A plain Kraus simulator to check the engine against; it also offers all of `random_circuits`.

It has its own textbook matrices, looked up by name, and shares no arithmetic with the library. Results are
shaped like a Model's. Apply a noise model first: `evaluate(noise.apply(circuit), ...)`.
"""

import functools
import itertools

import numpy as np
from random_circuits import *  # noqa: F403
from scipy.linalg import block_diag

import noisegrad as ng
from noisegrad.circuit import Expression

I, X, Y, Z = np.eye(2), np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])  # noqa: E741
PAULI = dict(zip("IXYZ", (I, X, Y, Z)))
H = np.array([[1, 1], [1, -1]]) / np.sqrt(2)
SX = H @ np.diag([1, 1j]) @ H
SWAP = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
P00, P01, P10, P11 = np.eye(4).reshape(4, 2, 2)


def pauli(word):
    return functools.reduce(np.kron, [PAULI[letter] for letter in word])


def turn(word, t):
    return np.cos(t / 2) * np.eye(2 ** len(word)) - 1j * np.sin(t / 2) * pauli(word)


def controlled(u):
    return block_diag(np.eye(len(u)), u)


def u3(theta, phi, lam):
    c, s = np.cos(theta / 2), np.sin(theta / 2)
    return np.array([[c, -np.exp(1j * lam) * s], [np.exp(1j * phi) * s, np.exp(1j * (phi + lam)) * c]])


UNITARIES = {
    "identity": I, "x": X, "y": Y, "z": Z, "h": H, "sx": SX, "sxdg": SX.conj().T, "swap": SWAP,
    "s": np.diag([1, 1j]), "sdg": np.diag([1, -1j]), "t": np.diag([1, 1j**0.5]),
    "tdg": np.diag([1, 1j**-0.5]),
    "cnot": controlled(X), "cy": controlled(Y), "cz": controlled(Z), "ch": controlled(H),
    "iswap": np.array([[1, 0, 0, 0], [0, 0, 1j, 0], [0, 1j, 0, 0], [0, 0, 0, 1]]),
    "ecr": np.array([[0, 0, 1, 1j], [0, 0, 1j, 1], [1, -1j, 0, 0], [-1j, 1, 0, 0]]) / np.sqrt(2),
    "toffoli": controlled(controlled(X)), "ccz": controlled(controlled(Z)), "cswap": controlled(SWAP),
    **{f"r{word.lower()}": functools.partial(turn, word) for word in ["X", "Y", "Z", "XX", "YY", "ZZ", "ZX"]},
    **{f"cr{p.lower()}": lambda t, p=p: controlled(turn(p, t)) for p in "XYZ"},
    "phase": lambda t: np.diag([1, np.exp(1j * t)]),
    "cphase": lambda t: np.diag([1, 1, 1, np.exp(1j * t)]),
    "rot": lambda a, b, c: turn("Z", c) @ turn("Y", b) @ turn("Z", a),
    "u3": u3,
}  # fmt: skip


def damping(gamma, excited=0.0):
    kept = np.sqrt(1 - gamma)
    down = [(1 - excited, P00 + kept * P11), ((1 - excited) * gamma, P01)]
    return [*down, (excited, kept * P00 + P11), (excited * gamma, P10)]


def relaxation(excited, t1, t2, time):
    flip = (1 - np.exp(time / (2 * t1) - time / t2)) / 2
    stay = np.exp(-time / (2 * t1))
    decay = [(1 - excited, P00 + stay * P11), (excited, stay * P00 + P11)]
    decay += [((1 - excited) * (1 - stay**2), P01), (excited * (1 - stay**2), P10)]
    return [(a * b, k @ m) for a, k in [(1 - flip, I), (flip, Z)] for b, m in decay]


# Pairs (weight, K) stand for ρ → Σ weight·KρK†, so that differences can step past the end of a probability.
MIXTURES = {
    "phase_damping": lambda g: [(1, P00 + np.sqrt(1 - g) * P11), (g, P11)],
    "amplitude_damping": damping,
    "generalized_amplitude_damping": damping,
    "thermal_relaxation": relaxation,
    "phase_flip": lambda p: [(1 - p, I), (p, Z)],
    "bit_flip": lambda p: [(1 - p, I), (p, X)],
    "depolarizing": lambda p: [(1 - p, I), (p / 3, X), (p / 3, Y), (p / 3, Z)],
    "two_qubit_depolarizing": lambda p: [
        (1 - p if word == ("I", "I") else p / 15, pauli(word)) for word in itertools.product("IXYZ", repeat=2)
    ],
    "pauli_channel": lambda x, y, z: [(1 - x - y - z, I), (x, X), (y, Y), (z, Z)],
    "reset": lambda: [(1, P00), (1, P01)],
    "reset_error": lambda p0, p1: [(1 - p0 - p1, I), (p0, P00), (p0, P01), (p1, P10), (p1, P11)],
}


def mixture(kind, values):
    """A gate or channel as pairs of a weight and an operator."""
    if kind.name in MIXTURES:
        return MIXTURES[kind.name](*values)
    if kind.name in UNITARIES:
        return [(1, UNITARIES[kind.name](*values) if values else UNITARIES[kind.name])]
    return {
        "unitary": lambda: [(1, kind.data)],
        "kraus": lambda: [(1, k) for k in kind.data],
        "pauli_rotation": lambda t: [(1, turn(kind.data, t))],
        "pauli_error": lambda p: [(1 - p, pauli("I" * len(kind.data))), (p, pauli(kind.data))],
    }[kind.name](*values)


def value(expression, weights, inputs):
    """The number that a symbol expression stands for."""
    if not isinstance(expression, Expression):
        return expression
    if expression.op in ("weight", "input"):
        return float(np.ravel(weights if expression.op == "weight" else inputs)[expression.args[0]])
    function = np.multiply if expression.op == "mul" else getattr(np, expression.op)
    return function(*(value(arg, weights, inputs) for arg in expression.args))


def act(matrix, tensor, axes):
    moved = np.moveaxis(tensor, axes, range(len(axes)))
    result = matrix @ moved.reshape(matrix.shape[1], -1)
    return np.moveaxis(result.reshape(moved.shape), range(len(axes)), axes)


def is_strength(op, parameter):
    return op.kind.role in ("channel", "readout") and not isinstance(parameter, Expression)


def strengths_of(circuit):
    """Every constant parameter of every channel and readout error, in circuit order."""
    return np.array([p for op in circuit.operations for p in op.parameters if is_strength(op, p)])


def prepared(role, values, k):
    if role == "amplitudes":
        vector = np.array(values[: 2**k]) + 1j * np.array(values[2**k :])
        return np.outer(vector, vector.conj()) / np.vdot(vector, vector).real
    return sum(v * pauli(word) for v, word in zip(values, itertools.product("IXYZ", repeat=k))) / 2**k


def run(circuit, weights, inputs, strengths):
    """The density matrix with two axes a wire, and each wire's confusion matrix [read, true]."""
    n = circuit.num_wires
    rho = np.zeros((2,) * 2 * n, complex)
    rho.flat[0] = 1
    confusion = [np.eye(2)] * n
    slots = iter(strengths_of(circuit) if strengths is None else strengths)
    for op in circuit.operations:
        values = [next(slots) if is_strength(op, p) else value(p, weights, inputs) for p in op.parameters]
        axes = [*op.wires, *(n + wire for wire in op.wires)]
        if op.kind.role == "readout":
            (e0, e1), (wire,) = values, op.wires
            confusion[wire] = np.array([[1 - e0, e1], [e0, 1 - e1]]) @ confusion[wire]
        elif op.kind.role in ("amplitudes", "density"):
            rest = np.moveaxis(rho, axes, range(len(axes)))[(0,) * len(axes)]
            start = prepared(op.kind.role, values, len(op.wires)).reshape((2,) * len(axes))
            rho = np.moveaxis(np.multiply.outer(start, rest), range(len(axes)), axes)
        elif len(op.wires) <= 2:
            rho = act(sum(w * np.kron(k, k.conj()) for w, k in mixture(op.kind, values)), rho, axes)
        else:
            rows, columns = axes[: len(op.wires)], axes[len(op.wires) :]
            rho = sum(w * act(k.conj(), act(k, rho, rows), columns) for w, k in mixture(op.kind, values))
    return rho, confusion


def reduce(rho, wires):
    n = rho.ndim // 2
    columns = [n + wire if wire in wires else wire for wire in range(n)]
    return np.einsum(rho, [*range(n), *columns], [*wires, *(n + wire for wire in wires)])


def state(circuit, weights=None, inputs=None, wires=None, strengths=None):
    """The density matrix of one sample on `wires`, without readout error."""
    wires = list(range(circuit.num_wires) if wires is None else wires)
    return reduce(run(circuit, weights, inputs, strengths)[0], wires).reshape(2 ** len(wires), -1)


def expectations(rho, confusion, wires):
    """What is read for each Pauli string on `wires`: each eigenspace counts with its mean reported sign."""
    table = reduce(rho, wires)
    for done, wire in enumerate(wires):
        plus, minus = np.array([1, -1]) @ confusion[wire]
        read = np.array([I, *(plus * (I + p) / 2 + minus * (I - p) / 2 for p in (X, Y, Z))])
        table = np.tensordot(table, read, ([0, len(wires) - done], [2, 1]))
    return table.real


def columns(output, rho, confusion, weights, inputs):
    if isinstance(output, ng.Value):
        return value(output.expression, weights, inputs)
    if isinstance(output, ng.Log):
        return np.log(columns(output.observable, rho, confusion, weights, inputs))
    if isinstance(output, ng.PauliExpectations):
        return expectations(rho, confusion, output.wires).ravel()
    if isinstance(output, ng.Probabilities):
        true = np.diag(reduce(rho, output.wires).reshape(2 ** len(output.wires), -1)).real
        return functools.reduce(np.kron, [confusion[wire] for wire in output.wires]) @ true
    total = 0.0
    for coefficient, factors in output.terms:
        table = functools.reduce(np.multiply.outer, [factor.table for factor in factors], 1.0)
        wires = [wire for factor in factors for wire in factor.wires]
        total += coefficient * np.sum(table * expectations(rho, confusion, wires))
    return total


def evaluate(circuit, outputs, weights=None, inputs=None, strengths=None):
    """What `Model(circuit, outputs)(weights, inputs, strengths)` must return."""
    if np.ndim(inputs) == 2:
        return np.array([evaluate(circuit, outputs, weights, sample, strengths) for sample in inputs])
    final = *run(circuit, weights, inputs, strengths), weights, inputs
    if isinstance(outputs, (list, tuple)):
        return np.hstack([columns(output, *final) for output in outputs])
    return np.asarray(columns(outputs, *final))


def differentiate(function, point, step=2e-4):
    """The Jacobian by fourth-order central differences, good to about 1e-9. Its last axes are the point's."""
    point = np.asarray(point, float)
    slopes = []
    for h in step * np.eye(point.size).reshape(point.size, *point.shape):
        near, far = (np.asarray(function(point + k * h)) - function(point - k * h) for k in (1, 2))
        slopes.append((8 * near - far) / (12 * step))
    shape = np.shape(slopes[0] if slopes else function(point))
    return np.moveaxis(np.reshape(slopes, (point.size, *shape)), 0, -1).reshape(shape + point.shape)


def vjp(circuit, outputs, weights, inputs, cotangent, strengths=None):
    """What `pull(cotangent)` must return: the gradients for the weights and for the inputs."""

    def loss(w, x):
        return np.sum(cotangent * evaluate(circuit, outputs, w, x, strengths))

    d_weights = differentiate(lambda w: loss(w, inputs), weights)
    if np.ndim(inputs) == 2:
        rows = [
            differentiate(lambda x, c=c: np.sum(c * evaluate(circuit, outputs, weights, x, strengths)), row)
            for row, c in zip(inputs, cotangent)
        ]
        return d_weights, np.array(rows)
    return d_weights, None if inputs is None else differentiate(lambda x: loss(weights, x), inputs)


def strength_gradient(circuit, outputs, weights, inputs, cotangent, strengths=None):
    """What `pull.strengths(cotangent)` must return; NaN for damping at 1, where differences cannot tell."""
    point = strengths_of(circuit) if strengths is None else strengths
    with np.errstate(invalid="ignore"):
        return differentiate(
            lambda s: np.sum(cotangent * evaluate(circuit, outputs, weights, inputs, s)), point
        )
