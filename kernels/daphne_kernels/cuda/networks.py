"""The network operations that have CUDA kernels of our own."""

from functools import partial
from typing import Any

from daphne_kernels.cuda import direct_plan, layers
from daphne_kernels.cuda.direct import Direct
from daphne_kernels.cuda.im2col import Im2col
from daphne_kernels.cuda.launch import Launcher
from daphne_kernels.cuda.naive import Naive
from daphne_kernels.reference import convolution, per_channel, pooling
from daphne_kernels.reference.features import probabilities
from daphne_kernels.registry import Answer, Cannot, Kernel, Operation, Run, always

_CONVOLUTIONS = {
    convolution.conv2d: "forward",
    convolution.conv2d_backward_data: "backward_data",
    convolution.conv2d_backward_filter: "backward_filter",
}
_LAYERS: dict[Operation, Run] = {
    pooling.max_pool2d: partial(layers.pool, "max_pool"),
    pooling.avg_pool2d: partial(layers.pool, "avg_pool"),
    per_channel.batch_norm_scale: layers.batch_norm_scale,
    per_channel.batch_norm2d: layers.batch_norm2d,
    probabilities.softmax: layers.softmax,
    pooling.max_pool2d_backward: layers.max_pool2d_backward,
    pooling.max_pool2d_select: layers.max_pool2d_select,
    pooling.avg_pool2d_backward: layers.avg_pool2d_backward,
    per_channel.batch_norm2d_train: layers.batch_norm2d_train,
    per_channel.batch_norm2d_backward: layers.batch_norm2d_backward,
}


def operations(cupy: Any) -> dict[Operation, Operation]:
    """For each reference operation, one that takes the same operands as device arrays.

    Every result has the operands' float type. Nothing is compiled until a kernel runs.
    """
    gpu = Launcher(cupy)

    def on_gpu(kernel: Run, *operands: Any) -> Any:
        """Kernels know nothing of strides."""
        dense = (cupy.ascontiguousarray(x) if isinstance(x, cupy.ndarray) else x for x in operands)
        return kernel(gpu, *dense)

    found = {each: each.elsewhere(partial(on_gpu, run), "cuda") for each, run in _LAYERS.items()}
    for each, role in _CONVOLUTIONS.items():
        direct, im2col, naive = (
            partial(on_gpu, partial(_convolve, method, role)) for method in (Direct, Im2col, Naive)
        )
        faster = Kernel("direct", partial(_direct, direct, role)), Kernel("im2col", always(im2col))
        found[each] = each.elsewhere(naive, "naive", *faster)
    return found


def _direct(run: Run, role: str, *operands: Any) -> Answer:
    reason = direct_plan.obstacle(operands[-1], role == "backward_data")
    return Cannot(reason) if reason else run


def _convolve(method: type[Naive], role: str, gpu: Launcher, *operands: Any) -> Any:
    *arrays, geometry = operands
    method = method if len(arrays[0]) else Im2col  # which launches nothing for an empty batch
    return getattr(method(gpu, geometry), role)(*arrays)
