"""What the kernels on lines and their generator agree on."""

from typing import NamedTuple

from daphne_kernels.simd.units import VectorUnit


class LinePlan(NamedTuple):
    """All that the code depends on. Sizes are arguments, so one kernel serves every layer."""

    formula: str  # the name of a formula in `generator`
    options: tuple[bool, ...]  # what that formula takes after its line
    unit: VectorUnit
    itemsize: int


# The source, its lines, their length, its pitch and a task's lines. The formula's own follow.
FIXED_ARGUMENTS, OWN_ARGUMENTS = 5, 8
