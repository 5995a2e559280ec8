"""The circuit: operations on numbered wires, with symbols for weights and inputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from noisegrad.circuit import channels, checks, drawing, gates, joining, snapshots, state_inputs, states
from noisegrad.circuit.checks import Wires
from noisegrad.circuit.declarations import Owner, Touched
from noisegrad.circuit.feedback import Feedback
from noisegrad.circuit.methods import circuit_method
from noisegrad.circuit.operation import Kind, Operation, parameters_of, with_parameters
from noisegrad.circuit.outputs import LinearOutput, Snapshot
from noisegrad.circuit.symbols import Expression, Scalar, substitute, tabulate, untabulate
from noisegrad.errors import NoisegradError, unknown

if TYPE_CHECKING:
    from noisegrad.circuit import Noise

KINDS: dict[str, Kind] = gates.GATES | channels.CHANNELS


class Circuit(Feedback):
    """Operations on `num_wires` qubits that start in |0…0⟩.

    Every gate and channel is a method that takes parameters first, then wires, and returns the circuit:
    `Circuit(2).rx(0.3, 0).cnot(0, 1).depolarizing(0.01, 1)`. The conventions are PennyLane's: controls come first,
    and the first wire named is the most significant. Angles are in radians.

    | Method | Gate |
    |---|---|
    | `identity`, `x`, `y`, `z`, `h`, `s`, `sdg`, `t`, `tdg`, `sx`, `sxdg` | Fixed, on one wire |
    | `cnot` (or `cx`), `cy`, `cz`, `ch`, `swap`, `iswap`, `ecr` | Fixed, on two wires |
    | `toffoli` (or `ccx`), `ccz`, `cswap` | Fixed, on three wires |
    | `rx`, `ry`, `rz`, `rxx`, `ryy`, `rzz`, `rzx` | exp(−itP/2) |
    | `crx`, `cry`, `crz` | Controlled rotations |
    | `phase`, `cphase` | diag(1, eⁱᵗ), and its controlled form |
    | `rot(a, b, c, wire)` | RZ(c)·RY(b)·RZ(a) |
    | `u3(theta, phi, lam, wire)` | Phase(phi)·RY(theta)·Phase(lam) |

    | Channel | Effect on the Pauli expectations |
    |---|---|
    | `phase_damping(gamma)` | X, Y × √(1−γ) |
    | `amplitude_damping(gamma)` | X, Y × √(1−γ); Z → (1−γ)Z + γ |
    | `generalized_amplitude_damping(gamma, excited)` | X, Y × √(1−γ); Z → (1−γ)Z + γ(1 − 2·excited) |
    | `phase_flip(p)`, `bit_flip(p)` | X, Y × (1−2p); Y, Z × (1−2p) |
    | `depolarizing(p)` | X, Y, Z × (1 − 4p/3) |
    | `two_qubit_depolarizing(p)` | Every string but II × (1 − 16p/15) |
    | `pauli_channel(px, py, pz)` | Applies X, Y or Z with these probabilities |
    | `thermal_relaxation(excited, t1, t2, time)` | X, Y × e^(−time/t2); Z → aZ + (1−a)(1−2·excited), a = e^(−time/t1) |
    | `reset()`, `reset_error(p0, p1)` | To 0; to 0 with probability p0, and to 1 with p1 |
    | `readout(e0, e1)` | Reads 1 for 0 with probability e0, and 0 for 1 with e1; one number sets both |

    Args:
        num_wires: The number of qubits. Their wires are numbered from 0.

    Attributes:
        operations: The gates, channels and measurements, in order.
        weight_shape: The shape of the trainable weights.
        num_inputs: The number of features in one sample.
        num_bits: The number of classical bits.
        layer_ends: For each layer, the number of operations up to its end.

    Examples:
        >>> circuit = ng.Circuit(2)
        >>> w = circuit.weights(1)
        >>> circuit.ry(w[0], 0).cnot(0, 1).bit_flip(0.1, 1)
        <Circuit: 2 wires, 3 operations, weights (1,), 0 inputs>
        >>> ng.Model(circuit, [ng.Z(0), ng.Z(1)])([0.0]).round(3)
        array([1. , 0.8])
    """

    def __init__(self, num_wires: int) -> None:
        super().__init__(num_wires)
        self.layer_ends: list[int] = []
        self._touched = Touched()

    def __getstate__(self) -> dict[str, Any]:
        """All expressions go into one table, so that those that share a part still do after pickling."""
        table = tabulate(parameters_of(self.operations))
        return self.__dict__ | {
            "operations": with_parameters(self.operations, itertools.repeat(0.0)),
            "table": table,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.operations = with_parameters(self.operations, untabulate(*self.__dict__.pop("table")))

    def append(self, operation: Operation) -> Circuit:
        """Check an operation and add it.

        Args:
            operation: An operation, such as one from the `operations` of a copy of this circuit.

        Returns:
            This circuit.
        """
        condition = operation.condition
        with nullcontext() if condition is None else self.when(condition):
            self._place(*operation.body)
        self._closed = None
        return self

    def _place(self, kind: Kind, parameters: Any, wires: Any, *labels: Any) -> Circuit:
        """Check an operation's parts and add it. `labels` are the fields of `Operation` after its wires."""
        wires = self._checked_wires(kind, wires)
        parameters = kind.checked(parameters)
        self.check_symbols(kind.name, parameters)
        op = Operation(kind, parameters, wires, *labels)
        if kind.is_preparation:
            self._touched.check_fresh(op, self.operations)
        # Most operations involve no bit, and skip the checks on bits for speed.
        if self._branches or self._unopened or kind.uses_bits:
            self._add(op)
        else:
            self.operations.append(op)
        return self

    def add(self, name: str, *arguments: Any) -> Circuit:
        """Add a gate or channel by name: `add("rx", 0.3, 0)` is `rx(0.3, 0)`.

        Args:
            name: The name of its method, in any letter case.
            *arguments: Its parameters, then its wires.

        Returns:
            This circuit.
        """
        method_name = channels.canonical(name)
        if method_name not in KINDS:
            raise unknown("gate or channel", name, KINDS)
        return getattr(self, method_name)(*arguments)

    def pauli_rotation(self, angle: Scalar, word: str, wires: Wires) -> Circuit:
        """Add the rotation exp(−i·angle·P/2) about a Pauli string P of any length.

        Args:
            angle: The angle in radians, as a number or a symbol.
            word: The string, such as "XZY", with one of I, X, Y and Z for each wire.
            wires: The wires that it acts on.

        Returns:
            This circuit.
        """
        wires = checks.wires("pauli_rotation", wires)
        word = checks.word("pauli_rotation", word, len(wires))
        active = [wire for wire, letter in zip(wires, word) if letter != "I"]
        if not active:  # only a global phase
            return self
        return self._place(gates.pauli_rotation(word.replace("I", "")), (angle,), active)

    def pauli_error(self, p: Scalar, word: str, wires: Wires) -> Circuit:
        """Add a channel that applies one Pauli string at random.

        Args:
            p: The probability that the string is applied, from 0 to 1.
            word: The string, such as "XZ", with one letter for each wire.
            wires: Any number of wires.

        Returns:
            This circuit.
        """
        wires = checks.wires("pauli_error", wires)
        return self._place(channels.pauli_error(checks.word("pauli_error", word, len(wires))), (p,), wires)

    def pauli_lindblad(self, rate: Scalar, word: str, wires: Wires) -> Circuit:
        """Add one generator of a sparse Pauli–Lindblad model, the form in which IBM's noise learner reports noise.

        It applies a Pauli string with the probability (1 − exp(−2·rate))/2. Generators commute, so a whole model is
        one call for each, in any order.

        Args:
            rate: The generator's rate, 0 or more, as a number or a symbol.
            word: The string, such as "XZ", with one letter for each wire.
            wires: Any number of wires.

        Returns:
            This circuit.

        Examples:
            >>> circuit = ng.Circuit(2).pauli_lindblad(0.05, "XX", [0, 1])
            >>> ng.Model(circuit, [ng.Z(0), ng.Z(0) @ ng.Z(1)])().round(3)
            array([0.905, 1.   ])
        """
        wires = checks.wires("pauli_lindblad", wires)
        word = checks.word("pauli_lindblad", word, len(wires))
        return self._place(channels.pauli_lindblad(word), (rate,), wires)

    def global_depolarizing(self, p: Scalar, wires: Wires | None = None) -> Circuit:
        """Add a channel that puts many wires in the maximally mixed state, all together or not at all.

        Args:
            p: The probability that it does so, from 0 to 1.
            wires: Any number of wires; all by default.

        Returns:
            This circuit.
        """
        wires = checks.wires("global_depolarizing", range(self.num_wires) if wires is None else wires)
        return self._place(channels.global_depolarizing(len(wires)), (p,), wires)

    def unitary(self, matrix: Any, wires: Wires) -> Circuit:
        """Add the gate with a given matrix.

        Args:
            matrix: Shaped (2^k, 2^k) for k wires, and unitary to within 1e-6. That error is divided out.
            wires: Up to 3 wires, the first being the most significant.

        Returns:
            This circuit.
        """
        wires = checks.wires("unitary", wires)
        return self._place(gates.unitary(matrix, len(wires)), (), wires)

    def kraus(self, matrices: Any, wires: Wires) -> Circuit:
        """Add the channel with given Kraus operators.

        Args:
            matrices: Shaped (operators, 2^k, 2^k) for k wires. ΣK†K must be the identity to within 1e-6.
            wires: Up to 3 wires, the first being the most significant.

        Returns:
            This circuit.
        """
        wires = checks.wires("kraus", wires)
        return self._place(channels.kraus(matrices, len(wires)), (), wires)

    def prepare(self, amplitudes: Any, wires: Wires, *, imaginary: Any = None) -> Circuit:
        """Start some wires in a pure state. This must be the first operation on them.

        Args:
            amplitudes: Numbers or symbols, shaped (2^k,) for k wires. They are normalised.
            wires: Up to 20 wires, the first being the most significant.
            imaginary: The imaginary parts, in the same shape. Symbols are real, so complex amplitudes need this.

        Returns:
            This circuit.
        """
        return self.append(states.pure(amplitudes, wires, imaginary))

    def prepare_density(self, matrix: Any, wires: Wires) -> Circuit:
        """Start some wires in a mixed state. This must be the first operation on them.

        Args:
            matrix: The density matrix, shaped (2^k, 2^k) for k wires.
            wires: Up to 10 wires, the first being the most significant.

        Returns:
            This circuit.
        """
        return self.append(states.mixed(matrix, wires))

    def barrier(self, wires: Wires | None = None) -> Circuit:
        """Keep gates from being merged or moved across this point when the circuit is placed on a device.

        Args:
            wires: The wires that the barrier spans; all by default.

        Returns:
            This circuit.
        """
        wires = checks.wires("barrier", range(self.num_wires) if wires is None else wires)
        return self._place(gates.barrier(len(wires)), (), wires)

    @overload
    def snapshot(self, outputs: LinearOutput) -> Snapshot: ...
    @overload
    def snapshot(self, outputs: Iterable[LinearOutput]) -> list[Snapshot]: ...
    def snapshot(self, outputs: LinearOutput | Iterable[LinearOutput]) -> Snapshot | list[Snapshot]:
        """Read outputs at this point of the circuit, without disturbing the state.

        A snapshot has the value that its output would have if the circuit ended here, with any readout error.

        Args:
            outputs: An observable, `Probabilities` or `PauliExpectations`, or a list of them.

        Returns:
            An output for a model of this circuit or, for a list, a list of them.

        Examples:
            >>> circuit = ng.Circuit(1)
            >>> series = [circuit.rx(np.pi / 2, 0).snapshot(ng.Z(0)) for _ in range(2)]
            >>> ng.Model(circuit, series)().round(3)
            array([ 0., -1.])
        """
        if self._branches:
            raise NoisegradError("A snapshot averages over all outcomes, so it cannot be within `when`.")
        listed = list(outputs) if isinstance(outputs, Iterable) else [outputs]
        marker = snapshots.marker_for(listed)
        self._place(*marker)
        taken = [Snapshot(output, marker.kind.data) for output in listed]
        return taken if isinstance(outputs, Iterable) else taken[0]

    def end_layer(self) -> Circuit:
        """Mark the end of a layer, for noise rules that act after "layers" and for data re-uploading.

        Returns:
            This circuit.
        """
        self.layer_ends.append(len(self.operations))
        return self

    def replace(self, operations: Iterable[Operation], layer_ends: Iterable[int] | None = None) -> Circuit:
        """Make a copy with the same symbols and bits, but other operations.

        Args:
            operations: The operations of the copy. They are not checked.
            layer_ends: Its layer marks. By default they carry over if the number of operations stays the same.

        Returns:
            The new circuit.
        """
        other = object.__new__(type(self))
        other.__dict__.update(
            self.__dict__, operations=list(operations), _touched=Touched(), _branches=(), _closed=None
        )
        other._marks = type(self._marks)(self._marks)
        if layer_ends is None:
            layer_ends = self.layer_ends if len(other.operations) == len(self.operations) else ()
        other.layer_ends = list(layer_ends)
        return other

    def copy(self) -> Circuit:
        """Make a copy that can be extended without changing this circuit.

        Returns:
            The new circuit, which shares this one's symbols.
        """
        return self.replace(self.operations)

    def inverse(self) -> Circuit:
        """Make the circuit that undoes this one. Only gates have an inverse.

        Returns:
            A new circuit with the same symbols.

        Examples:
            >>> [op.kind.name for op in ng.Circuit(1).h(0).s(0).inverse().operations]
            ['sdg', 'h']
        """
        undone = []
        for op in reversed(self.operations):
            if op.kind.inverse is None:
                raise NoisegradError(
                    f"{op.kind.name} on wires {list(op.qubits)} has no inverse. "
                    "Invert the gates alone, then add any noise and measurements."
                )
            undone.append(op.kind.inverse(op))
        starts = [0, *self.layer_ends][:-1]
        return self.replace(undone, [len(undone) - start for start in reversed(starts)])

    def bind(self, weights: Any = None, inputs: Any = None) -> Circuit:
        """Make a copy with numbers in place of the weights, the inputs, or both.

        Args:
            weights: Numbers shaped `weight_shape`, or None to keep the weights as symbols.
            inputs: The features of one sample, shaped (`num_inputs`,) or a quantum state. None keeps the symbols.

        Returns:
            The new circuit. Noise rules find the same gates in it as in this one.

        Examples:
            >>> ng.ansatz.hardware_efficient(2, 1).bind(np.ones((1, 2, 2))).num_weights
            0
        """
        if inputs is not None:
            taker, row = state_inputs.with_states_as_rows(self, inputs)
            if row is not inputs:
                return taker.bind(weights, row)
        bound = self.replace((), self.layer_ends)
        values = {}
        if weights is not None:
            values["weight"] = _real_numbers("weights", weights, self.weight_shape)
            bound.weight_shape = (0,)
            bound._owner = Owner()
        if inputs is not None:
            values["input"] = _real_numbers("inputs", inputs, (self.num_inputs,))
            bound.num_inputs = 0

        def value_of(symbol: Expression) -> Scalar:
            return values[symbol.op][symbol.args[0]] if symbol.op in values else symbol

        parameters = substitute(parameters_of(self.operations), value_of)
        for before, after in zip(self.operations, with_parameters(self.operations, parameters)):
            # Noise rules tell encoding gates by their symbols, so note the answer where binding would change it.
            if self.num_inputs and after.encodes != before.encodes:
                after = after._replace(encoding=before.encodes)
            bound.append(after)
        return bound

    def __add__(self, other: Circuit) -> Circuit:
        """This circuit, then the other, on the same inputs.

        Weights that were declared separately stay separate, and are joined into one flat array in order.
        A circuit shares its weights with its copies and its inverse. The other's bits come after this one's:
        take them from the result's `bits()`.
        """
        if not isinstance(other, Circuit):
            return NotImplemented
        if self._branches:
            raise NoisegradError("Circuits cannot be joined within `when`. Add the operations to this one.")
        joined = self.copy()
        joined._declare_bits(other._marks)
        joined.num_wires = max(self.num_wires, other.num_wires)
        joined.num_inputs = max(self.num_inputs, other.num_inputs)
        checks.count("The number of operations", len(self.operations) + len(other.operations), 0)
        joined.weight_shape, joined._owner = joining.joined_weights(self, other)
        for op in joining.with_weights_renumbered(other.operations, other._owner, joined._owner):
            if op.kind.uses_bits:
                op = joining.with_bits_shifted(op, self.num_bits)
            if op.kind.is_preparation:
                joined._touched.check_fresh(op, joined.operations)
            joined.operations.append(op)
        joined.layer_ends += [len(self.operations) + end for end in other.layer_ends]
        return joined

    def draw(self, noise: Noise = None, width: int = 110) -> str:
        """Draw the circuit as text, with one row for each wire.

        Args:
            noise: A `NoiseModel` or its text, whose channels are drawn too, in square brackets.
            width: The number of characters at which the drawing is folded.

        Returns:
            The drawing, for `print`.

        Examples:
            >>> print(ng.Circuit(1).h(0).bit_flip(0.1, 0).draw())
            0: ─H─[bit_flip(0.1)]─
        """
        # Noise models are built on circuits, so they are loaded only when a drawing is asked for.
        from noisegrad.circuit import parse_noise

        noise = parse_noise(noise)
        circuit = self if noise is None else noise.apply(self)
        return drawing.draw(circuit.num_wires, circuit.operations, circuit.weight_shape, width)

    def __repr__(self) -> str:
        return (
            f"<Circuit: {self.num_wires} wires, {len(self.operations)} operations, "
            f"weights {self.weight_shape}, {self.num_inputs} inputs>"
        )

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Circuit]: ...


def _real_numbers(name: str, numbers: Any, shape: tuple[int, ...]) -> list[float]:
    """A real array of this shape, as a flat list."""
    if not math.prod(shape) and not np.size(numbers):
        return []
    values = checks.array(name, numbers, shape)
    if values.imag.any():
        raise NoisegradError(f"{name} must be real numbers.")
    return values.real.ravel().tolist()


for _name in [*KINDS, *channels.ALIASES]:
    setattr(Circuit, _name, circuit_method(KINDS[channels.canonical(_name)]))
