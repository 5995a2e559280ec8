"""Measurements with shots. The engine draws the bits, and PennyLane turns them into results.

Measurements that agree on the basis of each wire form a group, and come from the same shots, as they would on
hardware. A shot has only one outcome for each mid-circuit measurement, so where those outcomes are sampled they are
drawn once, and every other group is drawn given them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import (
    ClassicalShadowMP,
    ExpectationMP,
    MeasurementProcess,
    ProbabilityMP,
    SampleMP,
    ShadowExpvalMP,
    Shots,
    VarianceMP,
)
from pennylane.operation import Operator
from pennylane.wires import Wires

from noisegrad.circuit import Observable, Success, checks
from noisegrad.engine import draw_outcomes, draw_successes
from noisegrad.errors import NoisegradError
from noisegrad.interop.pennylane.analytic import Outputs, in_eigenbasis
from noisegrad.interop.pennylane.models import OutputRequest
from noisegrad.interop.pennylane.observables import constant_terms, terms
from noisegrad.interop.pennylane.randomness import Randomness
from noisegrad.interop.pennylane.recording import Recording

_MAX_LISTED_WIRES = 24  # whose outcomes take 128 MiB to list
_PAULIS = {"X": qml.X, "Y": qml.Y, "Z": qml.Z}


@dataclass
class _Group:
    """Measurements that share their shots.

    Attributes:
        members: The measurements, by their position in the tape.
        basis: For each wire, a Pauli letter, or the observable in whose eigenbasis it is measured.
        gates: The change from that basis to the computational one.
    """

    members: dict[int, MeasurementProcess] = field(default_factory=dict)
    basis: dict[Any, Any] = field(default_factory=dict)
    gates: list[Operator] = field(default_factory=list)

    @property
    def wires(self) -> Wires:
        return Wires.all_wires([mp.wires for mp in self.members.values()])

    @property
    def reports_each_shot(self) -> bool:
        return any(isinstance(mp, SampleMP) for mp in self.members.values())

    def accepts(self, basis: dict[Any, Any]) -> bool:
        return all(self.basis[wire] == basis[wire] for wire in basis if wire in self.basis)

    def add(self, position: int, mp: MeasurementProcess, basis: dict[Any, Any]) -> None:
        new_basis = {wire: letter for wire, letter in basis.items() if wire not in self.basis}
        if all(isinstance(letter, str) for letter in new_basis.values()):
            for wire, letter in new_basis.items():
                self.gates += _PAULIS[letter].compute_diagonalizing_gates([wire])
        else:
            self.gates += mp.diagonalizing_gates()
        self.basis.update(new_basis)
        self.members[position] = mp


class TapeSampler:
    """Draws the shots of one tape. A measurement's results are a list, with one for each entry of the shot vector."""

    def __init__(self, recording: Recording, shots: Shots, randomness: Randomness) -> None:
        self.recording = recording
        self.shots = shots
        self.rng = randomness.generator()
        self._randomness = randomness
        # Under postselection, `shots` are those that survived it, and `Sampled` would discard from them again.
        self._may_skip_bits = not recording.method.exact and not recording.postselects

    def measure(self, measurements: Sequence[MeasurementProcess]) -> list[list[Any]]:
        """The results of each measurement."""
        results: dict[int, list[Any]] = {}
        from_bits: dict[int, MeasurementProcess] = {}
        for position, mp in enumerate(measurements):
            if isinstance(mp, ProbabilityMP) or getattr(mp, "all_outcomes", False):
                _check_listed("The number of wires whose every outcome is listed", mp.wires)
            if isinstance(mp, ClassicalShadowMP | ShadowExpvalMP):
                results[position] = self._shadow(mp)
            elif isinstance(mp, ExpectationMP) and isinstance(mp.obs, qml.ops.Sum):
                results[position] = self._expectation_of_sum(mp.obs)
            else:
                from_bits[position] = mp
        if self._may_skip_bits and from_bits and all(map(_is_mean_of_word, from_bits.values())):
            results.update(self._means_of_words(from_bits))
        elif from_bits:
            results.update(self._measure_in_groups(from_bits))
        return [results[position] for position in range(len(measurements))]

    def _means_of_words(self, measurements: dict[int, MeasurementProcess]) -> dict[int, list[Any]]:
        """Under an approximate method `Sampled` draws these, since it needs no bits where they cost too much."""
        by_partition = self._sampled_means([mp.obs for mp in measurements.values()])
        return {
            position: [means[..., column] for means in by_partition]
            for column, position in enumerate(measurements)
        }

    def _sampled_means(self, observables: Sequence[Operator]) -> list[np.ndarray]:
        """For each entry of the shot vector, the means of sums of Pauli strings along a last axis."""
        bridge = self.recording.bridge
        requests = tuple(
            OutputRequest(Observable, constant_terms(terms(obs, bridge), bridge)) for obs in observables
        )
        compiled = self.recording.compiled(requests, self.recording.settings.readout_error)
        arguments = [None if a is None else qml.math.to_numpy(a) for a in self.recording.arguments()]
        return [self._randomness.sampled(compiled, shots)(*arguments) for shots in self.shots]

    def _measure_in_groups(self, measurements: dict[int, MeasurementProcess]) -> dict[int, list[Any]]:
        # Bits fit every basis, so all measurements of them are in the first group.
        first_group, *other_groups = _grouped(measurements)
        first_bits = self._draw(first_group)
        results = self._results(first_group, first_bits)

        sampled_bits = [
            mp.wires for mp in measurements.values() if isinstance(mp, SampleMP) and mp.mv is not None
        ]
        shared_labels = Wires.all_wires(sampled_bits)
        shared_bits = first_bits[..., first_group.wires.indices(shared_labels)]
        for group in other_groups:
            if shared_labels and group.reports_each_shot:
                bits = self._draw_given(group, shared_labels, shared_bits)
            else:
                bits = self._draw(group)
            results.update(self._results(group, bits))
        return results

    def _draw(self, group: _Group) -> np.ndarray:
        """Bits for the group's wires, of shape (shots, wires) or (batch, shots, wires)."""
        outputs = in_eigenbasis(self.recording, group.gates, group.wires)
        labels = tuple(group.wires) or (None,)  # The identity has no wires, but its shots need a column.
        compiled = outputs.recording.compiled((OutputRequest(None, labels),), outputs.readout_error)
        arguments = [None if a is None else qml.math.to_numpy(a) for a in outputs.recording.arguments()]
        wires = [compiled.wire_of[label] for label in labels]
        return compiled.model.sample(*arguments, shots=self.shots.total_shots, wires=wires, seed=self.rng)

    def _draw_given(self, group: _Group, known_labels: Wires, known_bits: np.ndarray) -> np.ndarray:
        """As `_draw`, where each shot's mid-circuit outcomes are known: `known_bits` has shape (..., shots, labels)."""
        wires = known_labels + group.wires
        _check_listed(
            "The number of wires and mid-circuit outcomes that are sampled in a second basis", wires
        )
        outputs = in_eigenbasis(self.recording, group.gates, wires)
        read = outputs.probabilities(wires)
        joint = qml.math.to_numpy(read(outputs.values))
        joint = joint.reshape(-1, 2 ** len(known_labels), 2 ** len(group.wires))

        known_outcomes = known_bits @ _place_values(len(known_labels))
        rows = known_outcomes.reshape(len(joint), -1)
        outcomes = np.empty_like(rows)
        for sample, row in enumerate(rows):
            for known in np.unique(row):
                matching = np.flatnonzero(row == known)
                outcomes[sample, matching] = draw_outcomes(joint[sample, [known]], len(matching), self.rng)[0]
        return outcomes.reshape(*known_outcomes.shape, 1) // _place_values(len(group.wires)) % 2

    def _results(self, group: _Group, bits: np.ndarray) -> dict[int, list[Any]]:
        partitions = [bits[..., start:stop, :].astype(np.int64) for start, stop in self.shots.bins()]
        wires = group.wires
        return {
            position: [_result(mp, partition, wires) for partition in partitions]
            for position, mp in group.members.items()
        }

    def _expectation_of_sum(self, obs: Operator) -> list[Any]:
        """Pauli strings that agree on each wire's basis share their shots, as on default.mixed."""
        if obs.pauli_rep is None:
            by_operand = [self.measure([ExpectationMP(operand)])[0] for operand in obs.operands]
            return [sum(results) for results in zip(*by_operand)]
        if self._may_skip_bits:  # A tolerance holds for each output, so the sum must be one.
            return [means[..., 0] for means in self._sampled_means([obs])]
        sentence = obs.pauli_rep or {qml.pauli.PauliWord({}): 0.0}
        coefficients = np.real([qml.math.to_numpy(coefficient) for coefficient in sentence.values()])
        by_word = self.measure([ExpectationMP(word.operation()) for word in sentence])
        return [np.stack(np.broadcast_arrays(*means), axis=-1) @ coefficients for means in zip(*by_word)]

    def _shadow(self, mp: MeasurementProcess) -> list[Any]:
        """PennyLane draws a classical shadow itself, from the density matrix."""
        outputs = Outputs(self.recording, self.recording.settings.readout_error)
        read = outputs.density_matrix(mp.wires)
        state = qml.math.to_numpy(read(outputs.values))
        if state.ndim > 2:
            raise NoisegradError("Classical shadows do not broadcast; use qml.transforms.broadcast_expand.")
        state = state.reshape((2,) * 2 * len(mp.wires))
        return [
            mp.process_density_matrix_with_shots(state, mp.wires, shots, self.rng) for shots in self.shots
        ]


