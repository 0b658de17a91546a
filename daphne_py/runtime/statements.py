"""Statements as closures."""

from collections.abc import Callable, Sequence
from typing import Any

from daphne_kernels.reference import elementwise
from daphne_py.builtins import members
from daphne_py.builtins.casts import conform
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import FAILURES, DaphneError, located
from daphne_py.resolve.checker import exported, under_prefix
from daphne_py.resolve.last_uses import LastUses
from daphne_py.resolve.program import Bindings, Module, UserFunction
from daphne_py.runtime import loops, moves
from daphne_py.runtime.closures import Env, Evaluate, Execute, Jump, Outcome, result_list
from daphne_py.runtime.expressions import Expressions
from daphne_py.runtime.functions import Overloads, Routine
from daphne_py.runtime.jit.hot import HotLoop
from daphne_py.runtime.machine import Machine
from daphne_py.runtime.progress import length
from daphne_py.runtime.stores import store_part
from daphne_py.runtime.work import Regions
from daphne_py.syntax import nodes
from daphne_py.values.casts import loop_range, to_truth
from daphne_py.values.types import OF_SCALAR

_NUMBERS = frozenset(OF_SCALAR) - {str}


class Statements:
    """Builds the closures for the statements of one script or function."""

    def __init__(
        self,
        machine: Machine,
        bindings: Bindings,
        slots: dict[str, int],
        functions: dict[str, Overloads],
        last_uses: LastUses,
        result_types: tuple[nodes.TypeSpec, ...] | None = None,
    ) -> None:
        self.machine = machine
        self.bindings = bindings
        self.slots = slots
        self.functions = functions
        self.last_uses = last_uses
        self.result_types = result_types
        self.expressions = Expressions(machine, bindings, slots, functions, last_uses)
        self._regions = Regions(bindings)
        self._loops: dict[nodes.Statement, HotLoop] = {}
        self._enclosing: list[nodes.Statement] = []  # the loops around what is being built
        self._uncompiled: set[nodes.Statement] = set()

    def script(self, statements: Sequence[nodes.Statement]) -> Callable[[Env], list[Any]]:
        """The closure gives the results of the last statement, if that is an expression."""
        last = statements[-1] if statements else None
        if isinstance(last, nodes.ExpressionStatement):
            body = self.sequence(statements[:-1])
            ending = self._timed(last, self.expressions.build(last.value, wanted=None))
        else:
            body, ending = self.sequence(statements), lambda env: None

        def script(env: Env) -> list[Any]:
            body(env)
            return result_list(ending(env))

        return script

    def sequence(self, statements: Sequence[nodes.Statement]) -> Execute:
        steps = [self.build(statement) for statement in statements]
        if len(steps) == 1:
            return steps[0]

        def sequence(env: Env) -> Outcome:
            for step in steps:
                if (outcome := step(env)) is not None:
                    return outcome
            return None

        return sequence

    def build(self, node: nodes.Statement) -> Execute:
        work = self._regions.work.pop(node, 0)
        return self.machine.stack.meter.counted(self._statement(node), work)

    def _statement(self, node: nodes.Statement) -> Execute:
        match node:
            case nodes.Assignment():
                return self._releasing(node, self._timed(node, self._assignment(node)))
            case nodes.ExpressionStatement():
                return self._timed(node, self._expression_statement(node))
            case nodes.Return():
                return self._timed(node, self._return(node))
            case nodes.Block():
                return self.sequence(node.statements)
            case nodes.If():
                return self._releasing(node, self._if(node))
            case nodes.While():
                return self._releasing(node, self._while(node))
            case nodes.For():
                return self._releasing(node, self._for(node))
            case nodes.ForEach():
                return self._releasing(node, self._for_each(node))
            case nodes.Function():
                return self._definition(node)
            case nodes.Import():
                return self._import(node)

    def _releasing(self, node: nodes.Statement, run: Execute) -> Execute:
        dead = self.last_uses.dead_after.get(node)
        return moves.release_after([self.slots[name] for name in dead], run) if dead else run

    def _body(self, node: nodes.Statement, is_pass: bool = False) -> Execute:
        if self.machine.jit:
            self._regions.add(node, is_pass)
        dead, run = self.last_uses.dead_before.get(node), self.build(node)
        return moves.release_before([self.slots[name] for name in dead], run) if dead else run

    def _timed(self, node: nodes.Statement | nodes.Expression, run: Evaluate) -> Evaluate:
        profiler = self.machine.profiler
        return profiler.timed(node.span, run) if profiler else run

    def _expression_statement(self, node: nodes.ExpressionStatement) -> Execute:
        if word := self.bindings.jumps.get(node):
            jump = Jump.BREAK if word == "break" else Jump.CONTINUE
            return lambda env: jump
        value = self.expressions.build(node.value, wanted=None)

        def discard(env: Env) -> None:
            value(env)

        return discard

    def _assignment(self, node: nodes.Assignment) -> Execute:
        if len(node.targets) == 1:
            variable, region = node.targets[0]
            if not region and moves.may_extend_text(variable, node.value):
                return self._addition(self.slots[variable.name], node.value)
            is_part = isinstance(region, nodes.Index | nodes.Filter) and (
                region.rows or region.columns
            )
            build = self.expressions.cell_value if is_part else self.expressions.build
            return self._store(node.targets[0], build(node.value))
        value = self.expressions.build(node.value, wanted=len(node.targets))
        pending: list[Any] = []
        stores = [self._store(target, lambda env: pending.pop()) for target in node.targets]

        def assign_each(env: Env) -> None:
            for store, result in zip(stores, value(env), strict=True):
                pending.append(result)
                store(env)

        return assign_each

    def _addition(self, slot: int, node: nodes.Expression) -> Execute:
        build, site = self.expressions.build, self.expressions.site(node.span, elementwise.add)
        return moves.add_to(
            slot, build(node), lambda: build(moves.without_first_term(node, self.bindings)), site
        )

    def _store(self, target: nodes.Target, value: Evaluate) -> Execute:
        slot = self.slots[target.variable.name]
        if target.region is None:

            def assign(env: Env) -> None:
                env[slot] = value(env)

            return assign
        return store_part(self.expressions, slot, target.region, value)

    def _condition(self, node: nodes.Expression) -> Evaluate:
        value = self.expressions.build(node)

        def holds(env: Env) -> Any:
            result = value(env)
            if type(result) in _NUMBERS:
                return result
            try:
                return to_truth(result, "a condition")
            except DaphneError as error:
                raise error.at(node.span) from None

        return self._timed(node, holds)

    def _if(self, node: nodes.If) -> Execute:
        condition, then = self._condition(node.condition), self._body(node.then)
        if node.otherwise is None:
            return lambda env: then(env) if condition(env) else None
        otherwise = self._body(node.otherwise)
        return lambda env: then(env) if condition(env) else otherwise(env)

    def _countdown(self, node: nodes.For | nodes.While) -> loops.Countdown:
        if not self.machine.jit:
            return loops.Countdown(self.machine.stack.meter)
        module, known = self.expressions.module, (self._regions, self._loops)
        self._loops[node] = HotLoop(node, module, self.slots, self.machine, *known, self.build)
        if node in self._uncompiled:
            self._loops[node].stay_in_evaluator()
        return self._loops[node]

    def _pass(self, loop: nodes.For | nodes.ForEach | nodes.While) -> Execute:
        self._enclosing.append(loop)
        body = self._body(loop.body, is_pass=not isinstance(loop, nodes.ForEach))
        self._enclosing.pop()
        return body

    def _while(self, node: nodes.While) -> Execute:
        condition, body = self._condition(node.condition), self._pass(node)
        return loops.while_loop(condition, body, node.body_first, self._countdown(node))

    def _for(self, node: nodes.For) -> Execute:
        bounds = [self.expressions.build(n) for n in (node.start, node.stop, node.step) if n]
        context = self.machine.context

        def counts(env: Env) -> range:
            values = [bound(env) for bound in bounds]
            try:
                found = loop_range(values)
            except FAILURES as failure:
                raise located(failure, node.span) from None
            if not context.computes:
                context.executor.before_loop(length(found))
            return found

        slot, body = self.slots[node.variable.name], self._pass(node)
        loop, progress = self._countdown(node), self.machine.progress
        counter = self._timed(node, counts)
        if node in self.bindings.outliving:
            return self._parfor(node, lambda parfor: parfor.over_numbers(counter, body, loop))
        return loops.for_loop(counter, slot, body, loop, progress, node.span)

    def _parfor(self, node: nodes.For | nodes.ForEach, build: Callable[[Any], Execute]) -> Execute:
        """To native code it is a `for`, so loops around it are compiled only if that is all."""
        from daphne_py.runtime.parfor.loop import Parfor
        from daphne_py.runtime.parfor.rollback import all_or_nothing

        around, outliving, known = list(self._enclosing), self.bindings.outliving, self._loops

        def on_sharing() -> None:
            for outer in known.keys() & around:
                known[outer].stay_in_evaluator()

        run = build(Parfor(node, self.expressions.module, self.slots, self.machine, on_sharing))
        visible = [self.slots[name] for name in outliving[node] if name in self.last_uses.visible]
        if not visible or outliving.keys() & around:
            return run
        self._uncompiled.update(around)
        return all_or_nothing(run, visible)

    def _for_each(self, node: nodes.ForEach) -> Execute:
        container = self.expressions.build(node.container)

        def visited(env: Env) -> list[Any]:
            try:
                return members.visited(container(env))
            except DaphneError as error:
                raise error.at(node.container.span) from error.__cause__

        slot = self.slots[node.variable.name]
        run = loops.for_each(self._timed(node, visited), slot, self._pass(node))
        if node in self.bindings.outliving:
            return self._parfor(node, lambda parfor: parfor.over_members(run))
        return run

    def _return(self, node: nodes.Return) -> Execute:
        values = [self.expressions.build(value) for value in node.values]
        if self.result_types:
            values = [
                _conforming(value, spec, self.expressions.site(node.span, None))
                for value, spec in zip(values, self.result_types, strict=True)
            ]
        if len(values) == 1:
            only = values[0]
            return lambda env: [only(env)]
        return lambda env: [value(env) for value in values]

    def _definition(self, node: nodes.Function) -> Execute:
        function, overloads = self.bindings.definitions[node]
        functions, stack = self.functions, self.machine.stack
        routine = routine_of(function, self.machine, self.bindings, functions)

        def define(env: Env) -> None:
            earlier = functions[node.name].routines if node.name in functions else []
            kept = [each for each in earlier if each.function in overloads[:-1]]
            functions[node.name] = Overloads([*kept, routine])
            stack.note_definition()

        return define

    def _import(self, node: nodes.Import) -> Execute:
        def run_imports(env: Env) -> None:
            try:
                for prefix, module in self.bindings.imports[node]:
                    self._run_module(prefix, module, env)
            except DaphneError as error:
                error.calls.append(("imported", node.span))
                raise

        return run_imports

    def _run_module(self, prefix: str, module: Module, env: Env) -> None:
        """Run it on its own variables, then copy its names in place of any with that prefix."""
        own_env: Env = [None] * len(module.slots)
        last_uses = LastUses(module.statements, self.bindings, kept=module.variables)
        own = Statements(self.machine, self.bindings, module.slots, {}, last_uses)
        own.sequence(module.statements)(own_env)
        for name, slot in self.slots.items():
            if under_prefix(name, prefix):
                env[slot] = None
        for name in [name for name in self.functions if under_prefix(name, prefix)]:
            del self.functions[name]
        for name in exported(module.variables):
            env[self.slots[f"{prefix}.{name}"]] = own_env[module.slots[name]]
        for name in exported(list(own.functions)):
            self.functions[f"{prefix}.{name}"] = own.functions[name]
        self.machine.stack.note_definition()


def routine_of(
    function: UserFunction, machine: Machine, bindings: Bindings, functions: dict[str, Overloads]
) -> Routine:
    node = function.node
    last_uses = LastUses(node.body.statements, bindings, function=node)
    inner = Statements(machine, bindings, function.slots, functions, last_uses, node.result_types)
    expressions = inner.expressions
    defaults = [expressions.build(p.default) if p.default else None for p in node.parameters]
    site = expressions.site(node.span, None)
    return Routine(function, defaults, inner._body(node.body), expressions.module, site)


def _conforming(value: Evaluate, spec: nodes.TypeSpec, site: Site) -> Evaluate:
    def result(env: Env) -> Any:
        returned = value(env)
        try:
            return conform(site, returned, spec, "the result")
        except FAILURES as failure:
            raise located(failure, site.span) from None

    return result
