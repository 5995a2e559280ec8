"""Exact gradients for qiskit-machine-learning, by reverse mode in place of parameter shifts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from noisegrad.errors import NoisegradError
from noisegrad.interop.extras import extra
from noisegrad.interop.qiskit.estimator import Estimator

with extra("qiskit"):
    from qiskit import QuantumCircuit
    from qiskit.circuit import Parameter
    from qiskit.providers import Options
    from qiskit_machine_learning.gradients import BaseEstimatorGradient, EstimatorGradientResult


class EstimatorGradient(BaseEstimatorGradient):
    """The exact gradient of an `Estimator`'s values: `EstimatorQNN(gradient=EstimatorGradient(estimator))`."""

    def __init__(self, estimator: Estimator) -> None:
        if not isinstance(estimator, Estimator):
            raise NoisegradError(
                f"EstimatorGradient needs a noisegrad.qiskit.Estimator, not a {type(estimator).__name__}."
            )
        super().__init__(estimator)

    @property
    def options(self) -> Options:
        """There are none: the result is exact."""
        return Options()

    def _validate_arguments(self, *requests: Sequence[Any]) -> None:  # type: ignore[override]
        """A network repeats a request for each sample. Checking every one takes longer than the gradients."""
        if len(set(map(len, requests))) == 1:
            distinct = {(id(c), id(o), len(v), id(p)): (c, o, v, p) for c, o, v, p in zip(*requests)}
            requests = tuple(zip(*distinct.values())) or requests
        super()._validate_arguments(*requests)

    def _run(
        self,
        circuits: Sequence[QuantumCircuit],
        observables: Sequence[Any],
        parameter_values: Sequence[Sequence[float]] | np.ndarray,
        parameters: Sequence[Sequence[Parameter]],
        **options: Any,
    ) -> EstimatorGradientResult:
        # Requests for the same circuit and observable are one batch.
        batches = defaultdict(list)
        for number, (circuit, observable) in enumerate(zip(circuits, observables)):
            batches[id(circuit), id(observable)].append(number)
        gradients: list[Any] = [None] * len(circuits)
        for numbers in batches.values():
            circuit = circuits[numbers[0]]
            model = self._estimator.model(circuit, [observables[numbers[0]]])
            values, pull = model.vjp(None, [parameter_values[number] for number in numbers])
            column = {parameter: index for index, parameter in enumerate(circuit.parameters)}
            lists = {id(parameters[number]): parameters[number] for number in numbers}
            columns = {key: [column[parameter] for parameter in chosen] for key, chosen in lists.items()}
            for number, row in zip(numbers, pull(np.ones_like(values))[1]):
                gradients[number] = row[columns[id(parameters[number])]]
        return EstimatorGradientResult(
            gradients, [{"parameters": chosen} for chosen in parameters], Options()
        )
