"""Runs the code generated for a filter gradient's plan, and adds up its slices."""

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.simd.conv.filter_gradient.plan import Arguments, FilterPlan, Slicing
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.system import buffers


def run(
    kernel: GeneratedKernel[FilterPlan], slicing: Slicing, images: Array, gradient: Array
) -> tuple[Array, Array]:
    """The result, and the `failures` of `Arguments`.

    The operands must fit the plan, and hold at least one patch for each slice.
    """
    plan, slices = kernel.plan, slicing.slices
    terms, pixels = kernel.task.tables
    geometry = plan.problem.geometry
    shape = geometry.filters, geometry.filter_cells
    failures = np.zeros(1 + geometry.channels + geometry.filters, np.int64)

    def sum_slices(first: int) -> Array:
        count = min(plan.slices_at_once, slices - first)
        sums = buffers.empty((count, *shape) if count > 1 else shape, images.dtype)
        arguments: Arguments[Array | int] = Arguments(
            images=images,
            image_step=images.strides[0],
            image_cell_step=images.strides[1],
            gradient=gradient,
            gradient_step=gradient.strides[0],
            gradient_cell_step=gradient.strides[1],
            image_count=len(images),
            first_slice=first,
            slices=slices,
            terms=terms,
            pixels=pixels,
            failures=failures,
            result=sums,
        )
        kernel.launch(arguments, count * plan.blocks, count * plan.blocks * slicing.task_work)
        return sums if count == 1 else np.add.reduce(sums, out=buffers.empty(shape, images.dtype))

    with np.errstate(all="ignore"):
        result = sum_slices(0)
        if slices > plan.slices_at_once:
            total = result.astype(np.float64)
            for first in range(plan.slices_at_once, slices, plan.slices_at_once):
                total += sum_slices(first)
            result[...] = total
    return result, failures
