"""Layers as replay runs them: with channels last, and with cell-wise work before the store.

An image in a row is H x W x C here, and filters lie as ever. An epilogue's operand 0 is the layer's
own result, as a matrix with a column for each channel or feature. Its other operands come last in
the call, and have the result's type: a number, a row, or a matrix of that very shape.
"""

from typing import TypeAlias

from daphne_kernels.fusion import Step
from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.reference import pooling
from daphne_kernels.reference.convolution import conv2d
from daphne_kernels.reference.features.linear import linear
from daphne_kernels.registry import OPERATIONS, Array, Operation, Traits, operation, operation_with

Epilogue: TypeAlias = tuple[Step, ...]  # each names an operation; empty if there is nothing to do
_LAYER = Traits(vectors=slice(2, 3), weights=slice(1, 3))


def suits_epilogue(operation: Operation) -> bool:
    """For operands and a result of one float type."""
    traits = operation.traits
    return traits.cellwise and (traits.fusable or traits.traceable) and not traits.has_domain


def finished(
    result: Array, channels: int, epilogue: Epilogue, operands: tuple[Array, ...]
) -> Array:
    given, values = (result.reshape(-1, channels), *operands), []
    for name, _, inputs in epilogue:
        if name == "operand":
            values.append(given[inputs[0]])
        else:
            values.append(OPERATIONS[name].reference(*(values[at] for at in inputs)))
    return values[-1].reshape(result.shape) if values else result


def _swapped(images: Array, first: int) -> Array:
    """Each image as the transpose of a matrix with `first` rows."""
    return images.reshape(len(images), first, -1).swapaxes(1, 2).reshape(images.shape)


@operation_with(_LAYER)
def fused_linear(
    inputs: Array, weights: Array, bias: Array | None, epilogue: Epilogue, *operands: Array
) -> Array:
    """A token to a row. The weights are outputs x inputs, and may have any strides."""
    return finished(linear(inputs, weights, bias, 1), len(weights), epilogue, operands)


@operation_with(_LAYER)
def fused_conv2d(
    images: Array,
    filters: Array,
    bias: Array | None,
    geometry: ConvGeometry,
    epilogue: Epilogue,
    *operands: Array,
) -> Array:
    planes = _swapped(images, geometry.height.size * geometry.width.size)
    result = _swapped(conv2d(planes, filters, bias, geometry), geometry.filters)
    return finished(result, geometry.filters, epilogue, operands)


@operation
def max_pool2d_channels_last(images: Array, channels: int, height: Axis, width: Axis) -> Array:
    planes = _swapped(images, height.size * width.size)
    return _swapped(pooling.max_pool2d(planes, channels, height, width), channels)


@operation
def avg_pool2d_channels_last(images: Array, channels: int, height: Axis, width: Axis) -> Array:
    planes = _swapped(images, height.size * width.size)
    return _swapped(pooling.avg_pool2d(planes, channels, height, width), channels)
