"""How the filters are repacked, so that a vector holds one weight of neighbouring filters.

A block of filters has a row for each channel and tap. Then follow a row for each tap with its
energy over all channels, and one with two facts about the block's weights.
"""

from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

from daphne_kernels.simd.units import VectorUnit

VECTORS = 2  # in a block of filters

Given = TypeVar("Given")


class Fact(IntEnum):
    """The vectors of a block's last row. Their lanes are positive if the fact is known to hold."""

    HAS_NEGATIVE = 0
    HAS_FRACTION = 1


class PackingArguments(NamedTuple, Generic[Given]):
    filters: Given
    packed: Given
    count: Given  # type: ignore[assignment]
    channels: Given
    taps: Given


class PackingPlan(NamedTuple):
    """A task is a block."""

    unit: VectorUnit
    itemsize: int
