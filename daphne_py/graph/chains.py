"""Under `grad`, puts off the cheap passes between a network's layers, so that they join.

A chain starts at a batch normalization's last pass, a sum or a ReLU's gradient, and runs as one
pass when its cells are needed. It gives the bits of its steps, and nothing in it can fail but for
want of memory. A value that is read both within a chain and by itself is computed for each.
"""

from collections.abc import Sequence
from typing import Any

from daphne_kernels.reference import per_channel
from daphne_kernels.reference.chains import batch_norm2d_moments, chain
from daphne_kernels.reference.elementwise import add
from daphne_kernels.reference.features.activations import relu, relu_backward
from daphne_kernels.reference.features.normalization import group_norm_backward
from daphne_kernels.registry import Operation
from daphne_py.builtins.site import Executor, Site
from daphne_py.graph.record import Node
from daphne_py.values.compute import compute
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Spec
from daphne_py.values.storage.dense import Dense
from daphne_py.values.taped import Postponed, settled

FEWEST_CELLS = 1 << 16
# A larger result of batch norm and ReLU is not kept for the backward pass, but computed again.
MOST_KEPT_BYTES = 4 << 20
_MOST_STEPS = 3


class Chain(Node, Postponed):
    """Its operands are computed matrices: the first, then the steps, then those of the steps."""

    _result: Matrix | None = None

    @property
    def steps(self) -> tuple[str, ...]:
        """Those that are still to be done."""
        return () if self._result else self.operands[1]

    def result(self) -> Matrix:
        if self._result is None:
            size = self.shape[0] * self.shape[1] * self.type.dtype.itemsize
            is_repeatable = self.steps == ("norm", "relu") and size > MOST_KEPT_BYTES
            self._result = self.evaluate()
            if not is_repeatable:  # otherwise the tape keeps the first operand anyway
                self.operands = ()
        return self._result

    def forget(self) -> None:
        if self.operands:
            self._result = None


class Chainer(Executor):
    """Only the tape calls it, so that a chain is never a script's own value."""

    def apply(
        self, site: Site, operation: Operation, operands: Sequence[Any], specs: Sequence[Spec]
    ) -> Any:
        operands = operands if type(operands) is list else list(operands)
        if (join := _JOINS.get(operation)) and _is_joinable(site, operation, operands, specs[0]):
            return join(site, operation, operands, specs)
        operands[:] = map(settled, operands)
        return super().apply(site, operation, operands, specs)


def _computed(site: Site, operation: Operation, operands: list[Any], specs: Sequence[Spec]) -> Any:
    operands[:] = map(settled, operands)
    return compute(site, operation, operands, specs)


def _is_joinable(site: Site, operation: Operation, operands: list[Any], spec: Spec) -> bool:
    shape, value_type = spec
    if not shape or shape[0] * shape[1] < FEWEST_CELLS or not value_type.is_float:
        return False
    if site.hint or site.backend or operation in site.registered:
        return False
    for each in operands:
        if type(each) is Matrix and type(storage := each.storage) is not Chain:
            # Borrowed cells may change meanwhile. Cells that lie by column give a result that does.
            if type(storage) is not Dense or storage.borrowed or each.type is not value_type:
                return False
            if each.shape == shape and storage.array.strides[1] != storage.array.itemsize:
                return False
    return not operation.traits.cellwise or all(
        type(each) is Matrix and each.shape == shape for each in operands
    )


def _steps(value: Matrix) -> tuple[str, ...]:
    return value.storage.steps if type(value.storage) is Chain else ()


def _extended(site: Site, spec: Spec, value: Any, step: str, *more: Matrix) -> Matrix:
    steps = _steps(value)
    # A second sum would keep ever more operands alive, and a ReLU's result is needed by itself.
    if (
        not steps
        or len(steps) == _MOST_STEPS
        or "relu" in steps
        or (step == "add" and step in steps)
    ):
        operands = [settled(value), (step,)]
    else:
        first, _, *rest = value.storage.operands
        operands = [first, (*steps, step), *rest]
    return Matrix(Chain(site, chain, [*operands, *map(settled, more)], spec), spec[1])


def _batch_norm(site: Site, _: Operation, operands: list[Any], specs: Sequence[Spec]) -> Any:
    images, beta = operands[0], operands[2]
    scale, *moments = _computed(site, batch_norm2d_moments, operands, [specs[1], *specs[1:]])
    return _extended(site, specs[0], settled(images), "norm", moments[2], scale, beta), *moments


def _sum(site: Site, _: Operation, operands: list[Any], specs: Sequence[Spec]) -> Matrix:
    left, right = operands if _steps(operands[0]) else operands[::-1]
    return _extended(site, specs[0], left, "add", right)


def _relu(site: Site, _: Operation, operands: list[Any], specs: Sequence[Spec]) -> Matrix:
    result = _extended(site, specs[0], operands[0], "relu")
    settled(result)  # now, so that what it read can be freed
    return result


def _gate(site: Site, _: Operation, operands: list[Any], specs: Sequence[Spec]) -> Matrix:
    return _extended(site, specs[0], operands[1], "gate", operands[0])


def _norm_backward(
    site: Site, operation: Operation, operands: list[Any], specs: Sequence[Spec]
) -> Any:
    """Its kernel can take the ReLU's gradient as it reads."""
    if _steps(operands[1]) == ("gate",):
        operands[1], gate = operands[1].storage.operands[::2]
        operands.append(gate)
    return _computed(site, operation, operands, specs)


_JOINS = {
    per_channel.batch_norm2d_train: _batch_norm,
    add: _sum,
    relu: _relu,
    relu_backward: _gate,
    per_channel.batch_norm2d_backward: _norm_backward,
    group_norm_backward: _norm_backward,
}
