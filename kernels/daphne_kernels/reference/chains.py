"""A few cell-wise steps on a batch as one operation, into which `grad` joins a network's layers."""

from typing import Any

from daphne_kernels.reference.features.activations import relu, relu_backward
from daphne_kernels.reference.per_channel import (
    batch_norm_scale,
    by_channel,
    moment_results,
    moments,
)
from daphne_kernels.registry import Array, Traits, operation, operation_with


@operation
def chain(cells: Array, steps: tuple[str, ...], *operands: Array) -> Array:
    """Each step changes the cells, and takes the operands that it needs.

    "norm" may come first, and takes each channel's mean, scale and shift. "add" takes cells to
    add, "gate" takes a ReLU's result and passes its gradient on, and "relu" takes nothing.
    """
    rest = iter(operands)
    for step in steps:
        if step == "norm":
            mean, scale, shift = (next(rest).reshape(-1, 1) for _ in range(3))
            cells = ((by_channel(cells, mean.size) - mean) * scale + shift).reshape(cells.shape)
        elif step == "add":
            cells = cells + next(rest)
        elif step == "gate":
            cells = relu_backward.reference(next(rest), cells)
        else:
            cells = relu.reference(cells)
    return cells


@operation_with(Traits(vectors=slice(1, 5)))
def batch_norm2d_moments(images: Array, gamma: Array, beta: Array, *others: Any) -> Any:
    """`batch_norm2d_train` without its last pass: the scale for "norm" is its first result."""
    mean, variance = moments(images, gamma.size)
    scale = batch_norm_scale.reference(gamma, variance[:, 0], others[2])
    return scale, *moment_results(mean, variance, *others)
