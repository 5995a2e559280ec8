"""Time each feature through each interface, on a small and a large job, beside the plain `ng.Model`.

    python benchmarks/interfaces.py [--features mps zne] [--interfaces model jax] [--threads 1] [--limit 10]

The first table has one value and gradient: a later call, and in brackets the first, with building and planning. The
second has whole trainings of a few steps. In both, the first column is the yardstick, and a cell that is several times
slower shows a gap. With `--threads 1` the times are those of the processor, which suits a busy machine.
Kernels are compiled, and each library is started, before the clock starts. Needs all extras.
"""

import argparse
import functools
import signal
import sys
import tempfile
import time
import warnings

import interfaces_workloads as workloads
import jax
import numpy as np
import pennylane as qml
import torch
from peers.harness import duration
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.neural_networks import EstimatorQNN

import noisegrad as ng
from noisegrad.engine import choose_method, warm_up
from noisegrad.jax import function
from noisegrad.qiskit import Estimator, EstimatorGradient, to_pub
from noisegrad.sklearn import QNNRegressor
from noisegrad.torch import QuantumLayer

STEPS = 5


class Unsupported(Exception):
    """The interface has no way to ask for the feature."""


class OverLimit(KeyboardInterrupt):
    """The cell's time is up. The engine's kernels stop for it as they do for Ctrl-C."""


def require(condition):
    if not condition:
        raise Unsupported


# Each of these takes a job, and returns a function that gives a value and its gradient.


def by_model(job, threads):
    model = job.model(threads)

    def call():
        values, pull = model.vjp(job.weights, job.inputs)
        return pull(np.ones_like(values))

    return call


def by_torch(job, threads):
    layer = QuantumLayer(job.model(threads), job.weights)
    inputs = None if job.inputs is None else torch.tensor(job.inputs)
    return lambda: layer(inputs).sum().backward()


def by_jax(job, threads):
    quantum = function(job.model(threads))
    step = jax.jit(jax.value_and_grad(lambda weights, inputs: quantum(weights, inputs).sum()))
    return lambda: jax.block_until_ready(step(job.weights, job.inputs))


def by_pennylane(job, threads):
    require(not job.sampling)
    node = qml.QNode(job.pennylane, qml.device("noisegrad.mixed", noise=job.noise, **job.settings))

    def cost(weights):
        if any(op.kind.is_snapshot for op in job.circuit.operations):
            return sum(map(qml.math.sum, qml.snapshots(node)(weights).values()))
        return sum(map(qml.math.sum, node(weights)))

    return lambda: qml.grad(cost)(qml.numpy.array(job.weights))


def by_qiskit(job, threads):
    """A network gives a whole Jacobian, so the sum of the outputs is made its one observable."""
    require(job.is_classifier and not job.sampling and np.isrealobj(job.inputs))
    circuit = ng.to_qiskit(job.circuit)
    terms = [("Z", [qubit], 1.0) for qubit in range(circuit.num_qubits)]
    observable = SparsePauliOp.from_sparse_list(terms, circuit.num_qubits)
    estimator = Estimator(job.noise, threads=threads, **job.settings)
    network = EstimatorQNN(
        circuit=circuit,
        observables=observable,
        input_params=[parameter for parameter in circuit.parameters if parameter.name.startswith("x")],
        weight_params=[parameter for parameter in circuit.parameters if parameter.name.startswith("w")],
        estimator=estimator,
        gradient=EstimatorGradient(estimator),
    )
    weights = job.weights.ravel()
    return lambda: (network.forward(job.inputs, weights), network.backward(job.inputs, weights))


def by_pub(job, threads):
    """An export for hardware, which simulates nothing."""
    require(job.is_on_device)
    return functools.partial(to_pub, job.model(threads), job.weights, job.inputs)


# Each of these takes a job's name and size, and trains for `STEPS` steps.


def training_options(job, threads):
    options = (
        job.settings
        | job.sampling
        | {"steps": STEPS, "threads": threads, "init": "normal", "init_scale": 0.4}
    )
    return {name: value for name, value in options.items() if value is not None}


def by_hand(feature, size, threads):
    call = by_model(workloads.job(feature, size), threads)
    for _ in range(STEPS):
        call()


