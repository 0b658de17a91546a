"""The convolutions that are measured, and how a script runs one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.registry import Array

VALUE_TYPES: dict[str, type[np.float32 | np.float64]] = {"f32": np.float32, "f64": np.float64}


class Workload(NamedTuple):
    images: int
    channels: int
    size: int
    filters: int
    window: int
    stride: int
    padding: int
    groups: int = 1

    @property
    def geometry(self) -> ConvGeometry:
        height, width = (
            Axis(name, self.size, self.window, self.stride, self.padding)
            for name in ("height", "width")
        )
        return ConvGeometry(self.channels, self.filters, height, width, self.groups)

    @property
    def flops(self) -> int:
        return 2 * self.images * self.geometry.output_cells * self.geometry.filter_cells

    def operands(self, value_type: str) -> tuple[Array, Array, Array]:
        """Zero-mean random images, filters and bias."""
        normal, dtype = np.random.default_rng(0).standard_normal, VALUE_TYPES[value_type]
        return (
            normal((self.images, self.geometry.input_cells), dtype),
            normal((self.filters, self.geometry.filter_cells), dtype),
            normal((self.filters, 1), dtype),
        )

    def script(
        self, images: Array, filters: Array, bias: Array
    ) -> tuple[Callable[[], object], Callable[[], Array]]:
        """A function that runs the `conv2d` statement, and one that fetches its result."""
        import daphne_py

        interpreter = daphne_py.Interpreter()
        interpreter["X"], interpreter["W"], interpreter["b"] = images, filters, bias
        pairs = ", ".join(f"{n}, {n}" for n in (self.size, self.window, self.stride, self.padding))
        sizes = f"{self.images}, {self.channels}, {pairs}"
        source = f"Y, P, Q = conv2d(X, W, {sizes}, b, groups={self.groups});"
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
