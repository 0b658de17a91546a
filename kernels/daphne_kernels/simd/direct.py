"""The direct convolution: checks the operands, then runs code generated for their geometry."""

import functools
from typing import NamedTuple

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.reference.convolution import conv2d
from daphne_kernels.registry import Array
from daphne_kernels.simd import conv_plan, jit, tasks, units
from daphne_kernels.simd.conv_plan import Arguments, Plan, ceil_div

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_LARGEST_SIZE = 1 << 48  # far enough from 2**63 that no index overflows
_LOADED_KERNELS = 128
_KEPT_OFFSETS = 1 << 15


class Prepared(NamedTuple):
    """A plan's code, with the figures that every call needs worked out."""

    plan: Plan
    function: jit.Compiled
    offsets: Array | None  # None if too large to keep
    tasks: int  # for the images that are abreast, as is the work
    work: float
    scratch_bytes: int

    def run(self, images: Array, filters: Array, bias: Array, result: Array) -> None:
        """The operands must fit the plan, and all but the images be contiguous."""
        arguments: Arguments[Array | int] = Arguments(
            images=images,
            image_count=len(images),
            image_step=images.strides[0],
            cell_step=images.strides[1],
            filters=filters,
            bias=bias,
            offsets=self.plan.offsets() if self.offsets is None else self.offsets,
            result=result,
        )
        rounds = ceil_div(len(images), self.plan.abreast)
        tasks.run(
            self.function,
            arguments,
            tasks=rounds * self.tasks,
            work=rounds * self.work,
            scratch_bytes=self.scratch_bytes,
            grain=self.plan.blocks,  # threads that share a patch each have to pack it
        )


def declines(
    images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> str | None:
    if units.host() is None:
        return "there is no code generator for this processor"
    if images.dtype not in _FLOATS:
        return f"it takes f32 or f64, not {images.dtype}"
    for axis in (geometry.height, geometry.width):
        if (size := max(axis.padded, axis.stride, axis.dilation)) > _LARGEST_SIZE:
            return f"a padded {axis.name}, stride or dilation of {size} is too large"
    return None


@conv2d.kernel("direct", declines)
def convolve(images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry) -> Array:
    _validate(images, filters, bias, geometry)
    result = np.empty((len(images), geometry.output_cells), images.dtype)
    if len(images):
        adjacent = images.strides[1] == images.itemsize
        batch = len(images) if conv_plan.batch_matters(geometry) else 1
        kernel = _load(geometry, units.host(), images.itemsize, adjacent, batch)
        bias = np.zeros(len(filters), images.dtype) if bias is None else np.ascontiguousarray(bias)
        kernel.run(images, np.ascontiguousarray(filters), bias, result)
    return result


def _validate(images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry) -> None:
    """Generated code checks nothing, so whatever it takes for granted is checked here."""
    if reason := declines(images, filters, bias, geometry):
        raise KernelError("kernel-hint", f"conv2d::direct cannot be used: {reason}")
    for what, given, needed in (
        ("input", images.shape, (*images.shape[:1], geometry.input_cells)),
        ("filter", filters.shape, (geometry.filters, geometry.filter_cells)),
        ("bias", (geometry.filters if bias is None else bias.size,), (geometry.filters,)),
    ):
        if given != needed:
            raise KernelError("shape-mismatch", f"the {what} has the shape {given}, not {needed}")
    for what, operand in (("filter", filters), ("bias", bias)):
        if operand is not None and operand.dtype != images.dtype:
            raise KernelError(
                "bad-argument", f"the {what} is {operand.dtype}, but the input is {images.dtype}"
            )


@functools.lru_cache(maxsize=_LOADED_KERNELS)
def _load(
    geometry: ConvGeometry, unit: units.VectorUnit, itemsize: int, adjacent: bool, images: int
) -> Prepared:
    return prepare(conv_plan.choose(geometry, unit, itemsize, adjacent, images))


def prepare(plan: Plan) -> Prepared:
    def generate() -> str:
        from daphne_kernels.simd import conv_generator

        return conv_generator.generate(plan)

    arity = len(tasks.Control._fields) + len(Arguments._fields)
    geometry = plan.geometry
    return Prepared(
        plan=plan,
        function=jit.load(f"conv2d {plan}", generate, arity, plan.unit),
        offsets=plan.offsets() if geometry.filter_cells <= _KEPT_OFFSETS else None,
        tasks=geometry.groups * plan.patches * plan.blocks,
        work=geometry.groups * plan.cost(),
        scratch_bytes=plan.scratch_bytes,
    )
