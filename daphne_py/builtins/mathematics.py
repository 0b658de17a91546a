"""Cell-wise functions

Each takes scalars or matrices. The two-argument ones broadcast as `+` does.
"""

import math
from collections.abc import Callable

import numpy as np

from daphne_kernels.reference import elementwise as kernels
from daphne_kernels.registry import Operation
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import as_cell
from daphne_py.builtins.formulas import Formula, as_scalar
from daphne_py.builtins.indexing import read
from daphne_py.builtins.literals import matrix_of, single_cell
from daphne_py.builtins.operators import (
    BINARY,
    UNARY,
    UnaryOperator,
    cell_type,
    choose,
    choose_cells,
)
from daphne_py.builtins.site import Site
from daphne_py.builtins.tensors.broadcasting import broadcast_dims
from daphne_py.diagnostics import DaphneError
from daphne_py.values.casts import to_scalar
from daphne_py.values.columns import as_column
from daphne_py.values.frame import Frame
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.taped import source_of
from daphne_py.values.types import F64, OF_SCALAR, STR, Scalar, promote, widened
from daphne_py.values.value import Value


def _unary(name: str, operator: UnaryOperator, doc: str) -> None:
    @builtin(name, operator.operation, doc=doc)
    def unary(site: Site, arg: Value) -> Value:
        return operator.apply(site, arg)


def _keeping_type(
    name: str, operation: Operation, on_float: Callable[[float], float] | None, doc: str
) -> None:
    _unary(name, UnaryOperator(name, operation, "same", on_float), doc)


def _fractional(operation: Operation, on_float: Callable[[float], float], doc: str) -> None:
    _unary(operation.name, UnaryOperator(operation.name, operation, "fraction", on_float), doc)


_unary("minus", UNARY["-"], "`-arg`.")
_keeping_type("abs", kernels.absolute, abs, "The absolute value.")
_keeping_type("sign", kernels.sign, None, "1, 0 or -1.")
_keeping_type(
    "round", kernels.round_half_away, None, "The nearest whole number; halves go away from zero."
)


@builtin("round")
def round_digits(site: Site, arg: Value, digits: int) -> Value:
    """To that many digits after the point, or to tens, hundreds and so on if it is negative.

    In a frame, each column of numbers is rounded.
    """
    if isinstance(arg, Frame):
        site = site.on_host()
        columns = (e if e.type is STR else _rounded(site, e, digits) for e in arg.columns)
        return Frame(arg.labels, columns, arg.rows)
    if cell_type(arg := as_column(arg), "`arg` of round") is STR:
        raise DaphneError("type-mismatch", "`round` works on numbers, not on str")
    if isinstance(arg, Matrix):
        return _rounded(site, arg, digits)
    return as_scalar(site, _rounded(site, single_cell(site, arg), digits))


