"""Guess what an exact covariance takes, before it is planned.

The exact method plans a contraction for each pair of terms, and for a deep circuit those plans take far longer than an
approximate answer does. So a few pairs are planned, and stand for them all.
"""

from __future__ import annotations

from typing import NamedTuple

from noisegrad.circuit import Circuit
from noisegrad.engine import Model
from noisegrad.measure.budget import planned_seconds
from noisegrad.measure.pairs import PairMoments
from noisegrad.measure.readers import Arguments

#: More pairs would give a better guess, but each can take seconds to plan.
_SAMPLED_PAIRS = 4

#: One operation on one entry of a whole state vector or density matrix.
_ENTRY_SECONDS = 3e-10
#: Past so many wires no whole state fits, and the number of its entries could overflow.
_MAX_WHOLE_STATE_WIRES = 30
#: If the whole state takes less than this, no pair need be planned for a guess.
_NEGLIGIBLE_SECONDS = 1.0

# Planning a contraction of tiny tensors takes so many times as long as one value of it. For larger tensors the time
# goes into the search for a path, which takes a fixed time and a much smaller multiple.
_TINY_PLANNING_FACTOR = 1000
_SEARCH_SECONDS = 0.05
_SEARCH_FACTOR = 30


class ExactCost(NamedTuple):
    """Rough seconds of one core: once for the plan, and then for each call. They are infinite if it does not fit."""

    planning: float
    call: float

    @property
    def total(self) -> float:
        return self.planning + self.call


class ExactCostGuess:
    """Prices the pairs of one circuit. `model` is any model whose settings they share."""

    def __init__(self, model: Model, pairs: PairMoments) -> None:
        self._pairs = pairs
        self._sample = pairs.sample(_SAMPLED_PAIRS)
        self._sample_model = model.derive(pairs.circuit, self._sample).using(None)
        self._whole_state_seconds = _whole_state_seconds(pairs.circuit)

    def __call__(self, arguments: Arguments) -> ExactCost:
        runs, sets, rows = arguments.shape
        evaluations = runs * sets * rows
        # On few wires, all the pairs are read from one state, however many they are.
        whole_state = ExactCost(0.0, evaluations * self._whole_state_seconds)
        if self._whole_state_seconds < _NEGLIGIBLE_SECONDS:
            return whole_state

        sample_seconds = planned_seconds(self._sample_model, arguments) / evaluations
        pair_seconds = sample_seconds / max(len(self._sample.terms), 1)
        pair_planning = min(
            _TINY_PLANNING_FACTOR * pair_seconds, _SEARCH_SECONDS + _SEARCH_FACTOR * pair_seconds
        )
        count = self._pairs.num_terms
        pair_by_pair = ExactCost(count * pair_planning, count * evaluations * pair_seconds)
        return min(pair_by_pair, whole_state, key=lambda cost: cost.total)


def _whole_state_seconds(circuit: Circuit) -> float:
    if circuit.num_wires > _MAX_WHOLE_STATE_WIRES:
        return float("inf")
    is_mixed = any(
        op.kind.is_channel or op.kind.takes_density or op.kind.uses_bits for op in circuit.operations
    )
    entries = (4 if is_mixed else 2) ** circuit.num_wires
    return len(circuit.operations) * entries * _ENTRY_SECONDS
