"""What a tiling's rounding errors amount to, and how much the guard may therefore let pass."""

import math
from typing import NamedTuple

from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.conv.winograd.matrices import Matrices

CHUNK_BYTES = 256  # of the channels that are summed on their own
LEAST_ENERGY = {4: 2.0**-100, 8: 2.0**-900}  # squares that add up to less may have underflowed
_TOLERANCE = {4: 1e-5, 8: 1e-12}
_CELL_TOLERANCE = {4: 5e-5, 8: 1e-11}
_ROUNDING = {4: 2.0**-24, 8: 2.0**-53}
_PLANNED_ERROR = 0.5  # of the tolerance, on random data
_ACCEPTED_ERROR = 0.9  # of the tolerance, as estimated from the data at hand
_DEVIATIONS = 4  # a cell's error may be this many times what its tile's sums suggest
_EVEN_CHANNELS = 24  # no more than these are assumed to share a window's energy evenly


class Accuracy(NamedTuple):
    down: Matrices
    across: Matrices
    channels: int
    taps: int
    chunk: int
    itemsize: int

    @property
    def _rounding(self) -> float:
        """The typical relative error of a transformed sum."""
        chunks = ceil_div(self.channels, self.chunk)
        roundings = 4 + (min(self.chunk, self.channels) + chunks) / 11
        return math.sqrt(roundings) * _ROUNDING[self.itemsize]

    @property
    def error(self) -> float:
        """What to expect on random data, as a share of the tolerance."""
        relative = math.sqrt(self.down.noise * self.across.noise) * self._rounding
        return relative / _TOLERANCE[self.itemsize]

    @property
    def most_energy(self) -> float:
        """The squares of the summed products may add up to this many times those of the results."""
        return self.down.energy * self.across.energy * (_ACCEPTED_ERROR / self.error) ** 2

    @property
    def most_tile_energy(self) -> float:
        """Of a tile's sums for one filter, over those of any result's own window and weights."""
        return (_CELL_TOLERANCE[self.itemsize] / (_DEVIATIONS * self._rounding)) ** 2

    @property
    def most_window_energy(self) -> float:
        """Of all of a tile's windows, over that of the weakest.

        Sums that cancel between channels do not show their rounding errors. So the input alone
        must pass too, with the sums that random weights would give.
        """
        terms = min(self.channels, _EVEN_CHANNELS) * self.taps
        return self.most_tile_energy * terms / (self.down.energy * self.across.energy)

    def suffices(self, fewest_terms: int) -> bool:
        """Whether random data passes the guard, even at a corner that has only so many terms."""
        down, across = self.down, self.across
        positions = down.positions * across.positions
        tile = down.energy * across.energy * positions * self.channels * self.taps
        # The fewer the terms, the further their energy and that of their weights can fall short.
        shortfall = 3 * (1 + 16 / fewest_terms) ** 2
        suits_corners = tile * shortfall <= self.most_tile_energy * fewest_terms**2
        return self.error <= _PLANNED_ERROR and (positions == 1 or suits_corners)
