"""The bias of trajectories and the coverage of their errors, against the exact engine.

    python benchmarks/trajectory_accuracy.py

Each sample of a batch has its own random numbers, so a batch of equal samples repeats an experiment.
"""

import argparse

import numpy as np

import noisegrad as ng


def layers(rng, wires, depth, noise, spread=np.pi, link="cnot"):
    """Rotations, of which the first round takes the inputs, and a chain of links. `noise` follows each layer."""
    circuit = ng.Circuit(wires)
    for wire, x in enumerate(circuit.inputs(wires)):
        circuit.ry(x, wire)
    for _ in range(depth):
        for wire in range(wires):
            circuit.rot(*rng.uniform(-spread, spread, 3), wire)
        for wire in range(wires - 1 if link else 0):
            circuit.add(link, wire, wire + 1)
        noise(circuit)
    return circuit, rng.uniform(-spread, spread, wires)


def everywhere(name, *strengths):
    return lambda circuit: [circuit.add(name, *strengths, wire) for wire in range(circuit.num_wires)]


def echo(rng, sites):
    """Dephasing between two halves of an interferometer. The values are skewed, and few pairs often agree."""
    circuit = ng.Circuit(1)
    circuit.h(0).rz(circuit.inputs(1)[0], 0)
    for _ in range(sites):
        circuit.phase_flip(rng.uniform(0.005, 0.02), 0)
    return circuit.h(0), np.zeros(1)


def kraus(rng):
    def add(circuit):
        stack = np.linalg.qr(rng.normal(size=(12, 4, 2)) @ [1, 1j])[0].reshape(3, 4, 4)
        circuit.kraus(stack, rng.permutation(circuit.num_wires)[:2])

    return add


def device(circuit):
    everywhere("thermal_relaxation", 0.02, 100, 80, 1)(circuit)
    for wire in range(circuit.num_wires - 1):
        circuit.two_qubit_depolarizing(0.01, wire, wire + 1)


def repetition_code(rng):
    """A majority vote on three wires, which fails in few trajectories."""
    circuit = ng.Circuit(3)
    circuit.ry(circuit.inputs(1)[0], 0).cnot(0, 1).cnot(0, 2)
    everywhere("bit_flip", rng.uniform(0.01, 0.1))(circuit)
    return circuit.cnot(0, 1).cnot(0, 2).toffoli(1, 2, 0), np.zeros(1)


def rare_global_jumps(rng):
    """One jump moves all the terms of a sum at once, and most samples have none."""
    return layers(rng, 8, 3, lambda circuit: circuit.global_depolarizing(0.003, range(8)), 0.1, "cz")


FAMILIES = {
    "rare: depolarizing 1e-5": lambda rng: layers(rng, 4, 4, everywhere("depolarizing", 1e-5)),
    "weak: depolarizing 0.002": lambda rng: layers(rng, 4, 6, everywhere("depolarizing", 0.002)),
    "weak, small angles": lambda rng: layers(rng, 4, 6, everywhere("depolarizing", 0.005), 0.1),
    "strong: depolarizing 0.1": lambda rng: layers(rng, 4, 4, everywhere("depolarizing", 0.1)),
    "strong, no links": lambda rng: layers(rng, 6, 3, everywhere("depolarizing", 0.2), 0.1, None),
    "damping 0.02, no links": lambda rng: layers(
        rng, 5, 12, everywhere("amplitude_damping", 0.02), link=None
    ),
    "damping 0.03, 100 layers": lambda rng: layers(rng, 3, 100, everywhere("amplitude_damping", 0.03)),
    "damping 0.5": lambda rng: layers(rng, 4, 3, everywhere("amplitude_damping", 0.5)),
    "resets, small angles": lambda rng: layers(rng, 4, 3, lambda circuit: circuit.reset(1), 0.2),
    "random Kraus sets": lambda rng: layers(rng, 4, 3, kraus(rng)),
    "relaxation, two-qubit errors": lambda rng: layers(rng, 4, 4, device),
    "global depolarizing 0.01": lambda rng: layers(
        rng, 5, 3, lambda c: c.global_depolarizing(0.01, range(5))
    ),
    "echo, 2 sites": lambda rng: echo(rng, 2),
    "echo, 20 sites": lambda rng: echo(rng, 20),
    "rare global jumps": rare_global_jumps,
    "repetition code": repetition_code,
}


def measure(circuit, x, count, repeats, seed):
    """For each output its coverage and how many times too wide its error is, and the biases in standard errors."""
    wires = range(circuit.num_wires)
    model = ng.Model(circuit, [ng.Z(0), sum(map(ng.Z, wires)), ng.X(wires[-1]), ng.Zeros(wires)])
    truth, pull = model.vjp(None, x)
    true_gradient = pull(np.ones(4))[1]
    batch = np.tile(x, (repeats, 1))
    model = model.using(ng.Trajectories(count, seed))
    values, errors = model.estimate(None, batch)
    misses = values - truth
    coverage = (abs(misses) <= errors + 1e-13).mean(axis=0)
    spread = np.quantile(abs(misses), 0.95, axis=0)
    width = np.median(errors, axis=0)[spread > 1e-12] / spread[spread > 1e-12]
    gradient_bias = np.empty(0)
    if count == 4:  # a bias would be largest at the smallest count
        gradients = model.vjp(None, batch)[1](np.ones(values.shape))[1]
        gradient_bias = in_standard_errors(gradients - true_gradient)
    return coverage, width, in_standard_errors(misses), gradient_bias


def in_standard_errors(misses):
    """The mean of each column, over its standard error."""
    return misses.mean(axis=0) / (misses.std(axis=0) / len(misses) ** 0.5 + 1e-12)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--counts", type=int, nargs="+", default=[4, 16, 64, 256])
    parser.add_argument("--circuits", type=int, default=3, help="of each family")
    parser.add_argument("--repeats", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Noise | " + " | ".join(f"{count} trajectories" for count in options.counts) + " |")
    print("|---" * (1 + len(options.counts)) + "|")
    values, gradients = [], []
    for number, (name, family) in enumerate(FAMILIES.items()):
        rng = np.random.default_rng([options.seed, number])
        cases, cells = [family(rng) for _ in range(options.circuits)], []
        for count in options.counts:
            results = [measure(*case, count, options.repeats, int(rng.integers(2**32))) for case in cases]
            covered, widths, *biases = map(np.concatenate, zip(*results))
            cells.append(f"{covered.mean():.1%} ({covered.min():.0%}), {np.median(widths):.1f}×")
            values, gradients = [*values, *biases[0]], [*gradients, *biases[1]]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(
        "\nCoverage (that of the worst output), and the median error over the distance that 95% stay within."
    )
    for name, biases in (("values", values), ("gradients at 4 trajectories", gradients)):
        rms, largest = np.sqrt(np.mean(np.square(biases))), np.max(np.abs(biases))
        print(
            f"Bias of {len(biases)} {name}, in standard errors: root mean square {rms:.2f}, largest {largest:.1f}."
        )


if __name__ == "__main__":
    main()
