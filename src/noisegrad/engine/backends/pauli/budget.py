"""The memory and work of one call.

Nobody knows beforehand how many terms a call will make. So each large array is asked for here, and the call is refused
at the moment when one would not fit.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from noisegrad._util.memory import readable
from noisegrad.engine.api import Call
from noisegrad.engine.backends.pauli.kernels.workspace import Workspace, new_workspace
from noisegrad.engine.runtime.memory import MemoryBudget
from noisegrad.engine.runtime.work import WorkCounter
from noisegrad.errors import TooLargeError

#: Arrays with fewer elements are not counted, since that would take longer than the work on them.
UNCOUNTED_ELEMENTS = 2**11

# Tape is allocated in pages. Larger ones are asked for less often, and leave more unused at their end.
_MAX_PAGE_BYTES = 2**23
_MAX_PAGE_SHARE = 1 / 32

# Touching fresh memory is slow, so a model keeps up to so many bytes of pages, and this share, for its next call.
_MAX_POOL_BYTES = 2**31
_MAX_POOL_SHARE = 1 / 3

# In terms. A workspace starts small and grows. At its largest, a link on the tape can still name each cell.
MIN_WORKSPACE = 2**10
_MAX_WORKSPACE = 2**25

_ADVICE = "A larger threshold keeps fewer terms."


class TapePage(NamedTuple):
    """Memory that a model keeps between calls. It is free once the `lease`, the array that it was lent as, is gone."""

    memory: np.ndarray
    lease: weakref.ref[np.ndarray]


class _Allocation(NamedTuple):
    array: weakref.ref[np.ndarray]
    size: int


@dataclass
class ThreadState:
    """What one thread works with: a workspace, and the unwritten rest of a page of tape."""

    workspace: Workspace
    tape: np.ndarray


class Budget:
    """Hands out the memory of one call, and holds the counter of its work.

    An array counts for as long as it lives. That is looked up through weak references when memory gets short. A
    finaliser could report it at once, but would swallow a Ctrl-C that arrived while it ran.

    Args:
        memory: The model's budget.
        pages: The model's pool of tape pages, which calls share.
        reserved: The bytes to leave for arrays that have a row for each sample.

    Attributes:
        work: Counts the call's work, and runs its threads.
        limit: The bytes that the terms and tapes may take.
    """

    def __init__(self, call: Call, memory: MemoryBudget, pages: list[TapePage], reserved: float) -> None:
        self.work = WorkCounter(call.allowance - call.spent, call.method, _ADVICE)
        self.limit = memory.limit - reserved
        self._method = call.method
        self._memory = memory
        self._pages = pages
        self._allocations: list[_Allocation] = []
        self._allocated = 0  # bytes, with those of any arrays that have died since the last look
        self._held = 0  # bytes that were reported to `hold`
        self._idle_states: list[ThreadState] = []
        self._lock = threading.Lock()

    def has_room(self, size: float = 0, share: float = 1.0) -> bool:
        """Whether so many bytes more would keep the call within this share of its limit."""
        with self._lock:
            room = share * self.limit - self._held - size
            if self._allocated > room:
                self._allocations = [each for each in self._allocations if each.array() is not None]
                self._allocated = sum(each.size for each in self._allocations)
            return self._allocated <= room

    def hold(self, size: int) -> None:
        """Count bytes that did not come from here, until the end of the call."""
        with self._lock:
            self._held += size

    def inherit(self, earlier: Budget) -> None:
        """Count what the forward pass of this call still holds."""
        self._allocations = earlier._allocations.copy()
        self._allocated = earlier._allocated
        self._held = earlier._held

    def empty(self, length: int, dtype: type = np.int64) -> np.ndarray:
        """A flat array that is not initialised."""
        if length < UNCOUNTED_ELEMENTS:
            return np.empty(length, dtype)
        self._make_room(length * np.dtype(dtype).itemsize)
        return self._track(np.empty(length, dtype))

    def tape_page(self, min_words: int) -> np.ndarray:
        """At least so many words of tape."""
        page_words = int(min(_MAX_PAGE_BYTES, _MAX_PAGE_SHARE * self._memory.limit)) // 8
        if min_words > page_words:
            return self.empty(min_words)
        self._make_room(8 * page_words)
        memory = self._take_free_page()
        if memory is None:
            memory = np.empty(page_words, np.int64)
        # The lease must live as long as any slice of it. A slice of a plain view would refer straight to `memory`.
        lease = np.frombuffer(memory.data, np.int64)
        if (len(self._pages) + 1) * memory.nbytes <= min(_MAX_POOL_BYTES, _MAX_POOL_SHARE * self.limit):
            self._pages.append(TapePage(memory, weakref.ref(lease)))
        return self._track(lease)

    def workspace(self, capacity: int, key_words: int, num_losses: int) -> Workspace:
        """A workspace for at least so many terms."""
        if capacity > _MAX_WORKSPACE:
            raise TooLargeError(
                f"{self._method} would mix more than {_MAX_WORKSPACE:,} terms at once. {_ADVICE}"
            )
        power_of_two = 1 << (capacity - 1).bit_length()
        return new_workspace(power_of_two, key_words, num_losses, lambda size: self.empty(size, np.uint8))

    @contextmanager
    def thread_state(self, key_words: int, num_losses: int) -> Iterator[ThreadState]:
        """Borrow a state that no other thread is using."""
        state = None
        with suppress(IndexError):
            state = self._idle_states.pop()
        if state is None or len(state.workspace.losses) != num_losses:
            state = ThreadState(self.workspace(MIN_WORKSPACE, key_words, num_losses), np.empty(0, np.int64))
        yield state
        self._idle_states.append(state)

    def close(self) -> None:
        """Give up the workspaces. Tapes stay with whoever holds them."""
        self._idle_states.clear()

    def _take_free_page(self) -> np.ndarray | None:
        with suppress(IndexError):  # another call may empty the pool meanwhile
            for _ in range(len(self._pages)):
                page = self._pages.pop(0)
                if page.lease() is None:
                    return page.memory
                self._pages.append(page)
        return None

    def _make_room(self, size: int) -> None:
        if not self.has_room(size):
            raise TooLargeError(
                f"{self._method} needs more memory than the budget of {readable(self._memory.limit)}. {_ADVICE} "
                "`memory` sets the budget."
            )
        # What the model keeps idle is given up before this call needs the room that it may take.
        share_beside_pool = 1 - _MAX_POOL_SHARE
        if not self.has_room(size, share_beside_pool):
            self._pages.clear()
        idle_elsewhere = self._memory.idle_bytes(besides=self._pages)
        if idle_elsewhere and not self.has_room(size + idle_elsewhere, share_beside_pool):
            self._memory.release(besides=self._pages)

    def _track(self, array: np.ndarray) -> np.ndarray:
        with self._lock:
            self._allocations.append(_Allocation(weakref.ref(array), array.nbytes))
            self._allocated += array.nbytes
        return array
