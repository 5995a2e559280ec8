"""Order the way back through a circuit into stages, within which most terms can never meet.

Two terms have to be added when they become the same string, and looking for such pairs among millions of terms would
miss the cache at every step. But a *stage* is chosen to change only about half of the bits of a key. Terms that differ
in the other, *fixed* bits cannot meet during it. So they are sorted by those bits into buckets that fit the cache, and
each bucket goes through the whole stage on its own.
"""

from __future__ import annotations

import heapq
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from noisegrad.circuit import Expression
from noisegrad.engine.api import Problem
from noisegrad.engine.backends.pauli.blocks import BlockMatrices, TablePool
from noisegrad.engine.backends.pauli.kernels.records import STEP, Program
from noisegrad.engine.backends.pauli.keys import KeyLayout
from noisegrad.engine.backends.pauli.lowering import Block
from noisegrad.engine.backends.pauli.sparsity import Sparsity, sparsity_of
from noisegrad.engine.frontend.dissipation import has_engineered_dissipation
from noisegrad.engine.frontend.ladders import has_ladders

#: Half of the bits stay fixed within each group of about so many neighbouring wires, so that the terms of a local
#: observable are spread over buckets too. Smaller groups make stages shorter, and each stage costs a sort.
_WIRES_IN_A_GROUP = 8

#: All the strings on so many wires fit one bucket, so one stage is enough.
_FEW_WIRES = 5

#: The numbers that the mean field's history has for each block: four letters on up to three wires.
_HISTORY_PER_BLOCK = 12


class Stage(NamedTuple):
    """Steps that a bucket goes through on its own.

    Attributes:
        first: The number of its first step in the schedule.
        steps: Its `STEP` records.
        entries: Its part of the program's entries.
        fixed_bits: For each word of a key, the bits that do not change while terms mix.
    """

    first: int
    steps: np.ndarray
    entries: slice
    fixed_bits: np.ndarray


class _SparseBlock(NamedTuple):
    block: Block
    sparsity: Sparsity


class _Offsets(NamedTuple):
    """Where a block's numbers start in the arrays of a `Program`, in the order of `STEP`."""

    entries: int
    deltas: int
    history: int
    flips: int


class Schedule:
    """The blocks of the body as steps, from the end of the circuit to its start.

    Attributes:
        matrices: Gives the entries of the blocks, in this order.
        steps: A `STEP` record for each step.
        stage_ends: For each stage, the number of steps up to its end.
        history_size: The length of a program's `bloch_history`.
        has_ladders: Whether the body has any (frontend/ladders.py).
    """

    def __init__(self, problem: Problem, body: Sequence[Block], layout: KeyLayout) -> None:
        self.layout = layout
        blocks = [_SparseBlock(block, sparsity_of(block)) for block in reversed(body)]
        blocks = [each for each in blocks if each.sparsity.moved_codes or each.sparsity.mixed_codes]
        stages = _StagePlanner(blocks, layout).stages()
        ordered = [each for stage in stages for each in stage]
        self.matrices = BlockMatrices(
            problem, [each.block for each in ordered], [each.sparsity for each in ordered]
        )
        self.history_size = _HISTORY_PER_BLOCK * len(ordered)
        self.has_ladders = has_ladders(each.operation for block in body for each in block.transfers)
        self._operations = problem.operations
        self._encode(stages)
        self._whole_stages = {ends: self._cut(*ends) for ends in pairwise([0, *self.stage_ends])}

    @cached_property
    def has_engineered_dissipation(self) -> bool:
        """Whether the circuit has any (frontend/dissipation.py). Only errors depend on it."""
        return has_engineered_dissipation(self._operations)

    def _encode(self, stages: list[list[_SparseBlock]]) -> None:
        """Build the steps, and the tables that they refer to."""
        flips = TablePool(np.dtype(np.int64))
        matrix_starts = self.matrices.records[["entries_start", "deltas_start"]].tolist()
        steps: list[tuple] = []
        changed_bits = []
        self.stage_ends: list[int] = []
        number = 0
        for stage in stages:
            for block, sparsity in stage:
                if block.wires not in flips.starts:
                    flips.add(block.wires, self.layout.flips(block.wires))
                entries_start, deltas_start = matrix_starts[number]
                history_start = _HISTORY_PER_BLOCK * number
                offsets = _Offsets(entries_start, deltas_start, history_start, flips.starts[block.wires])
                for step, step_bits in _steps(block, sparsity, self.layout, offsets):
                    steps.append(step)
                    changed_bits.append(step_bits)
                number += 1
            self.stage_ends.append(len(steps))
        self.steps = np.array(steps, STEP)
        self._flips = flips.array()
        self._changed_bits = self.layout.to_words(changed_bits)

    def program(self, threshold: float, entries: np.ndarray, entry_sensitivities: np.ndarray) -> Program:
        """What the kernels need to run the steps with these numbers."""
        layout = self.layout
        return Program(
            self.matrices.deltas,
            self._flips,
            layout.letter_masks,
            layout.num_words,
            layout.label_shift,
            threshold**2,
            entries,
            entry_sensitivities,
        )

    def stage(self, first: int, max_steps: int) -> Stage:
        """The steps from number `first` to the end of their stage, but at most `max_steps` of them.

        After the last stage comes one with no steps and no fixed bits, which gathers all terms in one bucket.
        """
        if first == len(self.steps):
            return Stage(first, self.steps[:0], slice(0), self.layout.letter_masks[:0])
        stop = min(first + max_steps, self.stage_ends[bisect_right(self.stage_ends, first)])
        return self._whole_stages.get((first, stop)) or self._cut(first, stop)

    def _cut(self, first: int, stop: int) -> Stage:
        steps = self.steps[first:stop]
        # After the last step that mixes, terms no longer need to meet, so any bit may change.
        mixing_stop = first + np.flatnonzero(steps["mixes"]).max(initial=-1) + 1
        fixed_bits = ~np.bitwise_or.reduce(self._changed_bits[first:mixing_stop])
        if self.layout.has_fingerprint:
            fixed_bits[0] = 0
        last = steps[-1]
        entries_stop = last["entries_start"] + (4 ** last["num_wires"] << last["class_bits"])
        return Stage(first, steps, slice(int(steps[0]["entries_start"]), int(entries_stop)), fixed_bits)


