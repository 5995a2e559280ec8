"""The expectations of many products, by the cheapest of three strategies.

- *Separate cones* suit local terms of a wide, shallow circuit.
- *One open state* of the measured wires, from which each product reads its entries, suits a deep, narrow circuit.
- *One shared sweep* along the wires suits many terms whose cones overlap.

Products come in a dictionary, and a candidate's recording maps the same keys to their expectations.
"""

from __future__ import annotations

import math
from functools import cached_property, partial
from itertools import accumulate

import numpy as np

from noisegrad.engine.backends.density import costs
from noisegrad.engine.backends.density.planning.candidates import Candidate, Planner, Product, together
from noisegrad.engine.backends.density.planning.cones import IDENTITY, MEMBERS, TensorNetwork
from noisegrad.engine.backends.density.planning.contraction import closing_steps
from noisegrad.engine.backends.density.planning.paths import ContractionPath
from noisegrad.engine.backends.density.planning.search import HOPELESS
from noisegrad.engine.backends.density.tensors import Symbolic, Tensor, offsets, strides
from noisegrad.engine.frontend.expressions.tape import Entry

Products = dict[int, Product]

_SUMMED_LEG = -1
_IMPOSSIBLE = Candidate(math.inf, math.inf, math.inf, dict)

# These steer only how long planning takes and which strategy wins, never a result.

#: So few wires may fit one open state, which is then always worth pricing.
_NARROW = 16
#: For fewer sets of wires than this, pricing the shared strategies as well takes little time.
_FEW_GROUPS = 16
#: Past this many blocks in a cone, it pays to ask first whether a single cone is hopeless.
_LONG_CONE = 500
#: If a usual block lies in fewer cones than this, sharing saves less than it takes to plan.
_MIN_OVERLAP = 12
#: The open state of so many wires has at most `paths.LARGE_SIZE` entries.
_TINY_STATE = 4
#: Up to so many wires, a cheap open state is not worth a search for a sweep.
_SMALL_STATE = 6
#: The multiples of the golden ratio, modulo 1, fill the interval evenly from the start.
_GOLDEN_RATIO = 0.618
#: When the total time is guessed from the first few groups, so many free ones are added to damp outliers.
_IMAGINED_GROUPS = 2
#: What a sweep may keep, in units of the largest tensor that fits: 1 + 1/4 + 1/16 + … if it narrows by a wire a step.
_KEPT_TENSORS = 1.33


