"""Time start-up, width and depth, each case in a fresh process, and print Markdown tables.

python benchmarks/scaling.py [start] [width] [depth]
"""

import json
import resource
import statistics
import sys
import time

from peers import harness
from workloads import WORKLOADS

SECTIONS = {
    "start": [(name, *problem.shape[:2]) for name, problem in WORKLOADS.items()],
    "width": [(name, layers, n) for name, layers in (("wide", 3), ("shallow", 2)) for n in (100, 1000)],
    "depth": [("deep", 10, 12), ("deep", 10, 13)],
}


def measure(name, layers, n, repeat):
    """Seconds from just after importing Numba to a finished plan, seconds a call, and peak bytes."""
    import numba  # noqa: F401
    import numpy as np

    start = time.perf_counter()
    from speed import model_of

    from noisegrad.engine import warm_up

    warm_up()
    model = model_of(name, layers, n)
    live = model.plan.live_qubits
    ready, times = time.perf_counter() - start, []
    weights = np.random.default_rng(0).uniform(-np.pi, np.pi, model.weight_shape)
    while repeat and (len(times) < 2 or sum(times) < 1):
        start = time.perf_counter()
        model.value_and_grad(weights)
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps([live, ready, statistics.median(times[1:] or [0]), peak]))


def main():
    for section in sys.argv[1:] or SECTIONS:
        print(
            f"\n| {section} | Qubits | Live qubits | Load, build and plan | Value and gradient | Peak memory |"
        )
        print("|---" * 6 + "|")
        for name, layers, n in SECTIONS[section]:
            code = f"import scaling; scaling.measure({name!r}, {layers}, {n}, {section != 'start'})"
            live, ready, each, peak = json.loads(
                harness.python(sys.executable, ["-c", code], check=True).stdout
            )
            call = f"{each * 1e3:.4g} ms" if each else "–"
            print(f"| {name} | {n} | {live} | {ready:.2f} s | {call} | {peak / 2**30:.2f} GiB |")


if __name__ == "__main__":
    main()
