"""Layer, RMS and group normalization, which differ only in their `Norm`."""

from dataclasses import dataclass

import numpy as np

from daphne_kernels.gradient import Composed, Jointly, Pullbacks, Term, apply, rule_of
from daphne_kernels.reference.features.lines import (
    Lines,
    repeated_across,
    summed_across,
    summed_along,
    sums,
)
from daphne_kernels.reference.tensors import permute
from daphne_kernels.registry import Array, Traits, operation_with


@dataclass(frozen=True, slots=True)
class Norm:
    groups: Lines  # each line is normalized by its own moments
    features: Lines  # gamma and beta have a value for each cell of such a line
    eps: float
    is_centered: bool = True


def _means(view: Array) -> Array:
    result: Array = sums(view) / view.shape[1]
    return result


def _mean_squares(view: Array) -> Array:
    """Squares in f32 are quicker on the host, which can afford to look for an overflow."""
    if isinstance(view, np.ndarray) and not np.isinf(found := _means(np.square(view))).any():
        return found
    return _means(np.square(view, dtype=np.float64))


def _normalized(cells: Array, norm: Norm) -> tuple[Array, Array]:
    """By groups, with the factor that each was scaled by."""
    view, dtype = norm.groups.view(cells), cells.dtype
    if norm.is_centered:
        mean = _means(view)
        rounded = mean.astype(dtype)
        view = view - rounded
        if dtype != mean.dtype:
            view -= (mean - rounded).astype(dtype)  # which counts where the mean is large
    factors = (1 / np.sqrt(_mean_squares(view) + norm.eps)).astype(dtype)
    return np.multiply(view, factors, out=view if norm.is_centered else None), factors


@operation_with(Traits(rowwise=1, vectors=slice(1, 3), weights=slice(1, 3)))
def normalize(cells: Array, gamma: Array | None, beta: Array | None, norm: Norm) -> Array:
    if not cells.size:
        return cells
    result = norm.features.view(_normalized(cells, norm)[0].reshape(cells.shape))
    if gamma is not None:
        result *= gamma[:, None]
    if beta is not None:
        result += beta[:, None]
    return result.reshape(cells.shape)


@operation_with(Traits(rowwise=2, vectors=slice(2, 3)))
def normalize_backward(cells: Array, gradient: Array, gamma: Array | None, norm: Norm) -> Array:
    """The gradient of the cells."""
    if not cells.size:
        return cells
    if gamma is not None:
        gradient = (norm.features.view(gradient) * gamma[:, None]).reshape(cells.shape)
    incoming = norm.groups.view(gradient)
    result, factors = _normalized(cells, norm)
    result *= -_means(incoming * result).astype(cells.dtype)
    result += incoming
    if norm.is_centered:
        result -= _means(incoming).astype(cells.dtype)
    result *= factors
    return result.reshape(cells.shape)


@operation_with(Traits(rowwise=2))
def normalize_backward_gamma(cells: Array, gradient: Array, norm: Norm) -> Array:
    """Each row's part of the gradient of gamma. There must be some cells."""
    terms, features = _normalized(cells, norm)[0].reshape(cells.shape), norm.features
    terms *= gradient
    if features.outer == features.inner == 1:
        return terms
    view = terms.reshape(len(cells), features.outer, features.length, features.inner)
    result: Array = view.sum((1, 3), np.float64).astype(cells.dtype)
    return result


@operation_with(Traits(vectors=slice(2, 3)))
def group_norm_backward(
    cells: Array, gradient: Array, gamma: Array | None, norm: Norm, gate: Array | None = None
) -> tuple[Array, Array, Array]:
    """As `batch_norm2d_backward`. A row's features are its channels, and groups are whole ones."""
    gradient = gradient if gate is None else np.where(gate > 0, gradient, 0)
    of_gamma, of_beta = (
        norm.features.view(terms).sum((0, 2), np.float64)[:, None]
        for terms in (gradient * normalize.reference(cells, None, None, norm), gradient)
    )
    return normalize_backward.reference(cells, gradient, gamma, norm), of_gamma, of_beta


@rule_of(normalize)
def _(result: Term, cells: Term, gamma: Term | None, beta: Term | None, norm: Norm) -> Pullbacks:
    def of_gamma(d: Term) -> Term:
        assert gamma is not None
        if 0 in d.shape:
            return d.filled(0, gamma.shape)
        shape = d.shape[0], norm.features.length
        parts = apply(normalize_backward_gamma, cells, d, norm, shape=shape)
        return parts.sum(0).reshaped(gamma.shape)

    def of_beta(d: Term) -> Term:
        assert beta is not None
        return summed_across(d, norm.features).reshaped(beta.shape)

    def jointly(d: Term) -> list[Term | None]:
        column = norm.features.length, 1
        found = d.run(group_norm_backward, (cells, d, gamma, norm), [d.shape, column, column])
        pairs = zip(found[1:], (gamma, beta), strict=True)
        return [found[0], *(vector and each.reshaped(vector.shape) for each, vector in pairs)]

    if cells.is_wanted and norm.features.inner > 1 and norm.groups.inner == 1 and norm.is_centered:
        return Jointly(jointly)
    return (
        lambda d: apply(normalize_backward, cells, d, gamma, norm, shape=d.shape),
        of_gamma,
        of_beta,
    )


def _backward_in_operations(cells: Term, gradient: Term, gamma: Term | None, norm: Norm) -> Term:
    def mean(term: Term) -> Term:
        return summed_along(term, norm.groups) / norm.groups.length

    def centered(term: Term) -> Term:
        return term - mean(term) if norm.is_centered else term

    if gamma is not None:
        gradient = gradient * repeated_across(gamma, norm.features)
    cells = centered(cells)
    factors = (mean(cells * cells) + norm.eps) ** -0.5
    normalized = cells * factors
    return (centered(gradient) - normalized * mean(gradient * normalized)) * factors


def _gamma_in_operations(cells: Term, gradient: Term, norm: Norm) -> Term:
    terms, features = gradient * apply(normalize, cells, None, None, norm), norm.features
    rows, others = cells.shape[0], features.outer * features.inner
    by_feature = apply(permute, terms, (features.outer, features.length, features.inner), (1, 0, 2))
    return (
        by_feature.reshaped((rows * features.length, others))
        .sum(1)
        .reshaped((rows, features.length))
    )


def _all_in_operations(cells: Term, d: Term, gamma: Term | None, norm: Norm) -> tuple[Term, ...]:
    terms = d * apply(normalize, cells, None, None, norm), d
    of_cells = apply(normalize_backward, cells, d, gamma, norm, shape=d.shape)
    return of_cells, *(summed_across(each, norm.features) for each in terms)


group_norm_backward.gradient = Composed(_all_in_operations)
normalize_backward.gradient = Composed(_backward_in_operations)
normalize_backward_gamma.gradient = Composed(_gamma_in_operations)
