"""Layers on features

They work in f32 if every matrix is f32, and otherwise in f64. A vector such as `bias` may be a row
or a column. An axis `over` counts the dims from 0, or from the end if it is negative.
"""

import math

import numpy as np

from daphne_kernels.reference.elementwise import greater_equal, multiply
from daphne_kernels.reference.features import embedding as lookups
from daphne_kernels.reference.features import linear as products
from daphne_kernels.reference.features import probabilities
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Numbers, as_cell
from daphne_py.builtins.generation import rand
from daphne_py.builtins.linear_algebra import in_floats, require_product
from daphne_py.builtins.networks.axes import as_it_was, in_rows
from daphne_py.builtins.networks.images import require_vector
from daphne_py.builtins.site import Site
from daphne_py.builtins.tensors.layout import axis_of, reshaped
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.dims import as_vector, dims_text, shape_of
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import F32, SI64, floating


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
            f"the {dims_text(input.dims)} `input` has {counted(features, 'feature')} in its last "
            f"dim, but the {dims_text(weights.dims)} `weights` take {weights.cols}"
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
    return _along(site, arg, axis_of(over, arg.dims or (1,)))


@builtin("log_softmax", probabilities.log_softmax)
def log_softmax(site: Site, arg: Numbers, over: int = -1) -> Matrix:
    """The logarithm of `softmax(arg, over)`, which stays finite where that rounds to 0."""
    return _along(site, arg, axis_of(over, arg.dims or (1,)))


@builtin("embedding", lookups.embedding)
def embedding(site: Site, positions: Numbers, weights: Numbers) -> Matrix:
    """The row of `weights` for each position, with the dims of `positions` and then the features.

    Positions are whole numbers from 0, in any numeric type. As in `take`, a column counts as one
    dim, so n positions give n x features. The result has the type of `weights`.
    Where the tokens of a batch may be just one, write
    `reshape(embedding(T, W), nrow(T), ncol(T), -1)`.
    """
    check = positions, weights.rows, f"for {counted(weights.rows, 'row')} of weights, the positions"
    numbers = site.apply(probabilities.whole_numbers, check, (positions.shape, SI64))
    dims = *as_vector(positions.dims), *weights.dims[1:]
    shape = positions.rows, positions.cols * weights.cols
    if shape_of(dims) == shape:
        shape = shape_of(dims)
    found = site.apply(lookups.embedding, (numbers, weights), (shape, weights.type))
    return reshaped(site, found, dims)


@builtin("dropout")
def dropout(site: Site, input: Numbers, rate: float = 0.5, seed: int = -1) -> Matrix:
    """Sets a random share `rate` of the cells to 0, and divides the rest by `1 - rate`.

    A seed drops the same cells on every device, and -1 drops others on every call. When you are
    not training, give a rate of 0.
    """
    if not 0 <= rate <= 1:
        raise DaphneError("bad-argument", f"`rate` of dropout must be from 0 to 1, not {rate:g}")
    cells = site.cast(input, common := floating(input.type))
    if not (rate and input.size):
        return cells
    spec = input.shape, common
    if rate == 1:
        return site.apply(multiply, (cells, as_cell(0, common)), spec)
    # Always in f32, so that a seed drops the same cells in either type.
    draws = rand(site, *input.shape, np.float32(0), np.float32(1), 1.0, seed)
    kept = site.apply(greater_equal, (draws, as_cell(rate, F32)), (input.shape, F32))
    del draws
    pair = [site.cast(kept, common), as_cell(1 / (1 - rate), common)]
    del kept
    return site.apply(multiply, [cells, site.apply(multiply, pair, spec)], spec)
