"""Recovers the layers that exporters take apart.

A rule looks at one new tensor and what it was computed from. It gives an equal tensor, or None.
"""

from daphne_py.onnx.graph.tensor import Tensor
from daphne_py.onnx.patterns import activations, attention, layers

_RULES = (
    activations.gated,
    layers.normalization,
    layers.grouped_normalization,
    layers.scale_or_bias,
    attention.batched_transpose,
    attention.attention,
)


def recovered(x: Tensor) -> Tensor:
    if not x.is_float:
        return x
    return next(filter(None, (rule(x) for rule in _RULES)), x)
