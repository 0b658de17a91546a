"""Runs an operation on examples of its partly known operands, and keeps what holds for all."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from daphne_py.analysis.sketches import (
    Known,
    Sizes,
    SomeMatrix,
    SomeScalar,
    blurred,
    either,
    is_constant,
    is_partial,
    sizes_of,
    some_matrix,
    type_of,
)
from daphne_py.diagnostics import FAILURES, DaphneError
from daphne_py.values.containers import List
from daphne_py.values.dims import MOST_DIMS
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Undecided
from daphne_py.values.types import F32, F64, SI64, STR, ValueType

# A failure of these kinds comes from outlines alone, so an unknown scalar cannot have caused it.
OUTLINE_ERRORS = ("shape-mismatch", "type-mismatch")
# An unknown size and an unknown type take each of these in turn. The sizes have many divisors.
_EXAMPLES = ((720_720, F32), (1_081_080, F64))
_MOST_TRIALS = 200


class RowCount(SomeScalar):
    """An unknown argument that only says how many rows there are."""

    def __init__(self) -> None:
        super().__init__(SI64)


def example(value: Known, size: int = _EXAMPLES[1][0], value_type: ValueType = F64) -> Any:
    """A value that is as much as is known, with this size and type where they are not."""
    if isinstance(value, SomeScalar):
        return size if type(value) is RowCount else (value.type or value_type).scalar(1)
    if not isinstance(value, SomeMatrix):
        return value
    rows, rest = value.sizes
    sizes = Sizes(size if rows is None else rows, (size,) if rest is None else rest)
    return some_matrix(sizes, value.type or value_type)


def lacks_columns(value: Known) -> bool:
    return isinstance(value, SomeMatrix) and value.sizes.rest is None


def _lacks_rows(value: Known) -> bool:
    return type(value) is RowCount or (isinstance(value, SomeMatrix) and value.sizes.rows is None)


def _lacks_type(value: Known) -> bool:
    return isinstance(value, SomeScalar | SomeMatrix) and value.type is None


def on_outlines(operation: Callable[..., Any], *operands: Known) -> Any:
    """An operation whose result's outline follows from its operands' outlines."""
    if not (partial := [each for each in operands if is_partial(each)]):
        return operation(*operands)
    if any(each is None for each in partial):
        raise Undecided
    is_outlined = all(type(each) is SomeScalar and each.type for each in partial)
    results, failures = [], []
    for size, value_type in _EXAMPLES[is_outlined:]:
        try:
            results.append(operation(*(example(each, size, value_type) for each in operands)))
        except FAILURES as failure:
            if is_outlined and getattr(failure, "code", None) in OUTLINE_ERRORS:
                raise
            failures.append(failure)
    if failures:
        raise (not results and _sure_failure(operation, operands, failures)) or Undecided from None
    result = either(results[0], results[-1])
    return blurred(result) if any(type(each) is SomeScalar for each in partial) else result


def _sure_failure(
    operation: Callable[..., Any], operands: Sequence[Known], failures: list[Any]
) -> DaphneError | None:
    """The error, if sizes cause it and no number of rows would avoid it."""
    if any(map(lacks_columns, operands)):
        return None
    if any(getattr(each, "code", None) not in ("shape-mismatch", "gradient") for each in failures):
        return None

    def general(text: str) -> str:
        text = re.sub(r" of f(32|64)\b", "", text) if any(map(_lacks_type, operands)) else text
        return re.sub("|".join(str(size) for size, _ in _EXAMPLES), "?", text)

    first: DaphneError = failures[0]
    if len({general(getattr(each, "message", str(each))) for each in failures}) > 1:
        return None
    # The rows may have to match another size, or be 1 so as to broadcast.
    counts = sorted({0, 1, *(size for each in operands for size in _sizes_in(each))})
    choices = [counts if _lacks_rows(each) else [1] for each in operands]
    for trial, chosen in enumerate(itertools.product(*choices)):
        if trial > _MOST_TRIALS:
            return None
        try:
            operation(*map(example, operands, chosen))
        except FAILURES:
            continue
        return None
    hint = getattr(first, "hint", None)
    message = general(getattr(first, "message", str(first)))
    return DaphneError(first.code, message, hint=hint and general(hint))


def _sizes_in(value: Known) -> list[int]:
    """The numbers that a builtin might compare a number of rows with."""
    if isinstance(value, Frame):
        return [*value.shape]
    if isinstance(value, List):
        return [value.length]
    rows, rest = sizes_of(value)
    numbers: list[Any] = [rows or 1, *(rest or ()), math.prod(rest or ())]
    numbers.append(numbers[0] * numbers[-1])
    if is_constant(value) and type_of(value) is not STR:
        if not isinstance(value, Matrix):
            numbers.append(value)
        elif value.size <= MOST_DIMS:
            numbers += value.to_host().flat
    return [int(each) for each in numbers if 0 <= each < 2**62]
