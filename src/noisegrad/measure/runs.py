"""A noisy circuit as a batch of runs sees it: one structure, with each run's own strengths and random numbers.

A *run* is one training, with its own seed and noise strengths. Runs whose circuits differ in nothing else are
simulated together, *in lockstep*, which is much faster for small circuits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from noisegrad.circuit import Circuit, NoiseModel, Operation, Output, Strengths, assemble
from noisegrad.engine import Estimate, Evidence, Method, Model, choose_method, weakest
from noisegrad.measure.seeds import Seeds, generator

if TYPE_CHECKING:
    from noisegrad.measure.folding import Folded


class Placed:
    """A circuit with its noise in place, split into its structure and its strengths.

    Args:
        ideal: The circuit before `noise` was put into it. Only gate folding needs these two.

    Attributes:
        folds: The results of `folded` so far, by their factors. A saved model brings its own.
        slots: Where the strengths sit in the circuit.
        strengths: Their values.
        structure: A key that is equal for circuits that can run in lockstep.
    """

    def __init__(
        self, circuit: Circuit, ideal: Circuit | None = None, noise: NoiseModel | None = None
    ) -> None:
        self.circuit = circuit
        self.slots = Strengths(circuit.operations)
        self.strengths = self.slots.values
        self.structure = self.slots.structure
        self.folds: dict[tuple[float, ...], list[Folded]] = {}
        self._ideal = ideal
        self._noise = noise

    def folded(self, factors: tuple[float, ...]) -> list[Folded]:
        """The noisy circuit with its gates folded to each of these noise factors."""
        # Folding loads the calibrated devices, which takes too long to do for every user of shots.
        from noisegrad.measure.folding import folded_circuits

        if factors not in self.folds:
            self.folds[factors] = folded_circuits(self.circuit, self._ideal, self._noise, factors)
        return self.folds[factors]


class RunBatch:
    """Runs in lockstep, and what each measurement in a step shares: strengths, random numbers and shots spent.

    Args:
        placed: Each run's noisy circuit. They differ in their strengths alone.
        seeds: Each run's seed.
        engine: The keywords of `Model`.

    Attributes:
        strengths: Those in force, shaped (runs, strengths).
        model_strengths: Those that the noise models give, times `noise_factor`. A call may put others in force.
        purpose: What the present stretch of measurements is for, such as "training".
        shots_spent: By each run, since `begin`.
        search_seconds: A limit on each run's search for an approximate variance, until the next `begin`.
        approximate: Whether the user allows an approximate method.
        under_tolerance: Whether the user has left the choice of that method to a tolerance.
        has_exact_bits: Whether any bits come from the exact method. They do under a tolerance too, since that holds for
            values, and says nothing about the distribution of bits.
        draws_normal: Whether some of its shot noise comes from the normal distribution, and not from bits.
        state: What later measurements must remember of earlier ones. Training saves it in its checkpoints.
        cross_check: Whether `estimate` has errors checked by other methods, as in `Model.estimate`.
        methods: Those that `estimate` has used since `begin`, as the keys of a dictionary.
        evidence: The weakest that its errors have rested on since `begin`.
    """

    cross_check = True

    methods: dict[Method, None]
    evidence: Evidence

    def __init__(self, placed: Sequence[Placed], seeds: Sequence[int], **engine: Any) -> None:
        self.placed = placed
        self.circuit = placed[0].circuit
        self.seeds = Seeds(seeds)
        self.engine = engine
        method = choose_method(engine.get("method"), engine.get("tolerance"))
        self.approximate = not method.exact
        self.under_tolerance = method.name == "tolerance"
        self.has_exact_bits = method.exact or self.under_tolerance
        self.draws_normal = False
        self.state: dict[str, np.ndarray] = {}
        self._num_keys = 0
        self._slots = placed[0].slots
        self._first_model: Model | None = None
        self._full_strengths = np.stack([each.strengths for each in placed])
        self.begin("setup", 0)

    @classmethod
    def of(cls, circuit: Circuit, seeds: Sequence[int], **engine: Any) -> RunBatch:
        """A run of one noisy circuit for each seed."""
        return cls([Placed(circuit)] * len(seeds), seeds, **engine)

    @classmethod
    def beside(cls, model: Model, seed: int) -> RunBatch:
        """One run of a model's circuit, with its settings and within its memory budget."""
        batch = cls([Placed(model.circuit, model.ideal, model.noise)], [seed], **model.settings)
        batch._first_model = model
        return batch

    def build(self, circuit: Circuit, outputs: Output | Sequence[Output]) -> Model:
        """A model of a variant of the circuit. All of a batch's models share one memory budget."""
        if self._first_model is None:
            self._first_model = Model(circuit, outputs, **self.engine)
            return self._first_model
        return self._first_model.derive(circuit, outputs)

    def new_key(self, purpose: str) -> str:
        """A name in `state` that nothing else has. A resumed training asks in the same order, and gets the same."""
        self._num_keys += 1
        return f"{purpose}.{self._num_keys}"

    def current(
        self, model: Model, weights: np.ndarray, inputs: np.ndarray | None, strengths: np.ndarray
    ) -> Model:
        """One of its models, under the method that serves these arguments of `Model.lockstep` now.

        Training on approximate values overrides this, since it tightens and redraws the method as it goes.
        """
        return model

    def estimate(
        self, model: Model, weights: np.ndarray, inputs: np.ndarray | None, strengths: np.ndarray
    ) -> Estimate:
        """`lockstep_estimate` of the `current` model."""
        current = self.current(model, weights, inputs, strengths)
        estimate = current.lockstep_estimate(weights, inputs, strengths, cross_check=self.cross_check)
        self.methods[estimate.method or current.method] = None
        self.evidence = weakest([self.evidence, estimate.evidence])
        return estimate

    def clear_evidence(self) -> None:
        """Start `methods` and `evidence` afresh."""
        self.methods = {}
        self.evidence = "exact"

    def begin(self, purpose: str, step: int, noise_factor: float = 1.0) -> None:
        """Start a stretch of measurements with fresh random numbers, no shots spent, and the noise scaled."""
        self.strengths = self._full_strengths
        if noise_factor != 1:
            self.strengths = self._slots.scaled(self._full_strengths, noise_factor)
        self.model_strengths = self.strengths
        self.noise_factor = noise_factor
        self.shots_spent = 0
        self.search_seconds = np.inf
        self.clear_evidence()
        self.purpose = purpose
        self._step = step
        self._generators: list[np.random.Generator] = []

    @property
    def generators(self) -> list[np.random.Generator]:
        """One source of shot noise for each run. They are made on first use, since exact steps need none."""
        if not self._generators:
            self._generators = [generator(seed, self.purpose, self._step) for seed in self.seeds.all]
        return self._generators

    def repeated(self, times: Callable[[Operation], int]) -> tuple[Circuit, np.ndarray]:
        """The circuit with each operation applied `times(op)` times, and the columns of `strengths` that it takes."""
        operations, columns = self._slots.repeated(times)
        return assemble(self.circuit, operations), columns
