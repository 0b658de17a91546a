"""The value type that DAPHNE gives each expression of a query, where it can be told."""

from collections.abc import Iterable, Mapping

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope, walk_in_scope

from daphne_py.sql.names import View
from daphne_py.sql.ordering import output_names
from daphne_py.values import types
from daphne_py.values.types import BOOL, F64, SI64, STR, UI64, ValueType

ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.IntDiv)
COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
SQL_TYPES = {
    BOOL: exp.DType.BOOLEAN,
    types.SI8: exp.DType.TINYINT,
    types.UI8: exp.DType.UTINYINT,
    types.SI32: exp.DType.INT,
    types.UI32: exp.DType.UINT,
    types.SIZE: exp.DType.UBIGINT,
    SI64: exp.DType.BIGINT,
    UI64: exp.DType.UBIGINT,
    types.F32: exp.DType.FLOAT,
    F64: exp.DType.DOUBLE,
    STR: exp.DType.TEXT,
}
_OF_SQL_TYPE = {sql_type: value_type for value_type, sql_type in SQL_TYPES.items()}
_AS_OPERAND = (
    *(exp.Alias, exp.Paren, exp.Neg, exp.Abs, exp.Round, exp.Nullif, exp.Window, exp.Filter),
    *(exp.Floor, exp.Ceil, exp.Sign),
    *(exp.Min, exp.Max, exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.AnyValue),
)
_WHOLE = (exp.Count, exp.RowNumber, exp.Rank, exp.DenseRank, exp.Ntile, exp.Length)
_FRACTIONAL = (
    *(exp.Avg, exp.Sqrt, exp.Exp, exp.Ln, exp.Log, exp.Pow, exp.Median, exp.Stddev),
    *(exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop),
)


def annotate(query: exp.Query, views: Mapping[str, View]) -> None:
    """Note each node's type for `type_of`, and on a view's column the name of the view."""
    for scope in traverse_scope(query):  # each comes after those that it reads from
        for node in walk_in_scope(scope.expression):
            if isinstance(node, exp.Column):
                _note(node, _column_type(node, scope, views))
    for node in query.walk():
        type_of(node)


def type_of(node: exp.Expr) -> ValueType | None:
    if "type" not in node.meta:
        _note(node, _inferred(node))
    return types.BY_NAME.get(node.meta["type"])


def _note(node: exp.Expr, value_type: ValueType | None) -> None:
    node.meta["type"] = value_type and value_type.name  # a name, since copying a node copies this


def _column_type(node: exp.Column, scope: Scope, views: Mapping[str, View]) -> ValueType | None:
    while node.table not in scope.sources and scope.parent:
        scope = scope.parent
    source = scope.sources.get(node.table)
    if isinstance(source, exp.Table) and source.name in views:
        node.meta["view"] = source.name
        cells = views[source.name].columns.get(node.name)
        return cells.type if cells else SI64
    if isinstance(source, Scope) and node.table in scope.selected_sources:
        used = scope.selected_sources[node.table][0]
        used = used.parent if isinstance(used.parent, exp.Subquery) else used
        if node.name in (names := output_names(source.expression, used)):
            return _output_type(source.expression, names.index(node.name))
    return None


def _output_type(query: exp.Expr, position: int) -> ValueType | None:
    query = query.unnest()
    if isinstance(query, exp.SetOperation):
        sides = [_output_type(side, position) for side in (query.left, query.right)]
        return _promoted(sides)
    if isinstance(query, exp.Select) and position < len(query.expressions):
        return type_of(query.expressions[position])
    return None


def _promoted(found: list[ValueType | None]) -> ValueType | None:
    known = [each for each in found if each]
    return types.promote(*known) if known and (len(known) == len(found) or F64 in known) else None


def _common(nodes: Iterable[exp.Expr | None]) -> ValueType | None:
    return _promoted([type_of(node) for node in nodes if node and not isinstance(node, exp.Null)])


def _inferred(node: exp.Expr) -> ValueType | None:
    if isinstance(node, exp.Literal):
        if not node.is_int:
            return STR if node.is_string else F64
        negated = isinstance(node.parent, exp.Neg)
        return SI64 if int(node.name) < 2**63 + negated else UI64
    if isinstance(node, exp.Boolean):
        return BOOL
    if isinstance(node, exp.Cast):
        return _OF_SQL_TYPE.get(node.to.this)
    if isinstance(node, _AS_OPERAND):
        return type_of(node.this) if node.this else None
    if isinstance(node, exp.Distinct):
        return _common(node.expressions)
    if isinstance(node, (*ARITHMETIC, exp.Sum)):
        common = _common([node.this, node.expression])
        if common and isinstance(node, exp.Sum):
            return types.widened(common)
        return SI64 if common is BOOL else common
    if isinstance(node, COMPARISONS):
        common = _common([node.this, node.expression])
        return SI64 if common in (STR, None) else common
    if isinstance(node, exp.And | exp.Or | exp.Between):
        common = _common(node.iter_expressions())
        return SI64 if common is None or common is STR else UI64 if common.is_float else common
    if isinstance(node, (exp.Predicate, exp.Not, *_WHOLE)):
        return SI64
    if isinstance(node, _FRACTIONAL):
        return F64
    if isinstance(node, exp.Case):
        return _common(
            [*(each.args["true"] for each in node.args["ifs"]), node.args.get("default")]
        )
    if isinstance(node, exp.Coalesce | exp.Greatest | exp.Least):
        return _common([node.this, *node.expressions])
    return _output_type(node, 0) if isinstance(node, exp.Subquery) else None