def by_train(feature, size, threads):
    job = workloads.job(feature, size)
    task = workloads.task(job.circuit, feature, size)
    ng.train(task, job.noise, progress=False, **training_options(job, threads))


def by_fit(feature, size, threads):
    job = workloads.job(feature, size)
    require(job.is_classifier)
    labels = np.arange(len(job.inputs)) % 2
    options = training_options(job, threads)
    ng.fit(job.inputs, labels, job.noise, circuit=job.circuit, progress=False, **options)


def by_sklearn(feature, size, threads):
    job = workloads.job(feature, size)
    require(job.is_classifier)
    regressor = QNNRegressor(job.noise, circuit=job.circuit, **training_options(job, threads))
    regressor.fit(job.inputs, np.linspace(0, 1, len(job.inputs))).predict(job.inputs)


def by_study(feature, size, threads):
    """What `noisegrad run` does before its report. A noisy study also trains its baseline without noise."""
    job = workloads.job(feature, size)
    study = ng.Study(
        task={"kind": "custom", "function": workloads.task, "arguments": {"feature": feature, "size": size}},
        circuit={"function": lambda: job.circuit},
        train=training_options(job, threads) | {"seeds": 1},
        **({"noise": {"model": job.noise}} if job.noise else {}),
    )
    with tempfile.TemporaryDirectory() as folder:
        errors = study.run(folder, progress=False).failures["error"]
    if len(errors):
        raise ng.NoisegradError(errors.iloc[0])


CALLS = {
    "`ng.Model`": by_model,
    "PyTorch": by_torch,
    "JAX": by_jax,
    "PennyLane": by_pennylane,
    "`EstimatorQNN`": by_qiskit,
    "`to_pub`": by_pub,
}
TRAININGS = {
    "A loop on `ng.Model`": by_hand,
    "`ng.train`": by_train,
    "`ng.fit`": by_fit,
    "scikit-learn": by_sklearn,
    "A study": by_study,
}


def seconds(call, threads):
    clock = time.process_time if threads == 1 else time.perf_counter
    start = clock()
    call()
    return clock() - start


def call_cell(interface, feature, size, threads):
    prepared = functools.cache(functools.partial(interface, workloads.job(feature, size), threads))
    first = seconds(lambda: prepared()(), threads)
    later = [seconds(prepared(), threads)]
    while sum(later) < 0.1 and len(later) < 10:
        later.append(seconds(prepared(), threads))
    return f"{duration(min(later))} ({duration(first)})"


def training_cell(interface, feature, size, threads):
    workloads.job(feature, size)  # It is built before the clock starts.
    return duration(seconds(functools.partial(interface, feature, size, threads), threads))


def within_limit(cell, limit):
    """The text of a cell, or why it has no time."""
    signal.alarm(limit)
    try:
        return cell()
    except OverLimit:
        return f"over {limit} s"
    except Unsupported:
        return "–"
    except ng.NoisegradError as error:
        print(error, file=sys.stderr)
        return "refused"
    finally:
        signal.alarm(0)


def chosen(names, words):
    return [name for name in names if not words or any(word.lower() in name.lower() for word in words)]


def print_table(interfaces, cell, options):
    columns = chosen(interfaces, options.interfaces)
    if not columns:
        return
    for column in columns:  # The first use of a library is slow, whatever the job.
        cell(interfaces[column], "A device", 3, options.threads)
    print(f"\n| Feature | Size | {' | '.join(columns)} |\n|---|---|{'---|' * len(columns)}")
    for feature in chosen(workloads.FEATURES, options.features):
        _, unit, sizes = workloads.FEATURES[feature]
        for size in sizes:
            cells = [
                functools.partial(cell, interfaces[name], feature, size, options.threads) for name in columns
            ]
            texts = [within_limit(each, options.limit) for each in cells]
            print(f"| {feature} | {size} {unit} | {' | '.join(texts)} |", flush=True)


def interrupt(*_):
    raise OverLimit


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--features", nargs="+", help="only those whose name has one of these words")
    parser.add_argument("--interfaces", nargs="+", help="likewise")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--limit", type=int, default=10, help="seconds for each cell")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    signal.signal(signal.SIGALRM, interrupt)
    warm_up(choose_method(None, tolerance=0.1))
    print_table(CALLS, call_cell, options)
    print_table(TRAININGS, training_cell, options)


if __name__ == "__main__":
    main()
