"""Cell-wise operators: their type rules, broadcasting, and the quick way for two scalars."""

import functools
import math
import operator as python
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from daphne_kernels.reference import elementwise as kernels
from daphne_kernels.registry import Array, Operation
from daphne_py.builtins import scalar_arithmetic as scalars
from daphne_py.builtins.calling.kinds import as_cell
from daphne_py.builtins.casts import in_type
from daphne_py.builtins.site import Site
from daphne_py.builtins.tensors.broadcasting import apply_broadcast, tensor_shape, with_most_dims
from daphne_py.diagnostics import DaphneError
from daphne_py.values.casts import to_truth, wrong_type
from daphne_py.values.columns import as_column
from daphne_py.values.compute import SMALL_CELLS
from daphne_py.values.dims import Shaped
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, Shape, require_room
from daphne_py.values.storage.dense import Dense
from daphne_py.values.text import require_room_for_text
from daphne_py.values.types import (
    F64,
    OF_SCALAR,
    SI64,
    SIZE,
    STR,
    UI64,
    Scalar,
    Size,
    ValueType,
    floating,
    promote,
)
from daphne_py.values.value import Value, describe

_SHORT_TEXT = 1000
ScalarFunction = Callable[[Any, Any], Scalar]
Rule = Literal["arithmetic", "addition", "subtraction", "fraction", "comparison", "logic", "text"]


def cell_type(value: Value, what: str) -> ValueType:
    """The value type of something that cell-wise operations can take."""
    found = value.type if isinstance(value, Matrix) else OF_SCALAR.get(type(value))
    if found is None:
        raise wrong_type(what, "a scalar or a matrix", value)
    return found


def as_operand(site: Site, value: Any, value_type: ValueType) -> Matrix | Array:
    return site.cast(value, value_type) if isinstance(value, Matrix) else as_cell(value, value_type)


