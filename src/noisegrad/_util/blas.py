"""Keep the linear algebra of NumPy and SciPy to one thread for a while.

On small matrices more threads gain nothing. They also wait for each other by spinning, so on a busy machine a
factorisation of 128 rows can take 300 times as long as on one thread.
"""

from __future__ import annotations

import importlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    """It sees only the libraries that are loaded when it is made, and SciPy has a BLAS of its own."""
    importlib.import_module("scipy.linalg")
    return ThreadpoolController()


class _BlasThreads:
    """The setting is one for the whole process, so the first caller to come sets it and the last to leave resets it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limit = ExitStack()

    @contextmanager
    def only_one(self) -> Iterator[None]:
        """Hold BLAS to one thread. More would slow small matrices down, and change the rounding."""
        with self._lock:
            if not self._callers:
                self._limit.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                if not self._callers:
                    self._limit.close()


one_blas_thread = _BlasThreads().only_one
