"""Cell-wise activations."""

import numpy as np

from daphne_kernels.gradient import apply
from daphne_kernels.registry import Array, Traits, operation_with


@operation_with(Traits(cellwise=True, fusable=True))
def relu(cells: Array) -> Array:
    result: Array = np.maximum(cells, cells.dtype.type(0))
    return result


@operation_with(Traits(cellwise=True))
def relu_backward(cells: Array, gradient: Array) -> Array:
    return np.where(cells > 0, gradient, gradient.dtype.type(0))


# Gradient rules. `y` is the result, and `d` its gradient.
# The next layer keeps `y` anyway, so that a ReLU costs the tape no memory.
relu.gradient = lambda y, x: lambda d: apply(relu_backward, y, d)
relu_backward.gradient = lambda y, x, dout: (None, lambda d: apply(relu_backward, x, d))