class BinaryOperator:
    def __init__(
        self,
        name: str,
        operation: Operation,
        rule: Rule = "arithmetic",
        on_integers: ScalarFunction | None = None,
        on_floats: ScalarFunction | None = None,
    ) -> None:
        self.name = name
        self.operation = operation
        self.rule = rule
        self.what = f"an operand of `{name}`"
        # By the Python types of two scalars, a function that needs no array. It may raise
        # ValueError or OverflowError to leave a corner case to the kernel.
        self.shortcuts: dict[tuple[type, type], ScalarFunction] = {}
        pair: tuple[type, type]
        if on_integers:
            for pair in ((int, int), (int, Size), (Size, int)):
                self.shortcuts[pair] = on_integers
            if name != "^":
                self.shortcuts[Size, Size] = on_integers if name == "-" else _on_sizes(on_integers)
        if on_floats:
            self.shortcuts[float, float] = on_floats
            # Python's arithmetic makes the integer a float by itself; its comparisons are exact.
            mixed = on_floats if name in ("+", "-", "*", "/") else _on_floats(on_floats)
            for pair in ((int, float), (float, int), (Size, float), (float, Size)):
                self.shortcuts[pair] = mixed
        if rule == "addition":  # as in the names of weights
            for pair in ((str, str), (str, int)):
                self.shortcuts[pair] = _join_short

    def types(self, left: ValueType, right: ValueType) -> tuple[ValueType, ValueType]:
        """The type that both operands are cast to, and the type of the result."""
        common = promote(left, right)
        if self.rule == "text":
            return STR, STR
        if common is STR:
            if self.rule not in ("addition", "comparison"):
                raise DaphneError("type-mismatch", f"`{self.name}` does not work on strings")
            return STR, STR if self.rule == "addition" else SI64
        if self.rule == "fraction":
            common = floating(common)
        elif self.rule == "subtraction" and common is SIZE:
            common = SI64
        return common, UI64 if self.rule == "logic" and common.is_float else common

    def apply_to(self, site: Site, left: Value, right: Value) -> Value:
        shortcut = self.shortcuts.get((type(left), type(right)))
        if shortcut and site.context.computes and site.hint is None:
            try:
                return shortcut(left, right)
            except (ValueError, OverflowError):
                pass
        return self.apply(site, [left, right])

    @functools.cached_property
    def _closed_types(self) -> frozenset[ValueType]:
        numeric = (each for each in OF_SCALAR.values() if each is not STR)
        return frozenset(each for each in numeric if self.types(each, each) == (each, each))

    def on_small(self, left: Any, right: Any) -> Matrix | None:
        """The result where nothing needs a cast, a broadcast or a choice of kernel; else None.

        On a small matrix, those steps would take longer than the arithmetic.
        """
        matrix, other = (left, right) if type(left) is Matrix else (right, left)
        if type(matrix) is not Matrix or matrix.type not in self._closed_types:
            return None
        mine, (rows, cols) = matrix.storage, matrix.shape
        if type(mine) is not Dense or not 0 < (size := rows * cols) < SMALL_CELLS:
            return None
        if type(other) is Matrix and other.type is matrix.type and other.shape == matrix.shape:
            if type(other.storage) is not Dense:
                return None
            if type(other.shape) is Shaped and other.shape.dims != matrix.dims:
                return None
            cells = other.storage.array
        elif type(other) is matrix.type.scalar or (type(other) is int and matrix.type is F64):
            cells = np.asarray(other, matrix.type.dtype)
        else:
            return None
        if size == 1 and matrix.type in (F64, SI64):  # as in a loop over cells
            a, b = mine.array.item(), cells.item()
            if shortcut := self.shortcuts.get((type(a), type(b))):
                try:
                    cell = shortcut(a, b) if matrix is left else shortcut(b, a)
                    return matrix.with_cells(np.array(cell, matrix.type.dtype, ndmin=2))
                except (ValueError, OverflowError):
                    pass
        run = self.operation.reference
        result = run(mine.array, cells) if matrix is left else run(cells, mine.array)
        return matrix.with_cells(result)

    def apply(self, site: Site, pair: list[Any], outer: bool = False) -> Value:
        """Takes its operands over in a list, so that a temporary's buffer can hold the result."""
        shortcut = self.shortcuts.get((type(pair[0]), type(pair[1])))
        if shortcut and not site.hint and site.context.executor.allows_shortcut():
            try:
                return shortcut(*pair)
            except (ValueError, OverflowError):
                pass
        pair[0], pair[1] = as_column(pair[0]), as_column(pair[1])
        common, result = self.types(cell_type(pair[0], self.what), cell_type(pair[1], self.what))
        if not (isinstance(pair[0], Matrix) or isinstance(pair[1], Matrix)):
            left, right = as_cell(pair[0], common, 1), as_cell(pair[1], common, 1)
            if result is STR:
                require_room_for_text("the joined string", 1, left, right)
            return site.apply(self.operation, (left, right), (None, result))
        tensor = None
        if outer:
            shape = pair[0].rows, pair[1].cols
        elif type(pair[0]) is type(pair[1]) and _knows_dims(*pair):
            tensor = tensor_shape(self.name, pair)
            shape = tensor or with_most_dims(self._broadcast(*pair), pair)
        else:
            shape = self._broadcast(*pair)
        pair[0], pair[1] = as_operand(site, pair[0], common), as_operand(site, pair[1], common)
        if result is STR:
            _require_room_for_strings(site, shape, *pair)
        if tensor:
            return apply_broadcast(site, self.operation, pair, tensor, result)
        return site.apply(self.operation, pair, (shape, result))

    def _broadcast(self, left: Value, right: Value) -> Shape:
        if not isinstance(right, Matrix):
            assert isinstance(left, Matrix)
            return left.shape
        if not isinstance(left, Matrix) or _stretches(left, right):
            return right.shape
        if _stretches(right, left):
            return left.shape
        hint = None
        if max(len(left.dims), len(right.dims)) > 2:
            hint = "only equally many dims broadcast as in NumPy; unsqueeze() adds dims of size 1"
        elif 1 in (left.rows, right.rows) and 1 in (left.cols, right.cols):
            hint = "for every pair of a column and a row, use outerAdd, outerMul and their kin"
        elif left.shape == right.shape[::-1]:
            hint = "transposing one side with t() would fit"
        message = f"`{self.name}` cannot combine a {left} matrix with a {right} matrix"
        raise DaphneError("shape-mismatch", message, hint=hint)


class PowerOperator(BinaryOperator):
    """Warns where an integer is raised to a negative power."""

    def on_small(self, left: Any, right: Any) -> Matrix | None:
        if type(right) is Matrix and not right.type.is_float:
            return None
        if isinstance(right, int | np.integer) and right < 0 and type(left) is Matrix:
            return super().on_small(left, right) if left.type.is_float else None
        return super().on_small(left, right)

    def apply(self, site: Site, pair: list[Any], outer: bool = False) -> Value:
        pair[0], pair[1] = as_column(pair[0]), as_column(pair[1])
        base, exponent = (cell_type(each, self.what) for each in pair)
        if exponent.dtype.kind == "i" and promote(base, exponent).is_integer:
            site.context.executor.watch_integer_power(site, *pair)
        return super().apply(site, pair, outer)


