"""How large a formula over a query's views can get. One that stays finite never gives NaN."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from sqlglot import exp

from daphne_kernels.registry import Array
from daphne_py.sql.inference import type_of
from daphne_py.sql.names import View

BLOCK = 1 << 15  # cells that stay in the cache from one pass to the next
LIMIT = 1e30  # far from overflow, even in f32


class Extremes(NamedTuple):
    low: float
    high: float
    has_nan: bool = False


_UNKNOWN = Extremes(-math.inf, math.inf, True)


class Bounds:
    """Looks at each column at most once."""

    def __init__(self, views: Mapping[str, View]) -> None:
        self.views = views
        self._known: dict[tuple[str, str], Extremes] = {}

    def may_hold_nan(self, view: str, column: str) -> bool:
        return self._known.get((view, column), _UNKNOWN).has_nan

    def cells(self, node: exp.Expr) -> Array | None:
        """Of a view's column or a constant, if they are numbers."""
        if isinstance(node, exp.Column) and "view" in node.meta:
            column = self.views[node.meta["view"]].columns.get(node.name)
            return None if column is None or column.type.dtype == object else column.flat()
        is_text = isinstance(node, exp.Cast) and node.is_type("double") and node.this.is_string
        if is_text or (isinstance(node, exp.Literal) and type_of(node) and node.is_number):
            try:
                return np.array([float(node.this.name if is_text else node.name)])
            except ValueError:
                return None
        return None

    def extremes(self, node: exp.Expr) -> Extremes:
        """Of what `cells` gives."""
        if (cells := self.cells(node)) is None:
            return _UNKNOWN
        if not isinstance(node, exp.Column):
            return _extremes(cells)
        if (key := (node.meta["view"], node.name)) not in self._known:
            self._known[key] = _extremes(cells)
        return self._known[key]

    def largest(self, node: exp.Expr) -> float:
        """No value has a greater magnitude. It is infinite where NaN cannot be ruled out."""
        node, size = bare(node), math.inf
        if isinstance(node, exp.Add | exp.Sub):
            size = self.largest(node.left) + self.largest(node.right)
        elif isinstance(node, exp.Mul):
            size = self.largest(node.left) * self.largest(node.right)
        elif isinstance(node, exp.Div):
            low, high, _ = self.extremes(bare(node.right))
            if (smallest := max(low, -high)) > 1 / LIMIT and max(high, -low) < LIMIT:
                size = self.largest(node.left) / smallest
        else:
            low, high, _ = self.extremes(node)
            size = max(high, -low)
        return size if size < LIMIT else math.inf


def bare(node: exp.Expr) -> exp.Expr:
    """Without what leaves its magnitude as it is."""
    while isinstance(node, exp.Paren | exp.Neg | exp.Abs) or (
        isinstance(node, exp.Cast)
        and not node.this.is_string
        and (node.is_type("double") or node.this.is_int)
    ):
        node = node.this
    return node


def _extremes(cells: Array) -> Extremes:
    low, high, has_nan = math.inf, -math.inf, False
    for start in range(0, cells.size, BLOCK):
        block = cells[start : start + BLOCK]
        least, most = float(block.min()), float(block.max())
        if math.isnan(least):
            has_nan, least, most = True, float(np.fmin.reduce(block)), float(np.fmax.reduce(block))
        if not math.isnan(least):
            low, high = min(low, least), max(high, most)
    return Extremes(low, high, has_nan) if low <= high else _UNKNOWN
