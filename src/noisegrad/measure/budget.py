"""A limit on the time that several simulations take together.

The time is estimated from counted work and never read from a clock, so a result does not depend on the machine.
"""

from __future__ import annotations

import math

import numpy as np

from noisegrad.engine import Model
from noisegrad.errors import TooLargeError
from noisegrad.measure.readers import Arguments

#: A plan's seconds are for a value and its gradient. The value alone takes about this share.
_VALUE_SHARE = 0.3


class TimeBudget:
    """Seconds of one core.

    Attributes:
        spent: What the simulations have taken so far, including those that were broken off.
    """

    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds = seconds
        self.spent = 0.0

    def simulate(self, model: Model, arguments: Arguments, share: float = 1.0) -> np.ndarray:
        """The model's outputs, shaped (runs, sets, rows, outputs).

        Raises:
            TooLargeError: They would take more than this `share` of the time that is left.
        """
        allowance = share * (self.seconds - self.spent)
        pullback = model.lockstep_call(*arguments.for_lockstep())
        if model.method.predictable:  # such a method counts nothing as it goes
            seconds = planned_seconds(model, arguments)
            if allowance < seconds < math.inf:
                raise TooLargeError(f"{model.method.label} would take about {seconds:,.0f} s.")
            outputs = pullback.forward(keep=False)
            self.spent += seconds
        else:
            pullback.call.allowance = allowance
            try:
                outputs = pullback.forward(keep=False)
            finally:
                self.spent += pullback.call.spent
        return outputs.reshape(*arguments.shape, -1)


def planned_seconds(model: Model, arguments: Arguments) -> float:
    """What the values for all these arguments take by the model's plan. It is infinite if they do not fit."""
    runs, sets, _ = arguments.shape
    return _VALUE_SHARE * runs * sets * model.seconds_for(*arguments.first_set())


def seconds_of_values(model: Model, arguments: Arguments) -> float:
    """As `planned_seconds`, for any method. One that cannot know its cost beforehand is run."""
    if model.method.predictable:
        return planned_seconds(model, arguments)
    budget = TimeBudget()
    budget.simulate(model, arguments)
    return budget.spent
