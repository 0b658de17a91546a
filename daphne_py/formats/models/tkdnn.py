"""The weight file of one tkDNN layer: f32 values with no header.

In order: the filter; the extra bias, if the layer has one; an offset for each channel; and with
batch norm its scales, means and variances.
"""

from pathlib import Path

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.system import memory
from daphne_py.diagnostics import counted
from daphne_py.formats.problems import malformed

EPSILON = 1e-5


def read(
    path: Path, rows: int, cols: int, channels: int, extra_bias: bool, batch_norm: bool
) -> list[Array]:
    """The filter, and as columns the bias, gamma, beta, mean and variance."""
    vectors = 1 + extra_bias + 3 * batch_norm
    expected, found = 4 * (rows * cols + vectors * channels), path.stat().st_size
    if found != expected:
        raise malformed(
            f"it has {counted(found, 'byte')}, but a {rows}x{cols} filter and "
            f"{counted(vectors, 'vector')} of {channels} in f32 make {expected}",
            hint="check the sizes, `extraBias` and `batchNorm`",
        )
    memory.require(expected, "the layer")
    values = np.fromfile(path, np.float32)
    if values.nbytes != expected:
        raise malformed("it changed while it was being read")
    filters = values[: rows * cols].reshape(rows, cols)
    stored = list(values[rows * cols :].reshape(vectors, channels, 1))

    def constant(value: float) -> Array:
        return np.full((channels, 1), value, np.float32)

    if not batch_norm:
        # The first vector is the bias. After an extra bias, tkDNN never applies the offsets.
        return [filters, stored[0], constant(1), constant(0), constant(0), constant(1 - EPSILON)]
    beta, gamma, mean, variance = stored[-4:]
    return [filters, stored[0] if extra_bias else constant(0), gamma, beta, mean, variance]
