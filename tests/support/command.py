"""Runs the `daphpy` command as a process."""

import subprocess
import sys
import time

import psutil

COMMAND = [sys.executable, "-m", "daphne_py"]

# Each prints "started", and then replaces A by the result of one long kernel. On one thread, the
# convolution outlasts the tests' patience unless it is stopped.
LONG_KERNELS = {
    "product": 'A = fill(1.0, 6000, 6000); print("started", err=true); A = A @ A;',
    "convolution": "A = fill(1.0, 1, 8000000); W = fill(1.0, 8, 8 * 401 * 401); "
    'print("started", err=true); '
    "A, P, Q = conv2d(A, W, 1, 8, 1000, 1000, 401, 401, 1, 1, 200, 200);",
}


def wait_until_busy(pid):
    """Half a second of work takes the process past any preparation, and into its kernel."""
    process = psutil.Process(pid)
    start, deadline = process.cpu_times().user, time.monotonic() + 60
    while process.cpu_times().user < start + 0.5:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def daphpy(*arguments, stdin="", **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        check=False,
        **options,
    )
