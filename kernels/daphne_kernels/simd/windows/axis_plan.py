"""Pooling along one axis of an array that is outer x size x inner, for windows of any length."""

from typing import Generic, NamedTuple

from daphne_kernels.simd.runtime.tasks import Number
from daphne_kernels.simd.units import VectorUnit

VECTORS = 4  # that are pooled together


class AxisPlan(NamedTuple):
    unit: VectorUnit
    itemsize: int
    of_maximum: bool
    is_masked: bool  # whether the inner cells are too few to fill a vector


class Arguments(NamedTuple, Generic[Number]):
    cells: Number
    result: Number
    divisor: Number  # the address of a float
    inner: Number
    chunk: Number  # the inner cells of a task
    size: Number
    window: Number
    stride: Number
    padding: Number
    dilation: Number
    out: Number
