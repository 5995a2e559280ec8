"""Weigh one method's result, the *claim*, against the results of others, its *witnesses*.

If a witness is right, the claim is off by at most their gap plus the witness's error. That sum is the *cover*.

- A witness *decides* if its cover is small enough. The claim's error is then made at least the cover. Where the
  witness's own error is proven or statistical, the cover replaces the claim's error, and so can narrow it.
- A witness *conflicts* with the claim if neither value is within the error of the other. The claim's error is then
  widened to the cover, unless the witness is shown to be the one that is wrong. A proof can show that. So can a
  witness that keeps moving towards a much more precise claim whose method tracks its fidelity.
- Errors are often ten times too wide, so the values count too. A witness also conflicts if it *recedes* from the claim
  as it is tightened, or if it is *seconded*: another witness misses the claim in the same way.
- A witness *supports* the claim if it lands within the claim's error, though its own error is too wide to decide.

A method *tracks its fidelity* if it knows how far its whole state is from the true one, as an MPS does. Its errors
seldom fall far short, so its word counts for more.

hearing.py decides which witnesses run, and how far they are tightened.
"""

from __future__ import annotations

import numpy as np

from noisegrad.engine.select.candidate import Candidate
from noisegrad.engine.select.opinion import Excess, Opinion

#: A witness whose error is more than so many times too wide to decide could agree with the claim by chance.
INFORMATIVE_EXCESS = 5.0

#: A claim that tracks its fidelity outweighs a witness that is at least so many of its errors away, and that has closed
#: at least this share of the gap in its last two tightenings.
_OUTWEIGHING_ERRORS = 4.0
_MIN_APPROACH = 0.03


