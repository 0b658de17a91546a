"""Runs the code generated for a filter gradient's plan, and adds up its slices."""

import functools

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.simd.conv import launch as conv_launch
from daphne_kernels.simd.conv.filter_gradient.plan import Arguments, FilterPlan, Schedule
from daphne_kernels.simd.runtime import jit, tasks
from daphne_kernels.system import buffers


def run(schedule: Schedule, images: Array, gradient: Array) -> tuple[Array, Array]:
    """The result, and the `failures` of `Arguments`.

    The operands must fit the plan, and hold at least one patch for each slice.
    """
    plan, slices = schedule.plan, schedule.slices
    function, (terms, pixels) = _load(plan)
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
        tasks.run(
            function,
            arguments,
            tasks=count * plan.blocks,
            work=count * plan.blocks * schedule.task_work,
            scratch_bytes=plan.scratch_bytes,
        )
        return sums if count == 1 else np.add.reduce(sums, out=buffers.empty(shape, images.dtype))

    with np.errstate(all="ignore"):
        result = sum_slices(0)
        if slices > plan.slices_at_once:
            total = result.astype(np.float64)
            for first in range(plan.slices_at_once, slices, plan.slices_at_once):
                total += sum_slices(first)
            result[...] = total
    return result, failures


@functools.lru_cache(maxsize=conv_launch.LOADED_KERNELS)
def _load(plan: FilterPlan) -> tuple[jit.Compiled, tuple[Array | int, Array | int]]:
    arity = len(tasks.Control._fields) + len(Arguments._fields)
    return jit.load(
        f"filter gradient {plan}", plan.generate, arity, plan.problem.unit
    ), plan.tables()
