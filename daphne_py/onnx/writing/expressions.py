"""The text of one expression."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from daphne_py.onnx.graph.sizes import Dim, Size, Unknown, are_equal, product, unknown
from daphne_py.onnx.graph.tensor import FLOAT32, INT64, DType, Tensor, are_fixed
from daphne_py.onnx.writing.names import string
from daphne_py.onnx.writing.weights import is_uniform
from daphne_py.values.types import BY_DTYPE

_LEVELS = ["||", "&&", "== != < <= > >=", "+ -", "* /", "%", "^"]
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS) for op in ops.split()}
_UNARY, _ATOM = len(_LEVELS), len(_LEVELS) + 1


class Text(NamedTuple):
    text: str
    precedence: int = _ATOM

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def held_as(dtype: DType) -> DType:
    return FLOAT32 if dtype == np.float16 else dtype


def type_name(dtype: DType) -> str:
    return str(BY_DTYPE[held_as(dtype)])


def _binary(op: str, left: Text, right: Text) -> Text:
    level = _PRECEDENCE[op]
    return Text(
        f"{left.within(_ATOM if op == '^' else level)} {op} {right.within(level + 1)}", level
    )


def _literal(value: Any) -> Text:
    if isinstance(value, bool | np.bool_):
        return Text(str(value).lower())
    if isinstance(value, np.float16 | np.float32):
        text = f"{np.float32(value)!s}f"
    elif isinstance(value, np.uint64):
        text = f"{value}u"
    elif isinstance(value, np.integer) and value.dtype != INT64:
        return Text(f"as.{type_name(value.dtype)}({value})")
    elif isinstance(value, int | np.integer) and not -(2**63) < value < 2**63:
        text = f"({1 - 2**63} - 1)" if value < 0 else str(2**63 - 1)
    else:
        text = str(value)
    return Text(text, _UNARY if text.startswith("-") else _ATOM)


class Expressions:
    """`variables` has the tensors that are not written out, and `sizes` the named sizes."""

    def __init__(
        self, variables: Mapping[Tensor, str], sizes: Mapping[Dim, str], keys: Mapping[Tensor, str]
    ) -> None:
        self.variables, self.sizes, self.keys = variables, sizes, keys

    def of(self, value: Any) -> Text:
        """A list is an option, which is one number if it has one. A tuple is always a column."""
        if isinstance(value, Tensor):
            return Text(self.variables[value]) if value in self.variables else self.computing(value)
        if isinstance(value, Size):
            return self._size(value)
        if isinstance(value, list) and len(value) == 1:
            return self.of(value[0])
        if isinstance(value, list | tuple):
            return Text(f"[{', '.join(self.of(each).text for each in value)}]")
        return Text(string(value)) if isinstance(value, str) else _literal(value)

    def computing(self, x: Tensor) -> Text:
        if x in self.keys:
            member = f"P[{string(self.keys[x])}]"
            return Text(f"stopGrad({member})" if x.is_float and x.op != "weight" else member)
        if x.op == "constant" and is_uniform(x):
            return self._filled(x.value.flat[0] if x.value.size else x.dtype.type(0), x.dims)
        if x.is_foldable:
            cells = self._shaped(self.of(tuple(x.value.flat)), x.dims)
            is_cast = x.op == "sizes" and x.dtype != INT64
            return self._call(f"as.{type_name(x.dtype)}", cells) if is_cast else cells
        if x.op in _PRECEDENCE:
            return _binary(x.op, *map(self.of, x.args))
        if x.op in ("minus", "!"):
            return Text(("!" if x.op == "!" else "-") + self.of(x.args[0]).within(_ATOM), _UNARY)
        if x.op == "fill":
            return self._filled(x.args[0], x.args[1:])
        if x.op == "reshape":
            return self._reshaped(x.args[0], x.args[1:])
        return self._call(
            f"as.{type_name(x.dtype)}" if x.op == "as" else x.op, *x.args, **x.options
        )

    def _call(self, function: str, /, *args: Any, **options: Any) -> Text:
        given = [(each if type(each) is Text else self.of(each)).text for each in args]
        given += [f"{name}={self.of(each).text}" for name, each in options.items()]
        return Text(f"{function}({', '.join(given)})")

    def _shaped(self, cells: Text, dims: Sequence[Dim]) -> Text:
        return self._call("reshape" if dims else "squeeze", cells, *dims)

    def _filled(self, value: Any, dims: Sequence[Dim]) -> Text:
        if len(dims) > 1:
            return self._call("fill", value, *dims)
        return self._shaped(self._call("fill", value, product(dims), 1), dims)

    def _reshaped(self, x: Tensor, dims: tuple[Dim, ...]) -> Text:
        """In the words that need no sizes, where there are such."""
        if x.rank > 2 and dims == (x.dims[0], product(x.dims[1:])):
            return self._call("flatten", x, 1)
        if dims and not are_fixed(dims):
            for op, more, fewer in (("unsqueeze", dims, x.dims), ("squeeze", x.dims, dims)):
                if axes := _added_ones(more, fewer):
                    return self._call(op, x, axes)
        return self._shaped(self.of(x), dims)

    def _size(self, size: Size) -> Text:
        terms = []
        for term, coefficient in size.terms.items():
            factors = sorted(self._unknown(each) for each, power in term for _ in range(power))
            factors += [_literal(abs(coefficient))] * (abs(coefficient) != 1 or not term)
            whole = factors[0]
            for factor in factors[1:]:
                whole = _binary("*", whole, factor)
            terms.append((coefficient < 0, not term, whole))
        (is_negative, _, total), *others = sorted(terms)
        total = Text(f"-{total.within(_ATOM)}", _UNARY) if is_negative else total
        for is_negative, _, whole in others:
            total = _binary("-" if is_negative else "+", total, whole)
        return total

    def _unknown(self, each: Unknown) -> Text:
        if name := self.sizes.get(unknown(*each)):
            return Text(name)
        if each.op == "cell":
            return Text(f"as.scalar<si64>({self.of(each.left).within(_ATOM)}[{each.right}, 0])")
        if each.op == "/":
            return _binary("/", self.of(each.left), self.of(each.right))
        return self._call(*each)


def _added_ones(more: Sequence[Dim], fewer: Sequence[Dim]) -> list[int]:
    """The axes of size 1 that make all the difference, if any do."""
    left, axes = list(fewer), []
    for axis, size in enumerate(more):
        if left[:1] == [size]:
            del left[0]
        elif are_equal(size, 1):
            axes.append(axis)
        else:
            return []
    return [] if left else axes
