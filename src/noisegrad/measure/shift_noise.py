"""The shot noise of a parameter-shift gradient.

Each shifted circuit and each row has shots of its own, so their variances add up, each times its squared coefficient.
On a wide circuit one variance can take a second, and a gradient has a thousand shifts. But a shift moves one gate among
many, so the shifted circuits have much the same variance, and a few that are picked at random stand for them all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from noisegrad.errors import NoisegradError
from noisegrad.measure.normal import draw_normal
from noisegrad.measure.shift_rule import SHIFTS_PER_CALL, Shift, ShiftRule

#: The shifted circuits whose mean variance one drawn gradient takes. Each gradient picks others, so the noise has the
#: right size on average. More would make each step of training slower in proportion.
_PROBES = 2

# A gradient's variance is sampled from so many shifts at a time, until its standard error is this share of it.
_SAMPLED_SHIFTS = 8
_SAMPLING_ERROR = 0.03

#: Takes some shifts to the variance of the loss at each, shaped (shifts, rows).
Variances = Callable[[Sequence[Shift]], np.ndarray]


def probes(rule: ShiftRule, weights: np.ndarray, generators: Sequence[np.random.Generator]) -> np.ndarray:
    """For each run, the weights and offsets of a few random shifts, shaped (runs, shifts, weights)."""
    weight_sets = []
    for run_weights, rng in zip(weights, generators):
        shifts = [rule.shifts[number] for number in rng.choice(len(rule.shifts), _PROBES)]
        weight_sets.append(rule.shifted(run_weights[None], shifts))
    return np.concatenate(weight_sets)


def derivative_noise(
    rule: ShiftRule, covariance: np.ndarray, generators: Sequence[np.random.Generator]
) -> np.ndarray:
    """Noise shaped (runs, angles, rows, outputs), from one shift's covariance, (runs, rows, outputs, outputs)."""
    angles, _, coefficients = zip(*rule.shifts)
    scales = np.sqrt(np.bincount(angles, np.square(coefficients)))
    noise = [draw_normal(each, rng, leading=scales.shape) for each, rng in zip(covariance, generators)]
    return scales[:, None, None] * np.stack(noise)


def summed_variance(
    rule: ShiftRule, variances: Variances, weights: np.ndarray, inputs: np.ndarray | None
) -> float:
    """The variance of one run's gradient, summed over the weights, from every shift."""
    factors = _factors(rule, weights, inputs)
    blocks = [slice(start, start + SHIFTS_PER_CALL) for start in range(0, len(factors), SHIFTS_PER_CALL)]
    return float(sum((factors[block] * variances(rule.shifts[block])).sum() for block in blocks))


def sampled_variance(
    rule: ShiftRule, variances: Variances, weights: np.ndarray, inputs: np.ndarray | None
) -> float:
    """As `summed_variance`, from shifts that are picked in proportion to how much they count."""
    factors = _factors(rule, weights, inputs)
    if not factors.any():
        return 0.0
    probabilities = factors.sum(axis=1) / factors.sum()
    rng = np.random.default_rng(0)
    samples: list[float] = []
    while len(samples) < len(factors):
        numbers = rng.choice(len(factors), _SAMPLED_SHIFTS, p=probabilities)
        parts = factors[numbers] * variances([rule.shifts[number] for number in numbers])
        samples.extend(parts.sum(axis=1) / probabilities[numbers])
        # A variance of 0 at every shift so far may be luck.
        if np.std(samples, ddof=1) / np.sqrt(len(samples)) < _SAMPLING_ERROR * np.mean(samples):
            return float(np.mean(samples))
    return summed_variance(rule, variances, weights, inputs)


def _factors(rule: ShiftRule, weights: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
    """By how much the variance of each shift and row counts, through the squared chain rule: (shifts, rows)."""
    jacobian = rule.angles.jacobian(weights[0], None if inputs is None else inputs[0])[0]
    if not np.isfinite(jacobian).all():
        raise NoisegradError(
            "An angle's formula has an infinite derivative at these weights, as sqrt has at 0, so no number of "
            "shots gives the gradient. Move the weights away from that edge."
        )
    by_angle = (jacobian**2).sum(axis=-1).reshape(-1, rule.num_angles).T
    return np.array([shift.coefficient**2 * by_angle[shift.angle] for shift in rule.shifts])
