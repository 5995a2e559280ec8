"""Take a chain through a schedule and back, within a budget of memory and an allowance of work.

The way back needs the tape of the way forward, which grows with the depth. Where it does not fit, the steps are cut
into *segments*. Only the chain at the start of each is kept, and a segment runs again just before it is undone. That
takes one more evolution in all, and changes no number.

Call these functions under `one_blas_thread()`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisegrad.engine.backends.mps.core.chain import Chain, chain_numbers, largest_bonds
from noisegrad.engine.backends.mps.core.schedule import Schedule
from noisegrad.engine.backends.mps.core.sweeps import (
    TAPE_EXTRA,
    Backward,
    Environments,
    Forward,
    Tape,
    advance,
    retreat,
)
from noisegrad.engine.runtime.work import WorkCounter

#: A kernel like `sweeps.advance`.
Advance = Callable[[Chain, Forward, int, int], int]

#: Hears now and then of the weight that each step so far has discarded. It may raise an error to give up.
Watch = Callable[[np.ndarray], None]


class Segments(NamedTuple):
    """How the steps are cut for the way back.

    Attributes:
        bounds: The first step of each segment, and last the number of steps.
        tape_numbers: The length of a tape that holds any one segment.
        numbers: All the numbers that the way forward and back hold: both chains, environments, tape and checkpoints.
    """

    bounds: list[int]
    tape_numbers: int
    numbers: float


def plan_segments(schedule: Schedule, max_bond: int, room: float) -> Segments:
    """One segment if so many numbers leave room for it, and otherwise the segments that need the least memory."""
    bonds = largest_bonds(schedule.num_sites, schedule.dimension, max_bond).astype(float)
    site_ends = np.append(0, np.cumsum(schedule.dimension * bonds[:-1] * bonds[1:] + TAPE_EXTRA))
    steps = schedule.steps
    heights = np.append(
        0, np.cumsum(site_ends[steps["last_changed"] + 1] - site_ends[steps["first_changed"]])
    )
    environments = 2 * bonds @ bonds + 2 * schedule.dimension**schedule.max_span * bonds.max() ** 2
    working = 2 * chain_numbers(bonds, schedule.dimension, schedule.max_span) + environments
    whole = Segments([0, len(steps)], int(heights[-1]), working + heights[-1])
    if whole.numbers <= room:
        return whole

    checkpoint = site_ends[-1]
    count = max(1, round(math.sqrt(heights[-1] / checkpoint)))
    bounds = np.unique(np.searchsorted(heights, np.linspace(0, heights[-1], count + 1)))
    tape = np.diff(heights[bounds]).max(initial=0)
    several = Segments(bounds.tolist(), int(tape), working + tape + (len(bounds) - 1) * checkpoint)
    return min(whole, several, key=lambda segments: segments.numbers)


class _Checkpoint(NamedTuple):
    entries: np.ndarray
    bonds: np.ndarray
    centre: np.ndarray

    @classmethod
    def of(cls, chain: Chain) -> _Checkpoint:
        return cls(chain.entries.copy(), chain.bonds.copy(), chain.centre.copy())

    def restore(self, chain: Chain) -> None:
        chain.entries[:], chain.bonds[:], chain.centre[:] = self


class Evolution:
    """A chain on its way through a schedule.

    Args:
        ket: The chain, with its centre on site 0. It is changed in place.
        matrices: Those of the blocks, at `schedule.matrix_starts`.
        segments: From `plan_segments`, if `carry_back` will follow.
        kernel: Does the steps. Another than the usual one may write each matrix just before it acts.

    Attributes:
        discarded: For each step, the share of the squared norm that its truncations discarded.
    """

    def __init__(
        self,
        ket: Chain,
        schedule: Schedule,
        matrices: np.ndarray,
        counter: WorkCounter,
        segments: Segments | None = None,
        kernel: Advance = advance,
    ) -> None:
        self.ket = ket
        self.discarded = np.zeros(len(schedule.steps))
        self._counter = counter
        self._kernel = kernel
        self._bounds = segments.bounds if segments else [0, len(schedule.steps)]
        self._checkpoints: list[_Checkpoint] = []
        tape = Tape(np.empty(segments.tape_numbers if segments else 0, matrices.dtype), np.zeros(1, np.int64))
        self._forward = Forward(schedule.steps, schedule.permutations, matrices, tape, self.discarded)

    def run(self, watch: Watch = lambda _: None) -> None:
        """Take the ket through all the steps."""
        for first, stop in zip(self._bounds, self._bounds[1:]):
            if len(self._bounds) > 2:
                self._checkpoints.append(_Checkpoint.of(self.ket))
            self._run_segment(first, stop, watch)

    def carry_back(
        self,
        bra: Chain,
        wanted: np.ndarray,
        with_overlaps: bool = False,
        matrices: np.ndarray | None = None,
        metric: np.ndarray | None = None,
        again: bool = False,
    ) -> Backward:
        """Take a bra from the end to the start, with the ket beside it. Call `run` first.

        Args:
            bra: A chain on the final order of the wires, with bonds no larger than the ket's may be. It is changed
                in place, as is the ket.
            wanted: For each step, whether to take the gradient for its matrix.
            with_overlaps: Whether to fill `overlaps` too.
            matrices: Those whose adjoints act on the bra. By default they are the ket's.
            metric: A weight for each index of a site in all overlaps. By default it is 1.
            again: Whether another bra will follow. The ket is then put back at the end, which takes a copy of it.

        Returns:
            `gradients` holds those of Re⟨bra|matrix|ket⟩, laid out as the matrices are. For each wanted step,
            `untruncated_overlaps` holds ⟨bra|matrix|ket⟩ with the ket from before the step, and `overlaps` holds
            ⟨bra|ket⟩ with the ket from after it. `discarded` holds the bra's weights for all the steps.
        """
        forward = self._forward
        dtype = forward.matrices.dtype
        num_steps = len(forward.steps)
        backward = Backward(
            matrices=forward.matrices if matrices is None else matrices,
            wanted=wanted,
            gradients=np.zeros_like(forward.matrices),
            untruncated_overlaps=np.zeros(num_steps, dtype),
            overlaps=np.zeros(num_steps if with_overlaps else 0, dtype),
            discarded=np.zeros(num_steps),
        )
        environments = _new_environments(self.ket, np.ones(bra.dimension) if metric is None else metric)
        final_ket = _Checkpoint.of(self.ket) if again else None
        final_height = forward.tape.height[0]
        for segment in reversed(range(len(self._bounds) - 1)):
            first, stop = self._bounds[segment : segment + 2]
            if stop < num_steps:
                self._replay(segment)  # it ends as it was, so the environments still hold
            while stop > first:
                stop = retreat(bra, self.ket, environments, forward, backward, first, stop)
                self._report(bra)
        if final_ket is not None:
            if self._checkpoints:
                self._replay(len(self._checkpoints) - 1)  # the tape holds the first segment by now
            final_ket.restore(self.ket)
            forward.tape.height[0] = final_height
        return backward

    def _replay(self, segment: int) -> None:
        self._checkpoints[segment].restore(self.ket)
        self._run_segment(self._bounds[segment], self._bounds[segment + 1], lambda _: None)

    def _run_segment(self, first: int, stop: int, watch: Watch) -> None:
        self._forward.tape.height[0] = 0
        while first < stop:
            first = self._kernel(self.ket, self._forward, first, stop)
            self._report(self.ket)
            watch(self.discarded[:first])

    def _report(self, chain: Chain) -> None:
        work = int(chain.work[0])
        chain.work[0] = 0
        self._counter.spend(work)


def _new_environments(ket: Chain, metric: np.ndarray) -> Environments:
    """Only those of the two ends are known at first. Each is the number 1."""
    num_sites = len(ket.bonds) - 1
    starts = np.append(0, np.cumsum(largest_bonds(num_sites, ket.dimension, ket.max_bond) ** 2))
    left, right = np.empty((2, starts[-1]), ket.entries.dtype)
    left[0] = right[-1] = 1
    max_span_size = len(ket.block) // int(np.diff(starts).max())
    product, spare = np.empty((2, max(len(ket.block), max_span_size**2)), ket.entries.dtype)
    return Environments(left, right, starts, np.array([0, num_sites]), metric, product, spare)
