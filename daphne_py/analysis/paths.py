"""The ways through a script: which code is certain to run, and what holds where ways meet."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from daphne_py.analysis.containers import weight
from daphne_py.analysis.expressions import Inference, Variables
from daphne_py.analysis.sketches import Known, either
from daphne_py.resolve.program import UserFunction
from daphne_py.syntax import nodes


class Exits:
    """The ways out of the code at hand other than its end, as they are met."""

    def __init__(self, function: UserFunction | None = None) -> None:
        self.function = function
        self.returns: list[list[Known]] = []
        self.breaks: list[Variables] = []
        self.continues: list[Variables] = []

    def count(self) -> int:
        return len(self.returns) + len(self.breaks) + len(self.continues)


class Paths:
    """A statement takes the variables before it, and gives those after it, or None if it leaves."""

    inference: Inference

    def __init__(self) -> None:
        self.exits = Exits()
        self.varying: frozenset[str] = frozenset()  # what the loops around this code assign
        self._seen_dead: set[nodes.Statement] = set()

    def statement(self, node: nodes.Statement, variables: Variables) -> Variables | None:
        raise NotImplementedError

    @contextmanager
    def chosen(self, by_constants: bool) -> Iterator[None]:
        outer, self.inference.chosen = self.inference.chosen, by_constants
        yield
        self.inference.chosen = outer

    @contextmanager
    def doubtful(self, dead: bool = False) -> Iterator[None]:
        """Code that may not run. If it can leave early, what follows it may not run either."""
        inference, exits = self.inference, self.exits
        before, count = (inference.certain, inference.dead), exits.count()
        inference.certain, inference.dead = False, inference.dead or dead
        if dead:
            self.exits = Exits(exits.function)
        with self.chosen(False):
            yield
        self.exits = exits
        inference.certain, inference.dead = before[0] and exits.count() == count, before[1]

    @contextmanager
    def picking(self) -> Iterator[set[Hashable]]:
        """Collects the keys and list positions that some code uses."""
        outer, self.inference.picked = self.inference.picked, set()
        yield self.inference.picked
        self.inference.spend(len(self.inference.picked) // 50)
        outer |= self.inference.picked
        self.inference.picked = outer

    def never(
        self, statement: nodes.Statement, variables: Variables, guards: list[nodes.Expression]
    ) -> None:
        """Code that the guards skip. Unless they are switches, it is not meant for these values."""
        is_switch = not self.exits.function and not any(
            isinstance(each, nodes.Call)
            or (isinstance(each, nodes.Name) and each.name in self.varying)
            for each in nodes.walk(guards)
        )
        if is_switch or statement not in self._seen_dead:
            self._seen_dead.add(statement)
            with self.doubtful(dead=True):
                seen = self.copy(variables)
                self.statement(statement, seen if is_switch else dict.fromkeys(seen))

    def copy(self, variables: Variables) -> Variables:
        self.inference.spend(len(variables) // 20)
        return dict(variables)

    def merged(self, *ways: Variables | None) -> Variables | None:
        """What holds whichever way was taken. A variable that one of them lacks has ended."""
        reached = [way for way in ways if way is not None]
        merged = reached[0] if reached else None
        for other in reached[1:]:
            assert merged is not None
            members = sum(weight(v) for name, v in merged.items() if v is not other.get(name))
            self.inference.spend((len(merged) + members) // 4)
            merged = {name: either(v, other[name]) for name, v in merged.items() if name in other}
        return merged
