"""Sort the terms of some outputs into groups that one circuit, in one basis, can measure together.

A shot measures each wire along one axis of the Bloch sphere and gives a sign, ±1. Every term is first written as a
product of one-wire factors of the form offset + scale · sign. Products that agree on the axis of each wire that they
share (they *commute qubit-wise*) form a group. Each product goes to the first group that admits it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, SupportsInt

import numpy as np

from noisegrad.circuit import (
    Circuit,
    Factor,
    Observable,
    Output,
    Pauli,
    PauliExpectations,
    Probabilities,
    Projector,
    Success,
    Term,
    num_columns,
)
from noisegrad.errors import NoisegradError, TooLargeError

#: Grouping takes time in proportion to products × bases. Within these limits that is seconds.
MAX_PRODUCTS = 100_000
MAX_BASES = 1_000

#: A unit vector (x, y, z).
Axis = tuple[float, ...]

PAULI_AXES: dict[str, Axis] = {"X": (1.0, 0.0, 0.0), "Y": (0.0, 1.0, 0.0), "Z": (0.0, 0.0, 1.0)}


class WireFactor(NamedTuple):
    """The value `offset + scale * sign` of one wire, whose sign is ±1 as measured along `axis`."""

    wire: int
    axis: Axis
    offset: float
    scale: float

    def times(self, other: WireFactor) -> WireFactor:
        """The product with a factor on the same wire and axis, in which the squared sign is 1."""
        offset = self.offset * other.offset + self.scale * other.scale
        scale = self.offset * other.scale + self.scale * other.offset
        return self._replace(offset=offset, scale=scale)

    def corrected(self, calibration: np.ndarray) -> WireFactor:
        """The factor with readout error inverted, from the mean signs after preparing 0 and 1, shaped (2, wires)."""
        after_zero, after_one = calibration[:, self.wire].tolist()
        contrast = after_zero - after_one
        offset = self.offset - self.scale * (after_zero + after_one) / contrast
        return self._replace(offset=offset, scale=2 * self.scale / contrast)


class Product(NamedTuple):
    """A coefficient times a product of one-wire factors, which adds to one column of the outputs."""

    column: int
    coefficient: float
    factors: tuple[WireFactor, ...]

    def term(self) -> Term:
        """The product as a term of an observable, which needs no basis change."""
        return Term(self.coefficient, tuple(map(_along_its_axis, self.factors)))

    def two_values(self) -> tuple[float, float] | None:
        """The only two values that a shot can give, if this is a Pauli string or a product projector."""
        if all(factor.offset == 0 for factor in self.factors):
            value = self.coefficient * math.prod(factor.scale for factor in self.factors)
            return value, -value
        if all(abs(factor.offset) == abs(factor.scale) for factor in self.factors):
            return self.coefficient * math.prod(2 * factor.offset for factor in self.factors), 0.0
        return None


@dataclass
class Group:
    """Products that agree on the axis of each wire. `axes` is their basis."""

    axes: dict[int, Axis] = field(default_factory=dict)
    products: list[Product] = field(default_factory=list)

    @property
    def wires(self) -> list[int]:
        return sorted(self.axes)

    def admits(self, product: Product) -> bool:
        return all(self.axes.get(factor.wire, factor.axis) == factor.axis for factor in product.factors)

    def add(self, product: Product) -> None:
        self.axes.update((factor.wire, factor.axis) for factor in product.factors)
        self.products.append(product)

    def with_basis_change(self, circuit: Circuit) -> Circuit:
        """The circuit, then a noise-free rotation of each axis onto Z."""
        circuit = circuit.copy()
        for wire, (x, y, z) in self.axes.items():
            if x or y:
                azimuth = math.atan2(y, x)
                polar = math.atan2(math.hypot(x, y), z)
                circuit.rz(-azimuth, wire).ry(-polar, wire)
        return circuit

    def values(self, signs: np.ndarray, width: int) -> np.ndarray:
        """What each shot adds to each output, from its signs on `wires`: (..., wires) to (..., width)."""
        values = np.zeros((signs.size // len(self.axes), width))
        for column, shot_values in self._product_values(signs):
            values[:, column] += shot_values
        return values.reshape(*signs.shape[:-1], width)

    def totals(self, signs: np.ndarray, width: int) -> np.ndarray:
        """The `values` summed over the shots, without an array of shots × width."""
        totals = np.zeros(width)
        for column, shot_values in self._product_values(signs):
            totals[column] += shot_values.sum()
        return totals

    def _product_values(self, signs: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """The column of each product, and its value in each shot."""
        by_wire = dict(zip(self.wires, np.ascontiguousarray(signs.reshape(-1, len(self.axes)).T)))
        for column, coefficient, factors in self.products:
            readings = (factor.offset + factor.scale * by_wire[factor.wire] for factor in factors)
            yield column, coefficient * functools.reduce(np.multiply, readings)

    def two_values(self) -> tuple[float, float] | None:
        """The only two values that a shot can give, for a lone Pauli string or product projector."""
        return self.products[0].two_values() if len(self.products) == 1 else None

    def observable(self) -> Observable:
        """The sum of the products, as it is after the basis change."""
        return Observable(
            Term(coefficient, tuple(map(_along_z, factors))) for _, coefficient, factors in self.products
        )

    def corrected(self, calibration: np.ndarray) -> Group:
        """The group with readout error inverted, as in `WireFactor.corrected`."""
        products = [
            product._replace(factors=tuple(factor.corrected(calibration) for factor in product.factors))
            for product in self.products
        ]
        return Group(self.axes, products)


@functools.lru_cache(maxsize=4096)
def _along_its_axis(factor: WireFactor) -> Factor:
    return Factor((factor.wire,), np.array([factor.offset, *(factor.scale * part for part in factor.axis)]))


def _along_z(factor: WireFactor) -> Factor:
    return Factor((factor.wire,), np.array([factor.offset, 0, 0, factor.scale]))


def group_outputs(outputs: Sequence[Output], any_axis: bool = True) -> tuple[np.ndarray, list[Group]]:
    """The constant part of each column of the outputs, and the groups that measure the rest.

    With `any_axis`, a one-wire factor is measured along its own axis. Otherwise it is split along X, Y and Z.
    """
    observables = [observable for output in outputs for observable in _column_observables(output)]
    constants = np.zeros(len(observables))
    groups: list[Group] = []
    for count, product in enumerate(_products(observables, any_axis), 1):
        if not product.factors:
            constants[product.column] += product.coefficient
            continue
        group = next((group for group in groups if group.admits(product)), None)
        if group is None:
            group = Group()
            groups.append(group)
        _check_size(count, len(groups))
        group.add(product)
    return constants, groups


def success_columns(outputs: Sequence[Output]) -> np.ndarray:
    """A mask of the outputs' columns that are the probability of passing the postselection."""
    return np.repeat([isinstance(output, Success) for output in outputs], list(map(num_columns, outputs)))


