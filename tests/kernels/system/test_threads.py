"""The thread pool: limits, errors, several callers, forks and Ctrl-C."""

import contextvars
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.reference.convolution import conv2d
from daphne_kernels.system import threads

PATIENCE = 30  # seconds before a hang counts as a failure
SETUP = """
import os, signal, threading
import numpy as np
from daphne_kernels.system import threads
from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.reference.convolution import conv2d
threads.limit.set(3)
def convolve(size, window):
    geometry = ConvGeometry(1, 8, Axis("height", size, window), Axis("width", size, window))
    images = np.broadcast_to(np.float32(1), (1, size * size))
    return conv2d(images, np.ones((8, window * window), np.float32), None, geometry, hint="direct")
"""


def run_script(body):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", SETUP + body]
    return subprocess.check_output(command, text=True, timeout=PATIENCE).split()


def limited(count, function, *arguments):
    context = contextvars.copy_context()
    context.run(threads.limit.set, count)
    return context.run(function, *arguments)


def test_count_follows_the_limit():
    assert 1 <= threads.count() <= os.cpu_count()
    assert [limited(count, threads.count) for count in (1, 5)] == [1, 5]


@pytest.mark.parametrize("count", [4, 1, 2])
def test_just_so_many_threads_take_part(count):
    everyone, seen = threading.Barrier(count), []

    def step():
        seen.append(threading.get_ident())
        everyone.wait(PATIENCE)

    threads.share(step, count)
    assert len(seen) == len(set(seen)) == count
    assert threading.get_ident() in seen


@pytest.mark.parametrize("failing", ["caller", "helper"])
def test_an_error_stops_every_thread_before_it_is_raised(failing):
    caller, started, running = threading.get_ident(), threading.Event(), []

    def step():
        if (threading.get_ident() == caller) == (failing == "caller"):
            assert started.wait(PATIENCE)
            raise KeyboardInterrupt
        running.append(True)
        started.set()
        time.sleep(0.02)
        return running.pop()

    with pytest.raises(KeyboardInterrupt):
        threads.share(step, 2)
    assert not running


def test_several_callers_at_once():
    geometry = ConvGeometry(16, 16, Axis("height", 40, 3), Axis("width", 40, 3))
    normal = np.random.default_rng(0).standard_normal
    filters = normal((16, geometry.filter_cells))
    batches = [normal((2, geometry.input_cells)) for _ in range(40)]

    def convolve(images):
        return limited(3, conv2d, images, filters, None, geometry).tobytes()

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(convolve, batches)) == [convolve(images) for images in batches]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_threads_of_its_own():
    script = """
convolve(300, 5)
if os.fork() == 0:
    print(convolve(300, 5).min(), convolve(300, 6).min(), threading.active_count(), flush=True)
    os._exit(0)
os.wait()
print(convolve(300, 5).min())
"""
    assert run_script(script) == ["25.0", "36.0", "3", "25.0"]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_ctrl_c_ends_a_kernel_that_would_take_minutes():
    script = """
share = threads.share
def share_then_interrupt(step, count):
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    share(step, count)
signal.signal(signal.SIGALRM, signal.default_int_handler)
threads.share = share_then_interrupt
try:
    convolve(3000, 700)
except KeyboardInterrupt:
    print("interrupted")
threads.share = share
print(convolve(300, 5).min())
"""
    assert run_script(script) == ["interrupted", "25.0"]
