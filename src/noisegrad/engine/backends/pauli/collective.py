"""Check the fitted error where each wire is weakly coupled to many others, as in an all-to-all Ising model.

There a string branches into many strings that are each tiny, and those branch again. The terms of a high order are far
below any affordable threshold, yet so many that together they matter. Tighter thresholds then agree with each other,
and the audit's paths are too noisy, since their signs nearly cancel.

But this is just the limit in which spins behave classically. The discrete truncated Wigner approximation of
Schachenmayer, Pikovski and Rey gives each wire a Bloch vector with random fluctuations of the quantum size, moves it in
the mean field of the others, and averages over many such trajectories. Its own error falls as one over the number of
partners that a wire has. A truncated value that is farther from that average than both uncertainties allow gets an
error that covers it.

On a chip, SWAP gates take each qubit to its partners. Spins follow a SWAP exactly, so it counts as no coupling.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisegrad.engine.backends.pauli import costs
from noisegrad.engine.backends.pauli.budget import Budget
from noisegrad.engine.backends.pauli.initial_state import InitialState
from noisegrad.engine.backends.pauli.kernels.records import Program
from noisegrad.engine.backends.pauli.kernels.wigner import (
    RESPONSE_CODES,
    evolve_spins,
    fuse_steps,
    group_steps,
)
from noisegrad.engine.backends.pauli.outputs import PauliSums
from noisegrad.engine.backends.pauli.schedule import Schedule

# A circuit is collective if a qubit has at least so many partners with couplings up to this. It may have one stronger
# gate for each wire, as when it prepares a state.
_MIN_PARTNERS = 8
_MAX_COUPLING = 0.3

#: The approximation is trusted to within this share of an output's extent, divided by the number of partners.
_BIAS = 1.0

#: The standard errors of the average that are added to that.
_STANDARD_ERRORS = 3.0

# The trajectories run in batches that fit the cache. More of them expose smaller misses, and take longer. So the
# second number is run only where the first leaves a miss in doubt.
_TRAJECTORIES_AT_ONCE = 128
_BATCH_COUNTS = 8, 80

#: How many random signs the kicks of the noise are taken from.
_NUM_SIGNS = 2**14


class _Interactions(NamedTuple):
    """From the end of the circuit to its start. kernels/wigner.py explains both arrays."""

    places: np.ndarray
    responses: np.ndarray


class CollectiveCheck:
    """The check of one job, whose entries are in `program`."""

    def __init__(
        self, schedule: Schedule, state: InitialState, sums: PauliSums, program: Program, budget: Budget
    ) -> None:
        self._schedule = schedule
        self._state = state
        self._sums = sums
        self._program = program
        self._budget = budget

    def widened(
        self, errors: np.ndarray, expectations: np.ndarray, tables: np.ndarray, samples: np.ndarray
    ) -> np.ndarray:
        """The errors, raised wherever classical spins refute the expectations. Both are shaped (samples, columns).

        Args:
            samples: The indices of those to try. What is found for one of them holds for all.
        """
        interactions = self._interactions()
        if interactions is None:
            return errors
        partners = _partners(interactions)
        if partners < _MIN_PARTNERS:
            return errors
        for sample in samples:
            for num_batches in _BATCH_COUNTS:
                mean, standard_error = self._classical_expectations(
                    interactions, tables[:, [sample]], num_batches
                )
                uncertainty = _BIAS * self._sums.extents / partners + _STANDARD_ERRORS * standard_error
                gap = abs(expectations[sample] - mean)
                errors = np.maximum(errors, np.where(gap > uncertainty, gap + uncertainty, 0.0))
                if (gap <= errors[sample]).all():
                    break
        return errors

    def _interactions(self) -> _Interactions | None:
        """The body as interactions, or None if its steps already show that it is not collective."""
        steps = self._schedule.steps
        layout = self._schedule.layout
        if not self._state.is_product or (steps["num_wires"] > 2).any():
            return None
        if 2 * np.count_nonzero(steps["num_wires"] == 2) < _MIN_PARTNERS * max(len(layout.places), 1):
            return None

        places = np.empty((len(steps), 2), np.int64)
        interactions = np.empty(len(steps), np.int64)
        count = group_steps(steps, np.full(64 * layout.num_words, -1), places, interactions)
        identity = np.eye(16)[list(RESPONSE_CODES)]
        responses = self._budget.empty(count * identity.size, float).reshape(count, *identity.shape)
        responses[:] = identity
        fuse_steps(steps, self._program, places, interactions, responses, np.empty(16))
        self._budget.work.spend(costs.FUSED_STEP * len(steps))
        return _Interactions(places[:count], responses)

    def _classical_expectations(
        self, interactions: _Interactions, table: np.ndarray, num_batches: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each sum over the trajectories from one sample's initial state, and its standard error."""
        sums = self._sums
        rng = np.random.default_rng(0)
        signs = rng.choice([-1.0, 1.0], _NUM_SIGNS)
        scratch = np.empty((6, _TRAJECTORIES_AT_ONCE))
        bloch = self._state.bloch_vectors(table)[0]
        rows = sums.rows
        total, squares = np.zeros((2, sums.num_columns))
        for _ in range(num_batches):
            self._budget.work.spend(
                _TRAJECTORIES_AT_ONCE
                * (costs.SPIN_INTERACTION * len(interactions.places) + costs.OVERLAP * len(rows))
            )
            spins = _fluctuating(bloch, rng)
            evolve_spins(*interactions, spins, scratch, rng.permutation(signs))
            values = self._state.expectations(rows, self._state.tables_of(spins), sums.num_columns)
            total += values.sum(axis=1)
            squares += np.einsum("ij,ij->i", values, values)
        count = num_batches * _TRAJECTORIES_AT_ONCE
        mean = total / count
        return mean, np.sqrt(np.maximum(squares / count - mean**2, 0.0) / count)


