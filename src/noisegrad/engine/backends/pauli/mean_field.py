"""A product state on its way through the body, which guesses the expectations of dropped strings.

kernels/mean_field.py explains it, and the layout of its arrays.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisegrad.engine.backends.pauli.kernels.mean_field import Pairs, evolve_mean_field
from noisegrad.engine.backends.pauli.kernels.records import Program
from noisegrad.engine.backends.pauli.schedule import Schedule


class MeanField(NamedTuple):
    """The Bloch vectors from the start of the body to its end.

    Attributes:
        history: Those of each block's wires just before it.
        final: Those of all wires at the end.
        forgotten: The largest sum of squared correlations that it had to forget at once.
        probability: That of the pure states that it took, or 1 if it took none.
    """

    history: np.ndarray
    final: np.ndarray
    forgotten: float
    probability: float

    @classmethod
    def evolved(
        cls, schedule: Schedule, program: Program, initial: np.ndarray, purifies: bool = False
    ) -> MeanField:
        """The one from these Bloch vectors. If it `purifies`, each wire keeps to its likeliest pure state."""
        program = program._replace(bloch_history=np.empty(schedule.history_size), bloch=initial.copy())
        pairs = Pairs.unpaired(len(initial) // 4)
        probability = evolve_mean_field(schedule.steps, program, pairs, purifies)
        return cls(program.bloch_history, program.bloch, pairs.forgotten[0], probability)
