"""One pure state: its way through the circuit, and the way back that gives its gradient.

For a value V = ⟨ψ|O|ψ⟩, the *adjoint state* λ = O|ψ⟩ goes back through the circuit as a second chain. The gradient for
each block is then twice that of Re⟨λ|ψ⟩ for its matrix. Truncation itself is not differentiated. The result thus
approximates the gradient of the true value, which is smooth, and not that of the truncated one, which is not.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from noisegrad.engine.api import GaveUp
from noisegrad.engine.backends.mps.core.chain import Chain, chain_of, coherent_loss, tensors_of
from noisegrad.engine.backends.mps.core.evolution import Evolution, Segments
from noisegrad.engine.backends.mps.core.sweeps import Backward
from noisegrad.engine.backends.mps.state.compiled_cone import LoweredCone
from noisegrad.engine.backends.mps.state.expectations import raw_numbers, weighted_sum_applied
from noisegrad.engine.backends.mps.state.factors import CaseFactors, advance_case, pull_back_factors
from noisegrad.engine.backends.mps.state.initial_state import Start
from noisegrad.engine.runtime.work import WorkCounter

#: Past this sum of discarded weights the fidelity is below exp(−3) = 5%, and no output is of use.
_HOPELESS_WEIGHT = 3.0

#: With gates of ordinary size, the coherent loss is up to about so many times the discarded weight, on the families of
#: `benchmarks/families.py`. The fitted error already allows for that much. Fine Trotter steps reach 10 to 50.
_USUAL_COHERENCE = 2.0


class Adjoint(NamedTuple):
    """What the way back gives, for an adjoint state that was scaled from its `norm` to 1.

    Attributes:
        tensors: Those of the adjoint state at the start of the circuit.
        discarded_at_first: The weight that it lost to fit the bond dimension, before its first step back.
        frozen_weight: As for a `Case`.
    """

    norm: float
    backward: Backward
    tensors: list[np.ndarray]
    discarded_at_first: float
    frozen_weight: float


class Case:
    """A state that has been through the circuit. With `segments`, it has a tape and can be carried back.

    Args:
        may_give_up: Whether to raise `GaveUp` once the run is hopeless.

    Attributes:
        discarded: The weight that each step discarded.
        frozen_weight: What is lost on top of that where many small steps freeze the state; see `coherent_loss`.
    """

    def __init__(
        self,
        cone: LoweredCone,
        factors: CaseFactors,
        start: Start,
        max_bond: int,
        counter: WorkCounter,
        segments: Segments | None,
        may_give_up: bool,
    ) -> None:
        self.cone = cone
        self.start = start
        self._factors = factors
        self._max_bond = max_bond
        self._counter = counter

        schedule = cone.schedule
        self.chain = chain_of(start.tensors, max_bond, schedule.max_span, keeps_norm=True)[0]
        matrices = np.empty(schedule.matrix_starts[-1], complex)
        kernel = partial(advance_case, cone.factors.tables, factors)
        self._evolution = Evolution(self.chain, schedule, matrices, counter, segments, kernel)
        self._evolution.run(self._give_up_if_hopeless if may_give_up else lambda _: None)
        self.discarded = self._evolution.discarded
        self.frozen_weight = _frozen_weight(self.chain, self.discarded)

    @property
    def total_discarded(self) -> float:
        """The sum of all the discarded weights. With the frozen weight, it is about 1 minus the fidelity."""
        return float(self.discarded.sum()) + sum(self.start.discarded)

    @property
    def distance(self) -> float:
        """A bound on the trace distance from the exact state. Each truncation adds the root of its weight at most."""
        splits_in_step = np.maximum(self.cone.schedule.steps["span"] - 1, 1)
        roots = np.sqrt(splits_in_step * self.discarded).sum() + np.sqrt(self.start.discarded).sum()
        return min(float(roots), 1.0)

    def raw_numbers(self) -> np.ndarray:
        """The squared norm, and the other numbers that the outputs need."""
        return raw_numbers(tensors_of(self.chain), self.cone.graph, self._counter)

    def carry_back(
        self, d_raw: np.ndarray, wanted_steps: np.ndarray, with_overlaps: bool = False, again: bool = False
    ) -> Adjoint:
        """Take the adjoint state for these cotangents of the raw numbers to the start of the circuit.

        The other arguments are those of `Evolution.carry_back`.
        """
        tensors = weighted_sum_applied(
            tensors_of(self.chain), self.cone.graph, d_raw, self._max_bond, self._counter
        )
        largest = float(abs(tensors[0]).max()) or 1.0  # divided out first, so that no square underflows
        norm = largest * float(np.linalg.norm(tensors[0] / largest))
        tensors[0] /= norm or 1.0
        bra, discarded = chain_of(tensors, self._max_bond, self.cone.schedule.max_span, keeps_norm=False)
        del tensors
        backward = self._evolution.carry_back(bra, wanted_steps, with_overlaps, again=again)
        return Adjoint(norm, backward, tensors_of(bra), discarded, _frozen_weight(bra, backward.discarded))

    def add_gradients(
        self, d_raw: np.ndarray, d_angles: np.ndarray, d_operators: np.ndarray
    ) -> list[np.ndarray]:
        """Add the gradients of d_raw · raw, and return those for the amplitudes of each preparation that varies."""
        cone = self.cone
        adjoint = self.carry_back(d_raw, cone.varying_steps)
        d_matrices = adjoint.backward.gradients
        d_matrices *= 2 * adjoint.norm
        steps = cone.schedule.steps[cone.varying_steps]
        pull_back_factors(cone.factors.tables, self._factors, steps, d_matrices, d_angles, d_operators)
        if not any(preparation.varies for preparation in cone.preparations):
            return []
        gradients = zip(cone.preparations, cone.initial_state.gradients(self.start, adjoint.tensors))
        return [2 * adjoint.norm * gradient for preparation, gradient in gradients if preparation.varies]

    def _give_up_if_hopeless(self, discarded: np.ndarray) -> None:
        if discarded.sum() > _HOPELESS_WEIGHT:
            progress = len(discarded) / len(self.cone.schedule.steps)
            collapse = GaveUp(
                f"An MPS of bond dimension {self._max_bond} has lost its state after {progress:.0%} of the circuit. "
                "A larger bond dimension, fewer layers or smaller angles would help."
            )
            collapse.progress = progress
            raise collapse


def _frozen_weight(chain: Chain, discarded: np.ndarray) -> float:
    """The coherent loss of a chain, beyond what is usual for the weights that its steps discarded."""
    return max(coherent_loss(chain) - _USUAL_COHERENCE * float(discarded.sum()), 0.0)
