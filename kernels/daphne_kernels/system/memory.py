"""Refuses an allocation that cannot fit, before the system kills the process for it."""

import os
from pathlib import Path

from daphne_kernels.errors import KernelError

# Asking the system costs more than it is worth for anything smaller.
UNCHECKED_BYTES = 1 << 27
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    try:
        import psutil
    except ImportError:  # the GPU check runs from a checkout, without compiled dependencies
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    available = psutil.virtual_memory().available
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            available = min(available, int(limit) - psutil.Process().memory_info().rss)
    return max(available, 0)


def require(size: int, what: str) -> None:
    """Raise unless `size` more bytes are there for `what`, such as "a 10x10 matrix"."""
    if size > UNCHECKED_BYTES and size > (available := available_bytes()):
        raise KernelError(
            "too-large",
            f"{what} needs {in_units(size)} of memory, but {in_units(available)} is available",
        )


def in_units(size: int) -> str:
    gibibytes = size / 2**30
    return f"{gibibytes:.3g} GiB" if gibibytes < 100 else f"{gibibytes:,.0f} GiB"
