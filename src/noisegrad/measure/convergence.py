"""Take a covariance from approximate methods, by tightening them until the result of one stands still.

The method that suits a value is too loose for its variance, which is a small difference of two sums over all pairs of
terms. The method's own error does not help either: it holds for each sum alone, and most of it cancels between them.
So the covariance is taken on a *ladder* of ever tighter methods, until three rungs in a row agree.

The value's kind of method goes first. But the pairs reach much further than single terms, and another kind may suit
them better. So each kind has a ladder, and the one that will have cost least takes the next step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from noisegrad.engine import MPO, MPS, Method, PauliPropagation, Trajectories
from noisegrad.errors import NoisegradError, TooLargeError
from noisegrad.measure.budget import TimeBudget

#: The kinds of method that may step in for the value's, on their first rungs. A noisy circuit refuses this MPS, since
#: the few trajectories that it could afford might agree by chance.
_RIVALS: Sequence[Method] = (PauliPropagation(0.01), MPO(16), MPS(8))

#: Each ladder starts so many seconds behind the one before it. With less, the rivals waste a quarter of the time of the
#: job `heavy-hex` in benchmarks/shots.py, where the first ladder settles.
_HEAD_START = 15.0
#: A rung is expected to cost so many times the one below it.
_COST_GROWTH = 3.0
#: The first two rungs may take only these shares of the time that is left, since a dearer third must follow.
_EARLY_SHARES = (0.1, 0.3)

#: A method that drops what falls below its `resolution` starts here, whatever the value took, and takes long steps.
#: The first rungs then cost next to nothing beside the last.
_FIRST_RESOLUTION = 0.01
_RESOLUTION_STEP = 3.0
# Any other method starts as it is, so its steps are shorter. A random one's cost grows as the square of its step.
_OTHER_STEP = 2.0
_RANDOM_STEP = 1.5

_MAX_RUNGS = 8

# The share by which the last rung may differ from the one before it, and from the one before that.
# `python benchmarks/shots.py accuracy` measures the errors that these leave.
_LAST_CHANGE = 0.05
_EARLIER_CHANGE = 0.1
#: A result can creep through the short steps of a bond dimension while it is far off, so those must agree this much
#: more closely. The steps of `Trajectories` are short too, but its results only scatter.
_SHORT_STEP_STRICTNESS = 3.0

#: Changes are compared with the variance plus this share of the one in a maximally mixed state. Without that, the
#: variance of a conserved quantity, which is 0, would never settle.
_NEGLIGIBLE = 1e-4

#: Gives covariances shaped (..., width, width) by a method, within a share of the budget's remaining time.
CovarianceBy = Callable[[Method, float], np.ndarray]


class Rung(NamedTuple):
    """A place on the ladders: which of the `contenders`, and how many times it was tightened."""

    contender: int
    height: int

    def method(self, methods: Sequence[Method]) -> Method:
        """The method with the effort of this rung. A random one draws afresh on each."""
        method = methods[self.contender]
        if method.resolution:
            return method.tightened(method.resolution / _FIRST_RESOLUTION * _RESOLUTION_STEP**self.height)
        step = _RANDOM_STEP if method.random else _OTHER_STEP
        return method.tightened(step**self.height).redrawn(self.height) if self.height else method


class Converged(NamedTuple):
    """A covariance, and the lowest rung from which on all results were close to it."""

    covariance: np.ndarray
    sufficient_rung: Rung


def contenders(value_method: Method) -> list[Method]:
    """The method of each ladder, with the value's first if that is approximate."""
    rivals = [rival for rival in _RIVALS if rival.name != value_method.name]
    return rivals if value_method.exact else [value_method, *rivals]


def are_close(covariance: np.ndarray, reference: np.ndarray, share: float, scales: np.ndarray) -> bool:
    """Whether each entry is within this share of the reference's variances. `scales` is as for `converge`."""
    deviations = np.sqrt(abs(np.diagonal(reference, axis1=-2, axis2=-1)) + _NEGLIGIBLE * scales)
    allowed = share * deviations[..., :, None] * deviations[..., None, :]
    return bool((abs(covariance - reference) <= allowed).all())


