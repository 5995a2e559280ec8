"""Line figures: metrics during training, and final metrics against an axis."""

import dataclasses
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon

from noisegrad.errors import NoisegradError
from noisegrad.report.cells import thin
from noisegrad.report.figures import canvas
from noisegrad.report.figures.frame import Scale, value_range
from noisegrad.report.figures.panels import Layout, Line, Panel
from noisegrad.report.page import Picture
from noisegrad.report.sweep import Sweep
from noisegrad.report.words import capital, label, short, together
from noisegrad.study import Chart

# How untrained values are drawn: as a line, or as dots where x has names.
_DOTTED: dict[str, Any] = {"linestyle": (0, (1, 1.6)), "linewidth": 1.1}
_HOLLOW: dict[str, Any] = {
    "linestyle": "none",
    "markerfacecolor": "none",
    "markeredgewidth": 0.6,
    "markersize": 4,
}
# An x axis whose ends differ by this factor is logarithmic.
_LOGARITHMIC_RATIO = 30
# An untrained R² can lie far below zero, and would squeeze the rest of its curve.
_LOWEST_SCORE_SHOWN = -0.5
# More markers or error bars than this would hide their line.
_MOST_MARKS = 12
# The dots at one named level are spread over this share of the distance to the next.
_DOT_SPREAD = 0.6


def draw(sweep: Sweep, chart: Chart, axes: Axes | None = None) -> Picture | None:
    """The figure of a "trend" or "curves" chart, or None if the study has nothing for it.

    A chart of one panel can go on `axes` that the caller gives.
    """
    layout = Layout(sweep, chart)
    panels = layout.panels
    if not panels:
        return None
    if axes is not None and len(panels) > 1:
        raise NoisegradError(
            "One pair of axes holds one quantity. Choose one metric, and draw the next beside it."
        )

    y_scales = {metrics: _y_scale(layout, metrics) for metrics in {panel.metrics for panel in panels}}
    x_scale, x_ticks = _x_scale(layout, log_y=any(scale.log for scale in y_scales.values()))
    x_names = layout.headings(layout.xs, 24, bare=True) if layout.named_x else []
    num_columns = 1 + max(panel.column for panel in panels)
    is_slanted = _names_overlap(x_names, num_columns)
    legend = _legend(layout)
    if axes is None:
        below = canvas.slanted_height(x_names) if is_slanted else 0
        grid = canvas.PanelGrid(_title_lines(panels), num_columns, legend, layout.shares_y, below)
        targets = [grid.add(panel.row, panel.column, panel.title) for panel in panels]
    else:
        targets = [axes]
        if legend:
            # Its background keeps curves that pass behind it from striking out the words.
            axes.legend(handles=legend, fontsize="small", edgecolor="none")

    hides_zeros = False
    for panel, target in zip(panels, targets):
        y_scale = y_scales[panel.metrics]
        canvas.scale(target, "x", *x_scale, ticks=x_ticks)
        canvas.scale(target, "y", *y_scale)
        if x_names:
            target.set_xticklabels(x_names, **(canvas.SLANT if is_slanted else {}))
        _draw_panel(target, panel, layout.named_x)
        _label_axes(target, panel, layout)
        if y_scale.log and any((line.spread["centre"] <= 0).any() for line in panel.lines):
            hides_zeros = True
    return layout.picture(_title(layout), _caption(layout, hides_zeros), canvas.figure_of(targets[0]))


# Scales and room


def _names_overlap(names: list[str], num_columns: int) -> bool:
    needed = len(names) * max(map(len, names), default=0) * canvas.LETTER
    panel_width = min(canvas.WIDEST_PANEL, 6 / num_columns)
    # Most names are shorter than the longest, which leaves some slack.
    return needed > 1.2 * panel_width


def _title_lines(panels: list[Panel]) -> list[int]:
    """For each row of panels, the number of lines in its longest title."""
    lines = [0] * (panels[-1].row + 1)
    for panel in panels:
        lines[panel.row] = max(lines[panel.row], len(panel.title.splitlines()))
    return lines


