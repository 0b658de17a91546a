"""What the per-channel kernels and their generator agree on."""

from typing import Generic, NamedTuple

from daphne_kernels.simd.runtime.tasks import Number
from daphne_kernels.simd.units import VectorUnit


class ChannelPlan(NamedTuple):
    """All that a kernel's code depends on. Sizes are arguments, so one serves every layer."""

    formula: str  # the name of a formula in `generator`, or those of several steps
    images: int  # the formula's first operands, which are whole batches
    vectors: int  # its other operands, with a value for each channel
    per_column: bool  # whether those have a value for each cell of an image instead
    unit: VectorUnit
    itemsize: int


class Arguments(NamedTuple, Generic[Number]):
    """The addresses of the formula's operands follow these."""

    result: Number
    image_count: Number
    channels: Number
    plane: Number  # cells
    task_images: Number  # sums only
    task_cells: Number
