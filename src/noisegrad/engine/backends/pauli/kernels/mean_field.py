"""A cheap guess at the state, from which losses.py guesses the expectations of dropped strings.

The guess is a *mean field*: the state is taken to stay a product of single wires, each with a *Bloch vector* of the
four expectations ⟨I⟩, ⟨X⟩, ⟨Z⟩ and ⟨Y⟩. An array `bloch` holds them for all wires. The wire whose letter starts at bit
p of a key has its four numbers from index 2p.

A gate on two wires is often written as several, such as RXX and RYY for a hop, or CNOT, RZ and CNOT. Between those the
wires are entangled, and forgetting that would blur even a state that the whole gate leaves alone. So the two wires of
a gate stay *partners*, with their correlations, until one of them meets a third wire.

`evolve_mean_field` runs first, from the start of the circuit to its end, and keeps a history. As the terms then travel
back, the Bloch vectors are restored from it.
"""

from typing import Any, NamedTuple

import numpy as np

from noisegrad.engine.backends.pauli.kernels.intrinsics import put
from noisegrad.engine.backends.pauli.kernels.records import Program
from noisegrad.engine.runtime.jit import element_at, inlined, inner, kernel

_NO_PARTNER = -1


class Pairs(NamedTuple):
    """The partners in a mean field. A wire's number here is half the bit at which its letter starts.

    Attributes:
        partners: That of each wire.
        correlations: ⟨PQ⟩ − ⟨P⟩⟨Q⟩, shaped (wires, 4, 4), for the letter P on a wire and Q on its partner.
        joint: Room for the expectations of all codes on a block's wires, shaped (2, 64): before it and after it.
        forgotten: One number: the largest sum of squared correlations of two partners that have parted.
    """

    partners: np.ndarray
    correlations: np.ndarray
    joint: np.ndarray
    forgotten: np.ndarray

    @classmethod
    def unpaired(cls, num_wires: int) -> "Pairs":
        partners = np.full(num_wires, _NO_PARTNER)
        return cls(partners, np.zeros((num_wires, 4, 4)), np.zeros((2, 64)), np.zeros(1))


@inlined
def bloch_index(step: Any, k: int) -> int:
    """Where `bloch` holds number k of the step's own Bloch vectors: letter k & 3 of its wire k >> 2."""
    return 2 * step.places[k >> 2] + (k & 3)


@inlined
def expectation_before(step: Any, history: np.ndarray, code: int) -> float:
    """The product of the Bloch entries of a code on the step's wires, just before the step's block."""
    product = 1.0
    for wire in range(step.num_wires):
        letter = (code >> (2 * (step.num_wires - 1 - wire))) & 3
        product *= element_at(history, step.history_start + 4 * wire + letter)
    return product


@inlined
def restore_bloch(step: Any, history: np.ndarray, bloch: np.ndarray) -> None:
    for k in range(4 * step.num_wires):
        put(bloch, bloch_index(step, k), element_at(history, step.history_start + k))


@inner
def _apply_block(step: Any, program: Program, before: np.ndarray, after: np.ndarray) -> None:
    """Take the expectations of all codes on the step's wires forward through its block."""
    for code in range(1 << 2 * step.num_wires):
        after[code] = 0.0
        for entry in range(code << step.class_bits, (code + 1) << step.class_bits):
            delta = program.deltas[step.deltas_start + entry]
            if delta >= 0:
                after[code] += program.entries[step.entries_start + entry] * before[code ^ delta]


@inlined
def _correlate(pairs: Pairs, wire: int, letter: int, partner_letter: int, correlation: float) -> None:
    pairs.correlations[wire, letter, partner_letter] = correlation
    pairs.correlations[pairs.partners[wire], partner_letter, letter] = correlation


@inlined
def _evolve_correlations_of_one_wire(step: Any, program: Program, pairs: Pairs) -> None:
    wire = step.places[0] >> 1
    if pairs.partners[wire] == _NO_PARTNER:
        return
    before, after = pairs.joint[0], pairs.joint[1]
    for partner_letter in range(1, 4):
        for letter in range(4):
            before[letter] = pairs.correlations[wire, letter, partner_letter]
        _apply_block(step, program, before, after)
        for letter in range(1, 4):
            _correlate(pairs, wire, letter, partner_letter, after[letter])


