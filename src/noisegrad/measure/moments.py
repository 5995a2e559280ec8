"""The mean and the covariance of a shot, for groups that have too many outcomes to list.

The covariance comes from the pairs of terms (pairs.py): exactly where that is quick (exact_cost.py), and otherwise by
approximate methods, which are tightened until the result settles (convergence.py).
"""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Sequence

import numpy as np

from noisegrad.circuit import Circuit, Observable, Term
from noisegrad.engine import Method, Model
from noisegrad.errors import TooLargeError
from noisegrad.measure.budget import TimeBudget, planned_seconds, seconds_of_values
from noisegrad.measure.convergence import Converged, Rung, contenders, converge
from noisegrad.measure.draw_history import DrawHistory
from noisegrad.measure.exact_cost import ExactCostGuess
from noisegrad.measure.grouping import Group
from noisegrad.measure.pairs import PairMoments
from noisegrad.measure.readers import Arguments, ExpectationReader
from noisegrad.measure.runs import RunBatch

# Where approximation is allowed, a covariance is still exact if it takes so many seconds to plan, and then so many for
# each row. QAOA on 50 nodes at p = 2 is within both, and its later calls are a hundred times faster for that.
_PLANNING_SECONDS = 15.0
_EXACT_SECONDS = 1.0

#: Under a tolerance the approximate methods get so many seconds, which keeps a refusal to about a minute.
_SEARCH_SECONDS = 45.0
#: They get this long where the user has named a method, and so does the exact method once they have failed.
_PATIENT_SECONDS = 600.0
#: Either limit rises to this multiple of the time that the values take.
_SECONDS_OVER_VALUES = 50

#: A call that takes longer than this says so.
_NOTICE_SECONDS = 15.0

#: Stands for the exact method, where it was the last resort.
_EXACT_RUNG = Rung(contender=-1, height=0)


class Moments:
    """Those of some groups, summed over the groups. Results are shaped (runs, sets, rows, width), like a reader's.

    Args:
        calibration: As for `ShotReader`. Each run then has observables of its own.
    """

    def __init__(
        self,
        batch: RunBatch,
        circuit: Circuit,
        groups: Sequence[Group],
        width: int,
        calibration: np.ndarray | None,
    ) -> None:
        if calibration is None:
            by_run = [groups]
        else:
            by_run = [[group.corrected(readings) for group in groups] for readings in calibration]
        self._by_run = [_RunMoments(batch, circuit, run_groups, width) for run_groups in by_run]

    @property
    def model(self) -> Model:
        """The model of the first run's mean."""
        return self._by_run[0].reader.model

    def mean(self, arguments: Arguments) -> np.ndarray:
        """What the shots average to."""
        return np.concatenate([each.reader(part) for each, part in self._parts(arguments)])

    def simulation_error(self, arguments: Arguments) -> np.ndarray:
        """How far an approximate method may have moved the `mean`."""
        return np.concatenate([each.reader.estimate(part)[1] for each, part in self._parts(arguments)])

    def covariance(self, arguments: Arguments, for_draws: bool = False) -> np.ndarray:
        """That of one shot in each group, with two last axes for the columns.

        With `for_draws`, earlier calls may spare some of the work (draw_history.py).
        """
        parts = enumerate(self._parts(arguments))
        covariance = np.concatenate([each.covariance(part, run, for_draws) for run, (each, part) in parts])
        # Rounding or truncation can take a variance of 0 slightly below it.
        variances = np.einsum("...ii->...i", covariance)  # a view
        np.maximum(variances, 0, out=variances)
        return covariance

    def _parts(self, arguments: Arguments) -> list[tuple[_RunMoments, Arguments]]:
        """Each run by itself, so that its numbers do not depend on the others."""
        return [
            (self._by_run[run % len(self._by_run)], arguments.of_runs(slice(run, run + 1)))
            for run in range(arguments.shape[0])
        ]


