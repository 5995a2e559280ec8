"""Orders in which one running tensor can absorb a graph's nodes while keeping few legs open."""

from __future__ import annotations

import heapq
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisegrad.engine.backends.density.planning.graph import Graph, Node
from noisegrad.engine.backends.density.program import GROUP
from noisegrad.engine.runtime.jit import inner, kernel

#: A random sweep disturbs its tie-breaks by up to one of these numbers of steps.
_TIE_NOISES = 0.5, 3.0, 20.0
#: Annealing reuses its random numbers after so many. It is a prime, so that they then meet other pairs of nodes.
_MAX_DRAWS = 65_521


class Annealing(NamedTuple):
    """How long to anneal, and the temperatures to start from, in units of the mean work of a step."""

    moves_per_node: int
    temperatures: tuple[float, ...]


def grow(graph: Graph, start: int, rank: Callable[[int, int], float]) -> list[int]:
    """From `start`, always absorb the neighbour that leaves the smallest tensor. `rank(node, step)` breaks ties."""
    order: list[int] = []
    growth = {
        i: node.bits for i, node in graph.items()
    }  # of the running tensor, for each node that is still out
    ranks: dict[int, float] = {}
    neighbours = [(0.0, 0.0, start)]
    all_nodes = iter(graph)  # to go on with once a connected part is finished
    while growth:
        i = heapq.heappop(neighbours)[2] if neighbours else next(all_nodes)
        if growth.pop(i, None) is None:
            continue
        order.append(i)
        for j, shared in graph[i].links.items():
            if j in growth:
                growth[j] -= 2 * shared
                if j not in ranks:
                    ranks[j] = rank(j, len(order))
                heapq.heappush(neighbours, (round(growth[j], 6), ranks[j], j))
    return order


def _distances(graph: Graph, start: int) -> dict[int, int]:
    """The number of links from `start` to each node that it reaches, nearest first."""
    distances = {start: 0}
    queue = [start]
    for i in queue:
        for j in graph[i].links:
            if j not in distances:
                distances[j] = distances[i] + 1
                queue.append(j)
    return distances


def sweep(graph: Graph, rng: random.Random | None) -> list[int]:
    """A narrow order that starts at the graph's rim. With `rng`, it is one of several random variants."""
    anywhere = rng.choice(list(graph)) if rng else next(iter(graph))
    rim = next(reversed(_distances(graph, anywhere)))
    if rng is None:
        return grow(graph, rim, lambda _, step: step)
    noise = rng.choice(_TIE_NOISES)
    oldest_first = rng.choice([1, 1, -1])
    if rng.random() < 0.5:
        distances = _distances(graph, rim)
        return sorted(graph, key=lambda i: distances.get(i, -1) + rng.random())
    return grow(graph, rim, lambda _, step: oldest_first * step + noise * rng.random())


def wire_by_wire(graph: Graph, rng: random.Random | None, direction: int) -> list[int]:
    """Each wire forwards (1) or backwards (-1) in time, with the wires in a narrow order whatever their numbers."""
    wire_links: dict[int, dict[int, float]] = {node.wire: {} for node in graph.values()}
    for node in graph.values():
        links = wire_links[node.wire]
        for j, shared in node.links.items():
            other_wire = graph[j].wire
            if other_wire != node.wire:
                links[other_wire] = links.get(other_wire, 0.0) + shared
    wire_graph = {wire: Node(sum(links.values()), links) for wire, links in wire_links.items()}
    place = {wire: k for k, wire in enumerate(sweep(wire_graph, rng))}
    return sorted(graph, key=lambda i: (place[graph[i].wire], direction * graph[i].time))


def anneal(graph: Graph, order: list[int], annealing: Annealing, rng: random.Random) -> list[int]:
    """A cheaper order near the given one, by simulated annealing over swaps of neighbours."""
    count = len(order)
    place = {i: k for k, i in enumerate(order)}
    links = np.ones((count, count))
    for i in order:
        for j, bits in graph[i].links.items():
            links[place[i], place[j]] = 2.0**bits
    sizes = np.array([2.0 ** graph[i].bits for i in order])
    nonzeros = np.array([graph[i].nonzeros for i in order], float)
    closed = np.where(np.tri(count, dtype=bool), links, 1.0).prod(axis=1)
    num_moves = annealing.moves_per_node * count
    draws = np.random.default_rng(rng.getrandbits(32)).standard_exponential(min(num_moves, _MAX_DRAWS))
    temperature = rng.choice(annealing.temperatures) / count
    permutation = np.arange(count)
    running = np.ones(count + 1)
    _anneal(
        permutation, links, sizes, nonzeros, closed, running, np.empty(count), draws, temperature, num_moves
    )
    return [order[k] for k in permutation]


@inner
def _absorb(running: float, size: float, nonzeros: float, closed: float) -> tuple[float, float]:
    """The work of absorbing a node that closes legs of this size, and the size of the result."""
    products = max(nonzeros, GROUP * (size / closed + closed) / 2)
    return running / closed * products, running * size / (closed * closed)


@kernel
def _anneal(
    order: np.ndarray,
    links: np.ndarray,
    sizes: np.ndarray,
    nonzeros: np.ndarray,
    closed: np.ndarray,
    running: np.ndarray,
    works: np.ndarray,
    draws: np.ndarray,
    temperature: float,
    num_moves: int,
) -> None:
    """Go to and fro along `order` and swap neighbours, ever less willing to pay for it. Sizes are not in bits here.

    Args:
        links: The size that each two nodes share.
        closed: The size that each node shares with all those before it.
        running: The size of the running tensor before each step.
        works: Receives the work of each step.
        draws: Exponential random numbers, which are taken in turn, and again when they run out.
        temperature: What a swap may usually add at first, as a share of the total work. It falls evenly to 0.
    """
    total = 0.0
    for k in range(len(order)):
        node = order[k]
        works[k], running[k + 1] = _absorb(running[k], sizes[node], nonzeros[node], closed[node])
        total += works[k]
    cooling = temperature / (num_moves - 1)
    k = len(order) - 2
    direction = -1
    draw = 0
    for move in range(num_moves):
        a = order[k]
        b = order[k + 1]
        link = links[a, b]
        work = works[k] + works[k + 1]
        first_work, between = _absorb(running[k], sizes[b], nonzeros[b], closed[b] / link)
        second_work = _absorb(between, sizes[a], nonzeros[a], closed[a] * link)[0]
        swapped_work = first_work + second_work
        if swapped_work - work <= draws[draw] * (temperature - move * cooling) * total:
            order[k] = b
            order[k + 1] = a
            works[k] = first_work
            works[k + 1] = second_work
            running[k + 1] = between
            closed[a] *= link
            closed[b] /= link
            total = max(total + swapped_work - work, swapped_work)
        draw = draw + 1 if draw + 1 < len(draws) else 0
        if 0 <= k + direction < len(order) - 1:
            k += direction
        else:
            direction = -direction
