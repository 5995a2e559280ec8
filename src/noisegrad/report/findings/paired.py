"""Comparisons between settings, paired over seeds.

A seed gives every cell the same split and initial weights, so differences within a seed are far less noisy
than the scores themselves.
"""

import numpy as np
import pandas as pd

from noisegrad.learn import COST, ESTIMATE_ERROR, TOTAL_SHOTS
from noisegrad.report.cells import thin
from noisegrad.report.intervals import interval, mean_with_interval
from noisegrad.report.page import Finding
from noisegrad.report.sweep import Sweep
from noisegrad.report.words import capital, count, label, listing, number, setting, with_error

# Settings whose shots differ by more than this factor are not compared at equal cost.
_UNEQUAL_SHOTS = 1.1
# Reading a cell's noise takes a query, so a huge study is judged by this many cells.
_MOST_CELLS = 300


def _compared_cells(sweep: Sweep) -> pd.Index:
    return sweep.noisy if len(sweep.noisy) else sweep.baselines


def _rival_groups(sweep: Sweep, axis: str) -> pd.Series:
    """For each compared cell, a number that is equal for cells that differ on this axis alone."""
    cells = sweep.cells.loc[_compared_cells(sweep)]
    other_axes = [name for name in cells.columns if name != axis]
    if not other_axes:
        return pd.Series(0, cells.index)
    return cells.groupby(other_axes, sort=False).ngroup()


def by_level(sweep: Sweep, axis: str, values: pd.Series) -> pd.DataFrame:
    """Average the runs' values over the other settings, using only those that every level of an axis has.

    Returns:
        A table with a row for each seed and a column for each level.
    """
    groups = _rival_groups(sweep, axis)
    places = pd.DataFrame({"group": groups, "level": sweep.cells.loc[groups.index, axis].map(label)})
    runs = values.replace([np.inf, -np.inf], np.nan).rename("value").reset_index()
    runs = runs.join(places, on="cell", how="inner")
    table = runs.pivot_table(index=["seed", "group"], columns="level", values="value").dropna()
    return table.groupby("seed").mean()


def _metric_for(sweep: Sweep, axis: str) -> str:
    """What the levels of an axis can be ranked by, or "" if nothing serves."""
    score = sweep.metric(sweep.score)
    if axis == "mitigation" and score.of_state and sweep.task_metric.distance:
        # Mitigation changes the estimate, and not the state.
        return ESTIMATE_ERROR.at(score.stage).name
    groups = _rival_groups(sweep, axis)
    if all(sweep.is_comparable(sweep.score, cells) for cells in groups.groupby(groups).groups.values()):
        return sweep.score
    return sweep.ranking_metric(sweep.score, groups.index)


def effect(sweep: Sweep, axis: str) -> Finding | None:
    """Which level of a named axis scores best, and whether the seeds can tell it from the next."""
    metric = _metric_for(sweep, axis)
    if not sweep.has(metric):
        return None
    scores = by_level(sweep, axis, sweep.values(metric))
    if scores.shape[1] < 2 or scores.empty:
        return None
    errors = by_level(sweep, axis, sweep.errors(metric)).max()
    means = scores.mean().sort_values(ascending=sweep.sign < 0, kind="stable")
    best, second = means.index[:2]
    gap = sweep.sign * (scores[best] - scores[second])
    gap_error = errors[best] + errors[second]
    gap_limits = sweep.limits(metric).of_difference()

    name = label(sweep.metric(metric))
    within_error_of_best = (means - means[best]).abs() <= errors[means.index] + errors[best]
    least_gap, _ = interval(gap, gap_limits, gap_error)
    if within_error_of_best.sum() == 1 and least_gap > 0:
        winner = f"noise {setting(axis, best)}" if axis == "after" else setting(axis, best)
        superlative = "least" if sweep.metric(metric).quantity.endswith("error") else "best"
        lead = f"{capital(winner)} gives the {superlative} {name}."
    else:
        evidence = "results" if errors.any() else "seeds"
        lead = f"The {evidence} do not single out one {label(axis)} as best for {name}."

    scope = "the noisy cells" if len(sweep.noisy) and len(sweep.baselines) else "all cells"
    levels = [f"{level} {with_error(number(mean), errors[level])}" for level, mean in means.items()]
    sentences = [f"Mean over {scope}: {listing(levels)}."]
    if len(scores) > 1:
        gap_text = mean_with_interval(gap, gap_limits, gap_error, named=True)
        sentences.append(f"The gap between the first two is {gap_text}, paired over seeds.")
    return Finding(lead, " ".join([*sentences, *_caveats(sweep, axis, best)]))


