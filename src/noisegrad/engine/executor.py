"""Run a plan on the processor's cores, with memory from a pool."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np

from noisegrad.engine import program as pr
from noisegrad.engine.kernels import BACKWARD, FORWARD, KEEP, WORKSPACE, evaluate
from noisegrad.engine.plan import Plan
from noisegrad.engine.program import WIDTH, Program
from noisegrad.engine.tile_kernels import BOARD, CLOSED, NAPS, assist
from noisegrad.errors import NoisegradError

NOTHING = np.empty(0)
_WORTH_A_THREAD = 2e6  # flops; waking one takes about a tenth of a millisecond
_NAP = 1e-4  # seconds
_MOST_LANE_NODES = 2**20


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """A forked child has another id, and so gets threads of its own."""
    return ThreadPoolExecutor(max(numba.config.NUMBA_NUM_THREADS, 2), "noisegrad")


@cache
def _entry() -> Callable[..., int]:
    """The compiled kernel without Numba's dispatch, which would cost more than a small model does."""
    records = [
        np.empty(0, kind) for kind in (pr.STAGE, pr.INSTRUCTION, np.uint32, float, pr.PASS_RECORD, pr.MATRIX)
    ]
    board = np.empty(0, np.int64)
    program = Program._make([*records, board])
    arguments = program, NOTHING, board, np.empty(0, WORKSPACE), 0, 0, 0, *[NOTHING] * 8
    return evaluate.compile(tuple(map(numba.typeof, arguments)))


def explain(plan: Plan, status: int, limit: int, value: float) -> NoisegradError:
    if status == pr.BROKEN:
        return NoisegradError(plan.checks[limit].limit.complaint(plan.checks[limit].name, value))
    if status == pr.DOMAIN:
        return NoisegradError(
            f"A parameter of the circuit is not finite: it needs {pr.FUNCTIONS[limit]}({value:g})."
        )
    return NoisegradError(
        "The weights, inputs or strengths hold NaN or infinity; every value must be finite."
    )


