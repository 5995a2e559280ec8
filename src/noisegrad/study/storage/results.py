"""A study's results, read from its store alone."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisegrad._util.files import write_file
from noisegrad._util.notebook import Shown, report
from noisegrad.errors import NoisegradError, unknown
from noisegrad.learn import METRICS, Description, Metric, spreadsheet_text
from noisegrad.study.settings.effect import in_effect
from noisegrad.study.storage import frames
from noisegrad.study.storage.rows import READS, flat_parameters, unpack
from noisegrad.study.storage.store import Store


@dataclasses.dataclass(frozen=True)
class Analysis:
    """One analysis of one cell.

    Attributes:
        cell: The cell's number.
        axes: Its value on each axis.
        facts: The numbers and text of the analysis, by name.
        arrays: Its arrays, by name.
    """

    cell: int
    axes: dict[str, Any]
    facts: dict[str, Any]
    arrays: dict[str, np.ndarray]


class Results(Shown):
    """The results in a study's directory, finished or not.

    A *cell* is one point of the grid and a *run* is a cell with a seed. Methods that take a selection accept
    a cell's number, values of axes such as `channel="none"`, or nothing for every cell.

    Args:
        directory: The directory that the study was run into.

    Attributes:
        title: The study's title.
        summary: The text under that title.
        kind: "state", "ground-state", "classify", "regress", "custom" or "function".
        settings: The study file's tables as they were given.
        report: Its `[report]` table.
        axes: The values of each axis in the file's order, those of the noise-free baseline first.
        seeds: The seeds of every cell.
        metric: The column that says how well the task was solved. A function that names no metric has None.
        maximize: Whether more of that metric is better.
        metrics: What each metric says about itself, by name. A cell's references are in its `describe`.

    Examples:
        >>> noise = {"channel": "bit_flip", "strength": 0.1}
        >>> study = ng.Study(circuit={"qubits": 2}, noise=noise, train={"steps": 5, "seeds": 3})
        >>> _ = study.run("results", progress=False)
        >>> results = ng.Results("results")
        >>> results.runs["channel"].unique().tolist()
        ['none', 'bit_flip']
        >>> results.curve_arrays(strength=0.1)["fidelity"].shape
        (3, 6)
    """

    def __init__(self, directory: str | os.PathLike) -> None:
        self.directory = Path(directory)
        self._store = Store(directory)
        study = {key: json.loads(value) for key, value in self._store.read("SELECT key, value FROM study")}
        if not study:
            raise NoisegradError(f"The study in {directory} stopped before it began. Run it again.")
        self.title: str = study["title"]
        self.summary: str = study["summary"]
        self.kind: str = study["kind"]
        self.settings: dict[str, Any] = study["settings"]
        self.report: dict[str, Any] = study["report"]
        self.axes: dict[str, list[Any]] = study["axes"]
        self.seeds: list[int] = study["seeds"]
        self.metric: str | None = study["metric"]
        self.maximize: bool = study["maximize"]
        self.metrics: dict[str, Metric] = _metrics(study.get("metrics", {}), self.kind)
        grid = self._store.read("SELECT cell, axes, baseline, analyses FROM grid ORDER BY position")
        self._keys = [key for key, _, _, _ in grid]
        self._points = [json.loads(axes) for _, axes, _, _ in grid]
        self._baselines = [bool(baseline) for _, _, baseline, _ in grid]
        self._analysis_keys = [json.loads(analyses) for _, _, _, analyses in grid]

    def __repr__(self) -> str:
        return f"<Results of {self.title!r}: {len(self.runs):,} of {self.planned:,} runs>"

    @property
    def planned(self) -> int:
        """How many runs the finished study has."""
        return len(self._keys) * len(self.seeds)

    @property
    def complete(self) -> bool:
        """Whether every run has a result and nothing failed."""
        return len(self.runs) == self.planned and self.failures.empty

    @cached_property
    def versions(self) -> dict[str, str]:
        """The versions of Python, noisegrad and its numerical libraries when the study last ran."""
        [(versions,)] = self._store.read("SELECT versions FROM sessions ORDER BY session DESC LIMIT 1")
        return json.loads(versions)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """A row per cell, indexed by its number: a column per axis, `baseline` and `gate_infidelity`."""
        query = "SELECT cell, json_extract(description, '$.gate_infidelity') FROM cells"
        infidelities = dict(self._store.read(query))
        table = self._labels(range(len(self._keys))).set_index("cell")
        table["baseline"] = self._baselines
        table["gate_infidelity"] = np.array([infidelities.get(key) for key in self._keys], dtype=float)
        return table

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row per finished run: `cell`, a column per axis, `seed` and the final metrics.

        `initial_<metric>` is a metric before training. Under `method` or `tolerance`, `<metric>_uncertainty`
        covers the exact value 95% of the time, `simulated_by` names the method, and `evidence` says what the error
        rests on, as in `Estimate`. The numbers of a cell's `variance` analysis are repeated in each of its rows.
        """
        rows = self._run_rows("metrics", "error IS NULL")
        variances = {analysis.cell: analysis.facts for analysis in self.analyses("variance")}
        any_is_sampled = any(facts["evidence"] != "exact" for facts in variances.values())
        runs = [json.loads(text) for _, _, text in rows]
        if self.kind != "function":
            frames.add_evidence(runs)
        for (cell, _, _), metrics in zip(rows, runs):
            for name, value in variances.get(cell, {}).items():
                if not isinstance(value, str):
                    # A classifier keeps its own `shots_needed`.
                    metrics.setdefault(name, value)
            if any_is_sampled and cell in variances:
                metrics["variance_evidence"] = variances[cell]["evidence"]
        if self.kind != "function":
            frames.add_zero_errors(runs)
        labels = self._labels([cell for cell, _, _ in rows])
        labels["seed"] = np.array([seed for _, seed, _ in rows], int)
        return frames.side_by_side(labels, pd.DataFrame(runs))

    @cached_property
    def failures(self) -> pd.DataFrame:
        """A row per failed run or analysis: `cell`, the axes, `seed` (empty for an analysis) and `error`."""
        rows = self._run_rows("error", "error IS NOT NULL")
        errors = dict(self._store.read("SELECT analysis, error FROM analyses WHERE error IS NOT NULL"))
        for cell, keys in enumerate(self._analysis_keys):
            rows += [(cell, None, f"{name}: {errors[key]}") for name, key in keys.items() if key in errors]
        table = self._labels([cell for cell, _, _ in rows])
        table["seed"] = pd.array([seed for _, seed, _ in rows], dtype="Int64")
        table["error"] = [error for _, _, error in rows]
        return table

    def select(self, cell: int | None = None, /, **axes: object) -> list[int]:
        """Find the cells of a selection.

        Args:
            cell: A cell's number.
            **axes: A value on each of some axes.

        Returns:
            The numbers of the cells, in rising order.
        """
        for name, value in axes.items():
            if name not in self.axes:
                raise unknown("axis", name, self.axes)
            if value not in self.axes[name]:
                raise unknown(name, value, map(str, self.axes[name]))
        if cell is not None and not 0 <= cell < len(self._keys):
            raise NoisegradError(f"There is no cell {cell}; they run from 0 to {len(self._keys) - 1}.")
        cells = range(len(self._keys)) if cell is None else [int(cell)]
        return [i for i in cells if all(self._points[i][name] == value for name, value in axes.items())]

    def curve_arrays(self, cell: int | None = None, /, **axes: object) -> dict[str, np.ndarray]:
        """One cell's training curves, as arrays.

        Args:
            cell: The cell's number.
            **axes: Instead, its values on the axes.

        Returns:
            Each curve by name, shaped (finished seeds, steps + 1). Shorter curves end in NaN. Where not every
            step was recorded, the curve `step` says which were.
        """
        by_seed = self._arrays("curves", self._one_cell(cell, axes))
        return frames.stacked(list(by_seed.values()))

    def curves(self, cell: int | None = None, /, **axes: Any) -> pd.DataFrame:
        """The training curves of a selection, as one table. Only the selected cells are loaded.

        Args:
            cell: A cell's number.
            **axes: A value on each of some axes.

        Returns:
            A row per run and step: `cell`, a column per axis, `seed`, `step` and each curve. Step 0 is before
            training. Approximate runs also have the `simulated_by` and `evidence` of each step.
        """
        by_cell = {number: self._arrays("curves", number) for number in self.select(cell, **axes)}
        if self.kind != "function":
            frames.add_zero_errors([run for by_seed in by_cell.values() for run in by_seed.values()])
            if "evidence" in self.runs:
                frames.add_evidence_of_curves(by_cell, self.runs)
        steps = frames.by_step(by_cell)
        return frames.side_by_side(self._labels(steps.pop("cell")), steps)

    def weights(self, cell: int | None = None, /, **axes: object) -> np.ndarray:
        """One cell's trained circuit weights.

        Args:
            cell: The cell's number.
            **axes: Instead, its values on the axes.

        Returns:
            The weights in radians, shaped (finished seeds, *weight shape).
        """
        return self.parameters(cell, **axes).get("weights", np.empty(0))

    def parameters(self, cell: int | None = None, /, **axes: object) -> dict[str, np.ndarray]:
        """All that one cell trained.

        Args:
            cell: The cell's number.
            **axes: Instead, its values on the axes.

        Returns:
            The circuit's `weights` and, if the task has a learned basis or classical layers, their parameters
            as `others`. Each array has a row for each finished seed.
        """
        runs = list(self._arrays("weights", self._one_cell(cell, axes)).values())
        if not runs:
            return {}
        return {name: np.stack([run[name] for run in runs]) for name in runs[0]}

    def unfinished(self, cell: int | None = None, /, **axes: object) -> dict[int, np.ndarray]:
        """The weights of one cell's approximate runs that could not go on or missed their tolerance.

        Those runs count among the `failures`, so running the study again replaces them.

        Args:
            cell: The cell's number.
            **axes: Instead, its values on the axes.

        Returns:
            By seed, all that the run trained as one flat array, which `init` takes.
        """
        query = "SELECT seed, weights FROM runs WHERE cell = ? AND error IS NOT NULL AND weights IS NOT NULL"
        rows = self._store.read(query, self._keys[self._one_cell(cell, axes)])
        return {seed: flat_parameters(packed) for seed, packed in rows}

    def describe(self, cell: int | None = None, /, **axes: Any) -> Description:
        """One cell's circuit, noise and cost, in words and numbers.

        Args:
            cell: The cell's number.
            **axes: Instead, its values on the axes.

        Returns:
            The description. It is empty until a run of the cell has been tried.
        """
        return Description(**self._cell_json("description", cell, axes))

    def cell_settings(self, cell: int | None = None, /, **axes: object) -> dict[str, Any]:
        """One cell's settings, with the defaults filled in.

        Args:
            cell: The cell's number.
            **axes: Instead, its values on the axes.

        Returns:
            The settings by table. One that took no effect, such as `ansatz` beside a function, is None.
        """
        return in_effect(self._cell_json("settings", cell, axes), self.settings, self.axes)

    def analyses(self, name: str) -> list[Analysis]:
        """The finished analyses of one sort.

        Args:
            name: "landscape" or "variance".

        Returns:
            The analyses, in the order of their cells. Each has `cell`, `axes`, `facts` and `arrays`.
        """
        query = "SELECT facts, arrays FROM analyses WHERE analysis = ? AND error IS NULL"
        analyses = []
        for cell, keys in enumerate(self._analysis_keys):
            if name not in keys:
                continue
            for text, arrays in self._store.read(query, keys[name]):
                facts = json.loads(text)
                facts.pop(READS, None)
                facts.setdefault("evidence", _unrecorded_evidence(facts))
                analyses.append(Analysis(cell, self._points[cell], facts, unpack(arrays)))
        return analyses

    def attachment(self, name: str) -> Any:
        """A document saved with the results, such as a device's calibration.

        Args:
            name: Its name, as in `describe(cell).device["calibration"]`.

        Returns:
            The document, as dictionaries, lists and numbers.
        """
        rows = self._store.read("SELECT content FROM attachments WHERE name = ?", name)
        if not rows:
            names = [known for (known,) in self._store.read("SELECT name FROM attachments")]
            raise unknown("attachment", name, names)
        return json.loads(rows[0][0])

    def table(self, metrics: str | Sequence[str] = ()) -> pd.DataFrame:
        """Summarise each cell over its seeds.

        Args:
            metrics: Columns of `runs`. By default, those that the report draws.

        Returns:
            A row per cell: its axes, `seeds`, and each metric's mean between `<metric>_low` and `<metric>_high`.
            That is Student's 95% interval over the seeds, widened by the error of an approximate simulation.
        """
        return report().cell_table(self, metrics)

    def to_latex(self, metrics: str | Sequence[str] = (), digits: int = 3, **options: str) -> str:
        """Write `table` for a paper that loads booktabs.

        Args:
            metrics: Columns of `runs`. By default, those that the report draws.
            digits: How many digits each number gets.
            **options: Passed to pandas' `Styler.to_latex`, such as `caption`.

        Returns:
            The LaTeX source.
        """
        return report().cell_latex(self, metrics, digits, **options)

    def write_csv(self) -> Path:
        """Write `runs` to runs.csv in the study's directory, whole or not at all.

        Returns:
            The path of the file.
        """
        # Every row names its channel and strength, even where they are no axes.
        points = pd.DataFrame(self._points, index=self._axis_table.index)
        labels = points.take(self.runs["cell"].to_numpy()).reset_index(drop=True)
        results = self.runs.drop(columns=["cell", *self.axes])
        table = frames.side_by_side(labels, results).rename(columns=spreadsheet_text)
        for name in table.select_dtypes(exclude=["number", "bool"]):
            table[name] = table[name].map(spreadsheet_text)
        return write_file(self.directory / "runs.csv", table.to_csv(index=False))

    def _table(self) -> pd.DataFrame:
        return self.table() if len(self.runs) else self.cells

    def _labels(self, cells: object) -> pd.DataFrame:
        """The numbers of some cells beside the values of their axes."""
        return self._axis_table.take(np.asarray(cells, dtype=int)).reset_index(names="cell")

    @cached_property
    def _axis_table(self) -> pd.DataFrame:
        return pd.DataFrame(self._points, columns=list(self.axes), index=range(len(self._points)))

    def _run_rows(self, column: str, condition: str) -> list[tuple[Any, ...]]:
        """The cell's number, the seed and one column, for each run of this study that meets a condition."""
        query = f"SELECT position, seed, {column} FROM grid JOIN runs USING (cell) WHERE {condition}"
        seeds = set(self.seeds)
        return [row for row in self._store.read(f"{query} ORDER BY position, seed") if row[1] in seeds]

    def _arrays(self, column: str, cell: int) -> dict[int, dict[str, np.ndarray]]:
        """The curves or the weights of a cell's finished runs, by seed."""
        query = f"SELECT seed, {column} FROM runs WHERE cell = ? AND error IS NULL ORDER BY seed"
        rows = self._store.read(query, self._keys[cell])
        seeds = set(self.seeds)
        return {seed: unpack(packed) for seed, packed in rows if seed in seeds}

    def _cell_json(self, column: str, cell: int | None, axes: dict[str, Any]) -> dict[str, Any]:
        key = self._keys[self._one_cell(cell, axes)]
        [(text,)] = self._store.read(f"SELECT {column} FROM cells WHERE cell = ?", key)
        return json.loads(text or "{}")

    def _one_cell(self, cell: int | None, axes: dict[str, object]) -> int:
        cells = self.select(cell, **axes)
        if len(cells) != 1:
            raise NoisegradError(
                f"That selects {len(cells)} cells, and one is needed. Give a value for each of: "
                f"{', '.join(self.axes)}."
            )
        return cells[0]


def _unrecorded_evidence(facts: Mapping[str, Any]) -> str:
    """That of a landscape or a variance from an earlier release, which checked no error of a simulation."""
    if (
        facts.get("uncertainty")
        or facts.get("metric_uncertainty")
        or "the simulation (" in facts.get("note", "")
    ):
        return "heuristic"
    return "statistical" if facts.get("method") == "sampled" else "exact"


def _metrics(stored: Mapping[str, dict[str, Any]], kind: str) -> dict[str, Metric]:
    """What an earlier release did not store about a built-in metric comes from today's definition."""
    if not stored:
        return {} if kind == "function" else METRICS
    metrics = {}
    for name, fields in stored.items():
        if name in METRICS and kind != "custom":
            metrics[name] = dataclasses.replace(METRICS[name], **fields)
        else:
            metrics[name] = Metric(**fields)
    return metrics
