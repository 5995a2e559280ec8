"""Do restarts or annealing free 100 qubits from the local minima of amplitude damping?"""

import pandas as pd

import noisegrad as ng

TARGETS = {"zeros": "zeros", "0101…": "01" * 50, "random": "random"}
REMEDIES = {"none": {}, "restarts": {"restart_every": 40}, "annealing": {"anneal": 0.5}}

tables = []
for name, target in TARGETS.items():
    task = ng.StatePreparation(ng.ansatz.hardware_efficient(100, 2), "local", target)
    for remedy, options in REMEDIES.items():
        training = ng.train(
            task, "amplitude_damping", strengths=[0.1, 0.3], seeds=4, steps=800, record_every=800, **options
        )
        tables.append(training.summary().assign(target=name, remedy=remedy))

print("Median log-fidelity")
print(
    pd.concat(tables)
    .pivot_table("log_fidelity", ["target", "strength"], "remedy", "median", sort=False)
    .round(2)
)
