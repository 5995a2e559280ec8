"""Measure how well Pauli propagation's own error covers the truth.

    python benchmarks/pauli_accuracy.py [--seed N] [--cases N] [--ibm TABLE] [--gradients]

No other method checks these errors, as it would in a plain `Model.estimate`. So they are what is left for circuits
that no other method reaches.
"""

import argparse
import itertools
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import pauli_trials
from pauli_workloads import angles, lattice, ring

from noisegrad.engine.backends.pauli.audit import Audit
from noisegrad.engine.backends.pauli.collective import CollectiveCheck
from noisegrad.engine.backends.pauli.dark_state import DarkStateCheck
from noisegrad.errors import TooLargeError

#: A miss below this is rounding, in the truth or in the value.
ROUNDING = 1e-9

CHECKS = Audit, CollectiveCheck, DarkStateCheck


class Call(NamedTuple):
    arguments: tuple
    result: object
    seconds: float


class Outcome(NamedTuple):
    """One output of one estimate. `unchecked` is the error that it has without the backend's `CHECKS`."""

    miss: float
    error: float
    unchecked: float


@contextmanager
def recorded(owner, name):
    """Yield a list that receives each call of a function, which works as ever."""
    function = getattr(owner, name)
    calls = []

    def spy(*arguments):
        start = time.process_time()
        result = function(*arguments)
        calls.append(Call(arguments, result, time.process_time() - start))
        return result

    with mock.patch.object(owner, name, spy):
        yield calls


@contextmanager
def without_checks():
    def unchanged(_, errors, *__):
        return errors

    with ExitStack() as stack:
        for check in CHECKS:
            stack.enter_context(mock.patch.object(check, "widened", unchanged))
        yield


def measure(trial):
    """The outcomes of one trial, and the time of its checks over that of the rest of its estimate."""
    _ = trial.model.plan  # prepares the circuit, which is no part of the cost
    with ExitStack() as stack:
        calls = [stack.enter_context(recorded(check, "widened")) for check in CHECKS]
        start = time.process_time()
        values, errors = trial.model.estimate(*trial.arguments, cross_check=False)
        seconds = time.process_time() - start
    checks = list(itertools.chain(*calls))
    unchecked = errors
    if any((check.result > check.arguments[1]).any() for check in checks):
        with without_checks():
            unchecked = trial.model.estimate(*trial.arguments, cross_check=False).error
    outcomes = map(Outcome, np.ravel(abs(values - trial.truth)), np.ravel(errors), np.ravel(unchecked))
    check_seconds = sum(check.seconds for check in checks)
    return [each for each in outcomes if each.miss > ROUNDING], check_seconds / (seconds - check_seconds)


def coverage(title, trials):
    """Print a table with a row for each family, and what the checks did and cost."""
    outcomes = defaultdict(list)
    costs = []
    num_refused = 0
    for trial in trials:
        try:
            trial_outcomes, cost = measure(trial)
        except TooLargeError:
            num_refused += 1
            continue
        outcomes[trial.family] += trial_outcomes
        costs.append(cost)
    outcomes["all"] = list(itertools.chain(*outcomes.values()))

    print(
        f"\n| {title} | Count | Covered without checks | Covered | Worst miss ÷ error | Error ÷ miss, median |"
    )
    print("|---|---|---|---|---|---|")
    for family, rows in outcomes.items():
        if rows:
            miss, error, unchecked = np.transpose(rows)
            print(
                f"| {family} | {len(rows)} | {np.mean(miss <= unchecked):.0%} | {np.mean(miss <= error):.1%} "
                f"| {max(miss / error):.2f} | {np.median(error / miss):.1f} |"
            )

    miss, error, unchecked = np.transpose(outcomes["all"])
    was_missed = miss > unchecked
    is_false_alarm = (error > 2 * unchecked) & (miss < unchecked / 2)
    print(
        f"\nThe checks mended {np.sum(was_missed & (miss <= error))} of {was_missed.sum()} misses, and doubled "
        f"{is_false_alarm.sum()} of {len(miss)} errors that were ample. They took {np.median(costs):.1f} times as long "
        f"as the rest of an estimate in the median, and {np.quantile(costs, 0.95):.1f} times at the 95th percentile. "
        f"{num_refused} estimates were refused."
    )


def gradients(seed, draws=5):
    print("\n| 9 qubits, threshold 1e-3 | Gradient's error: median | Worst |\n|---|---|---|")
    families = {
        "ring, 8 layers": lambda *noise: ring(9, 8, "cz", None, *noise),
        "ring, 12 layers": lambda *noise: ring(9, 12, "cz", None, *noise),
        "grid, 4 layers": lambda *noise: lattice(9, 4, "grid", None, *noise),
    }
    rng = np.random.default_rng(seed)
    for name, build in families.items():
        for words, noise in (("no noise", ()), ("noise 0.02", (0.02, 0.02))):
            case = build(*noise)
            exact = case.model()
            for start, spread in (("random", None), ("small", 0.25)):
                errors = []
                for _ in range(draws):
                    weights = angles(case.circuit, spread, rng)
                    truth, found = (m.value_and_grad(weights)[1] for m in (exact, exact.using("pauli:1e-3")))
                    errors.append(np.linalg.norm(found - truth) / np.linalg.norm(truth))
                print(f"| {name}, {words}, {start} angles | {np.median(errors):.2%} | {max(errors):.2%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=100, help="the weights were fitted on seeds below 100")
    parser.add_argument("--cases", type=int, default=6, help="the circuits in each family")
    parser.add_argument("--ibm", metavar="TABLE", help="a CSV file with the exact values of IBM's circuits")
    parser.add_argument("--gradients", action="store_true", help="measure the error of gradients too")
    options = parser.parse_args()
    coverage("Fitted families", pauli_trials.fitted(options.seed, 10 * options.cases))
    coverage("Other families", pauli_trials.held_out(options.seed, options.cases))
    if options.ibm:
        coverage("127 qubits", pauli_trials.ibm(options.ibm))
    if options.gradients:
        gradients(options.seed)
