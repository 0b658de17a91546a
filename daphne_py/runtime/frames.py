"""What the closures of the evaluator take and give."""

import enum
from collections.abc import Callable
from typing import Any, TypeAlias

# The variables of a script or of one call, by slot. A variable that is not set holds None.
Frame: TypeAlias = list[Any]


class Jump(enum.Enum):
    BREAK = enum.auto()
    CONTINUE = enum.auto()


# How a statement ended: normally, by a jump, or by returning these values.
Outcome: TypeAlias = Jump | list[Any] | None

Evaluate: TypeAlias = Callable[[Frame], Any]
Execute: TypeAlias = Callable[[Frame], Outcome]
