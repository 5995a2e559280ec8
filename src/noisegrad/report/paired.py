"""Comparisons between settings, paired over seeds.

A seed gives every cell the same split and first weights, so differences within a seed are far less noisy
than the scores themselves.
"""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from .page import Point, Table
from .sweep import Sweep
from .words import capital, count, label, listing, number, setting

_MOST_ROWS = 60


def interval(values: pd.Series) -> tuple[float, float]:
    """Student's 95% interval for the mean of one value per seed; NaN with a single seed."""
    values = values.dropna()
    half = (
        stdtrit(len(values) - 1, 0.975) * values.std() / np.sqrt(len(values)) if len(values) > 1 else np.nan
    )
    return values.mean() - half, values.mean() + half


def estimate(values: pd.Series, prefix: str = "") -> str:
    """A mean with its interval."""
    low, high = interval(values)
    return number(values.mean()) + ("" if np.isnan(low) else f" ({prefix}{number(low)} to {number(high)})")


def by_level(sweep: Sweep, axis: str, metric: str) -> pd.DataFrame:
    """Seeds × levels of an axis: the metric averaged over the noisy settings that every level has."""
    cells = sweep.cells.loc[sweep.noisy if len(sweep.noisy) else sweep.baselines]
    others = [name for name in cells if name != axis]
    group = cells.groupby(others, sort=False).ngroup() if others else pd.Series(0, cells.index)
    runs = sweep.values(metric).replace([np.inf, -np.inf], np.nan).rename("value").reset_index()
    runs = runs.join(pd.DataFrame({"group": group, "level": cells[axis].map(label)}), on="cell", how="inner")
    table = runs.pivot_table(index=["seed", "group"], columns="level", values="value").dropna()
    return table.groupby("seed").mean()


def effect(sweep: Sweep, axis: str) -> Point | None:
    """Which level of a named axis scores best, and whether the seeds can tell it from the next."""
    table = by_level(sweep, axis, sweep.score)
    if table.shape[1] < 2 or table.empty:
        return None
    means = table.mean().sort_values(ascending=sweep.sign < 0, kind="stable")
    (best, second), score = means.index[:2], label(sweep.score)
    gap = sweep.sign * (table[best] - table[second])
    lead = f"{capital(setting(axis, best))} gives the best {score}."
    if not interval(gap)[0] > 0:
        lead = f"No {label(axis)} is clearly best for {score}."
    scope = "the noisy cells" if len(sweep.noisy) and len(sweep.baselines) else "all cells"
    text = f"Mean over {scope}: {listing(f'{level} {number(mean)}' for level, mean in means.items())}."
    if len(table) > 1:
        text += f" The gap between the first two is {estimate(gap, '95% interval ')}, paired over seeds."
    if "cost" in sweep.shown and sweep.results.kind == "state":
        costs = by_level(sweep, axis, "cost").mean()
        if axis == "observable" and len(costs) and costs.idxmin() != best:
            text += f" The lowest cost belongs to {costs.idxmin()} ({number(costs.min())})."
    return Point(lead, text)


def classical(sweep: Sweep) -> Point | None:
    """The QNN beside the classical model that was fitted on the same rows."""
    metric = sweep.score.replace("validation_", "test_")
    metric = metric if sweep.has(metric) else sweep.score
    rival = "baseline_" + metric.removeprefix("transfer_")
    if not sweep.has(rival):
        return None
    cells = sweep.noisy if len(sweep.noisy) else sweep.baselines
    best = int((sweep.sign * sweep.centre(sweep.chooser)[cells]).fillna(-np.inf).idxmax())
    ours, theirs = sweep.values(metric)[best], sweep.values(rival)[best]
    which = (
        f"the best {'noisy ' * bool(len(sweep.noisy))}cell ({sweep.name(best)})"
        if len(sweep.cells) > 1
        else "the QNN"
    )
    text = f"On the same rows {which} reaches {number(ours.mean())}, a difference of {estimate(ours - theirs, '95% interval ')}."
    if metric == sweep.chooser and len(cells) > 1:
        text += " That cell was picked on these rows, which flatters it."
    return Point(f"The classical baseline has a mean {label(metric)} of {number(theirs.mean())}.", text)


def choices(sweep: Sweep) -> tuple[list[Point], list[Table]]:
    """Settings chosen on validation rows and scored on test rows, under each condition.

    Each seed chooses on its own validation rows, since those are test rows to other seeds.
    """
    chooser = sweep.chooser
    judge = chooser.replace("validation_", "test_")
    imposed = [axis for axis in sweep.axes if axis.startswith("test_")] or list(sweep.quiet)
    imposed += [axis for axis in sweep.axes if axis.endswith("shots")]
    free = [axis for axis in sweep.axes if axis not in imposed]
    if not free or chooser == judge or not (sweep.has(chooser) and sweep.has(judge)):
        return [], []
    groups = (
        [g.index for _, g in sweep.cells.groupby(imposed, sort=False)] if imposed else [sweep.cells.index]
    )
    validation, test = (sweep.values(metric).unstack("cell") for metric in (chooser, judge))
    rival = "baseline_" + judge.removeprefix("transfer_")
    rows, found = [], []
    for cells in groups[:_MOST_ROWS]:
        scores = sweep.sign * validation[cells].dropna(how="all")
        if scores.empty:
            continue
        picks = scores.idxmax(axis=1)
        chosen = pd.Series([test.at[seed, cell] for seed, cell in picks.items()], picks.index)
        condition = sweep.phrase(sweep.cells.loc[cells[0], imposed].to_dict()) or "all cells"
        usual = int(picks.mode()[0])
        names = {
            cell: sweep.phrase(sweep.cells.loc[cell, [*free, *sweep.quiet.keys() - imposed]].to_dict())
            for cell in cells[:_MOST_ROWS].union([usual])
        }
        found.append(f"{condition}: {estimate(chosen)}, most often with {names[usual]}")
        rows.append([condition, "each seed's choice", "", "", estimate(chosen), ""])
        for cell in scores.mean().nlargest(4).index.intersection(list(names)):
            picked = f"{(picks == cell).sum()} of {len(picks)}"
            rows.append(
                [
                    "",
                    names[cell],
                    picked,
                    number(validation[cell].mean()),
                    estimate(test[cell]),
                    estimate(test[cell] - chosen),
                ]
            )
        if sweep.has(rival):
            theirs = sweep.values(rival)[usual]
            rows.append(["", "classical baseline", "", "", estimate(theirs), estimate(theirs - chosen)])
    if not found:
        return [], []
    caption = (
        f"Each seed picks the {listing(map(label, free))} with its best {label(chooser)}, and is scored on test "
        f"rows that played no part in the choice. Brackets are 95% intervals over {count(len(test), 'seed')}; "
        "differences are paired. Seeds split the same rows, so the intervals leave out the luck of the data set."
    )
    columns = ["Condition", "Setting", "Chosen", "Validation", "Test", "Test minus the choice"]
    lead = f"Chosen on validation rows, scored on test rows: mean {label(judge)}."
    text = capital("; ".join(found[:3])) + ("; the table has the rest." if len(found) > 3 else ".")
    return [Point(lead, text)], [
        Table("Choice on validation rows, score on test rows", caption, columns, rows, 4)
    ]
