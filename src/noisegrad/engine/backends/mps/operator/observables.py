"""Write each column of the outputs as a chain of tensors in the Pauli basis.

A column is a sum of *products* of one-wire operators. Its chain is a finite automaton that reads a product from left
to right. Up to a product's *pivot* site, the index of a bond stands for the operators that were read so far. After the
pivot it stands for those that are still to come. Products share the indices that they have in common, so a sum of
local terms has a small bond at any width.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from noisegrad.circuit import Factor, PauliExpectations, Term
from noisegrad.engine.frontend.light_cones import Request

#: A one-wire operator, as its coefficients of I, X, Y and Z.
Operator = tuple[float, ...]

_PAULIS: list[Operator] = [tuple(row) for row in np.eye(4).tolist()]
_IDENTITY = _PAULIS[0]
_PROJECTORS: list[Operator] = [(0.5, 0.0, 0.0, 0.5), (0.5, 0.0, 0.0, -0.5)]

# Every inner bond has these two indices: nothing has been read yet, and nothing is still to come.
_START = 0
_DONE = 1


class Product(NamedTuple):
    """A term of a column: a coefficient times the operators on some sites, of which one is the pivot."""

    column: int
    coefficient: float
    operators: dict[int, Operator]
    pivot: int


class _Transition(NamedTuple):
    """An entry of a site's tensor, between an index of its left bond and one of its right."""

    site: int
    left: int
    right: int
    operator: Operator
    coefficient: float


def count_products(request: Request) -> int:
    """How many products `products_of` would give."""
    if not isinstance(request.target, Term):
        return request.width
    wide_tables = [table for wires, table in request.target.factors if len(wires) > 1]
    return math.prod([int(np.count_nonzero(table)) for table in wide_tables])


def products_of(request: Request, site_of: dict[int, int]) -> Iterator[Product]:
    """A term with its factors on several wires multiplied out, or one product for each column of a table."""
    target = request.target
    sites = [site_of[wire] for wire in target.wires]
    pivot = sorted(sites)[len(sites) // 2] if sites else 0
    if isinstance(target, Term):
        for choice in itertools.product(*map(_summands, target.factors)):
            coefficient = target.coefficient * math.prod([value for value, _ in choice])
            operators = [operator for _, summand in choice for operator in summand]
            yield Product(request.column, coefficient, _by_site(sites, operators), pivot)
    else:
        alphabet = _PAULIS if isinstance(target, PauliExpectations) else _PROJECTORS
        for offset, word in enumerate(itertools.product(alphabet, repeat=len(sites))):
            yield Product(request.column + offset, 1.0, _by_site(sites, word), pivot)


def _summands(factor: Factor) -> list[tuple[float, list[Operator]]]:
    """The factor as a sum: each summand's coefficient, and its operator on each wire."""
    if len(factor.wires) == 1:
        return [(1.0, [tuple(factor.table.tolist())])]
    strings = np.argwhere(factor.table).tolist()
    return [(factor.table.item(*letters), [_PAULIS[letter] for letter in letters]) for letters in strings]


def _by_site(sites: Sequence[int], operators: Sequence[Operator]) -> dict[int, Operator]:
    return {site: operator for site, operator in zip(sites, operators) if operator != _IDENTITY}


def _identity_apart(product: Product) -> list[Product]:
    """A product on one site as its multiple of the identity and the rest, such as I/2 and Z/2 for a probability."""
    if len(product.operators) != 1:
        return [product]
    [(site, (identity, *bloch))] = product.operators.items()
    constant = product._replace(coefficient=identity * product.coefficient, operators={})
    return [constant, product._replace(operators={site: (0.0, *bloch)})] if any(bloch) else [constant]


def _norm(product: Product) -> float:
    """The size of its largest eigenvalue."""
    norms = [abs(identity) + math.hypot(*bloch) for identity, *bloch in product.operators.values()]
    return abs(product.coefficient) * math.prod(norms)


class ProductSum:
    """The products of one column, as a constant and a chain.

    Attributes:
        constant: The sum of the products without operators. In the chain it would take up room and outweigh the rest.
        extent: A bound on the size of the chain's expectation.
        heaviest: The most operators in a product.
        bonds: The dimension of each cut, with 2 at either end until `tensors` closes them.
    """

    def __init__(self, products: Sequence[Product], num_sites: int) -> None:
        products = [part for product in products for part in _identity_apart(product)]
        self.constant = sum([product.coefficient for product in products if not product.operators])
        products = [product for product in products if product.operators]
        self.extent = sum(map(_norm, products))
        self.heaviest = max([len(product.operators) for product in products], default=0)
        self.bonds = [2] * (num_sites + 1)
        self._transitions: list[_Transition] = []
        self._indices: dict[tuple[int, int, Operator, int], int] = {}
        for product in products:
            self._add(product)
        self._indices.clear()

    def tensors(self, scales: np.ndarray) -> list[np.ndarray]:
        """The tensors, each shaped (left bond, 4, right bond), with the coefficients of I, X, Y and Z so scaled."""
        tensors = [np.zeros((left, 4, right)) for left, right in itertools.pairwise(self.bonds)]
        for tensor in tensors:
            tensor[_START, 0, _START] = tensor[_DONE, 0, _DONE] = scales[0]
        for site, left, right, operator, coefficient in self._transitions:
            tensors[site][left, :, right] += coefficient * scales * operator
        tensors[0] = tensors[0][[_START]]
        tensors[-1] = tensors[-1][:, :, [_DONE]]
        return tensors

    def _add(self, product: Product) -> None:
        """Make the transitions that lead to a product's pivot from both sides, and the one at the pivot."""
        operators = product.operators
        pivot = product.pivot
        left = _START
        for site in range(min(operators), pivot):
            left = self._next_index(site, left, operators.get(site, _IDENTITY), 1)
        right = _DONE
        for site in range(max(operators), pivot, -1):
            right = self._next_index(site, right, operators.get(site, _IDENTITY), -1)
        operator = operators.get(pivot, _IDENTITY)
        self._transitions.append(_Transition(pivot, left, right, operator, product.coefficient))

    def _next_index(self, site: int, index: int, operator: Operator, direction: int) -> int:
        """The index on the far side of a site, for a reader that goes right (1) or left (−1)."""
        key = site, index, operator, direction
        if key not in self._indices:
            cut = site + 1 if direction > 0 else site
            new_index = self._indices[key] = self.bonds[cut]
            self.bonds[cut] += 1
            left, right = (index, new_index) if direction > 0 else (new_index, index)
            self._transitions.append(_Transition(site, left, right, operator, 1.0))
        return self._indices[key]
