"""Chooses what goes into the file of weights, in which layout and under which key."""

import re
from collections.abc import Iterable

import numpy as np

from daphne_py.onnx.graph.tensor import Tensor, are_fixed
from daphne_py.onnx.writing import names
from daphne_py.onnx.writing.order import users_of

_LARGEST_LITERAL = 8
_WITH_WEIGHT_AND_BIAS = "conv", "linear", "layer_norm", "rms_norm"


def lay_out_as_used(outputs: Iterable[Tensor]) -> None:
    """A weight that is only ever transposed or reshaped is stored that way. A shared one is not."""
    users = users_of(outputs)
    for x in users:
        if x.op in ("permute", "reshape") and are_fixed(x.dims):
            source = x.args[0]
            if source.op == "weight" and len(users[source]) == 1:
                move = np.transpose if x.op == "permute" else np.reshape
                x.value, x.name = move(source.value, x.args[1:]), source.name
                x.op, x.args = "weight", ()


def is_uniform(x: Tensor) -> bool:
    """Whether a constant repeats one cell, so that `fill` makes it."""
    return not any(x.value.strides) or not x.value.size


def keys_of(users: dict[Tensor, list[Tensor | None]]) -> dict[Tensor, str]:
    keys: dict[Tensor, str] = {}
    taken = {"__metadata__"}
    for x, (user, *_) in users.items():
        is_large = x.op == "constant" and x.value.size > _LARGEST_LITERAL and not is_uniform(x)
        if x.op == "weight" or is_large:
            keys[x] = names.unused(names.printable(_name(x, user)), taken)
            taken.add(keys[x])
    return keys


def _name(x: Tensor, layer: Tensor | None) -> str:
    """An exporter that rearranges a weight loses its name, but the layer may still tell it."""
    if names.is_automatic(x.name) and layer and layer.op == "group_norm":
        if (module := names.module_of(layer.name)) and x in layer.args[2:]:
            return f"{module}.{'weight' if x is layer.args[2] else 'bias'}"
    elif names.is_automatic(x.name) and layer and layer.op.startswith(_WITH_WEIGHT_AND_BIAS):
        module, bias = names.module_of(layer.name), layer.args[-1]
        if len(layer.args) == 3 and bias.name.endswith(".bias"):
            module = bias.name.removesuffix(".bias")
        if module and x in layer.args[1:]:
            return f"{module}.{'weight' if x is layer.args[1] else 'bias'}"
    return re.sub(r"\.weight_bias$", ".bias", x.name) or "constant"
