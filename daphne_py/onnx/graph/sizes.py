"""Sizes that are known only when the script runs, as polynomials with whole coefficients."""

import operator
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

_LONGEST = 200  # factors in one size, so that repeated arithmetic cannot grow without bound


class Unknown(NamedTuple):
    """`dim` or `cell` of a tensor and a position, or `min`, `max`, `/` or `%` of two sizes."""

    op: str
    left: Any
    right: Any

    @property
    def length(self) -> int:
        return 1 + sum(each.length for each in (self.left, self.right) if type(each) is Size)

    @property
    def is_never_negative(self) -> bool:
        if self.op in ("dim", "cell"):
            return self.op == "dim"
        return (any if self.op == "max" else all)(map(never_negative, (self.left, self.right)))


Product: TypeAlias = frozenset[tuple[Unknown, int]]  # with the exponent of each
_ONE: Product = frozenset()


class Size:
    """Never a constant: arithmetic gives an int for those. Sizes that compare equal are equal."""

    def __init__(self, terms: dict[Product, int]) -> None:
        self.terms = terms
        self.length: int = sum(each.length * power for term in terms for each, power in term)
        if self.length > _LONGEST:
            raise ValueError("its arithmetic on sizes is too long")
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Size and self.terms == other.terms

    def __add__(self, other: "Dim") -> "Dim":
        return _summed([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: "Dim") -> "Dim":
        return _summed(
            (frozenset((Counter(dict(mine)) + Counter(dict(theirs))).items()), a * b)
            for mine, a in self.terms.items()
            for theirs, b in _terms(other).items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other


Dim: TypeAlias = int | Size


def unknown(op: str, left: Any, right: Any) -> Size:
    return Size({frozenset({(Unknown(op, left, right), 1)}): 1})


def _terms(size: Dim) -> dict[Product, int]:
    return size.terms if isinstance(size, Size) else {_ONE: operator.index(size)}


def _summed(terms: Iterable[tuple[Product, int]]) -> Dim:
    total: Counter[Product] = Counter()
    for term, coefficient in terms:
        total[term] += coefficient
    left = {term: coefficient for term, coefficient in total.items() if coefficient}
    return Size(left) if left.keys() - {_ONE} else left.get(_ONE, 0)


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = total * size
    return total


def never_negative(size: Dim) -> bool:
    return all(
        coefficient >= 0 and all(each.is_never_negative for each, _ in term)
        for term, coefficient in _terms(size).items()
    )


def exact_quotient(size: Dim, divisor: Dim) -> Dim | None:
    """None unless the division is known to leave no remainder."""
    if size == divisor != 0:
        return 1
    (factors, by), *others = _terms(divisor).items()
    terms = []
    for term, coefficient in _terms(size).items():
        powers = Counter(dict(term))
        powers.subtract(dict(factors))
        if others or not by or coefficient % by or min(powers.values(), default=0) < 0:
            return None
        terms.append((frozenset((+powers).items()), coefficient // by))
    return _summed(terms)


def quotient(size: Dim, divisor: Dim) -> Dim:
    """Truncated toward zero."""
    if isinstance(size, int) and isinstance(divisor, int):
        return abs(size) // abs(divisor) * (1 if (size < 0) == (divisor < 0) else -1)
    exact = exact_quotient(size, divisor)
    return unknown("/", size, divisor) if exact is None else exact


def smaller(a: Dim, b: Dim) -> Dim:
    return a if never_negative(b - a) else b if never_negative(a - b) else unknown("min", a, b)


def larger(a: Dim, b: Dim) -> Dim:
    return b if never_negative(b - a) else a if never_negative(a - b) else unknown("max", a, b)


def are_equal(a: Dim, b: Dim) -> bool | None:
    """None if that depends on the input."""
    if a == b:
        return True
    return False if never_negative(a - b - 1) or never_negative(b - a - 1) else None


def broadcast(a: Dim, b: Dim) -> Dim | None:
    """None if it depends on the input which of them is repeated."""
    if a == b or 1 in (a, b):
        return b if a == 1 else a
    if isinstance(a, int) and isinstance(b, int):
        raise ValueError(f"the sizes {a} and {b} do not broadcast")
    for one, other in ((a, b), (b, a)):
        if isinstance(one, int) or _is_capped(other, one):
            return one
    return None


def _is_capped(size: Dim, whole: Dim) -> bool:
    """As the length of a slice of a table of positions is. It is 1 only where `whole` is."""
    return any(
        isinstance(each.right, int) and each.right > 1 and size == unknown("min", whole, each.right)
        for term in _terms(size)
        for each, _ in term
    )
