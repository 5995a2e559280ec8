"""All that decides a device's next shots. It belongs to the device, so a pickled copy continues the sequence."""

from __future__ import annotations

import threading
from typing import Any

import cachetools
import numpy as np
import pennylane as qml

from noisegrad._util.processes import process_key
from noisegrad.interop.pennylane.models import Compiled
from noisegrad.measure import Sampled

#: Enough for the circuits of one training step.
_MAX_SAMPLED_MODELS = 16

# It guards the caches of all devices, since a lock of a device's own could not be pickled.
_LOCK = threading.Lock()


class Randomness:
    """The generator of a device's bits, and the `Sampled` models that draw its means under an approximate method.

    Args:
        seed: As the device takes it.
    """

    def __init__(self, seed: Any) -> None:
        self._rng = np.random.default_rng(_numpy_seed(seed))
        self._process = process_key()
        self._sampled: cachetools.LRUCache = cachetools.LRUCache(_MAX_SAMPLED_MODELS)

    def generator(self) -> np.random.Generator:
        """The device's generator. A worker process gets one of its own, since a copy would repeat the numbers."""
        process = process_key()
        if process != self._process:
            self._rng = np.random.default_rng([int(self._rng.integers(2**63)), len(process), *process])
            self._process = process
        return self._rng

    def sampled(self, compiled: Compiled, shots: int) -> Sampled:
        """The model with shots. It is kept for the next tape, since it holds plans and a sequence of its own."""
        key = compiled.structure, shots
        with _LOCK:
            sampled = self._sampled.get(key)
        if sampled is None:
            sampled = Sampled(compiled.model, shots, seed=int(self.generator().integers(2**31)))
            with _LOCK:
                self._sampled[key] = sampled
        return sampled


def _numpy_seed(seed: Any) -> Any:
    if isinstance(seed, str) and seed == "global":
        return np.random.randint(10_000_000)  # as PennyLane's own devices do
    if qml.math.get_interface(seed) == "jax":
        import jax

        return np.asarray(jax.random.key_data(seed))
    return seed
