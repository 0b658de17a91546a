"""Finds the integers that are the same in every pass, such as the length of `i * k:(i + 1) * k`."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import product
from typing import TypeAlias

from daphne_kernels.simd.scalar.plan import Constant, Operand
from daphne_py.runtime.jit.values import MOST_CELLS, Number, Unsupported

# The factor of each product of registers. The empty product is 1.
Polynomial: TypeAlias = dict[tuple[Operand, ...], int]
_SIGNS = {"convert": (1,), "negative": (-1,), "add": (1, 1), "subtract": (1, -1)}
_MOST_TERMS = 8


def _is_word(number: Number) -> bool:
    """All such integers wrap alike."""
    return number.type.is_integer and number.type.dtype.itemsize == 8


class Sizes:
    """Polynomials are compared only within a statement, since the next may assign registers."""

    def __init__(self) -> None:
        # Inputs that the loop never changes. Asking for one makes the code special to its value.
        self.invariants: dict[Operand, Callable[[], int]] = {}
        self._polynomials: dict[Operand, Polynomial] = {}
        self._first_results: dict[Hashable, Operand] = {}  # so that `i % 3` equals `i % 3`

    def _polynomial(self, number: Number) -> Polynomial:
        if isinstance(number.operand, Constant) and not number.type.is_float:
            return {(): int(number.operand.value)}
        return self._polynomials.get(number.operand) or {(number.operand,): 1}

    def note(self, result: Number, name: str, operands: list[Number]) -> None:
        if not all(map(_is_word, (result, *operands))):
            return
        parts = [self._polynomial(each) for each in operands]
        total: Polynomial = defaultdict(int)
        if name == "multiply":
            for (left, a), (right, b) in product(parts[0].items(), parts[1].items()):
                total[tuple(sorted(left + right))] += a * b
        elif name in _SIGNS:
            for part, sign in zip(parts, _SIGNS[name], strict=True):
                for registers, factor in part.items():
                    total[registers] += sign * factor
        else:
            key = name, *(each.type for each in operands), *(frozenset(p.items()) for p in parts)
            total[self._first_results.setdefault(key, result.operand),] = 1
        if len(total) <= _MOST_TERMS:
            self._polynomials[result.operand] = {(): 0} | {r: n for r, n in total.items() if n}

    def literal(self, number: Number) -> int | None:
        """The value, if the script's text alone gives it."""
        terms = self._polynomial(number)
        return terms[()] if set(terms) == {()} and abs(terms[()]) < 2**32 else None

    def fixed(self, number: Number, what: str) -> int:
        terms = self._polynomial(number)
        registers = dict.fromkeys(each for term in terms for each in term)
        if not registers.keys() <= self.invariants.keys():
            raise Unsupported(f"{what} may change from pass to pass")
        values = {each: self.invariants[each]() for each in registers}
        if any(abs(value) > MOST_CELLS for value in values.values()):
            raise Unsupported(f"{what} depends on a number above {MOST_CELLS}")
        return sum(n * math.prod(values[each] for each in term) for term, n in terms.items())

    def exceeds(self, size: Number, length: int) -> bool:
        """For a matrix's rows or columns, and the length of a small slice."""
        known = self.literal(size)
        return (self.invariants[size.operand]() if known is None else known) > length
