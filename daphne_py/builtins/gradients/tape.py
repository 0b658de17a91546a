"""The executor that notes, for each operation on a followed value, how to go back through it."""

import itertools
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from daphne_kernels.gradient import Composed, Pullbacks
from daphne_kernels.registry import Operation
from daphne_py.builtins.gradients.terms import ValueTerm, term_of
from daphne_py.builtins.site import Executor, Site
from daphne_py.values.casts import to_scalar
from daphne_py.values.containers import borrows
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.storage.base import Spec
from daphne_py.values.taped import (
    Source,
    TapedCell,
    is_postponed,
    settled,
    source_of,
    taped,
    unwrapped,
)
from daphne_py.values.types import BY_DTYPE, OF_SCALAR, ValueType

_serials = itertools.count()


class Entry:
    """One operation on the tape. It holds no cells but those that its pullbacks need."""

    __slots__ = ("operation", "outlines", "pullbacks", "serial", "site", "sources", "statements")

    def __init__(
        self,
        site: Site,
        operation: Operation | None,
        sources: dict[int, Source],
        pullbacks: Pullbacks | None,
    ) -> None:
        self.site = site
        self.operation = operation
        self.sources = sources  # of the followed operands, by their positions
        self.pullbacks = pullbacks  # None if there is no rule
        self.outlines: list[tuple[Shape, ValueType]] = []  # of the results
        self.serial = next(_serials)
        self.statements = profile.statements() if (profile := site.context.profile) else ()

    def follow(self, result: Any) -> Any:
        """The operation's next result, taped if it holds floats."""
        if type(result) is Matrix:
            outline = result.shape, result.type
        else:
            outline = (1, 1), OF_SCALAR[type(result)]
        self.outlines.append(outline)
        return taped(result, (self, len(self.outlines) - 1)) if outline[1].is_float else result


class Tape(Executor):
    """One serves nested calls of `grad`: an inner pass backward is taped like any other work."""

    computes = False

    def __init__(self, inner: Executor, chainer: Executor | None = None) -> None:
        self.inner = inner
        self._worker = chainer or inner  # which may postpone a result
        self.depth = 0  # how many calls of `grad` are running their function
        self._borrowing: WeakSet[ValueTerm] = WeakSet()

    def allows_shortcut(self) -> bool:
        """A followed scalar has a type of its own, for which there is none."""
        return self.inner.computes or self.inner.allows_shortcut()

    def own_borrowed(self) -> None:
        """Python is about to run, and may write the arrays that pullbacks still need."""
        for term in self._borrowing:
            if term.value is not None:
                own, source = unwrapped(term.value).copy(), source_of(term.value)
                term.value = taped(own, source) if source else own
        self._borrowing.clear()

    def apply(
        self, site: Site, operation: Operation, operands: Sequence[Any], specs: Sequence[Spec]
    ) -> Any:
        sources = {at: source for at, each in enumerate(operands) if (source := source_of(each))}
        if not sources:  # without depth, this is the last pass backward, where no script runs
            apply = self._constant if self.depth else self._worker.apply
            return apply(site, operation, operands, specs)
        operands = operands if type(operands) is list else list(operands)
        rule, pullbacks, results, followed_at = operation.gradient, None, [], list(sources)
        # A hint is for the operation as it is written, and not for those of its rule.
        unhinted = Site(site.context, site.span, None) if site.hint else site
        if not (self.depth and any(value_type.is_float for _, value_type in specs)):
            sources.clear()
        elif type(rule) is Composed:
            return _promised(rule.formula(*self._terms(unhinted, operation, operands, True)), specs)
        elif rule:
            results = [ValueTerm(unhinted, None, shape or (1, 1), kind) for shape, kind in specs]
            pullbacks = rule(
                results[0] if len(results) == 1 else tuple(results),
                *self._terms(unhinted, operation, operands, self.depth > 1),
            )
            pullbacks = _only_wanted(pullbacks, sources)
        # A postponed result may be forgotten once its wrapper goes, so that waits for this use.
        _held = []
        # In place, so that a temporary that no pullback needs can hold the result.
        for at in followed_at:
            if is_postponed(inner := unwrapped(operands[at])):
                _held.append(operands[at])
            operands[at] = inner
        del inner
        if not sources:
            return self._constant(site, operation, operands, specs)
        found = self._worker.apply(site, operation, operands, specs)
        entry = Entry(unhinted, operation, sources, pullbacks)
        followed = [entry.follow(each) for each in (found if len(specs) > 1 else [found])]
        for term, result in zip(results, followed, strict=False):
            term.value = result if self.depth > 1 else unwrapped(result)
        return tuple(followed) if len(specs) > 1 else followed[0]

    def _constant(
        self, site: Site, operation: Operation, operands: Sequence[Any], specs: Sequence[Spec]
    ) -> Any:
        """A result that is not followed, and so must not be postponed."""
        operands = operands if type(operands) is list else list(operands)
        operands[:] = map(settled, operands)
        return self.inner.apply(site, operation, operands, specs)

    def _terms(
        self, site: Site, operation: Operation, operands: list[Any], stay_taped: bool
    ) -> list[Any]:
        """The operands as a rule takes them. Only an outer `grad` needs them taped."""
        terms = []
        for each in operands:
            source = source_of(each)
            is_constant = operation.traits.cellwise and type(each) is np.ndarray
            if type(each) is TapedCell or is_constant:
                each = BY_DTYPE[each.dtype].scalar(each.item())
                each = taped(each, source) if source else each
            elif not (source or type(each) is Matrix):
                terms.append(each)
                continue
            plain = unwrapped(each) if source else each
            terms.append(term := term_of(site, each if stay_taped else plain))
            term.is_wanted = source is not None
            if borrows(plain):
                self._borrowing.add(term)
        return terms


def _only_wanted(pullbacks: Pullbacks, sources: dict[int, Source]) -> Pullbacks:
    """Drops the other pullbacks, with what they hold, and the sources that change nothing."""
    if type(pullbacks) is not tuple:
        return (pullbacks,) if callable(pullbacks) else pullbacks
    for at, pullback in enumerate(pullbacks):
        if pullback is None:
            sources.pop(at, None)
    return tuple(each if at in sources else None for at, each in enumerate(pullbacks))


def _promised(found: Any, specs: Sequence[Spec]) -> Any:
    """The terms of a composed operation as its results."""
    results = []
    for term, (shape, value_type) in zip(found if len(specs) > 1 else [found], specs, strict=True):
        matrix = term.site.cast(term.reshaped(shape or (1, 1)).matrix(), value_type)
        results.append(term.site.with_dims(matrix, shape) if shape else to_scalar(matrix, ""))
    return tuple(results) if len(specs) > 1 else results[0]
