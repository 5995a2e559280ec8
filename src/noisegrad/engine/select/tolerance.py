"""Choose, for each call, the cheapest method whose error stays within a tolerance.

Nobody knows beforehand which method will win, so they race. Each starts from a cheap, loose try. The one that would
have cost least after its next try goes next, and is tightened if its error is still too large. The exact method runs
in the race too, and ends it once it is the cheapest way forward. So a race costs a small multiple of its winner.

A result within the tolerance wins at once if its error is proven or statistical. Otherwise the other methods check it
(cross_check.py). If they widen its error past the tolerance, the race goes on.

Costs are seconds of one core, estimated from counted work and never read from a clock, so a call always chooses alike.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from noisegrad.engine.api import NOTHING, Call, Feature, Gradients, Method, Plan, Problem, Simulation
from noisegrad.engine.select.candidate import Candidate
from noisegrad.engine.select.choice import LONG_PLANNING_SECONDS, ExactGuess, guess_exact_cost
from noisegrad.engine.select.cross_check import checked_opinions, cross_checked, proven_within
from noisegrad.engine.select.exact import Exact
from noisegrad.engine.select.opinion import Opinion
from noisegrad.engine.select.panel import Panel
from noisegrad.engine.select.patches import cut_patches
from noisegrad.errors import TooLargeError

#: An exact call of fewer seconds than this is cheaper than preparing any alternative.
_NO_SEARCH = 0.02

#: The patches around so many different outputs stay prepared for later calls.
_KEPT_PATCH_SETS = 4

#: A refusal shows so many of each method's last values, from which a user can see whether they settle.
_VALUES_SHOWN = 3


@dataclass(frozen=True)
class Tolerance(Method):
    """The cheapest method whose error on each output stays within `error`.

    Attributes:
        key: Redraws the random numbers of whichever method is chosen.
        events: Whether the outputs are probabilities, and the error is that of any set of their outcomes.
        cross_check: Whether a result whose error is not proven must stand up to the other methods.
    """

    name = "tolerance"
    features = frozenset(Feature)

    error: float
    key: tuple[int, ...] = ()
    events: bool = False
    cross_check: bool = True

    @staticmethod
    def prepare(problem: Problem) -> Simulation:
        return Exact.prepare(problem) if problem.directions else Chooser(problem)

    def redrawn(self, *key: int) -> Method:
        return replace(self, key=self.key + key)

    def tightened(self, factor: float) -> Method:
        return replace(self, error=self.error / factor)

    def for_samples(self) -> Method:
        return replace(self, events=True)

    def excess(self, errors: np.ndarray) -> float:
        """The factor by which errors, shaped (samples, outputs), are too large."""
        if self.events:  # the total variation distance is half the sum
            errors = errors.sum(axis=1) / 2
        largest = float(errors.max())
        return math.inf if math.isnan(largest) else largest / self.error

    def adapt(self, method: Method) -> Method:
        """A competing method, with this one's random numbers and purpose."""
        method = method.redrawn(*self.key) if self.key else method
        return method.for_samples() if self.events else method

    def __str__(self) -> str:
        return f"tolerance {self.error:g}"


class _Choice(NamedTuple):
    """The simulation that serves some runs, their call under its method, and what it gave if it has run."""

    simulation: Simulation
    call: Call
    opinion: Opinion | None = None


