"""The layers that need more than their traits say. All others work image by image."""

from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.distributed.engine import Engine
from daphne_kernels.distributed.reductions import added
from daphne_kernels.distributed.rowwise import blockwise, by_rows
from daphne_kernels.distributed.split import Split
from daphne_kernels.distributed.tasks import Remote
from daphne_kernels.reference.features.normalization import normalize_backward
from daphne_kernels.reference.per_channel import batch_norm2d, by_channel, moment_results
from daphne_kernels.registry import Array


def filter_gradient(engine: Engine, kernel: Remote, *operands: Any) -> Any:
    return engine.reduce(blockwise(engine, kernel, operands, [0, 1]), added)


def bias_gradient(engine: Engine, kernel: Remote, *operands: Any) -> Any:
    return engine.reduce(blockwise(engine, kernel, operands, [0]), added)


def attention(engine: Engine, kernel: Remote, *operands: Any) -> Any:
    """A mask with a row for each sample is cut as the samples are."""
    mask = operands[3]
    return by_rows(engine, kernel, operands, range(3 if mask is None or len(mask) == 1 else 4))


class Moments(NamedTuple):
    """Of some cells, in f64. `squares` sums the squares of their distances from their own mean."""

    cells: int
    total: Array
    squares: Array


def pooled(*parts: Moments) -> Moments:
    cells, total = sum(part.cells for part in parts), added(*(part.total for part in parts))
    squares = (
        part.squares + part.cells * np.square(part.total / part.cells - total / cells)
        for part in parts
    )
    return Moments(cells, total, added(*squares))


def _channel_moments(images: Array, channels: int) -> Moments:
    planes, count = by_channel(images, channels), images.size // channels
    total = planes.sum((0, 2), np.float64)
    squares = np.zeros(channels)
    for image in planes:  # one at a time, so that the f64 temporary stays in cache
        distances = image - (total / count)[:, None]
        squares += np.vecdot(distances, distances)
    return Moments(count, total, squares)


def batch_norm_train(engine: Engine, kernel: Remote, images: Split, *others: Any) -> Any:
    gamma, beta, _, _, eps, *_ = others
    partials = blockwise(engine, _channel_moments, [images, gamma.size], [0])
    count, total, squares = engine.reduce(partials, pooled)
    mean, variance = (total / count).astype(images.dtype), squares / count
    operands = images, gamma, beta, mean, variance.astype(images.dtype), eps
    output = by_rows(engine, Remote(batch_norm2d.name), operands, [0])
    return output, *moment_results(mean[:, None], variance[:, None], *others[2:])


def _parameter_gradients(kernel: Remote, *operands: Array) -> Array:
    return np.array(kernel(*operands)[1:], np.float64)


def group_norm_backward(engine: Engine, kernel: Remote, *operands: Any) -> Any:
    partials = blockwise(engine, _parameter_gradients, [kernel, *operands], [1, 2])
    of_input = by_rows(engine, Remote(normalize_backward.name), operands, [0, 1])
    return of_input, *engine.reduce(partials, added)


def _input_gradient(images: Array, gradient: Array, *vectors: Array) -> Array:
    mean, inverse_deviation, gamma, gamma_share, beta_share = (each[:, None] for each in vectors)
    result: Array = by_channel(gradient, mean.size) - beta_share
    result -= (by_channel(images, mean.size) - mean) * inverse_deviation * gamma_share
    result *= gamma * inverse_deviation
    return result.reshape(images.shape)


def batch_norm_backward(engine: Engine, kernel: Remote, *operands: Any) -> Any:
    images, channels = operands[0], operands[-1].size
    partials = blockwise(engine, _parameter_gradients, [kernel, *operands], [1, 2])
    of_parameters = engine.reduce(partials, added)
    shares = (of_parameters[..., 0] / (images.size // channels)).astype(images.dtype)
    operands = *operands, *shares
    of_input = blockwise(engine, _input_gradient, operands, [0, 1], images.shape[1], images.dtype)
    return Split(engine, engine.put_off(of_input)), *of_parameters
