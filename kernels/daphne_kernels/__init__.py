"""Numerical kernels: arrays in, arrays out, with no knowledge of the language."""

# Importing a kernel's module registers it ahead of the earlier ones, so the slowest comes first.
from daphne_kernels import filter_gradient as filter_gradient
from daphne_kernels import im2col
from daphne_kernels import layer_kernels as layer_kernels
from daphne_kernels import threaded_functions as threaded_functions
from daphne_kernels.simd import direct
from daphne_kernels.simd import sparse_conv as sparse_conv
from daphne_kernels.simd import winograd as winograd

# isort: split
from daphne_kernels.simd import depthwise as depthwise

__all__ = ["direct", "im2col"]
