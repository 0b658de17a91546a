"""The sizes of tile, patch and block that are worth trying in a filter gradient's plan."""

from collections.abc import Iterable
from typing import NamedTuple

from daphne_kernels.rounding import ceil_div, round_up
from daphne_kernels.simd.units import VectorUnit
from daphne_kernels.system import machine

_MOST_TERMS = 10  # each may need an address register


class Extent(NamedTuple):
    """Of a patch. It has several images only if they are whole, and several rows likewise."""

    images: int
    rows: int
    columns: int


class Tile(NamedTuple):
    """The sums that are held in registers."""

    terms: int
    vectors: int

    @property
    def cost(self) -> float:
        """Of one step: the multiply-adds, their latency or the loads, whichever takes longest."""
        loads = self.terms + self.vectors
        return max(self.terms * self.vectors, machine.FMA_LATENCY, loads) + loads / 8


def evenly(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal parts of about `most` at most, rounded up to a multiple."""
    return round_up(ceil_div(total, ceil_div(total, max(most, multiple))), multiple)


def block_sizes(total: int, limits: Iterable[int], multiple: int = 1) -> list[int]:
    return sorted({evenly(total, most, multiple) for most in limits})


def extents(domain: tuple[int, int], images: int, limits: Iterable[int]) -> list[Extent]:
    """For each limit, the largest patch with no more steps than that."""
    rows, columns = domain

    def largest(most: int) -> Extent:
        if most < columns:
            return Extent(1, 1, evenly(columns, most))
        if most < rows * columns:
            return Extent(1, evenly(rows, most // columns), columns)
        return Extent(evenly(images, most // (rows * columns)), rows, columns)

    return sorted(set(map(largest, limits)))


def panel_widths(count: int, lanes: int, most: int) -> list[int]:
    """The numbers of vectors in a tile that cover `count` lanes with the least waste."""
    vectors = ceil_div(count, lanes)
    widths = range(min(most, vectors), min(1, vectors - 1), -1)
    return sorted(widths, key=lambda width: round_up(vectors, width))[:2]


def outer_tile(unit: VectorUnit, vectors: int, terms: int) -> Tile:
    """The largest tile that leaves registers for its operands, and that divides `terms` well."""
    most = min((unit.registers - vectors - 1) // vectors, _MOST_TERMS)
    sizes = range(min(most, terms), 0, -1)
    return min((Tile(n, vectors) for n in sizes), key=lambda t: ceil_div(terms, t.terms) * t.cost)


def widest_tile(unit: VectorUnit) -> int:
    """In vectors. A wider one would have few terms, and so many loads for each multiply-add."""
    return 4 if unit.registers > 16 else 3
