"""What the kernels on groups of planes and their generator agree on."""

from typing import Generic, NamedTuple

from daphne_kernels.simd.runtime.tasks import Number
from daphne_kernels.simd.units import VectorUnit


class GroupPlan(NamedTuple):
    """A group is the planes that share their moments. Sizes are arguments."""

    work: str  # "moments" or "gradients"
    # Whether a group is some channels of one image, and not one channel of all images.
    is_within_image: bool
    is_gated: bool  # whether the gradient counts only where `gate` is above 0
    unit: VectorUnit
    itemsize: int


class Arguments(NamedTuple, Generic[Number]):
    planes: Number  # in a group
    plane: Number  # cells
    channels: Number
    images: Number
    # Two f64 for each group: its mean and variance. Or for each channel of each group: the
    # gradients of gamma and beta.
    sums: Number
    result: Number
    gradient: Number
    gate: Number
    gamma: Number
    # For groups across images, the means and the inverse deviations. Otherwise `mean` is eps.
    mean: Number
    inverse_deviation: Number
