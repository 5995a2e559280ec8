"""What goes into a training call, and what comes out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from noisegrad._util.notebook import Shown
from noisegrad.circuit import NoiseModel
from noisegrad.engine import Method
from noisegrad.errors import TooLargeError
from noisegrad.learn.options import Settings
from noisegrad.learn.tasks.task import Task

if TYPE_CHECKING:
    import pandas as pd

#: A longer sweep is described by its first and last noise.
_MOST_NOISES_SHOWN = 3


class Run(NamedTuple):
    """One training run. With a `test_noise`, the trained circuit is also scored under that noise."""

    seed: int
    noise: NoiseModel | None = None
    test_noise: NoiseModel | None = None


@dataclass(frozen=True, repr=False)
class Training(Shown):
    """The outcome of many runs. Every array has one row per run.

    Attributes:
        task: What was trained.
        runs: The seed, noise and test noise of each run.
        settings: How it was trained.
        parameters: Shaped (runs, parameters): the circuit's weights, flat, then those of any learned basis and
            classical layers.
        curves: Each metric at each of `steps`, shaped (runs, steps), and "gradient_norm": the length of the gradient
            that the optimiser took there. An approximate run has each one's error as "<metric>_uncertainty".
        final: Each metric after the last step, shaped (runs,), and as "transfer_<metric>" under the test noise.
        labels: The columns that tell the runs apart in `summary` and `history`. For approximate runs,
            "method" has what gave the final metrics and "evidence" what their errors rest on, as in `Estimate`.
            "transfer_method" and "transfer_evidence" say the same under the test noise.
        notes: Which metrics are left out and why, and whether shot noise came from the normal distribution.
        final_methods: For each approximate run, the methods that gave its final metrics. It is empty if the
            training was exact.
        curve_labels: The "method" and the "evidence" of approximate runs at each of `steps`, as text shaped
            (runs, steps). It is empty if the training was exact.

    Examples:
        >>> task = ng.StatePreparation(ng.ansatz.hardware_efficient(2, 1))
        >>> training = ng.train(task, "bit_flip:0.01", seeds=3, steps=10)
        >>> training.weights.shape, training.curves["fidelity"].shape
        ((3, 1, 2, 2), (3, 11))
    """

    task: Task
    runs: list[Run]
    settings: Settings
    parameters: np.ndarray
    curves: dict[str, np.ndarray]
    final: dict[str, np.ndarray]
    labels: dict[str, list[Any]]
    notes: list[str]
    final_methods: list[tuple[Method, ...]] = field(default_factory=list)
    curve_labels: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def steps(self) -> np.ndarray:
        """The steps that the curves record. Step 0 is the untrained circuit."""
        return np.array(self.settings.recorded_steps)

    @property
    def weights(self) -> np.ndarray:
        """The trained weights of the circuit, shaped (runs, *weight_shape)."""
        circuit = self.task.circuit
        return self.parameters[:, : circuit.num_weights].reshape(-1, *circuit.weight_shape)

    @property
    def noise(self) -> str:
        """Which noise the runs trained under, and where it acts."""
        models = {id(run.noise): run.noise or NoiseModel() for run in self.runs}
        texts = list(dict.fromkeys(model.describe() for model in models.values()))
        if any(op.kind.is_noise for op in self.task.circuit.operations):
            texts = ["the circuit's own noise" if text == "no noise" else text for text in texts]
        if len(texts) > _MOST_NOISES_SHOWN:
            texts = [texts[0], "…", texts[-1]]
        return " | ".join(texts)

    def summary(self) -> pd.DataFrame:
        """Tabulate the results.

        Returns:
            A row for each run: its labels, its final metrics, and the task's own metric before training.

        Examples:
            >>> task = ng.StatePreparation(ng.ansatz.hardware_efficient(2, 1))
            >>> list(ng.train(task, steps=2).summary())
            ['seed', 'cost', 'fidelity', 'log_fidelity', 'untrained_fidelity']
        """
        import pandas as pd

        names = self.task.metric, self.task.headline.error_name
        untrained = {f"untrained_{name}": self.curves[name][:, 0] for name in names if name in self.curves}
        untrained |= {f"untrained_{name}": texts[:, 0] for name, texts in self.curve_labels.items()}
        return pd.DataFrame({**self.labels, **self.final, **untrained})

    _table = summary

    def history(self) -> pd.DataFrame:
        """Tabulate the curves.

        Returns:
            A row for each run and recorded step: the run's labels, the step and each metric there. For
            approximate runs, "method" and "evidence" are those of that step.
        """
        import pandas as pd

        labels = {name: np.repeat(values, len(self.steps)) for name, values in self.labels.items()}
        curves = {name: curve.ravel() for name, curve in self.curves.items()}
        labels |= {name: texts.ravel() for name, texts in self.curve_labels.items()}
        return pd.DataFrame({**labels, "step": np.tile(self.steps, len(self.runs)), **curves})

    def __repr__(self) -> str:
        medians = []
        for name, metric in self.task.metrics.items():
            if name not in self.final:
                continue
            median = f"{name} {np.median(self.final[name]):.4g}"
            if metric.error_name in self.final:
                median += f" ± {np.median(self.final[metric.error_name]):.2g}"
            medians.append(median)
        facts = [
            f"{len(self.runs)} run(s) of {self.settings.steps} steps",
            self.noise,
            f"median {', '.join(medians)}",
        ]
        if num_unchecked := self.labels.get("evidence", []).count("heuristic"):
            facts.append(
                f"the errors of {num_unchecked} run(s) are unchecked, so see if a tighter simulation agrees"
            )
        return f"<Training: {'; '.join(facts + self.notes)}>"


class UnfinishedTraining(TooLargeError):
    """An approximate run could not go on, or its final metrics are not within the tolerance. No weights are lost.

    Attributes:
        training: All the runs as they ended. Its `parameters` go to `init=`. A run that stopped early has NaN in the
            rest of its curves, and as `final` the metrics where it stopped.
        reasons: Why each such run was refused, by its row in `training`.
        predictor: What `fit` would have returned, if the network could still be scored. Otherwise None.

    Examples:
        >>> from noisegrad.learn import UnfinishedTraining
        >>> task = ng.StatePreparation(ng.ansatz.hardware_efficient(2, 1))
        >>> try:
        ...     training = ng.train(task, tolerance=0.01, steps=5)
        ... except UnfinishedTraining as error:
        ...     training = error.training
        >>> training.weights.shape
        (1, 1, 2, 2)
    """

    training: Training
    reasons: dict[int, str]
    predictor: Any = None


def unfinished(training: Training, reasons: dict[int, str]) -> UnfinishedTraining:
    """The error for a training some of whose runs were refused."""
    row = min(reasons)
    subject = "The training is unfinished."
    if len(training.runs) > 1:
        subject = (
            f"{len(reasons):,} of {len(training.runs):,} runs are unfinished, first that in row {row}, "
            f"with seed {training.runs[row].seed}."
        )
    error = UnfinishedTraining(f"{subject} {reasons[row]} The weights are kept in this error's `training`.")
    error.training = training
    error.reasons = reasons
    return error
