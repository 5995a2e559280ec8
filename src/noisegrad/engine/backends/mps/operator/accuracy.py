"""Estimate the error that is left after the correction of `evaluation.py`.

That error is a sum over *pairs* of truncations: one of the state, and one of the observable at a later step. Each adds
the overlap of the two parts that were dropped. Those overlaps are not known, but two things are known of each part:
its *loss*, which is its share of the chain's squared norm, and its *effect* on the output as the other chain sees it.
The estimate adds up five ways of multiplying these. It is no bound.

Without any such pair there is a cut at which both chains are exact. The value is then exact too, and its error is 0.
That holds up to rounding, which can be all there is to a tiny probability. `rounding_error_of` allows for that.

The weights were fitted on the circuits of `benchmarks/families.py`, at bonds from 4 to 32 and also after training, to
cover 95% of the cases in each family. Larger ones would miss less often, and make `tolerance` choose larger bonds.
`benchmarks/chain_accuracy.py` measures the coverage on other seeds.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

#: A difference below this share of an output's extent is a rounding error.
ROUNDING = 1e-11

#: An error below this share of the value itself is rounding in its last digits, and counts as 0.
_LAST_DIGITS = 1e-10

#: The range of the values over all cuts, with each effect scaled by how far the chain that measured it was off.
_RANGE_WEIGHT = 1.8

#: Effects of random signs, as in random circuits.
_RANDOM_WEIGHT = 2.5

#: That part is limited by the lost amplitudes of all pairs, added up as if their signs were random, and as if they were
#: equal. Without the limit, a value that has all but converged would get an error a thousand times too wide.
_LIMIT_FOR_RANDOM_SIGNS = 0.6
_LIMIT_FOR_EQUAL_SIGNS = 0.04

#: Large effects that keep their sign, as over the rounds of Grover search.
_COHERENT_WEIGHT = 5.0

#: Both chains may have dropped the same strings, and then neither sees an effect.
_UNSEEN_WEIGHT = 0.01

#: In some circuits that is the rule, and evaluation.py says in which. The true distance is then up to 0.7 times
#: `_added_up_losses`, as measured on Hubbard and all-to-all Heisenberg models. `--refit` leaves this factor alone.
_ADDED_UP_FACTOR = 1.0

#: A chain that has lost this much has *collapsed*: next to nothing of it is left, so it sees no effects. What the other
#: chain then loses counts in full. The state collapses in a circuit that goes on to undo itself, and the observable in
#: a SWAP test. The state's limit is for each wire, since it also loses weight far from the output. The power fades this
#: in. A lower one would widen the error of random circuits, whose losses never come back.
_STATE_COLLAPSE_FOR_EACH_WIRE = 0.1
_OBSERVABLE_COLLAPSE = 2.2
_COLLAPSE_POWER = 3
_COLLAPSE_WEIGHT = 3.0

#: A heavy part of the observable can be lost unnoticed beside a light one, such as another term or the identity that
#: decay adds. Without damping, an ordinary observable loses up to so many times as much. Any more than that was hidden.
_USUAL_UNDAMPED_FACTOR = 50.0

#: The hidden loss that counts as a collapse.
_HIDDEN_COLLAPSE = 0.6

#: One term of a sum can be lost while the whole is far from collapse. The state has not kept those strings either, so
#: a hidden loss also counts by its size.
_HEAVY_WEIGHT = 2.0

#: Damping may also have dropped a term that the bond has room for. The value then shifts without it.
_SHIFT_WEIGHT = 1.5

#: A projector on w wires has a squared norm of 2⁻ʷ, so beside any other term its losses look like none. It shows where
#: an effect is over so many times the loss, and the state loses over so many times as much as the observable.
_FAINT_EFFECT_FACTOR = 100.0
_FAINT_STATE_FACTOR = 30.0
_FAINT_WEIGHT = 5.0

#: On fewer wires than this, those signs are mostly false, and the exact method can check the value.
_LEAST_WIRES_FOR_FAINT_PART = 12


class Undamped(NamedTuple):
    """What the observable does without damping.

    Attributes:
        losses: The share of its squared norm that it loses at each step.
        norm: The length of its vector of Pauli coefficients at the end of the circuit.
        shift: How far the value moves.
    """

    losses: np.ndarray
    norm: float
    shift: float


class Truncations(NamedTuple):
    """What truncation did at each step, in time order.

    Attributes:
        state_effects: The change in the output from truncating the state, as the truncated observable sees it.
        observable_effects: The same with the two chains exchanged.
        state_losses: The share of its squared norm that the state lost.
        observable_losses: Likewise for the observable.
        extent: A bound on the size of the output.
        num_sites: The length of the chains.
        losses_add_up: Whether the circuit is of a kind in which both chains drop the same strings again and again.
        undamped: The same observable without damping, where that was measured.
    """

    state_effects: np.ndarray
    observable_effects: np.ndarray
    state_losses: np.ndarray
    observable_losses: np.ndarray
    extent: float
    num_sites: int
    losses_add_up: bool = False
    undamped: Undamped | None = None

    @property
    def losses_without_damping(self) -> np.ndarray:
        """Those of the observable. Where they were not measured, the usual ones stand in."""
        return self.observable_losses if self.undamped is None else self.undamped.losses


def error_of(truncations: Truncations) -> float:
    """A distance from the exact value that should hold 95% of the time."""
    extent = truncations.extent
    if not extent:
        return 0.0
    state_effects = truncations.state_effects / extent
    observable_effects = truncations.observable_effects / extent
    # Damping can make a part look small that matters. Its effect then gives it away.
    state_losses = truncations.state_losses + state_effects**2
    observable_losses = truncations.observable_losses + observable_effects**2

    hidden_error = _hidden_by_damping(truncations) / extent
    lost_amplitude = math.sqrt(_over_pairs(state_losses, observable_losses))
    any_pair = _over_pairs(truncations.state_losses, truncations.observable_losses) > 0
    if not any_pair and max(lost_amplitude, hidden_error) <= ROUNDING:
        return 0.0

    lost_by_state = _sums_before(state_losses)
    lost_by_observable = _sums_after(observable_losses)
    state_inaccuracy = np.sqrt(np.minimum(lost_by_state, 1))
    observable_inaccuracy = np.sqrt(np.minimum(lost_by_observable, 1))
    cut_range = _range(state_effects * observable_inaccuracy) + _range(observable_effects * state_inaccuracy)
    random_part = _over_pairs(state_effects**2, observable_effects**2) ** 0.25
    summed_amplitudes = _over_pairs(np.sqrt(state_losses), np.sqrt(observable_losses))
    limit = _LIMIT_FOR_RANDOM_SIGNS * lost_amplitude + _LIMIT_FOR_EQUAL_SIGNS * summed_amplitudes
    state_collapse = _collapse(lost_by_state, _STATE_COLLAPSE_FOR_EACH_WIRE * truncations.num_sites)
    observable_collapse = _collapse(lost_by_observable, _OBSERVABLE_COLLAPSE)
    if truncations.undamped is not None:
        hidden = _sums_after(_hidden_losses(truncations.undamped, truncations.observable_losses))
        observable_collapse = np.maximum(observable_collapse, _collapse(hidden, _HIDDEN_COLLAPSE))
    lost_after_collapse = math.sqrt(state_collapse @ observable_losses + observable_collapse @ state_losses)
    error = (
        _RANGE_WEIGHT * cut_range
        + min(_RANDOM_WEIGHT * random_part, limit)
        + _COHERENT_WEIGHT * _over_pairs(abs(state_effects), abs(observable_effects))
        + _UNSEEN_WEIGHT * lost_amplitude
        + _ADDED_UP_FACTOR * _added_up_losses(truncations)
        + _COLLAPSE_WEIGHT * lost_after_collapse
        + hidden_error
        + _FAINT_WEIGHT * _lost_by_faint_part(truncations)
    )
    return extent * float(np.clip(error, ROUNDING, 2))


def rounding_error_of(truncations: Truncations, value: float) -> float:
    """The error of a value whose logarithm is taken, where `error_of` finds none.

    Both chains drop parts that are far below their norms without counting them. If those parts matter to the value, the
    cuts do not agree on it.
    """
    error = _RANGE_WEIGHT * (_range(truncations.state_effects) + _range(truncations.observable_effects))
    return error if error > _LAST_DIGITS * abs(value) else 0.0


def _hidden_losses(undamped: Undamped, damped_losses: np.ndarray) -> np.ndarray:
    """For each step, the part of the loss without damping that the loss with damping does not account for.

    The totals are compared. Single steps of an ordinary circuit differ widely, since the two passes keep other strings.
    """
    total = undamped.losses.sum()
    hidden = total - _USUAL_UNDAMPED_FACTOR * damped_losses.sum()
    return undamped.losses * (hidden / total if hidden > 0 else 0.0)


def _hidden_by_damping(truncations: Truncations) -> float:
    """The error from heavy terms that the damped observable dropped, in the output's own unit."""
    undamped = truncations.undamped
    if undamped is None:
        return 0.0
    heavy_losses = _hidden_losses(undamped, truncations.observable_losses)
    lost_amplitude = undamped.norm * math.sqrt(_over_pairs(truncations.state_losses, heavy_losses))
    return _HEAVY_WEIGHT * lost_amplitude + _SHIFT_WEIGHT * abs(undamped.shift)


