"""What is read from a chain, as paths through a graph.

Each raw number is the expectation of a product with one 2×2 operator on each site. Many such products begin alike, or
end alike. So each cut of the chain has some *prefix* nodes, which stand for distinct beginnings, and some *suffix*
nodes, which stand for distinct endings. An edge crosses a site, and carries its operator. A product is then a path
through prefixes, one *link* from a prefix to a suffix, and a path through suffixes. Its slot is written on the link.

With a weight on each link, the graph is also the matrix product operator of the weighted sum of all the products.
Node 0 of either sort stands for identities alone.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from noisegrad.circuit import paulis
from noisegrad.errors import TooLargeError

#: Each raw number is a link that takes 32 bytes, and a product of two matrices.
MAX_RAW_NUMBERS = 2**22

#: The columns of a table of edges. `SLOT` is −1 unless the edge is a link.
LEFT_NODE, RIGHT_NODE, OPERATOR, SLOT = range(4)

# The first operators are the Paulis, in the order of their letters, and then the projectors on 0 and 1.
_IDENTITY = 0
_OUTCOMES = (4, 5)


class SiteEdges(NamedTuple):
    """The edges across one site, in tables with a row for each.

    Attributes:
        prefixes: One for each prefix node to its right.
        suffixes: One for each suffix node to its left.
        all_edges: Those and the links together, with each cut's suffixes numbered after its prefixes.
    """

    prefixes: np.ndarray
    suffixes: np.ndarray
    links: np.ndarray
    all_edges: np.ndarray


class Graph(NamedTuple):
    """All that is read from a chain.

    Attributes:
        operators: The 2×2 matrices that the edges number.
        num_nodes: For each cut.
        mixed_raw: The raw numbers of the fully mixed state.
    """

    sites: list[SiteEdges]
    operators: np.ndarray
    num_nodes: np.ndarray
    mixed_raw: np.ndarray


class _Choice(NamedTuple):
    """The operators that the products of one table have on a site, and how far apart their slots are."""

    operators: Sequence[int]
    stride: int


class ChainMeasurements:
    """Collects what `frontend.decompose` asks for, on a chain with the wires in this `order`."""

    def __init__(self, order: Sequence[int]) -> None:
        self._site_of = {wire: site for site, wire in enumerate(order)}
        self._operators = [*paulis.MATRICES, np.diag([1, 0]), np.diag([0, 1])]
        self._operator_numbers: dict[bytes, int] = {}
        # For each site, the node on its far side for each pair of a node on its near side and an operator.
        self._prefixes: list[dict[tuple[int, int], int]] = [{(0, _IDENTITY): 0} for _ in order]
        self._suffixes: list[dict[tuple[int, int], int]] = [{(0, _IDENTITY): 0} for _ in order]
        self._single_links: list[list[tuple[int, ...]]] = [[] for _ in order]
        self._link_tables: list[list[np.ndarray]] = [[] for _ in order]
        self._single_links[0].append((0, 0, _IDENTITY, 0))
        self._mixed_raw = [(slice(0, 1), 1.0)]  # where it is not 0
        self.num_slots = 1

    def pauli_strings(self, wires: Sequence[int], letters: Sequence[Sequence[int]]) -> list[int]:
        if not wires:
            return [0]
        slots = self._add_table(wires, letters)
        if all(options[0] == _IDENTITY for options in letters):
            self._mixed_raw.append((slice(slots.start, slots.start + 1), 1.0))
        return list(slots)

    def probabilities(
        self, wires: Sequence[int], required: Mapping[int, int], eigenbases: Mapping[int, np.ndarray]
    ) -> slice:
        operators = [self._projectors(eigenbases.get(wire)) for wire in wires]
        operators += [[self._projectors(eigenbases.get(wire))[bit]] for wire, bit in required.items()]
        slots = self._add_table([*wires, *required], operators)
        span = slice(slots.start, slots.stop)
        self._mixed_raw.append((span, 0.5 ** len(operators)))
        return span

    def product(self, operators: Mapping[int, np.ndarray]) -> int:
        (slot,) = self._add_table(list(operators), [[self._number_of(each)] for each in operators.values()])
        mixed_value = math.prod(np.trace(each).real / 2 for each in operators.values())
        self._mixed_raw.append((slice(slot, slot + 1), mixed_value))
        return slot

    def graph(self) -> Graph:
        """All that has been asked for."""
        num_prefixes = [1, *map(len, self._prefixes)]
        num_suffixes = [*map(len, self._suffixes), 1]
        sites = []
        for site, tables in enumerate(self._link_tables):
            prefixes = _edges([(near, far, op, -1) for (near, op), far in self._prefixes[site].items()])
            suffixes = _edges([(far, near, op, -1) for (near, op), far in self._suffixes[site].items()])
            links = np.concatenate([_edges(self._single_links[site]), *tables])
            all_edges = np.concatenate([prefixes, links, suffixes])
            all_edges[len(prefixes) :, RIGHT_NODE] += num_prefixes[site + 1]
            all_edges[-len(suffixes) :, LEFT_NODE] += num_prefixes[site]
            sites.append(SiteEdges(prefixes, suffixes, links, all_edges))
        mixed_raw = np.zeros(self.num_slots)
        for slots, value in self._mixed_raw:
            mixed_raw[slots] = value
        return Graph(sites, np.array(self._operators, complex), np.add(num_prefixes, num_suffixes), mixed_raw)

    def _projectors(self, eigenbasis: np.ndarray | None) -> Sequence[int]:
        if eigenbasis is None:
            return _OUTCOMES
        return [self._number_of(np.outer(vector, vector.conj())) for vector in eigenbasis.T]

    def _number_of(self, operator: np.ndarray) -> int:
        """The number of a 2×2 matrix among the operators, to which it is added if it is new."""
        number = self._operator_numbers.setdefault(operator.astype(complex).tobytes(), len(self._operators))
        if number == len(self._operators):
            self._operators.append(operator)
        return number

    def _add_table(self, wires: Sequence[int], operators: Sequence[Sequence[int]]) -> range:
        """The slots for every product with one of `operators[j]` on `wires[j]`. The last wire varies fastest."""
        choices = {}
        count = 1
        for wire, options in zip(reversed(wires), reversed(operators)):
            choices[self._site_of[wire]] = _Choice(options, count)
            count *= len(options)
        slots = range(self.num_slots, self.num_slots + count)
        if slots.stop > MAX_RAW_NUMBERS + 1:
            raise TooLargeError(
                f"An MPS reads at most {MAX_RAW_NUMBERS:,} Pauli strings and probabilities, and these outputs need "
                "more. Tables on fewer wires would help, as would readout errors that are constants."
            )
        self.num_slots = slots.stop

        site = self._link_site(choices, count)
        prefixes = _paths(self._prefixes, range(min(choices), site), choices)
        suffixes = _paths(self._suffixes, range(max(choices), site, -1), choices)
        options, stride = choices.get(site, _NO_CHOICE)
        if count == 1:
            self._single_links[site].append((prefixes[0][0], suffixes[0][0], options[0], slots.start))
            return slots
        links = np.zeros((len(prefixes), len(suffixes), len(options), 4), np.int64)
        links[..., SLOT] = slots.start
        links[..., [LEFT_NODE, SLOT]] += np.array(prefixes)[:, None, None]
        links[..., [RIGHT_NODE, SLOT]] += np.array(suffixes)[:, None]
        links[..., [OPERATOR, SLOT]] += np.array([(op, rank * stride) for rank, op in enumerate(options)])
        self._link_tables[site].append(links.reshape(-1, 4))
        return slots

    def _link_site(self, choices: Mapping[int, _Choice], count: int) -> int:
        """Where few nodes are needed: in the middle of a table, and for one product near the middle of the chain."""
        if count == 1:
            return min(max(len(self._site_of) // 2, min(choices)), max(choices))
        num_prefixes = 1
        for site in sorted(choices):
            num_prefixes *= len(choices[site].operators)
            if num_prefixes > math.isqrt(count):
                break
        return site


_NO_CHOICE = _Choice([_IDENTITY], 0)


def _paths(
    nodes: list[dict[tuple[int, int], int]], sites: range, choices: Mapping[int, _Choice]
) -> list[tuple[int, int]]:
    """Follow each product over some sites, adding the nodes that are new. Give its last node and its slot's offset."""
    paths = [(0, 0)]
    for site in sites:
        known = nodes[site]
        options, stride = choices.get(site, _NO_CHOICE)
        paths = [
            (known.setdefault((node, op), len(known)), offset + rank * stride)
            for node, offset in paths
            for rank, op in enumerate(options)
        ]
    return paths


def _edges(rows: Sequence[tuple[int, ...]]) -> np.ndarray:
    return np.array(rows, np.int64).reshape(-1, 4)
