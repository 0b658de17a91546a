"""The convolution and data gradient that skip the zeros in their input, such as ReLU leaves."""

import functools

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Answer, Array, Cannot, Slower
from daphne_kernels.simd import samples
from daphne_kernels.simd.conv import operands
from daphne_kernels.simd.conv.launch import convolve, kernel_for
from daphne_kernels.simd.conv.skip_zeros.plan import SkipZerosPlan, choose
from daphne_kernels.simd.conv.winograd.kernel import winograd_cost

_FEWEST_PRODUCTS = 1 << 26  # with fewer, sampling and repacking the filters would not pay
_FEWEST_PLANES = 32  # of a group, in and out: fewer make short lists or few vectors
_DENSEST_SKIPPED = 0.4  # with fewer zeros, listing the other cells never pays


def _is_faster(images: Array, geometry: ConvGeometry, plan: SkipZerosPlan, density: float) -> bool:
    """Than `direct`, whose time is close to that of its products and its traffic, and Winograd."""
    cost = plan.cost(len(images), density) * operands.LEAST_GAIN
    products = geometry.output_cells * geometry.filter_cells
    moved = geometry.input_cells + geometry.output_cells
    if cost > len(images) * (1.1 * products + 4 * moved) / plan.lanes:
        return False
    return plan.problem.taps == 1 or cost < winograd_cost(images, geometry, plan.problem.backward)


def _answer(
    backward: bool, images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Answer:
    if refusal := operands.unsupported(images, geometry):
        return refusal
    run = functools.partial(_run, backward)
    planes = min(geometry.channels, geometry.filters) // geometry.groups
    if operands.products(images, geometry) < _FEWEST_PRODUCTS or planes < _FEWEST_PLANES:
        return Slower("there are too few products to save", run)
    density = samples.density(images)
    kernel = kernel_for(choose, images, geometry, backward) if density <= _DENSEST_SKIPPED else None
    is_faster = kernel is not None and _is_faster(images, geometry, kernel.plan, density)
    return run if is_faster else Slower("there are too few zeros", run)


forward, backward_data = functools.partial(_answer, False), functools.partial(_answer, True)


def _run(
    backward: bool, images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Array | Cannot:
    if (kernel := kernel_for(choose, images, geometry, backward)) is None:
        return Cannot("the channels, or the cells under one window, are too many for its lists")
    filters, bias, result = operands.checked(images, filters, bias, geometry, backward)
    if not samples.all_finite(filters):  # in the input they are listed like any other cell
        return operands.NOT_FINITE
    if len(images):
        weights, biases = kernel.plan.packed(filters, bias)
        convolve(kernel, images, weights, biases, kernel.task.tables[0], result)
    return result
