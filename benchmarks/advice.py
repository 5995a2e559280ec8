"""Check `ng.advise` by training every candidate observable on random cases.

    python benchmarks/advice.py [--seed N] [--cases N]

A case is a hit if the advised observable's mean final fidelity is within 0.05 of the best candidate's.
Cases in which no candidate reaches fidelity 0.1 would be hits for any advice, so they are not counted.
The rule in `advise` was chosen on the cases of seeds 0 and 1, so any other seed is a fair test of it.
"""

import argparse
import itertools
from typing import NamedTuple

import numpy as np

import noisegrad as ng

MARGIN = 0.05
STEPS = 100
SEEDS = 32
STRONGEST = {
    "phase_damping": 0.6,
    "phase_flip": 0.3,
    "amplitude_damping": 0.1,
    "depolarizing": 0.03,
    "bit_flip": 0.03,
}


class Case(NamedTuple):
    ansatz: str
    qubits: int
    layers: int
    target: str
    channel: str
    strength: float
    after: str
    shots: int | None

    def task(self, observable="z"):
        return ng.StatePreparation(
            ng.ansatz.ANSATZE[self.ansatz](self.qubits, self.layers), observable, self.target
        )

    @property
    def noise(self):
        return ng.NoiseModel().add(self.channel, self.strength, after=self.after)

    def fidelity(self, observable):
        training = ng.train(
            self.task(observable),
            self.noise,
            seeds=SEEDS // 2 if self.shots else SEEDS,
            threads=1,
            steps=STEPS,
            shots=self.shots,
            record_every=STEPS,
        )
        return float(training.final["fidelity"].mean())


def draw_case(rng):
    """Sizes are those at which every candidate trains in seconds: shots and entangled targets cost more."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    target = pick("zeros", "zeros", "plus", "ghz", "random-product")
    ansatz, layers, shots = (
        pick("hardware-efficient", "hardware-efficient", "rot-chain"),
        pick(1, 2, 2, 3),
        None,
    )
    match pick("narrow", "wide", "wide", "shots", "few shots"):
        case "narrow":
            ansatz, target = pick(ansatz, "rot-ring", "strongly-entangling"), pick(target, "random")
            qubits = pick(3, 4, 5)
        case "wide":
            qubits, layers = pick(8, 12, 16, 20, 25, 30, 40, 60), 2
        case "shots":
            qubits, layers, shots = pick(3, 4, 5), min(layers, 2), pick(20, 100, 1000)
        case _:
            qubits, layers, shots = pick(6, 7, 8), 1, pick(1, 3, 10)
    channel = pick(*STRONGEST)
    strength = round(STRONGEST[channel] * 10 ** rng.uniform(-1.5, 0), 4)
    return Case(
        ansatz, qubits, layers, target, channel, strength, pick("rotations", "gates", "layers"), shots
    )


def check(case):
    """The advised observable, and the mean final fidelity of each candidate."""
    advice = ng.advise(case.task(), case.noise, shots=case.shots, steps=STEPS)
    return advice.best, {candidate.name: case.fidelity(candidate.name) for candidate in advice.candidates}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--cases", type=int, default=40)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    choices = {"advice": [], "z": [], "16-local": [], "3-local": [], "local": [], "hermitian": []}
    for drawn in itertools.count(1):
        case = draw_case(rng)
        advised, fidelity = check(case)
        best = max(fidelity, key=fidelity.get)
        if fidelity[best] < 0.1:
            continue
        for name, hits in choices.items():
            # A window of all the qubits is z.
            chosen = fidelity.get(advised if name == "advice" else name, fidelity["z"])
            hits.append(chosen >= fidelity[best] - MARGIN)
        outcome = f"advised {advised} {fidelity[advised]:.3f}, best {best} {fidelity[best]:.3f}"
        print("hit " if choices["advice"][-1] else "MISS", *case, "|", outcome, flush=True)
        if len(choices["advice"]) == options.cases:
            print(f"{drawn - options.cases} more cases were drawn in which nothing trained.")
            break
    for name, hits in choices.items():
        print(f"{name if name == 'advice' else 'always ' + name:<18}{sum(hits)} of {len(hits)}")


if __name__ == "__main__":
    main()
