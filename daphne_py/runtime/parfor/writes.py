"""What a chunk of passes has written to a matrix, a list or a dict, and its way into the driver's.

In a worker, each write is followed by the same write of `true` to a variable of marks. That is
plain script code, so it also works in a compiled loop.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daphne_py.resolve.dependences import Tie, first_step
from daphne_py.resolve.program import Bindings
from daphne_py.runtime.closures import Env
from daphne_py.syntax import nodes
from daphne_py.values.containers import Dict, List, writable
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, Shape, is_unshared
from daphne_py.values.storage.dense import Dense
from daphne_py.values.storage.sparse import Csr
from daphne_py.values.types import BOOL, ValueType


class Cells(NamedTuple):
    positions: Any  # counted row by row, as a slice or an array
    values: Any


Writes = Cells | dict[Any, Any]


class Blank(NamedTuple):
    """Stands for a variable that the loop never reads, so that none of its contents travel."""

    size: Shape | int | None  # of a matrix, a list or a dict
    type: ValueType = BOOL

    @staticmethod
    def of(value: Any) -> "Blank":
        if type(value) is Matrix:
            return Blank(value.shape, value.type)
        return Blank(value.length if type(value) is List else None)

    def made(self) -> Matrix | List | Dict:
        if isinstance(self.size, tuple):
            return Matrix(np.zeros(self.size, self.type.dtype), self.type, self.size)
        return Dict() if self.size is None else List([False] * self.size)


def require_collectable(name: str, value: Any) -> None:
    if type(value) is Matrix:
        if type(storage := value.storage) is Csr and (
            storage.for_scipy or not storage.may_go_dense()
        ):
            raise Tie(f"`{name}` is written and must stay sparse")
        if type(storage) not in (Dense, Csr):
            raise Tie(f"`{name}` is split among the workers, which share each operation")
    elif type(value) is Frame:
        raise Tie(f"it writes the frame `{name}`; fill a matrix, and make it a column afterwards")
    elif type(value) not in (List, Dict):
        raise Tie(f"`{name}` passes from one iteration to the next")


def marks_name(name: str) -> str:
    return f"marks of {name}"


def no_marks(value: Any) -> Matrix | List | Dict:
    return Blank(Blank.of(value).size).made()


class Marking:
    """Rewrites a loop's body. A mark shares the nodes of its subscripts with its write."""

    def __init__(self, written: list[str], bindings: Bindings) -> None:
        self.written, self.bindings = written, bindings
        self.shared: list[nodes.Expression] = []

    def statement(self, node: nodes.Statement) -> nodes.Statement:
        match node:
            case nodes.Block():
                return replace(node, statements=tuple(map(self.statement, node.statements)))
            case nodes.If():
                otherwise = node.otherwise and self.statement(node.otherwise)
                return replace(node, then=self.statement(node.then), otherwise=otherwise)
            case nodes.While() | nodes.For() | nodes.ForEach():
                return replace(node, body=self.statement(node.body))
            case nodes.Assignment():
                ours = [each for each in node.targets if each.variable.name in self.written]
                if ours:
                    return nodes.Block(node.span, (node, *map(self._mark, ours)))
        return node

    def _mark(self, target: nodes.Target) -> nodes.Assignment:
        assert target.region
        span = target.region.span
        marks = nodes.Name(span, marks_name(target.variable.name))
        region = replace(first_step(target.region), target=marks)
        self.shared += nodes.operands(region)[1:]
        self.bindings.constants[true := nodes.Literal(span, True, "bool")] = True
        return nodes.Assignment(span, (nodes.Target(marks, region),), true)


def collect(value: Any, env: Env, marks_slot: int) -> Writes:
    """The marked parts of a value. The marks are cleared for the next chunk."""
    marks = env[marks_slot]
    if type(marks) is not Matrix:
        env[marks_slot] = no_marks(value)
        pairs = marks.entries.items() if type(marks) is Dict else enumerate(marks.elements)
        return {key: value.member(key) for key, is_marked in pairs if is_marked}
    flags = marks.to_host().reshape(-1)
    count, first = int(np.count_nonzero(flags)), int(flags.argmax()) if flags.size else 0
    is_one_run = flags[first : first + count].all()
    positions = slice(first, first + count) if is_one_run else np.flatnonzero(flags)
    flags[positions] = False
    return Cells(positions, _flat(value.to_host())[positions])


def apply(writes: Writes, env: Env, slot: int) -> None:
    if not isinstance(writes, Cells):
        for key, member in writes.items():
            writable(env, slot).put(key, member)
    elif writes.values.size:
        env[slot] = env[slot].densified()
        if not is_unshared(env, slot):
            env[slot] = env[slot].copy()
        _flat(env[slot].to_host())[writes.positions] = writes.values


def _flat(array: Any) -> Any:
    return array.reshape(-1) if array.flags.c_contiguous else array.flat
