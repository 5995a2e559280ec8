"""Compare a claim with tighter runs of its own method.

A method can be wrong in the same way at every setting, so such runs never confirm a claim. But they often refute one.
An estimated error falls short mostly at loose settings, on kinds of circuit that its formula was not fitted to. Those
runs are also the cheapest, and a tighter one that costs a fraction of a second has moved most of the way to the truth.
"""

from __future__ import annotations

import numpy as np

from noisegrad.engine.select.opinion import Opinion
from noisegrad.engine.select.side_runs import SideRuns

#: Each run aims at an error that is so many times smaller than the last, and is taken to cost so many times as much.
_STEP = 3.0

#: The most runs for one claim.
_MAX_RUNS = 4

#: A tighter run without an error of its own is taken to have come at least half of the way to the truth.
_GAP_MARGIN = 2.0

#: Such a run may take so many times as long as the claim did.
_VALUE_OVERRUN = 2.0


def cover_by_tighter_runs(
    claim: Opinion, runs: SideRuns, cost: float, budget: float, first_budget: float
) -> np.ndarray:
    """The claim's gap to the tightest run within the budget, plus that run's error.

    Args:
        cost: The seconds that the claim took.
        first_budget: The first run may take so many seconds, even if that is past the budget.
    """
    tightest = claim
    for _ in range(_MAX_RUNS):
        method = tightest.method.rebalanced(_STEP, 1.0)
        allowance = max(budget, first_budget) if tightest is claim else budget
        if method not in runs and _STEP * cost > allowance:
            break
        opinion, cost = runs.run(method, allowance)
        if opinion is None:
            break
        tightest = opinion
        budget -= cost
    return claim.gap_to(tightest) + tightest.errors


def cover_by_tighter_value(claim: Opinion, runs: SideRuns, cost: float, budget: float) -> np.ndarray:
    """Twice the claim's gap to one tighter run. That is enough for a method that tracks its fidelity.

    Most of the claim's time went into its errors, unless it went into random draws. So a tighter run without errors
    takes about as long, and even a claim that took more than the budget can have one.
    """
    method = claim.method.rebalanced(_STEP, 1.0)
    if claim.statistical.any() and _STEP * cost > budget:
        return claim.errors
    opinion = runs.run(method, max(_VALUE_OVERRUN * cost, budget), with_errors=False).opinion
    return claim.errors if opinion is None else _GAP_MARGIN * claim.gap_to(opinion)
