"""Normalization from its moments, and the scales and biases that follow a layer."""

from typing import Any

from daphne_py.onnx.graph import layout
from daphne_py.onnx.graph.cellwise import squared
from daphne_py.onnx.graph.tensor import Tensor, call, unless
from daphne_py.onnx.patterns.matching import either_way, is_call, is_literal

# The number of arguments that a layer has when a factor or a summand can become its next one.
_NEXT_ARGUMENT = {
    "*": {"layer_norm": 1, "rms_norm": 1, "group_norm": 2},
    "+": {"layer_norm": 2, "group_norm": 3, "linear": 2, "conv2d": 2, "conv1d": 2},
}


def normalization(result: Tensor) -> Tensor | None:
    """`x / sqrt(mean(x ^ 2) + eps)` over the last dim, where x may have had its mean taken off."""
    pairs = [(x, _under_inverse_root(factor)) for x, factor in either_way(result, "*")]
    if result.op == "/":
        pairs = [(result.args[0], _under_root(result.args[1]))]
    for x, radicand in pairs:
        for moment, eps in either_way(radicand, "+"):
            squares = _averaged(moment)
            if (
                is_literal(eps)
                and eps >= 0
                and squares
                and (base := squared(squares))
                and base is x
            ):
                if base.op == "-" and _averaged(base.args[1]) is base.args[0]:
                    uncentred: Tensor = base.args[0]
                    return uncentred.like("layer_norm", eps=unless(float(str(eps)), 1e-5))
                return base.like("rms_norm", eps=float(str(eps)))
    return None


def _under_root(x: Any) -> Any:
    is_root = is_call(x, "sqrt", "onnx.root") or (is_call(x, "^") and is_literal(x.args[1], 0.5))
    return x.args[0] if is_root else None


def _under_inverse_root(x: Any) -> Any:
    if is_call(x, "/") and is_literal(x.args[0], 1):
        return _under_root(x.args[1])
    return x.args[0] if is_call(x, "^") and is_literal(x.args[1], -0.5) else None


def _averaged(x: Any) -> Any:
    """What it is the mean of, over the last dim."""
    return x.args[0] if is_call(x, "mean") and x.options["over"] == [x.rank - 1] else None


def grouped_normalization(result: Tensor) -> Tensor | None:
    """PyTorch writes it as the instance normalization of an input with a channel for each group."""
    if result.op != "reshape" or not is_call(norm := result.args[0], "group_norm"):
        return None
    grouped, groups, *vectors = norm.args
    if grouped.op != "reshape" or len(vectors) != 2 or any(each.value is None for each in vectors):
        return None
    x: Tensor = grouped.args[0]
    fits = x.dims == result.dims and x.rank > 1 and grouped.dims[:2] == (x.dims[0], groups)
    if not (fits and isinstance(x.dims[1], int) and x.dims[1] % groups == 0):
        return None
    is_neutral = (vectors[0].value == 1).all() and not vectors[1].value.any()
    return x.like("group_norm", groups, **norm.options) if is_neutral else None


def scale_or_bias(result: Tensor) -> Tensor | None:
    counts = _NEXT_ARGUMENT.get(result.op, {})
    for layer, other in either_way(result, result.op) if counts else ():
        if is_call(layer, *counts) and len(layer.args) == counts[layer.op] and layer.rank:
            axis = 1 if layer.op.startswith(("conv", "group")) else layer.rank - 1
            spread = layout.replaced((1,) * layer.rank, axis, layer.dims[axis])
            vector = other.args[0] if is_call(other, "reshape") else other
            if is_call(vector, "weight", "constant") and other.dims == spread:
                args = *layer.args, layout.reshape(vector, [layer.dims[axis]])
                return call(layer.op, layer.dtype, layer.dims, *args, **layer.options)
    return None
