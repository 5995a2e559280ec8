"""The calls of a model that give its outputs, their errors and their derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from noisegrad.engine.api import Method
from noisegrad.engine.estimate import Estimate
from noisegrad.engine.model.derivatives import Derivatives
from noisegrad.engine.model.directional import Direction, DirectionalCall
from noisegrad.engine.model.pullback import Pullback
from noisegrad.engine.model.simulations import Simulations, planned_batch
from noisegrad.engine.select.tolerance import Chooser
from noisegrad.errors import NoisegradError

_UNIT_COTANGENT = np.ones(1)


class ModelCalls:
    """Simulations under one method, as a function of weights, inputs and strengths. `Model` builds them."""

    _simulations: Simulations
    method: Method

    def __call__(
        self,
        weights: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        strengths: ArrayLike | None = None,
    ) -> Any:
        """Simulate the circuit.

        Args:
            weights: The trainable numbers, shaped `weight_shape` or flat. Angles are in radians.
            inputs: The data, shaped (batch, `num_inputs`), or (`num_inputs`,) for one sample. For the encodings
                `amplitude` and `density`, each sample is a quantum state.
            strengths: Noise strengths to use in place of `model.strengths`, shaped like those.

        Returns:
            The outputs, shaped (batch, outputs). There is no batch axis without a batch of inputs, and no last
            axis for one bare observable.
        """
        return Pullback(self._simulations, self.method, weights, inputs, strengths, False).forward(keep=False)

    def estimate(
        self,
        weights: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        strengths: ArrayLike | None = None,
        *,
        cross_check: bool = True,
    ) -> Estimate:
        """Simulate the circuit, and say how far off an approximate method may be.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.
            cross_check: Whether an error that is only an estimate is checked by other methods. That usually takes
                about as long again, and up to ten seconds.

        Returns:
            The outputs and their errors, both shaped as in a plain call. An error covers the truth 95% of the
            time, and is 0 for the exact method. The pair also has the attributes `method`, which gave it, and
            `evidence`, which says what the errors rest on.

        Examples:
            >>> circuit = ng.Circuit(1).ry(1.0, 0).depolarizing(0.1, 0)
            >>> value, error = ng.Model(circuit, ng.Z(0), method="trajectories:1000").estimate()
            >>> print(abs(value - ng.Model(circuit, ng.Z(0))()) < error < 0.05)
            True
        """
        return Pullback(self._simulations, self.method, weights, inputs, strengths, False).estimate(
            cross_check
        )

    def resolve(
        self,
        weights: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        strengths: ArrayLike | None = None,
        *,
        before_try: Callable[[Method], object] | None = None,
    ) -> Method:
        """Find the method that a call with these arguments uses.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.
            before_try: Called with each method that a `tolerance` is about to run, since one try can take long.

        Returns:
            Under a `tolerance`, the method that it picks. Otherwise the model's own.
        """
        pullback = Pullback(self._simulations, self.method, weights, inputs, strengths, False)
        simulation = pullback.simulation
        return (
            simulation.resolve(pullback.call, before_try) if isinstance(simulation, Chooser) else self.method
        )

    def seconds_for(
        self,
        weights: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        strengths: ArrayLike | None = None,
    ) -> float:
        """Estimate the time of one value and gradient, from the plan that such a call would use.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.

        Returns:
            Rough seconds of one core, or infinity if the call would be refused.
        """
        pullback = Pullback(self._simulations, self.method, weights, inputs, strengths, False)
        plan = pullback.simulation.plan(self.method)
        samples = max(pullback.call.samples, 1)
        return plan.seconds * samples / planned_batch(samples) if plan.fits else math.inf

    def exact_at_once(
        self,
        weights: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        strengths: ArrayLike | None = None,
    ) -> bool:
        """Say whether every call with arguments of these shapes is exact, whatever their values.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.

        Returns:
            True for the exact method, and under a `tolerance` where that is too quick for a search to pay.
        """
        pullback = Pullback(self._simulations, self.method, weights, inputs, strengths, False)
        simulation = pullback.simulation
        return (
            simulation.exact_at_once(pullback.call) if isinstance(simulation, Chooser) else self.method.exact
        )

    def vjp(
        self,
        weights: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        strengths: ArrayLike | None = None,
    ) -> tuple[Any, Pullback]:
        """Simulate the circuit, and prepare the gradient of any loss of its outputs (a vector–Jacobian product).

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.

        Returns:
            The outputs, and their pullback. That is a function of the cotangent, which is the loss's derivative
            for each output. It gives the loss's gradients for the weights, summed over the batch, and for the
            inputs (None without inputs). Its method `strengths` gives the gradient for the noise strengths. It
            stays valid after later calls of the model.

        Examples:
            >>> circuit = ng.Circuit(1)
            >>> circuit = circuit.ry(circuit.weights(1)[0], 0)
            >>> outputs, pullback = ng.Model(circuit, [ng.Z(0), ng.X(0)]).vjp([0.0])
            >>> d_weights, d_inputs = pullback([0.0, 2.0])  # the gradient of 2⟨X⟩
            >>> print(d_weights, d_inputs)
            [2.] None
        """
        pullback = Pullback(self._simulations, self.method, weights, inputs, strengths, False)
        return pullback.forward(keep=True), pullback

    def value_and_grad(
        self, weights: ArrayLike, strengths: ArrayLike | None = None
    ) -> tuple[float, np.ndarray]:
        """Give the expectation of one bare observable with its gradient, for a circuit without inputs.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.

        Returns:
            The value, and its gradient, shaped like the weights.
        """
        signature = self._simulations.signature
        if signature.last_axis or signature.num_inputs:
            raise NoisegradError(
                "value_and_grad needs one bare observable and a circuit without inputs. Use vjp or jacobian."
            )
        pullback = Pullback(self._simulations, self.method, weights, None, strengths, False)
        # The cotangent is known beforehand, so no `forward` is needed: `backward` fills in the value as well.
        value = np.empty(1)
        gradient = pullback.flat_backward(_UNIT_COTANGENT, value).weights
        return value[0], gradient.reshape(pullback.call.weights.shape)

    def lockstep(
        self, weights: ArrayLike, inputs: ArrayLike | None = None, strengths: ArrayLike | None = None
    ) -> np.ndarray:
        """Simulate many runs at once, each with weights of its own.

        A run's numbers are the same to the last bit, whatever the other runs and the threads.

        Args:
            weights: Shaped (runs, *`weight_shape`).
            inputs: Shaped (batch, `num_inputs`) for all the runs, or (runs, batch, `num_inputs`).
            strengths: Shaped like `model.strengths` for all the runs, or with a leading axis of runs.

        Returns:
            The outputs of a plain call, with a leading axis of runs.
        """
        return Pullback(self._simulations, self.method, weights, inputs, strengths, True).forward(keep=False)

    def lockstep_estimate(
        self,
        weights: ArrayLike,
        inputs: ArrayLike | None = None,
        strengths: ArrayLike | None = None,
        *,
        cross_check: bool = True,
    ) -> Estimate:
        """Do `estimate` for many runs at once.

        Args:
            weights: Shaped (runs, *`weight_shape`).
            inputs: As in `lockstep`.
            strengths: As in `lockstep`.
            cross_check: As in `estimate`. Each run is checked by itself.

        Returns:
            The outputs and their errors, each with a leading axis of runs.
        """
        return Pullback(self._simulations, self.method, weights, inputs, strengths, True).estimate(
            cross_check
        )

    def lockstep_vjp(
        self, weights: ArrayLike, inputs: ArrayLike | None = None, strengths: ArrayLike | None = None
    ) -> tuple[np.ndarray, Pullback]:
        """Do `vjp` for many runs at once.

        Args:
            weights: Shaped (runs, *`weight_shape`).
            inputs: As in `lockstep`.
            strengths: As in `lockstep`.

        Returns:
            The outputs and their pullback. Cotangents and gradients have a leading axis of runs.
        """
        pullback = Pullback(self._simulations, self.method, weights, inputs, strengths, True)
        return pullback.forward(keep=True), pullback

    def lockstep_call(
        self, weights: ArrayLike, inputs: ArrayLike | None = None, strengths: ArrayLike | None = None
    ) -> Pullback:
        """Check the arguments of `lockstep`, and simulate nothing yet. Shot noise uses this to limit a call's time.

        Args:
            weights: Shaped (runs, *`weight_shape`).
            inputs: As in `lockstep`.
            strengths: As in `lockstep`.

        Returns:
            The pullback, whose method `forward(False)` gives the outputs. Its `call` takes an `allowance` of seconds
            beforehand, and afterwards holds those that were `spent`.
        """
        return Pullback(self._simulations, self.method, weights, inputs, strengths, True)

    def jacobian(
        self,
        weights: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        strengths: ArrayLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Give every output's derivatives, by reverse or forward mode, whichever is cheaper.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.

        Returns:
            The derivatives for the weights, with the outputs' axes and then the weights'. And those for each
            sample's own inputs, with the outputs' axes and then `num_inputs`, or None without inputs.
        """
        return Derivatives(self._simulations, self.method, weights, inputs, strengths).jacobian()

    def jvp(
        self,
        weights: ArrayLike | None,
        direction: ArrayLike | None,
        inputs: ArrayLike | None = None,
        strengths: ArrayLike | None = None,
        *,
        d_inputs: ArrayLike | None = None,
        d_strengths: ArrayLike | None = None,
    ) -> tuple[Any, Any]:
        """Give the outputs' derivative along one direction, by forward mode (a Jacobian–vector product).

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            direction: How the weights move, shaped like them. None holds them still.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.
            d_inputs: How the inputs move, shaped like them.
            d_strengths: How the strengths move, shaped like them.

        Returns:
            The outputs, and their derivative in the same shape.
        """
        derivative = self.along([(direction, d_inputs, d_strengths)], weights, inputs, strengths)
        return self(weights, inputs, strengths), derivative.forward(False)

    def hvp(
        self,
        weights: ArrayLike,
        direction: ArrayLike,
        inputs: ArrayLike | None = None,
        strengths: ArrayLike | None = None,
        *,
        cotangent: ArrayLike | None = None,
    ) -> np.ndarray:
        """Multiply the Hessian of sum(cotangent · outputs) by a vector, at the cost of about three gradients.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            direction: The vector, shaped like the weights.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.
            cotangent: Shaped like the outputs. One bare observable without inputs needs none.

        Returns:
            The product, shaped like the weights.
        """
        derivative = self.along([(direction, None, None)], weights, inputs, strengths)
        return derivative(1.0 if cotangent is None else cotangent)[0]

    def hessian(
        self,
        weights: ArrayLike,
        inputs: ArrayLike | None = None,
        strengths: ArrayLike | None = None,
        *,
        cotangent: ArrayLike | None = None,
    ) -> np.ndarray:
        """Give the second derivatives for the weights.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.
            cotangent: Shaped like the outputs. With it, the result is the one Hessian of sum(cotangent · outputs),
                which costs as much as one output's.

        Returns:
            An array with the outputs' axes, unless `cotangent` is given, and then the weights' axes twice.
        """
        return Derivatives(self._simulations, self.method, weights, inputs, strengths).hessian(cotangent)

    def along(
        self,
        directions: Sequence[Direction],
        weights: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        strengths: ArrayLike | None = None,
        *,
        lockstep: bool = False,
    ) -> DirectionalCall:
        """Differentiate along several directions in turn. `jvp`, `hvp` and the adapters are built on this.

        Args:
            directions: For each, how the weights, the inputs and the strengths move: three arrays or None.
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            strengths: Shaped like `model.strengths`, as in a plain call.
            lockstep: Whether the arguments have a leading axis of runs, as in `lockstep`.

        Returns:
            The pullback of that derivative. Its method `forward(False)` gives the derivative itself.
        """
        return DirectionalCall(
            self._simulations, self.method, weights, inputs, strengths, lockstep, directions
        )
