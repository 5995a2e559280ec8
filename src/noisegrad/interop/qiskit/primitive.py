"""What the estimator and the sampler share: their noise, their cache of planned models, and their job."""

from __future__ import annotations

import inspect
import threading
import uuid
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from noisegrad._util.fingerprint import fingerprint
from noisegrad._util.processes import process_key
from noisegrad.circuit import Circuit, Expression, NoiseModel, Output, parse_noise
from noisegrad.engine import Model
from noisegrad.errors import NoisegradError, unknown
from noisegrad.interop.extras import extra
from noisegrad.interop.qiskit.backends import noise_from_backend
from noisegrad.interop.qiskit.collector import STANDARD
from noisegrad.interop.qiskit.reader import read_circuit

with extra("qiskit"):
    from qiskit import QuantumCircuit
    from qiskit.exceptions import QiskitError
    from qiskit.primitives import BasePrimitiveJob, PrimitiveResult
    from qiskit.providers import JobStatus

Built = TypeVar("Built")

#: A network needs a model for each observable and its gradient. More models hold more idle buffers.
_CACHED_MODELS = 32


class _CacheEntry(NamedTuple):
    circuit: QuantumCircuit
    key: tuple
    built: Any


class Primitive:
    """Keeps a model for each circuit that it has run lately, so that training plans once."""

    _process: tuple[int, ...] = ()  # the process whose stream `_rng` is

    def __init__(self, noise: Any, seed: Any, options: dict[str, Any]) -> None:
        _check_options(options)
        self._noise = _noise_model(noise)
        self._options = options
        self._rng = np.random.default_rng(seed)
        self._process = process_key()
        self._clear_cache()

    def _clear_cache(self) -> None:
        self._cache: deque[_CacheEntry] = deque(maxlen=_CACHED_MODELS)
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cache": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._clear_cache()

    @property
    def noise(self) -> NoiseModel | None:
        """The noise that every circuit gets."""
        return self._noise

    def _random(self) -> np.random.Generator:
        """The source of shot noise. A worker process holds a copy of it, so there it starts a stream of its own."""
        process = process_key()
        if process != self._process:
            self._process = process
            entropy = [int(self._rng.integers(2**63)), *(part % 2**64 for part in process)]
            self._rng = np.random.default_rng(entropy)
        return self._rng

    def _new_model(self, circuit: Circuit, outputs: Output | list[Output]) -> Model:
        if self._noise is not None:
            _check_rotations_are_reached(self._noise, circuit)
        return Model(circuit, outputs, self._noise, **self._options)

    def _cached(self, circuit: QuantumCircuit, request: object, build: Callable[[], Built]) -> Built:
        """What `build` gave when the circuit, the noise and the `request` were last as they are now."""
        noise_state = None
        if self._noise is not None:
            noise_state = (list(self._noise.rules), set(self._noise.exemptions), self._noise.describe())
        key = (request, noise_state, list(circuit.qubits), list(circuit.clbits), _constants(circuit))
        with self._lock:
            for entry in self._cache:
                if entry.key == key and _same_instructions(entry.circuit, circuit):
                    return entry.built
            built = build()
            self._cache.appendleft(_CacheEntry(circuit.copy(), key, built))
            return built


def _check_options(options: dict[str, Any]) -> None:
    """Refuse a wrong option now, since no model is built until the first run."""
    parameters = inspect.signature(Model).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    for name in options:
        if name not in names:
            raise unknown("option", name, names)


def _noise_model(noise: Any) -> NoiseModel | None:
    if noise is None or isinstance(noise, NoiseModel) or _is_noise_text(noise):
        # All parameters are inputs here, so the usual default, "rotations", would miss the gates that have any.
        return parse_noise(noise, ["gates"])
    # Aer takes long to import, so its models are known by their module.
    if type(noise).__module__.startswith("qiskit_aer.noise"):
        from noisegrad.interop.qiskit.aer import from_aer

        return from_aer(noise)
    return noise_from_backend(noise)


def _check_rotations_are_reached(noise: NoiseModel, circuit: Circuit) -> None:
    """Refuse noise after "rotations" that would pass over those with parameters, which are encoding gates here."""
    if any("encoding" in rule.after for rule in noise.rules):
        return
    wider = {"gates", "one_qubit_gates"}
    if not any("rotations" in rule.after and wider.isdisjoint(rule.after) for rule in noise.rules):
        return
    missed = {op.kind.plain.name for op in circuit.operations if op.encodes and op.kind.plain.num_wires == 1}
    if missed:
        raise NoisegradError(
            'Noise after "rotations", the default place, would miss the gates with parameters, since a Qiskit '
            f"primitive takes every parameter as an input. Name the gates, as in `after={sorted(missed)}`, or give "
            '`after="one_qubit_gates"`.'
        )


def _is_noise_text(noise: Any) -> bool:
    """Whether it is for `parse_noise`. Other text is the name of a backend, or the file of its calibration."""
    if not isinstance(noise, str):
        return isinstance(noise, list | tuple)
    text = noise.strip().lower()
    return text == "none" or (":" in text and not text.endswith((".csv", ".json")))


def converted(circuit: QuantumCircuit, keep_measurements: bool = True) -> Circuit:
    """A Qiskit circuit as ours, with all of its parameters as inputs."""
    return read_circuit(circuit, inputs=circuit.parameters).circuit(keep_measurements)


def _same_instructions(first: QuantumCircuit, second: QuantumCircuit) -> bool:
    try:
        return first.data == second.data
    except QiskitError:
        # Qiskit compares instructions by their definitions, and `raw_feature_vector` has none until it is bound.
        return fingerprint(converted(first)) == fingerprint(converted(second))


def _constants(circuit: QuantumCircuit) -> list[Any]:
    """What Qiskit's `==` may overlook: labels, and small differences in gates other than the standard ones."""
    if STANDARD.keys() >= circuit.count_ops().keys() - {"barrier"}:
        return [item.label for item in circuit.data]
    constants = []
    for op in converted(circuit).operations:
        numbers = tuple(value for value in op.parameters if not isinstance(value, Expression))
        constants.append(op._replace(parameters=numbers))
    return constants


def input_rows(pub: Any) -> np.ndarray | None:
    """A pub's parameter values as a model's inputs, shaped (sets of values, parameters). None without parameters."""
    values = pub.parameter_values
    parameters = pub.circuit.parameters
    if not values.size:
        raise NoisegradError("A pub needs at least one set of parameter values.")
    if not len(parameters):
        return None
    return values.as_array(parameters).reshape(values.size, -1)


class FinishedJob(BasePrimitiveJob):
    """The work is done before `run` returns, so that later changes to a circuit cannot reach it."""

    def __init__(self, results: list) -> None:
        super().__init__(str(uuid.uuid4()))
        self._result = PrimitiveResult(results, metadata={"version": 2})

    def result(self) -> PrimitiveResult:
        return self._result

    def status(self) -> JobStatus:
        return JobStatus.DONE

    def done(self) -> bool:
        return True

    def in_final_state(self) -> bool:
        return True

    def running(self) -> bool:
        return False

    def cancelled(self) -> bool:
        return False

    def cancel(self) -> bool:
        return False
