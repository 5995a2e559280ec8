"""Drive the terms through all the stages, and their cotangents back.

The tape for a gradient grows with the terms times the steps. When it outgrows its share of the budget, it is thrown
away and the current terms are kept as a *checkpoint*. The backward pass then records each stretch again from its
checkpoint, which costs at most one more forward pass.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisegrad.engine.backends.pauli.accuracy import Truncated, coherence
from noisegrad.engine.backends.pauli.buckets import Buckets, sort_into_buckets
from noisegrad.engine.backends.pauli.budget import UNCOUNTED_ELEMENTS, Budget
from noisegrad.engine.backends.pauli.commuting import commuting_sizes
from noisegrad.engine.backends.pauli.kernels.mean_field import rewind_mean_field
from noisegrad.engine.backends.pauli.kernels.records import DRIFT, SAMPLING_PERIOD, SIZES, SQUARES, Program
from noisegrad.engine.backends.pauli.losses import NO_LOSSES, Losses
from noisegrad.engine.backends.pauli.mean_field import MeanField
from noisegrad.engine.backends.pauli.schedule import Schedule, Stage
from noisegrad.engine.backends.pauli.stage import StageRun
from noisegrad.engine.runtime.jit import LANES

#: The share of the budget for the tape between two checkpoints. The rest is for terms, checkpoints and idle pages.
_TAPE_SHARE = 0.25

#: A stage is expected to multiply the terms as the last one did, but by no more than this.
_MAX_GROWTH = 4.0

#: After a stage whose `crowding` was below this, stages that had been shortened may be twice as long again.
_ROOMY = 0.25

#: With more terms than this for each label, the losses come from a sample of the dropped terms.
_MAX_TERMS_UNSAMPLED = 1500

#: Of the dropped terms just under the threshold, that sample takes one in so many. Fewer are faster and noisier.
_SAMPLING_SPARSITY = 2.0

#: About the bytes of the Python objects that describe one finished stage.
_RECORD_BYTES = 3000


def _unit_sampling_bounds() -> np.ndarray:
    """Evenly spaced numbers between 0 and 1 in a fixed random order, a vector more than one period, and then 1."""
    length = SAMPLING_PERIOD + LANES
    return np.append(np.random.default_rng(0).permutation(length) + 0.5, length) / length


_UNIT_SAMPLING_BOUNDS = _unit_sampling_bounds()


class _Frontier(NamedTuple):
    """All that is needed to go on from between two stages.

    Attributes:
        buckets: The terms, sorted for the next stage.
        stage: That stage.
        max_steps: The most steps that a stage may have for now.
        growth: The factor by which the terms are expected to multiply in it.
    """

    buckets: Buckets
    stage: Stage
    max_steps: int
    growth: float


class _Record(NamedTuple):
    """What the backward pass needs of one stage.

    Attributes:
        run: The stage with its tape, or None if it was abandoned.
        destinations: Where the sort that followed put each row.
    """

    run: StageRun | None
    destinations: np.ndarray

    @property
    def num_bytes(self) -> int:
        return self.destinations.nbytes + (self.run.tape_bytes if self.run else 0)


class _Checkpoint(NamedTuple):
    frontier: _Frontier
    stages_done: int


class Propagation:
    """Some terms on their way back to the start of the circuit. Call `run` once.

    Args:
        losses: Receives what is dropped, if the error is wanted.

    Attributes:
        rows: The terms, shaped (terms, words). After `run`, they are those that arrived at the initial state.
        stage_sizes: The number of terms that went into each stage, abandoned ones included.
        work: The picoseconds that the finished stages took, if losses were kept.
    """

    def __init__(
        self, schedule: Schedule, program: Program, rows: np.ndarray, threads: int, losses: Losses = NO_LOSSES
    ) -> None:
        self.rows = rows
        self.stage_sizes: list[int] = []
        self._schedule = schedule
        self.program = program
        self._threads = threads
        self.losses = losses
        self.work = 0
        self._commuting_sizes = np.zeros(losses.num_labels)
        self._peak_terms = np.zeros(losses.num_labels, int)
        self._squares_by_stage: list[np.ndarray] = []
        self._num_labels = losses.num_labels
        self._records: list[_Record] = []  # since the last checkpoint
        self._checkpoints: list[_Checkpoint] = []

    def run(self, budget: Budget, taped: bool = False, mean_field: MeanField | None = None) -> None:
        """Propagate the terms.

        Args:
            taped: Whether to keep what `backward` needs.
            mean_field: The guess at the state, if losses are kept.
        """
        program = self.program if mean_field is None else self._for_losses(mean_field)
        frontier = self._sort(budget, [self.rows.ravel()], 0, len(self._schedule.steps), growth=1.0)
        tape_bytes = 0
        largest_bound = 0.0
        while len(frontier.stage.steps):
            if taped and (not self._checkpoints or tape_bytes > _TAPE_SHARE * budget.limit):
                self._checkpoints.append(_Checkpoint(frontier, len(self.stage_sizes)))
                self._records = []
                tape_bytes = 0
            self.stage_sizes.append(frontier.buckets.num_terms)
            if self._num_labels:
                self._peak_terms = np.maximum(self._peak_terms, self._terms_by_label(frontier.buckets.rows))
                bound = self._sampling_bound(frontier.buckets.num_terms)
                program = program._replace(
                    sampling_bounds=bound * _UNIT_SAMPLING_BOUNDS, first_step=frontier.stage.first
                )
                largest_bound = max(largest_bound, bound)

            steps = frontier.stage.steps
            frontier, record = self._run_stage(budget, program, frontier, taped)

            if taped:
                self._records.append(record)
                tape_bytes += record.num_bytes
            if self._num_labels and record.run:
                self.work += record.run.work
                rewind_mean_field(steps, program.bloch_history, program.bloch)
        self.rows = frontier.buckets.rows.reshape(-1, program.row_words)
        # A sample may miss every dropped term. So one term of the size that it is sure to catch is always counted.
        if self._num_labels:
            self.losses.by_label[:, SQUARES] += largest_bound**2

    def backward(self, budget: Budget, d_rows: np.ndarray) -> np.ndarray:
        """The cotangents of the program's entries, from those of the coefficients in `rows`.

        Only the stretch after the last checkpoint still has its tape. Each earlier one is recorded again in its turn.
        The coefficients that the terms started with are constants, so their cotangents are not returned.
        """
        d_entries = np.zeros(len(self.program.entries))
        records = self._records.copy()
        if len(self._checkpoints) > 1:
            self._records = []  # the earlier stretches need the room
        stages_left = len(self.stage_sizes)
        for frontier, stages_done in reversed(self._checkpoints):
            if not records:
                for _ in range(stages_left - stages_done):
                    frontier, record = self._run_stage(budget, self.program, frontier, taped=True)
                    records.append(record)
            while records:
                record = records.pop()
                if record.run:
                    d_rows = record.run.backward(
                        budget, d_rows, record.destinations, d_entries, self._threads
                    )
                else:  # an abandoned stage only sorted the rows again
                    d_rows = d_rows[record.destinations]
            stages_left = stages_done
        return d_entries

    def truncated(self, expectations: np.ndarray, has_hidden_order: bool) -> Truncated:
        """What `run` kept and lost, beside the expectations of its `rows`."""
        program = self.program
        layout = self._schedule.layout
        labels = layout.labels(self.rows)
        coefficients = self.rows[:, program.key_words].view(float)
        if (
            self._schedule.has_engineered_dissipation
        ):  # the constant has left the circuit on the way, and not arrived
            coefficients = coefficients * (self.rows[:, : program.key_words] & layout.letter_masks).any(
                axis=1
            )
        depth = self._schedule.steps["mixes"].sum() / max(len(layout.places), 1)
        losses = self.losses.by_label
        squares_by_stage = np.reshape(self._squares_by_stage, (-1, self._num_labels))
        return Truncated(
            expectations,
            arrived_squares=np.bincount(labels, coefficients**2, self._num_labels),
            dropped_sizes=losses[:, SIZES],
            dropped_squares=losses[:, SQUARES] * coherence(program.entries, depth, squares_by_stage),
            drift=losses[:, DRIFT],
            commuting_sizes=self._commuting_sizes,
            peak_terms=np.maximum(self._peak_terms, self._terms_by_label(self.rows)),
            has_hidden_order=has_hidden_order,
            has_engineered_dissipation=self._schedule.has_engineered_dissipation,
        )

    @property
    def uncounted_bytes(self) -> int:
        """About the memory that this holds after a taped run, in objects and arrays that the budget does not see."""
        matrices = self.program.entries.nbytes + self.program.entry_sensitivities.nbytes
        small_rows = sum(
            min(rows.nbytes, 8 * UNCOUNTED_ELEMENTS)
            for rows in (self.rows, *(checkpoint.frontier.buckets.rows for checkpoint in self._checkpoints))
        )
        records = sum(
            _RECORD_BYTES + min(record.destinations.nbytes, 4 * UNCOUNTED_ELEMENTS)
            for record in self._records
        )
        return _RECORD_BYTES + matrices + small_rows + records

    def _terms_by_label(self, rows: np.ndarray) -> np.ndarray:
        rows = rows.reshape(-1, self.program.row_words)
        if self._num_labels == 1:  # which saves a pass over the terms
            return np.array([len(rows)])
        return np.bincount(self._schedule.layout.labels(rows), minlength=self._num_labels)

    def _for_losses(self, mean_field: MeanField) -> Program:
        """The program with what the losses need: the lottery, and the mean field at the end of the circuit."""
        lottery = self.losses.lottery
        return self.program._replace(
            bloch_history=mean_field.history,
            bloch=mean_field.final.copy(),
            seed=lottery.seed or 0,
            first_urns=lottery.first_urns,
            urns_each=lottery.urns_each,
        )

    def _sampling_bound(self, num_terms: int) -> float:
        """The size from which a dropped coefficient is sure to be counted."""
        if num_terms <= _MAX_TERMS_UNSAMPLED * self._num_labels:
            return 0.0
        return _SAMPLING_SPARSITY * self.program.cutoff**0.5

    def _run_stage(
        self, budget: Budget, program: Program, frontier: _Frontier, taped: bool
    ) -> tuple[_Frontier, _Record]:
        """Run the next stage and sort its results. If a bucket outgrows the cache, sort for half the stage instead."""
        buckets, stage, max_steps, growth = frontier
        losses = self.losses.new_part()
        run = StageRun(stage, program, buckets, losses, growth)
        chunks = run.forward(budget, buckets.rows, taped, self._threads)
        if self._num_labels:
            self.losses.add(losses)
            self._squares_by_stage.append(losses.by_label[:, SQUARES].copy())
            self._commuting_sizes += commuting_sizes(losses, self._schedule.layout)
        if run.abandoned:
            frontier = self._sort(budget, [buckets.rows], stage.first, len(stage.steps) // 2, _MAX_GROWTH)
            return frontier, _Record(None, frontier.buckets.destinations)
        growth = sum(map(len, chunks)) / max(len(buckets.rows), 1)
        growth = min(max(growth, 1.0), _MAX_GROWTH)
        if run.crowding < _ROOMY:
            max_steps = max(max_steps, 2 * len(stage.steps))
        frontier = self._sort(budget, chunks, stage.first + len(stage.steps), max_steps, growth)
        return frontier, _Record(run, frontier.buckets.destinations)

    def _sort(
        self, budget: Budget, chunks: list[np.ndarray], first_step: int, max_steps: int, growth: float
    ) -> _Frontier:
        stage = self._schedule.stage(first_step, max_steps)
        buckets = sort_into_buckets(budget, self.program, chunks, stage.fixed_bits, growth, self._threads)
        return _Frontier(buckets, stage, max_steps, growth)
