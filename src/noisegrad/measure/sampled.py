"""Any model as hardware would run it: outputs and gradients estimated from a number of shots."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from noisegrad._util import checks
from noisegrad.circuit import Noise
from noisegrad.engine import Exact, Model, weakest
from noisegrad.errors import NoisegradError
from noisegrad.measure.choices import MAX_SHOTS
from noisegrad.measure.errors import REFERENCE_SHOTS, shots_to_resolve
from noisegrad.measure.estimator import Estimator
from noisegrad.measure.results import ShotEstimate, ShotPlan
from noisegrad.measure.shot_calls import Array, ShotCall, ShotSource
from noisegrad.measure.zne import ZNE, Mitigation


class Sampled:
    """A model whose every call draws fresh shots. The same seed gives the same sequence of results.

    Outputs that share a basis share their shots, and so have the right joint statistics. Each further basis
    costs `shots` again, and `shots_spent` counts them all. Calls, arguments and shapes are those of `Model`.
    Gradients come from the parameter-shift rule, so there are none for noise strengths or amplitudes.

    If the model has a `tolerance` or a `method` and bits would cost too much, values are drawn from the normal
    distribution of the same variance, and `plan` says so. An exact model draws real outcomes or refuses.

    Args:
        model: The model to sample.
        shots: Shots per circuit evaluation. None gives the exact values that the estimates approach.
        seed: Fixes the sequence of shots. A forked worker process gets a sequence of its own.
        mitigation: "zne", "readout", "zne+readout", "none" or a `ZNE`. Extrapolation splits `shots` among its
            noise levels; readout inversion first spends twice `shots` on calibration.

    Examples:
        >>> sampled = ng.Sampled(ng.Model(ng.Circuit(1).h(0), ng.Z(0)), shots=10_000)
        >>> print(sampled.standard_error().round(3), abs(sampled()) < 0.05)
        0.01 True
    """

    def __init__(
        self, model: Model, shots: int | None, *, seed: int = 0, mitigation: ZNE | str = "none"
    ) -> None:
        if not isinstance(model, Model):
            raise NoisegradError(f"Sampled takes a Model, not a {type(model).__name__}.")
        self.model = model
        self.seed = checks.seed(seed)
        self.shots = None if shots is None else checks.count("shots", shots, 1, MAX_SHOTS)
        self.mitigation = Mitigation.of(mitigation).text
        self._source = ShotSource(model, self.shots, self.seed, self.mitigation)

        # The adapters read these of a `Model` and a `Sampled` alike.
        self.circuit = model.circuit
        self.noise = model.noise
        self.outputs = model.outputs
        self.weight_shape = model.weight_shape
        self.num_inputs = model.num_inputs
        self.width = model.width
        self.last_axis = model.last_axis
        self.sites = model.sites
        self.strengths = model.strengths

    def __repr__(self) -> str:
        return f"<Sampled: {self.shots} shots of {self.model!r}>"

    @property
    def plan(self) -> ShotPlan:
        """The model's plan, the shots of one evaluation, and whether the normal distribution stands in for bits."""
        readers = self._source.estimator.shot_readers
        return ShotPlan(
            simulation=self.model.plan,
            shots=sum(reader.shots_per_evaluation for reader in readers),
            bases=max((reader.num_groups for reader in readers), default=0),
            normal=any(reader.normal_bases for reader in readers),
        )

    @property
    def shots_spent(self) -> int:
        """All shots so far, calibration included."""
        return self._source.batch.shots_spent + self._source.estimator.setup_shots

    def with_noise(self, noise: Noise) -> Sampled:
        """Change the noise.

        Args:
            noise: The rules to use in place of the model's, or their text, or None for none.

        Returns:
            The same shots and mitigation under that noise, with the seed's sequence from its start.
        """
        return Sampled(self.model.with_noise(noise), self.shots, seed=self.seed, mitigation=self.mitigation)

    def __call__(self, weights: Array = None, inputs: Array = None, strengths: Array = None) -> Any:
        """Estimate the outputs from fresh shots.

        Args:
            weights: The trainable numbers, shaped `weight_shape` or flat.
            inputs: The data, shaped (batch, `num_inputs`), or (`num_inputs`,) for one sample.
            strengths: Noise strengths to use in place of `model.strengths`, shaped like those.

        Returns:
            The means over the shots, shaped like the model's outputs.
        """
        return self._source.call(weights, inputs, strengths).measure()

    def estimate(self, weights: Array = None, inputs: Array = None, strengths: Array = None) -> ShotEstimate:
        """Estimate the outputs from fresh shots, with error bars.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.

        Returns:
            The outputs, and errors that cover shot noise and that of an approximate method 95% of the time. The
            pair also has the parts: `standard_error`, `simulation_error` and, for readout, `calibration_error`.
        """
        call = self._source.call(weights, inputs, strengths)
        batch = self._source.batch
        batch.clear_evidence()
        values, errors = self._source.estimator.estimate(*call.only_run())
        return ShotEstimate(
            call.shaped(values),
            simulation_error=call.shaped(np.zeros_like(values) if errors is None else errors),
            standard_error=self.standard_error(weights, inputs, strengths),
            method=next(iter(batch.methods), Exact()),
            evidence=weakest([batch.evidence, "statistical"]) if self.shots else batch.evidence,
            calibration_error=call.shaped(self._source.estimator.calibration_error(*call.only_run())),
        )

    def vjp(
        self, weights: Array = None, inputs: Array = None, strengths: Array = None
    ) -> tuple[Any, ShotCall]:
        """Estimate the outputs, and prepare the gradient of any loss of them, as `Model.vjp` does.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.

        Returns:
            The outputs and their pullback, whose first use spends the shots for the weights' and inputs' angles.
        """
        call = self._source.call(weights, inputs, strengths)
        return call.measure(), call

    def lockstep(self, weights: ArrayLike, inputs: Array = None, strengths: Array = None) -> np.ndarray:
        """Estimate the outputs of many runs, which draw their shots in turn.

        Args:
            weights: Shaped (runs, *`weight_shape`).
            inputs: As in `Model.lockstep`.
            strengths: As in `Model.lockstep`.

        Returns:
            The outputs, with a leading axis of runs.
        """
        return self.lockstep_vjp(weights, inputs, strengths)[0]

    def lockstep_vjp(
        self, weights: ArrayLike, inputs: Array = None, strengths: Array = None
    ) -> tuple[np.ndarray, ShotCall]:
        """Do `vjp` for many runs.

        Args:
            weights: Shaped (runs, *`weight_shape`).
            inputs: As in `Model.lockstep`.
            strengths: As in `Model.lockstep`.

        Returns:
            The outputs and their pullback. Cotangents and gradients have a leading axis of runs.
        """
        call = self._source.call(weights, inputs, strengths, lockstep=True)
        return call.measure(), call

    def value_and_grad(self, weights: ArrayLike, strengths: Array = None) -> tuple[float, np.ndarray]:
        """Estimate one bare observable and its gradient, for a circuit without inputs.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.

        Returns:
            The value, and its gradient, shaped like the weights.
        """
        if self.last_axis or self.num_inputs:
            raise NoisegradError(
                "value_and_grad needs one bare observable and a circuit without inputs. Use vjp."
            )
        value, pullback = self.vjp(weights, None, strengths)
        return value, pullback(1.0)[0]

    def gradient(self, weights: ArrayLike, inputs: Array = None, cotangent: Array = None) -> np.ndarray:
        """Estimate the gradient for the weights alone, which spends no shots on the outputs or the inputs' angles.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            cotangent: Shaped like the outputs; all ones by default.

        Returns:
            The gradient of sum(cotangent · outputs), shaped like the weights.
        """
        call = self._source.call(weights, inputs)
        run_cotangent = call.run_cotangent(cotangent)
        pullback = self._source.shift_estimator(with_inputs=False).pullback(*call.only_run())
        return pullback(run_cotangent)[0].reshape(call.call.weights.shape)

    def check_input_gradient(self) -> None:
        """Refuse, with the reason, if the parameter-shift rule cannot give the gradient for the inputs."""
        if self._source.input_refusal:
            raise NoisegradError(self._source.input_refusal)

    def standard_error(self, weights: Array = None, inputs: Array = None, strengths: Array = None) -> Any:
        """Work out the shot noise, without spending shots.

        The variance behind it is exact if that fits, and otherwise within about 10% under `tolerance` or `method`.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.

        Returns:
            The standard deviation of each estimated output, shaped like the outputs.
        """
        if self.shots is None:
            return np.zeros(self._source.call(weights, inputs, strengths).shape)[()]
        return np.sqrt(self._reference_variance(weights, inputs, strengths) * REFERENCE_SHOTS / self.shots)

    def shots_needed(
        self, weights: Array = None, inputs: Array = None, *, level: float = 0.0, sigmas: float = 2.0
    ) -> Any:
        """Work out how many shots it takes to tell each output from a level.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            level: The value to tell it from, in the outputs' unit.
            sigmas: The distance that counts as told apart, in standard errors.

        Returns:
            The shots per evaluation, shaped like the outputs. They are infinite for an output at that level.
        """
        call = self._reference.call(weights, inputs)
        values = call.shaped(self._without_shots.measure(*call.only_run()))
        return shots_to_resolve(
            (values - level) ** 2, self._reference_variance(weights, inputs, None), sigmas
        )[()]

    def shots_needed_for_gradient(
        self, weights: ArrayLike, inputs: Array = None, cotangent: Array = None, *, sigmas: float = 2.0
    ) -> float:
        """Work out how many shots it takes for `gradient` to stand out from its own shot noise.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            cotangent: Shaped like the outputs; all ones by default.
            sigmas: How many times longer than its shot noise the gradient should be.

        Returns:
            The shots per evaluation.
        """
        call = self._reference.call(weights, inputs)
        run_weights, rows = call.only_run()
        run_cotangent = call.run_cotangent(cotangent)
        gradient = self._without_shots.pullback(run_weights, rows)(run_cotangent)[0]
        estimator = self._reference.shift_estimator(with_inputs=False)
        variance = estimator.gradient_variance(run_weights, rows, run_cotangent)
        return float(shots_to_resolve((gradient**2).sum(), variance, sigmas))

    @functools.cached_property
    def _reference(self) -> ShotSource:
        """For questions about the shots, which should not use any up."""
        return ShotSource(self.model, REFERENCE_SHOTS, self.seed, self.mitigation)

    @functools.cached_property
    def _without_shots(self) -> Estimator:
        return Estimator(self._reference.batch, self.outputs, None, self.mitigation)

    def _reference_variance(self, weights: Array, inputs: Array, strengths: Array) -> np.ndarray:
        """Each output's variance at `REFERENCE_SHOTS`."""
        call = self._reference.call(weights, inputs, strengths)
        run_weights, rows = call.only_run()
        return call.shaped(self._reference.estimator.variance(run_weights[:, None], rows))
