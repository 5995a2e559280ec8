"""Carry a single Pauli string backward through a stretch of a circuit, to see what that stretch does.

This is Pauli propagation in miniature. A *probe* can start at any gate, takes the gates in any valid order, and shows
its terms as it goes. The backend does none of that, since it is built for millions of terms.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np

from noisegrad.circuit import (
    Kind,
    Operation,
    deferred,
    parameters_of,
    primitives,
    substitute,
    with_parameters,
)
from noisegrad.engine.api import Call

#: The coefficient of each Pauli string. A string has two bits for each wire, which hold 0 to 3 for I, X, Y and Z.
PauliSum = dict[int, float]

#: A term below this size is dropped.
_NEGLIGIBLE = 0.002


class Step:
    """An operation, as it acts on Pauli strings on their way back.

    Args:
        places: For each of its wires, the lower of that wire's two bits in a string.

    Attributes:
        mask: All the bits of its wires.
    """

    def __init__(self, op: Operation, places: list[int]) -> None:
        self.op = op
        self._places = places
        self.mask = sum(3 << place for place in places)

    def split_strings(self) -> list[int]:
        """The strings on just one of its wires that it turns into several."""
        rows = _transfer_rows(self.op.kind, self.op.parameters)
        return [
            letter << place
            for k, place in enumerate(reversed(self._places))
            for letter in (1, 2, 3)
            if len(rows[letter << 2 * k]) > 1
        ]

    def apply(self, terms: PauliSum) -> PauliSum:
        result: PauliSum = defaultdict(float)
        for string, coefficient in terms.items():
            letters = string & self.mask
            for new_letters, factor in self._images[letters]:
                result[string ^ letters ^ new_letters] += coefficient * factor
        return {string: total for string, total in result.items() if abs(total) > _NEGLIGIBLE}

    @cached_property
    def _images(self) -> dict[int, list[tuple[int, float]]]:
        """For each string on its wires, the terms that it turns into."""
        strings = [0]
        for place in self._places:
            strings = [string | (letter << place) for string in strings for letter in range(4)]
        return {
            string: [(strings[column], factor) for column, factor in row]
            for string, row in zip(strings, _transfer_rows(self.op.kind, self.op.parameters))
        }


@lru_cache(maxsize=256)
def _transfer_rows(kind: Kind, parameters: tuple[float, ...]) -> list[list[tuple[int, float]]]:
    """For each row of an operation's Pauli transfer matrix, the columns and values of its entries."""
    transfer = np.tensordot(np.array(kind.features(*parameters)), kind.basis, 1)
    return [
        [(column, entry) for column, entry in enumerate(row) if abs(entry) > _NEGLIGIBLE]
        for row in transfer.tolist()
    ]


def noiseless_steps(operations: Sequence[Operation], call: Call) -> list[Step]:
    """The gates, measurements and resets in time order, at the call's weights and its first row of inputs."""
    written = (op for op in operations if op.rule is None)  # a rule places coherent errors as gates
    kept = [
        op
        for op in primitives(written)
        if op.kind.is_gate or op.kind.uses_bits or (op.kind.is_channel and not op.parameters)
    ]
    values = {"weight": call.weights, "strength": call.strengths, "input": call.inputs}
    numbers = substitute(parameters_of(kept), lambda symbol: float(values[symbol.op].flat[symbol.args[0]]))
    places: dict[int, int] = {}
    return [
        Step(op, [places.setdefault(wire, 2 * len(places)) for wire in op.wires])
        for op in deferred(with_parameters(kept, numbers))
    ]


def probe(string: int, steps: Sequence[Step], start: int, max_terms: int) -> Iterator[tuple[Step, PauliSum]]:
    """Each step that changes the number of a string's terms, with those terms, until there are too many.

    Args:
        steps: On the way back through the circuit.
        start: The index of the first one to take.
    """
    terms = {string: 1.0}
    reached = string
    for index in range(start, len(steps)):
        step = steps[index]
        if not step.mask & reached:
            continue
        reached |= step.mask
        num_before = len(terms)
        terms = step.apply(terms)
        if len(terms) > max_terms:
            return
        if len(terms) != num_before:
            yield step, terms
