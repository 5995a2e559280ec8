"""Choose, by cost, how a model's outputs are read from its network, and record that on the tape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from noisegrad.circuit.observables import Factor, Observable
from noisegrad.circuit.outputs import Log, PauliExpectations, Probabilities, Value
from noisegrad.engine.cones import IDENTITY, MEMBERS, Cones, Network, Part, masks_of
from noisegrad.engine.contraction import Contractor, Sweep, positions
from noisegrad.engine.routes import PRODUCT, START, TERM, Route, Search
from noisegrad.engine.tape import Entry, Tape
from noisegrad.engine.tensors import ONE, Symbolic, offsets, strides

_TRACE = np.array([1.0, 0, 0, 0])
_OUTCOMES = np.array([[0.5, 0.5], [0, 0], [0, 0], [0.5, -0.5]])
_LEG = -1
FEWEST_STATES = 4  # a tensor, the one before it, and their adjoints


class Samples(NamedTuple):
    """An outcome (±1) on each wire. The model's last inputs are the random draws, one for each."""

    wires: tuple[int, ...]


Output = Observable | Probabilities | PauliExpectations | Log | Value | Samples
Product = tuple[Factor, ...]


class Job(NamedTuple):
    """A way to compute something: its cost in seconds, its largest tensor, and how to record it."""

    cost: float
    peak: float
    record: Callable[[], Any]


def _together(jobs: Sequence[Job], combine: Callable[[list[Any]], Any]) -> Job:
    peak = max((job.peak for job in jobs), default=1.0)
    return Job(sum(job.cost for job in jobs), peak, lambda: combine([job.record() for job in jobs]))


def _union(results: list[dict[int, Entry]]) -> dict[int, Entry]:
    return {key: entry for result in results for key, entry in result.items()}


