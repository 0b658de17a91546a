"""Which variables and functions a point in a script can see."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from daphne_py.resolve.program import Functions, UserFunction
from daphne_py.syntax import nodes


class Scope:
    """The names of a script's top level, or of a function's body.

    DaphneDSL has no shadowing, so a name has one slot, and blocks only decide when it is visible.
    """

    def __init__(
        self,
        slots: dict[str, int],
        visible: Iterable[str],
        functions: Functions,
        function: UserFunction | None = None,
    ) -> None:
        self.slots = slots
        self.visible = set(visible)
        self.functions = functions
        self.function = function
        self.read_only: list[str] = []
        self.comparisons: set[str] = set()  # the variables that are sure to hold one
        self.statements: Sequence[nodes.Statement] = (
            function.node.body.statements if function else ()
        )
        self.given_functions: set[str] = set()  # the variables that hold one from the start
        self.function_holders: set[str] | None = None  # worked out when it is first asked
        self.loops = 0
        self.ended: set[str] = set()  # visible once, in a block that is over
        self._blocks: list[set[str]] = []

    @property
    def is_top_level(self) -> bool:
        return self.function is None and not self._blocks

    def define(self, name: str) -> None:
        self.slots.setdefault(name, len(self.slots))
        if name not in self.visible:
            self.visible.add(name)
            if self._blocks:
                self._blocks[-1].add(name)

    @contextmanager
    def block(self) -> Iterator[set[str]]:
        """Gives the set of the variables first set inside, which are gone afterwards."""
        introduced: set[str] = set()
        self._blocks.append(introduced)
        comparisons = set(self.comparisons)
        yield introduced
        self._blocks.pop()
        self.comparisons &= comparisons  # the block may not have run
        self.visible -= introduced
        self.ended |= introduced
