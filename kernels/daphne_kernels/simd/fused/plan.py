"""What the fused kernel and its generator agree on."""

from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.fusion import Step
from daphne_kernels.simd.units import VectorUnit

SUMS = ("total", "mean")


class Sizes(NamedTuple):
    """The start of the table that the code reads. Each operand's strides follow."""

    rows: Any
    cols: Any
    tile_rows: Any
    tile_cols: Any
    tiles_across: Any
    ways: Any  # the partial results that a tile has along the axis


class FusedPlan(NamedTuple):
    """All that the code depends on. Sizes and scalars are not part of it."""

    unit: VectorUnit
    steps: tuple[Step, ...]
    accesses: tuple[str, ...]  # for each operand: "cell", "column", "dense" or "strided"
    aggregate: str | None
    axis: int | None
    accumulator: np.dtype[Any]
    is_interleaved: bool = False  # see `summation`
