"""Peak memory of `conv2d` on W2, in a fresh process that also has to compile the kernel."""

import multiprocessing
import os
import resource
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks import timing
from benchmarks.workloads import VALUE_TYPES, WORKLOADS

_STATUS = Path("/proc/self/status")


def main() -> None:
    rows = []
    for value_type in VALUE_TYPES:
        with (
            tempfile.TemporaryDirectory() as empty_cache,
            multiprocessing.get_context("spawn").Pool(1) as fresh,
        ):
            idle, data, peak = fresh.apply(_measure, (value_type, empty_cache))
        sizes = (idle, data, peak, peak - idle - data)
        rows.append(("W2", value_type, *(f"{size / 1e6:.0f}" for size in sizes)))
    header = ("Workload", "Type", "Idle, MB", "Input and output, MB", "Peak, MB", "Extra, MB")
    timing.print_table(header, rows)


def _measure(value_type: str, cache_folder: str) -> tuple[int, int, int]:
    """Bytes held when idle, taken by the operands and the result, and held at the peak."""
    import daphne_py

    os.environ["DAPHPY_CACHE_DIR"] = cache_folder
    daphne_py.Interpreter().run("x = 1;")
    idle = psutil.Process().memory_info().rss
    operands = WORKLOADS["W2"].operands(value_type)
    run, fetch = WORKLOADS["W2"].script(*operands)
    run()
    peak = peak_bytes()
    return idle, sum(array.nbytes for array in (*operands, fetch())), peak


def peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, `ru_maxrss` includes the peak of the process that started this one.
    return int(_STATUS.read_text().partition("VmHWM:")[2].split()[0]) * 1024


if __name__ == "__main__":
    main()
