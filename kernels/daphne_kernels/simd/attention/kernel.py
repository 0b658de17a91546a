"""The scheduler of attention."""

import math
from typing import Any

import numpy as np

from daphne_kernels.reference.features.attention import Heads
from daphne_kernels.registry import Cannot, Slower
from daphne_kernels.rounding import ceil_div, round_up
from daphne_kernels.simd import units
from daphne_kernels.simd.attention.plan import (
    CHUNK,
    PADDING,
    PANEL_VECTORS,
    Arguments,
    AttentionPlan,
    Sizes,
)
from daphne_kernels.simd.lines import kernel as lines
from daphne_kernels.simd.operands import refusal
from daphne_kernels.simd.runtime.generated import Task, for_plan
from daphne_kernels.simd.schedule.builder import Schedule
from daphne_kernels.simd.schedule.kernel import Scheduled
from daphne_kernels.simd.schedule.places import Buffer

_FEWEST_PRODUCTS = 1 << 19
_TASK_QUERIES = 128  # at most. They share each copy of a chunk's values.
_WORK_PER_SCORE = 20
_NO_RUN: Any = None


@Scheduled
def attention(
    schedule: Schedule, queries: Buffer, keys: Buffer, values: Buffer, mask: Any, heads: Heads
) -> Any:
    """In a schedule, the first three may also be samples x tokens x features, with any strides."""
    if declined := _declined(schedule, heads, queries, keys, values, mask):
        return declined
    batch, dtype, unit = queries.shape[0], queries.dtype, units.required()
    operands = [
        _by_token(schedule, each, tokens)
        for each, tokens in ((queries, heads.queries), (keys, heads.keys), (values, heads.keys))
    ]
    mask, mask_steps = _with_steps(schedule, mask, heads)
    lanes = unit.vector_bytes // dtype.itemsize
    width = PANEL_VECTORS * lanes
    by_query = heads.queries <= width // 4
    blocks = heads.queries if by_query else ceil_div(heads.queries, _TASK_QUERIES)
    task_queries = 1 if by_query else round_up(ceil_div(heads.queries, blocks), width)
    sizes = Sizes(
        *(heads.count, heads.queries, heads.keys, heads.features, heads.outputs, heads.first_sees),
        *(task_queries, ceil_div(heads.queries, task_queries)),
        *(round_up(heads.features, lanes), round_up(heads.outputs + PADDING, lanes)),
        *(step // dtype.itemsize for each in operands for step in each.strides[:2]),
        *mask_steps,
    )
    has_outliers = schedule.flag()
    if heads.is_causal and heads.queries > width:
        _look_for_outliers(schedule, operands, mask, heads, has_outliers)
    result = schedule.empty((batch, heads.queries * heads.count * heads.outputs), dtype)
    kind = mask and ("scores" if sizes.mask_query_step and not by_query else "keys")
    table, scale = np.array(sizes, np.int64), np.array([heads.scale], dtype)
    queries, keys, values = operands
    arguments = Arguments[Any](table, queries, keys, values, mask or 0, result, scale, has_outliers)
    scores = batch * math.prod(heads.score_dims)
    scratch = (CHUNK + max(PADDING, lanes)) * width + (CHUNK + width) * sizes.output_room
    scratch += task_queries * (2 + sizes.feature_room + sizes.output_room)
    schedule.launch(
        for_plan(AttentionPlan(by_query, kind, unit, dtype.itemsize)),
        arguments,
        batch * heads.count * sizes.blocks,
        scores
        * (heads.features + heads.outputs + _WORK_PER_SCORE)
        / lanes
        * (4 if by_query else 1),
        task=Task(scratch_bytes=scratch * dtype.itemsize),
    )
    return result


def _declined(schedule: Schedule, heads: Heads, queries: Any, *others: Buffer | None) -> Any:
    if found := refusal(queries):
        return found
    if any(each and each.dtype != queries.dtype for each in others):
        return Cannot("its operands must all be f32 or all f64")
    scores = queries.shape[0] * math.prod(heads.score_dims)
    if not (scores and heads.features and heads.outputs):
        return Cannot("there are no cells", hard_data=True)
    if others[-1] and heads.mask_dims[2] != heads.keys:
        return Cannot("the mask has no value for each key")
    if schedule.takes_small_work or scores * (heads.features + heads.outputs) >= _FEWEST_PRODUCTS:
        return None
    return Slower("there are too few cells", _NO_RUN)


def _by_token(schedule: Schedule, cells: Buffer, tokens: int) -> Buffer:
    """As samples x tokens x features, with the features adjacent."""
    if cells.strides[-1] != cells.itemsize:
        cells = schedule.contiguous(cells)
    if len(cells.shape) == 3:
        return cells
    features = cells.shape[1] // tokens
    strides = cells.strides[0], features * cells.itemsize, cells.itemsize
    return cells._replace(shape=(cells.shape[0], tokens, features), strides=strides)


def _with_steps(schedule: Schedule, mask: Buffer | None, heads: Heads) -> tuple[Any, list[int]]:
    """The steps are to the next sample, head and query."""
    if mask is None:
        return None, [0, 0, 0]
    dims = mask.shape[0], *heads.mask_dims
    steps = [math.prod(dims[axis + 1 :]) if dims[axis] > 1 else 0 for axis in range(3)]
    return schedule.contiguous(mask), steps


def _look_for_outliers(
    schedule: Schedule, operands: list[Buffer], mask: Buffer | None, heads: Heads, flag: Buffer
) -> None:
    """Keys that a query does not see are skipped, unless they could make its result NaN."""
    largest = float(np.finfo(operands[0].dtype).max)
    safe = math.sqrt(largest / (4 * heads.features) / max(1, abs(heads.scale)))
    for each in operands:
        samples, tokens, features = each.shape
        if samples > 1 and each.strides[0] != tokens * each.strides[1]:
            each = schedule.contiguous(each)
        rows = each._replace(shape=(samples * tokens, features), strides=each.strides[1:])
        lines.launch(schedule, "outliers", rows, [flag, np.array([-safe, safe], each.dtype)])
    if mask:
        bounds = np.array([-np.inf, largest / 2], mask.dtype)
        rows = mask.reshape(mask.size // heads.keys, heads.keys)
        lines.launch(schedule, "outliers", rows, [flag, bounds])
