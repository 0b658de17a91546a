"""What follows from weights alone, as a function that Python calls once for those weights."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.reference.reorganize import assign
from daphne_kernels.registry import Array, Operation
from daphne_py.graph.record import Node
from daphne_py.graph.replay.graph import Given, contents, hint_of, option_key, ordered


class _Earlier(NamedTuple):
    position: int  # among the weights, and then the results of the steps


class _Step(NamedTuple):
    operation: Operation
    hint: str | None
    dtype: np.dtype[Any]
    operands: tuple[Any, ...]


class Recipe:
    """It refers to no node, so it can outlive the graph and the interpreter."""

    def __init__(self, steps: list[_Step]) -> None:
        self.steps = steps
        self.key: Hashable = tuple((*step[:3], *map(_key_of, step.operands)) for step in steps)

    def __call__(self, *weights: Array) -> Array:
        values = list(weights)
        for operation, hint, dtype, given in self.steps:
            operands = [values[e.position] if type(e) is _Earlier else e for e in given]
            if vectors := operation.traits.vectors:
                operands[vectors] = [e if e is None else e.reshape(-1) for e in operands[vectors]]
            is_write = operation is assign
            result = assigned(False, *operands) if is_write else operation(*operands, hint=hint)
            values.append(np.asarray(result, dtype))
        return values[-1]


def recipe_of(root: Node) -> tuple[Recipe, list[Given]]:
    """With the arguments that it takes."""
    nodes = ordered([root])
    sources = [e for e in nodes if type(e) is Given and e.constant is None]
    computed = [each for each in nodes if type(each) is not Given]
    known: dict[Node, Any] = {each: each.constant for each in nodes if type(each) is Given}
    known |= {each: _Earlier(at) for at, each in enumerate((*sources, *computed))}
    steps = []
    for node in computed:
        operands = tuple(known[e] if isinstance(e, Node) else e for e in node.operands)
        steps.append(_Step(node.operation, hint_of(node), node.type.dtype, operands))
    return Recipe(steps), sources


def assigned(in_place: bool, cells: Array, *region: Any) -> Array:
    cells = cells if in_place else cells.copy()
    assign.reference(cells, *region)
    return cells


def _key_of(operand: Any) -> Hashable:
    return contents(operand) if type(operand) is np.ndarray else option_key(operand)
