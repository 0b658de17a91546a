"""The generated filter gradients: what each takes, and which is best for given operands."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.registry import Answer, Array, Assisted, Cannot, Slower
from daphne_kernels.simd import samples, units
from daphne_kernels.simd.conv import launch as conv_launch
from daphne_kernels.simd.conv.filter_gradient import direct_plan as filter_direct_plan
from daphne_kernels.simd.conv.filter_gradient import sparse_plan as filter_sparse_plan
from daphne_kernels.simd.conv.filter_gradient import winograd_plan as filter_winograd_plan
from daphne_kernels.simd.conv.filter_gradient.direct_plan import DirectFilterPlan
from daphne_kernels.simd.conv.filter_gradient.launch import run
from daphne_kernels.simd.conv.filter_gradient.plan import (
    GRADIENT,
    INPUT,
    FilterPlan,
    FilterProblem,
    Schedule,
    cheapest,
)
from daphne_kernels.simd.conv.filter_gradient.sparse_plan import SparseFilterPlan
from daphne_kernels.simd.conv.filter_gradient.winograd_guard import correct

_DENSEST_SKIPPED = 0.65  # with fewer zeros, listing the other cells never pays

Method = Callable[[FilterProblem, int], Iterator[FilterPlan]]
_DIRECT: Method = filter_direct_plan.candidates
_WINOGRAD: Method = filter_winograd_plan.candidates
_SPARSE: list[Method] = [
    functools.partial(filter_sparse_plan.candidates, listed=listed) for listed in (INPUT, GRADIENT)
]


def direct(images: Array, gradient: Array, geometry: ConvGeometry) -> Answer:
    return conv_launch.unsupported(images, geometry) or _every_product


def winograd(images: Array, gradient: Array, geometry: ConvGeometry) -> Answer:
    if refusal := _unfit_for_winograd(geometry) or conv_launch.unsupported(images, geometry):
        return refusal
    if conv_launch.products(images, geometry) < conv_launch.FEWEST_PRODUCTS:
        return Slower("there are too few products to save", _transforming)
    best = _dense(problem_of(images, gradient, geometry), len(images))
    is_slower = isinstance(best.plan, DirectFilterPlan)
    return Slower("`direct` is faster", _transforming) if is_slower else _transforming


def sparse(images: Array, gradient: Array, geometry: ConvGeometry) -> Answer:
    if refusal := conv_launch.unsupported(images, geometry):
        return refusal
    if conv_launch.products(images, geometry) < conv_launch.FEWEST_PRODUCTS:
        return Slower("there are too few products to save", _skipping_zeros)
    problem = problem_of(images, gradient, geometry)
    best = min(_skipping(problem, images, gradient, _DENSEST_SKIPPED), key=_cost, default=None)
    if best and best.cost * conv_launch.LEAST_GAIN < _dense(problem, len(images)).cost:
        return functools.partial(_skipping_zeros, chosen=best)
    return Slower("there are too few zeros", functools.partial(_skipping_zeros, chosen=best))


def _every_product(images: Array, gradient: Array, geometry: ConvGeometry) -> Array:
    problem = problem_of(images, gradient, geometry)
    if not len(images):
        return np.zeros((geometry.filters, geometry.filter_cells), images.dtype)
    return run(_schedule(_DIRECT, problem, len(images)), images, gradient)[0]


def _transforming(
    images: Array, gradient: Array, geometry: ConvGeometry
) -> Array | Assisted | Cannot:
    problem = problem_of(images, gradient, geometry)
    if not len(images) or samples.may_be_whole(gradient, images):
        return conv_launch.WHOLE_NUMBERS
    result, failures = run(_schedule(_WINOGRAD, problem, len(images)), images, gradient)
    if failures[0]:
        return conv_launch.TOO_INACCURATE
    corrections: int | None = 0
    if failures.any():
        suspects = [np.flatnonzero(each) for each in np.split(failures[1:], [geometry.channels])]
        corrections = correct((images, gradient), geometry, result, suspects, _every_product)
        if corrections is None:
            return conv_launch.TOO_INACCURATE
    negative = samples.may_be_non_negative(gradient, images) and result.min() < 0
    if negative and samples.are_non_negative(gradient, images):
        np.maximum(result, 0, out=result)  # which only takes away from their errors
    return Assisted(result, "direct") if corrections else result


def _skipping_zeros(
    images: Array, gradient: Array, geometry: ConvGeometry, chosen: Schedule | None = None
) -> Array | Cannot:
    problem = problem_of(images, gradient, geometry)
    if not len(images):
        return _every_product(images, gradient, geometry)
    chosen = chosen or min(_skipping(problem, images, gradient, densest=1), key=_cost)
    # The code itself notices NaN and infinity, which spares a pass over the operands.
    result, failures = run(chosen, images, gradient)
    return conv_launch.NOT_FINITE if failures[0] else result


def problem_of(images: Array, gradient: Array, geometry: ConvGeometry) -> FilterProblem:
    """Generated code checks nothing, so whatever it takes for granted is checked here."""
    conv_launch.check_pair(images, gradient, geometry)
    unit = units.host()
    assert unit is not None
    contiguous = images.strides[1] == gradient.strides[1] == images.itemsize
    return FilterProblem(_flattened(geometry), unit, images.itemsize, contiguous)


def _cost(schedule: Schedule) -> float:
    return schedule.cost


def _unfit_for_winograd(geometry: ConvGeometry) -> Cannot | None:
    axes = geometry.height, geometry.width
    if any(axis.stride > 1 or axis.dilation > 1 for axis in axes):
        return Cannot("it takes a stride and a dilation of 1")
    if not 1 < max(axis.window for axis in axes) <= filter_winograd_plan.WIDEST_WINDOW:
        return Cannot(
            f"it takes filters from 2 to {filter_winograd_plan.WIDEST_WINDOW} cells across"
        )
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
def _schedule(method: Method, problem: FilterProblem, images: int) -> Schedule:
    planned = conv_launch.usual_batch(images)
    return cheapest(method(problem, planned), planned).plan.schedule(images)


@functools.lru_cache(maxsize=conv_launch.LOADED_KERNELS)
def _dense(problem: FilterProblem, images: int) -> Schedule:
    methods = [_DIRECT] if _unfit_for_winograd(problem.geometry) else [_DIRECT, _WINOGRAD]
    return min((_schedule(method, problem, images) for method in methods), key=_cost)


def _skipping(
    problem: FilterProblem, images: Array, gradient: Array, densest: float
) -> Iterator[Schedule]:
    """A schedule for each operand that has enough zeros, with its cost for that many."""
    for method, operand in zip(_SPARSE, (images, gradient), strict=True):
        if (density := samples.density(operand)) <= densest:
            yield _at_density(method, problem, len(images), density)


@functools.lru_cache(maxsize=4 * conv_launch.LOADED_KERNELS)
def _at_density(method: Method, problem: FilterProblem, images: int, density: float) -> Schedule:
    plan = _schedule(method, problem, images).plan
    assert isinstance(plan, SparseFilterPlan)
    return replace(plan, density=density).schedule(images)
