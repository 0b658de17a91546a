"""The arguments and the scratch memory as all parts of the generator see them."""

from itertools import accumulate
from typing import NamedTuple

from daphne_kernels.simd.codegen.builder import Flag, Index, Int, Pointer, TaskCode
from daphne_kernels.simd.conv.winograd.channels_last.plan import (
    Arguments,
    ChannelsLastPlan,
    Limits,
    ScratchLayout,
    Sizes,
)
from daphne_kernels.simd.conv.winograd.combining import tile_start


class TilePlace(NamedTuple):
    image: Int
    y: Int  # of its first result
    x: Int
    rows: Int  # of its results that lie inside the image
    columns: Int
    top: Int  # of its first input cell, which may lie in the padding
    left: Int


class Frame:
    def __init__(self, plan: ChannelsLastPlan) -> None:
        own = len(Arguments._fields)
        self.plan = plan
        self.code = code = TaskCode(plan.unit, plan.itemsize, own + len(plan.accesses))
        self.given, self.operands = Arguments(*code.arguments[:own]), code.arguments[own:]
        table = code.integers(self.given.sizes)
        self.sizes = Sizes(*((table + at).integer() for at in range(len(Sizes._fields))))
        limits = code.floats(self.given.limits)
        self.limits = Limits(*(limits + at for at in range(len(Limits._fields))))
        self.tap_sets = limits + len(Limits._fields)
        *starts, self.inputs = (code.scratch() + at for at in accumulate(plan.regions, initial=0))
        self.regions = ScratchLayout(*starts)  # `inputs` is chunk x product x tile x channel
        self.depth = self.sizes.channels * plan.phases  # the channels after folding
        self.regions.zeros.clear(plan.regions.zeros)

    def locate(self, tile: Int) -> TilePlace:
        sizes, down, across = self.sizes, self.plan.down, self.plan.across
        rest, column = divmod(tile, sizes.tiles_across)
        image, row = divmod(rest, sizes.tiles_down)
        y = tile_start(row, down.matrices.results, down.dilation)
        x = tile_start(column, across.matrices.results, across.dilation)
        rows = (sizes.result_height - y + (down.dilation - 1)) // down.dilation
        columns = (sizes.result_width - x + (across.dilation - 1)) // across.dilation
        return TilePlace(
            image,
            y,
            x,
            rows.at_most(down.matrices.results),
            columns.at_most(across.matrices.results),
            y * down.stride - sizes.padding_top,
            x * across.stride - sizes.padding_left,
        )

    def pixel(self, image: Int, y: Int, x: Int) -> Pointer:
        sizes = self.sizes
        number = (image * sizes.height + y) * sizes.width + x
        return self.code.floats(self.given.images) + number * sizes.channels

    def weights(self, block: Index) -> Pointer:
        rows = (self.sizes.channels + 1) * self.plan.taps + 1
        return self.code.floats(self.given.packed) + rows * block * self.plan.block

    def tap_energies(self, block: Int) -> Pointer:
        return self.weights(block) + self.sizes.channels * (self.plan.taps * self.plan.block)


def within(position: Int, size: Int) -> Flag:
    return (position > -1) & (position < size)
