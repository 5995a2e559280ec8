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

_SAMPLED_JOBS = 12
_SAMPLED_RUNS = 256
_SAMPLED_STEPS = 4
_SAMPLE_SECONDS = 2.0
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
            unit, size = (
                ("h", 3600) if self.seconds > 7200 else ("min", 60) if self.seconds > 120 else ("s", 1)
            )
            time = f"about {max(1, self.seconds / size):,.0f} {unit}, without the report"
        return (
            f"Runs:   {self.runs:,} ({self.to_do:,} to do)\nTime:   {time}\n"
            f"Memory: about {self.memory / 2**30:.1f} GiB"
        )


def estimate(runs: int, jobs: list[Job], workers: int | None) -> Estimate:
    to_do = sum(isinstance(item.part, int) for job in jobs for item in job.items)
    timed = sorted((job for job in jobs if job.items[0].cell.task is not None), key=_work)
    seconds, memory = 0.0, psutil.Process().memory_info().rss
    if timed:
        warm_up()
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
    """The job's time, and the memory in use while the first steps of some of its runs were taken."""
    process = psutil.Process()
    cell, part = job.items[0]
    train = cell.settings.train
    assert train is not None
    brief = dataclasses.replace(train, steps=min(train.steps, _SAMPLED_STEPS))
    items = job.items[-1 if isinstance(part, str) else -_SAMPLED_RUNS :]
    first = dataclasses.replace(items[0].cell, settings=dataclasses.replace(cell.settings, train=brief))
    sample = job.over([items[0]._replace(cell=first), *items[1:]])
    ticks: list[tuple[float, int]] = []

    def tick(share: float) -> None:
        ticks.append((time.monotonic(), process.memory_info().rss))

    start = time.monotonic()
    outcome = perform(dataclasses.replace(sample, seconds=_SAMPLE_SECONDS), tick, threads)
    seconds = time.monotonic() - start
    if error := outcome.error or next((record.error for record in outcome.records if record.error), None):
        raise NoisegradError(f"Some runs would fail: {error}")
    scale = len(job.items) / len(items) / (outcome.share or 1)
    if not ticks:
        return seconds * scale, process.memory_info().rss
    times, held = zip(*ticks)
    # The median leaves out the steps that plan a circuit, which more steps do not repeat.
    stepping = len(ticks) * float(np.median(np.diff(times))) if len(ticks) > 1 else seconds
    return max(seconds - stepping, 0) + stepping * scale * train.steps / brief.steps, max(held)
