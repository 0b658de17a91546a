"""Bias and batch normalization, which treat all cells of a channel alike.

Images are rows. Per-channel operands are one-dimensional, and per-channel results are columns.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from daphne_kernels.gradient import (
    Composed,
    Jointly,
    Pullback,
    Pullbacks,
    Shape,
    Term,
    apply,
    rule_of,
    unchanged,
)
from daphne_kernels.reference.aggregate import total
from daphne_kernels.registry import Array, Traits, operation, operation_with


def by_channel(images: Array, channels: int) -> Array:
    return images.reshape(len(images), channels, images.shape[1] // channels)


@operation_with(Traits(rowwise=1, vectors=slice(1, 2), weights=slice(1, 2)))
def bias_add(images: Array, bias: Array) -> Array:
    result: Array = by_channel(images, bias.size) + bias[:, None]
    return result.reshape(images.shape)


@operation
def bias_backward(gradient: Array, channels: int, summed: Callable[..., Array] = total) -> Array:
    """The sum of each channel over all images, as a column."""
    by_column = summed(gradient, 0) if len(gradient) != 1 else gradient
    return summed(by_column.reshape(channels, gradient.shape[1] // channels), 1)


@operation_with(Traits(vectors=slice(0, 2)))
def batch_norm_scale(gamma: Array, variance: Array, eps: float) -> Array:
    scale: Array = (gamma / np.sqrt(variance.astype(np.float64) + eps)).astype(gamma.dtype)
    return scale[:, None]


@operation_with(Traits(rowwise=1, vectors=slice(1, 5), weights=slice(1, 5)))
def batch_norm2d(
    images: Array, gamma: Array, beta: Array, mean: Array, variance: Array, eps: float
) -> Array:
    # Folding the mean into the shift would save a pass and lose the digits of x - mean.
    result: Array = by_channel(images, gamma.size) - mean[:, None]
    result *= batch_norm_scale.reference(gamma, variance, eps)
    result += beta[:, None]
    return result.reshape(images.shape)


def _channel_sums(planes: Array) -> Array:
    """One f64 for each channel, as a column."""
    result: Array = planes.sum(axis=(0, 2), dtype=np.float64)[:, None]
    return result


def moments(images: Array, channels: int) -> tuple[Array, Array]:
    """Each channel's mean, and its variance in f64, as columns."""
    planes, count = by_channel(images, channels), images.size // channels
    mean = (_channel_sums(planes) / count).astype(images.dtype)
    return mean, _channel_sums(np.square(planes - mean, dtype=np.float64)) / count


def moment_results(
    mean: Array,
    variance: Array,
    old_mean: Array,
    old_variance: Array,
    eps: float,
    momentum: float,
    correction: float = 1,
) -> tuple[Array, Array, Array, Array]:
    """From a batch's moments: the new running ones, the mean and 1/sqrt(variance + eps).

    The variance counts `correction` times in the running one.
    """
    return (
        (1 - momentum) * old_mean[:, None] + momentum * mean,
        (1 - momentum) * old_variance[:, None] + momentum * correction * variance,
        mean,
        1 / np.sqrt(variance + eps),
    )


@operation_with(Traits(vectors=slice(1, 5)))
def batch_norm2d_train(
    images: Array,
    gamma: Array,
    beta: Array,
    running_mean: Array,
    running_variance: Array,
    eps: float,
    *weights: float,
) -> tuple[Array, Array, Array, Array, Array]:
    """The output, and then the `moment_results`."""
    mean, variance = moments(images, gamma.size)
    return (
        batch_norm2d.reference(images, gamma, beta, mean[:, 0], variance[:, 0], eps),
        *moment_results(mean, variance, running_mean, running_variance, eps, *weights),
    )


@operation_with(Traits(vectors=slice(2, 5)))
def batch_norm2d_backward(
    images: Array,
    gradient: Array,
    mean: Array,
    inverse_deviation: Array,
    gamma: Array,
    gate: Array | None = None,
) -> tuple[Array, Array, Array]:
    """For the input, and as columns for gamma and beta. The moments are the batch's own.

    If `gate` is the result of a ReLU that follows, `gradient` is that of this result.
    """
    gradient = gradient if gate is None else np.where(gate > 0, gradient, 0)
    dtype, count = images.dtype, images.size // gamma.size
    incoming = by_channel(gradient, gamma.size)
    normalized = (by_channel(images, gamma.size) - mean[:, None]) * inverse_deviation[:, None]
    of_gamma, of_beta = _channel_sums(incoming * normalized), _channel_sums(incoming)
    result = incoming - (of_beta / count).astype(dtype)
    result -= normalized * (of_gamma / count).astype(dtype)
    result *= (gamma * inverse_deviation)[:, None]
    return result.reshape(images.shape), of_gamma, of_beta


