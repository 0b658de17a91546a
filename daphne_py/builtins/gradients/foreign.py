"""Calls that leave the language, whose work the tape cannot see."""

from collections.abc import Callable
from typing import Any, TypeAlias

from daphne_kernels.gradient import Jointly, Term
from daphne_py.builtins.gradients.driver import gradient_like, number_type
from daphne_py.builtins.gradients.tape import Entry, Tape
from daphne_py.builtins.gradients.terms import term_of
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.containers import Dict, List, leaves, with_leaves
from daphne_py.values.taped import as_constant, source_of
from daphne_py.values.value import describe

Call: TypeAlias = Callable[[list[Any]], list[Any]]


def call_foreign(site: Site, call: Call, rule: Call | None, values: list[Any]) -> list[Any]:
    """The results of `call`. `rule` takes their gradients and the arguments, and gives theirs."""
    tape, arguments = site.context.executor, List(values)
    assert isinstance(tape, Tape)
    tape.own_borrowed()
    members = leaves(arguments)
    sources = {at: source for at, each in enumerate(members) if (source := source_of(each))}
    results = List(site.context.run_with(tape.inner, call, as_constant(arguments).elements))
    if not (sources and tape.depth):
        return results.elements
    entry = Entry(site, None, sources, None)
    followed: List = with_leaves(results, (_followed(entry, each) for each in leaves(results)))

    def pullback(incoming: Any) -> list[Term | None]:
        assert rule is not None
        terms = iter(incoming if len(entry.outlines) > 1 else [incoming])
        given = (
            gradient_like(site, next(terms), each) if number_type(each) else each
            for each in leaves(results)
        )
        found = call_foreign(site, rule, None, with_leaves(results, given).elements + values)
        if len(found) > len(values):
            raise _misfit(site, counted(len(found), "gradient"), counted(len(values), "argument"))
        found += [""] * (len(values) - len(found))
        return [each for pair in zip(values, found, strict=True) for each in _fitted(site, *pair)]

    entry.pullbacks = Jointly(pullback) if rule else None
    return followed.elements


def _followed(entry: Entry, result: Any) -> Any:
    return entry.follow(result) if number_type(result) else result


def _fitted(site: Site, argument: Any, gradient: Any) -> list[Term | None]:
    """For each of the argument's leaves."""
    members = leaves(argument)
    if not any(map(source_of, members)):
        return [None] * len(members)
    pairs = []
    if type(argument) is Dict and type(gradient) is Dict:
        pairs = [(each, gradient.entries.get(key, "")) for key, each in argument.entries.items()]
    elif type(argument) is List and type(gradient) is List and argument.length == gradient.length:
        pairs = list(zip(argument.elements, gradient.elements, strict=True))
    elif (
        number_type(argument)
        and number_type(gradient)
        and (term := term_of(site, gradient)).shape == term_of(site, argument).shape
    ):
        return [term]
    if not pairs:
        raise _misfit(site, "nothing" if gradient == "" else describe(gradient), describe(argument))
    return [each for pair in pairs for each in _fitted(site, *pair)]


def _misfit(site: Site, given: str, needed: str) -> DaphneError:
    message = f"the gradient rule of `{site.span.text}` gives {given} for {needed}"
    return DaphneError("gradient", message)
