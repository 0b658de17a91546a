"""Reads and writes of `X[rows, columns]`, where the positions may be unknown."""

from collections import Counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daphne_py.analysis.examples import on_outlines
from daphne_py.analysis.sketches import (
    Known,
    Sizes,
    SomeMatrix,
    SomeScalar,
    blurred,
    is_constant,
    is_partial,
    is_sketch,
    sizes_of,
    some_matrix,
    type_of,
)
from daphne_py.builtins import indexing
from daphne_py.builtins.site import Site
from daphne_py.syntax import nodes
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Undecided
from daphne_py.values.types import SI64, STR, Size

Operands: TypeAlias = dict[nodes.Expression, Known]
Region: TypeAlias = nodes.Index | nodes.Filter

_MOST_POSITIONS = 10**7
_DEEPEST_BOUND = 6


class _Some(NamedTuple):
    """Unknown rows or columns, whose number may be known."""

    number: int | None


def _subscript(node: Region, axis: int, known: Operands, variables: dict[str, Known]) -> Any:
    target, written = known[node.target], (node.rows, node.columns)[axis]
    if written is None:
        return None
    if isinstance(written, nodes.Range):
        if any(bound and _is_unknown(known[bound]) for bound in written):
            return _Some(_length(written, variables))
        bounds: list[Any] = [bound and known[bound] for bound in written]
        return indexing.Bounds(*bounds)
    if not _is_unknown(value := known[written]):
        return indexing.Bits(value) if isinstance(node, nodes.Filter) else value  # type: ignore[arg-type]
    if isinstance(node, nodes.Filter):
        return _Some(None)
    if not isinstance(value, SomeScalar | Matrix):
        rows, rest = sizes_of(value)
        return _Some(rows if rest is not None or rows != 1 else None)
    is_empty = isinstance(target, Matrix | Frame) and not target.shape[axis]
    # The columns picked from a frame decide its labels.
    if is_empty or value.type is STR or (axis and isinstance(target, Frame)):
        raise Undecided
    if isinstance(value, SomeScalar):
        return 0
    if value.size > _MOST_POSITIONS:
        raise Undecided
    return Matrix(np.broadcast_to(np.int64(0), value.shape), SI64)


def _is_unknown(value: Known) -> bool:
    return is_partial(value) or is_sketch(value)


def _length(bounds: nodes.Range, variables: dict[str, Known]) -> int | None:
    """Of a range such as `i * 64:(i + 1) * 64`, in whose difference the unknowns cancel."""
    if not (bounds.start and bounds.stop):
        return None
    try:
        difference, start = (_terms(each, variables, 0) for each in (bounds.stop, bounds.start))
    except Undecided:
        return None
    difference.subtract(start)
    length = difference.pop((), 0)
    return None if length <= 0 or any(difference.values()) else length


def _terms(
    node: nodes.Expression, variables: dict[str, Known], depth: int
) -> Counter[tuple[str, ...]]:
    """An integer expression as the factor of each product of unknown variables."""
    match node:
        case nodes.Literal(value=int(number)):
            return Counter({(): number})
        case nodes.Name():
            value = variables.get(node.name)
            if type(value) in (int, Size):
                return Counter({(): int(value)})  # type: ignore[arg-type]
            if _is_unknown(value):
                return Counter({(node.name,): 1})
        case nodes.Binary(operator="+" | "-" | "*") if depth < _DEEPEST_BOUND:
            left, right = (_terms(each, variables, depth + 1) for each in (node.left, node.right))
            if node.operator != "*":
                (left.update if node.operator == "+" else left.subtract)(right)
                return left
            if len(left) * len(right) <= _DEEPEST_BOUND:
                product: Counter[tuple[str, ...]] = Counter()
                for names, factor in left.items():
                    for others, other in right.items():
                        product[tuple(sorted(names + others))] += factor * other
                return product
    raise Undecided


def read(site: Site, node: Region, known: Operands, variables: dict[str, Known]) -> Known:
    target = known[node.target]
    rows, columns = (_subscript(node, axis, known, variables) for axis in (0, 1))
    if isinstance(target, Matrix) and not all(map(is_constant, known.values())):
        target = blurred(target)
    down, across = (None if type(each) is _Some else each for each in (rows, columns))
    if isinstance(down, indexing.Bits) and isinstance(target, SomeMatrix):
        down, rows = None, _Some(None)  # an example's rows would not match the bits
    found: Known = on_outlines(lambda whole: indexing.read(site, whole, down, across), target)
    if down is rows and across is columns:
        is_exact = not any(_is_unknown(each) for each in list(known.values())[1:])
        return found if is_exact or not isinstance(found, Frame) else _without_cells(found)
    if not isinstance(found, Matrix | SomeMatrix):
        raise Undecided
    height, rest = sizes_of(found)
    if type(columns) is _Some:
        rest = None if columns.number is None else (columns.number,)
    return some_matrix(Sizes(rows.number if type(rows) is _Some else height, rest), found.type)


def _without_cells(frame: Frame) -> Frame:
    return Frame(frame.labels, map(blurred, frame.columns), frame.rows)


def write(
    site: Site, node: Region, known: Operands, variables: dict[str, Known], value: Known
) -> Known:
    """Checks the assignment, and gives the matrix after it."""
    target = known[node.target]
    rows, columns = (_subscript(node, axis, known, variables) for axis in (0, 1))
    if {_Some, SomeMatrix} & {type(rows), type(columns), type(target), type(value)}:
        raise Undecided
    if is_constant(value) and all(map(is_constant, known.values())):
        holder = [target]
        indexing.write(site, holder, 0, rows, columns, value)  # type: ignore[arg-type]
        return holder[0]
    if isinstance(value, SomeScalar) and (value_type := type_of(value)):
        value = value_type.scalar(0)  # which fits every matrix, whatever the real value would do

    def check(matrix: Any, cells: Any) -> None:
        indexing.plan_write(site, matrix, rows, columns, cells)

    on_outlines(check, target, value)
    return blurred(target)  # type: ignore[no-any-return]


def write_frame(
    site: Site,
    node: Region | nodes.Member,
    known: Operands,
    variables: dict[str, Known],
    value: Known,
) -> Frame:
    """The frame after the assignment, whose labels and types may have changed."""
    frame: Any = known[node.target]
    rows: Any = None
    if not isinstance(node, nodes.Member):
        rows, columns = (_subscript(node, axis, known, variables) for axis in (0, 1))
    elif isinstance(node.key, nodes.Range) or not isinstance(columns := known[node.key], str):
        raise Undecided
    if is_partial(value) or _Some in (type(rows), type(columns)):
        raise Undecided
    written = indexing.written_frame(site, frame, rows, columns, value)  # type: ignore[arg-type]
    return _without_cells(written) if any(map(_is_unknown, known.values())) else written