class _Workspace:
    """The memory for one call at a time. `holds` is the token of the forward pass whose states it still has."""

    def __init__(self, program: Program, lanes: tuple[int, int], threads: int) -> None:
        passes = program.passes
        self.spaces = np.zeros(2, WORKSPACE)
        self.board = np.zeros(BOARD, np.int64)
        self.holds: object = None
        end = 0

        def reserve(size: int) -> int:
            nonlocal end
            start, end = end, end + -(-int(size) // WIDTH) * WIDTH + 3 * WIDTH
            return start

        reserve((passes["chunks"] * (passes["stop"] - passes["start"])).max(initial=0))
        tiles = (passes["tile_size"] * (passes["last"] - passes["first"] + 2)).max(initial=0)
        self.scratch = [reserve(tiles) for _ in range(threads)]
        for space, stage, n in zip(self.spaces, program.stages, lanes):
            space["lanes"], space["scratch"] = n, self.scratch[0]
            space["nodes"], space["adjoints"] = reserve(stage["nodes"] * n), reserve(stage["nodes"] * n)
            space["arena"] = reserve(stage["arena"])
        memory = np.empty(end + WIDTH)
        self.memory = memory[-memory.ctypes.data // 8 % WIDTH :]


class Executor:
    """Runs one plan. Any number of threads may call it at once."""

    def __init__(self, plan: Plan, threads: int | None) -> None:
        assert plan.program is not None
        self.plan, self.program = plan, plan.program
        self.threads = threads or numba.config.NUMBA_NUM_THREADS
        stages, most = self.program.stages, min(_MOST_LANE_NODES, (plan.budget - plan.memory) / (32 * WIDTH))
        self._lanes = [WIDTH if not s["arena"] and s["nodes"] < most else 1 for s in stages]
        chunks = int(self.program.passes["chunks"].max(initial=1))
        self._helpers = min(self.threads, chunks) - 1 if plan.flops > 4 * _WORTH_A_THREAD else 0
        self._work = plan.shared_flops, plan.sample_flops
        self._copies = min(
            self.threads, int(plan.budget // (plan.memory + 16 * stages["nodes"] @ self._lanes))
        )
        self._pools: dict[tuple[int, int], list[_Workspace]] = {}
        self._alone_until = 0.0
        self._evaluate = _entry()

    def run(
        self, mode: int, runs: int, samples: int, arrays: tuple[np.ndarray, ...], token: object, exact: bool
    ) -> int:
        """Evaluate, and return the status. `arrays` are flat, in the order that the kernel takes them.

        A forward pass under KEEP leaves its states marked with `token`, and a reverse pass with the same token
        uses them if nothing has overwritten them. `exact` forbids sharing one run's samples between threads.
        """
        shared, each = self._work
        if self._copies > 1 and runs * (shared + samples * each) > _WORTH_A_THREAD:
            if runs > 1:
                return self._split(mode, runs, samples, arrays, True)
            if not exact and samples > 1 and samples * each > 2 * shared:
                return self._split(mode, runs, samples, arrays, False)
        lanes = self._lanes[0] if runs > 2 else 1, self._lanes[1] if samples > 2 else 1
        return self._call(mode, runs, samples, arrays, lanes, token, self._helpers)

    def _call(
        self,
        mode: int,
        runs: int,
        samples: int,
        arrays: Any,
        lanes: tuple[int, int],
        token: object,
        helpers: int,
    ) -> int:
        try:
            space = self._pools[lanes].pop()
        except (KeyError, IndexError):
            self._pools.setdefault(lanes, [])
            space = _Workspace(self.program, lanes, self._helpers + 1)
        if token is not None and space.holds is token:
            mode &= ~FORWARD
        space.holds, board = None, space.board
        if helpers := helpers and (start := time.monotonic()) > self._alone_until:
            board = np.zeros(BOARD, np.int64)  # a helper that wakes late must find its own board closed
            for scratch in space.scratch[1:]:
                _threads(os.getpid()).submit(assist, self.program, space.memory, board, scratch, False)
        try:
            status = self._evaluate(
                self.program, space.memory, board, space.spaces, mode, runs, samples, *arrays
            )
        finally:
            if helpers:
                board[CLOSED], now = 1, time.monotonic()
                if board[NAPS] * _NAP > 0.15 * (now - start):  # on a busy machine, helpers only hold us up
                    self._alone_until = now + 10 * (now - start)
        if status > pr.EDGE:
            worst = space.spaces[space.spaces["status"].argmax()]
            raise explain(self.plan, status, worst["limit"], worst["value"])
        if mode & (KEEP | BACKWARD) == KEEP and runs <= lanes[0] and status == pr.FINE:
            space.holds = token
        self._pools[lanes].append(space)
        return status

    def _split(self, mode: int, runs: int, samples: int, arrays: Any, by_run: bool) -> int:
        """Share runs, or one run's samples, between threads."""
        count = runs if by_run else samples
        pieces = min(self._copies, count)
        bounds = [count * k // pieces for k in range(pieces + 1)]
        inputs = self.program.stages[1]
        per_run = int(inputs["sources"] - pr.ONES - inputs["imports_end"] + inputs["imports"]) * samples
        whole = ({2} if len(arrays[2]) == per_run else set()) if by_run else {0, 1}
        sums = {} if by_run else {k: np.empty((pieces, len(arrays[k]))) for k in (4, 5)}

        def piece(k: int) -> int:
            size = bounds[k + 1] - bounds[k]
            own = [
                a
                if i in whole
                else sums[i][k]
                if i in sums
                else a[len(a) // count * bounds[k] :][: len(a) // count * size]
                for i, a in enumerate(arrays)
            ]
            shape = (size, samples) if by_run else (1, size)
            lanes = self._lanes[0] if shape[0] > 2 else 1, self._lanes[1] if samples > 2 else 1
            return self._call(mode, *shape, own, lanes, None, 0)

        others = [_threads(os.getpid()).submit(piece, k) for k in range(1, pieces)]
        status = max(piece(0), *(other.result() for other in others))
        for i, partial in sums.items():
            partial.sum(axis=0, out=arrays[i])
        return status
