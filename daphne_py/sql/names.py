"""Ties each name in a query to a view or a column, and gives each result column its label."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from sqlglot import exp
from sqlglot.errors import OptimizeError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import traverse_scope
from sqlglot.schema import MappingSchema

from daphne_py.diagnostics import DaphneError, spelling_hint
from daphne_py.sql.dialect import DaphneSql
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix

_PREFIX = re.compile(r"^[^\W\d]\w*\.(?=.)")
_UNRESOLVED = re.compile(
    r"Unknown column: (.*)|(?:Ambiguous c|C)olumn '(.*?)'(?: could not be|$)", re.DOTALL
)


class View:
    """A frame as queries see it. The view's name replaces a label's prefix: `x.a` is `f.a`."""

    def __init__(self, frame: Frame) -> None:
        self.rows = frame.rows
        short = {label: _PREFIX.sub("", label) for label in frame.labels}
        uses = Counter([*short.values(), *(label for label in short if short[label] != label)])
        self.names = {label: name if uses[name] == 1 else label for label, name in short.items()}
        self.columns: dict[str, Matrix] = dict(zip(self.names.values(), frame.columns, strict=True))


def view_tables(query: exp.Expr) -> list[exp.Table]:
    """The references to views, as opposed to those to the query's own WITH clauses."""
    return [
        table
        for scope in traverse_scope(query)
        for table in scope.tables
        if table.name not in scope.cte_sources
    ]


def sources(select: exp.Expr) -> Iterator[exp.Expr]:
    """What a SELECT takes its columns from, left to right."""
    joins = [join for join in select.args.get("joins") or () if not join.is_semi_or_anti_join]
    for clause in filter(None, [select.args.get("from_"), *joins]):
        source = clause.this
        while isinstance(source, exp.Subquery) and isinstance(source.this, exp.Table):
            source = source.this  # a join in parentheses
        yield source
        yield from sources(source)


def first_select(query: exp.Expr) -> exp.Expr:
    """The SELECT that names a query's columns."""
    while isinstance(query, exp.SetOperation | exp.Subquery):
        query = query.this
    return query


def column(name: str, table: str | None = None) -> exp.Column:
    return exp.Column(this=_identifier(name), table=_identifier(table) if table else None)


def named(value: exp.Expr, name: str) -> exp.Alias:
    return exp.Alias(this=value, alias=_identifier(name))


def _identifier(name: str) -> exp.Identifier:
    return exp.Identifier(this=name, quoted=True)


def bind(query: exp.Query, frames: Mapping[str, Frame]) -> tuple[dict[str, View], list[str]]:
    """Qualify every column and expand every `*`. Gives the views in use and the result's labels."""
    views = {table.name: _view(table.name, frames) for table in view_tables(query)}
    top = first_select(query)
    for operation in query.find_all(exp.SetOperation):
        _order_by_position(operation)
    for select in list(query.find_all(exp.Select)):
        _require_distinct_sources(select)
        _expand_grouped_stars(select, views)
        select.set("expressions", [_with_name(each, select is top) for each in select.expressions])
    given = {
        source.alias_or_name for each in query.find_all(exp.Select) for source in sources(each)
    }
    given |= {join.this.alias_or_name for join in query.find_all(exp.Join)}
    for each in list(query.find_all(exp.Column)):
        _respell(each, views, given)
    columns = {name: dict.fromkeys(view.columns, "unknown") for name, view in views.items()}
    schema = MappingSchema(dict(columns), dialect=DaphneSql, normalize=False)
    try:
        qualify(query, dialect=DaphneSql, schema=schema, quote_identifiers=False)
    except OptimizeError as error:
        raise _unresolved(str(error), query, views) from None
    if any(each.is_star for select in query.find_all(exp.Select) for each in select.expressions):
        message = "`*` cannot be used on a subquery that has two columns of one name"
        raise DaphneError("sql", message, hint="rename one of them with AS")
    for operation in query.find_all(exp.SetOperation):
        left, right = (
            len(first_select(each).expressions) for each in (operation.left, operation.right)
        )
        if left != right:
            message = f"the sides of {operation.key.upper()} have {left} and {right} columns"
            raise DaphneError("shape-mismatch", message)
    labels = [_label(each, given) for each in first_select(query).expressions]
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        message = f"the result would have the label `{label}` on more than one column"
        raise DaphneError("label", message, hint="rename one of them with AS")
    return views, labels


def _hint(name: str, known: Iterable[str], what: str) -> str:
    names = list(dict.fromkeys(known))
    shown = ", ".join(names[:10]) + ", ..." * (len(names) > 10)
    return spelling_hint(name, names) or f"the {what} are: {shown or 'none'}"


def _view(name: str, frames: Mapping[str, Frame]) -> View:
    if name not in frames:
        hint = _hint(name, frames, "views") if frames else "register a frame with registerView"
        raise DaphneError("sql", f"there is no view `{name}`", hint=hint)
    if not frames[name].cols:
        raise DaphneError("sql", f"the view `{name}` has no columns")
    return View(frames[name])


def _require_distinct_sources(select: exp.Select) -> None:
    for name, count in Counter(source.alias_or_name for source in sources(select)).items():
        if name and count > 1:
            message = f"`{name}` is used twice in one FROM clause"
            raise DaphneError("sql", message, hint="give one of them another name with AS")


