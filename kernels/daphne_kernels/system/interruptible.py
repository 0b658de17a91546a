"""Lets Ctrl-C through during a long call into BLAS or LAPACK, which never look for it."""

import contextvars
import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

LONG_STEPS = 1 << 31  # multiply-adds: enough that starting a thread costs nothing in comparison
_THREAD_NAME = "daphpy-long-call"


def interruptible(
    steps: Callable[..., int],
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Run the kernel on another thread if `steps(*operands)` is large, and wait for it here.

    After Ctrl-C that thread finishes unobserved. Kernels never write their operands, and its
    references to them make any later write a copy, so it can do no harm.
    """

    def decorate(kernel: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @functools.wraps(kernel)
        def run(*operands: Parameters.args, **options: Parameters.kwargs) -> Result:
            if (
                steps(*operands) < LONG_STEPS
                or threading.current_thread() is not threading.main_thread()
            ):
                return kernel(*operands, **options)
            result: Result = _wait_for(lambda: kernel(*operands, **options))
            return result

        return run

    return decorate


def _wait_for(work: Callable[[], Any]) -> Any:
    from concurrent.futures import ThreadPoolExecutor

    # Python waits for its thread at exit, so the libraries are not unloaded under it.
    pool = ThreadPoolExecutor(1, _THREAD_NAME)
    outcome = pool.submit(contextvars.copy_context().run, work)
    pool.shutdown(wait=False)
    # Interrupting a `join` would mark the thread as ended in some versions of Python.
    outcome.exception()
    pool.shutdown()
    return outcome.result()


def still_running() -> bool:
    """Whether an interrupted call goes on, so that an orderly exit would have to wait for it."""
    return any(thread.name.startswith(_THREAD_NAME) for thread in threading.enumerate())
