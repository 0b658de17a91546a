"""An ONNX file in ONNX Runtime and in OpenVINO, each told the sizes of the inputs beforehand."""

import importlib
from collections.abc import Mapping
from pathlib import Path

from benchmarks.networks.contest import Action
from daphne_kernels.registry import Array
from daphne_kernels.system import threads


def free_sizes(path: Path, inputs: Mapping[str, Array]) -> dict[str, int]:
    """What these inputs make of the sizes that the model only names."""
    return {
        dim.dim_param: size
        for each in importlib.import_module("onnx").load(path).graph.input
        for dim, size in zip(each.type.tensor_type.shape.dim, inputs[each.name].shape, strict=True)
        if dim.dim_param
    }


def onnx_runtime(path: Path, inputs: Mapping[str, Array], sizes: Mapping[str, int]) -> Action:
    runtime = importlib.import_module("onnxruntime")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads.count()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)[0]


def openvino(path: Path, inputs: Mapping[str, Array]) -> Action:
    core = importlib.import_module("openvino").Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # it would take bf16 where the processor has that
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads.count(),
        "ENABLE_HYPER_THREADING": True,  # or it would use fewer threads than the others
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True)[0]
