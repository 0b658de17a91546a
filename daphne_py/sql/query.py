"""A query's way from DAPHNE's dialect through DuckDB to a frame."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from sqlglot import exp
from sqlglot.errors import SqlglotError

from daphne_kernels.system import memory, threads
from daphne_py.diagnostics import DaphneError
from daphne_py.sql import (
    dialect,
    engine,
    inference,
    missing,
    names,
    ordering,
    parallel,
    semantics,
    times,
)
from daphne_py.sql.bounds import Bounds
from daphne_py.values.arrow import from_arrow, from_numpy
from daphne_py.values.frame import Frame


def run_query(text: str, frames: Mapping[str, Frame]) -> Frame:
    try:
        statement, tables, labels, is_parallel = _translate(text, frames)
    except (SqlglotError, ValueError, LookupError, AttributeError, TypeError) as error:
        # sqlglot parses more than is valid, and its later steps then fail in many ways.
        cause = f": {str(error).splitlines()[0]}" if isinstance(error, SqlglotError) else ""
        raise DaphneError("sql", f"the query is not valid{cause}") from error
    result = engine.run(statement, tables, threads.count() if is_parallel else 1)
    return from_arrow(result.select(range(len(labels))).rename_columns(labels))


def _translate(
    text: str, frames: Mapping[str, Frame]
) -> tuple[str, dict[str, Any], list[str], bool]:
    query = dialect.parse(text)
    views, labels = names.bind(query, frames)
    references = names.view_tables(query)
    rows = math.prod(views[table.name].rows for table in references)
    if _is_cross_product(query):
        memory.require(rows * len(labels) * 8, f"a cross product of {rows} rows")
    ordering.fix_row_order(query)
    inference.annotate(query, views)
    if times.count_seconds(query):
        for node in query.walk():
            node.meta.pop("type", None)
        inference.annotate(query, views)
    semantics.rewrite(query)
    bounds = Bounds(views)
    missing.nan_to_null(query, bounds)
    is_parallel = parallel.prepare(query, bounds, rows)

    # Only the columns in use are converted, since strings take time.
    used: dict[str, set[str]] = {name: set() for name in views}
    for column in query.find_all(exp.Column):
        used.get(column.meta.get("view", ()), set()).add(column.name)
    spelling = _Spelling()
    tables = {name: _table(name, used[name], bounds, spelling) for name in views}
    for table in names.view_tables(query):
        table.this.set("this", f"\0{table.name}")  # so that DuckDB's own tables stay out of reach
    for identifier in query.find_all(exp.Identifier):
        if not isinstance(identifier.parent, exp.Anonymous):
            identifier.set("this", spelling[identifier.name])
            identifier.set("quoted", True)
    statement = query.sql("duckdb", comments=False, copy=False)
    statement.encode()  # refuses what is not Unicode text
    return statement, {spelling[f"\0{name}"]: tables[name] for name in views}, labels, is_parallel


def _is_cross_product(query: exp.Query) -> bool:
    """Whether every row of every view meets every other, so that the size is known beforehand."""
    clauses = {name for name, value in query.args.items() if value}
    return (
        clauses - {"order"} == {"expressions", "from_", "joins"}
        and len(list(query.find_all(exp.Select))) == 1
        and not any(join.args.get("on") or join.method for join in query.args["joins"])
        and not ordering.is_aggregated(query)
    )


class _Spelling(dict[str, str]):
    """Each name as DuckDB gets it, which ignores case and has no empty or unprintable names."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __missing__(self, name: str) -> str:
        spelled = name if name.isprintable() and name else f"_{len(self)}"
        while spelled.lower() in self._taken:
            spelled += "_"
        self._taken.add(spelled.lower())
        self[name] = spelled
        return spelled


def _table(view_name: str, used: set[str], bounds: Bounds, spelling: _Spelling) -> Any:
    view = bounds.views[view_name]
    cells = {name: column.flat() for name, column in view.columns.items() if name in used}
    if ordering.ROW in used or not cells:
        cells[ordering.ROW] = np.arange(view.rows)
    try:
        arrays = [
            from_numpy(each, nan_is_null=bounds.may_hold_nan(view_name, name))
            for name, each in cells.items()
        ]
    except UnicodeEncodeError:
        raise DaphneError("encoding", "a view has a string that is not Unicode text") from None
    return pa.Table.from_arrays(arrays, [spelling[name] for name in cells])
