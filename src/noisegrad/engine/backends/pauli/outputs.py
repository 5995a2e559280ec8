"""A model's linear outputs as sums of Pauli strings, and back from the expectations of those sums."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from noisegrad._util.memory import readable
from noisegrad.circuit import Observable, Output, PauliExpectations, Probabilities, paulis
from noisegrad.engine.backends.pauli.keys import KeyLayout, count_bits, support
from noisegrad.engine.backends.pauli.lowering import LETTER_ORDER
from noisegrad.errors import TooLargeError

#: The most Pauli strings in all the observables together. They are expanded in Python, which takes seconds here.
MAX_STRINGS = 2**20

#: The memory of one string while the outputs are expanded.
_BYTES_PER_STRING = 250

#: The most columns from `Probabilities` and `PauliExpectations`. Each bucket keeps two losses for every column.
MAX_TABLE_COLUMNS = 2**16

LinearOutput = Observable | Probabilities | PauliExpectations

#: A sum of Pauli strings: the coefficient of each, by the integer that holds its letters in their places.
_Sum = dict[int, float]

_I_AND_Z = [0, 2]

#: A term of so many strings, such as a projector, has a small norm for the size of its value.
_STRINGS_OF_A_WIDE_TERM = 16

#: The terms under each of these sizes form a group, which can be lost while the larger ones stay.
_SMALL_SIZES = 1 / 4, 1 / 16, 1 / 64, 1 / 256

#: A string on more wires than this is *long*. The fitted error (accuracy.py) does not hold for such strings.
_MAX_WIRES_OF_A_SHORT_STRING = 12


def measured_wires(outputs: Sequence[Output], memory: float) -> set[int]:
    """The wires that the outputs read. Strings too many for `memory` bytes are refused here, before they are made."""
    wires: set[int] = set()
    num_strings = 0
    num_table_columns = 0
    for output in cast(Sequence[LinearOutput], outputs):
        wires.update(output.wires)
        if isinstance(output, Observable):
            for term in output.terms:
                num_strings += math.prod(int(np.count_nonzero(factor.table)) for factor in term.factors)
        else:
            num_table_columns += len(_letters(output)) ** len(output.wires)
    if num_strings > MAX_STRINGS or num_table_columns > MAX_TABLE_COLUMNS:
        raise TooLargeError(
            "Pauli propagation takes projectors on up to 20 wires, Probabilities and samples on 16, "
            f"PauliExpectations on 8, and {MAX_STRINGS:,} Pauli strings in all; these outputs have more. "
            "Measure fewer wires, or a sum of local terms."
        )
    needed = _BYTES_PER_STRING * (num_strings + num_table_columns)
    if needed > memory:
        raise TooLargeError(
            f"Pauli propagation needs {readable(needed)} to write these outputs as Pauli strings, and the budget is "
            f"{readable(memory)}. Measure fewer wires, or raise `memory=`."
        )
    return wires


class SmallTerms(NamedTuple):
    """Σ|coefficient| and Σ coefficient² over the terms under each of `_SMALL_SIZES`, shaped (sizes, columns)."""

    extents: np.ndarray
    squared_norms: np.ndarray


class PauliSums:
    """One sum of strings for each column of the outputs. The column's number is the label of its terms.

    A sum's constant is set aside, and the rest is divided by its largest coefficient, which makes the threshold
    relative. The columns of `Probabilities` hold the strings of I and Z, from which the probabilities follow.
    Expectations, errors and cotangents are shaped (samples, columns).

    Attributes:
        num_columns: The number of sums.
        keys: The key of each term, shaped (terms, words).
        labels: The label of each term.
        coefficients: The coefficient of each term, from −1 to 1.
        extents: For each sum, Σ|coefficient|. No expectation of it is larger.
        squared_norms: For each sum, Σ coefficient².
        wide_extents: The same as `extents`, for the terms alone that have many strings each.
        wide_squared_norms: Likewise for `squared_norms`.
        long_extents: The same as `extents`, for the long strings alone.
    """

    def __init__(self, outputs: Sequence[Output], layout: KeyLayout) -> None:
        sums: list[_Sum] = []
        self._probability_columns: list[slice] = []
        self._products: dict[int, Observable] = {}  # the observables of one term, by column
        wide_sizes = {}
        for output in cast(Sequence[LinearOutput], outputs):
            first_column = len(sums)
            if isinstance(output, Observable):
                sums.append(_expand(output, layout))
                wide_sizes[first_column] = _sizes_of_wide_terms(output)
                if len(output.terms) == 1 and len(sums[-1]) > 1:
                    self._products[first_column] = output
            else:
                sums += [{string: 1.0} for string in _all_strings(output, layout)]
            if isinstance(output, Probabilities):
                self._probability_columns.append(slice(first_column, len(sums)))
        self.num_columns = len(sums)
        self._constants = np.array([terms.pop(0, 0.0) for terms in sums])
        self._scales = np.array([max(map(abs, terms.values()), default=0.0) or 1.0 for terms in sums])
        self.labels = np.repeat(np.arange(len(sums)), [len(terms) for terms in sums])
        self.keys = layout.encode([string for terms in sums for string in terms], self.labels)
        coefficients = np.array([coefficient for terms in sums for coefficient in terms.values()])
        self.coefficients = coefficients / self._scales[self.labels]
        self.extents = np.bincount(self.labels, abs(self.coefficients), len(sums))
        self.squared_norms = np.bincount(self.labels, self.coefficients**2, len(sums))
        extents, squared_norms = np.array(
            [wide_sizes.get(column, (0.0, 0.0)) for column in range(len(sums))]
        ).T
        self.wide_extents = np.minimum(extents / self._scales, self.extents)
        self.wide_squared_norms = squared_norms / self._scales**2
        is_long = count_bits(support(self.keys & layout.letter_masks)) > _MAX_WIRES_OF_A_SHORT_STRING
        self.long_extents = np.bincount(self.labels, abs(self.coefficients) * is_long, len(sums))

    @property
    def rows(self) -> np.ndarray:
        """The terms as the kernels take them: each key, followed by the bits of its coefficient."""
        return np.column_stack([self.keys, self.coefficients.view(np.int64)])

    @functools.cached_property
    def small_terms(self) -> SmallTerms:
        """The totals of each sum without its largest terms."""
        sizes = abs(self.coefficients)
        groups = [np.where(sizes < limit, sizes, 0.0) for limit in _SMALL_SIZES]
        return SmallTerms(
            np.array([np.bincount(self.labels, group, self.num_columns) for group in groups]),
            np.array([np.bincount(self.labels, group**2, self.num_columns) for group in groups]),
        )

    def outputs(self, expectations: np.ndarray) -> np.ndarray:
        """The outputs, from the expectations of the sums."""
        return self._walsh_hadamard(self._constants + self._scales * expectations)

    def outputs_backward(self, d_outputs: np.ndarray) -> np.ndarray:
        """The cotangents of the expectations, from those of the outputs."""
        return self._scales * self._walsh_hadamard(d_outputs.copy())

    def output_errors(self, errors: np.ndarray) -> np.ndarray:
        """The errors of the outputs, from those of the expectations."""
        errors = self._scales * errors
        for columns in self._probability_columns:
            # Each probability is the mean of all the strings' expectations, with some signs flipped.
            errors[:, columns] = errors[:, columns].mean(axis=1, keepdims=True)
        return errors

    @functools.cached_property
    def output_ranges(self) -> np.ndarray:
        """A number below and a number above all true values of each output, shaped (2, columns)."""
        reach = self._scales * self.extents
        ranges = np.array([self._constants - reach, self._constants + reach])
        for column, observable in self._products.items():
            ranges[:, column] = _spectral_range(observable)
        for columns in self._probability_columns:
            ranges[:, columns] = [[0.0], [1.0]]
        return ranges

    def largest_outputs(self, columns: list[int]) -> np.ndarray:
        """For some columns that hold observables, the summed sizes of their strings, the constant included."""
        return abs(self._constants[columns]) + self._scales[columns] * self.extents[columns]

    def terms_needed(self, d_outputs: np.ndarray) -> np.ndarray:
        """For each term, whether the gradient for these cotangents depends on it."""
        return np.count_nonzero(self._walsh_hadamard(d_outputs.copy()), axis=0)[self.labels] > 0

    def _walsh_hadamard(self, table: np.ndarray) -> np.ndarray:
        """Turn expectations of I and Z strings into probabilities, in place. The transform is its own transpose."""
        for columns in self._probability_columns:
            part = table[:, columns]
            num_wires = part.shape[1].bit_length() - 1
            for _ in range(num_wires):
                with_i = part[:, ::2]
                with_z = part[:, 1::2]
                part = np.hstack([with_i + with_z, with_i - with_z]) / 2
            table[:, columns] = part
        return table


def _letters(output: Probabilities | PauliExpectations) -> list[int]:
    return _I_AND_Z if isinstance(output, Probabilities) else LETTER_ORDER.tolist()


def _all_strings(output: Probabilities | PauliExpectations, layout: KeyLayout) -> list[int]:
    """The string of each column, with the first wire most significant."""
    letters = _letters(output)
    strings = [0]
    for wire in output.wires:
        strings = [string | (letter << layout.places[wire]) for string in strings for letter in letters]
    return strings


def _expand(observable: Observable, layout: KeyLayout) -> _Sum:
    """Multiply out each term's factors, and add up equal strings."""
    total: _Sum = defaultdict(float)
    for coefficient, factors in observable.terms:
        products = [(0, coefficient)]
        for wires, table in factors:
            factor_terms = _factor_terms(wires, table, layout)
            products = [
                (string | factor_string, value * factor_value)
                for string, value in products
                for factor_string, factor_value in factor_terms
            ]
        for string, value in products:
            total[string] += value
    return total


