"""Turns recipes into a Dask graph, with one task for each block that is kept or reduced."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from daphne_kernels.distributed.blocks import Blocks, Call, Part
from daphne_kernels.distributed.cluster import new_name
from daphne_kernels.distributed.tasks import Slot, Step, as_claimed, run_steps
from daphne_kernels.registry import Array

_FAN_IN = 16
_INLINE_BYTES = 1 << 16


class Shared:
    """As an argument of a `Call`, an array that many tasks need and each worker gets once."""

    def __init__(self, cells: Array) -> None:
        self.cells = cells


def shared(operand: Any) -> Any:
    is_large = isinstance(operand, np.ndarray) and operand.nbytes > _INLINE_BYTES
    return Shared(operand) if is_large else operand


class Graph:
    def __init__(self, staged: Sequence[Blocks]) -> None:
        """The blocks of `staged` get tasks. Other recipes become steps of those tasks."""
        self.tasks: dict[Any, Any] = {}
        self.keys: dict[Blocks, list[Any]] = {}
        self._shared: dict[Shared, str] = {}
        for blocks in staged:
            assert blocks.recipe is not None
            name = new_name(blocks.name)
            for number in range(len(blocks)):
                body = _Body(self)
                body.slot(blocks.recipe(number))
                self.tasks[name, number] = Task((name, number), run_steps, body.steps, *body.inputs)
            self.keys[blocks] = [(name, number) for number in range(len(blocks))]

    def combined(self, keys: list[Any], combine: Callable[..., Any]) -> Any:
        """The key of `combine(*results)`, taken as a tree whose shape no schedule can change."""
        while len(keys) > 1:
            name, groups = new_name("combine"), range(0, len(keys), _FAN_IN)
            for at in groups:
                inputs = [*map(TaskRef, keys[at : at + _FAN_IN])]
                steps = [(combine, [Slot(-1 - number) for number in range(len(inputs))])]
                self.tasks[name, at] = Task((name, at), run_steps, steps, *inputs)
            keys = [(name, at) for at in groups]
        return keys[0]

    def reference(self, argument: Part | Shared) -> TaskRef | None:
        """None for a block that is no task's result."""
        if isinstance(argument, Shared):
            if argument not in self._shared:
                key = self._shared[argument] = new_name("operand")
                self.tasks[key] = DataNode(key, argument.cells)
            return TaskRef(self._shared[argument])
        blocks, number = argument
        if blocks in self.keys:
            return TaskRef(self.keys[blocks][number])
        return blocks.futures[number] if blocks.futures else None


class _Body:
    """The steps of one task, and what it takes from other tasks."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.steps: list[Step] = []
        self.inputs: list[TaskRef] = []
        self._slots: dict[Part | Shared, Slot] = {}

    def slot(self, argument: Any) -> Any:
        if isinstance(argument, Call):
            self.steps.append((argument.function, [*map(self.slot, argument.arguments)]))
            return Slot(len(self.steps) - 1)
        if not isinstance(argument, Part | Shared):
            return argument
        if argument not in self._slots:
            if (reference := self.graph.reference(argument)) is not None:
                self.inputs.append(reference)
                self._slots[argument] = self._checked(argument, Slot(-len(self.inputs)))
            else:
                assert isinstance(argument, Part)
                assert argument.blocks.recipe is not None
                self._slots[argument] = self.slot(argument.blocks.recipe(argument.number))
        return self._slots[argument]

    def _checked(self, argument: Part | Shared, slot: Slot) -> Any:
        if isinstance(argument, Shared) or not argument.blocks.is_foreign:
            return slot
        blocks, number = argument
        return self.slot(Call(as_claimed, (slot, blocks.shape_of(number), blocks.dtype)))
