"""Time every feature through its interface at a small size, the usual size and ten times that.

python benchmarks/features.py [WORD]      only the features whose name has that word
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pennylane as qml
import torch
from peers.harness import duration
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit_machine_learning.neural_networks import EstimatorQNN
from sklearn.datasets import make_classification

import noisegrad as ng
from noisegrad.jax import function
from noisegrad.qiskit import Estimator, EstimatorGradient
from noisegrad.sklearn import QNNClassifier
from noisegrad.torch import QuantumLayer

NOISE = ng.NoiseModel().add("amplitude_damping", 0.03, after="gates").add("readout", 0.02)
FOLDER = tempfile.TemporaryDirectory()
FEATURES = {}
rng = np.random.default_rng(0)


def feature(name, unit, sizes):
    """Register `prepare(size)`, which returns the call to time."""
    return lambda prepare: FEATURES.setdefault((name, unit, sizes), prepare)


def classifier(rows):
    circuit = ng.encoding.iqp(5) + ng.ansatz.strongly_entangling(5, 3)
    model = ng.Model(circuit, [ng.Z(0), ng.Z(2)], NOISE)
    return model, rng.normal(size=model.weight_shape), rng.normal(size=(rows, 5))


def chain(qubits):
    return ng.StatePreparation(ng.ansatz.rot_chain(qubits, 2), "local")


def table(rows):
    features, labels = make_classification(rows, 7, n_informative=4, n_classes=3, random_state=0)
    return pd.DataFrame(features).add_prefix("feature ").assign(label=labels)


def command(*arguments):
    line = [sys.executable, "-m", "noisegrad.cli", *map(str, arguments)]
    subprocess.run(line, cwd=FOLDER.name, check=True, capture_output=True)


def written(name, text):
    Path(FOLDER.name, name).write_text(text, encoding="utf-8")
    return name


@feature("`Model.vjp` and pull", "samples", (8, 100, 1000))
def gradient(rows):
    model, weights, inputs = classifier(rows)
    return lambda: model.vjp(weights, inputs)[1](np.ones((rows, 2)))


@feature("`QuantumLayer`, forward and back", "samples", (8, 100, 1000))
def layer(rows):
    model, _, inputs = classifier(rows)
    quantum = QuantumLayer(model)
    return lambda: quantum(torch.tensor(inputs)).sum().backward()


@feature("`jax.function`, jitted gradient", "samples", (8, 100, 1000))
def jitted(rows):
    model, weights, inputs = classifier(rows)
    step = jax.jit(jax.grad(lambda w: function(model)(w, inputs).sum()))
    return lambda: step(weights).block_until_ready()


@feature("PennyLane QNode gradient", "samples", (8, 100, 1000))
def qnode(rows):
    model, weights, inputs = classifier(rows)
    node = qml.QNode(ng.to_pennylane(model), qml.device("noisegrad.mixed"))
    step = qml.grad(lambda w: qml.math.sum(qml.math.stack(node(w, inputs))))
    return lambda: step(qml.numpy.array(weights))


@feature("Qiskit `EstimatorQNN` backward", "samples", (8, 100, 1000))
def estimator(rows):
    encoding, ansatz, backend = zz_feature_map(4), efficient_su2(4, reps=2), Estimator(NOISE)
    network = EstimatorQNN(
        circuit=encoding.compose(ansatz),
        input_params=encoding.parameters,
        weight_params=ansatz.parameters,
        estimator=backend,
        gradient=EstimatorGradient(backend),
    )
    return lambda: network.backward(rng.normal(size=(rows, 4)), np.ones(ansatz.num_parameters))


@feature("`Model.sample`, 1,000 shots", "qubits", (4, 30, 300))
def sample(qubits):
    model = chain(qubits).model(NOISE)
    return lambda: model.sample(np.ones(model.weight_shape), shots=1000)


@feature("`ng.train`, 10 seeds × 50 steps", "qubits", (4, 30, 300))
def train(qubits):
    return lambda: ng.train(chain(qubits), NOISE, seeds=10)


@feature("`ng.train` on shots, 5 qubits", "seeds", (1, 10, 100))
def train_on_shots(seeds):
    return lambda: ng.train(chain(5), NOISE, seeds=seeds, shots=500, mitigation="readout")


@feature("`ng.landscape`", "qubits", (4, 30, 300))
def landscape(qubits):
    return lambda: ng.landscape(ng.StatePreparation(ng.ansatz.hardware_efficient(qubits, 2)), NOISE)


@feature("`ng.gradient_variance`", "qubits", (4, 30, 300))
def variance(qubits):
    return lambda: ng.gradient_variance(
        ng.StatePreparation(ng.ansatz.hardware_efficient(qubits, 2)).model(NOISE)
    )


@feature("`ng.advise`, full text", "qubits", (4, 30, 300))
def advise(qubits):
    return lambda: str(ng.advise(ng.StatePreparation(ng.ansatz.hardware_efficient(qubits, 2)), NOISE))


@feature("`QNNClassifier.fit`", "rows", (100, 2000, 20_000))
def fit(rows):
    data = table(rows)
    return lambda: QNNClassifier(noise=NOISE).fit(data.drop(columns="label"), data.label)


@feature("`noisegrad train`", "rows", (100, 2000, 20_000))
def train_command(rows):
    file = written("train.csv", table(rows).to_csv(index=False))
    return lambda: command(
        "train", file, "--target", "label", "--noise", "depolarizing:0.02", "--out", "model"
    )


@feature("`noisegrad predict`", "rows", (100, 10_000, 100_000))
def predict_command(rows):
    ng.fit(table(100), "label", noise=NOISE).save(Path(FOLDER.name, "saved"))
    file = written("new.csv", table(rows).to_csv(index=False))
    return lambda: command("predict", "saved", file)


@feature("`noisegrad run`, report included", "runs", (20, 500, 5000))
def run_command(runs):
    text = "[circuit]\nansatz = 'qcnn'\nqubits = 6\n[noise]\nchannel = 'bit_flip'\nstrength = [0.01, 0.05, 0.1]\n"
    file = written("study.toml", f"{text}[train]\nseeds = {runs // 4}")
    return lambda: command("run", file, "--out", tempfile.mkdtemp(dir=FOLDER.name))


@feature("`noisegrad --help`", "", (1,))
def help_command(_):
    return lambda: command("--help")


def seconds(call):
    """The best of a few calls, or a single one if it is slow."""
    times = []
    while (sum(times) < 1 and len(times) < 20) or (len(times) == 1 and times[0] < 3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def main(word=""):
    print("| Feature | Sizes | Small | Usual | Ten times |\n|---|---|---|---|---|")
    for (name, unit, sizes), prepare in FEATURES.items():
        if word in name:
            cells = [duration(seconds(prepare(size))) for size in sizes]
            label = f"{' / '.join(f'{size:,}' for size in sizes)} {unit}" if unit else ""
            print(f"| {name} | {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