def _partners(interactions: _Interactions) -> float:
    """A qubit's total coupling over that to its closest partner, on average. It is 0 if many couplings are strong."""
    places, responses = interactions
    on_two_wires = places[:, 0] != places[:, 1]
    places = places[on_two_wires]
    couplings, swaps = _couplings(responses[on_two_wires])
    is_weak = couplings <= _MAX_COUPLING
    if np.count_nonzero(~is_weak) > len(np.unique(places)) or not couplings[is_weak].any():
        return 0.0

    qubits = _qubits_that_meet(places, swaps)[is_weak]
    codes, pair_of_interaction = np.unique(
        (qubits.min(axis=1) << 32) + qubits.max(axis=1), return_inverse=True
    )
    pair_couplings = np.bincount(pair_of_interaction, couplings[is_weak])
    strongest = np.zeros(places.max() + 1)
    np.maximum.at(strongest, np.column_stack(np.divmod(codes, 2**32)), pair_couplings[:, None])
    return 2 * pair_couplings.sum() / strongest.sum()


def _couplings(responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coupling of each interaction, and whether it also swaps its two qubits.

    The coupling is the most by which a letter spreads to the other qubit: |sin θ| for RZZ(θ).
    """
    by_letters = responses.reshape(-1, 6, 4, 4)
    on_first = np.linalg.norm(by_letters[:, :, 1:, :], axis=(2, 3))
    on_second = np.linalg.norm(by_letters[:, :, :, 1:], axis=(2, 3))
    if_staying = np.hstack([on_second[:, :3], on_first[:, 3:]]).max(axis=1)
    if_swapping = np.hstack([on_first[:, :3], on_second[:, 3:]]).max(axis=1)
    return np.minimum(if_staying, if_swapping), if_swapping < if_staying


def _qubits_that_meet(places: np.ndarray, swaps: np.ndarray) -> np.ndarray:
    """The two qubits of each interaction. A qubit is named by its place at the end of the circuit."""
    qubit_at = list(range(places.max() + 1))
    qubits = []
    for (first, second), swap in zip(places.tolist(), swaps.tolist()):
        qubits.append((qubit_at[first], qubit_at[second]))
        if swap:
            qubit_at[first], qubit_at[second] = qubit_at[second], qubit_at[first]
    return np.array(qubits)


def _fluctuating(bloch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A batch of spins around these flat Bloch vectors. A vector b gets the covariance 1 − bbᵀ of its quantum state."""
    means = bloch.reshape(-1, 4, 1)[:, 1:]  # (wires, letters, 1), without the identity
    signs = rng.choice([-1.0, 1.0], (len(means), 3, _TRAJECTORIES_AT_ONCE))
    # The square root of that covariance is 1 − bbᵀ / (1 + √(1 − |b|²)).
    mixedness = np.sqrt(np.maximum(1 - (means**2).sum(axis=1, keepdims=True), 0.0))
    along = (means * signs).sum(axis=1, keepdims=True) / (1 + mixedness)
    spins = np.ones((len(means), 4, _TRAJECTORIES_AT_ONCE))
    spins[:, 1:] = means + signs - means * along
    return spins.reshape(-1, _TRAJECTORIES_AT_ONCE)
