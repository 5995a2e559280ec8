"""Find a cheap order in which to contract a network, from its shape alone.

A route first merges small neighbours, and then one running tensor absorbs what is left. Several ways of
doing each are tried, and the cheapest by a simple model of the kernels wins.
"""

from __future__ import annotations

import heapq
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from noisegrad.engine.cones import Network, Part
from noisegrad.engine.program import GROUP, LANES, WIDTH

DENSE_SIZE = 256  # a running tensor of this size may leave the tape
MOST_TERMS = 2**24

# Seconds for a value and gradient: of a term, of a multiplication in a pass, and of starting a pass.
TERM, PRODUCT, START = 3e-9, 0.3e-9, 0.6e-6


class Route(NamedTuple):
    """`merges` make new tensors, numbered after the network's own. Steps before `dense` may leave the tape."""

    cost: float
    split: bool
    merges: list[tuple[int, int]]
    order: list[int]
    dense: int
    sizes: list[float]  # of the running tensor after each step
    costs: list[float]


@dataclass(slots=True)
class _Node:
    """Sizes are in bits (log₂), as are the `links` to neighbours. A pinned node is never merged."""

    bits: float
    links: dict[int, float]
    nonzeros: float = 1.0
    varies: bool = False
    wire: int = 0
    time: float = 0.0
    pinned: bool = False


Graph = dict[int, _Node]


def _graph(parts: Sequence[Part], pinned: int) -> Graph:
    graph: Graph = {}
    holders: dict[int, int] = {}
    for i, (tensor, wire, time, nonzeros) in enumerate(parts):
        node = graph[i] = _Node(math.log2(tensor.size), {}, nonzeros, tensor.varies, wire, time)
        node.pinned = i >= len(parts) - pinned
        for leg, dimension in tensor.legs.items():
            if (j := holders.setdefault(leg, i)) != i:
                node.links[j] = graph[j].links[i] = node.links.get(j, 0.0) + math.log2(dimension)
    return graph


def _size(bits: float) -> float:
    return 2.0 ** min(bits, 900.0)


def _term_cost(terms: float, varies: bool, batch: int) -> float:
    return TERM * terms * (max(1.0, 1.5 * batch / WIDTH) if varies else 1.0)


class _Clusters(NamedTuple):
    graph: Graph
    merges: list[tuple[int, int]]
    cost: float


def _merge(
    start: _Clusters, batch: int, score: Callable[[_Node, _Node, float, float], float | None]
) -> _Clusters:
    """Merge neighbours, lowest `score(a, b, size, nonzeros)` first, until it allows no more."""
    graph = {
        i: _Node(n.bits, dict(n.links), n.nonzeros, n.varies, n.wire, n.time, n.pinned)
        for i, n in start.graph.items()
    }
    merges, cost, new = list(start.merges), start.cost, len(graph) + 2 * len(start.merges)
    heap: list[tuple[float, int, int, float, float]] = []

    def offer(i: int) -> None:
        a = graph[i]
        for j, shared in a.links.items():
            b = graph[j]
            if j < i and a.varies == b.varies and not (a.pinned or b.pinned):
                bits, work = a.bits + b.bits - 2 * shared, a.nonzeros * b.nonzeros / 2.0**shared
                if (rank := score(a, b, 2.0**bits, min(work, 2.0**bits))) is not None:
                    heapq.heappush(heap, (rank, i, j, bits, work))

    for i in graph:
        offer(i)
    while heap:
        _, i, j, bits, work = heapq.heappop(heap)
        if i not in graph or j not in graph:
            continue
        a, b = graph.pop(i), graph.pop(j)
        links: dict[int, float] = {}
        for k, shared in (*a.links.items(), *b.links.items()):
            if k in graph:
                other = graph[k].links
                other.pop(i, None), other.pop(j, None)
                links[k] = other[new] = links.get(k, 0.0) + shared
        host = a if a.bits >= b.bits else b
        graph[new] = _Node(bits, links, max(1.0, min(work, 2.0**bits)), a.varies, host.wire, host.time)
        merges.append((i, j))
        cost += _term_cost(work, a.varies, batch)
        offer(new)
        new += 1
    return _Clusters(graph, merges, cost)


