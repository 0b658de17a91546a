"""Winograd's minimal filtering along one axis: the three matrices, for any tile, window and stride.

results = outputs @ ((filters @ taps) * (inputs @ cells))
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from daphne_kernels.simd.conv.problem import Sweep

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
    stops: int  # of the window, in one tile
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


def derive(sweep: Sweep, stops: int, longest: int) -> Matrices:
    """A stride, or a cut after `longest` taps, makes several filters, which are stacked."""
    stride, spread = sweep.stride, sweep.spread
    inputs, filters, outputs = [], [], []
    for turn, piece in _pieces(sweep, longest):
        places, taps = zip(*piece, strict=True)
        cells = range(places[0], places[-1] + stops * stride, stride)
        for by_cell, by_tap, by_stop in _toom_cook(stops, len(taps)):
            inputs.append(_placed(by_cell, cells, (stops - 1) * stride + sweep.window))
            filters.append(_placed(by_tap, taps, sweep.axis.window))
            outputs.append(_placed(by_stop, range(turn, stops * spread, spread), stops * spread))
    squares = [_square(a) * _square(b) for a, b in zip(inputs, filters, strict=True)]
    noise = sum(square * _square(uses) for square, uses in zip(squares, outputs, strict=True))
    plain = stops * sweep.axis.window
    by_result = tuple(zip(*outputs, strict=True))
    return Matrices(
        stops, tuple(inputs), tuple(filters), by_result, sum(squares) / plain, noise / plain
    )


def _pieces(sweep: Sweep, longest: int) -> list[tuple[int, list[tuple[int, int]]]]:
    """Runs of taps that read cells a stride apart: the turn, and each one's place and number."""
    runs = defaultdict(list)
    for tap, (place, turn) in enumerate(
        zip(*(part.tolist() for part in sweep.taps()), strict=True)
    ):
        runs[turn, place % sweep.stride].append((place, tap))
    return [
        (turn, sorted(run)[start : start + longest])
        for (turn, _), run in runs.items()
        for start in range(0, len(run), longest)
    ]


@functools.cache
def _toom_cook(stops: int, taps: int) -> list[tuple[list[float], list[float], list[float]]]:
    """For each product: the weights of the cells and taps in it, and its own in the stops."""
    count = stops + taps - 1
    if 1 in (stops, taps):  # nothing to save
        return [
            (_unit(nth, count), _unit(nth % taps, taps), _unit(nth % stops, stops))
            for nth in range(count)
        ]
    points = [sign * point for point in _POINTS[count] for sign in (1, -1)] + [0] * (1 - count % 2)
    products = []
    for point in points:
        others = [other for other in points if other != point]
        # No product weighs more than 1 in a result, so their sizes tell their errors.
        largest = max(1, abs(point)) ** (stops - 1)
        scale = largest / math.prod(point - other for other in others)
        by_tap = [point**power * scale for power in range(taps)]
        by_stop = [point**power / largest for power in range(stops)]
        products.append(([*_with_roots(others), 0], by_tap, by_stop))
    return [*products, (_with_roots(points), _unit(taps - 1, taps), _unit(stops - 1, stops))]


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
