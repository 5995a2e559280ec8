"""Price a contraction before it is recorded, so that several ways to read an output can be compared."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from noisegrad.circuit import Factor
from noisegrad.engine.backends.density.planning.cones import (
    IDENTITY,
    MEMBERS,
    LightCones,
    Masks,
    Part,
    TensorNetwork,
    masks_of,
)
from noisegrad.engine.backends.density.planning.contraction import Contractor, SharedSweep
from noisegrad.engine.backends.density.planning.graph import shape_of
from noisegrad.engine.backends.density.planning.paths import ContractionPath, Objective
from noisegrad.engine.backends.density.planning.search import PathSearch
from noisegrad.engine.backends.density.tape import TensorTape
from noisegrad.engine.backends.density.tensors import Symbolic, Tensor
from noisegrad.engine.frontend.expressions.tape import Entry

_IDENTITY_TABLE = np.array([1.0, 0, 0, 0])

#: Operators on different wires. Their product is a term of an observable without its coefficient.
Product = tuple[Factor, ...]


class Candidate(NamedTuple):
    """A way to compute something.

    Attributes:
        peak: The entries of its largest tensor.
        terms: About how many it adds to the tape.
        record: Records it on the tape and gives the result. Only the candidates that win are recorded.
    """

    seconds: float
    peak: float
    terms: float
    record: Callable[[], Any]

    @classmethod
    def free(cls, record: Callable[[], Any]) -> Candidate:
        """One that contracts nothing."""
        return cls(0.0, 1.0, 0.0, record)


def together(candidates: Sequence[Candidate], combine: Callable[[list[Any]], Any]) -> Candidate:
    """The candidate that records all of these, and combines the list of their results."""
    return Candidate(
        sum(candidate.seconds for candidate in candidates),
        max((candidate.peak for candidate in candidates), default=1.0),
        sum(candidate.terms for candidate in candidates),
        lambda: combine([candidate.record() for candidate in candidates]),
    )


class Planner:
    """Closes light cones and finds their paths. All of a model's outputs share its tensors and searches.

    Attributes:
        peak: The entries of the largest tensor that has been recorded.
        plan_seconds: Those of the whole plan, once its candidates are chosen.
    """

    def __init__(self, tape: TensorTape, cones: LightCones, objective: Objective) -> None:
        self.tape = tape
        self.cones = cones
        self.objective = objective
        self.contractor = Contractor(tape)
        self.peak = 1.0
        self.plan_seconds = 0.0
        self._searches: dict[Hashable, PathSearch] = {}
        self._closers: dict[Hashable, Part] = {}
        self._masks: dict[tuple[int, bytes], Masks] = {}

    def fits(self, candidate: Candidate) -> bool:
        return candidate.peak <= self.objective.max_size

    def cheapest(self, *candidates: Candidate) -> Candidate:
        """The fastest of those that fit, if any does."""
        return min(candidates, key=lambda candidate: (not self.fits(candidate), candidate.seconds))

    def measured(self, products: Sequence[Product]) -> dict[int, int]:
        """The mask of the Paulis that the products use on each wire."""
        masks: dict[int, int] = {}
        uses: dict[int, int] = {}
        for product in products:
            for wires, table in product:
                key = len(wires), table.tobytes()
                if key not in self._masks:
                    self._masks[key] = masks_of(table != 0)[: len(wires)]
                for wire, mask in zip(wires, self._masks[key]):
                    masks[wire] = masks.get(wire, 0) | mask
                    uses[wire] = uses.get(wire, 0) + 1
        for wire, count in uses.items():
            if count < len(products):  # a product that leaves a wire out measures the identity there
                masks[wire] |= IDENTITY
        return masks

    def closer(self, network: TensorNetwork, factor: Factor, open_axis: str | None = None) -> Part:
        """A factor as a tensor that closes the network's ends. `open_axis` names a further axis of its table."""
        ends = tuple(network.ends[wire] for wire in factor.wires)
        key = factor.wires, ends, factor.table.tobytes(), open_axis
        if key not in self._closers:
            table = factor.table[np.ix_(*(MEMBERS[end.mask] for end in ends))]
            legs = {end.leg: len(MEMBERS[end.mask]) for end in ends if end.leg is not None}
            if open_axis is not None:
                legs[self.cones.leg(open_axis, *factor.wires)] = table.shape[-1]
            just_after = max(end.time for end in ends) + 0.5
            tensor = Symbolic.constant(legs, table)
            self._closers[key] = Part(tensor, factor.wires[0], just_after, int(np.count_nonzero(table)))
        return self._closers[key]

    def search(self, network: TensorNetwork, closers: list[Part], pinned: bool = False) -> PathSearch:
        """Add the closers to the network and find a first path. Networks of the same shape share one search."""
        network.whole.extend(closers)
        network.split.extend(closers)
        shape = shape_of(network.split)
        key = shape, len(network.whole), pinned
        search = self._searches.get(key)
        if search is None:
            search = PathSearch(network, shape, len(closers) if pinned else 0, self.objective)
            self._searches[key] = search
        search.uses += 1
        return search

    def final_path(self, search: PathSearch) -> ContractionPath:
        """The path to record. Only these get a long search."""
        path = search.final_path(self.plan_seconds)
        self.peak = max(self.peak, path.peak)
        return path

    def contraction(
        self,
        product: Product,
        finish: Callable[[Tensor], Any],
        open_axis: str | None = None,
        logs: list[Entry] | None = None,
    ) -> Candidate:
        """One product contracted with its own cone, then passed to `finish`. `logs` is as in `Contractor.follow`."""
        network = self.cones.network(self.measured([product]))
        search = self.search(network, [self.closer(network, factor, open_axis) for factor in product])

        def record() -> Any:
            return finish(self.contractor.follow(network, self.final_path(search), logs))

        return Candidate(search.best.seconds, search.best.peak, search.best.terms, record)

    def entry(self, tensor: Tensor) -> Entry:
        """The value of a tensor without legs."""
        return self.tape.symbolic(tensor).item()

    def sweep(
        self, measured: dict[int, int], seconds_along: Callable[[TensorNetwork, ContractionPath], float]
    ) -> tuple[TensorNetwork, ContractionPath, Callable[[], SharedSweep]]:
        """A network closed by identities that can be swapped, its best path so far, and a function to record it.

        `seconds_along` prices the caller's use of a path. The search only sees one trip along it, so the path that
        it ends with may be worse for that use than the first one.
        """
        network = self.cones.network(measured)
        identities = {wire: self.closer(network, Factor((wire,), _IDENTITY_TABLE)) for wire in measured}
        search = self.search(network, list(identities.values()), pinned=True)
        first_path = search.best

        def record() -> SharedSweep:
            paths = search.final_path(self.plan_seconds), first_path
            path = min(paths, key=lambda path: (path.too_large, seconds_along(network, path)))
            self.peak = max(self.peak, path.peak)
            tensors = {wire: part.tensor for wire, part in identities.items()}
            return SharedSweep(self.contractor, network, path, tensors)

        return network, first_path, record
