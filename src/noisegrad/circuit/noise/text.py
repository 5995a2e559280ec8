"""Noise given in a few words, as on the command line."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from noisegrad.circuit import channels
from noisegrad.circuit.checks import Wires
from noisegrad.circuit.noise.model import NoiseModel
from noisegrad.circuit.operation import Kind
from noisegrad.errors import NoisegradError

Noise = NoiseModel | str | Sequence[str] | None


def add_channel(
    noise: NoiseModel,
    channel: str | Kind,
    strength: Any,
    placement: Sequence[str] | None,
    wires: Wires | None = None,
) -> NoiseModel:
    """Add named noise at a task's `placement`. Readout error and noise on two wires have a place of their own."""
    kind, strength = channels.error(channel, strength)
    follows_task = kind.has_kraus and kind.num_wires == 1
    return noise.add(kind, strength, after=placement if follows_task else None, wires=wires)


def add_placed(
    model: NoiseModel, text: str, strength: Any, default_placement: Sequence[str] | None
) -> NoiseModel:
    """Add the noise "channel@placements" or "channel", whose strength is given apart."""
    channel, _, placements = text.partition("@")
    if placements:
        return model.add(channel, strength, after=placements.split(","))
    return add_channel(model, channel, strength, default_placement)


def parse_noise(
    noise: Noise, placement: Sequence[str] | None = None, onto: NoiseModel | None = None
) -> NoiseModel | None:
    """Read a user's `noise` argument. Everything that takes noise calls this, so that all take the same forms.

    Args:
        noise: A model, None, or one or more texts such as "depolarizing:0.02", "readout:0.01,0.03" or
            "bit_flip:0.1@layers". The first text may name a JSON file that `NoiseModel.save` wrote.
        placement: Where a one-wire channel goes if its text does not say. By default, as in `NoiseModel.add`.
        onto: A model to add the rules to.

    Returns:
        The model, or None for None.
    """
    if noise is None or isinstance(noise, NoiseModel):
        return noise
    model = onto or NoiseModel()
    texts = noise if isinstance(noise, (list, tuple)) else [noise]
    if not all(isinstance(text, str | os.PathLike) for text in texts):
        raise NoisegradError(
            f'`noise` takes a NoiseModel of noisegrad or text such as "depolarizing:0.01@layers", not {noise!r:.80}. '
            "`NoiseModel.from_backend` converts a device, and `from_aer` a noise model of Qiskit Aer. "
            "Put one of PennyLane's into its circuit, with `qml.add_noise`."
        )
    for text in map(str, texts):
        if text.lower().endswith(".json"):
            if onto or model.rules or type(model) is not NoiseModel:
                raise NoisegradError(
                    f"The saved noise model {text} must come first, and with no other device."
                )
            model = NoiseModel.load(text)
        elif text.strip().lower() != "none":
            _add_rule(model, text, placement)
    return model


def _add_rule(model: NoiseModel, text: str, default_placement: Sequence[str] | None) -> None:
    """Add the rule "channel:strengths@placements"."""
    rule, at, placements = text.partition("@")
    channel, _, numbers = rule.partition(":")
    try:
        # A Pauli string comes last, as in "pauli_error:0.1,XZ".
        strength = [part.strip() if _is_pauli_string(part) else float(part) for part in numbers.split(",")]
    except ValueError:
        raise NoisegradError(
            f"Cannot read the noise {text!r}. Write channel:strength, as in depolarizing:0.02, "
            "with an optional @placement, or give a NoiseModel."
        ) from None
    add_placed(model, channel + at + placements, strength, default_placement)


def _is_pauli_string(text: str) -> bool:
    letters = text.strip().upper()
    return bool(letters) and set(letters) <= set("IXYZ")
