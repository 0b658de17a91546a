"""Registers the fast kernels of the network layers, and decides when they are worth using.

Their modules are imported on first use, so that a script without large layers never loads them.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from daphne_kernels.geometry import Axis
from daphne_kernels.reference import aggregate, gradients, layers, linear_algebra
from daphne_kernels.registry import FLOATS, Array, NotWorthwhile, Operation
from daphne_kernels.simd import units

FEWEST_CELLS = 1 << 16  # NumPy is done with fewer before generated code has started
REPAYING_CELLS = 1 << 24  # NumPy takes about as long over these as one kernel takes to compile
_FEWEST_PRODUCTS = 1 << 16  # BLAS's threads sleep through a smaller matrix product
_LARGEST_SIZE = 1 << 31
_MOST_WINDOWS_PER_CELL = 64
_TALLEST_SUM, _NARROWEST_SUM = 256, 1024  # a walk down longer columns misses the cache
_TOO_FEW = f"it takes at least {FEWEST_CELLS} cells"
_NOT_REPAID = NotWorthwhile("compiling it would not have paid yet")

Declines = Callable[..., str | None]


def _not_floats(first: Array, *others: object) -> str | None:
    if type(first) is not np.ndarray or first.dtype not in FLOATS:
        return "it takes f32 or f64 in main memory"
    for other in others:
        if hasattr(other, "dtype") and (
            type(other) is not np.ndarray or other.dtype != first.dtype
        ):
            return "it takes operands of one type"
    return None


def _unsuited(first: Array, *others: object, cells: int | None = None) -> str | None:
    if (first.size if cells is None else cells) < FEWEST_CELLS:
        return _TOO_FEW
    if units.host() is None:
        return "there is no code generator for this processor"
    return _not_floats(first, *others)


class _UntilRepaid:
    """For a kernel with the reference's very bits: declines until it has been offered enough."""

    def __init__(self) -> None:
        self.offered = 0

    def __call__(self, first: Array, *others: object) -> str | None:
        if reason := _unsuited(first, *others):
            return reason
        if not first.flags.c_contiguous:
            return "NumPy is quicker than a copy that puts the cells in order"
        self.offered += first.size
        return _NOT_REPAID if self.offered < REPAYING_CELLS else None


class _ShortColumns(_UntilRepaid):
    def __call__(self, first: Array, *others: object) -> str | None:
        if others != (0,) or first.shape[0] > _TALLEST_SUM or first.shape[1] < _NARROWEST_SUM:
            return "it takes the columns of a short, wide matrix"
        return super().__call__(first)


def _declines_pooling(first: Array, *others: Any) -> str | None:
    axes: tuple[Axis, Axis] = others[-2:]
    channels, (height, width) = others[-3], axes
    if max(height.padded, height.stride, width.padded, width.stride) > _LARGEST_SIZE:
        return "the padding or the stride is too large"
    overlap = [min(axis.window // axis.stride, axis.out) or 1 for axis in axes]
    if overlap[0] * overlap[1] > _MOST_WINDOWS_PER_CELL:
        return "windows overlap so much that pooling one axis at a time is quicker"
    return _unsuited(first, *others, cells=len(first) * channels * height.size * width.size)


def _declines_product(left: Array, right: Array, *bias: Array) -> str | None:
    if left.size * right.shape[1] < _FEWEST_PRODUCTS:
        return f"it takes at least {_FEWEST_PRODUCTS} multiplications"
    reason: str | None = _not_floats(left, right, *bias) or _module("threaded.products").declines(
        left, right
    )
    return reason


@functools.cache
def _module(name: str) -> Any:
    return importlib.import_module(f"daphne_kernels.{name}")


def _register(operation: Operation, name: str, module: str, declines: Declines) -> None:
    """The kernel is the function in `module` that has the operation's name."""

    @operation.kernel(name, declines)
    def run(*operands: object) -> Any:
        return getattr(_module(module), operation.name)(*operands)


for _each in (layers.relu, layers.bias_add, layers.batch_norm2d, gradients.relu_backward):
    _register(_each, "generated", "simd.channels.kernel", _UntilRepaid())
_register(aggregate.total, "generated", "simd.channels.kernel", _ShortColumns())
for _each in (gradients.batch_norm2d_train, gradients.batch_norm2d_backward):
    _register(_each, "generated", "simd.channels.kernel", _unsuited)
for _each in (layers.max_pool2d, layers.avg_pool2d):
    _register(_each, "generated", "simd.pooling.kernel", _declines_pooling)
for _each in (gradients.max_pool2d_backward, gradients.avg_pool2d_backward):
    _register(_each, "generated", "simd.pooling.kernel", _declines_pooling)
for _each in (linear_algebra.matmul, layers.affine):
    _register(_each, "blocks", "threaded.products", _declines_product)
