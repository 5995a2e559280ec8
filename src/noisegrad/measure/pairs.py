"""The covariance of one shot as expectation values, which a simulation gives without drawing a bit.

The terms of a group commute, so the product of two of them is an observable too. A sum G = Σ Tᵢ has the variance

    ⟨G²⟩ − ⟨G⟩² = Σᵢⱼ ⟨Tᵢ Tⱼ⟩ − ⟨Tᵢ⟩⟨Tⱼ⟩.

Two terms whose light cones share no wire are independent, so their pair is left out. Global depolarizing noise lies in
every light cone, and postselection conditions all terms on one event, so with those every pair counts. Readout error
needs no care: a product is taken of the signs that were read, and the engine applies the error to it as to any output.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from noisegrad.circuit import Circuit, Observable, Term, deferred
from noisegrad.engine import cone_wires
from noisegrad.errors import TooLargeError
from noisegrad.measure.grouping import Group, Product, WireFactor
from noisegrad.measure.zz_rotations import with_zz_rotations

#: Each pair is a term to write down and to plan for. This many take about a minute.
MAX_PAIRS = 200_000

#: A sum of products: the coefficient of each, by its factors.
_Sum = dict[tuple[WireFactor, ...], float]


class TooManyPairs(TooLargeError):
    """No method of simulation would help."""


class PairMoments:
    """The observables whose expectations give the summed covariance of some groups, for one shot in each.

    Attributes:
        circuit: The circuit to simulate them on. It is equivalent to the one given, and may have narrower light cones.
        outputs: Each product by itself, and then Σ Tᵢ Tⱼ for each pair of columns that has overlapping products.
        num_terms: How many terms those observables have together.
    """

    def __init__(self, circuit: Circuit, groups: Sequence[Group], width: int) -> None:
        self.circuit = circuit.replace(with_zz_rotations(circuit.operations))
        self._width = width
        # Within a group the columns then rise, so a pair i ≤ j falls in the upper triangle of the covariance.
        by_column = [sorted(group.products, key=lambda product: product.column) for group in groups]
        products = [product for members in by_column for product in members]
        first, second = _overlapping_pairs(self.circuit, by_column)

        columns = np.array([product.column for product in products])
        # On the diagonal, the pair (i, j) stands for (j, i) as well.
        multiplicities = np.where((first != second) & (columns[first] == columns[second]), 2.0, 1.0)
        cells, cell_of_pair = np.unique(columns[first] * width + columns[second], return_inverse=True)
        sums: list[_Sum] = [defaultdict(float) for _ in cells]
        for i, j, cell, multiplicity in zip(first, second, cell_of_pair, multiplicities.tolist()):
            coefficient, factors = _multiplied(products[i], products[j])
            if coefficient:
                sums[cell][factors] += multiplicity * coefficient

        self.outputs = [Observable([product.term()]) for product in products] + list(map(_observable, sums))
        self.num_terms = sum(len(output.terms) for output in self.outputs)
        self._num_products = len(products)
        self._pairs = first, second
        self._multiplicities = multiplicities
        self._cell_of_pair = cell_of_pair
        self._rows, self._columns = np.divmod(cells, width)

    def sample(self, count: int) -> Observable:
        """The sum of up to so many of the terms, which are spread evenly over them all."""
        terms = [term for output in self.outputs for term in output.terms if term.factors]
        stride = -(-len(terms) // count)
        return Observable(terms[stride // 2 :: stride])

    def covariance(self, expectations: np.ndarray) -> np.ndarray:
        """From the expectations of `outputs`, shaped (..., outputs), to the covariance, (..., width, width)."""
        first, second = self._pairs
        covariance = np.zeros((*expectations.shape[:-1], self._width, self._width))
        for index in np.ndindex(expectations.shape[:-1]):
            means, second_moments = np.split(expectations[index], [self._num_products])
            if_independent = np.bincount(
                self._cell_of_pair, self._multiplicities * means[first] * means[second]
            )
            upper = second_moments - if_independent
            covariance[index][self._rows, self._columns] = upper
            covariance[index][self._columns, self._rows] = upper
        return covariance


def _overlapping_pairs(circuit: Circuit, groups: Sequence[Sequence[Product]]) -> np.ndarray:
    """The pairs i ≤ j within each group that may be correlated, shaped (2, pairs). Products are numbered throughout."""
    cones = _cones(circuit, [product.term() for members in groups for product in members])
    pairs: list[tuple[int, int]] = []
    end = 0
    for members in groups:
        start = end
        end += len(members)
        for i in range(start, end):
            pairs += [(i, j) for j in range(i, end) if cones[i] & cones[j]]
            if len(pairs) > MAX_PAIRS:
                raise TooManyPairs(
                    f"The shot noise of these outputs depends on more than {MAX_PAIRS:,} pairs of terms. "
                    "Measure fewer terms."
                )
    return np.transpose(pairs)


def _cones(circuit: Circuit, terms: Sequence[Term]) -> list[int]:
    """The wires of each term's light cone, as the bits of an integer."""
    if any(op.kind.is_postselection for op in circuit.operations):
        return [1] * len(terms)
    operations = [op for op in deferred(circuit.operations) if not op.kind.is_readout]
    # Classical bits have huge numbers, so all wires are renumbered in the order in which they appear.
    numbers: dict[int, int] = {}

    def renumbered(wires: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(numbers.setdefault(wire, len(numbers)) for wire in wires)

    operations = [op._replace(wires=renumbered(op.wires)) for op in operations]
    terms = [
        term._replace(
            factors=tuple(factor._replace(wires=renumbered(factor.wires)) for factor in term.factors)
        )
        for term in terms
    ]
    return cone_wires(operations, terms)


def _multiplied(left: Product, right: Product) -> tuple[float, tuple[WireFactor, ...]]:
    """The coefficient and factors of the product of two products of one group."""
    coefficient = left.coefficient * right.coefficient
    by_wire = {factor.wire: factor for factor in left.factors}
    for factor in right.factors:
        if factor.wire in by_wire:
            factor = by_wire.pop(factor.wire).times(factor)
        if factor.scale:
            by_wire[factor.wire] = factor
        else:  # as when a Pauli operator meets itself
            coefficient *= factor.offset
    return coefficient, tuple(sorted(by_wire.values()))


def _observable(products: _Sum) -> Observable:
    return Observable(Product(0, coefficient, factors).term() for factors, coefficient in products.items())
