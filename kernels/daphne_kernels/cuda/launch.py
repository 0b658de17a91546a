"""Compiles the `.cu` kernels on first use, and launches them with arguments of the right types."""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, TypeAlias, TypeVar

import numpy as np

from daphne_kernels.cuda import compiler
from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.rounding import ceil_div

Planned = TypeVar("Planned")
DeviceArray: TypeAlias = Any
# A C struct of 64-bit integers, which CuPy passes by value.
Struct: TypeAlias = np.ndarray[Any, np.dtype[np.void]]

BLOCK = 256  # as in common.cu
MOST_BLOCKS = 2**31 - 1
# The most scratch memory that a convolution takes, unless one pixel or one result needs more.
WORKSPACE_BYTES = 256 << 20
# Adding more terms than this one by one would lose the accuracy that f32 results must have:
# the roundings of equal terms all go one way, and reach 8.6e-6 here. It divides 3x3x64.
LONGEST_SUM = 576

_FILES = (
    *("common", "naive", "im2col", "tile", "gather", "direct", "depthwise"),
    *("pooling", "normalization"),
)


@cache
def text(name: str) -> str:
    file = files("daphne_kernels.cuda") / "source" / f"{name}.cu"
    return f'#line 1 "{name}.cu"\n{file.read_text("utf-8")}'


@cache
def source() -> str:
    return "".join(map(text, _FILES))


def instantiation(name: str, itemsize: int, sizes: tuple[int, ...] = ()) -> str:
    return f"{name}<{', '.join(['float' if itemsize == 4 else 'double', *map(str, sizes)])}>"


def struct(*fields: int) -> Struct:
    # Plain bytes: named fields would have NumPy describe them, in Python, for every launch.
    return np.array(fields, np.int64).view(f"V{8 * len(fields)}")


def clamped(axis: Axis) -> Axis:
    """The same windows without a step that is never taken, which may be too large to multiply."""
    stride = min(axis.stride, axis.padded - axis.reach + 1)
    dilation = axis.dilation if axis.window > 1 else 1
    return Axis(axis.name, axis.size, axis.window, stride, axis.padding, dilation)


def axis_fields(axis: Axis) -> tuple[int, ...]:
    axis = clamped(axis)
    return axis.size, axis.window, axis.stride, axis.padding, axis.dilation, axis.out


@lru_cache(256)
def convolution_struct(geometry: ConvGeometry) -> Struct:
    groups = geometry.groups
    counts = groups, geometry.channels // groups, geometry.filters // groups
    return struct(*counts, *axis_fields(geometry.height), *axis_fields(geometry.width))


class Launcher:
    """The kernels on one CuPy. Python integers reach them as `Index`, and floats as `double`."""

    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy
        self._kernels = lru_cache(512)(lambda device, *key: compiler.kernel(cupy, *key))
        self._plans = lru_cache(256)(lambda device, make, *key: make(self, *key))

    def planned(self, make: Callable[..., Planned], *key: Hashable) -> Planned:
        """`make(self, *key)`, computed once for each GPU, since a plan holds arrays on it."""
        plan: Planned = self._plans(self.cupy.cuda.runtime.getDevice(), make, *key)
        return plan

    def kernel(self, code: str, name: str, options: tuple[str, ...] = compiler.OPTIONS) -> Any:
        """Each instantiation is compiled alone, so that a script waits only for those it uses."""
        return self._kernels(self.cupy.cuda.runtime.getDevice(), code, name, options)

    def blocks(
        self,
        name: str,
        dtype: np.dtype[Any],
        count: int,
        *arguments: object,
        threads: int = BLOCK,
        sizes: tuple[int, ...] = (),
    ) -> None:
        """Run `count` blocks of `name<dtype, sizes...>`."""
        if count:
            function = self.kernel(source(), instantiation(name, dtype.itemsize, sizes))
            self.start(function, count, *arguments, threads=threads)

    def start(self, function: Any, count: int, *arguments: object, threads: int = BLOCK) -> None:
        for first in range(0, count, MOST_BLOCKS):
            function((min(count - first, MOST_BLOCKS),), (threads,), (first, *arguments))

    def threads(self, name: str, dtype: np.dtype[Any], count: int, *arguments: object) -> None:
        """Run `count` threads of a kernel, which takes that count before the arguments."""
        self.blocks(name, dtype, ceil_div(count, BLOCK), count, *arguments)

    def filled(
        self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...], *arguments: object
    ) -> DeviceArray:
        """A new array, from a kernel that has one thread for each of its cells."""
        result = self.cupy.empty(shape, dtype)
        self.threads(name, dtype, result.size, result, *arguments)
        return result
