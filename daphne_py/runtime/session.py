"""The variables and functions that outlive a run, and the way from parsed text to its effects."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from daphne_kernels.errors import KernelError
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.diagnostics import DaphneError, Source, Span, spelling_hint
from daphne_py.resolve.checker import check
from daphne_py.resolve.expressions import Externals
from daphne_py.resolve.habits import habit_hint
from daphne_py.resolve.last_uses import LastUses
from daphne_py.resolve.program import Bindings, Functions, Module
from daphne_py.resolve.scope import Scope
from daphne_py.runtime.closures import Env
from daphne_py.runtime.function_values import BuiltinValue, UserFunctionValue
from daphne_py.runtime.functions import Overloads
from daphne_py.runtime.loans import Loans
from daphne_py.runtime.machine import Machine
from daphne_py.runtime.process import script_settings
from daphne_py.runtime.statements import Statements
from daphne_py.syntax import nodes
from daphne_py.syntax.collector import collector_paused
from daphne_py.values.backup import Backup
from daphne_py.values.function import Function
from daphne_py.values.value import Value

Result = TypeVar("Result")
_SCRIPTS_KEPT = 64


class _Prepared(NamedTuple):
    script: Callable[[Env], list[Any]]
    block_slots: list[int]  # of the variables that end with its blocks
    assigned: frozenset[str]
    comparisons: frozenset[str]  # the variables that hold one at its end


@functools.lru_cache(maxsize=_SCRIPTS_KEPT)
def _mentioned(statements: tuple[nodes.Statement, ...]) -> frozenset[str]:
    """The names that a script's top level reads, sets or calls."""
    named = (node for node in nodes.walk(statements) if isinstance(node, nodes.Name | nodes.Call))
    return frozenset(node.name for node in named)


