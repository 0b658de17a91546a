"""Neural networks

A batch of images has the dims N, C, H, W. So it is an N x (C·H·W) matrix: one image to a row,
channel by channel, each channel row by row. The short form of a layer reads the sizes from the
dims. DAPHNE's long form is told them, and takes plain matrices too. Both give a result with dims.

An option of a short form is one number or `[height, width]`, and `pad` may also be
`[top, left, bottom, right]`. The layers on sequences take the dims N, C, L, and their `pad` may be
`[left, right]`.

A vector with a value for each channel may be a row or a column. The result is f32 if every matrix
argument is, and otherwise f64.
"""

import functools

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.reference import convolution
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, Integers, Numbers
from daphne_py.builtins.linear_algebra import in_floats
from daphne_py.builtins.networks.images import (
    image_dims,
    per_axis,
    reframed,
    require_dims,
    require_filter,
    require_images,
    require_vector,
)
from daphne_py.builtins.networks.windows import in_two, windows_of
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.dims import Dims, checked_shape, shape_of
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import Size

_KEPT_LAYERS = 1024  # working out a geometry takes longer than a small convolution
_axis = functools.lru_cache(_KEPT_LAYERS)(Axis)
_geometry = functools.lru_cache(_KEPT_LAYERS)(ConvGeometry)


def _filter_dims(filter: Matrix, layout: str, axes: int) -> Dims:
    return require_dims("filter", filter, f"{layout}, R, S" if axes == 2 else f"{layout}, S")


@functools.lru_cache(maxsize=_KEPT_LAYERS)
def _layout(
    images: Dims, filters: Dims, stride: Integers, pad: Integers, dilation: Integers, groups: int
) -> tuple[ConvGeometry, Dims, tuple[list[int], list[int]] | None]:
    """With the result's dims, and how to reframe the images if their padding is uneven."""
    sliding, starts = [], []
    for window in windows_of(images[2:], filters[2:], stride, pad, dilation):
        out, size, padding = window.outputs(), window.size, window.before
        # Uneven padding that changes the number of outputs is made even with zeros first.
        if (size + 2 * padding - window.reach) // window.stride + 1 != out:
            size += abs(window.before - window.after)
            padding = min(window.before, window.after)
        sliding.append(window.axis(size, padding))
        starts.append(padding - window.before)
    geometry = ConvGeometry(images[1], filters[0], *in_two(sliding), groups)
    sizes = [axis.size for axis in sliding]
    frame = None if tuple(sizes) == images[2:] else (starts, sizes)
    return geometry, (images[0], filters[0], *(axis.out for axis in sliding)), frame


def _convolution(name: str, axes: int, doc: str) -> None:
    @builtin(name, convolution.conv2d, doc=doc)
    def convolve(
        site: Site,
        input: Numbers,
        filter: Numbers,
        bias: Numbers | None = None,
        stride: Integers = (1,),
        pad: Integers = (0,),
        dilation: Integers = (1,),
        groups: int = 1,
    ) -> Matrix:
        channels = image_dims(input, axes)[1]
        filters, per_group = _filter_dims(filter, "F, C/groups", axes)[:2]
        if groups > 0 and per_group * groups != channels:
            raise DaphneError(
                "shape-mismatch",
                f"`input` is {input}, with {counted(channels, 'channel')}, but `filter` is "
                f"{filter}, for {per_group * groups}" + f" in {groups} groups" * (groups > 1),
            )
        if bias is not None:
            require_vector("bias", bias, filters, "filter")
        geometry, dims, frame = _layout(input.dims, filter.dims, stride, pad, dilation, groups)
        shape = checked_shape(dims)
        padded = reframed(site, input, *frame) if frame else input
        return in_floats(site, (padded, filter, bias, geometry), shape)


