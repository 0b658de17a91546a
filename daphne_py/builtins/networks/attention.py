"""Attention"""

import math

from daphne_kernels.reference.elementwise import select
from daphne_kernels.reference.features import attention as kernels
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, Numbers, as_cell
from daphne_py.builtins.site import Site
from daphne_py.builtins.tensors.layout import reshaped
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.dims import Dims, dims_text, shape_of
from daphne_py.values.matrix import Matrix
from daphne_py.values.taped import source_of
from daphne_py.values.types import F32, F64, ValueType


def _mismatch(message: str, hint: str | None = None) -> DaphneError:
    return DaphneError("shape-mismatch", message, hint=hint)


def _batched(name: str, tensor: Matrix, heads: int) -> Dims:
    """Its dims as (batch, tokens, features)."""
    if len(tensor.dims) not in (2, 3):
        wanted = "(batch, tokens, features) or (tokens, features)"
        raise _mismatch(f"`{name}` of attention must be {wanted}, not {dims_text(tensor.dims)}")
    if not heads or tensor.dims[-1] % heads:
        raise _mismatch(
            f"the {dims_text(tensor.dims)} `{name}` has {counted(tensor.dims[-1], 'feature')}, "
            f"which cannot be divided among {counted(heads, 'head')}"
        )
    return (1, *tensor.dims)[-3:]


def _require_fit(given: dict[str, Matrix], dims: dict[str, Dims]) -> None:
    for first, second, axis, what in (
        ("queries", "keys", 0, "batch size"),
        ("keys", "values", 0, "batch size"),
        ("keys", "values", 1, "number of tokens"),
        ("queries", "keys", 2, "number of features"),
    ):
        if dims[first][axis] != dims[second][axis]:
            raise _mismatch(
                f"the {dims_text(given[first].dims)} `{first}` and "
                f"the {dims_text(given[second].dims)} `{second}` "
                f"must have the same {what}, not {dims[first][axis]} and {dims[second][axis]}"
            )


def _mask_dims(name: str, mask: Matrix, wanted: Dims) -> Dims:
    dims = (1,) * (4 - len(mask.dims)) + mask.dims
    if len(dims) == 4 and all(own in (1, size) for own, size in zip(dims, wanted, strict=True)):
        return dims
    batch, _, queries, keys = wanted
    hint = None
    if mask.rows == batch and mask.cols in (keys, queries * keys):
        hint = f"for each sample's own {name}, give reshape({name}, {batch}, 1, -1, {keys})"
    raise _mismatch(
        f"the {dims_text(mask.dims)} `{name}` does not broadcast to "
        f"(batch, heads, queries, keys) = {dims_text(wanted)}",
        hint,
    )


def _additive(site: Site, mask: Matrix, dims: Dims, common: ValueType) -> Matrix:
    spec = shape_of(dims), common
    is_learned, mask = source_of(mask) is not None, reshaped(site, mask, dims)
    if not mask.type.is_float:
        return site.apply(select, (mask, as_cell(0, common), as_cell(-math.inf, common)), spec)
    mask = site.cast(mask, common)
    return mask if is_learned else site.apply(kernels.additive_mask, (mask,), spec)


@builtin("attention", kernels.attention)
def attention(
    site: Site,
    queries: Numbers,
    keys: Numbers,
    values: Numbers,
    heads: Count,
    causal: bool = False,
    mask: Numbers | None = None,
    scale: float | None = None,
    bias: Numbers | None = None,
) -> Matrix:
    """`softmax(scale * queries @ t(keys) + mask) @ values` for each head, side by side.

    Each of the three is (batch, tokens, features), or (tokens, features) for one sample. The heads
    divide the features equally, and `scale` is by default 1 / sqrt(the features of a head).

    `keys` and `values` may have more tokens than `queries`. With `causal`, a query sees no later
    key, and the queries stand for the last tokens, as a key-value cache needs.

    `mask` broadcasts to (batch, heads, queries, keys) as in NumPy, so a mask for padding is
    (batch, 1, 1, keys). A mask of floats is added to the scores. A mask of integers or bools keeps
    a key where it is not zero. Comparing floats gives floats, so write `as.si64(X > 0)`: a mask of
    floats that holds just 0 and 1 is an error. A query that sees no key gives zeros.

    `bias` broadcasts as `mask` does, and is added to the scores whatever it holds. Give one of the
    two at most.
    """
    given = {"queries": queries, "keys": keys, "values": values}
    dims = {name: _batched(name, tensor, heads) for name, tensor in given.items()}
    _require_fit(given, dims)
    (batch, tokens, features), (_, seen, outputs) = dims["queries"], dims["values"]
    if causal and tokens > seen:
        counts = f"{counted(tokens, 'query token')} and {counted(seen, 'key token')}"
        raise _mismatch(f"causal attention needs a key for each query, but has {counts}")
    common = F32 if all(each.type is F32 for each in given.values()) else F64
    mask_dims: Dims = (1, 1, 1, 1)
    if bias is not None:
        if mask is not None:
            raise DaphneError("arguments", "attention takes `mask` or `bias`, but not both")
        mask_dims = _mask_dims("bias", bias, (batch, heads, tokens, seen))
        mask = site.cast(reshaped(site, bias, mask_dims), common)
    elif mask is not None:
        mask_dims = _mask_dims("mask", mask, (batch, heads, tokens, seen))
        mask = _additive(site, mask, mask_dims, common)
    if scale is None:
        scale = 1 / math.sqrt(features // heads or 1)
    sizes = heads, tokens, seen, features // heads, outputs // heads
    layout = kernels.Heads(*sizes, scale, causal, mask_dims[1:])
    operands = [site.cast(reshaped(site, given[name], dims[name]), common) for name in given]
    spec = shape_of((batch, tokens, outputs)), common
    result = site.apply(kernels.attention, (*operands, mask, layout), spec)
    return reshaped(site, result, (*queries.dims[:-1], outputs))
