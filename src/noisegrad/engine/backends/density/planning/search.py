"""Find a cheap contraction path for a network, from its shape alone.

A search opens with a few fixed strategies: wire by wire, as a tree of small clusters, and in time order. Unless one is
plainly good enough, it goes on with random variants, which it refines by simulated annealing: briefly at first, and
at length if the path is slow enough to deserve more. The random numbers are seeded and the effort is counted, not
timed, so the same circuit always gets the same plan.

A strategy picks a graph of clusters, gets an order for it from `orders`, and yields the paths that `_priced` makes of
that. Paths compare by cost, so `min` picks the best. With `split`, the graph has each two-wire block cut into a half on
each wire where that is cheap, which lets an order finish one wire before it starts the next.
"""

from __future__ import annotations

import random
from collections.abc import Iterator
from functools import cached_property

from noisegrad.engine.backends.density import costs
from noisegrad.engine.backends.density.planning.cones import TensorNetwork
from noisegrad.engine.backends.density.planning.graph import (
    Clusters,
    GraphShape,
    clusters_of,
    merge,
    shape_of,
)
from noisegrad.engine.backends.density.planning.orders import Annealing, anneal, grow, sweep, wire_by_wire
from noisegrad.engine.backends.density.planning.paths import ContractionPath, Objective, price

#: A path whose largest tensor is this many times too large is given up, since no search gains that much.
HOPELESS = 1e4

_FORWARDS, _BACKWARDS = 1, -1

# The constants below trade the time of planning against that of the plan. Seconds are those of `costs`.

#: The search stops after the fixed strategies if their best path runs in less than this for each tensor. A few terms
#: cannot be bettered, and nor can a cheap sweep of a wide, shallow circuit, which has more than `_WIDE` tensors.
_GOOD_SECONDS = 10 * costs.TERM_SECONDS
_GOOD_SECONDS_IF_WIDE = 1.5e-6
_WIDE = 1000
#: Time order is final if it is this many times faster than the other strategies.
_DEEP_CIRCUIT_LEAD = 16

#: The most seconds of searching: for a path that is only priced, for one that is a little too large, and for all
#: the paths together that a plan records.
_BRIEF_SEARCH = 0.01
_RESCUE_SEARCH = 1.0
_FULL_SEARCH = 2.0
#: A new path counts as progress if it takes less than this share of the best one's time.
_PROGRESS = 0.97
#: A random path is refined if it is within this factor of the best one. Otherwise the best one is.
_WORTH_REFINING = 6
#: A search anneals briefly in its first tries, and then at length, which takes so many times as long for each try.
#: On the cones of a deep chain, a few long and hot tries gain as much as a hundred brief ones.
_BRIEF_ANNEALING = Annealing(600, (0.5, 1.5, 4.0))
_LONG_ANNEALING = Annealing(6000, (4.0, 8.0, 16.0))
_NUM_BRIEF_TRIES = 6
_LONG_TRY_COST = 3
_MAX_ANNEALED_CLUSTERS = 1000  # annealing keeps a square table of them
_MAX_ANNEALED_SIZE = 1e30

_OPENING_CLUSTER_SIZE = 64
_RANDOM_CLUSTER_SIZES = 16, 64, 256, 256, 1024, 4096


def _search_seconds(evaluation_seconds: float) -> float:
    """The search that a plan deserves: as long as 30 evaluations of a fast one take, or 8 of a slow one."""
    return min(0.005 + 30 * evaluation_seconds, 0.05 + 8 * evaluation_seconds, _FULL_SEARCH)


