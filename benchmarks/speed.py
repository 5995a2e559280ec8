"""Time one value and gradient of six workloads in noisegrad and its peers, and print a Markdown table.

python3.11 -m venv peer-env && peer-env/bin/pip install -r benchmarks/peers/requirements.txt
python benchmarks/speed.py --peer-python peer-env/bin/python
"""

import sys
import timeit

import numpy as np
from peers import harness
from workloads import EXPECTED, WORKLOADS

import noisegrad as ng
import noisegrad.engine  # Now, so that no first call is charged for importing Numba.

# For each peer: its code, and the workloads that are beyond its memory.
PEERS = {
    "tensorcircuit-tuned": ("peers.tensorcircuit_tuned:prepare", ()),
    "tensorcircuit-gates": ("peers.tensorcircuit_gates:prepare", ()),
    "pennylane": ("peers.pennylane_mixed:with_autograd", ("wide", "deep10")),
    "pennylane-jit": ("peers.pennylane_mixed:with_jit", ("wide", "deep10")),
}


def model_of(name, layers, n):
    """The workload as a user would write it."""
    noise = ng.NoiseModel()
    if name in ("shallow", "wide"):
        zeros = ng.Zeros(range(n)) if name == "shallow" else sum(ng.Zeros([j]) for j in range(n)) / n
        noise.add("amplitude_damping", 0.1, after="rotations")
        return ng.Model(ng.ansatz.hardware_efficient(n, layers), 1 - zeros, noise=noise)
    if name == "iris":
        noise.add("depolarizing", 0.1, after=["rotations", "entanglers"])
        return ng.Model(
            ng.encoding.angle(n, axis="x") + ng.ansatz.rot_chain(n, layers), [ng.Z(0)], noise=noise
        )
    noise.add("depolarizing", 0.01, after="entanglers")
    each_z = [ng.Z(j) for j in range(n)]
    if name == "batch":
        return ng.Model(ng.encoding.angle(n) + ng.ansatz.rot_ring(n, layers), each_z, noise=noise)
    noise.add("amplitude_damping", 0.01, after="rotations")
    return ng.Model(ng.ansatz.rot_ring(n, layers), sum(each_z) / n, noise=noise)


def step_of(model, problem):
    """One value and gradient of the problem's cost."""
    weights, inputs, targets = problem.weights, problem.inputs, problem.targets

    def expectation():
        return model.value_and_grad(weights)

    def square_error():
        outputs, pull = model.vjp(weights, inputs)
        error = outputs - targets
        return np.vdot(error, error) / error.size, pull(error * (2 / error.size))[0]

    def facts():
        plan = model.plan
        flops = plan.shared_flops + plan.sample_flops * max(problem.batch, 1)
        return {"flops": float(flops), "live_qubits": int(plan.live_qubits)}

    step = square_error if problem.batch else expectation
    step.facts = facts
    return step


def prepare(problem):
    return step_of(model_of(problem.name, *problem.shape[:2]), problem)


def matmul_flops(size=1500):
    """The rate of a large float64 matrix product, which no contraction on this machine can beat."""
    matrix = np.random.default_rng(0).random((size, size))
    return 2 * size**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=10))


def peer_result(peer, problem, options):
    target, beyond = PEERS[peer]
    if problem.name in beyond:
        return "too large"
    # Each peer gets the settings under which it is fastest.
    environment = {} if (peer, problem.name) == ("tensorcircuit-tuned", "batch") else harness.OLD_XLA_RUNTIME
    environment = environment | (harness.KEEP_MEMORY if problem.name.startswith("deep") else {})
    return harness.launch(options.peer_python, target, problem, options, environment)


def checked(name, ours):
    if isinstance(ours, str):
        return ours
    found = ours["value"], np.linalg.norm(ours["gradient"])
    return ours if np.allclose(found, EXPECTED[name], rtol=0, atol=1e-11) else "wrong result"


def main():
    parser = harness.parser(__doc__, "workloads", list(WORKLOADS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["tensorcircuit-tuned", "pennylane"])
    options = parser.parse_args()
    peers = [] if options.alone else options.peers
    probe = harness.python(sys.executable, ["-c", "import speed; print(speed.matmul_flops())"], check=True)
    limit, rows = float(probe.stdout), []
    for name in options.names:
        problem = WORKLOADS[name]
        ours = checked(name, harness.launch(sys.executable, "speed:prepare", problem, options))
        share = "–" if isinstance(ours, str) else f"{ours['flops'] / ours['median'] / limit:.1%}"
        rows.append([name, harness.timing(ours), share])
        for peer in peers:
            theirs = peer_result(peer, problem, options)
            rows[-1] += [harness.timing(theirs), harness.speedup(ours, theirs)]
    print(f"The limit is this machine's matrix product: {limit / 1e9:.0f} GFLOP/s.\n")
    columns = [column for peer in peers for column in (peer, "Speed-up")]
    harness.finish(["Workload", "noisegrad", "Share of limit", *columns], rows)


if __name__ == "__main__":
    main()
