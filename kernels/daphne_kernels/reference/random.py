"""Random matrices. `rand` gives the values that DAPHNE draws from libstdc++'s distributions."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.registry import Array, Traits, operation, operation_with

_CHUNK = 1 << 15  # draws at a time: bounds the temporaries, and keeps them in cache
_WORD = 1 << 32
_MOST_IDLE = 16
# Past this, visiting every cell to pick a few of them is out of proportion.
_OWN_STREAM_CELLS, _OWN_STREAM_SPARSITY = 10**8, 0.01


class _Stream:
    """MT19937's 32-bit words as numbers. A draw may give fewer than asked, never more."""

    _idle: ClassVar[list[Any]] = []  # making a generator takes 20 times as long as seeding one

    def __init__(self, seed: int) -> None:
        self._seed = seed % _WORD

    @cached_property
    def state(self) -> "np.random.RandomState":
        try:
            state: np.random.RandomState = self._idle.pop()
        except IndexError:
            return np.random.RandomState(self._seed)
        state.seed(self._seed)
        return state

    def __del__(self) -> None:
        if "state" in vars(self) and len(self._idle) < _MOST_IDLE:
            self._idle.append(self.state)

    def words(self, count: int) -> Array:
        return self.state.randint(0, _WORD, count, np.uint32)

    def floats(self, count: int, low: Array, high: Array) -> Array:
        dtype = low.dtype
        if dtype == np.float32:
            unit = self.words(count).astype(dtype) / _WORD
        else:
            pairs = self.words(2 * count)
            unit = (pairs[1::2] * float(_WORD) + pairs[::2]) / float(_WORD) ** 2
        np.minimum(unit, np.nextafter(dtype.type(1), dtype.type(0)), out=unit)
        overflows = np.isinf(high - low)
        result: Array = unit * high + (1 - unit) * low if overflows else unit * (high - low) + low
        return result

    def integers(self, count: int, choices: int) -> Array:
        """Uniform on [0, choices), as uint64."""
        words = self.words(count).astype(np.uint64)
        if choices <= _WORD:
            values, accepted = _scale(words, choices)
            return values if accepted.all() else values[accepted]
        # A wide value is a high half, drawn as above, then one raw word. A rejected word is
        # followed by a high half whichever role it had, so the roles alternate from there.
        highs, accepted = _scale(words, (choices - 1) // _WORD + 1)
        positions = np.arange(count)
        since_rejection = positions - np.maximum.accumulate(np.where(accepted, -1, positions))
        at = np.flatnonzero(since_rejection % 2)
        if at.size and at[-1] == count - 1:
            words = np.append(words, self.words(1))
        wide: Array = highs[at] << 32 | words[at + 1]
        return wide[wide <= choices - 1]

    def between(self, count: int, low: Array, high: Array) -> Array:
        if low.dtype.kind == "f":
            return self.floats(count, low, high)
        offsets = self.integers(count, int(high) - int(low) + 1)
        return (offsets + np.uint64(int(low) % 2**64)).astype(low.dtype)


def _scale(words: Array, choices: int) -> tuple[Array, Array]:
    """Lemire's method: each word's value on [0, choices), and whether it is unbiased."""
    products = words * np.uint64(choices)
    return products >> 32, products & (_WORD - 1) >= _WORD % choices


def _fill(count: int, dtype: np.dtype[Any], draw: Callable[[int], Array]) -> Array:
    result = np.empty(count, dtype)
    done = 0
    while done < count:
        values = draw(min(count - done, _CHUNK))
        result[done : done + len(values)] = values
        done += len(values)
    return result


def _distinct(count: int, dtype: np.dtype[Any], draw: Callable[[int], Array]) -> Array:
    """The first `count` different values, in the order drawn."""
    values = np.empty(0, dtype)
    for _ in range(100):
        values = np.append(values, _fill(count, dtype, draw))
        values = values[np.sort(np.unique(values, return_index=True)[1])]
        if len(values) >= count:
            return values[:count]
    raise KernelError("bad-argument", f"the range is too narrow for {count} different values")


def _picked_cells(
    stream: _Stream, cells: int, wanted: int, start: int, stop: int
) -> Iterator[Array]:
    """Knuth's selection sampling: cell i is picked if its draw is below the number still wanted."""
    while wanted and start < stop:
        draws = stream.integers(min(stop - start, _CHUNK // 8), cells).astype(np.int64)
        draws %= cells - start - np.arange(len(draws))
        # Most draws are so low or so high that the picks before them make no difference.
        picked = draws < wanted - len(draws)
        unsure = np.flatnonzero(~picked & (draws < wanted))
        needs = draws[unsure] + np.cumsum(picked)[unsure]
        left = wanted
        for position, need in zip(unsure.tolist(), needs.tolist(), strict=True):
            if need < left:
                picked[position] = True
                left -= 1
        positions = start + np.flatnonzero(picked)
        yield positions
        wanted -= len(positions)
        start += len(draws)


def _drawn_cells(stream: _Stream, cells: int, wanted: int) -> Array:
    """The first `wanted` different cells that are drawn, sorted."""
    chosen = np.empty(0, np.int64)
    while missing := wanted - len(chosen):
        drawn = _fill(missing, chosen.dtype, lambda count: stream.integers(count, cells))
        drawn.sort()
        if len(chosen):
            drawn = np.insert(chosen, chosen.searchsorted(drawn), drawn)
        chosen = drawn[np.append(True, drawn[1:] != drawn[:-1])]
    return chosen


def has_own_stream(cells: int, sparsity: float) -> bool:
    return cells > _OWN_STREAM_CELLS and sparsity < _OWN_STREAM_SPARSITY


def scattered(
    rows: int, cols: int, low: Array, high: Array, sparsity: float, seed: int
) -> Iterator[tuple[Array, Array]]:
    """The non-zeros of `uniform` below a sparsity of 0.5, in parts: rising positions and values."""
    cells, wanted = rows * cols, _round(sparsity * cols * rows)
    values, choices = _Stream(seed), _Stream(3 * seed)
    picks = _picked_cells(choices, cells, wanted, 0, cells)
    if has_own_stream(cells, sparsity):
        picks = iter([_drawn_cells(choices, cells, wanted)])
    for at in picks:
        yield at, _non_zeros(values, len(at), low, high)


def _non_zeros(stream: _Stream, count: int, low: Array, high: Array) -> Array:
    def draw(count: int) -> Array:
        drawn = stream.between(count, low, high)
        return drawn if drawn.all() else drawn[drawn != 0]

    return _fill(count, low.dtype, draw)


class UniformCells:
    """The cells of `uniform` in DAPHNE's stream, some at a time. A copy goes on where it was."""

    def __init__(
        self, rows: int, cols: int, low: Array, high: Array, sparsity: float, seed: int
    ) -> None:
        self._cells, self._range, self._done = rows * cols, (low, high), 0
        self._values, self._choices = _Stream(seed), _Stream(3 * seed)
        self._picks_zeros = sparsity >= 0.5
        self._wanted = _round((1 - sparsity if self._picks_zeros else sparsity) * cols * rows)

    def take(self, count: int) -> Array:
        start, self._done = self._done, self._done + count
        if self._picks_zeros:
            result = _non_zeros(self._values, count, *self._range)
        else:
            result = np.zeros(count, self._range[0].dtype)
        for at in _picked_cells(self._choices, self._cells, self._wanted, start, self._done):
            picked = 0 if self._picks_zeros else _non_zeros(self._values, len(at), *self._range)
            result[at - start] = picked
            self._wanted -= len(at)
        return result


def _most_nonzeros(rows: int, cols: int, low: Array, high: Array, sparsity: float, _: int) -> int:
    # From a half on, the stream picks the zeros and not the others.
    return rows * cols if sparsity >= 0.5 else math.ceil(sparsity * rows * cols)


@operation_with(Traits(nonzeros=_most_nonzeros))
def uniform(rows: int, cols: int, low: Array, high: Array, sparsity: float, seed: int) -> Array:
    """`low` and `high` have no dimensions and the result's type. Zeros are drawn again."""
    cells = rows * cols
    if not has_own_stream(cells, sparsity):
        return UniformCells(rows, cols, low, high, sparsity, seed).take(cells).reshape(rows, cols)
    result = np.zeros(cells, low.dtype)
    for at, values in scattered(rows, cols, low, high, sparsity, seed):
        result[at] = values
    return result.reshape(rows, cols)


def _round(count: float) -> int:
    return math.floor(count + 0.5)


class NormalCells:
    """As `UniformCells`, for `normal`."""

    def __init__(self, mean: Array, deviation: Array, seed: int) -> None:
        self._stream, self._moments = _Stream(seed), (mean, deviation)

    def take(self, count: int) -> Array:
        (mean, deviation), state = self._moments, self._stream.state
        return _fill(
            count, mean.dtype, lambda some: state.normal(float(mean), float(deviation), some)
        )


@operation
def normal(rows: int, cols: int, mean: Array, deviation: Array, seed: int) -> Array:
    return NormalCells(mean, deviation, seed).take(rows * cols).reshape(rows, cols)


@operation
def sample(stop: Array, count: int, with_replacement: bool, seed: int) -> Array:
    """A column of values from [0, stop), in the type of `stop`."""
    stream, dtype = _Stream(seed), stop.dtype
    zero = np.zeros_like(stop)
    last = np.nextafter(stop, zero) if dtype.kind == "f" else stop - 1

    def draw(count: int) -> Array:
        return stream.between(count, zero, last)

    if with_replacement:
        result = _fill(count, dtype, draw)
    elif dtype.kind != "f" and int(stop) <= 4 * count:
        result = stream.state.permutation(int(stop))[:count].astype(dtype)
    else:
        result = _distinct(count, dtype, draw)
    return result.reshape(count, 1)
