"""Decides when a loop or a `map` goes on in native code.

Work is counted in nodes evaluated and not in seconds, so a busy machine decides as an idle one.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from daphne_kernels.reference.summation import SHORT_SUM
from daphne_py.diagnostics import FAILURES, located
from daphne_py.resolve.last_uses import loop_inputs
from daphne_py.runtime.closures import Env, Execute, Jump, Outcome
from daphne_py.runtime.function_values import UserFunctionValue
from daphne_py.runtime.functions import CALLBACK_WEIGHT, ModuleContext, Overloads
from daphne_py.runtime.jit import budget
from daphne_py.runtime.jit.budget import Variants
from daphne_py.runtime.jit.trees import Apply
from daphne_py.runtime.loops import Countdown
from daphne_py.runtime.machine import Machine
from daphne_py.runtime.progress import length
from daphne_py.runtime.work import Regions
from daphne_py.syntax import nodes
from daphne_py.values.backup import spares_copy
from daphne_py.values.matrix import Matrix, is_unshared
from daphne_py.values.storage.dense import Dense
from daphne_py.values.storage.sparse import Csr
from daphne_py.values.types import OF_SCALAR, STR

if TYPE_CHECKING:
    from daphne_py.runtime.jit.native import Kind, NativeLoop, NativeMap

FIRST_PASSES = 4  # before the loop is even looked at
EXCHANGE_WORK = 12  # of handing one variable to native code, or taking it back
_ENTRY_EXCHANGES = 6  # what an entry costs besides
_LOOK_WORK = 600  # between two looks at a loop, so that looking slows it by little
_CELLS_PER_WORK = 32  # in a copy


def _kind_of(value: Any) -> "Kind":
    if type(value) is not Matrix:
        value_type = OF_SCALAR.get(type(value), STR)
        return None if value_type is STR else (value_type, None)
    storage, (rows, cols) = value.storage, value.shape
    if type(storage) is Dense and not storage.twin:  # one that has been to a backend stays there
        if value.type is STR:
            return None
        if type(value.shape) is tuple:
            return value.type, (rows == 1, cols == 1, "plain")
        is_vector = len(value.dims) == 1 != rows
        return value.type, (rows == 1, is_vector, "vector" if is_vector else "other")
    is_usable = type(storage) is Csr and storage.may_go_dense()
    return (value.type, (False, False, "other")) if is_usable else None


def _size_of(value: Any, axis: int | None) -> int | None:
    """A matrix's size along an axis, or an integer. Those too large for a slice are all alike."""
    if axis is not None:
        return min(value.shape[axis], SHORT_SUM + 1) if type(value) is Matrix else None
    return min(int(value), SHORT_SUM + 1) if isinstance(value, int | np.integer) else None


