"""Work that should take linear time, at two sizes. Linear time gives a ratio of 10."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import daphne_py as dp
from benchmarks.timing import print_table, seconds
from daphne_kernels.system import cache

SET = "def set(x, i) { x[i, 0] = 1.0; return x; }"
UPDATES = "x = seq(1.0, 20 * $n); for (i in 1:$n) x = set(x, i);"
MERGE_SORT = """
def merge(a, low, middle, high) {
    left = a[low:middle, ]; right = a[middle:high, ];
    i = 0; j = 0;
    for (k in low:high - 1) {
        takesLeft = j == nrow(right);
        if (i < nrow(left) && j < nrow(right)) takesLeft = as.scalar(left[i, 0] <= right[j, 0]) > 0;
        if (takesLeft) { a[k, 0] = left[i, 0]; i = i + 1; }
        else { a[k, 0] = right[j, 0]; j = j + 1; }
    }
    return a;
}
def mergeSort(a, low, high) {
    if (high - low < 2) return a;
    middle = (low + high) / 2;
    a = mergeSort(a, low, middle);
    a = mergeSort(a, middle, high);
    return merge(a, low, middle, high);
}
a = rand($n, 1, 0.0, 1.0, 1, 7);
a = mergeSort(a, 0, $n);
if (aggMin(a[1:, ] - a[:-1, ]) < 0) stop("not sorted");
"""
# What is measured, its script, and the smaller `$n`.
SCRIPTS = (
    ("`x = f(x)` at the top level", SET + UPDATES, 5_000),
    ("`x = f(x)` in a function", f"{SET} def all() {{ {UPDATES} }} all();", 5_000),
    ("Recursive merge sort (n log n)", MERGE_SORT, 10_000),
    (
        "A write after a large slice",
        "x = seq(1.0, 20 * $n); for (i in 1:$n) { s = x[i:, ]; v = s[0, 0]; x[i, 0] = v + 1; }",
        5_000,
    ),
    ("`append`", "L = createList([0]); for (i in 1:$n) L = append(L, [i]);", 10_000),
    (
        "`rbind` of matrices",
        "X = fill(0.0, 0, 20); for (i in 1:$n) X = rbind(X, fill(1.0 * i, 1, 20));",
        5_000,
    ),
    (
        "`rbind` of frames",
        'F = {"n": [0], "s": ["a"]}; row = F; for (i in 1:$n) F = rbind(F, row);',
        5_000,
    ),
    (
        "`cbind` of matrices",
        "X = fill(0.0, 20, 0); for (i in 1:$n) X = cbind(X, fill(1.0 * i, 20, 1));",
        5_000,
    ),
    ("`s = s + ...`", 's = ""; for (i in 1:$n) s = s + "this is line " + i + "\\n";', 10_000),
)


def _script(script: str, size: int) -> float:
    return seconds(lambda: dp.run(script, args={"n": size}, stdout=io.StringIO()))


def _sql_in(size: int) -> float:
    values = ", ".join(str(3 * i) for i in range(size))
    view = 'registerView("t", createFrame(seq(1, 1000), "a"));'
    return _script(f'{view} r = sql("SELECT t.a FROM t WHERE t.a IN ({values})");', size)


def _stores(size: int) -> float:
    """As many stores as the cache holds entries, into one that is full already."""
    entry = bytes(4000)

    def store(keys: range) -> None:
        for key in keys:
            cache.cached(str(key), lambda: entry)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, DAPHPY_CACHE_DIR=folder),
        mock.patch.object(cache, "MAX_BYTES", size * 4096),
    ):
        store(range(size))
        return seconds(lambda: store(range(size, 2 * size)))


def _row(what: str, timed: Callable[[int], float], size: int) -> tuple[str, ...]:
    small = min(timed(size) for _ in range(3))
    large = timed(10 * size)
    return what, f"{size:,}", f"{small * 1e3:.0f}", f"{large * 1e3:.0f}", f"{large / small:.1f}"


def _rows() -> Iterator[tuple[str, ...]]:
    for what, script, size in SCRIPTS:
        yield _row(what, partial(_script, script), size)
    yield _row("SQL `IN`", _sql_in, 1_600)
    yield _row("Storing into a full cache", _stores, 1_600)


def main() -> None:
    print_table(("Work", "n", "n, ms", "10 n, ms", "Ratio"), _rows())
