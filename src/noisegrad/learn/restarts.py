"""Restart the qubits that have settled in a local minimum."""

from __future__ import annotations

from noisegrad.errors import NoisegradError
from noisegrad.learn.optimizers import State
from noisegrad.learn.task import Objective


def restart_stuck_qubits(objective: Objective, state: State, step: int) -> None:
    raise NoisegradError("restart_every is not available yet.")