def _check_size(products: SupportsInt, bases: SupportsInt) -> None:
    if int(products) > MAX_PRODUCTS or int(bases) > MAX_BASES:
        raise TooLargeError(
            f"Sampling these outputs takes more than {MAX_PRODUCTS:,} terms or {MAX_BASES:,} bases. "
            "Measure fewer wires, or give a target state as a Circuit instead of amplitudes."
        )


def _column_observables(output: Output) -> list[Observable]:
    """An observable for each column of an output."""
    if isinstance(output, Observable):
        return [output]
    if isinstance(output, Success):  # no basis measures it: every shot does
        return [Observable()]
    if isinstance(output, Probabilities):
        _check_size(num_columns(output), 1)
        return [Projector(word, output.wires) for word in _words("01", len(output.wires))]
    if isinstance(output, PauliExpectations):
        _check_size(num_columns(output), 3 ** len(output.wires))
        return [Pauli(word, output.wires) for word in _words("IXYZ", len(output.wires))]
    raise NoisegradError(
        f"A {type(output).__name__} output cannot be sampled. Use observables or Probabilities."
    )


def _words(letters: str, length: int) -> Iterator[str]:
    return map("".join, itertools.product(letters, repeat=length))


def _products(observables: Sequence[Observable], any_axis: bool) -> Iterator[Product]:
    """Every term of every column, multiplied out."""
    for column, observable in enumerate(observables):
        for coefficient, factors in observable.terms:
            if not coefficient:
                continue
            for summands in itertools.product(*(_expand(factor, any_axis) for factor in factors)):
                weight = math.prod(summand.weight for summand in summands)
                wire_factors = tuple(factor for summand in summands for factor in summand.factors)
                yield Product(column, coefficient * weight, wire_factors)


class _Summand(NamedTuple):
    weight: float
    factors: tuple[WireFactor, ...]


def _expand(factor: Factor, any_axis: bool) -> list[_Summand]:
    """A factor of an observable as a weighted sum of products of one-wire factors."""
    wires, table = factor
    if len(wires) == 1:
        measurement = _one_measurement(tuple(table.tolist()), any_axis)
        if measurement:
            return [_Summand(1.0, (WireFactor(wires[0], *measurement),))]
    # Pauli strings with no identity in them each need a basis of their own.
    without_identity = table[(slice(1, 4),) * len(wires)]
    _check_size(np.count_nonzero(table), np.count_nonzero(without_identity))
    summands = []
    for string in zip(*np.nonzero(table)):
        letters = [(wire, "IXYZ"[pauli]) for wire, pauli in zip(wires, string) if pauli]
        paulis = tuple(WireFactor(wire, PAULI_AXES[letter], 0.0, 1.0) for wire, letter in letters)
        summands.append(_Summand(table[string], paulis))
    return summands


@functools.lru_cache(maxsize=256)
def _one_measurement(table: tuple[float, ...], any_axis: bool) -> tuple[Axis, float, float] | None:
    """The axis, offset and scale of a one-wire operator with these Pauli coefficients, if one measurement reads it."""
    offset = table[0]
    vector = np.array(table[1:])
    components = np.count_nonzero(vector)
    if components == 0 or (components > 1 and not any_axis):
        return None
    # Opposite directions are one measurement, so the axis takes the sign that is positive.
    scale = math.copysign(math.hypot(*vector), vector.sum() or vector[vector != 0][0])
    axis = (vector / scale).round(14) + 0.0  # equal axes must compare equal, and −0.0 becomes 0.0
    return tuple(axis.tolist()), offset, scale
