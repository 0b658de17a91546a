"""Winograd's convolution and data gradient: fewer products, by transforming tiles and filters."""

import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Answer, Array, Assisted, Cannot, Slower
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd import samples, units
from daphne_kernels.simd.conv import launch as conv_launch
from daphne_kernels.simd.conv.direct import kernel as direct
from daphne_kernels.simd.conv.launch import Prepared, Schedule
from daphne_kernels.simd.conv.winograd.report import FAILED_PATCHES, NEGATIVE_RESULTS, WATCHES_SIGN

if TYPE_CHECKING:
    from daphne_kernels.simd.conv.winograd import plan as winograd_plan

_LARGEST_WINDOW = 16
_LARGEST_STRIDE = 4
_LARGEST_DILATION = 32


class _Choice:
    """The plan for one geometry, type and size of batch. It is worked out when it is needed."""

    def __init__(
        self,
        geometry: ConvGeometry,
        backward: bool,
        unit: units.VectorUnit,
        itemsize: int,
        contiguous: bool,
        images: int,
    ) -> None:
        self._layer, self._target = (geometry, backward), (unit, itemsize, contiguous, images)

    @functools.cached_property
    def plan(self) -> "winograd_plan.WinogradPlan | None":
        from daphne_kernels.simd.conv import problem as conv_problem
        from daphne_kernels.simd.conv.winograd import search as winograd_search

        return winograd_search.choose(conv_problem.Problem.of(*self._layer), *self._target)

    def _plan_if_faster(self) -> "winograd_plan.WinogradPlan | None":
        from daphne_kernels.simd.conv.direct import plan as conv_plan

        plan, (unit, itemsize, contiguous, images) = self.plan, self._target
        if plan is None:
            return None
        if plan.problem.height.has_blank_windows or plan.problem.width.has_blank_windows:
            return None  # they must give exact zeros, so `direct` would compute them again
        geometry, cost = self._layer[0], plan.cost(images) * conv_launch.LEAST_GAIN
        if cost * plan.lanes < images * geometry.output_cells * geometry.filter_cells:
            return plan  # no direct plan can beat its own multiply-adds
        batch = direct.planned_batch(geometry, images)
        plain = conv_plan.choose(plan.problem, unit, itemsize, contiguous, batch)
        rounds = geometry.groups * ceil_div(images, plain.images_per_patch)
        return plan if cost < rounds * plain.cost() else None

    @functools.cached_property
    def if_faster(self) -> Schedule | None:
        key = f"faster winograd {self._layer} {self._target}"
        return conv_launch.remembered(key, self._plan_if_faster)

    @functools.cached_property
    def schedule(self) -> Schedule | None:
        return self.if_faster or (self.plan and self.plan.schedule())

    @functools.cached_property
    def kernel(self) -> Prepared:
        def plan() -> "winograd_plan.WinogradPlan":
            assert self.plan is not None
            return self.plan

        assert self.schedule is not None
        return conv_launch.prepare(self.schedule, plan, self._target[0])


_choices = functools.lru_cache(maxsize=conv_launch.LOADED_KERNELS)(_Choice)


def _choice(images: Array, geometry: ConvGeometry, backward: bool) -> _Choice:
    contiguous = images.strides[-1] == images.itemsize
    batch = conv_launch.usual_batch(len(images))
    return _choices(geometry, backward, units.host(), images.itemsize, contiguous, batch)


def _unsupported(images: Array, geometry: ConvGeometry) -> Cannot | None:
    for axis in (geometry.height, geometry.width):
        if axis.dilation > (_LARGEST_DILATION if axis.stride == 1 else 1):
            return Cannot(
                f"it takes dilations up to {_LARGEST_DILATION}, and none along with a stride"
            )
        if axis.window > _LARGEST_WINDOW or axis.stride > _LARGEST_STRIDE:
            return Cannot(
                f"it takes windows up to {_LARGEST_WINDOW} and strides up to {_LARGEST_STRIDE}"
            )
    return conv_launch.unsupported(images, geometry)


def cost(images: Array, geometry: ConvGeometry, backward: bool) -> float:
    """Of the batch, in vector multiply-adds; infinite if the kernel would decline it."""
    plan = None if _unsupported(images, geometry) else _choice(images, geometry, backward).plan
    return math.inf if plan is None else plan.cost(len(images))


def _answer(
    backward: bool, images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Answer:
    if refusal := _unsupported(images, geometry):
        return refusal
    run = functools.partial(_run, backward)
    is_pointwise = geometry.height.window == geometry.width.window == 1
    if is_pointwise or conv_launch.products(images, geometry) < conv_launch.FEWEST_PRODUCTS:
        return Slower("there are too few products to save", run)
    return (
        run if _choice(images, geometry, backward).if_faster else Slower("`direct` is faster", run)
    )


forward, backward_data = functools.partial(_answer, False), functools.partial(_answer, True)


def _run(
    backward: bool, images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Array | Assisted | Cannot:
    """Whatever the transforms would round too much goes to `direct`, which takes every product."""
    choice = _choice(images, geometry, backward)
    if choice.schedule is None:
        return Cannot("there are too many channels, for this dilation, to fit its working space")
    weights, offsets, result = conv_launch.checked(images, filters, bias, geometry, backward)
    if not len(images):
        return result
    if samples.may_be_whole(weights, images):
        return conv_launch.WHOLE_NUMBERS
    kernel = choice.kernel
    schedule = kernel.schedule
    patches = ceil_div(len(images), schedule.images_per_patch) * schedule.tasks // schedule.grain
    report = np.zeros(FAILED_PATCHES + patches, np.int64)
    report[WATCHES_SIGN] = samples.may_be_non_negative(weights, images)
    kernel.run(images, weights, offsets, report, result)
    failed = report[FAILED_PATCHES:]
    if failed.all():
        return conv_launch.TOO_INACCURATE
    if is_assisted := failed.any():
        if backward and not samples.all_finite(weights):
            return conv_launch.NOT_FINITE
        operands = images, weights, offsets
        direct.recompute(operands, result, geometry, backward, schedule, failed > 0)
    if report[NEGATIVE_RESULTS] and samples.are_non_negative(weights, images):
        # The true sums are not negative, so this only takes away from their errors.
        planes = result.reshape(len(images), offsets.size, -1)
        np.maximum(planes, offsets.reshape(-1, 1), out=planes)
    return Assisted(result, "direct") if is_assisted else result
