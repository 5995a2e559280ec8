"""Estimate how far truncation has moved the outputs.

Let ψ be the truncated state, and ψ + Δ the true one. A value ⟨O⟩ is then off by 2·Re⟨λ|Δ⟩ + ⟨Δ|O − ⟨O⟩|Δ⟩, where
λ = (O − ⟨O⟩)ψ is the adjoint state of a gradient.

The second term is of the order of the discarded weight, unless the discarded amplitudes add up (`coherent_loss`).

The first is of the order of that weight's *root*. It is next to nothing if what was discarded is a tangle that no
simple operator makes of ψ, as in a deep chain. But on a weakly entangled grid it can be the whole value. No formula in
the discarded weight suits both, so the first term is measured: λ goes back through the circuit, and its overlap with
the state is taken just before and just after each truncation. That costs about as much as a gradient.

λ is truncated too, and the parts that it drops may be the very ones that ψ has dropped. That matters where either chain
is frozen, as when Bell pairs fill the bond and leave no room for a weak coupling. It also matters for a sum of many
terms, whose λ has many small parts. Two further terms allow for it.

Many outputs share one λ, in which each has a phase of its own. Each then gets the error of all of them together.
An output whose logarithm is taken gets a λ to itself, and all its terms are in proportion to its value. The
probability of a rare outcome can lie wholly in parts so small that a split drops them as rounding errors. So for such
an output the effect of every step is measured, even where no discarded weight was counted.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from noisegrad.engine.backends.mps.state.case import Adjoint, Case

# These weights trade coverage against width. Each belongs to the field of `Terms` with the same name. They are
# about or above what `benchmarks/tolerance.py families --refit` gives. The first is kept far above it, since it is all
# that is left of the error of an output that shows no signal and no effects.
_BASE_WEIGHT = 0.1
_SIGNAL_WEIGHT = 2.6
_SUM_SIGNAL_WEIGHT = 5.3
_NET_WEIGHT = 2.1
_SCATTER_WEIGHT = 3.2
_EXCURSION_WEIGHT = 2.6

# Weakly entangled grids of 25 to 100 qubits need these two, which makes the errors of sums on random chains wide.
# `--refit` leaves them alone, since it would lower them: its cases are too small to show that need.
_UNSEEN_FACTOR = 0.45
_HIDDEN_FACTOR = 2.0

#: Not fitted either. If a share of the state is missing, an output between −1 and 1 can be off by twice that share.
_FROZEN_FACTOR = 2.0

#: Past this sum of discarded weights the state is lost. An output can then be anywhere in its range, although it shows
#: no signal, and no truncation has an effect that can be measured.
_MAX_DISCARDED = 1.0

#: Up to so many columns get a λ each. Sharing one saves a gradient's time for each, and makes their errors wider.
_MAX_SEPARATE_COLUMNS = 3

#: The effect on many columns together is larger than that on most of them, and so needs less of a margin.
_SHARED_MARGIN = 0.4

#: Where nothing was discarded, an error below this share of the value is rounding in its last digits, and counts as 0.
_LAST_DIGITS = 1e-10

#: Multiples of this angle never repeat, and spread evenly around the circle.
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


class Terms(NamedTuple):
    """What an error is made of, in the units of the output. Each is 0, or has an entry for each column.

    Attributes:
        base: The discarded weight, times how far the output typically moves if the state is replaced.
        signal: That, times the *signal*: the distance of the value from that of the fully mixed state, as a share of
            its range. What is discarded is more like a random state than what is kept, so truncation exaggerates this.
        sum_signal: The same again for a sum, whose neighbouring terms move together.
        frozen: As `base`, for the weight that small steps would have built up had they not been truncated.
        lumps: As `base`, for the root sum of squares of the steps' weights. One large part, such as half of a Bell
            pair, is no random tangle, and can have any value.
        net: The size of the sum of the truncations' measured effects.
        scatter: Their root sum of squares, in case they happen to cancel.
        excursion: The range of their running sum. Over many fine Trotter steps that sum can swing out and return to 0,
            while the scatter and the discarded weight both shrink with the step.
        turn: For a rare outcome, the square of the effects' imaginary part. It turns the outcome's amplitude sideways,
            and so adds to its probability only in the second order. That can still be most of it.
        unseen: The most that could hide in what both chains lost.
        hidden: For a sum, the most that the first-order error can be, times the share of λ that never fitted its bond.
    """

    base: np.ndarray | float = 0.0
    signal: np.ndarray | float = 0.0
    sum_signal: np.ndarray | float = 0.0
    frozen: np.ndarray | float = 0.0
    lumps: np.ndarray | float = 0.0
    net: np.ndarray | float = 0.0
    scatter: np.ndarray | float = 0.0
    excursion: np.ndarray | float = 0.0
    turn: np.ndarray | float = 0.0
    unseen: np.ndarray | float = 0.0
    hidden: np.ndarray | float = 0.0


def error_of(terms: Terms) -> np.ndarray:
    """The weighted sum of the terms, for each column."""
    return np.asarray(
        _BASE_WEIGHT * terms.base
        + _SIGNAL_WEIGHT * terms.signal
        + _SUM_SIGNAL_WEIGHT * terms.sum_signal
        + _FROZEN_FACTOR * terms.frozen
        + terms.lumps
        + _NET_WEIGHT * terms.net
        + _SCATTER_WEIGHT * terms.scatter
        + _EXCURSION_WEIGHT * terms.excursion
        + terms.turn
        + _UNSEEN_FACTOR * terms.unseen
        + _HIDDEN_FACTOR * terms.hidden
    )


class TruncationErrors:
    """The two parts of the error of a case. Each has an entry for each column.

    Args:
        raw: The case's raw numbers.
        noise: One row of values of the noise symbols.
        precise: Which columns must keep the digits of a tiny value.
    """

    def __init__(self, case: Case, raw: np.ndarray, noise: np.ndarray, precise: np.ndarray) -> None:
        self._case = case
        self._raw = raw
        self._noise = noise
        self._precise = precise
        self._readings = readings = case.cone.readings
        values, mixed_values = readings.forward(np.array([raw, raw[0] * case.cone.graph.mixed_raw]), noise)
        self._signals = abs(values - mixed_values)
        # How far a column typically moves if the state is replaced, were the terms of a sum independent.
        self._scales = np.where(precise, abs(values), np.sqrt(readings.squared_ranges))
        self._ranges = np.maximum(readings.ranges, np.finfo(float).tiny)
        # 0 for a single term, and near 1 for a sum of many.
        self._many_terms = np.where(precise, 0, 1 - self._scales / self._ranges)

    def second_order(self) -> np.ndarray:
        """The part that is of the order of the discarded weight."""
        if self._case.total_discarded > _MAX_DISCARDED:
            return self._ranges
        base = self._case.total_discarded * self._scales
        signal = base * np.where(self._precise, 1, self._signals / self._ranges)
        terms = Terms(
            base=base,
            signal=signal,
            sum_signal=signal * self._many_terms,
            frozen=self._case.frozen_weight * self._scales,
            lumps=np.linalg.norm(self._case.discarded) * self._scales,
        )
        return error_of(terms)

    def first_order(self) -> np.ndarray:
        """The part that is linear in the discarded amplitudes. The case must have its tape."""
        can_move = self._scales > 0
        if not self._case.total_discarded:
            can_move &= self._precise
        plain_columns = np.flatnonzero(can_move & ~self._precise)
        groups = list(np.flatnonzero(can_move & self._precise)[:, None])
        groups += (
            [plain_columns] if len(plain_columns) > _MAX_SEPARATE_COLUMNS else list(plain_columns[:, None])
        )
        errors = np.zeros(self._readings.width)
        for columns in groups:
            errors[columns] = self._measure(columns, again=columns is not groups[-1])
        if not self._case.total_discarded:
            errors[errors <= _LAST_DIGITS * self._scales] = 0
        return errors

    def _measure(self, columns: np.ndarray, again: bool) -> np.ndarray:
        """The first-order errors of some columns that share one adjoint state."""
        case = self._case
        cotangents = np.zeros(self._readings.width, complex)
        cotangents[columns] = (
            np.exp(1j * _GOLDEN_ANGLE * np.arange(len(columns)) ** 2) / self._scales[columns]
        )
        real, imaginary = self._readings.backward(np.array([cotangents.real, cotangents.imag]), self._noise)
        d_raw = real + 1j * imaginary
        d_raw[0] -= d_raw @ self._raw / self._raw[0]

        truncating = (case.discarded > 0) | self._precise[columns].any()
        adjoint = case.carry_back(d_raw, truncating, with_overlaps=True, again=again)
        effects = (adjoint.backward.untruncated_overlaps - adjoint.backward.overlaps)[truncating]
        effects = 2 * adjoint.norm * np.append(self._preparation_effects(adjoint.tensors), effects)
        if len(columns) == 1:
            return self._error_of_one(columns, effects, adjoint)
        return self._errors_of_many(columns, effects, adjoint)

    def _error_of_one(self, column: np.ndarray, effects: np.ndarray, adjoint: Adjoint) -> np.ndarray:
        """The error of a column with an adjoint state to itself. The effects are in units of its scale."""
        scale = self._scales[column]
        many_terms = self._many_terms[column].item()
        # The λ of a rare outcome is huge in units of its probability, and nearly all of it misses what ψ has lost.
        norm = min(adjoint.norm, 1.0) if self._precise[column] else adjoint.norm
        dropped_share = -math.expm1(-adjoint.discarded_at_first)
        # Without phases, only the real part moves the value in the first order.
        terms = Terms(
            net=scale * abs(effects.real.sum()),
            scatter=scale * np.linalg.norm(effects.real),
            excursion=scale * _excursion(effects.real),
            turn=scale * self._precise[column] * effects.imag.sum() ** 2,
            unseen=scale * norm * self._unseen_effect(adjoint, many_terms),
            hidden=scale * many_terms * self._largest_effect(adjoint) * dropped_share,
        )
        return error_of(terms)

    def _errors_of_many(self, columns: np.ndarray, effects: np.ndarray, adjoint: Adjoint) -> np.ndarray:
        """The errors of columns that share an adjoint state. The effects are in units of each one's scale."""
        scales = self._scales[columns]
        effects = _SHARED_MARGIN * effects
        terms = Terms(
            net=scales * abs(effects.sum()),
            scatter=scales * np.linalg.norm(effects),
            excursion=scales * _excursion(effects),
            unseen=scales * adjoint.norm * self._unseen_effect(adjoint, 1.0) / math.sqrt(len(columns)),
        )
        return error_of(terms)

    def _unseen_effect(self, adjoint: Adjoint, tangle_share: float) -> float:
        """The first-order error for a λ of norm 1, if all that ψ lost lay along what λ lost.

        Args:
            tangle_share: How much of the overlap counts where neither chain was frozen.
        """
        case = self._case
        discarded = adjoint.discarded_at_first + adjoint.backward.discarded.sum()
        tangled = case.total_discarded * discarded
        lost = (case.total_discarded + case.frozen_weight) * (discarded + min(adjoint.frozen_weight, 1.0))
        return 2 * math.sqrt(self._raw[0] * (lost - tangled + tangle_share**2 * tangled))

    def _largest_effect(self, adjoint: Adjoint) -> float:
        """2·‖λ‖·‖Δ‖, which the first-order error would reach if all that ψ discarded lay along λ."""
        return 2 * adjoint.norm * math.sqrt(self._raw[0] * self._case.total_discarded)

    def _preparation_effects(self, bra: list[np.ndarray]) -> list[complex]:
        """For each prepared state, how the overlap with the adjoint state would change without its truncation."""
        case = self._case
        if not any(case.start.discarded):
            return []
        truncated = case.cone.initial_state.overlap(case.start, bra)
        gradients = case.cone.initial_state.gradients(case.start, bra)
        return [
            complex(np.vdot(gradient, exact)) - truncated
            for gradient, exact in zip(gradients, case.start.amplitudes)
        ]


def _excursion(effects: np.ndarray) -> float:
    """The diagonal of the box around the running sum of some effects, which are in time order and may be complex."""
    running_sum = np.append(0, np.cumsum(effects))
    return math.hypot(np.ptp(running_sum.real), np.ptp(running_sum.imag))
