"""What the generators of convolutions share: finding a task's patch, and the operands under it."""

from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.codegen.builder import Code, Index, Int, Pointer, TaskCode
from daphne_kernels.simd.codegen.prefetch import Prefetcher
from daphne_kernels.simd.conv.blocking import PatchPlan
from daphne_kernels.simd.conv.launch import Arguments
from daphne_kernels.simd.conv.problem import Problem

AnyPlan = TypeVar("AnyPlan", bound=PatchPlan)
ImagePlanes = Callable[[Int], Pointer]  # finds the group's channels in a patch's nth image


class Patch(NamedTuple):
    """A rectangle of the outputs of one group, in one image or a few."""

    image: Int
    group: Int
    top: Int
    left: Int
    images: Int
    rows: Int
    columns: Int

    def origin(self, problem: Problem) -> tuple[Int, Int]:
        """The row and column of the first input cell under it, which may be in the padding."""
        height, width = problem.height, problem.width
        return self.top * height.stride - height.padding, self.left * width.stride - width.padding


def each_image(code: Code, plan: PatchPlan, patch: Patch) -> Iterator[Int]:
    return code.range(0, patch.images) if plan.images_per_patch > 1 else code.unrolled(0, 1, most=1)


class PatchGenerator(Generic[AnyPlan]):
    def __init__(self, plan: AnyPlan) -> None:
        self.plan = plan
        self.code = TaskCode(plan.unit, plan.itemsize, len(Arguments._fields))
        self.given = Arguments(*self.code.arguments)

    def locate(self, number: Int) -> Patch:
        plan = self.plan
        rest, strip = divmod(number, plan.columns.pieces)
        rest, band = divmod(rest, plan.rows.pieces)
        rest, group = divmod(rest, plan.problem.groups)
        image = rest * plan.images_per_patch
        images = (self.given.image_count - image).at_most(plan.images_per_patch).at_least(1)
        top, left = band * plan.rows.outputs, strip * plan.columns.outputs
        rows = (plan.rows.axis.out - top).at_most(plan.rows.outputs)
        columns = (plan.columns.axis.out - left).at_most(plan.columns.outputs)
        return Patch(image, group, top, left, images, rows, columns)

    def weights(self, group: Index) -> Pointer:
        problem = self.plan.problem
        return self.code.floats(self.given.filters) + group * (problem.filters * problem.terms)

    def biases(self, group: Int) -> Pointer:
        return self.code.floats(self.given.bias) + group * self.plan.problem.filters

    def input_planes(self, patch: Patch, nth: Index) -> Pointer:
        """The group's channels in the patch's nth image."""
        given, problem = self.given, self.plan.problem
        address = given.images + (patch.image + nth) * given.image_step
        image = self.code.floats(address, None if self.plan.contiguous else given.cell_step)
        return image + patch.group * (problem.channels * problem.input_plane)

    def result_corner(self, patch: Patch, f: Index) -> Pointer:
        """Where the patch starts in the result of the group's filter `f`."""
        problem = self.plan.problem
        plane = (patch.image * problem.groups + patch.group) * problem.filters + f
        row = plane * problem.height.results + patch.top * problem.height.out_stride
        cell = row * problem.width.results + patch.left * problem.width.out_stride
        return self.code.floats(self.given.result) + cell

    def fetch_input(self, number: Int, block: Int, blocks: int, steps: int) -> list[Prefetcher]:
        """One block's share of the channels under a patch that is yet to be read."""
        plan, height, width = self.plan, self.plan.rows.axis, self.plan.columns.axis
        if not plan.contiguous:
            return []
        patch = self.locate(number)
        plane, channels = plan.problem.input_plane, ceil_div(plan.problem.channels, blocks)
        rows, columns = min(plan.rows.reach, height.size), min(plan.columns.reach, width.size)
        top, left = (first.at_least(0) for first in patch.origin(plan.problem))
        start = self.input_planes(patch, 0) + (top * width.size + left)
        length = (rows - 1) * width.size + columns
        if plan.problem.channels < blocks:  # then each takes a part of every channel
            part = ceil_div(length, blocks)
            return [Prefetcher(start + block * part, plan.problem.channels, part, plane, steps)]
        return [Prefetcher(start + block * (channels * plane), channels, length, plane, steps)]

    def fetch_output(self, patch: Patch, first: Int, filters: int, steps: int) -> Prefetcher:
        plan, height, width = self.plan, self.plan.rows.axis, self.plan.columns.axis
        length = (plan.rows.outputs * height.out_stride - 1) * width.results
        length += plan.columns.outputs * width.out_stride
        start = self.result_corner(patch, first)
        return Prefetcher(start, filters, length, plan.problem.result_plane, steps)
