"""The report's figures of single results, on Matplotlib axes."""

from __future__ import annotations

import textwrap
from functools import singledispatch
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from noisegrad.analysis import GradientVariance, Landscape
from noisegrad.errors import NoisegradError, unknown
from noisegrad.learn import COST, Training
from noisegrad.report.figures import canvas, heatmap, lines
from noisegrad.report.figures.charts import by_preference
from noisegrad.report.figures.frame import LARGEST_DRAWN, value_range
from noisegrad.report.metrics import VARIANCE, metric_named
from noisegrad.report.results import results_of_training
from noisegrad.report.sweep import Sweep
from noisegrad.report.words import capital, label, number, with_error
from noisegrad.study import Chart, Results, read_spec

#: The places that an axis can take in each kind of figure, the most prominent first.
_PLACES = {"heatmap": ["columns", "rows"], "trend": ["x", "colour"], "curves": ["colour"]}


class _Heading(NamedTuple):
    """What a figure shows, and the settings that it holds fixed."""

    title: str
    fixed: str

    def wrapped(self, ax: Axes) -> str:
        """The heading in lines that fit above the axes."""
        width, _ = canvas.inches(ax)
        letters = max(20, int(width / canvas.LETTER))
        text = textwrap.fill(self.title, letters)
        if self.fixed:
            text += "\n" + textwrap.fill(f"Fixed: {self.fixed}", letters)
        return text


def plot(
    result: Training | Results | Landscape | GradientVariance,
    ax: Axes | None = None,
    *,
    title: str | None = None,
    **options: Any,
) -> Axes:
    """Draw a result as a report would. Each result's own `plot` method calls this.

    Args:
        result: What `ng.train`, `Study.run`, `ng.landscape` or `ng.gradient_variance` returned.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.
        title: Replaces the automatic title, which explains the figure and names the settings that are held
            fixed. "" leaves it out, as for a paper whose caption says all that.
        **options: For a training or a study, `metric` (the task's own by default) and the keys of a
            `[[report.figure]]`: `kind` ("curves", "trend" or "heatmap"), `x`, `colour`, `where`, `log`,
            and for a heat map `rows` and `columns`. For a landscape, `metric` draws the task's own
            in place of the cost. Variances that share axes get a legend of how they differ, to which each may
            add a `label`.

    Returns:
        The axes.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from noisegrad.report import plot
        >>> task = ng.StatePreparation(ng.ansatz.hardware_efficient(2, 1))
        >>> training = ng.train(task, "bit_flip", strengths=[0.1, 0.2], steps=5)
        >>> axes = plot(training, Figure().subplots(), metric="cost")
        >>> axes.get_xlabel(), axes.get_ylabel(), len(axes.lines)
        ('Step', 'Cost', 2)
    """
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    if not isinstance(ax, Axes):
        raise NoisegradError(
            f"plot takes Matplotlib axes first, not {ax!r}. Name any other option, as in metric=."
        )
    with matplotlib.rc_context({"text.parse_math": False}):  # names from users stay text
        heading = _draw(result, ax, **options)
        # A heat map has the names of its groups of columns above it.
        pad = 24 if options.get("kind") == "heatmap" else None
        if title is None:
            ax.set_title(heading.wrapped(ax), fontsize=8, pad=pad)
        else:
            ax.set_title(title, pad=pad)
    return ax


@singledispatch
def _draw(result: object, ax: Axes, **options: Any) -> _Heading:
    raise NoisegradError(f"There is no figure of a {type(result).__name__}.")


@_draw.register
def _training(result: Training, ax: Axes, **options: Any) -> _Heading:
    options = {"kind": "curves", "metric": result.task.metric} | options
    if not result.settings.steps and options["kind"] == "curves":
        raise NoisegradError("A training of 0 steps has no curves. kind='trend' draws its metrics by noise.")
    return _chart(Sweep(results_of_training(result)), ax, **options)


@_draw.register
def _study(result: Results, ax: Axes, **options: Any) -> _Heading:
    if result.runs.empty:
        raise NoisegradError("The study has no finished run to draw.")
    return _chart(Sweep(result), ax, **options)


def _chart(sweep: Sweep, ax: Axes, metric: str = "", kind: str = "", **options: Any) -> _Heading:
    for name in options:
        if name not in Chart.model_fields:
            raise unknown("option", name, ["metric", *Chart.model_fields])
    first_curves = sweep.curves(sweep.cells.index[0])
    if not kind:
        kind = "curves" if first_curves and not sweep.axes else "trend"
    figure = (
        _default_places(sweep, kind, options) | {"kind": kind, "metrics": metric or sweep.score} | options
    )
    chart = read_spec({"figure": [figure]}).figure[0]
    for axis in chart.named_axes():
        if axis not in sweep.results.axes:
            raise unknown("axis", axis, sweep.results.axes)
    draw = heatmap.draw if kind == "heatmap" else lines.draw
    picture = draw(sweep, chart, ax)
    if picture is None:
        known = list(first_curves) if kind == "curves" else sweep.metrics
        if metric and metric not in known:
            raise unknown("metric", metric, known)
        raise NoisegradError(f"The results have nothing to draw as {kind} with these options.")
    # An automatic title ends with the held axes, which the fixed settings repeat.
    title = picture.title.partition(": ")[0]
    return _Heading(f"{title}. {picture.caption}", picture.fixed)


