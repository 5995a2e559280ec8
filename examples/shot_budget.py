"""Which gradient and which mitigation get nearest to a ground state for the same number of shots?"""

import pandas as pd

import noisegrad as ng

ising = -sum(ng.Z(i) @ ng.Z(i + 1) for i in range(2)) - sum(ng.X(i) for i in range(3))
task = ng.GroundState(ng.ansatz.hardware_efficient(3, 2), ising)
noise = ng.NoiseModel().add("depolarizing", 0.01, after="gates").add("readout", (0.02, 0.06))

tables = []
for gradient, steps, rate in [("parameter-shift", 50, 0.1), ("spsa", 600, 0.03)]:
    for mitigation in ["none", "readout", "zne+readout"]:
        options = {"gradient": gradient, "mitigation": mitigation}
        training = ng.train(task, noise, seeds=10, shots=700, steps=steps, learning_rate=rate, **options)
        tables.append(training.summary().assign(**options))

print(
    f"Exact energy: {task.exact_energy:.3f}. `cost` is what would be measured; `energy` is the state's own."
)
print(
    pd.concat(tables).groupby(["gradient", "mitigation"])[["total_shots", "cost", "energy"]].median().round(3)
)
