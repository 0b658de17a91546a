"""Runs a convolution or data gradient whose tasks are each one block of filters over one patch."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Array
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd import units
from daphne_kernels.simd.conv.blocking import PatchPlan
from daphne_kernels.simd.conv.calls import Convolution
from daphne_kernels.simd.conv.problem import Problem
from daphne_kernels.simd.runtime import generated
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.simd.runtime.tasks import Number


class Arguments(NamedTuple, Generic[Number]):
    """What a generated function takes after the task control."""

    images: Number
    image_count: Number
    image_step: Number  # bytes from one image to the next
    cell_step: Number  # and from one cell to the next
    filters: Number
    bias: Number
    table: Number  # integers, whose meaning is the algorithm's own
    result: Number


def kernel_for(choose: Callable[..., PatchPlan | None], call: Convolution, *batches: int) -> Any:
    """The `GeneratedKernel` of the plan that `choose` makes, or None."""
    itemsize = call.images.itemsize
    target = units.host(), itemsize, call.images.strides[-1] == itemsize
    return _planned(choose, call.geometry, call.backward, *target, *batches)


@functools.lru_cache(maxsize=generated.LOADED_KERNELS)  # a geometry is quicker to look up
def _planned(choose: Any, geometry: ConvGeometry, backward: bool, *others: Hashable) -> Any:
    return generated.planned(choose, Problem.of(geometry, backward), *others)


def task_count(kernel: GeneratedKernel[Any], images: int) -> int:
    return ceil_div(images, kernel.plan.images_per_patch) * kernel.task.per_image


def convolve(
    kernel: GeneratedKernel[Any],
    images: Array,
    filters: Array,
    bias: Array,
    table: Array,
    result: Array,
    patches: range | None = None,
) -> None:
    """Compute the result, or the `patches` with these numbers.

    The operands must fit the plan, and all but the images be contiguous.
    """
    first, count = 0, task_count(kernel, len(images))
    if patches is not None:
        first, count = patches.start * kernel.task.grain, len(patches) * kernel.task.grain
    arguments = images, len(images), *images.strides, filters, bias, table, result
    kernel.launch(Arguments._make(arguments), count, first=first)
