"""The scheduler of `fused_conv2d`, which chooses tiles and patches by rule."""

import math
from itertools import product

import numpy as np

from daphne_kernels.epilogues import Epilogue
from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Cannot, Slower
from daphne_kernels.rounding import ceil_div, round_up
from daphne_kernels.simd import operands, units
from daphne_kernels.simd.conv.calls import FEWEST_PRODUCTS, LEAST_GAIN
from daphne_kernels.simd.conv.problem import SlidingAxis
from daphne_kernels.simd.conv.winograd.accuracy import CHUNK_BYTES
from daphne_kernels.simd.conv.winograd.channels_last import tiling
from daphne_kernels.simd.conv.winograd.channels_last.packing_plan import (
    VECTORS,
    PackingArguments,
    PackingPlan,
)
from daphne_kernels.simd.conv.winograd.channels_last.plan import (
    MOST_TILES,
    Arguments,
    ChannelsLastPlan,
    Limits,
    Sizes,
)
from daphne_kernels.simd.conv.winograd.plan import tiles_along
from daphne_kernels.simd.runtime import generated
from daphne_kernels.simd.schedule.builder import Schedule
from daphne_kernels.simd.schedule.kernel import Scheduled
from daphne_kernels.simd.schedule.places import Buffer
from daphne_kernels.simd.schedule.plan import MOST_ARGUMENTS
from daphne_kernels.system.machine import odd_lines

_LARGEST_WINDOW = 7
_LARGEST_STRIDE = 2
_LARGEST_DILATION = 64
_MOST_CHANNELS = 4096
_FOLDED_CHANNELS = 8  # with no more, a strided layer's phases become channels
_UNROLLED = 4
_TALL_TILES_BATCH = 8  # with so many images, even small ones have enough tall tiles
_PATCH_BYTES = 6 << 20  # of transformed input
_SMALL_PATCH = 24  # tiles
_FEWEST_TASKS = 16
# Of transforming one vector, in multiply-adds: of the filters, and of a tile's input or sums.
_FILTER_COST, _TILE_COST = 5, 14


@Scheduled
def fused_conv2d(
    schedule: Schedule,
    images: Buffer,
    filters: Buffer,
    bias: Buffer | None,
    geometry: ConvGeometry,
    epilogue: Epilogue,
    *further: Buffer,
) -> Buffer | Cannot | Slower:
    if refused := _refusal(images, filters, bias, geometry, further):
        return refused
    layer = Layer.of(geometry, images, epilogue, further)
    if layer is None:
        return Cannot("no tile is accurate enough for this filter")
    if not schedule.is_forced and not layer.is_faster():
        return Slower("the plain product is faster", lambda *_: None)
    return layer.convolve(schedule, images, filters, bias, further, schedule.flag())


def _refusal(
    images: Buffer,
    filters: Buffer,
    bias: Buffer | None,
    geometry: ConvGeometry,
    further: tuple[Buffer, ...],
) -> Cannot | None:
    axes = geometry.height, geometry.width
    if refused := operands.refusal(np.empty(0, images.dtype), *axes):
        return refused
    if geometry.groups > 1 or geometry.channels > _MOST_CHANNELS:
        return Cannot(f"it takes one group, of up to {_MOST_CHANNELS} channels")
    if geometry.height.window == geometry.width.window == 1:
        return Cannot("a 1x1 filter has no products to save")
    for axis in axes:
        if not axis.stride <= min(axis.window, _LARGEST_STRIDE) <= axis.window <= _LARGEST_WINDOW:
            limit = f"windows up to {_LARGEST_WINDOW}, and strides up to {_LARGEST_STRIDE}"
            return Cannot(f"it takes {limit} that leave no gaps")
        if axis.dilation > (_LARGEST_DILATION if axis.stride == 1 else 1):
            return Cannot(f"it takes dilations up to {_LARGEST_DILATION}, and none with a stride")
        if SlidingAxis.along(axis, backward=False).has_blank_windows:
            return Cannot("some windows lie wholly in the padding")
    if len(further) > MOST_ARGUMENTS - len(Arguments._fields):
        return Cannot("its epilogue has too many operands")
    count = images.shape[0]
    fits = (
        images.size == count * geometry.input_cells > 0
        and filters.size == geometry.filters * geometry.filter_cells
        and (bias is None or bias.size == geometry.filters)
        and all(e.size in (1, geometry.filters, count * geometry.output_cells) for e in further)
        and all(e is None or e.dtype == images.dtype for e in (filters, bias, *further))
    )
    return None if fits else Cannot("its operands are empty, or do not fit the layer")


