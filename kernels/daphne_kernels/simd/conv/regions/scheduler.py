"""Lists the copies and the product of each region."""

from itertools import product

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.simd.conv.regions.spans import Span, spans
from daphne_kernels.simd.matmul import blocking
from daphne_kernels.simd.matmul.blocking import Factor, Finish, Shape
from daphne_kernels.simd.matmul.plan import Windows
from daphne_kernels.simd.schedule.builder import Schedule
from daphne_kernels.simd.schedule.kernel import Scheduled
from daphne_kernels.simd.schedule.places import Buffer


@Scheduled
def convolve(
    schedule: Schedule, images: Buffer, filters: Buffer, bias: Buffer, geometry: ConvGeometry
) -> Buffer:
    height, width, count = geometry.height, geometry.width, images.shape[0]
    channels, planes, itemsize = geometry.channels, geometry.filters, images.itemsize
    images = schedule.contiguous(images).reshape(count, channels, height.size * width.size)
    pixels = schedule.contiguous(images.permuted(0, 2, 1))
    by_tap = schedule.contiguous(
        filters.reshape(planes, channels, height.window, width.window).permuted(2, 3, 1, 0)
    )
    result = schedule.empty((count, planes, height.out, width.out), images.dtype)
    for down, across in product(spans(height), spans(width)):
        weights, target = by_tap, result.permuted(0, 2, 3, 1)
        for at, span in enumerate((down, across)):
            weights = weights.part(at, span.taps.start, span.taps.stop)
            target = target.part(at + 1, span.outputs.start, span.outputs.stop)
        step, taps = planes * itemsize, len(down.taps) * len(across.taps)
        right = Factor(schedule.contiguous(weights), "rows", step, segment_step=channels * step)
        sums = schedule.empty(target.shape, images.dtype)
        shape = Shape(sums.size // planes, planes, channels, taps)
        left = _windows(pixels, geometry, down, across)
        blocking.multiply(schedule, left, right, shape, Finish(bias), sums)
        schedule.copy(sums, target)
    return result.reshape(count, geometry.output_cells)


def _windows(pixels: Buffer, geometry: ConvGeometry, down: Span, across: Span) -> Factor:
    height, width, channels = geometry.height, geometry.width, geometry.channels
    pixel_bytes, pairs = channels * pixels.itemsize, ((height, down), (width, across))
    ys, xs = (range(0, len(span.taps) * axis.dilation, axis.dilation) for axis, span in pairs)
    top, left = (
        span.outputs[0] * axis.stride + span.taps[0] * axis.dilation - axis.padding
        for axis, span in pairs
    )
    # A tile learns that a row of outputs ends from a window that reaches the image's edge.
    reach = width.size - left - (len(across.outputs) - 1) * width.stride
    sizes = Windows(
        *(height.size, width.size, len(down.outputs), len(across.outputs)),
        *(height.stride, width.stride, -top, -left, ys[-1] + 1, reach),
        *(1, channels, geometry.input_cells * pixels.itemsize),
    )
    segments = (n for y in ys for x in xs for n in ((y * width.size + x) * pixel_bytes, y, x))
    return Factor(pixels, "windows", width.stride * pixel_bytes, windows=(*sizes, *segments))
