"""Data sets: the built-in ones, and a user's table."""

from __future__ import annotations

import os
from typing import NamedTuple

import numpy as np

from noisegrad.errors import NoisegradError

DATASETS = ("iris-paper", "iris", "breast-cancer", "wine", "digits", "moons", "diabetes")


class Dataset(NamedTuple):
    """Features with a name for each column, and labels with the name of theirs."""

    features: np.ndarray
    labels: np.ndarray
    columns: list[str]
    target: str


def load_data(source: str | os.PathLike, target: str | None = None, numeric_target: bool = False) -> Dataset:
    """One of `DATASETS`, or a CSV file whose column `target` holds the labels and the others the features.

    Labels from a file are text, unless `numeric_target` asks for numbers. "iris-paper" is setosa against
    versicolor, by sepal length and width.
    """
    if source in DATASETS:
        return _built_in(str(source))

    from noisegrad.learn.table import read_table

    if not os.path.isfile(source):
        raise NoisegradError(f"There is no file {os.fspath(source)!r}. Built-in data: {', '.join(DATASETS)}.")
    return read_table(source).dataset(target, numeric_target)


def _built_in(name: str) -> Dataset:
    from sklearn import datasets

    if name == "moons":
        return Dataset(*datasets.make_moons(400, noise=0.15, random_state=0), ["x", "y"], "moon")
    if name == "iris-paper":
        features, labels, columns, target = _built_in("iris")
        return Dataset(features[:100, :2], labels[:100], columns[:2], target)
    bunch = getattr(datasets, f"load_{name.replace('-', '_')}")()
    labels = np.asarray(bunch.target_names)[bunch.target] if "target_names" in bunch else bunch.target
    return Dataset(bunch.data, labels, [str(column) for column in bunch.feature_names], "target")
