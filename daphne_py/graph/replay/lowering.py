"""Turns a rewritten graph into a program: a view, a launch or a host call for each node."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from daphne_kernels.reference.features.attention import attention
from daphne_kernels.reference.reorganize import assign
from daphne_kernels.registry import Array, Operation
from daphne_kernels.simd.schedule.builder import Schedule
from daphne_kernels.simd.schedule.kernel import Scheduled
from daphne_kernels.simd.schedule.places import Buffer, Home, row_major
from daphne_py.graph.record import Node
from daphne_py.graph.replay.arguments import Digest
from daphne_py.graph.replay.binding import bound
from daphne_py.graph.replay.epilogues import fuse_epilogues
from daphne_py.graph.replay.formulas import fuse_formulas
from daphne_py.graph.replay.graph import (
    Given,
    Label,
    ordered,
    preliminaries,
    readers,
    seen,
)
from daphne_py.graph.replay.joins import assemble, merge_joins
from daphne_py.graph.replay.layout import laid_out
from daphne_py.graph.replay.recipes import assigned, recipe_of
from daphne_py.graph.replay.rules import RULES
from daphne_py.graph.replay.views import View, strided

_NOWHERE = Home("given")


class HostProgram:
    """The roots after the results are computed only for their errors."""

    def __init__(
        self, nodes: Sequence[Node], roots: Sequence[Node], result_count: int, is_timed: bool
    ) -> None:
        roots = rewritten(nodes, roots)
        nodes = ordered(roots)
        lowering, first = _Lowering(nodes, roots, is_timed), preliminaries(nodes)
        for node in sorted(nodes, key=lambda node: node not in first):
            if not node.is_kept and node.operation is not strided:
                lowering.buffer(node)
        for root in roots[result_count:]:
            lowering.buffer(root)
        results = [lowering.result(root) for root in roots[:result_count]]
        self.program = lowering.schedule.program(*results, by_label=is_timed)
        self._numbers = lowering.givens

    def run(
        self, arguments: Digest, constants: Sequence[Any], on_step: Callable[..., None] | None
    ) -> list[Array]:
        return self.program.finish(
            bound(self.program, self._numbers, arguments, constants), on_step
        )


def rewritten(nodes: Sequence[Node], roots: Sequence[Node]) -> list[Node]:
    roots = laid_out(nodes, roots, RULES)
    merge_joins(roots)
    fuse_epilogues(roots)
    fuse_formulas(roots)
    return roots


class _Lowering:
    """Views and kept nodes get their buffers only when something reads them."""

    def __init__(self, nodes: Sequence[Node], roots: Sequence[Node], is_timed: bool) -> None:
        self.schedule = Schedule()
        self.givens: list[int] = []  # the number of the leaf for each operand of the program
        self._is_timed = is_timed
        self._buffers: dict[Node, Buffer] = {}
        self._copies: dict[Hashable, Buffer] = {}
        has_writes = any(node.operation is assign for node in nodes)
        self._read_by = readers(nodes, roots) if has_writes else {}

    def buffer(self, node: Node) -> Buffer:
        if (found := self._buffers.get(node)) is None:
            found = self._buffers[node] = self._lowered(node)
        return found

    def result(self, node: Node) -> Buffer:
        """Row by row, and no small part of something large that it would keep alive."""
        buffer = self.buffer(node)
        if type(node) is Given or not buffer.size:
            return buffer
        whole = node.operands[0] if node.operation is strided else node
        if buffer.is_contiguous and 4 * buffer.size >= whole.size:
            return buffer.reshape(*node.shape)
        self._label(node)
        return self._copy(buffer, node.shape)

    def _lowered(self, node: Node) -> Buffer:
        if type(node) is Given:
            return self._leaf(node)
        if node.operation is strided:
            return self._view(node)
        if node.is_kept:
            return self._derived(node)
        if node.operation is attention and (found := self._attended(node)):
            return found
        operands = [self._operand(each) for each in node.operands]
        if vectors := node.operation.traits.vectors:
            operands[vectors] = [each and _as_vector(each) for each in operands[vectors]]
        label = self._label(node)
        if node.operation is assemble:
            return self._assembled(node, *operands)
        operation, hint = node.operation, node.site.hint
        if not hint and node.size and (found := self._launched(operation, operands, label)):
            return found if found.shape == node.shape else found.reshape(*node.shape)
        run: Callable[..., Any] = operation.reference
        if operation is assign:
            target = node.operands[0]
            is_own = target.operation is assign and not target.is_kept
            run = partial(assigned, is_own and self._read_by[target] == [node])
        elif len(operation.kernels) > 1 or hint or label:
            report = label.note if label else None
            run = partial(operation, hint=hint, report=report, savings=node.site.context.savings)
        return self.schedule.call(run, operands, (tuple(node.shape), node.type.dtype))[0]

    def _attended(self, node: Node) -> Buffer | None:
        """Its scheduler reads slices of one projection in place, which no matrix could describe."""
        *matrices, mask, heads = node.operands
        if node.site.hint or not all(each.size for each in matrices):
            return None
        operands = []
        for each, tokens in zip(matrices, (heads.queries, heads.keys, heads.keys), strict=True):
            (base, view), dims = seen(each), (each.shape[0], tokens, each.shape[1] // tokens)
            whole, steps = self.buffer(base), view.strides(dims)
            if steps and view.is_forward and whole.is_contiguous:
                strides = tuple(step * whole.itemsize for step in steps)
                operands.append(_seen_through(whole, view)._replace(shape=dims, strides=strides))
            else:
                operands.append(self.buffer(each))
        return self._launched(attention, [*operands, self._operand(mask), heads], self._label(node))

    def _operand(self, operand: Any) -> Any:
        if isinstance(operand, Node):
            return self.buffer(operand)
        return self.schedule.constant(operand) if type(operand) is np.ndarray else operand

    def _label(self, node: Node) -> Label | None:
        label = self.schedule.label = Label(node) if self._is_timed else None
        return label

    def _leaf(self, leaf: Given) -> Buffer:
        if leaf.constant is not None and leaf.is_kept:
            return self.schedule.constant(leaf.constant, is_kept=True)
        dtype, shape = leaf.type.dtype, tuple(leaf.shape)
        like = Buffer(_NOWHERE, shape, dtype, leaf.strides or row_major(shape, dtype))
        self.givens.append(leaf.number)
        return self.schedule.given(like, leaf.is_kept)

    def _launched(
        self, operation: Operation, operands: Sequence[Any], label: Label | None
    ) -> Buffer | None:
        """By the first scheduler that accepts."""
        for kernel in operation.kernels:
            if isinstance(kernel.answer, Scheduled):
                found = kernel.answer.scheduler(self.schedule, *operands)
                if type(found) is Buffer:
                    if label:
                        label.kernel = kernel.name
                    return found
        return None

    def _view(self, node: Node) -> Buffer:
        (base, view, _), shape = node.operands, tuple(node.shape)
        buffer = self.buffer(base)
        if not node.size:
            return buffer._replace(shape=shape, strides=row_major(shape, buffer.dtype))
        if not buffer.is_contiguous:
            self._label(node)
            buffer = self._copy(buffer, buffer.shape)
        cell = buffer.itemsize
        if view.is_plain:
            strides = row_major(shape, buffer.dtype)
        elif (steps := view.strides(shape)) and view.is_forward:
            strides = tuple(step * cell for step in steps)
        else:
            self._label(node)
            return self._copy(_seen_through(buffer, view), shape)
        return Buffer(buffer.home, shape, buffer.dtype, strides, buffer.offset + view.offset * cell)

    def _copy(self, source: Buffer, shape: tuple[int, ...]) -> Buffer:
        """The cells of a buffer with any number of dimensions, row by row."""
        if source not in self._copies:
            self._copies[source] = self.schedule.derived("contiguous", [source], Schedule.copy)
        return self._copies[source].reshape(*shape)

    def _assembled(self, node: Node, size: int, transfers: Any, *pieces: Buffer) -> Buffer:
        result = self.schedule.empty((1, size), node.type.dtype)
        for (source, target), piece in zip(transfers, pieces, strict=True):
            piece = piece if piece.is_contiguous else self._copy(piece, piece.shape)
            self.schedule.copy(_seen_through(piece, source), _seen_through(result, target))
        return result

    def _derived(self, root: Node) -> Buffer:
        """All the way from the weights in one call, so that no step in between is kept."""
        recipe, sources = recipe_of(root)
        if not sources:
            return self.schedule.constant(recipe(), is_kept=True)
        spec = tuple(root.shape), root.type.dtype

        def build(schedule: Schedule, *given: Buffer) -> Buffer:
            return schedule.call(recipe, given, spec)[0]

        return self.schedule.derived(recipe.key, [self.buffer(each) for each in sources], build)


def _seen_through(buffer: Buffer, view: View) -> Buffer:
    cell = buffer.itemsize
    shape, strides = tuple(n for n, _ in view.axes), tuple(step * cell for _, step in view.axes)
    return Buffer(buffer.home, shape, buffer.dtype, strides, buffer.offset + view.offset * cell)


def _as_vector(buffer: Buffer) -> Buffer:
    stride = buffer.strides[buffer.shape[0] == 1] if buffer.size > 1 else buffer.itemsize
    return Buffer(buffer.home, (buffer.size,), buffer.dtype, (stride,), buffer.offset)
