"""The `[report]` table of a study file: published results to compare with, and figures to add."""

# Pydantic copies mutable defaults.
# ruff: noqa: RUF012

from collections.abc import Collection, Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from noisegrad.errors import NoisegradError, unknown
from noisegrad.study.settings.tables import SettingsTable, checked

Value = str | bool | int | float
# Wherever a list is expected, a single value stands for a list of one.
_listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Names = Annotated[list[str], _listed]
#: The cells whose axes each take one of the given values.
Where = dict[str, Annotated[list[Value], _listed]]


class Measure(SettingsTable):
    """A metric in some cells: itself, or its difference from or ratio to that of other cells.

    Attributes:
        metric: A column of runs.csv; by default the task's own. A landscape adds `landscape_range`,
            `landscape_lowest`, `landscape_flat_share` and `landscape_local_minima`.
        where: The cells to take; by default all.
        minus, over: Take the difference from, or the ratio to, the cell that has these values instead.
    """

    metric: str = ""
    where: Where = {}
    minus: dict[str, Value] = {}
    over: dict[str, Value] = {}

    @model_validator(mode="after")
    def _one_comparison(self) -> Self:
        if self.minus and self.over:
            raise NoisegradError("Give `minus` or `over`, not both.")
        return self


class Claim(Measure):
    """A published statement, and the bounds that every selected cell must meet for it to hold.

    Attributes:
        says, source, note: The claim, where it is made, and a comment of yours.
        at_least, at_most: The bounds; one is required.
        control: Values of axes at which the claimed effect should be absent, such as `{ channel = "none" }`. The
            same test is run there, and the claim agrees only if the control fails it.
    """

    says: str
    source: str = ""
    at_least: float | None = None
    at_most: float | None = None
    control: dict[str, Value] = {}
    note: str = ""

    @model_validator(mode="after")
    def _has_bound(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise NoisegradError("A claim needs `at_least` or `at_most`.")
        return self


class Note(Measure):
    """A caution for the reader, followed by our numbers when it names a metric.

    Attributes:
        title, text: Its words.
        finding: Put it at the top of the page.
    """

    title: str
    text: str = ""
    finding: bool = False


class Published(SettingsTable):
    """A published table of ticks, compared cell by cell through `threshold`.

    Attributes:
        name: What the publication calls it.
        learns: The selections that are ticked.
        covers: Limits the table to some of the noisy cells.
        replicated: False shows the ticks without scoring agreement, for a protocol that differs on purpose.
    """

    name: str
    learns: list[Where]
    covers: Where = {}
    replicated: bool = True


class Chart(SettingsTable):
    """One figure. An axis that has no place in it, and no value in `where`, is held at one value.

    It is left out when the results have nothing for it.

    Attributes:
        kind: "trend" (final metrics against the axis `x`), "curves" (against the step, or against the curve `x`)
            or "heatmap".
        metrics: What to draw; a heat map takes one.
        colour, rows, columns: The axes that take those places. A heat map has no `colour`.
        where: The values to keep.
        log: Force a logarithmic or a linear scale for the metrics.
        name, title, caption: The file name and the words. The name of an automatic figure under Results
            replaces that figure.
        folded: Start closed.
    """

    kind: Literal["trend", "curves", "heatmap"]
    metrics: Names = []
    x: str = ""
    colour: str = ""
    rows: Names = []
    columns: Names = []
    where: Where = {}
    log: bool | None = None
    name: str = ""
    title: str = ""
    caption: str = ""
    folded: bool = False

    def named_axes(self) -> list[str]:
        """The axes that the figure places or selects by."""
        # The x of a curve is another curve, not an axis.
        x = "" if self.kind == "curves" else self.x
        return [name for name in (x, self.colour, *self.rows, *self.columns, *self.where) if name]


class Spec(SettingsTable):
    """The whole table. Every key is optional.

    Attributes:
        source: The publication that the claims come from.
        statistic: "mean" or "median", over seeds.
        metrics: The metrics to draw, with the main one last.
        threshold: The value of the task's metric at which a cell counts as learning.
        formats: "pdf" or "png", beside SVG.
        automatic: False leaves only your own figures under Results.
        counterparts: A figure's file name, without the suffix, and the published figure to compare it with.
        published, claim, note, figure: A `Published`, and lists of `Claim`, `Note` and `Chart`.
    """

    source: str = ""
    statistic: Literal["mean", "median"] | None = None
    metrics: Names = []
    threshold: float | None = None
    formats: Annotated[list[Literal["svg", "pdf", "png"]], _listed] = []
    automatic: bool = True
    counterparts: dict[str, str] = {}
    published: Published | None = None
    claim: list[Claim] = []
    note: list[Note] = []
    figure: list[Chart] = []

    @model_validator(mode="after")
    def _published_has_threshold(self) -> Self:
        if self.published and self.threshold is None:
            raise NoisegradError("A published table needs `threshold`, the value at which a cell learns.")
        return self

    @property
    def named_metrics(self) -> list[str]:
        """The final metrics that the table asks for."""
        drawn = [name for chart in self.figure if chart.kind != "curves" for name in chart.metrics]
        measured = [measure.metric for measure in (*self.claim, *self.note) if measure.metric]
        return list(dict.fromkeys([*self.metrics, *drawn, *measured]))

    def check_axes(self, known: Collection[str]) -> None:
        """Refuse a selection, or a place in a figure, that names none of the study's settings."""
        named: list[str] = []
        for measure in (*self.claim, *self.note):
            named += [*measure.where, *measure.minus, *measure.over]
        for claim in self.claim:
            named += claim.control
        for chart in self.figure:
            named += chart.named_axes()
        if self.published:
            named += [name for where in (*self.published.learns, self.published.covers) for name in where]
        for name in named:
            if name and name not in known:
                raise NoisegradError(f"In [report]: {unknown('axis', name, known)}")


def read_spec(table: Mapping[str, object]) -> Spec:
    """A `[report]` table, checked."""
    return checked("report", Spec, table)
