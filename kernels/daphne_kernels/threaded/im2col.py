"""Convolution as matrix products: the windows of a tile of outputs, unrolled, times the filters."""

from collections.abc import Iterator
from itertools import islice, product
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.registry import Array, always
from daphne_kernels.system import buffers

# A tile's windows and sums take this much, or the size of one output cell's if that is more.
SCRATCH_BYTES = 4 << 20
# BLAS may add a product's terms one by one, which loses accuracy on longer sums.
_LONGEST_SUM = 8192
_TILES_PER_SUM = 64  # added in their own type before they join the total, which is in f64

Cells: TypeAlias = tuple[int | slice, ...]


@always
def forward(images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry) -> Array:
    height, width, groups = geometry.height, geometry.width, geometry.groups
    result = buffers.empty((len(images), geometry.output_cells), images.dtype)
    weights = np.ascontiguousarray(filters).reshape(groups, -1, geometry.filter_cells)
    for image, row in zip(images, result, strict=True):
        planes = image.reshape(geometry.channels, height.size, width.size)
        outputs = row.reshape(geometry.filters, height.out, width.out)
        for band, strip in _tiles(geometry, images.itemsize):
            windows = _windows(planes, height, band, width, strip)
            sums = _multiply(weights, windows.reshape(groups, geometry.filter_cells, -1))
            if bias is not None:
                sums += bias.reshape(groups, -1, 1)
            tile = outputs[:, band.start : band.stop, strip.start : strip.stop]
            tile[...] = sums.reshape(tile.shape)
    return result