def expectations(planner: Planner, products: Products) -> Candidate:
    """The cheapest candidate for these products."""
    groups = _grouped_by_wires(products)
    if len(products) <= 1:
        return together([open_state(planner, group) for group in groups], _union)
    count = len(groups)
    masks = planner.measured(list(products.values()))
    is_narrow = len(masks) <= _NARROW
    cone_size = max(_cone_size(planner, groups[k]) for k in (count // 4, count // 2, -1 - count // 4))

    priced: dict[int, Candidate] = {}
    if not is_narrow and cone_size > _LONG_CONE:
        middle = priced[count // 2] = separate_cones(planner, groups[count // 2])
        if middle.peak > HOPELESS * planner.objective.max_size:
            return middle  # every strategy holds this cone, and the others would take much longer to refuse
    may_share = (
        count < _FEW_GROUPS or is_narrow or cone_size * count > _MIN_OVERLAP * len(planner.cones.blocks)
    )
    shared = _SharedStrategies(planner, products, masks) if may_share else None

    # Price the separate cones in a scattered order, and give up as soon as they look slower.
    separate: list[Candidate] = []
    seconds = 0.0
    for k in sorted(range(count), key=lambda k: k * _GOLDEN_RATIO % 1):
        candidate = priced.get(k) or separate_cones(planner, groups[k])
        separate.append(candidate)
        seconds += candidate.seconds
        guessed_total = max(seconds, seconds * count / (len(separate) + _IMAGINED_GROUPS))
        seconds_to_beat = guessed_total if planner.fits(candidate) else math.inf
        rival = shared.best(seconds_to_beat) if shared else _IMPOSSIBLE
        if guessed_total > rival.seconds and planner.fits(rival):
            return rival
        if not planner.fits(candidate):
            return rival if rival.peak <= candidate.peak else candidate
    return together(separate, _union)


def _grouped_by_wires(products: Products) -> list[Products]:
    groups: dict[frozenset[int], Products] = {}
    for key, product in products.items():
        wires = frozenset(wire for factor in product for wire in factor.wires)
        groups.setdefault(wires, {})[key] = product
    return list(groups.values())


def _cone_size(planner: Planner, products: Products) -> int:
    return len(planner.cones.network(planner.measured(list(products.values()))).whole)


def _union(results: list[dict[int, Entry]]) -> dict[int, Entry]:
    return {key: entry for result in results for key, entry in result.items()}


class _SharedStrategies:
    """One open state and one shared sweep, each priced when it is first needed. `masks` are those of all products."""

    def __init__(self, planner: Planner, products: Products, masks: dict[int, int]) -> None:
        self._planner = planner
        self._products = products
        self._num_wires = len(masks)
        self._state_size = math.prod(len(MEMBERS[mask]) for mask in masks.values())

    def best(self, seconds_to_beat: float) -> Candidate:
        """The cheaper one. A large state has a long search, which is left out if merely writing it is too slow."""
        if self._state_size > self._planner.objective.max_size:
            return self._sweep
        if self._num_wires <= _SMALL_STATE:
            if self._state.seconds <= costs.SWEEP_SEARCH_SECONDS_PER_BLOCK * len(self._planner.cones.blocks):
                return self._state
        elif self._state_size * costs.PRODUCT_SECONDS > seconds_to_beat:
            return self._sweep
        return self._planner.cheapest(self._state, self._sweep)

    @cached_property
    def _state(self) -> Candidate:
        return open_state(self._planner, self._products)

    @cached_property
    def _sweep(self) -> Candidate:
        # A sweep swaps the closers of single wires, so it cannot take a factor on several.
        sweepable = {
            key: product for key, product in self._products.items() if all(len(f.wires) == 1 for f in product)
        }
        if len(sweepable) <= 1:
            return _IMPOSSIBLE
        others = {key: product for key, product in self._products.items() if key not in sweepable}
        rest = expectations(self._planner, others)
        return together([shared_sweep(self._planner, sweepable), rest], _union)


def separate_cones(planner: Planner, group: Products) -> Candidate:
    """Products on the same wires: from their open state if that is tiny, or else one by one."""
    if len(planner.measured(list(group.values()))) <= _TINY_STATE:
        return open_state(planner, group)
    return together([open_state(planner, {key: product}) for key, product in group.items()], _union)


def open_state(planner: Planner, products: Products) -> Candidate:
    """The state of the measured wires is computed once, and each product reads its entries."""
    if len(products) == 1:
        ((key, product),) = products.items()
        return planner.contraction(product, lambda tensor: {key: planner.entry(tensor)})
    network = planner.cones.network(planner.measured(list(products.values())))
    search = planner.search(network, [])

    def record() -> dict[int, Entry]:
        state = planner.contractor.follow(network, planner.final_path(search))
        return read_products(planner, network, state, products)

    num_reads = sum(
        math.prod(np.count_nonzero(factor.table) for factor in product) for product in products.values()
    )
    path = search.best
    return Candidate(
        path.seconds + 2 * costs.TERM_SECONDS * num_reads, path.peak, path.terms + 2 * num_reads, record
    )


def read_products(
    planner: Planner, network: TensorNetwork, state: Tensor, products: Products
) -> dict[int, Entry]:
    """The expectation of each product, from a state whose legs include the network's ends."""
    state_strides = strides(state.legs)
    lookups = [_lookup(planner, network, state_strides, product) for product in products.values()]
    distinct, positions = np.unique(np.concatenate([indices for indices, _ in lookups]), return_inverse=True)
    entries = planner.tape.read(state, {}, distinct)
    values = {}
    start = 0
    for key, (_, coefficients) in zip(products, lookups):
        legs = {_SUMMED_LEG: len(coefficients)}
        stop = start + len(coefficients)
        values[key] = planner.tape.dot(
            entries.take(legs, positions[start:stop]), Symbolic.constant(legs, coefficients)
        )
        start = stop
    return values


def _lookup(
    planner: Planner, network: TensorNetwork, state_strides: dict[int, int], product: Product
) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of the Pauli strings of a product in the open state, and their coefficients."""
    indices = np.zeros(1, np.int64)
    coefficients = np.ones(1)
    for factor in product:
        closer = planner.closer(network, factor).tensor
        nonzero = np.flatnonzero(closer.scales)
        indices = np.add.outer(indices, offsets(closer.legs, closer.legs, state_strides)[nonzero]).ravel()
        coefficients = np.outer(coefficients, closer.scales[nonzero]).ravel()
    return indices, coefficients


def shared_sweep(planner: Planner, products: Products) -> Candidate:
    """One sweep from each side, after which a product costs only the steps between its first and last wire."""
    masks = {wire: mask | IDENTITY for wire, mask in planner.measured(list(products.values())).items()}
    seconds_along = partial(_sweep_seconds, planner, products, list(masks))
    network, path, record_sweep = planner.sweep(masks, seconds_along)
    seconds = seconds_along(network, path)
    if seconds == math.inf:
        return _IMPOSSIBLE

    def record() -> dict[int, Entry]:
        sweep = record_sweep()
        values = {}
        for key, product in products.items():
            closers = {factor.wires[0]: planner.closer(network, factor).tensor for factor in product}
            values[key] = sweep.expectation(closers)
        return values

    terms = path.terms * seconds / path.seconds if path.seconds else 0.0
    return Candidate(seconds, path.peak, terms, record)


def _sweep_seconds(
    planner: Planner, products: Products, wires: list[int], network: TensorNetwork, path: ContractionPath
) -> float:
    """The time of a shared sweep along this path, which is infinite if it does not fit."""
    step_of = closing_steps(network, path, wires)
    if sum(path.sizes[step] for step in step_of.values()) > _KEPT_TENSORS * planner.objective.max_size:
        return math.inf  # the tensors that the two sweeps leave for each other would crowd out the rest

    steps = [[step_of[factor.wires[0]] for factor in product] for product in products.values()]
    firsts = list(map(min, steps))
    lasts = list(map(max, steps))
    seconds_before = [0.0, *accumulate(path.step_seconds)]
    # The heads reach the latest first step, and the tails reach back to the earliest last step.
    seconds = path.seconds + seconds_before[max(firsts)] - seconds_before[min(lasts) + 1]
    dot_entry_seconds = costs.PRODUCTS_PER_DOT_ENTRY * costs.PRODUCT_SECONDS
    for first, last in zip(firsts, lasts):
        seconds += seconds_before[last + 1] - seconds_before[first] + dot_entry_seconds * path.sizes[last]
    if path.large_steps > 0:
        seconds += costs.PASSES_PER_SWEEP_TERM * costs.PASS_SECONDS * len(products)
    return seconds