class PathSearch:
    """The best path found so far for networks of one shape.

    Args:
        num_pinned: So many of the network's last parts are never merged, so that they can be swapped for others.

    Attributes:
        uses: How many networks will follow the path. More of them justify a longer search.
    """

    def __init__(
        self, network: TensorNetwork, shape: GraphShape, num_pinned: int, objective: Objective
    ) -> None:
        self.uses = 0
        self._share: float | None = None
        self._network = network
        self._shape = shape
        self._num_pinned = num_pinned
        self._objective = objective
        self._cached_clusters: dict[bool, Clusters] = {}
        self._num_tries = 0
        self._spent = 0.0
        self._spent_at_last_progress = 0.0
        self.best, self._is_final = self._opening()
        if self._is_final:
            self._cached_clusters.clear()
        might_be_rescued = 1 < self.best.peak / objective.max_size < HOPELESS
        self._improve(_RESCUE_SEARCH if might_be_rescued else _BRIEF_SEARCH)

    def _opening(self) -> tuple[ContractionPath, bool]:
        """The best path of the fixed strategies, and whether to settle for it without a random search."""
        num_tensors = len(self._network.split)
        if not num_tensors:
            return price(self._clusters(split=False), [], False, self._objective), True
        best = min(*self._wire_by_wire(None, _BACKWARDS), *self._tree(_OPENING_CLUSTER_SIZE, None))
        good_seconds = num_tensors * (_GOOD_SECONDS_IF_WIDE if num_tensors > _WIDE else _GOOD_SECONDS)
        if best.seconds < good_seconds and not best.too_large:
            return best, True
        best = min(best, *self._wire_by_wire(None, _FORWARDS))
        in_time = min(*self._in_time(_FORWARDS), *self._in_time(_BACKWARDS))
        # In a deep circuit the running tensor is about the whole state, and no other order comes near.
        size_without_one_wire = 4 ** (len(set(self._shape.wires)) - 1)
        holds_large_state = in_time.peak >= size_without_one_wire > num_tensors
        time_order_leads = _DEEP_CIRCUIT_LEAD * in_time.seconds < best.seconds
        return min(best, in_time), time_order_leads and holds_large_state

    def final_path(self, plan_seconds: float) -> ContractionPath:
        """The best path after a longer search. It gets the share of searching that it has of its plan's seconds."""
        if self._share is None:
            own_seconds = self.uses * self.best.seconds
            self._share = own_seconds / plan_seconds if own_seconds < plan_seconds else 1.0
        self._improve(self._share * _FULL_SEARCH)
        return self.best

    def _improve(self, max_seconds: float) -> None:
        """Search on for as long as that is likely to pay."""
        while not self._is_final:
            annealing = _BRIEF_ANNEALING
            try_seconds = costs.SEARCH_SECONDS_PER_TENSOR * len(self._network.split)
            if self._num_tries >= _NUM_BRIEF_TRIES:
                annealing = _LONG_ANNEALING
                try_seconds *= _LONG_TRY_COST
            if not self._is_worth_another_try(try_seconds, max_seconds):
                return
            self._num_tries += 1
            self._spent += try_seconds
            seconds_before = self.best.seconds
            drawn = min(self._at_random(self._rng))
            start = drawn if drawn.seconds < _WORTH_REFINING * self.best.seconds else self.best
            self.best = min(self.best, drawn, *self._annealed(start, annealing, self._rng))
            if self.best.seconds < _PROGRESS * seconds_before:
                self._spent_at_last_progress = self._spent

    def _is_worth_another_try(self, try_seconds: float, max_seconds: float) -> bool:
        """Whether one more try stays within the time that this plan deserves, and the search still makes progress."""
        evaluation = max(self.uses, 1) * self.best.seconds
        allowed = min(_search_seconds(evaluation), max_seconds)
        has_stalled = self._spent > 0.1 + evaluation + 4 * self._spent_at_last_progress
        return self._spent + try_seconds <= allowed and (self.best.too_large or not has_stalled)

    @cached_property
    def _rng(self) -> random.Random:
        return random.Random(0)

    def _clusters(self, split: bool) -> Clusters:
        """The parts after the merges that cost next to nothing."""
        if split not in self._cached_clusters:
            parts = self._network.parts(split)
            shape = self._shape if split else shape_of(parts)
            self._cached_clusters[split] = clusters_of(parts, shape, self._num_pinned)
        return self._cached_clusters[split]

    def _priced(self, clusters: Clusters, split: bool, order: list[int]) -> Iterator[ContractionPath]:
        """The path for an order. For a batch, also one that does the shared work first and meets the inputs last."""
        yield price(clusters, order, split, self._objective)
        graph = clusters.graph
        varying = sorted((i for i in order if graph[i].varies), key=lambda i: -graph[i].time)
        if 0 < len(varying) < len(order) and self._objective.batch > 1:
            shared = [i for i in order if not graph[i].varies]
            yield price(clusters, shared + varying, split, self._objective)

    def _wire_by_wire(self, rng: random.Random | None, direction: int) -> Iterator[ContractionPath]:
        """Each wire in turn. Here and in `_tree`, an `rng` of None gives the fixed variant."""
        clusters = self._clusters(split=True)
        return self._priced(clusters, True, wire_by_wire(clusters.graph, rng, direction))

    def _tree(self, max_cluster_size: int, rng: random.Random | None) -> Iterator[ContractionPath]:
        """Merge neighbours into larger clusters first, and then sweep across those."""
        clusters = merge(self._clusters(split=True), max_cluster_size, rng)
        return self._priced(clusters, True, sweep(clusters.graph, rng))

    def _in_time(self, direction: int) -> Iterator[ContractionPath]:
        """Strict time order, and a greedy order that keeps the running tensor small and breaks ties by time."""
        clusters = self._clusters(split=False)
        graph = clusters.graph
        order = sorted(graph, key=lambda i: direction * graph[i].time)
        yield from self._priced(clusters, False, order)
        yield from self._priced(
            clusters, False, grow(graph, order[0], lambda i, _: direction * graph[i].time)
        )

    def _annealed(
        self, path: ContractionPath, annealing: Annealing, rng: random.Random
    ) -> Iterator[ContractionPath]:
        order = path.order
        if 2 < len(order) <= _MAX_ANNEALED_CLUSTERS and path.peak < _MAX_ANNEALED_SIZE:
            order = anneal(path.clusters.graph, order, annealing, rng)
        return self._priced(path.clusters, path.split, order)

    def _at_random(self, rng: random.Random) -> Iterator[ContractionPath]:
        """Wire by wire 30% of the time, a tree 45%, and else a plain sweep."""
        draw = rng.random()
        split = rng.random() < 0.5
        if draw < 0.3:
            return self._wire_by_wire(rng, rng.choice([_FORWARDS, _BACKWARDS]))
        if draw < 0.75:
            return self._tree(rng.choice(_RANDOM_CLUSTER_SIZES), rng)
        clusters = self._clusters(split)
        return self._priced(clusters, split, sweep(clusters.graph, rng))
