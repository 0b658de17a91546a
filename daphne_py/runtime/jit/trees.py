"""Finds the trees of cell-wise operations in a script, and decides when one is worth fusing.

This much is on every script's path, so it does as little as it can until a matrix is large.
"""

from collections.abc import Callable
from typing import Any

from daphne_kernels.registry import Operation
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.builtins.site import Context, Site
from daphne_py.resolve.expressions import kernel_hint
from daphne_py.resolve.program import Bindings
from daphne_py.syntax import nodes
from daphne_py.values.matrix import Matrix

MIN_CELLS = 1 << 16  # a smaller matrix's temporaries stay in cache
# Cells times operations that NumPy gets through in about the time of one compilation.
HOT_CELLS = 20_000_000
_AGGREGATES = ("sum", "mean", "aggMin", "aggMax")

Apply = Callable[[list[Any]], Any]


def is_cell_wise(builtin: Builtin) -> bool:
    """Whether it takes scalars and matrices alike, as `sqrt` does and `outerAdd` does not."""
    return builtin.operation is not None and all(p.kind.name == "any" for p in builtin.parameters)


class Tree:
    def __init__(self) -> None:
        self.operations = 0
        self.cells_done = 0  # by NumPy, one operation at a time


class Trees:
    """Sorts the operations of one script or function into trees, parents before children."""

    def __init__(self, context: Context, bindings: Bindings, pending: dict[Any, None]) -> None:
        self.context = context
        self.bindings = bindings
        self.pending = pending
        self._joined: dict[nodes.Expression, Tree] = {}
        self._acts: dict[nodes.Expression, bool] = {}

    def _is_cell_wise(self, node: nodes.Expression) -> bool:
        match node:
            case nodes.Binary():
                return node.operator != "@" and not kernel_hint(node.hint)
            case nodes.Cast():
                return node.target.data_type in (None, "matrix")
            case nodes.Call():
                builtin = self.bindings.builtins.get(node)
                return bool(
                    builtin
                    and not kernel_hint(node.hint)
                    and (is_cell_wise(builtin) or (builtin.name == "relu" and builtin.pure))
                )
        return isinstance(node, nodes.Unary | nodes.Conditional)

    def _is_aggregate(self, node: nodes.Expression) -> bool:
        if not isinstance(node, nodes.Call) or kernel_hint(node.hint):
            return False
        builtin = self.bindings.builtins.get(node)
        return bool(builtin and builtin.pure and builtin.name in _AGGREGATES)

    def _may_act(self, node: nodes.Expression) -> bool:
        """Whether it may print, read the clock or do anything else that work must not cross."""
        if node not in self._acts:
            builtin = self.bindings.builtins.get(node) if isinstance(node, nodes.Call) else None
            acts = isinstance(node, nodes.Call) and not (builtin and builtin.pure)
            for operand in nodes.operands(node):
                acts = acts or self._may_act(operand)
            self._acts[node] = acts
        return self._acts[node]

    def step(
        self,
        node: nodes.Expression,
        operation: Operation | None,
        plain: Apply,
        using: Callable[[Site], Apply],
    ) -> Apply:
        """What applies the node's operation. Call it before the node's operands are built.

        `plain` computes at once, and `using` gives the same for another site.
        """
        parent = self._joined.pop(node, None)
        if not (parent or self._is_cell_wise(node) or self._is_aggregate(node)):
            return plain
        tree, has_children = parent or Tree(), False
        operands = nodes.operands(node)
        for position, operand in enumerate(operands):
            if self._is_cell_wise(operand) and not any(
                self._may_act(n) for n in operands[position + 1 :]
            ):
                self._joined[operand], has_children = tree, True
        if not (parent or has_children):
            return plain
        tree.operations += 1
        fusing: Apply | None = None

        def apply(values: list[Any]) -> Any:
            nonlocal fusing
            # A name for a matrix would keep it from being reused.
            for position in range(len(values)):
                if isinstance(values[position], Matrix) and values[position].size >= MIN_CELLS:
                    if fusing is None:
                        from daphne_py.runtime.jit.fusion import Member

                        site = Site(self.context, node.span, operation)
                        fusing = Member(
                            tree, site, plain, using, self.pending, parent is None
                        ).apply
                    return fusing(values)
            return plain(values)

        return apply
