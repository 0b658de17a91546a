"""Chunks as Dask tasks. A task hands its chunk to a process beside the Dask worker.

Unlike a task's thread, that can be stopped, and it shares no lock or BLAS setting with other tasks.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

from daphne_kernels.distributed.cluster import Cluster, new_name
from daphne_py.runtime.parfor.processes import Process, SharedFile


class DaskWorkers:
    name = "Dask workers"
    least_seconds = 2.0  # each job starts its own processes
    start_seconds = 0.0

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._job: Any = None
        self._idle: list[str] = []  # an address for each free thread
        self._busy: dict[Any, tuple[str, range]] = {}

    def are_running(self) -> bool:
        return True

    def start(self, count: int) -> bool:
        return True

    @contextlib.contextmanager
    def working_on(self, parts: list[Any], count: int) -> Iterator[int]:
        cluster, client, name = self._cluster, self._cluster.client, new_name("parfor")
        with cluster.reachable():
            self._idle = [at for at, threads in client.nthreads().items() for _ in range(threads)]
        self._job = cluster.submit(name, _Parts, tuple(map(bytes, parts)))
        parts.clear()
        try:
            yield len(self._idle)
        finally:
            for future in (*self._busy, self._job):
                future.release()
            self._busy, self._job = {}, None
            with contextlib.suppress(Exception), cluster.reachable():  # it must hide no error
                client.run(_end, name, on_error="ignore")

    def submit(self, chunk: range) -> None:
        address, job = self._idle.pop(), self._job
        future = self._cluster.submit(new_name("passes"), _run, job.key, job, chunk, near=address)
        self._busy[future] = address, chunk

    def next_done(self) -> tuple[range, bytes]:
        future = self._cluster.first_done(list(self._busy))
        address, chunk = self._busy.pop(future)
        self._idle.append(address)
        if future.status == "error":
            raise OSError("a Dask worker failed")
        return chunk, self._cluster.gather([future])[0]

    def close(self) -> None:
        pass


class _Parts:
    def __init__(self, parts: tuple[bytes, ...]) -> None:
        self.parts = parts

    def __sizeof__(self) -> int:
        return sum(map(len, self.parts))


class _Served:
    """One job on one Dask worker."""

    def __init__(self, job: _Parts) -> None:
        self.file = SharedFile(job.parts)
        self.processes: list[Process] = []
        self.idle: list[Process] = []
        self.begun: set[range] = set()


_lock = threading.Lock()
_served: dict[str, _Served] = {}
_ended: deque[str] = deque(maxlen=100)  # a task may start just after its job has ended


def _run(name: str, job: _Parts, chunk: range) -> bytes:
    with _lock:
        if name in _ended:
            return b""
        served = _served.get(name) or _served.setdefault(name, _Served(job))
        # Dask may run a task twice, and a process must not meet its own writes of the first time.
        if chunk in served.begun:
            served.idle.clear()
        served.begun.add(chunk)
        if is_new := not served.idle:
            served.processes.append(Process())
        process = served.processes[-1] if is_new else served.idle.pop()
    if is_new:
        process.load(served.file)
    process.connection.send(chunk)
    report = process.connection.recv_bytes()
    served.idle.append(process)
    return report


def _end(name: str) -> None:
    with _lock:
        _ended.append(name)
        served = _served.pop(name, None)
    for process in served.processes if served else ():
        process.stop()
