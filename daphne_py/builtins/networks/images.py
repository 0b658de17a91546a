"""Neural networks

A batch of images is an N x (C·H·W) matrix: one image to a row, channel by channel, each channel
row by row. A vector with a value for each channel may be a row or a column. The result is f32 if
every matrix argument is, and otherwise f64.
"""

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.reference import convolution, layers
from daphne_kernels.registry import Operation
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, Numbers
from daphne_py.builtins.linear_algebra import in_floats
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import Size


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
    if images.cols % first.size:
        raise DaphneError(
            "shape-mismatch",
            f"`{name}` has values for {counted(first.size, 'channel')}, which do not divide "
            f"the {counted(images.cols, 'column')} of `input`",
        )
    for name, vector in vectors.items():
        require_vector(name, vector, first.size, "channel")
    return list(vectors.values())


def _meant_channels(
    site: Site,
    images: Matrix,
    filters: Matrix,
    written: int,
    height: Axis,
    width: Axis,
    groups: int,
) -> int:
    """DAPHNE's own example long passed the number of filters as `numChannels`."""
    implied, rest = divmod(images.cols, height.size * width.size)
    filter_agrees = filters.cols * groups == implied * height.window * width.window
    if written != filters.rows or written == implied or rest or not implied or not filter_agrees:
        return written
    site.warn(
        "num-channels",
        f"`numChannels` is {written}, the number of filters; the input and the filter both have "
        f"{counted(implied, 'channel')}, so {implied} is used",
        hint=f"pass {implied}",
    )
    return implied


@builtin("conv2d", convolution.conv2d)
def conv2d(
    site: Site,
    input: Numbers,
    filter: Numbers,
    num_images: Count,
    num_channels: Count,
    img_height: Count,
    img_width: Count,
    filter_h: Count,
    filter_w: Count,
    stride_h: int,
    stride_w: int,
    padding_h: int,
    padding_w: int,
    bias: Numbers | None = None,
    *,
    groups: int = 1,
    dilation_h: int = 1,
    dilation_w: int = 1,
) -> tuple[Matrix, Size, Size]:
    """Convolution with zero padding. Results: the N x (F·P·Q) matrix, its height P and width Q.

    `filter` is F x (C/groups·filterH·filterW) and is not flipped; `bias` has F values. P is
    (imgHeight + 2·paddingH - dilationH·(filterH - 1) - 1) / strideH + 1, rounded down, and Q
    likewise. `groups` and the dilations are given by name.
    """
    height = Axis("height", img_height, filter_h, stride_h, padding_h, dilation_h)
    width = Axis("width", img_width, filter_w, stride_w, padding_w, dilation_w)
    channels = _meant_channels(site, input, filter, num_channels, height, width, groups)
    require_images("input", input, num_images, channels, img_height, img_width)
    geometry = ConvGeometry(channels, filter.rows, height, width, groups)
    require_filter(filter, geometry)
    if bias is not None:
        require_vector("bias", bias, filter.rows, "filter")
    result = in_floats(site, (input, filter, bias, geometry), (input.rows, geometry.output_cells))
    return result, Size(height.out), Size(width.out)


@builtin("conv2d_transpose", convolution.conv2d_backward_data)
def conv2d_transpose(
    site: Site,
    input: Numbers,
    filter: Numbers,
    num_images: Count,
    num_channels: Count,
    img_height: Count,
    img_width: Count,
    filter_h: Count,
    filter_w: Count,
    stride_h: int,
    stride_w: int,
    padding_h: int,
    padding_w: int,
    bias: Numbers | None = None,
    *,
    groups: int = 1,
    dilation_h: int = 1,
    dilation_w: int = 1,
) -> tuple[Matrix, Size, Size]:
    """Deconvolution. Results: the N x (F·P·Q) matrix, its height P and width Q.

    `filter` is C x (F/groups·filterH·filterW), and `bias` has F values. P is
    (imgHeight - 1)·strideH - 2·paddingH + dilationH·(filterH - 1) + 1, and Q likewise.
    """
    height = Axis.giving("height", img_height, filter_h, stride_h, padding_h, dilation_h)
    width = Axis.giving("width", img_width, filter_w, stride_w, padding_w, dilation_w)
    require_images("input", input, num_images, num_channels, img_height, img_width)
    per_group, rest = divmod(filter.cols, filter_h * filter_w)
    if filter.rows != num_channels or rest or not per_group:
        raise DaphneError(
            "shape-mismatch",
            f"`filter` is a {filter} matrix, but must have {counted(num_channels, 'row')}, one for "
            f"each channel, and a multiple of {filter_h}x{filter_w} columns",
        )
    if groups > 0 and num_channels % groups:
        message = f"{counted(num_channels, 'channel')} do not divide into {groups} groups"
        raise DaphneError("shape-mismatch", message)
    # It is the data gradient of the convolution that goes the other way.
    geometry = ConvGeometry(per_group * groups, num_channels, height, width, groups)
    if bias is not None:
        require_vector("bias", bias, geometry.channels, "output channel")
    result = in_floats(site, (input, filter, bias, geometry), (input.rows, geometry.input_cells))
    return result, Size(height.size), Size(width.size)


def _pooling(operation: Operation, doc: str) -> None:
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
        shape = num_images, num_channels * height.out * width.out
        result = in_floats(site, (input, num_channels, height, width), shape)
        return result, Size(height.out), Size(width.out)


_pooling(
    layers.max_pool2d,
    """The maximum of each window. Results: the N x (C·P·Q) matrix, its height P and width Q.

    Padding never wins, so a window that holds nothing else gives -inf.
    """,
)
_pooling(layers.avg_pool2d, "As `max_pool2d`, with the mean of each window. Padding counts as 0.")


@builtin("batch_norm2d", layers.batch_norm2d)
def batch_norm2d(
    site: Site,
    input: Numbers,
    gamma: Numbers,
    beta: Numbers,
    ema_mean: Numbers,
    ema_var: Numbers,
    eps: float,
) -> Matrix:
    """`gamma * (input - emaMean) / sqrt(emaVar + eps) + beta`, channel by channel."""
    vectors = channel_vectors(input, gamma=gamma, beta=beta, emaMean=ema_mean, emaVar=ema_var)
    return in_floats(site, (input, *vectors, eps), input.shape)


@builtin("biasAdd", layers.bias_add)
def bias_add(site: Site, input: Numbers, bias: Numbers) -> Matrix:
    """Adds each value of `bias` to every cell of its channel."""
    return in_floats(site, (input, *channel_vectors(input, bias=bias)), input.shape)
