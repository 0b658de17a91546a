"""Functions between Python and scripts, in both directions."""

from collections.abc import Callable
from typing import Any

from daphne_py.builtins.site import Context
from daphne_py.extensions import PythonFunction
from daphne_py.runtime.function_values import BuiltinValue
from daphne_py.values.function import Function


class ScriptCallable:
    """A script's function, which runs in the interpreter that it came from."""

    def __init__(self, function: Function, context: Context, call: Callable[..., Any]) -> None:
        self.function = function
        self.context = context
        self.__name__ = function.name
        self._call = call

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self._call(self.function, args, keywords)

    def __repr__(self) -> str:
        return f"<DaphneDSL function {self.__name__}>"


class PythonValue(BuiltinValue):
    """A Python callable in a script, which calls it as it would a registered function."""

    def __init__(self, original: Callable[..., Any], context: Context) -> None:
        name = str(getattr(original, "__name__", type(original).__name__))
        super().__init__(PythonFunction(name, original, {}), context, None)

    def for_python(self) -> Callable[..., Any]:
        return self.builtin.function
