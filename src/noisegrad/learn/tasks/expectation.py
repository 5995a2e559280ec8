"""What the tasks that minimise one expectation value share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from noisegrad.circuit import FIRST_BIT, Circuit, NoiseModel, Observable, Output, parse_noise, pauli_sum
from noisegrad.engine import Model
from noisegrad.errors import NoisegradError
from noisegrad.learn.options import Settings
from noisegrad.learn.tasks.targets import TargetFrame
from noisegrad.learn.tasks.task import Objective, Task
from noisegrad.measure import Estimator, PullbackFunction, RunBatch, generator


def as_observable(cost: object) -> Observable:
    """A cost that a user gave as an observable, or as a table of Pauli strings."""
    if isinstance(cost, Mapping):
        return pauli_sum(cost)
    if not isinstance(cost, Observable):
        raise NoisegradError(
            f'The cost must be an Observable, such as Z(0) @ Z(1), or a table such as {{"Z0 Z1": 1.0}}, '
            f"not a {type(cost).__name__}. `from_pennylane` and `from_qiskit` convert observables."
        )
    return cost


class ExpectationTask(Task):
    """A task whose cost is the expectation value of one observable.

    Attributes:
        cost: The observable that training minimises.
        frame: The change of basis that comes before it is measured. Only a target state needs one.
    """

    frame = TargetFrame()

    def __init__(self, circuit: Circuit) -> None:
        super().__init__(circuit)
        if circuit.num_inputs:
            raise NoisegradError(
                f"{type(self).__name__} has no data for the circuit's {circuit.num_inputs} inputs. "
                "Leave out the encoding, or fix the inputs with circuit.bind(inputs=...)."
            )

    def _set_cost(self, cost: Observable, formula: str) -> None:
        last_wire = max(cost.wires, default=0)
        if last_wire >= FIRST_BIT:
            raise NoisegradError("This task's cost acts on wires, not bits. CustomTask takes any outputs.")
        if last_wire >= self.circuit.num_wires:
            raise NoisegradError(
                f"The cost acts on wire {last_wire}, but the circuit has {self.circuit.num_wires} wires."
            )
        self.cost = cost
        self._formula = formula

    @property
    def formula(self) -> str:
        return self._formula

    def measured(self, noise: NoiseModel | None) -> Circuit:
        noisy = super().measured(noise)
        circuit = noisy.replace([*noisy.operations, *self.frame.undo])
        circuit.inputs(self.frame.num_angles)
        return circuit

    def target_angles(self, seed: int) -> np.ndarray:
        """Draw the angles that make a run's random target.

        Args:
            seed: The run's seed.

        Returns:
            A flat array of angles in radians. It is empty unless the target is random.
        """
        return generator(seed, "target").uniform(-np.pi, np.pi, self.frame.num_angles)

    def model(self, noise: NoiseModel | str | None = None, seed: int = 0, **options: Any) -> Model:
        """Build the cost as a model, to evaluate or differentiate it at any weights.

        Args:
            noise: The noise to run under, as a model or as text.
            seed: Picks the target, if that is random.
            options: The keywords of `Model`, such as `tolerance`.

        Returns:
            A model with one output and no inputs.

        Examples:
            >>> task = ng.GroundState(ng.ansatz.hardware_efficient(2, 1), ng.Z(0) + ng.Z(1))
            >>> float(task.model()(np.zeros(task.circuit.weight_shape)).round(6))
            2.0
        """
        circuit = self.measured(parse_noise(noise, self.placement))
        if circuit.num_inputs:
            circuit = circuit.bind(inputs=self.target_angles(seed))
        return Model(circuit, self.cost, **options)


class Reading(NamedTuple):
    """One output for each run, and its error if the method is approximate."""

    value: np.ndarray
    error: np.ndarray | None


class _ForwardPass(NamedTuple):
    """A pullback, with the bytes of the parameters that it was taken at."""

    parameters: bytes
    pullback: PullbackFunction


class ExpectationObjective(Objective):
    """The objective of an `ExpectationTask`.

    Attributes:
        inputs: The angles of each run's random target, shaped (runs, 1, angles), or None.
    """

    cost_is_output = True

    def __init__(self, task: ExpectationTask, batch: RunBatch, settings: Settings) -> None:
        super().__init__(task, batch, settings)
        self.inputs = batch.seeds.stack(task.target_angles)[:, None] if task.frame.num_angles else None
        self.estimator = self.training_estimator([task.cost])
        self._cost_reader = self.reading_estimator([task.cost])
        self._unit_cotangent = np.ones((len(batch.seeds), 1, 1))
        # The cost that is recorded after a step can serve as the forward pass of the next step's gradient, if that
        # is taken at the same weights, under the same noise and by the same exact simulation.
        self._shares_forward_pass = (
            settings.differentiation == "exact"
            and settings.optimizer in ("adam", "gd")
            and settings.steps > 0
            and not (settings.approximate or settings.anneal)
        )
        self._forward_pass: _ForwardPass | None = None

    def recorded_cost(self, parameters: np.ndarray) -> Reading:
        """The cost without shot noise."""
        if not self._shares_forward_pass:
            return self.read(self._cost_reader, parameters)
        values, pullback = self.estimator.vjp(parameters, self.inputs)
        self._forward_pass = _ForwardPass(parameters.tobytes(), pullback)
        return Reading(values[:, 0, 0], None)

    def read(self, estimator: Estimator, parameters: np.ndarray) -> Reading:
        """The one output of an estimator."""
        values, errors = estimator.estimate(parameters, self.inputs)
        return Reading(values[:, 0, 0], None if errors is None else errors[:, 0, 0])

    def arguments(self, parameters: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray | None]:
        return parameters, self.inputs

    def cost(self, parameters: np.ndarray, step: int) -> np.ndarray:
        return self.estimator.measure(parameters, self.inputs)[:, 0, 0]

    def cost_and_gradient(self, parameters: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        values, pullback = self.estimator.vjp(parameters, self.inputs)
        return values[:, 0, 0], pullback(self._unit_cotangent)[0]

    def gradient(self, parameters: np.ndarray, step: int) -> np.ndarray:
        forward_pass = self._forward_pass
        self._forward_pass = None
        if forward_pass is not None and forward_pass.parameters == parameters.tobytes():
            pullback = forward_pass.pullback
        else:
            pullback = self.estimator.pullback(parameters, self.inputs)
        return pullback(self._unit_cotangent)[0]

    def state_estimator(self, output: Output) -> Estimator:
        """An estimator of the state itself. Inverting readout error without shots is the same as not having it."""
        return Estimator(self.batch, [output], None, "readout")
