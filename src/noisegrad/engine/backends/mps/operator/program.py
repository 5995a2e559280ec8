"""What all calls of one problem share: the steps, the matrices as functions of the features, and the observables."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from noisegrad.engine.api import Problem
from noisegrad.engine.backends.mps.core.chain import chain_numbers, largest_bonds
from noisegrad.engine.backends.mps.core.evolution import Segments, plan_segments
from noisegrad.engine.backends.mps.core.fusion import fuse
from noisegrad.engine.backends.mps.core.schedule import Schedule
from noisegrad.engine.backends.mps.operator.lowering import lower
from noisegrad.engine.backends.mps.operator.matrices import BlockMatrices
from noisegrad.engine.backends.mps.operator.observables import (
    Product,
    ProductSum,
    count_products,
    products_of,
)
from noisegrad.engine.frontend.expressions import Expressions
from noisegrad.engine.frontend.ladders import has_ladders
from noisegrad.engine.frontend.light_cones import Request, requests_of
from noisegrad.errors import TooLargeError

#: The numbers on a site: the coefficients of I, X, Y and Z.
DIMENSION = 4

#: The most columns of outputs. Each goes back through the circuit by itself.
MAX_COLUMNS = 1024

#: The most products in all the observables together. They are expanded in Python, which takes seconds here.
MAX_PRODUCTS = 2**17

#: The largest bond that an observable may have before it is compressed, which cannot be interrupted.
MAX_OBSERVABLE_BOND = 512

#: The most wires in the light cone. The squared norm of a pure state is 2ⁿ, and must not overflow.
MAX_WIRES = 900

#: The partners of a wire on a cubic or a triangular lattice.
_MAX_LATTICE_PARTNERS = 6

#: How many arrays as long as all the matrices, and how many as long as the steps, are alive at once in an evaluation.
_MATRIX_COPIES = 7
_STEP_COPIES = 24


class Program:
    """A problem, lowered to steps on a chain. One that is past a limit of size raises `TooLargeError`.

    Attributes:
        expressions: Gives the values of the features in a call.
        columns: The observable of each column, on the final order of the wires.
        has_ladders: Whether the light cone has any (frontend/ladders.py).
        is_dense: Whether a wire has more partners, on average, than it has on any usual lattice.
    """

    def __init__(self, problem: Problem) -> None:
        _check_limit(problem.width, MAX_COLUMNS, "columns of outputs", "Measure fewer wires.")
        requests = requests_of(problem.outputs)
        _check_limit(sum(map(count_products, requests)), MAX_PRODUCTS, "terms", "Use a shorter observable.")
        wires, operations = lower(problem.operations, requests)
        _check_limit(len(wires), MAX_WIRES, "wires in the outputs' light cone", "Use a narrower circuit.")

        self.has_ladders = has_ladders(operations)
        pairs = {frozenset(op.wires) for op in operations if len(op.wires) == 2}
        self.is_dense = 2 * len(pairs) > _MAX_LATTICE_PARTNERS * len(wires)
        blocks = fuse([op.wires for op in operations])
        self.block_wires = [block.wires for block in blocks]
        self.schedule = Schedule(self.block_wires, wires, DIMENSION)
        self.matrices = BlockMatrices(operations, blocks, self.schedule.matrix_starts)
        self.columns = _columns(requests, self.schedule.final_order, problem.width)
        self._observable_bonds = np.max([column.bonds for column in self.columns], axis=0)
        _check_limit(
            self._observable_bonds.max(),
            MAX_OBSERVABLE_BOND,
            "different terms across one cut of the chain",
            "Use a sum of local terms.",
        )
        # Lowering has added limits on prepared amplitudes, and left out operations whose limits still hold.
        preparations = [op for op in operations if op.kind.name == "prepare"]
        checked = dataclasses.replace(problem, operations=[*problem.operations, *preparations])
        self.expressions = Expressions(checked, self.matrices.features)

    def segments(self, bond: int, room: float) -> Segments:
        """How an evaluation fits into so many bytes. Their `numbers` count all that it holds."""
        schedule = self.schedule
        bonds = largest_bonds(schedule.num_sites, DIMENSION, bond)
        besides = (
            chain_numbers(bonds, DIMENSION, 0)  # the copy of the final state
            + 3 * chain_numbers(self._observable_bonds, DIMENSION, 1)
            + _MATRIX_COPIES * len(self.matrices.weight_changes)
            + _STEP_COPIES * len(schedule.steps)
            + self.matrices.working_numbers
        )
        segments = plan_segments(schedule, bond, room / 8 - besides)
        return segments._replace(numbers=segments.numbers + besides)


def _check_limit(count: int, limit: int, what: str, advice: str) -> None:
    if count > limit:
        raise TooLargeError(f"MPO takes up to {limit:,} {what}, and this job has {count:,}. {advice}")


def _columns(requests: Sequence[Request], order: Sequence[int], width: int) -> list[ProductSum]:
    site_of = {wire: site for site, wire in enumerate(order)}
    by_column: list[list[Product]] = [[] for _ in range(width)]
    for request in requests:
        for product in products_of(request, site_of):
            by_column[product.column].append(product)
    return [ProductSum(products, len(order)) for products in by_column]
