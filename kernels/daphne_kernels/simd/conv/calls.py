"""What every generated convolution does with a call: answer for it, and check its operands."""

import functools
from abc import ABC, abstractmethod
from typing import Any, TypeVar

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Answer, Array, Assisted, Cannot, Slower
from daphne_kernels.simd.operands import checked, refusal
from daphne_kernels.system import buffers

FEWEST_PRODUCTS = 1 << 23  # with fewer there is little to save
NOT_FINITE = Cannot("an operand holds NaN or infinity", hard_data=True)
TOO_INACCURATE = Cannot("its rounding errors could be too large", hard_data=True)
WHOLE_NUMBERS = Cannot("whole numbers must give exact results", hard_data=True)
LEAST_GAIN = 1.1  # a smaller one is within the error of the cost models
_EXACT_BATCHES, _USUAL_BATCH = 4, 16

Algorithm = TypeVar("Algorithm", bound="Convolution")


def usual_batch(images: int) -> int:
    """The batch to plan for. Larger ones all share a plan, and so the same code and scratch."""
    return max(images, 1) if images <= _EXACT_BATCHES else _USUAL_BATCH


def _products(operands: tuple[Any, ...]) -> int:
    geometry: ConvGeometry = operands[-1]
    return len(operands[0]) * geometry.output_cells * geometry.filter_cells


@functools.cache
def _too_small(algorithm: Any, *direction: bool) -> Slower:
    """Made once, and given before anything else is asked, as small calls notice every check."""

    def run(*operands: Any) -> Any:
        call = algorithm(*direction, *operands)
        return call.refusal() or call.run()

    return Slower("there are too few products", run)


class Call(ABC):
    """One set of operands, as one algorithm sees them."""

    fewest_products = 0  # with fewer, a later kernel is faster
    images: Array
    geometry: ConvGeometry

    def refusal(self) -> Cannot | None:
        return refusal(self.images, self.geometry.height, self.geometry.width)

    def slower(self) -> str | None:
        """Why a later kernel is faster, if one is."""
        return None

    @abstractmethod
    def run(self) -> Array | Assisted | Cannot: ...

    def answer(self) -> Answer:
        if refused := self.refusal():
            return refused
        reason, run = self.slower(), lambda *_: self.run()
        return Slower(reason, run) if reason else run


class Convolution(Call):
    """Or, if `backward`, its data gradient, whose `images` are the gradient of the outputs."""

    def __init__(
        self, backward: bool, images: Array, filters: Array, bias: Any, geometry: ConvGeometry
    ) -> None:
        self.backward, self.images, self.geometry = backward, images, geometry
        self.filters, self.bias = filters, bias  # the bias may be None until `prepare`

    @classmethod
    def forward(cls, *operands: Any) -> Answer:
        if _products(operands) < cls.fewest_products:
            return _too_small(cls, False)
        return cls(False, *operands).answer()

    @classmethod
    def backward_data(cls, *operands: Any) -> Answer:
        if _products(operands) < cls.fewest_products:
            return _too_small(cls, True)
        return cls(True, *operands).answer()

    def by(self, algorithm: type[Algorithm]) -> Algorithm:
        return algorithm(self.backward, self.images, self.filters, self.bias, self.geometry)

    def prepare(self) -> Array:
        """Check the operands and make the filters and bias contiguous. Gives the blank result."""
        images, geometry = self.images, self.geometry
        cells, result_cells, planes = geometry.input_cells, geometry.output_cells, geometry.filters
        if self.backward:
            cells, result_cells, planes = result_cells, cells, geometry.channels
        bias = np.zeros(planes, images.dtype) if self.bias is None else self.bias.ravel()
        checked("input", images, (*images.shape[:1], cells), images)
        checked("filter", self.filters, (geometry.filters, geometry.filter_cells), images)
        checked("bias", bias, (planes,), images)
        self.filters, self.bias = np.ascontiguousarray(self.filters), bias
        return buffers.empty((len(images), result_cells), images.dtype)


class FilterGradient(Call):
    def __init__(self, images: Array, gradient: Array, geometry: ConvGeometry) -> None:
        self.images, self.gradient, self.geometry = images, gradient, geometry

    @classmethod
    def backward_filter(cls, *operands: Any) -> Answer:
        if _products(operands) < cls.fewest_products:
            return _too_small(cls)
        return cls(*operands).answer()

    def prepare(self) -> bool:
        """Check the operands. Gives whether the cells of an image lie side by side in both."""
        images, gradient, count = self.images, self.gradient, self.images.shape[:1]
        checked("input", images, (*count, self.geometry.input_cells), images)
        checked("gradient", gradient, (*count, self.geometry.output_cells), images)
        return images.strides[1] == gradient.strides[1] == images.itemsize
