"""The same convolutions in PyTorch and ONNX Runtime, where those are installed."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.workloads import Workload
from daphne_kernels.registry import Array
from daphne_kernels.system import threads

Peer = Callable[[], Any]


def installed(*modules: str) -> bool:
    return all(map(importlib.util.find_spec, modules))


def pytorch(workload: Workload, operands: tuple[Array, ...], backward: bool) -> dict[str, Peer]:
    """On tensors that are already in each of PyTorch's layouts."""
    if not installed("torch"):
        return {}
    import torch

    torch.set_num_threads(threads.count())
    given, filters, bias = map(torch.from_numpy, operands)
    size = workload.geometry.height.out if backward else workload.size
    given = given.reshape(len(given), -1, size, size)
    filters = filters.reshape(len(filters), -1, workload.window, workload.window)
    bias = bias.flatten()
    sliding = [workload.stride] * 2, [workload.padding] * 2, [workload.dilation] * 2

    def in_layout(layout: Any) -> Peer:
        x, w = given.contiguous(memory_format=layout), filters.contiguous(memory_format=layout)
        if not backward:
            return lambda: torch.nn.functional.conv2d(x, w, bias, *sliding, workload.groups)
        shape = workload.images, workload.channels, workload.size, workload.size
        images = torch.empty(shape, dtype=x.dtype, memory_format=layout)  # only its shape is used
        rest = (None, *sliding, False, [0, 0], workload.groups, [True, False, False])
        return lambda: torch.ops.aten.convolution_backward(x, images, w, *rest)[0]

    return {
        "contiguous": in_layout(torch.contiguous_format),
        "channels-last": in_layout(torch.channels_last),
    }


def onnx_runtime(workload: Workload, images: Array, filters: Array, bias: Array) -> Peer:
    """A model of one f32 layer. Its weights are constants, which are repacked before timing."""
    onnx, runtime = map(importlib.import_module, ("onnx", "onnxruntime"))
    helper, single = onnx.helper, onnx.TensorProto.FLOAT
    x = images.reshape(len(images), -1, workload.size, workload.size)
    weights = filters.reshape(len(filters), -1, workload.window, workload.window)
    sliding = {"strides": [workload.stride] * 2, "pads": [workload.padding] * 4}
    sliding["dilations"] = [workload.dilation] * 2
    graph = helper.make_graph(
        [helper.make_node("Conv", ["X", "W", "b"], ["Y"], group=workload.groups, **sliding)],
        "conv",
        [helper.make_tensor_value_info("X", single, x.shape)],
        [helper.make_tensor_value_info("Y", single, None)],
        list(map(onnx.numpy_helper.from_array, (weights, np.ravel(bias)), ("W", "b"))),
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads.count()
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"X": x})[0]
