"""The convolution and data gradient that skip the zeros in their input, such as ReLU leaves."""

import functools
from typing import TYPE_CHECKING

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Answer, Array, Cannot, Slower
from daphne_kernels.simd import samples, units
from daphne_kernels.simd.conv import launch as conv_launch
from daphne_kernels.simd.conv.winograd import kernel as winograd

if TYPE_CHECKING:
    from daphne_kernels.simd.conv.skip_zeros.plan import SkipZerosPlan

_FEWEST_PRODUCTS = 1 << 26  # with fewer, sampling and repacking the filters would not pay
_FEWEST_PLANES = 32  # of a group, in and out: fewer make short lists or few vectors
_DENSEST_SKIPPED = 0.4  # with fewer zeros, listing the other cells never pays


@functools.lru_cache(maxsize=conv_launch.LOADED_KERNELS)
def _plan_for(
    geometry: ConvGeometry, backward: bool, unit: units.VectorUnit, itemsize: int, contiguous: bool
) -> "SkipZerosPlan | None":
    from daphne_kernels.simd.conv import problem as conv_problem
    from daphne_kernels.simd.conv.skip_zeros import plan as sparse_plan

    problem = conv_problem.Problem.of(geometry, backward)
    if problem.channels > sparse_plan.MOST_CHANNELS:
        return None
    return sparse_plan.choose(problem, unit, itemsize, contiguous)


def _plan(images: Array, geometry: ConvGeometry, backward: bool) -> "SkipZerosPlan | None":
    contiguous = images.strides[-1] == images.itemsize
    return _plan_for(geometry, backward, units.host(), images.itemsize, contiguous)


@functools.lru_cache(maxsize=conv_launch.LOADED_KERNELS)
def _load(plan: "SkipZerosPlan") -> conv_launch.Prepared:
    return conv_launch.prepare(plan.schedule(), lambda: plan, plan.unit)


def _is_faster(
    images: Array, geometry: ConvGeometry, plan: "SkipZerosPlan", density: float
) -> bool:
    """Than `direct`, whose time is close to that of its products and its traffic, and Winograd."""
    cost = plan.cost(len(images), density) * conv_launch.LEAST_GAIN
    products = geometry.output_cells * geometry.filter_cells
    moved = geometry.input_cells + geometry.output_cells
    if cost > len(images) * (1.1 * products + 4 * moved) / plan.lanes:
        return False
    return plan.problem.taps == 1 or cost < winograd.cost(images, geometry, plan.problem.backward)


def _answer(
    backward: bool, images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Answer:
    if refusal := conv_launch.unsupported(images, geometry):
        return refusal
    run = functools.partial(_run, backward)
    planes = min(geometry.channels, geometry.filters) // geometry.groups
    if conv_launch.products(images, geometry) < _FEWEST_PRODUCTS or planes < _FEWEST_PLANES:
        return Slower("there are too few products to save", run)
    density = samples.density(images)
    plan = _plan(images, geometry, backward) if density <= _DENSEST_SKIPPED else None
    is_faster = plan is not None and _is_faster(images, geometry, plan, density)
    return run if is_faster else Slower("there are too few zeros", run)


forward, backward_data = functools.partial(_answer, False), functools.partial(_answer, True)


def _run(
    backward: bool, images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Array | Cannot:
    if (plan := _plan(images, geometry, backward)) is None:
        return Cannot("the channels, or the cells under one window, are too many for its lists")
    filters, bias, result = conv_launch.checked(images, filters, bias, geometry, backward)
    if not samples.all_finite(filters):  # in the input they are listed like any other cell
        return conv_launch.NOT_FINITE
    if len(images):
        kernel = _load(plan)
        table = np.frombuffer(kernel.schedule.table, np.int64)
        kernel.run(images, *plan.packed(filters, bias), table, result)
    return result
