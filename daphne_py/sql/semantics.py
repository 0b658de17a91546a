"""Rewrites the expressions whose meaning in DuckDB is not the one they have in DAPHNE."""

from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types

from daphne_py.diagnostics import DaphneError
from daphne_py.sql.dialect import QUOTES_HINT
from daphne_py.sql.inference import ARITHMETIC, COMPARISONS, SQL_TYPES, type_of
from daphne_py.sql.ordering import bare_call, call_with_window
from daphne_py.values.types import BOOL, F64, SI32, SI64, STR, ValueType

_CONDITIONS = (exp.Predicate, exp.Connector, exp.Not)
# Where a value's type shows. Elsewhere a literal may be a position or a function's option.
_VALUE_USERS = (exp.Alias, exp.Sum, exp.Avg, exp.Min, exp.Max, exp.Coalesce, *ARITHMETIC)
_MOST_COPIED = 10_000  # nodes; copies of copies grow exponentially


def rewrite(query: exp.Query) -> None:
    """Needs the types that `annotate` has noted."""
    _count_days_in_32_bits(query)
    for node in reversed(list(query.walk())):  # operands come before what uses them
        # All at once, since replacing one item of a list takes as long as the list is.
        exp.replace_children(node, _replacement)


def _count_days_in_32_bits(query: exp.Query) -> None:
    """DuckDB adds no si64 to a date."""
    if all(type_of(node) for node in query.find_all(exp.Add, exp.Sub)):
        return
    # On a copy, since sqlglot's types change the SQL that it writes.
    typed = query.copy()
    twins = list(zip(query.walk(), typed.walk(), strict=True))
    annotate_types(typed, dialect="duckdb")
    dates: set[int] = set()
    for node, twin in reversed(twins):
        if twin.is_type("date") or (isinstance(node, exp.Paren) and id(node.this) in dates):
            dates.add(id(node))
        if isinstance(node, exp.Add | exp.Sub):
            for day, days in ((node.left, node.right), (node.right, node.left)):
                if id(day) in dates and (value_type := type_of(days)) and value_type.is_integer:
                    node.set(str(days.arg_key), cast(days.copy(), SI32))
                    dates.add(id(node))
            if id(node.left) in dates and id(node.right) in dates:
                dates.discard(id(node))  # their difference is a number


def _replacement(target: exp.Expr) -> exp.Expr:
    node = bare_call(target) if isinstance(bare_call(target), exp.Sum) else target
    if isinstance(node, exp.Sum | exp.Avg) and type_of(node.this) is STR:
        raise DaphneError("type-mismatch", f"`{node.key}` needs numbers, but got strings")
    if isinstance(node, exp.Sum) and call_with_window(target) is not target:
        return target  # its turn comes with its FILTER and OVER
    value_type, is_value = type_of(node), _is_value(node)
    if value_type is None:
        return _quotient(node) if isinstance(node, exp.Div) else target
    new = _rewritten(node, target, value_type, is_value)
    if is_value and isinstance(node, _CONDITIONS):
        new = cast(new, value_type)
    new.meta["type"] = value_type.name
    return new


def cast(node: exp.Expr, value_type: ValueType) -> exp.Expr:
    return exp.Cast(this=node, to=exp.DataType(this=SQL_TYPES[value_type]))


def _number(text: str, value_type: ValueType) -> exp.Expr:
    """By way of a string, since DuckDB would read `0.1` as a decimal and `1` as 32 bits."""
    return cast(exp.Literal.string(text), value_type)


def _is_float(node: exp.Expr) -> bool:
    value_type = type_of(node)
    return value_type is not None and value_type.is_float


def _is_value(node: exp.Expr) -> bool:
    while isinstance(node.parent, exp.Paren | exp.Neg):
        node = node.parent
    if isinstance(node.parent, exp.If | exp.Case):
        return node.arg_key != "this"
    is_cell = isinstance(node.parent, exp.Tuple) and isinstance(node.parent.parent, exp.Values)
    return is_cell or isinstance(node.parent, _VALUE_USERS)


def _rewritten(node: exp.Expr, call: exp.Expr, value_type: ValueType, is_value: bool) -> exp.Expr:
    if isinstance(node, exp.Literal) and value_type is not STR:
        if value_type is F64:
            return _number(node.name, F64)
        is_lowest = int(node.name) == 2**63 and value_type is SI64  # fits only with its sign
        return cast(node, value_type) if is_value and not is_lowest else node
    if isinstance(node, ARITHMETIC):
        return _arithmetic(node, value_type)
    if isinstance(node, COMPARISONS):
        _require_comparable(node.this, node.expression)
    if isinstance(node, exp.In):
        for choice in node.expressions or filter(None, [node.args.get("query")]):
            _require_comparable(node.this, choice)
    if isinstance(node, exp.Floor | exp.Ceil) and value_type.is_integer:
        return exp.Paren(this=node.this)  # DuckDB would go through f64
    if isinstance(node, exp.Sign):
        return cast(node, value_type)
    if isinstance(node, exp.Between):
        return _between(node)
    if isinstance(node, exp.Sum):
        select = node.parent_select
        if select and not select.args.get("group") and not isinstance(call, exp.Window):
            call = exp.Coalesce(this=call, expressions=[exp.Literal.number(0)])  # of no rows
        return cast(call, value_type)
    return node


def _arithmetic(node: exp.Expr, value_type: ValueType) -> exp.Expr:
    if value_type is STR and not isinstance(node, exp.Add):
        raise DaphneError(
            "type-mismatch", "the only arithmetic on strings is `+`, and `-` of two timestamps"
        )
    for side in ("this", "expression"):
        if type_of(operand := node.args[side]) is not value_type:
            node.set(side, _text(operand) if value_type is STR else cast(operand, value_type))
    if value_type is STR:
        return exp.Paren(this=exp.DPipe(this=node.this, expression=node.expression))
    return _quotient(node) if isinstance(node, exp.Div) else node


def _text(number: exp.Expr) -> exp.Expr:
    """As `+` writes a number in a script."""
    if _is_float(number):
        return exp.Anonymous(this="printf", expressions=[exp.Literal.string("%f"), number])
    return cast(cast(number, SI64) if type_of(number) is BOOL else number, STR)


def _quotient(node: exp.Div) -> exp.Expr:
    """DuckDB's `//` truncates only integers, but it refuses a zero divisor for floats too."""
    if _is_float(node) or _is_float(node.this) or _is_float(node.expression):
        return node
    return exp.IntDiv(this=node.this, expression=node.expression)


def limited_copy(node: exp.Expr) -> exp.Expr:
    if sum(1 for _ in node.walk()) > _MOST_COPIED:
        raise DaphneError("sql", "the query's comparisons are nested too deeply")
    return node.copy()


def _require_comparable(left: exp.Expr, right: exp.Expr) -> None:
    sides = type_of(left), type_of(right)
    if STR in sides and None not in sides and sides[0] is not sides[1]:
        message = f"the query compares a string with a {'bool' if BOOL in sides else 'number'}"
        raise DaphneError("type-mismatch", message, hint=QUOTES_HINT)


def _between(node: exp.Between) -> exp.Expr:
    """The bounds may come in either order."""
    for bound in ("low", "high"):
        _require_comparable(node.this, node.args[bound])

    def within(low: str, high: str) -> exp.Expr:
        above, below = (
            kind(this=limited_copy(node.this), expression=limited_copy(node.args[bound]))
            for kind, bound in ((exp.GTE, low), (exp.LTE, high))
        )
        return exp.And(this=above, expression=below)

    return exp.Paren(this=exp.Or(this=within("low", "high"), expression=within("high", "low")))
