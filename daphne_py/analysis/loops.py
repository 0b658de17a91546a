"""Follows a loop pass by pass while that is worth it, and then takes all the rest as one."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from daphne_py.analysis.examples import example, on_outlines
from daphne_py.analysis.expressions import Variables
from daphne_py.analysis.paths import Exits, Paths
from daphne_py.analysis.sketches import SomeScalar, either
from daphne_py.builtins import members
from daphne_py.syntax import nodes
from daphne_py.values.casts import loop_range, to_truth
from daphne_py.values.types import SI64

_EXACT_PASSES = 3  # that every loop gets


class _Budget(NamedTuple):
    """A loop of at most so many passes is followed one by one until it has taken so many steps."""

    passes: int
    steps: int


_SHORT = _Budget(32, 3000)
_OVER_MEMBERS = _Budget(1000, 200_000)  # while each pass uses a new key or list position


def truth_of(paths: Paths, node: nodes.Expression, variables: Variables) -> bool | None:
    value = paths.inference.value(node, variables)
    truth = paths.inference.attempt(
        node.span, lambda: on_outlines(lambda x: to_truth(x, "a condition"), value)
    )
    return truth if isinstance(truth, bool) else None


def follow(
    paths: Paths, node: nodes.While | nodes.For | nodes.ForEach, variables: Variables
) -> Variables | None:
    if isinstance(node, nodes.While):

        def holds(passes: int | None, before: Variables) -> bool | None:
            is_first = passes == 0 and node.body_first
            return True if is_first else truth_of(paths, node.condition, before)

        return _Loop(paths, node, holds).run(variables)
    inference, name = paths.inference, node.variable.name
    heading = [inference.value(each, variables) for each in nodes.heading(node)]
    items: Sequence[Any] | None
    if isinstance(node, nodes.For):
        items = inference.attempt(
            node.span, lambda: on_outlines(lambda *known: loop_range([*known]), *heading)
        )
    else:
        items = (
            heading[0]
            if heading[0] is None
            else inference.attempt(
                node.container.span, lambda: members.visited(example(heading[0]))
            )
        )
    unknown = SomeScalar(SI64) if isinstance(node, nodes.For) else None

    def goes_on(passes: int | None, before: Variables) -> bool | None:
        if items is None or passes is None:
            before[name] = either(before[name], unknown) if name in before else unknown
            return None
        if items[passes : passes + 1]:
            before[name] = items[passes]
        return bool(items[passes : passes + 1])

    loop = _Loop(paths, node, goes_on)
    if items is not None:
        loop.count = len(items[: _OVER_MEMBERS.passes + 1])
        loop.last = {name: items[-1]} if items else None
    elif isinstance(node, nodes.For) and type(heading[0]) is int:
        loop.first = {name: heading[0]}
    return loop.run(variables)


class _Loop:
    """`goes_on` takes the number of passes made, or None for any, and prepares the next."""

    def __init__(
        self,
        paths: Paths,
        node: nodes.While | nodes.For | nodes.ForEach,
        goes_on: Callable[[int | None, Variables], bool | None],
    ) -> None:
        self.paths, self.node, self.goes_on = paths, node, goes_on
        self.exits = Exits(paths.exits.function)
        self.count: int | None = None
        # The loop's variable in its first pass, if the number of passes is unknown.
        self.first: Variables | None = None
        # And in its last pass, where an index that is off by one shows.
        self.last: Variables | None = None

    def run(self, variables: Variables) -> Variables | None:
        paths, inference, exits = self.paths, self.paths.inference, self.exits
        outer, varying, certain = paths.exits, paths.varying, inference.certain
        paths.exits = exits
        if not (exits.function or varying):
            paths.varying = nodes.assigned([self.node])
        inference.files.loops += 1
        if self.first:
            with paths.doubtful():
                self._pass(paths.copy(variables) | self.first)
        current, has_ended = self._one_by_one(variables)
        if current is not None and not has_ended:
            current = self._all_the_rest(current)
            if self.last and not exits.count():
                inference.certain = certain
                self._pass(paths.copy(current) | self.last)
        inference.files.loops -= 1
        paths.exits, paths.varying = outer, varying
        outer.returns += exits.returns
        inference.certain = certain and not exits.returns
        return paths.merged(current, *exits.breaks)

    def _pass(self, before: Variables) -> Variables | None:
        self.paths.inference.spend(1)
        if not isinstance(self.node, nodes.While):
            self.paths.inference.observe(self.node.variable, before.get(self.node.variable.name))
        after = self.paths.statement(self.node.body, before)
        after = self.paths.merged(after, *self.exits.continues)
        self.exits.continues.clear()
        return after

    def _one_by_one(self, variables: Variables) -> tuple[Variables | None, bool]:
        """The variables after those passes, and whether the loop has ended then."""
        paths, node, start = self.paths, self.node, self.paths.inference.steps
        current: Variables | None = variables
        passes, picks_anew = 0, False
        used: set[Hashable] = set()
        while current is not None:
            if not (truth := self.goes_on(passes, current)):
                if truth is False and not passes:
                    guards = (
                        [node.condition] if isinstance(node, nodes.While) else nodes.heading(node)
                    )
                    paths.never(node.body, current, guards)
                return current, truth is False
            budget = _OVER_MEMBERS if picks_anew or isinstance(node, nodes.ForEach) else _SHORT
            if passes >= _EXACT_PASSES and (
                self.count is None
                or self.count > budget.passes
                or paths.inference.steps - start > budget.steps
                or self.exits.count()
            ):
                break
            with paths.picking() as picked:
                current = self._pass(current)
            passes, picks_anew = passes + 1, not picked <= used
            used |= picked
        return current, False

    def _all_the_rest(self, current: Variables) -> Variables:
        """What holds before any further pass, found by forgetting whatever a pass changes."""
        paths = self.paths
        while True:
            with paths.doubtful():
                after = self._pass(paths.copy(current))
                if after is not None:
                    self.goes_on(None, after)
            widened = paths.merged(current, after)
            assert widened is not None
            if len(widened) == len(current) and all(v is current[k] for k, v in widened.items()):
                return current
            current = widened
