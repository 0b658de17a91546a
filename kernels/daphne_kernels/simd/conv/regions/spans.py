"""Runs of outputs along an axis that have the same taps inside the image."""

import functools
from itertools import groupby
from typing import NamedTuple

from daphne_kernels.geometry import Axis
from daphne_kernels.simd.runtime.generated import LOADED_KERNELS


class Span(NamedTuple):
    outputs: range
    taps: range


@functools.lru_cache(maxsize=LOADED_KERNELS)
def spans(axis: Axis) -> list[Span]:
    def taps(output: int) -> range:
        start = output * axis.stride - axis.padding
        first, stop = -(start // axis.dilation), -((start - axis.size) // axis.dilation)
        return range(max(first, 0), min(stop, axis.window))

    groups = ((inside, list(outputs)) for inside, outputs in groupby(range(axis.out), taps))
    return [Span(range(outputs[0], outputs[-1] + 1), inside) for inside, outputs in groups]
