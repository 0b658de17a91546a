"""Which operations run on the GPU through CuPy's own kernels.

NumPy's functions hand CuPy's arrays on to CuPy, so most reference kernels serve as they are. The
kernels here stand in where CuPy lacks something or gives another result. A scalar operand is a
NumPy scalar, which travels as a kernel argument.
"""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.reference import (
    aggregate,
    elementwise,
    linear_algebra,
    per_channel,
    reorganize,
    resampling,
    tensors,
)
from daphne_kernels.reference.construct import fill
from daphne_kernels.reference.convert import convert
from daphne_kernels.reference.features import (
    attention,
    embedding,
    linear,
    lines,
    normalization,
    probabilities,
)
from daphne_kernels.reference.solver import solution
from daphne_kernels.reference.spread import spread
from daphne_kernels.reference.summation import accumulator
from daphne_kernels.registry import OPERATIONS, Array, Operation

# CuPy's integer product has a row of blocks for every 128 rows, and a grid only 65,535 of those.
_MOST_INTEGER_ROWS = 1 << 22
_MAKING_ARRAYS = (
    probabilities.cross_entropy,
    probabilities.cross_entropy_backward,
    embedding.embedding_backward,
    attention.attention_weights,
)


def operations(cupy: Any) -> dict[Operation, Operation]:
    alike = [
        *(each for each in OPERATIONS.values() if each.traits.cellwise or each.traits.view),
        *(each for each in OPERATIONS.values() if each.traits.reduction),
        *(reorganize.extract, reorganize.reverse, reorganize.bind_rows, reorganize.bind_columns),
        *(reorganize.diagonal, reorganize.diagonal_matrix, reorganize.triangle),
        *(aggregate.share_non_zero, linear_algebra.is_symmetric, linear_algebra.norm),
        *(tensors.permute, tensors.expand),
        *(per_channel.bias_add, per_channel.batch_norm2d),
        *(lines.line_sums, probabilities.log_softmax, probabilities.whole_numbers),
        *(normalization.normalize, normalization.normalize_backward, embedding.embedding),
        *(probabilities.softmax_backward, probabilities.log_softmax_backward),
        *(normalization.normalize_backward_gamma, attention.additive_mask),
        normalization.group_norm_backward,
    ]
    bound = functools.partial

    def on_gpu(operation: Operation) -> Callable[..., Any]:
        """With whichever kernel suits, so that column aggregates get our reduction."""
        return lambda *operands: found[operation](*operands)

    mean, smallest, largest = map(on_gpu, (aggregate.mean, aggregate.smallest, aggregate.largest))
    own: dict[Operation, Callable[..., Any]] = {
        fill: lambda value, rows, cols: cupy.full((rows, cols), value, value.dtype),
        elementwise.divide: _divide,
        elementwise.modulo: _modulo,
        elementwise.power: _power,
        elementwise.minimum: bound(_either, np.minimum),
        elementwise.maximum: bound(_either, np.maximum),
        aggregate.variance: lambda cells, axis: spread(cells, axis, mean).variance,
        aggregate.standard_deviation: lambda cells, axis: spread(cells, axis, mean).deviation,
        aggregate.smallest: bound(_extreme, "min"),
        aggregate.largest: bound(_extreme, "max"),
        aggregate.position_of_smallest: bound(_first_position, cupy, smallest, smallest),
        aggregate.position_of_largest: bound(_first_position, cupy, largest, smallest),
        aggregate.running_sum: bound(_running_total, "cumsum"),
        aggregate.running_product: bound(_running_total, "cumprod"),
        aggregate.running_minimum: bound(_running_extreme, np.fmin),
        aggregate.running_maximum: bound(_running_extreme, np.fmax),
        reorganize.assign: bound(_assign, cupy),
        per_channel.bias_backward: bound(
            per_channel.bias_backward.reference, summed=on_gpu(aggregate.total)
        ),
        resampling.resample: bound(resampling.resample.reference, moved=bound(_uploaded, cupy)),
        reorganize.sort_order: _sort_order,
        linear_algebra.matmul: bound(_matmul, cupy),
        linear_algebra.batched_matmul: bound(_batched_matmul, cupy),
        linear_algebra.solve: bound(_solve, cupy),
        linear_algebra.inverse: lambda cells: _solve(cupy, cells, cupy.eye(len(cells))),
        linear.affine: lambda inputs, weights, bias: _matmul(cupy, inputs, weights) + bias,
        linear.linear: bound(linear.linear.reference, product=bound(_matmul, cupy)),
        attention.attention: bound(
            attention.attention.reference, xp=cupy, product=bound(_batched_matmul, cupy)
        ),
        **{each: bound(each.reference, xp=cupy) for each in _MAKING_ARRAYS},
    }
    kernels = {each: _reference(each) for each in alike} | own
    found = {each: each.elsewhere(run, "cupy") for each, run in kernels.items()}
    return found


