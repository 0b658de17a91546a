"""Pooling

The stride is the window's `size` unless it is given. With `ceilMode`, the number of windows is
rounded up: the last one may hang over the end, but must start before the image has ended.
"""

import numpy as np

from daphne_kernels.geometry import Axis
from daphne_kernels.reference import pooling
from daphne_kernels.reference.resampling import Table, Tap
from daphne_kernels.registry import Operation
from daphne_kernels.rounding import ceil_div
from daphne_kernels.system import memory
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, Integers, Numbers
from daphne_py.builtins.linear_algebra import in_floats
from daphne_py.builtins.networks.images import (
    image_dims,
    per_axis,
    reframed,
    require_images,
    resampled,
)
from daphne_py.builtins.networks.windows import Window, in_two, windows_of
from daphne_py.builtins.site import Site
from daphne_py.values.dims import checked_shape, shape_of
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import Size, floating


def _windows(
    input: Matrix, axes: int, size: Integers, stride: Integers | None, *others: Integers
) -> list[Window]:
    sizes, taps = image_dims(input, axes)[2:], per_axis("size", size, axes)
    return windows_of(sizes, taps, size if stride is None else stride, *others)


def pooled(
    site: Site, operation: Operation, input: Matrix, windows: list[Window], ceil_mode: bool = False
) -> Matrix:
    """Even padding that covers every window gives a few outputs too many, which are cropped."""
    outs = [window.outputs(ceil_mode) for window in windows]
    sliding, starts = [], []
    for window, out in zip(windows, outs, strict=True):
        starts.append(max(0, ceil_div(window.padding_read(out) - window.before, window.stride)))
        sliding.append(window.axis(window.size, window.before + starts[-1] * window.stride))
    (count, channels), value_type = input.dims[:2], floating(input.type)
    shape = checked_shape((count, channels, *(axis.out for axis in sliding)))
    operands = site.cast(input, value_type), channels, *in_two(sliding)
    return reframed(site, site.apply(operation, operands, (shape, value_type)), starts, outs)


def _divisors(window: Window, out: int, counts_padding: bool) -> Table | None:
    """Corrects the means of windows with taps that do not count, since kernels count them all."""
    # Cells are counted from the start of the padding.
    first = 0 if counts_padding else window.before
    end = window.before + window.size + window.after * counts_padding
    if not first and (out - 1) * window.stride + window.reach <= end:
        return None
    memory.require(64 * out, f"a table of {out} windows")
    starts = np.arange(out) * window.stride
    taps_before = [-((starts - cell) // window.dilation) for cell in (first, end)]
    skipped, reached = np.clip(taps_before, 0, window.taps)
    weights = window.taps / np.maximum(reached - skipped, 1)
    return Table(out, out, (Tap(slice(0, out), slice(0, out), weights),))


def _maximum(name: str, axes: int, doc: str) -> None:
    @builtin(name, pooling.max_pool2d, doc=doc)
    def pool(
        site: Site,
        input: Numbers,
        size: Integers,
        stride: Integers | None = None,
        pad: Integers = (0,),
        *,
        dilation: Integers = (1,),
        ceil_mode: bool = False,
    ) -> Matrix:
        windows = _windows(input, axes, size, stride, pad, dilation)
        return pooled(site, pooling.max_pool2d, input, windows, ceil_mode)


def _mean(name: str, axes: int, doc: str) -> None:
    @builtin(name, pooling.avg_pool2d, doc=doc)
    def pool(
        site: Site,
        input: Numbers,
        size: Integers,
        stride: Integers | None = None,
        pad: Integers = (0,),
        *,
        dilation: Integers = (1,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> Matrix:
        windows = _windows(input, axes, size, stride, pad, dilation)
        means = pooled(site, pooling.avg_pool2d, input, windows, ceil_mode)
        outs = zip(windows, means.dims[2:], strict=True)
        return resampled(site, means, [_divisors(*each, count_include_pad) for each in outs])


_maximum(
    "max_pool2d",
    2,
    """The maximum of each window. The result is N, C, P, Q.

    Padding never wins, so a window that holds nothing else gives -inf.
    """,
)
_mean(
    "avg_pool2d",
    2,
    """The mean of each window. The result is N, C, P, Q.

    Padding counts as 0, or not at all if `countIncludePad` is false. What hangs over the padding
    never counts.
    """,
)
_maximum("max_pool1d", 1, "`max_pool2d` on sequences.")
_mean("avg_pool1d", 1, "`avg_pool2d` on sequences.")


def _long_form(operation: Operation, doc: str) -> None:
    @builtin(operation.name, operation, doc=doc)
    def pool(
        site: Site,
        input: Numbers,
        num_images: Count,
        num_channels: Count,
        img_height: Count,
        img_width: Count,
        pool_h: Count,
        pool_w: Count,
        stride_h: int,
        stride_w: int,
        padding_h: int,
        padding_w: int,
    ) -> tuple[Matrix, Size, Size]:
        height = Axis("height", img_height, pool_h, stride_h, padding_h)
        width = Axis("width", img_width, pool_w, stride_w, padding_w)
        require_images("input", input, num_images, num_channels, img_height, img_width)
        shape = shape_of((num_images, num_channels, height.out, width.out))
        result = in_floats(site, (input, num_channels, height, width), shape)
        return result, Size(height.out), Size(width.out)


_long_form(
    pooling.max_pool2d,
    "The long form. Results: the N x (C·P·Q) matrix, its height P and width Q.",
)
_long_form(pooling.avg_pool2d, "The long form, as that of `max_pool2d`. Padding counts as 0.")
