"""Say, before any training, what to measure and which noise costs the most."""

from __future__ import annotations

import functools
import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from noisegrad._util import checks
from noisegrad.analysis.advice import wording
from noisegrad.analysis.advice.candidates import (
    Candidate,
    StateCandidates,
    TrainingBudget,
    cost_candidate,
    data_sample,
    measurement_candidates,
)
from noisegrad.analysis.advice.faithfulness import Faithfulness
from noisegrad.analysis.advice.noise_costs import NoiseCost, noise_costs
from noisegrad.circuit import Noise, Z, parse_noise
from noisegrad.engine import Model, check_settings
from noisegrad.errors import NoisegradError, TooLargeError
from noisegrad.learn import Settings, StatePreparation, Supervised, Task

if TYPE_CHECKING:
    import pandas as pd

#: The rows of data that the noise is priced on. Each takes a simulation at every draw of the weights.
_ROWS_FOR_NOISE = 8

_LINE_WIDTH = 100


@dataclass(frozen=True, eq=False, repr=False)
class Advice:
    """What `advise` recommends. Print it for the advice in words, or index it by a candidate's name.

    All but the choice itself is computed on first use.

    Attributes:
        best: The name of the observable to use.
        headline: That choice and its reason, in one line.

    Examples:
        >>> advice = ng.advise(ng.StatePreparation(ng.ansatz.hardware_efficient(3, 1)))
        >>> advice["hermitian"].reason
        'it watches 1 of 3 qubits, and the rest can be anything'
    """

    best: str
    headline: str
    _rank: Callable[[], list[Candidate]]
    _explain: Callable[[list[Candidate]], list[str]]
    _price_noise: Callable[[], list[NoiseCost]]

    @functools.cached_property
    def candidates(self) -> list[Candidate]:
        """Every observable considered, the best first."""
        return self._rank()

    @property
    def remarks(self) -> list[str]:
        """The reasons, and what to beware of."""
        return self._explain(self.candidates)

    @functools.cached_property
    def noise_costs(self) -> list[NoiseCost]:
        """The channels that take signal away, the costliest first."""
        return self._price_noise()

    def __getitem__(self, name: str) -> Candidate:
        by_name = {candidate.name: candidate for candidate in self.candidates}
        checks.choice("observable", name, by_name)
        return by_name[name]

    def frame(self) -> pd.DataFrame:
        """Give the ranking as a table.

        Returns:
            A row for each candidate, indexed by its name, with its `formula`, `signal`, `shots`, `trainable`,
            `faithful`, `gap`, `tightness` and `reason`.
        """
        import pandas as pd

        return pd.DataFrame(self.candidates).set_index("name")

    def __repr__(self) -> str:
        wrap = functools.partial(textwrap.fill, width=_LINE_WIDTH, break_on_hyphens=False)
        paragraphs = [wrap(self.headline), wording.table(self.candidates)]
        paragraphs += map(wrap, self.remarks)
        paragraphs += wording.noise_remarks(self.noise_costs)
        return "\n\n".join(paragraphs)


def advise(
    task: Task,
    noise: Noise = None,
    *,
    observables: Any = None,
    shots: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> Advice:
    """Rank what a task could measure, from its signal at random weights and whether a low cost solves it.

    Nothing is trained. For a `StatePreparation` the candidates are costs, and for a task with data they are the two
    kinds of measurement. Any other task has only its own cost, whose signal and shots are reported.

    Args:
        task: The task to advise on.
        noise: A `NoiseModel`, or text like "depolarizing:0.02", which is placed as in `train`.
        observables: More costs to rank for a `StatePreparation`: names such as "5-local" and Observables,
            in a list or in a dict by name. The task's own is always ranked.
        shots: The shots for each evaluation in training. With None, training is on exact values.
        steps: The steps of training, 50 by default. A task with data is judged by its shots alone.
        seed: Picks the random weights, and a random target or split.
        threads: The most cores to use; all by default.

    Returns:
        The best observable, the ranking of all candidates with reasons, and the costliest noise.

    Examples:
        >>> task = ng.StatePreparation(ng.ansatz.hardware_efficient(4, 2))
        >>> print(ng.advise(task, "phase_damping:0.05").headline)
        Use z: a low cost solves the task, and it has signal enough on exact values.
    """
    if not isinstance(task, Task):
        raise NoisegradError(f"advise needs a task, such as StatePreparation, not a {type(task).__name__}.")
    if observables is not None and task.choice != "observable":
        raise NoisegradError(f"{type(task).__name__} has no choice of cost, so leave observables out.")
    if steps is not None and task.choice == "measurement":
        raise NoisegradError(
            f"The advice on {type(task).__name__} depends on the shots alone, so leave steps out."
        )
    noise = parse_noise(noise, task.placement)
    check_settings(task.circuit, None, threads)
    settings = Settings(shots=shots)
    budget = TrainingBudget(settings.shots, settings.steps if steps is None else checks.count("steps", steps))
    checks.seed(seed)
    if task.choice == "measurement":
        model = Model(task.measured(noise), Z(0), threads=threads)
        return _advise_measurement(cast(Supervised, task), model, budget, seed)
    return _advise_cost(task, task.model(noise, seed, threads=threads), observables, budget, seed)


def _advise_cost(task: Task, model: Model, observables: Any, budget: TrainingBudget, seed: int) -> Advice:
    if task.choice == "observable":
        candidates = StateCandidates(cast(StatePreparation, task), model, observables, budget, seed)
        best = candidates.best()
        rank = candidates.ranked
    else:
        verdict = Faithfulness(True, 0.0, 0.0, f"the {task.headline.label} is the task's own metric")
        best = cost_candidate(task.metric, task.formula, model, verdict, budget, seed)
        rank = [best].copy
    if math.isnan(best.signal):
        raise TooLargeError(f"No advice on {best.name}: {best.reason}.")
    explain = functools.partial(wording.cost_remarks, budget)
    return Advice(
        best.name, wording.cost_headline(budget, best), rank, explain, _noise_pricer(task, model, seed)
    )


def _advise_measurement(task: Supervised, model: Model, budget: TrainingBudget, seed: int) -> Advice:
    ranked = sorted(measurement_candidates(task, model, budget.shots, seed), key=_learned_unless_outdone)
    inputs, _ = data_sample(task, seed)
    price_noise = _noise_pricer(task, model, seed, inputs[:_ROWS_FOR_NOISE])
    headline = wording.measurement_headline(*ranked)
    return Advice(ranked[0].name, headline, ranked.copy, wording.measurement_remarks, price_noise)


def _learned_unless_outdone(candidate: Candidate) -> tuple[bool, float]:
    """A learned measurement can copy ⟨Z⟩, so it loses only where the signal is on qubits that it omits."""
    if candidate.trainable:
        return False, candidate.name != "learned"
    return True, candidate.shots


def _noise_pricer(
    task: Task, model: Model, seed: int, inputs: np.ndarray | None = None
) -> Callable[[], list[NoiseCost]]:
    probed = model.derive(model.circuit, task.probes())
    return functools.partial(noise_costs, probed, np.random.default_rng(seed), inputs)
