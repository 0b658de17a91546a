"""Gives a program the arrays of a call. Those in large containers are bound only once."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from daphne_kernels.registry import Array
from daphne_kernels.simd.schedule.program import Binding, Program
from daphne_py.graph.replay.arguments import Digest


class _Partial(NamedTuple):
    containers: list[tuple[Any, int]]  # weak references to their digests, and their positions
    binding: Binding
    missing: list[int]


def bound(
    program: Program, numbers: Sequence[int], arguments: Digest, constants: Sequence[Array]
) -> Binding:
    """`numbers` has the leaf's number for each of the program's operands."""
    matrices = arguments.matrices

    def operand(position: int) -> tuple[int, Array, Any]:
        if (number := numbers[position]) >= len(matrices):
            return position, constants[number - len(matrices)], None
        storage: Any = matrices[number].storage
        return position, storage.array, storage.kept() if position in program.keeping else None

    if not (large := arguments.large):
        return program.bind(map(operand, range(len(numbers))))
    first = large[0][0]
    partial = first.bindings.get(program)
    if partial is None or [(each(), start) for each, start in partial.containers] != large:
        # It holds the other containers' arrays too, so it must go when one of them changes.
        owner = weakref.ref(first)

        def forget(_: object) -> None:
            if digest := owner():
                digest.bindings.clear()

        known = {at for each, start in large for at in range(start, start + len(each.matrices))}
        partial = first.bindings[program] = _Partial(
            [(weakref.ref(each, forget), start) for each, start in large],
            program.bind(operand(at) for at, number in enumerate(numbers) if number in known),
            [at for at, number in enumerate(numbers) if number not in known],
        )
    return program.bind(map(operand, partial.missing), partial.binding)
