"""Generates the repacking of filters, and finds what the guard must know of them."""

from daphne_kernels.simd.codegen import lanewise, transpose
from daphne_kernels.simd.codegen.builder import Code, TaskCode, Variable
from daphne_kernels.simd.conv.winograd.channels_last.guard import Facts
from daphne_kernels.simd.conv.winograd.channels_last.packing_plan import (
    VECTORS,
    Fact,
    PackingArguments,
    PackingPlan,
)

_SAMPLES = 128  # about so many of a block's vectors are looked at for its facts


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
            for first, inside in lanewise.vectors(code, 0, terms):
                square = transpose.columns(code, [row + first for row in rows], inside)
                for nth, weights in enumerate(square):
                    # Rows beyond the last term land among the energies, which are written later.
                    term = first + nth if inside is None else (first + nth).at_most(terms)
                    (packed + (term * block + lane)).store(weights)
        for tap in code.range(0, given.taps):
            held = [Variable(code.zeros()) for _ in range(VECTORS)]
            for term in code.range(tap, terms, given.taps):
                row = (packed + term * block).vectors(VECTORS)
                for energy, weights in zip(held, row, strict=True):
                    energy.add_product(weights, weights)
            for nth, energy in enumerate(held):
                (energies + (tap * block + nth * lanes)).store(energy.value)
        # A fact that the sample misses costs time, but no accuracy.
        for at in code.range(0, terms * block, (terms // _SAMPLES * 2 + 1) * lanes):
            facts.add((packed + at).load())
        for fact in Fact:
            (energies + (given.taps * block + fact * lanes)).store(facts.found(fact))
    return code
