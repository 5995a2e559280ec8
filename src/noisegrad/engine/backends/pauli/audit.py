"""Check the fitted error against a measurement of what was dropped.

The true error is Σ c·⟨P⟩ over the dropped terms c·P, with each expectation taken at the point where the term was
dropped. The audit estimates that sum by Monte Carlo. It takes a few hundred dropped terms that were drawn by size, and
carries each to the start of the circuit along random Pauli paths (kernels/paths.py). Nothing is truncated on the way,
so the estimate is unbiased, and its scatter gives it a standard error.

In generic dynamics almost no path ends with an expectation, and the audit learns nothing. But in a state that is close
to a stabilizer state, however entangled, many do. Those are the states in which the dropped terms add up, and where the
fitted formula fails. So the audit only ever widens an error, and only on a significant result.

With many rotations the whole sum gets too noisy even there. So the audit also takes the partial sums over paths of low
order, that is, with few small branches. These are the next terms of a perturbation series, and if they are large, the
value has not converged.

That makes many tests for each output, and some would pass by chance. So a first round only names suspects. A second
round then draws afresh, follows more paths, and decides.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisegrad.engine.backends.pauli import costs
from noisegrad.engine.backends.pauli.budget import MIN_WORKSPACE, Budget
from noisegrad.engine.backends.pauli.initial_state import InitialState
from noisegrad.engine.backends.pauli.kernels.paths import Branches, follow_paths, weigh_branches
from noisegrad.engine.backends.pauli.losses import Draws, Lottery
from noisegrad.engine.backends.pauli.propagation import Propagation
from noisegrad.engine.backends.pauli.schedule import Schedule

#: By what factors paths favour a small branch, beyond its size. The first gives the whole sum best. The second finds
#: the low orders in circuits where a plain path would take many small branches.
_EAGERNESSES = 1.0, 0.15

#: The highest order in each partial sum. The last sum is the whole.
_ORDERS = np.array([0, 1, 2, np.inf])


class _Round(NamedTuple):
    """One round of the audit.

    Attributes:
        seed: For its draws and its paths.
        significance: The standard errors by which a sum must differ from 0.
        share: Its work, as a share of that of the propagation.
        min_paths: The fewest paths at each eagerness, however cheap the propagation was.
    """

    seed: int
    significance: float
    share: float
    min_paths: int


SCREENING = _Round(seed=1, significance=2.0, share=0.4, min_paths=1024)
_DECIDING = _Round(seed=2, significance=4.0, share=1.5, min_paths=8192)

#: The second round draws so many times as many terms. In a chemistry ansatz, only a few in a hundred have a value.
_DECIDING_URN_SCALE = 8

#: The most paths from one draw. With more, the choice of the draws would be the larger noise.
_MAX_PATHS_PER_DRAW = 128

# A significant sum widens the error to so many times its size, plus so many standard errors. The few paths with the
# largest coefficients are usually missing from a sample, so both are more than a normal distribution would need.
_SIZE_MARGIN = 1.5
_STANDARD_ERRORS = 3.0

#: Expectations are taken for so many samples at a time, which bounds their memory.
_SAMPLES_AT_ONCE = 16


class _Paths(NamedTuple):
    """Paths at the start of the circuit, with those of each draw side by side, and the work that they took."""

    keys: np.ndarray
    coefficients: np.ndarray
    orders: np.ndarray
    picoseconds: int


class _Sums(NamedTuple):
    """Estimates of the dropped terms' expectation, shaped (orders, samples, columns), and the work that they took."""

    means: np.ndarray
    standard_errors: np.ndarray
    picoseconds: int


