"""Cut patches out of a wide circuit that are small enough for the exact method.

A patch has the circuit's own gates, noise and depth on a few strongly coupled wires, and the terms of the outputs that
lie on those. It comes with two boundaries, as in a finite-size study.

- The *open* one leaves out the gates that cross it.
- The *periodic* one joins those gates' loose ends in pairs. Each wire then keeps its number of neighbours, on which an
  ordered phase depends.

A patch follows its qubits through SWAP gates, so it cuts a routed circuit as it would the original one.

patch_check.py measures a method's error on them.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import permutations

import numpy as np

from noisegrad.circuit import (
    GATES,
    Observable,
    Operation,
    Output,
    PauliExpectations,
    Probabilities,
    Term,
    num_columns,
)
from noisegrad.engine.api import Method, Problem, Simulation
from noisegrad.engine.frontend.prepare import prepare
from noisegrad.engine.frontend.simplify import simplified
from noisegrad.engine.select.choice import is_pure

#: The most patches of one circuit, and the most samples of a call that run on them.
_MAX_PATCHES = 3
MAX_PATCH_SAMPLES = 4

#: A patch is as large as this many updates of an entry of its state allow, which take about a quarter of a second.
_MAX_UPDATES = 3e8

#: On fewer wires, truncation has next to nothing to drop.
_MIN_WIRES = 6

#: The two wires of a gate that crosses the boundary, the inner one first.
_Crossing = tuple[int, int]


class Patch:
    """Some wires of a problem. They keep their numbers.

    Args:
        operations: The problem's, simplified.
        wires: The patch's qubits, and the bits that those are measured into.

    Attributes:
        columns: Those of the problem's outputs that have terms on the patch.
        shares: For each of those, the share of its summed sizes that these terms have.
    """

    def __init__(self, problem: Problem, operations: Sequence[Operation], wires: frozenset[int]) -> None:
        self._problem = problem
        self._operations = operations
        self._wires = wires
        self._outputs: list[Output] = []
        columns: list[int] = []
        shares: list[float] = []
        first_column = 0
        for output in problem.outputs:
            part, share = _part_on(wires, output)
            if share:
                self._outputs.append(part)
                columns += range(first_column, first_column + num_columns(output))
                shares += [share] * num_columns(output)
            first_column += num_columns(output)
        self.columns = np.array(columns)
        self.shares = np.array(shares)

    @cached_property
    def problems(self) -> list[Problem]:
        """The patch with its open boundary and, if that differs, with its periodic one."""
        partners = _paired_crossings(self._operations, self._wires)
        return [self._bounded({}), self._bounded(partners)] if partners else [self._bounded({})]

    def _bounded(self, partners: dict[_Crossing, int]) -> Problem:
        operations = []
        for op in self._operations:
            crossing = _crossing(op, self._wires)
            if crossing in partners:
                wires = tuple(wire if wire in self._wires else partners[crossing] for wire in op.wires)
                operations.append(op._replace(wires=wires))
            elif self._wires.issuperset(op.wires):
                operations.append(op)
        return _with_own_simulations(
            replace(
                self._problem,
                operations=operations,
                outputs=self._outputs,
                width=len(self.columns),
                batch=min(self._problem.batch, MAX_PATCH_SAMPLES),
                precise_columns=frozenset(),
            )
        )


def cut_patches(problem: Problem, focus: int = 0) -> list[Patch]:
    """A few patches, each around the largest term that the earlier ones leave out. A wide term fits on none.

    Args:
        focus: The column whose output gets the first patch.
    """
    operations = _without_swaps(list(simplified(problem.operations)))
    size = _affordable_size(problem, operations)
    if size < _MIN_WIRES:
        return []
    qubit_of = {op.wires[-1]: op.qubits[0] for op in operations if op.kind.role == "measurement"}

    def qubits_of(wires: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(qubit_of.get(wire, wire) for wire in wires))

    couplings: dict[int, Counter[int]] = defaultdict(Counter)
    for wires, count in Counter(op.wires for op in operations if 1 < len(op.wires) <= size).items():
        for one, other in permutations(qubits_of(wires), 2):
            couplings[one][other] += count

    def fitting_terms(outputs: Sequence[Output]) -> list[tuple[float, tuple[int, ...]]]:
        return [(weight, wires) for weight, wires in _terms(outputs) if 0 < len(wires) <= size]

    patches: list[Patch] = []
    terms = fitting_terms(problem.outputs)
    focus_terms = fitting_terms([_output_at(focus, problem.outputs)])
    while terms and len(patches) < _MAX_PATCHES:
        choices = focus_terms if focus_terms and not patches else terms
        largest = max(weight for weight, _ in choices)
        centres = [wires for weight, wires in choices if weight == largest]
        qubits = _grown(qubits_of(centres[len(centres) // 2]), couplings, size)
        inside = frozenset(qubits).union(bit for bit, qubit in qubit_of.items() if qubit in qubits)
        patches.append(Patch(problem, operations, inside))
        terms = [(weight, wires) for weight, wires in terms if not inside.issuperset(wires)]
    return patches


def _output_at(column: int, outputs: Sequence[Output]) -> Output:
    column_ends = np.cumsum([num_columns(output) for output in outputs])
    return outputs[int(np.searchsorted(column_ends, column, side="right"))]


def _without_swaps(operations: Sequence[Operation]) -> list[Operation]:
    """The same circuit, in which each qubit has all along the number of the wire that it ends on."""
    final_wires: dict[int, int] = {}
    renumbered = []
    for op in reversed(operations):
        wires = tuple(final_wires.get(wire, wire) for wire in op.wires)
        if op.kind is GATES["swap"]:
            final_wires.update(zip(op.wires, reversed(wires)))
        else:
            renumbered.append(op._replace(wires=wires))
    return renumbered[::-1]


def _with_own_simulations(problem: Problem) -> Problem:
    prepared: dict[type, Simulation] = {}

    def simulation_by(method: Method) -> Simulation:
        if type(method) not in prepared:
            prepared[type(method)] = prepare(method, problem)
        return prepared[type(method)]

    return replace(problem, simulation_by=simulation_by)


def _affordable_size(problem: Problem, operations: Sequence[Operation]) -> int:
    """The most wires that a patch can have."""
    num_wires = len({wire for op in operations for wire in op.qubits})
    updates_per_wire = min(problem.batch, MAX_PATCH_SAMPLES) * len(operations) / max(num_wires, 1)
    dimension = 2 if is_pure(problem) else 4
    size = 0
    while size < num_wires and (size + 1) * updates_per_wire * dimension ** (size + 1) <= _MAX_UPDATES:
        size += 1
    return size


def _grown(centre: list[int], couplings: dict[int, Counter[int]], size: int) -> list[int]:
    """The centre and, one by one, the qubit that shares most gates with those so far. Of equals, the nearest wins."""
    qubits = list(centre)
    shared_gates = sum((couplings[qubit] for qubit in qubits), Counter[int]())
    while len(qubits) < size and (neighbours := [each for each in shared_gates if each not in qubits]):
        qubits.append(max(neighbours, key=shared_gates.__getitem__))
        shared_gates.update(couplings[qubits[-1]])
    return qubits


def _crossing(op: Operation, wires: frozenset[int]) -> _Crossing | None:
    """Where the operation crosses the boundary, if it acts on one qubit inside and one outside."""
    if len(op.wires) != 2 or op.bits or op.kind.is_preparation:
        return None
    first, second = op.wires
    if (first in wires) == (second in wires):
        return None
    return (first, second) if first in wires else (second, first)


def _paired_crossings(operations: Sequence[Operation], wires: frozenset[int]) -> dict[_Crossing, int]:
    """Half of the crossings, each with the inner wire of one from the other half, which replaces its outer wire."""
    loose = list(dict.fromkeys(filter(None, (_crossing(op, wires) for op in operations))))
    coupled = {frozenset(op.wires) for op in operations}
    partners = {}
    while loose:
        crossing = loose.pop(0)
        others = [other for other in loose if other[0] != crossing[0]]
        if others:
            # Two wires that are coupled already would get a double bond.
            other = min(others, key=lambda other: frozenset((crossing[0], other[0])) in coupled)
            loose.remove(other)
            partners[crossing] = other[0]
            coupled.add(frozenset((crossing[0], other[0])))
    return partners


def _terms(outputs: Sequence[Output]) -> Iterable[tuple[float, tuple[int, ...]]]:
    """The size and the wires of each term of the linear outputs. A table counts as one term."""
    for output in outputs:
        if isinstance(output, Observable):
            yield from ((size, term.wires) for term in output.terms if (size := _size(term)))
        elif isinstance(output, Probabilities | PauliExpectations):
            yield 1.0, output.wires


def _part_on(wires: frozenset[int], output: Output) -> tuple[Output, float]:
    """The part of an output that lies on these wires, and its share of the whole."""
    if isinstance(output, Probabilities | PauliExpectations):
        return output, float(wires.issuperset(output.wires))
    if not isinstance(output, Observable):
        return output, 0.0
    terms = [term for term in output.terms if term.factors]  # a constant has no error
    inside = [term for term in terms if wires.issuperset(term.wires)]
    size = sum(map(_size, inside))
    return Observable(inside), size and size / sum(map(_size, terms))


def _size(term: Term) -> float:
    """The summed sizes of its Pauli coefficients."""
    return abs(term.coefficient) * math.prod(float(abs(factor.table).sum()) for factor in term.factors)
