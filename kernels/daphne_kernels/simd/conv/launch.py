"""What the generated convolutions share: checking operands, loading a plan's code, running it."""

import marshal
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import FLOATS, Array, Cannot
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd import units
from daphne_kernels.simd.runtime import jit, tasks
from daphne_kernels.system import buffers

LOADED_KERNELS = 128
FEWEST_PRODUCTS = 1 << 23  # with fewer there is little to save
NOT_FINITE = Cannot("an operand holds NaN or infinity", hard_data=True)
TOO_INACCURATE = Cannot("its rounding errors could be too large", hard_data=True)
WHOLE_NUMBERS = Cannot("whole numbers must give exact results", hard_data=True)
LEAST_GAIN = 1.1  # a smaller one is within the error of the cost models
_EXACT_BATCHES, _USUAL_BATCH = 4, 16
_LARGEST_SIZE = 1 << 48  # far enough from 2**63 that no index overflows

Number = TypeVar("Number")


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


ARITY = len(tasks.Control._fields) + len(Arguments._fields)


class Schedule(NamedTuple):
    """All that a call needs to know of a plan. It is cached, so a warm start plans nothing."""

    plan: str  # names the code
    images_per_patch: int  # images that share their tasks
    tasks: int  # for those images, as is the work
    work: float
    grain: int  # tasks for one patch
    scratch_bytes: int
    table: bytes
    patch: tuple[int, int]  # stops of the window, down and across


class Plan(Protocol):
    def schedule(self) -> Schedule: ...

    def source(self) -> str: ...


class Prepared(NamedTuple):
    schedule: Schedule
    function: jit.Compiled

    def run(
        self,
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
        schedule = self.schedule
        first, stop = 0, ceil_div(len(images), schedule.images_per_patch) * schedule.tasks
        if patches is not None:
            first, stop = patches.start * schedule.grain, patches.stop * schedule.grain
        image_step, cell_step = images.strides
        tasks.run(
            self.function,
            (images, len(images), image_step, cell_step, filters, bias, table, result),
            tasks=stop - first,
            work=(stop - first) / schedule.tasks * schedule.work,
            scratch_bytes=schedule.scratch_bytes,
            grain=schedule.grain,
            first=first,
        )


def prepare(schedule: Schedule, plan: Callable[[], Plan], unit: units.VectorUnit) -> Prepared:
    """`plan` is called only if the code is not in the cache."""
    return Prepared(schedule, jit.load(schedule.plan, lambda: plan().source(), ARITY, unit))


def remembered(key: str, plan: Callable[[], Plan | None]) -> Schedule | None:
    """The schedule of the plan, if there is one, by way of the disk cache."""

    def build() -> bytes:
        chosen = plan()
        return marshal.dumps(() if chosen is None else tuple(chosen.schedule()))

    fields = marshal.loads(jit.cached(key, build))
    return Schedule(*fields) if fields else None


def usual_batch(images: int) -> int:
    """The batch to plan for. Larger ones all share a plan, and so the same code and scratch."""
    return max(images, 1) if images <= _EXACT_BATCHES else _USUAL_BATCH


def unsupported(images: Array, geometry: ConvGeometry) -> Cannot | None:
    """Why no generated convolution takes these operands, if that is so."""
    if not units.runnable():
        return Cannot("there is no code generator for this processor")
    if images.dtype not in FLOATS:
        return Cannot(f"it takes f32 or f64, not {images.dtype}")
    for axis in (geometry.height, geometry.width):
        if (size := max(axis.padded, axis.stride, axis.dilation)) > _LARGEST_SIZE:
            return Cannot(f"a padded {axis.name}, stride or dilation of {size} is too large")
    return None


def products(images: Array, geometry: ConvGeometry) -> int:
    return len(images) * geometry.output_cells * geometry.filter_cells


def checked(
    images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry, backward: bool
) -> tuple[Array, Array, Array]:
    """Contiguous filters and bias, and room for the result.

    Generated code checks nothing, so whatever it takes for granted is checked here.
    """
    cells, result_cells, planes = geometry.input_cells, geometry.output_cells, geometry.filters
    if backward:
        cells, result_cells, planes = result_cells, cells, geometry.channels
    if bias is None:
        bias = np.zeros(planes, images.dtype)
    for what, operand, given, needed in (
        ("input", images, images.shape, (*images.shape[:1], cells)),
        ("filter", filters, filters.shape, (geometry.filters, geometry.filter_cells)),
        ("bias", bias, (bias.size,), (planes,)),
    ):
        if given != needed:
            raise KernelError("shape-mismatch", f"the {what} has the shape {given}, not {needed}")
        if operand.dtype != images.dtype:
            raise KernelError(
                "bad-argument", f"the {what} is {operand.dtype}, but the input is {images.dtype}"
            )
    result = buffers.empty((len(images), result_cells), images.dtype)
    return np.ascontiguousarray(filters), np.ascontiguousarray(bias), result


def check_pair(images: Array, gradient: Array, geometry: ConvGeometry) -> None:
    """The same checks, for the operands of a filter gradient."""
    for what, operand, cells in (
        ("input", images, geometry.input_cells),
        ("gradient", gradient, geometry.output_cells),
    ):
        if operand.shape != (needed := (*images.shape[:1], cells)):
            message = f"the {what} has the shape {operand.shape}, not {needed}"
            raise KernelError("shape-mismatch", message)
    if gradient.dtype != images.dtype:
        message = f"the gradient is {gradient.dtype}, but the input is {images.dtype}"
        raise KernelError("bad-argument", message)
