"""Qiskit's SamplerV2 on our engine.

The outcomes of a few bits are listed with their probabilities, and shots are drawn from that list. Many bits are drawn
by `Model.sample`. A circuit that was transpiled for a large device measures mostly idle qubits; those are independent
of the rest, so they are drawn apart and do not count towards the width.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from noisegrad.circuit import Circuit, Probabilities, Z, checks
from noisegrad.engine import Model, draw_outcomes, draw_successes
from noisegrad.errors import NoisegradError
from noisegrad.interop.extras import extra
from noisegrad.interop.qiskit.clbits import (
    MAX_LISTED_BITS,
    ClbitModel,
    clbit_sources,
    idle_wires,
    logical_register,
    network_register,
    packed,
    register_numbers,
    registers_of,
)
from noisegrad.interop.qiskit.errors import explained
from noisegrad.interop.qiskit.primitive import FinishedJob, Primitive, converted, input_rows

with extra("qiskit"):
    from qiskit import QuantumCircuit
    from qiskit.primitives import BaseSamplerV2, BitArray, DataBin, SamplerPubResult
    from qiskit.primitives.containers.sampler_pub import SamplerPub

#: Each takes a byte until it is packed, so this is 2 GiB.
_MAX_SAMPLED_BITS = 2**31
#: An idle qubit that reads 1 less often than this does so by rounding alone.
_NEVER = 1e-14


class _Shots(NamedTuple):
    """The shots for each set of parameter values.

    Attributes:
        clbits: The clbit of each column of `outcomes`.
        outcomes: Rows of bits, shaped (outcomes, clbits).
        drawn: The row of `outcomes` for each shot, shaped (sets of values, shots).
    """

    clbits: list[int]
    outcomes: np.ndarray
    drawn: np.ndarray

    @classmethod
    def of_bits(cls, clbits: list[int], bits: np.ndarray) -> _Shots:
        """From the bits of each shot, shaped (sets of values, shots, clbits)."""
        num_sets, shots, _ = bits.shape
        drawn = np.arange(num_sets * shots).reshape(num_sets, shots)
        return cls(clbits, bits.reshape(drawn.size, len(clbits)), drawn)


class Sampler(Primitive, BaseSamplerV2):
    """Samples of a circuit's registers under noise, with readout error, mid-circuit measurement and feedback.

    Under an approximate method, a result's `metadata["error"]` is the largest error of an outcome's probability.
    Where there are too many outcomes to list, it is the `tolerance`, which their samples meet as in `Model.sample`.

    Args:
        noise: A `NoiseModel` or its text, an Aer `NoiseModel`, or whatever `NoiseModel.from_backend` takes.
        default_shots: The shots where neither `run` nor the pub gives them.
        shot_noise: If False, `SamplerQNN` and `VQC` get exact probabilities. The registers still hold samples.
        seed: The seed of the samples.
        **options: `method`, `tolerance`, `memory` and `threads`, as for `Model`.

    Examples:
        >>> from qiskit import QuantumCircuit
        >>> from noisegrad.qiskit import Sampler
        >>> circuit = QuantumCircuit(2)
        >>> _ = circuit.x(0)
        >>> circuit.measure_all()
        >>> Sampler(seed=0).run([circuit], shots=100).result()[0].data.meas.get_counts()
        {'01': 100}
    """

    def __init__(
        self,
        noise: Any = None,
        *,
        default_shots: int = 1024,
        shot_noise: bool = True,
        seed: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(noise, seed, options)
        self.default_shots = checks.count("default_shots", default_shots, 1, _MAX_SAMPLED_BITS)
        self._shot_noise = shot_noise
        self._tolerance = options.get("tolerance")

    @explained("Cannot run the pubs")
    def run(self, pubs: Iterable[Any], *, shots: int | None = None) -> FinishedJob:
        """Sample circuits.

        Args:
            pubs: Each is a circuit, (circuit, parameter values) or (circuit, parameter values, shots).
            shots: The shots for the pubs that give none.

        Returns:
            A finished job. For each pub, its `result()` holds a `BitArray` under each register's name in `data`.
        """
        if shots is None:
            shots = self.default_shots
        return FinishedJob([self._sample(SamplerPub.coerce(pub, shots)) for pub in pubs])

    def _clbit_model(self, circuit: QuantumCircuit, clbits: Sequence[int]) -> ClbitModel:
        """The distribution of these clbits. It is planned once, while the circuit stays the same."""
        # A network reads these together, so they stay in the model even where their qubits are idle.
        logical = set() if circuit.layout is None else set(logical_register(circuit))

        def build() -> ClbitModel:
            ours, sources = clbit_sources(converted(circuit), set(clbits))
            if not sources:
                raise NoisegradError(
                    "The circuit measures nothing into a register. Add circuit.measure_all()."
                )
            idle = {}
            if len(sources) > MAX_LISTED_BITS:
                # The model needs at least one bit.
                kept = (logical & sources.keys()) or {min(sources)}
                candidates = {clbit: wire for clbit, wire in sources.items() if clbit not in kept}
                idle = self._idle_probabilities(ours, candidates)
            active = [clbit for clbit in sources if clbit not in idle]
            wires = [sources[clbit] for clbit in active]
            # A model that only draws samples still needs some output.
            outputs = Probabilities(wires) if len(wires) <= MAX_LISTED_BITS else Z(0)
            return ClbitModel(self._new_model(ours, outputs), active, wires, idle)

        return self._cached(circuit, (list(clbits), logical), build)

    def _idle_probabilities(self, circuit: Circuit, sources: dict[int, int]) -> dict[int, float]:
        """For each of these clbits that is read from an idle wire, the probability of 1."""
        noisy = circuit if self._noise is None else self._noise.apply(circuit)
        wires = idle_wires(circuit, noisy)
        clbits = [clbit for clbit, wire in sources.items() if wire in wires]
        if not clbits:
            return {}
        idle_noise = [op for op in noisy.operations if wires.issuperset(op.wires)]
        model = Model(Circuit(circuit.num_wires).replace(idle_noise), [Z(sources[clbit]) for clbit in clbits])
        return dict(zip(clbits, ((1 - model()) / 2).tolist()))

    def _sample(self, pub: SamplerPub) -> SamplerPubResult:
        rows = input_rows(pub)
        num_sets = pub.parameter_values.size
        registers = registers_of(pub.circuit)
        clbits = sorted({clbit for register in registers.values() for clbit in register})
        num_bits = num_sets * pub.shots * max(len(clbits), 8)
        checks.count("The number of sampled bits", num_bits, 0, _MAX_SAMPLED_BITS)
        source = self._clbit_model(pub.circuit, clbits)
        self._check_width(source, pub.circuit)

        metadata = {"shots": pub.shots, "circuit_metadata": pub.circuit.metadata}
        if source.listed:
            outcomes = source.outcomes()
            estimate = source.model.estimate(None, rows)
            probabilities = np.broadcast_to(estimate.value, (num_sets, len(outcomes)))
            metadata["error"] = float(np.max(estimate.error))
            metadata |= {"method": str(estimate.method), "evidence": estimate.evidence}
            shots = _Shots(source.clbits, outcomes, draw_outcomes(probabilities, pub.shots, self._random()))
        else:
            shots = self._draw_wide(source, rows, num_sets, pub.shots)
            if self._tolerance:
                metadata["error"] = self._tolerance
        if source.idle:
            shots = self._with_idle_bits(shots, source.idle)

        network_clbits = network_register(pub.circuit)

        def counts(index: int) -> dict[int, float]:
            if self._shot_noise:
                seen, frequencies = np.unique(shots.drawn[index], return_counts=True)
                numbers = register_numbers(shots.outcomes[seen], shots.clbits, network_clbits)
            else:
                frequencies = pub.shots * np.maximum(probabilities[index], 0)
                numbers = register_numbers(outcomes, source.clbits, network_clbits)
            totals: dict[int, float] = defaultdict(int)
            for number, frequency in zip(numbers, frequencies.tolist()):
                totals[number] += frequency
            return dict(totals)

        drawn = shots.drawn.reshape(*pub.shape, pub.shots)
        fields = {
            name: BitArray(packed(shots.outcomes, shots.clbits, register)[drawn], len(register))
            for name, register in registers.items()
        }
        return SamplerPubResult(_Registers(counts, shape=pub.shape, **fields), metadata)

    def _check_width(self, source: ClbitModel, circuit: QuantumCircuit) -> None:
        """Exact counts, and the error of a `method`, both need the list of outcomes. A tolerance limits its own."""
        if self._shot_noise and (source.model.method.exact or self._tolerance):
            return
        width = len(source.wires)
        idle_bits_vary = any(probability > _NEVER for probability in source.idle.values())
        if not self._shot_noise and circuit.layout is None and idle_bits_vary:
            # Without a layout a network reads every bit, and so sees the noise on idle qubits.
            width = source.width
        if width > MAX_LISTED_BITS:
            raise NoisegradError(
                f"With shot_noise=False or a method, at most {MAX_LISTED_BITS} bits can be measured, not {width}. "
                "Measure fewer, or leave those options out. A `tolerance` may take the place of the method."
            )

    def _draw_wide(self, source: ClbitModel, rows: np.ndarray | None, num_sets: int, shots: int) -> _Shots:
        # Without parameters the sets of values are all alike, and one call draws for all of them.
        draws = num_sets * shots if rows is None else shots
        bits = source.model.sample(None, rows, shots=draws, wires=source.wires, seed=self._random())
        return _Shots.of_bits(source.clbits, bits.reshape(num_sets, shots, -1))

    def _with_idle_bits(self, shots: _Shots, idle: dict[int, float]) -> _Shots:
        bits = np.empty((*shots.drawn.shape, len(shots.clbits) + len(idle)), np.uint8)
        bits[..., : len(shots.clbits)] = shots.outcomes[shots.drawn]
        one_trial_each = np.ones_like(shots.drawn)
        for column, probability in enumerate(idle.values(), len(shots.clbits)):
            bits[..., column] = draw_successes(probability, one_trial_each, self._random())
        return _Shots.of_bits([*shots.clbits, *idle], bits)


class _Registers(DataBin):
    """`SamplerQNN` prefers `get_counts` here. Without it, it pools all samples unless a register is named meas."""

    def __init__(self, counts: Callable[[int], dict[int, float]], /, **data: Any) -> None:
        super().__init__(**data)
        object.__setattr__(self, "get_counts", counts)

    def __reduce__(self) -> tuple:
        """It is pickled as a plain `DataBin`, since `get_counts` is a closure."""
        return _data_bin, (self.shape, dict(self.items()))


def _data_bin(shape: tuple[int, ...], fields: dict[str, BitArray]) -> DataBin:
    return DataBin(shape=shape, **fields)