def _order_by_position(operation: exp.SetOperation) -> None:
    """A set operation's ORDER BY may repeat a column of its first SELECT as written there."""
    selected = [each.unalias() for each in first_select(operation).expressions]
    if (order := operation.args.get("order")) and not any(each.is_star for each in selected):
        names = [each.output_name for each in first_select(operation).expressions]
        for term in order.expressions:
            if term.this in selected and not term.this.is_number:
                term.set("this", exp.Literal.number(selected.index(term.this) + 1))
            elif isinstance(term.this, exp.Column) and term.this.name in names:
                term.set("this", exp.Literal.number(names.index(term.this.name) + 1))


def _expand_grouped_stars(select: exp.Select, views: Mapping[str, View]) -> None:
    """`GROUP BY *` groups by every column, and `SELECT *` then gives the grouping columns."""
    group = select.args.get("group")
    if not group or not group.expressions:
        return
    every = [
        column(name, source.alias_or_name)
        for source in sources(select)
        for name in _column_names(source, views)
    ]

    def covered(star: exp.Expr, key: exp.Expr) -> bool:
        table = star.text("table")
        return not table or (key.text("table") or owners.get(key.name)) == table

    def expanded(items: list[exp.Expr], choices: list[exp.Expr]) -> Iterator[exp.Expr]:
        for item in items:
            if not _is_star(item):
                yield item
            elif found := [choice.copy() for choice in choices if covered(item, choice)]:
                yield from found
            else:
                raise DaphneError("sql", f"`{item.sql()}` stands for no column of the groups")

    owners = {each.name: each.table for each in every}
    group.set("expressions", list(expanded(group.expressions, list(every))))
    keys = [key for key in group.expressions if not key.is_number]
    select.set("expressions", list(expanded(select.expressions, keys)))
    for each in select.expressions:
        if isinstance(each, exp.Column) and (table := each.table or owners.get(each.name)):
            each.meta.setdefault("label", f"{table}.{each.name}")


def _is_star(item: exp.Expr) -> bool:
    return isinstance(item, exp.Star | exp.Column) and item.is_star


def _column_names(source: exp.Expr, views: Mapping[str, View]) -> list[str]:
    if isinstance(source, exp.Table):
        if definitions := [
            each for each in source.root().find_all(exp.CTE) if each.alias == source.name
        ]:
            source = definitions[0]
        else:
            return list(views[source.name].columns)
    selected = first_select(source.this).expressions if source.this else []
    return source.alias_column_names or [each.output_name for each in selected if each.output_name]


def _with_name(projection: exp.Expr, is_result: bool) -> exp.Expr:
    """In a subquery a column keeps its bare name. All else is named by its text."""
    if isinstance(projection, exp.Alias) or _is_star(projection):
        return projection
    if isinstance(projection, exp.Column) and not is_result:
        return named(projection, projection.name)
    return named(projection, projection.meta.get("label") or projection.sql())


def _respell(reference: exp.Column, views: Mapping[str, View], given: set[str]) -> None:
    """Settle which of a name's dots is the one after the view, and which belong to the label."""
    select = reference.parent_select
    tables = [each for each in sources(select) if isinstance(each, exp.Table)] if select else []
    table, *rest = parts = [part.name for part in reference.parts]
    aliased = [each.alias for each in tables if each.name == table]
    if rest and table not in given and aliased:
        table = aliased[0]  # a view keeps its own name beside its alias
    elif not rest or table not in given:
        table, rest = "", parts
    name = ".".join(rest)
    in_reach = [each for each in tables if table in ("", each.alias_or_name) and each.name in views]
    owners = [each for each in in_reach if name in views[each.name].names]
    if len(parts) > 1 and not table and not owners:
        hint = _hint(parts[0], sorted(given), "views in the query")
        raise DaphneError("sql", f"`{name}` names no view of its FROM clause", hint=hint)
    if len(owners) == 1 and (short := views[owners[0].name].names[name]) != name:
        table, name = owners[0].alias_or_name, short
    this = reference.this if reference.is_star else _identifier(name)
    reference.args.clear()
    reference.set("this", this)
    reference.set("table", _identifier(table) if table else None)


def _label(projection: exp.Expr, given: set[str]) -> str:
    """Columns that come from a `*` are labelled `view.column`."""
    value = projection.unalias()
    from_star = "label" not in projection.meta and "label" not in value.meta
    if from_star and isinstance(value, exp.Column) and value.table in given:
        return f"{value.table}.{value.name}" if value.name == projection.alias else projection.alias
    return projection.alias_or_name


def _unresolved(message: str, query: exp.Query, views: Mapping[str, View]) -> DaphneError:
    if not (match := _UNRESOLVED.match(message)):
        return DaphneError("sql", f"the query is not valid: {message.splitlines()[0]}")
    name = (match[1] or match[2] or "").strip('`"')
    known = [name for view in views.values() for name in view.columns]
    if known.count(name) > 1 and not match[1]:
        hint = "put the name of its view before it"
        return DaphneError("sql", f"more than one view has a column `{name}`", hint=hint)
    known += [each.alias for each in query.find_all(exp.Alias) if each.this.name != name]
    hint = _hint(name, [each for each in known if each != name], "columns")
    return DaphneError("label", f"the query finds no column `{name}`", hint=hint)
