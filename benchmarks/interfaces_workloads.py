"""One job for each feature, at any size, for interfaces.py. No constant of the engine was tuned on these."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pennylane as qml
from chain_workloads import chain

import noisegrad as ng

ROWS = 6
NOISE = ng.NoiseModel().add("depolarizing", 0.004, after="entanglers")
DAMPING = 0.04
ROTATE_Y = functools.partial(qml.AngleEmbedding, rotation="Y")


class Job(NamedTuple):
    """What every interface is asked to differentiate: the sum of the outputs over all rows of inputs.

    Attributes:
        settings: Keywords of `Model`, such as `method`.
        sampling: Keywords of `Sampled`, if the model is sampled or mitigated.
        pennylane: The same job as a PennyLane user would write it, where `to_pennylane` does not give that.
        is_classifier: Whether the outputs are ⟨Z⟩ on every qubit, which is what `fit` reads.
        is_on_device: Whether the noise is that of a real chip, which `to_pub` needs.
    """

    circuit: ng.Circuit
    outputs: list
    inputs: np.ndarray | None = None
    noise: ng.NoiseModel | None = None
    settings: dict = {}  # noqa: RUF012
    sampling: dict = {}  # noqa: RUF012
    pennylane: Callable | None = None
    is_classifier: bool = False
    is_on_device: bool = False

    @property
    def weights(self):
        return np.random.default_rng(0).normal(0, 0.4, self.circuit.weight_shape)

    def model(self, threads):
        model = ng.Model(self.circuit, self.outputs, self.noise, threads=threads, **self.settings)
        return ng.Sampled(model, **self.sampling) if self.sampling else model


def brickwork(qubits, layers):
    """Layers of RY and RZ on each wire, and CZ on each edge of a chain."""
    circuit = ng.Circuit(qubits)
    for layer in circuit.weights((layers, qubits, 2)):
        for wire, (y_angle, z_angle) in enumerate(layer):
            circuit.ry(y_angle, wire).rz(z_angle, wire)
        for edge in chain(qubits):
            circuit.cz(*edge)
    return circuit


def pennylane_brickwork(weights):
    for layer in weights:
        for wire, (y_angle, z_angle) in enumerate(layer):
            qml.RY(y_angle, wire)
            qml.RZ(z_angle, wire)
        for edge in chain(len(layer)):
            qml.CZ(edge)


def classifier(qubits, layers, encoding=ng.encoding.angle, inputs=None, load=ROTATE_Y, **fields):
    """An encoding and then `brickwork`, read on every qubit. `load` is PennyLane's form of the encoding."""
    if inputs is None:
        inputs = np.random.default_rng(1).uniform(0, np.pi, (ROWS, qubits))

    def pennylane(weights):
        load(inputs, wires=range(qubits))
        pennylane_brickwork(weights)
        return [qml.expval(qml.Z(wire)) for wire in range(qubits)]

    outputs = [ng.Z(wire) for wire in range(qubits)]
    circuit = encoding(qubits) + brickwork(qubits, layers)
    return Job(circuit, outputs, inputs, pennylane=pennylane, is_classifier=True, **fields)


def mps(qubits):
    return classifier(qubits, 7, settings={"method": "mps:12"})


def mpo(qubits):
    return classifier(qubits, 5, noise=NOISE, settings={"method": "mpo:12"})


def tolerance(qubits):
    return classifier(qubits, 9, noise=NOISE, settings={"tolerance": 0.05})


def wide_shots(qubits):
    return classifier(qubits, 2, noise=NOISE, settings={"tolerance": 0.05}, sampling={"shots": 2000})


def extrapolated(qubits, **zne):
    return classifier(qubits, 3, noise=NOISE, sampling={"shots": None, "mitigation": ng.ZNE(**zne)})


def pauli_lindblad(qubits):
    """Each half of a layer of CZ has 3 generators on every wire and 9 on every edge, as IBM's learner gives."""
    rng = np.random.default_rng(2)
    strings = [(letter, wire) for wire in range(qubits) for letter in "XYZ"]
    strings += [(first + second, edge) for edge in chain(qubits) for first in "XYZ" for second in "XYZ"]
    noise = ng.NoiseModel()
    for parity in (0, 1):
        gates = [("cz", edge) for edge in chain(qubits) if edge[0] % 2 == parity]
        noise.add_layer(gates, [(word, wires, rng.uniform(0, 4e-4)) for word, wires in strings])
    return classifier(qubits, 2, noise=noise)


def on_device(qubits):
    return classifier(
        qubits, 2, noise=ng.NoiseModel.from_backend("torino", transpile=True), is_on_device=True
    )


