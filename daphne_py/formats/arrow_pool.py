"""Makes Arrow use as many threads as the interpreter may."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from daphne_kernels.system import threads


@contextlib.contextmanager
def arrow_threads() -> Iterator[bool]:
    """Size Arrow's pool, which belongs to the process, for a while. Tells whether to use it."""
    before, count = pa.cpu_count(), threads.count()
    if count in (1, before):
        yield count > 1
        return
    pa.set_cpu_count(count)
    try:
        yield True
    finally:
        pa.set_cpu_count(before)
