"""Read outputs from shots, for many sets of weights in each run."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from noisegrad.circuit import Circuit, Output, Success, without_unused_measurements
from noisegrad.engine import Model, draw_successes
from noisegrad.errors import NoisegradError, TooLargeError
from noisegrad.measure.grouping import group_outputs, success_columns
from noisegrad.measure.moments import Moments
from noisegrad.measure.normal import BITS_SECONDS, affords_bits, draw_normal
from noisegrad.measure.pairs import TooManyPairs
from noisegrad.measure.readers import Arguments, ExpectationReader
from noisegrad.measure.runs import RunBatch
from noisegrad.measure.samplers import (
    MAX_TABLE_WIRES,
    BitSampler,
    GroupSampler,
    MultinomialSampler,
    Pilot,
    choose_sampler,
)
from noisegrad.measure.shared_bases import SharedBases, shares_a_simulation

#: Past this, listed groups read most of their outcomes, as `Probabilities` do, and pairs of those would be slow.
_MAX_LISTED_PAIRS = 5_000

#: The covariance matrix of so many columns takes 2 GiB.
_MAX_COVARIANCE_COLUMNS = 2**14

#: Under a tolerance, the trial shots that stand in for pairs of terms may take so many seconds for each row.
_PILOT_SECONDS = 60.0


class ShotReader:
    """Spends `shots` on each group of terms that share a basis, and charges them to the batch.

    A group is *listed* if it has few enough outcomes to draw how often each occurs, and otherwise *wide*. Wide groups
    draw every bit or, where that costs too much and approximation is allowed, a value from the normal distribution.
    Shots that fail a postselection are spent, and then left out.

    Args:
        calibration: The mean sign that is read on each wire after preparing 0 and 1, shaped (runs, 2, wires).
            With it, readout error is inverted.
        table_wires: The most wires of a group whose outcomes are all listed.

    Attributes:
        constants: The part of each column that needs no measurement.
        normal_bases: How many groups are drawn from the normal distribution.
    """

    def __init__(
        self,
        batch: RunBatch,
        circuit: Circuit,
        outputs: Sequence[Output],
        shots: int,
        calibration: np.ndarray | None = None,
        table_wires: int = MAX_TABLE_WIRES,
    ) -> None:
        self.batch = batch
        self.shots = shots
        self._circuit = circuit
        self._calibration = calibration
        # The engine applies readout error to each Pauli operator, which no other axis would reproduce.
        has_readout_error = any(op.kind.is_readout for op in circuit.operations)
        self.constants, groups = group_outputs(outputs, any_axis=not has_readout_error)
        self.num_groups = len(groups)
        self._width = len(self.constants)
        self._samplers = [
            choose_sampler(batch, group, calibration, table_wires)(
                batch, circuit, group, self._width, calibration
            )
            for group in groups
        ]
        self._listed = [sampler for sampler in self._samplers if isinstance(sampler, MultinomialSampler)]
        self._wide = [sampler for sampler in self._samplers if isinstance(sampler, BitSampler)]

        self._shared = None
        if not self._wide and not batch.approximate and shares_a_simulation(circuit, groups):
            self._shared = SharedBases(batch, circuit, self._samplers)
        else:
            for sampler in self._samplers:
                sampler.prepare()

        self.normal_bases = 0
        # Wide `Probabilities` have too many columns for a covariance matrix, and so for the normal distribution.
        self._counting = [sampler for sampler in self._wide if sampler.counted_columns.size]
        may_be_normal = self._wide and batch.approximate and not self._counting
        if may_be_normal and not self._affords_bits(shots, BITS_SECONDS):
            self.normal_bases = len(self._wide)
            batch.draws_normal = True

        self._is_success = success_columns(outputs)
        # `Success` as the only output needs no basis, but still a round of shots.
        self._rounds = max(len(groups), int(self._is_success.any()))
        self.shots_per_evaluation = self._rounds * shots
        self._success_reader = None
        postselects = any(op.kind.is_postselection for op in circuit.operations)
        if self._rounds and (postselects or self._is_success.any()):
            self._success_reader = ExpectationReader(batch, circuit, [Success()])

    def __call__(self, arguments: Arguments) -> np.ndarray:
        """The means over fresh shots, shaped (runs, sets, rows, width)."""
        runs, sets, rows = arguments.shape
        self.batch.shots_spent += self.shots_per_evaluation * sets * rows
        values = np.tile(self.constants, (runs, sets, rows, 1))
        kept_shots = self._shots_that_pass(arguments)
        if self._is_success.any():
            values[..., self._is_success] = kept_shots.mean(axis=0)[..., None] / self.shots
        if self._shared is not None:
            return values + self._shared.mean(kept_shots, arguments)
        with self._naming_tolerance():
            for sampler, shots in zip(self._samplers, kept_shots):
                if not (self.normal_bases and isinstance(sampler, BitSampler)):
                    values += sampler.mean(shots, arguments)
        if self.normal_bases:
            values += self._normal_mean(kept_shots.mean(axis=0), arguments)
        return values

    def estimate(self, arguments: Arguments) -> tuple[np.ndarray, np.ndarray]:
        """The means over fresh shots, and the errors of an approximate method in what they are drawn from."""
        errors = np.zeros((*arguments.shape, self._width))
        for sampler in self._listed:
            errors += sampler.simulation_error(arguments)
        if self.normal_bases or (self._wide and not self.batch.has_exact_bits):
            errors += self._wide_moments.simulation_error(arguments)
        return self(arguments), errors

    def expectation(self, arguments: Arguments) -> np.ndarray:
        """What the means average to, with this calibration as it was measured."""
        values = np.tile(self.constants, (*arguments.shape, 1))
        if self._listed:
            values += self._listed_moments.mean(arguments)
        if self._wide:
            values += self._wide_moments.mean(arguments)
        if self._success_reader is not None:
            values[..., self._is_success] = self._success_reader(arguments)
        return values

    def covariance(self, arguments: Arguments, pilot: Pilot, for_draws: bool = False) -> np.ndarray:
        """The covariance of what a call gives, with two last axes for the columns. `for_draws` is as in `Moments`."""
        if self._width > _MAX_COVARIANCE_COLUMNS:
            raise TooLargeError(
                f"This needs the covariances of {self._width:,} outputs, and the limit is "
                f"{_MAX_COVARIANCE_COLUMNS:,}. Measure fewer wires. For the standard error of wide `Probabilities`, "
                "make them the model's only output."
            )
        if self._shared is not None:
            one_shot = self._shared.covariance(arguments)
        else:
            with self._naming_tolerance():
                one_shot = self._listed_covariance(arguments, pilot, for_draws)
                if self._wide:
                    one_shot += self._wide_covariance(arguments, pilot, for_draws)
        if self._success_reader is not None:
            # Only this share of the shots counts. The share itself is binomial, and every round measures it.
            success = self._success(arguments)[..., None]
            between_successes = np.outer(self._is_success, self._is_success)
            one_shot = one_shot / success + between_successes * success * (1 - success) / self._rounds
        return one_shot / self.shots

    def variance(self, arguments: Arguments, pilot: Pilot) -> np.ndarray:
        """The diagonal of `covariance`."""
        is_counted = self._is_counted
        variance = np.zeros((*arguments.shape, self._width))
        if not is_counted.all():
            variance += np.diagonal(self.covariance(arguments, pilot), axis1=-2, axis2=-1)
        if is_counted.any():
            # The trial shots of the covariance miss rare outcomes, and would give them no variance.
            with self._naming_tolerance():
                one_shot = sum(sampler.counted_variance(arguments, pilot) for sampler in self._counting)
            variance = np.where(is_counted, one_shot / (self.shots * self._success(arguments)), variance)
        return variance

    def _success(self, arguments: Arguments) -> np.ndarray:
        """The share of the shots that pass the postselection, shaped (runs, sets, rows, 1)."""
        if self._success_reader is None:
            return np.ones((*arguments.shape, 1))
        return np.clip(self._success_reader(arguments), 1e-300, 1)

    @functools.cached_property
    def _is_counted(self) -> np.ndarray:
        """A mask of the columns that only count one outcome of a wide group, as those of `Probabilities` do."""
        is_counted = np.zeros(self._width, bool)
        for sampler in self._counting:
            is_counted[sampler.counted_columns] = True
        columns = [product.column for sampler in self._samplers for product in sampler.group.products]
        return is_counted & (np.bincount(np.array(columns, int), minlength=self._width) == 1)

    @functools.cached_property
    def _wide_moments(self) -> Moments:
        return self._moments_of(self._wide)

    @functools.cached_property
    def _listed_moments(self) -> Moments:
        return self._moments_of(self._listed)

    def _moments_of(self, samplers: Sequence[GroupSampler]) -> Moments:
        groups = [sampler.group for sampler in samplers]
        return Moments(self.batch, self._circuit, groups, self._width, self._calibration)

    def _normal_mean(self, shots: np.ndarray, arguments: Arguments) -> np.ndarray:
        """What the wide groups add, drawn from the normal distribution. `shots` is shaped (runs, sets, rows)."""
        mean = self._wide_moments.mean(arguments)
        covariance = self._wide_covariance(arguments, Pilot(), for_draws=True) / shots[..., None, None]
        return mean + np.stack(list(map(draw_normal, covariance, self.batch.generators)))

    def _listed_covariance(self, arguments: Arguments, pilot: Pilot, for_draws: bool) -> np.ndarray:
        """That of one shot in each listed group."""
        # The probabilities by the value's method may be too rough for a variance, but they are what is drawn from.
        pairs = sum(len(sampler.group.products) ** 2 for sampler in self._listed) // 2
        if self.batch.approximate and not for_draws and self._listed and pairs <= _MAX_LISTED_PAIRS:
            return self._listed_moments.covariance(arguments)
        # A few scattered wires can have too wide a light cone together, while each pair of terms fits.
        return _first_that_fits(
            lambda: self._summed_covariance(self._listed, arguments, pilot),
            lambda: self._listed_moments.covariance(arguments),
        )

    def _wide_covariance(self, arguments: Arguments, pilot: Pilot, for_draws: bool) -> np.ndarray:
        """That of one shot in each wide group."""
        from_pairs = functools.partial(self._wide_moments.covariance, arguments, for_draws)
        from_bits = functools.partial(self._summed_covariance, self._wide, arguments, pilot)
        if pilot.preferred:
            return _first_that_fits(from_bits, from_pairs)
        if not self.batch.has_exact_bits:
            # A method that fails on the pairs would give poor bits too, and nothing would show it.
            return _first_that_fits(from_pairs, from_bits, TooManyPairs)
        try:
            return from_pairs()
        except TooLargeError:
            if not self.batch.approximate or self._affords_bits(pilot.shots, _PILOT_SECONDS):
                with contextlib.suppress(TooLargeError):
                    return from_bits()
            raise

    def _affords_bits(self, shots: int, allowed: float) -> bool:
        """Whether so many shots of the wide groups can be drawn within these seconds."""
        groups = [sampler.group for sampler in self._wide]
        return affords_bits(self._wide_moments.model, self._circuit, groups, shots, allowed)

    def _summed_covariance(
        self, samplers: Sequence[GroupSampler], arguments: Arguments, pilot: Pilot
    ) -> np.ndarray:
        covariance = np.zeros((*arguments.shape, self._width, self._width))
        for sampler in samplers:
            covariance += sampler.covariance(arguments, pilot)
        return covariance

    @contextlib.contextmanager
    def _naming_tolerance(self) -> Iterator[None]:
        """An exact model approximates nothing unasked, so its refusal says how to ask."""
        try:
            yield
        except TooLargeError as error:
            if self.batch.approximate:
                raise
            raise TooLargeError(
                "Exact shots of these outputs are out of reach. With a `tolerance`, their shot noise can come from "
                f"the normal distribution instead. {error}"
            ) from None

    def _shots_that_pass(self, arguments: Arguments) -> np.ndarray:
        """How many shots pass the postselection, shaped (rounds, runs, sets, rows)."""
        shots = np.full((self._rounds, *arguments.shape), self.shots)
        if self._success_reader is None:
            return shots
        success = np.clip(self._success_reader(arguments)[..., 0], 0, 1)
        for run, rng in enumerate(self.batch.generators):
            shots[:, run] = draw_successes(success[run], shots[:, run], rng)
        if self._samplers and not shots.all():
            raise NoisegradError(
                f"None of {self.shots:,} shots passed the postselection, which succeeds with probability "
                f"{success[~shots.all(axis=0)].min():.2g}. Take more shots."
            )
        return shots


def _first_that_fits(
    first: Callable[[], np.ndarray],
    second: Callable[[], np.ndarray],
    refusal: type[TooLargeError] = TooLargeError,
) -> np.ndarray:
    """The result of the first, or of the second if the first is too large. If both are, the first says why."""
    try:
        return first()
    except refusal:
        with contextlib.suppress(TooLargeError):
            return second()
        raise


def shot_variance(model: Model, weights: np.ndarray, pilot: Pilot, table_wires: int) -> np.ndarray:
    """The variance of a model's first output from one shot in each basis, for weights shaped (sets, weights)."""
    batch = RunBatch.beside(model, 0)
    circuit = model.circuit.replace(without_unused_measurements(model.circuit.operations, model.outputs))
    reader = ShotReader(batch, circuit, model.outputs, 1, table_wires=table_wires)
    # The model itself then gives the one group's mean. Beside a constant, a tiny mean would be lost to rounding.
    if reader.num_groups == model.width == 1 and not reader.constants.any():
        pilot = pilot._replace(mean=lambda arguments: model.lockstep(weights).reshape(*arguments.shape, 1))
    return reader.covariance(Arguments(weights[None], None, batch.strengths), pilot)[0, :, 0, 0, 0]
