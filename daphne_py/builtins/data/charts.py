"""The kinds of `plot`. Each draws on matplotlib's axes, and gives the marks for a legend."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.registry import Array

_MOST_MARKED, _MOST_BINS_CHOSEN = 50, 100
_MOST_AS_SHAPES = 5000  # more points than this are pixels, also in an SVG file


class Chart(NamedTuple):
    series: Array  # a column for each, with NaN for what cannot be drawn
    positions: Array
    bins: int | None
    log_x: bool


def _lines(axes: Any, chart: Chart) -> list[Any]:
    # Without a marker, a point that has no neighbour would not show.
    marker = "." if len(chart.series) <= _MOST_MARKED else ""
    return list(axes.plot(chart.positions, chart.series, marker=marker))


def _points(axes: Any, chart: Chart) -> list[Any]:
    """The more there are, the smaller and fainter, so that their density shows."""
    crowding = max(1.0, math.sqrt(chart.series.size / 200))
    marks = axes.plot(
        chart.positions,
        chart.series,
        "o",
        markersize=max(1.5, 5 / math.sqrt(crowding)),
        markeredgewidth=0,
        alpha=max(0.15, 0.9 / math.sqrt(crowding)),
        rasterized=chart.series.size > _MOST_AS_SHAPES,
    )
    return list(marks)


def _edges(values: Array, bins: int | None) -> Array:
    low, high = values.min(), values.max()
    if high - low < np.spacing(size := max(abs(low), abs(high))) * (bins or _MOST_BINS_CHOSEN):
        margin = max(0.5, size / 1000)  # no floats lie between the edges that bins would need
        return np.array([low - margin, high + margin])
    if bins is None and high - low < _MOST_BINS_CHOSEN and (values == np.round(values)).all():
        edges: Array = np.arange(low - 0.5, high + 1)  # a bar for each whole number
        return edges
    rice = math.ceil(2 * len(values) ** (1 / 3))
    return np.histogram_bin_edges(values, bins or min(rice, _MOST_BINS_CHOSEN))


def _histogram(axes: Any, chart: Chart) -> list[Any]:
    """All series share their bins, which on a logarithmic axis look equally wide."""
    series = np.log10(chart.series) if chart.log_x else chart.series
    if not (known := np.isfinite(series)).any():
        return []
    edges = _edges(series[known], chart.bins)
    return [
        axes.stairs(
            np.histogram(values[is_known], edges)[0],
            10**edges if chart.log_x else edges,
            fill=True,
            alpha=0.55 if series.shape[1] > 1 else 1,
        )
        for values, is_known in zip(series.T, known.T, strict=True)
    ]


def _bars(axes: Any, chart: Chart) -> list[Any]:
    """The series stand side by side around each position."""
    gaps = np.diff(np.unique(chart.positions[np.isfinite(chart.positions)]))
    count = chart.series.shape[1]
    width = 0.8 * (gaps.min() if gaps.size else 1) / count
    axes.grid(False, axis="x")
    return [
        axes.bar(chart.positions + (at - (count - 1) / 2) * width, heights, width)
        for at, heights in enumerate(chart.series.T)
    ]


KINDS: dict[str, Callable[[Any, Chart], list[Any]]] = {
    "line": _lines,
    "scatter": _points,
    "histogram": _histogram,
    "bar": _bars,
}
