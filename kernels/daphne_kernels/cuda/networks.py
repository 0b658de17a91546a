"""The network operations that have CUDA kernels of our own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from daphne_kernels.cuda import direct, im2col, layers, naive
from daphne_kernels.cuda.launch import Launcher
from daphne_kernels.reference import convolution, gradients
from daphne_kernels.reference import layers as reference
from daphne_kernels.registry import Kernel, Operation, always

_CONVOLUTIONS: dict[Operation, tuple[Callable[..., Any], ...]] = {
    convolution.conv2d: (naive.forward, im2col.forward, direct.forward),
    convolution.conv2d_backward_data: (
        naive.backward_data,
        im2col.backward_data,
        direct.backward_data,
    ),
    convolution.conv2d_backward_filter: (
        naive.backward_filter,
        im2col.backward_filter,
        direct.backward_filter,
    ),
}
_LAYERS: dict[Operation, Callable[..., Any]] = {
    reference.max_pool2d: partial(layers.pool, "max_pool"),
    reference.avg_pool2d: partial(layers.pool, "avg_pool"),
    reference.batch_norm2d: layers.batch_norm2d,
    reference.softmax: layers.softmax,
    gradients.max_pool2d_backward: layers.max_pool2d_backward,
    gradients.avg_pool2d_backward: layers.avg_pool2d_backward,
    gradients.batch_norm2d_train: layers.batch_norm2d_train,
    gradients.batch_norm2d_backward: layers.batch_norm2d_backward,
}


def operations(cupy: Any) -> dict[Operation, Operation]:
    """For each reference operation, one that takes the same operands as device arrays.

    Every result has the operands' float type. Nothing is compiled until a kernel runs.
    """
    gpu = Launcher(cupy)
    found = {
        original: original.elsewhere(partial(run, gpu), "cuda") for original, run in _LAYERS.items()
    }
    for original, runs in _CONVOLUTIONS.items():
        by_definition, unrolled, implicit = (partial(run, gpu) for run in runs)
        of_data = original is convolution.conv2d_backward_data
        found[original] = original.elsewhere(
            by_definition,
            "naive",
            Kernel("direct", partial(direct.answer, implicit, of_data)),
            Kernel("im2col", always(unrolled)),
        )
    return found
