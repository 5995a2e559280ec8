"""Where jobs run: in this process, in worker processes or on a Dask cluster. Each gives back futures."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from typing import Any

import cloudpickle

from noisegrad.errors import NoisegradError, TooLargeError
from noisegrad.interop.extras import extra
from noisegrad.study.jobs import Job, Outcome, perform, perform_sent
from noisegrad.study.usercode import blamed

MAX_WORKERS = 512
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Pool:
    """Runs each job in this process, on all cores, as it is submitted.

    Attributes:
        slots: How many jobs may be in flight.
        deaths: The errors that mean that a job's worker died.
    """

    slots = 1
    deaths: tuple[type[BaseException], ...] = ()

    def submit(self, job: Job, tick: Callable[[float], None]) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        future.set_result(perform(job, tick))
        return future

    def close(self) -> None:
        """Stop whatever is still running."""


class _Remote(Pool):
    def submit(self, job: Job, tick: Callable[[float], None]) -> Future[Outcome]:
        with blamed("Sending the study to its workers"):
            message = cloudpickle.dumps(job)
        return self.send(message)

    def send(self, message: bytes) -> Future[Outcome]:
        raise NotImplementedError


class Processes(_Remote):
    """Worker processes. Each has an executor of its own, so a death costs only that worker's job."""

    deaths = (BrokenExecutor,)

    def __init__(self, workers: int) -> None:
        self.slots = workers
        self._latest: dict[Any, Future[Outcome]] = {}

    def send(self, message: bytes) -> Future[Outcome]:
        from joblib.externals.loky import ProcessPoolExecutor

        for executor in [executor for executor, future in self._latest.items() if future.done()]:
            with suppress(BrokenExecutor):
                self._latest[executor] = executor.submit(perform_sent, message)
                return self._latest[executor]
            del self._latest[executor]
        executor = ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(),), env=_ONE_THREAD)
        self._latest[executor] = executor.submit(perform_sent, message)
        return self._latest[executor]

    def close(self) -> None:
        for executor, future in self._latest.items():
            executor.shutdown(kill_workers=not future.done())


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


class Cluster(_Remote):
    """The workers of a Dask scheduler, which may come and go."""

    def __init__(self, address: str, say: Callable[[str], None]) -> None:
        with extra("dask"):
            from distributed import Client, KilledWorker
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise NoisegradError(
                f"No Dask scheduler answers at {address}: {error}. Start one with `dask scheduler`."
            ) from error
        if not self._client.nthreads():
            say("The scheduler has no workers yet. Waiting for them.")
        self.deaths = (KilledWorker,)
        self._executor: Executor = self._client.get_executor(pure=False)

    @property
    def slots(self) -> int:  # type: ignore[override]
        # More jobs than threads keep workers busy, and make an adaptive cluster grow.
        with blamed("Reaching the Dask scheduler"):
            return 2 * max(sum(self._client.nthreads().values()), 2)

    def send(self, message: bytes) -> Future[Outcome]:
        with blamed("Reaching the Dask scheduler"):
            return self._executor.submit(perform_sent, message)

    def close(self) -> None:
        self._client.close()


def check_pool(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise NoisegradError("Give workers or a scheduler, not both: a cluster brings its own workers.")
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise NoisegradError(f"workers is {workers!r}; it must be a whole number, 1 or more.")
    if workers is not None and workers > MAX_WORKERS:
        raise TooLargeError(f"workers is {workers:,}; the limit is {MAX_WORKERS}. Use a Dask scheduler.")


def open_pool(workers: int | None, scheduler: str | None, say: Callable[[str], None]) -> Pool:
    if scheduler is not None:
        return Cluster(scheduler, say)
    return Pool() if workers is None else Processes(workers)