class Testimony:
    """What the witnesses have said so far about one claim.

    Args:
        excess: Says which errors are small enough.
    """

    def __init__(self, claim: Opinion, witnesses: list[Candidate], excess: Excess) -> None:
        self._claim = claim
        self._witnesses = witnesses
        self._excess = excess

    def heard(self) -> list[Candidate]:
        """The witnesses that have given a result."""
        return [witness for witness in self._witnesses if witness.opinions]

    def judged(self) -> tuple[Opinion, bool]:
        """The claim in the light of each witness's last word, and whether no further one could change that much."""
        claim = self._claim
        founded_cover = claim.founded
        for witness in self.heard():
            founded_cover = np.minimum(founded_cover, self._gap(witness) + witness.opinions[-1].founded)
        if self._excess(founded_cover) <= 1:
            return claim._replace(errors=founded_cover, cross_checked=True), True

        errors = claim.errors
        has_conflict = False
        decided = False
        confirming_covers = []
        for witness in self.heard():
            opinion = witness.opinions[-1]
            gap = self._gap(witness)
            cover = np.minimum(gap + opinion.errors, founded_cover)
            conflicts = self.conflicts(witness)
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

    def has_support(self) -> bool:
        """Whether any witness supports the claim."""
        return any(map(self._supports, self.heard()))

    def smallest_cover(self) -> np.ndarray:
        """For each output, the least of the witnesses' covers and the claim's own proven error."""
        covers = [self._gap(witness) + witness.opinions[-1].errors for witness in self.heard()]
        return np.min([self._claim.founded, *covers], axis=0)

    def conflicts(self, witness: Candidate) -> np.ndarray:
        """Which outputs conflict, where the witness is not shown to be wrong."""
        claim = self._claim
        opinion = witness.opinions[-1]
        gap = claim.gap_to(opinion)
        # One statistical error in twenty falls short, but hardly any by half. So those count twice.
        leeway = claim.statistical + opinion.statistical + claim.rounding
        too_far = (
            (gap > np.maximum(claim.errors, opinion.errors) + leeway)
            | self._recedes(witness)
            | self._is_seconded(witness)
        )
        witness_is_refuted = gap > claim.founded + opinion.errors + leeway
        claim_is_refuted = gap > claim.errors + opinion.founded + leeway
        return too_far & (claim_is_refuted | ~(witness_is_refuted | self._is_outweighed(witness)))

    def may_recede(self, witness: Candidate, verdict: Opinion) -> bool:
        """Whether a witness that tracks its fidelity missed the verdict, and needs a second try to show its trend."""
        if not witness.method.tracks_fidelity or len(witness.opinions) != 1 or witness.gave_up:
            return False
        if verdict.cross_checked and any(each.opinions[-1].is_founded for each in self.heard()):
            return False
        gap = self._gap(witness) - witness.opinions[0].statistical
        return bool((gap > verdict.errors).any())

    def _gap(self, witness: Candidate, tries_ago: int = 0) -> np.ndarray:
        return self._claim.gap_to(witness.opinions[-1 - tries_ago]) + self._claim.rounding

    def _recedes(self, witness: Candidate) -> np.ndarray:
        """The outputs for which a witness moves away from the claim, and would miss it after one more such move."""
        # A claim that tracks its fidelity is on firmer ground than the wandering of a loose witness.
        if self._claim.method.tracks_fidelity or len(witness.opinions) < 2:
            return np.zeros(self._claim.errors.shape, bool)
        before, latest = witness.opinions[-2:]
        gap = self._gap(witness) - latest.statistical
        move = gap - self._gap(witness, 1)
        is_trend = latest.truncation < before.truncation
        # An error that fills the whole range shows no progress, but a second move does.
        if len(witness.opinions) > 2:
            is_trend |= self._gap(witness, 1) > self._gap(witness, 2)
        return is_trend & (move > 0) & (gap + move > self._claim.errors)

    def _is_seconded(self, witness: Candidate) -> np.ndarray:
        """The outputs for which a witness misses the claim, and is far closer to another witness that does too.

        One of the two must track its fidelity, since the other methods fail in similar ways.
        """
        opinion = witness.opinions[-1]
        is_seconded = np.zeros(opinion.errors.shape, bool)
        for other in self.heard():
            if other.method.tracks_fidelity != witness.method.tracks_fidelity:
                excess_gap = np.minimum(self._gap(witness), self._gap(other)) - self._claim.errors
                is_seconded |= excess_gap > opinion.gap_to(other.opinions[-1])
        return is_seconded

    def _is_outweighed(self, witness: Candidate) -> np.ndarray:
        """The outputs for which a witness is still on its way towards a far more precise claim."""
        if not self._claim.method.tracks_fidelity or len(witness.opinions) < 3:
            return np.zeros(self._claim.errors.shape, bool)
        latest, before, earliest = (self._gap(witness, tries_ago) for tries_ago in range(3))
        approaches = (latest <= before) & (before <= earliest) & (latest <= (1 - _MIN_APPROACH) * earliest)
        return approaches & (_OUTWEIGHING_ERRORS * self._claim.truncation <= latest)

    def _supports(self, witness: Candidate) -> bool:
        """Two landings within the claim's error count. One does if the witness is informative, and fits no rival."""
        if not self._lands_close(witness, 0):
            return False
        if len(witness.opinions) > 1 and self._lands_close(witness, 1):
            return True
        is_informative = self._excess(witness.opinions[-1].errors) <= INFORMATIVE_EXCESS
        return is_informative and not any(self._also_fits(witness, rival) for rival in self.heard())

    def _also_fits(self, witness: Candidate, rival: Candidate) -> bool:
        """Whether a rival that tracks its fidelity misses the claim, and yet is within the witness's error."""
        if rival is witness or not rival.method.tracks_fidelity:
            return False
        opinion = witness.opinions[-1]
        is_far = self._gap(rival) > self._claim.errors
        fits = opinion.gap_to(rival.opinions[-1]) <= opinion.errors
        return bool(is_far.any() and fits[is_far].all())

    def _lands_close(self, witness: Candidate, tries_ago: int) -> bool:
        opinion = witness.opinions[-1 - tries_ago]
        if not opinion.outputs.any():  # a method that has lost everything gives 0, and so might the claim
            return False
        errors = self._claim.errors
        finite = np.isfinite(errors)
        return bool(np.linalg.norm(self._gap(witness, tries_ago)[finite]) <= np.linalg.norm(errors[finite]))
