"""`Schedule`, on which a scheduler lists the launches that compute an operation.

A scheduler takes a schedule and the operation's operands, with a `Buffer` for each array. It gives
the result's buffer, or declines before it has listed anything. It sees no cells.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.simd import units
from daphne_kernels.simd.runtime.generated import GeneratedKernel, Task, for_plan
from daphne_kernels.simd.schedule import copy_plan
from daphne_kernels.simd.schedule.places import Buffer, Home, row_major
from daphne_kernels.simd.schedule.program import Program
from daphne_kernels.simd.schedule.steps import Derivation, HostCall, Launch
from daphne_kernels.system.machine import BYTES_PER_FMA

_INT64 = np.dtype(np.int64)
# How derived buffers are made, which a new size of the input does not change.
_RECIPES: dict[Hashable, tuple[Program, Buffer]] = {}
_MOST_RECIPES = 1024


class Schedule:
    def __init__(self, is_forced: bool = False) -> None:
        self.is_forced = is_forced  # by a hint, so that a scheduler must not answer `Slower`
        self.label: object = None  # noted on each step, for a profile
        # A kernel sets it where the operation would raise an error. The run then raises `Fault`.
        self.fault = self.flag()
        self._givens: list[Buffer] = []
        self._derivations: dict[Hashable, Derivation] = {}
        self._steps: list[Launch | HostCall] = []

    @functools.cached_property
    def unit(self) -> units.VectorUnit:
        """Asked once, since the answer takes a look at the environment."""
        return units.required()

    @property
    def takes_small_work(self) -> bool:
        """Whether a launch pays however little it does: between launches, Python costs more."""
        return self.is_forced or any(type(step) is Launch for step in self._steps[-1:])

    def given(self, like: Array | Buffer, is_kept: bool = False) -> Buffer:
        """The next operand of the program, laid out like this one."""
        buffer = Buffer(Home("given", is_kept=is_kept), like.shape, like.dtype, like.strides)
        self._givens.append(buffer)
        return buffer

    def constant(self, array: Array, is_kept: bool = False) -> Buffer:
        own = np.array(array, order="C")
        home = Home("constant", is_kept=is_kept, array=own, key=id(own))
        return Buffer(home, own.shape, own.dtype, own.strides)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        """It lives from the first launch that is given a part of it to the last."""
        home = Home("temporary", math.prod(shape) * dtype.itemsize)
        return Buffer(home, shape, dtype, row_major(shape, dtype))

    def flag(self) -> Buffer:
        """An int64 that is 0 when a run starts."""
        return Buffer(Home("flag"), (1,), _INT64, (8,))

    def launch(
        self,
        kernel: GeneratedKernel[Any],
        arguments: Sequence[Buffer | Array | int],
        count: int,
        work: float = 0,
        only_if: Buffer | None = None,
        task: Task | None = None,
    ) -> None:
        """As `kernel.launch`, after all earlier steps. An array among them is a constant.

        `task` replaces the kernel's own, where that depends on sizes which are arguments.
        """
        task = task or kernel.task
        given = [self.constant(e) if isinstance(e, np.ndarray) else e for e in arguments]
        work = max(work or count * task.work, 1)
        self._steps.append(Launch(kernel, task, tuple(given), count, work, only_if, self.label))

    def call(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        *results: tuple[tuple[int, ...], np.dtype[Any]],
    ) -> list[Buffer]:
        """Python computes results of these shapes and types, and writes no argument."""
        found = [Buffer(Home("computed"), *each, row_major(*each)) for each in results]
        self._steps.append(HostCall(function, tuple(arguments), tuple(found), self.label))
        return found

    def contiguous(self, buffer: Buffer) -> Buffer:
        if buffer.is_contiguous:
            return buffer
        return self.derived("contiguous", [buffer], _copied)

    def copy(self, source: Buffer, target: Buffer | None = None) -> Buffer:
        """To a target of its shape, or to a new buffer. The source must be `is_copyable`."""
        target = target or self.empty(source.shape, source.dtype)
        self.copy_blocks(copy_plan.blocks(source, target, self.unit), source, target)
        return target

    def copy_blocks(
        self, blocks: copy_plan.Blocks, source: Buffer, target: Buffer, positions: Buffer | int = 0
    ) -> None:
        outer = np.array(blocks.outer, _INT64) if blocks.outer else 0
        sizes = len(blocks.outer), *blocks.shape, *blocks.rows, *blocks.columns
        work = 2 * target.size * target.itemsize / BYTES_PER_FMA
        arguments = source, target, positions, outer, *sizes
        self.launch(for_plan(blocks.plan), arguments, blocks.tasks, work)

    def derived(
        self, key: Hashable, sources: Sequence[Buffer], build: Callable[..., Buffer]
    ) -> Buffer:
        """`build(schedule, *sources)`, such as packed weights. `key` stands for all else it reads.

        If the sources are kept, so is the result, with the first of them. Otherwise every run
        computes it.
        """
        homes = [each.home for each in sources]
        if not all(home.is_kept for home in homes):
            return build(self, *sources)
        key = key, *[(each.home.key, each[1:]) for each in sources]
        if (derivation := self._derivations.get(own := (key, *homes))) is None:
            if (found := _RECIPES.get(recipe := (key, self.unit))) is None:
                inner = Schedule()
                made = build(inner, *map(inner.given, sources))
                if len(_RECIPES) >= _MOST_RECIPES:
                    _RECIPES.clear()
                found = _RECIPES[recipe] = inner.program(made), made
            program, made = found
            result = Buffer(Home("derived", is_kept=True, key=key), *made[1:4])
            derivation = self._derivations[own] = Derivation(key, tuple(sources), program, result)
        return derivation.result

    def program(self, *results: Buffer, by_label: bool = False) -> Program:
        """`by_label`, it returns to Python between labels, so that each can be timed."""
        derivations = list(self._derivations.values())
        return Program(self._givens, derivations, self._steps, results, self.fault, by_label)


def is_copyable(buffer: Buffer) -> bool:
    return buffer.size > 0 and buffer.dtype.kind in "biuf"


def _copied(schedule: Schedule, buffer: Buffer) -> Buffer:
    if is_copyable(buffer):
        return schedule.copy(buffer)
    return schedule.call(np.ascontiguousarray, [buffer], (buffer.shape, buffer.dtype))[0]
