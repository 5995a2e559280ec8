"""Take the state forward and each observable back, and combine the two into a value and its gradient.

Let ρₖ be the truncated state after step k, and Oₖ the truncated observable that has come back to there. Every *cut* k
gives a value ⟨Oₖ, ρₖ⟩. Truncating the state at step k changes the output by about aₖ = ⟨Oₖ, ρₖ − Mₖρₖ₋₁⟩, where Mₖ
is the step's matrix. The value that we give is the state's own, less all the aₖ. That is the dual-weighted residual
correction of numerical analysis. It is exact if either chain is, so its error is a product of what both have lost.
On the families of `benchmarks/families.py` it is five to ten times closer than the cut in the middle.

With both chains held fixed, that value's gradient for Mₖ is the outer product of Oₖ and ρₖ₋₁. So truncation is never
differentiated.

Most of a state's norm lies in heavy Pauli strings, which local outputs hardly see. A string with w letters other than I
is therefore stored divided by γʷ, so that truncation spares the light ones (arXiv:2412.08730).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisegrad.engine.backends.mps.core.chain import chain_of, tensors_of
from noisegrad.engine.backends.mps.core.evolution import Evolution, Segments
from noisegrad.engine.backends.mps.core.sweeps import Backward
from noisegrad.engine.backends.mps.operator.accuracy import Truncations, Undamped
from noisegrad.engine.backends.mps.operator.costs import RowWork, pass_work
from noisegrad.engine.backends.mps.operator.observables import ProductSum
from noisegrad.engine.backends.mps.operator.program import DIMENSION, Program
from noisegrad.engine.backends.mps.operator.weak_links import has_weak_link
from noisegrad.engine.frontend.branches import typical_branch


class Damping(NamedTuple):
    """The γ of the state and of the observable."""

    state: float
    observable: float


#: For local outputs. More damping loses the heavy strings that later turn light again, and less wastes the bond on
#: those that do not. On the families of `benchmarks/families.py` the error hardly changes within ±0.2 of these.
DAMPED = Damping(1.5, 1.3)
UNDAMPED = Damping(1.0, 1.0)

#: Damping would erase what an output on more wires than this reads.
_HEAVIEST_LOCAL_OUTPUT = 4

# Steps are *fine* if the typical branch of a Pauli string is below the first number, and the state's loss below the
# second. Gates that are nearly Clifford branch as little, but they entangle, and so lose far more.
_MAX_FINE_BRANCH = 0.15
_MAX_FINE_LOSS = 1.0

_IDENTITY_SITE = np.eye(DIMENSION)[0].reshape(1, DIMENSION, 1)


def damping_for(columns: Sequence[ProductSum]) -> Damping:
    """The damping that suits these outputs."""
    return DAMPED if all(column.heaviest <= _HEAVIEST_LOCAL_OUTPUT for column in columns) else UNDAMPED


class Reading(NamedTuple):
    """A column's value, what its error rests on, and if that was asked for, its gradient for the features."""

    value: float
    truncations: Truncations
    gradient: np.ndarray | None