def _rounded(site: Site, arg: Matrix, digits: int) -> Matrix:
    if digits >= 0 and not arg.type.is_float:
        return arg
    if abs(digits) > (most := 308 if arg.type.is_float else 18):
        message = f"`digits` of round must be from {-most} to {most} for {arg.type}, not {digits}"
        raise DaphneError("bad-argument", message)
    if not arg.type.is_float:
        x, step = Formula(site, site.cast(arg, widened(arg.type))), 10**-digits
        rest = x.combined("%", step)
        carry = (rest.mapped(kernels.absolute) > step // 2 - 1) * rest.mapped(kernels.sign)
        nearest: Formula = x - rest + carry * step
        return nearest.matrix
    # A power of ten is exact only above 1, so the smaller ones divide.
    x, scale = Formula(site, site.cast(arg, F64)), float(10 ** abs(digits))
    scaled = x * scale if digits >= 0 else x / scale
    whole = scaled.mapped(kernels.round_half_away)
    has_fraction = scaled.mapped(kernels.absolute) < 2.0**52
    rounded = has_fraction.where(whole / scale if digits >= 0 else whole * scale, x)
    return site.cast(rounded.matrix, arg.type)


_keeping_type("floor", kernels.floor, lambda x: math.copysign(math.floor(x), x), "Rounded down.")
_keeping_type("ceil", kernels.ceil, lambda x: math.copysign(math.ceil(x), x), "Rounded up.")
_keeping_type("isNan", kernels.is_nan, lambda x: float(x != x), "1 for NaN and 0 for the rest.")
_fractional(kernels.exp, math.exp, "e to the power of `arg`.")
_fractional(kernels.ln, math.log, "The natural logarithm. A negative value is an error.")
_SQRT = UnaryOperator("sqrt", kernels.sqrt, "fraction", math.sqrt)
# f64 has more than twice f32's digits, so rounding a root twice gives the same bits as once.
_SQRT.shortcuts[np.float32] = lambda x: np.float32(math.sqrt(x))
_unary("sqrt", _SQRT, "The square root. A negative value is an error.")
_fractional(kernels.sin, math.sin, "The sine of an angle in radians.")
_fractional(kernels.cos, math.cos, "The cosine of an angle in radians.")
_fractional(kernels.tan, math.tan, "The tangent of an angle in radians.")
_fractional(kernels.asin, math.asin, "The inverse sine. A value outside [-1, 1] is an error.")
_fractional(kernels.acos, math.acos, "The inverse cosine. A value outside [-1, 1] is an error.")
_fractional(kernels.atan, math.atan, "The inverse tangent.")
_fractional(kernels.sinh, math.sinh, "The hyperbolic sine.")
_fractional(kernels.cosh, math.cosh, "The hyperbolic cosine.")
_fractional(kernels.tanh, math.tanh, "The hyperbolic tangent.")
_unary("lower", UnaryOperator("lower", kernels.lower, "text"), "Strings in lower case.")
_unary("upper", UnaryOperator("upper", kernels.upper, "text"), "Strings in upper case.")


def _binary(name: str, symbol: str, doc: str) -> None:
    operator = BINARY[symbol]

    @builtin(name, operator.operation, doc=doc)
    def binary(site: Site, lhs: Value, rhs: Value) -> Value:
        return operator.apply_to(site, lhs, rhs)


_binary("pow", "^", "`lhs ^ rhs`.")
_binary("mod", "%", "`lhs % rhs`, which has the sign of `lhs`.")
_binary("log", "log", "The logarithm of `lhs` to the base `rhs`.")
_binary("min", "min", "The smaller of the two, or NaN if either is.")
_binary("max", "max", "The larger of the two, or NaN if either is.")
_binary("concat", "concat", "Both as strings, joined.")


def _outer(name: str, symbol: str) -> None:
    operator = BINARY[symbol]
    doc = f"`{symbol}` for each pair of the m x 1 `lhs` and the 1 x n `rhs`, as an m x n matrix."

    @builtin(name, operator.operation, doc=doc)
    def outer(site: Site, lhs: Matrix, rhs: Matrix) -> Value:
        if lhs.cols != 1 or rhs.rows != 1:
            message = f"{name} takes a column and a row, not a {lhs} and a {rhs} matrix"
            raise DaphneError("shape-mismatch", message)
        return operator.apply(site, [lhs, rhs], outer=True)


for _name, _symbol in {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "Div": "/",
    "Pow": "^",
    "Mod": "%",
    "Log": "log",
    "Min": "min",
    "Max": "max",
    "And": "&&",
    "Or": "||",
    "Xor": "xor",
    "Concat": "concat",
    "Eq": "==",
    "Neq": "!=",
    "Lt": "<",
    "Le": "<=",
    "Gt": ">",
    "Ge": ">=",
}.items():
    _outer("outer" + _name, _symbol)


@builtin("where", kernels.select)
def where(site: Site, condition: Value, then: Value, otherwise: Value) -> Value:
    """`condition ? then : otherwise` cell by cell, where rows and columns broadcast too."""
    condition, then, otherwise = map(as_column, (condition, then, otherwise))
    for each in (condition, then, otherwise):
        cell_type(each, "an argument of where")
    if not isinstance(condition, Matrix):
        if not (isinstance(then, Matrix) or isinstance(otherwise, Matrix)):
            return choose(site, condition, then, otherwise)
        condition = single_cell(site, condition)
    return choose_cells(site, "where", _common_shape, condition, then, otherwise)


def _common_shape(*matrices: Matrix) -> Shape:
    rows, cols = broadcast_dims("`where` cannot combine", *(each.shape for each in matrices))
    return rows, cols


@builtin("replace", kernels.replace)
def replace(site: Site, arg: Matrix, pattern: Scalar, replacement: Scalar) -> Matrix:
    """`arg` with `replacement` in every cell that equals `pattern`, which may be NaN."""
    types = arg.type, OF_SCALAR[type(pattern)], OF_SCALAR[type(replacement)]
    if 0 < types.count(STR) < 3:
        raise DaphneError("type-mismatch", "replace cannot mix strings and numbers")
    common = promote(*types)
    cells = as_cell(pattern, common), as_cell(replacement, common)
    return site.apply(kernels.replace, (site.cast(arg, common), *cells), (arg.shape, common))


@builtin("map", pure=False)
def map_cells(site: Site, arg: Matrix, udf: Function) -> Matrix:
    """The function `udf` applied to each cell, row by row."""
    if source_of(arg):  # the tape must see each cell being read
        regions = (read(site, arg, row, col) for row in range(arg.rows) for col in range(arg.cols))
        cells = (to_scalar(each, "a cell") for each in regions)
    else:
        cells = (arg.type.scalar(each) for each in arg.to_host().flat)
    what = "the result of a mapped function"
    results = [to_scalar(udf.call([cell], 1)[0], what) for cell in cells]
    return matrix_of(site, results, arg.shape, if_empty=udf.result_type or arg.type)
