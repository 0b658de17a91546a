"""What the attention kernel and its generator agree on."""

from typing import Generic, NamedTuple

from daphne_kernels.simd.runtime.tasks import Number
from daphne_kernels.simd.units import VectorUnit

CHUNK = 96  # keys whose scores and values stay in the first cache
PANEL_VECTORS = 2  # of queries
PADDING = 8  # rows that a register tile may write past the last


class AttentionPlan(NamedTuple):
    """All that the code depends on. Sizes are arguments, so one kernel serves every layer."""

    by_query: bool  # whether a task is one query, and not panels of them
    mask: str | None  # "keys" if all queries share it, or else "scores"
    unit: VectorUnit
    itemsize: int


class Arguments(NamedTuple, Generic[Number]):
    sizes: Number  # the address of the `Sizes`
    queries: Number
    keys: Number
    values: Number
    mask: Number
    result: Number
    scale: Number  # its address
    has_outliers: Number  # the address of a flag: then even keys that no query sees have a say


class Sizes(NamedTuple, Generic[Number]):
    """Steps are in cells."""

    heads: Number
    queries: Number
    keys: Number
    features: Number
    outputs: Number
    first_sees: Number  # keys. Each later query sees one more.
    task_queries: Number
    blocks: Number  # tasks for each head
    feature_room: Number  # the features, rounded up to whole vectors
    output_room: Number  # likewise, with room for a tile's padding
    query_sample_step: Number
    query_step: Number
    key_sample_step: Number
    key_step: Number
    value_sample_step: Number
    value_step: Number
    mask_sample_step: Number
    mask_head_step: Number
    mask_query_step: Number