def _steps(
    block: Block, sparsity: Sparsity, layout: KeyLayout, offsets: _Offsets
) -> Iterator[tuple[tuple, int]]:
    """A block's step that moves and its step that mixes, if it has them, each with the bits of a key it can change."""
    varies = any(
        isinstance(feature, Expression) for transfer in block.transfers for feature in transfer.features
    )
    places = [layout.places[wire] for wire in block.wires]
    words = layout.touched_words(block.wires)
    for mixes, code_set, changed_bits in (
        (False, sparsity.moved_codes, sparsity.renamed_bits),
        (True, sparsity.mixed_codes, sparsity.changed_bits),
    ):
        if not code_set:
            continue
        record = (
            mixes,
            (code_set + 2**63) % 2**64 - 2**63,  # as a signed word: three wires have 64 codes
            mixes and sparsity.feeds_identity,
            len(words) if changed_bits else 0,
            varies,
            len(places),
            places + [0] * (3 - len(places)),
            words + [0] * (4 - len(words)),
            sparsity.class_bits,
            *offsets,
        )
        yield record, layout.place(block.wires, changed_bits)


class _StagePlanner:
    """Greedy list scheduling: a stage takes each block as soon as it is ready, unless too many bits would change."""

    def __init__(self, blocks: list[_SparseBlock], layout: KeyLayout) -> None:
        self._blocks = blocks
        self._layout = layout
        self._group_masks = _group_masks(layout)
        # A block is ready once those before it on its wires have been taken.
        self._num_waits = [0] * len(blocks)
        self._successors: list[list[int]] = [[] for _ in blocks]
        latest: dict[int, int] = {}
        for number, (block, _) in enumerate(blocks):
            for wire in block.wires:
                if wire in latest:
                    self._num_waits[number] += 1
                    self._successors[latest[wire]].append(number)
                latest[wire] = number
        self._ready = [number for number, waits in enumerate(self._num_waits) if not waits]  # a heap

    def stages(self) -> list[list[_SparseBlock]]:
        """The blocks of each stage. Call this once."""
        stages = []
        while self._ready:
            stage = self._take_ready(may_mix=True)
            # Blocks that only move terms can follow at no cost, whichever bits they change.
            stage += self._take_ready(may_mix=False)
            stages.append(stage)
        return stages

    def _take_ready(self, may_mix: bool) -> list[_SparseBlock]:
        taken = []
        postponed = []
        changed_bits = 0
        while self._ready:
            number = heapq.heappop(self._ready)
            block, sparsity = self._blocks[number]
            widened_bits = changed_bits | self._layout.place(block.wires, sparsity.changed_bits)
            changes_too_much = may_mix and not self._leaves_enough_fixed(block, changed_bits, widened_bits)
            if changes_too_much or (sparsity.mixed_codes and not may_mix):
                postponed.append(number)
                continue
            taken.append(self._blocks[number])
            changed_bits = widened_bits
            for successor in self._successors[number]:
                self._num_waits[successor] -= 1
                if not self._num_waits[successor]:
                    heapq.heappush(self._ready, successor)
        self._ready = sorted(postponed)
        return taken

    def _leaves_enough_fixed(self, block: Block, changed_bits: int, widened_bits: int) -> bool:
        """Whether half of the bits stay fixed in each group that the block touches. A group's first block may pass."""
        if len(self._layout.places) <= _FEW_WIRES or widened_bits == changed_bits:
            return True
        for wire in block.wires:
            group = self._group_masks[wire]
            if changed_bits & group and 2 * (widened_bits & group).bit_count() > group.bit_count():
                return False
        return True


def _group_masks(layout: KeyLayout) -> dict[int, int]:
    """For each wire, the bits of a key that hold the letters of its group."""
    num_wires = len(layout.places)
    num_groups = max(-(-num_wires // _WIRES_IN_A_GROUP), 1)
    group_of = {wire: position * num_groups // num_wires for position, wire in enumerate(layout.places)}
    masks = [0] * num_groups
    for wire, place in layout.places.items():
        masks[group_of[wire]] |= 3 << place
    return {wire: masks[group] for wire, group in group_of.items()}
