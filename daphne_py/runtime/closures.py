"""What the closures of the evaluator take and give."""

import enum
from collections.abc import Callable
from typing import Any, TypeAlias

# The variables of a script or of one call, by slot. A variable that is not set holds None.
Env: TypeAlias = list[Any]


class Jump(enum.Enum):
    BREAK = enum.auto()
    CONTINUE = enum.auto()


# How a statement ended: normally, by a jump, or by returning these values.
Outcome: TypeAlias = Jump | list[Any] | None

Evaluate: TypeAlias = Callable[[Env], Any]
Execute: TypeAlias = Callable[[Env], Outcome]


def result_list(results: Any) -> list[Any]:
    """What a call gave, which is None, one value or a sequence of them, as a list."""
    if isinstance(results, list | tuple):
        return list(results)
    return [] if results is None else [results]
