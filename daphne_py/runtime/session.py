"""The variables and functions that outlive a run, and the way from parsed text to its effects."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from daphne_py.builtins.declaration import Builtin
from daphne_py.builtins.kinds import FUNCTION
from daphne_py.builtins.site import Site
from daphne_py.check.checker import check
from daphne_py.check.expressions import Surroundings
from daphne_py.check.program import Bindings, Functions, Module
from daphne_py.check.scope import Scope
from daphne_py.diagnostics import FAILURES, DaphneError, Source, Span, located
from daphne_py.runtime.closures import Env, result_list
from daphne_py.runtime.functions import Overloads
from daphne_py.runtime.machine import Machine
from daphne_py.runtime.process import script_settings
from daphne_py.runtime.statements import Statements
from daphne_py.syntax import nodes
from daphne_py.values.value import Value

Result = TypeVar("Result")
# A script ready to run, and the slots of the variables that end with its blocks.
_Prepared = tuple[Callable[[Env], list[Any]], list[int]]
_SCRIPTS_KEPT = 64


@functools.lru_cache(maxsize=_SCRIPTS_KEPT)
def _mentioned(statements: tuple[nodes.Statement, ...]) -> frozenset[str]:
    """The names that a script's top level reads or sets."""
    return frozenset(node.name for node in nodes.walk(statements) if isinstance(node, nodes.Name))


class Session:
    def __init__(self, machine: Machine, threads: int | None) -> None:
        self.machine = machine
        self.threads = threads
        self.slots: dict[str, int] = {}
        self.env: Env = []
        self.functions: dict[str, Overloads] = {}
        self.prepared: dict[tuple[object, ...], _Prepared] = {}

    def variables(self) -> list[str]:
        return [name for name, slot in self.slots.items() if self.env[slot] is not None]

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

    def scope(self) -> Scope:
        """What a new script starts with. Checking one changes only this copy."""
        return Scope(dict(self.slots), self.variables(), self.signatures())

    def run(self, statements: tuple[nodes.Statement, ...], surroundings: Surroundings) -> list[Any]:
        """Gives the results of the last statement, if that is an expression."""
        with script_settings(self.threads):
            script, block_slots = self._prepare(statements, surroundings)
            try:
                return self._started(lambda: script(self.env))
            finally:
                for slot in block_slots:
                    self.env[slot] = None

    def _prepare(
        self, statements: tuple[nodes.Statement, ...], surroundings: Surroundings
    ) -> _Prepared:
        """Checks and builds a script, unless that was done with the same names in sight."""
        # Only the names in the script count, so that a line costs no more in a long session.
        slots, env, names = self.slots, self.env, _mentioned(statements)
        variables = [name for name in names if name in slots and env[slots[name]] is not None]
        key = statements, repr(surroundings.arguments), *variables, *self.functions.values()
        if prepared := self.prepared.get(key):
            return prepared
        module, bindings = self._check(statements, variables, surroundings)
        builder = Statements(self.machine, bindings, self.slots, self.functions)
        block_variables = names - module.variables - set(variables)
        prepared = builder.script(statements), [slots[n] for n in block_variables if n in slots]
        if not bindings.imports:  # a file may change
            if len(self.prepared) >= _SCRIPTS_KEPT:
                del self.prepared[next(iter(self.prepared))]
            self.prepared[key] = prepared
        return prepared

    def _check(
        self, statements: tuple[nodes.Statement, ...], variables: list[str], given: Surroundings
    ) -> tuple[Module, Bindings]:
        try:
            return check(statements, Scope(self.slots, variables, self.signatures()), given)
        except DaphneError:
            pass
        finally:
            self.env += [None] * (len(self.slots) - len(self.env))
        # It fails again, now with all the variables to choose spelling hints from.
        check(statements, self.scope(), given)
        raise AssertionError("a name that the script lacks decided its check")

    def call(self, name: str, values: list[Any], keywords: tuple[str, ...]) -> list[Any]:
        stack, overloads = self.machine.stack, self.functions[name]
        with script_settings(self.threads):
            return self._started(lambda: stack.call(overloads, values, keywords, None, None))

    def call_builtin(
        self, builtin: Builtin, values: list[Any], keywords: tuple[str, ...]
    ) -> list[Any]:
        span = Span(Source(f"{builtin.name}(...)", "<call>"), 0, len(builtin.name))
        site = Site(self.machine.context, span, builtin.operation)

        def call() -> list[Any]:
            try:
                if any(parameter.kind is FUNCTION for parameter in builtin.parameters):
                    raise DaphneError("arguments", f"only a script can call `{builtin.name}`")
                return result_list(builtin.caller(site, len(values), keywords)(values))
            except FAILURES as failure:
                raise located(failure, span) from failure.__cause__

        with script_settings(self.threads):
            return self._started(call)

    def _started(self, work: Callable[[], Result]) -> Result:
        deferred = self.machine.deferred
        try:
            return work()
        except DaphneError as raised:
            error = raised
            if deferred:
                from daphne_py.runtime.jit.fusion import first_error

                error = first_error(deferred, raised)
            error.at_run_time = True
            # The evaluator's own frames say nothing to the user, and hold on to matrices.
            error.__context__ = None
            raise error.with_traceback(None) from error.__cause__
        finally:
            deferred.clear()
