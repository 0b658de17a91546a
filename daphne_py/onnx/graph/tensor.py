"""A tensor of the graph: an input, a known value, or the result of one call in the script."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daphne_kernels.registry import Array
from daphne_py.onnx.graph.sizes import Dim, Size, unknown

DType: TypeAlias = np.dtype[Any]
BOOL, INT64, FLOAT32, FLOAT64 = map(np.dtype, ("bool", "int64", "float32", "float64"))
MOST_FOLDED_CELLS = 1 << 20  # a larger result is left for the script to compute
_MOST_SIZES = 64
_serials = itertools.count()


class Unsupported(Exception):
    """A valid use of an operator that has no exact translation. The message completes "with"."""


@dataclass(eq=False, repr=False)
class Tensor:
    """`op` is a function or an operator of DaphneDSL, `as`, `input`, or a kind of known value.

    Those are `weight`, which can be trained, `constant`, and `sizes`, whose `value` holds ints and
    `Size`s. `dtype` is the model's. The script holds f16 as f32, and a bool as 0 or 1 of any type.
    """

    op: str
    dtype: DType
    dims: tuple[Dim, ...]
    args: tuple[Any, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    value: Any = None
    name: str = ""
    serial: int = field(default_factory=lambda: next(_serials))  # above that of every operand

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_foldable(self) -> bool:
        return self.op in ("constant", "sizes")

    def axis(self, axis: Any) -> int:
        """Counted from 0."""
        if not isinstance(axis, int):
            raise Unsupported("an axis that is not constant")
        if not -self.rank <= axis < self.rank:
            raise ValueError(f"axis {axis} is out of range for {self.rank} dims")
        return axis % self.rank

    def like(self, op: str, *args: Any, **options: Any) -> "Tensor":
        """A call on this tensor whose result has its type and dims."""
        return call(op, self.dtype, self.dims, self, *args, **options)


class Graph(NamedTuple):
    inputs: list[Tensor]
    outputs: list[tuple[str, Tensor]]
    size_names: dict[Dim, str]
    description: str


def call(
    op: str, dtype: DType, dims: Iterable[Dim | None], /, *args: Any, **options: Any
) -> Tensor:
    """A dim of None is read from the result when it is needed. Arguments of None are left out."""
    given = {name: value for name, value in options.items() if value is not None}
    result = Tensor(op, dtype, (), tuple(each for each in args if each is not None), given)
    result.dims = tuple(
        unknown("dim", result, axis) if size is None else size for axis, size in enumerate(dims)
    )
    return result


def unless(value: Any, default: Any) -> Any:
    """For an option that is not written where it has its default."""
    return None if value == default else value


def constant(value: Any, dtype: DType | None = None) -> Tensor:
    cells = np.asarray(value)
    if cells.dtype == object and any(type(cell) is Size for cell in cells.flat):
        return Tensor("sizes", dtype or INT64, cells.shape, value=cells)
    cells = cells.astype(dtype or (INT64 if cells.dtype == object else cells.dtype), copy=False)
    return Tensor("constant", cells.dtype, cells.shape, value=cells)


def weight(name: str, cells: Array) -> Tensor:
    return Tensor("weight", cells.dtype, cells.shape, value=cells, name=name)


def folded(
    function: Callable[..., Any], operands: Sequence[Tensor], dims: Sequence[Any], dtype: DType
) -> Tensor | None:
    """The result, of those dims, if it can be worked out now."""
    if not (all(each.is_foldable for each in operands) and are_fixed(dims)):
        return None
    has_sizes = any(each.op == "sizes" for each in operands)
    if math.prod(dims) > (_MOST_SIZES if has_sizes else MOST_FOLDED_CELLS):
        return None
    values = (each.value.astype(object) if has_sizes else each.value for each in operands)
    with np.errstate(all="ignore"):
        return constant(function(*values), dtype)


def are_fixed(sizes: Iterable[Any]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def integers(given: Tensor | Sequence[int]) -> list[Dim]:
    """The cells of a short vector. Later opsets made an input of many an attribute."""
    if not isinstance(given, Tensor):
        return list(given)
    if given.dtype.kind not in "iu" or given.rank > 1:
        raise ValueError("sizes and axes must be a vector of integers")
    if not isinstance(count := given.dims[0] if given.rank else 1, int):
        raise Unsupported("a number of sizes or axes that is not constant")
    if count > 1 << 16:
        raise ValueError(f"it has {count} sizes or axes")
    if given.is_foldable:
        return list(given.value.ravel().tolist())
    return [unknown("cell", given, at) for at in range(count)]


def number(given: Any) -> Any:
    """The only cell of a tensor as a literal, if it is known. Anything else stays as it is."""
    if isinstance(given, Tensor) and given.op in ("constant", "weight") and given.value.size == 1:
        return given.value.ravel()[0]
    return given
