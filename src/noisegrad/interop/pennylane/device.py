"""The PennyLane device `noisegrad.mixed`.

It tells PennyLane that it supports "backprop". PennyLane then hands over the framework's own arrays, and a bridge
makes the whole simulation one differentiable step for that framework, with the engine's own gradient.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pennylane as qml
from autograd.tracer import isbox
from pennylane.devices import Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.measurements import MeasurementProcess, Shots
from pennylane.operation import Operator
from pennylane.tape import QuantumScript

from noisegrad.circuit import Circuit, Noise
from noisegrad.engine import Estimate, Method, check_settings, choose_method
from noisegrad.errors import NoisegradError
from noisegrad.interop import bridges
from noisegrad.interop.pennylane import analytic, gradients, mid_circuit, snapshots
from noisegrad.interop.pennylane.models import DeviceSettings
from noisegrad.interop.pennylane.noise import device_noise
from noisegrad.interop.pennylane.preprocessing import NAME, prepare
from noisegrad.interop.pennylane.randomness import Randomness
from noisegrad.interop.pennylane.recording import Recording
from noisegrad.interop.pennylane.sampling import TapeSampler, surviving_shots

# The values of `diff_method` that all mean the engine's own gradient.
_ENGINE_DIFF_METHODS = ("best", "backprop", "adjoint", "device")
_BRIDGE_OF_INTERFACE = {"torch": "torch", "jax": "jax", "jax-jit": "jax"}
# The device option which says that a transform may follow the preprocessing. A transformed device borrows the
# original's preprocessing, so that cannot tell by itself.
_TRANSFORM_FOLLOWS = "transform_follows"


@simulator_tracking
@single_tape_support
class MixedDevice(Device):
    """A replacement for `default.mixed` that runs on noisegrad's engine.

    The most wires that an operator may have:

    | Operator | Constant | Trainable, or traced by `jit` |
    |---|---|---|
    | `QubitUnitary` | No limit; slow from 7 | 6; under `qml.cond`, 2 |
    | `QubitChannel` | 5 | 4; under `qml.cond`, 2 |
    | `StatePrep`, `AmplitudeEmbedding` | No limit; slow from 21 | 20 |
    | `QubitDensityMatrix` | 10 | 10 |
    | `Hermitian` | 10 | 5 |
    | `SparseHamiltonian` | 10; no limit if it is a sum of up to 100,000 Pauli words | None |

    A batch of constant unitaries on over 4 wires, or states on over 20, runs one sample at a time. A new constant
    matrix makes a new plan, unless it is a density matrix, a unitary on up to 6 wires, a channel on 3 or a Hermitian on
    2, in a circuit of up to 8 (5 without noise). Past 8 wires, a matrix that is nearly unitary counts as the nearest
    unitary.

    Args:
        wires: A number of wires or their labels. If None, a circuit may use any.
        shots: The default number of shots; None for exact results.
        seed: Anything that `numpy.random.default_rng` takes, a JAX key, or "global" to draw one from NumPy.
            The device's copy in a forked process or a `DataLoader` worker draws shots of its own.
        readout_prob: The probability that a measured bit flips. States and their entropies do not feel it.
        noise: A `NoiseModel`, such as a calibrated device, or its text, such as "depolarizing:0.01@gates". It is
            copied. Whole-number labels are its wires; others count in the order of `wires`. Every angle counts as
            a weight, so no gate is an encoding gate, and each `qml.Barrier` ends a layer.
        method: The method of simulation, as for `Model`; exact by default. An approximate one serves `expval`, `var`
            and `probs`, and shots as `Sampled` does. `estimate` gives errors. Under the default `diff_method`, a call
            that is differentiated draws its own trajectories, seeded by its parameters.
        tolerance: The error to allow in each result, as for `Model`, in place of a `method`.
        memory: The most bytes that a call may use, as for `Model`.

    Examples:
        >>> import pennylane as qml
        >>> @qml.qnode(qml.device("noisegrad.mixed", wires=1))
        ... def qnode(angle):
        ...     qml.RY(angle, 0)
        ...     qml.BitFlip(0.1, 0)
        ...     return qml.expval(qml.Z(0))  # 0.8 cos(angle)
        >>> round(float(qml.grad(qnode)(qml.numpy.array(np.pi / 2))), 6)
        -0.8
    """

    def __init__(
        self,
        wires: Any = None,
        shots: Any = None,
        seed: Any = "global",
        readout_prob: float | None = None,
        *,
        noise: Noise = None,
        method: Method | str | None = None,
        tolerance: float | None = None,
        memory: float | None = None,
    ) -> None:
        is_probability = isinstance(readout_prob, Real) and 0 <= float(readout_prob) <= 1
        if readout_prob is not None and not is_probability:
            raise NoisegradError(f"readout_prob must be a number from 0 to 1, not {readout_prob!r}.")
        check_settings(Circuit(1), memory, None)
        super().__init__(wires=wires, shots=shots)
        self.readout_err = readout_prob  # default.mixed's name for it
        self.noise = device_noise(noise)
        self.method = choose_method(method, tolerance)
        self.memory = memory
        self._randomness = Randomness(seed)
        self._debugger: Any = None  # `qml.snapshots` looks for this.

    @property
    def name(self) -> str:
        """The name by which `qml.device` finds it."""
        return NAME

    def estimate(self, qnode: qml.QNode, /, *arguments: Any, **keywords: Any) -> Estimate:
        """Run a QNode on this device, and say how far an approximate method may be from the truth.

        Args:
            qnode: A QNode without shots, on any device.
            *arguments: The QNode's positional arguments.
            **keywords: The QNode's keyword arguments.

        Returns:
            The QNode's results, and errors of the same shapes that cover the truth 95% of the time. As in
            `Model.estimate`, the pair has the attributes `method` and `evidence`.

        Examples:
            >>> import pennylane as qml
            >>> device = qml.device("noisegrad.mixed")
            >>> @qml.qnode(device)
            ... def qnode(angle):
            ...     qml.RY(angle, 0)
            ...     return qml.expval(qml.Z(0))
            >>> value, error = device.estimate(qnode, np.pi / 3)
            >>> print(f"{value:.3f} ± {error:.3f}")
            0.500 ± 0.000
        """
        if isinstance(qnode, qml.QNode):
            construct = qml.workflow.construct_batch(qnode.update(device=self), "device")
            tapes, postprocess = construct(*arguments, **keywords)
            if len(tapes) == 1 and not tapes[0].shots:
                estimate = self._estimate(tapes[0])
                # If a transform changed the results, the errors would be those of other numbers.
                if postprocess((estimate.value,))[0] is estimate.value:
                    return estimate
        raise NoisegradError(
            "`estimate` takes a QNode without shots, whose transforms leave its results as they are."
        )

    def supports_derivatives(
        self, execution_config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> bool:
        """Tell PennyLane whether the engine differentiates a circuit itself.

        Args:
            execution_config: The settings of the call, with its `diff_method`.
            circuit: The tape, if PennyLane has one yet.

        Returns:
            True for "best", "backprop", "adjoint" and "device", unless the tape has shots.
        """
        if circuit is not None and circuit.shots:
            return False
        return execution_config is None or execution_config.gradient_method in _ENGINE_DIFF_METHODS

    def setup_execution_config(
        self, config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> ExecutionConfig:
        """Settle how PennyLane will run and differentiate a circuit.

        Args:
            config: The settings that the user asked for.
            circuit: The tape, if PennyLane has one yet.

        Returns:
            The settings to use. The default gradient is the engine's own, or parameter shift with shots.
        """
        config = config or ExecutionConfig()
        is_transformed = hasattr(self, "original_device")
        gradient_method = config.gradient_method
        if gradient_method in _ENGINE_DIFF_METHODS:
            has_shots = circuit is not None and circuit.shots
            gradient_method = qml.gradients.param_shift if has_shots else "backprop"
        if gradient_method in gradients.TRANSFORMS:
            gradient_method = gradients.guarded(
                gradient_method,
                bool(self.readout_err),
                is_transformed,
                gradients.shift_rule_gates(self.noise),
            )

        wanted = {
            "gradient_method": gradient_method,
            "use_device_gradient": gradient_method == "backprop",
            "grad_on_execution": False,
        }
        if config.mcm_config.mcm_method not in (None, "device"):  # Every method means the same distribution.
            wanted["mcm_config"] = replace(config.mcm_config, mcm_method="device")
        # `qml.add_noise(qnode, level="device")` asks without a circuit, and appends itself to the preprocessing.
        if is_transformed or circuit is None:
            wanted["device_options"] = {**config.device_options, _TRANSFORM_FOLLOWS: True}
        if all(getattr(config, name) == value for name, value in wanted.items()):
            return config  # PennyLane asks twice in each call, and `replace` is slow.
        return replace(config, **wanted)

    def preprocess_transforms(self, execution_config: ExecutionConfig | None = None) -> qml.CompilePipeline:
        """Tell PennyLane how to prepare a tape for this device.

        Args:
            execution_config: What `setup_execution_config` gave.

        Returns:
            The transforms that check a tape and decompose it into the gates that the device takes.
        """
        config = execution_config or ExecutionConfig()
        backprop = config.gradient_method == "backprop"
        is_last = _TRANSFORM_FOLLOWS not in config.device_options
        pipeline = qml.CompilePipeline()
        pipeline.add_transform(prepare, self.wires, backprop, self.noise is not None, is_last)
        return pipeline

    def execute(
        self, circuits: Sequence[QuantumScript], execution_config: ExecutionConfig | None = None
    ) -> tuple[Any, ...]:
        """Run tapes that have been preprocessed.

        Args:
            circuits: The tapes.
            execution_config: What `setup_execution_config` gave.

        Returns:
            The results of each tape, nested and shaped as `default.mixed` gives them.
        """
        config = execution_config or ExecutionConfig()
        interface = "numpy"
        if config.gradient_method == "backprop":
            interface = qml.math.Interface(config.interface).value
        # Under `jax.jit` the number of shots is fixed, so PennyLane asks for "fill-shots".
        discards_shots = config.mcm_config.postselect_mode in (None, "hw-like")
        with qml.QueuingManager.stop_recording():
            return tuple(self._run(tape, interface, discards_shots) for tape in circuits)

    def _run(self, tape: QuantumScript, interface: str, discards_shots: bool) -> Any:
        if tape.shots and discards_shots and mid_circuit.postselects(tape.operations):
            recording = self._record(tape.operations, [], "numpy")
            tape = tape.copy(shots=surviving_shots(recording, tape.shots, self._randomness.generator()))
        if self._debugger is not None and self._debugger.active:
            self._take_snapshots(tape, interface)
        measurements = [self._with_wires(mp, tape) for mp in tape.measurements]
        return self._measure(tape.operations, measurements, tape.shots, interface)

    def _record(
        self, operations: list[Operator], measurements: list[MeasurementProcess], interface: str
    ) -> Recording:
        """The recording, in the framework of the parameters. If they are all plain numbers, in that of `interface`."""
        observables = [mp.obs for mp in measurements if mp.obs is not None]
        parameters = [parameter for op in (*operations, *observables) for parameter in op.data]
        bridge = bridges.choose(parameters, default=_BRIDGE_OF_INTERFACE.get(interface, "autograd"))
        labels = self.wires.labels if self.wires else ()
        settings = DeviceSettings(labels, float(self.readout_err or 0), self.method, self.memory, self.noise)
        return Recording(operations, bridge, settings)

    def _measure(
        self, operations: list[Operator], measurements: list[MeasurementProcess], shots: Shots, interface: str
    ) -> Any:
        recording = self._record(operations, measurements, interface)
        measurements = [recording.bits.on_bits(mp) for mp in measurements]
        if not shots:
            return _as_results(analytic.measure(recording, measurements), interface)
        by_measurement = TapeSampler(recording, shots, self._randomness).measure(measurements)
        by_partition = [[results[k] for results in by_measurement] for k in range(shots.num_copies)]
        return _one_or_tuple([_one_or_tuple(results) for results in by_partition])

    def _estimate(self, tape: QuantumScript) -> Estimate:
        with qml.QueuingManager.stop_recording():
            (tape,), _ = qml.transforms.convert_to_numpy_parameters(tape)
            measurements = [self._with_wires(mp, tape) for mp in tape.measurements]
            recording = self._record(tape.operations, measurements, "numpy")
            result = analytic.estimate(recording, [recording.bits.on_bits(mp) for mp in measurements])
        values, errors = (_as_results(each, "numpy") for each in result)
        return Estimate(values, errors, result.method, result.evidence)

    def _with_wires(self, mp: MeasurementProcess, tape: QuantumScript) -> MeasurementProcess:
        """A measurement that names no wires takes them all, in the order in which default.mixed would."""
        if mp.obs is not None or mp.wires:
            return mp
        if self.wires:
            order = self.wires
        elif all(set(wires) == set(range(len(wires))) for wires in (tape.op_wires, tape.wires)):
            order = sorted(tape.wires)
        else:
            order = tape.wires
        mp = copy.copy(mp)
        mp._wires = qml.wires.Wires(order or [0])
        return mp

    def _take_snapshots(self, tape: QuantumScript, interface: str) -> None:
        """Hand the result of each `qml.Snapshot` to PennyLane's debugger.

        Those without shots share one simulation where they can. For any other, the tape is run up to its place.
        """
        places = [position for position, op in enumerate(tape.operations) if isinstance(op, qml.Snapshot)]
        if places and self.noise is not None:
            raise NoisegradError(
                "A noise model applies to a whole circuit, so a device with `noise` takes no snapshots. "
                "Write the channels into the circuit, or use qml.add_noise."
            )
        wanted = [self._snapshot_measurement(tape[position], tape) for position in places]
        shared = {
            number: mp
            for number, (mp, shots) in enumerate(wanted)
            if not shots and snapshots.leaves_state(mp)
        }
        results = {}
        if shared:
            operations = tape[: places[-1] + 1]
            recording = self._record(operations, list(shared.values()), interface)
            if snapshots.can_share(operations, recording):
                results = snapshots.measure(recording, shared)
        taken = self._debugger.snapshots
        for number, (position, (mp, shots)) in enumerate(zip(places, wanted)):
            if number in results:
                result = _as_results([results[number]], interface)
            else:
                result = self._measure(tape[:position], [mp], shots, interface)
            taken[tape[position].tag or len(taken)] = result

    def _snapshot_measurement(self, op: Operator, tape: QuantumScript) -> tuple[MeasurementProcess, Any]:
        """What a snapshot measures, and with which shots."""
        mp = self._with_wires(op.hyperparameters["measurement"], tape)
        shots = op.hyperparameters["shots"]
        if isinstance(mp, qml.measurements.StateMP):
            return mp, None
        return mp, tape.shots if shots == "workflow" else shots


def _as_results(results: Sequence[Any], interface: str) -> Any:
    """The results of one tape without shots, in the types that default.mixed gives."""
    return _one_or_tuple([_in_default_type(result, interface) for result in results])


def _in_default_type(result: Any, interface: str) -> Any:
    if isbox(result) or not isinstance(result, np.ndarray | np.generic):
        return result
    return qml.numpy.array(result) if interface == "autograd" else np.asarray(result)[()]


def _one_or_tuple(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
