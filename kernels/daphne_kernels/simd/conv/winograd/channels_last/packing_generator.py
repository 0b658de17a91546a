"""Generates the repacking of filters, and finds what the guard must know of them."""

from daphne_kernels.simd.codegen import transpose
from daphne_kernels.simd.codegen.builder import Code, TaskCode, Variable
from daphne_kernels.simd.conv.winograd.channels_last.guard import Facts
from daphne_kernels.simd.conv.winograd.channels_last.packing_plan import (
    VECTORS,
    Fact,
    PackingArguments,
    PackingPlan,
)


def generate(plan: PackingPlan) -> Code:
    code = TaskCode(plan.unit, plan.itemsize, len(PackingArguments._fields))
    given, lanes = PackingArguments(*code.arguments), code.lanes
    block, terms = VECTORS * lanes, given.channels * given.taps
    for task in code.tasks():
        packed = code.floats(given.packed) + task * (terms + given.taps + 1) * block
        energies, facts = packed + terms * block, Facts(code)
        for lane in code.range(0, block, lanes):
            # The last filter repeats, so that the lanes beyond it pass the guard as it does.
            numbers = [(task * block + lane + nth).at_most(given.count - 1) for nth in range(lanes)]
            rows = [code.floats(given.filters) + number * terms for number in numbers]
            for first in code.range(0, terms, lanes):
                inside = code.lanes_between(0, terms - first)
                square = transpose.columns(code, [row + first for row in rows], inside)
                for nth, weights in enumerate(square):
                    (packed + ((first + nth).at_most(terms) * block + lane)).store(weights)
            for tap in code.range(0, given.taps):
                energy = Variable(code.zeros())
                for term in code.range(tap, terms, given.taps):
                    weights = (packed + (term * block + lane)).load()
                    energy.add_product(weights, weights)
                    facts.add(weights)
                (energies + (tap * block + lane)).store(energy.value)
        for fact in Fact:
            (energies + (given.taps * block + fact * lanes)).store(facts.found(fact))
    return code
