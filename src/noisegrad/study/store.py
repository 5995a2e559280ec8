"""The SQLite file that holds a study's results. Every write is one transaction."""

from __future__ import annotations

import json
import math
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from noisegrad.errors import NoisegradError

FILE = "store.sqlite"
FORMAT = 1
APPLICATION = int.from_bytes(b"nsgd")

# Rows of `cells`, `runs`, `analyses` and `checkpoints` are keyed by content and outlive edits of the study;
# `study` and `grid` say which of them the study last run here asks for.
SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {FORMAT};
CREATE TABLE study (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE grid (position INTEGER PRIMARY KEY, cell TEXT, axes TEXT, baseline INTEGER, analyses TEXT);
CREATE TABLE cells (cell TEXT PRIMARY KEY, settings TEXT, description TEXT);
CREATE TABLE runs (
    cell TEXT, seed INTEGER, session INTEGER, error TEXT, metrics TEXT, curves BLOB, weights BLOB,
    reads TEXT, PRIMARY KEY (cell, seed)
);
CREATE TABLE analyses (analysis TEXT PRIMARY KEY, session INTEGER, error TEXT, facts TEXT, arrays BLOB);
CREATE TABLE checkpoints (job TEXT PRIMARY KEY, runs TEXT, arrays BLOB);
CREATE TABLE sessions (session INTEGER PRIMARY KEY, started TEXT, versions TEXT, settings TEXT);
CREATE TABLE attachments (name TEXT PRIMARY KEY, content TEXT);
COMMIT;
"""


def pack(arrays: Mapping[str, Any]) -> bytes:
    """Named numeric arrays as a line of JSON and their raw bytes; `numpy.savez` is 20 times slower."""
    values = {name: np.asarray(array) for name, array in arrays.items()}
    layout = [(name, array.dtype.str, array.shape) for name, array in values.items()]
    return b"".join([json.dumps(layout).encode(), b"\n", *(array.tobytes() for array in values.values())])


def unpack(blob: bytes) -> dict[str, np.ndarray]:
    """The arrays that `pack` was given."""
    offset = blob.index(b"\n") + 1
    arrays = {}
    for name, dtype, shape in json.loads(blob[:offset]):
        arrays[name] = np.frombuffer(blob, dtype, math.prod(shape), offset).reshape(shape).copy()
        offset += arrays[name].nbytes
    return arrays


class Store:
    """The store of one directory.

    It keeps SQLite's rollback journal, since write-ahead logging fails on the network file systems of
    clusters, and holds no connection between calls, so a report can read while a study runs.
    """

    def __init__(self, directory: str | os.PathLike, create: bool = False) -> None:
        self.path = Path(directory).absolute() / FILE
        if not create and not self.path.is_file():
            raise NoisegradError(
                f"{directory} holds no study: it has no {FILE}. Give the --out directory of `noisegrad run`."
            )
        with self._connect("rwc" if create else "rw") as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                if not create:
                    raise NoisegradError(f"The study in {directory} stopped before it began. Run it again.")
                database.executescript(SCHEMA)
            (application,) = database.execute("PRAGMA application_id").fetchone()
            (version,) = database.execute("PRAGMA user_version").fetchone()
        if application != APPLICATION:
            raise NoisegradError(f"{self.path} is another program's database. Choose another directory.")
        if version > FORMAT:
            raise NoisegradError(
                f"{self.path} has format {version}, and this release reads up to {FORMAT}. Upgrade noisegrad."
            )

    @contextmanager
    def _connect(self, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        try:
            uri = f"{self.path.as_uri()}?mode={mode}"
            with closing(sqlite3.connect(uri, uri=True, timeout=60)) as database, database:
                yield database
        except sqlite3.OperationalError as error:
            raise NoisegradError(
                f"Cannot use {self.path}: {error}. Check the disk's free space and the directory's "
                "permissions, then run again; what was saved is kept."
            ) from error
        except sqlite3.DatabaseError as error:
            raise NoisegradError(f"{self.path} is damaged or is no study's store: {error}.") from error

    def read(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        """The rows of a query."""
        with self._connect() as database:
            return database.execute(query, values).fetchall()

    def write(self, *changes: tuple[str, Iterable[Sequence[object]]]) -> None:
        """Apply each statement to each of its rows: all of them, or after any fault none."""
        with self._connect() as database:
            for statement, rows in changes:
                database.executemany(statement, rows)
