"""`@builtin`: one Python function gives a builtin's name, parameters, results and help."""

import contextlib
import functools
import inspect
import operator
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Any, NamedTuple, TypeVar

from daphne_kernels.backend import Backend
from daphne_kernels.registry import Operation
from daphne_py.builtins.calling.kinds import HANDED, PLAIN_KINDS, Kind
from daphne_py.builtins.calling.signature import Signature, unfitting
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.compute import moved_to

Function = TypeVar("Function", bound=Callable[..., Any])

BUILTINS: dict[str, "Builtin"] = {}


class Parameter(NamedTuple):
    name: str
    kind: Kind
    python: inspect.Parameter

    def __str__(self) -> str:
        default = self.python.default
        if self.python.kind is self.python.VAR_POSITIONAL:
            return f"{self.name}: {self.kind.name}..."
        if default is self.python.empty:
            return f"{self.name}: {self.kind.name}"
        if default is None:
            return f"[{self.name}: {self.kind.name}]"
        if type(default) is tuple:  # of integers, for which one stands
            (default,) = default
        shown = f'"{default}"' if isinstance(default, str) else str(default).lower()
        return f"{self.name}: {self.kind.name} = {shown}"


class Builtin:
    """A declared builtin. What takes reflection is worked out when a script first names it."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        operation: Operation | None = None,
        *,
        doc: str | None = None,
        pure: bool = True,
        gives_members: bool = False,
        renamed: Mapping[str, str] | None = None,
        aliases: Mapping[str, str] | None = None,
        short_forms: Mapping[int, tuple[str, ...]] | None = None,
    ) -> None:
        self.name = name
        self.function = function
        self.operation = operation
        self.doc = doc or function.__doc__ or ""
        self.pure = pure  # false if it does or reads anything beyond its arguments and results
        self.gives_members = gives_members  # of a list or a dict, so perhaps a function
        self._renamed = renamed or {}
        self._aliases = aliases or {}
        self._short_forms = short_forms or {}
        self.forms = [self]  # with those that are declared under its name later

    def form(self, count: int, keywords: Sequence[str]) -> "Builtin":
        """The first of its forms that takes such arguments."""
        if len(self.forms) == 1:
            return self
        for each in self.forms:
            with contextlib.suppress(DaphneError):
                each.signature.bind(count, keywords)
                return each
        raise unfitting([each.signature for each in self.forms], count, keywords)

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        _site, *declared = inspect.signature(self.function).parameters.values()
        return tuple(
            Parameter(self._renamed.get(each.name) or _script_name(each.name), _kind(each), each)
            for each in declared
        )

    @functools.cached_property
    def result_count(self) -> int | None:
        """None where only running the function can tell."""
        result = self.function.__annotations__["return"]
        if result is None:
            return 0
        origin: object = typing.get_origin(result)
        if origin is list:
            return None
        return len(typing.get_args(result)) if origin is tuple else 1

    @functools.cached_property
    def signature(self) -> Signature:
        named = [p for p in self.parameters if p.python.kind is not p.python.VAR_POSITIONAL]
        return Signature(
            function=self.name,
            text=f"{self.name}({', '.join(map(str, self.parameters))})",
            names=tuple(p.name for p in named),
            required=frozenset(p.name for p in named if p.python.default is p.python.empty),
            positional=sum(p.python.kind is not p.python.KEYWORD_ONLY for p in named),
            variadic=len(named) < len(self.parameters),
            aliases=self._aliases,
            short_forms=self._short_forms,
        )

    def bound(self, count: int, keywords: Sequence[str]) -> list[tuple[Parameter, int | None]]:
        """Each parameter, the variadic one repeated, with the position of its argument."""
        positions = self.signature.bind(count, keywords)
        named = sorted(self.parameters, key=lambda p: p.python.kind is p.python.VAR_POSITIONAL)
        return [(named[min(i, len(named) - 1)], at) for i, at in enumerate(positions)]

    def caller(self, site: Site, count: int, keywords: Sequence[str]) -> Callable[[list[Any]], Any]:
        """What runs one call site, given its arguments in the order written."""
        plan, keyword_plan, scalars = [], {}, []
        for parameter, position in self.bound(count, keywords):
            what = f"`{parameter.name}` of {self.name}"
            accept = parameter.kind.accept
            if parameter.kind.is_scalar and position is not None:
                scalars.append(position)
            step = position, accept, what, parameter.python.default
            if parameter.python.kind is not parameter.python.KEYWORD_ONLY:
                plan.append(step)
            elif position is not None:
                keyword_plan[parameter.python.name] = position, accept, what
        function, context = self.function, site.context
        hands_over = any(each.kind is HANDED for each in self.parameters)
        if context.backend:
            function = _placing(function, context.backend)
        if not self.pure:
            function = _acting(function)

        def call(values: list[Any]) -> Any:
            if not context.computes:
                for at in scalars:
                    values[at] = site.item(values[at])
            arguments = [
                default if at is None else accept(values[at], what)
                for at, accept, what, default in plan
            ]
            if not keyword_plan:
                if hands_over:
                    values.clear()
                return function(site, *arguments)
            options = {
                name: accept(values[at], what) for name, (at, accept, what) in keyword_plan.items()
            }
            return function(site, *arguments, **options)

        # As `nrow(X)`, in half the time.
        if len(plan) == 1 == count and not (keyword_plan or scalars):
            _, only, name, _ = plan[0]
            return lambda values: function(site, only(values[0], name))
        return call


def _acting(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(site: Site, *arguments: Any, **keywords: Any) -> Any:
        site.context.executor.before_effect()
        return function(site, *arguments, **keywords)

    return run


def _placing(function: Callable[..., Any], backend: Backend) -> Callable[..., Any]:
    """The function, with the numeric matrices that it gives handed to the backend."""

    def run(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        if type(result) in (tuple, list):
            return type(result)(moved_to(backend, each) for each in result)
        return moved_to(backend, result)

    return run


def _script_name(python_name: str) -> str:
    """`num_rows` is `numRows` in a script, and `from_` is `from`."""
    return re.sub(r"_(.?)", lambda match: match[1].upper(), python_name)


def _kind(parameter: inspect.Parameter) -> Kind:
    annotation = parameter.annotation
    if parameter.default is None:
        options = (each for each in typing.get_args(annotation) if each is not NoneType)
        annotation = functools.reduce(operator.or_, options)
    kind: Kind = PLAIN_KINDS.get(annotation) or annotation.__metadata__[0]
    return kind


def builtin(
    name: str, operation: Operation | None = None, **options: Any
) -> Callable[[Function], Function]:
    """Declare the decorated function. Its `Site` runs the kernels of `operation`.

    A second declaration of a name adds a form, which calls get if they do not fit the first.
    """

    def declare(function: Function) -> Function:
        form = Builtin(name, function, operation, **options)
        if (first := BUILTINS.setdefault(name, form)) is not form:
            first.forms.append(form)
        return function

    return declare
