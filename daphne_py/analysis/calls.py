"""Follows calls: of user functions, of function values, and those that `grad` makes."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

from daphne_py.analysis import operations
from daphne_py.analysis.containers import has_partial_member, weight
from daphne_py.analysis.examples import example, on_outlines
from daphne_py.analysis.expressions import Variables
from daphne_py.analysis.paths import Exits, Paths
from daphne_py.analysis.sketches import (
    Known,
    NamedFunction,
    SomeMatrix,
    SomeScalar,
    blurred,
    either,
    fingerprint,
    is_partial,
)
from daphne_py.builtins import BUILTINS
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.builtins.gradients.driver import differentiable_members, require_loss
from daphne_py.diagnostics import DaphneError, Span
from daphne_py.resolve.overloads import choose_overload, fitting_overloads, not_callable
from daphne_py.resolve.program import Functions, UserFunction
from daphne_py.syntax import nodes
from daphne_py.values.conformance import conversion_cost
from daphne_py.values.containers import leaves, with_leaves
from daphne_py.values.storage.base import Undecided

_DEEPEST_RECURSION = 8


class Calls:
    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self.functions: Functions = {}
        self.homes: dict[UserFunction, Functions] = {}  # the functions that each one sees
        self.called: set[UserFunction] = set()
        self.recursive: set[UserFunction] = set()  # those with a call that was not followed
        # The calls under way, each with the number of members in its arguments.
        self.active: list[tuple[UserFunction, int]] = []
        # Of the calls without a finding: the results, and the keys and list positions used.
        self._done: dict[Hashable, tuple[list[Known], set[Hashable]]] = {}

    def define(self, function: UserFunction, overloads: tuple[UserFunction, ...]) -> None:
        self.functions[function.node.name], self.homes[function] = overloads, self.functions
        self.forget_results()

    def forget_results(self) -> None:
        self._done.clear()

    def named(self, name: str, builtin: Builtin | None) -> Known:
        target = builtin or self.functions.get(name)
        return NamedFunction(name, target) if target else None

    def call(self, span: Span, callee: Known, values: list[Known], keywords: list[str]) -> Any:
        inference = self.paths.inference
        if not isinstance(callee, NamedFunction):
            inference.files.lose_track()
            raise Undecided if is_partial(callee) else not_callable(span.text, example(callee))
        if not isinstance(target := callee.target, Builtin):
            try:
                results = self._call_user(span, callee.name, target, values, keywords)
            except Undecided:
                inference.files.lose_track()
                inference.kinds_in_doubt |= bool(self.active) and len(target) > 1
                raise
            return results[0] if len(results) == 1 else tuple(results)
        target = target.form(len(values), keywords)
        if target is BUILTINS["grad"] or target is BUILTINS["valueAndGrad"]:
            operations.check_kinds(target, values, keywords)
            given = [values[at] for _, at in target.bound(len(values), keywords) if at is not None]
            found = self._differentiate(span, *given)
            return found[1] if target is BUILTINS["grad"] else found
        if target is BUILTINS["stopGrad"] and len(values) == 1:
            return values[0]
        return inference.call_builtin(span, target, values, keywords)

    def _differentiate(self, span: Span, *given: Known) -> tuple[Known, ...]:
        """The results of `valueAndGrad`. The gradient has the outline of the argument."""
        function, argument, *others = given
        inference = self.paths.inference
        examples = (1.0 if is_partial(each) else each for each in leaves(argument))
        differentiable_members(with_leaves(argument, examples))
        found = inference.attempt(span, lambda: self.call(span, function, [argument, *others], []))
        results = found if type(found) is tuple else (found,)
        if isinstance(function, NamedFunction):
            name = function.name
            inference.attempt(
                span, lambda: on_outlines(lambda *first: require_loss(name, first), *results[:1])
            )
        loss, *more = results or (None,)
        return loss, blurred(argument), *more

    def _call_user(
        self,
        span: Span,
        name: str,
        overloads: Sequence[UserFunction],
        values: list[Known],
        keywords: list[str],
    ) -> list[Known]:
        inference, function = self.paths.inference, _overload(overloads, values, keywords)
        members = sum(map(weight, values))
        # Recursion is followed only into the parts of a list or a dict.
        outer = [count for each, count in self.active if each is function]
        if outer and (members >= outer[-1] or len(outer) >= _DEEPEST_RECURSION):
            self.recursive.add(function)
            raise Undecided
        if function not in self.homes:
            raise Undecided
        inference.spend(members // 10)
        situation = inference.dead, inference.certain, inference.kinds_in_doubt
        key = (
            function,
            situation,
            inference.is_tallied,
            inference.files.state(),
            tuple(keywords),
            *map(fingerprint, values),
        )
        if done := self._done.get(key):
            inference.picked |= done[1]
            return done[0]
        positions = function.signature.bind(len(values), keywords)
        pairs = zip(function.signature.names, positions, strict=True)
        reports = inference.reports
        inference.calls.append((f"in `{name}`, called", span))
        with self.paths.picking() as picked:
            results = self.enter(function, {n: values[at] for n, at in pairs if at is not None})
        inference.calls.pop()
        if inference.reports == reports:
            self._done[key] = results, picked
        return results

    def enter(self, function: UserFunction, variables: Variables) -> list[Known]:
        paths, inference = self.paths, self.paths.inference
        outer = self.functions, paths.exits, inference.certain, inference.kinds_in_doubt
        self.functions, paths.exits = self.homes[function], Exits(function)
        is_call = bool(inference.calls)
        self.called.add(function)
        self.active.append((function, sum(map(weight, variables.values()))))
        for variable, spec, default in function.node.parameters:
            name = variable.name
            if name not in variables:
                variables[name] = (
                    inference.value(default, variables) if default and is_call else None
                )
            if spec:
                variables[name] = self.conformed(variables[name], spec, f"`{name}`", variable.span)
            inference.observe(variable, variables[name])
        with paths.chosen(False):
            paths.statement(function.node.body, variables)
        results, *others = paths.exits.returns or [[None] * function.result_count]
        for other in others:
            results = [either(a, b) for a, b in zip(results, other, strict=False)]
        self.active.pop()
        self.functions, paths.exits, inference.certain, inference.kinds_in_doubt = outer
        return results

    def conformed(self, value: Known, spec: nodes.TypeSpec, what: str, span: Span) -> Known:
        inference = self.paths.inference
        site = inference.site(span)
        result: Known = inference.attempt(span, lambda: operations.conform(site, value, spec, what))
        return result


def _overload(
    overloads: Sequence[UserFunction], values: list[Known], keywords: list[str]
) -> UserFunction:
    """The one that is called, whatever the unknown parts of the arguments are."""
    examples = [example(value) for value in values]
    vague = {
        at
        for at, value in enumerate(values)
        if has_partial_member(value)
        or (is_partial(value) and not (isinstance(value, SomeScalar) and value.type))
    }
    if not vague:
        return choose_overload(overloads, examples, keywords)[0]
    possible, is_decided = [], all(value is not None for value in values)
    for function in fitting_overloads(overloads, len(values), keywords):
        positions = function.signature.bind(len(values), keywords)
        specs = {
            at: parameter.type
            for at, parameter in zip(positions, function.node.parameters, strict=True)
            if at is not None and parameter.type
        }
        if all(at in vague or conversion_cost(examples[at], specs[at]) is not None for at in specs):
            possible.append(function)
            is_decided &= not any(
                specs[at].value_type
                and (specs[at].data_type == "matrix") == isinstance(values[at], SomeMatrix)
                for at in vague & specs.keys()
            )
    if len(possible) == 1:
        return possible[0]
    if possible and is_decided:
        with suppress(DaphneError):
            return choose_overload(possible, examples, keywords)[0]
    raise Undecided
