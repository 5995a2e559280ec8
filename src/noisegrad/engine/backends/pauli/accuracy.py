"""How far a truncated expectation is from the truth.

The true error is the sum of the dropped coefficients, each times its string's expectation at the point where it was
dropped. Those expectations are unknown, so `fitted_error` estimates the sum from statistics of what was dropped. It is
not a bound: on highly coherent states, such as GHZ states, the dropped terms can add up to far more.
commuting.py, audit.py, collective.py, dark_state.py and sample_fields.py look for such cases.

Nor does the formula hold for an output's long strings, such as a parity of dozens of wires. Each of those wires adds a
little through its readout error, damping or phase, and in a state with a symmetry all add the same. So such strings
count in full, and only the bound can narrow their error.

The weights in the formula were fitted to cover 99% of 1,700 cases from benchmarks/pauli_accuracy.py, which measures
fresh ones. They describe many terms. A few terms can hide any error, as when each step of an evolution is too small to
branch. But a few are also cheap, so `truncation_errors` tries tighter thresholds on such a column until it has many.

The summed sizes of the dropped coefficients do give a bound, though usually one that is hundreds of times too wide.

Expectations and their errors are in units of a sum's largest initial coefficient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from noisegrad.engine.backends.pauli.outputs import PauliSums
from noisegrad.engine.frontend.branches import typical_branch


class Parts(NamedTuple):
    """The parts of the fitted error, or their weights. `error_parts` explains each."""

    drift: Any
    change: Any
    scatter: Any
    blind: Any
    aligned: Any
    hidden: Any
    loss: Any
    heavy_loss: Any


#: `benchmarks/tolerance.py families --refit` fits these anew. On its small circuits most come out smaller, and
#: `blind` and `loss` near 0. The larger ones stay, since a miss does more harm than a wide error.
WEIGHTS = Parts(
    drift=2.0, change=1.5, scatter=0.17, blind=0.7, aligned=0.03, hidden=1.8, loss=0.37, heavy_loss=0.63
)

#: The ratio of one threshold to the next. A larger one makes the looser run cheaper, and its change less telling.
THRESHOLD_RATIO = 3.0

#: A looser run tells nothing if it keeps more than this share of the terms.
_PLATEAU_SHARE = 0.6

#: Nor does it if its values differ by no more than this share.
_SAME_VALUE = 1e-9

#: The most tighter thresholds that are tried while terms are few.
_MAX_TIGHTENINGS = 6

# A column's terms are few below so many, or below its share of a total, plus some for each of its strings.
# Higher numbers check more estimates against a tighter run, and make cheap calls slower.
_FEW_TERMS_PER_COLUMN = 1000
_FEW_TERMS_IN_TOTAL = 32_000
_FEW_TERMS_PER_STRING = 4

#: Where the tighter run is exact, the gap to it is the true error. This margin keeps rounding from leaving it short.
_GAP_MARGIN = 1.01

# In the cases that the weights were fitted to: the usual angle, and the mixing gates on a wire in one layer.
_USUAL_ANGLE = 0.3
_GATES_IN_A_LAYER = 3

#: Most strings that are dropped in different layers have unlike signs or no expectation. The rest add up as if a string
#: came back once in so many layers, as measured on spin squeezing in a nearly isotropic magnet.
_LAYERS_FOR_EACH_REPEAT = 15


class Truncated(NamedTuple):
    """The outcome of a propagation at one threshold.

    Attributes:
        expectations: Those of the terms that arrived at the initial state, shaped (samples, columns).
        arrived_squares: For each column, the summed squares of those terms' coefficients.
        dropped_sizes: For each column, the summed sizes of the dropped coefficients.
        dropped_squares: Their summed squares, times `coherence`.
        drift: For each column, the mean field's guess at the expectation of all dropped terms.
        commuting_sizes: For each column, the part of `dropped_sizes` in commuting families, if terms were drawn.
        peak_terms: For each column, the most terms that any stage started with.
        has_hidden_order: Whether the state has order that the mean field cannot see (hidden_order.py).
        has_engineered_dissipation: Whether terms can shrink and yet keep their worth (frontend/dissipation.py).
    """

    expectations: np.ndarray
    arrived_squares: np.ndarray
    dropped_sizes: np.ndarray
    dropped_squares: np.ndarray
    drift: np.ndarray
    commuting_sizes: np.ndarray
    peak_terms: np.ndarray
    has_hidden_order: bool | np.ndarray = False
    has_engineered_dissipation: bool | np.ndarray = False


class Errors(NamedTuple):
    """Distances from the truth, shaped (samples, columns): one that usually holds, and one that always does."""

    estimate: np.ndarray
    bound: np.ndarray


#: Repeats a run at another threshold, for the columns in a mask.
Propagate = Callable[[float, np.ndarray], Truncated]


def truncation_errors(result: Truncated, propagate: Propagate, threshold: float, sums: PauliSums) -> Errors:
    """The errors of `result.expectations`, which came from `threshold`."""
    if not result.dropped_sizes.any():
        return Errors(*np.zeros((2, *result.expectations.shape)))
    num_strings = np.bincount(sums.labels, minlength=sums.num_columns)
    looser = _looser_run(result, propagate, threshold, num_strings)
    error = fitted_error(result, looser, sums)
    # A term that is dropped early counts once, and one that is kept can branch into many that are dropped.
    bound = np.minimum(result.dropped_sizes, _bound_through(looser, result))

    tightest, looser = _tightened_while_few(result, looser, propagate, threshold, num_strings)
    # By the triangle inequality, through the tightest result.
    gap = _GAP_MARGIN * abs(result.expectations - tightest.expectations)
    error = np.maximum(error, gap + fitted_error(tightest, looser, sums))
    bound = np.minimum(bound, _bound_through(tightest, result))
    is_refuted = np.maximum(result.commuting_sizes, tightest.commuting_sizes) > error
    # The value of a long string could be anywhere from −1 to 1.
    return Errors(np.where(is_refuted, bound, error + 2 * sums.long_extents), bound)


def _bound_through(other: Truncated, result: Truncated) -> np.ndarray:
    """A bound on the error of `result`, from another run. No dropped string has an expectation beyond ±1."""
    return _GAP_MARGIN * abs(result.expectations - other.expectations) + other.dropped_sizes


def _looser_run(
    result: Truncated, propagate: Propagate, threshold: float, num_strings: np.ndarray
) -> Truncated:
    """For each column, the run at the nearest looser threshold that is not on a plateau with `result`."""
    looser = result
    is_on_plateau = np.ones(len(result.drift), bool)
    while True:
        threshold *= THRESHOLD_RATIO
        looser = _by_column(is_on_plateau, propagate(threshold, is_on_plateau), looser)
        is_on_plateau &= _is_on_plateau(result, looser, num_strings) & (result.dropped_sizes > 0)
        if threshold * THRESHOLD_RATIO >= 1 or not is_on_plateau.any():
            return looser


def _tightened_while_few(
    result: Truncated, looser: Truncated, propagate: Propagate, threshold: float, num_strings: np.ndarray
) -> tuple[Truncated, Truncated]:
    """For each column, the first run that has many terms or drops none, and the looser run to compare it with."""
    few_terms = (
        min(_FEW_TERMS_PER_COLUMN, _FEW_TERMS_IN_TOTAL / len(num_strings))
        + _FEW_TERMS_PER_STRING * num_strings
    )
    tightest = result
    for _ in range(_MAX_TIGHTENINGS):
        has_few = (tightest.peak_terms < few_terms) & (tightest.dropped_sizes > 0)
        if not has_few.any():
            break
        threshold /= THRESHOLD_RATIO
        tighter = propagate(threshold, has_few)
        looser = _by_column(has_few & ~_is_on_plateau(tighter, tightest, num_strings), tightest, looser)
        tightest = _by_column(has_few, tighter, tightest)
    return tightest, looser


def _is_on_plateau(tighter: Truncated, looser: Truncated, num_strings: np.ndarray) -> np.ndarray:
    """For each column, whether two runs have about the same terms, or differ only in terms that add 0.

    Their agreement then says nothing. Where all branches are alike, the coefficients are powers of one number, and no
    threshold between two of those matters.
    """
    is_same = np.isclose(tighter.expectations, looser.expectations, rtol=_SAME_VALUE, atol=0).all(axis=0)
    return is_same | (looser.peak_terms - num_strings > _PLATEAU_SHARE * (tighter.peak_terms - num_strings))


def _by_column(mask: np.ndarray, chosen: Truncated, other: Truncated) -> Truncated:
    """`chosen` in the columns of the mask, and `other` in the rest."""
    return Truncated._make(np.where(mask, *fields) for fields in zip(chosen, other))


def within_range(errors: Errors, outputs: np.ndarray, ranges: np.ndarray) -> Errors:
    """Errors of outputs, corrected by the lowest and highest values that those can truly have."""
    lowest, highest = ranges
    farthest = np.maximum(outputs - lowest, highest - outputs)
    bound = np.minimum(errors.bound, farthest)
    # An error that does not even reach the range is refuted, and then nothing says where in the range the truth is.
    is_refuted = np.maximum(lowest - outputs, outputs - highest) > errors.estimate
    return Errors(np.where(is_refuted, bound, np.minimum(errors.estimate, bound)), bound)


def fitted_error(result: Truncated, looser: Truncated, sums: PauliSums) -> np.ndarray:
    """The error of a result, given also the result at the next looser threshold. Shaped (samples, columns)."""
    weighted = (weight * part for weight, part in zip(WEIGHTS, error_parts(result, looser, sums)))
    return sum(weighted, np.zeros(result.expectations.shape))


def error_parts(result: Truncated, looser: Truncated, sums: PauliSums) -> Parts:
    """The statistics that `fitted_error` weighs. Each broadcasts to (samples, columns)."""
    dropped = result.dropped_squares

    # Drift: many small terms can have the same sign, as under damping, at small angles or after training.
    drift = abs(result.drift)

    # Change: if the mean field were right, adding the drift would give the same value at every threshold. So what it
    # misses shows as a change in that value. A column that dropped nothing is exact, whatever the looser run gave.
    corrected_change = result.expectations + result.drift - looser.expectations - looser.drift
    change = np.where(dropped > 0, abs(corrected_change), 0.0)

    # Scatter: terms with random signs add up to the root of their summed squares, times a typical expectation.
    scatter = np.sqrt(dropped)

    # Blind: if hardly anything arrives, all thresholds give about 0 and their agreement proves nothing. `blindness`
    # is then near 1, and most of the root counts. Its fourth power keeps it near 0 otherwise.
    blindness = dropped / np.maximum(dropped + result.arrived_squares, np.finfo(float).tiny)
    blind = blindness**4 * scatter

    # The share of a sum that is lost. If it has shrunk by engineered dissipation, that is a share of what was left.
    lost_share = dropped / np.maximum(sums.squared_norms, 1)  # only an empty sum has a norm below 1
    lost_share = np.maximum(lost_share, result.has_engineered_dissipation * blindness)

    # Aligned: the strings of a long sum often lose alike, as on a regular lattice. Their errors then grow with their
    # number, like the extent, and not with its root.
    aligned = sums.extents * np.sqrt(lost_share)

    # Hidden: where groups of terms add up unseen by the drift, the aligned part counts far more.
    hidden = result.has_hidden_order * aligned

    # Loss: with a large share of the sum gone, the truth can be anywhere. The two weights add up to 1, so that
    # the error is the whole extent at a share of 1.
    # A group of terms can be gone while the sum has lost next to nothing, so each also counts by itself. Projectors are
    # one group. Others are the small terms beside large conserved ones, as in the energy of a magnet in a strong field.
    extents = np.vstack([sums.wide_extents, sums.small_terms.extents])
    squared_norms = np.vstack([sums.wide_squared_norms, sums.small_terms.squared_norms])
    shares = np.minimum(dropped, squared_norms) / np.maximum(squared_norms, np.finfo(float).tiny)
    loss = np.maximum(sums.extents * lost_share, (extents * shares).max(axis=0))
    heavy_loss = np.maximum(sums.extents * lost_share**3, (extents * shares**3).max(axis=0))

    return Parts(drift, change, scatter, blind, aligned, hidden, loss, heavy_loss)


def coherence(entries: np.ndarray, depth: float, squares_by_stage: np.ndarray) -> np.ndarray:
    """How many times each column's dropped squares count.

    The same string can be dropped again and again. If m equal pieces c are dropped, their sum has the square m²c²,
    where the tally has only mc². That happens in two ways, and m is the larger of their counts, or 1.

    - Under small rotations, m of them make up a usual angle. That count is at most the number of layers.
    - An output that the circuit nearly conserves loses the same few strings in every layer, however strong its other
      gates are. So m grows with the number of layers over which the losses are spread.

    Args:
        entries: Those of the blocks.
        depth: The mixing steps on an average wire.
        squares_by_stage: The summed squares that each stage dropped, shaped (stages, columns).
    """
    layers = depth / _GATES_IN_A_LAYER
    branch = typical_branch(entries)
    small_rotations = min(_USUAL_ANGLE / branch if branch else 1.0, layers)

    # This is 1 if all stages lose alike, and k / stages if only k of them do.
    all_alike = np.maximum(len(squares_by_stage) * squares_by_stage.sum(axis=0), np.finfo(float).tiny)
    losing_share = np.sqrt(squares_by_stage).sum(axis=0) ** 2 / all_alike
    return np.maximum(losing_share * layers / _LAYERS_FOR_EACH_REPEAT, max(small_rotations, 1.0))


def relative_rounding(num_operations: int, num_terms: int) -> float:
    """The rounding error of an output, as a share of the summed sizes of its Pauli strings.

    A tiny probability is the difference of strings that are not tiny, so its rounding does not shrink with it. Each
    operation's matrix is off by about one machine epsilon, and those errors may all have one sign. The final sum
    rounds once for each term, with random signs.
    """
    return float(np.finfo(float).eps) * (1 + num_operations + num_terms**0.5)
