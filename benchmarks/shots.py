"""Time shots on wide circuits, and measure their variances against known answers.

python benchmarks/shots.py [JOB ...] [--threads N]

The jobs are qaoa, kolkata, kolkata-shift, heavy-hex, sampled-energy, bits and accuracy. By default all of them run.
"""

import argparse
import contextlib
import time
import warnings
from unittest import mock

import families
import numpy as np

import noisegrad as ng
from noisegrad.analysis import measurement_variance
from noisegrad.engine import warm_up
from noisegrad.measure import convergence, moments
from noisegrad.measure.exact_cost import ExactCost, ExactCostGuess

SMALL_ANGLES = {"init": "normal", "init_scale": 0.2}
#: A variance that has not settled by then counts as refused, which keeps the job `accuracy` to a few minutes.
SEARCH_SECONDS = 6.0


@contextlib.contextmanager
def timed(title):
    wall = time.perf_counter()
    cpu = time.process_time()
    yield
    print(
        f"{title}: {time.perf_counter() - wall:.3g} s ({time.process_time() - cpu:.3g} s of CPU)", flush=True
    )


def regular_graph(nodes, degree):
    """The edges of a random regular graph: the nodes' stubs are paired until there is no loop or double edge."""
    rng = np.random.default_rng(0)
    while True:
        stubs = np.sort(rng.permutation(np.arange(nodes).repeat(degree)).reshape(-1, 2)).tolist()
        edges = sorted({(a, b) for a, b in stubs if a != b})
        if len(edges) == len(stubs):
            return edges


def maxcut(layers):
    """QAOA on a 3-regular graph of 50 nodes. Returns the circuit, minus the size of the cut, and good angles."""
    edges = regular_graph(50, degree=3)
    circuit = ng.Circuit(50)
    for wire in range(50):
        circuit.h(wire)
    for gamma, beta in circuit.weights((layers, 2)):
        for edge in edges:
            circuit.rzz(gamma, *edge)
        for wire in range(50):
            circuit.rx(beta, wire)
    cost = sum(ng.Z(a) @ ng.Z(b) - 1 for a, b in edges) / 2
    return circuit, cost, np.array([[0.5, -0.9], [0.9, -0.5]])[:layers]


QAOA_NOISE = ng.NoiseModel().add("depolarizing", 0.01, after="entanglers")


def ising(edges, qubits):
    return -sum(ng.Z(a) @ ng.Z(b) for a, b in edges) - sum(ng.X(wire) for wire in range(qubits))


def show(training):
    columns = ["untrained_energy", "energy", "energy_uncertainty", "total_shots", "method"]
    print(training.summary()[columns].to_string(index=False), *training.notes, sep="\n")


def qaoa(threads):
    circuit, cost, angles = maxcut(layers=2)
    with timed("QAOA, 50 nodes, p = 2: the shots needed, exactly"):
        sampled = ng.Sampled(ng.Model(circuit, cost, QAOA_NOISE, threads=threads), 1000)
        # A random cut has half of the 75 edges.
        print(
            f"{sampled.shots_needed(angles, level=-37.5):.0f} shot(s) to tell it from a random cut,", end=" "
        )
        print(f"and a standard error of {sampled.standard_error(angles):.4f} at 1,000")
    with timed("QAOA: 100 steps of SPSA at 1,000 shots"):
        options = {"optimizer": "spsa", "shots": 1000, "steps": 100, "tolerance": 0.05, "threads": threads}
        show(
            ng.train(
                ng.GroundState(circuit, cost), QAOA_NOISE, init=angles / 2, learning_rate=0.005, **options
            )
        )


def kolkata(threads, gradient="spsa"):
    from qiskit_ibm_runtime.fake_provider import FakeKolkataV2

    backend = FakeKolkataV2()
    edges = sorted({tuple(sorted(edge)) for edge in backend.coupling_map})
    task = ng.GroundState(ng.ansatz.lattice(27, 8, edges), ising(edges, 27))
    steps = 100 if gradient == "spsa" else 30
    with timed(f"Ising VQE on Kolkata, 27 qubits, 8 layers: {steps} steps by {gradient} at 4,000 shots"):
        options = {"gradient": gradient, "shots": 4000, "steps": steps, "tolerance": 0.3, "threads": threads}
        device = ng.NoiseModel.from_backend(backend, transpile=True)
        show(ng.train(task, device, learning_rate=0.02, **options, **SMALL_ANGLES))


def kolkata_shift(threads):
    kolkata(threads, "parameter-shift")


