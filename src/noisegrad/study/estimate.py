"""What a study will cost, from a few timed steps of some of its jobs."""

from __future__ import annotations

import dataclasses
import os
import time
from dataclasses import dataclass

import numpy as np
import psutil

from noisegrad.engine import warm_up
from noisegrad.errors import NoisegradError
from noisegrad.study.jobs import Job, perform

_SAMPLED_JOBS = 8
_SAMPLED_RUNS = 64
_SAMPLE_SECONDS = 0.3
_BYTES_PER_RUN = 2_000


@dataclass(frozen=True)
class Estimate:
    """A study's size and rough cost. A user's function is not called, so its time is None."""

    runs: int
    to_do: int
    seconds: float | None
    memory: int

    def __str__(self) -> str:
        time = "unknown, since the study's function was not called"
        if self.seconds is not None:
            unit, size = next(
                u for u in [("h", 3600), ("min", 60), ("s", 1)] if self.seconds > 2 * u[1] or u[1] == 1
            )
            time = f"about {max(1, self.seconds / size):,.0f} {unit}"
        return (
            f"Runs:   {self.runs:,} ({self.to_do:,} to do)\nTime:   {time}\n"
            f"Memory: about {self.memory / 2**30:.1f} GiB"
        )


def estimate(runs: int, jobs: list[Job], workers: int | None) -> Estimate:
    to_do = sum(isinstance(item.part, int) for job in jobs for item in job.items)
    timed = sorted((job for job in jobs if job.items[0].cell.task is not None), key=_work)
    seconds, memory = 0.0, psutil.Process().memory_info().rss
    if timed:
        warm_up(lambda: None)
    # The largest job of each stratum stands for the stratum, in proportion to its work.
    for stratum in np.array_split(np.arange(len(timed)), min(len(timed), _SAMPLED_JOBS) or 1):
        if stratum.size:
            job = timed[stratum[-1]]
            took, held = _sample(job, 1 if workers else None)
            seconds += took * sum(_work(timed[index]) for index in stratum) / _work(job)
            memory = max(memory, held)
    parallel = min(workers or 1, os.cpu_count() or 1, len(jobs) or 1)
    memory = memory * (1 + (workers or 0)) + runs * _BYTES_PER_RUN
    return Estimate(runs, to_do, seconds / parallel if len(timed) == len(jobs) else None, memory)


def _work(job: Job) -> int:
    cell, part = job.items[0]
    assert cell.task is not None and cell.settings.train is not None
    steps = cell.settings.train.steps if isinstance(part, int) else 0
    return len(job.items) * (steps + 1) * len(cell.task.circuit.operations)


def _sample(job: Job, threads: int | None) -> tuple[float, int]:
    """The job's time, and the memory in use while a part of it ran."""
    process = psutil.Process()
    items = job.items[-1 if isinstance(job.items[0].part, str) else -_SAMPLED_RUNS :]
    ticks: list[tuple[float, float, int]] = []

    def tick(share: float) -> None:
        ticks.append((share, time.monotonic(), process.memory_info().rss))

    start = time.monotonic()
    outcome = perform(dataclasses.replace(job.over(items), seconds=_SAMPLE_SECONDS), tick, threads)
    if error := outcome.error or next((record.error for record in outcome.records if record.error), None):
        raise NoisegradError(f"Some runs would fail: {error}")
    seconds, scale = time.monotonic() - start, len(job.items) / len(items)
    if not ticks:
        return seconds * scale, process.memory_info().rss
    # The first step includes planning, which more steps and more runs do not repeat.
    (first, began, _), (last, ended, _) = ticks[0], ticks[-1]
    stepping = (ended - began) / (last - first) if last > first else seconds / last
    return began - start + stepping * scale, max(held for *_, held in ticks)
