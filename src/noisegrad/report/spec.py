"""The `[report]` table of a study file: published results to compare with, and figures to add."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from noisegrad.errors import NoisegradError, unknown

Value = str | bool | int | float
_listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Names = Annotated[list[str], _listed]
#: The cells whose axes each take one of the given values.
Where = dict[str, Annotated[list[Value], _listed]]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        for name in table if isinstance(table, Mapping) else ():
            if name not in cls.model_fields:
                raise unknown("key", name, cls.model_fields)
        return table


class Measure(_Table):
    """A metric in some cells: itself, or its difference from or ratio to that of other cells."""

    metric: str = ""
    where: Where = {}
    minus: dict[str, Value] = {}
    over: dict[str, Value] = {}

    @model_validator(mode="after")
    def _one_comparison(self) -> Self:
        if self.minus and self.over:
            raise ValueError("give `minus` or `over`, not both")
        return self


class Claim(Measure):
    """A published statement, and the bounds that every selected cell must meet for it to hold."""

    says: str
    source: str = ""
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise ValueError("a claim needs `at_least` or `at_most`")
        return self


class Note(Measure):
    """A caution for the reader, followed by our numbers when it names a metric."""

    title: str
    text: str = ""
    finding: bool = False


class Published(_Table):
    """A published table of ticks: of the noisy cells that it `covers`, those that learn."""

    name: str
    learns: list[Where]
    covers: Where = {}
    replicated: bool = True


class Chart(_Table):
    """One figure. An axis that has no place in it, and no value in `where`, is held at one value."""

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


class Spec(_Table):
    """The whole table. Every key is optional."""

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
    def _judged(self) -> Self:
        if self.published and self.threshold is None:
            raise ValueError("a published table needs `threshold`, the value at which a cell learns")
        return self


def check_report(table: Mapping[str, Any]) -> Spec:
    """Check a `[report]` table, so that a slip in it is found before the study runs."""
    try:
        return Spec.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(
            str(part + 1 if isinstance(part, int) else part) for part in ("report", *first["loc"])
        )
        raise NoisegradError(f"In [{place}]: {first['msg'].removeprefix('Value error, ')}") from None
