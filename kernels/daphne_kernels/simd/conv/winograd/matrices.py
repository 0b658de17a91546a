"""Winograd's minimal filtering along one axis: the three matrices, for any tile, window and stride.

results = outputs @ ((filters @ taps) * (inputs @ cells))
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from daphne_kernels.simd.conv.problem import SlidingAxis

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

# Where to evaluate the polynomials, by number of products: at plus and minus each of these, at
# infinity, and at zero if the number is even. A search of short binary fractions found these to
# amplify rounding errors least.
_POINTS = {
    3: (1,),
    4: (1,),
    5: (0.375, 1.25),
    6: (0.625, 1.5),
    7: (0.25, 1, 1.75),
    8: (0.5, 1, 2),
    9: (0.25, 0.625, 1.125, 2),
    10: (0.375, 0.75, 1.25, 2.5),
    11: (0.25, 0.5, 1, 1.5, 2.5),
    12: (0.375, 0.625, 1, 1.5, 3),
}
MOST_POINTS = max(_POINTS)


class Matrices(NamedTuple):
    positions: int  # of the window, in one tile
    inputs: Matrix  # products x cells
    filters: Matrix  # products x taps
    outputs: Matrix  # results x products
    # For random data, as multiples of the results' mean square:
    energy: float  # the sum of the squared products, for each result
    noise: float  # the square of what their rounding errors add to a result, relative to each

    @property
    def products(self) -> int:
        return len(self.inputs)

    @property
    def cells(self) -> int:
        return len(self.inputs[0])

    @property
    def results(self) -> int:
        return len(self.outputs)

    @property
    def first_results(self) -> list[int]:
        """For each product, the first result that it feeds."""
        return [[*map(bool, uses)].index(True) for uses in zip(*self.outputs, strict=True)]


def derive(sliding: SlidingAxis, positions: int, longest: int) -> Matrices:
    """A stride, or a cut after `longest` taps, makes several filters, which are stacked."""
    stride, out_stride = sliding.stride, sliding.out_stride
    results = positions * out_stride
    inputs, filters, outputs = [], [], []
    for phase, piece in _pieces(sliding, longest):
        places, taps = zip(*piece, strict=True)
        cells = range(places[0], places[-1] + positions * stride, stride)
        for by_cell, by_tap, by_position in _toom_cook(positions, len(taps)):
            inputs.append(_placed(by_cell, cells, (positions - 1) * stride + sliding.window))
            filters.append(_placed(by_tap, taps, sliding.axis.window))
            outputs.append(_placed(by_position, range(phase, results, out_stride), results))
    squares = [_square(a) * _square(b) for a, b in zip(inputs, filters, strict=True)]
    noise = sum(square * _square(uses) for square, uses in zip(squares, outputs, strict=True))
    plain = positions * sliding.axis.window
    by_result = tuple(zip(*outputs, strict=True))
    return Matrices(
        positions, tuple(inputs), tuple(filters), by_result, sum(squares) / plain, noise / plain
    )


def _pieces(sliding: SlidingAxis, longest: int) -> list[tuple[int, list[tuple[int, int]]]]:
    """Runs of taps that read cells a stride apart: their phase, and each one's place and number."""
    runs = defaultdict(list)
    places, phases = (part.tolist() for part in sliding.taps())
    for tap, (place, phase) in enumerate(zip(places, phases, strict=True)):
        runs[phase, place % sliding.stride].append((place, tap))
    return [
        (phase, sorted(run)[start : start + longest])
        for (phase, _), run in runs.items()
        for start in range(0, len(run), longest)
    ]


@functools.cache
def _toom_cook(positions: int, taps: int) -> list[tuple[list[float], list[float], list[float]]]:
    """For each product: the weights of the cells and taps in it, and its own in the positions."""
    count = positions + taps - 1
    if 1 in (positions, taps):  # nothing to save
        return [
            (_unit(nth, count), _unit(nth % taps, taps), _unit(nth % positions, positions))
            for nth in range(count)
        ]
    points = [sign * point for point in _POINTS[count] for sign in (1, -1)] + [0] * (1 - count % 2)
    products = []
    for point in points:
        others = [other for other in points if other != point]
        # No product weighs more than 1 in a result, so their sizes tell their errors.
        largest = max(1, abs(point)) ** (positions - 1)
        scale = largest / math.prod(point - other for other in others)
        by_tap = [point**power * scale for power in range(taps)]
        by_position = [point**power / largest for power in range(positions)]
        products.append(([*_with_roots(others), 0], by_tap, by_position))
    return [
        *products,
        (_with_roots(points), _unit(taps - 1, taps), _unit(positions - 1, positions)),
    ]


def _with_roots(roots: list[float]) -> list[float]:
    """A polynomial's coefficients, lowest power first."""
    weights = [1.0]
    for root in roots:
        weights = [
            low - root * high for low, high in zip([0, *weights], [*weights, 0], strict=True)
        ]
    return weights


def _unit(place: int, length: int) -> list[float]:
    return [float(nth == place) for nth in range(length)]


def _placed(weights: list[float], places: Iterable[int], length: int) -> tuple[float, ...]:
    by_place = dict(zip(places, weights, strict=True))
    return tuple(by_place.get(place, 0.0) for place in range(length))


def _square(weights: tuple[float, ...]) -> float:
    return sum(weight * weight for weight in weights)


def with_plain_filters(matrices: Matrices) -> Matrices:
    """The same products, but each row of `filters` starts with a 1, which saves multiplications."""
    scales = [next(filter(None, row)) for row in matrices.filters]
    rows = list(zip(matrices.inputs, matrices.filters, scales, strict=True))
    return matrices._replace(
        inputs=tuple(tuple(weight * scale for weight in row) for row, _, scale in rows),
        filters=tuple(tuple(weight / scale for weight in row) for _, row, scale in rows),
    )
