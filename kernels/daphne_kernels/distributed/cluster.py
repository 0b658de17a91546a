"""Hands tasks to a Dask client, waits for them, and puts their failures into a script's terms."""

import asyncio
import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import dask.config
from distributed import Future, KilledWorker

from daphne_kernels.errors import KernelError

_PREFIX = "daphpy-"
_LOOK_AFTER_SECONDS = 1.0
# Operands from the host travel in the graph, since Dask cannot remake scattered data.
_QUIET = {"distributed.admin.large-graph-warning-threshold": "1 PB"}


def new_name(label: str) -> str:
    return f"{_PREFIX}{label}-{uuid.uuid4().hex}"


class Cluster:
    def __init__(self, client: Any, patience: float) -> None:
        self.client = client
        self.patience = patience  # seconds for which no worker may be able to take our tasks

    def computed(self, graph: dict[Any, Any], keys: list[Any]) -> list[Future[Any]]:
        """The finished futures of `keys`. After an error or Ctrl-C, the other tasks are dropped."""
        with self.reachable(), dask.config.set(_QUIET):
            futures: list[Any] = self.client.get(graph, keys, sync=False)
        try:
            self.wait(futures)
        except BaseException:
            for future in futures:  # a traceback would hold them, and a notebook holds that
                future.release()
            raise
        return futures

    def submit(
        self, key: str, task: Callable[..., Any], *arguments: Any, near: str | None = None
    ) -> Any:
        """The future of one task, which runs on the worker at `near` if that is there."""
        place = {"workers": [near], "allow_other_workers": True} if near else {}
        with self.reachable(), dask.config.set(_QUIET):
            return self.client.submit(task, *arguments, key=key, **place)

    def first_done(self, futures: Sequence[Any]) -> Any:
        some_is_done = threading.Event()

        def outcome(timeout: float) -> None:
            if not some_is_done.wait(timeout):
                raise TimeoutError

        with self.reachable():
            while not (done := [future for future in futures if future.done()]):
                some_is_done.clear()
                for future in futures:
                    future.add_done_callback(lambda _: some_is_done.set())
                self._patiently(outcome)
        return done[0]

    def wait(self, futures: Sequence[Any]) -> None:
        """Raises the first failure in their order, which is the one a single machine would meet."""
        for future in futures:
            with self.reachable():
                while future.status not in ("finished", "error"):
                    if future.status == "cancelled":
                        raise CancelledError
                    self._patiently(future.exception)
                failure = future.status == "error" and future.exception()
            if failure:
                raise _explained(failure)

    def gather(self, futures: list[Future[Any]]) -> list[Any]:
        async def fetch() -> Any:
            return await self.client.gather(futures, asynchronous=True)

        self.wait(futures)
        # A worker may still die now, and its results then have to be made again.
        with self.reachable():
            fetching = asyncio.run_coroutine_threadsafe(fetch(), self.client.loop.asyncio_loop)
            try:
                if self._patiently(fetching.exception):
                    self.wait(futures)
                return list(fetching.result())
            finally:
                fetching.cancel()

    def _patiently(self, outcome: Callable[[float], BaseException | None]) -> BaseException | None:
        """`outcome` takes a timeout. It may take any time for as long as the workers can go on."""
        could_run = time.monotonic()
        while True:
            try:
                return outcome(_LOOK_AFTER_SECONDS)
            except TimeoutError:
                if self.client.status != "running":
                    raise
            if not self.client.run_on_scheduler(_is_stalled):
                could_run = time.monotonic()
            elif time.monotonic() - could_run > self.patience:
                message = (
                    f"no Dask worker could take the work for {self.patience:g} s: "
                    "they have stopped, or are out of memory or disk"
                )
                raise KernelError("cluster", message)

    @contextlib.contextmanager
    def reachable(self) -> Iterator[None]:
        """Around calls to the client, which has many ways to say that it is cut off."""
        try:
            if self.client.status != "running":
                raise CancelledError
            yield
        except Exception as error:
            if isinstance(error, CancelledError | OSError) or self.client.status != "running":
                message = "the Dask cluster was closed or restarted, or can no longer be reached"
                raise KernelError("cluster", message) from None
            raise


def _is_stalled(dask_scheduler: Any) -> bool:
    """Dask would wait for ever. `running` leaves out the workers that lack of memory has paused."""
    stranded = (task.group.name.startswith(_PREFIX) for task in dask_scheduler.unrunnable)
    return not dask_scheduler.running or any(stranded)


def _explained(failure: BaseException) -> KernelError:
    if isinstance(failure, KernelError):
        return KernelError(failure.code, str(failure))
    if isinstance(failure, KilledWorker):
        message = "each Dask worker that tried this step died, most likely for lack of memory"
        return KernelError("cluster", message)
    if isinstance(failure, MemoryError):
        return KernelError("too-large", f"a Dask worker is out of memory. {failure}".strip())
    return KernelError("cluster", f"a Dask worker raised {type(failure).__name__}: {failure}")