def _sparse(a: _Node, b: _Node, size: float, nonzeros: float) -> float | None:
    """Allow merges that do not grow a tensor and leave its rows short enough for one group each."""
    if size > 1.001 * 2.0 ** max(a.bits, b.bits) or size > 4096:
        return None
    if nonzeros > max(GROUP * math.sqrt(size), a.nonzeros, b.nonzeros):
        return None
    return size / 2.0 ** max(a.bits, b.bits) + nonzeros / (1e3 * max(a.nonzeros, b.nonzeros, 1))


def _up_to(limit: int, rng: random.Random | None = None) -> Callable[..., float | None]:
    def score(a: _Node, b: _Node, size: float, nonzeros: float) -> float | None:
        both = 2.0**a.bits + 2.0**b.bits
        if size > limit or 2.0 ** (a.bits + b.bits) * size > (16 * limit) ** 2:
            return None
        return size / both * (rng.lognormvariate(0, 0.4) if rng else 1.0) + size * 1e-9

    return score


def _grow(graph: Graph, start: int, rank: Callable[[int, int], float]) -> list[int]:
    """From `start`, always absorb the neighbour that leaves the smallest tensor; `rank(node, step)` breaks ties."""
    order: list[int] = []
    growth = {i: node.bits for i, node in graph.items()}
    ties: dict[int, float] = {}
    heap, others = [(0.0, 0.0, start)], iter(graph)
    while growth:
        i = heapq.heappop(heap)[2] if heap else next(others)
        if growth.pop(i, None) is None:
            continue
        order.append(i)
        for j, shared in graph[i].links.items():
            if j in growth:
                growth[j] -= 2 * shared
                if j not in ties:
                    ties[j] = rank(j, len(order))
                heapq.heappush(heap, (round(growth[j], 6), ties[j], j))
    return order


def _levels(graph: Graph, start: int) -> dict[int, int]:
    """Distances from `start`, nearest first."""
    levels, queue = {start: 0}, [start]
    for i in queue:
        for j in graph[i].links:
            if j not in levels:
                levels[j] = levels[i] + 1
                queue.append(j)
    return levels


def _sweep(graph: Graph, rng: random.Random | None) -> list[int]:
    """A narrow order that starts at the graph's rim."""
    start = rng.choice(list(graph)) if rng else next(iter(graph))
    start = next(reversed(_levels(graph, start)))
    if rng is None:
        return _grow(graph, start, lambda _, step: step)
    levels, blur = _levels(graph, start), rng.choice([0.5, 3.0, 20.0])
    sign = rng.choice([1, 1, -1])
    if rng.random() < 0.5:
        return sorted(graph, key=lambda i: levels.get(i, -1) + rng.random())
    return _grow(graph, start, lambda _, step: sign * step + blur * rng.random())


def _across(graph: Graph, rng: random.Random | None, direction: int) -> list[int]:
    """Wire by wire, with the wires in a narrow order that owes nothing to their numbers."""
    wires: Graph = {}
    for node in graph.values():
        wire = wires.setdefault(node.wire, _Node(0.0, {}))
        for j, shared in node.links.items():
            if (other := graph[j].wire) != node.wire:
                wire.links[other] = wire.links.get(other, 0.0) + shared
                wire.bits += shared
    place = {wire: k for k, wire in enumerate(_sweep(wires, rng))}
    return sorted(graph, key=lambda i: (place[graph[i].wire], direction * graph[i].time))


