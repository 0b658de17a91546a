"""Calls that work cell by cell, with NumPy's broadcasting and the model's types."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from daphne_py.onnx.graph import sizes
from daphne_py.onnx.graph.layout import fill, repeated_cell, reshape, with_rank
from daphne_py.onnx.graph.tensor import (
    BOOL,
    DType,
    Tensor,
    call,
    constant,
    folded,
    number,
    weight,
)


def _divide(a: Any, b: Any) -> Any:
    if a.dtype.kind != "f" and not b.all():
        raise ValueError("it divides an integer by zero")
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": _divide,
    "%": np.fmod,
    "^": np.float_power,
    "min": np.minimum,
    "max": np.maximum,
    "where": np.where,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&&": np.logical_and,
    "||": np.logical_or,
    "!": np.logical_not,
    "minus": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "onnx.root": np.sqrt,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "sin": np.sin,
    "cos": np.cos,
}


def _decided(a: sizes.Dim, b: sizes.Dim) -> bool:
    if (answer := sizes.are_equal(a, b)) is None:
        raise LookupError
    return answer


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": sizes.quotient,
    "%": lambda a, b: a - sizes.quotient(a, b) * b,
    "min": sizes.smaller,
    "max": sizes.larger,
    "minus": lambda a: -a,
    "==": _decided,
    "where": lambda condition, a, b: a if condition else b,
}
_NEUTRAL = {"*": 1, "/": 1, "^": 1, "+": 0, "-": 0, "&&": True, "||": False}


def cellwise(op: str, *given: Any, dtype: DType | None = None) -> Tensor:
    """A plain number takes the type of the last tensor, as the result does by default."""
    common = [each for each in given if isinstance(each, Tensor)][-1].dtype
    operands = [each if isinstance(each, Tensor) else constant(each, common) for each in given]
    dtype, rank = dtype or common, max(each.rank for each in operands)
    dims = [
        functools.reduce(lambda a, b: None if a is None else sizes.broadcast(a, b), along)
        for along in zip(*((1,) * (rank - each.rank) + each.dims for each in operands), strict=True)
    ]
    if known := _known(op, operands, dims, dtype):
        return known
    if any(each.op == "fill" for each in operands) and None not in dims:
        cells = [repeated_cell(each) for each in operands]
        is_uniform = all(cell is not None for cell in cells)
        if is_uniform and (known := _known(op, list(map(constant, cells)), [], dtype)):
            return fill(number(known), dims)
    args = [
        number(each) if each.op == "constant" and each.value.size == 1 else with_rank(each, rank)
        for each in operands
    ]
    if not any(isinstance(each, Tensor) for each in args):
        args[0] = with_rank(operands[0], rank)
    if op in _NEUTRAL:
        for kept, other in [args, args[::-1]][: 1 if op in "-/^" else 2]:
            if isinstance(other, np.generic) and other == _NEUTRAL[op] and kept.dtype == dtype:
                return kept
    if rank == 2 and not any(isinstance(each, Tensor) and list(each.dims) == dims for each in args):
        # With two dims, a row does not broadcast against a column. With three it does.
        args = [with_rank(each, 3) if isinstance(each, Tensor) else each for each in args]
        result = call(op, dtype, [1, *dims], *args)
        return reshape(result, result.dims[1:])
    return call(op, dtype, dims, *args)


def _known(op: str, operands: list[Tensor], dims: list[Any], dtype: DType) -> Tensor | None:
    function = None if op == "^" and dtype.kind != "f" else _ON_NUMBERS.get(op)
    if any(each.op == "sizes" for each in operands):
        function = np.frompyfunc(_ON_SIZES[op], len(operands), 1) if op in _ON_SIZES else None
    try:
        return folded(function, operands, dims, dtype) if function else None
    except LookupError:  # a comparison that depends on the input
        return None


def cast(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype == dtype:
        return x
    if x.op == "sizes" and dtype.kind == "i" and dtype.itemsize >= 4:
        return constant(x.value, dtype)
    if x.op == "constant" or (x.op == "weight" and dtype.kind == "f"):
        with np.errstate(all="ignore"):
            cells = x.value.astype(dtype)
        return weight(x.name, cells) if x.op == "weight" else constant(cells)
    if dtype == BOOL:
        return cellwise("!=", x, 0, dtype=BOOL)
    if dtype == np.float16 and x.dtype != BOOL:
        return call("onnx.half", dtype, x.dims, x)
    return converted(x, dtype)


def converted(x: Tensor, dtype: DType) -> Tensor:
    """Always a cast in the script, for where DaphneDSL's type may not be the model's."""
    return call("as", dtype, x.dims, x)


def root(x: Tensor) -> Tensor:
    """DaphneDSL's `sqrt` refuses a negative value, where ONNX gives NaN."""
    return cellwise("sqrt" if _is_never_negative(x) else "onnx.root", x)


def _is_never_negative(x: Any, depth: int = 6) -> bool:
    if not isinstance(x, Tensor):
        return bool(x >= 0)
    if x.op == "constant":
        return not (x.value < 0).any()
    if not depth:
        return False
    if x.op in ("reshape", "slice", "expand", "fill") or (x.is_float and x.op in ("sum", "mean")):
        return _is_never_negative(x.args[0], depth - 1)
    if x.is_float and x.op == "+":
        return all(_is_never_negative(each, depth - 1) for each in x.args)
    return x.is_float and squared(x) is not None


def squared(x: Tensor) -> Tensor | None:
    """What it is the square of."""
    is_power = x.op == "^" and isinstance(x.args[1], np.generic) and x.args[1] == 2
    return x.args[0] if is_power or (x.op == "*" and x.args[0] is x.args[1]) else None
