"""Operators, casts, literals and builtins on values that may be only partly known."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from daphne_py.analysis.containers import has_partial_member
from daphne_py.analysis.examples import RowCount, lacks_columns, on_outlines
from daphne_py.analysis.sketches import (
    Known,
    Sizes,
    SomeMatrix,
    SomeScalar,
    either,
    is_constant,
    is_partial,
    is_scalar,
    is_sketch,
    sizes_of,
    some_matrix,
    type_of,
)
from daphne_py.builtins import BUILTINS, casts
from daphne_py.builtins.calling.declaration import Builtin, Parameter
from daphne_py.builtins.calling.kinds import HANDED, NUMBER_OR_MATRIX, PLAIN_KINDS, to_integers
from daphne_py.builtins.literals import literal_shape, matrix_literal
from daphne_py.builtins.operators import choose
from daphne_py.builtins.site import Site
from daphne_py.syntax.nodes import TypeSpec
from daphne_py.values.containers import List
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Undecided
from daphne_py.values.types import BY_NAME, F64, OF_SCALAR, STR, Size
from daphne_py.values.value import Value

# Not pure, but they check sizes first, and touch no file in a dry run.
_HARMLESS = [BUILTINS[name] for name in ("readImage", "readTkdnn", "plot", "imshow", "stop")]
_ROW_COUNTS = ("numRows", "numImages")


def conditional(site: Site, condition: Known, then: Known, otherwise: Known) -> Any:
    if isinstance(condition, SomeScalar):
        return either(*(conditional(site, truth, then, otherwise) for truth in (True, False)))
    return on_outlines(lambda *values: choose(site, *values), condition, then, otherwise)


def product(left: Known, right: Known) -> Known:
    """Of `left @ right`, where the inner sizes are unknown."""
    rest = sizes_of(right).rest
    return SomeMatrix(Sizes(sizes_of(left).rows, None if rest is None else (math.prod(rest),)))


def _cell(value: Known) -> Known:
    """Where only a scalar or a 1x1 matrix will do."""
    is_cell = isinstance(value, SomeMatrix) or (is_sketch(value) and value.size == 1)
    return SomeScalar(type_of(value)) if is_cell or value is None else value


def literal(site: Site, elements: Sequence[Known], *dimensions: Any) -> Any:
    """`dimensions` are the rows and the columns, each known or left out."""
    literal_shape(len(elements), *dimensions)
    cells = map(_cell, elements)
    return on_outlines(lambda *values: matrix_literal(site, values, *dimensions), *cells)


def cast(site: Site, value: Known, target: TypeSpec) -> Any:
    if value is None and target.data_type == "matrix":
        return _declared(target)
    operand = _cell(value) if target.data_type == "scalar" else value
    return on_outlines(lambda x: casts.cast(site, x, target), operand)


def conform(site: Site, value: Known, spec: TypeSpec, what: str) -> Any:
    """A value as a parameter or a result of that type holds it."""
    if isinstance(value, List) and has_partial_member(value):
        if spec.data_type == "list":
            return value
        if spec.data_type == "matrix":  # it may be a list of numbers
            return _declared(spec)
    try:
        return on_outlines(lambda x: casts.conform(site, x, spec, what), value)
    except Undecided:
        return _declared(spec)


def _declared(spec: TypeSpec) -> Known:
    value_type = BY_NAME.get(spec.value_type or "")
    if spec.data_type == "matrix":
        return SomeMatrix(None, value_type)
    return SomeScalar(value_type) if spec.data_type in (None, "scalar") else None


def check_kinds(builtin: Builtin, values: list[Known], keywords: list[str]) -> None:
    """An argument of the wrong kind is wrong whatever the others are."""
    for parameter, at in builtin.bound(len(values), keywords):
        if at is not None:
            with suppress(Undecided):
                on_outlines(partial(_accepted, builtin, parameter), values[at])


def _accepted(builtin: Builtin, parameter: Parameter, value: Value) -> None:
    parameter.kind.accept(value, f"`{parameter.name}` of {builtin.name}")


def promised(builtin: Builtin) -> Known:
    """What its declaration alone says of a builtin's result."""
    result = builtin.function.__annotations__.get("return")
    if result is Size or result is int:
        return SomeScalar(OF_SCALAR[result])
    return SomeMatrix() if result is Matrix else None