def _y_scale(layout: Layout, metrics: tuple[str, ...]) -> Scale:
    """One scale for all the panels that show these metrics."""
    panels = [panel for panel in layout.panels if panel.metrics == metrics]
    # The lower end of an error may be near zero, and would stretch a logarithmic scale.
    spreads = [line.spread.drop(columns="least", errors="ignore") for panel in panels for line in panel.lines]
    references = [np.ravel(reference) for panel in panels for reference in panel.references.values()]
    values = np.concatenate([*map(np.ravel, spreads), *references])
    metric = layout.sweep.metric(metrics[0])
    if not layout.is_trend and metric.split and metric.high == 1:
        final_values = np.concatenate([[spread["centre"].iloc[-1] for spread in spreads], *references])
        values = values.clip(min(_LOWEST_SCORE_SHOWN, final_values.min()))
    return value_range(metric, values, layout.chart.log)


def _x_scale(layout: Layout, log_y: bool) -> tuple[Scale, list[float]]:
    """The scale of the x axis, and its ticks if the levels themselves can be those."""
    if layout.named_x:
        return Scale(-0.4, len(layout.xs) - 0.6, log=False), list(range(len(layout.xs)))
    xs = np.unique(np.concatenate([line.spread.index for line in layout.lines])).astype(float)
    # An exponential decay with width or depth is a straight line only against a linear axis.
    may_be_decay = log_y and layout.chart.x in ("qubits", "layers")
    is_wide = xs[0] > 0 and xs[-1] >= _LOGARITHMIC_RATIO * xs[0]
    log = bool(layout.chart.x and is_wide and not may_be_decay)
    gaps = np.diff(np.log(xs) if log else xs)
    labels_fit = len(xs) <= 5 and (gaps >= gaps.sum() / 7).all() and xs[-1] < 1e5
    ticks = xs.tolist() if layout.is_trend and labels_fit else []
    return Scale(xs[0], xs[-1], log), ticks


# Drawing


def _draw_panel(axes: Axes, panel: Panel, named_x: bool) -> None:
    for position, line in enumerate(panel.lines):
        shift = _DOT_SPREAD * ((position + 0.5) / len(panel.lines) - 0.5) if named_x else 0.0
        if "most" in line.spread:
            _draw_error_bars(axes, line, shift)
        if axes.get_yscale() == "log":
            line = dataclasses.replace(line, spread=line.spread.where(line.spread > 0))
        if named_x or len(line.spread) == 1:
            _draw_dots(axes, line, shift)
        else:
            _draw_band(axes, line)
    for name, reference in panel.references.items():
        if reference.nunique() == 1:
            axes.axhline(reference.iloc[0], **canvas.reference_look(name))
        else:
            axes.plot(reference.index, reference.to_numpy(), **canvas.reference_look(name))


def _draw_error_bars(axes: Axes, line: Line, shift: float) -> None:
    """The simulation's error. A bar without a cap goes on past the panel's edge."""
    spread = line.spread[line.spread["least"] < line.spread["most"]]
    spread = spread.iloc[thin(list(range(len(spread))), _MOST_MARKS)]
    xs = spread.index.to_numpy(float) + shift
    ends = spread[["least", "most"]].to_numpy()
    bottom, top = axes.get_ylim()
    colour = line.look["color"]
    axes.vlines(xs, *ends.clip(bottom, top).T, color=colour, linewidth=0.6)
    caps = np.where((bottom <= ends) & (ends <= top), ends, np.nan)
    axes.plot(xs, caps, color=colour, linestyle="none", marker="_", markersize=4, markeredgewidth=0.6)


def _draw_dots(axes: Axes, line: Line, shift: float) -> None:
    """Each centre as a dot, on a bar that spans the middle half of the seeds."""
    spread = line.spread
    xs = spread.index.to_numpy(dtype=float) + shift
    axes.vlines(xs, spread["low"], spread["high"], color=line.look["color"], linewidth=1.2)
    look: dict[str, Any] = line.look | {"marker": line.look.get("marker") or "o"}
    axes.plot(xs, spread["centre"].to_numpy(), linestyle="none", markersize=4.5, **look)
    if "initial" in spread:
        axes.plot(xs, spread["initial"].to_numpy(), **look, **_HOLLOW)