class Session:
    def __init__(self, machine: Machine, threads: int | None) -> None:
        self.machine = machine
        self.threads = threads
        self.slots: dict[str, int] = {}
        self.env: Env = []
        self.functions: dict[str, Overloads] = {}
        self.prepared: dict[tuple[object, ...], _Prepared] = {}
        self.loans = Loans(self.env, self.slots, machine.context.views)
        self._comparisons: set[str] = set()
        self.is_ending = False  # nothing will read the variables after the next run
        self.calls_python = False

    def __del__(self) -> None:
        if self.machine.workers:
            self.machine.workers.close()

    def expect_python(self) -> None:
        """From now on, scripts may call Python code, which can read any variable in mid-run."""
        self.calls_python = True
        self.prepared.clear()

    def variables(self) -> list[str]:
        return [name for name, slot in self.slots.items() if self.env[slot] is not None]

    def restore(self, name: str) -> None:
        """Gives a variable its value back, if that was on its way through a function."""
        if type(backup := self.env[self.slots[name]]) is Backup:
            try:
                self.env[self.slots[name]] = backup.restored()
            except KernelError as error:
                raise DaphneError(error.code, f"`{name}`: {error}") from None

    def signatures(self) -> Functions:
        return {
            name: tuple(routine.function for routine in overloads.routines)
            for name, overloads in self.functions.items()
        }

    def assign(self, name: str, value: Value) -> None:
        if name not in self.slots:
            self.slots[name] = len(self.env)
            self.env.append(None)
        self.env[self.slots[name]] = value
        self.loans.bind(name, value)
        self._comparisons.discard(name)

    def release(self, name: str) -> None:
        """Forget what is known of a variable that Python removes."""
        self.loans.inputs.pop(name, None)
        self._comparisons.discard(name)

    def scope(self) -> Scope:
        """What a new script starts with. Checking one changes only this copy."""
        return self._scope(dict(self.slots), self.variables())

    def _scope(self, slots: dict[str, int], variables: list[str]) -> Scope:
        scope = Scope(slots, variables, self.signatures())
        scope.given_functions = set(self._holding_functions(variables))
        return scope

    def _holding_functions(self, variables: list[str]) -> tuple[str, ...]:
        return tuple(name for name in variables if isinstance(self.env[self.slots[name]], Function))

    def run(
        self,
        statements: tuple[nodes.Statement, ...],
        externals: Externals,
        on_ready: Callable[[], None] = lambda: None,
    ) -> list[Any]:
        """Gives the results of the last statement, if that is an expression."""
        with script_settings(self.threads):
            script, block_slots, assigned, comparisons = self._prepare(statements, externals)
            on_ready()
            context = self.machine.context
            outer = context.before_python
            context.before_python = settle = functools.partial(self.loans.settle, assigned)
            self._comparisons -= assigned
            try:
                results = self.started(lambda: script(self.env))
            except DaphneError as error:
                try:
                    settle()
                except DaphneError as refusal:  # it must not hide what stopped the script
                    error.others.append(refusal)
                raise
            finally:
                context.before_python = outer
                for slot in block_slots:
                    self.env[slot] = None
                settle()
            self._comparisons |= comparisons
            return results

    def _prepare(self, statements: tuple[nodes.Statement, ...], externals: Externals) -> _Prepared:
        """Checks and builds a script, unless that was done with the same names in sight."""
        # Only the names in the script count, so that a line costs no more in a long session.
        slots, env, names = self.slots, self.env, _mentioned(statements)
        variables = [name for name in names if name in slots and env[slots[name]] is not None]
        for name in variables:
            if type(env[slots[name]]) is Backup:
                self.restore(name)
        compared = names & self._comparisons
        key = (
            statements,
            repr(externals.arguments),
            compared,
            self._holding_functions(variables),
            *variables,
            *self.functions.values(),
        )
        return self.prepared.get(key) or self._build(statements, variables, externals, key)

    @collector_paused()
    def _build(
        self,
        statements: tuple[nodes.Statement, ...],
        variables: list[str],
        externals: Externals,
        key: tuple[object, ...],
    ) -> _Prepared:
        slots, names = self.slots, _mentioned(statements)
        module, bindings = self._check(statements, variables, externals)
        for finding in bindings.warnings:
            self.machine.context.warn(finding)
        block_variables = names - module.variables - set(variables)
        kept = frozenset() if self.is_ending else names - block_variables
        last_uses = LastUses(statements, bindings, kept, names if self.calls_python else kept)
        builder = Statements(self.machine, bindings, self.slots, self.functions, last_uses)
        block_slots = [slots[name] for name in block_variables if name in slots]
        assigned = nodes.assigned(statements)
        prepared = _Prepared(builder.script(statements), block_slots, assigned, module.comparisons)
        if not bindings.imports:  # a file may change
            if len(self.prepared) >= _SCRIPTS_KEPT:
                del self.prepared[next(iter(self.prepared))]
            self.prepared[key] = prepared
        return prepared

    def _check(
        self, statements: tuple[nodes.Statement, ...], variables: list[str], given: Externals
    ) -> tuple[Module, Bindings]:
        scope = self._scope(self.slots, variables)
        scope.comparisons = self._comparisons.intersection(variables)
        try:
            return check(statements, scope, given)
        except DaphneError:
            pass
        finally:
            self.env += [None] * (len(self.slots) - len(self.env))
        # It fails again, now with all the variables to choose spelling hints from.
        check(statements, self.scope(), given)
        raise AssertionError("a name that the script lacks decided its check")

    def function(self, name: str, builtins: Mapping[str, Builtin]) -> Function:
        """What `name(...)` calls."""
        if name in self.slots and isinstance(held := self.env[self.slots[name]], Function):
            return held
        span = Span(Source(f"{name}(...)", "<call>"), 0, len(name))
        if name in self.functions:
            return UserFunctionValue(name, self.functions[name], self.machine, span)
        if name in builtins:
            return BuiltinValue(builtins[name], self.machine.context, span)
        hint = habit_hint(name) or spelling_hint(name, [*self.functions, *builtins])
        raise DaphneError("unknown-name", f"unknown function `{name}`", hint=hint)

    def call(self, function: Function, values: list[Any], keywords: tuple[str, ...]) -> list[Any]:
        with script_settings(self.threads):
            return self.started(lambda: function.call_at(None, values, keywords, None))

    def started(self, work: Callable[[], Result]) -> Result:
        deferred = self.machine.deferred
        try:
            return work()
        except DaphneError as raised:
            error = raised
            if deferred:
                from daphne_py.graph.record import first_error

                error = first_error(deferred, raised)
            error.at_run_time = True
            # The evaluator's own frames say nothing to the user, and hold on to matrices.
            error.__context__ = None
            raise error.with_traceback(None) from error.__cause__
        finally:
            deferred.clear()
