"""The terms that gradient rules compute with, as matrices and scalars of the language."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daphne_kernels.geometry import Selection
from daphne_kernels.gradient import Term
from daphne_kernels.reference.reorganize import assign
from daphne_kernels.registry import Array, Operation
from daphne_py.builtins.calling.kinds import as_cell
from daphne_py.builtins.literals import matrix_of
from daphne_py.builtins.site import Site
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.storage.dense import on_host
from daphne_py.values.types import F32, F64, OF_SCALAR, ValueType


class ValueTerm(Term):
    """Its operations go through the current executor, so an outer `grad` records them."""

    __slots__ = ("__weakref__", "dtype", "is_wanted", "shape", "site", "type", "value")

    def __init__(self, site: Site, value: Any, shape: Shape, value_type: ValueType) -> None:
        self.site, self.value, self.shape = site, value, shape
        self.type, self.dtype, self.is_wanted = value_type, value_type.dtype, False

    @property
    def constant(self) -> float | None:
        return None if type(self.value) is Matrix or self.is_wanted else float(self.value)

    def matrix(self) -> Matrix:
        value = self.value
        return value if type(value) is Matrix else matrix_of(self.site, [value], (1, 1))

    def run(self, operation: Operation, operands: Sequence[Any], shapes: Sequence[Shape]) -> Any:
        site, is_cellwise = self.site, operation.traits.cellwise
        common, has_matrix = F64 if self.type is F64 else F32, False
        for each in operands:
            if type(each) is ValueTerm:
                common = F64 if each.type is F64 else common
                has_matrix = has_matrix or type(each.value) is Matrix
        given = []
        for each in operands:
            if type(each) is ValueTerm:
                if is_cellwise and has_matrix and type(each.value) is not Matrix:
                    each = as_cell(each.value, common)
                elif is_cellwise or each.type.is_float:
                    each = site.cast(each.matrix(), common)
                else:
                    each = each.matrix()
            elif is_cellwise and type(each) in (int, float):
                each = np.array(each, common.dtype)
            given.append(each)
        if operation.traits.reduction and given[1] is None:  # kernels may give a bare number
            return term_of(site, site.apply(operation, given, (None, common)))
        found = site.apply(operation, given, *[(shape, common) for shape in shapes])
        if len(shapes) == 1:
            return ValueTerm(site, found, shapes[0], common)
        return tuple(term_of(site, each) for each in found)

    def assigned(self, rows: Selection, cols: Selection, values: Term) -> Term:
        assert isinstance(values, ValueTerm)
        operands = [self.matrix(), rows, cols, self.site.cast(values.matrix(), self.type)]
        self.value = None
        return term_of(self.site, self.site.apply(assign, operands, (self.shape, self.type)))

    def on_host(self, positions: Array) -> Array:
        found: Array = on_host([positions], self.site.context.backend)[0]
        return found


def term_of(site: Site, value: Any) -> ValueTerm:
    """For a matrix or a scalar."""
    if type(value) is Matrix:
        return ValueTerm(site, value, value.shape, value.type)
    return ValueTerm(site, value, (1, 1), OF_SCALAR[type(value)])