@always
def backward_data(
    gradient: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Array:
    """The other way round: a product gives the windows, which are added back into the image."""
    height, width, groups = geometry.height, geometry.width, geometry.groups
    result = buffers.empty((len(gradient), geometry.input_cells), gradient.dtype)
    weights = np.ascontiguousarray(filters).reshape(groups, -1, geometry.filter_cells)
    for incoming, row in zip(gradient, result, strict=True):
        planes = row.reshape(geometry.channels, height.size, width.size)
        planes[...] = 0 if bias is None else bias.reshape(-1, 1, 1)
        outputs = incoming.reshape(geometry.filters, height.out, width.out)
        for band, strip in _tiles(geometry, gradient.itemsize):
            sums = _multiply(weights.swapaxes(1, 2), _tile(outputs, band, strip, groups))
            windows = sums.reshape(-1, height.window, width.window, len(band), len(strip))
            for in_windows, in_planes in _taps(height, band, width, strip):
                planes[in_planes] += windows[in_windows]
    return result


@always
def backward_filter(images: Array, gradient: Array, geometry: ConvGeometry) -> Array:
    """A tile of the gradient, times its unrolled windows."""
    total = np.zeros((geometry.filters, geometry.filter_cells))
    products = _products(images, gradient, geometry)
    for sums in products:
        for more in islice(products, _TILES_PER_SUM - 1):
            sums += more
        total += sums
    result = buffers.empty(total.shape, images.dtype)
    result[...] = total
    return result


def _products(images: Array, gradient: Array, geometry: ConvGeometry) -> Iterator[Array]:
    height, width, groups = geometry.height, geometry.width, geometry.groups
    for image, incoming in zip(images, gradient, strict=True):
        planes = image.reshape(geometry.channels, height.size, width.size)
        outputs = incoming.reshape(geometry.filters, height.out, width.out)
        for band, strip in _tiles(geometry, images.itemsize):
            cells = len(band) * len(strip)
            windows = _windows(planes, height, band, width, strip).reshape(groups, -1, cells)
            sums = _multiply(_tile(outputs, band, strip, groups), windows.swapaxes(1, 2))
            yield sums.reshape(geometry.filters, -1)


def _tile(outputs: Array, band: range, strip: range, groups: int) -> Array:
    """As groups x filters x cells."""
    cells = np.ascontiguousarray(outputs[:, band.start : band.stop, strip.start : strip.stop])
    return cells.reshape(groups, -1, len(band) * len(strip))


def _tiles(geometry: ConvGeometry, itemsize: int) -> Iterator[tuple[range, range]]:
    cell_bytes = (geometry.groups * geometry.filter_cells + 2 * geometry.filters) * itemsize
    cells = max(1, SCRATCH_BYTES // cell_bytes)
    rows, columns = geometry.height.out, geometry.width.out
    return product(_split(rows, max(1, cells // columns)), _split(columns, cells))


def _split(count: int, most: int) -> list[range]:
    return [range(start, min(start + most, count)) for start in range(0, count, most)]


def _multiply(weights: Array, windows: Array) -> Array:
    sums: Array = weights[..., :_LONGEST_SUM] @ windows[:, :_LONGEST_SUM]
    for start in range(_LONGEST_SUM, windows.shape[1], _LONGEST_SUM):
        terms = slice(start, start + _LONGEST_SUM)
        sums += weights[..., terms] @ windows[:, terms]
    return sums


def _windows(planes: Array, height: Axis, band: range, width: Axis, strip: range) -> Array:
    """What each tap sees from each output of the tile, as C x R x S x rows x columns."""
    shape = (len(planes), height.window, width.window, len(band), len(strip))
    rows, columns = _span(height, band), _span(width, strip)
    if len(planes) * len(rows) * len(columns) * planes.itemsize <= SCRATCH_BYTES:
        padded = np.zeros((len(planes), len(rows), len(columns)), planes.dtype)
        (to_rows, from_rows), (to_cols, from_cols) = _clip(rows, height), _clip(columns, width)
        padded[:, to_rows, to_cols] = planes[:, from_rows, from_cols]
        plane, row, cell = padded.strides
        steps = (height.dilation * row, width.dilation * cell)
        steps_out = (height.stride * row, width.stride * cell)
        # A step along an axis of length one is never taken, and may be too large to state.
        strides = [s * (n > 1) for s, n in zip((plane, *steps, *steps_out), shape, strict=True)]
        return np.ascontiguousarray(as_strided(padded, shape, strides))
    # The taps lie too far apart to pad everything between them.
    windows = np.zeros(shape, planes.dtype)
    for in_windows, in_planes in _taps(height, band, width, strip):
        windows[in_windows] = planes[in_planes]
    return windows


def _taps(height: Axis, band: range, width: Axis, strip: range) -> Iterator[tuple[Cells, Cells]]:
    """For each tap, the cells of a tile's windows that are in the image, and where they are."""
    along_width = [_clip(_seen(width, strip, s), width) for s in range(width.window)]
    for r in range(height.window):
        to_rows, from_rows = _clip(_seen(height, band, r), height)
        for s, (to_cols, from_cols) in enumerate(along_width):
            yield np.s_[:, r, s, to_rows, to_cols], np.s_[:, from_rows, from_cols]


def _seen(axis: Axis, outputs: range, tap: int) -> range:
    """The cells under one tap for these outputs. Those outside the image are padding."""
    offset = tap * axis.dilation - axis.padding
    return range(
        outputs[0] * axis.stride + offset, outputs.stop * axis.stride + offset, axis.stride
    )


def _span(axis: Axis, outputs: range) -> range:
    return range(_seen(axis, outputs, 0)[0], _seen(axis, outputs, axis.window - 1)[-1] + 1)


def _clip(cells: range, axis: Axis) -> tuple[slice, slice]:
    """Which of these cells are in the image: their places in `cells`, and in the image."""
    first = len(range(cells.start, 0, cells.step))
    inside = cells[first : len(range(cells.start, axis.size, cells.step))]
    if not inside:
        return slice(0, 0), slice(0, 0)
    return slice(first, first + len(inside)), slice(inside[0], inside[-1] + 1, inside.step)
