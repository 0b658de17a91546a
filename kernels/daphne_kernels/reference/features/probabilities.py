"""From scores to probabilities, and the cross entropy of those."""

from typing import Any

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.gradient import Composed, Pullbacks, Term, apply, rule_of
from daphne_kernels.reference.elementwise import exp
from daphne_kernels.reference.features.lines import Lines, peaks, summed_along, sums
from daphne_kernels.registry import Array, Traits, operation_with


def whole_rows(scores: Array | Term) -> Lines:
    return Lines(1, scores.shape[1])


@operation_with(Traits(rowwise=1))
def softmax(scores: Array, lines: Lines | None = None) -> Array:
    if not scores.size:
        return scores
    view = (lines or whole_rows(scores)).view(scores)
    result: Array = view - peaks(view)
    np.exp(result, out=result)
    result /= sums(result).astype(result.dtype)
    return result.reshape(scores.shape)


@operation_with(Traits(rowwise=1))
def log_softmax(scores: Array, lines: Lines) -> Array:
    if not scores.size:
        return scores
    view = lines.view(scores)
    result: Array = view - peaks(view)
    result -= np.log(sums(np.exp(result))).astype(result.dtype)
    return result.reshape(scores.shape)


@operation_with(Traits(rowwise=1, has_domain=True))
def whole_numbers(cells: Array, count: int, what: str) -> Array:
    """As int64, if all are from 0 to `count - 1`. `what` they are for begins the error."""
    if cells.dtype.kind != "f":
        cells = cells.astype(np.float64)
    fits = (cells >= 0) & (cells < np.float64(count)) & (cells == np.floor(cells))
    if not fits.all():
        wrong = np.format_float_positional(cells.dtype.type(cells[~fits][0].item()), trim="-")
        message = f"{what} must be whole numbers from 0 to {count - 1}, but one is {wrong}"
        raise KernelError("domain", message)
    return cells.astype(np.int64)


def _labelled(labels: Array, lines: Lines, xp: Any) -> tuple[Array, ...]:
    """The index of each line's labelled cell in `lines.view`."""
    count = len(labels) * lines.outer
    return xp.arange(count)[:, None], labels.reshape(count, lines.inner), xp.arange(lines.inner)


@operation_with(Traits(rowwise=2))
def cross_entropy(scores: Array, labels: Array, lines: Lines, xp: Any = np) -> Array:
    """The mean loss of each row, as a column. There is an int64 label for each line."""
    if not scores.size:
        undefined: Array = xp.full((len(scores), 1), np.nan, scores.dtype)
        return undefined
    view = lines.view(scores)
    shifted = view - peaks(view)
    labelled = shifted[_labelled(labels, lines, xp)]
    losses: Array = np.log(sums(np.exp(shifted, out=shifted))[:, 0]) - labelled
    result: Array = losses.reshape(labels.shape).mean(1, keepdims=True)
    return result.astype(scores.dtype)


@operation_with(Traits(rowwise=3))
def cross_entropy_backward(
    scores: Array, labels: Array, gradient: Array, lines: Lines, xp: Any = np
) -> Array:
    if not scores.size:
        return scores
    errors = lines.view(softmax.reference(scores, lines))
    errors[_labelled(labels, lines, xp)] -= 1
    result = errors.reshape(scores.shape)
    result *= gradient / labels.shape[1]
    return result


@operation_with(Traits(rowwise=2))
def softmax_backward(probabilities: Array, gradient: Array, lines: Lines) -> Array:
    if not gradient.size:
        return gradient
    view, incoming = lines.view(probabilities), lines.view(gradient)
    result: Array = incoming - sums(incoming * view).astype(view.dtype)
    result *= view
    return result.reshape(gradient.shape)


@operation_with(Traits(rowwise=2))
def log_softmax_backward(logarithms: Array, gradient: Array, lines: Lines) -> Array:
    if not gradient.size:
        return gradient
    incoming = lines.view(gradient)
    result: Array = np.exp(lines.view(logarithms))
    result *= -sums(incoming).astype(result.dtype)
    result += incoming
    return result.reshape(gradient.shape)


# Gradient rules. `y` is the result, and `d` its gradient.
softmax.gradient = lambda y, x, lines=None: (
    lambda d: apply(softmax_backward, y, d, lines or whole_rows(y))
)
log_softmax.gradient = lambda y, x, lines: lambda d: apply(log_softmax_backward, y, d, lines)
softmax_backward.gradient = Composed(lambda y, d, lines: y * (d - summed_along(d * y, lines)))
log_softmax_backward.gradient = Composed(
    lambda y, d, lines: d - apply(exp, y) * summed_along(d, lines)
)
cross_entropy.gradient = lambda y, x, labels, lines: (
    lambda d: apply(cross_entropy_backward, x, labels, d, lines, shape=x.shape)
)


@rule_of(cross_entropy_backward)
def _(result: Term, scores: Term, labels: Term, gradient: Term, lines: Lines) -> Pullbacks:
    def of_scores(d: Term) -> Term:
        weighted = d * (gradient / labels.shape[1])
        return apply(softmax_backward, apply(softmax, scores, lines), weighted, lines)

    def of_gradient(d: Term) -> Term:
        ones = d.filled(1, gradient.shape)
        return (d * apply(cross_entropy_backward, scores, labels, ones, lines, shape=d.shape)).sum(
            1
        )

    return of_scores, None, of_gradient
