"""Replay on a GPU. Images keep their layout, and the cell-wise work after a layer is one kernel."""

import math
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from daphne_kernels.reference import per_channel, reorganize, tensors
from daphne_kernels.registry import Operation
from daphne_kernels.system.keeper import Keeper, keep, recall
from daphne_py.builtins.site import Site
from daphne_py.graph.record import Node
from daphne_py.graph.replay.arguments import Digest
from daphne_py.graph.replay.formulas import fuse_formulas
from daphne_py.graph.replay.graph import MOVES, Given, Label, hint_of, made, ordered, seen
from daphne_py.graph.replay.layout import laid_out
from daphne_py.graph.replay.recipes import recipe_of
from daphne_py.graph.replay.rules import RULES
from daphne_py.graph.replay.views import strided
from daphne_py.values.compute import compute
from daphne_py.values.matrix import Matrix

# With these alone, a view can only reshape and repeat cells.
_RULES = {
    each: RULES[each]
    for each in (reorganize.reshape, per_channel.bias_add, per_channel.batch_norm2d)
}


class _StepSite(Site):
    """It reports its kernel to the step's label."""

    __slots__ = ("label",)

    def __init__(self, node: Node) -> None:
        super().__init__(node.site.context, node.site.span, node.operation, hint_of(node))
        self.label = Label(node)
        self.label.kernel = "cuda"

    def report(self, kernel: str) -> None:
        self.label.kernel = kernel


class _Step(NamedTuple):
    node: Node
    site: _StepSite
    spent: list[Node]  # that no later step reads


class _Derived(NamedTuple):
    node: Node
    key: Hashable
    sources: list[Given]
    steps: list[_Step]


class DeviceProgram:
    """Its steps go through the same storages and kernels as the evaluator's operations."""

    def __init__(self, nodes: Sequence[Node], roots: Sequence[Node], result_count: int) -> None:
        roots = laid_out(nodes, roots, _RULES)
        fuse_formulas(roots, is_for_host=False)
        _expand_views(roots)
        nodes, self._results = ordered(roots), roots[:result_count]
        self._leaves = [each for each in nodes if type(each) is Given]
        computed = [each for each in nodes if type(each) is not Given]
        read = [*roots, *(each for node in computed if not node.is_kept for each in node.inputs)]
        self._derived = []
        for node in dict.fromkeys(read):
            if node.is_kept and type(node) is not Given:
                recipe, sources = recipe_of(node)
                own = [each for each in ordered([node]) if type(each) is not Given]
                self._derived.append(_Derived(node, recipe.key, sources, _steps(own, None)))
        self._steps = _steps([each for each in computed if not each.is_kept], roots)
        self._keeper: Keeper = {}  # for what follows from constants alone

    def run(
        self, arguments: Digest, constants: Sequence[Any], on_step: Callable[..., None] | None
    ) -> list[Matrix]:
        given = [*arguments.matrices, *constants]
        values: dict[Node, Any] = {leaf: given[leaf.number] for leaf in self._leaves}
        for node, key, sources, steps in self._derived:
            storages = [values[each].storage for each in sources]
            keeper = storages[0].kept() if storages else self._keeper
            arrays = [each.array for each in storages]
            if (kept := recall(keeper, key, arrays)) is None:
                _run(steps, own := dict(values), None)
                kept = keep(keeper, key, arrays, own[node])
            values[node] = kept
        _run(self._steps, values, on_step)
        return [values[each] for each in self._results]


def _expand_views(roots: Sequence[Node]) -> None:
    for node in ordered(roots):
        if node.operation is strided:
            (base, view), shape = seen(node), (node.shape[0], node.shape[1])
            if view.repeats:
                dims = tuple(size if stride else 1 for size, stride in view.axes)
                wanted, row = tuple(size for size, _ in view.axes), (1, math.prod(dims))
                base = _moved(node, reorganize.reshape, (base, row), row)
                base = _moved(node, tensors.expand, (base, dims, wanted), (1, node.size))
            node.become(_moved(node, reorganize.reshape, (base, shape), shape))


def _moved(node: Node, operation: Operation, operands: Any, shape: tuple[int, int]) -> Node:
    moved = made(node, operation, operands, shape)
    moved.site = node.site if not node.site.hint else Site(node.site.context, node.site.span, None)
    return moved


def _steps(nodes: Sequence[Node], roots: Sequence[Node] | None) -> list[_Step]:
    """Without roots, nothing is let go early."""
    steps, later = [], set(roots or ())
    for node in reversed(nodes):
        spent = [each for each in dict.fromkeys(node.inputs) if roots and each not in later]
        later.update(spent)
        steps.append(_Step(node, _StepSite(node), spent))
    return steps[::-1]


def _run(
    steps: Sequence[_Step], values: dict[Node, Any], on_step: Callable[..., None] | None
) -> None:
    for node, site, spent in steps:
        operands = [values[each] if isinstance(each, Node) else each for each in node.operands]
        for each in spent:
            del values[each]
        began = perf_counter()
        values[node] = compute(site, node.operation, operands, [(node.shape, node.type)])
        if on_step and site.backend and node.operation not in MOVES:
            site.backend.synchronize()
            on_step(site.label, perf_counter() - began)
