"""Decides which user functions are offered to replay: those that apply a network's layers.

This much is on the path of every call, so the rest is imported only for such a function.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from daphne_py.builtins import BUILTINS, LAYERS, TRAINING
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.builtins.site import Context
from daphne_py.runtime.functions import CallStack, Overloads, Routine
from daphne_py.runtime.profiler import Profiler
from daphne_py.syntax import nodes
from daphne_py.values.containers import Dict, List
from daphne_py.values.matrix import Matrix

if TYPE_CHECKING:
    from daphne_py.graph.replay.cache import Replayer

FEWEST_CELLS = 1 << 14  # in the arguments; on fewer, recording would take longer than computing
# Each level of a recursion would otherwise try to record all those below it.
_DEEPEST = 16


class Replays:
    def __init__(self, context: Context, profiler: Profiler | None) -> None:
        self.verdicts: dict[Overloads, bool] = {}  # whether calls are offered
        self.replayer: Replayer | None = None
        self._context, self._profiler = context, profiler

    def forget(self) -> None:
        """A definition may change what any function does."""
        self.verdicts.clear()
        if self.replayer:
            self.replayer.forget()

    def results(
        self,
        stack: CallStack,
        overloads: Overloads,
        values: list[Any],
        keywords: tuple[str, ...],
        wanted: int | None,
    ) -> list[Any] | None:
        """None if the evaluator is to run the call."""
        context = self._context
        if overloads not in self.verdicts:
            self.verdicts[overloads] = _is_inference(overloads)
        if not self.verdicts[overloads] or stack.depth > _DEEPEST:
            return None
        is_split = context.backend and not context.backend.takes_all
        if not context.computes or context.operations or is_split:
            return None
        cells = 0
        for each in values:
            if type(each) is Matrix:
                cells += each.shape[0] * each.shape[1]
            elif type(each) is Dict or type(each) is List:
                cells = FEWEST_CELLS  # the replayer knows its size
        if cells < FEWEST_CELLS:
            return None
        if self.replayer is None:
            from daphne_py.graph.replay.cache import Replayer

            self.replayer = Replayer(context, self._profiler)
        return self.replayer.results(
            (overloads, keywords, wanted),
            values,
            lambda others: stack.call(overloads, others, keywords, wanted, None),
            FEWEST_CELLS,
        )


def _is_inference(overloads: Overloads) -> bool:
    """Whether it can reach a layer but no step of training, and is not sure to act."""
    used = set(_builtins(overloads, nodes.walk))
    families = {each.function.__module__ for each in used}
    if families.isdisjoint(LAYERS) or TRAINING in families:
        return False
    return all(each.pure or each is BUILTINS["stop"] for each in _builtins(overloads, _unbranched))


def _builtins(overloads: Overloads, walk: Any) -> Iterator[Builtin]:
    """Those that the function and its callees name."""
    known, pending = {overloads}, [*overloads.routines]
    while pending:
        routine: Routine = pending.pop()
        bindings, functions = routine.module.bindings, routine.module.functions
        for node in walk(routine.function.node.body.statements):
            if type(node) is nodes.Call:
                builtin = bindings.builtins.get(node)
            elif type(node) is nodes.Name and node in bindings.function_names:
                builtin = bindings.function_names[node]
            else:
                continue
            if builtin:
                yield builtin
            elif (callee := functions.get(node.name)) and callee not in known:
                known.add(callee)
                pending += callee.routines


def _unbranched(statements: Any) -> Iterator[Any]:
    pending = list(statements)
    while pending:
        yield (node := pending.pop())
        pending += [node.condition] if type(node) is nodes.If else nodes.children(node)
