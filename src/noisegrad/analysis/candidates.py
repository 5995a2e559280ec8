"""The observables that a task could be trained on, each with its signal at random weights."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from noisegrad.analysis.common import random_gradients, random_weights, sibling
from noisegrad.analysis.faithfulness import Verdict, judge
from noisegrad.analysis.shots import measurement_variance
from noisegrad.circuit import Observable, Probabilities, Z
from noisegrad.engine import Model
from noisegrad.errors import NoisegradError, TooLargeError
from noisegrad.learn import OBSERVABLES, StatePreparation
from noisegrad.learn.preprocessing import fit_scaler
from noisegrad.learn.supervised import _LEARNED_WIRES, Supervised

DRAWS = 64
PREDICTION_SHOTS = 10_000
_ROWS = 100
_ROUNDING = 1e-14


class Candidate(NamedTuple):
    """An observable, judged by medians over random weights.

    Attributes:
        signal: The root mean square of the gradient, over the weights that affect the cost. For a task with
            data, how far the labels move the reading.
        shots: The shots per evaluation at which shot noise is as large as that signal.
        trainable: Whether the signal suffices for the shots and steps that were given.
        faithful: Whether a low cost implies that the task is solved; None if that is undecided.
        gap: For a faithful cost of a state, 1 − fidelity ≤ (cost − the target's cost) / gap.
        tightness: That gap as a share of the cost's range: 1 for the fidelity itself.
    """

    name: str
    formula: str
    signal: float
    shots: float
    trainable: bool
    faithful: bool | None
    gap: float
    tightness: float
    reason: str


class Budget(NamedTuple):
    """Shots per evaluation (None for exact values), and steps."""

    shots: int | None
    steps: int

    def suffices(self, signal: float, shots: float, tightness: float = 0.0) -> bool:
        """Whether Adam makes headway. The constants were fitted on seed 0 of benchmarks/advice.py.

        On exact values it stalls once the gradient is far below its ε of 1e-8. With shots it averages over
        the steps; a cost near the fidelity itself needs a margin to do better than a looser one.
        """
        if self.shots is None or math.isnan(shots):
            return signal * self.steps > 4e-8
        return shots * max(0.5, tightness / 0.15) <= self.shots * self.steps

    def merit(self, candidate: Candidate) -> tuple:
        """A key to sort by: faithful costs first and, of those with signal to spare, the tightest.

        A tight cost has fewer false minima, and under noise its minimum is nearer the best fidelity.
        """
        ample = self.suffices(candidate.signal, candidate.shots, candidate.tightness)
        per_shot = math.inf if math.isnan(candidate.shots) else candidate.shots
        faith = [True, None, False].index(candidate.faithful)
        return (
            faith,
            not ample,
            math.isnan(candidate.signal),
            -round(candidate.tightness * ample, 9),
            per_shot,
        )


def of_cost(name: str, formula: str, model: Model, verdict: Verdict, budget: Budget, seed: int) -> Candidate:
    """Every candidate sees the same random weights, so that comparisons are paired."""
    rng = np.random.default_rng(seed)
    weights, gradients = random_gradients(model, DRAWS, rng)
    sizes = abs(gradients).max(axis=0)
    felt = gradients[:, sizes > _ROUNDING * sizes.max()]
    signals = np.hypot.reduce(felt, axis=1, initial=0) / math.sqrt(max(felt.shape[1], 1))
    try:
        shots = _median_shots(np.sqrt(measurement_variance(model, weights, seed=rng) / 2), signals)
    except TooLargeError:
        shots = math.nan
    signal = float(np.median(signals))
    return Candidate(name, formula, signal, shots, budget.suffices(signal, shots), *verdict)


def _median_shots(deviations: np.ndarray, signals: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return max(1.0, float(np.median(np.where(signals > 0, (deviations / signals) ** 2, np.inf))))


def for_state(task: StatePreparation, base: Model, extra: Any, budget: Budget, seed: int) -> list[Candidate]:
    """The named costs, the task's own and the `extra` ones. `base` is the task's model under the noise."""
    qubits = task.circuit.num_wires
    named = [name for name in OBSERVABLES if not (name[0].isdigit() and int(name[0]) >= qubits)]
    wanted: dict[str, Any] = {name: name for name in named} | _by_name(extra)
    if not any(given is task.observable for given in wanted.values()):
        wanted[task.observable if isinstance(task.observable, str) else "yours"] = task.observable
    found = []
    for name, given in wanted.items():
        plain = StatePreparation(task.circuit, given)
        verdict = judge(plain.cost, qubits)
        model = sibling(base, base.circuit, task.in_frame(plain.cost))
        if model.plan.program is None:
            reason = f"simulating it keeps {model.plan.live_qubits} qubits live, which is too many"
            found.append(Candidate(name, plain.formula, math.nan, math.nan, False, *verdict[:3], reason))
        else:
            found.append(of_cost(name, plain.formula, model, verdict, budget, seed))
    return found


def _by_name(extra: Any) -> dict[str, Any]:
    if isinstance(extra, Mapping):
        return {str(name): given for name, given in extra.items()}
    if isinstance(extra, str | Observable):
        extra = [extra]
    if not isinstance(extra, Iterable | None):
        raise NoisegradError(f"observables must be a list or dict of names and Observables, not {extra!r}.")
    return {
        given if isinstance(given, str) else f"yours-{i}": given for i, given in enumerate(extra or (), 1)
    }


def data_sample(task: Supervised, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The inputs and targets of some training rows. Scaling stands in for an untrained layer before."""
    rows = np.random.default_rng(seed).permutation(task.split(seed)["train"])
    features = task.features[rows]
    scaler = (
        fit_scaler(features, "angle", task.circuit.num_inputs) if task.layer_before else task.scaler(seed)
    )
    return scaler(features[:_ROWS]), task.targets[rows[:_ROWS]]


def for_data(task: Supervised, base: Model, budget: Budget, seed: int) -> list[Candidate]:
    """Reading ⟨Z⟩ against a learned weighting of outcomes, by how far the labels move each per shot."""
    inputs, targets = data_sample(task, seed)
    weights = random_weights(base, DRAWS, np.random.default_rng(seed))
    centred, qubits = targets - targets.mean(axis=0), task.circuit.num_wires
    explain = centred @ np.linalg.pinv(centred)
    scored = range(qubits if task.layer_after else min(targets.shape[1], qubits))
    readings: dict[str, tuple[str, list[Any]]] = {
        "z": ("⟨Z⟩ of a qubit for each score", [Z(wire) for wire in scored]),
        "learned": (
            "a trained basis, and a trained weight for each outcome",
            [Probabilities(range(min(qubits, _LEARNED_WIRES)))],
        ),
    }
    found = []
    for name, (formula, outputs) in readings.items():
        values = sibling(base, base.circuit, outputs).lockstep(weights, inputs)
        level = values.mean(axis=1, keepdims=True)
        moved = ((explain @ (values - level)) ** 2).mean(axis=1)
        moved[moved < _ROUNDING**2] = 0
        one_shot = np.maximum(1 - level**2 if name == "z" else level, _ROUNDING)[:, 0]
        shots = _median_shots(np.ones(DRAWS), np.sqrt((moved / one_shot).sum(axis=1)))
        signal = float(np.median(np.sqrt(moved.sum(axis=1))))
        enough = shots <= (task.prediction_shots or budget.shots or PREDICTION_SHOTS)
        found.append(
            Candidate(name, formula, signal, shots, enough, True, 0.0, 0.0, "its loss is on the labels")
        )
    return found
