"""Emits an epilogue, on a vector of neighbouring channels that a kernel is about to store."""

from collections.abc import Sequence

from daphne_kernels.epilogues import Epilogue
from daphne_kernels.simd.codegen.builder import Code, Flag, Index, Int, Vector, joined
from daphne_kernels.simd.codegen.lowering import Term
from daphne_kernels.simd.codegen.vector_math import VectorTarget


class EpilogueCode(VectorTarget):
    """For each further operand, `accesses` has what `operands.accesses` gives, and an address."""

    def __init__(
        self, code: Code, steps: Epilogue, accesses: Sequence[str], addresses: Sequence[Int]
    ) -> None:
        super().__init__(code, code.lanes)
        self.steps, self.operands = steps, list(zip(accesses, addresses, strict=True))

    def __call__(
        self, sums: Vector, channel: Index, cell: Index, mask: Flag | None = None
    ) -> Vector:
        """`channel` and `cell` are the first lane's column, and its place in the whole result."""
        return self.together([sums], [(channel, cell)], mask)[0]

    def together(
        self, parts: Sequence[Vector], places: Sequence[tuple[Index, Index]], mask: Flag | None
    ) -> list[Vector]:
        """The same for 1, 2 or 4 vectors, which hides the latency of a long epilogue."""
        code, sums = self.code, joined(parts)
        self.lanes = sums.ir.type.count
        terms: list[Term] = []
        for name, dtype, inputs in self.steps:
            if name != "operand":
                terms.append(self.operation(name, [terms[at] for at in inputs], dtype))
            elif inputs[0] == 0:
                terms.append(Term(sums.ir, dtype))
            else:
                access, address = self.operands[inputs[0] - 1]
                start = code.floats(address)
                if access == "number":
                    cells = start.load(1).pick([0] * self.lanes)
                else:
                    offsets = (channel if access == "row" else cell for channel, cell in places)
                    cells = joined([(start + each).load(mask=mask) for each in offsets])
                terms.append(Term(cells.ir, dtype))
        found = Vector(code, terms[-1].handle) if terms else sums
        if len(parts) == 1:
            return [found]
        return [found.pick(range(at, at + code.lanes)) for at in range(0, self.lanes, code.lanes)]