class Reader:
    """Plans the outputs for a typical `batch`, within `room` numbers of memory."""

    def __init__(self, tape: Tape, cones: Cones, batch: int, room: float) -> None:
        self.tape, self.cones, self.batch, self.room = tape, cones, batch, room
        self.contractor = Contractor(tape)
        self.peak = 1.0  # the largest running tensor recorded
        self._searches: dict[Any, Search] = {}
        self._closers: dict[Any, Part] = {}
        self._masks: dict[bytes, tuple[int, ...]] = {}

    def plan(self, outputs: Sequence[Output]) -> Job:
        """A job whose recording gives one vector for each output."""
        sums = self._sums([output for output in outputs if isinstance(output, Observable)])
        others = [self._other(output) for output in outputs if not isinstance(output, Observable)]

        def arrange(results: list[Any]) -> list[Symbolic]:
            scalars, vectors = iter(results[0]), iter(results[1:])
            return [next(scalars if isinstance(output, Observable) else vectors) for output in outputs]

        return _together([sums, *others], arrange)

    def _rank(self, job: Job) -> tuple[bool, float]:
        return FEWEST_STATES * job.peak > self.room, job.cost

    def _scalar(self, entry: Entry) -> Symbolic:
        return self.tape.vector({}, [entry])

    def _measured(self, products: Sequence[Product]) -> dict[int, int]:
        """The Paulis that the products use on each wire."""
        masks: dict[int, int] = {}
        uses: dict[int, int] = {}
        for product in products:
            for wires, table in product:
                if (key := table.tobytes()) not in self._masks:
                    self._masks[key] = masks_of(table != 0)[: len(wires)]
                for wire, mask in zip(wires, self._masks[key]):
                    masks[wire], uses[wire] = masks.get(wire, 0) | mask, uses.get(wire, 0) + 1
        return {wire: mask | (uses[wire] < len(products)) for wire, mask in masks.items()}

    def _closer(self, network: Network, factor: Factor, label: Any = None) -> Part:
        """A factor as a tensor on the network's ends. A further axis of its table stays open, under `label`."""
        ends = tuple(network.ends[wire] for wire in factor.wires)
        key = factor.wires, ends, factor.table.tobytes(), label
        if key not in self._closers:
            table = factor.table[np.ix_(*(MEMBERS[mask] for _, mask, _ in ends))]
            legs = {leg: len(MEMBERS[mask]) for leg, mask, _ in ends if leg is not None}
            if label is not None:
                legs[self.cones.leg(label, *factor.wires)] = table.shape[-1]
            time = max(time for _, _, time in ends) + 0.5
            self._closers[key] = Part(
                Symbolic.constant(legs, table), factor.wires[0], time, int(np.count_nonzero(table))
            )
        return self._closers[key]

    def _search(self, network: Network, closers: list[Part], pinned: bool = False) -> Search:
        """Close the network and find a first route. Cones of the same shape share one search."""
        network.whole.extend(closers)
        network.split.extend(closers)
        legs: dict[int, int] = {}
        wires: dict[int, int] = {}
        shape = tuple(
            (*[(legs.setdefault(leg, len(legs)), d) for leg, d in tensor.legs.items()], tensor.varies, nonzeros,
             wires.setdefault(wire, len(wires)))
            for tensor, wire, _, nonzeros in network.split
        )  # fmt: skip
        key = shape, len(network.whole), pinned
        if key not in self._searches:
            self._searches[key] = Search(
                network, len(closers) * pinned, self.batch, self.room / FEWEST_STATES
            )
        self._searches[key].uses += 1
        return self._searches[key]

    def _final(self, search: Search) -> Route:
        """Only the routes that will be followed get a long search."""
        route = search.improve()
        self.peak = max(self.peak, route.peak)
        return route

    def _closed(
        self, product: Product, finish: Callable[..., Any], label: Any = None, logs: Any = None
    ) -> Job:
        """One product, contracted with its own cone."""
        network = self.cones.network(self._measured([product]))
        search = self._search(network, [self._closer(network, f, label) for f in product])
        cost, peak = search.best.cost, search.best.peak
        return Job(cost, peak, lambda: finish(self.contractor.follow(network, self._final(search), logs)))

    def _entry(self, tensor: Any) -> Entry:
        tensor = self.tape.symbolic(tensor)
        return float(tensor.scales[0]), int(tensor.nodes[0])

    def _open(self, products: dict[int, Product]) -> Job:
        """The state of the measured wires, computed once; each product then reads its entries."""
        if len(products) == 1:
            ((key, product),) = products.items()
            return self._closed(product, lambda tensor: {key: self._entry(tensor)})
        network = self.cones.network(self._measured(list(products.values())))
        search = self._search(network, [])

        def record() -> dict[int, Entry]:
            state = self.contractor.follow(network, self._final(search))
            steps = strides(state.legs)
            lookups = {key: self._lookup(network, steps, product) for key, product in products.items()}
            entries, where = np.unique(np.concatenate([e for e, _ in lookups.values()]), return_inverse=True)
            read, result, start = self.tape.read(state, {}, entries), {}, 0
            for key, (_, weights) in lookups.items():
                legs, stop = {_LEG: len(weights)}, start + len(weights)
                result[key] = self.tape.dot(
                    read.take(legs, where[start:stop]), Symbolic.constant(legs, weights)
                )
                start = stop
            return result

        reads = sum(math.prod(np.count_nonzero(f.table) for f in product) for product in products.values())
        return Job(search.best.cost + 2 * TERM * reads, search.best.peak, record)

    def _lookup(
        self, network: Network, steps: dict[int, int], product: Product
    ) -> tuple[np.ndarray, np.ndarray]:
        """The entries of the open state that a product weighs, and their weights."""
        entries, weights = np.zeros(1, np.int64), np.ones(1)
        for factor in product:
            closer = self._closer(network, factor).tensor
            used = np.flatnonzero(closer.scales)
            entries = np.add.outer(entries, offsets(closer.legs, closer.legs, steps)[used]).ravel()
            weights = np.outer(weights, closer.scales[used]).ravel()
        return entries, weights

    def _sweep(self, measured: dict[int, int]) -> tuple[Network, Route, Callable[[], Sweep]]:
        network = self.cones.network(measured)
        traces = {wire: self._closer(network, Factor((wire,), _TRACE)) for wire in measured}
        search = self._search(network, list(traces.values()), pinned=True)
        tensors = {wire: part.tensor for wire, part in traces.items()}
        return network, search.best, lambda: Sweep(self.contractor, network, self._final(search), tensors)

    def _joint(self, products: dict[int, Product]) -> Job:
        """One sweep from each side, after which a product costs only the steps between its first and last wire."""
        measured = {wire: mask | IDENTITY for wire, mask in self._measured(list(products.values())).items()}
        network, route, build = self._sweep(measured)
        steps, spent = positions(network, route, list(measured)), [0.0, *accumulate(route.costs)]
        if route.cost == math.inf or sum(route.sizes[step] for step in steps.values()) > self.room / 3:
            return Job(math.inf, route.peak, dict)
        spans = [[steps[f.wires[0]] for f in product] for product in products.values()]
        cost = route.cost + spent[max(map(min, spans))] - spent[min(map(max, spans)) + 1]
        for span in spans:
            cost += spent[max(span) + 1] - spent[min(span)] + 10 * PRODUCT * route.sizes[max(span)]
        if route.dense > 0:
            cost += 3 * START * len(spans)

        def record() -> dict[int, Entry]:
            sweep = build()
            return {
                key: sweep.term({f.wires[0]: self._closer(network, f).tensor for f in product})
                for key, product in products.items()
            }

        return Job(cost, route.peak, record)

    def _products(self, products: dict[int, Product]) -> Job:
        """The cheapest of: a cone for each set of wires, one open state, or one shared sweep."""
        by_wires: dict[frozenset[int], dict[int, Product]] = {}
        for key, product in products.items():
            by_wires.setdefault(frozenset(w for f in product for w in f.wires), {})[key] = product
        groups = list(by_wires.values())
        if len(products) <= 1:
            return _together([self._open(group) for group in groups], _union)
        whole = self._measured(list(products.values()))
        probes = [
            list(groups[k].values()) for k in (len(groups) // 4, len(groups) // 2, -1 - len(groups) // 4)
        ]
        cone = max(len(self.cones.network(self._measured(probe)).whole) for probe in probes)
        best = Job(math.inf, math.inf, dict)
        if len(groups) < 16 or len(whole) <= 16 or cone * len(groups) > 12 * len(self.cones.blocks):
            if math.prod(len(MEMBERS[mask]) for mask in whole.values()) <= self.room:
                best = self._open(products)
            simple = {k: p for k, p in products.items() if all(len(f.wires) == 1 for f in p)}
            # In time order the sweep only repeats the open state's work, so it needs a narrower route to win.
            if len(simple) > 1 and (best.cost > 1e-4 * len(self.cones.blocks) / 8 or len(whole) > 6):
                rest = {k: p for k, p in products.items() if k not in simple}
                best = min(
                    best, _together([self._joint(simple), self._products(rest)], _union), key=self._rank
                )
        jobs: list[Job] = []
        cost = 0.0
        for k in sorted(range(len(groups)), key=lambda k: k * 0.618 % 1):  # a spread sample comes first
            jobs.append(self._apart(groups[k]))
            cost += jobs[-1].cost
            if (
                max(cost, cost / len(jobs) * len(groups) / (1 + 2 / len(jobs))) > best.cost
                and not self._rank(best)[0]
            ):
                return best
            if self._rank(jobs[-1])[0]:
                return min(best, jobs[-1], key=lambda job: job.peak)
        return _together(jobs, _union)

    def _apart(self, group: dict[int, Product]) -> Job:
        """Products on the same wires: from their open state if that is small, or else one by one."""
        if len(self._measured(list(group.values()))) <= 4:
            return self._open(group)
        return _together([self._open({key: product}) for key, product in group.items()], _union)

    def _sums(self, observables: list[Observable]) -> Job:
        keys: dict[Any, int] = {}
        products: dict[int, Product] = {}
        rows: list[list[tuple[float, int]]] = []
        for observable in observables:
            rows.append([])
            for coefficient, factors in observable.terms:
                key = keys.setdefault(frozenset((f.wires, f.table.tobytes()) for f in factors), len(keys))
                products[key] = factors
                rows[-1].append((coefficient, key))

        def add(values: dict[int, Entry]) -> list[Symbolic]:
            terms = [
                [self.tape.multiply((c, ONE), values.get(key, (1.0, ONE))) for c, key in row] for row in rows
            ]
            return [self._scalar(self.tape.sum(row or [(0.0, ONE)])) for row in terms]

        best = _together(
            [self._products({k: p for k, p in products.items() if p})], lambda done: add(done[0])
        )
        varies = any(block.matrix.varies for block in self.cones.blocks)
        if varies and self.batch > 1 and len(observables) < len(products):
            tables = [_as_table(observable) for observable in observables]
            if all(tables):  # each whole sum can go backwards as one tensor
                jobs = [self._closed((table,), self.tape.symbolic) for table in tables if table]
                best = min(best, _together(jobs, list), key=self._rank)
        return best

    def _other(self, output: Output) -> Job:
        tape = self.tape
        if isinstance(output, Value):
            entry = tape.value(output.expression)
            return Job(0.0, 1.0, lambda: self._scalar(entry))
        if isinstance(output, Log):
            ((coefficient, product),) = output.observable.terms
            logs: list[Entry] = []

            def finish(tensor: Any) -> Symbolic:
                last = tape.function("log_weight", tape.multiply((coefficient, ONE), self._entry(tensor)))
                return self._scalar(tape.sum([*logs, last]))

            return self._closed(product, finish, logs=logs)
        assert not isinstance(output, Observable)
        if isinstance(output, Samples):
            _, route, build = self._sweep(dict.fromkeys(output.wires, 0b1001))
            draws = {wire: (1.0, tape.sources - len(output.wires) + k) for k, wire in enumerate(output.wires)}

            def record() -> Symbolic:
                outcomes = dict(build().sample(draws))
                return tape.vector({}, [outcomes[wire] for wire in output.wires])

            return Job(2 * route.cost * self.batch, route.peak, record)
        table, label = (_OUTCOMES, "outcome") if isinstance(output, Probabilities) else (np.eye(4), "pauli")
        legs = [self.cones.leg(label, wire) for wire in output.wires]
        return self._closed(
            tuple(Factor((wire,), table) for wire in output.wires),
            lambda tensor: tape.read(tensor, {}, offsets(legs, tensor.legs, strides(tensor.legs))),
            label,
        )


def _as_table(observable: Observable) -> Factor | None:
    """The observable as a single factor, if it touches few enough wires."""
    wires = sorted({wire for term in observable.terms for factor in term.factors for wire in factor.wires})
    if not 0 < len(wires) <= 8:
        return None
    table = np.zeros((4,) * len(wires))
    for coefficient, factors in observable.terms:
        order = [wire for factor in factors for wire in factor.wires]
        spot = tuple(slice(None) if wire in order else 0 for wire in wires)
        product = reduce(np.multiply.outer, [factor.table for factor in factors], np.array(coefficient))
        table[spot] += np.transpose(product, np.argsort(order).astype(int))
    return Factor(tuple(wires), table)
