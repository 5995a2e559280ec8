"""How well a fitted network does, as the plain data that is saved with it and shown in its report."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from noisegrad.circuit import NoiseModel, average_infidelity, sources
from noisegrad.circuit.noise import DeviceNoise
from noisegrad.engine import Method, weakest
from noisegrad.learn.data.datasets import Dataset
from noisegrad.learn.description import describe
from noisegrad.learn.fitting.ablation import without_circuit
from noisegrad.learn.fitting.notes import data_notes
from noisegrad.learn.fitting.prediction import Prediction
from noisegrad.learn.fitting.summary import FitSummary, FoldScores
from noisegrad.learn.tasks import heads
from noisegrad.learn.tasks.classification import Classification
from noisegrad.learn.tasks.network import HybridNetwork
from noisegrad.learn.tasks.supervised import BASELINE_ROWS, Supervised
from noisegrad.learn.training.approximation import ApproximateRun
from noisegrad.learn.training.record import Training
from noisegrad.measure import NORMAL_NOTE, Placed

BASELINE = "support-vector machine with a Gaussian kernel and untuned settings"
#: A score that is this close to chance is at chance, whatever the method's error.
_SMALL_ERROR = 0.05


class TrainedNetwork(NamedTuple):
    """Runs that trained together, as at their final metrics: the trained arrays, and the layer that predicts."""

    network: HybridNetwork
    arrays: dict[str, np.ndarray]
    after: heads.Affine


class _HeldOutRows(NamedTuple):
    """The rows behind the headline metric. The error of a class is 1 if the simulation's could change it."""

    truth: np.ndarray
    predicted: np.ndarray
    errors: np.ndarray


def trained_network(training: Training, indices: Sequence[int]) -> TrainedNetwork:
    """Rebuild the runs with these indices, which must have trained in lockstep."""
    task = training.task
    assert isinstance(task, Supervised)
    noise = training.runs[indices[0]].noise
    seeds = [training.runs[index].seed for index in indices]
    method = _final_method(training, indices[0])
    if method is None:
        network = task.under(noise, seeds, training.settings)
    else:
        # The final metrics had a tighter method than the user's, and the run's own random numbers.
        settings = dataclasses.replace(training.settings, method=method, tolerance=None)
        batch = ApproximateRun(
            [Placed(task.measured(noise), task.circuit, noise)], seeds, {}, **settings.engine
        )
        network = task.objective(batch, settings)
    assert isinstance(network, HybridNetwork)
    arrays = network.unpack(training.parameters[indices])
    network.batch.begin("metrics", training.settings.steps)
    return TrainedNetwork(network, arrays, network.after(arrays))


def _final_method(training: Training, index: int) -> Method | None:
    """The method that gave a run's final metrics. It is None without approximation, or if a tolerance took several."""
    if not training.settings.approximate:
        return None
    methods = training.final_methods[index]
    return methods[0] if len(methods) == 1 else None


def summarise(training: Training, dataset: Dataset, options: Mapping[str, object]) -> FitSummary:
    """Several runs are the folds of one cross-validation: their scores are averaged and their rows pooled.

    "columns" and "shots_needed" are left empty, since they describe the predictor that is kept.
    """
    task = training.task
    assert isinstance(task, Supervised)
    seed, noise, test_noise = training.runs[0]
    holds_out = task.judged != "train"
    baselines = [task.baseline(run.seed) if holds_out else {} for run in training.runs]
    held_out = _HeldOutRows(*map(np.concatenate, zip(*_held_out_rows(training, task))))
    final = {name: float(values.mean()) for name, values in training.final.items()}
    device = noise.place(task.circuit).summary() if isinstance(noise, DeviceNoise) else {}
    description = describe(task, noise or NoiseModel(), test_noise, device)

    classes = None
    chance = 0.0
    if isinstance(task, Classification):
        classes = [str(label) for label in task.classes.tolist()]
        chance = float(np.unique(held_out.truth, return_counts=True)[1].max() / len(held_out.truth))
    normal_notes = [note for note in training.notes if note == NORMAL_NOTE]
    summary = FitSummary(
        kind="regress" if classes is None else "classify",
        target=dataset.target,
        features=dataset.columns,
        columns={},
        classes=classes,
        rows={name: len(rows) for name, rows in task.split(seed).items()},
        split=None,
        split_note=task.split_note,
        metric=task.metric,
        steps=training.steps.tolist(),
        curves={name: curve.mean(axis=0).tolist() for name, curve in training.curves.items()},
        final=final,
        baseline=_mean_baseline(task, baselines),
        without_circuit=without_circuit(training) if holds_out else {},
        chance=chance,
        method=", ".join(dict.fromkeys(training.labels.get("method", []))) or None,
        evidence=_weakest_evidence(training),
        held_out={"truth": held_out.truth.tolist(), "predicted": held_out.predicted.tolist()},
        held_out_errors=held_out.errors.tolist() if training.settings.approximate else None,
        folds=_fold_scores(training, baselines) if task.folds else None,
        shots_needed=None,
        prediction_shots=task.shots_per_prediction(training.settings),
        noise="; ".join(description.noise),
        test_noise="; ".join(description.test_noise) or None,
        infidelity=_infidelities(noise),
        drawing=description.drawing,
        qubits=description.qubits or task.circuit.num_wires,
        parameters=training.parameters.shape[1],
        cost=description.observable,
        device=description.device or None,
        notes=[*data_notes(dataset), *_score_notes(task, seed, final, chance), *normal_notes],
        settings={**options, **training.settings.plain()},
        versions={name: importlib.metadata.version(name) for name in ("noisegrad", "numpy", "numba")},
    )
    if holds_out:
        summary["split"] = "random" if task.timeline is None else "time"
    return summary


