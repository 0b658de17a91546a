"""Reads a model, and refuses one that is damaged."""

import heapq
import math
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.system import memory
from daphne_py.diagnostics import DaphneError
from daphne_py.formats.problems import malformed, quoted
from daphne_py.onnx.graph.tensor import DType, Unsupported

try:
    import onnx as onnx  # the other modules take it from here
    from google.protobuf.message import DecodeError
except ImportError as error:
    _problem = f"importing a model needs the package onnx: {error}"
    raise DaphneError("option", _problem, hint="pip install 'daphpy[onnx]'") from None

_TYPES = {
    "BOOL",
    "INT8",
    "UINT8",
    "INT32",
    "UINT32",
    "INT64",
    "UINT64",
    "FLOAT16",
    "FLOAT",
    "DOUBLE",
}
_TYPE_NAMES = {number: name for name, number in onnx.TensorProto.DataType.items()}


def value_type(number: int) -> DType:
    if (name := _TYPE_NAMES.get(number, str(number))) not in _TYPES:
        raise Unsupported(f"the type {name.lower()}")
    dtype: DType = onnx.helper.tensor_dtype_to_np_dtype(number)
    return dtype


def read_model(path: Path) -> Any:
    if path.exists() and not path.is_file():
        raise malformed("it is not a regular file")
    memory.require(2 * path.stat().st_size, "the model")
    content = path.read_bytes()
    try:
        return onnx.load_model_from_string(content)
    except DecodeError:
        is_pointer = content.startswith(b"version https://git-lfs")
        hint = "it is a Git LFS pointer; `git lfs pull` fetches the model" if is_pointer else None
        raise malformed("it is truncated, or not an ONNX file", hint) from None


def opset_of(model: Any) -> int:
    """The version of the standard operators, which is 0 if only other domains are used."""
    if not (model.opset_import and model.graph.output):
        raise malformed("it is truncated, or not an ONNX model: it has no opset or no outputs")
    return int(max(e.version if e.domain in ("", "ai.onnx") else 0 for e in model.opset_import))


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def cells_of(tensor: Any, folder: Path | None) -> Array:
    """With bfloat16 widened to f32. `folder` is the only place for external data."""
    name, dims = quoted(text(tensor.name)), tuple(tensor.dims)
    is_short = tensor.data_type == onnx.TensorProto.BFLOAT16
    dtype = np.dtype(np.uint16) if is_short else value_type(tensor.data_type)
    needed = math.prod(dims) * dtype.itemsize
    try:
        if min(dims, default=0) < 0:
            raise ValueError
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            content = _external(tensor, needed, folder)
        elif tensor.HasField("raw_data"):
            content = tensor.raw_data
        else:
            content = onnx.numpy_helper.to_array(tensor).tobytes()
        cells = np.frombuffer(content, dtype).reshape(dims)
    except (ValueError, OverflowError):
        problem = f"the tensor {name} claims the dims {list(dims)}, which do not fit its data"
        raise malformed(problem) from None
    return (cells.astype(np.uint32) << 16).view(np.float32) if is_short else cells


def _external(tensor: Any, needed: int, folder: Path | None) -> bytes:
    entries = {entry.key: text(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "")
    start = f"the tensor {quoted(text(tensor.name))} has its data in {quoted(location)}"
    if folder is None:
        raise malformed(f"{start}, and this model has no folder", "give the path of the model")
    path = Path(os.path.realpath(folder / location))
    if not path.is_relative_to(os.path.realpath(folder)):
        hint = "copy the model and its data into one folder, as files and not as links"
        raise malformed(f"{start}, which leads out of the model's folder", hint)
    if not path.is_file():
        raise DaphneError("file", f"{start}, and there is no such file beside the model")
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0))
    if length not in (0, needed) or not 0 <= offset <= path.stat().st_size - needed:
        raise ValueError
    memory.require(needed, "a tensor")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(needed)


def needed_nodes(graph: Any) -> list[Any]:
    """Those that the outputs depend on, each after its inputs and otherwise in the file's order."""
    nodes = list(graph.node)
    makers: dict[str, int | None] = dict.fromkeys(
        [each.name for each in (*graph.input, *graph.initializer)]
    )
    if graph.sparse_initializer:
        raise DaphneError(
            "unsupported-model", "it has sparse initializers, which are not supported"
        )
    for at, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers:
                raise malformed(f"the value {quoted(text(name))} is defined twice")
            makers[name] = at

    def makers_of(names: Any) -> set[int]:
        if missing := [name for name in names if name not in makers]:
            raise malformed(f"the value {quoted(text(missing[0]))} is used, but never defined")
        return {at for name in names if (at := makers[name]) is not None}

    waits_for: dict[int, set[int]] = {}
    users = defaultdict(list)
    pending = makers_of([each.name for each in graph.output])
    while pending:
        at = pending.pop()
        waits_for[at] = makers_of(list(filter(None, nodes[at].input)))
        pending |= {each for each in waits_for[at] if each not in waits_for}
        for each in waits_for[at]:
            users[each].append(at)
    ready, order = sorted(at for at, others in waits_for.items() if not others), []
    while ready:
        order.append(nodes[at := heapq.heappop(ready)])
        for user in users[at]:
            waits_for[user].remove(at)
            if not waits_for[user]:
                heapq.heappush(ready, user)
    if stuck := [at for at, others in waits_for.items() if others]:
        seen, at = set(), stuck[0]
        while at not in seen:
            seen.add(at)
            at = min(waits_for[at])
        raise malformed(f"its graph has a cycle through {quoted(text(nodes[at].output[0]))}")
    return order
