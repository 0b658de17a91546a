"""What the layers on images share: checks of sizes, and options with a value for each axis."""

import math
from collections.abc import Sequence

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.reference.resampling import Table, resample
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.dims import Dims, checked_shape, dims_text
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import floating


def require_images(
    name: str, images: Matrix, count: int, channels: int, height: int, width: int
) -> None:
    if not channels:
        raise DaphneError("bad-argument", f"`{name}` needs at least one channel")
    cells = channels * height * width
    if images.shape != (count, cells):
        raise DaphneError(
            "shape-mismatch",
            f"`{name}` is a {images} matrix, but {counted(count, 'image')} of "
            f"{counted(channels, 'channel')} of {height}x{width} make a {count}x{cells} matrix",
        )


def require_vector(name: str, vector: Matrix, length: int, of_what: str) -> None:
    if vector.size != length or 1 not in vector.shape:
        raise DaphneError(
            "shape-mismatch",
            f"`{name}` must be a row or a column with one value for each of "
            f"{counted(length, of_what)}, not a {vector} matrix",
        )


def require_filter(filters: Matrix, geometry: ConvGeometry) -> None:
    if filters.shape != (geometry.filters, geometry.filter_cells):
        window = f"{geometry.height.window}x{geometry.width.window}"
        raise DaphneError(
            "shape-mismatch",
            f"`filter` is a {filters} matrix, but {counted(geometry.filters, 'filter')} of "
            f"{window} over {counted(geometry.channels // geometry.groups, 'channel')} make a "
            f"{geometry.filters}x{geometry.filter_cells} matrix",
        )


def channel_vectors(images: Matrix, **vectors: Matrix) -> list[Matrix]:
    """The vectors, once checked. The first one sets the number of channels."""
    name, first = next(iter(vectors.items()))
    if 1 not in first.shape or not first.size:
        message = f"`{name}` must be a row or a column of per-channel values, not a {first} matrix"
        raise DaphneError("shape-mismatch", message)
    if len(images.dims) > 2 and first.size not in (images.dims[1], images.cols):
        raise DaphneError(
            "shape-mismatch",
            f"`{name}` has {counted(first.size, 'value')}, but `input` is {images}, with "
            f"{counted(images.dims[1], 'channel')}",
        )
    if images.cols % first.size:
        raise DaphneError(
            "shape-mismatch",
            f"`{name}` has values for {counted(first.size, 'channel')}, which do not divide "
            f"the {counted(images.cols, 'column')} of `input`",
        )
    for name, vector in vectors.items():
        require_vector(name, vector, first.size, "channel")
    return list(vectors.values())


def require_dims(name: str, matrix: Matrix, layout: str) -> Dims:
    """Its dims, if there is one for each name in a layout such as "N, C, H, W"."""
    names = layout.split(", ")
    if len(matrix.dims) != len(names):
        raise DaphneError(
            "shape-mismatch",
            f"`{name}` must have the {len(names)} dims {layout}, but is {dims_text(matrix.dims)}",
            hint=f"give it those with `reshape({name}, {layout})`",
        )
    for size, what in zip(matrix.dims[1:], names[1:], strict=True):
        if not size:
            raise DaphneError("shape-mismatch", f"`{name}` is {matrix}, so its {what} is 0")
    return matrix.dims


def image_dims(images: Matrix, axes: int) -> Dims:
    """For a layer along one axis or two."""
    return require_dims("input", images, "N, C, H, W" if axes == 2 else "N, C, L")


def axis_names(axes: int) -> tuple[str, ...]:
    return ("height", "width") if axes == 2 else ("length",)


def per_axis(name: str, values: tuple[int, ...], axes: int, least: int = 1) -> tuple[int, ...]:
    if len(values) not in (1, axes):
        wanted = "one number" if axes == 1 else "one number or `[height, width]`"
        raise DaphneError("bad-argument", f"`{name}` must be {wanted}, not {len(values)} numbers")
    if min(values) < least:
        raise DaphneError("bad-argument", f"`{name}` must be at least {least}, not {min(values)}")
    if max(values) >= 2**63:
        raise DaphneError("too-large", f"`{name}` is {max(values):g}, which overflows a size")
    return values * (axes // len(values))


def resampled(site: Site, images: Matrix, tables: Sequence[Table | None]) -> Matrix:
    """With a table, or None, for each dim after the channels."""
    steps = [(axis, table) for axis, table in enumerate(tables, 2) if table]
    # What shrinks comes first. The last axis is the slow one, so it gets the smaller array.
    steps.sort(key=lambda step: (1, -step[0]) if step[1].out > step[1].size else (0, step[0]))
    for axis, table in steps:
        dims, value_type = images.dims, floating(images.type)
        shape = checked_shape((*dims[:axis], table.out, *dims[axis + 1 :]))
        operands = site.cast(images, value_type), table, math.prod(dims[axis + 1 :])
        images = site.apply(resample, operands, (shape, value_type))
    return images


def reframed(site: Site, images: Matrix, starts: Sequence[int], sizes: Sequence[int]) -> Matrix:
    """So many cells of each axis from these on, with zeros for those outside the images."""
    tables = [
        None if (start, size) == (0, old) else Table.shifting(old, size, start)
        for old, start, size in zip(images.dims[2:], starts, sizes, strict=True)
    ]
    return resampled(site, images, tables)


def require_batch(input: Matrix) -> None:
    if not input.size:
        raise DaphneError("shape-mismatch", f"a {input} batch has no mean and variance")
