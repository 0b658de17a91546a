"""Counts what the evaluator does, and foresees what it is sure to do.

The unit of work is one node of scalar arithmetic. Every figure here errs low, so that native code
never seems to save more than it does.
"""

from collections.abc import Callable

from daphne_py.resolve.program import Bindings
from daphne_py.runtime.closures import Env, Execute, Outcome
from daphne_py.syntax import nodes

CALL_WORK = 15  # of a user function, without its body
_WORK = {nodes.Index: 14, nodes.Call: 6, nodes.Cast: 6, nodes.Unary: 6, nodes.Conditional: 6}
_SLICE_WORK = 100  # with the operation on a matrix that is sure to follow
LEAST_COUNTED = 16  # counting a shorter region would slow it noticeably
Callee = Callable[[nodes.Call], int]  # gives the work inside a call


class Meter:
    """The work of one interpreter's evaluator, less what has been spent on native code."""

    __slots__ = ("has_compiled", "has_translated", "work")

    def __init__(self) -> None:
        self.work = 0
        self.has_translated = self.has_compiled = False

    def counted(self, run: Execute, work: int) -> Execute:
        if work < LEAST_COUNTED:
            return run

        def count(env: Env) -> Outcome:
            self.work += work
            return run(env)

        return count


class Regions:
    """Divides code into regions that run to their end once begun, as basic blocks do."""

    def __init__(self, bindings: Bindings) -> None:
        self.bindings = bindings
        self._exits: dict[nodes.Statement, frozenset[str]] = {}
        # The work of each region by its first statement, but for those that begin a loop's pass.
        self.work: dict[nodes.Statement, int] = {}

    def exits(self, node: nodes.Statement) -> frozenset[str]:
        """Which of `break`, `continue` and `return` may take control out of a statement."""
        if isinstance(node, nodes.Assignment):
            return frozenset()
        if node not in self._exits:
            found = {word for part in nodes.substatements(node) for word in self.exits(part)}
            if isinstance(node, nodes.Return):
                found = {"return"}
            elif isinstance(node, nodes.ExpressionStatement) and node in self.bindings.jumps:
                found = {self.bindings.jumps[node]}
            elif isinstance(node, nodes.For | nodes.ForEach | nodes.While):
                found &= {"return"}
            self._exits[node] = frozenset(found)
        return self._exits[node]

    def split(self, body: nodes.Statement) -> list[list[nodes.Statement]]:
        """The body's own statements by region. The first region runs whenever the body does."""
        regions: list[list[nodes.Statement]] = [[]]
        pending = [body]
        while pending:
            if isinstance(node := pending.pop(), nodes.Block):
                pending += reversed(node.statements)
                continue
            regions[-1].append(node)
            if self.exits(node):
                regions.append([])
        return regions

    def add(self, body: nodes.Statement, is_pass: bool) -> None:
        """Notes the regions of a function, a branch or a loop. A loop counts its own passes."""
        for region in self.split(body)[is_pass:]:
            if region:
                self.work[region[0]] = work_of(region)

    def pass_work(self, loop: nodes.For | nodes.While, callee: Callee | None = None) -> int:
        """What each pass is sure to do, outside any branch or inner loop."""
        header = [loop] if isinstance(loop, nodes.While) else []
        return 1 + work_of([*header, *self.split(loop.body)[0]], callee)


def _is_slice(node: object) -> bool:
    if type(node) is not nodes.Index:
        return False
    return any(each is None or type(each) is nodes.Range for each in (node.rows, node.columns))


def work_of(region: list[nodes.Statement], callee: Callee | None = None) -> int:
    """Of the statements' own expressions, and none of a nested statement."""
    work = len(region)
    for statement in region:
        parts = nodes.children(statement)
        for node in nodes.walk(parts[: len(parts) - len(nodes.substatements(statement))]):
            work += _SLICE_WORK if _is_slice(node) else _WORK.get(type(node), 1)
            if callee and type(node) is nodes.Call:
                work += callee(node)
    return work
