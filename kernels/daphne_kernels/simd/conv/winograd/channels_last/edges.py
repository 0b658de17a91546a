"""Orders a patch's tiles so that those which the image's edge cuts short can skip some products.

A product that feeds only a tile's last results is not needed where those lie outside the image.
"""

from daphne_kernels.simd.codegen.builder import Flag, Int, Variable
from daphne_kernels.simd.conv.winograd.channels_last.frame import Frame
from daphne_kernels.simd.conv.winograd.matrices import Matrices


class TileOrder:
    """First come the narrow tiles, then the whole ones, the low ones, and those that are both."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.code, self.plan = frame, frame.code, frame.plan
        self._ends = [Variable(frame.code.integer(0)) for _ in range(3)]  # of the first three kinds
        # The most rows that a low tile has, and the most columns of a narrow one.
        self._rows, self._columns = (Variable(frame.code.integer(0)) for _ in range(2))

    def arrange(self, first: Int, tiles: Int) -> None:
        frame, code, plan = self.frame, self.code, self.plan
        count = Variable(code.integer(0))
        self._rows.value = self._columns.value = code.integer(0)
        for kind in code.range(0, 4):
            for tile in code.range(first, first + tiles):
                place = frame.locate(tile)
                is_low = place.rows < plan.down.matrices.results
                is_narrow = place.columns < plan.across.matrices.results
                own = is_low.select(is_narrow.select(3, 2), is_narrow.select(0, 1))
                with code.when(~own.differs(kind)):
                    self._rows.value = is_low.select(place.rows, 0).at_least(self._rows.value)
                    columns = is_narrow.select(place.columns, 0)
                    self._columns.value = columns.at_least(self._columns.value)
                    frame.keep_place(count.value, place)
                    with code.when(kind.differs(1)):  # the guard reads the skipped sums too
                        (frame.regions.sums + count.value * plan.sum_pitch).clear(plan.sum_pitch)
                    count.value += 1
            for number, end in enumerate(self._ends):
                end.value = kind.differs(number).select(end.value, count.value)

    def needing(self, row: Int, column: Int, tiles: Int) -> tuple[Int, Int]:
        """The first of the tiles that need this product, and the end of them."""
        narrow_end, whole_end, low_end = (each.value for each in self._ends)
        low_skips = _feeds_none(self.plan.down.matrices, row, self._rows.value)
        narrow_skips = _feeds_none(self.plan.across.matrices, column, self._columns.value)
        stop = low_skips.select(whole_end, narrow_skips.select(low_end, tiles))
        return narrow_skips.select(narrow_end, 0), stop


def _feeds_none(matrices: Matrices, product: Int, results: Int) -> Flag:
    first = product.code.integer(0)
    for number, result in enumerate(matrices.first_results):
        if result:
            first = product.differs(number).select(first, result)
    return ~(first < results)