def call(site: Site, builtin: Builtin, values: list[Known], keywords: list[str]) -> Any:
    if not (builtin.pure or builtin in _HARMLESS) or any(map(has_partial_member, values)):
        raise Undecided
    given = [(each, at) for each, at in builtin.bound(len(values), keywords) if at is not None]
    at_name, values = {parameter.name: at for parameter, at in given}, list(values)
    if builtin is BUILTINS["reshape"]:
        arg, *sizes = (values[at] for _, at in given)
        if None in sizes_of(arg) and not isinstance(arg, Matrix) and not is_scalar(arg):
            return _reshaped(arg, sizes)
        if isinstance(sizes[0], SomeScalar):
            return _reshaped(arg, sizes)
    elif builtin is BUILTINS["oneHot"]:
        arg, info = values[at_name["arg"]], values[at_name["info"]]
        if (arg is None or lacks_columns(arg)) and isinstance(info, Matrix):
            values[at_name["arg"]] = SomeMatrix(Sizes(sizes_of(arg).rows, (info.cols,)))
    elif builtin is BUILTINS["sample"]:
        values[at_name["withReplacement"]] = (  # an example of the range has too few values
            values[at_name["withReplacement"]] if is_constant(values[at_name["range"]]) else True
        )
    for parameter, at in given:
        if is_partial(values[at]):
            values[at] = _harmless(builtin, parameter, values[at])
    run = builtin.caller(site, len(values), keywords)
    if not any(map(lacks_columns, values)):
        return on_outlines(lambda *arguments: run(list(arguments)), *values)
    # The examples have two dims, but the matrix may have more.
    is_cellwise = builtin.operation and builtin.operation.traits.cellwise
    if len(values) == 1 or is_cellwise or builtin is BUILTINS["castLike"]:
        result = on_outlines(lambda *arguments: run(list(arguments)), *values)
        if is_scalar(result) or lacks_columns(result):
            return result
    raise Undecided


def _harmless(builtin: Builtin, parameter: Parameter, value: Known) -> Known:
    """What can stand for a partly known argument, if its value decides no size but the rows."""
    name, kind = parameter.name, parameter.kind
    if name == "seed" or kind is PLAIN_KINDS[float]:
        return value if isinstance(value, SomeScalar) and value.type else SomeScalar(F64)
    if name in ("filename", "title", "xLabel", "yLabel"):
        return ""
    if isinstance(value, SomeMatrix) and (kind.name == "any" or "matrix" in kind.name):
        return value
    if kind.name == "size" and (name in _ROW_COUNTS or builtin is BUILTINS["sample"]):
        return RowCount()
    if kind.is_scalar and builtin is not BUILTINS["seq"]:
        value = _cell(value)
    elif kind not in (PLAIN_KINDS[Value], HANDED, NUMBER_OR_MATRIX):
        raise Undecided
    if value is None or type_of(value) is STR:  # a string of unknown text may be a label
        raise Undecided
    return value


def _reshaped(arg: Known, sizes: list[Any]) -> Known:
    """Where the number of cells or of rows is unknown, the other sizes still say much."""
    first, *others = sizes
    if not (all(map(is_constant, others)) and (is_constant(first) or is_scalar(first))):
        raise Undecided
    parts = [to_integers(e, "a size") if is_constant(e) else (-1,) for e in sizes]
    rows, *rest = [size for part in parts for size in part] or [1]
    known = Sizes(rows if rows >= 0 else None, None if min(rest, default=0) < 0 else tuple(rest))
    return some_matrix(known, type_of(arg))
