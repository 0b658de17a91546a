"""Rounding sizes up: to whole pieces, and to cache lines."""

from daphne_kernels.simd.runtime.tasks import LINE_BYTES


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def odd_lines(cells: int, itemsize: int) -> int:
    """Cells in an odd number of lines: things so far apart spread over all the sets of a cache."""
    line = LINE_BYTES // itemsize
    return (ceil_div(cells, line) | 1) * line