def _reference(operation: Operation) -> Any:
    """The kernel without `interruptible`: CuPy's device, stream and settings are per thread."""
    # NumPy's own wrappers must stay: they are what hands an array on to CuPy.
    return inspect.unwrap(operation.reference, stop=lambda run: not inspect.isfunction(run))


def _uploaded(cupy: Any, values: Array) -> Any:
    array = cupy.empty(values.shape, values.dtype)
    array.set(values)
    return array


def _divide(left: Array, right: Array, out: Array | None = None) -> Any:
    if left.dtype.kind != "i":
        return _reference(elementwise.divide)(left, right, out)
    elementwise.refuse_zero(right)
    floor = np.floor_divide(left, right)
    return floor + ((floor < 0) & (floor * right != left))


def _modulo(left: Array, right: Array, out: Array | None = None) -> Any:
    if left.dtype.kind in "fb":
        return _reference(elementwise.modulo)(left, right, out)
    # CuPy's fmod takes integers through doubles.
    return np.subtract(left, _divide(left, right) * right)


def _power(left: Array, right: Array, out: Array | None = None) -> Any:
    """CUDA's pow may miss a whole result by a bit, so that floor(3.0^3) would be 26."""
    if left.dtype.kind != "f":
        return _reference(elementwise.power)(left, right, out)
    if left.ndim and right.size == 1:
        single = right.item()
        if single == 2 or single < 0 or not single.is_integer():
            return _reference(elementwise.power)(left, right, out)
    base, exponent = left.astype(np.float64), right.astype(np.float64)
    close = np.power(base, exponent)
    whole = (np.trunc(base) == base) & (np.trunc(exponent) == exponent) & (exponent >= 0)
    fits = whole & (close != 0) & (np.abs(close) < 2.0**64 * (1 - 2.0**-48)) & (np.abs(base) > 1)
    factors = (np.where(fits, np.abs(each), 1).astype(np.uint64) for each in (base, exponent))
    exact = np.copysign(np.power(*factors).astype(np.float64), close)
    return convert(np.where(fits, exact, close), left.dtype)


def _either(pick: np.ufunc, left: Array, right: Array, out: Array | None = None) -> Any:
    if left.dtype.kind != "f":
        return pick(left, right, out=out)
    # Of 0 and -0, the left one stays.
    return np.where(np.equal(left, right), left, pick(left, right))


def _extreme(which: str, cells: Array, axis: int | None) -> Any:
    """CuPy has no `fmin.reduce`, and its `nanmin` waits for the GPU in order to warn."""
    neutral = np.inf if which == "min" else -np.inf
    if not cells.size:
        if axis is None:
            limit = max(neutral, 0.0) if cells.dtype.kind == "b" else neutral  # -inf is true
            return convert(np.array(limit, ndmin=2), cells.dtype)
        return cells[:, :1] if axis else cells[:1]
    if cells.dtype.kind != "f":
        return getattr(cells, which)(axis, keepdims=True)
    missing = np.isnan(cells)
    found = getattr(np.where(missing, cells.dtype.type(neutral), cells), which)(axis, keepdims=True)
    return np.where(missing.all(axis, keepdims=True), cells.dtype.type(np.nan), found)


def _first_position(cupy: Any, extreme: Any, smallest: Any, cells: Array, axis: int) -> Any:
    """CuPy's argmin picks any one of several NaNs, where the first number is wanted."""
    if not cells.size:
        return extreme(cells, axis)
    count = cells.shape[axis]
    positions = cupy.arange(count, dtype=np.int32).reshape((1, count) if axis else (count, 1))
    matches = cells == extreme(cells, axis)
    first = smallest(np.where(matches, positions, np.int32(count)), axis)
    return np.where(first == count, np.int32(0), first)


