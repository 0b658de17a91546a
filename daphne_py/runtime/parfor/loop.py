"""Runs a `parfor` as `for` while it measures, and on workers once the rest is long enough.

The clock decides only where passes run, which no result depends on.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from time import perf_counter, process_time
from typing import Any

from daphne_kernels import compile_time
from daphne_kernels.system import memory, threads
from daphne_py.diagnostics import FAILURES, located
from daphne_py.resolve.dependences import Independence, Tie, independence
from daphne_py.runtime import loops
from daphne_py.runtime.closures import Env, Execute, Outcome
from daphne_py.runtime.functions import ModuleContext
from daphne_py.runtime.machine import Machine
from daphne_py.runtime.progress import length
from daphne_py.syntax import nodes

WATCHED_SECONDS = 0.03  # before anything is decided; a loop that is worth compiling is by then
_STRETCH_SECONDS = 0.01
LONG_PASS_SECONDS = 0.3  # one such tells enough, and a second takes longer than a worker's start
_BYTES_PER_SECOND = 2e8  # how much of a job's matrices a second of work ahead repays sending
_NOTABLE_SECONDS = 0.15  # a run that would have paid, had the workers been there
_BUSY = 0.7  # if its kernels use this share of the cores, workers would only compete with them
_PROCESS_BYTES = 150 << 20


class Parfor:
    def __init__(
        self,
        node: nodes.For | nodes.ForEach,
        module: ModuleContext,
        slots: dict[str, int],
        machine: Machine,
        on_sharing: Callable[[], None],
    ) -> None:
        """`on_sharing` is called when the loop turns out to be worth sharing."""
        self.node, self.module, self.slots, self.machine = node, module, slots, machine
        self._on_sharing = on_sharing
        self._caution = 1.0  # grows whenever sharing has not paid
        self._was_quick = False
        timed = machine.profiler.timed if machine.profiler else lambda span, run: run
        self._on_its_line = timed(node.span, lambda request: request[0]())

    @cached_property
    def _independence(self) -> Independence | Tie:
        try:
            return independence(self.node, self.module.bindings)
        except Tie as tie:
            return tie.with_traceback(None)

    def _note(self, text: str) -> None:
        if profiler := self.machine.profiler:
            self._on_its_line([lambda: profiler.note(text)])

    def _may_share(self) -> bool:
        context, reason = self.machine.context, None
        if not context.computes:
            reason = "its operations are being recorded"
        elif self.machine.in_parfor:
            reason = "it is inside another"
        elif isinstance(self._independence, Tie):
            reason = str(self._independence)
        elif context.backend and context.backend.takes_all:
            reason = "it computes on the GPU"
        elif context.operations:
            reason = "kernels are registered from Python"
        elif not context.backend and threads.count() == 1:
            reason = "there is one thread"
        if reason:
            self._note(f"parfor as for: {reason}")
        return not reason

    def over_members(self, plain: Execute) -> Execute:
        def run(env: Env) -> Outcome:
            self._may_share()
            return plain(env)

        return run

    def over_numbers(
        self, counter: Callable[[Env], range], body: Execute, loop: loops.Countdown
    ) -> Execute:
        machine, slot, span = self.machine, self.slots[self.node.variable.name], self.node.span
        plain = loops.for_loop(counter, slot, body, loop, machine.progress, span)
        repeat, meter, progress = loops.passes(slot, body, loop), loop.meter, machine.progress

        def run(env: Env) -> Outcome:
            if not self._may_share():
                return plain(env)
            loop.counts = counts = counter(env)
            offset, machine.in_parfor = loop.work - meter.work, True
            try:
                if progress is None or progress.in_loop:
                    self._run(env, counts, lambda some: repeat(env, some, offset), None)
                else:
                    with progress.showing(length(counts), span) as advance:
                        self._run(env, counts, lambda some: repeat(env, some, offset), advance)
            finally:
                machine.in_parfor = False
            loop.work = offset + meter.work
            return None

        return run

    def _run(
        self,
        env: Env,
        counts: range,
        repeat: Callable[[range], object],
        advance: Callable[[int], object] | None,
    ) -> None:
        start = before = perf_counter()
        compiled = compile_time.spent.seconds
        # Asking for the processor's time takes as long as a quick loop does.
        baseline = None if self._was_quick else (start, process_time())
        rest, size, next_look, is_too_short = [counts], 1, WATCHED_SECONDS, True
        while some := rest[0][:size]:
            repeat(some)
            rest[0], now = rest[0][size:], perf_counter()
            seconds = now - before
            if advance:
                advance(size)
            if now - start >= next_look and (left := rest[0]):
                pace = max(seconds - (compile_time.spent.seconds - compiled), 1e-9) / size
                next_look = 1.2 * (now - start)
                try:
                    if not baseline:
                        baseline = now, process_time()
                    elif some.start != counts.start or pace > LONG_PASS_SECONDS:
                        # A first pass alone tells little, as it may import a library.
                        cores = (process_time() - baseline[1]) / (now - baseline[0])
                        self._offer(env, rest, pace, cores, advance)
                    is_too_short &= rest[0] is left
                except Tie as tie:
                    self._note(f"parfor as for: {tie}")
                    is_too_short, next_look = False, math.inf
                now = perf_counter()
            if seconds < _STRETCH_SECONDS:
                size *= 8 if seconds < _STRETCH_SECONDS / 64 else 2
            elif seconds > 4 * _STRETCH_SECONDS:
                size = (size + 1) // 2
            before, compiled = now, compile_time.spent.seconds
        self._was_quick = before - start < WATCHED_SECONDS / 30
        if is_too_short and before - start > _NOTABLE_SECONDS:
            self.machine.unshared_seconds += before - start
        if is_too_short:
            self._note("parfor as for: workers would not speed it up")

    def _pays(self, ahead: float, load: float, size: int) -> bool:
        """For seconds of work, the share of the cores that it uses as it is, and bytes to send."""
        machine, workers = self.machine, self.machine.workers
        if not workers.are_running() and ahead + machine.unshared_seconds < workers.start_seconds:
            return False
        if load > _BUSY and not machine.context.backend:
            return False
        return bool(ahead >= self._caution * workers.least_seconds + size / _BYTES_PER_SECOND)

    def _offer(
        self,
        env: Env,
        rest: list[range],
        pace: float,
        cores: float,
        advance: Callable[[int], object] | None,
    ) -> None:
        """Shares the passes in `rest` if that pays, and leaves there those that have not run."""
        from daphne_py.runtime.parfor import sharing
        from daphne_py.runtime.parfor.job import Job

        machine, found, passes = self.machine, self._independence, length(rest[0])
        assert isinstance(found, Independence)
        assert isinstance(self.node, nodes.For)
        workers, ahead = _workers_of(machine), pace * passes
        count = min(threads.count(), passes)
        if passes < 2 or not self._pays(ahead, cores / count, 0):
            return
        for name, own in found.own_positions.items():
            if not own.keeps_apart(rest[0], lambda each: env[self.slots[each]]):
                raise Tie(f"an iteration may read what another writes to `{name}`")
        job = Job(self.node, found, self.module, self.slots, machine, env)
        if not self._pays(ahead, cores / count, job.size):
            return
        room = memory.available_bytes() // 2 - job.size
        count = min(count, room // (_PROCESS_BYTES + job.private_size))
        if count < 2 and not machine.context.backend:
            raise Tie("there is too little memory for workers")
        self._on_sharing()
        try:
            with sharing.failures_as_ties():
                is_ready = workers.start(count)
            if is_ready or pace > LONG_PASS_SECONDS:
                parts, start = job.parts(), perf_counter()
                del job  # it holds the variables, which would have to be copied for a write
                self._on_its_line([lambda: self._share(env, rest, pace, parts, count, advance)])
                self._caution = 2 * self._caution if perf_counter() - start > ahead else 1.0
        except FAILURES as failure:
            raise located(failure, self.node.span) from None

    def _share(
        self,
        env: Env,
        rest: list[range],
        pace: float,
        parts: list[Any],
        count: int,
        advance: Callable[[int], object] | None,
    ) -> None:
        from daphne_py.runtime.parfor import sharing, writes

        machine, slots = self.machine, self.slots
        with ExitStack() as stack:
            with sharing.failures_as_ties():
                count = stack.enter_context(machine.workers.working_on(parts, count))
            if not count:
                raise Tie("the cluster has no workers")
            if machine.profiler:
                machine.profiler.note(f"parfor on {count} {machine.workers.name}")
            for chunk, report in sharing.reports(machine.workers, count, rest[0], pace):
                for method, argument in report.output:
                    getattr(machine.context, method)(argument)
                if report.error:
                    raise report.error
                for name, written in report.writes.items():
                    writes.apply(written, env, slots[name])
                for name, value in report.left_behind.items():
                    env[slots[name]] = value
                env[slots[self.node.variable.name]] = chunk[-1]
                rest[0] = rest[0][length(chunk) :]
                if advance:
                    advance(length(chunk))


def _workers_of(machine: Machine) -> Any:
    backend: Any = machine.context.backend
    if machine.workers is None and backend:
        from daphne_py.runtime.parfor.on_dask import DaskWorkers

        machine.workers = DaskWorkers(backend.engine.cluster)
    elif machine.workers is None:
        from daphne_py.runtime.parfor.processes import LocalWorkers

        machine.workers = LocalWorkers()
    return machine.workers