def surviving_shots(recording: Recording, shots: Shots, rng: np.random.Generator) -> Shots:
    """The shots that pass every postselection, as on hardware."""
    (probability,) = qml.math.to_numpy(recording.evaluate((OutputRequest(Success),), None))
    counts = draw_successes(probability, list(shots), rng)
    if not counts.all():
        raise NoisegradError(
            f"No shot passed the postselection, whose probability is {max(probability, 0):.3g}. "
            'Take more shots, or give the QNode postselect_mode="fill-shots".'
        )
    return Shots(counts.tolist())


def _is_mean_of_word(mp: MeasurementProcess) -> bool:
    return isinstance(mp, ExpectationMP) and _pauli_word(mp) is not None


def _check_listed(subject: str, wires: Wires) -> None:
    checks.count(subject, len(wires), 0, _MAX_LISTED_WIRES)


def _place_values(num_bits: int) -> np.ndarray:
    """What each bit adds to the number of an outcome. The first bit is the most significant."""
    return 2 ** np.arange(num_bits)[::-1]


def _grouped(measurements: dict[int, MeasurementProcess]) -> list[_Group]:
    """Put each measurement in the first group whose basis it fits."""
    groups: list[_Group] = []
    for position, mp in measurements.items():
        basis = _basis(mp)
        group = next((group for group in groups if group.accepts(basis)), None)
        if group is None:
            group = _Group()
            groups.append(group)
        group.add(position, mp, basis)
    return groups


