"""Losses

Each gives the mean loss as a scalar: f32 if its first argument is, and otherwise f64.
"""

import math

from daphne_kernels.reference.aggregate import mean
from daphne_kernels.reference.elementwise import power, subtract
from daphne_kernels.reference.features import activations, probabilities
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Numbers, as_cell
from daphne_py.builtins.networks.axes import in_rows
from daphne_py.builtins.site import Site
from daphne_py.builtins.tensors.layout import axis_of, reshaped
from daphne_py.diagnostics import DaphneError
from daphne_py.values.dims import Dims, dims_text, shape_of
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import SI64, Scalar, floating


def _without(dims: Dims, axis: int) -> Dims:
    return (*dims[:axis], *dims[axis + 1 :])


def _has_cells_of(given: Matrix, dims: Dims) -> bool:
    """Whether it has those dims apart from any of size 1, or is the plain matrix of such."""
    if given.dims == shape_of(dims):
        return True
    return [size for size in given.dims if size != 1] == [size for size in dims if size != 1]


def _require_labels(scores: Matrix, labels: Matrix, axis: int) -> None:
    dims = scores.dims or (1,)
    if _has_cells_of(labels, _without(dims, axis)):
        return
    hint = None
    if labels.dims == dims:
        hint = "labels are class numbers; idxMax(Y, 0) gives them for one-hot rows"
    for other, classes in enumerate(dims):
        if _has_cells_of(labels, _without(dims, other)):
            hint = f"if the {classes} classes lie on axis {other}, give over={other}"
    rest = _without(dims, axis)
    wanted = dims_text(rest) if len(rest) > 1 else f"a row or a column of {math.prod(rest)}"
    message = (
        f"the {dims_text(dims)} `scores` have their classes on axis {axis}, "
        f"so `labels` must be {wanted}, not {dims_text(labels.dims)}"
    )
    raise DaphneError("shape-mismatch", message, hint=hint)


@builtin("cross_entropy", probabilities.cross_entropy)
def cross_entropy(site: Site, scores: Numbers, labels: Numbers, over: int | None = None) -> Scalar:
    """The mean of `-log_softmax(scores)` at the labelled classes. Large scores do not overflow.

    `labels` holds class numbers from 0, in any numeric type, and has the other dims of `scores`.
    The classes lie on axis 1, as in PyTorch: (N, C) scores take a row or a column of N labels, and
    (N, C, H, W) scores take (N, H, W). For (batch, tokens, classes), give `over=-1`.
    """
    if over is None:
        over = 1 if len(scores.dims) > 1 else 0
    axis = axis_of(over, scores.dims or (1,))
    _require_labels(scores, labels, axis)
    common = floating(scores.type)
    cells, lines = in_rows(site, site.cast(scores, common), axis)
    labels = reshaped(site, labels, (cells.rows, lines.outer * lines.inner))
    check = labels, lines.length, f"with scores for {lines.length} classes, the labels"
    labels = site.apply(probabilities.whole_numbers, check, (labels.shape, SI64))
    by_row = (cells.rows, 1), common
    losses = site.apply(probabilities.cross_entropy, (cells, labels, lines), by_row)
    return site.apply(mean, (losses, None), (None, common))


def _with_targets(site: Site, name: str, given: Matrix, targets: Matrix) -> list[Matrix]:
    """Both in the first one's float type and shape. Broadcasting would hide a mistake."""
    if not (_has_cells_of(targets, given.dims) or given.dims == targets.shape):
        message = (
            f"`targets` must have a value for each cell of the {dims_text(given.dims)} `{name}`, "
            f"but is {dims_text(targets.dims)}"
        )
        raise DaphneError("shape-mismatch", message)
    common = floating(given.type)
    return [site.cast(given, common), site.cast(reshaped(site, targets, given.dims), common)]


@builtin("mse_loss")
def mse_loss(site: Site, predictions: Numbers, targets: Numbers) -> Scalar:
    """The mean of `(predictions - targets) ^ 2`."""
    pair = _with_targets(site, "predictions", predictions, targets)
    spec = predictions.shape, pair[0].type
    errors = site.apply(subtract, pair, spec)
    squares = site.apply(power, (errors, as_cell(2, errors.type)), spec)
    return site.apply(mean, (squares, None), (None, errors.type))


@builtin("binary_cross_entropy_with_logits", activations.binary_cross_entropy)
def binary_cross_entropy_with_logits(site: Site, scores: Numbers, targets: Numbers) -> Scalar:
    """The mean cross entropy of `sigmoid(scores)`. Large scores do not overflow.

    A target is 1, 0 or a probability.
    """
    pair = _with_targets(site, "scores", scores, targets)
    losses = site.apply(activations.binary_cross_entropy, pair, (scores.shape, pair[0].type))
    return site.apply(mean, (losses, None), (None, losses.type))
