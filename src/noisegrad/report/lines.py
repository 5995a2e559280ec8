"""Line figures: metrics during training, and final metrics against an axis."""

import math
import textwrap
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from . import canvas
from .frame import Frame, value_range
from .page import Picture
from .references import reference_lines
from .spec import Chart
from .sweep import Point, Sweep
from .words import capital, label, short, together

_DOTTED = {"linestyle": (0, (1, 1.6)), "linewidth": 1.1}


@dataclass
class _Line:
    name: str
    metric: str
    point: Point
    look: dict[str, Any]
    spread: pd.DataFrame = field(default_factory=pd.DataFrame)


@dataclass
class _Panel:
    row: int
    column: int
    title: str
    point: Point
    metrics: list[str]
    lines: list[_Line] = field(default_factory=list)


def draw(sweep: Sweep, chart: Chart) -> Picture | None:
    """The figure of a "trend" or "curves" chart, or None if the study has nothing for it."""
    return _Lines(sweep, chart).picture()


class _Lines:
    def __init__(self, sweep: Sweep, chart: Chart) -> None:
        self.sweep, self.chart, self.frame = sweep, chart, Frame(sweep, chart)
        self.trend = chart.kind == "trend"
        self.metrics = [m for m in chart.metrics or sweep.shown if sweep.has(m) or not self.trend]
        self.colours = self.frame.points([chart.colour], 8)
        self.xs = self.frame.points([chart.x], 60 if self._numeric() else 12) if self.trend else []
        self.legend: dict[str, dict[str, Any]] = {}
        self.panels = self._panels() if self.metrics else []
        for panel in self.panels:
            panel.lines = [line for line in self._lines(panel) if len(line.spread)]
        self.panels = [panel for panel in self.panels if panel.lines]

    def _numeric(self) -> bool:
        return self.chart.x in self.sweep.axes and self.sweep.numeric(self.chart.x)

    def _panels(self) -> list[_Panel]:
        frame, chart = self.frame, self.chart
        alike = len({metric.rpartition("_")[2] for metric in self.metrics}) == 1
        groups = [self.metrics] if alike and len(self.colours) == 1 else [[m] for m in self.metrics]
        rows = frame.points(chart.rows, 5)
        self.wrapped = len(rows) == len(groups) == 1
        columns = frame.points(chart.columns, 16 if self.wrapped else 6)
        self.side_by_side = len(rows) == len(columns) == 1
        if self.side_by_side:
            return [_Panel(0, j, "", rows[0] | columns[0], group) for j, group in enumerate(groups)]
        if self.wrapped and len(columns) > 6 and not self.trend:
            columns = [column for column in columns if not self.sweep.is_quiet(column)]
        across = math.ceil(len(columns) / math.ceil(len(columns) / 5)) if self.wrapped else len(columns)
        width = int(6 / max(across, 1) / canvas.LETTER)
        panels = []
        for i, (row, group) in enumerate((row, group) for row in rows for group in groups):
            for j, column in enumerate(columns):
                title = (
                    "" if group is not groups[0] or (i and not row) else frame.heading(row | column, width)
                )
                if row and column and title:
                    title = ", ".join(frame.heading(part, max(width - 11, 10)) for part in (column, row))
                    title = (
                        title if len(title) <= width + 2 else ", ".join(map(short, (column | row).values()))
                    )
                panels.append(_Panel(i + j // across, j % across, title, row | column, group))
        return panels

    def _lines(self, panel: _Panel) -> list[_Line]:
        sweep, lines = self.sweep, []
        if len(self.colours) == 1:
            for metric, colour, marker in zip(panel.metrics[::-1], canvas.OKABE_ITO, canvas.MARKERS):
                name = label(metric) if len(panel.metrics) > 1 or panel.point else ""
                lines.insert(0, _Line(name, metric, self.colours[0], {"color": colour, "marker": marker}))
            if sweep.carrier in panel.point and not self.trend and not sweep.is_quiet(panel.point):
                name, look = f"{label(panel.metrics[-1])}, no noise", {"color": canvas.INK, "linewidth": 0.8}
                lines.insert(0, _Line(name, panel.metrics[-1], sweep.quiet, look))
        else:
            noisy = [point for point in self.colours if not sweep.is_quiet(point)]
            palette = canvas.colours(len(noisy), sweep.numeric(self.chart.colour))
            for point, marker in zip(self.colours, canvas.MARKERS):
                look = {
                    "color": palette[noisy.index(point)] if point in noisy else canvas.INK,
                    "marker": marker,
                }
                lines.append(_Line(self.frame.heading(point), panel.metrics[0], point, look))
        for line in lines:
            line.spread = (self._finals if self.trend else self._curve)(line.metric, panel.point | line.point)
        return lines

    def _curve(self, metric: str, point: Point) -> pd.DataFrame:
        cell = self.frame.cell(point)
        curves = {} if cell is None else self.sweep.curves(cell)
        if metric not in curves or (self.chart.x and self.chart.x not in curves):
            return pd.DataFrame()
        if not self.chart.x:
            return curves[metric]
        spent = curves[self.chart.x]["centre"].reindex(curves[metric].index)
        return curves[metric].set_axis(pd.Index(spent))[spent.to_numpy() > 0]

    def _finals(self, metric: str, point: Point) -> pd.DataFrame:
        cells = [self.frame.cell(point, x) for x in self.xs]
        spread = self.sweep.spread(metric).reindex(cells).assign(cell=cells)
        if self.sweep.has(f"initial_{metric}") and self.sweep.trained:
            spread["initial"] = self.sweep.centre(f"initial_{metric}").reindex(cells).to_numpy()
        at = [x[self.chart.x] for x in self.xs] if self._numeric() else range(len(cells))
        return spread.set_axis(pd.Index(at))[np.isfinite(spread["centre"].to_numpy())]

    def _x_scale(self) -> tuple[float, float, bool, list[float]]:
        at = sorted({float(x) for panel in self.panels for line in panel.lines for x in line.spread.index})
        if self.trend and not self._numeric():
            return -0.4, len(self.xs) - 0.6, False, list(range(len(self.xs)))
        log = at[0] > 0 and at[-1] >= 30 * at[0] and bool(self.chart.x)
        if log and self.trend and at[-1] < 1e3 * at[0] and not self.chart.x.endswith(("rate", "shots")):
            # An exponential decay is a straight line only against a linear axis.
            log = not any(self.range[metric][2] for metric in self.metrics)
        gaps = np.diff(np.log(at) if log else at)
        even = self.trend and len(at) <= 5 and (gaps >= gaps.sum() / 7).all() and at[-1] < 1e4
        return at[0], at[-1], log, at if even else []

    def picture(self) -> Picture | None:
        if not self.panels:
            return None
        references = [self._references(panel) for panel in self.panels]
        self.range = {}
        for group in {tuple(panel.metrics) for panel in self.panels}:
            values = [
                part
                for panel, marks in zip(self.panels, references)
                if tuple(panel.metrics) == group
                for part in (
                    *(
                        line.spread.drop(columns="cell", errors="ignore").to_numpy().ravel()
                        for line in panel.lines
                    ),
                    *(mark.to_numpy() for mark in marks.values()),
                )
            ]
            self.range |= dict.fromkeys(group, value_range(group[0], np.concatenate(values), self.chart.log))
        self.range = dict.fromkeys(self.metrics, (0.0, 1.0, False)) | self.range
        return self._drawn(references)

    def _references(self, panel: _Panel) -> dict[str, pd.Series]:
        cells = [
            line.spread["cell"]
            if self.trend
            else pd.Series(self.frame.cell(panel.point, line.point), line.spread.index[[0, -1]])
            for line in panel.lines
        ]
        return reference_lines(self.sweep, panel.metrics[-1], cells)

    def _drawn(self, references: list[dict[str, pd.Series]]) -> Picture:
        lines = [line for panel in self.panels for line in panel.lines]
        marked = (
            self.trend or not self.sweep.numeric(self.chart.colour) if len(self.colours) > 1 else self.trend
        )
        for line in lines:
            line.look["marker"] = line.look.get("marker") if marked else None
        looks = {line.name: line.look for line in lines if line.name}
        untrained = any("initial" in line.spread for line in lines)
        looks |= {"untrained": {"color": canvas.GREY, **_DOTTED}} if untrained else {}
        for name in dict.fromkeys(name for marks in references for name in marks):
            looks[name] = canvas.reference_look(name)
        rows, columns = (1 + max(getattr(panel, side) for panel in self.panels) for side in ("row", "column"))
        legend = [canvas.key(name, **look) for name, look in looks.items()]
        names = [] if self._numeric() else [self._tick(x) for x in self.xs]
        slanted = sum(map(len, names)) * canvas.LETTER > 0.8 * min(4.4, 6 / columns)
        below = 0.6 * canvas.LETTER * max(map(len, names)) if slanted else 0
        titled = [any(panel.title for panel in self.panels if panel.row == row) for row in range(rows)]
        grid = canvas.Grid(titled, columns, legend, shared=not self.side_by_side, below=below)
        x_scale = self._x_scale()
        for panel, marks in zip(self.panels, references):
            axes = grid.add(panel.row, panel.column, panel.title)
            canvas.scale(axes, "x", *x_scale)
            canvas.scale(axes, "y", *self.range[panel.metrics[0]])
            for number, line in enumerate(panel.lines):
                self._plot(axes, line, (number + 0.5) / len(panel.lines) - 0.5)
            for name, mark in marks.items():
                at = mark.index if len(mark) > 1 else axes.get_xlim()
                axes.plot(at, np.resize(mark.to_numpy(), len(at)), **looks[name])
            if names:
                axes.set_xticklabels(names, **(canvas.SLANT if slanted else {}))
            self._label(axes, panel, grid)
        return self.frame.picture(*self._words(untrained), grid.figure)

    def _tick(self, x: Point) -> str:
        return "no noise" if self.sweep.is_quiet(x) else short(next(iter(x.values()), ""), 22)

    def _plot(self, axes: Axes, line: _Line, shift: float) -> None:
        spread, colour = line.spread, line.look["color"]
        at = spread.index.to_numpy(dtype=float)
        if self.trend and (len(spread) == 1 or not self._numeric()):
            at = at + (0 if self._numeric() else 0.6 * shift)
            axes.vlines(at, spread["low"], spread["high"], color=colour, linewidth=1.2)
            axes.plot(at, spread["centre"].to_numpy(), linestyle="none", markersize=4.5, **line.look)
            if "initial" in spread:
                ticks = at[:, None] + [-0.07, 0.07, np.nan]
                axes.plot(ticks.ravel(), spread["initial"].to_numpy().repeat(3), color=colour, **_DOTTED)
            return
        low, high = spread["low"].to_numpy(), spread["high"].to_numpy()
        axes.fill(np.r_[at, at[::-1]], np.r_[low, high[::-1]], color=colour, alpha=0.16, linewidth=0)
        axes.plot(
            at,
            spread["centre"].to_numpy(),
            markevery=max(1, len(at) // (12 if self.trend else 5)),
            **line.look,
        )
        if "initial" in spread:
            axes.plot(at, spread["initial"].to_numpy(), color=colour, **_DOTTED)

    def _label(self, axes: Axes, panel: _Panel, grid: canvas.Grid) -> None:
        if any(other.column == panel.column and other.row > panel.row for other in self.panels):
            axes.tick_params(labelbottom=False)
        else:
            axes.set_xlabel(capital(short(self.chart.x or ("" if self.trend else "step"))))
        if not self.side_by_side and any(o.row == panel.row and o.column < panel.column for o in self.panels):
            axes.tick_params(labelleft=False)
        else:
            name = panel.metrics[0] if len(panel.metrics) == 1 else panel.metrics[0].rpartition("_")[2]
            width = max(10, int(grid.panel[1] / canvas.LETTER))
            axes.set_ylabel(
                "\n".join(textwrap.wrap(capital(short(name, 2 * width)), width, break_long_words=False)[:2])
            )

    def _words(self, untrained: bool) -> tuple[str, str]:
        metrics, x = together(self.metrics), label(self.chart.x)
        if self.trend:
            title = self.sweep.final(self.metrics) + (f" against {x}" if x else "")
        else:
            title = f"{metrics} " + (f"against {x}" if x else "during training")
        seeds, caption = len(self.sweep.results.seeds), ""
        if seeds > 1:
            spread = "bars" if self.trend and not self._numeric() else "bands"
            caption = (
                f"{capital(self.sweep.statistic)} of {seeds:,} seeds; {spread} hold the middle half of them."
            )
        if untrained:
            caption += " Dotted: the same runs before training."
        if not self.trend and not x and self.sweep.results.kind != "function":
            caption += " Step 0 is untrained."
        return title, caption