def _weakest_evidence(training: Training) -> str | None:
    """That of any score in the summary: untrained, final or under the test noise."""
    if not training.settings.approximate:
        return None
    labels = training.labels
    untrained = training.curve_labels["evidence"][:, 0]
    return weakest([*untrained, *labels["evidence"], *labels.get("transfer_evidence", [])])


def _mean_baseline(task: Supervised, baselines: list[dict[str, float]]) -> dict[str, Any]:
    """The baseline's scores, under the names that the network's have."""
    means: dict[str, Any] = {"name": BASELINE}
    for name in baselines[0]:
        means[task.metrics[name].at("").name] = float(np.mean([scores[name] for scores in baselines]))
    return means


def _fold_scores(training: Training, baselines: list[dict[str, float]]) -> FoldScores:
    headline = training.task.headline
    return FoldScores(
        network=training.final[headline.name].tolist(),
        baseline=[scores[headline.at("baseline").name] for scores in baselines],
    )


def _infidelities(noise: NoiseModel | None) -> list[list[Any]]:
    """Each rule whose strength is a number, with its average gate infidelity."""
    rules = [] if noise is None else [rule for rule in noise.rules if not sources(rule.parameters)]
    return [[str(rule), average_infidelity(rule.kind, rule.parameters)] for rule in rules]


def _score_notes(task: Supervised, seed: int, final: dict[str, float], chance: float) -> list[str]:
    notes = []
    if task.judged != "train" and len(task.split(seed)["train"]) > BASELINE_ROWS:
        notes.append(f"The classical baseline trained on {BASELINE_ROWS:,} of the training rows.")
    lead_over_chance = abs(final[task.metric] - chance)
    if final.get(task.headline.error_name, 0) > max(lead_over_chance, _SMALL_ERROR):
        notes.append(
            "The error of the simulation is too large to tell the network from chance. It takes a tighter "
            "method or tolerance, or fewer layers, to judge it."
        )
    return notes


def _held_out_rows(training: Training, task: Supervised) -> Iterator[_HeldOutRows]:
    """The rows of each run in turn."""

    def lockstep_group(index: int) -> object:
        return index if training.settings.approximate else task.variant(training.runs[index].seed)

    for _, indices in itertools.groupby(range(len(training.runs)), lockstep_group):
        network, arrays, after = trained_network(training, list(indices))
        measured, measured_errors = network.read(arrays)
        if measured_errors is None:
            measured_errors = np.zeros_like(measured)
        rows = network.parts[task.judged]
        all_scores = after(measured)[:, rows]
        all_errors = after.worst_error(measured_errors)[:, rows]
        for seed, scores, errors in zip(network.batch.seeds.all, all_scores, all_errors):
            targets = task.targets[task.split(seed)[task.judged]]
            if isinstance(task, Classification):
                names = task.classes.astype(str)
                prediction = Prediction(scores, errors, names.tolist())
                yield _HeldOutRows(
                    names[heads.chosen_class(targets)], prediction.values, 1 - prediction.settled
                )
            else:
                centre, half_range = task.target_scale(seed)
                yield _HeldOutRows(
                    targets[:, 0], centre + half_range * scores[:, 0], half_range * errors[:, 0]
                )
