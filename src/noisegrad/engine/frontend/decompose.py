"""Decide which Pauli expectations and probabilities a state must give, and how the outputs follow from them.

A term of an observable is a product of factors, each a table of Pauli coefficients. Usually it is expanded into Pauli
strings. But a projector on n wires has 2ⁿ strings, whose sum loses the digits of a tiny value. A product of one-wire
factors is then read from probabilities instead, each wire in the eigenbasis of its factor. A matrix product state can
read such a product directly, as one number.

Letters are numbers here: 0 to 3 stand for I, X, Y and Z.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from typing import Protocol, runtime_checkable

import numpy as np

from noisegrad.circuit import Factor, PauliExpectations, Probabilities, Term, paulis
from noisegrad.engine.frontend.light_cones import Request
from noisegrad.engine.frontend.readings import RawTable, Readings
from noisegrad.engine.frontend.readout import ON_OUTCOMES, ON_PAULIS, Z_VALUES, AxisMap, ReadoutErrors

#: Pauli strings share their passes over a state, and probabilities do not. Past so many, one pass is still cheaper.
_MAX_STRINGS = 64

#: An eigenvalue that is so much smaller than its factor's coefficients is a rounded 0.
_ROUNDING = 1e-15


class Measurements(Protocol):
    """A backend's list of what it will read from its final state. Slot 0 is the squared norm."""

    num_slots: int

    def pauli_strings(self, wires: Sequence[int], letters: Sequence[Sequence[int]]) -> list[int]:
        """The slots for every string that has one of `letters[j]` on `wires[j]`. The last wire varies fastest."""

    def probabilities(
        self, wires: Sequence[int], required: Mapping[int, int], eigenbases: Mapping[int, np.ndarray]
    ) -> slice:
        """The slots for the probabilities of each outcome on `wires` together with `required` outcomes on others.

        A wire in `eigenbases` is measured in the basis of that matrix's columns.
        """


@runtime_checkable
class ReadsProducts(Protocol):
    """Measurements for which any product of one-wire operators costs no more than a Pauli string."""

    def product(self, operators: Mapping[int, np.ndarray]) -> int:
        """The slot for the product of these 2×2 matrices, each on its wire."""


def decompose(requests: Sequence[Request], measurements: Measurements, readout: ReadoutErrors) -> Readings:
    """Add what the requests need to `measurements`, and return the map from those numbers to the outputs."""
    widths = dict(sorted({request.column: request.width for request in requests}.items()))
    starts = dict(zip(widths, itertools.accumulate(widths.values(), initial=0)))
    parts = _Decomposition(measurements, readout)
    squared_ranges = []
    for column, target, precise in requests:
        columns = slice(starts[column], starts[column] + widths[column])
        if isinstance(target, Term):
            parts.add_term(target, columns.start, precise)
            value_range = _range_of(target)
        else:
            parts.add_table(target, columns)
            value_range = 1 if isinstance(target, Probabilities) else 2
        squared_ranges.append((columns, value_range**2))
    output_columns = [range(column, column + width) for column, width in widths.items()]
    return Readings(measurements.num_slots, output_columns, parts.coefficients, parts.tables, squared_ranges)


