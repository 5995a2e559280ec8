"""Contraction paths, and what they cost.

A path first merges small neighbours into clusters. Then one *running tensor* absorbs the clusters one by one, as a
state absorbs gates. The early steps may run as passes over large tensors, and the rest run on the tape.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from noisegrad.engine.backends.density import costs
from noisegrad.engine.backends.density.planning.graph import Clusters, Graph
from noisegrad.engine.backends.density.program import GROUP, TILE_LANES
from noisegrad.engine.runtime.jit import LANES

#: A running tensor of this size may leave the tape. It fills 16 rows of a tile.
LARGE_SIZE = 256
#: A million terms take 20 MB and a quarter of a second to record, so a longer tape is chosen only if there is no other
#: way. A projection keeps most of its terms off the tape, and may have so many times more.
MOST_TERMS = 2**20
_PROJECTED_TERMS_FACTOR = 64
#: Sizes are capped at 2 to this power, short of overflow.
_MAX_BITS = 900


class Objective(NamedTuple):
    """What paths are chosen for.

    Attributes:
        batch: The usual number of samples.
        max_size: The entries of the largest tensor that fits the budget.
        short_tape: Whether all that can leave the tape must do so.
    """

    batch: int
    max_size: float
    short_tape: bool


@dataclass
class ContractionPath:
    """A way through one network. Paths that fit sort first, and then the faster ones.

    Attributes:
        split: Whether it contracts the network's split parts, or its whole ones.
        order: The clusters in the order of their absorption. They are numbered as in `Clusters.graph`.
        large_steps: How many of the first steps may leave the tape.
        sizes: The entries of the running tensor after each step.
        terms: About how many it adds to the tape.
    """

    seconds: float
    split: bool
    clusters: Clusters
    order: list[int]
    large_steps: int
    sizes: list[float]
    step_seconds: list[float]
    terms: float
    too_large: bool = False

    @cached_property
    def peak(self) -> float:
        """The entries of its largest tensor."""
        return max([2.0**self.clusters.max_bits, *self.sizes])

    def __lt__(self, other: ContractionPath) -> bool:
        return (self.too_large, self.seconds) < (other.too_large, other.seconds)


class _Steps(NamedTuple):
    """What each step of an order takes.

    Attributes:
        terms: Its terms if it runs on the tape.
        pass_seconds: Its time as a pass, or 0 if it is too small for one.
        first_varying: The first step that depends on inputs, or the number of steps.
        first_closing: From this step on, no leg opens.
    """

    sizes: list[float]
    terms: list[float]
    pass_seconds: list[float]
    first_varying: int
    first_closing: int


def price(clusters: Clusters, order: list[int], split: bool, objective: Objective) -> ContractionPath:
    """The path for an order, with the cheapest division of its steps between passes and the tape."""
    steps = _walk(clusters.graph, order)
    if not any(steps.pass_seconds):
        options = {0}
    elif objective.short_tape:
        options = {len(order)}
    else:
        options = {0, steps.first_varying, len(order)}
    # Each option is a number of early steps that may run as passes.
    seconds = {count: _step_seconds(steps, count, objective.batch, len(options) > 1) for count in options}
    large_steps = min(options, key=lambda count: (sum(seconds[count]), count))

    run_terms, sample_terms = clusters.terms
    merging = costs.TERM_SECONDS * run_terms + costs.TERM_SECONDS * sample_terms * _batch_factor(
        objective.batch
    )
    total = merging + sum(seconds[large_steps])
    terms = run_terms + sample_terms + sum(steps.terms[large_steps:])
    path = ContractionPath(
        total, split, clusters, order, large_steps, steps.sizes, seconds[large_steps], terms
    )
    path.too_large = path.peak > objective.max_size
    return path


def _walk(graph: Graph, order: list[int]) -> _Steps:
    """Follow an order on the graph alone. `bits` is the logarithm to base 2 of the running tensor's size."""
    sizes = []
    terms = []
    pass_seconds = []
    first_varying = len(order)
    first_closing = 1
    absorbed = set()
    bits = 0.0
    size = 1.0
    for step, number in enumerate(order):
        node_bits, links, nonzeros, varies, _, _ = graph[number]
        shared_bits = 0.0
        for neighbour in links:
            if neighbour in absorbed:
                shared_bits += links[neighbour]
        absorbed.add(number)
        untouched_bits = bits - shared_bits
        bits = bits + node_bits - 2 * shared_bits
        size_before = size
        # This loop is hot enough for comparisons to pay over `min`.
        copies = 2.0 ** (untouched_bits if untouched_bits < _MAX_BITS else _MAX_BITS)
        size = 2.0 ** (bits if bits < _MAX_BITS else _MAX_BITS)
        if varies and step < first_varying:
            first_varying = step
        if shared_bits < node_bits - 1e-6:
            first_closing = step + 1
        sizes.append(size)
        terms.append(costs.TERMS_PER_PRODUCT * copies * nonzeros)
        if size > LARGE_SIZE - 1 or size_before > LARGE_SIZE - 1:  # sizes are rounded
            # Every row and column takes at least one group, and few copies cannot keep the processor busy.
            products = max(nonzeros, GROUP * (size + size_before) / (2 * copies))
            pass_seconds.append(
                costs.PASS_SECONDS + costs.PRODUCT_SECONDS * max(copies, 2 * TILE_LANES) * products
            )
        else:
            pass_seconds.append(0.0)
    return _Steps(sizes, terms, pass_seconds, first_varying, first_closing)


def _batch_factor(batch: int) -> float:
    """The time of a term for a whole batch, as a multiple of its time for one sample."""
    return max(1.0, costs.PACKET_SLOWDOWN * batch / LANES)


def _step_seconds(steps: _Steps, large_steps: int, batch: int, has_alternative: bool) -> list[float]:
    """The time of each step, if the first `large_steps` run as passes wherever they are large enough."""
    count = len(steps.terms)
    varies = steps.first_varying < count
    # A shared large tensor that the samples only close meets them in a matrix product, which is faster than terms.
    projects = (
        varies
        and steps.first_closing <= large_steps == steps.first_varying
        and steps.pass_seconds[large_steps - 1] > 0
    )
    tape_length = sum(steps.terms[large_steps:])
    max_length = MOST_TERMS * _PROJECTED_TERMS_FACTOR if projects else MOST_TERMS
    if tape_length > max_length and has_alternative:
        return [math.inf]
    term_seconds = costs.TERM_SECONDS
    if projects:
        term_seconds *= costs.PROJECTION_SHARE
    elif tape_length > costs.CACHED_TERMS and varies and batch > 1:
        term_seconds *= costs.UNCACHED_SLOWDOWN

    # A stage with passes takes one sample at a time.
    repeats = batch if large_steps > steps.first_varying else 1
    large = zip(steps.pass_seconds[:large_steps], steps.terms)
    seconds = [repeats * (as_pass or costs.TERM_SECONDS * terms) for as_pass, terms in large]
    seconds += [term_seconds * terms for terms in steps.terms[large_steps : steps.first_varying]]
    batch_seconds = term_seconds * _batch_factor(batch)
    seconds += [batch_seconds * terms for terms in steps.terms[max(large_steps, steps.first_varying) :]]
    return seconds