def _draw_band(axes: Axes, line: Line) -> None:
    """The centres as a line, in a band that spans the middle half of the seeds."""
    spread = line.spread
    xs = spread.index.to_numpy(dtype=float)
    low = spread["low"].to_numpy()
    high = spread["high"].to_numpy()
    colour = line.look["color"]
    # Artists that are added directly skip the autoscaling that `plot` and `fill` pay for.
    if (low < high).any():
        outline = np.vstack([np.column_stack([xs, low]), np.column_stack([xs, high])[::-1]])
        outline = outline[np.isfinite(outline[:, 1])]
        axes.add_artist(Polygon(outline, color=colour, alpha=0.16, linewidth=0))
    marker_stride = 1 if len(xs) <= _MOST_MARKS else len(xs) // 6
    axes.add_artist(Line2D(xs, spread["centre"].to_numpy(), markevery=marker_stride, **line.look))
    if "initial" in spread:
        axes.add_artist(Line2D(xs, spread["initial"].to_numpy(), color=colour, **_DOTTED))


# Words


def _shows_untrained(layout: Layout) -> bool:
    return any("initial" in line.spread for line in layout.lines)


def _legend(layout: Layout) -> list[Line2D]:
    line_style = {"linestyle": "none"} if layout.named_x else {}
    looks = {line.name: line.look | line_style for line in layout.lines if line.name}
    if _shows_untrained(layout):
        untrained_look = _HOLLOW | {"marker": "o"} if layout.named_x else _DOTTED
        looks["untrained"] = {"color": canvas.GREY} | untrained_look
    for panel in layout.panels:
        looks |= {name: canvas.reference_look(name) for name in panel.references}
    return [canvas.key(name, **look) for name, look in looks.items()]


def _label_axes(axes: Axes, panel: Panel, layout: Layout) -> None:
    """Only the outermost panels have labels."""
    has_panel_below = any(other.column == panel.column and other.row > panel.row for other in layout.panels)
    if has_panel_below:
        axes.tick_params(labelbottom=False)
    elif layout.chart.x:
        axes.set_xlabel(capital(short(layout.chart.x)))
    elif not layout.is_trend:
        axes.set_xlabel("Step")

    has_panel_to_left = any(other.row == panel.row and other.column < panel.column for other in layout.panels)
    if layout.shares_y and has_panel_to_left:
        axes.tick_params(labelleft=False)
        return
    metric = layout.sweep.metric(panel.metrics[0])
    if len(panel.metrics) > 1:
        metric = metric.at("").on("")
    _, height = canvas.inches(axes)
    axes.set_ylabel(canvas.fitted(capital(label(metric)), height))


def _title(layout: Layout) -> str:
    subject = layout.sweep.final_label(layout.metrics) if layout.is_trend else together(layout.metrics)
    if layout.chart.x:
        return f"{subject} against {label(layout.chart.x)}"
    return subject if layout.is_trend else f"{subject} during training"


def _caption(layout: Layout, hides_zeros: bool) -> str:
    sweep = layout.sweep
    sentences = []
    num_seeds = len(sweep.results.seeds)
    has_spread = any(map(sweep.differs_by_seed, layout.metrics)) if layout.is_trend else num_seeds > 1
    if has_spread:
        spreads = "bars" if layout.named_x else "bands"
        sentences.append(
            f"{capital(sweep.statistic)} of {num_seeds:,} seeds; {spreads} hold the middle half of them."
        )
    if _shows_untrained(layout):
        sentences.append(f"{'Hollow' if layout.named_x else 'Dotted'}: the same runs before training.")
    with_errors = [line.spread for line in layout.lines if "most" in line.spread]
    if any((spread["least"] < spread["most"]).any() for spread in with_errors):
        sentences.append("Capped bars: the 95% error of each estimate.")
    if not layout.is_trend and not layout.chart.x and sweep.has_task:
        sentences.append("Step 0 is untrained.")
    if hides_zeros:
        sentences.append("The log scale leaves out values of zero.")
    return " ".join(sentences)
