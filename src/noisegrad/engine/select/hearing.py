"""Run the witnesses of one claim within a budget, and come to a verdict. testimony.py defines these words.

Witnesses are heard from the cheapest up, and tightened for as long as that promises to decide within a budget. If that
leaves any output undecided, the claim's error must cover a tighter run of its own method (convergence.py). Three more
precautions follow if that method does not track its fidelity.

- If no witness even supports the claim, its error gets a margin.
- It takes its proven error where that is not much wider, or somewhat wider if it has no support.
- It must cover what the method misses on small patches of the circuit (patch_check.py).

A method can be known to be *blind* to a part of the circuit (conjunctions.py). Its claim then takes no witness that is
blind too, and its error is at least the smallest cover or proof.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from noisegrad.engine.select.candidate import Candidate
from noisegrad.engine.select.convergence import cover_by_tighter_runs, cover_by_tighter_value
from noisegrad.engine.select.opinion import Excess, Opinion
from noisegrad.engine.select.panel import Panel
from noisegrad.engine.select.testimony import INFORMATIVE_EXCESS, Testimony

#: The budget of a check, in estimated seconds of one core. Once the claim is credible, more is spent only up to what
#: the claim itself cost, or up to the least, which nobody would notice.
MAX_CHECK_SECONDS = 10.0
LEAST_CHECK_SECONDS = 0.05

# Tighter runs of the claim's own method may cost as much as it or its witnesses did, within these seconds. So may
# its runs on patches. A claim without support gets the most.
_LEAST_SIDE_SECONDS = 0.2
_MAX_SIDE_SECONDS = 2.0

#: A long list of outputs is costly even at a loose setting. Its tighter run may take so many times as long as it did.
_LIST_OVERRUN = 6.0

#: A witness is tightened by at most this factor at once, since the next result may already settle the matter.
_MAX_STEP = 3.0

#: A claim that no witness decides takes a proven error of up to so many times its own. A proof is usually far wider.
#: One so close suggests that the dropped parts could all push one way, as those of a projector do.
_CLOSE_PROOF = 6.0

#: The same for a claim without support. A weak coupling to an ordered magnet adds up to over ten times the error.
_CLOSE_PROOF_IF_UNSUPPORTED = 25.0

#: The factor by which the error of a claim without support is widened. On kinds of circuit that the formulas were not
#: fitted to, the errors that fall short mostly do so by less.
_UNSUPPORTED_MARGIN = 2.0


class _Try(NamedTuple):
    """A witness to hear next, and the seconds that it may take."""

    witness: Candidate
    allowance: float


class Hearing:
    """One claim and its witnesses.

    Args:
        excess: Says which errors are small enough.
    """

    def __init__(self, claim: Opinion, panel: Panel, excess: Excess) -> None:
        self._claim = claim
        self._panel = panel
        self._excess = excess
        self._witnesses = [each for each in panel.candidates if type(each.method) is not type(claim.method)]
        self._is_blind = panel.is_blind(claim.method)
        if self._is_blind:
            self._witnesses = [each for each in self._witnesses if not panel.is_blind(each.method)]
        self._testimony = Testimony(claim, self._witnesses, excess)

    def verdict(self, cost: float, share: float = 1.0) -> Opinion:
        """The claim with its errors checked. It is this share of a batch that took `cost` seconds."""
        spent = 0.0
        while True:
            verdict, decided = self._testimony.judged()
            next_try = None if decided else self._helpful_try(verdict, cost, spent)
            next_try = next_try or self._second_try(verdict, spent)
            if next_try is None:
                break
            spent += self._hear(*next_try)

        checked_every_output = self._checked_every_output(verdict)
        verdict = verdict._replace(cross_checked=verdict.cross_checked and checked_every_output)
        if not (decided and checked_every_output):
            verdict = self._with_precautions(verdict, share * cost, MAX_CHECK_SECONDS - spent)
        if self._is_blind:
            verdict = verdict._replace(errors=np.maximum(verdict.errors, self._testimony.smallest_cover()))
        return verdict

    def _checked_every_output(self, verdict: Opinion) -> bool:
        """Whether each error was widened or confirmed. A conflict about one output says nothing of the others."""
        is_unchanged = verdict.errors == self._claim.errors
        return self._excess(np.where(is_unchanged, self._testimony.smallest_cover(), 0.0)) <= 1

    def _with_precautions(self, verdict: Opinion, cost: float, remaining: float) -> Opinion:
        """The verdict on a claim that no witness decided."""
        outlay = max(cost, sum(witness.spent for witness in self._witnesses), _LEAST_SIDE_SECONDS)
        budget = min(outlay if self._testimony.has_support() else math.inf, _MAX_SIDE_SECONDS, remaining)
        runs = self._panel.tighter_runs
        if self._claim.method.tracks_fidelity:
            return verdict.covering(cover_by_tighter_value(self._claim, runs, cost, budget))
        tighter_cover = cover_by_tighter_runs(self._claim, runs, cost, budget, self._budget_for_list(cost))
        verdict = self._with_margin(verdict.covering(tighter_cover))
        if verdict.is_founded:
            return verdict
        return verdict.covering(self._panel.patch_check.cover(self._claim, cost, budget))

    def _budget_for_list(self, cost: float) -> float:
        """Enough for one tighter run of several outputs, if each of them would have got one by itself."""
        seconds_for_one = _LEAST_SIDE_SECONDS if self._testimony.has_support() else _MAX_SIDE_SECONDS
        num_others = self._claim.outputs.shape[1] - 1
        return min(num_others * seconds_for_one, _LIST_OVERRUN * cost)

    def _with_margin(self, verdict: Opinion) -> Opinion:
        """The verdict with its proven errors where those are close, and else with a margin if it has no support."""
        errors = verdict.errors
        close_proof = _CLOSE_PROOF
        if not self._testimony.has_support():
            close_proof = _CLOSE_PROOF_IF_UNSUPPORTED
            errors = np.maximum(errors, _UNSUPPORTED_MARGIN * self._claim.errors)
        has_close_proof = verdict.founded <= close_proof * verdict.errors
        return verdict._replace(
            errors=np.where(has_close_proof, np.maximum(verdict.errors, verdict.founded), errors)
        )

    def _helpful_try(self, verdict: Opinion, cost: float, spent: float) -> _Try | None:
        """The cheapest try that promises to help an undecided verdict, within what is left of the budget."""
        is_backed = self._claim.method.tracks_fidelity or self._testimony.has_support()
        has_conflict = verdict.cross_checked  # as it is undecided
        credible = is_backed and not has_conflict
        budget = max(cost, LEAST_CHECK_SECONDS) if credible else math.inf
        remaining = min(budget, MAX_CHECK_SECONDS) - spent
        promising = [each for each in self._witnesses if self._price_of_help(each, credible) <= remaining]
        return _cheapest(promising, remaining)

    def _second_try(self, verdict: Opinion, spent: float) -> _Try | None:
        """The cheapest try that would show whether a witness which disagrees is moving away from the verdict."""
        remaining = MAX_CHECK_SECONDS - spent
        doubters = [each for each in self._testimony.heard() if self._testimony.may_recede(each, verdict)]
        return _cheapest([each for each in doubters if each.price <= remaining], remaining)

    def _hear(self, witness: Candidate, allowance: float) -> float:
        """Let a witness make its next try, and return the seconds that it took."""
        spent_before = witness.spent
        if self._panel.hear(witness, allowance) is not None:
            # Half of what is allowed goes to the witness's error, and half to its gap from the claim.
            witness.tighten(lambda errors: 2 * self._excess(errors), at_most=_MAX_STEP)
        return witness.spent - spent_before

    def _price_of_help(self, witness: Candidate, credible: bool) -> float:
        """What it would take for this witness to decide or, for a claim that is not yet credible, to be informative."""
        if witness.gave_up:
            return math.inf  # a try that just gets through says next to nothing
        if not witness.opinions or self._testimony.conflicts(witness).any():
            return witness.price
        excess = self._excess(witness.opinions[-1].errors)
        aims_to_inform = not credible and excess > INFORMATIVE_EXCESS
        gain = excess / INFORMATIVE_EXCESS if aims_to_inform else max(2 * excess, 1.0)
        return max(witness.price, witness.price_of_gain(gain, self._excess))


def _cheapest(witnesses: list[Candidate], allowance: float) -> _Try | None:
    return _Try(min(witnesses, key=lambda each: each.outlay), allowance) if witnesses else None
