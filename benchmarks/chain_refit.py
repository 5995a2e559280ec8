"""Fit the weights of the errors of MPS and MPO, for `tolerance.py --refit`.

Each method's `accuracy.py` has a function `error_of`, which weighs what a run has measured. Its arguments are recorded
once, and the fit then calls it again with other weights. So it simulates nothing twice, and holds no copy of a formula.
"""

import re
from typing import NamedTuple
from unittest import mock

import numpy as np
from chain_accuracy import FITTED_FAMILIES, ROUNDING, approximations
from families import draw

from noisegrad.engine.backends.mps.operator import accuracy as operator_accuracy
from noisegrad.engine.backends.mps.operator import simulation as operator_simulation
from noisegrad.engine.backends.mps.state import accuracy as state_accuracy

#: The module that defines each method's `error_of`, and the one that calls it.
ACCURACY = {"mps": state_accuracy, "mpo": operator_accuracy}
CALLER = {"mps": state_accuracy, "mpo": operator_simulation}

#: The seeds of the cases in each family. The first so many cases are also trained.
FITTED_SEEDS = range(24)
FITTED_TRAINED = 8

#: An error should be this many times the true distance, which leaves room for families that are not fitted.
MARGIN = 1.5

#: Falling short of that by some factor costs so many times as much as being too wide by it. At the best fit, about one
#: estimate in so many falls short.
SHORTFALL_COST = 50

#: The search multiplies or divides one weight at a time by each of these in turn, for so many rounds.
FACTORS = (2, 1.4, 1.15)
ROUNDS = 3


class Run(NamedTuple):
    """The true distance of an estimate, and the arguments of the calls of `error_of` that add up to its error."""

    distance: float
    arguments: list


def record(name, model, weights, truth):
    """Estimate the one output of a model."""
    with mock.patch.object(CALLER[name], "error_of", wraps=ACCURACY[name].error_of) as spy:
        value, _ = model.estimate(weights, cross_check=False)
    return Run(abs(value - truth), [call.args[0] for call in spy.call_args_list])


def runs_to_fit(name, family):
    """The recorded runs of one family. Those of the MPS have no noise, whose statistical error needs no fit."""
    for seed in FITTED_SEEDS:
        case = draw(family, seed, noisy=False if name == "mps" else None)
        for after_training in (False, True) if seed < FITTED_TRAINED else (False,):
            for model, weights, truth in approximations(name, case, seed, after_training):
                run = record(name, model, weights, truth)
                if run.distance > ROUNDING and run.arguments:
                    yield run


def weights_of(name):
    """The constants that are fitted, with their present values."""
    constants = vars(ACCURACY[name])
    return {key: value for key, value in constants.items() if re.fullmatch(r"_\w+_WEIGHT|_LIMIT_\w+", key)}


def widths(name, weights, runs):
    """Each run's error over its true distance, under these weights."""
    accuracy = ACCURACY[name]
    with mock.patch.multiple(accuracy, **weights):
        errors = [sum(map(accuracy.error_of, run.arguments)) for run in runs]
    return np.ravel(errors) / [run.distance for run in runs]


def loss(name, weights, runs_by_family):
    """The mean logarithm of the width, plus the cost of falling short. Each family counts alike."""
    total = 0.0
    for runs in filter(None, runs_by_family):
        excess = np.log(np.maximum(widths(name, weights, runs), 1e-9) / MARGIN)
        total += np.mean(excess + SHORTFALL_COST * np.maximum(-excess, 0))
    return total


def fit(name):
    """The weights of least loss that a search from the present ones finds."""
    runs_by_family = [list(runs_to_fit(name, family)) for family in FITTED_FAMILIES]
    best = weights_of(name)
    least = loss(name, best, runs_by_family)
    for factor in np.repeat(FACTORS, ROUNDS):
        for key in list(best):
            for value in (best[key] * factor, best[key] / factor):
                candidate = {**best, key: value}
                candidate_loss = loss(name, candidate, runs_by_family)
                if candidate_loss < least:
                    best = candidate
                    least = candidate_loss
                    break
    return best
