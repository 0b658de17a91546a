"""Puts off cell-wise operations on large matrices until their tree's root, then runs them as one.

Shapes and types are checked at each operation as ever. Only what depends on the cells waits.
"""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels import fusion
from daphne_kernels.fusion import AGGREGATES, FUSABLE, Fault, Formula, Step, fuse
from daphne_kernels.reference.elementwise import select
from daphne_kernels.registry import Array
from daphne_kernels.simd import units
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import FAILURES, DaphneError, Span, located
from daphne_py.runtime.jit import trees
from daphne_py.runtime.jit.trees import Apply, Tree
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.types import STR, ValueType

_MOST_OPERATIONS = 64  # in one loop; a longer tree is cut, to bound the time to compile it


class _NotFusable(Exception):
    pass


class _Origin(NamedTuple):
    """How the evaluator would have computed something that was put off."""

    plain: Apply
    values: list[Any]
    span: Span

    def repeat(self) -> Any:
        values = [
            v.origin.repeat() if isinstance(v, Deferred) and v.origin else v for v in self.values
        ]
        try:
            return self.plain(values)
        except FAILURES as failure:
            raise located(failure, self.span) from None


class Deferred(Matrix):
    """The result of `name` on `inputs`, not yet computed. An "operand" wraps a real matrix."""

    def __init__(
        self, name: str, inputs: tuple[Any, ...], shape: Shape, value_type: ValueType
    ) -> None:
        if value_type is STR:
            raise _NotFusable
        self.name = name
        self.inputs = inputs
        self.shape = shape
        self.type = value_type
        self.operations: int = (name != "operand") + sum(
            each.operations for each in inputs if isinstance(each, Deferred)
        )
        self.origin: _Origin | None = None

    def astype(self, value_type: ValueType) -> "Deferred":
        return (
            self
            if value_type is self.type
            else Deferred("convert", (self,), self.shape, value_type)
        )


class _DeferringSite(Site):
    computes = False

    def __init__(self, site: Site) -> None:
        super().__init__(site.context, site.span, site.operation)
        self.backend = None
        self.name = site.operation.name if site.operation else ""

    def matrix(
        self, shape: Shape, value_type: ValueType, *operands: Any, spare: Array | None = None
    ) -> Matrix:
        name = self.name
        if name in AGGREGATES:
            formula, arrays = _formula(operands[0], name, operands[1])
            return Site(self.context, self.span, fuse).matrix(shape, value_type, formula, *arrays)
        if name == "power" and not isinstance(operands[1], Matrix) and operands[1] == 2:
            name, operands = "square", operands[:1]
        elif name == "relu":
            name, operands = "maximum", (np.zeros((), value_type.dtype), operands[0])
        elif name not in FUSABLE or (
            name in fusion.VECTOR_FUNCTIONS and operands[0].size < fusion.VECTOR_FUNCTION_CELLS
        ):
            raise _NotFusable
        if any(
            each.type is STR if isinstance(each, Matrix) else each.dtype == object
            for each in operands
        ):
            raise _NotFusable
        return Deferred(name, operands, shape, value_type)

    def watch_integer_power(self, base: Any, exponent: Any) -> None:
        if isinstance(exponent, Deferred):
            raise _NotFusable  # its signs are not known yet
        super().watch_integer_power(base, exponent)

    def scalar(self, value_type: ValueType, *operands: Any) -> Any:
        formula, arrays = _formula(operands[0], self.name, None)
        return Site(self.context, self.span, fuse).scalar(value_type, formula, *arrays)


def _formula(root: Deferred, *aggregate: Any) -> tuple[Formula, list[Any]]:
    steps: dict[Step, int] = {}
    operands: list[Any] = []
    _position(root, steps, operands)
    return Formula(tuple(steps), root.shape, *aggregate), operands


def _position(part: Any, steps: dict[Step, int], operands: list[Any]) -> int:
    """Adds the steps that make `part`. What occurs twice is read or computed once."""
    if isinstance(part, Deferred) and part.name == "operand":
        part = part.inputs[0]
    dtype = part.type.dtype if isinstance(part, Matrix) else part.dtype
    if isinstance(part, Deferred):
        step = Step(
            part.name, dtype, tuple(_position(each, steps, operands) for each in part.inputs)
        )
    else:
        known = [id(operand) for operand in operands]
        if id(part) not in known:
            operands.append(part)
        step = Step("operand", dtype, ([*known, id(part)].index(id(part)),))
    return steps.setdefault(step, len(steps))


