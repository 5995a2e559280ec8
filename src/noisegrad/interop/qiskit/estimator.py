"""Qiskit's EstimatorV2 on our engine."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from noisegrad.circuit import without_final_measurements
from noisegrad.engine import Model, weakest
from noisegrad.errors import NoisegradError
from noisegrad.interop.extras import extra
from noisegrad.interop.qiskit.errors import explained
from noisegrad.interop.qiskit.observables import observable
from noisegrad.interop.qiskit.primitive import FinishedJob, Primitive, converted, input_rows
from noisegrad.measure import SIGMAS_FOR_95, combined_error

with extra("qiskit"):
    from qiskit import QuantumCircuit
    from qiskit.primitives import BaseEstimatorV2, DataBin, PubResult
    from qiskit.primitives.containers.estimator_pub import EstimatorPub
    from qiskit.quantum_info import SparseObservable


class Estimator(Primitive, BaseEstimatorV2):
    """Expectation values under noise, readout error included. They are exact unless asked otherwise.

    Observables are read from the state before any final measurements. A result's `metadata["error"]` covers the truth
    95% of the time: it is the error of an approximate method, as in `Model.estimate`, plus that of any shot noise.
    Its `stds` is the same error in standard deviations. The two parts are `metadata["simulation_error"]` and
    `metadata["shot_standard_error"]`. `metadata["method"]` says which method gave it, and `metadata["evidence"]`
    what it rests on.

    Args:
        noise: A `NoiseModel` or its text, an Aer `NoiseModel`, or whatever `NoiseModel.from_backend` takes.
        shot_noise: Add Gaussian noise of the precision that is asked for. Otherwise the precision is ignored.
        seed: The seed of that noise.
        **options: `method`, `tolerance`, `memory` and `threads`, as for `Model`.

    Examples:
        >>> from qiskit import QuantumCircuit
        >>> from noisegrad.qiskit import Estimator
        >>> circuit = QuantumCircuit(1)
        >>> _ = circuit.x(0)
        >>> estimator = Estimator({"readout_error": 0.05})
        >>> print(f"{estimator.run([(circuit, 'Z')]).result()[0].data.evs:.3f}")
        -0.900
    """

    def __init__(
        self, noise: Any = None, *, shot_noise: bool = False, seed: Any = None, **options: Any
    ) -> None:
        super().__init__(noise, seed, options)
        self._shot_noise = shot_noise

    @explained("Cannot use the observables")
    def model(self, circuit: QuantumCircuit, observables: Sequence[Any]) -> Model:
        """Get the model behind an estimate. It is planned once, while the circuit stays the same.

        Args:
            circuit: A Qiskit circuit.
            observables: Qiskit observables on its qubits.

        Returns:
            A `Model` whose inputs are `circuit.parameters`, with one output for each observable.
        """
        terms = [SparseObservable(operator).to_sparse_list() for operator in observables]

        def build() -> Model:
            ours = converted(circuit, keep_measurements=False)
            # A dynamic circuit keeps its final measurements for their bits, which no observable reads.
            ours = ours.replace(without_final_measurements(ours.operations))
            return self._new_model(ours, list(map(observable, terms)))

        return self._cached(circuit, terms, build)

    @explained("Cannot run the pubs")
    def run(self, pubs: Iterable[Any], *, precision: float | None = None) -> FinishedJob:
        """Estimate expectation values.

        Args:
            pubs: Each is (circuit, observables) or (circuit, observables, parameter values), with Qiskit's
                broadcasting.
            precision: The standard deviation of the shot noise, for the pubs that give none.

        Returns:
            A finished job. Its `result()` holds `data.evs` and `data.stds` for each pub, in the pub's shape.
        """
        return FinishedJob([self._estimate(EstimatorPub.coerce(pub, precision)) for pub in pubs])

    def _estimate(self, pub: EstimatorPub) -> PubResult:
        if not pub.observables.size:
            raise NoisegradError("A pub needs at least one observable.")
        model = self.model(pub.circuit, list(pub.observables.sparse_observables_array().flat))
        estimate = model.estimate(None, input_rows(pub))
        evs = _in_pub_shape(estimate.value, pub)
        simulation_errors = _in_pub_shape(estimate.error, pub)

        shot_deviation = 0.0
        if self._shot_noise and pub.precision:
            shot_deviation = pub.precision
            evs = np.asarray(self._random().normal(evs, shot_deviation))
        errors = combined_error(simulation_errors, shot_deviation)
        stds = np.asarray(errors / SIGMAS_FOR_95)
        metadata = {
            "target_precision": pub.precision,
            "circuit_metadata": pub.circuit.metadata,
            "error": errors,
            "simulation_error": simulation_errors,
            "shot_standard_error": shot_deviation,
            "method": str(estimate.method),
            "evidence": weakest([estimate.evidence, "statistical" if shot_deviation else "exact"]),
        }
        return PubResult(DataBin(evs=evs, stds=stds, shape=evs.shape), metadata)


def _in_pub_shape(table: np.ndarray, pub: EstimatorPub) -> np.ndarray:
    """From a table of every observable at every set of values, the pairs that Qiskit's broadcasting picks."""
    rows = np.arange(pub.parameter_values.size).reshape(pub.parameter_values.shape)
    columns = np.arange(pub.observables.size).reshape(pub.observables.shape)
    return np.asarray(np.broadcast_to(table, (rows.size, columns.size))[rows, columns])
