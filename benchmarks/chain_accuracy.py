"""Measure how well the errors of MPS and MPO cover the exact value, for each family of `families.py`.

python benchmarks/chain_accuracy.py [--methods mps mpo] [--families NAME ...] [--cases N] [--wide]

These are the methods' own errors, without the cross-check that `estimate` adds. *Covered* is the share of estimates
within their error of the exact value, *width* the median of error over true distance, and *worst* the largest true
distance over error. Estimates that are exact to rounding and say so count in none of these.
A star marks the families that the weights were fitted to, at other seeds.
"""

import argparse
import itertools

import numpy as np
from chain_workloads import WORKLOADS
from chains import print_table
from families import FAMILIES, draw, trained

import noisegrad as ng

ROUNDING = 1e-9
TRAJECTORIES = 32
TRAINING_STEPS = 20

#: The weights are fitted to every other family.
FITTED_FAMILIES = list(FAMILIES)[::2]

#: The bonds at which each case is estimated. Training uses the second.
BONDS = {"mps": (2, 4, 8, 16), "mpo": (4, 8, 16)}

#: At 40 to 50 qubits there is no exact value: each workload, the methods to check, and a much larger bond.
WIDE = [
    ("vqe50pure", ["mps:8", "mps:16", "mps:32"], "mps:128"),
    ("vqe50", ["mpo:16", "mpo:32"], "mpo:96"),
    ("vqe50trained", ["mpo:8", "mpo:16"], "mpo:64"),
    ("weak50", ["mpo:16", "mpo:32"], "mpo:96"),
    ("random50", ["mpo:16", "mpo:32"], "mpo:96"),
    ("reupload40", ["mpo:8", "mpo:16"], "mpo:96"),
    ("damped50", ["mpo:8", "mpo:16"], "mpo:48"),
]


def method_for(name, bond, case, seed):
    if name == "mpo":
        return ng.MPO(bond)
    noisy = any(op.kind.is_noise for op in case.circuit.operations)
    return ng.MPS(bond, trajectories=TRAJECTORIES, seed=seed) if noisy else ng.MPS(bond)


def approximations(name, case, seed, after_training):
    """For each bond, the model of a case, the weights to run it at, and the exact value there."""
    exact = case.model(threads=1)
    models = [exact.using(method_for(name, bond, case, seed)) for bond in BONDS[name]]
    weights = trained(models[1], case.weights, TRAINING_STEPS) if after_training else case.weights
    truth = exact(weights)
    return [(model, weights, truth) for model in models]


def trials(name, family, seed, after_training):
    """The true distance and the error of one case, at each bond where the method is not exact."""
    for model, weights, truth in approximations(name, draw(family, seed), seed, after_training):
        value, error = model.estimate(weights, cross_check=False)
        if max(abs(value - truth), error) > ROUNDING:
            yield abs(value - truth), error


def summary(results):
    """The cells for some pairs of true distance and error."""
    if not results:
        return [0, "–", "–", "–"]
    distances, errors = np.maximum(results, ROUNDING).T
    ratios = distances / errors
    return [
        len(ratios),
        f"{np.mean(ratios <= 1):.1%}",
        f"{np.median(1 / ratios):.0f}×",
        f"{ratios.max():.1f}",
    ]


def family_rows(name, options):
    seeds = range(options.first_seed, options.first_seed + options.cases)
    all_before = []
    all_after = []
    for family in options.families:
        before = [trial for seed in seeds for trial in trials(name, family, seed, False)]
        after = [trial for seed in seeds[: options.trained] for trial in trials(name, family, seed, True)]
        all_before += before
        all_after += after
        star = " \\*" if family in FITTED_FAMILIES else ""
        yield [family + star, *summary(before), *summary(after)]
    yield ["**all**", *summary(all_before), *summary(all_after)]


def wide_rows(names):
    for workload, methods, reference in WIDE:
        if reference[:3] not in names:
            continue
        case = WORKLOADS[workload]()
        model = case.model(method=reference)
        truth, uncertainty = model.estimate(case.weights, cross_check=False)
        for method in methods:
            value, error = model.using(method).estimate(case.weights, cross_check=False)
            distance = abs(value - truth)
            cells = [
                workload,
                method,
                f"{value:.5f} ± {error:.2g}",
                reference,
                f"{truth:.5f} ± {uncertainty:.2g}",
            ]
            yield [*cells, f"{error / distance:.0f}×"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--methods", nargs="+", choices=list(BONDS), default=list(BONDS))
    parser.add_argument("--families", nargs="*", choices=list(FAMILIES), default=list(FAMILIES))
    parser.add_argument("--cases", type=int, default=20, help="for each family; every other one has noise")
    parser.add_argument("--trained", type=int, default=6, help="how many of them are also trained")
    parser.add_argument("--first-seed", type=int, default=1000, help="no error was designed on these seeds")
    parser.add_argument(
        "--wide", action="store_true", help="also compare with a much larger bond at 50 qubits"
    )
    options = parser.parse_args()

    columns = itertools.product(["", "Trained: "], ["estimates", "covered", "width", "worst"])
    header = ["Family", *(f"{when}{what}".capitalize() for when, what in columns)]
    for name in options.methods if options.families else ():
        print(f"{name.upper()} at bonds {BONDS[name]}\n")
        print_table(header, family_rows(name, options))
    if options.wide:
        print_table(
            ["Workload", "Method", "Value", "Reference", "Its value", "Width"], wide_rows(options.methods)
        )


if __name__ == "__main__":
    main()
