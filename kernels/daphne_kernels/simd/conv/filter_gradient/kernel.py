"""The generated filter gradients: what each takes, and which is best for given operands."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Answer, Array, Assisted, Cannot, Slower
from daphne_kernels.simd import samples, units
from daphne_kernels.simd.conv import operands
from daphne_kernels.simd.conv.filter_gradient import direct_plan, sparse_plan, winograd_plan
from daphne_kernels.simd.conv.filter_gradient.direct_plan import DirectFilterPlan
from daphne_kernels.simd.conv.filter_gradient.plan import (
    GRADIENT,
    INPUT,
    FilterPlan,
    FilterProblem,
    Slicing,
    cheapest,
)
from daphne_kernels.simd.conv.filter_gradient.slices import run
from daphne_kernels.simd.conv.filter_gradient.sparse_plan import SparseFilterPlan
from daphne_kernels.simd.conv.filter_gradient.winograd_guard import correct
from daphne_kernels.simd.conv.problem import flattened
from daphne_kernels.simd.runtime import generated
from daphne_kernels.simd.runtime.generated import GeneratedKernel

_DENSEST_SKIPPED = 0.65  # with fewer zeros, listing the other cells never pays

_CANDIDATES: dict[str, Callable[[FilterProblem, int], Iterator[FilterPlan]]] = {
    "direct": direct_plan.candidates,
    "winograd": winograd_plan.candidates,
    "sparse input": functools.partial(sparse_plan.candidates, listed=INPUT),
    "sparse gradient": functools.partial(sparse_plan.candidates, listed=GRADIENT),
}


class _Choice(NamedTuple):
    kernel: GeneratedKernel[FilterPlan]
    slicing: Slicing


def direct(images: Array, gradient: Array, geometry: ConvGeometry) -> Answer:
    return operands.unsupported(images, geometry) or _every_product


def winograd(images: Array, gradient: Array, geometry: ConvGeometry) -> Answer:
    if refusal := _unfit_for_winograd(geometry) or operands.unsupported(images, geometry):
        return refusal
    if operands.products(images, geometry) < operands.FEWEST_PRODUCTS:
        return Slower("there are too few products to save", _transforming)
    best = _dense(problem_of(images, gradient, geometry), len(images))
    is_slower = isinstance(best.kernel.plan, DirectFilterPlan)
    return Slower("`direct` is faster", _transforming) if is_slower else _transforming


def sparse(images: Array, gradient: Array, geometry: ConvGeometry) -> Answer:
    if refusal := operands.unsupported(images, geometry):
        return refusal
    if operands.products(images, geometry) < operands.FEWEST_PRODUCTS:
        return Slower("there are too few products to save", _skipping_zeros)
    problem = problem_of(images, gradient, geometry)
    best = min(_skipping(problem, images, gradient, _DENSEST_SKIPPED), key=_cost, default=None)
    if best and _cost(best) * operands.LEAST_GAIN < _cost(_dense(problem, len(images))):
        return functools.partial(_skipping_zeros, chosen=best)
    return Slower("there are too few zeros", functools.partial(_skipping_zeros, chosen=best))


def _every_product(images: Array, gradient: Array, geometry: ConvGeometry) -> Array:
    problem = problem_of(images, gradient, geometry)
    if not len(images):
        return np.zeros((geometry.filters, geometry.filter_cells), images.dtype)
    return run(*_choice("direct", problem, len(images)), images, gradient)[0]


def _transforming(
    images: Array, gradient: Array, geometry: ConvGeometry
) -> Array | Assisted | Cannot:
    problem = problem_of(images, gradient, geometry)
    if not len(images) or samples.may_be_whole(gradient, images):
        return operands.WHOLE_NUMBERS
    result, failures = run(*_choice("winograd", problem, len(images)), images, gradient)
    if failures[0]:
        return operands.TOO_INACCURATE
    corrections: int | None = 0
    if failures.any():
        suspects = [np.flatnonzero(each) for each in np.split(failures[1:], [geometry.channels])]
        corrections = correct((images, gradient), geometry, result, suspects, _every_product)
        if corrections is None:
            return operands.TOO_INACCURATE
    negative = samples.may_be_non_negative(gradient, images) and result.min() < 0
    if negative and samples.are_non_negative(gradient, images):
        np.maximum(result, 0, out=result)  # which only takes away from their errors
    return Assisted(result, "direct") if corrections else result


def _skipping_zeros(
    images: Array, gradient: Array, geometry: ConvGeometry, chosen: _Choice | None = None
) -> Array | Cannot:
    problem = problem_of(images, gradient, geometry)
    if not len(images):
        return _every_product(images, gradient, geometry)
    chosen = chosen or min(_skipping(problem, images, gradient, densest=1), key=_cost)
    # The code itself notices NaN and infinity, which spares a pass over the operands.
    result, failures = run(*chosen, images, gradient)
    return operands.NOT_FINITE if failures[0] else result


def problem_of(images: Array, gradient: Array, geometry: ConvGeometry) -> FilterProblem:
    operands.check_pair(images, gradient, geometry)
    contiguous = images.strides[1] == gradient.strides[1] == images.itemsize
    return FilterProblem(flattened(geometry), units.required(), images.itemsize, contiguous)


def _cost(choice: _Choice) -> float:
    return choice.slicing.cost


def _unfit_for_winograd(geometry: ConvGeometry) -> Cannot | None:
    axes = geometry.height, geometry.width
    if any(axis.stride > 1 or axis.dilation > 1 for axis in axes):
        return Cannot("it takes a stride and a dilation of 1")
    if not 1 < max(axis.window for axis in axes) <= winograd_plan.WIDEST_WINDOW:
        return Cannot(f"it takes filters from 2 to {winograd_plan.WIDEST_WINDOW} cells across")
    return None


def _choose(method: str, problem: FilterProblem, images: int) -> FilterPlan:
    return cheapest(_CANDIDATES[method](problem, images), images)


@functools.lru_cache(maxsize=generated.LOADED_KERNELS)
def _choice(method: str, problem: FilterProblem, images: int, density: float = 1) -> _Choice:
    kernel = generated.planned(_choose, method, problem, operands.usual_batch(images))
    assert kernel is not None
    plan = kernel.plan
    if isinstance(plan, SparseFilterPlan):
        plan = replace(plan, density=density)
    return _Choice(kernel, plan.slicing(images))


def _dense(problem: FilterProblem, images: int) -> _Choice:
    methods = ["direct"] if _unfit_for_winograd(problem.geometry) else ["direct", "winograd"]
    return min((_choice(method, problem, images) for method in methods), key=_cost)


def _skipping(
    problem: FilterProblem, images: Array, gradient: Array, densest: float
) -> Iterator[_Choice]:
    """One for each operand that has enough zeros, with its cost for that many."""
    for method, operand in (("sparse input", images), ("sparse gradient", gradient)):
        if (density := samples.density(operand)) <= densest:
            yield _choice(method, problem, len(images), density)
