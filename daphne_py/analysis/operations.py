"""Operators, casts, indexing and builtins on values that may be only partly known."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from daphne_py.analysis.sketches import (
    Known,
    SomeScalar,
    blurred,
    either,
    is_sketch,
    stand_in,
)
from daphne_py.builtins import BUILTINS, indexing
from daphne_py.builtins.calling.declaration import Builtin, Parameter
from daphne_py.builtins.calling.kinds import CELL_NUMBER, NUMBER_OR_MATRIX, PLAIN_KINDS
from daphne_py.builtins.literals import literal_shape, matrix_literal
from daphne_py.builtins.operators import choose
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import FAILURES
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Undecided
from daphne_py.values.types import F64, SI64, STR, Scalar
from daphne_py.values.value import Value

_MOST_POSITIONS = 10**7
# A failure of these kinds comes from outlines alone, so a stand-in cannot have caused it.
OUTLINE_ERRORS = ("shape-mismatch", "type-mismatch")
# Parameters that give cells their values, and never a result its size.
_CELL_KINDS = (PLAIN_KINDS[Value], PLAIN_KINDS[Scalar], NUMBER_OR_MATRIX, CELL_NUMBER)
# Not pure, but they check sizes first, and touch no file in a dry run.
_HARMLESS = [BUILTINS[name] for name in ("readImage", "readTkdnn", "plot", "imshow", "stop")]


def on_outlines(operation: Callable[..., Any], *operands: Known) -> Any:
    """An operation whose result's outline follows from its operands' outlines."""
    if any(operand is None for operand in operands):
        raise Undecided
    if not any(isinstance(operand, SomeScalar) for operand in operands):
        return operation(*operands)
    try:
        return blurred(operation(*map(stand_in, operands)))
    except FAILURES as failure:
        if getattr(failure, "code", None) in OUTLINE_ERRORS:
            raise
        raise Undecided from None


def conditional(site: Site, condition: Known, then: Known, otherwise: Known) -> Any:
    if isinstance(condition, SomeScalar):
        return either(*(conditional(site, truth, then, otherwise) for truth in (True, False)))
    return on_outlines(lambda *values: choose(site, *values), condition, then, otherwise)


def literal(site: Site, elements: Sequence[Known], *dimensions: Any) -> Any:
    """`dimensions` are the rows and the columns, each known or left out."""
    literal_shape(len(elements), *dimensions)
    cells = [
        SomeScalar(each.type) if is_sketch(each) and each.size == 1 else each for each in elements
    ]
    return on_outlines(lambda *values: matrix_literal(site, values, *dimensions), *cells)


def subscript(value: Known, count: int) -> Value:
    """Positions that pick as many of `count` rows or columns as `value` does."""
    if value is None:
        raise Undecided
    if isinstance(value, SomeScalar) or is_sketch(value):
        if not count or value.type is STR:
            raise Undecided
        if isinstance(value, SomeScalar):
            return 0
        if value.size > _MOST_POSITIONS:
            raise Undecided
        return Matrix(np.broadcast_to(np.int64(0), value.shape), SI64)
    return value


def read(site: Site, target: Known, rows: Any, columns: Any) -> Any:
    outline = blurred(target) if isinstance(target, Matrix) else target
    return on_outlines(lambda matrix: indexing.read(site, matrix, rows, columns), outline)


def check_write(site: Site, target: Known, value: Known, rows: Any, columns: Any) -> None:
    # A zero fits every numeric matrix, whatever the real value would do.
    given = value.type.scalar(0) if isinstance(value, SomeScalar) else value
    on_outlines(
        lambda matrix, cells: indexing.plan_write(site, matrix, rows, columns, cells), target, given
    )


def call(site: Site, builtin: Builtin, values: list[Known], keywords: list[str]) -> Any:
    given = [(each, at) for each, at in builtin.bound(len(values), keywords) if at is not None]
    # An argument of the wrong kind is wrong whatever the others are.
    for parameter, at in given:
        with suppress(Undecided):
            on_outlines(partial(_accepted, builtin, parameter), values[at])
    if not (builtin.pure or builtin in _HARMLESS):
        raise Undecided
    values = list(values)
    for parameter, at in given:
        if (value := values[at]) is not None and not isinstance(value, SomeScalar):
            continue
        if parameter.name == "seed" or parameter.kind is PLAIN_KINDS[float]:
            values[at] = value or SomeScalar(F64)
        elif parameter.name in ("filename", "title"):
            values[at] = ""
        # A string of unknown text may be a label.
        elif parameter.kind not in _CELL_KINDS or value is None or value.type is STR:
            raise Undecided
    run = builtin.caller(site, len(values), keywords)
    return on_outlines(lambda *arguments: run(list(arguments)), *values)


def _accepted(builtin: Builtin, parameter: Parameter, value: Value) -> Any:
    return parameter.kind.accept(value, f"`{parameter.name}` of {builtin.name}")
