"""The loop that applies an optimizer's rule to a run of one parameter's cells."""

from daphne_kernels.reference.optimizers import RULES
from daphne_kernels.simd.codegen import lanewise
from daphne_kernels.simd.codegen.builder import Code, TaskCode, Vector
from daphne_kernels.simd.optimizers.plan import Arguments, OptimizerPlan


def generate(plan: OptimizerPlan) -> Code:
    code = TaskCode(plan.unit, plan.itemsize, len(Arguments._fields))
    given, columns = Arguments(*code.arguments), 2 + 2 * plan.results + 1
    numbers = [(code.floats(given.numbers) + at).broadcast() for at in range(plan.numbers)]
    for task in code.tasks():
        row = code.integers(given.table) + task * columns
        start, stop, *addresses = ((row + at).integer() for at in range(columns))
        arrays = [code.floats(each) for each in addresses]
        for at, mask in lanewise.vectors(code, start, stop):
            old = [(each + at).load(mask=mask) for each in arrays[: -plan.results]]
            new = RULES[plan.rule](Vector.sqrt, *old, *numbers)
            for result, cells in zip(arrays[-plan.results :], new, strict=True):
                (result + at).store(cells, mask)
    return code
