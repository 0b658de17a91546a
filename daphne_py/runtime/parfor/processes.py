"""Worker processes on this machine. Each is a fresh Python, joined to us by a pair of sockets."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import IO, Any

_ALIGNMENT = 64
# The path comes first, so that nothing is imported from the current folder.
_START = (
    "import sys; sys.path[:] = sys.argv[3:]; from daphne_py.runtime.chunks import serve; "
    "serve(int(sys.argv[1]), int(sys.argv[2]))"
)


class SharedFile:
    """A job's parts in a file without a name. Workers map it, so they share one copy."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self.file: IO[bytes] = (
            os.fdopen(os.memfd_create("daphpy-parfor"), "wb")
            if hasattr(os, "memfd_create")
            else tempfile.TemporaryFile()  # noqa: SIM115
        )
        self.close = weakref.finalize(self, self.file.close)
        self.extents = []
        for part in parts:
            self.file.write(bytes(-self.file.tell() % _ALIGNMENT))
            self.extents.append((self.file.tell(), self.file.write(part)))
        self.file.flush()


class Process:
    """Its methods raise `OSError` or `EOFError` if it has died."""

    def __init__(self) -> None:
        if not (sys.executable and hasattr(socket, "send_fds")) or hasattr(sys, "frozen"):
            raise OSError("this Python cannot start another")
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)
        folders = [*filter(os.path.isabs, sys.path), Path(__file__).parents[3]]
        with theirs:
            theirs.setblocking(True)
            self._child = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, (theirs.fileno(), os.getpid(), *folders))],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the driver to handle
                env={**os.environ, "OPENBLAS_THREAD_TIMEOUT": "4"},  # idle threads must not spin
            )
        self.connection = Connection(os.dup(self._socket.fileno()))
        self.stop = weakref.finalize(self, _stop, self._child, self._socket, os.getpid())
        self._parent, self._has_greeted = os.getpid(), False

    def is_alive(self) -> bool:
        return self._parent == os.getpid() and self._child.poll() is None

    def has_started(self, timeout: float | None = 0) -> bool:
        if not self._has_greeted and self.connection.poll(timeout):
            self.connection.recv_bytes()
            self._has_greeted = True
        return self._has_greeted

    def load(self, job: SharedFile) -> None:
        self.has_started(timeout=None)
        self.connection.send(job.extents)
        socket.send_fds(self._socket, [b"."], [job.file.fileno()])

    def unload(self) -> None:
        self.connection.send(None)


def _stop(child: "subprocess.Popen[bytes]", ours: socket.socket, parent: int) -> None:
    if os.getpid() == parent:  # and not a fork of it
        child.kill()
        child.wait()
    ours.close()


class LocalWorkers:
    """Those of one interpreter. They stay for its next `parfor`."""

    name = "processes"
    least_seconds = 0.1  # of work ahead, to repay sending a job and building its closures
    start_seconds = 1.5  # the same for starting them

    def __init__(self) -> None:
        self._processes: list[Process] = []
        self._idle: list[Process] = []
        self._busy: dict[Any, tuple[Process, range]] = {}

    def _living(self) -> list[Process]:
        self._processes = [each for each in self._processes if each.is_alive()]
        return self._processes

    def are_running(self) -> bool:
        return bool(self._living())

    def start(self, count: int) -> bool:
        """Whether they can take work at once."""
        for _ in range(count - len(self._living())):
            self._processes.append(Process())
        return all(each.has_started() for each in self._processes)

    @contextlib.contextmanager
    def working_on(self, parts: list[Any], count: int) -> Iterator[int]:
        """Gives the number of chunks that can run at a time. None goes on after the block."""
        job = SharedFile(parts)
        parts.clear()  # they would make the driver's matrices look shared
        chosen = self._processes[:count]
        try:
            for each in chosen:
                each.load(job)
                self._idle.append(each)
            yield len(chosen)
        finally:
            idle, self._idle, self._busy = self._idle, [], {}
            for each in chosen:
                if each not in idle:
                    each.stop()
            for each in idle:
                with contextlib.suppress(OSError):
                    each.unload()
            job.close()

    def submit(self, chunk: range) -> None:
        process = self._idle.pop()
        self._busy[process.connection] = process, chunk
        process.connection.send(chunk)

    def next_done(self) -> tuple[range, bytes]:
        process, chunk = self._busy.pop(wait(list(self._busy))[0])
        report = process.connection.recv_bytes()
        self._idle.append(process)
        return chunk, report

    def close(self) -> None:
        while self._processes:
            self._processes.pop().stop()
