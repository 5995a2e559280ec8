"""The model: a circuit, its noise and its outputs, as a differentiable function."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from noisegrad.circuit import (
    FIRST_BIT,
    Bit,
    Circuit,
    Noise,
    Output,
    PauliExpectations,
    Probabilities,
    Site,
    StateInputs,
    checks,
    parse_noise,
    paulis,
    without_final_readout,
)
from noisegrad.engine.api import Feature, Method, Plan
from noisegrad.engine.methods import choose_method
from noisegrad.engine.model.arguments import check_settings, check_size, generator
from noisegrad.engine.model.calls import ModelCalls
from noisegrad.engine.model.pullback import Pullback
from noisegrad.engine.model.samples import draw_bits, sampling_problem
from noisegrad.engine.model.simulations import USUAL_BATCH, Simulations
from noisegrad.engine.runtime.memory import MemoryBudget
from noisegrad.engine.select.tolerance import Tolerance
from noisegrad.errors import NoisegradError, TooLargeError


class Model(ModelCalls):
    """The expectations of a noisy circuit, with their gradients. They are exact unless asked otherwise.

    Args:
        circuit: The circuit. Later changes to it do not reach the model.
        outputs: An observable, `Probabilities`, `PauliExpectations`, `Log` or `Value`, or a list of them.
        noise: A `NoiseModel`, or its text such as "depolarizing:0.01@layers", or a list of texts that act together.
        tolerance: The largest error to accept on each output, in the output's own unit. Each call then takes the
            cheapest method that meets it.
        method: Instead, one method: an object such as `Trajectories(256)`, or its text such as "pauli:1e-4".
        memory: The most bytes that one call may use, beside its arguments, its results and the planner's tens of
            MiB. By default it is 70% of the machine's memory. Within that, exact noisy gradients keep 3 GiB of
            states, or 16 states if that is more, and recompute the rest.
        threads: The most cores that one call may use; all by default (`NUMBA_NUM_THREADS`). One model may also be
            called from several threads.

    Attributes:
        circuit: The circuit with its noise in place.
        ideal: The circuit as it was given.
        noise: The `NoiseModel`, also if it was given as text, or None.
        weight_shape: The shape of the weights that a call takes.
        num_inputs: The numbers in one sample of the inputs.
        width: The numbers that the outputs give for one sample.

    Examples:
        >>> circuit = ng.Circuit(2)
        >>> circuit = circuit.ry(circuit.weights(1)[0], 0).cnot(0, 1)
        >>> model = ng.Model(circuit, ng.Z(1), "depolarizing:0.03@entanglers")
        >>> value, gradient = model.value_and_grad([np.pi / 3])
        >>> print(value.round(3), gradient.round(3))
        0.48 [-0.831]
    """

    def __init__(
        self,
        circuit: Circuit,
        outputs: Output | Sequence[Output],
        noise: Noise = None,
        *,
        tolerance: float | None = None,
        method: Method | str | None = None,
        memory: float | None = None,
        threads: int | None = None,
    ) -> None:
        check_settings(circuit, memory, threads)
        self.noise = parse_noise(noise)
        self.ideal = circuit.replace(circuit.operations)
        self.circuit = self.ideal if self.noise is None else self.noise.apply(self.ideal)
        self.method = choose_method(method, tolerance)
        self.settings: dict[str, Any] = {
            "tolerance": tolerance,
            "method": method,
            "memory": memory,
            "threads": threads,
        }
        self._given_outputs = outputs
        self._simulations = Simulations(self.circuit, outputs, MemoryBudget(memory), threads)
        self.outputs = self._simulations.outputs
        signature = self._simulations.signature
        self.weight_shape = signature.weight_shape
        self.num_inputs = signature.num_inputs
        self.width = signature.width
        self.last_axis = signature.last_axis
        # Models that this one builds for other questions about its circuit, by their purpose and wires.
        self._related: dict[tuple[str, tuple[int, ...]], Model] = {}
        self._samplers: dict[tuple[int, ...], Model] = {}

    def __repr__(self) -> str:
        method = "" if self.method.exact else f", {self.method}"
        return (
            f"<Model: {self.circuit.num_wires} wires, weights {self.weight_shape}, "
            f"{self.num_inputs} inputs, {self.width} outputs{method}>"
        )

    @property
    def sites(self) -> list[Site]:
        """Where each entry of `strengths` acts."""
        return self._simulations.signature.strengths.sites

    @property
    def strengths(self) -> np.ndarray:
        """The constant parameters of channels and readout errors, then of coherent errors. A call may pass others."""
        return self._simulations.signature.strengths.values.copy()

    @property
    def state_inputs(self) -> StateInputs | None:
        """The `form` and `shape` of the quantum states that the circuit takes as samples, or None if it takes none."""
        return self._simulations.signature.states

    @property
    def plan(self) -> Plan:
        """The method, live qubits, arithmetic and memory, known before any state is allocated."""
        return self.plan_for(USUAL_BATCH if self.num_inputs else 1)

    def plan_for(self, batch: int) -> Plan:
        """Say what calls of a certain size will take.

        Args:
            batch: The number of samples in a call.

        Returns:
            The `plan` for such calls.
        """
        return self._simulations.get(self.method, False, batch).plan(self.method)

    def with_noise(self, noise: Noise) -> Model:
        """Change the noise.

        Args:
            noise: The rules to use in place of this model's, or their text, or None for none.

        Returns:
            A model of the same circuit and outputs, with the same settings.
        """
        return Model(self.ideal, self._given_outputs, noise, **self.settings)

    def using(self, method: Method | str | None) -> Model:
        """Change the method. The two models share what they have prepared, so this costs little.

        Args:
            method: A method or its text, or None for the exact one.

        Returns:
            The same model under that method.
        """
        other = copy.copy(self)
        other.method = choose_method(method)
        other.settings = self.settings | {"method": method, "tolerance": None}
        return other

    def derive(self, circuit: Circuit, outputs: Output | Sequence[Output]) -> Model:
        """Make another model that shares this one's memory budget.

        Args:
            circuit: Its circuit, with any noise in place.
            outputs: Its outputs.

        Returns:
            A model with this one's settings.
        """
        model = Model(circuit, outputs, **self.settings)
        model._simulations.budget = self._simulations.budget
        if _is_unchanged_copy(circuit, self.circuit):
            model._samplers = self._samplers
        return model

    def state_model(self, wires: Sequence[int] | None = None) -> Model:
        """Make the state itself differentiable.

        Args:
            wires: The wires of the reduced state; all by default.

        Returns:
            The model of their `PauliExpectations`, before any readout error.
        """
        checked = self._checked_wires(wires)
        return self._related_model(
            "state", checked, lambda: (self._without_readout(), PauliExpectations(checked))
        )

    def outcome_model(self, wires: Sequence[int] | None = None) -> Model:
        """Make the distribution of measured outcomes differentiable.

        Args:
            wires: The wires or bits to measure; all the wires by default.

        Returns:
            The model of their `Probabilities`, with readout error.
        """
        checked = self._checked_wires(wires)
        return self._related_model("outcome", checked, lambda: (self.circuit, Probabilities(checked)))

    def state(
        self,
        weights: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        wires: Sequence[int] | None = None,
    ) -> np.ndarray:
        """Give the density matrix, before any readout error.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            wires: Up to 12 wires; all by default. The first is the most significant.

        Returns:
            A complex matrix of side 2^wires, after a batch axis if the inputs have one.
        """
        return paulis.density_matrices(self.state_model(wires)(weights, inputs))

    def sample(
        self,
        weights: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        *,
        shots: int,
        wires: Sequence[int] | None = None,
        seed: int | np.random.Generator | None = None,
        strengths: ArrayLike | None = None,
    ) -> np.ndarray:
        """Measure wires as hardware would, with readout error and the right joint statistics.

        Args:
            weights: Shaped `weight_shape`, as in a plain call.
            inputs: Shaped (batch, `num_inputs`), as in a plain call.
            shots: How many times to run the circuit, for each sample.
            wires: The wires or bits to measure; all the wires by default.
            seed: A seed or a generator. Without one, each call draws other bits.
            strengths: Shaped like `model.strengths`, as in a plain call.

        Returns:
            Zeros and ones, shaped (shots, wires), after a batch axis if the inputs have one.

        Examples:
            >>> bell = ng.Model(ng.Circuit(2).h(0).cnot(0, 1), ng.Z(0))
            >>> bits = bell.sample(shots=100, seed=0)
            >>> print(bits.shape, (bits[:, 0] == bits[:, 1]).all())
            (100, 2) True
        """
        if not isinstance(shots, int | np.integer) or shots < 1:
            raise NoisegradError(f"shots must be a whole number of at least 1, not {shots!r}.")
        checked = Pullback(self._simulations, self.method, weights, inputs, strengths, False)
        wires = self._checked_wires(wires)
        rng = generator(seed)
        model = self._taking(inputs)
        rows = checked.call.inputs.reshape(max(checked.call.samples, 1), model.num_inputs)
        check_size(len(rows) * int(shots) * len(wires))
        try:
            sampler = model._sampler(wires).using(self.method.for_samples())
            bits = draw_bits(partial(sampler, weights, strengths=strengths), rows, shots, len(wires), rng)
        except TooLargeError as refusal:
            if _has_tried_mps(self.method):
                raise
            raise TooLargeError(
                f"{refusal} A matrix product state can sample any number of wires, approximately: "
                "`model.using('mps:32').sample(...)`."
            ) from None
        return bits.reshape(*checked.batch_shape, shots, len(wires))

    def _taking(self, inputs: ArrayLike | None) -> Model:
        """This model or, for complex amplitudes, one whose circuit has inputs for the imaginary parts."""
        simulations = self._simulations.taking(inputs)
        if simulations is self._simulations:
            return self
        return self._related_model("complex", (), lambda: (simulations.circuit, self._given_outputs))

    def _sampler(self, wires: tuple[int, ...]) -> Model:
        if wires not in self._samplers:
            sampler = self.derive(*sampling_problem(self.circuit, wires))
            sampler._samplers = {}  # sharing ours would close a cycle, and keep buffers alive
            self._samplers[wires] = sampler
        return self._samplers[wires]

    def _checked_wires(self, wires: Sequence[int] | None) -> tuple[int, ...]:
        wires = checks.wires("A measurement", range(self.circuit.num_wires) if wires is None else wires)
        self.circuit.check_bits("A measurement", [Bit.at(wire) for wire in wires if wire >= FIRST_BIT])
        return wires

    def _related_model(
        self, purpose: str, wires: tuple[int, ...], build: Callable[[], tuple[Circuit, Any]]
    ) -> Model:
        """A derived model that is built once, under this one's method."""
        if (purpose, wires) not in self._related:
            self._related[purpose, wires] = self.derive(*build())
        return self._related[purpose, wires].using(self.method)

    def _without_readout(self) -> Circuit:
        return self.circuit.replace(without_final_readout(self.circuit.operations))


def _has_tried_mps(method: Method) -> bool:
    """Whether the method samples wire by wire, or would have chosen one that does."""
    return Feature.WIDE_SAMPLES in method.features or isinstance(method, Tolerance)


def _is_unchanged_copy(circuit: Circuit, original: Circuit) -> bool:
    def sizes(each: Circuit) -> tuple[object, ...]:
        return each.num_wires, each.num_bits, each.num_inputs, tuple(each.weight_shape), len(each.operations)

    return sizes(circuit) == sizes(original) and all(
        map(operator.is_, circuit.operations, original.operations)
    )
