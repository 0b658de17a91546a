"""Compiles several kernels at once.

llvmlite lets one thread at a time into LLVM, so the others are processes. This thread writes the
IR while they compile, and then compiles with them. Whatever they fail at is compiled here.
"""

import contextlib
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

import llvmlite

from daphne_kernels.simd.runtime import compiler, translation
from daphne_kernels.simd.units import VectorUnit
from daphne_kernels.system import threads

LINES_PER_WORKER = 2500  # of IR that waits; it takes about twice as long as a worker's start
_MOST_WORKERS = 3  # more would wait for the IR


class _Job:
    def __init__(self, source: str, unit: VectorUnit) -> None:
        self.source, self.unit, self.lines = source, unit, source.count("\n")
        self.code: bytes | None = None
        self.is_taken = False
        self.ended = threading.Event()  # with or without code

    def compile_here(self) -> bytes:
        self.code = self.code or compiler.object_code(self.source, self.unit)
        return self.code


class _Worker:
    """A process, and the thread that hands it jobs until it meets a None."""

    def __init__(self, jobs: "queue.SimpleQueue[_Job | None]") -> None:
        # Isolated, it imports nothing from the working directory or the environment's paths.
        command = sys.executable, "-I", "-S", "-B", translation.__file__
        self.process = subprocess.Popen(
            [*command, Path(llvmlite.__file__).parents[1]],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.thread = threading.Thread(target=self._feed, args=(jobs,), daemon=True)
        self.thread.start()

    def _feed(self, jobs: "queue.SimpleQueue[_Job | None]") -> None:
        requests, answers = self.process.stdin, self.process.stdout
        assert requests
        assert answers
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError), requests, answers:
            pickle.load(answers)  # it takes no job before it is ready, so none waits for its start
            while job := jobs.get():
                try:
                    job.is_taken = True
                    pickle.dump((job.source, compiler.target_of(job.unit)), requests)
                    requests.flush()
                    job.code = pickle.load(answers)
                finally:
                    job.ended.set()


def object_codes(sources: Iterable[tuple[str, VectorUnit]]) -> list[bytes]:
    """`compiler.object_code` of each. No worker outlives the call."""
    # In a program that embeds Python, `sys.executable` may be that program.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    most = min(threads.count() - 1, _MOST_WORKERS) if is_python else 0
    waiting: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
    jobs: list[_Job] = []
    workers: list[_Worker] = []
    try:
        for source, unit in sources:
            jobs.append(_Job(source, unit))
            waiting.put(jobs[-1])
            backlog = sum(job.lines for job in jobs if not job.is_taken)
            if len(workers) < most and backlog >= LINES_PER_WORKER * (len(workers) + 1):
                with contextlib.suppress(OSError):
                    workers.append(_Worker(waiting))
        with contextlib.suppress(queue.Empty):
            while job := waiting.get_nowait():
                job.compile_here()
                job.ended.set()
        for job in jobs:
            job.ended.wait()
        return [job.compile_here() for job in jobs]
    finally:
        for worker in workers:
            worker.process.kill()
            waiting.put(None)
        for worker in workers:
            worker.process.wait()
            worker.thread.join()
