"""Read outputs for many sets of weights in each run: exactly, or from shots.

Both readers take weights (runs, sets, weights), inputs (runs, rows, inputs) or None, and strengths
(runs, strengths). They give (runs, sets, rows, outputs).
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from noisegrad.circuit import Circuit, Probabilities, Z
from noisegrad.errors import NoisegradError, TooLargeError
from noisegrad.learn.device import Device
from noisegrad.learn.grouping import Group, group_outputs

if TYPE_CHECKING:
    from noisegrad.engine import Model

# Up to here, counts are drawn from the probabilities of all outcomes, at a cost that ignores the shots.
MAX_TABLE_WIRES = 12
MAX_SAMPLED_BITS = 10**9
_BITS_PER_CALL = 4_000_000


class Exact:
    def __init__(self, model: Model) -> None:
        self.model = model

    def __call__(self, weights: np.ndarray, inputs: np.ndarray | None, strengths: np.ndarray) -> np.ndarray:
        runs, sets, count = weights.shape
        if sets > 1:
            inputs = None if inputs is None else np.repeat(inputs, sets, axis=0)
            strengths = np.repeat(strengths, sets, axis=0)
        values = self.model.lockstep(weights.reshape(runs * sets, count), inputs, strengths)
        return np.ascontiguousarray(values).reshape(runs, sets, -1, self.model.width)


class Sampler:
    """Spends `shots` on each group of outputs that share a basis, and charges them to the device.

    `calibration` holds the mean sign read on each wire after preparing 0 and 1, shaped (runs, 2, wires).
    With it, readout error is inverted.
    """

    def __init__(
        self,
        device: Device,
        circuit: Circuit,
        outputs: Sequence[Any],
        shots: int,
        calibration: np.ndarray | None = None,
    ) -> None:
        self.device = device
        self.shots = shots
        self.constants, groups = group_outputs(outputs)
        if calibration is not None and (calibration[:, 0] == calibration[:, 1]).any():
            raise NoisegradError("Readout error cannot be inverted: a wire reads the same for 0 and for 1.")
        self._draws = [
            _choose(group, calibration)(self, group, group.turned(circuit), calibration) for group in groups
        ]

    def __call__(self, weights: np.ndarray, inputs: np.ndarray | None, strengths: np.ndarray) -> np.ndarray:
        runs, sets, _ = weights.shape
        rows = 1 if inputs is None else inputs.shape[1]
        self.device.shots_spent += len(self._draws) * self.shots * sets * rows
        values = np.tile(self.constants, (runs, sets, rows, 1))
        for draw in self._draws:
            values += draw(weights, inputs, strengths)
        return values


class _Draw:
    """One way to sample a group. All give the same statistics."""

    def __init__(
        self, sampler: Sampler, group: Group, circuit: Circuit, calibration: np.ndarray | None
    ) -> None:
        self.device, self.shots, self.width = sampler.device, sampler.shots, len(sampler.constants)
        self.group = group
        self.calibration = calibration
        self.exact = Exact(self.device.build(circuit, self.outputs()))

    def outputs(self) -> list[Any]:
        return [Z(0)]

    def values(self, bits: np.ndarray, run: int) -> np.ndarray:
        signs = 1.0 - 2.0 * bits
        if self.calibration is not None:
            zero, one = self.calibration[run][:, self.group.wires]
            signs = (2 * signs - zero - one) / (zero - one)
        return self.group.values(signs, self.width)

    def __call__(self, weights: np.ndarray, inputs: np.ndarray | None, strengths: np.ndarray) -> np.ndarray:
        """Draws whole bit strings, which works at any width."""
        wires, rows = self.group.wires, 1 if inputs is None else inputs.shape[1]
        if self.shots * len(wires) > MAX_SAMPLED_BITS:
            raise TooLargeError(
                f"{self.shots:,} shots of {len(wires)} wires are more than {MAX_SAMPLED_BITS:,} bits. "
                "Take fewer shots."
            )
        most = max(1, _BITS_PER_CALL // len(wires))
        total = np.zeros((*weights.shape[:2], rows, self.width))
        for run, variant, row in np.ndindex(total.shape[:3]):
            for start in range(0, self.shots, most):
                bits = self.exact.model.sample(
                    weights[run, variant],
                    None if inputs is None else inputs[run, row],
                    shots=min(most, self.shots - start),
                    wires=wires,
                    seed=int(self.device.generators[run].integers(2**63)),
                    strengths=strengths[run],
                )
                total[run, variant, row] += self.values(bits, run).sum(axis=0)
        return total / self.shots


class _Multinomial(_Draw):
    def __init__(
        self, sampler: Sampler, group: Group, circuit: Circuit, calibration: np.ndarray | None
    ) -> None:
        super().__init__(sampler, group, circuit, calibration)
        outcomes = np.array(list(itertools.product((0, 1), repeat=len(group.wires))))
        runs = range(1 if calibration is None else len(calibration))
        self.tables = np.stack([self.values(outcomes, run) for run in runs])[:, None]

    def outputs(self) -> list[Any]:
        return [Probabilities(self.group.wires)]

    def __call__(self, weights: np.ndarray, inputs: np.ndarray | None, strengths: np.ndarray) -> np.ndarray:
        chances = np.maximum(self.exact(weights, inputs, strengths), 0)
        chances /= chances.sum(axis=-1, keepdims=True)
        counts = np.stack([rng.multinomial(self.shots, p) for rng, p in zip(self.device.generators, chances)])
        return (counts / self.shots) @ self.tables


class _Binomial(_Draw):
    def outputs(self) -> list[Any]:
        return [self.group.observable()]

    def __call__(self, weights: np.ndarray, inputs: np.ndarray | None, strengths: np.ndarray) -> np.ndarray:
        miss, hit = self.group.two_values() or (0, 0)
        chances = np.clip((self.exact(weights, inputs, strengths) - miss) / (hit - miss), 0, 1)
        counts = np.stack([rng.binomial(self.shots, p) for rng, p in zip(self.device.generators, chances)])
        return (miss + (hit - miss) * counts / self.shots) * (
            np.arange(self.width) == self.group.products[0].column
        )


def _choose(group: Group, calibration: np.ndarray | None) -> type[_Draw]:
    if calibration is None and group.two_values():
        return _Binomial
    return _Multinomial if len(group.wires) <= MAX_TABLE_WIRES else _Draw
