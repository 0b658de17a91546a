"""Numerical kernels: arrays in, arrays out, with no knowledge of the language."""

# Importing a kernel's module registers it ahead of the earlier ones, so the slowest comes first.
# isort: off
from daphne_kernels import filter_gradient, layer_kernels  # noqa: F401
from daphne_kernels.threaded import functions, im2col  # noqa: F401
import daphne_kernels.simd.conv.direct.kernel
import daphne_kernels.simd.conv.skip_zeros.kernel
import daphne_kernels.simd.conv.depthwise.kernel  # noqa: F401
