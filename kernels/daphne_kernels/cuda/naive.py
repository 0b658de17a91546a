"""Convolution and its gradients with one thread for each cell of the result."""

from typing import Any

from daphne_kernels.cuda.launch import DeviceArray, Launcher, convolution_struct
from daphne_kernels.geometry import ConvGeometry


class Naive:
    """The three operations of one geometry, on contiguous operands. A bias may be None."""

    def __init__(self, gpu: Launcher, geometry: ConvGeometry) -> None:
        self.gpu, self.geometry, self.sizes = gpu, geometry, convolution_struct(geometry)

    def forward(self, images: DeviceArray, filters: DeviceArray, bias: Any) -> DeviceArray:
        shape = len(images), self.geometry.output_cells
        arguments = images, filters, bias, self.sizes
        return self.gpu.filled("naive_forward", images.dtype, shape, *arguments)

    def backward_data(self, gradient: DeviceArray, filters: DeviceArray, bias: Any) -> DeviceArray:
        shape = len(gradient), self.geometry.input_cells
        arguments = gradient, filters, bias, self.sizes, 0
        return self.gpu.filled("naive_backward_data", gradient.dtype, shape, *arguments)

    def backward_filter(self, images: DeviceArray, gradient: DeviceArray) -> DeviceArray:
        shape = self.geometry.filters, self.geometry.filter_cells
        arguments = images, gradient, len(images), self.sizes
        return self.gpu.filled("naive_backward_filter", images.dtype, shape, *arguments)
