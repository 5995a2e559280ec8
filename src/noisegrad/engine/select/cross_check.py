"""Check an error that is only an estimate against methods that fail in other ways.

Pauli propagation misjudges its error on highly coherent states, where the terms that it drops all have one sign. Those
states have little entanglement, which is where a matrix product state is at its best. That in turn misses effects that
are linear in a tiny amplitude, which Pauli propagation gets right. So the result of one method, the *claim*, is set
beside those of the others, its *witnesses*. The exact method and trajectories are witnesses too, where they fit.

If a witness is right, the claim is off by at most their gap plus the witness's error. That sum is the *cover*.

- A witness *decides* if its cover is small enough. The claim's error is then made at least the cover. Where the
  witness's own error is proven or statistical, the cover replaces the claim's error, and so can narrow it.
- A witness *conflicts* with the claim if the gap is larger than their two errors allow. The claim's error is then
  widened to the cover, unless the witness is shown to be the one that is wrong. A proof can show that. So can a
  witness that keeps moving towards a much more precise claim whose method tracks its fidelity.
  A witness that tracks its own fidelity also conflicts if it moves away from the claim as it is tightened.
- A witness *supports* the claim if it lands within the claim's error, though its own error is too wide to decide.

Witnesses are heard from the cheapest up, and tightened for as long as that promises to decide within a budget. A claim
that none decides takes its proven error instead, if that is not much wider and its method does not track its fidelity.

A method can be known to be *blind* to a part of the circuit (conjunctions.py). Its claim then takes no witness that is
blind too, and its error is at least the smallest cover or proof.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from noisegrad.circuit import Samples
from noisegrad.engine.api import Call
from noisegrad.engine.select.candidate import Candidate
from noisegrad.engine.select.opinion import Excess, Opinion
from noisegrad.engine.select.panel import Panel
from noisegrad.engine.select.spots import spread_out

#: The budget of a check, in estimated seconds of one core. Once the claim is credible, more is spent only up to what
#: the claim itself cost, or up to the least, which nobody would notice.
MAX_CHECK_SECONDS = 10.0
_LEAST_CHECK_SECONDS = 0.05

#: A witness whose error is more than so many times too wide to decide could agree with the claim by chance.
_INFORMATIVE_EXCESS = 5.0

#: Nor does a witness give support if it agrees as well with another that is so many of the claim's errors away.
_RIVAL_ERRORS = 3.0

#: A witness is tightened by at most this factor at once, since the next result may already settle the matter.
_MAX_STEP = 3.0

#: Of a larger batch, so many samples are checked first. That finds a method which fails on this circuit.
_FIRST_SPOTS = 4

#: A method may also fail on some inputs alone. So further samples are checked for as long as the claim took, or for so
#: many seconds.
_BATCH_SECONDS = 3.0

#: If that is too short for the whole batch, at most so many samples are picked from it. Each takes a pass over all.
_MAX_SPOTS = 64

#: Without a tolerance, a witness decides if its cover is within so many of the claim's own errors.
_DECIDING_ERRORS = 2.0

#: A claim that tracks its fidelity outweighs a witness that is at least so many of its errors away, and that has closed
#: at least this share of the gap in its last two tightenings.
_OUTWEIGHING_ERRORS = 4.0
_MIN_APPROACH = 0.03

#: A claim that no witness decides takes a proven error of up to so many times its own. A proof is usually far wider.
#: One so close suggests that the dropped parts could all push one way, as those of a projector do.
_CLOSE_PROOF = 6.0

#: Two simulations of the same number differ by rounding, as a share of its size or of 1.
_ROUNDING = 1e-12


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
    if panel.call.samples < 2 * _FIRST_SPOTS or _exact_is_within(panel, max(cost, _LEAST_CHECK_SECONDS)):
        return _Hearing(claim, panel, excess or _relative_to(claim)).verdict(cost)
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
        whole = _Hearing(claim, panel, excess or _relative_to(claim)).verdict(cost)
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
    spot_verdict = _Hearing(spot_claim, spot_panel, excess or _relative_to(spot_claim)).verdict(cost)

    # An output whose error had to be widened on one sample may be as far off on any.
    widened = np.where(spot_verdict.errors > spot_claim.errors, spot_verdict.errors, 0.0).max(axis=0)
    errors = np.minimum(np.maximum(claim.errors, widened), claim.founded)
    return claim._replace(errors=errors), sum(witness.spent for witness in spot_panel.candidates)


def _exact_is_within(panel: Panel, seconds: float) -> bool:
    exact = [candidate for candidate in panel.candidates if candidate.method.exact]
    for candidate in exact:
        if not candidate.is_planned and candidate.price <= seconds:
            panel.hear(candidate, 0.0)
    return any(candidate.price <= seconds for candidate in exact)


def _relative_to(claim: Opinion) -> Excess:
    allowed = _DECIDING_ERRORS * claim.errors + _rounding(claim)

    def excess(errors: np.ndarray) -> float:
        with np.errstate(invalid="ignore"):  # an infinite error is no larger than an infinite one
            ratios = np.nan_to_num(errors / allowed, nan=0.0, posinf=np.inf)
        return float(ratios.max(where=claim.founded > claim.errors, initial=0))  # the others need no witness

    return excess


def _with_close_proofs(verdict: Opinion) -> Opinion:
    is_close = verdict.founded <= _CLOSE_PROOF * verdict.errors
    return verdict._replace(
        errors=np.where(is_close, np.maximum(verdict.errors, verdict.founded), verdict.errors)
    )


def _rounding(claim: Opinion) -> np.ndarray:
    return _ROUNDING * np.maximum(abs(np.nan_to_num(claim.outputs, neginf=0.0)), 1)


class _Hearing:
    """One claim and its witnesses."""

    def __init__(self, claim: Opinion, panel: Panel, excess: Excess) -> None:
        self._claim = claim
        self._panel = panel
        self._excess = excess
        self._witnesses = [each for each in panel.candidates if type(each.method) is not type(claim.method)]
        self._is_blind = panel.is_blind(claim.method)
        if self._is_blind:
            self._witnesses = [each for each in self._witnesses if not panel.is_blind(each.method)]

    def verdict(self, cost: float) -> Opinion:
        """The claim with its errors checked. It took `cost` seconds."""
        verdict = self._after_hearing(cost)
        if not self._is_blind:
            return verdict
        covers = [self._gap(witness) + witness.opinions[-1].errors for witness in self._heard()]
        return verdict._replace(errors=np.maximum(verdict.errors, np.min([verdict.founded, *covers], axis=0)))

    def _after_hearing(self, cost: float) -> Opinion:
        """Hear witnesses until one decides or none is worth its price."""
        spent = 0.0
        while True:
            verdict, decided = self._judged()
            if decided and not any(self._may_recede(each, verdict) for each in self._heard()):
                return verdict
            credible = self._claim.method.tracks_fidelity or any(map(self._supports, self._heard()))
            credible &= not verdict.cross_checked  # which, while undecided, means that a witness conflicts
            budget = max(cost, _LEAST_CHECK_SECONDS) if credible else math.inf
            remaining = min(budget, MAX_CHECK_SECONDS) - spent
            promising = [each for each in self._witnesses if self._price_of_help(each, credible) <= remaining]
            if decided or not promising:
                remaining = MAX_CHECK_SECONDS - spent
                promising = [
                    each
                    for each in self._heard()
                    if self._may_recede(each, verdict) and each.price <= remaining
                ]
            if not promising:
                return (
                    verdict if decided or self._claim.method.tracks_fidelity else _with_close_proofs(verdict)
                )
            witness = min(promising, key=lambda each: each.outlay)
            spent -= witness.spent
            opinion = self._panel.hear(witness, remaining)
            spent += witness.spent
            if opinion is not None:
                # Half of what is allowed goes to the witness's error, and half to its gap from the claim.
                witness.tighten(lambda errors: 2 * self._excess(errors), at_most=_MAX_STEP)

    def _heard(self) -> list[Candidate]:
        return [witness for witness in self._witnesses if witness.opinions]

    def _judged(self) -> tuple[Opinion, bool]:
        """The claim in the light of each witness's last word, and whether no further one could change that much."""
        claim = self._claim
        founded_cover = claim.founded
        for witness in self._heard():
            founded_cover = np.minimum(founded_cover, self._gap(witness) + witness.opinions[-1].founded)
        if self._excess(founded_cover) <= 1:
            return claim._replace(errors=founded_cover, cross_checked=True), True

        errors = claim.errors
        has_conflict = False
        decided = False
        confirming_covers = []
        for witness in self._heard():
            opinion = witness.opinions[-1]
            gap = self._gap(witness)
            cover = np.minimum(gap + opinion.errors, founded_cover)
            conflicts = self._conflicts(witness)
            if conflicts.any():
                has_conflict = True
                errors = np.where(conflicts, np.maximum(errors, cover), errors)
                # A cover that is mostly gap would not shrink with a tighter witness, unless that witness is wrong.
                trusted_errors = opinion.founded if claim.method.tracks_fidelity else opinion.errors
                decided |= bool((2 * trusted_errors <= gap)[conflicts].all())
            elif self._excess(cover) <= 1:
                confirming_covers.append(cover)
        if confirming_covers:
            errors = np.maximum(errors, np.min(confirming_covers, axis=0))
            decided |= not has_conflict
        return claim._replace(errors=errors, cross_checked=has_conflict or decided), decided

    def _gap(self, witness: Candidate, tries_ago: int = 0) -> np.ndarray:
        return self._claim.gap_to(witness.opinions[-1 - tries_ago]) + _rounding(self._claim)

    def _conflicts(self, witness: Candidate) -> np.ndarray:
        """Which outputs are further apart than both errors allow, where the witness is not shown to be wrong."""
        claim = self._claim
        opinion = witness.opinions[-1]
        gap = claim.gap_to(opinion)
        # One statistical error in twenty falls short, but hardly any by half. So those count twice.
        leeway = claim.statistical + opinion.statistical + _rounding(claim)
        too_far = (gap > claim.errors + opinion.errors + leeway) | self._recedes(witness)
        witness_is_refuted = gap > claim.founded + opinion.errors + leeway
        claim_is_refuted = gap > claim.errors + opinion.founded + leeway
        return too_far & (claim_is_refuted | ~(witness_is_refuted | self._is_outweighed(witness)))

    def _recedes(self, witness: Candidate) -> np.ndarray:
        """The outputs for which a witness that tracks its fidelity misses the claim, and by more than before."""
        if not witness.method.tracks_fidelity or len(witness.opinions) < 2:
            return np.zeros(self._claim.errors.shape, bool)
        before, latest = witness.opinions[-2:]
        gap = self._gap(witness) - latest.statistical
        is_converging = latest.truncation < before.truncation
        return is_converging & (gap > np.maximum(self._claim.errors, self._gap(witness, 1)))

    def _may_recede(self, witness: Candidate, verdict: Opinion) -> bool:
        """Whether a witness that tracks its fidelity missed the verdict, and needs a second try to show its trend."""
        if not witness.method.tracks_fidelity or len(witness.opinions) != 1 or witness.gave_up:
            return False
        if verdict.cross_checked and any(each.opinions[-1].is_founded for each in self._heard()):
            return False
        gap = self._gap(witness) - witness.opinions[0].statistical
        return bool((gap > verdict.errors).any())

    def _is_outweighed(self, witness: Candidate) -> np.ndarray:
        """The outputs for which a witness is still on its way towards a far more precise claim."""
        if not self._claim.method.tracks_fidelity or len(witness.opinions) < 3:
            return np.zeros(self._claim.errors.shape, bool)
        latest, before, earliest = (self._gap(witness, tries_ago) for tries_ago in range(3))
        approaches = (latest <= before) & (before <= earliest) & (latest <= (1 - _MIN_APPROACH) * earliest)
        return approaches & (_OUTWEIGHING_ERRORS * self._claim.truncation <= latest)

    def _supports(self, witness: Candidate) -> bool:
        """One landing within the claim's error counts if the witness is informative. Otherwise it takes two."""
        if not self._lands_close(witness, 0) or any(
            self._also_fits(witness, rival) for rival in self._heard()
        ):
            return False
        is_informative = self._excess(witness.opinions[-1].errors) <= _INFORMATIVE_EXCESS
        return is_informative or (len(witness.opinions) > 1 and self._lands_close(witness, 1))

    def _also_fits(self, witness: Candidate, rival: Candidate) -> bool:
        """Whether a rival that tracks its fidelity is far from the claim, and yet within the witness's error."""
        if rival is witness or not rival.method.tracks_fidelity:
            return False
        opinion = witness.opinions[-1]
        is_far = self._gap(rival) > _RIVAL_ERRORS * self._claim.errors
        fits = opinion.gap_to(rival.opinions[-1]) <= opinion.errors
        return bool(is_far.any() and fits[is_far].all())

    def _lands_close(self, witness: Candidate, tries_ago: int) -> bool:
        opinion = witness.opinions[-1 - tries_ago]
        if not opinion.outputs.any():  # a method that has lost everything gives 0, and so might the claim
            return False
        errors = self._claim.errors
        finite = np.isfinite(errors)
        return bool(np.linalg.norm(self._gap(witness, tries_ago)[finite]) <= np.linalg.norm(errors[finite]))

    def _price_of_help(self, witness: Candidate, credible: bool) -> float:
        """What it would take for this witness to decide or, for a claim that is not yet credible, to be informative."""
        if witness.gave_up:
            return math.inf  # a try that just gets through says next to nothing
        if not witness.opinions or self._conflicts(witness).any():
            return witness.price
        excess = self._excess(witness.opinions[-1].errors)
        aims_to_inform = not credible and excess > _INFORMATIVE_EXCESS
        gain = excess / _INFORMATIVE_EXCESS if aims_to_inform else max(2 * excess, 1.0)
        return max(witness.price, witness.price_of_gain(gain, self._excess))
