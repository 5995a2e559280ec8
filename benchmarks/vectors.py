"""State vectors beside PennyLane's Lightning, and trajectories beside qsim.

    python benchmarks/vectors.py --qsim-python ENVIRONMENT/bin/python

Lightning comes with PennyLane. qsim needs `pip install qsimcirq==0.22.1`, in an environment of its own.
"""

import sys

import numpy as np
import pennylane as qml
from peers.harness import KEEP_MEMORY, duration, finish, launch, parser, speedup, timing
from peers.lightning import observable, operations
from vector_workloads import WORKLOADS

import noisegrad as ng
from noisegrad.engine import warm_up

STANDARD_ERROR = 0.01
COUNT = 128


def model_of(workload, **settings):
    if workload.name == "molecule":
        hamiltonian = observable(workload)

        @qml.qnode(qml.device("default.qubit", wires=workload.wires))
        def energy(weights):
            operations(workload, weights, ())
            return qml.expval(hamiltonian)

        circuit = ng.from_pennylane(energy, weights=workload.weights.shape)
        return ng.Model(circuit, ng.from_pennylane(hamiltonian), **settings)
    circuit = ng.Circuit(workload.wires)
    symbols = {"w": circuit.weights(len(workload.weights)), "x": circuit.inputs(workload.inputs.shape[1])}
    for name, wires, parameter in workload.operations:
        if isinstance(parameter, tuple):
            source, index = parameter
            values = [symbols[source][index]]
        else:
            values = [] if parameter is None else [parameter]
        if name.isupper():
            circuit.pauli_rotation(*values, name, wires)
        else:
            circuit.add(name, *values, *wires)
    return ng.Model(circuit, sum(c * ng.Pauli(word, wires) for c, word, wires in workload.terms), **settings)


def gradient(workload, **settings):
    model, inputs = model_of(workload, **settings), workload.inputs if workload.inputs.size else None

    def step():
        values, pull = model.vjp(workload.weights, inputs)
        return np.mean(values), pull(np.full(np.shape(values), 1 / np.size(values)))[0]

    return step


def noisy_gradient(workload):
    return gradient(workload, method=ng.Trajectories(COUNT))


def noisy_value(workload):
    model = model_of(workload, method=ng.Trajectories(COUNT))

    def step():
        return model(workload.weights), ()

    def facts():
        means = [model.using(ng.Trajectories(16, seed))(workload.weights) for seed in range(64)]
        return {"count": COUNT, "spread": 4 * float(np.std(means, ddof=1))}

    step.facts = facts
    return step


def to_standard_error(result):
    """The trajectories that the standard error needs, and their time."""
    needed = (result["spread"] / STANDARD_ERROR) ** 2
    return round(needed), result["median"] / result["count"] * needed


def noisy_rows(workload, options):
    value, both = (
        launch(sys.executable, f"vectors:noisy_{n}", workload, options) for n in ("value", "gradient")
    )
    peer = "–" if options.alone else launch(options.qsim_python, "peers.qsim:prepare", workload, options)
    results = [each if isinstance(each, str) else to_standard_error(each) for each in (value, peer)]
    cells = [
        each if isinstance(each, str) else f"{duration(each[1])}, {each[0]} trajectories" for each in results
    ]
    ratio = "–" if str in map(type, results) else f"{results[1][1] / results[0][1]:.1f}×"
    cost = "–" if str in (type(value), type(both)) else f"{both['median'] / value['median']:.1f} values' time"
    return [
        [f"{workload.name}: the value to ±{STANDARD_ERROR}, beside qsim", *cells, ratio],
        [f"{workload.name}: {COUNT} trajectories", timing(both), "–", cost],
    ]


def main():
    options = parser(__doc__, "workloads", list(WORKLOADS))
    options.add_argument("--qsim-python", default=sys.executable, help="has qsimcirq installed")
    options = options.parse_args()
    warm_up(wires=20)
    rows = []
    for workload in (WORKLOADS[name](name) for name in options.names):
        if workload.name.startswith("traj"):
            rows += noisy_rows(workload, options)
            continue
        ours = launch(sys.executable, "vectors:gradient", workload, options)
        peer = (
            "–"
            if options.alone
            else launch(options.peer_python, "peers.lightning:prepare", workload, options, KEEP_MEMORY)
        )
        rows.append([workload.name, timing(ours), timing(peer), speedup(ours, peer)])
    finish(["Workload", "noisegrad", "Lightning", "Speed-up"], rows)


if __name__ == "__main__":
    main()
