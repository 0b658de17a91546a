"""Fully connected layers and convolutions with channels last, as replay runs them."""

import numpy as np

from daphne_kernels.epilogues import Epilogue
from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Cannot
from daphne_kernels.simd import units
from daphne_kernels.simd.matmul import blocking, few_rows_plan
from daphne_kernels.simd.matmul.blocking import Factor, Finish, Shape
from daphne_kernels.simd.matmul.plan import MOST_CHUNKS, MOST_TERMS, Windows
from daphne_kernels.simd.operands import refusal
from daphne_kernels.simd.schedule.builder import Schedule
from daphne_kernels.simd.schedule.kernel import Scheduled
from daphne_kernels.simd.schedule.places import Buffer
from daphne_kernels.simd.schedule.plan import MOST_ARGUMENTS

_SMALL_WEIGHTS_BYTES = 2 << 20
# With fewer rows, memory sets the pace. With more, packing in each run costs only a few percent.
_ROWS_THAT_KEEP_PANELS = range(24, 160)
_FEW_CHANNELS = 16
TOO_LONG = Cannot("its sums are too long")


def unfit(first: Buffer, *others: Buffer | None) -> Cannot | None:
    given = [each for each in (first, *others) if each is not None]
    if any(each.dtype != first.dtype for each in given):
        return Cannot("its operands must all be f32 or all f64")
    if not all(each.size for each in given):
        return Cannot("an operand is empty")
    if len(others) > MOST_ARGUMENTS - 10:
        return Cannot("its epilogue has too many operands")
    return refusal(np.empty(0, first.dtype))


def product(
    schedule: Schedule,
    left: Buffer,
    right: Buffer,
    finish: Finish,
    result: Buffer | None = None,
    only_if: Buffer | None = None,
) -> Buffer:
    """Of two matrices with any strides."""
    shape = Shape(left.shape[0], right.shape[1], right.shape[0])
    result = result or schedule.empty(shape[:2], left.dtype)
    second = blocking.factor(schedule, right)
    is_few = shape.rows <= few_rows_plan.FEW_ROWS and not only_if
    if is_few and shape.run <= few_rows_plan.most_terms(
        schedule.unit, left.itemsize, second.layout
    ):
        blocking.multiply_few_rows(schedule, left, second, shape, finish, result)
        return result
    first = blocking.factor(schedule, left)
    is_small = right.size * right.itemsize <= _SMALL_WEIGHTS_BYTES
    if right.home.is_kept and not only_if and (is_small or shape.rows in _ROWS_THAT_KEEP_PANELS):
        second = blocking.packed(schedule, second, shape)
    blocking.multiply(schedule, first, second, shape, finish, result, only_if)
    return result


@Scheduled
def fused_linear(
    schedule: Schedule,
    inputs: Buffer,
    weights: Buffer,
    bias: Buffer | None,
    epilogue: Epilogue,
    *operands: Buffer,
) -> Buffer | Cannot:
    if refused := unfit(inputs, weights, bias, *operands):
        return refused
    if Shape(1, 1, weights.shape[1]).chunks > MOST_CHUNKS:
        return TOO_LONG
    return product(schedule, inputs, weights.T, Finish(bias, epilogue, operands))


@Scheduled
def linear(
    schedule: Schedule, inputs: Buffer, weights: Buffer, bias: Buffer | None, tokens: int
) -> Buffer | Cannot:
    count, (outputs, features) = inputs.shape[0], weights.shape
    if tokens != 1:
        inputs = schedule.contiguous(inputs).reshape(count * tokens, features)
    found: Buffer | Cannot = fused_linear.scheduler(schedule, inputs, weights, bias, ())
    return found.reshape(count, tokens * outputs) if isinstance(found, Buffer) else found


@Scheduled
def with_vector(schedule: Schedule, left: Buffer, right: Buffer) -> Buffer | Cannot:
    """A row times a matrix, or a matrix times a column."""
    if refused := unfit(left, right):
        return refused
    row, matrix = (left, right) if left.shape[0] == 1 else (right.T, left.T)
    layout = "rows" if matrix.strides[1] == matrix.itemsize else "columns"
    if row.size > few_rows_plan.most_terms(units.required(), row.itemsize, layout):
        return TOO_LONG
    if matrix.itemsize not in matrix.strides:
        return Cannot("the matrix would have to be copied")
    result = product(schedule, row, matrix, Finish(None, (), ()))
    return result.reshape(left.shape[0], right.shape[1])


def convolve(
    schedule: Schedule,
    images: Buffer,
    filters: Buffer,
    bias: Buffer | None,
    geometry: ConvGeometry,
    epilogue: Epilogue,
    *operands: Buffer,
    result: Buffer | None = None,
    only_if: Buffer | None = None,
) -> Buffer | Cannot:
    """`fused_conv2d`. As another kernel's fallback it writes that one's `result`, `only_if`."""
    height, width, groups = geometry.height, geometry.width, geometry.groups
    if refused := unfit(images, filters, bias, *operands) or refusal(
        np.empty(0, images.dtype), height, width
    ):
        return refused
    images, filters = schedule.contiguous(images), schedule.contiguous(filters)
    result = result or schedule.empty((images.shape[0], geometry.output_cells), images.dtype)
    rows, channels = images.shape[0] * height.out * width.out, geometry.channels
    finish = Finish(bias, epilogue, operands)
    if height.is_pointwise and width.is_pointwise and groups == 1:
        return product(schedule, images.reshape(rows, channels), filters.T, finish, result, only_if)
    # A row of the window is one run, unless that would take much copying at the edges.
    is_cheap = channels < _FEW_CHANNELS and channels * width.window <= MOST_TERMS
    is_run = groups == width.dilation == 1 and (is_cheap or not width.padding)
    span, taps = width.window if is_run else 1, height.window * width.window
    segments = [
        ((y * width.size + x) * channels * images.itemsize, y, x)
        for y in range(0, height.reach, height.dilation)
        for x in range(0, width.reach, width.dilation * span)
    ]
    shape = Shape(rows, geometry.filters, span * channels // groups, len(segments), groups)
    lanes = schedule.unit.vector_bytes // images.itemsize
    is_narrow = groups > 1 and shape.run < lanes and lanes % shape.run == 0
    if is_narrow and channels == geometry.filters and channels % lanes == 0:
        shape = shape._replace(groups=1, group_lanes=shape.run)
    left = windows(images, geometry, span, channels, segments)
    right = Factor(filters, "columns", geometry.filter_cells * filters.itemsize)
    right = blocking.packed(schedule, right, shape, taps, only_if)
    blocking.multiply(schedule, left, right, shape, finish, result, only_if)
    return result


fused_conv2d = Scheduled(convolve)


def windows(
    images: Buffer,
    geometry: ConvGeometry,
    span: int,
    pixel_cells: int,
    segments: list[tuple[int, int, int]],
) -> Factor:
    height, width = geometry.height, geometry.width
    sizes = Windows(
        *(height.size, width.size, height.out, width.out, height.stride, width.stride),
        *(height.padding, width.padding, height.reach, width.reach),
        *(span, pixel_cells, geometry.input_cells * images.itemsize),
    )
    table = *sizes, *(number for segment in segments for number in segment)
    return Factor(images, "windows", width.stride * pixel_cells * images.itemsize, windows=table)
