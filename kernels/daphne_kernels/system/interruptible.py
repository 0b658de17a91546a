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
    results: list[Any] = []
    failures: list[BaseException] = []
    finished = threading.Event()

    def attempt() -> None:
        try:
            results.append(work())
        except BaseException as failure:
            failures.append(failure)
        finished.set()

    # Not a daemon: the libraries must not be unloaded under it when Python exits.
    context = contextvars.copy_context()
    worker = threading.Thread(target=context.run, args=[attempt], name=_THREAD_NAME)
    worker.start()
    # Interrupting `join` itself would mark the thread as ended in some versions of Python.
    finished.wait()
    worker.join()
    if failures:
        raise failures.pop()
    return results.pop()


def still_running() -> bool:
    """Whether an interrupted call goes on, so that an orderly exit would have to wait for it."""
    return any(thread.name == _THREAD_NAME for thread in threading.enumerate())
