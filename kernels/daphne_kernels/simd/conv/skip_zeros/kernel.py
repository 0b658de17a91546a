"""The convolution and data gradient that skip the zeros in their input, such as ReLU leaves."""

import functools
from typing import TYPE_CHECKING

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.reference.convolution import conv2d, conv2d_backward_data
from daphne_kernels.registry import Array, Kernel, Operation
from daphne_kernels.simd import samples, units
from daphne_kernels.simd.conv import launch as conv_launch
from daphne_kernels.simd.conv.winograd import kernel as winograd

if TYPE_CHECKING:
    from daphne_kernels.simd.conv.skip_zeros.plan import Plan

_FEWEST_PRODUCTS = 1 << 26  # with fewer, sampling and repacking the filters would not pay
_FEWEST_PLANES = 32  # of a group, in and out: fewer make short lists or few vectors
_DENSEST_SKIPPED = 0.4  # with fewer zeros, listing the other cells never pays


@functools.lru_cache(maxsize=conv_launch.LOADED_KERNELS)
def _plan_for(
    geometry: ConvGeometry, backward: bool, unit: units.VectorUnit, itemsize: int, adjacent: bool
) -> "Plan | None":
    from daphne_kernels.simd.conv import problem as conv_problem
    from daphne_kernels.simd.conv.skip_zeros import plan as sparse_plan

    problem = conv_problem.Problem.of(geometry, backward)
    if problem.channels > sparse_plan.MOST_CHANNELS:
        return None
    return sparse_plan.choose(problem, unit, itemsize, adjacent)


def _plan(images: Array, geometry: ConvGeometry, backward: bool) -> "Plan | None":
    adjacent = images.strides[-1] == images.itemsize
    return _plan_for(geometry, backward, units.host(), images.itemsize, adjacent)


@functools.lru_cache(maxsize=conv_launch.LOADED_KERNELS)
def _load(plan: "Plan") -> conv_launch.Prepared:
    return conv_launch.prepare(plan.schedule(), lambda: plan, plan.unit)


def _is_faster(images: Array, geometry: ConvGeometry, plan: "Plan", density: float) -> bool:
    """Than `direct`, whose time is close to that of its products and its traffic, and Winograd."""
    cost = plan.cost(len(images), density) * conv_launch.LEAST_GAIN
    products = geometry.output_cells * geometry.filter_cells
    moved = geometry.input_cells + geometry.output_cells
    if cost > len(images) * (1.1 * products + 4 * moved) / plan.lanes:
        return False
    return plan.problem.taps == 1 or cost < winograd.cost(images, geometry, plan.problem.backward)


def _register(operation: Operation, backward: bool) -> None:
    def unsupported(images: Array, geometry: ConvGeometry) -> str | None:
        if reason := conv_launch.unsupported(images, geometry):
            return reason
        if _plan(images, geometry, backward) is None:
            return "the channels, or the cells under one window, are too many for its lists"
        return None

    def declines(
        images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
    ) -> str | None:
        # In the input they are listed like any other cell, so they need no check.
        finite = samples.all_finite(filters)
        return unsupported(images, geometry) if finite else "the filter holds NaN or infinity"

    def declines_unless_faster(
        images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
    ) -> str | None:
        products = len(images) * geometry.output_cells * geometry.filter_cells
        planes = min(geometry.channels, geometry.filters) // geometry.groups
        if products < _FEWEST_PRODUCTS or planes < _FEWEST_PLANES:
            return "there are too few products to save"
        if reason := conv_launch.unsupported(images, geometry):
            return reason
        density = samples.density(images)
        plan = _plan(images, geometry, backward) if density <= _DENSEST_SKIPPED else None
        if plan is None or not _is_faster(images, geometry, plan, density):
            return "there are too few zeros"
        return declines(images, filters, bias, geometry)

    def run(images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry) -> Array:
        if reason := unsupported(images, geometry):
            raise KernelError("kernel-hint", f"{operation.name}::sparse cannot be used: {reason}")
        filters, bias, result = conv_launch.checked(images, filters, bias, geometry, backward)
        plan = _plan(images, geometry, backward)
        if len(images) and plan is not None:
            kernel = _load(plan)
            table = np.frombuffer(kernel.schedule.table, np.int64)
            kernel.run(images, *plan.packed(filters, bias), table, result)
        return result

    # A hint must be able to force it where it is slower, so it has an entry behind `direct` too.
    operation.kernels.insert(-2, Kernel("sparse", run, declines))
    operation.kernel("sparse_if_faster", declines_unless_faster)(run)


_register(conv2d, backward=False)
_register(conv2d_backward_data, backward=True)