class Evaluation:
    """The state at one set of feature values, which has gone through the circuit and can now be read."""

    def __init__(
        self,
        program: Program,
        features: np.ndarray,
        bond: int,
        damping: Damping,
        segments: Segments,
        work: RowWork,
    ) -> None:
        self._program = program
        self._features = features
        self._bond = bond
        self._work = work
        self._damping = damping

        work.spend(pass_work(program))
        schedule = program.schedule
        matrices = program.matrices(features)
        weight_changes = program.matrices.weight_changes.astype(float)
        self._state_scaling = damping.state**-weight_changes
        self._matrices_under = {
            1.0: matrices,
            damping.observable: matrices * damping.observable**weight_changes,
        }

        identity = [_IDENTITY_SITE] * schedule.num_sites
        state, _ = chain_of(identity, bond, schedule.max_span, keeps_norm=False)
        self._evolution = Evolution(state, schedule, matrices * self._state_scaling, work, segments)
        self._evolution.run(work.watch)

        # Truncation far from an output changes the trace, and the output with it. Dividing by the trace undoes that.
        traces = self._carry_back(identity, 1, damping.observable)[0].overlaps
        if not (traces > 0).all():
            traces = np.ones(len(traces))
        self._traces_after = traces
        self._traces_before = np.append(1.0, traces[:-1])

    def read(self, column: ProductSum, with_gradient: bool, damped: bool = True) -> Reading:
        """Carry a column's observable back through the circuit, with or without its damping."""
        gamma = self._damping.observable if damped else 1.0
        tensors = column.tensors(_site_weights(1 / gamma))
        metric = _site_weights(self._damping.state * gamma)
        final_cut = _overlap(tensors, tensors_of(self._evolution.ket), metric) / self._traces_after[-1]
        backward, compression_loss = self._carry_back(tensors, self._bond, gamma)

        cuts = backward.overlaps / self._traces_after
        untruncated = backward.untruncated_overlaps / self._traces_before
        # Compressing the observable to the bond counts as one more step at the end, which leaves the state alone.
        truncations = Truncations(
            state_effects=np.append(cuts - untruncated, 0.0),
            observable_effects=np.append(0.0, cuts - np.append(untruncated[1:], final_cut)),
            state_losses=np.append(self._evolution.discarded, 0.0),
            observable_losses=np.append(backward.discarded, compression_loss),
            extent=column.extent,
            num_sites=len(tensors),
            losses_add_up=self._losses_add_up,
        )
        value = np.clip(final_cut - truncations.state_effects.sum(), -column.extent, column.extent)
        gradient = self._feature_gradient(backward.gradients) if with_gradient else None
        return Reading(column.constant + value, truncations, gradient)

    def undamped(self, column: ProductSum, value: float) -> Undamped:
        """Read a column again with its heavy strings counted in full, given the value that it had with damping."""
        reading = self.read(column, with_gradient=False, damped=False)
        tensors = column.tensors(_site_weights(1.0))
        norm = math.sqrt(abs(_overlap(tensors, tensors, _site_weights(1.0))))
        return Undamped(reading.truncations.observable_losses, norm, reading.value - value)

    @cached_property
    def _losses_add_up(self) -> bool:
        """Whether gates may add more small strings across a cut than the bond holds, and the same ones in each step.

        Both chains then drop those as they arise, and neither sees their effect.
        """
        program = self._program
        has_fine_steps = (
            typical_branch(self._matrices_under[1.0]) < _MAX_FINE_BRANCH
            and self._evolution.discarded.sum() < _MAX_FINE_LOSS
        )
        return has_fine_steps or program.has_ladders or program.is_dense or self._has_weak_link()

    def _has_weak_link(self) -> bool:
        program = self._program
        coupling_entries = abs(self._matrices_under[1.0]) * (program.matrices.weight_changes != 0)
        couplings = np.maximum.reduceat(coupling_entries, program.schedule.matrix_starts[:-1])
        return has_weak_link(program.block_wires, couplings)

    def _carry_back(self, tensors: Sequence[np.ndarray], bond: int, gamma: float) -> tuple[Backward, float]:
        """The overlaps and gradients of an observable, and the share of its squared norm that did not fit the bond."""
        schedule = self._program.schedule
        self._work.spend(pass_work(self._program))
        observable, loss = chain_of(tensors, bond, schedule.max_span, keeps_norm=False)
        backward = self._evolution.carry_back(
            observable,
            wanted=np.ones(len(schedule.steps), bool),
            with_overlaps=True,
            matrices=self._matrices_under[gamma],
            metric=_site_weights(self._damping.state * gamma),
            again=True,
        )
        return backward, loss

    def _feature_gradient(self, d_scaled_matrices: np.ndarray) -> np.ndarray:
        schedule = self._program.schedule
        blocks = schedule.steps["block"]
        block_traces = np.empty(len(schedule.matrix_starts) - 1)
        block_traces[blocks[blocks >= 0]] = self._traces_before[blocks >= 0]
        d_matrices = d_scaled_matrices * self._state_scaling
        d_matrices /= np.repeat(block_traces, np.diff(schedule.matrix_starts))
        return self._program.matrices.backward(self._features, d_matrices)


def _site_weights(factor: float) -> np.ndarray:
    """1 for I, and the factor for X, Y and Z."""
    return np.array([1.0, factor, factor, factor])


def _overlap(bra: Sequence[np.ndarray], ket: Sequence[np.ndarray], metric: np.ndarray) -> float:
    """The inner product of two chains of any bonds, with a weight for each index of a site."""
    environment = np.ones((1, 1))
    for bra_tensor, ket_tensor in zip(bra, ket):
        half = environment @ ket_tensor.reshape(len(ket_tensor), -1)
        weighted = (bra_tensor * metric[:, None]).reshape(-1, bra_tensor.shape[2])
        environment = weighted.T @ half.reshape(len(weighted), -1)
    return environment.item()
