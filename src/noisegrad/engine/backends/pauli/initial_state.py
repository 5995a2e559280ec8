"""The state that the terms arrive at: a product of single wires and of prepared states, for each sample.

Each part of the product has a table with the expectations of all Pauli strings on its wires. The tables lie end to end
in an array shaped (entries, samples), those of the single wires first.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisegrad.circuit import Operation, checks, paulis
from noisegrad.engine.api import Problem
from noisegrad.engine.backends.pauli.blocks import BlockMatrices
from noisegrad.engine.backends.pauli.kernels.overlap import add_expectations, differentiate_expectations
from noisegrad.engine.backends.pauli.keys import KeyLayout
from noisegrad.engine.backends.pauli.lowering import Lowered, code_order
from noisegrad.engine.backends.pauli.sparsity import SINGLE_WIRE_STATE
from noisegrad.engine.frontend.amplitudes import unit, unit_backward
from noisegrad.errors import TooLargeError


class _Preparation(NamedTuple):
    """A prepared state, with its place among the variables and among the entries of the tables."""

    operation: Operation
    variables: slice
    entries: slice


class InitialState:
    """Builds the tables, takes expectations in them, and differentiates both.

    Attributes:
        expressions: Gives the *variables* of a call: the features of the single wires' gates, and then the parameters
            of the prepared states. It also checks the limits of every parameter in the circuit.
        num_entries: The length of the tables for one sample.
        is_product: Whether each part has a single wire.
    """

    def __init__(self, problem: Problem, lowered: Lowered, layout: KeyLayout) -> None:
        for op in lowered.preparations:
            if len(op.wires) > checks.MAX_DENSE_WIRES:
                raise TooLargeError(
                    f"Pauli propagation takes prepared states on up to {checks.MAX_DENSE_WIRES} wires, "
                    f"not {len(op.wires)}."
                )
        self._layout = layout
        self.is_product = all(len(wires) == 1 for wires in lowered.parts)
        self._single_wires = BlockMatrices(
            problem,
            lowered.single_wires,
            [SINGLE_WIRE_STATE] * len(lowered.single_wires),
            extra_expressions=[parameter for op in lowered.preparations for parameter in op.parameters],
            checked=problem.operations,
        )
        self.expressions = self._single_wires.expressions

        self._preparations = []
        num_variables = self._single_wires.num_variables
        self.num_entries = self._single_wires.num_entries
        for op in lowered.preparations:
            variables = slice(num_variables, num_variables + len(op.parameters))
            entries = slice(self.num_entries, self.num_entries + 4 ** len(op.wires))
            self._preparations.append(_Preparation(op, variables, entries))
            num_variables = variables.stop
            self.num_entries = entries.stop

        # kernels/overlap.py explains these two.
        self._table_starts, self._letter_strides = np.zeros((2, 32 * layout.num_words), np.int64)
        table_start = 0
        for wires in lowered.parts:
            for k, wire in enumerate(reversed(wires)):
                self._table_starts[layout.places[wire] // 2] = table_start
                self._letter_strides[layout.places[wire] // 2] = 4**k
            table_start += 4 ** len(wires)

    def fill_tables(self, variables: np.ndarray, tables: np.ndarray) -> None:
        """Fill `tables`, shaped (entries, samples), from variables shaped (samples, variables)."""
        single_wires = self._single_wires
        for table, row in zip(tables.T, variables):
            table[: single_wires.num_entries] = single_wires.entries(row[: single_wires.num_variables])
            for op, parameters, entries in self._preparations:
                table[entries] = _prepared_table(op, row[parameters])[code_order(len(op.wires))]

    def tables_backward(self, variables: np.ndarray, d_tables: np.ndarray, d_variables: np.ndarray) -> None:
        """Add to the cotangents of the variables, from those of the tables."""
        features = slice(self._single_wires.num_variables)
        for row, d_column, d_row in zip(variables, d_tables.T, d_variables):
            d_table = np.ascontiguousarray(d_column)
            d_row[features] += self._single_wires.backward(row[features], d_table)
            for op, parameters, entries in self._preparations:
                d_prepared = d_table[entries][code_order(len(op.wires))]
                d_row[parameters] += _prepared_table_backward(op, row[parameters], d_prepared)

    def bloch_vectors(self, tables: np.ndarray) -> np.ndarray:
        """The four letters' expectations on each wire, for kernels/mean_field.py. There is a row for each sample."""
        entries = self._table_starts[:, None] + np.outer(self._letter_strides, range(4))
        if not self.num_entries:
            return np.zeros((tables.shape[1], entries.size))
        return tables[entries.ravel()].T

    def tables_of(self, spins: np.ndarray) -> np.ndarray:
        """If the state `is_product`, the tables of other Bloch vectors, which come as the columns of `spins`."""
        return spins.reshape(len(self._letter_strides), -1)[self._letter_strides > 0].reshape(
            self.num_entries, -1
        )

    def expectations(self, rows: np.ndarray, tables: np.ndarray, num_labels: int) -> np.ndarray:
        """The sum of the terms' expectations for each label, shaped (labels, samples)."""
        totals = np.zeros((num_labels, tables.shape[1]))
        add_expectations(rows, *self._kernel_arguments(tables), totals)
        return totals

    def string_expectations(self, keys: np.ndarray, tables: np.ndarray) -> np.ndarray:
        """The expectation of each key's string, shaped (keys, samples)."""
        # The kernel sums by label. So each key gets one more word, without letters, whose label is the key's number.
        letter_masks, _, *arguments = self._kernel_arguments(tables)
        rows = np.column_stack([keys, np.arange(len(keys)), np.ones(len(keys)).view(np.int64)])
        expectations = np.zeros((len(keys), tables.shape[1]))
        add_expectations(rows, np.append(letter_masks, 0), 0, *arguments, expectations)
        return expectations

    def expectations_backward(
        self, rows: np.ndarray, tables: np.ndarray, d_expectations: np.ndarray, d_rows: np.ndarray
    ) -> np.ndarray:
        """Fill in the cotangents of the rows' coefficients, and return those of the tables."""
        d_tables = np.zeros(tables.shape)
        differentiate_expectations(rows, *self._kernel_arguments(tables), d_expectations, d_rows, d_tables)
        return d_tables

    def _kernel_arguments(self, tables: np.ndarray) -> tuple:
        layout = self._layout
        factors = np.empty(len(layout.places) + 1, np.int64)
        products = np.empty(len(factors) * tables.shape[1])
        key_layout = layout.letter_masks, layout.label_shift
        return *key_layout, self._table_starts, self._letter_strides, tables, factors, products


def _prepared_table(op: Operation, parameters: np.ndarray) -> np.ndarray:
    """The Pauli expectations of a prepared state, in the library's order of letters."""
    if op.kind.takes_density:
        return parameters
    state = unit(parameters)
    return paulis.expectations(np.outer(state, state.conj())).ravel()


def _prepared_table_backward(op: Operation, parameters: np.ndarray, d_table: np.ndarray) -> np.ndarray:
    if op.kind.takes_density:
        return d_table
    # Σ d_table[P]·⟨ψ|P|ψ⟩ is the expectation of one operator H, whose gradient for ψ is 2Hψ.
    operator = paulis.operator(d_table.reshape((4,) * len(op.wires)))
    return unit_backward(parameters, 2 * operator @ unit(parameters))
