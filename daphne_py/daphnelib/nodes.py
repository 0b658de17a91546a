"""The graph behind lazy values. A node is a piece of a script, with other nodes in its gaps."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias

from daphne_py.daphnelib.origin import caller


class Block:
    """The nodes made during one call of a callback. They run where the block stands in a script."""


class Variable:
    """A variable that a statement sets. It gets its name when the script is written."""


class Input:
    """A Python value. It goes to the interpreter beside the script, and never into its text."""

    def __init__(self, value: Any, is_scalar: bool) -> None:
        self.value = value
        self.is_scalar = is_scalar


# A `str` is DaphneDSL that this package wrote.
Part: TypeAlias = "str | Node | Block | Variable | Input"

TOP_LEVEL = Block()
_open_blocks = ContextVar[tuple[Block, ...]]("open_blocks", default=(TOP_LEVEL,))
_serials = itertools.count()


class Node:
    """An expression or a statement, which never changes. It runs `after` another statement."""

    __slots__ = ("after", "block", "is_statement", "origin", "parts", "serial")

    def __init__(
        self, *parts: Part, is_statement: bool = False, after: "Node | None" = None
    ) -> None:
        self.parts = parts
        self.is_statement = is_statement
        self.after = after
        self.block = current_block()
        self.origin = caller()
        self.serial = next(_serials)  # above those of all the nodes that it needs

    def operands(self) -> list["Node"]:
        return [part for part in (*self.parts, self.after) if isinstance(part, Node)]

    def require_visible(self) -> None:
        if self.block not in open_blocks():
            raise ValueError(
                f"the value from {self.origin.span()} exists only inside its callback; "
                "pass it in `input_nodes` and return it"
            )


def open_blocks() -> tuple[Block, ...]:
    """From the top level inward."""
    return _open_blocks.get()


def current_block() -> Block:
    return open_blocks()[-1]


@contextlib.contextmanager
def new_block() -> Iterator[Block]:
    block = Block()
    token = _open_blocks.set((*_open_blocks.get(), block))
    try:
        yield block
    finally:
        _open_blocks.reset(token)


def separated(separator: str, items: Iterable[Iterable[Part]]) -> list[Part]:
    return [part for item in items for part in (separator, *item)][1:]
