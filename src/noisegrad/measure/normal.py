"""Shot noise from the normal distribution, where bits would cost too much.

The mean over many shots is nearly normal, by the central limit theorem. So a draw from the normal distribution with
the right mean and covariance can stand in for it, in a time that does not depend on the shots. That is an
approximation, and is made only where the user has allowed one by `tolerance` or `method`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from noisegrad.circuit import Circuit
from noisegrad.engine import Feature, Model, sampling_problem
from noisegrad.errors import NoisegradError
from noisegrad.measure.grouping import Group

# The bits of one evaluation may take so many planned seconds, or under a `method` so many times those of the mean.
# The covariance that a normal draw needs takes about as long.
BITS_SECONDS = 0.2
_BITS_OVER_MEAN = 10

#: The time to draw one bit's random number, or to multiply one factor into one shot's value.
_SECONDS_PER_NUMBER = 1e-8

#: The cost of a further shot is read from the plans for one shot and for this many.
_MANY_SHOTS = 128


def affords_bits(
    mean_model: Model, circuit: Circuit, groups: Sequence[Group], shots: int, allowed: float
) -> bool:
    """Whether every bit of these groups can be drawn in the seconds `allowed`. No clock is read for that."""
    under_tolerance = mean_model.method.name == "tolerance"  # then only exact bits count
    model = mean_model.using(None) if under_tolerance else mean_model
    # Any other method would list all the outcomes, at a cost that nobody knows beforehand.
    if not (model.method.predictable or Feature.WIDE_SAMPLES in model.method.features):
        return False
    factors = sum(len(product.factors) for group in groups for product in group.products)
    seconds = shots * factors * _SECONDS_PER_NUMBER
    if under_tolerance and seconds > allowed:  # which needs no plan
        return False
    mean_plan = model.plan_for(1)
    if not under_tolerance:
        allowed = max(allowed, _BITS_OVER_MEAN * mean_plan.seconds)
    if not mean_plan.fits or mean_plan.seconds + seconds > allowed:
        return False
    for group in groups:
        seconds += _seconds_to_draw(model, group.with_basis_change(circuit), tuple(group.wires), shots)
        if seconds > allowed:
            return False
    return True


def _seconds_to_draw(model: Model, circuit: Circuit, wires: tuple[int, ...], shots: int) -> float:
    sampling_circuit, output = sampling_problem(circuit, wires)
    try:
        sampler = model.derive(sampling_circuit, output)
        one_shot = sampler.plan_for(1)
        lists_outcomes = sampling_circuit.num_inputs == circuit.num_inputs
        many_shots = one_shot if lists_outcomes or not one_shot.fits else sampler.plan_for(_MANY_SHOTS)
    except NoisegradError:  # the method gives no bits of so many wires
        return np.inf
    if not many_shots.fits:
        return np.inf
    return one_shot.seconds + shots * max(many_shots.seconds - one_shot.seconds, 0) / _MANY_SHOTS


def draw_normal(
    covariance: np.ndarray, rng: np.random.Generator, leading: tuple[int, ...] = ()
) -> np.ndarray:
    """Noise with a mean of 0, shaped (*leading, ..., width), for covariances shaped (..., width, width)."""
    # A Cholesky factor would fail for outputs that are fully correlated. The symmetric root is unique, so a change in
    # the last digit cannot turn the draw around.
    variances, axes = np.linalg.eigh(covariance)
    root = (axes * np.sqrt(np.maximum(variances, 0))[..., None, :]) @ axes.mT
    return (root @ rng.standard_normal((*leading, *covariance.shape[:-1], 1)))[..., 0]
