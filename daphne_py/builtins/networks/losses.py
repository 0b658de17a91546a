"""Losses

Each gives the mean loss as a scalar.
"""

from daphne_kernels.reference.aggregate import mean
from daphne_kernels.reference.features import probabilities
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Numbers
from daphne_py.builtins.networks.axes import axis_of, in_rows, reshaped, shown
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.dims import Dims, shape_of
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
    wanted = shown(_without(dims, axis) or (1,))
    message = (
        f"`scores` {shown(dims)} has {counted(dims[axis], 'score')} along axis {axis} for each "
        f"label, so `labels` must be {wanted}, not {shown(labels.dims)}"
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
    axis = axis_of("cross_entropy", scores, over)
    _require_labels(scores, labels, axis)
    common = floating(scores.type)
    cells, lines = in_rows(site, site.cast(scores, common), axis)
    labels = reshaped(site, labels, (cells.rows, lines.outer * lines.inner))
    check = labels, lines.length, f"with scores for {lines.length} classes, the labels"
    labels = site.apply(probabilities.whole_numbers, check, (labels.shape, SI64))
    by_row = (cells.rows, 1), common
    losses = site.apply(probabilities.cross_entropy, (cells, labels, lines), by_row)
    return site.apply(mean, (losses, None), (None, common))
