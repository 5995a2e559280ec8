"""Count the work of an inner call towards the call that it serves."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from noisegrad.engine.api import Call


@contextmanager
def charged_to(call: Call, inner: Call) -> Iterator[None]:
    """Add what `inner` spends in this block to `call`. That holds too if it is broken off, as a race needs to know."""
    try:
        yield
    finally:
        call.spent += inner.spent
