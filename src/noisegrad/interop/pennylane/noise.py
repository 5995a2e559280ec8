"""The device's option `noise`."""

from __future__ import annotations

import copy

from noisegrad.circuit import Noise, NoiseModel, parse_noise, sources
from noisegrad.errors import NoisegradError


def device_noise(noise: Noise) -> NoiseModel | None:
    """A model that is the device's alone. Plans are cached under it, so later changes must not reach it."""
    model = parse_noise(noise)
    if model is None or (type(model) is NoiseModel and not model.rules and not model.cover_all_gates):
        return None
    if any(sources(rule.parameters) for rule in model.rules):
        raise NoisegradError(
            "The noise model has symbols, which belong to a Circuit. Give numbers, or write trainable channels "
            "into the QNode."
        )
    return copy.deepcopy(model)
