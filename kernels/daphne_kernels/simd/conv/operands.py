"""Which operands the generated convolutions take. The code checks nothing, so these do."""

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import FLOATS, Array, Cannot
from daphne_kernels.simd import units
from daphne_kernels.system import buffers

FEWEST_PRODUCTS = 1 << 23  # with fewer there is little to save
NOT_FINITE = Cannot("an operand holds NaN or infinity", hard_data=True)
TOO_INACCURATE = Cannot("its rounding errors could be too large", hard_data=True)
WHOLE_NUMBERS = Cannot("whole numbers must give exact results", hard_data=True)
LEAST_GAIN = 1.1  # a smaller one is within the error of the cost models
_EXACT_BATCHES, _USUAL_BATCH = 4, 16
_LARGEST_SIZE = 1 << 48  # far enough from 2**63 that no index overflows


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
    """Contiguous filters and bias, and room for the result."""
    cells, result_cells, planes = geometry.input_cells, geometry.output_cells, geometry.filters
    if backward:
        cells, result_cells, planes = result_cells, cells, geometry.channels
    if bias is None:
        bias = np.zeros(planes, images.dtype)
    _check("input", images, (*images.shape[:1], cells), images)
    _check("filter", filters, (geometry.filters, geometry.filter_cells), images)
    _check("bias", bias.ravel(), (planes,), images)
    result = buffers.empty((len(images), result_cells), images.dtype)
    return np.ascontiguousarray(filters), np.ascontiguousarray(bias), result


def check_pair(images: Array, gradient: Array, geometry: ConvGeometry) -> None:
    """The same checks, for the operands of a filter gradient."""
    _check("input", images, (*images.shape[:1], geometry.input_cells), images)
    _check("gradient", gradient, (*images.shape[:1], geometry.output_cells), images)


def _check(what: str, operand: Array, shape: tuple[int, ...], images: Array) -> None:
    if operand.shape != shape:
        message = f"the {what} has the shape {operand.shape}, not {shape}"
        raise KernelError("shape-mismatch", message)
    if operand.dtype != images.dtype:
        message = f"the {what} is {operand.dtype}, but the input is {images.dtype}"
        raise KernelError("bad-argument", message)