@inlined
def _meets_new_partner(step: Any, pairs: Pairs) -> bool:
    """Whether the step joins wires that are not each other's partners."""
    if step.num_wires == 2:
        return pairs.partners[step.places[0] >> 1] != step.places[1] >> 1
    return step.num_wires > 2


@inlined
def _part_from_partners(step: Any, pairs: Pairs) -> None:
    for k in range(step.num_wires):
        wire = step.places[k] >> 1
        if pairs.partners[wire] != _NO_PARTNER:
            squares = 0.0
            for code in range(16):
                squares += pairs.correlations[wire, code >> 2, code & 3] ** 2
            pairs.forgotten[0] = max(pairs.forgotten[0], squares)
            pairs.partners[pairs.partners[wire]] = _NO_PARTNER
            pairs.partners[wire] = _NO_PARTNER


@inlined
def _evolve_block(step: Any, program: Program, pairs: Pairs) -> None:
    """Take the Bloch vectors through a block, and make partners of its wires if they are two."""
    first, second = step.places[0] >> 1, step.places[1] >> 1
    before, after = pairs.joint[0], pairs.joint[1]
    for code in range(1 << 2 * step.num_wires):
        before[code] = expectation_before(step, program.bloch_history, code)
    if _meets_new_partner(step, pairs):
        _part_from_partners(step, pairs)
    elif step.num_wires == 2:
        for code in range(16):
            before[code] += pairs.correlations[first, code >> 2, code & 3]

    _apply_block(step, program, before, after)

    for k in range(4 * step.num_wires):
        # This letter on this wire, with the identity on the block's other wires.
        code = (k & 3) << (2 * (step.num_wires - 1 - (k >> 2)))
        program.bloch[bloch_index(step, k)] = after[code]
    if step.num_wires == 2:
        pairs.partners[first], pairs.partners[second] = second, first
        for letter in range(1, 4):
            for partner_letter in range(1, 4):
                product = after[4 * letter] * after[partner_letter]
                _correlate(pairs, first, letter, partner_letter, after[4 * letter + partner_letter] - product)


@inlined
def _purify(step: Any, bloch: np.ndarray) -> float:
    """Put each of the step's wires in its likeliest pure state, and return the probability of that."""
    probability = 1.0
    for wire in range(step.num_wires):
        first = bloch_index(step, 4 * wire)
        length = (bloch[first + 1] ** 2 + bloch[first + 2] ** 2 + bloch[first + 3] ** 2) ** 0.5
        probability *= (1 + length) / 2
        if length > 0:
            for letter in range(1, 4):
                bloch[first + letter] /= length
    return probability


@kernel
def evolve_mean_field(steps: np.ndarray, program: Program, pairs: Pairs, purifies: bool) -> float:
    """Take the program's `bloch` from the start of the circuit to its end, and fill in its `bloch_history`.

    Args:
        purifies: Whether a wire takes its likeliest pure state before it meets a new partner.

    Returns:
        The probability of all those states together.
    """
    probability = 1.0
    for index in range(len(steps) - 1, -1, -1):
        step = steps[index]
        if index and steps[index - 1].history_start == step.history_start:
            continue  # a block with two steps acts once
        if purifies and _meets_new_partner(step, pairs):
            probability *= _purify(step, program.bloch)
        for k in range(4 * step.num_wires):
            program.bloch_history[step.history_start + k] = program.bloch[bloch_index(step, k)]
        if step.num_wires == 1:
            _evolve_correlations_of_one_wire(step, program, pairs)
        _evolve_block(step, program, pairs)
    return probability


@kernel
def rewind_mean_field(steps: np.ndarray, history: np.ndarray, bloch: np.ndarray) -> None:
    """Take `bloch` back in time past some steps."""
    for step in steps:
        restore_bloch(step, history, bloch)
