"""One call's values with their errors: those of the formula (accuracy.py), widened by the checks that refute them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from noisegrad.engine.backends.pauli import accuracy
from noisegrad.engine.backends.pauli.audit import SCREENING, Audit
from noisegrad.engine.backends.pauli.budget import Budget
from noisegrad.engine.backends.pauli.collective import CollectiveCheck
from noisegrad.engine.backends.pauli.dark_state import DarkStateCheck
from noisegrad.engine.backends.pauli.evaluation import Evaluation, Job, Prepared, Result
from noisegrad.engine.backends.pauli.kernels.records import DRIFT
from noisegrad.engine.backends.pauli.losses import Draws, Losses, Lottery
from noisegrad.engine.backends.pauli.mean_field import MeanField
from noisegrad.engine.backends.pauli.propagation import Propagation
from noisegrad.engine.backends.pauli.sample_fields import SampleFields


class Estimation(Evaluation):
    """A call that asks for errors."""

    def estimate(self, errors: np.ndarray, bounds: np.ndarray) -> None:
        """Fill the outputs, and the flat arrays of their errors and of proven bounds on those."""
        errors = errors.reshape(self._shape)
        bounds = bounds.reshape(self._shape)

        def estimate_job(number: int) -> None:
            job = self._jobs[number]
            errors[job], bounds[job] = self._estimate_job(job)

        self._for_each_job(estimate_job)

    def _estimate_job(self, job: Job) -> accuracy.Errors:
        """Fill a job's outputs, and return their errors."""
        sums = self._sums
        tables = self._tables(job)
        new_propagation = partial(self._new_propagation, job)
        program = new_propagation(self._threshold).program
        fields = SampleFields(self._schedule, self._state, program, tables)
        runs = _RunsWithLosses(self._prepared, self._budget, self._threshold, fields.shared, new_propagation)

        def truncate_at(threshold: float, columns: np.ndarray) -> accuracy.Truncated:
            propagation = runs.at(threshold, columns)
            return propagation.truncated(self._expectations(propagation, tables), fields.has_hidden_order)

        main = runs.at(self._threshold, runs.all_columns)
        truncated = main.truncated(self._expectations(main, tables), fields.has_hidden_order)
        self._fill_outputs(job, Result(main, truncated.expectations))
        precise_rounding = self._rounding(main)
        audit = Audit(self._schedule, self._state, tables, self._budget, main)
        collective = CollectiveCheck(self._schedule, self._state, sums, program, self._budget)
        dark_state = DarkStateCheck(self._schedule, self._state, sums, program)
        del main  # the other thresholds need the room of its terms

        error, bound = accuracy.truncation_errors(truncated, truncate_at, self._threshold, sums)
        if (error < bound).any():
            # The next looser threshold is quicker, and drifts about as far.
            error = fields.widened(error, partial(runs.drift, accuracy.THRESHOLD_RATIO * self._threshold))
            error = audit.widened(error, runs.redraw)
            error = collective.widened(error, truncated.expectations, tables, fields.unlike_samples)
            error = dark_state.widened(error, truncated.expectations, partial(runs.drift, self._threshold))

        # A bound can be attained, so rounding must not leave it short. An output that lost nothing counts as exact.
        relative_rounding = accuracy.relative_rounding(
            self._prepared.num_operations, truncated.peak_terms.max()
        )
        rounding = np.where(truncated.dropped_sizes > 0, relative_rounding * (sums.extents + bound), 0.0)
        errors = accuracy.Errors(sums.output_errors(error), sums.output_errors(bound))
        errors = accuracy.within_range(errors, sums.outputs(truncated.expectations), sums.output_ranges)
        rounding = sums.output_errors(rounding)
        rounding[:, self._precise_columns] += precise_rounding
        return accuracy.Errors(errors.estimate + rounding, errors.bound + rounding)


class _RunsWithLosses:
    """The propagations of one job that keep what they drop. They share one mean field.

    Args:
        threshold: That of the call.
        new_propagation: Takes a threshold, and the keyword `losses`.
    """

    def __init__(
        self,
        prepared: Prepared,
        budget: Budget,
        threshold: float,
        mean_field: MeanField,
        new_propagation: Callable[..., Propagation],
    ) -> None:
        self._prepared = prepared
        self._budget = budget
        self._threshold = threshold
        self._new_propagation = new_propagation
        self.all_columns = np.ones(prepared.sums.num_columns, bool)
        self._mean_field = mean_field

    def at(self, threshold: float, columns: np.ndarray) -> Propagation:
        """A finished one, of the columns in this mask."""
        # A looser run drops only what the call's own shows better, and so draws no terms.
        lottery = Lottery.among(self.all_columns, SCREENING.seed if threshold <= self._threshold else None)
        return self._run(threshold, columns, lottery, self._mean_field)

    def redraw(self, columns: np.ndarray, lottery: Lottery) -> Draws:
        """New draws from the terms that the columns in this mask drop."""
        return self._run(self._threshold, columns, lottery, self._mean_field).losses.draws()

    def drift(self, threshold: float, mean_field: MeanField) -> np.ndarray:
        """Each column's drift in another mean field."""
        propagation = self._run(
            threshold, self.all_columns, Lottery.among(self.all_columns, None), mean_field
        )
        return propagation.losses.by_label[:, DRIFT]

    def _run(
        self, threshold: float, columns: np.ndarray, lottery: Lottery, mean_field: MeanField
    ) -> Propagation:
        losses = Losses(lottery, self._prepared.schedule.layout.num_words)
        propagation = self._new_propagation(threshold, losses=losses)
        propagation.rows = propagation.rows[columns[self._prepared.sums.labels]]
        propagation.run(self._budget, mean_field=mean_field)
        return propagation
