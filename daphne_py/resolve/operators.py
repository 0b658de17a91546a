"""What each operator of the syntax does, for the evaluator, the analysis and compiled loops."""

from collections.abc import Callable
from typing import Any, TypeAlias

from daphne_kernels.reference.elementwise import select
from daphne_kernels.reference.linear_algebra import matmul
from daphne_kernels.registry import Operation
from daphne_py.builtins.linear_algebra import multiply
from daphne_py.builtins.operators import BINARY, UNARY, choose
from daphne_py.builtins.site import Site
from daphne_py.syntax import nodes

OperatorNode: TypeAlias = nodes.Binary | nodes.Unary | nodes.Conditional


def operator_of(node: OperatorNode) -> tuple[Operation, Callable[[Site, list[Any]], Any]]:
    """The operation, and what checks a list of operands and applies it to them."""
    if isinstance(node, nodes.Conditional):
        return select, lambda site, values: choose(site, *values)
    if isinstance(node, nodes.Unary):
        unary = UNARY[node.operator]
        return unary.operation, lambda site, values: unary.apply(site, *values)
    if node.operator == "@":
        return matmul, lambda site, values: multiply(site, *values)
    return BINARY[node.operator].operation, BINARY[node.operator].apply