class HotLoop(Countdown):
    def __init__(
        self,
        node: nodes.For | nodes.While,
        module: ModuleContext,
        slots: dict[str, int],
        machine: Machine,
        regions: Regions,
        loops: dict[nodes.Statement, "HotLoop"],
        build: Callable[[nodes.Statement], Execute],
    ) -> None:
        """`loops` has the others of its script or function."""
        super().__init__(machine.stack.meter)
        self.node = node
        self.module = module
        self.slots = slots
        self.machine = machine
        self.regions = regions
        self.loops = loops
        self.build = cache(build)
        self.passes_left = self._granted = FIRST_PASSES
        self._passes = 0  # in the evaluator
        self._saved = 0  # work that native code has done, less what entering it has cost
        self._variants: Variants[NativeLoop] = Variants("loop", machine)
        self._assumed: dict[tuple[int, int | None], None] = {}  # slots and axes for `_size_of`
        profiler = machine.profiler
        self._offer = profiler.timed(node.span, self._run) if profiler else self._run

    @cached_property
    def _own_work(self) -> int:
        """Of a pass. Regions further in, and called functions, count their work themselves."""
        return self.regions.pass_work(self.node)

    @cached_property
    def _sure_work(self) -> int:
        """Of a pass that is sure to be made, with its calls."""
        functions, builtins = self.module.functions, self.module.bindings.builtins

        def callee(call: nodes.Call) -> int:
            is_defined = call.name in functions and call not in builtins
            return functions[call.name].least_work if is_defined else 0

        may_end_early = self.regions.exits(self.node.body) - {"continue"}
        return 0 if may_end_early else self.regions.pass_work(self.node, callee)

    @cached_property
    def _inputs(self) -> dict[str, int]:
        names = loop_inputs(self.node, self.module.bindings)
        return {name: self.slots[name] for name in names if name in self.slots}

    @cached_property
    def _assigned(self) -> frozenset[str]:
        return nodes.assigned([self.node])

    @cached_property
    def _entry_work(self) -> int:
        return EXCHANGE_WORK * (_ENTRY_EXCHANGES + len(self._inputs) + len(self._assigned))

    def _ahead(self, counts: range | None, changing: frozenset[str]) -> int:
        """The work that some passes are sure to take, with that of the `for` loops inside."""
        if not (counts and (work := self._sure_work)):
            return 0
        for each in self.regions.split(self.node.body)[0]:
            if isinstance(each, nodes.For) and _has_fixed_bounds(each, changing):
                work += self.loops[each]._ahead(self.loops[each].counts, changing)
        return length(counts) * work

    def take_over(self, env: Env, counts: range | None, offset: int) -> Outcome:
        if self._granted:
            self.meter.work += self._granted * self._own_work
            self._passes += self._granted
        done, outcome = offset + self.meter.work, None
        if self.machine.context.computes and (self._saved or self._is_worth_a_try(counts, done)):
            outcome = self._offer([env, counts, done])
        wait = 0  # while entering pays, each run is native from its start
        if outcome is None or not self._saved:  # then look ever more seldom, unless savings pay
            wait = (
                1 + _LOOK_WORK // self._mean_work(done) + (0 if self._saved else self._passes // 8)
            )
        self.passes_left = self._granted = wait
        return outcome

    def _mean_work(self, done: int) -> int:
        return max(self._own_work, done // max(1, self._passes))

    def _rest(self, counts: range | None) -> range | None:
        """A `parfor`, and a loop that shows its progress, offer their passes in pieces."""
        is_cut = self.machine.progress or self.node in self.module.bindings.outliving
        if counts and is_cut and self.counts and counts[0] in self.counts:
            return range(counts.start, self.counts.stop, counts.step)
        return counts

    def _is_worth_a_try(self, counts: range | None, done: int) -> bool:
        """A guess that does not study the loop's text, which takes as long as many passes."""
        likely = 2 * length(self._rest(counts) or range(0)) * self._mean_work(done)
        if not (self._variants.compiled or self._variants.can_afford(done, likely)):
            return False
        return not counts or likely >= self._entry_work

    def _charge(self, work: int) -> None:
        """What the savings do not cover comes out of the budget."""
        self._saved -= work
        if self._saved < 0:
            self.meter.work += budget.DONE_PER_SPENT * self._saved
            self._saved = 0

    def _code(self, env: Env, counts: range | None, done: int) -> "NativeLoop | None":
        kinds = tuple([_kind_of(env[slot]) for slot in self._inputs.values()])
        if code := self._variants.current(key := self._key(env, kinds)):
            return code

        def assume(name: str, axis: int | None) -> int:
            self._assumed[self.slots[name], axis] = None
            return _size_of(env[self.slots[name]], axis) or 0

        def translate(asm: Any) -> "NativeLoop":
            from daphne_py.runtime.jit.native import NativeLoop

            named = dict(zip(self._inputs, kinds, strict=True))
            return NativeLoop(self.node, self.module, self.slots, named, assume, asm)

        # Before the first pass, the inner loops still have the bounds of an earlier run.
        is_known = self._granted and key not in self._variants.compiled
        ahead = self._ahead(self._rest(counts), self._assigned) if is_known else 0
        try:
            return self._variants.add(key, translate, done, ahead)
        finally:
            if key in (compiled := self._variants.compiled):  # it may have assumed further sizes
                compiled[self._key(env, kinds)] = compiled.pop(key)

    def _key(self, env: Env, kinds: tuple["Kind", ...]) -> tuple[Any, ...]:
        if not self._assumed:
            return kinds
        return *kinds, *[_size_of(env[slot], axis) for slot, axis in self._assumed]

    def _had_better_wait(
        self, env: Env, shared: list[int], copying: int, counts: range | None, done: int
    ) -> bool:
        """The evaluator copies only if a write does happen, and for a backup only after many."""
        if (ahead := self._ahead(counts, self._assigned)) >= copying:
            return False
        is_dear = copying > self._saved + budget.available(done, ahead)
        return is_dear or any(spares_copy(env, slot) for slot in shared)

    def _run(self, request: list[Any]) -> Outcome:
        env, counts, done = request
        code, cost = self._code(env, counts, done), self._entry_work
        if code and (shared := [slot for slot in code.written if not _is_writable(env, slot)]):
            copying = sum(env[slot].size for slot in shared) // _CELLS_PER_WORK
            if copying > cost and self._had_better_wait(env, shared, copying, counts, done):
                code = None
            else:
                cost += copying
        if code is None:
            self._charge(cost // 2 if self._variants.compiled else 0)  # for looking at the types
            return None
        try:
            for slot in shared:
                env[slot] = env[slot].densified()
                if not is_unshared(env, slot):
                    env[slot] = env[slot].copy()
            ending, work = code.run(env, self.machine.stack.depth, counts)
        except FAILURES as failure:
            raise located(failure, self.node.span) from None
        self._charge(cost - work)
        self.meter.work += min(work, self._entry_work)  # so that a loop around this one gets hot
        if isinstance(ending, Jump):
            return ending
        # Native code stops short of a `return`, and of a statement that is going to fail.
        outcome = self.build(ending)(env)
        assert outcome is not None, (
            f"native code failed at {ending.span}, and the evaluator did not"
        )
        return outcome


def _is_writable(env: Env, slot: int) -> bool:
    return type(env[slot].storage) is Dense and is_unshared(env, slot)


def _has_fixed_bounds(loop: nodes.For, changing: frozenset[str]) -> bool:
    """Whether an inner loop makes as many passes each time, as far as its text shows."""
    pending = list(filter(None, (loop.start, loop.stop, loop.step)))
    while pending:
        match part := pending.pop():
            case nodes.Call(name="nrow" | "ncol" | "ncell", arguments=[nodes.Name()]):
                pass  # a loop seldom changes a matrix's shape
            case nodes.Call():
                return False
            case nodes.Name() if part.name in changing:
                return False
            case _:
                pending += nodes.operands(part)
    return True


def hot_map(machine: Machine, plain: Apply, position: int) -> Apply:
    """`map`, whose matrix is at `position`. `plain` evaluates it, also to raise any error."""
    variants: Variants[NativeMap] = Variants("map", machine)
    stack, done = machine.stack, 0

    def native_result(matrix: Any, overloads: Overloads) -> Matrix | None:
        def translate(asm: Any) -> "NativeMap":
            from daphne_py.runtime.jit.native import NativeMap

            return NativeMap(overloads, matrix.type, asm)

        if type(matrix) is not Matrix or matrix.type is STR or not machine.context.computes:
            return None
        key, ahead = (overloads, matrix.type), matrix.size * overloads.least_work
        if ahead < 2 * EXCHANGE_WORK * _ENTRY_EXCHANGES:
            return None
        code = variants.current(key) or variants.add(key, translate, done, ahead)
        return code.run(matrix, stack.depth + CALLBACK_WEIGHT) if code else None

    def mapped(values: list[Any]) -> Any:
        nonlocal done
        offset = done - stack.meter.work
        try:
            function = values[1 - position]
            if type(function) is not UserFunctionValue:
                return plain(values)
            return native_result(values[position], function.overloads) or plain(values)
        finally:
            done = offset + stack.meter.work

    return mapped
