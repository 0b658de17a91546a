"""Cell-wise activations. Each scalar operand is an array of the cells' type, without dimensions.

An operation named `..._slope` is the derivative of another, in one pass over the cells.
"""

import math
from typing import Any

import numpy as np

from daphne_kernels.gradient import Composed, Pullbacks, Term, apply, rule_of
from daphne_kernels.reference.elementwise import exp, greater_equal, less_equal, select
from daphne_kernels.registry import Array, Traits, operation_with

_CELLWISE = Traits(cellwise=True)
_TRACEABLE = _CELLWISE._replace(traceable=True)
# The tanh form of GELU is x * sigmoid(x * (_LINEAR + _CUBIC * x^2)).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
_SATURATED = 30  # beyond this, that sigmoid is 0 or 1 even in f64
_PEAK_DENSITY = 1 / math.sqrt(2 * math.pi)


@operation_with(_CELLWISE._replace(fusable=True))
def relu(cells: Array) -> Array:
    result: Array = np.maximum(cells, cells.dtype.type(0))
    return result


@operation_with(_CELLWISE)
def relu_backward(cells: Array, gradient: Array) -> Array:
    return np.where(cells > 0, gradient, gradient.dtype.type(0))


def _special(name: str, cells: Array) -> Any:
    """A function of SciPy's. Generated code has its own, and so spares the import."""
    if not isinstance(cells, np.ndarray | np.generic):
        return cells.step(name)
    import scipy.special

    return getattr(scipy.special, name)(cells)


def _clipped(cells: Array, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(cells, low), high)


def _logistic(cells: Array) -> Any:
    return 1 / (1 + np.exp(-cells))


def _normal_cdf(cells: Array) -> Any:
    """Unlike `1 + erf`, this keeps its digits far below zero."""
    return 0.5 * _special("erfc", cells * -math.sqrt(0.5))


def _softplus(cells: Array) -> Any:
    return np.maximum(cells, 0) + np.log1p(np.exp(-np.abs(cells)))


@operation_with(_TRACEABLE)
def sigmoid(cells: Array) -> Any:
    return _logistic(cells)


@operation_with(_TRACEABLE)
def silu(cells: Array) -> Any:
    return cells / (1 + np.exp(-cells))


@operation_with(_TRACEABLE)
def silu_slope(cells: Array) -> Any:
    gate = _logistic(cells)
    return gate * (1 + cells * (1 - gate))


@operation_with(_TRACEABLE)
def erf(cells: Array) -> Any:
    return _special("erf", cells)


@operation_with(_TRACEABLE)
def gelu(cells: Array) -> Any:
    return cells * _normal_cdf(cells)


@operation_with(_TRACEABLE)
def gelu_slope(cells: Array) -> Any:
    return _normal_cdf(cells) + cells * np.exp(-0.5 * cells * cells) * _PEAK_DENSITY


@operation_with(_TRACEABLE)
def gelu_tanh(cells: Array) -> Any:
    return cells / (1 + np.exp(cells * (-_LINEAR - _CUBIC * cells * cells)))


@operation_with(_TRACEABLE)
def gelu_tanh_slope(cells: Array) -> Any:
    square = np.minimum(cells * cells, _SATURATED**2)
    gate = _logistic(cells * (_LINEAR + _CUBIC * square))
    return gate + cells * (gate * (1 - gate) * (_LINEAR + 3 * _CUBIC * square))


@operation_with(_TRACEABLE)
def hardsigmoid(cells: Array) -> Any:
    return _clipped(cells + 3, 0, 6) / 6


@operation_with(_TRACEABLE)
def hardswish(cells: Array) -> Any:
    return cells * hardsigmoid.reference(cells)


@operation_with(_TRACEABLE)
def leaky_relu(cells: Array, slope: Array) -> Any:
    return np.where(cells > 0, cells, cells * slope)


@operation_with(_TRACEABLE)
def clip(cells: Array, low: Array, high: Array) -> Any:
    return _clipped(cells, low, high)


@operation_with(_CELLWISE)
def elu(cells: Array, alpha: Array) -> Any:
    return np.where(cells > 0, cells, alpha * np.expm1(cells))


@operation_with(_CELLWISE)
def softplus(cells: Array) -> Any:
    return _softplus(cells)


@operation_with(_CELLWISE)
def binary_cross_entropy(scores: Array, targets: Array) -> Any:
    """Of `sigmoid(scores)`. No term cancels another."""
    return ((scores > 0) - targets) * scores + _softplus(-np.abs(scores))


# Gradient rules. `y` is the result, and `d` its gradient.
# The next layer keeps `y` anyway, so that a ReLU costs the tape no memory.
relu.gradient = lambda y, x: lambda d: apply(relu_backward, y, d)
relu_backward.gradient = lambda y, x, dout: (None, lambda d: apply(relu_backward, x, d))
sigmoid.gradient = lambda y, x: lambda d: d * y * (1 - y)
silu.gradient = lambda y, x: lambda d: d * apply(silu_slope, x)
gelu.gradient = lambda y, x: lambda d: d * apply(gelu_slope, x)
gelu_tanh.gradient = lambda y, x: lambda d: d * apply(gelu_tanh_slope, x)
erf.gradient = lambda y, x: lambda d: d * apply(exp, -(x * x)) * (2 / math.sqrt(math.pi))
softplus.gradient = lambda y, x: lambda d: d * apply(sigmoid, x)
hardsigmoid.gradient = lambda y, x: lambda d: apply(select, (x > -3) * (x < 3), d / 6, 0)
hardswish.gradient = lambda y, x: (
    lambda d: apply(select, x < 3, apply(select, x > -3, d * (x / 3 + 0.5), 0), d)
)
leaky_relu.gradient = lambda y, x, slope: (
    lambda d: apply(select, x > 0, d, d * slope),
    lambda d: d * _below_zero(x),
)
elu.gradient = lambda y, x, alpha: (
    lambda d: apply(select, x > 0, d, d * alpha * apply(exp, _below_zero(x))),
    lambda d: d * apply(elu, _below_zero(x), 1),
)
binary_cross_entropy.gradient = lambda y, x, targets: (
    lambda d: d * (apply(sigmoid, x) - targets),
    lambda d: -d * x,
)
gelu_slope.gradient = lambda y, x: (
    lambda d: d * apply(exp, x * x * -0.5) * (2 - x * x) * _PEAK_DENSITY
)


def _below_zero(cells: Term) -> Term:
    return apply(select, cells > 0, 0, cells)


def _gated_slope(cells: Term, inner: Term, inner_slope: Term | float) -> Term:
    """The derivative of `cells * sigmoid(inner)`."""
    gate = apply(sigmoid, inner)
    return gate + cells * gate * (1 - gate) * inner_slope


silu_slope.gradient = Composed(lambda x: _gated_slope(x, x, 1))
gelu_tanh_slope.gradient = Composed(
    lambda x: _gated_slope(x, x * (_LINEAR + _CUBIC * x * x), _LINEAR + 3 * _CUBIC * x * x)
)


@rule_of(clip)
def _(result: Term, cells: Term, low: Term, high: Term) -> Pullbacks:
    """As in PyTorch, a cell that equals a bound keeps its gradient."""

    def of_cells(d: Term) -> Term:
        inside = apply(greater_equal, cells, low) * apply(less_equal, cells, high)
        return apply(select, inside, d, 0)

    return (
        of_cells,
        lambda d: apply(select, (cells < low) * apply(less_equal, low, high), d, 0),
        lambda d: apply(select, (cells > high) + (low > high), d, 0),
    )
