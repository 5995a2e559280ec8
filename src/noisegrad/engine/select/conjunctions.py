"""Find a logical AND of many wires, such as the reflection in amplitude amplification.

An AND of w wires turns a Pauli string into 2ʷ strings whose coefficients are 2⁻ʷ. Together those are a projector. They
hold next to none of the norm, and yet can hold all of the value. Pauli propagation and an MPO both drop them unawares,
and then agree with each other.

An AND can be written in many ways, and a transpiler leaves none of them recognisable. So it is found by what it does to
a probe (probes.py), in two tests. The first is quick, and passes over ordinary dynamics.

1. The probe soon becomes a sum of strings that all commute, which is a Boolean function of some bits. A Toffoli gate,
   for one, turns Z on its target into Z·(1 + Z₁ + Z₂ − Z₁Z₂) / 2.
2. It goes on to grow many faint terms, whose sum F is like a projector: most of its eigenvalues are 0, and a few are
   near 1. That shows in its *height* √(tr F⁴ / tr F²), which is the size of a typical nonzero eigenvalue.

An AND in Fourier arithmetic escapes those tests, and fourier.py finds it.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from noisegrad.circuit import Operation
from noisegrad.engine.api import Call
from noisegrad.engine.frontend.angles import has_angles_in_steps_of
from noisegrad.engine.select.fourier import has_fourier_arithmetic
from noisegrad.engine.select.probes import PauliSum, Step, noiseless_steps, probe

#: Logic is built from fixed gates, and from rotations by multiples of this angle. Probes start only at those.
_LOGIC_ANGLE = math.pi / 8

# The terms at which a probe ends, in the first test and in the second.
_MAX_BOOLEAN_TERMS = 12
_MAX_TERMS = 2000

#: A term is faint below this size, which it takes an AND of six wires to reach.
_FAINT = 0.02

#: The faint terms of an AND have at least this height, with at most this share of the squared norm.
_MIN_HEIGHT = 0.6
_MAX_FAINT_SHARE = 0.07

#: A function with the values ±1 has the squared norm 1. A probe with less than this is being averaged by channels.
_MIN_SQUARED_NORM = 0.3

#: The height is taken again whenever the summed sizes of the faint terms have grown by this factor.
_GROWTH = 1.3


def has_wide_and(operations: Sequence[Operation], call: Call) -> bool:
    """Whether the circuit computes an AND of many wires, at the call's weights and its first row of inputs."""
    steps = noiseless_steps(operations, call)
    if has_fourier_arithmetic(step.op for step in steps):
        return True
    # A probe must pass through the AND before the gates that made its inputs scramble it. It does so in the order in
    # which people write a circuit. A transpiler mixes the two, and they have to be sorted apart again.
    return _finds_an_and(steps[::-1]) or _finds_an_and(_logic_first(steps))


def _finds_an_and(steps: Sequence[Step]) -> bool:
    explored: set[Step] = set()
    for start, step in enumerate(steps):
        if step in explored or not _may_be_logic(step):
            continue
        for string in step.split_strings():
            if not any(_is_boolean(terms) for _, terms in probe(string, steps, start, _MAX_BOOLEAN_TERMS)):
                continue
            if _grows_a_projector(probe(string, steps, start, _MAX_TERMS), explored):
                return True
    return False


def _may_be_logic(step: Step) -> bool:
    return has_angles_in_steps_of(step.op, _LOGIC_ANGLE)


