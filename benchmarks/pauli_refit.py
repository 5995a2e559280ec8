"""Fit the weights of Pauli propagation's error, for `tolerance.py --refit`."""

from collections import defaultdict

import numpy as np
import pauli_trials
import scipy.optimize
from pauli_accuracy import ROUNDING, recorded, without_checks

from noisegrad.engine.backends.pauli import accuracy

#: The seed and the number of the circuits that the weights are fitted to. Coverage is measured on other seeds.
FITTING_SEED = 0
FITTED_CASES = 150

#: The fit aims to cover this share of the cases, with all families counting equally.
TARGET_COVERAGE = 0.99


def statistics(trial):
    """For each output: its miss, its gap to the tightest run, and the error's parts for both runs."""
    with without_checks(), recorded(accuracy, "error_parts") as calls:
        values, _ = trial.model.estimate(*trial.arguments, cross_check=False)
    if not calls:  # nothing was dropped
        return np.empty((0, 2 + 2 * len(accuracy.WEIGHTS)))
    (result, _, sums), (tightest, _, _) = (call.arguments for call in calls)
    columns = [abs(result.expectations - tightest.expectations), *calls[0].result, *calls[1].result]
    in_output_units = [sums.output_errors(column + np.zeros(result.expectations.shape)) for column in columns]
    table = np.column_stack([np.ravel(abs(values - trial.truth)), *map(np.ravel, in_output_units)])
    return table[table[:, 0] > ROUNDING]


def fit():
    """The weights that give the narrowest errors, on a logarithmic scale, at the target coverage."""
    tables = defaultdict(list)
    for trial in pauli_trials.fitted(FITTING_SEED, FITTED_CASES):
        tables[trial.family].append(statistics(trial))
    tables = [np.concatenate(rows) for rows in tables.values()]

    def weights_of(logarithms):
        """The last weight is not free: a sum that is lost altogether must get its whole extent."""
        weights = np.exp(logarithms)
        return np.append(weights, max(1 - weights[-1], 0))

    def log_ratios(table, weights):
        own_parts, tightest_parts = np.split(table[:, 2:], 2, axis=1)
        errors = np.maximum(own_parts @ weights, table[:, 1] + tightest_parts @ weights)
        return np.log(np.maximum(errors, ROUNDING) / table[:, 0])

    def objective(logarithms):
        # This is the loss of quantile regression. At its minimum, the target share of the ratios is above 1.
        ratios = [log_ratios(table, weights_of(logarithms)) for table in tables]
        return np.mean([np.mean(np.maximum((1 - TARGET_COVERAGE) * x, -TARGET_COVERAGE * x)) for x in ratios])

    start = np.log(accuracy.WEIGHTS[:-1])
    best = scipy.optimize.minimize(objective, start, method="Powell", bounds=[(-7, 3)] * len(start))
    return accuracy.Parts(*map(float, weights_of(best.x)))
