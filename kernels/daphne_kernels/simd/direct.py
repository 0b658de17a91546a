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
_TASKS_PER_THREAD = 8
_LOADED_KERNELS = 128
_KEPT_OFFSETS = 1 << 15


class _Loaded(NamedTuple):
    """A plan's code, with the figures that every call needs worked out."""

    plan: Plan
    function: jit.Compiled
    offsets: Array | None  # None if too large to keep
    patches: int  # in one image, as is the work
    work: float
    scratch_bytes: int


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
    if len(images) == 0:
        return result
    adjacent = images.strides[1] == images.itemsize
    kernel = _load(geometry, units.host(), images.itemsize, adjacent)
    patches, work = len(images) * kernel.patches, len(images) * kernel.work
    # Threads that share a patch each pack it, so one is shared only if patches are few or long.
    team, blocks = tasks.threads_for(work), kernel.plan.blocks
    wanted = max(_TASKS_PER_THREAD * team if team > 1 else 1, int(work // tasks.WORK_PER_CALL))
    blocks_per_task = ceil_div(blocks, ceil_div(wanted, patches))
    arguments: Arguments[Array | int] = Arguments(
        images=images,
        image_step=images.strides[0],
        cell_step=images.strides[1],
        filters=np.ascontiguousarray(filters),
        bias=np.zeros(len(filters), images.dtype) if bias is None else np.ascontiguousarray(bias),
        offsets=kernel.plan.offsets() if kernel.offsets is None else kernel.offsets,
        result=result,
        blocks_per_task=blocks_per_task,
    )
    count = patches * ceil_div(blocks, blocks_per_task)
    tasks.run(
        kernel.function, arguments, tasks=count, work=work, scratch_bytes=kernel.scratch_bytes
    )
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
def _load(geometry: ConvGeometry, unit: units.VectorUnit, itemsize: int, adjacent: bool) -> _Loaded:
    plan = conv_plan.choose(geometry, unit, itemsize, adjacent)

    def generate() -> str:
        from daphne_kernels.simd import conv_generator

        return conv_generator.generate(plan)

    arity = len(tasks.Control._fields) + len(Arguments._fields)
    return _Loaded(
        plan=plan,
        function=jit.load(f"conv2d {plan}", generate, arity, unit),
        offsets=plan.offsets() if geometry.filter_cells <= _KEPT_OFFSETS else None,
        patches=geometry.groups * plan.patches,
        work=geometry.groups * plan.cost(),
        scratch_bytes=plan.scratch_bytes,
    )
