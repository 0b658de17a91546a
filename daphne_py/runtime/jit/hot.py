"""Decides when a loop or a `map` has earned native code, and keeps that code.

Work is counted in nodes evaluated and not in seconds, so a script behaves the same on every run.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from daphne_py.diagnostics import FAILURES, located
from daphne_py.resolve.last_uses import loop_inputs
from daphne_py.runtime.closures import Env, Execute, Jump, Outcome
from daphne_py.runtime.functions import CALLBACK_WEIGHT, CallStack, Home, Overloads
from daphne_py.runtime.loops import Pace
from daphne_py.runtime.machine import Machine
from daphne_py.runtime.profiler import Profiler
from daphne_py.runtime.progress import length
from daphne_py.syntax import nodes
from daphne_py.values.backup import spares_copy
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import STR

if TYPE_CHECKING:
    from daphne_py.runtime.jit.native import NativeLoop

# About what the evaluator gets through in the time of one compilation.
HOT_NODES = 200_000
# And in the time of one entry into native code.
ENTRY_NODES = 150
FIRST_PASSES = 4  # before the loop is even looked at
_MOST_VARIANTS = 16
_CALL_NODES = 8  # what a call itself costs
_MOST_TRANSLATIONS = 12


def _weight(
    parts: list[nodes.Statement | nodes.Expression], functions: dict[str, Overloads]
) -> int:
    """The nodes of one pass, with those of the functions that it calls directly."""
    called = [functions[p.name] for p in parts if isinstance(p, nodes.Call) and p.name in functions]
    return len(parts) + sum(map(_call_weight, called))


def _call_weight(overloads: Overloads) -> int:
    return _CALL_NODES + len(list(nodes.walk([overloads.routines[0].function.node.body])))


class HotLoop(Pace):
    def __init__(
        self,
        node: nodes.For | nodes.While,
        home: Home,
        slots: dict[str, int],
        machine: Machine,
        build: Callable[[nodes.Statement], Execute],
    ) -> None:
        self.node = node
        self.home = home
        self.slots = slots
        self.machine = machine
        self.build = build
        self.patience = FIRST_PASSES
        self._weight = 0
        self._work = 0  # that the evaluator will have done when its patience ends
        self._first_call = 0
        self._nests = False  # if so, a single pass may be any amount of work
        self._names: list[str] = []
        self._variants: dict[tuple[object, ...], NativeLoop | None] = {}
        self._offer = (
            machine.profiler.timed(node.span, self._run) if machine.profiler else self._run
        )

    def take_over(self, env: Env, counts: range | None) -> Outcome:
        if not self._weight:
            parts = list(nodes.walk([self.node]))
            self._weight = _weight(parts, self.home.functions)
            self._work, self._first_call = FIRST_PASSES * self._weight, self.machine.stack.calls
            self._names = [n for n in loop_inputs(self.node, self.home.bindings) if n in self.slots]
            self._nests = sum(isinstance(part, nodes.For | nodes.While) for part in parts) > 1
        ahead = length(counts) * self._weight if counts else 0
        # The weight does not see how often the functions call themselves or others.
        called = (self.machine.stack.calls - self._first_call) * _CALL_NODES
        if self._work + called + ahead < HOT_NODES:
            self.patience = 1 + min(self._work, HOT_NODES - self._work) // self._weight
            self._work += self.patience * self._weight
            return None
        self.patience = 1 + ENTRY_NODES // self._weight
        if counts and ahead < ENTRY_NODES and called < HOT_NODES and not self._nests:
            return None
        self._work = HOT_NODES  # the code is paid for, so later and shorter runs use it too
        outcome: Outcome = self._offer([env, counts])
        if counts and outcome is not None:
            self.patience = 0  # its next run shows at once whether it is long enough
        return outcome

    def _run(self, request: list[Any]) -> Outcome:
        env, counts = request
        code = self._code(env, self._names)
        if code is None:
            self.patience = 1 + HOT_NODES // self._weight
            return None
        if any(spares_copy(env, self.slots[name]) for name in code.body.written):
            return None  # native code notes no writes, so it would need a copy
        try:
            ending = code.run(env, self.slots, self.machine.stack.depth, counts)
        except FAILURES as failure:
            raise located(failure, self.node.span) from None
        if isinstance(ending, Jump):
            return ending
        # Native code stops short of a `return`, and of a statement that is going to fail.
        outcome = self.build(ending)(env)
        assert outcome is not None, (
            f"native code failed at {ending.span}, and the evaluator did not"
        )
        return outcome

    def _code(self, env: Env, names: list[str]) -> "NativeLoop | None":
        from daphne_py.runtime.jit.native import NativeLoop, kind_of

        kinds = {n: kind_of(env[self.slots[n]]) for n in names if env[self.slots[n]] is not None}
        key = tuple(kinds.items())
        code = self._variants.get(key)
        is_new = key not in self._variants and len(self._variants) < _MOST_VARIANTS
        if is_new or (code and not code.is_current()):
            code = _attempt(
                "loop", partial(NativeLoop, self.node, self.home, kinds), self.machine.profiler
            )
            self._variants[key] = code
        return code


def _attempt(what: str, build: Callable[[Any], Any], profiler: Profiler | None) -> Any:
    from daphne_py.runtime.jit.assembler import Lessons, Retry, Unsupported

    lessons, code = Lessons(), None
    for _ in range(_MOST_TRANSLATIONS):
        try:
            code, note = build(lessons), f"{what} compiled"
            break
        except Unsupported as reason:
            note = f"{what} not compiled: {reason}"
            if not isinstance(reason, Retry):
                break
    if profiler:
        profiler.note(note)
    return code


class HotMap:
    def __init__(self, stack: CallStack, profiler: Profiler | None) -> None:
        self.stack = stack
        self.profiler = profiler
        self._work = 0
        self._key: object = None
        self._code: Any = None

    def result(self, matrix: object, overloads: Overloads) -> Matrix | None:
        """None if the evaluator is to do it, which it also is to raise any error."""
        if (
            not isinstance(matrix, Matrix)
            or matrix.type is STR
            or matrix.size * _CALL_NODES <= ENTRY_NODES
        ):
            return None
        if self._work < HOT_NODES:
            self._work += matrix.size * _call_weight(overloads)
            if self._work < HOT_NODES:
                return None
        from daphne_py.runtime.jit.native import NativeMap

        if self._key != (overloads, matrix.type) or (self._code and not self._code.is_current()):
            self._code = _attempt("map", partial(NativeMap, overloads, matrix.type), self.profiler)
            self._key = overloads, matrix.type
        result: Matrix | None = self._code and self._code.run(
            matrix, self.stack.depth + CALLBACK_WEIGHT
        )
        return result
