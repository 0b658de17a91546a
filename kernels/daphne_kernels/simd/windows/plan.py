"""What the kernel for small windows and its generator agree on."""

from typing import Generic, Literal, NamedTuple

from daphne_kernels.epilogues import Epilogue
from daphne_kernels.simd.runtime.generated import Task
from daphne_kernels.simd.runtime.tasks import Number
from daphne_kernels.simd.units import VectorUnit

TILE = 7  # outputs; with as many weights and an input, they fit the fewest registers of any unit
LONGEST_SIDE = 64  # of a window, which bounds the code, the table and the rounding errors

Combination = Literal["products", "mean", "maximum"]


class WindowPlan(NamedTuple):
    unit: VectorUnit
    itemsize: int
    combination: Combination
    taps: int  # in a row of the window
    step: int  # taps from one output of a tile to the next, or `taps` if they share no input
    is_masked: bool  # whether the channels are too few to fill a vector
    epilogue: Epilogue = ()
    accesses: tuple[str, ...] = ()
    height: int = 0  # of a window so small that its rows are unrolled; otherwise an argument

    def columns(self, outputs: int) -> int:
        """The pixels of one row that so many outputs read."""
        return (outputs - 1) * self.step + self.taps

    def table_row(self, outputs: int) -> int:
        """Room for their addresses, in whole vectors."""
        return self.columns(outputs) + -self.columns(outputs) % (self.unit.vector_bytes // 8)

    def task(self) -> Task:
        return Task(scratch_bytes=LONGEST_SIDE * self.table_row(TILE) * 8)


class Arguments(NamedTuple, Generic[Number]):
    images: Number
    weights: Number  # by vector of channels, tap and lane; for a mean, the window's area
    bias: Number
    padding: Number  # a pixel that stands for any outside the image
    result: Number
    sizes: Number  # the address of `Sizes`
    # The addresses of the epilogue's operands follow.


class Sizes(NamedTuple, Generic[Number]):
    image_step: Number  # in bytes
    channels: Number
    chunk: Number  # the channels of a task, in whole vectors
    height: Number
    out_height: Number
    window_height: Number
    stride_down: Number
    padding_above: Number
    dilation_down: Number
    width: Number
    out_width: Number
    stride_across: Number
    padding_left: Number
    dilation_across: Number
    spacing: Number  # of a tile's outputs, which lets them share inputs despite a dilation
