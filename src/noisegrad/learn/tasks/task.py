"""What the training loop asks of a task.

A `Task` is what a user describes: a circuit and what it should learn. Its `Objective` is the working form for one
batch of runs under their noise, which gives the optimiser costs and gradients, and the results their metrics.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from noisegrad.circuit import Circuit, NoiseModel, Observable, Output, Z
from noisegrad.engine import Model, fisher_information
from noisegrad.errors import NoisegradError
from noisegrad.learn.metrics import COST, OF_TRAINING, Metric, at_every_stage, uncertainty_of
from noisegrad.learn.options import Settings
from noisegrad.learn.starts import drawn_weights
from noisegrad.measure import Estimator, Placed, RunBatch, ShiftEstimator


class Task(ABC):
    """A circuit and what it should learn. Training, studies, advice and reports know a task only by this.

    Args:
        circuit: The circuit to train, without its noise. It must have weights.

    Attributes:
        headline: The metric that says whether the task is solved, which a cost may not.
        placement: Where a channel goes when it is given by name alone.
        choice: The option that `advise` can choose for it: "observable", "measurement" or neither.
    """

    headline: Metric = COST
    placement: tuple[str, ...] = ("rotations",)
    choice: str | None = None

    def __init__(self, circuit: Circuit) -> None:
        if not isinstance(circuit, Circuit):
            raise NoisegradError(
                f"A task needs a Circuit first, not a {type(circuit).__name__}. "
                "`from_qiskit`, `from_qasm` and `from_pennylane` convert other circuits."
            )
        if not circuit.num_weights:
            raise NoisegradError(
                "The circuit has no weights to train. Make some with circuit.weights(shape)."
            )
        self.circuit = circuit

    @property
    def metric(self) -> str:
        """The name of the headline metric."""
        return self.headline.name

    @property
    def maximize(self) -> bool:
        """Whether more of the headline metric is better."""
        return bool(self.headline.maximize)

    @property
    def metrics(self) -> dict[str, Metric]:
        """Every metric that a run may give, at every stage, by name and with its references."""
        return at_every_stage([*self.own_metrics(), *OF_TRAINING])

    def own_metrics(self) -> list[Metric]:
        """Describe what this task records, beside what every training does, such as the gradient's norm.

        Returns:
            Each metric of the trained circuit, with its range, direction and references.

        Examples:
            >>> task = ng.StatePreparation(ng.ansatz.hardware_efficient(2, 1))
            >>> [(metric.name, metric.maximize) for metric in task.own_metrics()]
            [('cost', False), ('fidelity', True), ('log_fidelity', True)]
        """
        return [COST, self.headline]

    @property
    def references(self) -> dict[str, float]:
        """The values to read its metrics against, such as "chance" or "exact_energy", by name."""
        return {name: value for metric in self.own_metrics() for name, value in metric.references.items()}

    @property
    def formula(self) -> str:
        """The training cost in words."""
        return ""

    @property
    def has_rows(self) -> bool:
        """Whether it trains on rows of data, from which `batch_size` can draw."""
        return self.circuit.num_inputs > 0

    def baseline(self, seed: int) -> dict[str, float]:
        """Score a classical model on the same task.

        Args:
            seed: Picks the split of the rows, as it does for a run.

        Returns:
            The scores by name. They are empty for a task that has no classical counterpart.
        """
        return {}

    def model(self, noise: NoiseModel | str | None = None, seed: int = 0, **options: Any) -> Model:
        """Build the cost as a model. A task whose cost is not one expectation value refuses.

        Args:
            noise: The noise to run under.
            seed: Picks the target, if that is random.
            options: The keywords of `Model`, such as `tolerance`.

        Returns:
            A model with one output and no inputs.
        """
        raise NoisegradError(f"The cost of {type(self).__name__} is no single expectation value.")

    def probes(self) -> list[Observable]:
        """Name the observables whose signal matters to the task, for judging what noise leaves of it.

        Returns:
            Observables on the circuit that `measured` gives.
        """
        return [Z(wire) for wire in range(self.circuit.num_wires)]

    def measured(self, noise: NoiseModel | None) -> Circuit:
        """Build the circuit that training runs.

        Args:
            noise: The noise to put in, or None.

        Returns:
            The circuit with its noise, followed by any noise-free change of basis that the task needs.
        """
        return self.circuit if noise is None else noise.apply(self.circuit)

    def variant(self, seed: int) -> Hashable:
        """Tell apart the seeds whose arrays differ in shape, and which so cannot share a batch.

        Args:
            seed: A run's seed.

        Returns:
            A key that is equal for seeds that can advance in lockstep.
        """
        return None

    def numbers_per_run(self, settings: Settings) -> int:
        """Estimate the memory that a run holds outside the engine, which limits the size of a batch.

        Args:
            settings: How the task is trained.

        Returns:
            A rough count of floating-point numbers.
        """
        return self.circuit.num_weights

    @abstractmethod
    def objective(self, batch: RunBatch, settings: Settings) -> Objective:
        """Prepare the task for a batch of runs.

        Args:
            batch: The runs, each with its seed and its noisy circuit from `measured`.
            settings: How the task is trained.

        Returns:
            What gives those runs their costs, gradients and metrics.
        """

    def under(self, noise: NoiseModel | None, seeds: Sequence[int], settings: Settings) -> Objective:
        """Prepare the task for some seeds under one noise, to evaluate it outside training.

        Args:
            noise: The noise to run under, or None.
            seeds: A seed for each run.
            settings: How the outputs are simulated and measured.

        Returns:
            What gives those runs their costs, gradients and metrics.
        """
        batch = RunBatch(
            [Placed(self.measured(noise), self.circuit, noise)] * len(seeds), seeds, **settings.engine
        )
        return self.objective(batch, settings)


class Objective(ABC):
    """A task for runs in lockstep.

    Parameters are shaped (runs, parameters) and start with the circuit's flat weights. Costs and metrics are shaped
    (runs,).

    Attributes:
        estimator: What measures the outputs for the optimiser.
        cost_is_output: Whether the cost is one output as it stands, so that a tolerance applies to it.
        left_out: The metrics that this run's method cannot give, with the reasons.
    """

    estimator: Estimator
    cost_is_output = False
    left_out: Mapping[str, str] = {}

    def __init__(self, task: Task, batch: RunBatch, settings: Settings) -> None:
        self.batch = batch
        self.settings = settings
        self.num_weights = task.circuit.num_weights

    def initial(self, step: int = 0) -> np.ndarray:
        """Draw initial parameters. A restart gets other ones by giving its `step`."""
        return drawn_weights(self.settings, self.batch.seeds, self.num_weights, step)

    def minibatch(self, rows: int, step: int) -> np.ndarray | None:
        """The indices of the rows that this step trains on, shaped (runs, batch_size), or None for all."""
        size = self.settings.batch_size
        if size is None or size >= rows:
            return None
        return self.batch.seeds.draw("batch", step, lambda rng: rng.choice(rows, size, replace=False))

    def training_estimator(self, outputs: Sequence[Output], with_inputs: bool = False) -> Estimator:
        """The estimator that the optimiser reads. `with_inputs` asks for gradients for the inputs too."""
        settings = self.settings
        if settings.differentiation == "parameter-shift":
            return ShiftEstimator(self.batch, outputs, settings.shots, settings.mitigation, with_inputs)
        return Estimator(self.batch, outputs, settings.shots, settings.mitigation)

    def reading_estimator(self, outputs: Sequence[Output], shots: int | None = None) -> Estimator:
        """The estimator for the metrics of the same outputs, which is the optimiser's if that reads them alike."""
        if shots or self.settings.shots or isinstance(self.estimator, ShiftEstimator):
            return Estimator(self.batch, outputs, shots, self.settings.mitigation)
        return self.estimator

    @property
    def setup_shots(self) -> int:
        """The shots that a run spends once, on calibration."""
        return self.estimator.setup_shots

    @abstractmethod
    def arguments(self, parameters: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The circuit's weights (runs, weights) in this step, and its inputs (runs, rows, inputs) or None."""

    @abstractmethod
    def cost(self, parameters: np.ndarray, step: int) -> np.ndarray:
        """The cost that the optimiser sees at this step."""

    @abstractmethod
    def cost_and_gradient(self, parameters: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """`cost`, and its gradient shaped like the parameters."""

    def gradient(self, parameters: np.ndarray, step: int) -> np.ndarray:
        """The gradient alone, which may take fewer shots."""
        return self.cost_and_gradient(parameters, step)[1]

    def fisher(self, parameters: np.ndarray, step: int) -> np.ndarray:
        """The quantum Fisher matrix, shaped (runs, weights, weights) and averaged over this step's rows."""
        weights, inputs = self.arguments(parameters, step)
        matrices = fisher_information(self._state_model, weights, inputs, self.batch.strengths, lockstep=True)
        return matrices if inputs is None else matrices.mean(axis=1)

    @functools.cached_property
    def _state_model(self) -> Model:
        """A model of the noisy circuit. The Fisher matrix depends on the state alone, so any output serves."""
        circuit, _ = self.batch.repeated(lambda op: 1)
        return self.batch.build(circuit, Z(0))

    @abstractmethod
    def metrics(self, parameters: np.ndarray) -> dict[str, np.ndarray]:
        """The cost and the task's metrics by name. Under an approximate method they come `with_errors`."""

    def closing_metrics(self, parameters: np.ndarray) -> dict[str, np.ndarray]:
        """Metrics that are taken after the last step only."""
        return {}

    def transfer(self, parameters: np.ndarray, other: Objective) -> dict[str, np.ndarray]:
        """The metrics of what was learned here, on the batch of `other`."""
        return other.metrics(parameters)


def with_errors(
    metrics: dict[str, np.ndarray], errors: Mapping[str, np.ndarray | None]
) -> dict[str, np.ndarray]:
    """The metrics, and as "<metric>_uncertainty" the errors of those that have one."""
    return metrics | {uncertainty_of(name): error for name, error in errors.items() if error is not None}
