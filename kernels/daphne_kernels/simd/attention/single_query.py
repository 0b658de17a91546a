"""Emits attention for one query, with vectors along the features of keys and values."""

import functools
import math

from daphne_kernels.simd.attention.head import Block, normalizer, shift_for
from daphne_kernels.simd.attention.plan import CHUNK, AttentionPlan, Sizes
from daphne_kernels.simd.codegen import transpose
from daphne_kernels.simd.codegen.builder import Int, TaskCode, Variable, Vector
from daphne_kernels.simd.codegen.lanewise import where
from daphne_kernels.simd.codegen.vector_math import function_of
from daphne_kernels.simd.lines.line import larger, pieces


def single_query(code: TaskCode, plan: AttentionPlan, sizes: Sizes[Int], block: Block) -> None:
    lanes, lowest, scores = code.lanes, code.constant(-math.inf), code.scratch()
    sums, peak, total = scores + CHUNK, Variable(lowest), Variable(code.zeros())
    sums.clear(sizes.outputs)
    for first in code.range(0, sizes.keys, CHUNK):
        keys, earlier = (sizes.keys - first).at_most(CHUNK), peak.value
        for at in code.range(0, keys, lanes):
            key, inside = first + at, code.lanes_between(0, keys - at)
            found = _scores(code, sizes, block, key)
            if plan.mask:
                found += (block.mask + key).load(mask=inside)
            found += where(code.lanes_between(0, block.first_sees - key), code.zeros(), lowest)
            (scores + at).store(found := where(inside, found, lowest))
            peak.value = larger(found, peak.value)
        peak.value = peak.value.across_lanes(larger)
        shift, added = shift_for(peak.value), Variable(code.zeros())
        for at in code.range(0, keys, lanes):
            (scores + at).store(weights := function_of("decay", (scores + at).load() - shift))
            added.value += weights
        factor = function_of("decay", earlier - shift)
        total.value = added.value.plus_product(total.value, factor)
        values = block.values + first * sizes.value_step
        for piece in pieces(code, sizes.outputs):
            mixed = Variable(code.zeros(piece.lanes))
            for key in code.range(0, keys):
                weight = piece.each((scores + key).load(1))
                mixed.add_product(piece.of(values + key * sizes.value_step), weight)
            piece.store(sums, mixed.value.plus_product(piece.of(sums), piece.each(factor)))
    factor = normalizer(total.value.total())
    for piece in pieces(code, sizes.outputs, 1):
        piece.store(block.result, piece.of(sums) * factor)


def _scores(code: TaskCode, sizes: Sizes[Int], block: Block, first: Int) -> Vector:
    """Of a key for each lane. The last key repeats."""
    keys = [
        block.keys + (first + lane).at_most(sizes.keys - 1) * sizes.key_step
        for lane in range(code.lanes)
    ]
    totals = [Variable(code.zeros()) for _ in keys]
    for piece in pieces(code, sizes.features, 1):
        query = where(piece.mask, piece.of(block.queries) * block.scale, code.zeros())
        for total, key in zip(totals, keys, strict=True):
            total.add_product(piece.of(key), query)
    columns = transpose.transposed(code, [total.value for total in totals])
    return functools.reduce(Vector.__add__, columns)