def _added_up_losses(truncations: Truncations) -> float:
    """The lost amplitudes of all pairs at a typical cut, with heavy strings counted in full.

    They are added up with equal signs, since each Trotter step drops the same strings again.
    """
    if not truncations.losses_add_up:
        return 0.0
    amplitudes = np.sqrt(truncations.state_losses), np.sqrt(truncations.losses_without_damping)
    return _over_pairs(*amplitudes) / truncations.num_sites


def _lost_by_faint_part(truncations: Truncations) -> float:
    """The lost amplitude of a part with next to none of the observable's norm, but much of its value.

    Such a part resembles the state, so the share that it loses of itself is about its effect.
    """
    losses = truncations.losses_without_damping
    lost_by_state = truncations.state_losses.sum()
    unmatched = lost_by_state - _FAINT_STATE_FACTOR * losses.sum()
    if unmatched <= 0 or truncations.num_sites < _LEAST_WIRES_FOR_FAINT_PART:
        return 0.0
    effects = abs(truncations.observable_effects) / truncations.extent
    faint_losses = np.maximum(effects - _FAINT_EFFECT_FACTOR * losses - ROUNDING, 0)
    return unmatched / lost_by_state * math.sqrt(_over_pairs(truncations.state_losses, faint_losses))


def _collapse(lost: np.ndarray, limit: float) -> np.ndarray:
    """For each step, the share of the other chain's loss that counts, given what this one has lost on its way there."""
    return np.clip(lost / limit, 0, 1) ** (2 * _COLLAPSE_POWER)


def _sums_before(numbers: np.ndarray) -> np.ndarray:
    """For each step, the sum over all earlier ones."""
    return np.append(0.0, np.cumsum(numbers[:-1]))


def _sums_after(numbers: np.ndarray) -> np.ndarray:
    """For each step, the sum over all later ones."""
    return _sums_before(numbers[::-1])[::-1]


def _over_pairs(of_state: np.ndarray, of_observable: np.ndarray) -> float:
    """The sum of the products of the state's number at one step and the observable's at a later one."""
    return float(_sums_before(of_state) @ of_observable)


def _range(changes: np.ndarray) -> float:
    """The distance between the highest and the lowest point of a walk with these steps."""
    return float(np.ptp(np.append(0.0, np.cumsum(changes))))
