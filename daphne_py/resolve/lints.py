"""Expressions that are valid, but seldom mean what they seem to."""

from collections.abc import Container

from daphne_py.diagnostics import DaphneError, warning
from daphne_py.resolve.program import Bindings
from daphne_py.syntax import nodes

_TRUTH_OPERATORS = ("==", "!=", "<", "<=", ">", ">=", "&&", "||", "!")


def signed_power(node: nodes.Binary) -> DaphneError | None:
    """`-X ^ 2`, unless the exponent is odd, so that both readings agree."""
    exponent = node.right.value if isinstance(node.right, nodes.Literal) else None
    if not node.has_bare_minus or (isinstance(exponent, int | float) and exponent % 2 == 1):
        return None
    base = node.left.operand if isinstance(node.left, nodes.Unary) else node.left
    x, y = _short(base, "X").removeprefix("-"), _short(node.right, "p")
    return warning(
        "precedence",
        f"the minus sign binds tighter than `^`, so this is `(-{x}) ^ {y}`",
        node.span,
        f"write `-({x} ^ {y})` to negate the power, or `(-{x}) ^ {y}` to keep this meaning",
    )


def _short(node: nodes.Expression, placeholder: str) -> str:
    is_word = isinstance(node, nodes.Name | nodes.Literal) and "(" not in node.span.text
    return node.span.text if is_word else placeholder


def is_comparison(node: nodes.Expression, variables: Container[str], bindings: Bindings) -> bool:
    """Whether its cells are truth values. `variables` are those known to hold such cells."""
    while True:
        match node:
            case nodes.Name():
                return node.name in variables
            case nodes.Binary() | nodes.Unary():
                return node.operator in _TRUTH_OPERATORS
            case nodes.Call(name="t" | "transpose", arguments=[inner]) if node in bindings.builtins:
                node = inner
            case nodes.Call():
                return node.name == "isNan" and node in bindings.builtins
            case nodes.Index() | nodes.Filter():
                node = node.target
            case _:
                return False  # also for a cast, which says that numbers are meant
