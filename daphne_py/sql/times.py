"""Differences of timestamps, as numbers of seconds."""

from sqlglot import exp, parse_one
from sqlglot.optimizer.annotate_types import annotate_types

from daphne_py.sql.inference import ARITHMETIC, COMPARISONS, type_of
from daphne_py.sql.semantics import cast, limited_copy
from daphne_py.values.types import F64, STR

# A plain cast would drop an offset from UTC, and one with a zone would give the machine's to a time
# that has none.
_MICROSECONDS = r"""
CASE WHEN regexp_matches(text, ':\d\d(\.\d+)? ?(Z|[-+]\d[\d:]*) *$')
THEN epoch_us(CAST(text AS TIMESTAMPTZ)) ELSE epoch_us(CAST(nullif(text, '') AS TIMESTAMP)) END
"""
_TIMESTAMPS = "timestamp", "timestampntz", "timestamptz", "datetime"
# These give an interval for an interval.
_PASSING = exp.Paren, exp.Neg, exp.Min, exp.Max, exp.Avg, exp.Median, exp.Window, exp.Filter


def count_seconds(query: exp.Query) -> bool:
    """Needs the types that `annotate` has noted, and says whether it has changed any.

    The difference of two strings is always a number. That of two timestamps stays DuckDB's
    interval, unless it is used as a number.
    """
    differences = [node for node in query.find_all(exp.Sub) if type_of(node) in (STR, None)]
    intervals = _intervals(query) if any(not type_of(node) for node in differences) else set()
    changed = False
    for node in reversed(differences):
        if type_of(node.left) is type_of(node.right) is STR:
            micros = exp.Sub(this=_microseconds(node.left), expression=_microseconds(node.right))
            million = exp.Literal.number("1000000.0")
            node.replace(exp.Paren(this=exp.Div(this=cast(micros, F64), expression=million)))
        elif id(node) in intervals and _is_used_as_number(node):
            node.replace(cast(exp.Anonymous(this="epoch", expressions=[limited_copy(node)]), F64))
        else:
            continue
        changed = True
    return changed


def _microseconds(text: exp.Expr) -> exp.Expr:
    formula = parse_one(_MICROSECONDS, "duckdb")
    for placeholder in list(formula.find_all(exp.Column)):
        placeholder.replace(exp.Paren(this=limited_copy(text)))
    return formula


def _intervals(query: exp.Query) -> set[int]:
    typed = query.copy()  # since sqlglot's types change the SQL that it writes
    twins = list(zip(query.walk(), typed.walk(), strict=True))
    annotate_types(typed, dialect="duckdb")
    return {
        id(node)
        for node, twin in twins
        if isinstance(twin, exp.Sub)
        and all(side.is_type("date", *_TIMESTAMPS) for side in (twin.left, twin.right))
        and any(side.is_type(*_TIMESTAMPS) for side in (twin.left, twin.right))
    }


def _is_used_as_number(node: exp.Expr) -> bool:
    while isinstance(node.parent, _PASSING) and node.arg_key == "this":
        node = node.parent
    user = node.parent
    if isinstance(user, exp.Sum | exp.Abs | exp.Round | exp.Floor | exp.Ceil | exp.Cast):
        return not isinstance(user, exp.Cast) or type_of(user) not in (STR, None)
    # An interval times a number is an interval.
    if isinstance(user, (*ARITHMETIC, *COMPARISONS, exp.Between)) and type(user) is not exp.Mul:
        others = (each for each in user.iter_expressions() if each is not node)
        return all(type_of(each) not in (STR, None) for each in others)
    return False