class _RunMoments:
    """The models behind `Moments`, for the arguments of one run."""

    def __init__(self, batch: RunBatch, circuit: Circuit, groups: Sequence[Group], width: int) -> None:
        self._batch = batch
        self._circuit = circuit
        self._groups = groups
        self._width = width
        terms: list[list[Term]] = [[] for _ in range(width)]
        for group in groups:
            for product in group.products:
                terms[product.column].append(product.term())
        self.reader = ExpectationReader(batch, circuit, list(map(Observable, terms)))
        self._scales = np.array([sum(term.coefficient**2 for term in column) for column in terms])
        self._key = batch.new_key("shot_noise")
        self._has_notified = False

    @functools.cached_property
    def _pairs(self) -> PairMoments:
        return PairMoments(self._circuit, self._groups, self._width)

    @functools.cached_property
    def _pair_model(self) -> Model:
        return self.reader.model.derive(self._pairs.circuit, self._pairs.outputs)

    @functools.cached_property
    def _exact_cost(self) -> ExactCostGuess:
        return ExactCostGuess(self.reader.model, self._pairs)

    def covariance(self, arguments: Arguments, run: int, for_draws: bool) -> np.ndarray:
        """That of one run, by the cheapest way that the user allows. `for_draws` is as in `Moments`."""
        if not self._batch.approximate or self._exact_is_quick(arguments):
            return self._exact_covariance(arguments)
        if not for_draws:
            return self._race(self._value_method(arguments), arguments).covariance

        history = DrawHistory(self._batch, f"{self._key}.{run}", arguments)
        covariance = history.steady_covariance()
        if covariance is None:
            covariance = self._covariance_on_known_rung(history, arguments)
            history.note_covariance(covariance, self._scales)
        return covariance

    def _exact_is_quick(self, arguments: Arguments) -> bool:
        """The guess comes first, since planning all the pairs of a deep circuit would take minutes."""
        _, sets, rows = arguments.shape
        allowed = _EXACT_SECONDS * sets * rows
        guess = self._exact_cost(arguments)
        if guess.planning > _PLANNING_SECONDS or guess.call > allowed:
            return False
        return planned_seconds(self._pair_model.using(None), arguments) <= allowed

    def _exact_covariance(self, arguments: Arguments) -> np.ndarray:
        seconds = self._exact_cost(arguments).total
        if _NOTICE_SECONDS < seconds < math.inf:
            advice = "" if self._batch.approximate else " A `tolerance` would allow an estimate within 10%."
            self._notify(f"Working out the exact shot noise can take about {seconds:,.0f} s.{advice}")
        return self._covariance_by(self._pair_model.using(None), arguments)

    def _covariance_by(self, model: Model, arguments: Arguments) -> np.ndarray:
        expectations = model.lockstep(*arguments.for_lockstep())
        return self._pairs.covariance(expectations.reshape(*arguments.shape, -1))

    def _covariance_on_known_rung(self, history: DrawHistory, arguments: Arguments) -> np.ndarray:
        """By the rung that sufficed in an earlier call, or else by a new race."""
        value_method = self._value_method(arguments)
        rung = history.recent_rung(value_method)
        if rung is None:
            covariance, rung = self._race(value_method, arguments)
            history.note_rung(value_method, rung)
            return covariance
        method = None if rung == _EXACT_RUNG else rung.method(contenders(value_method))
        return self._covariance_by(self._pair_model.using(method), arguments)

    def _race(self, value_method: Method, arguments: Arguments) -> Converged:
        """The approximate methods try for as long as the exact one would take, or until they seem hopeless."""
        exact_seconds = self._exact_cost(arguments).total
        value_model = self.reader.model.using(value_method)
        least_seconds = _SECONDS_OVER_VALUES * seconds_of_values(value_model, arguments)
        patient_limit = min(max(_PATIENT_SECONDS, least_seconds), self._batch.search_seconds)
        limit = patient_limit
        if self._batch.under_tolerance:
            limit = min(limit, max(_SEARCH_SECONDS, least_seconds))
        budget = TimeBudget(min(limit, max(exact_seconds, _NOTICE_SECONDS)))

        def covariance_by(method: Method, share: float) -> np.ndarray:
            if budget.spent > _NOTICE_SECONDS / 3:  # the next rung is likely to take the rest
                self._notify(
                    f"The shot noise has not settled yet. It can take up to {budget.seconds:,.0f} s."
                )
            return self._pairs.covariance(budget.simulate(self._pair_model.using(method), arguments, share))

        try:
            return converge(covariance_by, contenders(value_method), self._scales, budget)
        except TooLargeError as error:
            if exact_seconds <= patient_limit:
                return Converged(self._exact_covariance(arguments), _EXACT_RUNG)
            if limit == patient_limit:
                raise
            suggestion = contenders(value_method)[0].label
            raise TooLargeError(
                f"{error} With `method='{suggestion}'` in place of the tolerance, the search goes on for "
                f"{_PATIENT_SECONDS:,.0f} s."
            ) from None

    def _value_method(self, arguments: Arguments) -> Method:
        current = self._batch.current(self.reader.model, *arguments.for_lockstep())
        return current.resolve(*arguments.first_set())

    def _notify(self, message: str) -> None:
        """Say once that a call is long. Unless logging is set up, it goes to stderr."""
        if not self._has_notified:
            logging.getLogger("noisegrad").warning(message)
        self._has_notified = True
