"""Training networks

`output`, `dOut` and `dout` are the gradient of the loss with respect to a layer's result, and have
that result's shape.
"""

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.reference import convolution, per_channel, pooling
from daphne_kernels.reference.features import activations
from daphne_kernels.registry import Operation
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, Numbers
from daphne_py.builtins.linear_algebra import in_floats
from daphne_py.builtins.networks.images import (
    channel_vectors,
    require_batch,
    require_filter,
    require_images,
)
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.dims import shape_of
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import F32, F64


def _require_same_shape(name: str, gradient: Matrix, input: Matrix) -> None:
    if gradient.shape != input.shape:
        message = f"`{name}` is a {gradient} matrix, but must be {input} as `input` is"
        raise DaphneError("shape-mismatch", message)


def _convolution_gradient(operation: Operation, doc: str) -> None:
    """The two gradients differ in their first argument and their result, and in nothing else."""
    of_filter = operation is convolution.conv2d_backward_filter
    first = "input" if of_filter else "filter"

    @builtin(operation.name, operation, doc=doc, renamed={"given": first})
    def gradient(
        site: Site,
        given: Numbers,
        output: Numbers,
        stride_h: int,
        stride_w: int,
        pad_h: int,
        pad_w: int,
        input_batch_size: Count,
        input_num_channels: Count,
        input_h: Count,
        input_w: Count,
        filter_num_filters: Count,
        filter_num_channels: Count,
        filter_h: Count,
        filter_w: Count,
        *,
        groups: int = 1,
        dilation_h: int = 1,
        dilation_w: int = 1,
    ) -> Matrix:
        height = Axis("height", input_h, filter_h, stride_h, pad_h, dilation_h)
        width = Axis("width", input_w, filter_w, stride_w, pad_w, dilation_w)
        geometry = ConvGeometry(input_num_channels, filter_num_filters, height, width, groups)
        if filter_num_channels * groups != input_num_channels:
            raise DaphneError(
                "shape-mismatch",
                f"`filterNumChannels` must be {input_num_channels // groups} for "
                f"{counted(input_num_channels, 'channel')} in {counted(groups, 'group')}, "
                f"not {filter_num_channels}",
            )
        require_images("output", output, input_batch_size, geometry.filters, height.out, width.out)
        if of_filter:
            require_images("input", given, input_batch_size, geometry.channels, input_h, input_w)
            shape = shape_of((geometry.filters, filter_num_channels, filter_h, filter_w))
            return in_floats(site, (given, output, geometry), shape)
        require_filter(given, geometry)
        shape = shape_of((input_batch_size, geometry.channels, input_h, input_w))
        return in_floats(site, (output, given, None, geometry), shape)


_convolution_gradient(
    convolution.conv2d_backward_data, "The gradient of `conv2d` for its input: N x (C·H·W)."
)
_convolution_gradient(
    convolution.conv2d_backward_filter,
    "The gradient of `conv2d` for its filter, summed over the images and shaped like the filter.",
)


def _pooling_gradient(operation: Operation, doc: str) -> None:
    @builtin(operation.name, operation, doc=doc)
    def gradient(
        site: Site,
        input: Numbers,
        d_out: Numbers,
        batch_size: Count,
        num_channels: Count,
        img_h: Count,
        img_w: Count,
        pool_h: Count,
        pool_w: Count,
        stride_h: int,
        stride_w: int,
        pad_h: int,
        pad_w: int,
    ) -> Matrix:
        height = Axis("height", img_h, pool_h, stride_h, pad_h)
        width = Axis("width", img_w, pool_w, stride_w, pad_w)
        require_images("input", input, batch_size, num_channels, img_h, img_w)
        require_images("dOut", d_out, batch_size, num_channels, height.out, width.out)
        shape = shape_of((batch_size, num_channels, img_h, img_w))
        if operation is pooling.max_pool2d_backward:
            return in_floats(site, (input, d_out, num_channels, height, width), shape)
        # The mean's gradient needs no cell of `input`, but its type counts all the same.
        d_out = d_out if input.type is F32 else site.cast(d_out, F64)
        return in_floats(site, (d_out, num_channels, height, width), shape)


_pooling_gradient(
    pooling.max_pool2d_backward,
    "The gradient of `max_pool2d`. Each window's goes to its first largest cell.",
)
_pooling_gradient(pooling.avg_pool2d_backward, "The gradient of `avg_pool2d`.")


@builtin("relu_backward", activations.relu_backward)
def relu_backward(site: Site, input: Numbers, dout: Numbers) -> Matrix:
    """`dout` where `input` is above 0, and 0 elsewhere."""
    _require_same_shape("dout", dout, input)
    return in_floats(site, (input, dout), input.shape)


@builtin("batch_norm2d_backward", per_channel.batch_norm2d_backward)
def batch_norm2d_backward(
    site: Site,
    mean: Numbers,
    inv_var: Numbers,
    input: Numbers,
    dout: Numbers,
    gamma: Numbers,
    eps: float = 1e-5,
) -> tuple[Matrix, Matrix, Matrix]:
    """The gradients of `batch_norm2d_train` for its input, gamma (C x 1) and beta (C x 1).

    `mean` and `invVar` are its results. `eps` is not used: it is part of `invVar`.
    """
    _require_same_shape("dout", dout, input)
    vectors = channel_vectors(input, mean=mean, invVar=inv_var, gamma=gamma)
    require_batch(input)
    return in_floats(site, (input, dout, *vectors), input.shape, (gamma.size, 1), (gamma.size, 1))
