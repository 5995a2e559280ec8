"""Take stock of the dropped terms, for the error estimate in accuracy.py.

Three *losses* are summed for each label: the sizes of the dropped coefficients, their squares, and the *drift*, which
is each dropped coefficient times its string's expectation in the mean field (mean_field.py).

That guess costs far more than dropping. So where terms are many, a dropped coefficient c is counted only with the
probability min(1, |c| / bound), and is weighted by the inverse of that probability. The sizes give a proven bound, so
they alone are summed in full.

Some of the counted terms are *drawn* for the audit. A hash of its key sends each term to one of its label's *urns*,
and gives it a random priority. An urn keeps the term of the highest priority, which picks each in proportion to its
size (Efraimidis and Spirakis's weighted reservoir sampling). That term stands for all that went to its urn, whose
summed sizes follow the labels' losses in the same array. The winner does not depend on the order of the terms, and a
bucket that is run a second time changes nothing.
"""

from typing import Any

import numpy as np

from noisegrad.engine.backends.pauli.kernels.intrinsics import (
    QUAD,
    append_set_bits,
    as_float,
    as_word,
    exceeds,
    put,
    shift_right,
)
from noisegrad.engine.backends.pauli.kernels.mean_field import bloch_index, expectation_before, restore_bloch
from noisegrad.engine.backends.pauli.kernels.records import (
    DRAW_COEFFICIENT,
    DRAW_EXTRA_WORDS,
    DRAW_NEXT_STEP,
    DRAW_PRIORITY,
    DRIFT,
    HASH_MULTIPLIER,
    LOSSES_PER_LABEL,
    SAMPLING_PERIOD,
    SIZES,
    SQUARES,
    Program,
)
from noisegrad.engine.backends.pauli.kernels.workspace import Workspace
from noisegrad.engine.runtime.jit import LANES, element_at, inlined, trailing_zeros

#: Passed in place of a delta for a term that is dropped at the end of a stage. No delta is this large.
_NO_DELTA = 64


@inlined
def scramble(word: int) -> int:
    """A hash in which each bit depends on all bits of the word."""
    for _ in range(3):
        word = (word ^ shift_right(word, 31)) * HASH_MULTIPLIER
    return word ^ shift_right(word, 31)


@inlined
def uniform(random_word: int) -> float:
    """A number strictly between 0 and 1, from the high bits of a word."""
    return (shift_right(random_word, 24) + 0.5) / 2.0**40


@inlined
def _label(program: Program, workspace: Workspace, slot: int) -> int:
    last = program.key_words - 1
    last_word = element_at(workspace.keys, last * len(workspace.coefficients) + slot)
    return shift_right(last_word & ~element_at(program.letter_masks, last), program.label_shift)


@inlined
def _first_loss(program: Program, workspace: Workspace, slot: int) -> int:
    """Where the losses start that belong to the label of the key in `slot`."""
    return LOSSES_PER_LABEL * _label(program, workspace, slot)


@inlined
def _weighted_size(program: Program, coefficient: float) -> float:
    """The size of a sampled coefficient, divided by the probability that it was sampled."""
    return max(abs(coefficient), program.sampling_bounds[-1])


@inlined
def _count_sampled_term(
    program: Program, workspace: Workspace, slot: int, coefficient: float, expectation: float
) -> None:
    """Add a term to the squares and the drift. Its guess is `expectation` times its key's Bloch entries."""
    num_slots = len(workspace.coefficients)
    first_word = 1 if program.key_words > 1 else 0  # a fingerprint holds no letters
    for word in range(first_word, program.key_words):
        letters = element_at(workspace.keys, word * num_slots + slot) & element_at(program.letter_masks, word)
        while letters:
            shift = trailing_zeros(letters) & ~1  # the next letter other than I
            letter = shift_right(letters, shift) & 3
            expectation *= element_at(workspace.bloch, 2 * (64 * word + shift) + letter)
            letters &= ~(3 << shift)
    first_loss = _first_loss(program, workspace, slot)
    weighted_size = _weighted_size(program, coefficient)
    workspace.losses[first_loss + SQUARES] += weighted_size * abs(coefficient)
    workspace.losses[first_loss + DRIFT] += np.sign(coefficient) * weighted_size * expectation


