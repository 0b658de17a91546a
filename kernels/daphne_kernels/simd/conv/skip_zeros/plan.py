"""Plans for the convolution and data gradient that skip the zeros in their input.

Each pixel has a list of its channels that are not zero. A task is a block of filters over a patch.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.rounding import ceil_div, round_up
from daphne_kernels.simd.conv import blocking
from daphne_kernels.simd.conv.blocking import PatchAxis, PatchPlan, extents, panel_widths
from daphne_kernels.simd.conv.problem import Problem
from daphne_kernels.simd.runtime.generated import Task
from daphne_kernels.simd.units import AVX512, VectorUnit
from daphne_kernels.system import buffers, machine
from daphne_kernels.system.machine import LINE_BYTES

OFFSET_BYTES = 4
# Plans are made for this density alone, so that nothing is compiled as it drifts in training.
PLANNED_DENSITY = 0.15
_MOST_CHANNELS = 2048  # with more, the lists and a tap's weights leave the cache
_PACKED_WEIGHT = 12  # one thread repacks the filters while the others wait


@dataclass(frozen=True)
class SkipZerosPlan(PatchPlan):
    vectors: int  # in a block

    @property
    def block(self) -> int:
        return self.vectors * self.lanes

    @property
    def results(self) -> tuple[int, int]:
        """The rows and columns that a patch gives."""
        height, width = self.problem.height, self.problem.width
        return self.rows.outputs * height.out_stride, self.columns.outputs * width.out_stride

    @property
    def staged_pitch(self) -> int:
        """Cells from one pixel of a transposed row to the next: an odd number of vectors."""
        return (ceil_div(self.problem.channels, self.lanes) | 1) * self.lanes

    @property
    def starts(self) -> list[int]:
        """Of the sums, one transposed row and the lists in scratch memory, and then its end."""
        (rows, columns), pixels = self.results, self.rows.reach * self.columns.reach
        regions = (
            (rows * columns + self.lanes) * self.block,
            self.columns.reach * self.staged_pitch,
            *list_regions(pixels, self.problem.channels, self.unit, self.itemsize),
        )
        return blocking.region_starts(regions, self.itemsize)

    def cost(self, images: int, density: float) -> float:
        problem, (rows, columns) = self.problem, self.results
        line = self.unit.vector_bytes / LINE_BYTES
        positions = self.rows.outputs * self.columns.outputs
        weights = problem.channels * self.vectors  # for one tap, which every position goes through
        far = self.unit.caches.l2_scan_miss_rate(2 * weights * self.unit.vector_bytes)
        entry = max(4, self.vectors * max(1, (2.3 + machine.RUN_MISS * far) * line)) + 1
        position = density * problem.channels * entry + 3 * self.vectors + machine.LOOP_START
        miss = machine.RUN_MISS * line
        writing = rows * round_up(columns, self.lanes) * (machine.TRANSPOSE + 2 + miss)
        block = problem.taps * (positions * position + miss * weights) + self.vectors * writing
        listed = self.rows.reach * round_up(self.columns.reach, self.lanes)
        vector = machine.TRANSPOSE + miss + listing_cost(self.unit, self.itemsize)
        patch = self.blocks * block + listed * vector * ceil_div(problem.channels, self.lanes)
        packing = _PACKED_WEIGHT * problem.groups * problem.filters * problem.terms
        return images * self.patches * patch + packing

    def task(self) -> Task:
        """Its table has, for each tap, the first pixels that it reads and feeds."""
        height, width = self.problem.height, self.problem.width
        (down, down_out_phase), (along, along_out_phase) = height.taps(), width.taps()
        read = np.add.outer(down * height.dilation * self.columns.reach, along * width.dilation)
        fed = np.add.outer(down_out_phase * self.results[1], along_out_phase)
        table = np.stack([read, fed], axis=-1).astype(np.int64)
        return self._task(self.cost(1, PLANNED_DENSITY) - self.cost(0, 0), self.starts[-1], table)

    def packed(self, filters: Array, bias: Array) -> tuple[Array, Array]:
        """The weights as groups x blocks x taps x channels x filters, and the bias to match."""
        problem, groups, block = self.problem, self.problem.groups, self.block
        sizes = problem.filters, problem.channels
        if problem.backward:
            given = filters.reshape(groups, *sizes[::-1], -1).transpose(0, 3, 1, 2)
        else:
            given = filters.reshape(groups, *sizes, -1).transpose(0, 3, 2, 1)
        weights = buffers.empty((groups, self.blocks, *given.shape[1:3], block), filters.dtype)
        weights[:, -1, ..., (problem.filters - 1) % block + 1 :] = 0
        for first in range(0, problem.filters, block):
            part = given[..., first : first + block]
            weights[:, first // block, ..., : part.shape[-1]] = part
        biases = np.zeros((groups, self.blocks * block), filters.dtype)
        biases[:, : problem.filters] = bias.reshape(groups, -1)
        return weights, biases


def list_regions(lists: int, longest: int, unit: VectorUnit, itemsize: int) -> tuple[int, int, int]:
    """The cells of scratch memory for the lists' values, their offsets and their ends."""
    entries = lists * longest + unit.vector_bytes // itemsize
    return entries, ceil_div(entries * OFFSET_BYTES, itemsize), (lists + 1) * 8 // itemsize


def listing_cost(unit: VectorUnit, itemsize: int) -> int:
    """Of one vector of cells, in multiply-adds. Only AVX-512 can compress a vector."""
    return 9 if unit.name == AVX512.name else 6 * unit.vector_bytes // itemsize


def choose(
    problem: Problem, unit: VectorUnit, itemsize: int, contiguous: bool
) -> SkipZerosPlan | None:
    """The cheapest plan, or None if none fits in bounded scratch memory."""
    if problem.channels > _MOST_CHANNELS:
        return None
    height, width, lanes = problem.height, problem.width, unit.vector_bytes // itemsize
    patches = [
        (PatchAxis(height, rows, 1), PatchAxis(width, columns, 1))
        for _, rows, columns in extents((height.out, width.out), 1, (1, 16, 64, 128, 256, 512))
    ]
    widths = (panel_widths(problem.filters, lanes, most)[0] for most in (4, 8, unit.registers // 2))
    plans = [
        SkipZerosPlan(problem, unit, itemsize, contiguous, *patch, vectors)
        for vectors, patch in product(widths, patches)
    ]
    fitting = (plan for plan in plans if plan.starts[-1] * itemsize <= blocking.MAX_SCRATCH_BYTES)
    return min(fitting, key=lambda plan: plan.cost(1, PLANNED_DENSITY), default=None)