def _caveats(sweep: Sweep, axis: str, best: str) -> list[str]:
    """Sentences on what else differs between the levels: their shots, and which has the lowest cost."""
    sentences = []
    if sweep.has(TOTAL_SHOTS.name):
        shots = by_level(sweep, axis, sweep.values(TOTAL_SHOTS.name)).mean()
        if shots.max() > _UNEQUAL_SHOTS * shots.min():
            sentences.append("These settings spend unequal numbers of shots.")
    if axis == "observable" and COST.name in sweep.shown and sweep.overlap:
        costs = by_level(sweep, axis, sweep.values(COST.name)).mean()
        error = sweep.errors(COST.name).max()
        if len(costs) and costs[best] > costs.min() + 2 * error:
            lowest = with_error(number(costs.min()), error)
            sentences.append(f"The lowest cost belongs to {costs.idxmin()} ({lowest}).")
    return sentences


def choose(sweep: Sweep, cells: pd.Index) -> pd.Series:
    """Each seed's best cell on its own validation rows, since those are test rows to other seeds."""
    scores = sweep.sign * sweep.values(sweep.selection_metric).loc[cells].unstack("cell")
    return scores.dropna(how="all").idxmax(axis=1)


def in_chosen_cells(sweep: Sweep, metric: str, choices: pd.Series) -> pd.Series:
    """A metric by seed, in the cell that each seed chose."""
    runs = list(zip(choices, choices.index))
    return sweep.values(metric).reindex(runs).set_axis(choices.index)


def classical(sweep: Sweep) -> Finding | None:
    """The quantum network beside the classical model that was fitted on the same rows."""
    cells = _compared_cells(sweep)
    if not sweep.classical or not sweep.is_comparable(sweep.score, cells):
        return None
    kind_of_cell = "noisy cell" if len(sweep.noisy) else "cell"
    is_validated = sweep.score != sweep.selection_metric
    if is_validated and len(cells) > 1:
        choices = choose(sweep, cells)
        subject = f"the {kind_of_cell} that each seed picks on its validation rows"
    else:
        scores = sweep.sign * sweep.centre(sweep.selection_metric)[cells]
        best = int(scores.fillna(-np.inf).idxmax())
        choices = pd.Series(best, sweep.values(sweep.score)[best].index)
        subject = f"the best {kind_of_cell} ({sweep.name(best)})" if len(sweep.cells) > 1 else "the network"

    network = in_chosen_cells(sweep, sweep.score, choices)
    baseline = in_chosen_cells(sweep, sweep.classical, choices)
    error = sweep.errors(sweep.score).loc[choices.unique()].mean()
    limits = sweep.limits(sweep.score).of_difference()
    text = (
        f"On the same rows {subject} reaches {with_error(number(network.mean()), error)}, "
        f"a paired difference of {mean_with_interval(network - baseline, limits, error, named=True)}."
    )
    if not is_validated and len(cells) > 1:
        text += " That cell was picked on these rows, which flatters it."
    # A user's own function may have any baseline.
    if sweep.has_task and sweep.sign * (network - baseline).mean() > 0:
        text += " The baseline is an untuned support-vector machine, and a tuned model may do far better."
    name = label(sweep.metric(sweep.classical).at(""))
    return Finding(f"The classical baseline has a mean {name} of {number(baseline.mean())}.", text)


def noise_aware_training(sweep: Sweep) -> Finding | None:
    """What training under noise gains over noise-free training, under the same test noise."""
    if sweep.metric(sweep.score).stage != "transfer" or not sweep.noise_axis:
        return None
    cells = thin(list(sweep.noisy), _MOST_CELLS)
    matched = [cell for cell in cells if sweep.describe(cell).noise == sweep.describe(cell).test_noise]
    scores = sweep.values(sweep.score)
    errors = sweep.error(sweep.score)
    gains = []
    gain_errors = []
    for cell in matched or cells:
        baseline = sweep.counterpart(cell, sweep.noise_free)
        if baseline is not None:
            gains.append(scores[cell] - scores[baseline])
            gain_errors.append(errors[cell] + errors[baseline])
    if not gains:
        return None

    gain = pd.concat(gains, axis=1).mean(axis=1)
    error = float(np.mean(gain_errors))
    limits = sweep.limits(sweep.score).of_difference()
    low, high = interval(sweep.sign * gain, limits, error)
    if low > 0:
        verdict = "beats"
    elif high < 0:
        verdict = "is worse than"
    else:
        verdict = "is not clearly better than"
    scope = "tested under their training noise" if matched else "trained with noise"
    return Finding(
        f"Noise-aware training {verdict} noise-free training.",
        f"Over {count(len(gains), 'cell')} {scope}, it changes the mean {label(sweep.score)} by "
        f"{mean_with_interval(gain, limits, error, named=True)}, paired over seeds.",
    )