def random_states(qubits):
    real, imaginary = np.random.default_rng(3).normal(size=(2, ROWS, 2**qubits))
    vectors = real + 1j * imaginary
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def complex_amplitudes(qubits):
    return classifier(qubits, 4, ng.encoding.amplitude, random_states(qubits), qml.StatePrep)


def density_matrices(qubits):
    vectors = random_states(qubits)
    pure = vectors[:, :, None] * vectors[:, None].conj()
    mixed = 0.8 * pure + 0.2 * np.eye(2**qubits) / 2**qubits
    return classifier(qubits, 3, ng.encoding.density, mixed, qml.QubitDensityMatrix, noise=NOISE)


def snapshots(steps, qubits=5):
    """A recurrent network: each step takes one input, applies the same trained layer, damps, and reads two wires."""
    series = np.random.default_rng(4).uniform(0, np.pi, (ROWS, steps))
    circuit = ng.Circuit(qubits)
    angles = circuit.weights(qubits)
    readings = []
    for value in circuit.inputs(steps):
        circuit.rx(value, 0)
        for edge in chain(qubits):
            circuit.cnot(*edge)
        for wire in range(qubits):
            circuit.ry(angles[wire], wire).amplitude_damping(DAMPING, wire)
        readings += circuit.snapshot([ng.Z(qubits - 1)])

    def pennylane(weights):
        for step in range(steps):
            qml.RX(series[:, step], 0)
            for edge in chain(qubits):
                qml.CNOT(edge)
            for wire in range(qubits):
                qml.RY(weights[wire], wire)
                qml.AmplitudeDamping(DAMPING, wire)
            qml.Snapshot(measurement=qml.expval(qml.Z(qubits - 1)))
        return qml.expval(qml.Z(qubits - 1))

    return Job(circuit, readings, series, pennylane=pennylane)


def born_machine(qubits):
    def pennylane(weights):
        pennylane_brickwork(weights)
        return [qml.probs(range(qubits))]

    return Job(brickwork(qubits, 5), [ng.Probabilities(range(qubits))], pennylane=pennylane)


def sparse_hamiltonian(qubits):
    """An XY chain in a field. PennyLane gets it as a sparse matrix, and the others as Pauli strings."""
    rng = np.random.default_rng(5)
    terms = [qml.Z(wire) for wire in range(qubits)]
    terms += [pauli(a) @ pauli(b) for a, b in chain(qubits) for pauli in (qml.X, qml.Y)]
    hamiltonian = qml.dot(rng.normal(size=len(terms)), terms)
    matrix = hamiltonian.sparse_matrix(range(qubits))

    def pennylane(weights):
        pennylane_brickwork(weights)
        return [qml.expval(qml.SparseHamiltonian(matrix, range(qubits)))]

    return Job(brickwork(qubits, 4), [ng.from_pennylane(hamiltonian)], pennylane=pennylane)


#: The builder of each feature's job, the unit of its size, and a small and a large size.
FEATURES = {
    "MPS": (mps, "qubits", (9, 44)),
    "MPO": (mpo, "qubits", (7, 26)),
    "`tolerance`": (tolerance, "qubits", (7, 26)),
    "Wide shots": (wide_shots, "qubits", (5, 34)),
    "ZNE, exponential": (
        functools.partial(extrapolated, factors=(1, 1.5, 2), extrapolator="exponential-or-linear"),
        "qubits",
        (4, 36),
    ),
    "ZNE, folding": (
        functools.partial(extrapolated, factors=(1, 3, 5), amplifier="folding"),
        "qubits",
        (4, 36),
    ),
    "Pauli–Lindblad": (pauli_lindblad, "qubits", (5, 60)),
    "A device": (on_device, "qubits", (5, 40)),
    "Complex amplitudes": (complex_amplitudes, "qubits", (5, 15)),
    "Density matrices": (density_matrices, "qubits", (3, 7)),
    "Snapshots": (snapshots, "steps", (15, 300)),
    "`loss_gradient`": (born_machine, "qubits", (7, 17)),
    "`SparseHamiltonian`": (sparse_hamiltonian, "qubits", (9, 17)),
}


@functools.cache
def job(feature, size):
    return FEATURES[feature][0](size)


def task(circuit, feature, size):
    """The job as a task, in the form that a study's `function` has. The loss is the mean square of the outputs."""
    outputs, inputs = job(feature, size)[1:3]
    return ng.CustomTask(
        circuit, outputs, lambda z: (z**2).mean(), loss_gradient=lambda z: 2 * z / z.size, inputs=inputs
    )