def _deconvolution(name: str, axes: int, doc: str) -> None:
    @builtin(name, convolution.conv2d_backward_data, doc=doc)
    def deconvolve(
        site: Site,
        input: Numbers,
        filter: Numbers,
        bias: Numbers | None = None,
        stride: Integers = (1,),
        pad: Integers = (0,),
        dilation: Integers = (1,),
        groups: int = 1,
        output_padding: Integers = (0,),
    ) -> Matrix:
        count, channels, *sizes = image_dims(input, axes)
        filter_channels, per_group, *taps = _filter_dims(filter, "C, F/groups", axes)
        if filter_channels != channels:
            raise DaphneError(
                "shape-mismatch",
                f"`input` is {input}, with {counted(channels, 'channel')}, but `filter` is "
                f"{filter}, for {filter_channels}",
            )
        _require_groups(channels, groups)
        extras = per_axis("outputPadding", output_padding, axes, least=0)
        sliding, starts, wanted = [], [], []
        for window, extra in zip(
            windows_of(sizes, taps, stride, pad, dilation), extras, strict=True
        ):
            if extra >= (limit := max(window.stride, window.dilation)):
                message = (
                    f"`outputPadding` is {extra}, but must be below the stride or the dilation"
                )
                raise DaphneError("bad-argument", f"{message}, {limit}")
            full = (window.size - 1) * window.stride + window.reach + extra
            if (size := full - window.before - window.after) < 1:
                raise DaphneError(
                    "shape-mismatch",
                    f"a padding of {window.before} + {window.after} leaves nothing of a result of "
                    f"{window.name} {full}",
                )
            # The kernels cut as much from each end, and what is left over is cropped afterwards.
            padding = min(window.before, window.after)
            sliding.append(window.axis(full - 2 * padding, padding))
            starts.append(window.before - padding)
            wanted.append(size)
        # It is the data gradient of the convolution that goes the other way.
        geometry = ConvGeometry(per_group * groups, channels, *in_two(sliding), groups)
        if bias is not None:
            require_vector("bias", bias, geometry.channels, "output channel")
        shape = checked_shape((count, geometry.channels, *(axis.size for axis in sliding)))
        # An output padding of a stride or more is that of further inputs, which are zero.
        outputs = reframed(site, input, [0] * axes, [axis.out for axis in sliding])
        return reframed(
            site, in_floats(site, (outputs, filter, bias, geometry), shape), starts, wanted
        )


def _require_groups(channels: int, groups: int) -> None:
    if groups > 0 and channels % groups:
        message = f"{counted(channels, 'channel')} do not divide into {groups} groups"
        raise DaphneError("shape-mismatch", message)


_convolution(
    "conv2d",
    2,
    """Convolution with zero padding. The result is N, F, P, Q.

    `filter` is F, C/groups, R, S and is not flipped; `bias` has F values. P is
    (top + H + bottom - dilation·(R - 1) - 1) / stride + 1, rounded down, and Q likewise.
    """,
)
_deconvolution(
    "conv2d_transpose",
    2,
    """Deconvolution. The result is N, F, P, Q.

    `filter` is C, F/groups, R, S, and `bias` has F values. P is
    (H - 1)·stride - top - bottom + dilation·(R - 1) + 1 + outputPadding, and Q likewise.
    """,
)
_convolution("conv1d", 1, "`conv2d` on sequences. `filter` is F, C/groups, S.")
_deconvolution(
    "conv1d_transpose", 1, "`conv2d_transpose` on sequences. `filter` is C, F/groups, S."
)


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
def long_conv2d(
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
    """The long form. Results: the N x (F·P·Q) matrix, its height P and width Q.

    `filter` is F x (C/groups·filterH·filterW) and is not flipped; `bias` has F values. P is
    (imgHeight + 2·paddingH - dilationH·(filterH - 1) - 1) / strideH + 1, rounded down, and Q
    likewise. `groups` and the dilations are given by name.
    """
    height = _axis("height", img_height, filter_h, stride_h, padding_h, dilation_h)
    width = _axis("width", img_width, filter_w, stride_w, padding_w, dilation_w)
    channels = _meant_channels(site, input, filter, num_channels, height, width, groups)
    require_images("input", input, num_images, channels, img_height, img_width)
    geometry = _geometry(channels, filter.rows, height, width, groups)
    require_filter(filter, geometry)
    if bias is not None:
        require_vector("bias", bias, filter.rows, "filter")
    shape = shape_of((input.rows, filter.rows, height.out, width.out))
    result = in_floats(site, (input, filter, bias, geometry), shape)
    return result, Size(height.out), Size(width.out)


@builtin("conv2d_transpose", convolution.conv2d_backward_data)
def long_conv2d_transpose(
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
    """The long form. Results: the N x (F·P·Q) matrix, its height P and width Q.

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
    _require_groups(num_channels, groups)
    # It is the data gradient of the convolution that goes the other way.
    geometry = ConvGeometry(per_group * groups, num_channels, height, width, groups)
    if bias is not None:
        require_vector("bias", bias, geometry.channels, "output channel")
    shape = shape_of((input.rows, geometry.channels, height.size, width.size))
    result = in_floats(site, (input, filter, bias, geometry), shape)
    return result, Size(height.size), Size(width.size)
