"""Check the arrays and settings that users hand to a model. Kernels test no bounds, so nothing may go unchecked."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np

from noisegrad.circuit import Circuit
from noisegrad.engine.runtime.threads import MAX_THREADS
from noisegrad.errors import NoisegradError, TooLargeError

#: The most numbers in the result of one call: 8 GiB of them.
MAX_RESULTS = 2**30

_FLOAT64 = np.dtype(np.float64)


def real_array(value: Any, name: str) -> np.ndarray:
    """A fresh, contiguous float64 copy of an array of real numbers. `name` says what it is, in an error."""
    try:
        array = np.asarray(value).copy()
    except (TypeError, ValueError, RuntimeError) as error:
        raise NoisegradError(f"The {name} must be an array of real numbers: {error}") from None
    if array.dtype is _FLOAT64:
        return array
    if array.dtype.kind not in "biuf":
        raise NoisegradError(f"The {name} must be real numbers, not {array.dtype} values.")
    return array.astype(np.float64)


def generator(seed: Any) -> np.random.Generator:
    """The random generator for a user's `seed=`."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise NoisegradError(
            f"seed must be a whole number from 0, or a NumPy generator, not {seed!r}."
        ) from None


def check_size(count: int) -> None:
    """Refuse a result of so many numbers before it is allocated."""
    if count > MAX_RESULTS:
        raise TooLargeError(
            f"This call would return {count:,} numbers; the limit is {MAX_RESULTS:,}. Split it up."
        )


def check_settings(circuit: Any, memory: Any, threads: Any) -> None:
    """Refuse arguments of `Model` that have the wrong type or range."""
    if not isinstance(circuit, Circuit):
        raise NoisegradError(
            f"A model takes a Circuit first, not {type(circuit).__name__}. "
            "`from_qiskit`, `from_qasm` and `from_pennylane` convert other circuits."
        )
    if memory is not None and not (isinstance(memory, Real) and 0 < float(memory) < np.inf):
        raise NoisegradError(f"memory must be a positive number of bytes, such as 4 * 2**30, not {memory!r}.")
    if threads is not None and not (isinstance(threads, Integral) and 1 <= int(threads) <= MAX_THREADS):
        raise NoisegradError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}.")