class Layer:
    """A plan, and the sizes that it runs on."""

    def __init__(self, plan: ChannelsLastPlan, geometry: ConvGeometry, images: int) -> None:
        self.plan, self.geometry, self.images = plan, geometry, images
        self.axes = [SlidingAxis.along(each, False) for each in (geometry.height, geometry.width)]
        self.tile_counts = [
            tiles_along(sliding, tiled.matrices.results)
            for sliding, tiled in zip(self.axes, (plan.down, plan.across), strict=True)
        ]
        self.tiles = images * math.prod(self.tile_counts)
        self.depth = geometry.channels * plan.phases
        self.blocks = ceil_div(geometry.filters, plan.block)
        self.tiles_per_patch = self._patch_size()

    @staticmethod
    def of(
        geometry: ConvGeometry, images: Buffer, epilogue: Epilogue, further: tuple[Buffer, ...]
    ) -> "Layer | None":
        unit, itemsize, channels = units.required(), images.itemsize, geometry.channels
        lanes, axes = unit.vector_bytes // itemsize, (geometry.height, geometry.width)
        is_folded = channels <= _FOLDED_CHANNELS and all(a.window > 2 * a.stride > 2 for a in axes)
        chunk, depth = CHUNK_BYTES // itemsize, channels
        if is_folded:
            run = channels * geometry.width.stride
            depth = run * geometry.height.stride
            chunk = round_up(depth - run + round_up(run, lanes), lanes)
        slides = tuple((each.window, each.stride, each.padding, each.dilation) for each in axes)
        is_batch = images.shape[0] >= _TALL_TILES_BATCH
        if (tiled := tiling.choose(slides, is_folded, is_batch, channels, chunk, itemsize)) is None:
            return None
        rows = images.shape[0] * geometry.height.out * geometry.width.out
        plan = ChannelsLastPlan(
            unit,
            itemsize,
            *tiled,
            chunk,
            unrolled=1 if depth % _UNROLLED else _UNROLLED,
            masks_channels=channels % lanes > 0,
            masks_filters=geometry.filters % (VECTORS * lanes) > 0,
            epilogue=epilogue,
            accesses=operands.accesses(further, rows),
        )
        return Layer(plan, geometry, images.shape[0])

    def _patch_size(self) -> int:
        """More tiles share each transform of the filters, but leave fewer tasks."""
        plan = self.plan
        tile_bytes = plan.products * round_up(self.depth, plan.chunk) * plan.itemsize
        most = min(max(_PATCH_BYTES // tile_bytes, _SMALL_PATCH), MOST_TILES)
        wanted = min(ceil_div(_FEWEST_TASKS, self.blocks), self.tiles // _SMALL_PATCH)
        return plan.filled(ceil_div(self.tiles, max(ceil_div(self.tiles, most), wanted)))

    def cost(self) -> float:
        """In vector multiply-adds."""
        plan, vectors = self.plan, self.blocks * VECTORS
        needed = self.images
        for sliding, tiled in zip(self.axes, (plan.down, plan.across), strict=True):
            whole, rest = divmod(ceil_div(sliding.out, sliding.dilation), tiled.matrices.results)
            at_edge = sum(first < rest for first in tiled.matrices.first_results)
            needed *= sliding.dilation * (whole * tiled.matrices.products + at_edge)
        needed = max(needed, min(plan.register_rows) * plan.products)
        filters = _FILTER_COST * plan.products * ceil_div(self.tiles, self.tiles_per_patch)
        moved = self.tiles * plan.products * (ceil_div(self.depth, plan.lanes) + vectors)
        return (needed + filters) * self.depth * vectors + _TILE_COST * moved

    def is_faster(self) -> bool:
        plain = self.images * self.geometry.output_cells * self.geometry.filter_cells
        return plain >= FEWEST_PRODUCTS and self.cost() * LEAST_GAIN < plain / self.plan.lanes

    def convolve(
        self,
        schedule: Schedule,
        images: Buffer,
        filters: Buffer,
        bias: Buffer | None,
        further: tuple[Buffer, ...],
        redone: Buffer,
    ) -> Buffer:
        plan, geometry, dtype = self.plan, self.geometry, images.dtype
        height, width = geometry.height, geometry.width
        key = "winograd", plan.block, geometry.channels, plan.taps
        packed = schedule.derived(key, [filters], self._packed)
        result = schedule.empty((self.images, geometry.output_cells), dtype)
        tap_sets = self._tap_sets()
        pitch = odd_lines(self.tiles_per_patch * plan.chunk, plan.itemsize)
        sizes = Sizes(
            channels=geometry.channels,
            filters=geometry.filters,
            height=height.size,
            width=width.size,
            padding_top=height.padding,
            padding_left=width.padding,
            result_height=height.out,
            result_width=width.out,
            tiles_down=self.tile_counts[0],
            tiles_across=self.tile_counts[1],
            tiles=self.tiles,
            tiles_per_patch=self.tiles_per_patch,
            input_pitch=pitch,
            tap_sets=len(tap_sets),
        )
        accuracy = tiling.accuracy_of(
            plan.down, plan.across, geometry.channels, plan.chunk, plan.itemsize
        )
        limits = Limits(
            accuracy.most_energy, accuracy.most_tile_energy, accuracy.most_window_energy
        )
        arguments = Arguments(
            schedule.contiguous(images),
            packed,
            schedule.contiguous(bias or schedule.constant(np.zeros(geometry.filters, dtype))),
            result,
            schedule.constant(np.array(sizes, np.int64)),
            schedule.constant(np.concatenate([limits, *tap_sets]).astype(dtype)),
            redone,
        )
        scratch = sum(plan.regions) + ceil_div(self.depth, plan.chunk) * plan.products * pitch
        schedule.launch(
            generated.for_plan(plan),
            [*arguments, *map(schedule.contiguous, further)],
            count=ceil_div(self.tiles, self.tiles_per_patch) * self.blocks,
            work=self.cost(),
            task=generated.Task(scratch_bytes=scratch * plan.itemsize, grain=self.blocks),
        )
        return result

    def _packed(self, schedule: Schedule, filters: Buffer) -> Buffer:
        plan, geometry = self.plan, self.geometry
        rows = (geometry.channels + 1) * plan.taps + 1
        packed = schedule.empty((self.blocks, rows * plan.block), filters.dtype)
        sizes = geometry.filters, geometry.channels, plan.taps
        arguments = PackingArguments[Buffer | int](schedule.contiguous(filters), packed, *sizes)
        kernel = generated.for_plan(PackingPlan(plan.unit, plan.itemsize))
        schedule.launch(kernel, arguments, self.blocks, work=2 * filters.size)
        return packed

    def _tap_sets(self) -> list[list[bool]]:
        down, across = (sliding.fewest_taps(padded=True) for sliding in self.axes)
        taps = list(product(range(self.plan.down.window), range(self.plan.across.window)))
        at_border = [
            [y in rows and x in columns for y, x in taps] for rows in down for columns in across
        ]
        return [[True] * len(taps), *at_border]
