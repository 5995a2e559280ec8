"""The lines that open a study's report, computed from its results."""

import pandas as pd

from . import paired
from .page import Point, Table
from .references import references
from .sweep import Sweep
from .words import capital, count, label, listing, number, span


def findings(sweep: Sweep, compare: bool) -> list[Point]:
    """What the study found, most general first. With `compare`, also which settings score best."""
    if not sweep.score:
        return []
    named = [
        axis for axis in sweep.axes if not sweep.numeric(axis) and axis not in (*sweep.quiet, "test_channel")
    ]
    named = [axis for axis in named if len(sweep.levels[axis]) <= 100]
    points = [(named and _glance(sweep, named[0])) or _outcome(sweep), _threshold(sweep), _exact(sweep)]
    if sweep.ranked and sweep.trained:
        points += [paired.effect(sweep, axis) for axis in named[:2] if compare]
        points += [paired.awareness(sweep), paired.classical(sweep)]
    return [point for point in points if point]


def _glance(sweep: Sweep, axis: str) -> Point | None:
    """The shown metrics at each level of a named axis, without noise and under it."""
    if len(sweep.levels[axis]) > 8 or sweep.noisy.empty or sweep.baselines.empty:
        return None
    held = sweep.hold((a for a in sweep.axes if a in ("qubits", "layers")), {})
    metrics = [metric for metric in sweep.shown if not metric.startswith("train_")][-2:]
    rows = []
    for level in sweep.levels[axis]:
        cells = sweep.select({name: [value] for name, value in (held | {axis: level}).items()})
        parts = [cells.intersection(part) for part in (sweep.baselines, sweep.noisy)]
        formula = [sweep.describe(cells[0]).observable if len(cells) else ""] * (axis == "observable")
        rows.append(
            [label(level), *formula, *(span(sweep.centre(m)[part]) for m in metrics for part in parts)]
        )
    numbers = [
        f"{capital(label(metric))}, {noise}" for metric in metrics for noise in ("no noise", "noisy cells")
    ]
    columns = [capital(label(axis)), *["Its cost"] * (axis == "observable"), *numbers]
    what = listing([sweep.what(metrics[0]), *map(label, metrics[1:])])
    lead = f"{capital(what)} by {label(axis)}" + (f", at {sweep.phrase(held)}." if held else ".")
    return Point(lead, table=Table("", "", columns, rows, len(numbers)))


def _exact(sweep: Sweep) -> Point | None:
    """The energy reached, beside the exact one."""
    exact = [references(sweep, "cost", cell).get("exact energy") for cell in sweep.sample()]
    if not sweep.has("cost") or all(energy is None for energy in exact):
        return None
    cell = sweep.centre("cost").idxmin()
    reached = f"The lowest {sweep.what('energy')} reached is {number(sweep.centre('cost')[cell])}, with {sweep.name(cell)}."
    return Point(f"The exact ground-state energy is {span(e for e in exact if e is not None)}.", reached)


def _outcome(sweep: Sweep) -> Point | None:
    """The score without noise and under it, beside its untrained and exact values."""
    scores = sweep.centre(sweep.score).dropna()
    what = sweep.what(sweep.score)
    quiet, noisy = (scores[scores.index.intersection(cells)] for cells in (sweep.baselines, sweep.noisy))
    if scores.empty:
        return None
    moved = sweep.score.startswith("transfer_")
    without, under = (
        ("after noise-free training", "after noisy training") if moved else ("without noise", "with it")
    )
    lead = f"{capital(what)} is {span(scores)}."
    if len(quiet) and len(noisy):
        lead = f"{capital(what)} is {span(quiet)} {without} and {span(noisy)} {under}."
    cells = noisy.index if len(noisy) else quiet.index
    ranked = (sweep.sign * sweep.centre(sweep.chooser)[cells]).sort_values(ascending=False, kind="stable")
    parts = []
    if len(ranked) > 1 and ranked.iloc[0] > ranked.iloc[-1]:
        words = ("Best", "Worst") if sweep.ranked else ("Highest", "Lowest")[:: sweep.sign]
        scope = " with noise" * bool(len(quiet) and len(noisy)) + " on validation rows" * (
            sweep.chooser != sweep.score
        )
        parts += [f"{word}{scope}: {sweep.name(cell)}." for word, cell in zip(words, ranked.index[[0, -1]])]
    if sweep.trained and sweep.has(f"initial_{sweep.score}"):
        parts.append(f"Before training it is {span(sweep.centre(f'initial_{sweep.score}'))}.")
    return Point(lead, " ".join(parts))


def _threshold(sweep: Sweep) -> Point | None:
    """Which noisy cells reach the study's threshold."""
    if sweep.spec.threshold is None or sweep.noisy.empty:
        return None
    learns = sweep.learns()[sweep.noisy]
    goal = f"{sweep.statistic} {label(sweep.score)} of {label(sweep.spec.threshold)}"
    lead = f"{learns.sum():,} of {count(len(learns), 'noisy cell')} learn, reaching a {goal}."
    cells = sweep.cells.loc[sweep.noisy]
    groups = [axis for axis in sweep.axes if axis != sweep.carrier]
    if len(groups) != 1 or not sweep.carrier:
        free = [axis for axis in groups if axis not in sweep.quiet][:1]
        if not free or len(sweep.levels[free[0]]) > 12:
            return Point(lead)
        shares = learns.groupby(cells[free[0]], sort=False).agg(["sum", "size"])
        tally = listing(
            (f"{label(level)} {row['sum']} of {row['size']}" for level, row in shares.iterrows()), 12
        )
        return Point(lead, f"By {label(free[0])}: {tally}.")
    parts = [
        f"{sweep.phrase({groups[0]: level})} {_stretches(group[sweep.carrier], learns[group.index])}"
        for level, group in list(cells.groupby(groups[0], sort=False))[:8]
    ]
    return Point(lead, capital("; ".join(parts)) + ".")


def _stretches(levels: pd.Series, learns: pd.Series) -> str:
    """The levels that learn, neighbours joined: "at 0.1 to 0.3 and 1"."""
    if learns.all() or not learns.any():
        return "everywhere" if learns.all() else "nowhere"
    runs = levels[learns].groupby((~learns).cumsum()[learns]).agg(["first", "last"])
    return "at " + listing(label(a) if a == b else f"{label(a)} to {label(b)}" for a, b in runs.to_numpy())