class _Decomposition:
    """Collects the `coefficients` and `tables` of a `Readings`."""

    def __init__(self, measurements: Measurements, readout: ReadoutErrors) -> None:
        self._measurements = measurements
        self._readout = readout
        self.coefficients: list[tuple[int, int, float]] = []
        self.tables: list[RawTable] = []

    def add_table(self, target: Probabilities | PauliExpectations, columns: slice) -> None:
        wires = target.wires
        slots: slice | np.ndarray
        if isinstance(target, Probabilities):
            stack = ON_OUTCOMES
            slots = self._measurements.probabilities(wires, {}, {})
        else:
            stack = ON_PAULIS
            slots = np.array(self._measurements.pauli_strings(wires, [range(4)] * len(wires)))
        axes = []
        for position, wire in enumerate(wires):
            if self._readout.affects(wire):
                stride = len(stack[0]) ** (len(wires) - 1 - position)
                axes.append(self._readout.axis_map(wire, stride, stack))
        self.tables.append(RawTable(slots, axes, columns))

    def add_term(self, term: Term, column: int, precise: bool) -> None:
        factors = [self._readout.folded_into(factor) for factor in term.factors]
        wires = term.wires
        letters = [_letters(table, axis) for _, table in factors for axis in range(table.ndim)]
        for position, wire in enumerate(wires):
            if self._readout.is_symbolic(wire):  # its shift brings in the identity
                letters[position] = sorted({0, *letters[position]})
        num_strings = math.prod(map(len, letters))
        if num_strings == 0:
            return

        one_wire_each = bool(factors) and all(table.ndim == 1 for _, table in factors)
        if one_wire_each and (precise or num_strings > _MAX_STRINGS):
            self._add_product(term, factors, column)
        elif num_strings > _MAX_STRINGS * max([table.size for _, table in factors], default=1):
            self._add_with_widest_factor_expanded(term, column, precise)
        else:
            self._add_from_strings(term.coefficient, factors, wires, letters, column)

    def _add_product(self, term: Term, factors: list[Factor], column: int) -> None:
        """Add a term whose factors have one wire each. `factors` are those, with constant readout errors folded in."""
        is_constant = not any(map(self._readout.is_symbolic, term.wires))
        if is_constant and isinstance(self._measurements, ReadsProducts):
            operators = {wire: np.tensordot(table, paulis.MATRICES, 1) for (wire,), table in factors}
            self.coefficients.append((column, self._measurements.product(operators), term.coefficient))
        else:
            self._add_from_probabilities(term.coefficient, factors, column)

    def _add_with_widest_factor_expanded(self, term: Term, column: int, precise: bool) -> None:
        widest = max(term.factors, key=lambda factor: len(factor.wires))
        others = [factor for factor in term.factors if factor.wires != widest.wires]
        for string in np.argwhere(widest.table):
            factors = [
                Factor((wire,), np.eye(4)[letter]) for wire, letter in zip(widest.wires, string) if letter
            ]
            coefficient = term.coefficient * widest.table[tuple(string)]
            self.add_term(Term(coefficient, (*factors, *others)), column, precise)

    def _add_from_strings(
        self, scale: float, factors: list[Factor], wires: Sequence[int], letters: list[list[int]], column: int
    ) -> None:
        slots = self._measurements.pauli_strings(wires, letters)
        symbolic = [position for position, wire in enumerate(wires) if self._readout.is_symbolic(wire)]
        remaining = iter(letters)
        letters_by_factor = [[next(remaining) for _ in factor.wires] for factor in factors]

        if len(slots) == 1 and not symbolic:
            # This is a shortcut, since a Hamiltonian may have many thousands of such terms.
            for factor, factor_letters in zip(factors, letters_by_factor):
                scale *= factor.table.item(*[letter for (letter,) in factor_letters])
            self.coefficients.append((column, slots[0], scale))
            return

        tables = [factor.table[np.ix_(*used)] for factor, used in zip(factors, letters_by_factor)]
        coefficients = reduce(np.multiply.outer, tables, np.array(scale)).ravel()
        if not symbolic:
            self.coefficients += [(column, slot, value) for slot, value in zip(slots, coefficients.tolist())]
            return

        axes = []
        for position in symbolic:
            used = letters[position]
            stride = math.prod(map(len, letters[position + 1 :]))
            axes.append(self._readout.axis_map(wires[position], stride, ON_PAULIS[:, used][:, :, used]))
        axes.append(AxisMap(1, coefficients[None]))
        self.tables.append(RawTable(np.array(slots), axes, slice(column, column + 1)))

    def _add_from_probabilities(self, scale: float, factors: list[Factor], column: int) -> None:
        """Weigh each wire's two outcomes by its factor's eigenvalues. If one is 0, only the other outcome is read."""
        required = {}
        eigenbases = {}
        axes = {}
        for (wire,), table in factors:
            traceless_values = table[3] * Z_VALUES
            if table[1] or table[2]:
                traceless = np.tensordot(table[1:], paulis.MATRICES[1:], 1)
                traceless_values, eigenbases[wire] = np.linalg.eigh(traceless)
            eigenvalues = table[0] + traceless_values
            eigenvalues[abs(eigenvalues) < _ROUNDING * abs(table).max()] = 0
            if self._readout.is_symbolic(wire):
                stack = np.array([np.full(2, table[0]), traceless_values, np.full(2, table[1:].sum())])
                axes[wire] = self._readout.axis_map(wire, 1, stack[:, None])
            elif eigenvalues.all():
                axes[wire] = AxisMap(1, eigenvalues[None])
            else:
                required[wire] = int(eigenvalues[1] != 0)
                scale *= eigenvalues.sum()
        slots = self._measurements.probabilities(list(axes), required, eigenbases)
        # Each map sums over the last axis that is left, so every stride is 1.
        maps = [*reversed(axes.values()), AxisMap(1, np.array([[scale]]))]
        self.tables.append(RawTable(slots, maps, slice(column, column + 1)))


@lru_cache(maxsize=256)
def _coefficients_by_letter(table_bytes: bytes) -> dict[int, float]:
    """The coefficients of a one-wire table that are not 0."""
    return {letter: value for letter, value in enumerate(np.frombuffer(table_bytes).tolist()) if value}


def _letters(table: np.ndarray, axis: int) -> list[int]:
    """The letters that a factor's strings have on one of its wires."""
    if table.ndim == 1:
        return list(_coefficients_by_letter(table.tobytes()))
    return np.flatnonzero(np.moveaxis(table, axis, 0).reshape(4, -1).any(axis=1)).tolist()


def _range_of(term: Term) -> float:
    """A bound on the distance between a term's largest and smallest value."""
    if not term.factors:
        return 0.0
    return 2 * abs(term.coefficient) * math.prod([_norm_bound(table) for _, table in term.factors])


def _norm_bound(table: np.ndarray) -> float:
    """A bound on a factor's eigenvalues: the sum of its coefficients' sizes, or its Frobenius norm."""
    if table.ndim == 1:
        return sum(map(abs, _coefficients_by_letter(table.tobytes()).values()))
    return min(abs(table).sum(), np.linalg.norm(table) * 2 ** (table.ndim / 2))
