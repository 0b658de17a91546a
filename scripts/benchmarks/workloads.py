"""The convolutions that are measured, and how a script runs one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.registry import Array

VALUE_TYPES: dict[str, type[np.float32 | np.float64]] = {"f32": np.float32, "f64": np.float64}
TOLERANCES = {"f32": 1e-5, "f64": 1e-12}


class Workload(NamedTuple):
    images: int
    channels: int
    size: int
    filters: int
    window: int
    stride: int
    padding: int
    groups: int = 1
    dilation: int = 1

    @property
    def geometry(self) -> ConvGeometry:
        height, width = (
            Axis(name, self.size, self.window, self.stride, self.padding, self.dilation)
            for name in ("height", "width")
        )
        return ConvGeometry(self.channels, self.filters, height, width, self.groups)

    @property
    def flops(self) -> int:
        return 2 * self.images * self.geometry.output_cells * self.geometry.filter_cells

    @property
    def keywords(self) -> str:
        return f"groups={self.groups}, dilationH={self.dilation}, dilationW={self.dilation}"

    def operands(self, value_type: str, backward: bool = False) -> tuple[Array, Array, Array]:
        """Zero-mean random images, or the output's gradient, then filters and bias."""
        normal, dtype = np.random.default_rng(0).standard_normal, VALUE_TYPES[value_type]
        cells = self.geometry.output_cells if backward else self.geometry.input_cells
        return (
            normal((self.images, cells), dtype),
            normal((self.filters, self.geometry.filter_cells), dtype),
            normal((self.filters, 1), dtype),
        )

    def script(
        self, images: Array, filters: Array, bias: Array, backward: bool = False, hint: str = ""
    ) -> tuple[Callable[[], object], Callable[[], Array]]:
        """A function that runs `conv2d` or its data gradient, and one that fetches the result."""
        import daphne_py

        interpreter = daphne_py.Interpreter()
        interpreter["X"], interpreter["W"], interpreter["b"] = images, filters, bias
        batch = f"{self.images}, {self.channels}, {self.size}, {self.size}"
        window, sliding = (
            f"{self.window}, {self.window}",
            f"{self.stride}, {self.stride}, {self.padding}, {self.padding}",
        )
        kernel = f"::{hint}" if hint else ""
        if backward:
            filter_shape = f"{self.filters}, {self.channels // self.groups}, {window}"
            call = f"Y = conv2d_backward_data{kernel}(W, X, {sliding}, {batch}, {filter_shape}"
        else:
            call = f"Y, P, Q = conv2d{kernel}(X, W, {batch}, {window}, {sliding}, b"
        source = f"{call}, {self.keywords});"
        return lambda: interpreter.run(source), lambda: np.asarray(interpreter["Y"])


WORKLOADS = {
    "W1": Workload(5, 10, 32, 64, 5, 1, 1),
    "W2": Workload(12, 32, 128, 32, 7, 1, 1),
    "W3": Workload(32, 512, 28, 512, 3, 1, 1),
    "W4": Workload(16, 64, 56, 64, 3, 1, 1),
    "W5": Workload(16, 3, 224, 64, 7, 2, 3),
    "W6": Workload(16, 256, 56, 64, 1, 1, 0),
    "W7": Workload(16, 128, 56, 128, 3, 1, 1, groups=128),
    "W8": Workload(1, 256, 14, 256, 3, 1, 1),
    "W9": Workload(16, 128, 28, 256, 3, 2, 1),
}
LAYERS = {
    "ResNet 56x56": Workload(1, 64, 56, 64, 3, 1, 1),
    "ResNet 28x28": Workload(1, 128, 28, 128, 3, 1, 1),
    "ResNet 7x7": Workload(1, 512, 7, 512, 3, 1, 1),
    "ResNet 14x14 to 7x7": Workload(1, 256, 14, 512, 3, 2, 1),
    "ResNet shortcut": Workload(1, 256, 14, 512, 1, 2, 0),
    "1x1 on 14x14, batch 16": Workload(16, 1024, 14, 256, 1, 1, 0),
    "1x1 on 7x7, batch 16": Workload(16, 512, 7, 2048, 1, 1, 0),
    "Depthwise, stride 2, on 112x112": Workload(8, 96, 112, 96, 3, 2, 1, groups=96),
    "Depthwise on 7x7": Workload(16, 960, 7, 960, 3, 1, 1, groups=960),
    "Depthwise, stride 2, on 28x28": Workload(16, 192, 28, 192, 3, 2, 1, groups=192),
    "Depthwise 7x7 on 28x28": Workload(8, 192, 28, 192, 7, 1, 3, groups=192),
    "Dilation 2": Workload(4, 256, 28, 256, 3, 1, 2, dilation=2),
    "Dilation 12": Workload(2, 256, 33, 256, 3, 1, 12, dilation=12),
    "Dilation 18": Workload(2, 256, 33, 256, 3, 1, 18, dilation=18),
    "MobileNet first": Workload(8, 3, 224, 32, 3, 2, 1),
    "16x16 patches": Workload(8, 3, 224, 768, 16, 16, 0),
    "LeNet-5 first": Workload(64, 1, 28, 6, 5, 1, 2),
    "LeNet-5 second": Workload(64, 6, 14, 16, 5, 1, 0),
    "Wide LeNet first": Workload(64, 1, 28, 32, 5, 1, 2),
    "Wide LeNet second": Workload(64, 32, 14, 64, 5, 1, 2),
}
TRAINED_LAYERS = {name: layer for name, layer in LAYERS.items() if layer.images > 1}
