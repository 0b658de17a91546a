"""The kernel that packs all of a right factor ahead of its product. A task is a panel."""

from typing import Generic, Literal, NamedTuple

from daphne_kernels.simd.matmul.plan import Number
from daphne_kernels.simd.units import VectorUnit


class PackingArguments(NamedTuple, Generic[Number]):
    source: Number
    target: Number
    places: Number  # for each term, the row of the target at which the first panel has it
    terms: Number
    step: Number
    depth: Number  # the rows that a panel has for each chunk
    group_columns: Number
    group_panels: Number


class PackingPlan(NamedTuple):
    unit: VectorUnit
    itemsize: int
    vectors: int
    layout: Literal["rows", "columns"]
