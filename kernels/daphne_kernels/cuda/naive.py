"""Convolution and its gradients with one thread for each cell of the result."""

from daphne_kernels.cuda.launch import DeviceArray, Launcher, convolution_struct
from daphne_kernels.geometry import ConvGeometry


def forward(
    gpu: Launcher,
    images: DeviceArray,
    filters: DeviceArray,
    bias: DeviceArray | None,
    geometry: ConvGeometry,
) -> DeviceArray:
    shape, operands = (images.shape[0], geometry.output_cells), gpu.dense(images, filters, bias)
    return gpu.filled("naive_forward", images.dtype, shape, *operands, convolution_struct(geometry))


def backward_data(
    gpu: Launcher,
    gradient: DeviceArray,
    filters: DeviceArray,
    bias: DeviceArray | None,
    geometry: ConvGeometry,
) -> DeviceArray:
    shape = gradient.shape[0], geometry.input_cells
    arguments = *gpu.dense(gradient, filters, bias), convolution_struct(geometry), 0
    return gpu.filled("naive_backward_data", gradient.dtype, shape, *arguments)


def backward_filter(
    gpu: Launcher, images: DeviceArray, gradient: DeviceArray, geometry: ConvGeometry
) -> DeviceArray:
    shape = geometry.filters, geometry.filter_cells
    arguments = *gpu.dense(images, gradient), images.shape[0], convolution_struct(geometry)
    return gpu.filled("naive_backward_filter", images.dtype, shape, *arguments)
