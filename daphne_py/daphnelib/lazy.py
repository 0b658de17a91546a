"""Matrices, frames and scalars that are not computed yet, with their operators."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from daphne_py import interop
from daphne_py.daphnelib.nodes import Block, Input, Node, Part, Variable, current_block, separated
from daphne_py.daphnelib.script import evaluate
from daphne_py.values.types import BY_NAME

_WIDENED = {"int16": np.int32, "uint16": np.uint32}


class Shared:
    """What the values of one `DaphneContext` share."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options
        self.views: dict[Block, dict[str, Node]] = {}  # by the block that registered them


class Lazy:
    def __init__(self, shared: Shared, node: Node) -> None:
        self._shared = shared
        self._node = node
        self._block = current_block()  # for a copy, not that of its node

    def compute(
        self,
        type: str = "shared memory",
        verbose: bool = False,
        asTensorFlow: bool = False,
        asPyTorch: bool = False,
        shape: Sequence[int] | None = None,
        useIndexColumn: bool = False,
    ) -> Any:
        """Run all that this depends on. `type` and `verbose` change nothing."""
        result = evaluate(self._node, self._shared.options)
        if hasattr(result, "to_pandas"):
            table = result.to_pandas()
            return table.set_index("index") if useIndexColumn and "index" in table else table
        if not (hasattr(result, "shape") and (asTensorFlow or asPyTorch)):
            return result
        cells = result.toarray() if hasattr(result, "toarray") else result
        cells = cells if shape is None else cells.reshape(tuple(shape))
        if asTensorFlow:
            import tensorflow

            return tensorflow.convert_to_tensor(cells)
        import torch

        return torch.as_tensor(cells)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} from {self._node.origin.span()}, not computed>"


class Action(Lazy):
    """Something to do, such as printing, when `compute()` is called."""


class Value(Lazy):
    """`methods.py` adds a method for each builtin."""

    __array_ufunc__ = None  # so `array + value` is left to the value

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} is neither true nor false until it is computed: "
            "use compute(), or the context's cond, logical_and and logical_or"
        )

    def __copy__(self) -> Self:
        return type(self)(self._shared, self._node)

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def asType(self, dtype: str | None = None, vtype: str | None = None) -> "Value":
        """A cast to the data type "matrix", "frame" or "scalar", to a value type, or to both."""
        if dtype is None and vtype is None:
            raise TypeError("asType needs `dtype`, `vtype` or both")
        for name, known in ((dtype, _DATA_TYPES), (vtype, BY_NAME)):
            if name is not None and name not in known:
                raise ValueError(f"{name!r} is not one of the types {', '.join(known)}")
        target = f"{dtype}<{vtype}>" if dtype and vtype else dtype or vtype
        kind = _DATA_TYPES[dtype] if dtype else type(self)
        return kind(self._shared, Node(f"as.{target}(", operand(self), ")"))


def _operator(symbol: str, reflected: bool = False) -> Callable[["Cells", Any], Any]:
    def method(self: "Cells", other: Any) -> "Value":
        lhs, rhs = (other, self) if reflected else (self, other)
        return infix(self._shared, lhs, symbol, rhs)

    return method


class Cells(Value):
    """What has operators: a matrix or a scalar."""

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __pow__, __rpow__ = _operator("^"), _operator("^", reflected=True)
    __matmul__, __rmatmul__ = _operator("@"), _operator("@", reflected=True)
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")
    __hash__ = object.__hash__

    def __neg__(self) -> Self:
        return type(self)(self._shared, Node("-", operand(self)))

    def ifElse(self, thenVal: Any, elseVal: Any) -> Value:
        """`thenVal` where this is not zero, and `elseVal` elsewhere."""
        node = Node(operand(self), " ? ", operand(thenVal), " : ", operand(elseVal))
        return widest(self, thenVal, elseVal)(self._shared, node)


class Table(Value):
    """What has rows and columns: a matrix or a frame."""

    def __getitem__(self, key: Any) -> Self:
        return type(self)(self._shared, Node(operand(self), *_subscripts(key)))

    def order(self, colIdxs: Sequence[Any], ascs: Sequence[Any], returnIndexes: bool) -> Value:
        """The rows, or their positions, sorted by these columns, each ascending or not."""
        if len(colIdxs) != len(ascs):
            raise ValueError(f"order has {len(colIdxs)} `colIdxs`, but {len(ascs)} `ascs`")
        kind = Matrix if returnIndexes else type(self)
        return kind(self._shared, Node(*call("order", self, *colIdxs, *ascs, returnIndexes)))


class Scalar(Cells):
    """One number, truth value or string."""