def _require_room_for_strings(site: Site, shape: Shape, *operands: Matrix | Array) -> None:
    if not site.context.executor.is_dry_run:
        require_room(shape, STR)
        cells = [each.to_host() if isinstance(each, Matrix) else each for each in operands]
        what = f"the text of a {shape[0]}x{shape[1]} matrix"
        require_room_for_text(what, shape[0] * shape[1], *cells)


def _join_short(left: str, right: str | int) -> str:
    """A long result is left to the kernel, which asks for room first."""
    if len(left) + len(ending := str(right)) > _SHORT_TEXT:
        raise OverflowError
    return left + ending


def _on_floats(function: ScalarFunction) -> ScalarFunction:
    return lambda left, right: function(float(left), float(right))


def _on_sizes(function: ScalarFunction) -> ScalarFunction:
    def on_sizes(left: int, right: int) -> Size:
        if (left | right) >> 31:  # then the result may need the unsigned range
            raise OverflowError
        return Size(function(left, right))

    return on_sizes


def _knows_dims(left: Matrix, right: Matrix) -> bool:
    return type(left.shape) is Shaped or type(right.shape) is Shaped


def _stretches(small: Matrix, full: Matrix) -> bool:
    (rows, cols), (full_rows, full_cols) = small.shape, full.shape
    return rows in (1, full_rows) and cols in (1, full_cols)


def _comparison(
    name: str, operation: Operation, test: Callable[[Any, Any], bool]
) -> BinaryOperator:
    comparison = BinaryOperator(
        name,
        operation,
        "comparison",
        lambda left, right: 1 if test(left, right) else 0,
        lambda left, right: 1.0 if test(left, right) else 0.0,
    )
    yes, no = Size(1), Size(0)
    comparison.shortcuts[Size, Size] = lambda left, right: yes if test(left, right) else no
    return comparison


def _logic(name: str, operation: Operation, test: Callable[[bool, bool], bool]) -> BinaryOperator:
    logic = BinaryOperator(name, operation, "logic")

    def giving(result: ValueType) -> ScalarFunction:
        yes, no = result.scalar(1), result.scalar(0)
        return lambda left, right: yes if test(bool(left), bool(right)) else no

    # Conditions mix these freely: a comparison has its operands' type.
    usual = (bool, int, float, np.uint64, Size)
    for left in usual:
        for right in usual:
            logic.shortcuts[left, right] = giving(logic.types(OF_SCALAR[left], OF_SCALAR[right])[1])
    return logic


BINARY = {
    each.name: each
    for each in (
        BinaryOperator("+", kernels.add, "addition", scalars.add_integers, python.add),
        BinaryOperator("-", kernels.subtract, "subtraction", scalars.subtract_integers, python.sub),
        BinaryOperator("*", kernels.multiply, "arithmetic", scalars.multiply_integers, python.mul),
        BinaryOperator(
            "/", kernels.divide, "arithmetic", scalars.divide_integers, scalars.divide_floats
        ),
        BinaryOperator("%", kernels.modulo, "arithmetic", scalars.modulo_integers, math.fmod),
        PowerOperator("^", kernels.power, "arithmetic", scalars.raise_integer, scalars.raise_float),
        BinaryOperator("log", kernels.logarithm, "fraction"),
        BinaryOperator(
            "min", kernels.minimum, "arithmetic", lambda a, b: int(min(a, b)), scalars.smaller_float
        ),
        BinaryOperator(
            "max", kernels.maximum, "arithmetic", lambda a, b: int(max(a, b)), scalars.larger_float
        ),
        BinaryOperator("concat", kernels.add, "text"),
        _comparison("==", kernels.equal, python.eq),
        _comparison("!=", kernels.not_equal, python.ne),
        _comparison("<", kernels.less, python.lt),
        _comparison("<=", kernels.less_equal, python.le),
        _comparison(">", kernels.greater, python.gt),
        _comparison(">=", kernels.greater_equal, python.ge),
        _logic("&&", kernels.logical_and, python.and_),
        _logic("||", kernels.logical_or, python.or_),
        _logic("xor", kernels.logical_xor, python.xor),
    )
}


