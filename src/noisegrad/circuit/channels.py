"""The channels. Each entry of `CHANNELS` becomes a method of `Circuit`, with PennyLane's conventions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from noisegrad.circuit import checks, gates, paulis
from noisegrad.circuit.kind import Kind, Limit, Role, shared
from noisegrad.circuit.operation import Operation
from noisegrad.circuit.symbols import Scalar, apply
from noisegrad.errors import NoisegradError, unknown

ALIASES = {"cx": "cnot", "ccx": "toffoli", "readout_error": "readout"}

#: What each parameter of a channel stands for, in the docstrings of `Circuit`'s methods.
PARAMETER_MEANINGS = {
    "p": "The probability of an error, from 0 to 1",
    "gamma": "The damping probability, from 0 to 1",
    "excited": "The population of |1⟩ at equilibrium, from 0 to 1",
    "t1": "The relaxation time, in the same unit as `time`",
    "t2": "The dephasing time, in the same unit as `time` and at most 2·t1",
    "time": "How long the qubit relaxes, in any unit",
    "px": "The probability of an X error, from 0 to 1",
    "py": "The probability of a Y error, from 0 to 1",
    "pz": "The probability of a Z error, from 0 to 1",
    "p0": "The probability of a reset to |0⟩, from 0 to 1",
    "p1": "The probability of a reset to |1⟩, from 0 to 1",
    "e0": "The probability of reading 1 when the qubit is 0",
    "e1": "The probability of reading 0 when the qubit is 1",
}
# Far more than any channel on 3 wires needs, yet quick to sum.
_MAX_KRAUS_OPERATORS = 4096
# Keeps a share of the remaining probability finite where none remains, and is itself lost in rounding.
_DIVISION_GUARD = 1e-15


def _channel(
    name: str,
    parameters: tuple[str, ...],
    scales: str,
    values: Callable[..., Sequence[Scalar]],
    *,
    shifts: str = "",
    limits: Callable[..., Sequence[Limit]] | None = None,
    role: Role = "channel",
    data: Any = None,
    summary: str = "",
) -> Kind:
    """A channel that scales each Pauli expectation and may add a constant to it.

    `scales` and `shifts` have a character for each Pauli string but the identity: "0", "1", or "a", "b", …
    for the first, second, … of `values(*parameters)`. Unless `limits` is given, parameters are probabilities.
    """
    keys = sorted(set("1" + scales + shifts) - {"0"})
    basis = np.array([np.diag([float(entry == key) for entry in "1" + scales]) for key in keys])
    for row, entry in enumerate(shifts, 1):
        if entry != "0":
            basis[keys.index(entry), row, 0] = 1.0

    def features(*strengths: Scalar) -> tuple[Scalar, ...]:
        return (1.0, *values(*strengths))

    def probability_limits(*strengths: Scalar) -> list[Limit]:
        return list(map(Limit, parameters, strengths))

    limits = limits or probability_limits
    return Kind(name, role, parameters, basis, features, limits, data=data, summary=summary)


def _exclusive(*names: str) -> Callable[..., Sequence[Limit]]:
    """The limits on the probabilities of events that exclude each other."""

    def limits(*probabilities: Scalar) -> list[Limit]:
        total = sum(probabilities[1:], probabilities[0])
        # The margin admits probabilities that sum to 1 but for rounding.
        return [*map(Limit, names, probabilities), Limit(" + ".join(names), total, high=1 + 1e-14)]

    return limits


def _relaxation(excited: Scalar, t1: Scalar, t2: Scalar, time: Scalar) -> tuple[Scalar, ...]:
    kept = apply("exp", -time / t1)
    return apply("exp", -time / t2), kept, (1 - kept) * (1 - 2 * excited)


def _relaxation_limits(excited: Scalar, t1: Scalar, t2: Scalar, time: Scalar) -> list[Limit]:
    return [
        Limit("excited", excited),
        Limit("t1", t1, 1e-100, math.inf),
        Limit("t2", t2, 1e-100, math.inf),
        Limit("2*t1 - t2 (T2 cannot exceed twice T1)", 2 * t1 - t2, 0.0, math.inf),
        Limit("time", time, 0.0, math.inf),
    ]


_DEFINITIONS = [
    _channel(
        "phase_damping",
        ("gamma",),
        "aa1",
        lambda g: [apply("sqrt", 1 - g)],
        summary="phase damping, which scales ⟨X⟩ and ⟨Y⟩ by √(1 − gamma)",
    ),
    _channel(
        "amplitude_damping",
        ("gamma",),
        "aab",
        lambda g: [apply("sqrt", 1 - g), 1 - g, g],
        shifts="00c",
        summary="amplitude damping, in which |1⟩ decays to |0⟩ with probability gamma",
    ),
    _channel("phase_flip", ("p",), "aa1", lambda p: [1 - 2 * p], summary="a Z error with probability p"),
    _channel("bit_flip", ("p",), "1aa", lambda p: [1 - 2 * p], summary="an X error with probability p"),
    _channel(
        "depolarizing",
        ("p",),
        "aaa",
        lambda p: [1 - 4 / 3 * p],
        summary="depolarizing noise: X, Y or Z, each with probability p/3",
    ),
    _channel(
        "two_qubit_depolarizing",
        ("p",),
        "a" * 15,
        lambda p: [1 - 16 / 15 * p],
        summary="depolarizing noise on two wires: each Pauli string but II with probability p/15",
    ),
    _channel(
        "generalized_amplitude_damping",
        ("gamma", "excited"),
        "aab",
        lambda g, excited: [apply("sqrt", 1 - g), 1 - g, g * (1 - 2 * excited)],
        shifts="00c",
        summary="amplitude damping towards a thermal state",
    ),
    _channel(
        "thermal_relaxation",
        ("excited", "t1", "t2", "time"),
        "aab",
        _relaxation,
        shifts="00c",
        limits=_relaxation_limits,
        summary="the T1 and T2 decay of a qubit that waits for `time`",
    ),
    _channel(
        "pauli_channel",
        ("px", "py", "pz"),
        "abc",
        lambda x, y, z: [1 - 2 * (y + z), 1 - 2 * (x + z), 1 - 2 * (x + y)],
        limits=_exclusive("px", "py", "pz"),
        summary="an X, Y or Z error, with probabilities whose sum is at most 1",
    ),
    _channel("reset", (), "000", lambda: [], shifts="001", summary="a reset of the wire to |0⟩"),
    _channel(
        "reset_error",
        ("p0", "p1"),
        "aaa",
        lambda p0, p1: [1 - p0 - p1, p0 - p1],
        shifts="00b",
        limits=_exclusive("p0", "p1"),
        summary="a random reset to |0⟩ or |1⟩, with probabilities whose sum is at most 1",
    ),
    _channel(
        "readout",
        ("e0", "e1"),
        "aaa",
        lambda e0, e1: [1 - e0 - e1, e1 - e0],
        shifts="bbb",
        role="readout",
        summary="a readout error, which acts when the wire is measured. `readout(e, wire)` sets both rates",
    ),
]


@shared
def _named(name: str) -> Kind:
    return next(kind for kind in _DEFINITIONS if kind.name == name)


CHANNELS: dict[str, Kind] = {kind.name: _named(kind.name) for kind in _DEFINITIONS}


def canonical(name: object) -> str:
    """A gate, channel or placement name as the tables spell it: "Phase-flip" gives "phase_flip"."""
    key = str(name).strip().lower().replace("-", "_").replace(" ", "_")
    return ALIASES.get(key, key)


def arguments(kind: Kind, strength: Any) -> tuple[Scalar, ...]:
    """A strength, or one value for each parameter, as checked parameters. Readout takes one for both."""
    if isinstance(strength, np.ndarray):
        strength = strength.tolist()
    values = strength if isinstance(strength, (tuple, list)) else (strength,)
    if kind.is_readout and len(values) == 1:
        values = (values[0], values[0])
    return kind.checked(values)


def average_infidelity(name: str | Kind, strength: Any = ()) -> float:
    """1 − the channel's fidelity to the identity, averaged over pure states.

    It puts the strengths of different channels on one scale. For readout it is the mean error, for global noise its
    limit on many wires, and for over-rotation that of an X gate.

    Args:
        name: The name of a channel, or of a gate for a coherent error, as in `NoiseModel.add`.
        strength: Its parameter, or a tuple with one number for each. Angles are in radians.

    Returns:
        A number from 0 to 1.

    Examples:
        >>> round(ng.average_infidelity("depolarizing", 0.03), 6)
        0.02
    """
    values: Any
    kind, values = error(name, strength)
    if kind.is_readout:
        return sum(values) / 2
    if kind.is_global:
        return values[0] * (1 - 2.0**-kind.num_wires if kind.num_wires else 1)
    if kind.is_pauli_mixture:
        return sum(values) / (1 + 2.0**-kind.num_wires)
    if kind.name in _ONE_STRING and kind.expand:
        (core,) = [op for op in kind.expand(values, tuple(range(kind.num_wires))) if op.parameters]
        error_probability = average_infidelity(core.kind, values) * (1 + 2.0**-core.kind.num_wires)
        return error_probability / (1 + 2.0**-kind.num_wires)
    if kind is gates.OVER_ROTATION:
        kind = gates.over_rotation(gates.GATES["x"])
    if kind.expand:  # a gate of several parts, which may be too wide for a transfer matrix
        unitary = kind.kraus(*values)[0]
        transfer_trace = abs(np.trace(unitary)) ** 2
    else:
        transfer_trace = np.trace(kind.transfer(*values))
    d = 2**kind.num_wires
    return float((d * d - transfer_trace) / (d * (d + 1)))


@shared
def pauli_error(word: str) -> Kind:
    """The Pauli string `word`, applied with probability p."""
    if len(word) > checks.MAX_CHANNEL_WIRES:
        return _wide_string(pauli_error, word)
    scales = _anticommuting(word)
    return _channel("pauli_error", ("p",), scales, lambda p: [1 - 2 * p] if "a" in scales else [], data=word)


@shared
def pauli_lindblad(word: str) -> Kind:
    """One generator of a sparse Pauli–Lindblad model: ρ → exp(rate·D)ρ, where Dρ = PρP − ρ for the string P.

    It applies P with the probability (1 − exp(−2·rate))/2. Generators commute, so a model is their product in any
    order (van den Berg, Minev, Kandala and Temme, arXiv 2201.09866).
    """
    if len(word) > checks.MAX_CHANNEL_WIRES:
        return _wide_string(pauli_lindblad, word)
    scales = _anticommuting(word)
    return _channel(
        "pauli_lindblad",
        ("rate",),
        scales,
        lambda rate: [apply("exp", -2 * rate)] if "a" in scales else [],
        limits=lambda rate: [Limit("rate", rate, 0.0, math.inf)],
        data=word,
    )


_ONE_STRING = ("pauli_error", "pauli_lindblad")


def _anticommuting(word: str) -> str:
    """For each Pauli string but the identity, "a" if it anticommutes with `word`, and otherwise "1"."""
    strings = list(itertools.product(paulis.LETTERS, repeat=len(word)))[1:]
    # Two strings anticommute if they have different letters, neither of them I, on an odd number of wires.
    clashes = [sum("I" not in (a, b) and a != b for a, b in zip(word, string)) for string in strings]
    return "".join("a" if count % 2 else "1" for count in clashes)


def without_identities(word: str, wires: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """A Pauli string and its wires, without the places where it has an I."""
    return word.replace("I", ""), tuple(wire for wire, letter in zip(wires, word) if letter != "I")


def _wide_string(channel: Callable[[str], Kind], word: str) -> Kind:
    """The channel `channel(word)` as a few gates for each wire, since its matrix would be too large."""

    def expand(strength: tuple[Scalar, ...], wires: tuple[int, ...]) -> list[Operation]:
        letters, active = without_identities(word, wires)
        if len(letters) <= checks.MAX_CHANNEL_WIRES:
            return [Operation(channel(letters or "I"), strength, active or wires[:1])]
        # The gates that turn a rotation about Z into one about the string do the same for an error Z.
        rotation = gates.pauli_rotation(letters).expand(strength, active)  # type: ignore[misc]
        return [op._replace(kind=channel("Z")) if op.parameters else op for op in rotation]

    narrow = channel("Z")
    return Kind(
        narrow.name,
        "channel",
        narrow.parameters,
        limits=narrow.limits,
        expand=expand,
        num_wires=len(word),
        data=word,
    )


@shared
def pauli_mixture(words: tuple[str, ...]) -> Kind:
    """At most one of these Pauli strings, of any length, each with its own probability.

    Errors that exclude each other are no product of one-string channels. So this kind has no matrix and no parts, and
    a backend goes through the strings in turn, with the probabilities of `in_turn`, until one is applied.
    """
    names = tuple(f"p{number}" for number in range(len(words)))

    def limits(*probabilities: Scalar) -> list[Limit]:
        *each, total = _exclusive(*names)(*probabilities)
        return [*each, total._replace(label="the sum of the probabilities")]

    return Kind("pauli_mixture", "channel", names, limits=limits, num_wires=len(words[0]), data=words)


def in_turn(probabilities: Sequence[Scalar]) -> list[Scalar]:
    """For events that exclude each other, the probability of each, given that none before it has happened."""
    remaining: Scalar = 1.0
    conditional = []
    for probability in probabilities:
        conditional.append(probability / (remaining + _DIVISION_GUARD))
        remaining = remaining - probability
    return conditional


@shared
def global_depolarizing(num_wires: int) -> Kind:
    """ρ → (1 − p)·ρ + p·I/d on these wires. With none, it stands in a rule for as many as the circuit has."""
    if 0 < num_wires <= checks.MAX_CHANNEL_WIRES:
        return _channel("global_depolarizing", ("p",), "a" * (4**num_wires - 1), lambda p: [1 - p])
    return Kind(
        "global_depolarizing", "channel", ("p",), limits=lambda p: [Limit("p", p)], num_wires=num_wires
    )


GLOBAL_DEPOLARIZING = global_depolarizing(0)


def kraus(operators: Any, num_wires: int) -> Kind:
    """The channel with these Kraus operators."""
    checks.count("kraus: the number of wires", num_wires, high=checks.MAX_CHANNEL_WIRES)
    stack = checks.array("kraus", operators, (2**num_wires,) * 2, stack=True)
    if len(stack) > _MAX_KRAUS_OPERATORS:
        raise NoisegradError(
            f"kraus: got {len(stack)} operators; {4**num_wires} suffice and {_MAX_KRAUS_OPERATORS} are allowed."
        )
    return _kraus(stack.tobytes(), 2**num_wires)


@shared
def _kraus(raw: bytes, dimension: int) -> Kind:
    operators = np.frombuffer(raw, complex).reshape(-1, dimension, dimension)
    stack = checks.complete(operators, "kraus: the operators do not preserve the trace, since ΣK†K")
    return Kind("kraus", "channel", basis=paulis.transfer(stack)[None], data=stack)


ERRORS = CHANNELS | gates.GATES | {kind.name: kind for kind in (GLOBAL_DEPOLARIZING, gates.OVER_ROTATION)}
BY_WORD = {
    "pauli_error": pauli_error,
    "pauli_lindblad": pauli_lindblad,
    "pauli_rotation": gates.pauli_rotation,
}
_BY_MATRIX = {"kraus": kraus, "unitary": gates.unitary}


def error_kind(name: str | Kind) -> Kind:
    """The noise of this name that takes nothing but numbers: a channel or, for a coherent error, a gate."""
    if isinstance(name, Kind):
        return name
    if (key := canonical(name)) in BY_WORD | _BY_MATRIX:
        example = '0.01, "XZ"' if key in BY_WORD else "matrices"
        raise NoisegradError(f'{key} needs more than a strength. Write NoiseModel().add("{key}", {example}).')
    if key == "dephasing":
        # The nearest spelling is "depolarizing", which is different physics.
        raise NoisegradError(
            "Dephasing is called phase_damping or phase_flip, whose strengths differ in meaning."
        )
    if key not in ERRORS:
        raise unknown("channel", name, [n for n, kind in ERRORS.items() if n not in gates.GATES])
    return ERRORS[key]


def error(name: str | Kind, strength: Any, word: str | None = None) -> tuple[Kind, tuple[Scalar, ...]]:
    """The kind and parameters of any noise, from the arguments of `NoiseModel.add`."""
    key = canonical(name) if isinstance(name, str) else None
    if key in BY_WORD and word is None and isinstance(strength, (tuple, list)) and len(strength) == 2:
        strength, word = strength
    if key in BY_WORD and word is not None:
        letters = checks.word(key, word, len(str(word)))
        if key == "pauli_rotation" and "I" in letters:
            raise NoisegradError(f"A rule's pauli_rotation takes X, Y or Z for each wire; got {word!r}.")
        kind = BY_WORD[key](letters)
    elif word is not None:
        raise NoisegradError(f"{name} takes no Pauli string. For a placement, write after={word!r}.")
    elif key in _BY_MATRIX:
        shape = np.array(strength, object).shape
        dimension = shape[-1] if shape else 2
        num_wires = max(dimension - 1, 1).bit_length()
        return _BY_MATRIX[key](strength, num_wires), ()
    else:
        kind = error_kind(name)
    return kind, arguments(kind, strength)
