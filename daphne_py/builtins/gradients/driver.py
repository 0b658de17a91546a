"""One call of `grad`: tapes its argument, runs the function, and collects the gradients."""

from collections.abc import Sequence
from typing import Any

from daphne_kernels.gradient import unchanged
from daphne_py.builtins.generation import fill
from daphne_py.builtins.gradients.backward import Backward
from daphne_py.builtins.gradients.tape import Entry, Tape
from daphne_py.builtins.gradients.terms import ValueTerm, term_of
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.casts import to_scalar, wrong_type
from daphne_py.values.containers import Dict, List, leaves, with_leaves
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix
from daphne_py.values.taped import as_constant, settled, source_of, untaped
from daphne_py.values.types import OF_SCALAR, STR, ValueType
from daphne_py.values.value import Value, describe


def differentiate(
    site: Site, function: Function, argument: Value, others: Sequence[Value]
) -> list[Value]:
    """The function's results, with the gradient after the first."""
    current = site.context.executor
    chainer = site.context.chainer if site.context.computes else None
    tape = current if isinstance(current, Tape) else Tape(current, chainer() if chainer else None)
    return site.context.run_with(tape, _differentiate, site, tape, function, argument, others)


def _differentiate(
    site: Site, tape: Tape, function: Function, argument: Value, others: Sequence[Value]
) -> list[Value]:
    members = differentiable_members(argument)
    # An entry of its own tells the argument from the same value in another place.
    entries = [
        Entry(site, None, {0: source} if (source := source_of(each)) else {}, (unchanged,))
        for each in members
    ]
    followed = (entry.follow(untaped(each)) for entry, each in zip(entries, members, strict=True))
    tape.depth += 1
    try:
        results = function.call([with_leaves(argument, followed), *others], None)
    finally:
        tape.depth -= 1
    require_loss(function.name, results)
    backward = Backward(entries, keeps_tape=tape.depth > 0)
    source = source_of(results[0])
    if not tape.depth:
        results = [as_constant(each) for each in results]
    if source and entries:
        backward.run(source, fill(site, source[0].outlines[source[1]][1].scalar(1), 1, 1))
    gradients = (
        gradient_like(site, backward.taken(site, (entry, 0)), each)
        for entry, each in zip(entries, members, strict=True)
    )
    return [results[0], with_leaves(argument, gradients), *results[1:]]


def number_type(value: Any) -> ValueType | None:
    found = value.type if type(value) is Matrix else OF_SCALAR.get(type(value))
    return None if found is STR else found


def differentiable_members(argument: Value) -> list[Any]:
    members = leaves(argument)
    what = "what `grad` differentiates for"
    if isinstance(argument, List | Dict):
        for each in members:
            if not number_type(each):
                advice = "pass it to the function as a further argument"
                raise wrong_type(f"each member of {what}", "a number or a matrix", each, advice)
    elif not ((found := number_type(argument)) and found.is_float):
        hint = "write 2.0 for 2, or cast it with as.f64()" if found else None
        raise wrong_type(what, "a float, a matrix of floats, a list or a dict", argument, hint)
    return members


def require_loss(name: str, results: Sequence[Any]) -> None:
    if not results:
        raise DaphneError("gradient", f"`{name}` returns nothing, so it has no gradient")
    first = results[0]
    is_matrix = type(first) is Matrix
    if not number_type(first) or (is_matrix and first.shape != (1, 1)):
        message = f"a gradient is that of a scalar, but `{name}` returns {describe(first)}"
        hint = "sum() or mean() gives a scalar" if is_matrix else None
        raise DaphneError("gradient", message, hint=hint)


def gradient_like(site: Site, term: ValueTerm | None, like: Any) -> Value:
    """A scalar, or a matrix with dims, as `like` is. It is zero where there is no term."""
    own = term_of(site, like)
    matrix = settled(term.matrix()) if term else fill(site, own.type.scalar(0), *own.shape)
    return site.with_dims(matrix, own.shape) if type(like) is Matrix else to_scalar(matrix, "")
