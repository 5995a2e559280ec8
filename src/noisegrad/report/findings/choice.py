"""Settings chosen on validation rows and scored on test rows."""

import pandas as pd

from noisegrad.report.cells import PROBLEM_SETTINGS, thin
from noisegrad.report.findings.paired import choose, in_chosen_cells
from noisegrad.report.intervals import mean_with_interval
from noisegrad.report.page import Finding, Table
from noisegrad.report.sweep import Sweep
from noisegrad.report.words import capital, count, label, listing, number, with_error

# These keep the tables short enough to read.
_MOST_CONDITIONS = 40
_MOST_CONDITIONS_IN_BRIEF = 6
_MOST_CANDIDATES = 4
_MOST_UNFOLDED_ROWS = 30


def _condition_axes(sweep: Sweep) -> list[str]:
    """The axes that a user cannot choose: the data, the noise that a model meets, and a budget of shots."""
    noise = [axis for axis in sweep.axes if axis.startswith("test_")] or list(sweep.noise_free)
    shots = [axis for axis in sweep.axes if axis.endswith("shots")]
    # On data, the number of qubits is part of the model.
    problem = [axis for axis in sweep.axes if axis in PROBLEM_SETTINGS and axis != "qubits"]
    return [*problem, *noise, *shots]


def choices(sweep: Sweep) -> tuple[list[Finding], list[Table]]:
    """The best setting under each condition, in brief for the findings and in full as a table."""
    conditions = _condition_axes(sweep)
    free_axes = [axis for axis in sweep.axes if axis not in conditions]
    if not free_axes or sweep.selection_metric == sweep.score:
        return [], []

    brief_rows = []
    rows = []
    groups = sweep.groups(conditions)
    for cells in thin(groups, _MOST_CONDITIONS):
        chosen_cells = choose(sweep, cells)
        if chosen_cells.empty or not sweep.is_comparable(sweep.score, cells):
            continue
        chosen_scores = in_chosen_cells(sweep, sweep.score, chosen_cells)
        error = sweep.error(sweep.score)[cells].max()
        outcome = mean_with_interval(chosen_scores, sweep.limits(sweep.score), error)
        condition = sweep.name(cells[0], conditions) or "all cells"
        brief_rows.append([condition, sweep.name(chosen_cells.mode()[0], free_axes), outcome])
        rows.append([condition, "each seed's choice", "", "", outcome, ""])
        rows += _candidate_rows(sweep, cells, free_axes, chosen_cells, error)
    if not rows:
        return [], []

    caption = (
        f"Each seed picks the {listing(map(label, free_axes))} with its best {label(sweep.selection_metric)}, and "
        "is scored on test rows that played no part in the choice. Brackets are 95% intervals over "
        f"{count(sweep.runs['seed'].nunique(), 'seed')}, and differences are paired. Seeds split the same rows, so "
        "the intervals leave out the luck of the data set."
    )
    if any(len(cells) > _MOST_CANDIDATES for cells in groups):
        caption += f" Only the {_MOST_CANDIDATES} settings that do best on validation rows are listed."
    caption += _left_out(len(brief_rows), len(groups))
    table = Table(
        "Choice on validation rows, score on test rows",
        caption,
        ["Condition", "Setting", "Chosen", "Validation", "Test", "Test minus the choice"],
        rows,
        numeric=4,
        folded=len(rows) > _MOST_UNFOLDED_ROWS,
    )
    columns = ["Condition", "Most often chosen", f"{capital(label(sweep.score))} (95% interval)"]
    brief = Table("", "", columns, thin(brief_rows, _MOST_CONDITIONS_IN_BRIEF), numeric=1)
    note = _left_out(len(brief.rows), len(groups)).strip()
    return [Finding("Chosen on validation rows, scored on test rows.", note, table=brief)], [table]


def _left_out(shown: int, total: int) -> str:
    """A sentence to add to a caption, if its table lacks some conditions."""
    return f" This table shows {shown} of the {total:,} conditions." if shown < total else ""


def _candidate_rows(
    sweep: Sweep, cells: pd.Index, free_axes: list[str], chosen_cells: pd.Series, error: float
) -> list[list[str]]:
    """The settings that did best on validation rows, and the classical model, each beside the seeds' choice."""
    chosen_scores = in_chosen_cells(sweep, sweep.score, chosen_cells)
    limits = sweep.limits(sweep.score)

    def beside_choice(scores: pd.Series, scores_error: float) -> list[str]:
        return [
            mean_with_interval(scores, limits, scores_error),
            mean_with_interval(scores - chosen_scores, limits.of_difference(), scores_error + error),
        ]

    validation = sweep.values(sweep.selection_metric).loc[cells].groupby("cell").mean()
    rows = []
    for cell in (sweep.sign * validation).nlargest(_MOST_CANDIDATES).index:
        times_chosen = f"{(chosen_cells == cell).sum()} of {len(chosen_cells)}"
        validated = with_error(number(validation[cell]), sweep.error(sweep.selection_metric)[cell])
        tested = beside_choice(sweep.values(sweep.score)[cell], error)
        rows.append(["", sweep.name(cell, free_axes), times_chosen, validated, *tested])
    if sweep.classical:
        tested = beside_choice(sweep.values(sweep.classical)[cells[0]], 0.0)
        rows.append(["", "classical baseline", "", "", *tested])
    return rows
