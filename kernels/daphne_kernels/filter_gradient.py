"""Registers the fast kernels of the filter gradient, whose modules are imported on first use."""

import functools
import importlib
from typing import Any

from daphne_kernels.reference.convolution import conv2d_backward_filter


def _deferred(module: str, name: str) -> Any:
    @functools.cache
    def function() -> Any:
        return getattr(importlib.import_module(f"daphne_kernels.{module}"), name)

    return lambda *operands: function()(*operands)


conv2d_backward_filter.kernel("im2col")(_deferred("threaded.filter_im2col", "im2col"))
# The first two are behind `direct`, so only a hint reaches them. The last two stand for them
# wherever the cost model expects a gain.
for _name, _run, _declines in (
    ("sparse", "sparse", "declines_sparse"),
    ("winograd", "winograd", "declines_winograd"),
    ("direct", "direct", "declines"),
    ("winograd_if_faster", "winograd", "declines_slower_winograd"),
    ("sparse_if_faster", "sparse", "declines_slower_sparse"),
):
    conv2d_backward_filter.kernel(_name, _deferred("simd.conv.filter_gradient.kernel", _declines))(
        _deferred("simd.conv.filter_gradient.kernel", _run)
    )
