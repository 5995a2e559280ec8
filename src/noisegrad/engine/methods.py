"""The methods that noisegrad has, and how a user's `method=` and `tolerance=` choose among them."""

import math
from numbers import Real

from noisegrad.engine.api import REGISTRY, Method, register
from noisegrad.engine.backends.mps import MPS
from noisegrad.engine.backends.mps.operator import MPO
from noisegrad.engine.backends.pauli import PauliPropagation
from noisegrad.engine.backends.statevector import Trajectories
from noisegrad.engine.select.exact import Exact
from noisegrad.engine.select.tolerance import Tolerance
from noisegrad.errors import NoisegradError, unknown

register(Exact)
register(MPO)
register(MPS)
register(PauliPropagation)
register(Trajectories)


def choose_method(method: Method | str | None, tolerance: float | None = None) -> Method:
    """The method that a user's settings ask for.

    Args:
        method: A method, its text such as "trajectories:256", or None for the exact one.
        tolerance: Instead, the largest error to accept on each output. 0 is exact.

    Returns:
        The method, as an object.
    """
    if tolerance is not None:
        if method is not None:
            raise NoisegradError("Give `method` or `tolerance`, not both: a tolerance chooses the method.")
        return _within(tolerance)
    if method is None:
        return Exact()
    return method if isinstance(method, Method) else _from_text(str(method))


def _within(tolerance: object) -> Method:
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real) or not 0 <= float(tolerance) < math.inf:
        raise NoisegradError(f"tolerance must be a number from 0 up, such as 0.01, not {tolerance!r}.")
    return Tolerance(float(tolerance)) if tolerance else Exact()


def _from_text(text: str) -> Method:
    """Read a name and its settings, parted by colons: "trajectories:256:7" or "trajectories:256:seed=7"."""
    name, *words = (word.strip() for word in text.lower().split(":"))
    if name not in REGISTRY:
        raise unknown("method", text, REGISTRY)
    try:
        positional = [_number(word) for word in words if "=" not in word]
        pairs = [word.split("=") for word in words if "=" in word]
        named = {key.strip(): _number(value.strip()) for key, value in pairs}
        return REGISTRY[name](*positional, **named)
    except NoisegradError:
        raise
    except (TypeError, ValueError):
        raise NoisegradError(
            f"Cannot read the method {text!r}. Write its name, a colon and a number: 'mps:32' or 'mpo:64' with the "
            "bond dimension, 'trajectories:256' with their number, or 'pauli:1e-4' with the threshold. "
            "Or give a tolerance instead, which chooses the method and its setting."
        ) from None


def _number(word: str) -> float:
    return int(word) if word.isdigit() else float(word)
