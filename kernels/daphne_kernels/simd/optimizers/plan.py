"""What the optimizers' kernel and its generator agree on."""

from typing import Generic, NamedTuple

from daphne_kernels.simd.runtime.tasks import Number
from daphne_kernels.simd.units import VectorUnit

TASK_CELLS = 1 << 15


class OptimizerPlan(NamedTuple):
    rule: str
    results: int  # of each parameter, which has one operand more
    numbers: int
    unit: VectorUnit
    itemsize: int


class Arguments(NamedTuple, Generic[Number]):
    numbers: Number
    # A row for each task: its first cell, the end, and the addresses of operands and results.
    table: Number