@inlined
def _offer_to_urn(
    program: Program,
    workspace: Workspace,
    draws: np.ndarray,
    slot: int,
    delta: int,
    coefficient: float,
    next_step: int,
) -> int:
    """Let a sampled term compete in its urn. If it wins, it is stored with the key in `slot`.

    Args:
        draws: Shaped (urns, words).
        delta: Tells apart the terms that share `slot`.
        next_step: The step of this stage that the term would have gone through next.

    Returns:
        The urn if the term won, and otherwise −1.
    """
    next_step += program.first_step
    place = (program.seed << 48) + (next_step << 8) + delta
    random_word = scramble(element_at(workspace.keys, slot) ^ (place * HASH_MULTIPLIER))
    first_urn = element_at(program.first_urns, _label(program, workspace, slot))
    urn = first_urn + (random_word & (program.urns_each - 1))
    size = _weighted_size(program, coefficient)
    workspace.losses[len(workspace.losses) - len(draws) + urn] += size

    extras = urn * (program.key_words + DRAW_EXTRA_WORDS) + program.key_words
    best_priority = as_float(element_at(draws, extras + DRAW_PRIORITY))
    random = uniform(random_word)
    if size <= best_priority * random:  # −log(1 − u) > u, so most terms lose without a logarithm
        return -1
    priority = size / -np.log1p(-random)
    if priority <= best_priority:
        return -1
    for word in range(program.key_words):
        draws[urn, word] = element_at(workspace.keys, word * len(workspace.coefficients) + slot)
    put(draws, extras + DRAW_COEFFICIENT, as_word(coefficient))
    put(draws, extras + DRAW_PRIORITY, as_word(priority))
    put(draws, extras + DRAW_NEXT_STEP, next_step)
    return urn


@inlined
def count_dropped_slots(
    program: Program, workspace: Workspace, draws: np.ndarray, num_dropped: int, top: int, num_steps: int
) -> None:
    """Count the terms that are dropped at the end of a stage of so many steps. Their slots are listed in `pending`."""
    for k in range(num_dropped):
        slot = element_at(workspace.pending, k)
        coefficient = element_at(workspace.coefficients, slot)
        workspace.losses[_first_loss(program, workspace, slot) + SIZES] += abs(coefficient)
        if abs(coefficient) > element_at(program.sampling_bounds, (top + k) & (SAMPLING_PERIOD - 1)):
            _count_sampled_term(program, workspace, slot, coefficient, 1.0)
            if len(draws):
                _offer_to_urn(program, workspace, draws, slot, _NO_DELTA, coefficient, num_steps)


@inlined
def _add_sizes_of_cells(program: Program, workspace: Workspace, num_mixed: int, class_bits: int) -> None:
    for k in range(num_mixed):
        size = 0.0
        for cell in range(k << class_bits, (k + 1) << class_bits, QUAD):
            for member in range(QUAD):
                size += abs(element_at(workspace.cell_dropped, cell + member))
        sizes = _first_loss(program, workspace, element_at(workspace.active, k)) + SIZES
        put(workspace.losses, sizes, element_at(workspace.losses, sizes) + size)


@inlined
def count_dropped_cells(
    step: Any, program: Program, workspace: Workspace, draws: np.ndarray, num_mixed: int, next_step: int
) -> None:
    """Count what a step dropped from the cells of so many terms, and take the Bloch vectors back past the step."""
    class_bits = step.class_bits
    _add_sizes_of_cells(program, workspace, num_mixed, class_bits)
    sampled_cells = workspace.hash_table  # it has done its work for this step
    num_sampled = 0
    # Arbitrary primes make each step and bucket start elsewhere among the bounds, in a way that repeats.
    first_turn = 389 * step.history_start + 97 * num_mixed
    for cell in range(0, num_mixed << class_bits, LANES):
        turn = (first_turn + cell) & (SAMPLING_PERIOD - 1)
        mask = exceeds(workspace.cell_dropped, cell, program.sampling_bounds, turn)
        num_sampled = append_set_bits(sampled_cells, num_sampled, cell, mask)

    if num_sampled:
        # A cell has no key of its own, so its leader's stands in, with the step's wires taken out of the product.
        for k in range(4 * step.num_wires):
            put(workspace.bloch, bloch_index(step, k), 1.0)
    for j in range(num_sampled):
        cell = element_at(sampled_cells, j)
        leader_slot = element_at(workspace.active, cell >> class_bits)
        leader_code = element_at(workspace.codes, leader_slot)
        member = cell & ((1 << class_bits) - 1)
        delta = element_at(program.deltas, step.deltas_start + (leader_code << class_bits) + member)
        coefficient = element_at(workspace.cell_dropped, cell)
        expectation = expectation_before(step, program.bloch_history, leader_code ^ delta)
        _count_sampled_term(program, workspace, leader_slot, coefficient, expectation)
        if len(draws):
            urn = _offer_to_urn(program, workspace, draws, leader_slot, delta, coefficient, next_step)
            if urn >= 0:  # turn the leader's key into the cell's
                for touched in range(step.num_touched):
                    flips_start = step.flips_start + (touched << (2 * step.num_wires))
                    draws[urn, step.touched_words[touched]] ^= element_at(program.flips, flips_start + delta)
    restore_bloch(step, program.bloch_history, workspace.bloch)
