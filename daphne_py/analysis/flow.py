"""Follows the statements of a script."""

from collections.abc import Sequence

from daphne_py.analysis import loops
from daphne_py.analysis.calls import Calls
from daphne_py.analysis.expressions import Inference, Variables
from daphne_py.analysis.paths import Paths
from daphne_py.builtins import BUILTINS
from daphne_py.resolve.checker import exported
from daphne_py.resolve.program import Bindings
from daphne_py.syntax import nodes


class Flow(Paths):
    def __init__(self, bindings: Bindings) -> None:
        super().__init__()
        self.bindings = bindings
        self.calls = Calls(self)
        self.inference = Inference(bindings, self.calls)

    def script(self, statements: Sequence[nodes.Statement]) -> None:
        self.sequence(statements, {})
        self.inference.files.lose_track()
        for function, home in list(self.calls.homes.items()):
            if function not in self.calls.called:
                # What a library offers and the script does not use is no part of the script.
                self.inference.is_tallied = home is self.calls.functions
                with self.doubtful():
                    self.calls.enter(function, {})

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
                if self._is_stop(node.value) and (self.calls.active or not self.inference.certain):
                    return None
            case nodes.Block():
                return self.sequence(node.statements, variables)
            case nodes.If():
                return self._if(node, variables)
            case nodes.While() | nodes.For() | nodes.ForEach():
                return loops.follow(self, node, variables)
            case nodes.Return():
                return self._return(node, variables)
            case nodes.Function():
                self.calls.define(*self.bindings.definitions[node])
            case nodes.Import():
                self._import(node, variables)
        return variables

    def _is_stop(self, node: nodes.Expression) -> bool:
        if not isinstance(node, nodes.Call) or node in self.bindings.callees:
            return False
        return self.bindings.builtins.get(node) is BUILTINS["stop"]

    def _assignment(self, node: nodes.Assignment, variables: Variables) -> None:
        given = self.inference.results(node.value, variables)
        results = given if type(given) is tuple else (given,)
        if len(results) != len(node.targets):
            results = (None,) * len(node.targets)
        for (variable, part), value in zip(node.targets, results, strict=True):
            variables[variable.name] = (
                self.inference.assigned(part, value, variables) if part else value
            )
            self.inference.observe(variable, variables[variable.name])

    def _if(self, node: nodes.If, variables: Variables) -> Variables | None:
        def branch(statement: nodes.Statement | None, before: Variables) -> Variables | None:
            return self.statement(statement, before) if statement else before

        truth = loops.truth_of(self, node.condition, variables)
        if truth is None:
            with self.doubtful():
                then = branch(node.then, self.copy(variables))
                return self.merged(then, branch(node.otherwise, variables))
        taken, skipped = (node.then, node.otherwise) if truth else (node.otherwise, node.then)
        if skipped:
            self.never(skipped, variables, [node.condition])
        with self.chosen(True):
            return branch(taken, variables)

    def _return(self, node: nodes.Return, variables: Variables) -> Variables | None:
        values = [self.inference.value(value, variables) for value in node.values]
        if self.exits.function is None:
            return variables
        specs = self.exits.function.node.result_types or ()
        for position, (value, spec) in enumerate(zip(values, specs, strict=False)):
            values[position] = self.calls.conformed(value, spec, "the result", node.span)
        self.exits.returns.append(values)
        return None

    def _import(self, node: nodes.Import, variables: Variables) -> None:
        calls, outer = self.calls, self.calls.functions
        self.inference.calls.append(("imported", node.span))
        for prefix, module in self.bindings.imports.get(node, ()):
            calls.functions = {}
            own = self.sequence(module.statements, {}) or {}
            variables.update(
                {f"{prefix}.{name}": own.get(name) for name in exported(module.variables)}
            )
            outer.update(
                {f"{prefix}.{n}": calls.functions[n] for n in exported(list(calls.functions))}
            )
        self.inference.calls.pop()
        calls.functions = outer
