"""Measure how well the checked errors cover the truth, and what the checks cost. It prints Markdown tables.

python benchmarks/tolerance.py coherent            # wide circuits that fool Pauli propagation's own error
python benchmarks/tolerance.py families [--cases N] [--seed N] [--only FAMILY ...] [--refit]
python benchmarks/tolerance.py cost                # a checked estimate beside an unchecked one

Most families are small enough for the exact method to give the truth. So that they behave like wide circuits,
neither it nor trajectories may take part in the race or the checks.

`--refit` first fits the weights in the errors of Pauli propagation, the MPS and the MPO again, on other seeds.
It prints them for you to copy into each backend's `accuracy.py`, and the table then shows how they would do.
"""

import argparse
import time
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import chain_refit
import coherent_workloads
import families
import numpy as np
import pauli_coherent
import pauli_refit
import pauli_workloads

import noisegrad as ng
from noisegrad.engine import choose_method, warm_up
from noisegrad.engine.backends.pauli import accuracy as pauli_formula
from noisegrad.engine.select import panel, patches, tolerance

THRESHOLDS = 1e-2, 3e-3, 1e-3
TOLERANCES = 0.1, 0.03, 0.01

#: A projector on 16 wires can take Pauli propagation minutes and gigabytes. Past this budget it counts as refused.
MEMORY = 500 * 2**20


def timed(function, *arguments, **keywords):
    """The result, or the refusal, and the seconds that it took."""
    start = time.perf_counter()
    try:
        result = function(*arguments, **keywords)
    except ng.TooLargeError as refusal:
        result = refusal
    return result, time.perf_counter() - start


def described(estimate):
    if isinstance(estimate, ng.TooLargeError):
        return "refused"
    return f"{estimate.value:.4f} ± {estimate.error:.2g}, {estimate.method.label}, {estimate.evidence}"


def coherent(options):
    print("| Case | Truth | Setting | Result | Seconds |\n|---|---|---|---|---|")
    for name in options.only or coherent_workloads.WORKLOADS:
        build, error, threshold = coherent_workloads.WORKLOADS[name]
        case, truth = build()
        for setting, value in (("tolerance", error), ("method", f"pauli:{threshold:g}")):
            estimate, seconds = timed(case.model(**{setting: value}).estimate, case.weights)
            print(
                f"| {name} | {truth:.4f} | {setting}={value} | {described(estimate)} | {seconds:.1f} |",
                flush=True,
            )


@contextmanager
def as_if_wide():
    """A context in which only the methods that reach any width take part. A patch would be most of the circuit."""
    admit = panel.Panel._admit

    def admit_wide(self, method):
        if not (method.exact or isinstance(method, ng.Trajectories)):
            admit(self, method)

    with mock.patch.object(panel.Panel, "_admit", admit_wide), mock.patch.object(patches, "_MAX_PATCHES", 0):
        yield


def summary(estimates, truths):
    """Coverage, the worst miss and the median width in units of the true gap, and the share that stayed unchecked."""
    answered = [pair for pair in zip(estimates, truths) if not isinstance(pair[0], ng.TooLargeError)]
    gaps = np.array([abs(estimate.value - truth) for estimate, truth in answered])
    errors = np.array([estimate.error for estimate, _ in answered]) + 1e-10
    inexact = gaps > 1e-10
    width = np.median(errors[inexact] / gaps[inexact]) if inexact.any() else 1
    unchecked = Counter(estimate.evidence for estimate, _ in answered)["heuristic"]
    return (
        f"{np.sum(gaps <= errors)}/{len(answered)} | {np.max(gaps / errors, initial=0):.2f} | {width:.1f}× | "
        f"{unchecked} | {len(estimates) - len(answered)}"
    )


def draw(family, seed):
    """A case and its true value."""
    if family in pauli_coherent.FAMILIES:
        return coherent_workloads.as_case(pauli_coherent.FAMILIES[family](np.random.default_rng(seed)))
    case = families.draw(family, seed)
    return case, case.model()(case.weights)


def by_family(options):
    columns = "covered | worst gap ÷ error | width | unchecked | refused"
    print(f"| Family | `pauli:…`: {columns} | `tolerance`: {columns} |\n|{'---|' * 11}")
    for family in options.only or [*families.FAMILIES, *pauli_coherent.FAMILIES]:
        truths = []
        fixed = []
        chosen = []
        for number in range(options.cases):
            case, truth = draw(family, options.seed + number)
            truths.append(truth)
            turn = number // 2 % len(THRESHOLDS)  # even and odd cases differ in their noise
            model = case.model(method=f"pauli:{THRESHOLDS[turn]}", memory=MEMORY)
            with as_if_wide(), mock.patch.object(tolerance, "_NO_SEARCH", 0):
                fixed.append(timed(model.estimate, case.weights)[0])
                model = case.model(tolerance=TOLERANCES[turn], memory=MEMORY)
                chosen.append(timed(model.estimate, case.weights)[0])
        print(f"| {family} | {summary(fixed, truths)} | {summary(chosen, truths)} |", flush=True)


def cost(options):
    print("| Workload | Unchecked | Checked | Checked, first call | Result |\n|---|---|---|---|---|")
    for name in options.only or pauli_workloads.WORKLOADS:
        build, threshold = pauli_workloads.WORKLOADS[name]
        case = build()
        model = case.model(threshold)
        first = timed(model.estimate, case.weights)[1]
        unchecked = timed(model.estimate, case.weights, cross_check=False)[1]
        estimate, checked = timed(model.estimate, case.weights)
        print(
            f"| {name} | {unchecked:.2f} s | {checked:.2f} s | {first:.2f} s | {described(estimate)} |",
            flush=True,
        )


def refit():
    """Fit each method's weights, print them, and use them from now on."""
    print("| Method | Weight | In the source | Refitted |\n|---|---|---|---|")
    refitted = pauli_refit.fit()
    for name, old, new in zip(refitted._fields, pauli_formula.WEIGHTS, refitted):
        print(f"| pauli | {name} | {old:g} | {new:.2g} |", flush=True)
    pauli_formula.WEIGHTS = refitted
    for method, formula in chain_refit.ACCURACY.items():
        for name, new in chain_refit.fit(method).items():
            print(f"| {method} | {name} | {getattr(formula, name):g} | {new:.2g} |", flush=True)
            setattr(formula, name, new)
    print()


def main():
    tables = {"coherent": coherent, "families": by_family, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--only", nargs="+", help="the names of some rows")
    parser.add_argument("--cases", type=int, default=20, help="for each family")
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--refit", action="store_true", help="measure with freshly fitted weights")
    options = parser.parse_args()
    warm_up(choose_method(None, 0.1))
    if options.refit:
        refit()
    tables[options.table](options)


if __name__ == "__main__":
    main()
