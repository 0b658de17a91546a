"""Functions as values."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from daphne_py.diagnostics import Span
from daphne_py.values.types import ValueType


class Function(ABC):
    """A user function, a builtin or a Python callable. `wanted` is how many results it must give.

    With None for that, any number will do.
    """

    name: str
    result_type: ValueType | None = None  # of its first result, where that is declared

    @abstractmethod
    def call(self, arguments: list[Any], wanted: int | None) -> list[Any]:
        """The results, for a builtin that was given this function."""

    @abstractmethod
    def call_at(
        self, span: Span | None, arguments: list[Any], keywords: tuple[str, ...], wanted: int | None
    ) -> list[Any]:
        """The results, for a call in a script or from Python. It takes the list over."""

    @abstractmethod
    def for_python(self) -> Callable[..., Any]:
        """What Python gets in its place."""
