"""Records cell-wise operations on large matrices, and computes a tree of them in one pass.

Shapes and types are checked at each operation as ever. Only what depends on the cells waits.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from daphne_kernels import fusion
from daphne_kernels.fusion import Fault, Formula, Step, as_step, fuse
from daphne_kernels.registry import Operation
from daphne_kernels.simd import units
from daphne_py.builtins.site import Site
from daphne_py.graph.record import Node, Recorder, node_of
from daphne_py.values.compute import compute
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Spec
from daphne_py.values.types import STR

_MOST_OPERATIONS = 64  # in one loop; a longer tree is cut, to bound the time to compile it


class Fuser(Recorder):
    """The executor for one operation of a tree. A result of fewer than `min_cells` never waits."""

    def __init__(self, site: Site, pending: dict[Node, None], min_cells: int) -> None:
        super().__init__(pending)
        self.site = Site(site.context, site.span, fuse)
        self.min_cells = min_cells
        self.has_kernel = fuse in site.backend.operations if site.backend else bool(units.host())

    def apply(
        self, site: Site, operation: Operation, operands: Sequence[Any], specs: Sequence[Spec]
    ) -> Any:
        shape, traits = specs[0][0], operation.traits
        if traits.reduction and traits.fusable and (node := node_of(operands[0])):
            with contextlib.suppress(Fault):
                result = self._fused(node, specs[0], operation.name, operands[1])
                self.release(operands)
                return result
        elif shape and shape[0] * shape[1] >= self.min_cells:
            if _is_step(operation, operands, specs[0]):
                # A vector that is broadcast is computed once, and not again for each row.
                kept = [
                    self.computed(each)
                    if (node := node_of(each))
                    and (node.shape != shape or node.count >= _MOST_OPERATIONS)
                    else each
                    for each in operands
                ]
                return super().apply(site, operation, kept, specs)
            if traits.cellwise:
                site.report("not fusable")
        return compute(site, operation, self.force(operands), specs)

    def evaluate(self, node: Node) -> Matrix:
        if node.count > 1:
            with contextlib.suppress(Fault):
                result: Matrix = self._fused(node, (node.shape, node.type))
                return result
        return node.evaluate()

    def _fused(self, root: Node, spec: Spec, *aggregate: Any) -> Any:
        steps: dict[Step, int] = {}
        operands: list[Any] = []
        _add_node(root, steps, operands)
        formula = Formula(tuple(steps), root.shape, *aggregate)
        return compute(self.site, fuse, (formula, *operands), [spec])


def _is_step(operation: Operation, operands: Sequence[Any], spec: Spec) -> bool:
    """An outer operation is none, since a loop takes its layout from an operand of its shape."""
    shape, value_type = spec
    matrices = [each for each in operands if type(each) is Matrix]
    return (
        all(each.type is not STR for each in matrices)
        and value_type is not STR
        and any(each.shape == shape for each in matrices)
        and not (operation.traits.vector_math and matrices[0].size < fusion.VECTOR_FUNCTION_CELLS)
        and as_step(operation, operands, value_type.dtype) is not None
    )


def _add_node(node: Node, steps: dict[Step, int], operands: list[Any]) -> int:
    """Adds the steps that make the node. What occurs twice is read or computed once."""
    step = as_step(node.operation, node.operands, node.type.dtype)
    assert step is not None
    name, inputs = step
    positions = tuple(
        _add_node(inner, steps, operands)
        if (inner := node_of(each))
        else _add_operand(each, steps, operands)
        for each in inputs
    )
    return steps.setdefault(Step(name, node.type.dtype, positions), len(steps))


def _add_operand(value: Any, steps: dict[Step, int], operands: list[Any]) -> int:
    value = value if type(value) is Matrix else np.asarray(value)
    known = [id(operand) for operand in operands]
    if id(value) not in known:
        operands.append(value)
    dtype = value.type.dtype if type(value) is Matrix else value.dtype
    step = Step("operand", dtype, ([*known, id(value)].index(id(value)),))
    return steps.setdefault(step, len(steps))
