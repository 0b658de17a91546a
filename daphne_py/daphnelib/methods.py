"""A method for each builtin, derived from its declaration."""

import typing
from collections.abc import Callable, Sequence
from typing import Any

from daphne_py.builtins import BUILTINS
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.daphnelib.lazy import (
    Action,
    Frame,
    Lazy,
    Matrix,
    Scalar,
    Shared,
    Value,
    call,
    widest,
)
from daphne_py.daphnelib.nodes import Node, Variable, separated
from daphne_py.values import containers, frame, matrix

# The kinds of first parameter that make a builtin a method of each class.
_RECEIVERS: dict[type[Value], set[str]] = {
    Matrix: {"matrix", "matrix or frame", "number or matrix", "any"},
    Frame: {"frame", "matrix or frame", "frame or dict", "any"},
    Scalar: {"number or matrix", "any"},
}
_WITHOUT_CLASS = {"list", "dict", "list or dict", "function"}
# DaphneLib's names for parameters. It also calls any second one `other`.
_KEYWORDS = {
    "file": "filename",
    "Min": "min",
    "Max": "max",
    "right_frame": "rhs",
    "left_on": "lhsOn",
    "right_on": "rhsOn",
}


def add_methods(context: type) -> None:
    """The context gets every builtin, and a value those that take it first."""
    for name, builtin in BUILTINS.items():
        if not _is_offered(builtin):
            continue
        # A builtin whose only parameter is variadic has no first one.
        kinds = {each.kind.name for each in builtin.parameters[:1] if builtin.signature.names}
        for owner in (context, *(each for each in _RECEIVERS if kinds & _RECEIVERS[each])):
            if not hasattr(owner, name):
                setattr(owner, name, _method(builtin))


def _is_offered(builtin: Builtin) -> bool:
    """Lists, dicts and functions have no lazy class."""
    return not (
        builtin.result_count is None
        or any(each.kind.name in _WITHOUT_CLASS for each in builtin.parameters)
        or any(each in (containers.List, containers.Dict) for each in _declared_results(builtin))
    )


def _declared_results(builtin: Builtin) -> Sequence[Any]:
    declared = builtin.function.__annotations__["return"]
    return [declared] if builtin.result_count == 1 else typing.get_args(declared)


def _method(builtin: Builtin) -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **keywords: Any) -> Any:
        receiver = [self] if isinstance(self, Value) else []
        return apply(self._shared, builtin.name, *receiver, *args, **keywords)

    method.__name__ = method.__qualname__ = builtin.name
    method.__doc__ = f"{builtin.signature.text}\n\n{builtin.doc}"
    return method


def apply(shared: Shared, name: str, /, *args: Any, **given: Any) -> Any:
    """A builtin's lazy result, or a tuple of several. None leaves an argument out."""
    builtin = BUILTINS[name]
    renamed = _KEYWORDS | dict(zip(["other"], builtin.signature.names[1:], strict=False))
    keywords = {
        key if key in builtin.signature.names else renamed.get(key, key): value
        for key, value in given.items()
        if value is not None
    }
    while args and args[-1] is None:
        args = args[:-1]
    values = [*args, *keywords.values()]
    form = builtin.form(len(values), list(keywords))
    bound = form.bound(len(values), list(keywords))  # which refuses any other keyword
    parts = call(name, *args, **keywords)
    if form.result_count == 0:
        return Action(shared, Node(*parts, ";", is_statement=True))
    passed = {parameter.name for parameter, position in bound if position is not None}
    kinds = [_class_of(declared, form, passed, values) for declared in _declared_results(form)]
    if len(kinds) == 1:
        return kinds[0](shared, Node(*parts))
    results = [Variable() for _ in kinds]
    targets = separated(", ", ([each] for each in results))
    statement = Node(*targets, " = ", *parts, ";", is_statement=True)
    return tuple(
        kind(shared, Node(result, after=statement))
        for kind, result in zip(kinds, results, strict=True)
    )


def _class_of(declared: Any, builtin: Builtin, passed: set[str], values: list[Any]) -> type[Lazy]:
    options = set(typing.get_args(declared) or [declared])
    if not options & {matrix.Matrix, frame.Frame}:
        return Scalar
    if not options >= {matrix.Matrix, frame.Frame}:
        return Matrix if matrix.Matrix in options else Frame
    is_aggregate = "axis" in builtin.signature.names
    if is_aggregate and not passed & {"axis", "over"}:
        return Scalar
    return widest(*values)
