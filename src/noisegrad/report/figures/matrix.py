"""A panel of unit squares with grouped labels and a colour bar, for heat maps and the like.

Lengths are in inches. Inside the panel, the square in row i and column j runs from (j, i) to (j + 1, i + 1).
"""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from noisegrad.report.cells import Point
from noisegrad.report.figures import canvas
from noisegrad.report.sweep import Sweep
from noisegrad.report.words import capital, label, short, short_and_distinct

#: Past this point of a colour map, from its dark end, black text is easier to read than white.
BRIGHT = 0.55
_COLOUR_BAR_MARGIN = 0.85
_WIDEST_COLUMN = 0.95
_LOWEST_PANEL = 1.1


class Side(NamedTuple):
    """The labels of the rows or of the columns: each one's group, each one's name, and a title for them all."""

    groups: list[str]
    names: list[str]
    title: str


def side_labels(sweep: Sweep, points: Sequence[Point]) -> Side:
    """Label rows or columns by their last axis, and group them by the others."""
    groups = []
    names = []
    for point in points:
        values = ["no noise" if item == ("channel", "none") else item[1] for item in point.items()]
        group = ", ".join(map(label, values[:-1]))
        name = label(values[-1]) if values else ""
        if sweep.is_baseline(point) and all(axis in sweep.noise_free for axis in point):
            group = "no noise" if len(values) > 1 else ""
            if not sweep.numeric(list(point)[-1]):
                name = "no noise"
        groups.append(group)
        names.append(name)
    title = capital(short(", ".join(map(label, points[-1])), 60))
    return Side(short_and_distinct(groups, 36), short_and_distinct(names, 24), title)


class Matrix:
    """One panel of squares.

    Args:
        rows: The labels of the rows.
        columns: The labels of the columns.
        height: That of a row or, with `square`, what a row has beyond the width of a column.
        square: Whether each row should have room for a square picture.
        axes: Where to draw. By default the panel gets a figure of its own.

    Attributes:
        square: The width of a column, as a share of the height of a row.
    """

    def __init__(
        self, rows: Side, columns: Side, height: float, square: bool = False, axes: Axes | None = None
    ) -> None:
        num_rows = len(rows.names)
        num_columns = len(columns.names)
        row_groups = [textwrap.fill(group, 12, break_long_words=False) for group in rows.groups]
        names_width = canvas.LETTER * max(map(len, rows.names)) + 0.1
        left_margin = 0.3 + names_width + _groups_width(row_groups)
        if axes is None:
            free_width = canvas.WIDTH - left_margin - _COLOUR_BAR_MARGIN
            column_width = min(free_width / num_columns, _WIDEST_COLUMN)
            row_height = height + column_width if square else height
            panel_height = max(row_height * num_rows, _LOWEST_PANEL)
        else:
            given_width, panel_height = canvas.inches(axes)
            column_width = given_width / num_columns
        panel_width = column_width * num_columns
        ticks = _column_ticks(columns.names, column_width)
        bottom_margin = 0.45 + ticks.extra_height

        if axes is None:
            top_margin = 0.4 if any(columns.groups) else 0.15
            size = (left_margin + panel_width + _COLOUR_BAR_MARGIN, bottom_margin + panel_height + top_margin)
            axes = canvas.place(Figure(size), left_margin, bottom_margin, panel_width, panel_height)
        self.axes = axes
        self.figure = canvas.figure_of(axes)
        self.square = column_width * num_rows / panel_height
        self._colour_bar = axes.inset_axes((1 + 0.12 / panel_width, 0, 0.1 / panel_width, 1))
        self._panel_height = panel_height
        self._column_width = column_width
        self._font_size = min(7.5, column_width * 20)

        axes.set(xlim=(0, num_columns), ylim=(num_rows, 0), frame_on=False)
        axes.grid(False)
        axes.tick_params(length=0, pad=3)
        axes.set_xticks(np.arange(num_columns) + 0.5, ticks.labels, **ticks.font)
        axes.set_yticks(np.arange(num_rows) + 0.5, rows.names)
        axes.set(xlabel=columns.title, ylabel=short(rows.title, int(panel_height / canvas.LETTER) + 4))
        axes.xaxis.set_label_coords(0.5, (0.22 - bottom_margin) / panel_height)
        axes.yaxis.set_label_coords((0.2 - left_margin) / panel_width, 0.5)
        self._label_row_groups(row_groups, names_width)
        self._label_column_groups(columns.groups, num_rows)

    def _label_row_groups(self, groups: list[str], names_width: float) -> None:
        """Name each group left of its rows, behind a line that joins them."""
        text_x = -(names_width + 0.08) / self._column_width
        line_x = -(names_width + 0.02) / self._column_width
        for name, start, end in _spans(groups):
            self.axes.text(text_x, (start + end) / 2, name, ha="right", va="center")
            line_y = [start + 0.15, end - 0.15]
            self.axes.plot([line_x, line_x], line_y, color=canvas.GREY, linewidth=0.6, clip_on=False)
            self.axes.axhline(start, color="white", linewidth=2.5)

    def _label_column_groups(self, groups: list[str], num_rows: int) -> None:
        text_y = -0.05 * num_rows / self._panel_height
        for name, start, end in _spans(groups):
            letters = max(5, int((end - start) * self._column_width / canvas.LETTER))
            text = textwrap.fill(name, letters, max_lines=2, placeholder="…")
            self.axes.text((start + end) / 2, text_y, text, ha="center", va="bottom")
            self.axes.axvline(start, color="white", linewidth=2.5)

    def explain(self, colours: ScalarMappable, name: str) -> None:
        """Draw the colour bar, with the name of the quantity."""
        canvas.colour_bar(self._colour_bar, colours, canvas.fitted(name, self._panel_height))

    def write(self, row: float, column: int, text: str, bright: bool, **font: Any) -> None:
        """Write in a square, in a colour that stands out from a `bright` or a dark ground."""
        colour = canvas.INK if bright else "white"
        font = {"color": colour, "size": self._font_size, "va": "center_baseline", **font}
        self.axes.text(column + 0.5, row + 0.5, text, ha="center", **font)


class _Ticks(NamedTuple):
    labels: list[str]
    font: dict[str, Any]
    extra_height: float


def _column_ticks(names: list[str], column_width: float) -> _Ticks:
    """The names of the columns on one line or two if they fit, and otherwise slanted."""
    letters = int(column_width / (0.9 * canvas.LETTER))
    wrapped = [textwrap.wrap(name, max(letters, 1), break_long_words=False) for name in names]
    most_lines = max(map(len, wrapped))
    longest_line = max((len(line) for lines in wrapped for line in lines), default=0)
    if most_lines > 2 or longest_line > letters:
        return _Ticks(names, canvas.SLANT, canvas.slanted_height(names))
    return _Ticks(["\n".join(lines) for lines in wrapped], {}, 0.1 if most_lines > 1 else 0.0)


def _groups_width(groups: list[str]) -> float:
    letters = max((len(line) for group in groups for line in group.splitlines()), default=0)
    return canvas.LETTER * letters + 0.12 if letters else 0.0


def _spans(groups: list[str]) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of each stretch of neighbours in one group."""
    start = 0
    for name, members in itertools.groupby(groups):
        end = start + len(list(members))
        if name:
            yield name, start, end
        start = end
