"""The arguments and the scratch memory as all parts of the generator see them."""

import math
from itertools import accumulate

from daphne_kernels.simd.codegen.builder import Flag, Index, Int, Pointer, TaskCode
from daphne_kernels.simd.conv.winograd.channels_last.plan import (
    MOST_TILES,
    Arguments,
    ChannelsLastPlan,
    Limits,
    ScratchLayout,
    Sizes,
    TilePlace,
)
from daphne_kernels.simd.conv.winograd.combining import tile_start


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
        self.places = Pointer(code, self.regions.places.ir, step=8)
        self.depth = self.sizes.channels * plan.phases  # the channels after folding
        self.regions.zeros.clear(plan.regions.zeros)

    def locate(self, tile: Int) -> TilePlace[Int]:
        """One of the batch's tiles, which are numbered row by row."""
        sizes, down, across = self.sizes, self.plan.down, self.plan.across
        rest, column = divmod(tile, sizes.tiles_across)
        image, row = divmod(rest, sizes.tiles_down)
        y = tile_start(row, down.matrices.results, down.dilation)
        x = tile_start(column, across.matrices.results, across.dilation)
        rows = (sizes.result_height - y + (down.dilation - 1)) // down.dilation
        columns = (sizes.result_width - x + (across.dilation - 1)) // across.dilation
        return TilePlace(
            ((image * sizes.result_height + y) * sizes.result_width + x) * sizes.filters,
            image,
            rows.at_most(down.matrices.results),
            columns.at_most(across.matrices.results),
            y * down.stride - sizes.padding_top,
            x * across.stride - sizes.padding_left,
        )

    def filled(self, tiles: Int) -> Int:
        """As the plan's."""
        step, short = math.gcd(*self.plan.register_rows), min(self.plan.register_rows)
        return ((tiles + (step - 1)) // step * step).at_least(short)

    def keep_place(self, tile: Int, place: TilePlace[Int]) -> None:
        for at, field in enumerate(place):
            self.code.emit.store(field.ir, (self.places + (tile + at * MOST_TILES)).ir)

    def place(self, tile: Int) -> TilePlace[Int]:
        """Of one of the patch's tiles."""
        fields = range(len(TilePlace._fields))
        return TilePlace(*((self.places + (tile + at * MOST_TILES)).integer() for at in fields))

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
