"""The mean of pairs of trajectories, and its error, from sums that do not grow with their number.

Kicks are not unitary, so a trajectory's squared norm N scatters about its known mean of 1, and its value V scatters
with it. The norm thus serves as a control variate: V − b·(N − 1) has the mean of V for any b that is independent of N,
and much less variance for b near V/N. Each pair takes as its b the mean of V/N over the *other* pairs. Including its
own would make b depend on its N, and so bias the result.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

#: Far more than could ever finish. It keeps the counts that `tightened_count` gives within an integer's range.
MAX_TRAJECTORIES = 10**12

#: If a single pair holds all the variance, so many times the standard deviation are added to it.
_SKEW_WEIGHT = 3.0


class _Sums(NamedTuple):
    """Sums over the pairs, shaped (samples, columns). `excess` is N − 1, and `ratio` is V/N."""

    value: np.ndarray
    ratio: np.ndarray
    excess: np.ndarray
    ratio_excess: np.ndarray
    value_squared: np.ndarray
    value_excess: np.ndarray
    excess_squared: np.ndarray
    ratio_squared: np.ndarray
    ratio_cubed: np.ndarray


class PairAverage:
    """A running average of two or more pairs, for each sample and column."""

    def __init__(self) -> None:
        self._num_pairs = 0
        self._origin = np.empty(0)
        self._sums = np.empty(0)

    def add(self, values: np.ndarray, norms: np.ndarray) -> None:
        """Take in the means within some pairs, shaped (pairs, samples, columns) and (pairs, samples, 1)."""
        if not self._num_pairs:
            # Sums of squares keep their digits when they are taken about a typical value. Taking origin·N off
            # each V lowers each b, and so the result, by exactly the origin.
            self._origin = values[0] / norms[0]
            self._sums = np.zeros((len(_Sums._fields), *self._origin.shape))
        value = values - self._origin * norms
        ratio = value / norms
        excess = np.broadcast_to(norms - 1, values.shape)
        ratio_squared = ratio * ratio
        terms = _Sums(
            value=value,
            ratio=ratio,
            excess=excess,
            ratio_excess=ratio * excess,
            value_squared=value * value,
            value_excess=value * excess,
            excess_squared=excess * excess,
            ratio_squared=ratio_squared,
            ratio_cubed=ratio_squared * ratio,
        )
        for total, term in zip(self._sums, terms):
            total += sum_in_order(term)
        self._num_pairs += len(values)

    @property
    def mean(self) -> np.ndarray:
        """The estimate, which has no bias at any count."""
        sums = _Sums(*self._sums)
        # Σ bᵢ·(Nᵢ − 1), where bᵢ = (Σ ratio − ratioᵢ) / (pairs − 1).
        correction = (sums.ratio * sums.excess - sums.ratio_excess) / (self._num_pairs - 1)
        return self._origin + (sums.value - correction) / self._num_pairs

    @property
    def variance(self) -> np.ndarray:
        """The sample variance of one pair's V − b·(N − 1), with one b for all."""
        sums = _Sums(*self._sums)
        b = sums.ratio / self._num_pairs
        sum_of_squares = sums.value_squared - 2 * b * sums.value_excess + b * b * sums.excess_squared
        total = sums.value - b * sums.excess
        return np.maximum(sum_of_squares - total**2 / self._num_pairs, 0) / (self._num_pairs - 1)

    @property
    def cautious_variance(self) -> np.ndarray:
        """The variance, raised where a few pairs hold most of it, as for the rare failures of a code.

        A sample that drew too few of those is off, and understates its variance too. The skewness of V/N shows it.
        """
        sums = _Sums(*self._sums)
        mean = sums.ratio / self._num_pairs
        second = np.maximum(sums.ratio_squared - mean * sums.ratio, 0)
        third = sums.ratio_cubed - 3 * mean * sums.ratio_squared + 2 * mean**2 * sums.ratio
        skewness_of_mean = np.minimum(abs(third) / np.maximum(second**1.5, np.finfo(float).tiny), 1)
        return self.variance * (1 + _SKEW_WEIGHT * skewness_of_mean**2) ** 2


def sum_in_order(terms: np.ndarray) -> np.ndarray:
    """The sum over the first axis. NumPy's own would round a lone column differently from one of many."""
    return terms.sum(axis=0) if terms[0].size > 1 else terms.cumsum(axis=0)[-1]


def tightened_count(count: int, factor: float) -> int:
    """The number of trajectories, in whole pairs, whose error is so many times smaller than that of `count`."""
    needed = min(max(count, 4) * factor * factor, MAX_TRAJECTORIES)
    return 2 * max(2, math.ceil(needed / 2))


def statistical_error(
    variance: np.ndarray, noise_bound: np.ndarray, unseen_jumps: np.ndarray, num_pairs: int
) -> np.ndarray:
    """A distance that covers the truth 95% of the time.

    Its constants trade coverage against width at small counts. benchmarks/trajectory_accuracy.py measures both.

    Args:
        variance: That of one pair.
        noise_bound: How far the noise can move the value at most.
        unseen_jumps: How far jumps that are too rare to have been drawn can move it.
        num_pairs: How many were averaged.
    """
    from scipy.special import stdtrit

    # The pairs' values are often skewed, so Student's quantile alone would cover too little.
    widening = min(1 + 0.7 / np.sqrt(num_pairs) + 8 / num_pairs, 2.3)
    quantile = stdtrit(num_pairs - 1, 0.975) * widening
    # Signs are discrete, so a few pairs may all agree and show no variance. This share covers that, and soon fades.
    unseen_share = min(1.0, (5 / num_pairs) ** 6 + 2 / num_pairs**2)
    return np.hypot(
        quantile * np.sqrt(variance / num_pairs), np.maximum(noise_bound * unseen_share, unseen_jumps)
    )
