"""User functions and builtins, once a script has named them as values."""

from collections.abc import Callable
from typing import Any

from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.builtins.site import Context, Site
from daphne_py.diagnostics import FAILURES, DaphneError, Source, Span, located
from daphne_py.resolve.overloads import require_results
from daphne_py.runtime.closures import result_list
from daphne_py.runtime.functions import CALLBACK_WEIGHT, Overloads
from daphne_py.runtime.machine import Machine
from daphne_py.values.function import Function
from daphne_py.values.types import BY_NAME


class _InInterpreter(Function):
    _context: Context

    def for_python(self) -> Callable[..., Any]:
        assert self._context.export_function
        return self._context.export_function(self)


class UserFunctionValue(_InInterpreter):
    """All the overloads of a name. `span` is where it was named."""

    def __init__(self, name: str, overloads: Overloads, machine: Machine, span: Span) -> None:
        self.name = name
        self.overloads = overloads
        self._context = machine.context
        self._run = machine.stack.call
        self.span = span
        declared = overloads.routines[0].function.node.result_types
        self.result_type = BY_NAME.get(declared[0].value_type or "") if declared else None

    def call(self, arguments: list[Any], wanted: int | None) -> list[Any]:
        return self._run(self.overloads, [*arguments], (), wanted, self.span, CALLBACK_WEIGHT)

    def call_at(
        self, span: Span | None, arguments: list[Any], keywords: tuple[str, ...], wanted: int | None
    ) -> list[Any]:
        return self._run(self.overloads, arguments, keywords, wanted, span)


class BuiltinValue(_InInterpreter):
    """`span` is where it was named, which is the place that warnings and the profile give."""

    def __init__(self, builtin: Builtin, context: Context, span: Span | None) -> None:
        self.name = builtin.name
        self.builtin = builtin
        self._context = context
        self.span = span
        self._place = span or Span(Source(f"{self.name}(...)", "<call>"), 0, len(self.name))
        self._callers: dict[tuple[object, ...], Callable[[list[Any]], Any]] = {}

    def call(self, arguments: list[Any], wanted: int | None) -> list[Any]:
        return self.call_at(None, [*arguments], (), wanted)

    def call_at(
        self, span: Span | None, arguments: list[Any], keywords: tuple[str, ...], wanted: int | None
    ) -> list[Any]:
        try:
            if (given := (len(arguments), keywords)) not in self._callers:
                form = self.builtin.form(*given)
                site = Site(self._context, self._place, form.operation)
                self._callers[given] = form.caller(site, *given)
            results = result_list(self._callers[given](arguments))
            require_results(self.name, len(results), wanted)
        except FAILURES as failure:
            if isinstance(failure, DaphneError) and not (span or self.span):
                raise  # the builtin that called it gives its own place
            raise located(failure, span or self._place) from failure.__cause__
        return results
