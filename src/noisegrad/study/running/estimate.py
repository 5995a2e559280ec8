"""What a study will cost, from a few timed steps or calls."""

from __future__ import annotations

import dataclasses
import os
import time
from concurrent.futures import wait
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import psutil

from noisegrad.errors import NoisegradError
from noisegrad.measure import NORMAL_NOTE
from noisegrad.study.building.usercode import blamed
from noisegrad.study.running.jobs import Job, Outcome
from noisegrad.study.running.pools import ProcessPool
from noisegrad.study.running.worker import perform

#: A trial call of a user's function is stopped after this long.
CALL_SECONDS = 10.0
_MEMORY_POLL_SECONDS = 0.05
# The size of the trial of training. Larger numbers give a better estimate, and a longer wait for it.
_SAMPLED_JOBS = 12
_SAMPLED_RUNS = 256
_SAMPLED_STEPS = 4
_SAMPLE_SECONDS = 2.0
# What the main process holds for each run, apart from the jobs.
_BYTES_PER_RUN = 2_000


@dataclass(frozen=True)
class Estimate:
    """A study's size and rough cost.

    Attributes:
        runs: How many runs the study has.
        to_do: How many of them are not stored yet.
        seconds: The time that those take, without the report.
        memory: The bytes that all processes need together.
        at_least: Whether a trial was cut short, so that the time is longer.
        normal: Whether a trial drew its shot noise from the normal distribution, and not from bits.
    """

    runs: int
    to_do: int
    seconds: float
    memory: int
    at_least: bool = False
    normal: bool = False

    def __str__(self) -> str:
        about = "at least" if self.at_least else "about"
        lines = [
            f"Runs:   {self.runs:,} ({self.to_do:,} to do)",
            f"Time:   {about} {_duration(self.seconds)}, without the report",
            f"Memory: {about} {self.memory / 2**30:.1f} GiB",
        ]
        if self.normal:
            lines.append(f"Shots:  {NORMAL_NOTE}")
        return "\n".join(lines)


def _duration(seconds: float) -> str:
    if seconds > 2 * 3600:
        return f"{seconds / 3600:,.0f} h"
    if seconds > 2 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{max(1, seconds):.0f} s"


class _Cost(NamedTuple):
    """The time and the bytes of one process. `normal` is as in `Estimate`."""

    seconds: float
    memory: int
    cut_short: bool = False
    normal: bool = False


def estimate(runs: int, jobs: list[Job], workers: int | None) -> Estimate:
    """The cost of the jobs that remain of a study of so many runs."""
    if not jobs:
        cost = _Cost(0.0, psutil.Process().memory_info().rss)
    elif jobs[0].items[0].cell.function is not None:
        cost = _cost_of_calls(jobs)
    else:
        cost = _cost_of_training(jobs, threads=1 if workers else None)
    to_do = sum(item.is_run for job in jobs for item in job.items)
    parallel = min(workers or 1, os.cpu_count() or 1, len(jobs) or 1)
    processes = 1 + (workers or 0)
    memory = cost.memory * processes + runs * _BYTES_PER_RUN
    return Estimate(runs, to_do, cost.seconds / parallel, memory, cost.cut_short, cost.normal)


def _cost_of_calls(jobs: list[Job]) -> _Cost:
    """The cost of all calls of a user's function, from the first and the last."""
    items = [item for job in jobs for item in job.items]
    trials = []
    with closing(ProcessPool(1)) as pool:
        worker = psutil.Process(pool.call(os.getpid).result())
        # The first call is made twice, since it pays for imports that later ones do not.
        for item in (items[0], items[0], items[-1]):
            trials.append(_time_call(jobs[0].over([item]), pool, worker))
            if trials[-1].cut_short:
                break
    typical_seconds = float(np.mean([trial.seconds for trial in trials[1:] or trials]))
    return _Cost(len(items) * typical_seconds, max(trial.memory for trial in trials), trials[-1].cut_short)


def _time_call(job: Job, pool: ProcessPool, worker: psutil.Process) -> _Cost:
    start = time.monotonic()
    future = pool.submit(job, lambda share: None)
    memory = 0
    while not future.done() and time.monotonic() < start + CALL_SECONDS:
        with suppress(psutil.NoSuchProcess):
            memory = max(memory, worker.memory_info().rss)
        wait([future], _MEMORY_POLL_SECONDS)
    seconds = time.monotonic() - start
    if not future.done():
        return _Cost(seconds, memory, cut_short=True)
    with blamed("A trial call"):
        outcome = future.result()
    _refuse_failure(outcome)
    return _Cost(seconds, memory)


def _cost_of_training(jobs: list[Job], threads: int | None) -> _Cost:
    """The jobs are sorted into strata by size. The largest of each stands for it, in proportion to its work."""
    jobs = sorted(jobs, key=_work)
    seconds = 0.0
    memory = 0
    normal = False
    for stratum in np.array_split(np.arange(len(jobs)), min(len(jobs), _SAMPLED_JOBS)):
        largest = jobs[stratum[-1]]
        cost = _cost_of_job(largest, threads)
        seconds += cost.seconds * sum(_work(jobs[index]) for index in stratum) / _work(largest)
        memory = max(memory, cost.memory)
        normal |= cost.normal
    return _Cost(seconds, memory, normal=normal)


def _work(job: Job) -> int:
    """The operations that a job simulates, as a rough measure of its size."""
    first = job.items[0]
    assert first.cell.task is not None
    steps = first.cell.train.steps if first.is_run else 0
    return len(job.items) * (steps + 1) * len(first.cell.task.circuit.operations)


def _cost_of_job(job: Job, threads: int | None) -> _Cost:
    """Scale up from the first steps of some of the job's runs, or from one of its analyses."""
    process = psutil.Process()
    steps = job.items[0].cell.train.steps
    sampled_steps = min(steps, _SAMPLED_STEPS)
    sample = _shortened(job, sampled_steps)
    step_times: list[float] = []
    step_memories: list[int] = []

    def note_step(share: float) -> None:
        step_times.append(time.monotonic())
        step_memories.append(process.memory_info().rss)

    start = time.monotonic()
    outcome = perform(sample, note_step, threads)
    seconds = time.monotonic() - start
    _refuse_failure(outcome)

    scale = len(job.items) / len(sample.items) / (outcome.share or 1)
    if not step_times:
        return _Cost(seconds * scale, process.memory_info().rss)
    stepping = seconds
    if len(step_times) > 1:
        # The median leaves out the steps that plan a circuit, which more steps do not repeat.
        stepping = len(step_times) * float(np.median(np.diff(step_times)))
    setup = max(seconds - stepping, 0)
    total_seconds = setup + stepping * scale * steps / sampled_steps
    return _Cost(total_seconds, max(step_memories), normal=NORMAL_NOTE in outcome.notes)


def _shortened(job: Job, steps: int) -> Job:
    count = _SAMPLED_RUNS if job.items[0].is_run else 1
    first, *others = job.items[-count:]
    # A job trains by the settings of its first cell.
    cell = dataclasses.replace(first.cell, train=dataclasses.replace(first.cell.train, steps=steps))
    return dataclasses.replace(job.over([first._replace(cell=cell), *others]), seconds=_SAMPLE_SECONDS)


def _refuse_failure(outcome: Outcome) -> None:
    for error in (outcome.error, *(result.error for result in outcome.results)):
        if error:
            raise NoisegradError(f"Some runs would fail: {error}")