class Matrix(Cells, Table):
    """Rows and columns of one value type."""

    def __setitem__(self, key: Any, value: Any) -> None:
        """What was made of this matrix before keeps the old cells."""
        self._node.require_visible()
        if self._block is not current_block():
            # Each pass would start from the old cells again, and no write would outlast the block.
            raise ValueError(
                "a callback cannot write to a matrix from outside it; "
                "pass it in `input_nodes` and return it"
            )
        changed = Variable()
        parts = changed, " = ", operand(self), "; ", changed, *_subscripts(key), " = "
        self._node = Node(changed, after=Node(*parts, operand(value), ";", is_statement=True))


class Frame(Table):
    """Labelled columns, each with a value type of its own."""

    def __eq__(self, other: object) -> NoReturn:
        """Python's own answer, by identity, would pass for a condition on the cells."""
        raise TypeError("a Frame has no operators; compare its toMatrix() or asType() instead")

    __hash__ = object.__hash__

    def setColLabels(self, labels: Sequence[str]) -> "Frame":
        """The same columns under these labels."""
        return Frame(self._shared, Node(*call("setColLabels", self, *listed(labels))))

    def toMatrix(self, value_type: str = "f64") -> Value:
        """All columns, cast to one value type."""
        return self.asType("matrix", value_type)

    def registerView(self, table_name: str) -> Action:
        """From now on, the context's `sql` reads this frame under that name."""
        node = Node(*call("registerView", table_name, self), ";", is_statement=True)
        self._shared.views.setdefault(current_block(), {})[table_name] = self._node
        return Action(self._shared, node)


_DATA_TYPES: dict[str, type[Value]] = {"matrix": Matrix, "frame": Frame, "scalar": Scalar}


def kind_of(value: Any) -> type[Value]:
    """The class of a lazy value, or the one that stands for a Python value."""
    if isinstance(value, Value):
        return type(value)
    if isinstance(value, int | float | str | np.generic | os.PathLike):
        return Scalar
    if isinstance(value, np.ndarray | list | tuple):
        return Matrix
    raise TypeError(
        f"a Matrix, Frame, Scalar, number, string or array is needed, not {type(value).__name__}"
    )


def widest(*values: Any) -> type[Value]:
    """The class of a cell-wise result."""
    kinds = set(map(kind_of, values))
    return Frame if Frame in kinds else Matrix if Matrix in kinds else Scalar


def operand(value: Any) -> Part:
    if isinstance(value, Value):
        value._node.require_visible()
        return value._node
    if kind_of(value) is Matrix:
        return matrix_input(value)
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    interop.from_python(value, "this value")  # refused here, and not by a later compute()
    return Input(value, is_scalar=True)


def matrix_input(cells: Any) -> Input:
    """DaphneLib's matrices have two dims: the first one, and all the rest."""
    array = cells if hasattr(cells, "shape") else np.array(cells)
    if array.dtype.name in _WIDENED or array.dtype.kind == "S":
        array = array.astype(_WIDENED.get(array.dtype.name, str))
    if array.ndim != 2:
        array = array.reshape((math.prod(array.shape[:1]), math.prod(array.shape[1:])))
    return Input(array, is_scalar=False)


def listed(labels: Sequence[str]) -> Sequence[str]:
    if isinstance(labels, str):
        raise TypeError("`labels` must be a list, not one string")
    return labels


def infix(shared: Shared, lhs: Any, symbol: str, rhs: Any) -> Value:
    return widest(lhs, rhs)(shared, Node(operand(lhs), f" {symbol} ", operand(rhs)))


def call(name: str, /, *args: Any, **keywords: Any) -> list[Part]:
    """The name and the keywords become script text, so they must be a builtin's own."""
    arguments: list[list[Part]] = [[operand(value)] for value in args]
    arguments += [[f"{keyword}=", operand(value)] for keyword, value in keywords.items()]
    return [f"{name}(", *separated(", ", arguments), ")"]


def _subscripts(key: Any) -> list[Part]:
    if isinstance(key, list) and len(key) == 1 and isinstance(key[0], Matrix):
        return ["[[", operand(key[0]), ", ]]"]
    if not isinstance(key, tuple) or len(key) != 2:
        raise TypeError("an index needs rows and columns, as in X[0, :]")
    return ["[", *separated(", ", map(_subscript, key)), "]"]


def _subscript(key: Any) -> list[Part]:
    if not isinstance(key, slice):
        if not isinstance(key, Value) and np.asarray(key).dtype == bool:
            raise TypeError("an index takes positions, not bools; numpy.flatnonzero gives them")
        return [operand(key)]
    if key.step is not None:
        raise ValueError("a slice cannot have a step; index with the positions from seq()")
    bounds = [[] if bound is None else [operand(bound)] for bound in (key.start, key.stop)]
    return separated(":", bounds) if any(bounds) else []