class UnaryOperator:
    def __init__(
        self,
        name: str,
        operation: Operation,
        rule: Literal["same", "signed", "fraction", "text"],
        on_float: Callable[[float], float] | None = None,
        on_integer: Callable[[int], int] | None = None,
    ) -> None:
        self.name = name
        self.operation = operation
        self.rule = rule
        self.what = f"the operand of `{name}`"
        if rule == "fraction":
            self.shortcuts: dict[type, Any] = {float: on_float, int: on_float}
        else:
            self.shortcuts = {float: on_float, int: on_integer}

    def result_type(self, operand: ValueType) -> ValueType:
        if (operand is STR) != (self.rule == "text"):
            wanted = "strings" if self.rule == "text" else "numbers"
            raise DaphneError("type-mismatch", f"`{self.name}` works on {wanted}, not on {operand}")
        if self.rule == "fraction":
            return floating(operand)
        return SI64 if self.rule == "signed" and operand is SIZE else operand

    def apply(self, site: Site, value: Any) -> Value:
        if (
            (shortcut := self.shortcuts.get(type(value)))
            and site.context.computes
            and not site.hint
        ):
            try:
                result: Scalar = shortcut(value)
                return result
            except (ValueError, OverflowError):
                pass  # a corner case, which the kernel knows
        value = as_column(value)
        result_type = self.result_type(cell_type(value, self.what))
        if isinstance(value, Matrix):
            if result_type is STR:
                _require_room_for_strings(site, value.shape, value)
            return site.apply(
                self.operation, (site.cast(value, result_type),), (value.shape, result_type)
            )
        return site.apply(self.operation, (as_cell(value, result_type, 1),), (None, result_type))


UNARY = {
    "+": UnaryOperator("+", kernels.identity, "same", float, int),
    "-": UnaryOperator(
        "-", kernels.negative, "signed", python.neg, lambda x: scalars.subtract_integers(0, x)
    ),
    "!": UnaryOperator(
        "!", kernels.logical_not, "same", lambda x: float(not x), lambda x: int(not x)
    ),
}


def choose(site: Site, condition: Value, then: Value, otherwise: Value) -> Value:
    """`condition ? then : otherwise`."""
    if isinstance(condition := as_column(condition), Matrix):
        if condition.size == 1 and Frame in (type(then), type(otherwise)):
            message = "a 1x1 condition may be meant to choose a whole frame, or its cell"
            hint = "as.scalar() of the condition chooses a whole branch, and where() a cell"
            raise DaphneError("type-mismatch", message, hint=hint)
        then, otherwise = as_column(then), as_column(otherwise)
        return choose_cells(site, "?:", _same_shape, condition, then, otherwise)
    chosen: Any = then if to_truth(condition, "the condition") else otherwise
    types = [
        each.type if isinstance(each, Matrix) else OF_SCALAR.get(type(each))
        for each in (then, otherwise)
    ]
    if not (types[0] and types[1]) or STR in types:
        return then if chosen is then else otherwise
    common = promote(types[0], types[1])
    return in_type(site, chosen, common)


def _same_shape(condition: Matrix, *branches: Matrix) -> Shape:
    for branch in branches:
        if branch.shape != condition.shape:
            raise DaphneError(
                "shape-mismatch",
                f"the condition is a {condition} matrix, but a branch is {describe(branch)}",
                hint="as.scalar() makes a 1x1 condition choose a whole branch"
                if condition.size == 1
                else None,
            )
    return condition.shape


def choose_cells(
    site: Site, name: str, fit: Callable[..., Shape], condition: Matrix, *branches: Value
) -> Matrix:
    """`fit` takes the matrices and gives the result's shape, unless their dims broadcast."""
    if condition.type is STR:
        raise wrong_type("the condition", "a number or a matrix of numbers", condition)
    matrices = [each for each in (condition, *branches) if isinstance(each, Matrix)]
    tensor = tensor_shape(name, matrices)
    shape = tensor or with_most_dims(fit(*matrices), matrices)
    common = promote(*(cell_type(branch, f"a branch of `{name}`") for branch in branches))
    operands = [condition, *(as_operand(site, branch, common) for branch in branches)]
    if tensor:
        return apply_broadcast(site, kernels.select, operands, tensor, common)
    return site.apply(kernels.select, operands, (shape, common))
