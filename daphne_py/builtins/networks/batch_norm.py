"""Bias and batch normalization

If `input` has three dims or more, a vector has a value for each channel, which is the second dim,
or one for every column. Otherwise its length is taken as the number of channels.
"""

from daphne_kernels.reference import per_channel
from daphne_kernels.reference.reorganize import reshape
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Numbers
from daphne_py.builtins.linear_algebra import in_floats
from daphne_py.builtins.networks.images import channel_vectors, require_batch
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.matrix import Matrix


@builtin("biasAdd", per_channel.bias_add)
def bias_add(site: Site, input: Numbers, bias: Numbers) -> Matrix:
    """Adds each value of `bias` to every cell of its channel."""
    return in_floats(site, (input, *channel_vectors(input, bias=bias)), input.shape)


@builtin("batch_norm2d", per_channel.batch_norm2d)
def batch_norm2d(
    site: Site,
    input: Numbers,
    gamma: Numbers,
    beta: Numbers,
    ema_mean: Numbers,
    ema_var: Numbers,
    eps: float = 1e-5,
) -> Matrix:
    """`gamma * (input - emaMean) / sqrt(emaVar + eps) + beta`, channel by channel."""
    vectors = channel_vectors(input, gamma=gamma, beta=beta, emaMean=ema_mean, emaVar=ema_var)
    return in_floats(site, (input, *vectors, eps), input.shape)


@builtin("batch_norm2d", per_channel.batch_norm2d_train)
def batch_norm2d_by_batch(
    site: Site, input: Numbers, gamma: Numbers, beta: Numbers, *, eps: float = 1e-5
) -> Matrix:
    """The same with the batch's own mean and variance."""
    vectors = channel_vectors(input, gamma=gamma, beta=beta)
    require_batch(input)
    # They also stand in for the running moments, whose new values are dropped.
    operands = input, *vectors, *vectors, eps, 0.0, 1.0
    output: Matrix = in_floats(site, operands, input.shape, *[(gamma.size, 1)] * 4)[0]
    return output


@builtin("batch_norm2d_train", per_channel.batch_norm2d_train)
def batch_norm2d_train(
    site: Site,
    input: Numbers,
    gamma: Numbers,
    beta: Numbers,
    ema_mean: Numbers,
    ema_var: Numbers,
    eps: float = 1e-5,
    momentum: float = 0.1,
    *,
    unbiased: bool = False,
) -> tuple[Matrix, Matrix, Matrix, Matrix, Matrix]:
    """`batch_norm2d` with the batch's own moments. Results: output, emaMean, emaVar, mean, invVar.

    The new `emaMean` and `emaVar` are (1 - momentum)·old + momentum·batch. Variances divide by
    N·H·W, and `invVar` is 1 / sqrt(variance + eps). With `unbiased`, the variance that goes into
    `emaVar` divides by N·H·W - 1, as in PyTorch.

    All four are C x 1, except that a running moment with other than two dims keeps its dims.
    """
    vectors = channel_vectors(input, gamma=gamma, beta=beta, emaMean=ema_mean, emaVar=ema_var)
    require_batch(input)
    column, count = (gamma.size, 1), input.size // gamma.size
    if unbiased and count == 1:
        message = f"a {input} batch has one value for each channel, so no unbiased variance"
        raise DaphneError("shape-mismatch", message)
    operands = input, *vectors, eps, momentum, count / (count - 1) if unbiased else 1.0
    output, new_mean, new_var, mean, inv_var = in_floats(site, operands, input.shape, *[column] * 4)
    return output, _like(site, new_mean, ema_mean), _like(site, new_var, ema_var), mean, inv_var


def _like(site: Site, column: Matrix, given: Matrix) -> Matrix:
    if len(given.dims) == 2:
        return column
    return site.apply(reshape, (column, tuple(given.shape)), (given.shape, column.type))
