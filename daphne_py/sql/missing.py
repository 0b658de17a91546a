"""Turns each NaN that a query computes into NULL, as the views' NaN are on their way in.

DuckDB takes NaN for a number above all others, so none may reach a comparison or an aggregate.
"""

import math

from sqlglot import exp

from daphne_py.sql.bounds import Bounds
from daphne_py.sql.inference import ARITHMETIC, type_of
from daphne_py.sql.ordering import call_with_window, grouping_keys
from daphne_py.sql.semantics import cast
from daphne_py.values.types import BOOL, F64, STR

# These can give NaN for arguments that are not NaN. The names are sqlglot's, if it has one.
_NAN_FUNCTIONS = frozenset(
    """
    add subtract multiply divide fdiv fmod power sqrt ln log log2 log10 gamma lgamma
    sin cos tan cot asin acos acosh atanh
    sum fsum sumkahan kahan_sum avg favg mean wavg weighted_avg product geomean geometric_mean
    median mad percentile_cont approx_quantile stddev stddev_pop stddev_samp variance variance_pop
    sem skewness kurtosis kurtosis_pop corr covar_pop covar_samp
    regr_avgx regr_avgy regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy
    """.split()  # noqa: SIM905
)
_MOST_NESTED = 3  # checks that name their value twice; each doubles the work of those inside it


def nan_to_null(query: exp.Query, bounds: Bounds) -> None:
    """Comes after `semantics.rewrite`."""
    keys = {key.unnest() for select in query.find_all(exp.Select) for key in _group_keys(select)}
    checked = {
        id(call_with_window(node)): node
        for node in query.walk()
        # DuckDB finds a grouping key inside an expression only if it is written the same there.
        if _may_be_nan(node) and (not _is_checked_later(node) or node in keys)
    }
    if not any(query.args.get(clause) for clause in ("distinct", "group", "order", "qualify")):
        for each in query.expressions:  # these go straight into the result, where NULL is NaN again
            checked.pop(id(each.unalias()), None)
    checked = {key: node for key, node in checked.items() if math.isinf(bounds.largest(node))}

    def rewritten(node: exp.Expr) -> exp.Expr:
        return _null_if_nan(node) if id(node) in checked else _test_for_null(node)

    for node in reversed(list(query.walk())):
        exp.replace_children(node, rewritten)


def _group_keys(select: exp.Select) -> list[exp.Expr]:
    if not (group := select.args.get("group")):
        return []
    selected = [each.unalias() for each in select.expressions]
    return selected if group.args.get("all") else grouping_keys(group)


def _may_be_nan(node: exp.Expr) -> bool:
    if isinstance(node, ARITHMETIC):
        return (value_type := type_of(node)) is None or value_type.is_float
    if isinstance(node, exp.Cast) and node.is_type("float", "double"):
        if node.this.is_string:
            return "nan" in node.this.name.lower()
        return type_of(node.this) in (STR, None)
    if not isinstance(node, exp.Func):
        return False
    name = node.name if isinstance(node, exp.Anonymous) else node.sql_name()
    if name.lower() not in _NAN_FUNCTIONS:
        return False
    if isinstance(node, exp.Sum | exp.Avg | exp.Median):
        return (value_type := type_of(node.this)) is None or value_type.is_float
    return True


def _is_checked_later(node: exp.Expr) -> bool:
    """Arithmetic passes NaN on, so one check serves a whole formula."""
    user = call_with_window(node).parent
    while isinstance(user, exp.Paren):
        user = user.parent
    return isinstance(user, exp.Add | exp.Sub | exp.Mul | exp.Div) and _may_be_nan(user)


def _null_if_nan(value: exp.Expr) -> exp.Expr:
    depth = max(each.meta.get("check_depth", 0) for each in value.walk())
    if depth < _MOST_NESTED and not value.find(exp.Query, exp.Rand):
        result = _case(value)
        result.meta["check_depth"] = depth + 1
    else:
        # Slower for each row, but the value is computed once.
        name = exp.to_identifier("\0value")
        check = exp.Lambda(this=_case(name.copy()), expressions=[name], colon=True)
        cells = exp.Anonymous(
            this="list_transform", expressions=[exp.Array(expressions=[value]), check]
        )
        result = exp.Anonymous(this="list_extract", expressions=[cells, exp.Literal.number(1)])
    result.meta["type"] = (value_type := type_of(value)) and value_type.name
    return result


def _case(value: exp.Expr) -> exp.Expr:
    """It also takes what turns out to be no float, such as a difference of dates."""
    number = exp.TryCast(this=value.copy(), to=exp.DataType(this=exp.DType.DOUBLE))
    is_nan = exp.EQ(this=number, expression=cast(exp.Literal.string("nan"), F64))
    return exp.Case(ifs=[exp.If(this=is_nan, true=exp.Null())], default=value)


def _test_for_null(node: exp.Expr) -> exp.Expr:
    """`isnan`, `isinf` and `isfinite` answer for NULL as they would for NaN."""
    result: exp.Expr
    if isinstance(node, exp.IsNan):
        result = exp.Paren(this=exp.Is(this=exp.Paren(this=node.this), expression=exp.Null()))
    elif isinstance(node, exp.IsInf) or (
        isinstance(node, exp.Anonymous) and node.name.lower() == "isfinite"
    ):
        result = exp.Coalesce(this=node, expressions=[exp.false()])
    else:
        return node
    result.meta["type"] = BOOL.name
    return result
