"""Check an error that is only an estimate against methods that fail in other ways.

Pauli propagation misjudges its error on highly coherent states, where the terms that it drops all have one sign. Those
states have little entanglement, which is where a matrix product state is at its best. That in turn misses effects that
are linear in a tiny amplitude, which Pauli propagation gets right. So the result of one method, the *claim*, is set
beside those of the others, its *witnesses*. The exact method and trajectories are witnesses too, where they fit.

hearing.py runs them, and testimony.py weighs what they say. This module says which claims need that, and which rows of
a large batch get it.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from noisegrad.circuit import Samples
from noisegrad.engine.api import Call
from noisegrad.engine.frontend.spots import spread_out
from noisegrad.engine.select.hearing import LEAST_CHECK_SECONDS, Hearing
from noisegrad.engine.select.opinion import Excess, Opinion
from noisegrad.engine.select.panel import Panel

#: Of a larger batch, so many samples are checked first. That finds a method which fails on this circuit.
_FIRST_SPOTS = 4

#: A method may also fail on some inputs alone. So further samples are checked for as long as the claim took, or for so
#: many seconds.
_BATCH_SECONDS = 3.0

#: If that is too short for the whole batch, at most so many samples are picked from it. Each takes a pass over all.
_MAX_SPOTS = 64

#: Without a tolerance, a witness decides if its cover is within so many of the claim's own errors.
_DECIDING_ERRORS = 2.0


def checked_opinions(whole: Opinion, call: Call, panel_for: Callable[[Call], Panel]) -> list[Opinion]:
    """The result of a call under its own method, run by run, with the errors checked."""
    if whole.is_founded:
        return [whole]
    samples = max(call.samples, 1)
    opinions = []
    for run in range(call.runs):
        claim = whole.of_samples(slice(run * samples, (run + 1) * samples))
        checked = proven_within(claim, _relative_to(claim))
        if checked is None:
            checked = cross_checked(
                claim, call.spent / call.runs, panel_for(call.part(slice(run, run + 1))), None
            )
        opinions.append(checked)
    return opinions


def proven_within(claim: Opinion, excess: Excess) -> Opinion | None:
    """The claim with its proven errors, if those are small enough. No witness is then needed."""
    if excess(claim.founded) > 1:
        return None
    return claim._replace(errors=np.maximum(claim.errors, claim.founded))


def cross_checked(claim: Opinion, cost: float, panel: Panel, excess: Excess | None) -> Opinion:
    """A claim with its errors confirmed or widened, as far as the budget allows.

    Args:
        cost: The seconds that the claim took.
        panel: The candidates for the claim's call. What they have said so far counts.
        excess: Says which errors are small enough. By default those are up to twice the claim's own.
    """
    if isinstance(panel.problem.outputs[0], Samples):
        return claim  # two methods that are both right may still draw other bits
    if panel.call.samples < 2 * _FIRST_SPOTS or _exact_is_within(panel, max(cost, LEAST_CHECK_SECONDS)):
        return Hearing(claim, panel, excess or _relative_to(claim)).verdict(cost)
    return _checked_batch(claim, cost, panel, excess)


def _checked_batch(claim: Opinion, cost: float, panel: Panel, excess: Excess | None) -> Opinion:
    """Check a few unlike samples. Their cost says how many of the others can be checked too."""
    unproven = np.flatnonzero((claim.founded > claim.errors).any(axis=1))
    inputs = panel.call.inputs.reshape(panel.call.samples, -1)
    order = spread_out(_MAX_SPOTS, claim.outputs[unproven], claim.truncation[unproven], inputs[unproven])
    spots = unproven[order]

    first_spots, other_spots = np.split(spots, [_FIRST_SPOTS])
    verdict, seconds = _spot_checked(claim, first_spots, cost, panel, excess)
    if not seconds:  # no witness is within reach
        return verdict
    affordable = int(len(first_spots) * max(cost, _BATCH_SECONDS) / seconds)
    if affordable >= panel.call.samples:
        whole = Hearing(claim, panel, excess or _relative_to(claim)).verdict(cost)
        if whole.cross_checked:
            return whole
        return whole._replace(errors=np.maximum(whole.errors, verdict.errors))
    if len(other_spots[:affordable]):
        further, _ = _spot_checked(claim, other_spots[:affordable], cost, panel, excess)
        return verdict._replace(errors=np.maximum(verdict.errors, further.errors))
    return verdict


def _spot_checked(
    claim: Opinion, spots: np.ndarray, cost: float, panel: Panel, excess: Excess | None
) -> tuple[Opinion, float]:
    """The whole claim in the light of a check of some samples, and the seconds that the check took."""
    spot_claim = claim.of_samples(spots)
    spot_panel = panel.of_samples(spots)
    hearing = Hearing(spot_claim, spot_panel, excess or _relative_to(spot_claim))
    spot_verdict = hearing.verdict(cost, share=len(spots) / panel.call.samples)

    # An output whose error had to be widened on one sample may be as far off on any.
    widened = np.where(spot_verdict.errors > spot_claim.errors, spot_verdict.errors, 0.0).max(axis=0)
    errors = np.minimum(np.maximum(claim.errors, widened), claim.founded)
    return claim._replace(errors=errors), spot_panel.spent


def _exact_is_within(panel: Panel, seconds: float) -> bool:
    exact = [candidate for candidate in panel.candidates if candidate.method.exact]
    for candidate in exact:
        if not candidate.is_planned and candidate.price <= seconds:
            panel.hear(candidate, 0.0)
    return any(candidate.price <= seconds for candidate in exact)


def _relative_to(claim: Opinion) -> Excess:
    allowed = _DECIDING_ERRORS * claim.errors + claim.rounding

    def excess(errors: np.ndarray) -> float:
        with np.errstate(invalid="ignore"):  # an infinite error is no larger than an infinite one
            ratios = np.nan_to_num(errors / allowed, nan=0.0, posinf=np.inf)
        return float(ratios.max(where=claim.founded > claim.errors, initial=0))  # the others need no witness

    return excess
