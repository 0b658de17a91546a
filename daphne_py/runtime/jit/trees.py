"""Finds the trees of cell-wise operations in a script, and decides when one is worth fusing.

This much is on every script's path, so it does as little as it can until a matrix is large.
"""

from collections.abc import Callable
from typing import Any

from daphne_kernels.reference.convert import convert
from daphne_kernels.reference.elementwise import select
from daphne_kernels.registry import NO_TRAITS, Traits
from daphne_py.builtins.site import Site
from daphne_py.resolve.expressions import kernel_hint
from daphne_py.resolve.operators import operator_of
from daphne_py.resolve.program import Bindings
from daphne_py.syntax import nodes
from daphne_py.values.matrix import Matrix

MIN_CELLS = 1 << 16  # a smaller matrix's temporaries stay in cache
# Cells times operations that NumPy gets through in about the time of one compilation.
HOT_CELLS = 20_000_000

Apply = Callable[[list[Any]], Any]


class Tree:
    def __init__(self) -> None:
        self.operations = 0
        self.cells_done = 0  # by NumPy, one operation at a time


class Trees:
    """Sorts the operations of one script or function into trees, parents before children."""

    def __init__(self, bindings: Bindings, pending: dict[Any, None]) -> None:
        self.bindings = bindings
        self.pending = pending
        self._joined: dict[nodes.Expression, Tree] = {}
        self._acts: dict[nodes.Expression, bool] = {}

    def _traits(self, node: nodes.Expression) -> Traits:
        """Those of the node's operation. One with a hint takes no part in fusion."""
        match node:
            case nodes.Binary() | nodes.Call() if kernel_hint(node.hint):
                return NO_TRAITS
            case nodes.Call() if node in self.bindings.callees:
                return NO_TRAITS
            case nodes.Binary() | nodes.Unary() | nodes.Conditional():
                return operator_of(node)[0].traits
            case nodes.Cast() if node.target.data_type in (None, "matrix"):
                return convert.traits
            case nodes.Call() if (
                builtin := self.bindings.builtins.get(node)
            ) and builtin.operation:
                return builtin.operation.traits
        return NO_TRAITS

    def _may_act(self, node: nodes.Expression) -> bool:
        """Whether it may print, read the clock or do anything else that work must not cross."""
        if node not in self._acts:
            builtin = self.bindings.builtins.get(node) if isinstance(node, nodes.Call) else None
            acts = isinstance(node, nodes.Call) and not (builtin and builtin.pure)
            acts = acts or node in self.bindings.callees
            for operand in nodes.operands(node):
                acts = acts or self._may_act(operand)
            self._acts[node] = acts
        return self._acts[node]

    def step(self, node: nodes.Expression, site: Site, plain: Apply) -> Apply:
        """`plain`, or what fuses it where it can. Call it before its operands are built."""
        parent, traits = self._joined.pop(node, None), self._traits(node)
        if not (traits.cellwise or (traits.reduction and traits.fusable)):
            return plain
        tree, has_children = parent or Tree(), False
        operands = nodes.operands(node)
        for position, operand in enumerate(operands):
            if self._traits(operand).cellwise and not any(
                self._may_act(n) for n in operands[position + 1 :]
            ):
                self._joined[operand], has_children = tree, True
        if not (parent or has_children):
            return plain
        tree.operations += 1
        member: Member | None = None

        def apply(values: list[Any]) -> Any:
            nonlocal member
            # A name for a matrix would keep it from being reused.
            for position in range(len(values)):
                if isinstance(values[position], Matrix) and values[position].size >= MIN_CELLS:
                    member = member or Member(tree, site, plain, self.pending, parent is None)
                    return member.apply(values)
            return plain(values)

        return apply


class Member:
    """One operation of a tree, once it has met a large matrix."""

    def __init__(
        self, tree: Tree, site: Site, plain: Apply, pending: dict[Any, None], is_root: bool
    ) -> None:
        from daphne_py.graph.fusion import Fuser

        self.tree = tree
        self.site = site
        self.plain = plain
        self.fuser = Fuser(site, pending, MIN_CELLS)
        self.is_root = is_root

    def apply(self, values: list[Any]) -> Any:
        site, fuser, context = self.site, self.fuser, self.site.context
        if not context.computes:
            return self.plain(values)
        if any(type(each) is Matrix and each.is_sparse for each in values):
            return self.plain(fuser.force(values))
        cells = max(each.size for each in values if type(each) is Matrix)
        is_hot = self.tree.cells_done + cells * self.tree.operations >= HOT_CELLS
        # `?:` on a scalar drops a branch, whose errors must still be raised.
        drops = site.operation is select and type(values[0]) is not Matrix
        can_fuse = fuser.has_kernel and site.operation not in context.operations and not drops
        if can_fuse and (fuser.has_work(values) or (is_hot and not self.is_root)):
            result = context.run_with(fuser, self.plain, values)
            return fuser.computed(result) if self.is_root else result
        if self.is_root and not is_hot and context.on_kernel:
            context.on_kernel(site.span.text, "not fused, as too little work repays no compiling")
        self.tree.cells_done += cells
        return self.plain(fuser.force(values))
