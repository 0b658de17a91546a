"""Follows statements, branches, loops and calls, and keeps track of what is certain to run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from daphne_py.analysis import operations
from daphne_py.analysis.expressions import Inference, Variables, subscripts
from daphne_py.analysis.sketches import Known, SomeScalar, blurred, either, stand_in
from daphne_py.builtins import BUILTINS
from daphne_py.builtins.casts import conform
from daphne_py.resolve.checker import exported
from daphne_py.resolve.overloads import choose_overload, fitting_overloads
from daphne_py.resolve.program import Bindings, Functions, UserFunction
from daphne_py.syntax import nodes
from daphne_py.values.casts import loop_range, to_truth
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Undecided
from daphne_py.values.types import SI64

# The passes of a loop that are followed one by one, before all the rest are taken as one.
_EXACT_PASSES = 3


class _Exits:
    """The ways out of the code at hand other than its end, as they are met."""

    def __init__(self, function: UserFunction | None = None) -> None:
        self.function = function
        self.returns: list[list[Known]] = []
        self.breaks: list[Variables] = []
        self.continues: list[Variables] = []

    def count(self) -> int:
        return len(self.returns) + len(self.breaks) + len(self.continues)


class Flow:
    """A statement takes the variables before it, and gives those after it, or None if it leaves."""

    def __init__(self, bindings: Bindings) -> None:
        self.bindings = bindings
        self.inference = Inference(bindings, self._call)
        self.functions: Functions = {}
        self.homes: dict[UserFunction, Functions] = {}  # the functions that each one sees
        self.called: set[UserFunction] = set()
        self.active: list[UserFunction] = []
        self.exits = _Exits()

    def script(self, statements: Sequence[nodes.Statement]) -> None:
        self.sequence(statements, {})
        for function in list(self.homes):
            if function not in self.called:
                with self._doubtful():
                    self._enter(function, {})

    def sequence(
        self, statements: Sequence[nodes.Statement], before: Variables
    ) -> Variables | None:
        variables: Variables | None = before
        for statement in statements:
            if variables is not None:
                variables = self.statement(statement, variables)
        return variables

    def statement(self, node: nodes.Statement, variables: Variables) -> Variables | None:
        match node:
            case nodes.Assignment():
                self._assignment(node, variables)
            case nodes.ExpressionStatement():
                if word := self.bindings.jumps.get(node):
                    (self.exits.breaks if word == "break" else self.exits.continues).append(
                        variables
                    )
                    return None
                self.inference.results(node.value, variables)
                # What follows a certain `stop` at the top level is still worth checking.
                if self._is_stop(node.value) and (self.active or not self.inference.certain):
                    return None
            case nodes.Block():
                return self.sequence(node.statements, variables)
            case nodes.If():
                return self._if(node, variables)
            case nodes.While():
                return self._while(node, variables)
            case nodes.For():
                return self._for(node, variables)
            case nodes.ForEach():
                return self._for_each(node, variables)
            case nodes.Return():
                return self._return(node, variables)
            case nodes.Function():
                function, self.functions[node.name] = self.bindings.definitions[node]
                self.homes[function] = self.functions
            case nodes.Import():
                self._import(node, variables)
        return variables

    def _is_stop(self, node: nodes.Expression) -> bool:
        if not isinstance(node, nodes.Call) or node in self.bindings.callees:
            return False
        return self.bindings.builtins.get(node) is BUILTINS["stop"]

    @contextmanager
    def _chosen(self, by_constants: bool) -> Iterator[None]:
        outer, self.inference.chosen = self.inference.chosen, by_constants
        yield
        self.inference.chosen = outer

    @contextmanager
    def _doubtful(self, dead: bool = False) -> Iterator[None]:
        """Code that may not run. If it can leave early, what follows it may not run either."""
        inference, exits = self.inference, self.exits
        before, count = (inference.certain, inference.dead), exits.count()
        inference.certain, inference.dead = False, inference.dead or dead
        if dead:
            self.exits = _Exits(exits.function)
        with self._chosen(False):
            yield
        self.exits = exits
        inference.certain, inference.dead = before[0] and exits.count() == count, before[1]

    def _copy(self, variables: Variables) -> Variables:
        self.inference.spend(len(variables) // 20)
        return dict(variables)

    def _merged(self, *ways: Variables | None) -> Variables | None:
        """What holds whichever way was taken. A variable that one of them lacks has ended."""
        reached = [way for way in ways if way is not None]
        merged = reached[0] if reached else None
        for other in reached[1:]:
            assert merged is not None
            self.inference.spend(len(merged) // 4)
            merged = {name: either(v, other[name]) for name, v in merged.items() if name in other}
        return merged

    def _assignment(self, node: nodes.Assignment, variables: Variables) -> None:
        given = self.inference.results(node.value, variables)
        results = given if type(given) is tuple else (given,)
        if len(results) != len(node.targets):
            results = (None,) * len(node.targets)
        for (variable, region), value in zip(node.targets, results, strict=True):
            variables[variable.name] = self._written(region, value, variables) if region else value

    def _written(
        self, region: nodes.Index | nodes.Filter | nodes.Member, value: Known, variables: Variables
    ) -> Known:
        known = {part: self.inference.value(part, variables) for part in nodes.operands(region)}
        if isinstance(region, nodes.Member) or isinstance(region.target, nodes.Member):
            return None
        target = known[region.target]
        self.inference.watch_comparisons(region, known)
        if not (region.rows or region.columns) and (value is None or isinstance(value, Matrix)):
            return value
        site = self.inference.site(region)
        self.inference.attempt(
            region.span,
            lambda: operations.check_write(site, target, value, *subscripts(region, known)),
        )
        return blurred(target)

    def _truth(self, node: nodes.Expression, variables: Variables) -> bool | None:
        value = self.inference.value(node, variables)
        truth = self.inference.attempt(
            node.span, lambda: operations.on_outlines(lambda x: to_truth(x, "a condition"), value)
        )
        return truth if isinstance(truth, bool) else None

    def _if(self, node: nodes.If, variables: Variables) -> Variables | None:
        def branch(statement: nodes.Statement | None, before: Variables) -> Variables | None:
            return self.statement(statement, before) if statement else before

        truth = self._truth(node.condition, variables)
        if truth is None:
            with self._doubtful():
                then = branch(node.then, self._copy(variables))
                return self._merged(then, branch(node.otherwise, variables))
        taken, skipped = (node.then, node.otherwise) if truth else (node.otherwise, node.then)
        self._never(skipped, variables)
        with self._chosen(True):
            return branch(taken, variables)

    def _never(self, statement: nodes.Statement | None, variables: Variables) -> None:
        if statement:
            with self._doubtful(dead=True):
                self.statement(statement, self._copy(variables))

    def _while(self, node: nodes.While, variables: Variables) -> Variables | None:
        def goes_on(passes: int | None, before: Variables) -> bool | None:
            return True if passes == 0 and node.body_first else self._truth(node.condition, before)

        return self._loop(node.body, variables, goes_on)

    def _for(self, node: nodes.For, variables: Variables) -> Variables | None:
        bounds = [
            self.inference.value(n, variables) for n in (node.start, node.stop, node.step) if n
        ]
        counts: range | None = self.inference.attempt(
            node.span, lambda: operations.on_outlines(lambda *known: loop_range([*known]), *bounds)
        )
        name = node.variable.name

        def goes_on(passes: int | None, before: Variables) -> bool | None:
            if counts is None or passes is None:
                before[name] = (
                    either(before[name], SomeScalar(SI64)) if name in before else SomeScalar(SI64)
                )
                return None
            if counts[passes:]:
                before[name] = counts[passes]
            return bool(counts[passes:])

        last: Variables | None = {name: counts[-1]} if counts and counts[_EXACT_PASSES:] else None
        return self._loop(node.body, variables, goes_on, last)

    def _for_each(self, node: nodes.ForEach, variables: Variables) -> Variables | None:
        def goes_on(passes: int | None, before: Variables) -> None:
            before[node.variable.name] = None

        self.inference.value(node.container, variables)
        return self._loop(node.body, variables, goes_on)

    def _loop(
        self,
        body: nodes.Statement,
        variables: Variables,
        goes_on: Callable[[int | None, Variables], bool | None],
        last: Variables | None = None,
    ) -> Variables | None:
        """`goes_on` takes the number of passes made, or None for any, and prepares the next.

        `last` is the loop's variable in its last pass, where an index that is off by one shows.
        """
        outer, certain = self.exits, self.inference.certain
        self.exits = exits = _Exits(outer.function)

        def one_pass(before: Variables) -> Variables | None:
            after = self._merged(self.statement(body, before), *exits.continues)
            exits.continues.clear()
            return after

        current: Variables | None = variables
        truth: bool | None = True
        for passes in range(_EXACT_PASSES + 1):
            if (
                current is None
                or not (truth := goes_on(passes, current))
                or passes == _EXACT_PASSES
            ):
                break
            current = one_pass(current)
        if truth is False and passes == 0:
            self._never(body, variables)
        while current is not None and truth is not False:
            with self._doubtful():
                after = one_pass(self._copy(current))
                if after is not None:
                    goes_on(None, after)
            widened = self._merged(current, after)
            assert widened is not None
            if widened.keys() == current.keys() and all(
                v is current[k] for k, v in widened.items()
            ):
                break
            current = widened
        if last and current is not None and not exits.count():
            self.inference.certain = certain
            one_pass(self._copy(current) | last)
        self.exits = outer
        outer.returns += exits.returns
        self.inference.certain = certain and not exits.returns
        return self._merged(current, *exits.breaks)

    def _return(self, node: nodes.Return, variables: Variables) -> Variables | None:
        values = [self.inference.value(value, variables) for value in node.values]
        if self.exits.function is None:
            return variables
        specs = self.exits.function.node.result_types or ()
        for position, (value, spec) in enumerate(zip(values, specs, strict=False)):
            values[position] = self._conformed(value, spec, "the result", node)
        self.exits.returns.append(values)
        return None

    def _conformed(self, value: Known, spec: nodes.TypeSpec, what: str, node: Any) -> Known:
        site = self.inference.site(node)
        result: Known = self.inference.attempt(
            node.span, lambda: operations.on_outlines(lambda x: conform(site, x, spec, what), value)
        )
        return result

    def _import(self, node: nodes.Import, variables: Variables) -> None:
        outer = self.functions
        self.inference.calls.append(("imported", node.span))
        for prefix, module in self.bindings.imports.get(node, ()):
            self.functions = {}
            own = self.sequence(module.statements, {}) or {}
            variables.update(
                {f"{prefix}.{name}": own.get(name) for name in exported(module.variables)}
            )
            outer.update(
                {f"{prefix}.{n}": self.functions[n] for n in exported(list(self.functions))}
            )
        self.inference.calls.pop()
        self.functions = outer

    def _call(self, node: nodes.Call, values: list[Known]) -> Any:
        overloads = self.functions.get(node.name)
        if not overloads:
            raise Undecided
        keywords = [keyword.name for keyword in node.keywords]
        if all(value is not None for value in values):
            examples: list[Any] = [stand_in(value) for value in values]
            function = choose_overload(overloads, examples, keywords)[0]
        else:
            function, *others = fitting_overloads(overloads, len(values), keywords)
            if others:
                raise Undecided
        if function in self.active or function not in self.homes:
            raise Undecided
        positions = zip(
            function.signature.names, function.signature.bind(len(values), keywords), strict=True
        )
        self.inference.calls.append((f"in `{node.name}`, called", node.span))
        results = self._enter(
            function, {name: values[at] for name, at in positions if at is not None}
        )
        self.inference.calls.pop()
        return results[0] if len(results) == 1 else tuple(results)

    def _enter(self, function: UserFunction, variables: Variables) -> list[Known]:
        outer = self.functions, self.exits, self.inference.certain
        self.functions, self.exits = self.homes[function], _Exits(function)
        is_call = bool(self.inference.calls)
        self.called.add(function)
        self.active.append(function)
        for variable, spec, default in function.node.parameters:
            if variable.name not in variables:
                variables[variable.name] = (
                    self.inference.value(default, variables) if default and is_call else None
                )
            if spec:
                what = f"`{variable.name}`"
                variables[variable.name] = self._conformed(
                    variables[variable.name], spec, what, variable
                )
        with self._chosen(False):
            self.statement(function.node.body, variables)
        results, *others = self.exits.returns or [[None]]
        for other in others:
            results = [either(a, b) for a, b in zip(results, other, strict=False)]
        self.active.pop()
        self.functions, self.exits, self.inference.certain = outer
        return results
