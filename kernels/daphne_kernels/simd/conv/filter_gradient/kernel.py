"""The generated filter gradients: what each takes, and which is best for given operands."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.registry import Array
from daphne_kernels.simd import samples, units
from daphne_kernels.simd.conv import launch as conv_launch
from daphne_kernels.simd.conv.filter_gradient import direct_plan as filter_direct_plan
from daphne_kernels.simd.conv.filter_gradient import sparse_plan as filter_sparse_plan
from daphne_kernels.simd.conv.filter_gradient import winograd_plan as filter_winograd_plan
from daphne_kernels.simd.conv.filter_gradient.direct_plan import Direct
from daphne_kernels.simd.conv.filter_gradient.launch import run
from daphne_kernels.simd.conv.filter_gradient.plan import (
    GRADIENT,
    INPUT,
    Plan,
    Problem,
    Schedule,
    cheapest,
)
from daphne_kernels.simd.conv.filter_gradient.sparse_plan import Sparse
from daphne_kernels.simd.conv.filter_gradient.winograd_guard import corrected
from daphne_kernels.system import buffers

_DENSEST_SKIPPED = 0.65  # with fewer zeros, listing the other cells never pays

Method = Callable[[Problem, int], Iterator[Plan]]
_DIRECT: Method = filter_direct_plan.candidates
_WINOGRAD: Method = filter_winograd_plan.candidates
_SPARSE: list[Method] = [
    functools.partial(filter_sparse_plan.candidates, listed=listed) for listed in (INPUT, GRADIENT)
]


def declines(images: Array, gradient: Array, geometry: ConvGeometry) -> str | None:
    return conv_launch.unsupported(images, geometry)


def declines_sparse(images: Array, gradient: Array, geometry: ConvGeometry) -> str | None:
    if reason := declines(images, gradient, geometry):
        return reason
    finite = samples.all_finite(images) and samples.all_finite(gradient)
    return None if finite else "the operands hold NaN or infinity"


def declines_winograd(images: Array, gradient: Array, geometry: ConvGeometry) -> str | None:
    return _untiled(geometry) or declines_sparse(images, gradient, geometry)


def direct(images: Array, gradient: Array, geometry: ConvGeometry) -> Array:
    return _compute(images, gradient, geometry, lambda p: _schedule(_DIRECT, p, len(images)))


def winograd(images: Array, gradient: Array, geometry: ConvGeometry) -> Array:
    if reason := _untiled(geometry):
        raise KernelError(
            "kernel-hint", f"conv2d_backward_filter::winograd cannot be used: {reason}"
        )
    problem = problem_of(images, gradient, geometry)
    if not len(images) or samples.may_be_whole(gradient, images):
        return direct(images, gradient, geometry)
    result, failures = run(_schedule(_WINOGRAD, problem, len(images)), images, gradient)
    if failures[0]:
        return direct(images, gradient, geometry)
    if failures.any():
        suspects = [np.flatnonzero(each) for each in np.split(failures[1:], [geometry.channels])]
        result = corrected((images, gradient), geometry, result, suspects, direct)
    negative = samples.may_be_non_negative(gradient, images) and result.min() < 0
    if negative and samples.are_non_negative(gradient, images):
        np.maximum(result, 0, out=result)  # which only takes away from their errors
    return result


def sparse(images: Array, gradient: Array, geometry: ConvGeometry) -> Array:
    def best(problem: Problem) -> Schedule:
        skipping = [*_skipping(problem, images, gradient, _DENSEST_SKIPPED)]
        return min(skipping or _skipping(problem, images, gradient, densest=1), key=_cost)

    return _compute(images, gradient, geometry, best)


def declines_slower_winograd(images: Array, gradient: Array, geometry: ConvGeometry) -> str | None:
    if reason := _too_small(images, geometry) or declines(images, gradient, geometry):
        return reason
    best = _dense(problem_of(images, gradient, geometry), len(images))
    return "`direct` is faster" if isinstance(best.plan, Direct) else None


def declines_slower_sparse(images: Array, gradient: Array, geometry: ConvGeometry) -> str | None:
    if reason := _too_small(images, geometry) or declines(images, gradient, geometry):
        return reason
    problem = problem_of(images, gradient, geometry)
    skipping = _skipping(problem, images, gradient, _DENSEST_SKIPPED)
    costs = (each.cost * conv_launch.LEAST_GAIN for each in skipping)
    faster = any(cost < _dense(problem, len(images)).cost for cost in costs)
    return None if faster else "there are too few zeros"


def problem_of(images: Array, gradient: Array, geometry: ConvGeometry) -> Problem:
    """Generated code checks nothing, so whatever it takes for granted is checked here."""
    if reason := declines(images, gradient, geometry):
        raise KernelError("kernel-hint", f"no generated filter gradient can be used: {reason}")
    conv_launch.check_pair(images, gradient, geometry)
    unit = units.host()
    assert unit is not None
    adjacent = images.strides[1] == gradient.strides[1] == images.itemsize
    return Problem(_flattened(geometry), unit, images.itemsize, adjacent)


def _compute(
    images: Array, gradient: Array, geometry: ConvGeometry, pick: Callable[[Problem], Schedule]
) -> Array:
    problem = problem_of(images, gradient, geometry)
    if not len(images):
        result = buffers.empty((geometry.filters, geometry.filter_cells), images.dtype)
        result.fill(0)
        return result
    # The code itself notices NaN and infinity, which spares a pass over the operands.
    result, failures = run(pick(problem), images, gradient)
    return direct(images, gradient, geometry) if failures[0] else result


def _cost(schedule: Schedule) -> float:
    return schedule.cost


def _too_small(images: Array, geometry: ConvGeometry) -> str | None:
    products = len(images) * geometry.output_cells * geometry.filter_cells
    return "there are too few products to save" if products < conv_launch.FEWEST_PRODUCTS else None


def _untiled(geometry: ConvGeometry) -> str | None:
    axes = geometry.height, geometry.width
    if any(axis.stride > 1 or axis.dilation > 1 for axis in axes):
        return "it takes a stride and a dilation of 1"
    if not 1 < max(axis.window for axis in axes) <= filter_winograd_plan.WIDEST_WINDOW:
        return f"it takes filters from 2 to {filter_winograd_plan.WIDEST_WINDOW} cells across"
    return None


@functools.lru_cache(maxsize=conv_launch.LOADED_KERNELS)
def _flattened(geometry: ConvGeometry) -> ConvGeometry:
    """To a pointwise layer, an image is one long row."""
    height, width = geometry.height, geometry.width
    if any((axis.window, axis.stride, axis.padding) != (1, 1, 0) for axis in (height, width)):
        return geometry
    row = Axis("width", height.size * width.size, 1)
    return replace(geometry, height=Axis("height", 1, 1), width=row)


@functools.lru_cache(maxsize=4 * conv_launch.LOADED_KERNELS)
def _schedule(method: Method, problem: Problem, images: int) -> Schedule:
    planned = conv_launch.usual_batch(images)
    return cheapest(method(problem, planned), planned).plan.schedule(images)


@functools.lru_cache(maxsize=conv_launch.LOADED_KERNELS)
def _dense(problem: Problem, images: int) -> Schedule:
    methods = [_DIRECT] if _untiled(problem.geometry) else [_DIRECT, _WINOGRAD]
    return min((_schedule(method, problem, images) for method in methods), key=_cost)


def _skipping(
    problem: Problem, images: Array, gradient: Array, densest: float
) -> Iterator[Schedule]:
    """A schedule for each operand that has enough zeros, with its cost for that many."""
    for method, operand in zip(_SPARSE, (images, gradient), strict=True):
        if (density := samples.density(operand)) <= densest:
            yield _at_density(method, problem, len(images), density)


@functools.lru_cache(maxsize=4 * conv_launch.LOADED_KERNELS)
def _at_density(method: Method, problem: Problem, images: int, density: float) -> Schedule:
    plan = _schedule(method, problem, images).plan
    assert isinstance(plan, Sparse)
    return replace(plan, density=density).schedule(images)
