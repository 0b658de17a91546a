"""Generates attention. Keys come in chunks, and each rescales the sums of those before it."""

from daphne_kernels.simd.attention.head import Block
from daphne_kernels.simd.attention.panels import Panels
from daphne_kernels.simd.attention.plan import Arguments, AttentionPlan, Sizes
from daphne_kernels.simd.attention.single_query import single_query
from daphne_kernels.simd.codegen.builder import Code, TaskCode


def generate(plan: AttentionPlan) -> Code:
    code = TaskCode(plan.unit, plan.itemsize, len(Arguments._fields))
    table = code.integers(Arguments(*code.arguments).sizes)
    sizes = Sizes(*((table + at).integer() for at in range(len(Sizes._fields))))
    for task in code.tasks():
        block = Block(code, sizes, task)
        if plan.by_query:
            single_query(code, plan, sizes, block)
        else:
            Panels(code, plan, sizes, block).run()
    return code
