"""One method's successive tries at one call: what the next would cost, and how it is tightened after a miss.

All costs are estimated seconds of one core.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property

from noisegrad.engine.api import Call, Method, Problem, Simulation
from noisegrad.engine.select.opinion import Excess, Opinion

#: The most that is spent on tries whose cost is not known beforehand. It keeps a refusal under a minute.
SEARCH_SECONDS = 25.0

#: The most that a try of known cost may take, once an earlier one has shown that it will meet the tolerance.
PATIENCE_SECONDS = 3600.0

#: A plan's seconds are for a value and its gradient. A try needs values alone, which take this share.
VALUE_SHARE = 0.3

#: A first try of unknown cost is broken off at so many times its planned price, but not before so many seconds. The
#: other methods then get their turn. A wide projector, for one, can cost Pauli propagation 10,000 times its plan.
_FIRST_OVERRUN = 4.0
_LEAST_FIRST_SECONDS = 0.25

#: Such a try is then taken to need so many times what it had used.
_POSTPONED_GROWTH = 3.0

#: A try aims this far under the tolerance, so that it seldom misses narrowly.
_MARGIN = 1.15

#: The error of the first few trajectories is often too large by this factor, since it is padded for their small count.
_FIRST_ERROR_PADDING = 2.0

#: This takes the 4 trajectories with which an MPS looks for its bond dimension to about 20, which show their scatter.
_FIRST_DRAWS_STEP = 2.2

#: The most by which an error shrinks at once: that of truncation, whose cost may grow steeply, and a statistical one.
_MAX_TRUNCATION_STEP = 3.0
_MAX_STATISTICAL_STEP = 1e3

#: A smaller step than this would pay for a whole try and gain next to nothing.
_MIN_STEP = 1.5

#: Where an error has both parts, truncation may take this share of it before more draws are paid for.
_TRUNCATION_SHARE = 0.6

#: A try that gives up before this share of the circuit is too far from an answer for a tighter one to get there.
_MIN_PROGRESS = 0.4

#: An unknown cost is taken to grow this much faster than in the last try, but at most as the square of the tightening.
_ACCELERATION = 1.5

#: A method whose error keeps this share from one try to the next has stalled.
_STALLED_SHARE = 0.8

#: A method's cost counts as many times as its truncation error is too large, since more tries must follow. For a
#: stalled one that is squared. But a method can converge suddenly, so this is the most by which any is held back.
_MAX_HANDICAP = 8.0


def planned_price(simulation: Simulation, call: Call, problem: Problem) -> float:
    """What the values of a call of one run would cost, by the plan of its method. It is infinite if they do not fit."""
    plan = simulation.plan(call.method)
    batches = max(call.samples, 1) / problem.batch
    return plan.seconds * batches * VALUE_SHARE if plan.fits else math.inf


class Candidate:
    """A method's next try at a call of one run.

    Args:
        guess: A price that stands until `make_plan`, for a method whose planning is itself expensive.

    Attributes:
        price: What the next try will cost: known from its plan, or else guessed from the try before.
        spent: What its tries have cost so far.
        last_cost: What the last one cost.
        opinions: What they gave.
        gave_up: Whether one of them was broken off as hopeless.
    """

    def __init__(self, method: Method, problem: Problem, call: Call, guess: float | None = None) -> None:
        self.method = method
        self._problem = problem
        self._call = call
        self.price = self._planned_price() if guess is None else guess
        self.is_planned = guess is None
        self.spent = 0.0
        self.opinions: list[Opinion] = []
        self._costs: list[float] = []
        self._price_is_known = method.predictable
        self._last_excess = math.inf
        self._handicap = 1.0
        self.gave_up = False
        self.last_cost = 0.0
        # A method that also truncates starts with too few draws to judge their scatter, so it is one raise behind.
        self._raises_of_draws = 0 if method.predictable else -1
        self._progress = 0.0

    @cached_property
    def simulation(self) -> Simulation:
        return self._problem.simulation_by(self.method)

    def make_plan(self) -> None:
        """Replace the guessed price by the planned one."""
        self.is_planned = True
        self.price = self._planned_price()

    @property
    def outlay(self) -> float:
        """What it will have cost after its next try, with its handicap. The least goes next."""
        return self._handicap * (self.spent + self.price)

    @property
    def affordable(self) -> bool:
        """Whether its next try is worth waiting for."""
        if self.method.exact:
            return self.price < math.inf
        if self._price_is_known:
            return self.price < (PATIENCE_SECONDS if self.opinions else SEARCH_SECONDS)
        return self.spent + self.price < SEARCH_SECONDS

    def allowance(self, rivals: Iterable[Candidate]) -> float:
        """When to break off its next try: at the end of the search, or at twice the price of an exact answer."""
        if self._price_is_known:
            return math.inf
        exact_prices = [rival.price for rival in rivals if rival.method.exact and rival.is_planned]
        return min([SEARCH_SECONDS - self.spent, *(2 * price for price in exact_prices)])

    @property
    def first_allowance(self) -> float:
        """When to break off its next try and come back to it later. Only a first try of unknown cost has this limit."""
        if self.opinions or self._price_is_known:
            return math.inf
        return max(_FIRST_OVERRUN * self.price, _LEAST_FIRST_SECONDS)

    def attempt(self, allowance: float) -> Opinion:
        """Make the next try. It raises `TooLargeError` past the allowance, or where the method sees no hope."""
        call = self._call.under(self.method)
        call.allowance = allowance
        try:
            self.opinions.append(Opinion.of(self.simulation, call, self._problem.width))
        finally:
            self.spent += call.spent
            self.last_cost = call.spent
        self._costs.append(call.spent)
        return self.opinions[-1]

    def price_of_gain(self, factor: float, excess: Excess) -> float:
        """A guess at the cost of a try whose error is `factor` times smaller than the last one's."""
        cost = self._costs[-1]
        last = self.opinions[-1]
        if excess(last.truncation) <= excess(last.statistical):
            return cost * factor**2
        if len(self.opinions) == 1:
            return self.price  # only a second try can show how fast it converges
        # The cost is taken to go on growing as the same power of the gain.
        gain = excess(self.opinions[-2].errors) / excess(last.errors)
        if not gain > 1 / _STALLED_SHARE:
            return math.inf
        power = math.log(max(cost / (self._costs[-2] or math.inf), 1)) / math.log(gain)
        return cost * math.exp(min(power * math.log(factor), 100))

    def tighten(self, excess: Excess, at_least: float = 0.0, at_most: float = math.inf) -> None:
        """Set up the next try, so that its errors should have no excess.

        Args:
            at_least: The excess of the last try, if a check has shown it to be larger than its own errors say.
            at_most: The largest factor by which the errors are to shrink.
        """
        last = self.opinions[-1]
        statistical = excess(last.statistical)
        truncation = max(excess(last.truncation), at_least - statistical)
        if self.method.exact:
            self.price = math.inf
        elif not statistical:
            self._truncate_less(truncation * _MARGIN)
        elif truncation > _TRUNCATION_SHARE and not self.method.predictable:
            # Few draws show the error of truncation as well as many do, so this is settled first.
            self._truncate_less(truncation * _MARGIN / _TRUNCATION_SHARE)
        else:
            room = 1 - min(truncation, _TRUNCATION_SHARE)
            self._draw_more(min(statistical * _MARGIN / room, at_most))

    def retry(self, progress: float) -> None:
        """Set up a tighter try after one that gave up at this share of the circuit, if that has any hope."""
        gained_ground = progress >= _MIN_PROGRESS and progress > self._progress / _STALLED_SHARE
        self._progress = progress
        self._handicap = _MAX_HANDICAP
        self.gave_up = True
        self.method = self.method.rebalanced(_MAX_TRUNCATION_STEP, 1.0)
        whole_try = self.last_cost / max(progress, _MIN_PROGRESS)
        self.price = whole_try * _MAX_TRUNCATION_STEP if gained_ground else math.inf

    def postpone(self) -> None:
        """Raise the price of a try that was broken off at its first allowance."""
        # How far it had got by then depends on its threads, and no choice may.
        self.spent += self.first_allowance - self.last_cost
        self.price = _POSTPONED_GROWTH * self.first_allowance

    def _planned_price(self) -> float:
        return planned_price(self.simulation, self._call.under(self.method), self._problem)

    def _draw_more(self, excess: float) -> None:
        factor = min(max(excess, _MARGIN), _MAX_STATISTICAL_STEP)
        if math.isinf(excess):  # as for a logarithm whose argument could be 0
            factor = _MAX_TRUNCATION_STEP
        elif self._raises_of_draws < 0:
            factor = min(factor, _FIRST_DRAWS_STEP)
        elif self._raises_of_draws == 0:
            factor = max(factor / _FIRST_ERROR_PADDING, math.sqrt(factor) * _MARGIN)
        self._raises_of_draws += 1
        # With the same random numbers, stopping at a small error would favour the draws that happen to have one.
        self.method = self.method.rebalanced(1.0, factor).redrawn(len(self.opinions))
        self.price = self._planned_price() if self.method.predictable else self._costs[-1] * factor**2
        self._price_is_known = True
        self._handicap = 1.0

    def _truncate_less(self, excess: float) -> None:
        # Tightening that barely lowers the error suggests that this method will not converge.
        has_stalled = excess > _STALLED_SHARE * self._last_excess
        self._handicap = min(max(excess, 1.0) ** (2 if has_stalled else 1), _MAX_HANDICAP)
        self._last_excess = excess

        factor = min(max(excess, _MIN_STEP), _MAX_TRUNCATION_STEP)
        tighter = self.method.rebalanced(factor, 1.0)
        cost = self._costs[-1]
        cost_before = self._costs[-2] if len(self._costs) > 1 else math.inf
        growth = _ACCELERATION * max(cost / (cost_before or math.inf), 1)
        can_go_on = tighter != self.method and self.simulation.plan(tighter).fits
        self.price = cost * min(growth, factor**2) if can_go_on else math.inf
        self.method = tighter
        self._price_is_known = False
