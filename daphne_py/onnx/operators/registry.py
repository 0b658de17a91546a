"""The table of operators.

A translator takes the node's inputs by position, with None for one left out, and its attributes by
name. It may ask for `opset` and for the number of `outputs`. It gives a tensor or a list of them.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Translator(NamedTuple):
    function: Callable[..., Any]
    keywords: frozenset[str]
    becomes: str
    refused: str


TRANSLATORS: dict[str, Translator] = {}


def operator(name: str, becomes: str, refused: str = "") -> Callable[[F], F]:
    """`becomes` and `refused` are its row in the manual."""

    def register(function: F) -> F:
        keywords = frozenset(inspect.signature(function).parameters)
        TRANSLATORS[name] = Translator(function, keywords, becomes, refused)
        return function

    return register