def heavy_hex(threads):
    circuit = ng.ansatz.lattice(127, 8, "heavy-hex")
    energy = ising(ng.ansatz.edges(127, "heavy-hex"), 127)
    noise = ng.NoiseModel().add("depolarizing", 0.01, after="layers")
    weights = np.random.default_rng(0).normal(0, 0.2, circuit.weight_shape)
    with timed("The 127-qubit energy: the shots needed"):
        sampled = ng.Sampled(ng.Model(circuit, energy, noise, tolerance=0.5, threads=threads), 1000)
        print(f"{sampled.shots_needed(weights, level=-84):.0f} shots to tell it from −84")


def sampled_energy(threads):
    circuit, cost, angles = maxcut(layers=1)
    model = ng.Model(circuit, cost, QAOA_NOISE, tolerance=0.05, threads=threads)
    for shots in (100, 10**4, 10**6, 10**9):
        sampled = ng.Sampled(model, shots)
        with timed(f"One sampled energy of QAOA, 50 nodes, p = 1, {shots:,} shots: the first"):
            sampled(angles)
        with timed("    100 more"):
            for _ in range(100):
                sampled(angles)


def cases(seeds):
    """Each family's circuit, with a sum of Pauli strings in one basis, and that basis's letter and terms' wires."""
    for name in families.FAMILIES:
        for seed in range(seeds):
            case = families.draw(name, seed)
            qubits = case.circuit.num_wires
            letter = "ZX"[seed // 2 % 2]
            supports = [(wire,) for wire in range(qubits)]
            if seed % 3:
                supports += [(wire, wire + 1) for wire in range(qubits - 1)]
            observable = sum(ng.Pauli(letter * len(wires), wires) for wires in supports)
            yield name, case._replace(observable=observable), letter, supports


def bits(threads):
    """The exact variance against that of drawn bits, in standard errors of the latter."""
    shots = 50_000
    ratios = []
    scores = []
    for _, case, letter, supports in cases(seeds=4):
        turned = case.circuit.copy()
        if letter == "X":
            for wire in range(turned.num_wires):
                turned.h(wire)
        signs = 1.0 - 2 * case._replace(circuit=turned).model().sample(case.weights, shots=shots, seed=0)
        values = sum(signs[:, wires].prod(axis=1) for wires in supports)
        squares = (values - values.mean()) ** 2
        variance = measurement_variance(case.model(threads=threads), case.weights)
        if variance < 1e-9 and not squares.any():  # a conserved quantity
            continue
        ratios.append(variance / squares.mean())
        scores.append((variance - squares.mean()) / (squares.std() / np.sqrt(shots)))
    print(
        f"{len(ratios)} exact variances over those of {shots:,} drawn shots: {min(ratios):.3f} to {max(ratios):.3f}. "
        f"In standard errors they differ by {np.std(scores):.2f}, at most {max(map(abs, scores)):.1f}."
    )


@contextlib.contextmanager
def no_other_method():
    """Rule out the exact variance, which would be taken at these sizes, and the methods that could step in."""
    with (
        mock.patch.object(ExactCostGuess, "__call__", return_value=ExactCost(np.inf, np.inf)),
        mock.patch.object(convergence, "_RIVALS", ()),
        mock.patch.object(moments, "_PATIENT_SECONDS", SEARCH_SECONDS),
    ):
        yield


def accuracy(threads, methods=("pauli:0.01", "trajectories:64", "mps:8:32", "mpo:16"), seeds=4):
    """Each method's variances against exact ones."""
    # On fewer qubits all the outcomes are listed, and on more the exact variance takes too long.
    known = [
        (f"{name} {number % seeds}", case, measurement_variance(case.model(), case.weights))
        for number, (name, case, _, _) in enumerate(cases(seeds))
        if 9 <= case.circuit.num_wires <= 14
    ]
    for method in methods:
        errors = {}
        refused = []
        for name, case, exact in known:
            model = case.model(method=method, threads=threads, memory=2**28)
            try:
                with no_other_method():
                    errors[name] = abs(measurement_variance(model, case.weights) - exact) / max(exact, 0.01)
            except ng.TooLargeError:
                refused.append(name)
        sizes = np.array(list(errors.values()))
        misses = {name: round(error, 2) for name, error in errors.items() if error > 0.1}
        print(
            f"{method}: {len(sizes)} variances are off by {np.median(sizes):.1%} in the median, "
            f"and {sizes.max():.1%} at most. Past 10%: {misses or 'none'}. Refused: {refused or 'none'}.",
            flush=True,
        )


JOBS = {
    job.__name__.replace("_", "-"): job
    for job in (qaoa, kolkata, kolkata_shift, heavy_hex, sampled_energy, bits, accuracy)
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    unknown = set(arguments.jobs) - set(JOBS)
    if unknown:
        parser.error(f"There is no job {', '.join(sorted(unknown))}. The jobs are {', '.join(JOBS)}.")
    warnings.simplefilter("ignore")
    warm_up()
    for name in arguments.jobs or JOBS:
        JOBS[name](arguments.threads)


if __name__ == "__main__":
    main()