def _price(clusters: _Clusters, order: list[int], split: bool, batch: int) -> Route:
    """The route for an order, run wholly on the tape or with large steps as passes, whichever is cheaper."""
    graph, seen, bits, varies = clusters.graph, set(), 0.0, False
    sizes, terms, taped, passes, size, first_varying = [], [], [], [], 1.0, len(order)
    for step, i in enumerate(order):
        node = graph[i]
        shared = sum([link for j, link in node.links.items() if j in seen])
        seen.add(i)
        spectators, before = _size(bits - shared), size
        bits += node.bits - 2 * shared
        size = _size(bits)
        if node.varies and not varies:
            varies, first_varying = True, step
        sizes.append(size)
        terms.append(0.7 * spectators * node.nonzeros)
        taped.append(_term_cost(terms[-1], varies, batch))
        work = max(node.nonzeros, GROUP * (size + before) / (2 * spectators))
        large = max(size, before) > DENSE_SIZE - 1
        passes.append(START + PRODUCT * max(spectators, 2 * LANES) * work if large else 0.0)

    def costs(dense: int) -> list[float]:
        repeats = batch if dense > first_varying else 1
        if sum(terms[dense:]) > MOST_TERMS:
            return [math.inf]
        head = [repeats * (p or TERM * t) for p, t in zip(passes[:dense], terms)]
        return head + taped[dense:]

    choices = {dense: costs(dense) for dense in ({0, first_varying, len(order)} if any(passes) else {0})}
    dense = min(choices, key=lambda d: (sum(choices[d]), d))
    return Route(
        clusters.cost + sum(choices[dense]), split, clusters.merges, order, dense, sizes, choices[dense]
    )


class _Search:
    def __init__(self, network: Network, pinned: int, batch: int) -> None:
        self.network, self.pinned, self.batch = network, pinned, batch
        self._bases: dict[bool, _Clusters] = {}

    def base(self, split: bool) -> _Clusters:
        if split not in self._bases:
            graph = _graph(self.network.split if split else self.network.whole, self.pinned)
            self._bases[split] = _merge(_Clusters(graph, [], 0.0), self.batch, _sparse)
        return self._bases[split]

    def routes(self, clusters: _Clusters, split: bool, order: list[int]) -> Iterator[Route]:
        yield _price(clusters, order, split, self.batch)
        graph = clusters.graph
        varying = sorted((i for i in order if graph[i].varies), key=lambda i: -graph[i].time)
        if varying and self.batch > 1:  # the observable goes backwards once, and meets the inputs last
            yield _price(clusters, [i for i in order if not graph[i].varies] + varying, split, self.batch)

    def across(self, rng: random.Random | None, direction: int) -> Iterator[Route]:
        return self.routes(self.base(True), True, _across(self.base(True).graph, rng, direction))

    def tree(self, limit: int, rng: random.Random | None) -> Iterator[Route]:
        clusters = _merge(self.base(True), self.batch, _up_to(limit, rng))
        return self.routes(clusters, True, _sweep(clusters.graph, rng))

    def in_time(self, direction: int) -> Iterator[Route]:
        clusters = self.base(False)
        order = sorted(clusters.graph, key=lambda i: direction * clusters.graph[i].time)
        yield from self.routes(clusters, False, order)
        yield from self.routes(
            clusters, False, _grow(clusters.graph, order[0], lambda i, _: direction * clusters.graph[i].time)
        )

    def at_random(self, rng: random.Random) -> Iterator[Route]:
        choice, split = rng.random(), rng.random() < 0.5
        if choice < 0.35:
            return self.across(rng, rng.choice([1, -1]))
        if choice < 0.75:
            return self.tree(rng.choice([16, 64, 256, 1024, 4096]), rng)
        return self.routes(self.base(split), split, _sweep(self.base(split).graph, rng))


def find_route(network: Network, pinned: int, batch: int, uses: int = 1) -> Route:
    """The cheapest route found. The last `pinned` parts stay unmerged; `uses` networks will follow the route."""
    if not network.whole:
        return Route(0.0, False, [], [], 0, [], [])
    search, count = _Search(network, pinned, batch), len(network.split)
    best = min(*search.across(None, -1), *search.tree(64, None))
    if count > 1000 and best.cost < 1e-6 * count:  # a wide, shallow circuit: nothing else will beat the sweep
        return best
    best = min(
        best, *search.across(None, 1), *search.tree(256, None), *search.in_time(1), *search.in_time(-1)
    )
    # The search goes on for about as long as ten evaluations, counted in tries so that plans repeat exactly.
    rng, tries = random.Random(0), 0
    while (tries := tries + 1) * count * 12e-6 < min(
        10 * uses * best.cost + 0.01, 0.05 + best.cost * uses, 2.0
    ):
        best = min(best, *search.at_random(rng))
    return best