def _basis(mp: MeasurementProcess) -> dict[Any, Any]:
    """How the measurement needs each wire to be measured. See `_Group.basis`."""
    word = _pauli_word(mp)
    if word is not None:
        return word
    if not mp.diagonalizing_gates():
        return dict.fromkeys(mp.wires, "Z")
    return dict.fromkeys(mp.wires, mp.obs)


def _pauli_word(mp: MeasurementProcess) -> dict[Any, str] | None:
    """The letter on each wire, if the measurement is of a multiple of one Pauli string."""
    if mp.obs is None or not _is_pauli_word(mp.obs) or mp.obs.pauli_rep is None or len(mp.obs.pauli_rep) != 1:
        return None
    (word,) = mp.obs.pauli_rep
    return dict(word)


def _is_pauli_word(obs: Operator) -> bool:
    """With repeated wires or sums, PennyLane's eigenvalues belong to its own change of basis, so those do not count."""
    if isinstance(obs, qml.ops.Prod):
        return not obs.has_overlapping_wires and all(map(_is_pauli_word, obs.operands))
    if isinstance(obs, qml.ops.SProd):
        return _is_pauli_word(obs.base)
    return type(obs) in (qml.X, qml.Y, qml.Z, qml.Identity)


def _result(mp: MeasurementProcess, bits: np.ndarray, wires: Wires) -> Any:
    """The measurement's result from bits of shape (..., shots, wires)."""
    word = _pauli_word(mp) if isinstance(mp, ExpectationMP | VarianceMP) else None
    if not word:
        return mp.process_samples(bits, wires)
    # PennyLane would list all 2^k eigenvalues of the word, which wide ones do not allow.
    (coefficient,) = mp.obs.pauli_rep.values()
    parities = bits[..., wires.indices(list(word))].sum(-1) % 2
    eigenvalues = np.real(coefficient) * (1.0 - 2 * parities)
    return np.mean(eigenvalues, -1) if isinstance(mp, ExpectationMP) else np.var(eigenvalues, -1)
