"""Fully connected layers. A bias is one-dimensional."""

from collections.abc import Callable

from daphne_kernels.gradient import Pullbacks, Term, apply, rule_of
from daphne_kernels.reference.features.lines import Lines, summed_across
from daphne_kernels.reference.linear_algebra import matmul
from daphne_kernels.registry import Array, Traits, operation_with

_PER_ROW = Traits(rowwise=1, vectors=slice(2, 3), weights=slice(1, 3))


@operation_with(_PER_ROW)
def affine(inputs: Array, weights: Array, bias: Array) -> Array:
    result: Array = matmul(inputs, weights)
    result += bias
    return result


@operation_with(_PER_ROW)
def linear(
    inputs: Array,
    weights: Array,
    bias: Array | None,
    tokens: int,
    product: Callable[[Array, Array], Array] = matmul,
) -> Array:
    """A row holds the features of that many tokens. The weights are outputs x inputs."""
    outputs, features = weights.shape
    result = product(inputs.reshape(len(inputs) * tokens, features), weights.T)
    if bias is not None:
        result += bias
    return result.reshape(len(inputs), tokens * outputs)


@rule_of(affine)
def _(result: Term, inputs: Term, weights: Term, bias: Term) -> Pullbacks:
    shape = bias.shape
    return lambda d: d @ weights.T, lambda d: inputs.T @ d, lambda d: d.sum(0).reshaped(shape)


@rule_of(linear)
def _(result: Term, inputs: Term, weights: Term, bias: Term | None, tokens: int) -> Pullbacks:
    shape, (outputs, features) = inputs.shape, weights.shape
    count, bias_shape = shape[0] * tokens, bias.shape if bias else (1, outputs)
    return (
        lambda d: apply(linear, d, weights.T, None, tokens, shape=shape),
        lambda d: d.reshaped((count, outputs)).T @ inputs.reshaped((count, features)),
        lambda d: summed_across(d, Lines(tokens, outputs)).reshaped(bias_shape),
    )
