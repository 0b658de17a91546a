"""Finds where a variable's value is needed for the last time, so that it can move elsewhere.

A variable is live where some way onward reads it before assigning it. The statements are walked
backward, with the live variables as the bits of an integer. Each outermost statement numbers its
own variables, which keeps those integers small in a long script.
"""

from collections.abc import Container, Iterable, Mapping, Sequence

from daphne_py.resolve.program import Bindings
from daphne_py.syntax import nodes

Loop = nodes.While | nodes.For | nodes.ForEach
_MOST_RELEASED = 64  # at one place, or a long `else if` chain would list n² variables


class LastUses:
    """The last uses in one script or function.

    The values of `kept` variables are needed at its end. Python can look at `visible` ones at any
    time, also after an error, so those never let go of their values.
    """

    def __init__(
        self,
        body: Sequence[nodes.Statement],
        bindings: Bindings,
        kept: Iterable[str] = (),
        visible: Container[str] = (),
        function: nodes.Function | None = None,
    ) -> None:
        self.visible = visible
        self.moved: set[nodes.Name] = set()
        self.backed_up: set[nodes.Name] = set()  # last uses of visible variables
        # The variables that die without a read: on the way into a branch or a loop's body, and
        # after a loop or an assignment.
        self.dead_before: dict[nodes.Statement, list[str]] = {}
        self.dead_after: dict[nodes.Statement, list[str]] = {}
        parameters = function.parameters if function else ()
        names = [p.variable.name for p in parameters if p.type is None or p.type.data_type]
        flow = _Liveness(bindings, visible, {*names, *_sharing(body)})
        live = set(kept)
        for statement in reversed(body):
            flow.cross(statement, live, self)
        if function:
            self.dead_before[function.body] = [name for name in names if name not in live]


def loop_inputs(loop: Loop, bindings: Bindings) -> list[str]:
    """The variables that a loop may read before it assigns them, from the start of a pass."""
    flow = _Liveness(bindings, (), ())
    flow.statement(loop, 0)
    return sorted(name for name, bit in flow.bits.items() if bit & flow.inputs[loop])


def _sharing(body: Sequence[nodes.Statement]) -> Iterable[str]:
    """The variables that may get another's cells. Releasing the rest would only slow loops."""
    pending = list(body)
    while pending:
        node = pending.pop()
        if isinstance(node, nodes.ForEach):
            yield node.variable.name
        if not isinstance(node, nodes.Assignment):
            pending += nodes.substatements(node)
        elif not isinstance(node.value, nodes.Literal | nodes.Binary) and not (
            isinstance(node.value, nodes.Cast) and node.value.target.data_type == "scalar"
        ):
            yield from (target.variable.name for target in node.targets)


class _Liveness:
    """Each method takes the variables that are live after a node, and gives those before it."""

    def __init__(
        self, bindings: Bindings, visible: Container[str], sharing: Container[str]
    ) -> None:
        self.jumps, self.visible, self.sharing = bindings.jumps, visible, sharing
        self.callees = bindings.callees
        self.bits: dict[str, int] = {}
        self.names: list[str] = []  # in the order of their bits
        self.releasable = 0
        self.inputs: dict[Loop, int] = {}
        self.targets = {"break": 0, "continue": 0}  # what is live where each goes
        # None on a first walk, which only numbers the variables and finds `inputs`.
        self.found: LastUses | None = None
        self.reads: dict[nodes.Expression, list[nodes.Name]] = {}

    def cross(self, statement: nodes.Statement, live: set[str], found: LastUses) -> None:
        """Steps back over an outermost statement."""
        self.bits, self.names, self.reads, self.releasable, self.found = {}, [], {}, 0, None
        self.statement(statement, 0)
        self.found = found
        before = self.statement(statement, sum(b for n, b in self.bits.items() if n in live))
        for name, bit in self.bits.items():
            (live.add if before & bit else live.discard)(name)

    def bit(self, name: str) -> int:
        if name not in self.bits:
            self.bits[name] = 1 << len(self.names)
            self.names.append(name)
            if name in self.sharing and name not in self.visible:
                self.releasable |= self.bits[name]
        return self.bits[name]

    def expression(self, node: nodes.Expression, live: int) -> int:
        if not self.found:
            self.reads[node] = _reads(node, self.callees)
        for read in self.reads[node]:
            if not live & (bit := self.bit(read.name)):
                live |= bit
                if self.found:
                    is_visible = read.name in self.visible
                    (self.found.backed_up if is_visible else self.found.moved).add(read)
        return live

    def release(self, node: nodes.Statement, dead: int, is_after: bool) -> None:
        if self.found and (dead := dead & self.releasable):
            names = (self.found.dead_after if is_after else self.found.dead_before)[node] = []
            while dead and len(names) < _MOST_RELEASED:
                names.append(self.names[highest := dead.bit_length() - 1])
                dead ^= 1 << highest

    def statement(self, node: nodes.Statement, live: int) -> int:
        match node:
            case nodes.Assignment():
                return self.assignment(node, live)
            case nodes.ExpressionStatement():
                word = self.jumps.get(node)
                return self.targets[word] if word else self.expression(node.value, live)
            case nodes.Block():
                for statement in reversed(node.statements):
                    live = self.statement(statement, live)
            case nodes.Return():
                live = 0
                for value in reversed(node.values):
                    live = self.expression(value, live)
            case nodes.If():
                return self.branches(node, live)
            case nodes.While() | nodes.For() | nodes.ForEach():
                return self.loop(node, live)
        return live

    def assignment(self, node: nodes.Assignment, after: int) -> int:
        live, assigned = after, 0
        for variable, region in reversed(node.targets):
            assigned |= (bit := self.bit(variable.name))
            live = self.expression(region, live | bit) if region else live & ~bit
        self.release(node, assigned & ~after, is_after=True)
        return self.expression(node.value, live)

    def branches(self, node: nodes.If, after: int) -> int:
        then = self.statement(node.then, after)
        otherwise = self.statement(node.otherwise, after) if node.otherwise else after
        self.release(node.then, otherwise & ~then, is_after=False)
        self.release(node.otherwise or node, then & ~otherwise, is_after=not node.otherwise)
        return self.expression(node.condition, then | otherwise)

    def loop(self, node: Loop, after: int) -> int:
        leaving = after if self.found else 0
        fork = leaving | self.inputs.get(node, 0)  # where it either ends or starts a pass
        again = self.expression(node.condition, fork) if isinstance(node, nodes.While) else fork
        outer, self.targets = self.targets, {"break": leaving, "continue": again}
        start = self.statement(node.body, again)
        self.targets = outer
        self.release(node.body, fork & ~start, is_after=False)
        self.release(node, fork & ~after, is_after=True)
        if not isinstance(node, nodes.While):
            start &= ~self.bit(node.variable.name)
        if not self.found:
            self.inputs[node] = start
        if isinstance(node, nodes.While):
            return after | again | start
        live = after | start
        for bound in reversed(nodes.heading(node)):
            live = self.expression(bound, live)
        return live


def _reads(
    expression: nodes.Expression, callees: Mapping[nodes.Call, nodes.Name]
) -> list[nodes.Name]:
    """The variables in an expression, starting with the one that is evaluated last."""
    reads, pending = [], [expression]
    while pending:
        if type(node := pending.pop()) is nodes.Name:
            reads.append(node)
        elif type(node) is not nodes.Literal:
            if type(node) is nodes.Call and node in callees:
                pending.append(callees[node])
            pending += nodes.operands(node)
    return reads
