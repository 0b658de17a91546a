"""Python code that scripts can call: functions, and kernels for existing builtins."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daphne_kernels.registry import Array
from daphne_py import interop
from daphne_py.builtins.declaration import Builtin, Parameter
from daphne_py.builtins.kinds import PLAIN_KINDS
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.value import Value

_ANY_ARGUMENTS = inspect.Signature([inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)])


def _blamed(what: str, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    try:
        return function(*args, **keywords)
    except Exception as error:
        cause = error.message if isinstance(error, DaphneError) else error
        raise DaphneError("python", f"{what} raised {type(error).__name__}: {cause}") from error


class PythonFunction(Builtin):
    """A builtin whose parameters are a Python function's, and which gives a list of results."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__(name, function, pure=False)
        try:
            declared = inspect.signature(function)
        except ValueError:  # many functions written in C do not tell
            declared = _ANY_ARGUMENTS
        self.result_count = None
        self.parameters = tuple(
            Parameter(each.name, PLAIN_KINDS[Value], each)
            for each in declared.parameters.values()
            if each.kind is not each.VAR_KEYWORD
        )

    def caller(self, site: Site, count: int, keywords: Sequence[str]) -> Callable[[list[Any]], Any]:
        self.signature.bind(count, keywords)
        unnamed, backend = count - len(keywords), site.context.backend

        def run(values: list[Any]) -> Any:
            given = [interop.taken(values, position, backend) for position in range(count)]
            named = dict(zip(keywords, given[unnamed:], strict=True))
            if backend:
                backend.epoch += 1
            return _blamed(f"`{self.name}`", self.function, *given[:unnamed], **named)

        def call(values: list[Any]) -> list[Any]:
            results = _listed(run(values))
            for position in range(len(results)):
                interop.adopt(results, position, f"the result of `{self.name}`", backend)
            return results

        return call


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple) else [] if result is None else [result]


def guarded_kernel(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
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