def _sizes_of_wide_terms(observable: Observable) -> tuple[float, float]:
    """Σ|coefficient| and Σ coefficient² over the strings of the terms that have many."""
    extent = squared_norm = 0.0
    for coefficient, factors in observable.terms:
        tables = [factor.table for factor in factors]
        if math.prod(int(np.count_nonzero(table)) for table in tables) >= _STRINGS_OF_A_WIDE_TERM:
            extent += abs(coefficient) * math.prod(abs(table).sum() for table in tables)
            squared_norm += coefficient**2 * math.prod((table**2).sum() for table in tables)
    return extent, squared_norm


def _spectral_range(observable: Observable) -> tuple[float, float]:
    """The lowest and highest eigenvalue of an observable with one term, such as 0 and 1 for a projector."""
    ((coefficient, factors),) = observable.terms
    lowest = highest = coefficient
    for factor in factors:
        products = np.outer([lowest, highest], np.linalg.eigvalsh(paulis.operator(factor.table)))
        lowest = products.min()
        highest = products.max()
    return lowest, highest


def _factor_terms(wires: Sequence[int], table: np.ndarray, layout: KeyLayout) -> list[tuple[int, float]]:
    """The strings of one factor with their coefficients. Its table has an axis of four letters for each wire."""
    places = [layout.places[wire] for wire in wires]
    strings = [
        sum(letter << place for letter, place in zip(letters, places))
        for letters in LETTER_ORDER[np.argwhere(table)].tolist()
    ]
    return list(zip(strings, table[table != 0].tolist()))
