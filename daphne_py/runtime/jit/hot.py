"""Decides when a loop or a `map` goes on in native code.

Work is counted in nodes evaluated and not in seconds, so a script behaves the same on every run.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

from daphne_py.diagnostics import FAILURES, located
from daphne_py.resolve.last_uses import loop_inputs
from daphne_py.runtime.closures import Env, Execute, Jump, Outcome
from daphne_py.runtime.functions import CALLBACK_WEIGHT, ModuleContext, Overloads
from daphne_py.runtime.jit import budget
from daphne_py.runtime.jit.budget import Variants
from daphne_py.runtime.loops import Countdown
from daphne_py.runtime.machine import Machine
from daphne_py.runtime.progress import length
from daphne_py.runtime.work import CALL_WORK, Regions, work_of
from daphne_py.syntax import nodes
from daphne_py.values.backup import spares_copy
from daphne_py.values.matrix import Matrix, is_unshared
from daphne_py.values.types import STR

if TYPE_CHECKING:
    from daphne_py.runtime.jit.native import NativeLoop, NativeMap

FIRST_PASSES = 4  # before the loop is even looked at
EXCHANGE_WORK = 50  # of handing one variable to native code, or taking it back
_ENTRY_EXCHANGES = 6  # what an entry costs besides
_CELLS_PER_WORK = 32  # in a copy


def _call_work(overloads: Overloads) -> int:
    """What any call is sure to do."""
    bodies = ((each.module.bindings, each.function.node.body) for each in overloads.routines)
    return CALL_WORK + min(work_of(Regions(found).split(body)[0]) for found, body in bodies)


class _LoopSummary:
    """What the text of a loop tells about the work of a pass."""

    def __init__(self, loop: "HotLoop") -> None:
        node, module = loop.node, loop.module
        parts = list(nodes.walk([node]))
        first = loop.regions.split(node.body)[0]
        header = [node] if isinstance(node, nodes.While) else []
        calls = [p for p in parts if type(p) is nodes.Call and p not in module.bindings.builtins]
        defined = module.functions.keys() & {call.name for call in calls}
        callees = {name: _call_work(module.functions[name]) for name in defined}
        self.inputs = [name for name in loop_inputs(node, module.bindings) if name in loop.slots]
        self.sure_work = 1 + work_of(header + first, lambda call: callees.get(call.name, 0))
        is_flat = not calls and sum(isinstance(p, nodes.For | nodes.While) for p in parts) == 1
        self.most_work = self.sure_work + loop.size if is_flat else None
        self.may_end_early = bool(loop.regions.exits(node.body) - {"continue"})
        self.variables = len({part.name for part in parts if isinstance(part, nodes.Name)})
        self.assigned = {p.variable.name for p in parts if isinstance(p, nodes.For)} | {
            target.variable.name
            for part in parts
            if isinstance(part, nodes.Assignment)
            for target in part.targets
        }
        self.inner = [each for each in first if isinstance(each, nodes.For)]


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
        self._keeps_bounds = cache(self._has_fixed_bounds)
        self.passes_left = self._granted = FIRST_PASSES
        self._passes = 0  # in the evaluator
        self._saved = 0  # work, by earlier runs of the native code
        self._entry = EXCHANGE_WORK * _ENTRY_EXCHANGES  # the work of entering it
        self._copying = 0  # work, for the matrices that the last entry had to copy
        first_region, before = regions.passes[node.body]
        # Regions further in, and called functions, count their work themselves.
        self._pass_work = first_region + (work_of([node]) if type(node) is nodes.While else 1)
        self.size, profiler = regions.total - before, machine.profiler
        self._variants: Variants[NativeLoop] = Variants("loop", self.meter, profiler, self.size)
        self._offer = profiler.timed(node.span, self._run) if profiler else self._run

    @cached_property
    def _summary(self) -> _LoopSummary:
        return _LoopSummary(self)

    def _ahead(self, counts: range | None, outermost: "HotLoop") -> int:
        """The work that some passes are sure to take, with that of the `for` loops inside."""
        summary = self._summary
        if counts is None or summary.may_end_early:
            return 0
        inner = [self.loops[each] for each in summary.inner if outermost._keeps_bounds(each)]
        work = summary.sure_work + sum(each._ahead(each.counts, outermost) for each in inner)
        return length(counts) * work

    def _has_fixed_bounds(self, inner: nodes.For) -> bool:
        """Whether an inner loop makes as many passes each time, as far as its text shows."""
        pending = list(filter(None, (inner.start, inner.stop, inner.step)))
        while pending:
            match part := pending.pop():
                case nodes.Call(name="nrow" | "ncol" | "ncell", arguments=[nodes.Name()]):
                    pass  # native code changes no matrix's shape
                case nodes.Call():
                    return False
                case nodes.Name() if part.name in self._summary.assigned:
                    return False
                case _:
                    pending += nodes.operands(part)
        return True

    def take_over(self, env: Env, counts: range | None, offset: int) -> Outcome:
        variants, own = self._variants, self._pass_work
        self.meter.work += self._granted * own
        self._passes += self._granted
        done = offset + self.meter.work
        # Look again once an entry has been earned, or sooner while each pass may be a long one.
        # Until there is code to enter, look ever more seldom.
        wait, seldom = budget.DONE_PER_SPENT * self._entry // own, self._passes // 8
        if done > 2 * own * self._passes:
            wait = min(wait, seldom)
        if not any(variants.compiled.values()):
            wait = max(wait, seldom)
        self.passes_left = self._granted = 1 + wait
        if not self.machine.context.computes:
            return None
        if counts and self.machine.progress and self.counts and counts[0] in self.counts:
            rest: range | None = range(counts.start, self.counts.stop, counts.step)
        else:  # only a loop that shows its progress runs in pieces
            rest = counts
        likely = length(rest or range(0)) * 2 * max(own, done // max(1, self._passes))
        if not variants.compiled and not variants.can_afford(budget.available(done, likely)):
            return None  # without studying the loop's text, which takes as long as many passes
        summary, ahead = self._summary, self._ahead(rest, self)
        entry = self._entry = EXCHANGE_WORK * (_ENTRY_EXCHANGES + summary.variables) + self._copying
        if counts and summary.most_work and length(counts) * summary.most_work < entry:
            return None
        affordable = budget.available(done, ahead)
        if not variants.compiled and not variants.can_afford(affordable):
            return None
        if ahead < entry and affordable + self._saved < entry:
            return None
        outcome: Outcome = self._offer([env, counts, done, ahead])
        if outcome is None:
            self.meter.work -= budget.DONE_PER_SPENT * entry // 2  # for looking at the types
            return None
        self.meter.work += min(ahead, entry)  # so that a loop around this one gets hot
        self._saved += ahead - entry
        if self._saved < 0:
            self.meter.work += budget.DONE_PER_SPENT * self._saved
            self._saved = 0
        if counts:
            self.passes_left = self._granted = 0  # its next run shows at once how long it is
        for each in summary.inner:
            self.loops[each].counts = None
        return outcome

    def _run(self, request: list[Any]) -> Outcome:
        from daphne_py.runtime.jit.native import NativeLoop, kind_of

        (env, counts, done, ahead), slots = request, self.slots
        kinds = {
            n: kind_of(env[slots[n]]) for n in self._summary.inputs if env[slots[n]] is not None
        }
        translate = partial(NativeLoop, self.node, self.module, kinds)
        code = self._variants.get(tuple(kinds.items()), translate, done, ahead)
        if code is None:
            return None
        written = [slots[name] for name in code.body.written]
        if any(spares_copy(env, slot) for slot in written):
            return None  # native code notes no writes, so it would need a copy
        shared = sum(
            env[slot].size for slot in written if env[slot].is_sparse or not is_unshared(env, slot)
        )
        self._copying = shared // _CELLS_PER_WORK
        if shared and self._copying > budget.available(done, ahead) + self._saved:
            return None  # the evaluator copies only if a write does happen
        try:
            ending = code.run(env, slots, self.machine.stack.depth, counts)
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


class HotMap:
    def __init__(self, machine: Machine) -> None:
        self.stack = machine.stack
        self._done = 0
        self._call_work = cache(_call_work)
        self._variants: Variants[NativeMap] = Variants("map", self.stack.meter, machine.profiler, 0)

    def result(self, matrix: object, overloads: Overloads, plain: Callable[[], Any]) -> Any:
        """`plain` has the evaluator do it, which it also does to raise any error."""
        meter, variants = self.stack.meter, self._variants
        offset = self._done - meter.work
        try:
            if isinstance(matrix, Matrix) and matrix.type is not STR:
                ahead = matrix.size * self._call_work(overloads)
                is_due = variants.compiled or variants.can_afford(
                    budget.available(self._done, ahead)
                )
                if is_due and ahead >= EXCHANGE_WORK * _ENTRY_EXCHANGES:
                    from daphne_py.runtime.jit.native import NativeMap

                    translate = partial(NativeMap, overloads, matrix.type)
                    code = variants.get((overloads, matrix.type), translate, self._done, ahead)
                    if code and (result := code.run(matrix, self.stack.depth + CALLBACK_WEIGHT)):
                        return result
            return plain()
        finally:
            self._done = offset + meter.work
