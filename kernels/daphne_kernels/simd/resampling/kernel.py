"""Resampling along one axis through generated code, which gives the reference's very bits."""

from daphne_kernels.reference.resampling import Table
from daphne_kernels.registry import Answer, Array, Cannot, Slower
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd import units
from daphne_kernels.simd.operands import TASK_CELLS, by_size, contiguous
from daphne_kernels.simd.resampling.plan import Arguments, ResamplingPlan
from daphne_kernels.simd.runtime import generated, tasks
from daphne_kernels.system import buffers, machine

_REPAYING_TERMS = 1 << 24  # NumPy takes about as long over these as the kernel takes to compile


def resample(images: Array, table: Table, inner: int) -> Answer:
    if not (images.size and table.out and table.taps) or images.shape[1] % (table.size * inner):
        return Cannot("it takes whole lines with cells")
    cells = images.size // table.size * max(table.size, table.out)
    if (answer := by_size(_run, [images], cells)) is not _run:
        return answer
    if table.out > 8 * TASK_CELLS or table.size > 8 * TASK_CELLS:
        return Slower("the lines are too long to stay in cache", _run)
    return Slower("it has to be compiled", _run, cells * len(table.taps) / _REPAYING_TERMS)


def _run(images: Array, table: Table, inner: int) -> Array:
    images, dtype, unit = contiguous(images, images.shape, images), images.dtype, units.required()
    result = buffers.empty((len(images), images.shape[1] // table.size * table.out), dtype)
    starts, sources, weights, zeros = table.by_target
    lines, lanes = images.size // (table.size * inner), unit.vector_bytes // images.itemsize
    terms = starts, sources, weights.astype(dtype), zeros.astype(dtype)
    tasks.run(
        generated.for_plan(ResamplingPlan(inner == 1, unit, images.itemsize)).function(),
        Arguments._make((images, result, lines, table.size, table.out, inner, *terms)),
        ceil_div(lines, lanes) if inner == 1 else lines,
        (images.nbytes + result.nbytes) / machine.BYTES_PER_FMA,
        (table.size + table.out + 2 * lanes) * unit.vector_bytes if inner == 1 else 0,
    )
    return result
