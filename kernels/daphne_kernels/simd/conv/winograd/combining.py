"""Generates the product of one of Winograd's matrices and some vectors, and finds their tiles."""

from collections.abc import Sequence
from itertools import pairwise

from daphne_kernels.simd.codegen.builder import Code, Index, Int, Pointer, Vector
from daphne_kernels.simd.conv.winograd.matrices import Matrix


def combine(code: Code, matrix: Matrix, vectors: Sequence[Vector]) -> list[Vector]:
    """The matrix times the vectors. Two columns, or rows, that differ only in signs share work."""
    rows, vectors = [list(row) for row in matrix], list(vectors)
    for a, b in _mirrored(tuple(zip(*matrix, strict=True))):
        vectors[a], vectors[b] = vectors[a] + vectors[b], vectors[a] - vectors[b]
        for row in rows:
            row[a], row[b] = _alike_and_opposite(row[a], row[b])
    results = {}
    for a, b in _mirrored(tuple(map(tuple, rows))):
        parts = zip(*map(_alike_and_opposite, rows[a], rows[b]), strict=True)
        alike, opposite = parts
        scale = next(filter(None, opposite))
        same = _weighted(code, alike, vectors)
        different = _weighted(code, [weight / scale for weight in opposite], vectors)
        results[a] = _weighted(code, (1, scale), (same, different))
        results[b] = _weighted(code, (1, -scale), (same, different))
    return [
        results[nth] if nth in results else _weighted(code, row, vectors)
        for nth, row in enumerate(rows)
    ]


def _mirrored(rows: Matrix) -> list[tuple[int, int]]:
    """Neighbours that come from a point and its negative."""
    return [
        (nth, nth + 1)
        for nth, (a, b) in enumerate(pairwise(rows))
        if a != b and sum(map(bool, a)) > 1 and list(map(abs, a)) == list(map(abs, b))
    ]


def _alike_and_opposite(a: float, b: float) -> tuple[float, float]:
    return (a + b) / 2, (a - b) / 2


def _weighted(code: Code, weights: Sequence[float], vectors: Sequence[Vector]) -> Vector:
    terms = [term for term in zip(weights, vectors, strict=True) if term[0]]
    if not terms:
        return code.zeros()
    (weight, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    if weight != 1:
        total *= code.constant(weight)
    for weight, vector in rest:
        if abs(weight) == 1:
            total = total + vector if weight > 0 else total - vector
        else:
            total = total.plus_product(vector, code.constant(weight))
    return total


def load_spaced(start: Pointer, count: int, step: Index) -> list[Vector]:
    start = start.pinned()
    return [(start + step * nth).load() for nth in range(count)]


def store_spaced(start: Pointer, step: Index, vectors: Sequence[Vector]) -> None:
    start = start.pinned()
    for nth, vector in enumerate(vectors):
        (start + step * nth).store(vector)


def tile_start(tile: Int, length: int, dilation: int) -> Int:
    """Where a tile starts, if tiles without a dilation would start `length` apart."""
    if dilation == 1:
        return tile * length
    span, phase = divmod(tile, dilation)
    return span * (length * dilation) + phase
