"""Attention, from two products and a softmax on batch, heads, tokens, features.

The builtin takes the heads side by side. The rule merges them before it and splits them after it,
and those steps cancel against the model's own.
"""

import math
from typing import Any

from daphne_py.onnx.graph import layout
from daphne_py.onnx.graph.cellwise import cellwise
from daphne_py.onnx.graph.tensor import Tensor, call, constant
from daphne_py.onnx.patterns.matching import either_way, is_call, is_close, is_literal

_SWAP_HEADS = 0, 2, 1, 3
_ABSORBS_ANY_SCORE = -1e30
_MOST_STEPS = 4  # masks or factors in a row


def batched_transpose(result: Tensor) -> Tensor | None:
    """A transpose for which the leading dims were joined, and then split again."""
    if result.op == "reshape" and result.rank > 2 and is_call(moved := result.args[0], "permute"):
        joined = moved.args[0]
        is_swap = moved.args[1:] == (0, 2, 1) and moved.dims[1:] == result.dims[-2:]
        if is_swap and joined.op == "reshape":
            return layout.transposed(layout.reshape(joined, (*result.dims[:-2], *joined.dims[1:])))
    return None


def attention(result: Tensor) -> Tensor | None:
    if result.op != "matmul" or result.rank not in (3, 4):
        return None
    shares, values = result.args
    if shares.op == "where" and is_call(test := shares.args[0], "isNan"):
        # The zeros for a query that sees no key, which the builtin gives too.
        is_guard = is_literal(shares.args[1], 0) and test.args[0] is shares.args[2]
        shares = shares.args[2] if is_guard else shares
    if shares.op != "softmax" or shares.options["over"] != -1:
        return None
    if not (found := _unmasked(shares.args[0], _MOST_STEPS)):
        return None
    scores, scale, mask = found
    (queries, by_queries), (keys, by_keys) = map(_unscaled, scores.args)
    if not queries.rank == keys.rank == values.rank == result.rank:
        return None
    parts = queries, layout.transposed(_unfused(keys)), values
    if len({each.dims[:-2] for each in (*parts, result)}) > 1:
        return None
    if scores.dims[:-1] != shares.dims[:-1] or scores.dims[-1] == 1 != shares.dims[-1]:
        return None  # a mask repeats the scores
    heads, width = queries.dims[1] if result.rank == 4 else 1, queries.dims[-1]
    if not (isinstance(heads, int) and isinstance(width, int) and width):
        return None
    scale *= by_queries * by_keys
    if layout.repeated_cell(mask) == 0:
        mask = None
    elif result.rank == 3:
        mask = layout.reshape(mask, (mask.dims[0], 1, *mask.dims[1:]))
    usual = is_close(scale, 1 / math.sqrt(width), result)
    options = {"bias": mask, "scale": None if usual else scale}
    if result.rank == 3:
        return call("attention", result.dtype, result.dims, *parts, 1, **options)
    batch, _, tokens, features = result.dims
    merged = [_side_by_side(_unfused(each)) for each in parts]
    dims = batch, tokens, heads * features
    joined = call("attention", result.dtype, dims, *merged, heads, **options)
    return layout.permute(layout.reshape(joined, (batch, tokens, heads, features)), _SWAP_HEADS)


def _unmasked(x: Any, depth: int) -> tuple[Tensor, float, Any] | None:
    """The product of queries and keys, its factor, and all that is added to it."""
    if not (depth and isinstance(x, Tensor)):
        return None
    scores, scale = _unscaled(x)
    if scores.op == "matmul":
        return scores, scale, constant(0, x.dtype)
    for inner, mask in either_way(x, "+"):
        if isinstance(mask, Tensor) and (found := _unmasked(inner, depth - 1)):
            return *found[:2], cellwise("+", found[2], mask)
    if x.op == "where" and isinstance(condition := x.args[0], Tensor):
        for kept, filler, order in ((*x.args[1:], 1), (*x.args[:0:-1], -1)):
            is_hidden = is_literal(filler) and float(filler) < _ABSORBS_ANY_SCORE
            if is_hidden and (found := _unmasked(kept, depth - 1)):
                branches = found[2], constant(filler, x.dtype)
                return *found[:2], cellwise("where", condition, *branches[::order])
    return None


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    scale = 1.0
    for _ in range(_MOST_STEPS):
        if x.op == "/" and is_literal(x.args[1]) and x.args[1]:
            x, scale = x.args[0], scale / float(x.args[1])
        for inner, factor in either_way(x, "*"):
            if is_literal(factor):
                x, scale = inner, scale * float(factor)
    return x, scale


def _side_by_side(x: Tensor) -> Tensor:
    batch, heads, tokens, features = x.dims
    return layout.reshape(layout.permute(x, _SWAP_HEADS), (batch, tokens, heads * features))


def _unfused(x: Tensor) -> Tensor:
    """Where one projection gives queries, keys and values, a part is a slice of its features."""
    if x.op == "permute":
        return layout.permute(_unfused(x.args[0]), x.args[1:])
    part = x.args[0] if x.op == "reshape" and x.args[0].dims == (1, *x.dims) else x
    is_one = part.op == ("take" if part is x else "slice") and part.args[1] == 0
    if not (is_one and isinstance(at := part.args[2], int) and at >= 0 and not part.options):
        return x
    if not is_call(stacked := part.args[0], "permute") or stacked.args[1:] != (2, 0, 3, 1, 4):
        return x
    batch, tokens, count, heads, features = stacked.args[0].dims
    fused = layout.reshape(stacked.args[0], (batch, tokens, count * heads * features))
    own = layout.cut(fused, 2, at * heads * features, (at + 1) * heads * features)
    return layout.permute(layout.reshape(own, (batch, tokens, heads, features)), _SWAP_HEADS)
