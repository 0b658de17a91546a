"""Gives a query DAPHNE's row order by completing its ORDER BY.

Rows follow the row numbers of their views, from left to right; groups and distinct rows follow
their keys. A subquery hands its sort keys up as extra columns.
"""

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope, walk_in_scope

from daphne_py.sql import engine
from daphne_py.sql.names import column, first_select, named, sources

ROW = "\0row"  # each view's hidden column of row numbers
_BY_POSITION = (exp.RowNumber, exp.Ntile, exp.Lag, exp.Lead)
_CALL_CLAUSES = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup, exp.Window)


def fix_row_order(query: exp.Query) -> None:
    """The result may gain columns at its end, which are to be dropped."""
    orderer = _Orderer(query)
    for select in list(query.find_all(exp.Select)):
        orderer.break_window_ties(select)
    parts = list(query.find_all(exp.Select, exp.SetOperation))
    if not _is_plain_scan(query):
        orderer.sort(query.unnest(), may_widen=True)
    for part in parts:
        if part.args.get("limit") or part.args.get("offset") or _distinct_on(part):
            orderer.sort(part, may_widen=isinstance(part.parent, exp.CTE) or _is_source(part))


def is_aggregated(select: exp.Expr) -> bool:
    return bool(select.args.get("group") or select.args.get("having")) or any(
        is_aggregate(node) and not isinstance(whole_call(node).parent, exp.Window)
        for node in walk_in_scope(select)
    )


def is_aggregate(node: exp.Expr) -> bool:
    if isinstance(node, exp.Anonymous):
        return node.name.lower() in engine.aggregate_names()
    return isinstance(node, exp.AggFunc)


def whole_call(call: exp.Expr) -> exp.Expr:
    """An aggregate with the clauses that follow it, short of OVER."""
    while isinstance(call.parent, exp.Filter | exp.IgnoreNulls | exp.RespectNulls):
        call = call.parent
    return call


def call_with_window(call: exp.Expr) -> exp.Expr:
    """A call with all the clauses that follow it."""
    while isinstance(call.parent, _CALL_CLAUSES) and call.arg_key == "this":
        call = call.parent
    return call


def bare_call(node: exp.Expr) -> exp.Expr:
    while isinstance(node, _CALL_CLAUSES):
        node = node.this
    return node


def _is_source(query: exp.Expr) -> bool:
    return bool(query.parent and isinstance(query.parent.parent, exp.From | exp.Join))


def _distinct_on(query: exp.Expr) -> exp.Expr | None:
    distinct = query.args.get("distinct")
    return distinct.args.get("on") if isinstance(distinct, exp.Distinct) else None


def _is_plain_scan(query: exp.Query) -> bool:
    """DuckDB itself keeps the order of one view that is only filtered."""
    reordering = exp.Query | exp.Join | exp.Window | exp.Group | exp.Order | exp.Distinct | exp.In
    return not any(isinstance(node, reordering) for node in query.walk() if node is not query)


def _ascending(keys: list[exp.Expr]) -> list[exp.Expr]:
    return [exp.Ordered(this=key, nulls_first=False) for key in keys]


def _positions(first: int, stop: int) -> list[exp.Expr]:
    return _ascending([exp.Literal.number(at + 1) for at in range(first, stop)])


def _with_key(term: exp.Expr, key: exp.Expr) -> exp.Expr:
    return exp.Ordered(this=key, **{name: term.args.get(name) for name in ("desc", "nulls_first")})


def _spelled_out(key: exp.Expr, select: exp.Expr) -> exp.Expr:
    """A key of ORDER BY or GROUP BY in terms of the sources, free of positions and aliases."""
    values = {each.alias: each.unalias() for each in select.expressions}
    if key.is_int and 0 < int(key.to_py()) <= len(select.expressions):
        return exp.Paren(this=select.expressions[int(key.to_py()) - 1].unalias().copy())

    def resolved(node: exp.Expr) -> exp.Expr:
        is_alias = isinstance(node, exp.Column) and not node.table and node.name in values
        return exp.Paren(this=values[node.name].copy()) if is_alias else node

    return key.transform(resolved)


