"""Finds the f64 constant that doubles the size of an f32 matrix, and of all that follows it."""

import math

from daphne_py.analysis.sketches import Known
from daphne_py.diagnostics import DaphneError, warning
from daphne_py.syntax import nodes
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import F32, F64


def widening(
    node: nodes.Expression, known: dict[nodes.Expression, Known], result: object
) -> DaphneError | None:
    """`known` has the node's operands. A constant may come from a variable, but not from a cast."""
    if not (isinstance(result, Matrix) and result.type is F64):
        return None
    match node:
        case nodes.Conditional():
            operands = [node.then, node.otherwise]
        case nodes.Binary() | nodes.Call():
            operands = list(known)
        case _:
            return None
    constants = [each for each in operands if _is_f64_constant(each, known[each])]
    others = [known[each] for each in operands if each not in constants]
    types = {value.type for value in others if isinstance(value, Matrix)}
    if not constants or F32 not in types or any(getattr(v, "type", None) is F64 for v in others):
        return None
    constant, value = constants[0], known[constants[0]]
    hint = "give the literals behind it the suffix `f`, as in `0.5f`, or cast it with as.f32()"
    if isinstance(constant, nodes.Literal) and isinstance(value, float):
        text = constant.span.text
        hint = f"write `{text}f`" if math.isfinite(value) else f"write `as.f32({text})`"
    name = f"`{constant.span.text}`" if isinstance(constant, nodes.Literal | nodes.Name) else None
    message = f"{name or 'this constant'} is f64, so it turns an f32 matrix into f64"
    return warning("widening", message, constant.span, hint)


def _is_f64_constant(node: nodes.Expression, value: Known) -> bool:
    if isinstance(node, nodes.MatrixLiteral):
        is_written_out = all(isinstance(each, nodes.Literal) for each in node.elements)
        return is_written_out and isinstance(value, Matrix) and value.type is F64
    return type(value) is float and not isinstance(node, nodes.Cast)
