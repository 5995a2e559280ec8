"""The cells of a table by column, whether they came from a file, a DataFrame or an array."""

from __future__ import annotations

import dataclasses
import itertools
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from noisegrad.errors import NoisegradError
from noisegrad.learn.data.cells import find_decimal_mark

if TYPE_CHECKING:
    import pandas as pd

ColumnCells = Sequence[str] | np.ndarray
"""A column as text, or as an array of numbers or times."""


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Named columns.

    Attributes:
        names: The name of each column.
        columns: The cells of each column.
        rows: What messages call each row: its line in the file, or its index.
        path: The file, or "" for a table from memory.
        delimiter: What separates the file's columns.
        categorical: The positions of the columns that a DataFrame declares as categories.
        decimal_mark: "." or ",", or None while no cell has settled it.
    """

    names: list[str]
    columns: list[ColumnCells]
    rows: Sequence[object]
    path: str = ""
    delimiter: str = ","
    categorical: frozenset[int] = frozenset()
    decimal_mark: str | None = None

    @classmethod
    def of(cls, table: pd.DataFrame | ArrayLike) -> Sheet:
        """The columns of a DataFrame or of an array."""
        return cls.of_frame(table) if hasattr(table, "columns") else cls.of_array(table)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> Sheet:
        """The columns keep their names, and the rows their index."""
        _check_shape(frame.shape)
        columns = [series for _, series in frame.items()]
        categorical = frozenset(i for i, series in enumerate(columns) if series.dtype == "category")
        names = list(map(str, frame.columns))
        return cls(names, list(map(_cells, columns)), frame.index, categorical=categorical)

    @classmethod
    def of_array(cls, values: ArrayLike) -> Sheet:
        """The columns are named x0, x1, …."""
        try:
            array = np.asarray(values)
        except ValueError as error:
            raise NoisegradError(f"The features must be a table: {error}.") from None
        _check_shape(array.shape)
        names = [f"x{i}" for i in range(array.shape[1])]
        if array.dtype.kind in "biuf":
            return cls(names, list(array.T), range(len(array)))
        import pandas as pd

        return cls.of_frame(pd.DataFrame(array, columns=names))

    def only(self, kept: np.ndarray) -> Sheet:
        """The rows where `kept` is true."""
        if kept.all():
            return self
        columns: list[ColumnCells] = [
            cells[kept] if isinstance(cells, np.ndarray) else list(itertools.compress(cells, kept))
            for cells in self.columns
        ]
        return dataclasses.replace(self, columns=columns, rows=list(itertools.compress(self.rows, kept)))

    def with_decimal_mark_of(self, positions: Sequence[int]) -> Sheet:
        """The sheet with the decimal mark that these columns settle, or else that the others do."""
        if self.decimal_mark:
            return self
        columns = [self.columns[position] for position in positions] + self.columns
        texts = (cells for cells in columns if not isinstance(cells, np.ndarray))
        return dataclasses.replace(self, decimal_mark=find_decimal_mark(itertools.chain.from_iterable(texts)))

    def error_at(self, position: int, cell: object, problem: str) -> NoisegradError:
        """The error for the first such cell in a column. `problem` continues a sentence that it starts."""
        row = self.rows[list(self.columns[position]).index(cell)]
        where = f"{self.path}, row {row}" if self.path else f"Row {row}"
        return NoisegradError(f"{where}, column {self.names[position]!r}: {str(cell)[:60]!r} {problem}.")


def as_text(value: object) -> str:
    """A value as a file would hold it."""
    if isinstance(value, (float, np.floating)):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text).strip()


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) == 2 and 0 not in shape:
        return
    message = f"The features must have rows and columns, but their shape is {shape}."
    if len(shape) < 2:
        message += (
            " For one feature, give values.reshape(-1, 1); for one row, frame.iloc[[i]] or [values]; "
            "for a dict, pd.DataFrame(it)."
        )
    raise NoisegradError(message)


def _cells(series: pd.Series) -> ColumnCells:
    """A column as an array of numbers or times if its type says so, and otherwise as text."""
    import pandas as pd

    if series.dtype != "category":
        series = series.infer_objects()
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        series = series.dt.tz_convert(None)
    if series.dtype.kind in "mM":
        return series.to_numpy()
    if series.dtype.kind in "biuf":
        return series.to_numpy(float, na_value=np.nan)
    if series.dtype.kind == "c":
        raise NoisegradError(f"Column {series.name!r} is complex. The features must be real numbers.")
    return ["" if gap else as_text(value) for value, gap in zip(series.astype(object), series.isna())]