def _default_places(sweep: Sweep, kind: str, options: dict[str, Any]) -> dict[str, str]:
    """An axis for each place in the figure that the caller left open."""
    numeric, named = by_preference(sweep)
    taken = [options.get("x"), options.get("colour"), *options.get("where", ())]
    free_axes = [axis for axis in [*numeric[:1], *named, *numeric[1:]] if axis not in taken]
    if kind == "curves":
        # Curves are the same under every test noise.
        free_axes.sort(key=lambda axis: axis.startswith("test_"))
    open_places = [place for place in _PLACES.get(kind, []) if place not in options]
    return dict(zip(open_places, free_axes))


@_draw.register
def _landscape(result: Landscape, ax: Axes, metric: str = COST.name) -> _Heading:
    known = [name for name in (COST.name, result.metric) if name]
    if metric not in known:
        raise unknown("metric", metric, known)
    values = result.values if metric == COST.name or result.metric_values is None else result.metric_values
    quantity = metric_named(metric)
    norm = canvas.norm(*value_range(quantity, values, log=False))
    colour_map = "viridis" if quantity.maximize else "viridis_r"
    image = ax.pcolormesh(result.x, result.y, values, norm=norm, cmap=colour_map, rasterized=True)
    ax.set(xlabel=capital(result.x_label), ylabel=capital(result.y_label))
    canvas.colour_bar(ax.inset_axes((1.03, 0, 0.03, 1)), image, capital(label(quantity)))

    lowest = f"Lowest cost {with_error(number(result.lowest), result.uncertainty)}"
    if result.metric_at_lowest is not None and result.metric != COST.name:
        value = with_error(number(result.metric_at_lowest), result.metric_uncertainty)
        lowest += f", where the {label(result.metric)} is {value}"
    if result.evidence == "heuristic":
        lowest += " (the error is unchecked)"
    minima = f"{result.global_minima} global and {result.local_minima} local minima"
    return _Heading(f"{lowest}; {minima}; {result.flat_share:.0%} flat.", result.setting)


@_draw.register
def _variance(result: GradientVariance, ax: Axes, label: str = "") -> _Heading:
    """A dot for each weight. The axes may already hold other variances, which stay in view."""
    variances = result.variance.ravel()
    if np.isnan(variances).all():
        raise NoisegradError(f"There is no number to draw. {result.note}")
    earlier_series, _ = ax.get_legend_handles_labels()
    in_view = np.concatenate([variances, *(line.get_ydata() for line in ax.lines)])
    scale = value_range(VARIANCE, in_view, log=True)
    canvas.scale(ax, "y", *scale)

    weights = np.arange(variances.size)
    colour = canvas.OKABE_ITO[len(earlier_series) % len(canvas.OKABE_ITO)]
    low, high = result.interval.reshape(2, -1).clip(max=LARGEST_DRAWN)
    ax.vlines(weights, low, high, color=colour, linewidth=0.6)
    name = f"{result.setting}; {label}" if label else result.setting
    ax.plot(
        weights, np.where(variances > 0, variances, np.nan), "o", color=colour, markersize=2.5, label=name
    )
    ax.axhline(result.gradient_variance, **canvas.reference_look("mean")).set_color(colour)
    ax.set(xlabel="Weight, by flat index", ylabel="Gradient variance")
    ax.locator_params("x", integer=True)

    if earlier_series:
        title = "Lines are means, and bars 95% intervals."
        fixed = _legend_of_differences(ax)
    else:
        interval = f"95% interval {number(result.low)} to {number(result.high)}; bars give each weight's"
        accuracy = "exact" if result.method == "exact" else interval
        title = f"The line is the mean, {number(result.gradient_variance)} ({accuracy})."
        fixed = result.setting
    if scale.log and (variances == 0).any():
        title += " The log scale leaves out values of zero."
    return _Heading(title, fixed)


def _legend_of_differences(ax: Axes) -> str:
    """Name each series by the settings that set it apart, and return those that all of them share."""
    handles, names = ax.get_legend_handles_labels()
    settings_by_series = [name.split("; ") for name in names]
    shared = [
        part for part in settings_by_series[0] if all(part in settings for settings in settings_by_series)
    ]
    differences = [[part for part in settings if part not in shared] for settings in settings_by_series]
    ax.legend(handles, ["; ".join(parts) for parts in differences], fontsize=7)
    return "; ".join(shared)
