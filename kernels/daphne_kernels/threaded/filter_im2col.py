"""The filter gradient as matrix products: a tile of the gradient, times its unrolled windows."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Array, always
from daphne_kernels.system import buffers
from daphne_kernels.threaded.im2col import _multiply, _tiles, _windows

_TILES_PER_SUM = 64  # added in their own type before they join the total, which is in f64


@always
def backward_filter(images: Array, gradient: Array, geometry: ConvGeometry) -> Array:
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
            tile = np.ascontiguousarray(
                outputs[:, band.start : band.stop, strip.start : strip.stop]
            )
            sums = _multiply(tile.reshape(groups, -1, cells), windows.swapaxes(1, 2))
            yield sums.reshape(geometry.filters, -1)
