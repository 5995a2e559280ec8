"""What the normal draws of one run learn from its earlier ones.

An approximate covariance costs far more than the mean, and a draw needs one each time. Two things spare most of that.
The rung that was found sufficient serves for a while, so the ladders are not climbed again. And in training, whose
calls are all alike, a covariance that has stopped changing serves the next few calls as it is.

Everything is kept in the batch's state, so that a resumed training draws the same numbers.
"""

from __future__ import annotations

import numpy as np

from noisegrad.engine import Method
from noisegrad.measure.convergence import Rung, are_close
from noisegrad.measure.readers import Arguments
from noisegrad.measure.runs import RunBatch

#: Nothing is reused once the weights have moved this far in the root mean square.
_MAX_DISTANCE = 0.3

#: A rung serves so many covariances. Climbing the ladders takes five to ten times as long as one of those.
_USES_OF_A_RUNG = 40

# A covariance within this share of the one before it is reused about twice as often as that one, up to a limit. Any
# other is not reused at all.
_STEADY_CHANGE = 0.05
_MAX_REUSES = 15


class DrawHistory:
    """The history under one `key` of the batch's state, as a call with these arguments sees it."""

    def __init__(self, batch: RunBatch, key: str, arguments: Arguments) -> None:
        self._state = batch.state
        self._key = key
        self._weights = arguments.weights[0].mean(axis=0)
        self._shape = arguments.shape
        # Other rows of data, or a user's own calls, could have quite another variance at much the same weights.
        self._calls_are_alike = batch.purpose == "training" and arguments.inputs is None

    def recent_rung(self, value_method: Method) -> Rung | None:
        """The rung that sufficed beside this kind of method, unless that was too long ago or too far away."""
        rung = self._use(value_method.name)
        return None if rung is None else Rung(*rung.tolist())

    def note_rung(self, value_method: Method, rung: Rung) -> None:
        self._keep(value_method.name, np.array(rung), _USES_OF_A_RUNG)

    def steady_covariance(self) -> np.ndarray | None:
        """The last covariance, if it may serve this call too."""
        return self._use("covariance") if self._last_covariance() is not None else None

    def note_covariance(self, covariance: np.ndarray, scales: np.ndarray) -> None:
        """Keep a covariance that was worked out afresh. `scales` is as for `converge`."""
        if not self._calls_are_alike:
            return
        last = self._last_covariance()
        reuses = 0
        if last is not None and are_close(last, covariance, _STEADY_CHANGE, scales):
            reuses = min(2 * int(self._state[f"{self._key}.reuses"]) + 1, _MAX_REUSES)
        self._state[f"{self._key}.reuses"] = np.array(reuses)
        self._keep("covariance", covariance, reuses)

    def _last_covariance(self) -> np.ndarray | None:
        """That of the last call like this one."""
        last = self._state.get(f"{self._key}.covariance")
        is_alike = self._calls_are_alike and last is not None and last.shape[:3] == self._shape
        return last if is_alike else None

    def _keep(self, name: str, array: np.ndarray, uses: int) -> None:
        key = f"{self._key}.{name}"
        self._state[key] = array
        self._state[f"{key}.uses"] = np.array(uses)
        self._state[f"{key}.weights"] = self._weights

    def _use(self, name: str) -> np.ndarray | None:
        """What was kept under this name, if it has a use left and the weights are still near."""
        key = f"{self._key}.{name}"
        uses = int(self._state.get(f"{key}.uses", 0))
        if not uses:
            return None
        step = self._weights - self._state[f"{key}.weights"]
        if np.linalg.norm(step) > _MAX_DISTANCE * np.sqrt(len(step)):
            return None
        self._state[f"{key}.uses"] = np.array(uses - 1)
        return self._state[key]