def _logic_first(steps: Sequence[Step]) -> list[Step]:
    """Another order for the way back through these steps, in which other gates wait for as long as logic can go on.

    Shallow logic goes first, which finishes one Toffoli gate before the next begins. Of the other gates the deepest
    goes first, since it is the likeliest to be a change of basis inside the logic.
    """
    latest: dict[int, int] = {}
    predecessors: list[set[int]] = []
    depths: list[int] = []
    num_successors = [0] * len(steps)
    for index, step in enumerate(steps):
        before = {latest[wire] for wire in step.op.wires if wire in latest}
        latest.update(dict.fromkeys(step.op.wires, index))
        predecessors.append(before)
        depths.append(1 + max((depths[earlier] for earlier in before), default=0))
        for earlier in before:
            num_successors[earlier] += 1

    def priority(index: int) -> tuple[int, int, int]:
        return (0, depths[index], index) if _may_be_logic(steps[index]) else (1, -depths[index], index)

    ready = sorted(priority(index) for index, count in enumerate(num_successors) if not count)
    ordered = []
    while ready:
        *_, index = heapq.heappop(ready)
        ordered.append(steps[index])
        for earlier in predecessors[index]:
            num_successors[earlier] -= 1
            if not num_successors[earlier]:
                heapq.heappush(ready, priority(earlier))
    return ordered


def _is_boolean(terms: PauliSum) -> bool:
    """Whether there are several strings, and they all commute."""
    pairs = combinations(map(_x_and_z, terms), 2)
    return len(terms) > 1 and all((z1 & x2 ^ z2 & x1).bit_count() % 2 == 0 for (x1, z1), (x2, z2) in pairs)


def _grows_a_projector(history: Iterable[tuple[Step, PauliSum]], explored: set[Step]) -> bool:
    """The second test. It adds the steps that it has seen to `explored`, since no other probe need start there."""
    next_size = _MIN_HEIGHT  # no eigenvalue exceeds the summed sizes
    for step, terms in history:
        faint = {string: coefficient for string, coefficient in terms.items() if abs(coefficient) < _FAINT}
        if _squared_norm(faint) > _MAX_FAINT_SHARE or _squared_norm(terms) < _MIN_SQUARED_NORM:
            return False
        explored.add(step)
        size = sum(map(abs, faint.values()))
        if size >= next_size:
            if height(faint) >= _MIN_HEIGHT:
                return True
            next_size = _GROWTH * size
    return False


def height(terms: PauliSum) -> float:
    """√(tr F⁴ / tr F²) for the operator F with these terms. The trace of a square is the squared norm of its terms."""
    bits = _bit_table(list(terms))
    x, z = bits[:, ::2] ^ bits[:, 1::2], bits[:, 1::2]
    z_meets_x = (z.astype(float) @ x.T.astype(float)).astype(int)
    coefficients = np.array(list(terms.values())) * 1j ** np.diag(z_meets_x)  # Y is iXZ

    # F² holds the identity, and both products of each pair of strings. Those cancel unless the strings commute.
    first, second = np.nonzero(np.triu((z_meets_x + z_meets_x.T) % 2 == 0, 1))
    products = 2 * (1 - 2 * (z_meets_x[first, second] % 2)) * coefficients[first] * coefficients[second]
    keys = _keys(bits)
    _, strings = np.unique(keys[first] ^ keys[second], return_inverse=True)
    square = np.bincount(strings, products.real) ** 2 + np.bincount(strings, products.imag) ** 2
    return math.sqrt(_squared_norm(terms) + square.sum() / _squared_norm(terms))


def _bit_table(numbers: Sequence[int]) -> np.ndarray:
    """A row of bits for each number, the lowest first."""
    size = max(numbers).bit_length() // 8 + 1
    packed = np.frombuffer(b"".join(number.to_bytes(size, "little") for number in numbers), np.uint8)
    return np.unpackbits(packed.reshape(len(numbers), size), axis=1, bitorder="little").astype(bool)


def _keys(bits: np.ndarray) -> np.ndarray:
    """A hash of each row, such that the XOR of two rows has the XOR of their hashes."""
    codes = np.random.default_rng(0).integers(2**63, size=bits.shape[1])
    return np.bitwise_xor.reduce(bits * codes, axis=1)


def _x_and_z(string: int) -> tuple[int, int]:
    """A string as a product of X on some wires and Z on some. Each of the two numbers has a bit for each such wire."""
    low_bits = (4 ** (string.bit_length() // 2 + 1) - 1) // 3  # 0101…01
    z = (string >> 1) & low_bits
    return (string & low_bits) ^ z, z


def _squared_norm(terms: PauliSum) -> float:
    return sum(coefficient**2 for coefficient in terms.values())
