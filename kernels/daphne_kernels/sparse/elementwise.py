"""Cell-wise operations: the reference kernel runs on the entries, and once on the zeros.

No operation counts as keeping zeros by its name: 0 * x is not zero for an infinite x.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.registry import Array, Cannot
from daphne_kernels.sparse.array import Shape, Sparse, pruned, require_entries, rows_of
from daphne_kernels.sparse.signs import MOST_KINDS, PLUS, Signs, joint_kinds, require_kinds
from daphne_kernels.system import memory

Run = Callable[..., Array]
_FILLS_UP = Cannot(
    "the zeros of the sparse operand do not stay zeros here; 0 / 0 and 0 * inf are nan"
)


def cell_wise(run: Run, *operands: Any) -> Sparse | Cannot:
    shape = max(each.shape for each in operands if each.shape)
    operands = tuple(_broadcastable(each, shape) for each in operands)
    sparse = [each for each in operands if isinstance(each, Sparse)]
    # A column against a row is an outer operation, whose shape neither has.
    if not sparse or any(each.shape and each.shape[1] > shape[1] for each in operands):
        return _FILLS_UP
    signs = _zeros_after(run, operands)
    if signs is None:
        return _FILLS_UP
    if not any(each.by_rows for each in sparse):
        try:
            return _on_entries(run, _transposed(operands), signs.T).T
        except KernelError:
            pass  # the message is to name the first bad value by rows
    return _on_entries(run, operands, signs)


def _transposed(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(each.T for each in operands)


def _broadcastable(operand: Any, shape: Shape) -> Any:
    if isinstance(operand, Sparse) and operand.shape != shape:
        memory.require(operand.size * operand.dtype.itemsize, "a vector to broadcast")
        return operand.dense()
    return operand


def _zeros_after(run: Run, operands: tuple[Any, ...]) -> Signs | None:
    """The signs of the cells that no operand stores, if they stay zeros in a simple pattern."""
    dense = [each for each in operands if not isinstance(each, Sparse) and each.ndim]
    if any(each.shape[0] > each.shape[1] == 1 for each in dense):
        signs = _zeros_after(run, _transposed(operands))
        return signs and signs.T

    # Lines of one kind give the same, so one of each is enough, unless a dense operand varies.
    before = [each.signs for each in operands if isinstance(each, Sparse)]
    some_rows, rows = joint_kinds(*(each.rows for each in before))
    some_cols, cols = joint_kinds(*(each.cols for each in before))
    if max(len(some_rows), len(some_cols)) > MOST_KINDS:
        return None
    width = max((each.shape[1] for each in dense), default=1)
    across = slice(None) if width > 1 else some_cols

    def outcome(down: Any) -> Array:
        return run(*(_zeros_in(each, down, across) for each in operands))

    if any(len(each) > 1 for each in dense):
        # One row usually tells, and spares a pass over the dense operand.
        zeros = outcome(slice(1))
        if zeros.any() or np.signbit(zeros).any() != np.signbit(zeros).all():
            return None
        zeros = outcome(slice(None))
        rows = np.arange(len(zeros))
    else:
        require_kinds(len(some_rows) * width)
        zeros = outcome(some_rows)
    if zeros.any():
        return None
    if zeros.dtype.kind != "f" or not (minus := np.signbit(zeros)).any():
        return PLUS
    after = Signs.of_rows(rows, minus) if width > 1 else Signs.of(rows, cols, minus)
    return after if after.is_simple else None


def _zeros_in(operand: Any, rows: Any, cols: Any) -> Any:
    if isinstance(operand, Sparse):
        return np.atleast_2d(operand.signs.zeros((rows, None), cols, operand.dtype))
    return operand[rows] if operand.ndim and len(operand) > 1 else operand


def _on_entries(run: Run, operands: tuple[Any, ...], signs: Signs) -> Sparse:
    forms = {id(each): each.csr for each in operands if isinstance(each, Sparse)}
    first, *others = forms.values()
    is_one_pattern = all(_same_pattern(first, other) for other in others)
    require_entries(first.shape, sum(each.nnz for each in forms.values()))
    pattern = first if is_one_pattern else _union(list(forms.values()))

    def values_of(operand: Any) -> Any:
        if not isinstance(operand, Sparse):
            return _gathered(operand, pattern)
        if is_one_pattern:
            return forms[id(operand)].data
        values = np.zeros(pattern.nnz, operand.dtype)
        if operand.signs is not PLUS:
            values[:] = operand.signs.zeros(rows_of(pattern), pattern.indices, operand.dtype)
        values[(pattern.data & 1 << list(forms).index(id(operand))) != 0] = forms[id(operand)].data
        return values

    result = Sparse(pattern).with_values(run(*map(values_of, operands)), signs)
    return result if is_one_pattern else pruned(result)


def _same_pattern(first: Any, second: Any) -> bool:
    return np.array_equal(first.indptr, second.indptr) and np.array_equal(
        first.indices, second.indices
    )


def _union(forms: list[Any]) -> Any:
    """Every stored position, with a bit for each of the arrays that store it."""
    tags = (
        Sparse(form).with_values(np.full(form.nnz, 1 << at, np.uint8)).csr
        for at, form in enumerate(forms)
    )
    return functools.reduce(operator.add, tags)


def _gathered(cells: Array, pattern: Any) -> Any:
    if cells.size == 1:
        return cells.reshape(())
    if len(cells) == 1:
        return cells[0][pattern.indices]
    if cells.shape[1] == 1:
        return np.repeat(cells[:, 0], np.diff(pattern.indptr))
    return cells[rows_of(pattern), pattern.indices]
