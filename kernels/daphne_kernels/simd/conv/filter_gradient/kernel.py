"""The generated filter gradients: what each takes, which is best, and adding up their slices."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.registry import Array, Assisted, Cannot
from daphne_kernels.simd import samples, units
from daphne_kernels.simd.conv import calls
from daphne_kernels.simd.conv.filter_gradient import direct_plan, plan, sparse_plan, winograd_plan
from daphne_kernels.simd.conv.filter_gradient.plan import FilterPlan, FilterProblem, Slicing
from daphne_kernels.simd.conv.filter_gradient.winograd_guard import correct
from daphne_kernels.simd.conv.problem import flattened
from daphne_kernels.simd.runtime import generated
from daphne_kernels.system import buffers

_DENSEST_SKIPPED = 0.65  # with fewer zeros, listing the other cells never pays

_CANDIDATES: dict[str, Callable[[FilterProblem, int], Iterator[FilterPlan]]] = {
    "direct": direct_plan.candidates,
    "winograd": winograd_plan.candidates,
    "sparse input": functools.partial(sparse_plan.candidates, listed=plan.INPUT),
    "sparse gradient": functools.partial(sparse_plan.candidates, listed=plan.GRADIENT),
}


class Choice(NamedTuple):
    kernel: generated.GeneratedKernel[FilterPlan]
    slicing: Slicing


class Direct(calls.FilterGradient):
    """Every product. The other methods build on this one."""

    @cached_property
    def problem(self) -> FilterProblem:
        contiguous, itemsize = self.prepare(), self.images.itemsize
        return FilterProblem(flattened(self.geometry), units.required(), itemsize, contiguous)

    def choice(self, method: str, density: float = 1) -> Choice:
        return _choice(method, self.problem, max(len(self.images), 1), density)

    def cost(self, method: str) -> float:
        return self.choice(method).slicing.cost

    def run(self) -> Array | Assisted | Cannot:
        return self.launch(self.choice("direct"))[0]

    def launch(self, choice: Choice) -> tuple[Array, bool, Array]:
        """The result, whether a check failed, and the `energies` of `Arguments`."""
        (kernel, slicing), images, gradient = choice, self.images, self.gradient
        slices, at_once, geometry = slicing.slices, kernel.plan.slices_at_once, self.geometry
        shape, dtype = (geometry.filters, geometry.filter_cells), images.dtype
        failures = np.zeros(1, np.int64)
        energies = np.zeros((slices, geometry.channels + geometry.filters, 2), dtype)
        if not len(images):  # the code needs a patch for each slice
            return np.zeros(shape, dtype), False, energies
        operands = images, *images.strides, gradient, *gradient.strides, len(images)

        def sum_slices(first: int) -> Array:
            count = min(at_once, slices - first)
            sums = buffers.empty((count, *shape) if count > 1 else shape, dtype)
            arguments = *operands, first, slices, *kernel.task.tables, failures, energies, sums
            tasks = count * kernel.plan.blocks
            kernel.launch(plan.Arguments._make(arguments), tasks, tasks * slicing.task_work)
            return sums if count == 1 else np.add.reduce(sums, out=buffers.empty(shape, dtype))

        with np.errstate(all="ignore"):
            result = sum_slices(0)
            if slices > at_once:
                total = result.astype(np.float64)
                for first in range(at_once, slices, at_once):
                    total += sum_slices(first)
                result[...] = total
        return result, bool(failures[0]), energies


class Winograd(Direct):
    fewest_products = calls.FEWEST_PRODUCTS

    def refusal(self) -> Cannot | None:
        axes = self.geometry.height, self.geometry.width
        if any(axis.stride > 1 or axis.dilation > 1 for axis in axes):
            return Cannot("it takes a stride and a dilation of 1")
        if not 1 < max(axis.window for axis in axes) <= winograd_plan.WIDEST_WINDOW:
            return Cannot(f"it takes filters from 2 to {winograd_plan.WIDEST_WINDOW} cells across")
        return super().refusal()

    def slower(self) -> str | None:
        return "`direct` is faster" if self.cost("direct") <= self.cost("winograd") else None

    def run(self) -> Array | Assisted | Cannot:
        images, gradient, geometry = self.images, self.gradient, self.problem.geometry
        if len(images) and samples.may_be_whole(gradient, images):
            return calls.WHOLE_NUMBERS
        result, failed, energies = self.launch(self.choice("winograd"))
        if failed:
            return calls.TOO_INACCURATE
        corrections = correct((images, gradient), geometry, result, energies, _exact)
        if corrections is None:
            return calls.TOO_INACCURATE
        negative = (
            len(images) and samples.may_be_non_negative(gradient, images) and result.min() < 0
        )
        if negative and samples.are_non_negative(gradient, images):
            np.maximum(result, 0, out=result)  # which only takes away from their errors
        return Assisted(result, "direct") if corrections else result


class SkipZeros(Direct):
    fewest_products = calls.FEWEST_PRODUCTS
    chosen: Choice | None = None  # by `slower`, if it was asked

    def slower(self) -> str | None:
        if chosen := self._cheapest(_DENSEST_SKIPPED):
            self.chosen, unfit = (
                chosen,
                Winograd(self.images, self.gradient, self.geometry).refusal(),
            )
            dense = min(self.cost("direct"), math.inf if unfit else self.cost("winograd"))
            if chosen.slicing.cost * calls.LEAST_GAIN < dense:
                return None
        return "there are too few zeros"

    def run(self) -> Array | Cannot:
        # The code itself notices NaN and infinity, which spares a pass over the operands.
        result, failed, _ = self.launch(self.chosen or self._cheapest(1) or self.choice("direct"))
        return calls.NOT_FINITE if failed else result

    def _cheapest(self, densest: float) -> Choice | None:
        """Of the operands that have enough zeros, the one that is best listed."""
        self.prepare()
        operands = {"sparse input": self.images, "sparse gradient": self.gradient}
        choices = (
            self.choice(method, density)
            for method, operand in operands.items()
            if operand.size and (density := samples.density(operand)) <= densest
        )
        return min(choices, key=lambda choice: choice.slicing.cost, default=None)


def _exact(*operands: Any) -> Any:
    return Direct(*operands).run()


def _choose(method: str, problem: FilterProblem, images: int) -> FilterPlan:
    return plan.cheapest(_CANDIDATES[method](problem, images), images)


@functools.lru_cache(maxsize=generated.LOADED_KERNELS)
def _choice(method: str, problem: FilterProblem, images: int, density: float) -> Choice:
    kernel = generated.planned(_choose, method, problem, calls.usual_batch(images))
    costed = replace(kernel.plan, density=density) if "sparse" in method else kernel.plan
    return Choice(kernel, costed.slicing(images))
