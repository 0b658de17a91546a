"""Formatting"""

import math
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daphne_kernels.system import memory
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.operators import cell_type
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.columns import as_column
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.taped import as_constant
from daphne_py.values.text import MAX_CHARACTERS
from daphne_py.values.types import STR
from daphne_py.values.value import Value

MAX_WIDTH = 1000  # and the most digits
_STRING_BYTES = 56  # besides the characters


def _error(message: str, hint: str | None = None) -> DaphneError:
    return DaphneError("format", message, hint=hint)


class _Formatter(string.Formatter):
    """Python's fields and specifications, without the ways from a field to an object's insides."""

    def __init__(self) -> None:
        self.characters = 0  # of all the fields so far
        self._allowed = memory.UNCHECKED_BYTES

    def get_field(
        self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Any, int]:
        if not re.fullmatch("[0-9]{1,9}", field_name):
            hint = "a field is `{}`, `{0}` or `{:.3f}`; write a brace itself twice"
            raise _error(f"the format has the unknown field `{{{field_name[:40]}}}`", hint)
        if (at := int(field_name)) >= len(args):
            given = counted(len(args), "value")
            raise _error(f"the format needs at least {counted(at + 1, 'value')}, but has {given}")
        return args[at], at

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        if conversion:
            raise _error(f"the format cannot have the conversion `!{conversion}`")
        return value

    def format_field(self, value: Any, format_spec: str) -> str:
        field = f"`{{:{format_spec[:40]}}}`"
        for number in re.findall(r"\d+", format_spec):
            if len(number) > 9 or int(number) > MAX_WIDTH:
                raise _error(f"{field} has a width or a precision above {MAX_WIDTH}")
        try:
            if format_spec.endswith("c"):  # it could make half a surrogate pair, which is no text
                raise ValueError("`c` is not supported")
            text = format(_plain(value, format_spec), format_spec)
        except ValueError as error:
            kind = "a string" if isinstance(value, str) else f"the number {value}"
            raise _error(f"{field} cannot format {kind}: {error}") from None
        self.spend(len(text))
        return text

    def check_unused_args(
        self, used_args: set[int | str], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        if len(used_args) < len(args):
            used = counted(len(used_args), "value")
            hint = "a field is written `{}` or `{:.3f}`"
            raise _error(f"the format uses {used}, but is given {len(args)}", hint)

    def spend(self, characters: int) -> None:
        self.characters += characters
        if self.characters > MAX_CHARACTERS:
            message = f"the formatted text would have over {MAX_CHARACTERS:,} characters"
            raise DaphneError("too-large", message)
        if self.characters > self._allowed:
            memory.require(self.characters, "the formatted text")
            self._allowed = self.characters * 5 // 4

    def text(self, template: str, values: Sequence[Any]) -> str:
        self.spend(len(template) + _STRING_BYTES)
        try:
            return self.vformat(template, values, {})
        except ValueError as error:
            hint = "write a brace itself twice"
            raise _error(f"the format is not valid: {error}", hint) from None


def _plain(value: Any, spec: str) -> Any:
    """Python's own value for a scalar."""
    if isinstance(value, str):
        return value
    if not isinstance(value, float | np.floating):
        return int(value)
    if spec.endswith(tuple("bdoxX")) and math.isfinite(value) and value == int(value):
        return int(value)  # a count of comparisons is a float
    # Without a precision, an f32 shows the fewest digits that identify it.
    return float(value if re.search(r"\.\d", spec) else str(value))


@builtin("format")
def format_(site: Site, template: str, *values: Value) -> Value:
    """`template` with a value in place of each `{}`: `format("{:.3f} of {}", a, b)`.

    A field takes Python's format specifications, such as `{:.2e}`, `{:>8,d}` or `{:.1%}`, with
    widths up to 1000. `{0}` picks a value by its position, and `{{` is a brace. Every value must be
    used. `{}` shows every digit of a float. Matrices of one shape, other than 1x1, give a matrix of
    strings.
    """
    given = [as_column(as_constant(each)) for each in values]
    for each in given:
        cell_type(each, "a value of format")
    shapes = [each.shape for each in given if isinstance(each, Matrix) and each.shape != (1, 1)]
    if len(set(shapes)) > 1:
        listed = " and ".join(f"{rows}x{cols}" for rows, cols in dict.fromkeys(shapes))
        raise DaphneError("shape-mismatch", f"format cannot combine matrices of {listed}")
    rows, cols = shapes[0] if shapes else (1, 1)
    require_room((rows, cols), STR)
    cells = [each.flat() if isinstance(each, Matrix) else [each] for each in given]
    formatter = _Formatter()
    texts = [
        formatter.text(template, [each[at % len(each)] for each in cells])
        for at in range(rows * cols)
    ]
    return Matrix(np.array(texts, object).reshape(rows, cols), STR) if shapes else texts[0]
