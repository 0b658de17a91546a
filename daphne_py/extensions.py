"""Python code that scripts can call: functions, and kernels for existing builtins."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from daphne_kernels.registry import Answer, Array, Cannot, Kernel, Run
from daphne_py import interop
from daphne_py.builtins.calling.declaration import Builtin, Parameter
from daphne_py.builtins.calling.kinds import PLAIN_KINDS
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.value import Value

_ANY_ARGUMENTS = inspect.signature(lambda *args, **keywords: None)

# Python code may run scripts in turn. Each round takes C stack, which the raised recursion limit
# no longer protects.
MAX_NESTED_CALLS = 100
_nested_calls = ContextVar("nested_calls", default=0)


def _blamed(what: str, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    if (depth := _nested_calls.get()) >= MAX_NESTED_CALLS:
        hint = f"the limit is {MAX_NESTED_CALLS} calls into Python; does the recursion ever end?"
        raise DaphneError("too-deep", f"calls to {what} are nested too deeply", hint=hint)
    outer = _nested_calls.set(depth + 1)
    try:
        return function(*args, **keywords)
    except Exception as error:
        if isinstance(error, DaphneError) and error.code == "too-deep":
            raise  # wrapped at every level, it would bury its own message
        cause = error.message if isinstance(error, DaphneError) else error
        raise DaphneError("python", f"{what} raised {type(error).__name__}: {cause}") from error
    finally:
        _nested_calls.reset(outer)


class PythonFunction(Builtin):
    """A builtin whose parameters are a Python function's, and which gives a list of results."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        latest: Mapping[str, Builtin],
        gradient: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(name, function, pure=False)
        self.gradient = gradient
        self._latest = latest  # so that user functions see a later registration of the name
        try:
            declared = inspect.signature(function)
        except (TypeError, ValueError):  # many functions written in C do not tell
            declared = _ANY_ARGUMENTS
        self.result_count = None
        self.parameters = tuple(
            Parameter(each.name, PLAIN_KINDS[Value], each)
            for each in declared.parameters.values()
            if each.kind is not each.VAR_KEYWORD
        )
        self._takes_any_keyword = len(self.parameters) < len(declared.parameters)

    def bound(self, count: int, keywords: Sequence[str]) -> list[tuple[Parameter, int | None]]:
        if not self._takes_any_keyword:
            return super().bound(count, keywords)
        if repeated := [name for name in keywords if keywords.count(name) > 1]:
            raise DaphneError("arguments", f"`{self.name}` is given `{repeated[0]}` twice")
        declared = [name for name in keywords if name in self.signature.names]
        return super().bound(count - len(keywords) + len(declared), declared)

    def caller(self, site: Site, count: int, keywords: Sequence[str]) -> Callable[[list[Any]], Any]:
        self.bound(count, keywords)
        context, backend = site.context, site.context.backend

        def run(what: str, function: Run, values: list[Any]) -> Any:
            given = [
                interop.taken(values, at, backend, context.shaped) for at in range(len(values))
            ]
            unnamed = len(given) - len(keywords)
            named = dict(zip(keywords, given[unnamed:], strict=True))
            if context.before_python:
                context.before_python()
            if backend:
                backend.epoch += 1
            return _blamed(what, function, *given[:unnamed], **named)

        def results_of(what: str, function: Run, values: list[Any]) -> list[Any]:
            results = _listed(run(what, function, values))
            for at in range(len(results)):
                interop.adopt(
                    results,
                    at,
                    f"the result of {what}",
                    backend,
                    context.import_function,
                    context.shaped,
                )
            return results

        def call(values: list[Any]) -> list[Any]:
            latest, what = self._latest.get(self.name, self), f"`{self.name}`"
            if context.computes:
                return results_of(what, latest.function, values)
            context.executor.before_effect()
            from daphne_py.builtins.gradients.foreign import call_foreign

            rule = getattr(latest, "gradient", None)
            backward = rule and partial(results_of, f"the gradient rule of {what}", _filled(rule))
            return call_foreign(site, partial(results_of, what, latest.function), backward, values)

        return call


def _filled(rule: Run) -> Run:
    """Scripts have no None, so an empty string stands for a gradient that is not given."""

    def run(*args: Any, **keywords: Any) -> tuple[Any, ...]:
        return tuple("" if each is None else each for each in _listed(rule(*args, **keywords)))

    return run


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple) else [] if result is None else [result]


def python_kernel(name: str, function: Run, declines: Callable[..., str | None] | None) -> Kernel:
    run = _guarded(name, function)

    def answer(*operands: Any) -> Answer:
        reason = declines and _guarded(name, declines)(*operands)
        return Cannot(reason) if reason else run

    return Kernel(name, answer)


def _guarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel from outside can neither write its operands nor change a result afterwards."""

    def run(*operands: Any) -> Any:
        shielded = [_read_only(each) if isinstance(each, np.ndarray) else each for each in operands]
        result = _blamed(f"the kernel `{name}`", function, *shielded)
        return tuple(map(_own, result)) if isinstance(result, tuple) else _own(result)

    return run


def _own(result: Any) -> Any:
    return result.copy() if isinstance(result, np.ndarray) else result


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
