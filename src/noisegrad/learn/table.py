"""CSV files as people save them."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from noisegrad.errors import NoisegradError, TooLargeError, unknown
from noisegrad.learn.numerals import PLAIN, Numerals

MAX_BYTES = 200 * 2**20
MOST_NUMBERED_CLASSES = 20
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
_ROW_NUMBERS = {"", "#", "id", "index", "unnamed: 0"}
_HEADER_WITHIN = 50


def name_key(name: object) -> str:
    """What two spellings of one column's name have in common."""
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().replace("_", " ").split())


def find_columns(header: Sequence[object], names: Sequence[str]) -> list[int]:
    """The position of each name: as spelt, or else but for letter case and spacing."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, column in enumerate(header):
        exact.setdefault(str(column), []).append(position)
        loose.setdefault(name_key(column), []).append(position)
    found = [exact.get(name) or loose.get(name_key(name), []) for name in names]
    for name, positions in zip(names, found):
        if not positions:
            raise unknown("column", name, [str(column) for column in header if column != ""])
        if len(positions) > 1:
            raise NoisegradError(
                f"{len(positions)} columns are called {name!r}. Give each a name of its own."
            )
    return [positions[0] for positions in found]


def feature_names(header: Sequence[object], left_out: Sequence[str]) -> list[str]:
    """The columns but those `left_out`, and but row numbers, through which a sorted table's labels leak."""
    skipped = find_columns(header, left_out)
    names = [str(n) for i, n in enumerate(header) if i not in skipped and name_key(n) not in _ROW_NUMBERS]
    if not names:
        raise NoisegradError(f"No column is left as a feature beside {', '.join(map(repr, left_out))}.")
    return names


@dataclass(frozen=True)
class Table:
    """Cells as text, with the row in the file that each line of them came from."""

    path: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    delimiter: str

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """These columns as numbers."""
        columns = find_columns(self.header, names)
        numerals = self._numerals(columns)
        values = np.empty((len(self.rows), len(columns)))
        for number, row in enumerate(self.rows):
            for place, column in enumerate(columns):
                try:
                    values[number, place] = numerals.read(row[column])
                except ValueError as error:
                    raise self._bad_cell(number, column, str(error)) from None
        return values

    def labels(self, name: str) -> np.ndarray:
        """This column as text, with one spelling for each number."""
        (column,) = find_columns(self.header, [name])
        cells = [row[column] for row in self.rows]
        spellings: dict[str, str] = {}
        for number, cell in enumerate(cells):
            if cell.casefold() in _MISSING:
                raise self._bad_cell(number, column, "")
            key = name_key(unicodedata.normalize("NFKC", cell)).rstrip(".\0")
            if len(cell) > 1 and (first := spellings.setdefault(key, cell)) != cell:
                raise self._bad_cell(number, column, f"is also spelt {first!r}. Use one spelling for a class")
        numerals, numbers = self._numerals([column]), {}
        for cell in set(cells):
            with contextlib.suppress(ValueError):
                numbers[cell] = cell if cell.isdigit() else repr(numerals.read(cell)).removesuffix(".0")
        if len(numbers) == len(set(cells)):
            return np.array([numbers[cell] for cell in cells], object)
        if len(numbers) > max(MOST_NUMBERED_CLASSES, 0.9 * len(set(cells))):
            # A slip in a column of measurements must not turn each of them into a class.
            self.numbers([name])
        return np.array(cells, object)

    def _numerals(self, columns: list[int]) -> Numerals:
        """These columns decide the decimal mark if they can, and else the others."""
        own = (row[i] for row in self.rows for i in columns)
        return Numerals(itertools.chain(own, *self.rows), self.delimiter)

    def _bad_cell(self, number: int, column: int, problem: str) -> NoisegradError:
        cell = self.rows[number][column]
        where = f"{self.path}, row {self.lines[number]}, column {self.header[column]!r}"
        if cell.casefold() in _MISSING:
            return NoisegradError(f"{where}: the value is missing. Fill it in or remove the row.")
        return NoisegradError(f"{where}: {cell[:60]!r} {problem}.")


def read_table(path: str | os.PathLike, wanted: Sequence[str], encoding: str = "utf-8-sig") -> Table:
    """Read a CSV file. The header is the row that names the `wanted` columns; above it is a title."""
    text = unicodedata.normalize("NFC", _decode(Path(path), encoding))
    delimiter = _delimiter(text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=False)
    try:
        numbered = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise NoisegradError(
            f"{path}, row {reader.line_num}: {error}. Is a quotation mark left open?"
        ) from None
    numbered = [(line, row) for line, row in numbered if any(row)]
    if not numbered:
        raise NoisegradError(f"{path} is empty.")
    keys = set(map(name_key, wanted))
    candidates = [[name_key(cell) for cell in row if cell] for _, row in numbered[:_HEADER_WITHIN]]
    width = Counter(map(len, candidates[::-1])).most_common(1)[0][0]
    # A header may leave the cell over its row numbers blank, and a title may mention a column.
    ranks = [(len(row) >= min(width, max(2, width - 1)), len(keys.intersection(row))) for row in candidates]
    start = ranks.index(max(ranks))
    header, body = numbered[start][1], numbered[start + 1 :]
    if not body:
        raise NoisegradError(f"{path} has no rows below its header.")
    first = next(i for i in range(len(header)) if header[i] or any(any(row[i : i + 1]) for _, row in body))
    unnamed = [i for i, name in enumerate(header) if not name and i != first]
    for line, row in body:
        row += [""] * (len(header) - len(row))
        if any(row[len(header) :]) or any(row[i] for i in unnamed):
            raise NoisegradError(
                f"{path}, row {line}: a value has no column name in the header, row {numbered[start][0]}. "
                f"Name every column, and put quotes round values that hold {delimiter!r}."
            )
    return Table(os.fspath(path), header, [row for _, row in body], [line for line, _ in body], delimiter)


def _decode(path: Path, encoding: str) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise TooLargeError(f"{path} is larger than {MAX_BYTES // 2**20} MiB, the limit for a table.")
    try:
        return path.read_text(encoding)
    except (UnicodeError, LookupError) as error:
        raise NoisegradError(
            f"Cannot read {path} as text ({error}). Save it as 'CSV UTF-8', or name its encoding, "
            "such as cp1252 or utf-16."
        ) from None


def _delimiter(text: str) -> str:
    """Sniffs the last rows, which no title disturbs.

    The comma goes last, since decimal commas are as regular as separators.
    """
    lines = [line[:20_000] for line in text[-400_000:].split("\n") if line.strip(" ,;\t|")]
    sample = "\n".join(lines[-min(40, max(1, len(lines) // 2)) :]).replace('"', "").replace("'", "")
    for delimiter in "\t;|,":
        with contextlib.suppress(csv.Error):
            return csv.Sniffer().sniff(sample, delimiter).delimiter
    return max(",\t;|", key=text.lstrip()[:20_000].partition("\n")[0].count)


def spreadsheet_text(value: object) -> object:
    """Keep a spreadsheet from reading a user's text as a formula. A signed number is left as it is."""
    risky = isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) and not PLAIN.fullmatch(value)
    return f"'{value}" if risky else value
