"""Time `ng.gradient_variance`, planning included, and check it against a closed form.

python benchmarks/variance.py
"""

import itertools
import math
import time

import noisegrad as ng


def timed(qubits, observable, channel):
    task = ng.StatePreparation(ng.ansatz.hardware_efficient(qubits, 2), observable)
    model = task.model(ng.NoiseModel().add(channel, 0.1, after="rotations"))
    start = time.perf_counter()
    found = ng.gradient_variance(model, method="exact")
    return time.perf_counter() - start, found.log10_gradient_variance


def relative_error(qubits, damping=0.3):
    """One RX and amplitude damping on each qubit, with the cost 1 − P(0…0)."""
    task = ng.StatePreparation(ng.ansatz.layered(qubits, 1, "rx"), "z")
    model = task.model(ng.NoiseModel().add("amplitude_damping", damping, after="rotations"))
    factor = ((1 + damping) ** 2 + (1 - damping) ** 2 / 2) / 4
    expected = math.log((1 - damping) ** 2 / 8) + (qubits - 1) * math.log(factor)
    return abs(ng.gradient_variance(model).log_variance - expected).max()


def main():
    timed(4, "local", "amplitude_damping")  # loads the kernels
    print(
        "NRQNN circuit, 2 layers, strength 0.1\nqubits  observable  channel            seconds  log10 variance"
    )
    for qubits, observable, channel in itertools.product(
        (10, 100, 1000), ("z", "hermitian", "local"), ("phase_damping", "amplitude_damping")
    ):
        seconds, power = timed(qubits, observable, channel)
        print(f"{qubits:>6}  {observable:<10}  {channel:<17}  {seconds:7.2f}  {power:14.2f}", flush=True)
    for qubits in (100, 1000):
        print(f"Relative error against the closed form at {qubits} qubits: {relative_error(qubits):.1e}")


if __name__ == "__main__":
    main()
