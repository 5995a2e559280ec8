"""The plain data that the kernels read, and the words for it.

Letter
    One wire's Pauli matrix, as two bits: I, X, Z, Y = 0, 1, 2, 3. In this order, XOR multiplies letters up to a phase.
Key
    A Pauli string with the *label* of the output column that it belongs to, in 64-bit words. keys.py has the layout.
Term, row
    A term is a key with its coefficient. Between stages each is stored as a row of int64 words, with the floats'
    bits unchanged: `key words…, coefficient`, and then `sensitivity` if the call differentiates.
Sensitivity
    Roughly Σ (∂coefficient/∂θ)² over the gates' parameters θ, each with an emphasis that blocks.py sets. It only
    decides what is kept: a term whose coefficient is 0 can still matter to the gradient. The gradient itself comes
    from the tape.
Feature, variable
    An operation's Pauli transfer matrix is a sum of constant matrices, its *basis*, each times a feature such as
    cos θ. The variables are the features that depend on a call's arguments.
Block, factor
    A block is some operations on one to three wires, its factors, fused into one Pauli transfer matrix.
Code
    The letters of a string on a block's wires, as one number with the first wire most significant. It indexes the
    block's matrix.
Class, member, delta
    A matrix links only some codes: RZ links X with Y, and leaves I and Z alone. Codes that are linked, however
    indirectly, are the members of a class. A code reaches a member by XOR with a *delta*. Where a matrix only
    permutes codes, the sole member of a code's class is the code that it turns into.
Entry
    What one code gives to one member of its class: the transfer matrix at row `code` and column `code ^ delta`.
    Reading along a row applies the transpose, which takes an observable back in time. A block stores 2**class_bits
    entries for each code, so the entry for member m is at `entries_start + (code << class_bits) + m`, and its delta
    likewise from `deltas_start`.
Step
    A block acts in up to two steps. One *moves* the terms whose class has a single member, which are only scaled and
    renamed. The other *mixes* the rest: terms branch, meet and are dropped.

schedule.py defines stages and buckets, workspace.py slots and cells, and forward.py the tape.
"""

from typing import NamedTuple

import numpy as np

#: An odd number whose multiples spread evenly over 64 bits: 2**64 over the golden ratio, as a signed word.
HASH_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64

#: How many random numbers the sampling of dropped terms cycles through. It is a power of two.
SAMPLING_PERIOD = 1024

# Where each of a label's losses lies among them. losses.py explains them.
SQUARES, DRIFT, SIZES = range(3)
LOSSES_PER_LABEL = 3

# A *draw* is a dropped term that is kept for the audit. These words follow its key. The first two are floats.
DRAW_COEFFICIENT, DRAW_PRIORITY, DRAW_NEXT_STEP = range(3)
DRAW_EXTRA_WORDS = 3

# A *link* is one word of tape. It says which slot a term had, which cell it went to or came from, and its code:
#     bits 63–36: slot | bits 35–8: cell | bits 7–0: code
SLOT_SHIFT = 36
CELL_SHIFT = 8
CELL_MASK = 2**28 - 1
CODE_MASK = 2**8 - 1

#: One nonzero number of an operation's transfer matrix: it adds `value` times a feature, such as cos θ.
ELEMENT = np.dtype([("feature", np.int64), ("row", np.int64), ("column", np.int64), ("value", float)])

#: One operation of a block.
FACTOR = np.dtype(
    [
        ("elements_start", np.int64),
        ("elements_stop", np.int64),
        ("features_start", np.int64),
    ]
)

#: The product of some factors, in time order.
BLOCK = np.dtype(
    [
        ("factors_start", np.int64),
        ("factors_stop", np.int64),
        ("num_codes", np.int64),  # 4**wires, the side of its matrix
        ("class_bits", np.int64),
        ("deltas_start", np.int64),
        ("entries_start", np.int64),
    ]
)

STEP = np.dtype(
    [
        ("mixes", np.int64),  # 1 if it mixes, and 0 if it moves
        ("code_set", np.int64),  # bit c is set if it acts on code c
        ("feeds_identity", np.int64),  # 1 if other codes flow into the identity, as under damping
        ("num_touched", np.int64),  # how many words of a key it changes
        ("varies", np.int64),  # 1 if its entries depend on variables, and so need cotangents
        ("num_wires", np.int64),
        ("places", np.int64, 3),  # for each wire, the bit of the key at which its letter starts
        ("touched_words", np.int64, 4),  # in rising order, from word 0
        ("class_bits", np.int64),
        # Offsets into the arrays of the `Program`.
        ("entries_start", np.int64),
        ("deltas_start", np.int64),
        ("history_start", np.int64),
        ("flips_start", np.int64),
    ]
)


class Program(NamedTuple):
    """The tables that the steps refer to, with the numbers of one set of weights.

    The last seven matter only if the error is wanted; losses.py and mean_field.py explain them.

    Attributes:
        deltas: For each block, the delta of each entry, or −1 past a class's last member. After those comes each
            code's own position among the members of its class.
        flips: For each set of wires, each touched word and each delta, the bits to flip in that word of a key.
        letter_masks: For each word of a key, the bits that hold letters.
        key_words: The words in a key.
        label_shift: The bit of a key's last word at which the label starts.
        cutoff: The threshold, squared. A term stays while coefficient² + sensitivity exceeds it.
        entries: Those of all blocks, end to end.
        entry_sensitivities: The sensitivity of each entry. It is empty if the terms carry none.
        bloch_history: For each block, the Bloch vectors of its wires just before it.
        bloch: The Bloch vectors of all wires, at the point of the circuit where this stage takes the terms up.
        sampling_bounds: A dropped term is counted if it exceeds the bound whose turn it is. The last is the largest.
        first_step: The number of this stage's first step in the schedule.
        seed: Decides which dropped terms are drawn.
        first_urns: For each label, the first of the urns that its terms are drawn in.
        urns_each: How many urns each label has, a power of two.
    """

    deltas: np.ndarray
    flips: np.ndarray
    letter_masks: np.ndarray
    key_words: int
    label_shift: int
    cutoff: float
    entries: np.ndarray
    entry_sensitivities: np.ndarray
    bloch_history: np.ndarray = np.empty(0)
    bloch: np.ndarray = np.empty(0)
    sampling_bounds: np.ndarray = np.empty(0)
    first_step: int = 0
    seed: int = 0
    first_urns: np.ndarray = np.empty(0, np.int64)
    urns_each: int = 0

    @property
    def row_words(self) -> int:
        """The words in a row."""
        return self.key_words + (2 if len(self.entry_sensitivities) else 1)