def converge(
    covariance_by: CovarianceBy, methods: Sequence[Method], scales: np.ndarray, budget: TimeBudget
) -> Converged:
    """Climb the ladders until one settles.

    Args:
        methods: The `contenders`.
        scales: For each column, about its variance in a maximally mixed state.
        budget: The one that `covariance_by` spends from.

    Raises:
        TooLargeError: None has settled within the budget.
    """
    ladders = [_Ladder(methods, contender, scales) for contender in range(len(methods))]
    climbing = list(ladders)
    while climbing and budget.spent < budget.seconds:
        ladder = min(climbing, key=lambda ladder: ladder.outlay)
        spent_before = budget.spent
        try:
            covariance = covariance_by(ladder.next_method, ladder.next_share)
        except NoisegradError:  # it is too slow or too large, or cannot simulate this circuit
            climbing.remove(ladder)
            continue
        ladder.add(covariance, budget.spent - spent_before)
        sufficient_rung = ladder.sufficient_rung()
        if sufficient_rung is not None:
            return Converged(covariance, sufficient_rung)
        if len(ladder.results) == _MAX_RUNGS:
            climbing.remove(ladder)
    raise TooLargeError(_refusal(ladders, budget))


class _Ladder:
    """The results of one contender so far, and what they cost."""

    def __init__(self, methods: Sequence[Method], contender: int, scales: np.ndarray) -> None:
        self.results: list[np.ndarray] = []
        self._methods = methods
        self._contender = contender
        self._scales = scales
        self._spent = contender * _HEAD_START
        self._last_cost = 0.0

    def method_at(self, height: int) -> Method:
        return Rung(self._contender, height).method(self._methods)

    @property
    def next_method(self) -> Method:
        return self.method_at(len(self.results))

    @property
    def next_share(self) -> float:
        """The most that the next rung may take of the time that is left."""
        height = len(self.results)
        return _EARLY_SHARES[height] if height < len(_EARLY_SHARES) else 1.0

    @property
    def outlay(self) -> float:
        """What it is expected to have cost after its next rung."""
        return self._spent + _COST_GROWTH * self._last_cost

    def add(self, covariance: np.ndarray, seconds: float) -> None:
        self.results.append(covariance)
        self._spent += seconds
        self._last_cost = seconds

    def sufficient_rung(self) -> Rung | None:
        """The lowest of the last three that is close to the top one, or None if they have not settled."""
        top = len(self.results) - 1
        if self.method_at(top) == self.next_method:  # it has no effort to raise
            return Rung(self._contender, top)
        if (
            top < 2
            or not self._is_close(top - 1, _LAST_CHANGE)
            or not self._is_close(top - 2, _EARLIER_CHANGE)
        ):
            return None
        return Rung(self._contender, top - 2 if self._is_close(top - 2, _LAST_CHANGE) else top - 1)

    def _is_close(self, height: int, share: float) -> bool:
        method = self._methods[self._contender]
        if not method.resolution and not isinstance(method, Trajectories):
            share /= _SHORT_STEP_STRICTNESS
        return are_close(self.results[height], self.results[-1], share, self._scales)


def _refusal(ladders: Sequence[_Ladder], budget: TimeBudget) -> str:
    sentences = [
        "The value can be simulated, but not its shot noise. That depends on all pairs of terms, and no method had "
        f"settled to 10% within the memory and the {budget.seconds:,.0f} s allowed."
    ]
    last_results = [
        f"{ladder.results[height].max():.4g} by {ladder.method_at(height).label}"
        for ladder in ladders
        for height in range(len(ladder.results))[-2:]
    ]
    if last_results:
        sentences.append(
            f"The last results for the largest variance of one shot were {', '.join(last_results)}."
        )
    sentences.append("Fewer terms, fewer layers or smaller angles would help.")
    return " ".join(sentences)
