"""`train`: from what the user writes to a list of runs."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from noisegrad._util import checks
from noisegrad.circuit import Noise, NoiseModel, add_placed, parse_noise
from noisegrad.errors import NoisegradError
from noisegrad.learn.options import Settings
from noisegrad.learn.tasks.task import Task
from noisegrad.learn.training.batches import MAX_RUNS, train_runs
from noisegrad.learn.training.display import shown_progress
from noisegrad.learn.training.progress import Progress
from noisegrad.learn.training.record import Run, Training
from noisegrad.learn.training.relevance import check_restart_periods

Noises = Noise | Sequence[Noise]
Levels = float | Iterable[float] | None


class _LabelledNoise(NamedTuple):
    """A noise, and its entries in the columns that tell the runs apart."""

    model: NoiseModel | None
    labels: dict[str, object]


def train(
    task: Task,
    noise: Noises = None,
    *,
    strengths: Levels = None,
    seeds: int | Iterable[int] = 1,
    test_noise: Noises = None,
    test_strengths: Levels = None,
    resume: Mapping[str, np.ndarray] | None = None,
    on_step: Callable[[Progress], object] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Training:
    """Train a task once for each seed under each noise. Runs that differ only in seed and strength advance together.

    Args:
        task: What to train, such as a `StatePreparation`, `GroundState`, `Classification` or `CustomTask`.
        noise: A `NoiseModel`, text like "depolarizing:0.02", or a list of those to compare, in which an inner
            list of texts acts together. Or the name of a channel, with `strengths`. It goes at
            `task.placement`, unless it names another, as "depolarizing@layers" does.
        strengths: The strengths to give the channel that `noise` names; most are probabilities.
        seeds: The seeds, or how many to take from 0 upwards.
        test_noise: Other noise to score the trained circuits under, in the same forms as `noise`. Each noise is
            paired with each test noise. "none" is noise-free.
        test_strengths: The strengths to give the channel that `test_noise` names.
        resume: What `Progress.checkpoint()` gave in an earlier call with the same arguments.
        on_step: Called with the `Progress` after each step.
        progress: By default a terminal or notebook shows the progress, and a training that will take minutes says
            so first. True also writes progress to a log, and False shows nothing.
        options: The fields of `noisegrad.learn.Settings`, such as `steps`, `optimizer`, `shots` and `tolerance`.

    Returns:
        The weights, curves and final metrics of every run. The seed changes fastest, then the test noise.

    Raises:
        UnfinishedTraining: If an approximate run cannot go on, or its final metrics cannot be brought within the
            tolerance. The error's `training` holds the weights.

    Examples:
        >>> task = ng.StatePreparation(ng.ansatz.hardware_efficient(1, 1), target="1")
        >>> training = ng.train(task, "bit_flip", strengths=[0.0, 0.1], optimizer="l-bfgs", steps=20)
        >>> training.labels["strength"]
        [0.0, 0.1]
        >>> training.final["fidelity"].round(2)
        array([1.  , 0.82])
    """
    if not isinstance(task, Task):
        raise NoisegradError(f"train needs a task, such as StatePreparation, not a {type(task).__name__}.")
    if "seed" in options:
        raise NoisegradError(
            "train takes `seeds`: a list such as seeds=[3], or how many to take from 0 upwards."
        )
    settings = Settings.of(options)
    check_restart_periods(settings)
    seeds = _seed_list(seeds)
    noises = _noise_sweep(task, noise, strengths, prefix="")
    tests = _noise_sweep(task, test_noise, test_strengths, prefix="test_")
    if test_noise is not None:
        # For a run, None means no test at all, so a test without noise takes an empty model.
        tests = [test._replace(model=test.model or NoiseModel()) for test in tests]
    checks.count("The number of runs", len(noises) * len(tests) * len(seeds), 1, MAX_RUNS)

    runs: list[Run] = []
    columns: dict[str, list[Any]] = defaultdict(list)
    for trained_under, tested_under in itertools.product(noises, tests):
        runs += [Run(seed, trained_under.model, tested_under.model) for seed in seeds]
        for name, label in (trained_under.labels | tested_under.labels).items():
            columns[name] += [label] * len(seeds)

    with shown_progress(progress) as display:
        training = train_runs(task, runs, settings, resume=resume, on_step=on_step, display=display)
    return dataclasses.replace(training, labels=dict(columns) | training.labels)


def _seed_list(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(checks.count("seeds", seeds, 1, MAX_RUNS)))
    # One more than the limit is enough to be refused, even from an endless iterator.
    return list(itertools.islice(seeds, MAX_RUNS + 1))


def _is_channel_name(text: str) -> bool:
    """Whether the text is a name with no strength, and not a rule, "none" or a saved noise model."""
    text = text.strip().lower()
    return ":" not in text and text != "none" and not text.endswith(".json")


def _noise_sweep(task: Task, noise: Noises, strengths: Levels, prefix: str) -> list[_LabelledNoise]:
    """The noises that one argument stands for. Their columns' names start with `prefix`."""
    is_channel_name = isinstance(noise, str) and _is_channel_name(noise)
    if is_channel_name != (strengths is not None):
        raise NoisegradError(
            "A channel's name and its strengths go together: "
            f"train(task, {prefix}noise='phase_flip', {prefix}strengths=[0.1, 0.3]). "
            "To place the channel, write 'phase_flip@layers'."
        )
    sweep = []
    if is_channel_name:
        for strength in strengths if isinstance(strengths, Iterable) else [strengths]:
            model = add_placed(NoiseModel(), str(noise), strength, task.placement)
            channel, _, _ = str(noise).partition("@")
            labels = {"channel": channel, "strength": strength, "placement": model.rules[0].placement}
            sweep.append(_LabelledNoise(model, {prefix + name: label for name, label in labels.items()}))
    elif isinstance(noise, (list, tuple)):
        all_are_text = all(isinstance(entry, str) for entry in noise)
        for position, entry in enumerate(noise):
            label = entry if all_are_text else position
            sweep.append(_LabelledNoise(parse_noise(entry, task.placement), {f"{prefix}noise": label}))
    else:
        sweep.append(_LabelledNoise(parse_noise(noise, task.placement), {}))  # type: ignore[arg-type]
    return sweep
