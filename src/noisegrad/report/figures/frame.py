"""What heat maps and line figures share: a chart's levels, the settings it holds fixed, and its value range."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from noisegrad.learn import COST, Metric
from noisegrad.report.cells import SIMULATION_SETTINGS, Point, thin
from noisegrad.report.page import Picture
from noisegrad.report.sweep import Sweep
from noisegrad.report.words import capital, describe, label, listing, short_and_distinct, slug
from noisegrad.study import Chart

#: The `shots_needed` of a cell with no signal left.
UNBOUNDED = 1e30
#: Values are drawn up to this size, so that a diverged run leaves room for a panel's margins.
LARGEST_DRAWN = 1e300
# Positive values that differ by more than this factor get a logarithmic scale.
_LOGARITHMIC_RATIO = 1e3
_ROUNDING = 1e-9


class Frame:
    """A chart laid over a sweep. Axes and metrics that the study lacks are left out.

    Attributes:
        where: The levels that the chart keeps.
        held: A value for each axis that has no place in the chart.
        drawn_cells: The cells that the figure has asked for so far.
    """

    def __init__(self, sweep: Sweep, chart: Chart) -> None:
        self.sweep = sweep
        self.chart = chart
        self.where = {axis: levels for axis, levels in chart.where.items() if axis in sweep.levels}
        placed = [chart.x, chart.colour, *chart.rows, *chart.columns]
        self.held = sweep.hold([axis for axis in sweep.axes if axis not in placed], self.where)
        self.drawn_cells: set[int] = set()
        self._thinned: list[str] = []

    def points(self, axes: Sequence[str], most: int) -> list[Point]:
        """Each combination of some axes' levels that the study has, thinned evenly to `most`."""
        sweep = self.sweep
        axes = [axis for axis in axes if axis in sweep.axes]
        # Variants leave most combinations empty. The noise is not checked, since the baseline stands beside all.
        selection = self.where | {axis: [value] for axis, value in self.held.items()}
        cells = sweep.select(
            {axis: levels for axis, levels in selection.items() if axis not in sweep.noise_free}
        )
        checked_axes = [axis for axis in axes if axis not in sweep.noise_free]
        present = set(map(tuple, sweep.cells.loc[cells, checked_axes].to_numpy()))

        combinations = itertools.product(*map(self._kept_levels, axes))
        points = [dict(zip(axes, levels)) for levels in combinations]
        points = [point for point in points if tuple(point[axis] for axis in checked_axes) in present]
        if len(points) > most:
            self._thinned.append(f"{most} of the {len(points):,} values of {listing(map(label, axes))}")
        return thin(points, most)

    def _kept_levels(self, axis: str) -> list[object]:
        levels = self.sweep.levels[axis]
        return [level for level in levels if level in self.where[axis]] if axis in self.where else levels

    def cell(self, *parts: Point) -> int | None:
        """The cell to draw where some partial points meet, such as a row and a column."""
        point = dict(self.held)
        for part in parts:
            point |= part
        cell = self.sweep.find(point)
        if cell is not None:
            self.drawn_cells.add(cell)
        return cell

    def headings(self, points: list[Point], width: int, bare: bool = False, lines: int = 1) -> list[str]:
        """Titles for panels or a legend's entries, of `width` letters on each line.

        They lack the names of the axes if they are `bare`, or if those leave no room.
        """
        phrases = [self.sweep.phrase(point) for point in points]
        if not bare and all(len(phrase) <= width for phrase in phrases):
            return phrases
        values = [
            "no noise" if self.sweep.is_baseline(point) else ", ".join(map(label, point.values()))
            for point in points
        ]
        return short_and_distinct(values, width * lines)

    def picture(self, title: str, caption: str, figure: Figure) -> Picture:
        """The finished figure with its title and caption, which say what it leaves out."""
        chart = self.chart
        held = self.sweep.phrase(self._relevant(self.held))
        title = capital(f"{title}: {held}" if held else title)
        if self._thinned:
            caption += f" It shows {listing(self._thinned)}; runs.csv has them all."
        return Picture(
            name=slug(chart.name or slug(chart.kind, *chart.metrics, chart.x)),
            title=chart.title or title,
            caption=f"{chart.caption} {caption}".strip(),
            figure=figure,
            folded=chart.folded,
            fixed=self._fixed_settings(),
        )

    def _fixed_settings(self) -> str:
        """The settings that all the drawn cells share, in words."""
        sweep = self.sweep
        held = {axis: levels[0] for axis, levels in self.where.items() if len(levels) == 1} | self.held
        fixed = self._relevant(sweep.shared_settings(sorted(self.drawn_cells)) | held)
        if sweep.is_baseline(held):
            fixed = {
                name: value for name, value in fixed.items() if name not in ("strength", *sweep.noise_free)
            }
            fixed["channel"] = "none"
        return describe(fixed)

    def _relevant(self, settings: Point) -> Point:
        """The settings that take effect in the drawn cells, and bear on what is drawn of them."""
        sweep = self.sweep
        is_simulated = any(map(sweep.is_simulated, self.chart.metrics or sweep.shown))
        relevant = {}
        for name, value in settings.items():
            if name in SIMULATION_SETTINGS and not is_simulated:
                continue
            if self.chart.kind == "curves" and name.startswith("test_"):
                continue  # test noise leaves training as it is
            if name in sweep.axes and name not in sweep.noise_free and sweep.is_idle(name, self.drawn_cells):
                continue
            relevant[name] = value
        return relevant


class Scale(NamedTuple):
    """The range that an axis or a colour map covers, and whether it is logarithmic."""

    low: float
    high: float
    log: bool


def value_range(metric: Metric, values: ArrayLike, log: bool | None) -> Scale:
    """The scale to draw a metric on. With `log=None`, the values decide whether it is logarithmic.

    Probabilities get a round range up to 1, so that panels and studies compare by eye.
    """
    values = np.asarray(values, dtype=float)
    is_drawn = np.abs(values) < UNBOUNDED if metric.skewed else np.isfinite(values)
    values = values[is_drawn].clip(-LARGEST_DRAWN, LARGEST_DRAWN)
    low = float(values.min()) if values.size else 0.0
    high = float(values.max()) if values.size else 1.0
    least_positive = float(values[values > 0].min(initial=high if high > 0 else np.inf))

    may_be_probability = (metric.low, metric.high) == (0, 1) or metric.quantity == COST.quantity
    is_probability = may_be_probability and low > -_ROUNDING and high < 1 + _ROUNDING
    if log is None:
        log = not is_probability and low >= 0 and high > _LOGARITHMIC_RATIO * least_positive
    if log and high > 0:
        return Scale(least_positive, high, log=True)
    if is_probability and metric.split:
        # A score on data is seldom under chance, so its axis starts at the quarter below its lowest value.
        return Scale(min(float(np.floor(4 * low)) / 4, 0.5), 1.0, log=False)
    if is_probability:
        return Scale(0.0, 1.0, log=False)
    if metric.high:
        return Scale(min(low, 0.0), max(high, float(metric.high)), log=False)
    return Scale(low, high, log=False)
