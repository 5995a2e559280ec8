"""Time a reservoir beside Qiskit Aer, and a Born machine beside a hand-written loop.

    python benchmarks/quantum_data.py [reservoir] [born] [--steps 1000]

Both sides run on one thread, and the times are those of the processor. Kernels are compiled before the clock starts.
"""

import argparse
import itertools
import time

import numpy as np
from threadpoolctl import threadpool_limits

import noisegrad as ng

RESERVOIR_QUBITS = 7
DAMPING = 0.05
BORN_QUBITS = 16
BORN_STEPS = 30


def timed(function, *arguments):
    """The function's result, and the seconds that it took."""
    start = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start


def reservoir_parameters(pairs):
    rng = np.random.default_rng(0)
    return dict(zip(pairs, rng.uniform(-1, 1, len(pairs)).tolist())), rng.uniform(0.5, 1.5, RESERVOIR_QUBITS)


def reservoir_model(steps, pairs):
    """Each step turns qubit 0 by the input, runs one Trotter step of an Ising model, damps, and reads every ⟨Z⟩."""
    couplings, fields = reservoir_parameters(pairs)
    circuit = ng.Circuit(RESERVOIR_QUBITS)
    readings = []
    for value in circuit.inputs(steps):
        circuit.ry(value, 0)
        for pair, coupling in couplings.items():
            circuit.rzz(coupling, *pair)
        for wire, field in enumerate(fields):
            circuit.rx(field, wire).amplitude_damping(DAMPING, wire)
        readings += circuit.snapshot([ng.Z(wire) for wire in range(RESERVOIR_QUBITS)])
    return ng.Model(circuit, readings, threads=1)


def aer_reservoir(series, pairs):
    """A function that runs the same reservoir on Aer's density matrix."""
    from qiskit import QuantumCircuit
    from qiskit.quantum_info import Pauli
    from qiskit_aer import AerSimulator
    from qiskit_aer.noise import NoiseModel, amplitude_damping_error

    couplings, fields = reservoir_parameters(pairs)
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(amplitude_damping_error(DAMPING), "rx")
    labels = itertools.count()
    circuit = QuantumCircuit(RESERVOIR_QUBITS)
    for value in series:
        circuit.ry(value, 0)
        for pair, coupling in couplings.items():
            circuit.rzz(coupling, *pair)
        for wire, field in enumerate(fields):
            circuit.rx(field, wire)
        for wire in range(RESERVOIR_QUBITS):
            circuit.save_expectation_value(Pauli("Z"), [wire], label=str(next(labels)))
    simulator = AerSimulator(method="density_matrix", noise_model=noise, max_parallel_threads=1)

    def run():
        data = simulator.run(circuit, shots=1).result().data()
        return np.array([data[label] for label in sorted(data, key=int)])

    return run


def reservoir(steps):
    wires = range(RESERVOIR_QUBITS)
    layouts = {"chain": list(itertools.pairwise(wires)), "all pairs": list(itertools.combinations(wires, 2))}
    series = np.random.default_rng(1).uniform(0, np.pi, steps)
    for name, pairs in layouts.items():
        reservoir_model(5, pairs)(inputs=series[:5])
        aer_reservoir(series[:5], pairs)()
        model, building = timed(reservoir_model, steps, pairs)
        ours, first = timed(model, None, series)
        later = min(timed(model, None, series[::-1])[1] for _ in range(3))
        run, aer_building = timed(aer_reservoir, series, pairs)
        theirs, aer = timed(run)
        print(f"reservoir, {name}, {steps} steps; largest difference {abs(ours - theirs).max():.1e}")
        print(f"  noisegrad  building {building:.2f} s, first call {first:.2f} s, later calls {later:.3f} s")
        print(f"  Aer        building {aer_building:.2f} s, each call {aer:.2f} s")


def smoothed(vector):
    """The vector times the Gaussian kernel of the Hamming distance, which is a product over the bits."""
    overlap = np.exp(-1 / 8)
    for _ in range(BORN_QUBITS):
        zeros, ones = vector.reshape(2, -1)
        vector = np.stack([zeros + overlap * ones, ones + overlap * zeros], axis=1).ravel()
    return vector


def born(_):
    circuit = ng.ansatz.hardware_efficient(BORN_QUBITS, 4)
    outcomes = ng.Probabilities(range(BORN_QUBITS))
    rng = np.random.default_rng(0)
    data = np.bincount(rng.integers(2**BORN_QUBITS, size=30), minlength=2**BORN_QUBITS) / 30
    start = rng.uniform(-1, 1, circuit.weight_shape)

    def mmd(p):
        return (p - data) @ smoothed(p - data)

    def mmd_gradient(p):
        return 2 * smoothed(p - data)

    def by_hand(steps):
        model = ng.Model(circuit, outcomes, threads=1)
        weights = start
        costs = []
        for _ in range(steps):
            p, pullback = model.vjp(weights)
            costs.append(mmd(p))
            weights = weights - 0.1 * pullback(mmd_gradient(p))[0]
        return weights

    def by_task(steps):
        task = ng.CustomTask(circuit, outcomes, mmd, loss_gradient=mmd_gradient)
        return ng.train(task, optimizer="gd", init=start, steps=steps, threads=1, progress=False).weights[0]

    by_hand(1)
    by_task(1)
    theirs, loop = timed(by_hand, BORN_STEPS)
    ours, task = timed(by_task, BORN_STEPS)
    print(f"Born machine, {BORN_STEPS} steps; largest difference {abs(ours - theirs).max():.1e}")
    print(f"  CustomTask  {task / BORN_STEPS:.3f} s a step, {task / loop:.2f} times the loop's")
    print(f"  loop        {loop / BORN_STEPS:.3f} s a step")


if __name__ == "__main__":
    benchmarks = {"reservoir": reservoir, "born": born}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="reservoir, born, or by default both")
    parser.add_argument("--steps", type=int, default=1000, help="the length of the reservoir's series")
    arguments = parser.parse_args()
    for name in arguments.names or benchmarks:
        with threadpool_limits(1, "blas"):
            benchmarks[name](arguments.steps)
