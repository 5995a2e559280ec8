"""Amplify noise by raising each channel to a power, so that the factor 2 is the same as applying it twice.

A whole power repeats the channel, which works for any. A fractional power needs a formula. A Pauli channel multiplies
each Pauli expectation by a number of its own, so its power raises those numbers. Damping and relaxation are decays
over some time, and their power is the same decay over a longer one. A coherent error turns by a larger angle.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from noisegrad.circuit import Expression, Kind, Operation, Strengths, channels, noise, paulis, sources
from noisegrad.errors import NoisegradError

#: Entries of a transfer matrix, and probabilities, that are closer to 0 than this are rounding.
_ROUNDING = 1e-12
_REMEDY = "Take whole factors such as (1, 2, 3), or the amplifier 'folding'."


def amplified_positions(operations: Sequence[Operation]) -> set[int]:
    """Where the channels and coherent errors are. Readout error is not amplified."""
    positions = set()
    for position, op in enumerate(operations):
        kind = op.kind.plain
        placed_by_a_rule = kind.is_gate and op.rule is not None
        is_coherent_error = placed_by_a_rule and (kind.name == "over_rotation" or not sources(op.parameters))
        if kind.is_channel or is_coherent_error:
            positions.add(position)
        # A device reads a variant of measurement off an ancilla. The CNOT that copies the wire there is no error.
        if (
            kind.is_measurement
            and noise.variant_name(op)
            and operations[position - 1].kind.plain.name == "cnot"
        ):
            positions.discard(position - 1)
    return positions


class _Formula(NamedTuple):
    """The parameters that a power changes, and the function of the power and them that gives their new values.

    The function takes numbers, arrays and symbols alike.
    """

    parameters: tuple[str, ...]
    function: Callable[..., Sequence[Any]]


def _raised(eigenvalue: Any, power: float) -> Any:
    if isinstance(eigenvalue, Expression):
        return eigenvalue**power
    if np.any(eigenvalue < -_ROUNDING):
        raise NoisegradError(
            f"A channel is so strong that it turns the sign of an expectation, so it has no power {power:g}. {_REMEDY}"
        )
    return np.maximum(eigenvalue, 0.0) ** power


def _shrinking(slope: float, power: float, strength: Any) -> list[Any]:
    """For a channel that keeps the share 1 − slope·strength."""
    return [(1 - _raised(1 - slope * strength, power)) / slope]


def _proportional(power: float, amount: Any) -> list[Any]:
    return [power * amount]


def _pauli_channel(power: float, px: Any, py: Any, pz: Any) -> list[Any]:
    x, y, z = (_raised(1 - 2 * flips, power) for flips in (py + pz, px + pz, px + py))
    probabilities = [(1 + x - y - z) / 4, (1 - x + y - z) / 4, (1 - x - y + z) / 4]
    # For powers of 1 or more they are never negative, but for rounding.
    return [p if isinstance(p, Expression) else np.maximum(p, 0.0) for p in probabilities]


def _shrinks(parameter: str, slope: float) -> _Formula:
    return _Formula((parameter,), functools.partial(_shrinking, slope))


_FORMULAS = {
    "bit_flip": _shrinks("p", 2),
    "phase_flip": _shrinks("p", 2),
    "pauli_error": _shrinks("p", 2),
    "depolarizing": _shrinks("p", 4 / 3),
    "two_qubit_depolarizing": _shrinks("p", 16 / 15),
    "global_depolarizing": _shrinks("p", 1),
    "phase_damping": _shrinks("gamma", 1),
    "amplitude_damping": _shrinks("gamma", 1),
    "generalized_amplitude_damping": _shrinks("gamma", 1),
    "pauli_channel": _Formula(("px", "py", "pz"), _pauli_channel),
    "pauli_lindblad": _Formula(("rate",), _proportional),
    "thermal_relaxation": _Formula(("time",), _proportional),
}


def _formula(kind: Kind, power: float) -> _Formula:
    if kind.name in _FORMULAS:
        return _FORMULAS[kind.name]
    if kind.is_gate and kind.parameters == ("angle",):
        return _Formula(("angle",), _proportional)
    if kind.name == "over_rotation" and len(kind.data.parameters) <= 1:
        return _Formula(("fraction",), _proportional)
    raise _no_power(kind, power)


def _no_power(kind: Kind, power: float) -> NoisegradError:
    return NoisegradError(f"The noise {kind.name!r} cannot be amplified by the factor {power:g}. {_REMEDY}")


class FractionalPower:
    """A circuit's noise to a fractional power. It has the same strengths as before, with other values.

    Attributes:
        operations: The amplified circuit's.
    """

    def __init__(self, operations: Sequence[Operation], power: float) -> None:
        self.operations = list(operations)
        self._power = power
        column_of = {
            (site.operation, site.parameter): column
            for column, site in enumerate(Strengths(operations).sites)
        }
        columns_by_formula = defaultdict(list)
        for position in sorted(amplified_positions(operations)):
            op = operations[position]
            kind = op.kind.plain
            if kind.name == "kraus":
                raised = op.body._replace(kind=_pauli_kraus_power(kind, power))
                self.operations[position] = raised.given(op.condition)
            elif kind.name != "reset":  # Any power of a reset is a reset.
                formula = _formula(kind, power)
                self.operations[position] = self._raised_operation(op, formula)
                if (position, formula.parameters[0]) in column_of:
                    columns_by_formula[formula].append(
                        [column_of[position, name] for name in formula.parameters]
                    )
        # For each formula, the columns of its parameters, shaped (parameters, channels).
        self._columns = {formula: np.transpose(columns) for formula, columns in columns_by_formula.items()}

    def _raised_operation(self, op: Operation, formula: _Formula) -> Operation:
        parameters = dict(zip(op.kind.parameters, op.parameters))
        amounts = [parameters[name] for name in formula.parameters]
        if len({isinstance(amount, Expression) for amount in amounts}) > 1:
            raise NoisegradError(
                f"{op.kind.plain.name} has both trained and constant strengths, so it cannot be amplified by the "
                f"factor {self._power:g}. {_REMEDY}"
            )
        for name, amount in zip(formula.parameters, formula.function(self._power, *amounts)):
            parameters[name] = amount if isinstance(amount, Expression) else float(amount)
        return op._replace(parameters=tuple(parameters.values()))

    def __call__(self, strengths: np.ndarray) -> np.ndarray:
        """The amplified circuit's strengths from those of the original, both shaped (runs, strengths)."""
        raised = strengths.copy()
        for formula, columns in self._columns.items():
            raised.T[columns] = formula.function(self._power, *strengths.T[columns])
        return raised


@functools.lru_cache(maxsize=1024)
def _pauli_kraus_power(kind: Kind, power: float) -> Kind:
    """The power of a channel that is given by Kraus operators, if it is a Pauli channel."""
    transfer = kind.transfer()
    eigenvalues = np.diag(transfer)
    if abs(transfer - np.diag(eigenvalues)).max() > _ROUNDING:
        raise _no_power(kind, power)
    # The probabilities are the eigenvalues under a transform whose signs say which Pauli strings commute.
    commutes = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])
    signs = functools.reduce(np.kron, [commutes] * kind.num_wires)
    probabilities = signs @ _raised(eigenvalues, power) / len(signs)
    if probabilities.min() < -_ROUNDING:
        raise NoisegradError(
            f"The power {power:g} of a Pauli channel on {kind.num_wires} wires would have negative probabilities. "
            f"{_REMEDY}"
        )
    words = map("".join, itertools.product(paulis.LETTERS, repeat=kind.num_wires))
    operators = [np.sqrt(p) * paulis.matrix(word) for p, word in zip(probabilities, words) if p > 0]
    return channels.kraus(operators, kind.num_wires)