class Member:
    """One operation of a tree, once it has met a large matrix."""

    def __init__(
        self,
        tree: Tree,
        site: Site,
        plain: Apply,
        using: Callable[[Site], Apply],
        pending: dict[Any, None],
        is_root: bool,
    ) -> None:
        self.tree = tree
        self.site = Site(site.context, site.span, fuse)
        self.plain = plain
        self.deferring = using(_DeferringSite(site))
        self.pending = pending  # what has been put off and not used yet, oldest first
        self.is_root = is_root
        self.selects = site.operation is select
        backend = site.context.backend
        has_kernel = fuse in backend.operations if backend else units.host() is not None
        self.can_fuse = has_kernel and site.operation not in site.context.operations

    def apply(self, values: list[Any]) -> Any:
        if any(isinstance(each, Matrix) and each.is_sparse for each in values):
            self._compute(values, lambda each: True)
            return self.plain(values)
        cells = max(each.size for each in values if isinstance(each, Matrix))
        # A vector that is broadcast is computed once, and not again for each row.
        self._compute(values, lambda each: each.size < cells or each.operations >= _MOST_OPERATIONS)
        is_hot = self.tree.cells_done + cells * self.tree.operations >= trees.HOT_CELLS
        has_work = any(isinstance(each, Deferred) for each in values)
        # `?:` on a scalar drops a branch, whose errors must still be raised.
        drops = self.selects and not isinstance(values[0], Matrix)
        if self.can_fuse and not drops and (has_work or (is_hot and not self.is_root)):
            try:
                return self._defer(values)
            except _NotFusable:
                self._note("not fusable")
            except Fault:
                pass
        elif self.is_root and not is_hot:
            self._note("not fused, as too little work repays no compiling")
        self._compute(values, lambda each: True)
        self.tree.cells_done += cells
        return self.plain(values)

    def _note(self, text: str) -> None:
        if note := self.site.context.on_kernel:
            note(self.site.span.text, text)

    def _defer(self, values: list[Any]) -> Any:
        """For an aggregate, this is already the result."""
        result = self.deferring([_wrapped(each) for each in values])
        if isinstance(result, Deferred):
            if result.origin or result.name == "operand":  # a cast that changes nothing
                result = Deferred("identity", (result,), result.shape, result.type)
            result.origin = _Origin(self.plain, values, self.site.span)
            self.pending[result] = None
        for each in values:
            if isinstance(each, Deferred):
                del self.pending[each]
        return self._computed(result) if self.is_root and isinstance(result, Deferred) else result

    def _compute(self, values: list[Any], wanted: Callable[[Deferred], bool]) -> None:
        for position in range(len(values)):
            if isinstance(values[position], Deferred) and wanted(values[position]):
                values[position] = self._computed(values[position])

    def _computed(self, deferred: Deferred) -> Any:
        assert deferred.origin is not None
        result = None
        if deferred.operations > 1:
            formula, operands = _formula(deferred)
            with contextlib.suppress(Fault):
                result = self.site.matrix(deferred.shape, deferred.type, formula, *operands)
        result = result or deferred.origin.repeat()
        del self.pending[deferred]
        return result


def _wrapped(value: Any) -> Any:
    """So that a cast of a large matrix is put off too."""
    if (
        isinstance(value, Matrix)
        and not isinstance(value, Deferred)
        and value.size >= trees.MIN_CELLS
    ):
        return Deferred("operand", (value,), value.shape, value.type)
    return value


def first_error(pending: Iterable[Deferred], raised: DaphneError) -> DaphneError:
    """An operation that was put off comes before the one that raised, and may fail too."""
    for deferred in pending:
        try:
            assert deferred.origin is not None
            deferred.origin.repeat()
        except DaphneError as earlier:
            earlier.calls = raised.calls
            return earlier
    return raised