def _running_total(method: str, cells: Array) -> Any:
    return getattr(cells, method)(0, accumulator(cells.dtype)) if cells.size else cells


def _running_extreme(pick: np.ufunc, cells: Array) -> Array:
    """CuPy has no such scan. Each pass doubles the number of rows that a cell has seen."""
    result, seen = cells.copy(), 1
    while cells.size and seen < len(cells):
        result[seen:] = pick(result[:-seen], result[seen:])
        seen *= 2
    return result


def _assign(
    cupy: Any, cells: Array, rows: slice | Array, cols: slice | Array, values: Array
) -> None:
    """Of several writers to one cell, CuPy lets any win. So only the last one writes."""
    if not values.ndim and values == 0 and np.signbit(values):
        values = cupy.full((1, 1), values, values.dtype)  # CuPy writes any scalar zero as +0
    selections = [rows, cols]
    for axis, positions in enumerate(selections):
        if not isinstance(positions, slice) and values.ndim and values.shape[axis] > 1:
            positions = positions % cells.shape[axis]
            with _sorting(positions):
                order = np.argsort(positions, kind="stable")
            ordered = positions[order]
            kept = np.concatenate((order[:-1][ordered[1:] != ordered[:-1]], order[-1:]))
            selections[axis], values = positions[kept], values.take(kept, axis)
    _reference(reorganize.assign)(cells, *selections, values)


def _sort_order(ascending: list[bool], *keys: Array) -> Any:
    """CuPy sorts floats by their bits, which puts a NaN first if its sign is set."""
    directions, columns = [], []
    for key, upward in zip(keys, ascending, strict=True):
        if key.dtype.kind == "f":
            key = np.where(np.isnan(key), key.dtype.type(np.nan), key if upward else -key)
            upward = True
        directions.append(upward)
        columns.append(key)
    with _sorting(max(keys, key=lambda key: key.itemsize)):
        return _reference(reorganize.sort_order)(directions, *columns)


@contextlib.contextmanager
def _sorting(key: Array) -> Iterator[None]:
    """CuPy's sort does not say how much memory it lacks: two copies of the keys and positions."""
    try:
        yield
    except MemoryError:
        needed = f"about {2 * key.size * (key.itemsize + 8):,} bytes"
        raise KernelError("too-large", f"the GPU is full. Sorting needs {needed}") from None


def _matmul(cupy: Any, left: Any, right: Any) -> Any:
    if not (left.size and right.size):
        return cupy.zeros((len(left), right.shape[1]), left.dtype)
    if left.dtype.kind == "b":
        return left.astype(np.float32) @ right.astype(np.float32) != 0
    if left.dtype.kind != "f" and len(left) > _MOST_INTEGER_ROWS:
        starts = range(0, len(left), _MOST_INTEGER_ROWS)
        return np.concatenate([left[at : at + _MOST_INTEGER_ROWS] @ right for at in starts])
    product = left @ right
    if left.data.ptr == right.data.ptr and linear_algebra.are_laid_out_as_transposes(left, right):
        # As symmetric as on the CPU, whatever order cuBLAS adds in.
        return np.where(cupy.tri(len(product), dtype=bool), product, product.T)
    return product


def _batched_matmul(cupy: Any, left: Any, right: Any, first: Any, second: Any) -> Any:
    lefts, rights = first.stack(left), second.stack(right)
    shape = len(left), lefts.shape[1] * rights.shape[2]
    if not (left.size and right.size):
        return cupy.zeros(shape, left.dtype)
    if left.dtype.kind == "b":
        return (lefts.astype(np.float32) @ rights.astype(np.float32) != 0).reshape(shape)
    return (lefts @ rights).reshape(shape)


def _solve(cupy: Any, system: Array, right_side: Array) -> Any:
    """Unless told to, CuPy does not report a singular matrix."""
    if not right_side.size:
        return right_side
    with importlib.import_module("cupyx").errstate(linalg="raise"):
        return solution(system, right_side, cupy)