class Chooser:
    """The simulation under a tolerance. Runs in lockstep each get their own choice, so none depends on the others."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._patches = lru_cache(_KEPT_PATCH_SETS)(partial(cut_patches, problem))

    def plan(self, method: Method) -> Plan:
        exact = self._exact_plan()
        if exact.fits and exact.seconds < _NO_SEARCH:
            return exact
        call = Call(method, 1, self._problem.batch, NOTHING)
        panel = Panel(self._problem, ExactGuess(0.0, 0.0), self._patches, call)
        for candidate in panel.candidates:
            if not candidate.is_planned:
                panel.hear(candidate, 0.0)
        candidates = [candidate for candidate in panel.candidates if candidate.price < math.inf]
        if not candidates:
            return replace(exact, refusal=_refusal(method, panel))
        names = ", ".join(type(candidate.method).__name__ for candidate in candidates)
        first = candidates[0]
        return replace(
            first.simulation.plan(first.method), method=f"for {method}, the cheapest in each call of: {names}"
        )

    def resolve(self, call: Call, before_try: Callable[[Method], object] | None = None) -> Method:
        """The choice for a call of one run. `before_try` hears of each method before it runs in the race."""
        return Exact() if self.exact_at_once(call) else self._race(call.part(), before_try).call.method

    def exact_at_once(self, call: Call) -> bool:
        """Whether the exact method is too quick for a search to pay, whatever the weights and the runs."""
        guess = self._exact_guess
        if guess.seconds >= _NO_SEARCH or guess.planning_seconds >= LONG_PLANNING_SECONDS:
            return False
        plan = self._exact_plan()
        return plan.fits and plan.seconds * max(call.samples, 1) / self._problem.batch < _NO_SEARCH

    def opinions(self, call: Call) -> list[Opinion]:
        """The checked result of the whole call, or of each run."""
        width = self._problem.width
        return [
            choice.opinion or Opinion.of(choice.simulation, choice.call, width)
            for choice in self._choices(call)
        ]

    def checked(self, call: Call, opinion: Opinion) -> list[Opinion]:
        """What a call under one fixed method gave, with its errors checked by the others."""
        return checked_opinions(
            opinion, call, partial(Panel, self._problem, self._exact_guess, self._patches)
        )

    def forward(self, call: Call, outputs: np.ndarray, keep: bool) -> None:
        self.estimate(call, outputs, np.empty(outputs.size))

    def estimate(self, call: Call, outputs: np.ndarray, errors: np.ndarray) -> None:
        opinions = self.opinions(call)
        outputs[:] = np.ravel([opinion.outputs for opinion in opinions])
        errors[:] = np.ravel([opinion.errors for opinion in opinions])

    def backward(self, call: Call, cotangents: np.ndarray, outputs: np.ndarray = NOTHING) -> Gradients:
        if outputs is not NOTHING:
            self.forward(call, outputs, False)
        choices = self._choices(call)
        parts = []
        for choice, row in zip(choices, cotangents.reshape(len(choices), -1)):
            choice.call.for_strengths = call.for_strengths
            parts.append(choice.simulation.backward(choice.call, row))
        return Gradients(*map(np.concatenate, zip(*parts)))

    @cached_property
    def _exact_guess(self) -> ExactGuess:
        return guess_exact_cost(self._problem)

    def _exact_plan(self) -> Plan:
        return self._problem.simulation_by(Exact()).plan(Exact())

    def _choices(self, call: Call) -> list[_Choice]:
        """One choice for the whole call, or one for each run. They are made once, and kept for `backward`."""
        if not isinstance(call.memo, list):
            if self.exact_at_once(call):
                call.memo = [_Choice(self._problem.simulation_by(Exact()), call.under(Exact()))]
            else:
                call.memo = [self._race(call.part(slice(run, run + 1))) for run in range(call.runs)]
        return call.memo

    def _race(self, call: Call, before_try: Callable[[Method], object] | None = None) -> _Choice:
        """Advance the cheapest candidate until one is close enough, for a call of one run."""
        wanted = call.method
        assert isinstance(wanted, Tolerance)
        panel = Panel(self._problem, self._exact_guess, self._patches, call, wanted.adapt, before_try)
        while racing := [candidate for candidate in panel.candidates if candidate.affordable]:
            leader = min(racing, key=lambda candidate: candidate.outlay)
            if leader.method.exact and leader.is_planned:
                return _Choice(leader.simulation, call.under(leader.method))
            if panel.hear(leader, leader.allowance(racing)) is None:
                continue
            opinion = _accepted_or_checked(leader, panel, wanted)
            excess = wanted.excess(opinion.errors)
            # It may now be heard as a witness, and must not just repeat itself.
            leader.tighten(wanted.excess, at_least=excess)
            winner = (leader, opinion) if excess <= 1 else None
            # The check may have brought a witness within the tolerance. Training will call the cheapest many times.
            for witness in sorted(panel.candidates, key=lambda candidate: candidate.last_cost):
                if witness is leader and winner:
                    break
                if witness is not leader and witness.opinions:
                    testimony = _accepted_or_checked(witness, panel, wanted)
                    if wanted.excess(testimony.errors) <= 1:
                        winner = witness, testimony
                        break
            if winner:
                return _Choice(winner[0].simulation, call.under(winner[1].method), winner[1])
        raise TooLargeError(_refusal(wanted, panel))


def _accepted_or_checked(candidate: Candidate, panel: Panel, wanted: Tolerance) -> Opinion:
    """A candidate's latest result. If that claims to meet the tolerance without proof, it is checked."""
    claim = candidate.opinions[-1]
    if wanted.excess(claim.errors) > 1:
        return claim
    proven = proven_within(claim, wanted.excess)
    if proven is not None or not wanted.cross_check:
        return proven or claim
    return cross_checked(claim, candidate.spent, panel, wanted.excess)


def _refusal(wanted: Method, panel: Panel) -> str:
    sentences = [f"No method meets the {wanted} in reasonable time and memory."]
    opinions = [opinion for candidate in panel.candidates for opinion in candidate.opinions]
    if opinions:
        assert isinstance(wanted, Tolerance)
        sentences += _what_was_reached(opinions, panel, wanted)
    sentences += panel.reasons
    for slow in panel.candidates:
        if slow.price < math.inf and not slow.method.exact:
            sentences.append(
                f"`method='{slow.method.label}'` would take about {slow.price:,.0f} s of one core a call."
            )
    sentences.append("Fewer layers, smaller angles or an observable on fewer wires would help.")
    return " ".join(sentences)


def _what_was_reached(opinions: list[Opinion], panel: Panel, wanted: Tolerance) -> list[str]:
    """The smallest error, and each method's last values for the output that was furthest from the tolerance."""
    best = min(opinions, key=lambda opinion: wanted.excess(opinion.errors))
    if any(panel.is_blind(opinion.method) for opinion in opinions):
        summary = (
            "The circuit computes an AND of many wires, or has a Fourier transform, which can compute one. Pauli "
            "propagation and an MPO can lose its whole effect unawares, and no other method was precise enough."
        )
    elif wanted.excess(best.errors) <= 1:
        summary = "The methods disagree by more than their errors, and none could be proven right."
    elif math.isinf(wanted.excess(best.errors)):
        summary = "No try had a finite error, as happens to the logarithm of a value that could be 0."
    else:
        summary = (
            f"The smallest error reached was {wanted.excess(best.errors) * wanted.error:.2g}, by "
            f"`method='{best.method}'`. Ask for a tolerance above that, or give a tighter `method` to spend more time."
        )
    if wanted.events:
        return [summary]
    worst = np.argmax(best.errors)
    values = [
        f"{opinion.outputs.flat[worst]:.4g} ± {opinion.errors.flat[worst]:.2g} by {opinion.method.label}"
        for candidate in panel.candidates
        for opinion in candidate.opinions[-_VALUES_SHOWN:]
    ]
    which = "" if best.errors.size == 1 else " of the least certain output"
    return [summary, f"The last values{which} were {', '.join(values)}."]
