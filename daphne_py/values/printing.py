"""Values as DAPHNE prints them."""

from collections.abc import Iterator

from daphne_py.diagnostics import DaphneError
from daphne_py.values.containers import Dict, List
from daphne_py.values.frame import Frame
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import OF_SCALAR, STR, Scalar, ValueType
from daphne_py.values.value import Value

MAX_PRINTED_DEPTH = 100


def _cell_format(value_type: ValueType) -> str:
    return "%g" if value_type.is_float else "%s" if value_type is STR else "%d"


def scalar_text(value: Scalar) -> str:
    return _cell_format(OF_SCALAR[type(value)]) % value


def type_text(value: Value) -> str:
    """What `typeOf` gives, and the first line that `print` writes for anything but a scalar."""
    if isinstance(value, Matrix):
        return f"DenseMatrix({value.rows}x{value.cols}, {value.type.printed})"
    if isinstance(value, List) and value.type:
        return f"List({value.length}, DenseMatrix, {value.type.printed})"
    if isinstance(value, List | Dict):
        return f"{type(value).__name__}({value.length})"
    if isinstance(value, Function):
        return f"Function({value.name})"
    if isinstance(value, Frame):
        pairs = zip(value.labels, value.columns, strict=True)
        return f"Frame({value}, [{', '.join(f'{label}:{c.type.printed}' for label, c in pairs)}])"
    return "const char*" if isinstance(value, str) else OF_SCALAR[type(value)].printed


def lines(value: Value, newline: bool = True, depth: int = 0) -> Iterator[str]:
    """One line at a time, so that a large matrix never exists as text all at once."""
    if isinstance(value, List) and value.type:
        yield type_text(value) + "\n"
        for element in value.elements:
            yield from lines(element)
    elif isinstance(value, List | Dict):
        yield type_text(value) + "\n"
        yield from _member_lines(value, depth + 1)
    elif isinstance(value, Function):
        yield type_text(value) + "\n"
    elif isinstance(value, Matrix):
        cells, cell_format = value.to_host(), _cell_format(value.type)
        yield type_text(value) + "\n"
        for row in cells:
            yield " ".join([cell_format] * value.cols) % tuple(row.tolist()) + "\n"
    elif isinstance(value, Frame):
        yield type_text(value) + "\n"
        row_format = " ".join(_cell_format(column.type) for column in value.columns) + "\n"
        columns = [column.flat() for column in value.columns]
        for position in range(value.rows):
            yield row_format % tuple(column[position] for column in columns)
    else:
        yield scalar_text(value) + "\n" * newline


def _member_lines(container: List | Dict, depth: int) -> Iterator[str]:
    if depth > MAX_PRINTED_DEPTH:
        message = f"lists and dicts nested more than {MAX_PRINTED_DEPTH} deep cannot be printed"
        raise DaphneError("too-deep", message)
    keys = container.entries if isinstance(container, Dict) else range(container.length)
    for key, member in zip(keys, container.elements, strict=True):
        shown = lines(member, depth=depth)
        yield f"  {key}: {next(shown)}"
        yield from (f"  {line}" for line in shown)