class _Orderer:
    def __init__(self, query: exp.Query) -> None:
        self._scopes = {id(scope.expression): scope for scope in traverse_scope(query)}
        self._terms: dict[int, list[exp.Expr]] = {}
        self._exported: dict[int, list[tuple[int, exp.Expr]]] = {}

    def sort(self, query: exp.Expr, *, may_widen: bool) -> None:
        if terms := self._order(query, may_widen=may_widen):
            query.set("order", exp.Order(expressions=[term.copy() for term in terms]))

    def break_window_ties(self, select: exp.Select) -> None:
        """Only where ties are no peers, as they are for `rank` and in a RANGE frame."""
        windows = [node for node in walk_in_scope(select) if isinstance(node, exp.Window)]
        for window in windows:
            by_rows = (spec := window.args.get("spec")) and spec.text("kind").upper() == "ROWS"
            is_named = window.args.get("alias") or window.arg_key == "windows"
            if (by_rows or isinstance(window.this, _BY_POSITION)) and not is_named:
                written = order.expressions if (order := window.args.get("order")) else []
                ties = [term for term in self._input_order(select) if not term.this.is_int]
                if terms := written + ties:
                    window.set("order", exp.Order(expressions=terms))

    def _order(self, query: exp.Expr, *, may_widen: bool = True) -> list[exp.Expr]:
        """The written ORDER BY, followed by what settles its ties."""
        if id(query) not in self._terms:
            width = len(first_select(query).expressions)
            terms = list(order.expressions) if (order := query.args.get("order")) else []
            if terms and isinstance(terms[0].this, exp.Var):  # ORDER BY ALL
                terms = [_with_key(terms[0], each.this) for each in _positions(0, width)]
            if may_widen and _is_concatenation(query):
                self._number_branches(query, width)
                terms += _positions(width, width + 2)
            elif on := _distinct_on(query):
                terms = (terms or _ascending(on.copy().expressions)) + self._input_order(query)
            elif isinstance(query, exp.SetOperation) or query.args.get("distinct"):
                terms += _positions(0, width)
            else:
                terms += self._input_order(query)
            self._terms[id(query)] = terms
        return self._terms[id(query)]

    def _input_order(self, select: exp.Expr) -> list[exp.Expr]:
        if group := select.args.get("group"):
            if group.args.get("all"):
                values = [each.unalias() for each in select.expressions]
                keys = [each for each in values if not any(map(is_aggregate, each.walk()))]
            else:
                keys = grouping_keys(group)
            return _ascending([key.copy() for key in keys if key.find(exp.Column)])
        if is_aggregated(select):
            return []
        return [term for source in sources(select) for term in self._source_order(select, source)]

    def _source_order(self, select: exp.Expr, source: exp.Expr) -> list[exp.Expr]:
        name = source.alias_or_name
        inner = self._scopes[id(select)].sources.get(name)
        if not isinstance(inner, Scope):
            return _ascending([column(ROW, name)])
        if isinstance(source, exp.Values):
            for number, row in enumerate(
                source.expressions * (ROW not in source.alias_column_names)
            ):
                row.append("expressions", exp.Literal.number(number))
                if not number:
                    source.args["alias"].append("columns", column(ROW).this)
            return _ascending([column(ROW, name)])
        query = (source.this if isinstance(source, exp.Lateral) else inner.expression).unnest()
        keys = self._export(query)
        names = output_names(query, source)
        return [_with_key(term, column(names[at], name)) for at, term in keys]

    def _export(self, query: exp.Expr) -> list[tuple[int, exp.Expr]]:
        """Make each sort key a column of the query. Gives their positions, with their terms."""
        if id(query) not in self._exported:
            terms = self._order(query)
            select = first_select(query)
            may_widen = select is query and (_distinct_on(query) or not query.args.get("distinct"))
            keys = []
            for term in terms:
                key = _spelled_out(term.this, select).unnest()
                values = [each.unalias().unnest() for each in select.expressions]
                if key in values:
                    keys.append((values.index(key), term))
                elif may_widen:
                    select.append("expressions", named(key, f"\0key{len(values)}"))
                    keys.append((len(values), term))
            self._exported[id(query)] = keys
        return self._exported[id(query)]

    def _number_branches(self, union: exp.Expr, width: int) -> None:
        """Add two columns to each side of a UNION ALL: which side it is, and the row's number."""
        labels = [each.alias_or_name for each in first_select(union).expressions]
        for number, side in enumerate(("this", "expression")):
            branch = union.args[side].unnest()
            terms = [_with_key(term, column(f"c{at}", "b")) for at, term in self._export(branch)]
            count = len(first_select(branch).expressions)
            names = [column(f"c{at}").this for at in range(count)]
            row = exp.Window(this=exp.RowNumber(), over="OVER")
            row.set("order", exp.Order(expressions=terms) if terms else None)
            values = [named(column(f"c{at}", "b"), labels[at]) for at in range(width)]
            values += [named(exp.Literal.number(number), "\0side"), named(row, ROW)]
            alias = exp.TableAlias(this=column("b").this, columns=names)
            inner = exp.From(this=exp.Subquery(this=branch, alias=alias))
            union.set(side, exp.Select(expressions=values, from_=inner))


def output_names(query: exp.Expr, source: exp.Expr) -> list[str]:
    """What the columns of `query` are called where it is used as `source`."""
    names = [each.alias_or_name for each in first_select(query).expressions]
    for renamer in (query.parent if isinstance(query.parent, exp.CTE) else source, source):
        names[: len(renamer.alias_column_names)] = renamer.alias_column_names
    return names


def _is_concatenation(query: exp.Expr) -> bool:
    clause = query.parent.parent if isinstance(query.parent, exp.CTE) else None
    is_recursive = clause and clause.args.get("recursive")
    return isinstance(query, exp.Union) and not query.args.get("distinct") and not is_recursive


def grouping_keys(node: exp.Expr) -> list[exp.Expr]:
    if isinstance(node, exp.Group | exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple):
        return [key for child in node.iter_expressions() for key in grouping_keys(child)]
    return [node]
