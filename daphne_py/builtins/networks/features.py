"""Layers on features

They work in f32 if every matrix is f32, and otherwise in f64. A vector such as `bias` may be a row
or a column. An axis `over` counts the dims from 0, or from the end if it is negative.
"""

import math

from daphne_kernels.reference.features import linear as products
from daphne_kernels.reference.features import probabilities
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Numbers
from daphne_py.builtins.linear_algebra import in_floats, require_product
from daphne_py.builtins.networks.axes import as_it_was, axis_of, in_rows, reshaped, shown
from daphne_py.builtins.networks.images import require_vector
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.dims import shape_of
from daphne_py.values.matrix import Matrix


@builtin("affine", products.affine)
def affine(site: Site, input: Numbers, weights: Numbers, bias: Numbers) -> Matrix:
    """`input @ weights`, with `bias` added to each row."""
    require_product(input, weights)
    require_vector("bias", bias, weights.cols, "output")
    return in_floats(site, (input, weights, bias), (input.rows, weights.cols))


@builtin("linear", products.linear)
def linear(site: Site, input: Numbers, weights: Numbers, bias: Numbers | None = None) -> Matrix:
    """`input @ t(weights)` over the last dim of `input`, plus `bias`.

    `weights` is outputs x inputs, as PyTorch stores it.
    """
    *leading, features = input.dims or (1,)
    if features != weights.cols:
        hint = None
        if leading and input.cols == weights.cols:
            hint = "reshape(X, nrow(X), -1) makes all the cells of a row its features"
        elif features == weights.rows:
            hint = "`weights` is outputs x inputs, so transposing it with t() would fit"
        message = (
            f"the last dim of `input` {shown(input.dims)} has {counted(features, 'feature')}, "
            f"but `weights` {shown(weights.dims)} takes {weights.cols}"
        )
        raise DaphneError("shape-mismatch", message, hint=hint)
    if bias is not None:
        require_vector("bias", bias, weights.rows, "output")
    if not leading:
        row = linear(site, reshaped(site, input, (1, features)), weights, bias)
        return reshaped(site, row, (weights.rows,))
    operands = input, weights, bias, math.prod(leading[1:])
    return in_floats(site, operands, shape_of((*leading, weights.rows)))


def _along(site: Site, arg: Matrix, axis: int) -> Matrix:
    cells, lines = in_rows(site, arg, axis)
    return as_it_was(site, in_floats(site, (cells, lines), cells.shape), arg, axis)


@builtin("softmax", probabilities.softmax)
def softmax(site: Site, arg: Numbers, over: int | None = None) -> Matrix:
    """Each row's exponentials, scaled to sum to 1. Large values do not overflow.

    With `over`, they sum to 1 along that dim instead. Give `over=-1` for the last of several.
    """
    if over is None:
        return in_floats(site, [arg], arg.shape)
    return _along(site, arg, axis_of("softmax", arg, over))


@builtin("log_softmax", probabilities.log_softmax)
def log_softmax(site: Site, arg: Numbers, over: int = -1) -> Matrix:
    """The logarithm of `softmax(arg, over)`, which stays finite where that rounds to 0."""
    return _along(site, arg, axis_of("log_softmax", arg, over))
