"""The pass from a result back along the tape."""

from functools import partial
from typing import Any

from daphne_kernels.gradient import Jointly, Region, Term
from daphne_kernels.reference.elementwise import add, multiply
from daphne_py.builtins.gradients.tape import Entry
from daphne_py.builtins.gradients.terms import ValueTerm, term_of
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import FAILURES, DaphneError, located
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.taped import HOLD_CONSTANT, Source


class Backward:
    """The gradients so far. One with an axis of size 1 stands for its repetition along it."""

    def __init__(self, arguments: list[Entry], keeps_tape: bool) -> None:
        self.arguments = arguments
        self.keeps_tape = keeps_tape  # for an outer `grad`, which goes through it again
        self.gradients: dict[Source, Matrix] = {}

    def run(self, result: Source, seed: Matrix) -> None:
        self.gradients[result] = seed
        entries = self._on_the_way(result[0])
        needed = {*self.arguments, *entries}
        while entries:
            entry = entries.pop()
            try:
                if profile := entry.site.context.profile:
                    work = partial(self._go_through, entry, needed)
                    profile.backward(entry.site, entry.statements, work)
                else:
                    self._go_through(entry, needed)
            except FAILURES as failure:
                raise located(failure, entry.site.span) from failure.__cause__
            if not self.keeps_tape:
                entry.pullbacks = None

    def _on_the_way(self, last: Entry) -> list[Entry]:
        """What lies between the arguments and the result, oldest first."""
        newest_argument = self.arguments[-1].serial
        reached, waiting = set(), [last]
        while waiting:
            entry = waiting.pop()
            if entry.serial > newest_argument and entry not in reached:
                reached.add(entry)
                waiting += [source for source, _ in entry.sources.values()]
        dependent, entries = set(self.arguments), []
        for entry in sorted(reached, key=lambda each: each.serial):
            if any(source in dependent for source, _ in entry.sources.values()):
                dependent.add(entry)
                entries.append(entry)
        return entries

    def _go_through(self, entry: Entry, needed: set[Entry]) -> None:
        site, pullbacks = entry.site, entry.pullbacks
        traits = entry.operation and entry.operation.traits
        # The rules of the binary operators broadcast, so they need no repetition spelled out.
        terms = [
            self.taken(site, (entry, at), whole=not (traits and traits.takes_out))
            for at in range(len(entry.outlines))
        ]
        if all(each is None for each in terms):
            return
        incoming = terms[0] if len(terms) == 1 else tuple(terms)
        joint = pullbacks.pullback(incoming) if type(pullbacks) is Jointly else None
        found = []
        for at, source in entry.sources.items():
            if source[0] not in needed:
                continue
            if joint is not None:
                found.append((source, joint[at]))
            elif type(pullbacks) is tuple and at < len(pullbacks) and (pullback := pullbacks[at]):
                found.append((source, pullback(incoming)))
            else:
                raise _no_rule(entry)
        del terms, incoming, joint  # so that a sum can overwrite a gradient
        over = entry.outlines[0][0] if traits and traits.cellwise else None
        while found:
            self._add(site, *found.pop(), over)

    def taken(self, site: Site, source: Source, whole: bool = True) -> ValueTerm | None:
        """The gradient, which is no longer kept here."""
        if source not in self.gradients:
            return None
        shape, value_type = source[0].outlines[source[1]]
        term = term_of(site, self.gradients.pop(source))
        if whole and term.shape != shape:
            pair = [_matrix(term.filled(1, shape)), term.value]
            term = term_of(site, site.apply(multiply, pair, (shape, value_type)))
        return term

    def _add(self, site: Site, source: Source, part: Any, over: Shape | None) -> None:
        shape, value_type = source[0].outlines[source[1]]
        if part is None:
            return
        if type(part) is Region:
            rows, cols, values = part
            if (total := self.taken(site, source)) is None:
                zeros = _matrix(values.filled(0, shape))
                total = term_of(site, site.cast(zeros, value_type))
                del zeros
            else:
                values = total.region(rows, cols) + values
            self.gradients[source] = _matrix(total.assigned(rows, cols, values))
            return
        pair = [site.cast(_matrix(_summed(part, over or shape, shape)), value_type)]
        if source in self.gradients:
            pair.insert(0, self.gradients.pop(source))
            (height, width), other = pair[0].shape, pair[1].shape
            both = other[0] if height == 1 else height, other[1] if width == 1 else width
            pair = [site.apply(add, pair, (both, value_type))]
        self.gradients[source] = pair[0]


def _matrix(term: Term) -> Matrix:
    assert isinstance(term, ValueTerm)
    return term.matrix()


def _summed(gradient: Term, over: Shape, shape: Shape) -> Term:
    """A gradient that stands for the shape `over`, for an operand that was broadcast to that."""
    if gradient.shape == over == shape:
        return gradient
    narrow = [axis for axis in (0, 1) if shape[axis] == 1]
    for repeats in [over[axis] for axis in narrow if gradient.shape[axis] == 1 != over[axis]]:
        gradient = gradient * repeats
    if axes := [axis for axis in narrow if gradient.shape[axis] != 1]:
        gradient = gradient.sum(axes[0] if len(axes) == 1 else None)
    return gradient


def _no_rule(entry: Entry) -> DaphneError:
    message = f"`{entry.site.span.text}` has no gradient rule, but the result depends on it"
    return DaphneError("gradient", message, hint=HOLD_CONSTANT)
