"""Resizing images

A `size` is that of the result: one number or `[height, width]`.
"""

import functools
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from daphne_kernels.reference import pooling
from daphne_kernels.reference.resampling import Table, Tap
from daphne_kernels.registry import Array, Operation
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import (
    PLAIN_KINDS,
    Integers,
    Kind,
    Numbers,
    to_numeric_matrix,
)
from daphne_py.builtins.networks.images import axis_names, image_dims, per_axis, resampled
from daphne_py.builtins.networks.pooling import pooled
from daphne_py.builtins.networks.windows import Window
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.casts import wrong_type
from daphne_py.values.dims import checked_shape
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.storage.placed import require_room_in
from daphne_py.values.types import floating
from daphne_py.values.value import Value

_MOST_POSITIONS = 1 << 24  # along one axis: as far as f32 tells them apart
_KEPT_TABLES = 32


def _to_scales(value: Value, what: str) -> tuple[float, ...]:
    if not isinstance(value, Matrix):
        return (PLAIN_KINDS[float].accept(value, what),) * 2
    if to_numeric_matrix(value, what).size not in (1, 2):
        raise wrong_type(what, "one number or `[height, width]`", value)
    return tuple(map(float, value.to_host().flat)) * (2 // value.size)


Scales = Annotated[tuple[float, ...], Kind("numbers", _to_scales)]


def _require_result(site: Site, input: Matrix, outs: Sequence[int]) -> None:
    """Before any table is made, or one axis resized."""
    for name, size, out in zip(axis_names(2), input.dims[2:], outs, strict=True):
        if max(size, out) > _MOST_POSITIONS:
            message = f"cannot resize a {name} of {size} to {out}: the limit is {_MOST_POSITIONS}"
            raise DaphneError("too-large", message)
    shape, value_type = checked_shape((*input.dims[:2], *outs)), floating(input.type)
    if site.backend:
        require_room_in(site.backend, shape, value_type)
    elif not site.context.executor.is_dry_run:
        require_room(shape, value_type)


def _nearest(size: int, sources: Array) -> Table:
    return Table(size, len(sources), (Tap(slice(0, len(sources)), sources),))


def _linear(size: int, positions: Array) -> Table:
    """Between the two cells around each position. Beyond the ends, the last cell goes on."""
    inside, targets = np.clip(positions, 0, size - 1), slice(0, len(positions))
    lower = inside.astype(np.int64)
    share, upper = inside - lower, np.minimum(lower + 1, size - 1)
    return Table(size, len(lower), (Tap(targets, lower, 1 - share), Tap(targets, upper, share)))


@functools.lru_cache(_KEPT_TABLES)
def _interpolation(
    size: int, out: int, scale: float | None, mode: str, align_corners: bool
) -> Table | None:
    if out == size:
        return None
    targets = np.arange(out)
    if mode == "nearest":
        # In f32, as in PyTorch: the rounding decides for a target on the border of two cells.
        step = np.float32(1 / scale) if scale else np.float32(size) / np.float32(out)
        sources = targets // 2 if out == 2 * size else targets.astype(np.float32) * step
        return _nearest(size, np.minimum(sources.astype(np.int64), size - 1))
    if align_corners:
        return _linear(size, targets * ((size - 1) / max(out - 1, 1)))
    return _linear(size, (targets + 0.5) * (1 / scale if scale else size / out) - 0.5)


def _scaled(name: str, size: int, scale: float) -> int:
    if not 1 <= size * scale < 2**63:
        message = f"a `scale` of {scale:g} makes a {name} of {size * scale:g} from {size}"
        raise DaphneError("too-large" if scale > 1 else "bad-argument", message)
    return int(size * scale)


@builtin("upsample2d")
def upsample2d(
    site: Site,
    input: Numbers,
    scale: Scales | None = None,
    mode: str = "nearest",
    *,
    size: Integers | None = None,
    align_corners: bool = False,
) -> Matrix:
    """Resizes by `scale` or to `size`, as PyTorch's `interpolate` does.

    `scale` is one number or `[height, width]`, and may be a fraction; the new sizes are rounded
    down. `mode` is "nearest" or "bilinear". With `alignCorners`, which is for "bilinear", the
    centres of the corner cells stay in place, and otherwise the edges of the image do.
    """
    sizes = image_dims(input, 2)[2:]
    if mode not in ("nearest", "bilinear"):
        raise DaphneError("bad-argument", f'`mode` must be "nearest" or "bilinear", not "{mode}"')
    if align_corners and mode == "nearest":
        raise DaphneError("bad-argument", '`alignCorners` is for the mode "bilinear"')
    if scale is not None and size is None:
        outs = tuple(map(_scaled, axis_names(2), sizes, scale))
    elif size is not None and scale is None:
        outs = per_axis("size", size, 2)
    else:
        raise DaphneError("arguments", "`upsample2d` takes either `scale` or `size`")
    _require_result(site, input, outs)
    axes = zip(sizes, outs, scale or (None, None), strict=True)
    input = site.cast(input, floating(input.type))
    tables = [_interpolation(*axis, mode, align_corners) for axis in axes]
    return resampled(site, input, tables)


@functools.lru_cache(_KEPT_TABLES)
def _windows_in_line(size: int, out: int, keeps_means: bool) -> Table:
    """Side by side and equally long: a shorter one repeats its last cell."""
    targets = np.arange(out)[:, None]
    starts = targets * size // out
    lengths = -(-(targets + 1) * size // out) - starts
    longest = lengths.max()
    offsets = np.minimum(np.arange(longest), lengths - 1)
    weights = None
    if keeps_means and lengths.min() < longest:
        repeats = np.where(offsets == lengths - 1, longest - lengths + 1, 1)
        weights = (longest / (lengths * repeats)).ravel()
    tap = Tap(slice(0, offsets.size), (starts + offsets).ravel(), weights)
    return Table(size, offsets.size, (tap,))


def _adaptive(site: Site, operation: Operation, input: Matrix, size: Integers) -> Matrix:
    sizes, outs = image_dims(input, 2)[2:], per_axis("size", size, 2)
    _require_result(site, input, outs)
    tables = [
        _windows_in_line(old, out, operation is pooling.avg_pool2d) if old % out else None
        for old, out in zip(sizes, outs, strict=True)
    ]
    even = resampled(site, input, tables)
    windows = [
        Window(name, old, old // out, old // out, 0, 0, 1)
        for name, old, out in zip(axis_names(2), even.dims[2:], outs, strict=True)
    ]
    return pooled(site, operation, even, windows)


@builtin("adaptive_avg_pool2d", pooling.avg_pool2d)
def adaptive_avg_pool2d(site: Site, input: Numbers, size: Integers) -> Matrix:
    """The means of windows that are spread evenly over the image. A `size` of 1 is all of it.

    Window i of P goes from row floor(i·H / P) to before row ceil((i + 1)·H / P).
    """
    return _adaptive(site, pooling.avg_pool2d, input, size)


@builtin("adaptive_max_pool2d", pooling.max_pool2d)
def adaptive_max_pool2d(site: Site, input: Numbers, size: Integers) -> Matrix:
    """As `adaptive_avg_pool2d`, with the maximum of each window."""
    return _adaptive(site, pooling.max_pool2d, input, size)
