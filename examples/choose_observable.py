"""Ask what to measure on 40 noisy qubits, then check the answer by training."""

import numpy as np

import noisegrad as ng

circuit = ng.ansatz.hardware_efficient(40, 2)
noise = ng.NoiseModel().add("phase_damping", 0.1, after="rotations")

advice = ng.advise(ng.StatePreparation(circuit), noise, steps=100)
print(advice, end="\n\n")

for name in ["z", "hermitian", advice.best]:
    final = ng.train(ng.StatePreparation(circuit, name), noise, seeds=8, steps=100).final
    print(f"{name:<10} cost {np.median(final['cost']):.3f}  fidelity {np.median(final['fidelity']):.3g}")
