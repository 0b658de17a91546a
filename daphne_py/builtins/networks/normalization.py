"""Normalization of features

Each sample is normalized by its own moments, and then multiplied by `gamma` and shifted by `beta`.
Those are rows or columns, and may be left out. The result is f32 if every matrix is.
"""

import math

import numpy as np

from daphne_kernels.reference.features.lines import Lines
from daphne_kernels.reference.features.normalization import Norm, normalize
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, Numbers
from daphne_py.builtins.linear_algebra import in_floats
from daphne_py.builtins.networks.axes import as_it_was, in_rows
from daphne_py.builtins.networks.images import require_vector
from daphne_py.builtins.site import Site
from daphne_py.builtins.tensors.layout import reshaped
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.dims import dims_text
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import floating


def _normalized(
    site: Site, cells: Matrix, gamma: Matrix | None, beta: Matrix | None, norm: Norm, of_what: str
) -> Matrix:
    for name, vector in (("gamma", gamma), ("beta", beta)):
        if vector is not None:
            require_vector(name, vector, norm.features.length, of_what)
    if not norm.eps >= 0:
        raise DaphneError("bad-argument", f"`eps` must be 0 or more, not {norm.eps:g}")
    return in_floats(site, (cells, gamma, beta, norm), cells.shape)


def _over_last_dims(
    site: Site,
    input: Matrix,
    gamma: Matrix | None,
    beta: Matrix | None,
    eps: float,
    is_centered: bool,
) -> Matrix:
    dims = input.dims or (1,)
    given = [each.dims for each in (gamma, beta) if each is not None]
    covered = max([dims[-1:], *(each for each in given if each == dims[-len(each) :])], key=len)
    axis, features = len(dims) - len(covered), math.prod(covered)
    if len(covered) > 1:
        input = reshaped(site, input, (*dims[:axis], features))
        gamma, beta = (
            reshaped(site, each, (features,)) if each is not None and each.dims == covered else each
            for each in (gamma, beta)
        )
    cells, lines = in_rows(site, input, axis)
    result = _normalized(site, cells, gamma, beta, Norm(lines, lines, eps, is_centered), "feature")
    result = as_it_was(site, result, input, axis)
    return reshaped(site, result, dims) if len(covered) > 1 else result


@builtin("layer_norm", normalize)
def layer_norm(
    site: Site,
    input: Numbers,
    gamma: Numbers | None = None,
    beta: Numbers | None = None,
    eps: float = 1e-5,
) -> Matrix:
    """`(input - mean) / sqrt(variance + eps)` over the last dim.

    If `gamma` or `beta` has the last several dims of `input`, it is over all of those.
    """
    return _over_last_dims(site, input, gamma, beta, eps, is_centered=True)


@builtin("rms_norm", normalize)
def rms_norm(
    site: Site, input: Numbers, gamma: Numbers | None = None, eps: float | None = None
) -> Matrix:
    """`input / sqrt(mean(input ^ 2) + eps)` over the same dims as `layer_norm`.

    As in PyTorch, `eps` is by default that of the type: 1.2e-7 for f32, and 2.2e-16 otherwise.
    """
    if eps is None:
        eps = float(np.finfo(floating(input.type).dtype).eps)
    return _over_last_dims(site, input, gamma, None, eps, is_centered=False)


@builtin("group_norm", normalize)
def group_norm(
    site: Site,
    input: Numbers,
    groups: Count,
    gamma: Numbers | None = None,
    beta: Numbers | None = None,
    eps: float = 1e-5,
) -> Matrix:
    """As `layer_norm`, but over each of `groups` groups of the channels of (N, C, ...).

    `gamma` and `beta` have a value for each channel. With a group for each channel, this is
    instance normalization.
    """
    if len(input.dims) < 2:
        message = (
            f"`input` of group_norm must have the dims (N, C, ...), not {dims_text(input.dims)}"
        )
        raise DaphneError("shape-mismatch", message)
    _, channels, *plane = input.dims
    if not groups or channels % groups:
        message = (
            f"the {dims_text(input.dims)} `input` has {counted(channels, 'channel')}, "
            f"which cannot be divided into {counted(groups, 'equal group')}"
        )
        raise DaphneError("shape-mismatch", message)
    norm = Norm(Lines(groups, input.cols // groups), Lines(1, channels, math.prod(plane)), eps)
    return _normalized(site, input, gamma, beta, norm, "channel")