# Gradient rules. `y` is the result, and `d` its gradient.
def _column(vector: Term) -> Term:
    return vector.reshaped((vector.shape[0] * vector.shape[1], 1))


def _sums(images: Term, shape: Shape) -> Term:
    """Over each channel, as a vector of that shape."""
    channels = shape[0] * shape[1]
    return apply(bias_backward, images, channels, shape=(channels, 1)).reshaped(shape)


def _repeated(vector: Term, images: Term) -> Term:
    """A row with the value of each column's channel."""
    return _spread(_column(vector), images.shape[1])


def _spread(column: Term, cols: int) -> Term:
    return (column * column.filled(1, (1, cols // column.shape[0]))).reshaped((1, cols))


def summed_by_channel(shape: Shape) -> Pullback:
    """The pullback of a bias of that shape."""
    return lambda d: _sums(d, shape)


@rule_of(bias_add)
def _(y: Term, images: Term, bias: Term) -> Pullbacks:
    return unchanged, summed_by_channel(bias.shape)


@rule_of(bias_backward)
def _(y: Term, gradient: Term, channels: int) -> Pullbacks:
    cols = gradient.shape[1]
    return lambda d: _spread(d, cols)


@rule_of(batch_norm2d)
def _(
    y: Term, images: Term, gamma: Term, beta: Term, mean: Term, variance: Term, eps: float
) -> Pullbacks:
    def over_deviation(vector: Term, power: float) -> Term:
        return _column(vector) * (_column(variance) + eps) ** (-power / 2)

    def of_images(d: Term) -> Term:
        zeros = gamma.filled(0, gamma.shape)
        return apply(batch_norm2d, d, gamma, zeros, zeros, variance, eps, shape=d.shape)

    def moment(d: Term) -> Term:
        return _column(_sums(d * (images - _repeated(mean, d)), mean.shape))

    return (
        of_images,
        lambda d: over_deviation(moment(d), 1).reshaped(gamma.shape),
        summed_by_channel(beta.shape),
        lambda d: -(over_deviation(gamma, 1).reshaped(mean.shape) * _sums(d, mean.shape)),
        lambda d: (-0.5 * moment(d) * over_deviation(gamma, 3)).reshaped(variance.shape),
    )


@rule_of(batch_norm2d_train)
def _(results: tuple[Term, ...], images: Term, gamma: Term, *others: Any) -> Pullbacks:
    mean, inverse_deviation = results[3:]
    shapes, (momentum, correction) = [each.shape for each in (gamma, *others[:3])], others[4:]
    count = images.shape[0] * images.shape[1] // mean.shape[0]

    def pullback(incoming: tuple[Term | None, ...]) -> list[Term | None]:
        d, d_running_mean, d_running_variance, d_mean, d_inverse = incoming
        of_images = of_gamma = of_beta = None
        if d and images.is_wanted:
            operands = images, d, mean, inverse_deviation, gamma
            found = d.run(batch_norm2d_backward, operands, [d.shape, mean.shape, mean.shape])
            of_images, of_gamma, of_beta = found
        elif d:
            of_beta = _sums(d, mean.shape)
            if gamma.is_wanted:
                of_gamma = _sums(d * (images - _repeated(mean, d)), mean.shape) * inverse_deviation
        if images.is_wanted:
            if d_mean := _total(d_mean, d_running_mean and momentum * d_running_mean):
                of_images = _total(of_images, _repeated(d_mean / count, images))
            if d_variance := _total(
                d_inverse and -0.5 * d_inverse * inverse_deviation**3,
                d_running_variance and momentum * correction * d_running_variance,
            ):
                slope = _repeated(d_variance * (2 / count), images)
                of_images = _total(of_images, (images - _repeated(mean, images)) * slope)
        kept = (each and (1 - momentum) * each for each in (d_running_mean, d_running_variance))
        vectors = zip((of_gamma, of_beta, *kept), shapes, strict=True)
        return [of_images, *(each and each.reshaped(shape) for each, shape in vectors)]

    return Jointly(pullback)


def _total(first: Term | None, second: Term | None) -> Term | None:
    return first + second if first and second else first or second


def _backward_in_steps(
    images: Term, d: Term, mean: Term, inverse_deviation: Term, gamma: Term
) -> tuple[Term, Term, Term]:
    column = _column(gamma).shape
    count = d.shape[0] * d.shape[1] // column[0]
    normalized = (images - _repeated(mean, d)) * _repeated(inverse_deviation, d)
    of_gamma, of_beta = _sums(d * normalized, column), _sums(d, column)
    centred = d - _repeated(of_beta / count, d) - normalized * _repeated(of_gamma / count, d)
    return centred * _repeated(_column(gamma) * _column(inverse_deviation), d), of_gamma, of_beta


batch_norm2d_backward.gradient = Composed(_backward_in_steps)
