"""TensorCircuit-NG's DMCircuit written gate by gate, under jax.jit, with cotengra choosing the order."""

import functools

import cotengra
import jax
import jax.numpy as jnp
import numpy as np
import tensorcircuit as tc

tc.set_backend("jax")
tc.set_dtype("complex128")

LETTERS = {"X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": [[1, 0], [0, -1]], "0": [[1, 0], [0, 0]]}
CHANNELS = {
    "amplitude_damping": lambda c, p, wire: c.amplitudedamping(wire, gamma=p, p=1.0),
    "phase_damping": lambda c, p, wire: c.phasedamping(wire, gamma=p),
    "depolarizing": lambda c, p, wire: c.depolarizing(wire, px=p / 3, py=p / 3, pz=p / 3),
    "bit_flip": lambda c, p, wire: c.depolarizing(wire, px=p, py=0.0, pz=0.0),
}
MAX_DENSE_WIRES = 10


def search_with_cotengra():
    search = cotengra.ReusableHyperOptimizer(
        methods=["greedy", "kahypar"], minimize="combo", max_repeats=64, max_time=20, parallel=False
    )
    tc.set_contractor("custom", optimizer=search, preprocessing=True)


def compiled(cost, problem):
    step, weights = jax.jit(jax.value_and_grad(cost)), jnp.asarray(problem.weights)
    return lambda: step(weights)


def square_error(outputs, problem):
    return jnp.mean((outputs - problem.targets) ** 2)


def add_gate(circuit, name, values, wires):
    if name in CHANNELS:
        CHANNELS[name](circuit, *values, *wires)
    elif name == "rot":
        for axis, value in zip(("rz", "ry", "rz"), values):
            add_gate(circuit, axis, [value], wires)
    else:
        getattr(circuit, name)(*wires, **({"theta": values[0]} if values else {}))


def dense(terms, n):
    total = 0
    for scale, letters, wires in terms:
        placed = {wire: np.array(LETTERS[letter]) for letter, wire in zip(letters, wires)}
        total = total + scale * functools.reduce(np.kron, [placed.get(wire, np.eye(2)) for wire in range(n)])
    return total


def term_network(circuit, letters, wires):
    if letters == "0" * circuit._nqubits:
        return circuit.amplitude(letters).real
    factors = [(tc.gates.Gate(jnp.array(LETTERS[p], complex)), [wire]) for p, wire in zip(letters, wires)]
    return circuit.expectation(*factors, reuse=False).real if factors else 1.0


def prepare(problem):
    """A lone term closes the network; many terms on few wires share one density matrix."""
    search_with_cotengra()
    networks = sum(bool(letters) for terms in problem.observables for _, letters, _ in terms)
    shared = networks > 1 and problem.wires <= MAX_DENSE_WIRES
    matrices = np.array([dense(terms, problem.wires).T.ravel() for terms in problem.observables if shared])

    def outputs(weights, sample):
        circuit = tc.DMCircuit(problem.wires)
        for gate in problem.bound_gates(weights, sample):
            add_gate(circuit, *gate)
        if shared:
            return (matrices @ circuit.densitymatrix().ravel()).real
        sums = [sum(c * term_network(circuit, *term) for c, *term in terms) for terms in problem.observables]
        return jnp.stack(sums)

    def cost(weights):
        if not problem.batch:
            return outputs(weights, None)[0]
        return square_error(jax.vmap(outputs, (None, 0))(weights, problem.inputs), problem)

    return compiled(cost, problem)
