"""What both ways to compute attention share: a task's operands, and the running softmax."""

import math

from daphne_kernels.simd.attention.plan import Arguments, Sizes
from daphne_kernels.simd.codegen.builder import Int, TaskCode, Vector
from daphne_kernels.simd.codegen.lanewise import compare, divide, where
from daphne_kernels.simd.lines.line import larger, like


class Block:
    """Some queries of one head of one sample. Each pointer is at their first feature."""

    def __init__(self, code: TaskCode, sizes: Sizes[Int], task: Int) -> None:
        given = Arguments(*code.arguments)
        pair, block = divmod(task, sizes.blocks)
        sample, head = divmod(pair, sizes.heads)
        first = block * sizes.task_queries
        self.count = (sizes.queries - first).at_most(sizes.task_queries)
        self.first_sees = sizes.first_sees + first
        self.scale = code.floats(given.scale).broadcast()
        features, outputs = head * sizes.features, head * sizes.outputs
        features_of_query = sample * sizes.query_sample_step + first * sizes.query_step + features
        self.queries = code.floats(given.queries) + features_of_query
        self.keys = code.floats(given.keys) + (sample * sizes.key_sample_step + features)
        self.values = code.floats(given.values) + (sample * sizes.value_sample_step + outputs)
        self.mask = code.floats(given.mask) + sample * sizes.mask_sample_step
        self.mask += head * sizes.mask_head_step + first * sizes.mask_query_step
        self.result_step = sizes.heads * sizes.outputs
        self.result = code.floats(given.result) + outputs
        self.result += (sample * sizes.queries + first) * self.result_step
        self._all_keys = sizes.keys
        self._has_outliers = code.integers(given.has_outliers).integer().differs(0)

    def keys_for(self, queries: Int) -> Int:
        """How many keys the block's first so many queries have to go through."""
        seen = (self.first_sees + queries - 1).at_most(self._all_keys)
        return self._has_outliers.select(self._all_keys, seen)


def shift_for(peak: Vector) -> Vector:
    """What is taken from the scores. Until a query has seen a key, its peak is minus infinity."""
    return where(compare(peak, ">", like(peak, -math.inf)), peak, like(peak, 0))


def normalizer(total: Vector) -> Vector:
    """The largest score alone adds 1 to the total, so less means that no key was seen."""
    return divide(like(total, 1), larger(like(total, 1), total))
