"""Operations on the order of each column's values. NaN comes last."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from daphne_kernels.gradient import Pullbacks, Term, apply, piecewise_constant, rule_of
from daphne_kernels.reference.encode import recode
from daphne_kernels.registry import Array, operation
from daphne_kernels.rounding import ceil_div
from daphne_kernels.system import memory, threads
from daphne_kernels.system.interruptible import interruptible

_BLOCK_CELLS = 1 << 16  # that are transposed at a time, in the cache
_LINE_BYTES = 64  # of the cache: fewer columns than fill one would read the matrix too often


def _steps(cells: Array, *options: object) -> int:
    return 200 * cells.size


def _for_blocks(cells: Array, work: Callable[[slice], None]) -> None:
    """Call `work` for ranges of columns, on all threads if the matrix is large."""
    rows, cols = cells.shape
    narrowest = min(_LINE_BYTES // cells.itemsize, ceil_div(cols, threads.count()))
    width = max(narrowest, _BLOCK_CELLS // rows, 1)
    blocks = [slice(at, at + width) for at in range(0, cols, width)]
    memory.require(rows * min(cols, width * threads.count()) * (cells.itemsize + 1), "sorting")
    threads.for_each(work, blocks, len(blocks))


def _copy_transposed(cells: Array, lines: Array) -> Array:
    """Sorting is much faster along memory."""
    step = max(1, _BLOCK_CELLS // 4 // cells.shape[1])
    for at in range(0, len(cells), step):
        lines[:, at : at + step] = cells[at : at + step].T
    return lines


def _flipped(cells: Array, out: Array | None = None) -> Array:
    """In the opposite order, but for NaN. Unlike negation, complementing never overflows."""
    result: Array = (np.negative if cells.dtype.kind == "f" else np.invert)(cells, out=out)
    return result


@operation
@interruptible(_steps)
def sort_columns(cells: Array, descending: bool) -> Array:
    if not cells.size:
        return cells.copy()
    if cells.dtype.kind == "O":
        codes, texts = recode(cells, True)
        in_order: Array = np.take(texts, sort_columns(codes.reshape(cells.shape), descending))
        return in_order
    result = np.empty(cells.shape[::-1], cells.dtype)

    def work(block: slice) -> None:
        lines = _copy_transposed(cells[:, block], result[block])
        (_flipped(lines, lines) if descending else lines).sort()
        if descending:
            _flipped(lines, lines)

    _for_blocks(cells, work)
    return result.T


def _counts(lines: Array, skips_nan: bool) -> Array:
    """How many values of each line count: none if a NaN spoils it."""
    length = lines.shape[1]
    if lines.dtype.kind != "f" or not np.isnan(lines.min()):
        return np.full((len(lines), 1), length)
    known: Array = length - np.count_nonzero(np.isnan(lines), axis=1, keepdims=True)
    return known if skips_nan else known * (known == length)


def _places(counts: Array, shares: tuple[float, ...]) -> tuple[Array, Array, Array]:
    """For each line and share, the ranks of the two neighbours, and the weight of the upper."""
    last = np.maximum(counts - 1, 0)
    exact = last * np.array(shares, np.float64)
    below = exact.astype(np.int64)
    return below, np.minimum(below + 1, last), exact - below


def _between(low: Array, high: Array, weight: Array) -> Array:
    """NumPy's formulas, except that an infinite or distant neighbour spoils nothing."""
    low, high = low.astype(np.float64), high.astype(np.float64)
    gap = high - low
    near = np.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
    mixed = np.where(np.isfinite(gap) & (weight != 0.5), near, low * (1 - weight) + high * weight)
    return np.where((weight == 0) | (low == high), low, mixed)


@operation
@interruptible(_steps)
def quantiles(cells: Array, shares: tuple[float, ...], skips_nan: bool) -> Array:
    """A row for each share, in f64."""
    result = np.full((len(shares), cells.shape[1]), np.nan)

    def work(block: slice) -> None:
        part = cells[:, block]
        lines = _copy_transposed(part, np.empty(part.shape[::-1], cells.dtype))
        counts = _counts(lines, skips_nan)
        below, above, weight = _places(counts, shares)
        if len(shares) == 1 and counts.min() == len(cells) > 1000:
            # Selecting one rank is quicker than sorting, but selecting several is not.
            lines.partition(rank := above.item(0))
            high = lines[:, rank : rank + 1]
            low = lines[:, : below.item(0) + 1].max(1, keepdims=True)
        else:
            lines.sort()
            low, high = (np.take_along_axis(lines, each, 1) for each in (below, above))
        result[:, block] = np.where(counts > 0, _between(low, high, weight), np.nan).T

    if cells.size and shares:
        _for_blocks(cells, work)
    return result


@operation
@interruptible(_steps)
def distinct(cells: Array) -> tuple[Array, Array]:
    """The sorted values, and how often each occurs."""
    if cells.dtype.kind == "O":  # hashing strings is much faster than sorting them all
        found = Counter(cells.ravel().tolist())
        values = np.array(sorted(found), object)
        counts = np.fromiter(map(found.__getitem__, values), np.int64, len(values))
    else:
        values, counts = np.unique(cells, return_counts=True)
    return values.reshape(-1, 1), counts.reshape(-1, 1)


@operation
def reorder(cells: Array, keys: Array, descending: bool, undo: bool) -> Array:
    """Moves the cells as sorting the columns of `keys` would, or back."""
    order = np.argsort(_flipped(keys) if descending else keys, 0, kind="stable")
    if not undo:
        return np.take_along_axis(cells, order, 0)
    result = np.empty_like(cells)
    np.put_along_axis(result, order, cells, 0)
    return result


@operation
def quantile_weights(cells: Array, share: float, skips_nan: bool) -> Array:
    """What each cell contributes to its column's quantile."""
    weights = np.zeros(cells.shape)
    if cells.size:
        counts, columns = _counts(cells.T, skips_nan), np.arange(cells.shape[1])[:, None]
        below, above, upper = _places(counts, (share,))
        weights[below, columns] += (1 - upper) * (counts > 0)
        weights[above, columns] += upper
    result: Array = reorder(weights, cells, False, True)
    return result


# Gradient rules. `y` is the result, and `d` its gradient.
sort_columns.gradient = lambda y, x, descending: lambda d: apply(reorder, d, x, descending, True)
reorder.gradient = lambda y, x, keys, descending, undo: (
    lambda d: apply(reorder, d, keys, descending, not undo),
    None,
)
quantile_weights.gradient = piecewise_constant


@rule_of(quantiles)
def _(result: Term, cells: Term, shares: tuple[float, ...], skips_nan: bool) -> Pullbacks:
    def pullback(d: Term) -> Term:
        total = d.filled(0, cells.shape)
        for at, share in enumerate(shares):
            total += d.region(slice(at, at + 1)) * apply(quantile_weights, cells, share, skips_nan)
        return total

    return pullback