class Audit:
    """The audit of one propagation, which kept losses with the seed of `SCREENING`.

    Args:
        tables: Those of the initial state, shaped (entries, samples).
    """

    def __init__(
        self,
        schedule: Schedule,
        state: InitialState,
        tables: np.ndarray,
        budget: Budget,
        propagation: Propagation,
    ) -> None:
        self._schedule = schedule
        self._state = state
        self._tables = tables
        self._budget = budget
        self._program = propagation.program
        self._losses = propagation.losses
        self._propagation_work = propagation.work

    def widened(self, errors: np.ndarray, redraw: Callable[[np.ndarray, Lottery], Draws]) -> np.ndarray:
        """The errors, shaped (samples, columns), raised wherever the audit refutes them.

        Args:
            redraw: Given a mask of the columns and a lottery, it propagates those columns again for new draws.
        """
        is_suspect = (
            np.count_nonzero(self._needed_errors(self._losses.draws(), SCREENING) > errors, axis=0) > 0
        )
        if not is_suspect.any():
            return errors
        draws = redraw(is_suspect, Lottery.among(is_suspect, _DECIDING.seed, _DECIDING_URN_SCALE))
        return np.maximum(errors, self._needed_errors(draws, _DECIDING))

    def _needed_errors(self, draws: Draws, round_: _Round) -> np.ndarray:
        """The errors that the significant sums call for, shaped (samples, columns), with 0 where there are none."""
        needed = np.zeros((self._tables.shape[1], self._losses.num_labels))
        if not len(draws.keys):
            return needed
        for number, eagerness in enumerate(_EAGERNESSES):
            sums = self._affordable_sums(
                draws, eagerness, round_, seed=len(_EAGERNESSES) * round_.seed + number
            )
            sizes = abs(sums.means)
            covering = _SIZE_MARGIN * sizes + _STANDARD_ERRORS * sums.standard_errors
            is_significant = sizes > round_.significance * sums.standard_errors
            needed = np.maximum(needed, np.where(is_significant, covering, 0.0).max(axis=0))
        return needed

    def _affordable_sums(self, draws: Draws, eagerness: float, round_: _Round, seed: int) -> _Sums:
        """The sums from the fewest paths, or from more if that turns out to leave most of the round's work unused."""
        branches = self._branches(eagerness)
        paths_per_draw = min(-(-round_.min_paths // len(draws.keys)), MIN_WORKSPACE)
        sums = self._sums(draws, branches, paths_per_draw, seed)
        work_left = round_.share * self._propagation_work / len(_EAGERNESSES) - sums.picoseconds
        affordable = min(int(paths_per_draw * work_left / sums.picoseconds), _MAX_PATHS_PER_DRAW)
        if affordable < 2 * paths_per_draw:
            return sums
        return self._sums(draws, branches, affordable, seed)

    def _branches(self, eagerness: float) -> Branches:
        num_entries = len(self._program.entries)
        branches = Branches(np.zeros(num_entries), np.zeros(num_entries), np.zeros(num_entries, np.uint8))
        weigh_branches(self._schedule.steps, self._program, eagerness, branches)
        self._budget.work.spend(costs.WEIGHED_ENTRY * num_entries)
        return branches

    def _sums(self, draws: Draws, branches: Branches, paths_per_draw: int, seed: int) -> _Sums:
        """Estimate the partial sums from so many paths for each draw."""
        num_samples = self._tables.shape[1]
        means, variances = np.zeros((2, len(_ORDERS), num_samples, self._losses.num_labels))
        picoseconds = 0
        draws_at_once = MIN_WORKSPACE // paths_per_draw
        for first in range(0, len(draws.keys), draws_at_once):
            batch = Draws(*(field[first : first + draws_at_once] for field in draws))
            paths = self._follow(batch, branches, paths_per_draw, seed=(seed << 32) + first)
            # After very many branches a coefficient can overflow. Its sums are then NaN, and never significant.
            with np.errstate(over="ignore", invalid="ignore"):
                for first_sample in range(0, num_samples, _SAMPLES_AT_ONCE):
                    samples = slice(first_sample, first_sample + _SAMPLES_AT_ONCE)
                    self._add_paths(
                        batch, paths, self._tables[:, samples], means[:, samples], variances[:, samples]
                    )
            work = paths.picoseconds + costs.PATH_BATCH + costs.ENDED_PATH * len(paths.keys) * num_samples
            self._budget.work.spend(work)
            picoseconds += work
        return _Sums(means, np.sqrt(variances), picoseconds)

    def _follow(self, draws: Draws, branches: Branches, paths_per_draw: int, seed: int) -> _Paths:
        keys = np.repeat(draws.keys, paths_per_draw, axis=0)
        next_steps = np.repeat(draws.next_steps, paths_per_draw)
        coefficients = np.empty(len(keys))
        orders = np.zeros(len(keys), np.int64)
        program = self._program
        with self._budget.thread_state(program.key_words, len(self._losses.sums)) as state:
            picoseconds = follow_paths(
                self._schedule.steps,
                program,
                branches,
                state.workspace,
                next_steps,
                keys,
                coefficients,
                orders,
                seed,
            )
        return _Paths(keys, coefficients, orders, picoseconds)

    def _add_paths(
        self, draws: Draws, paths: _Paths, tables: np.ndarray, means: np.ndarray, variances: np.ndarray
    ) -> None:
        """Add what these draws contribute to the means and their variances, both shaped (orders, samples, columns).

        A draw of probability p contributes y, the sum of its paths' shares x. As for any two-stage sample, the variance
        is (1 − p)·y² for the choice of the draw, plus p times that of its paths, for which Σx² is an upper estimate.
        """
        num_draws = len(draws.keys)
        paths_per_draw = len(paths.keys) // num_draws
        expectations = self._state.string_expectations(paths.keys, np.ascontiguousarray(tables))
        coefficients = paths.coefficients.reshape(num_draws, -1) * draws.weights[:, None] / paths_per_draw
        is_counted = paths.orders.reshape(num_draws, 1, -1) <= _ORDERS[:, None]
        coefficients = np.where(is_counted, coefficients[:, None], 0.0)  # (draws, orders, paths)
        expectations = expectations.reshape(num_draws, paths_per_draw, -1)  # (draws, paths, samples)

        contributions = coefficients @ expectations
        probabilities = draws.probabilities[:, None, None]
        scatter = (1 - probabilities) * contributions**2 + probabilities * (coefficients**2 @ expectations**2)
        labels = self._schedule.layout.labels(draws.keys)
        np.add.at(means.transpose(2, 0, 1), labels, contributions)
        np.add.at(variances.transpose(2, 0, 1), labels, scatter)
