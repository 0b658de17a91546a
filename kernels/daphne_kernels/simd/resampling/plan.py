"""What the resampling kernel and its generator agree on."""

from typing import Generic, NamedTuple

from daphne_kernels.simd.runtime.tasks import Number
from daphne_kernels.simd.units import VectorUnit


class ResamplingPlan(NamedTuple):
    is_last_axis: bool  # then a task has a line for each lane, and transposes them
    unit: VectorUnit
    itemsize: int


class Arguments(NamedTuple, Generic[Number]):
    images: Number
    result: Number
    lines: Number
    size: Number
    out: Number
    inner: Number
    starts: Number  # of each target's terms, and their end
    sources: Number  # of each term
    weights: Number
    zeros: Number  # that each target's sum starts from, with a sign
