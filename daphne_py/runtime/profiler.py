"""`--profile`: the time of each script line, and of each large operation by caller and shapes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from daphne_kernels import compile_time
from daphne_kernels.registry import Operation
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import FAILURES, Span, located
from daphne_py.runtime.closures import Env, Evaluate
from daphne_py.runtime.profile_tables import Line, Step, Tally, report
from daphne_py.values.compute import compute
from daphne_py.values.dims import dims_of
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Spec

_FEWEST_CELLS = 1 << 12  # in an operand or result; a smaller operation only adds to its line
_MOST_PLACES = 6  # of a chain of calls, the innermost
_MOST_STEPS = 20_000  # after so many, new shapes are no longer told apart


class _WatchedSite(Site):
    """It learns the kernel of every operation, also of those that a line's row does not name."""

    __slots__ = ("kernel",)

    def __init__(self, site: Site) -> None:
        super().__init__(site.context, site.span, site.operation, site.hint)
        self.backend, self.kernel = site.backend, ""

    def report(self, kernel: str) -> None:
        self.kernel = kernel
        super().report(kernel)


class Profiler:
    """A line's time leaves out compiling, and the user functions that it calls."""

    def __init__(self, synchronize: Callable[[], None] | None = None) -> None:
        """`synchronize` waits for a backend, so that a line pays for the work that it starts."""
        self._synchronize = synchronize
        self._lines: defaultdict[Line, Tally] = defaultdict(Tally)
        self._steps: defaultdict[Step, Tally] = defaultdict(Tally)
        self._current = Tally()
        self._statements: list[Span] = []  # under way, outermost first
        self._is_recording = self._is_backward = False

    def timed(self, span: Span, run: Evaluate) -> Evaluate:
        tally = self._lines[Line(span)]

        def timed(env: Env) -> Any:
            self._statements.append(span)
            try:
                return run(env) if self._is_recording else self._charged(tally, span, run, env)
            finally:
                self._statements.pop()

        return timed

    def _charged(self, tally: Tally, span: Span, run: Callable[[Any], Any], argument: Any) -> Any:
        if synchronize := self._synchronize:
            _wait(synchronize, span)
        caller, self._current = self._current, tally
        start, compiled = perf_counter(), compile_time.spent.seconds
        try:
            result = run(argument)
            if synchronize:
                _wait(synchronize, span)
            return result
        finally:
            compiling = compile_time.spent.seconds - compiled
            tally.take_from(caller, perf_counter() - start - compiling, compiling)
            self._current = caller

    def statements(self) -> tuple[Span, ...]:
        return tuple(self._statements[-_MOST_PLACES:])

    def backward(self, site: Site, statements: Sequence[Span], work: Callable[[], None]) -> None:
        """Does the pass backward through one operation, at the cost of the line that applied it."""
        outer = self._statements, self._is_backward
        self._statements, self._is_backward = list(statements), True
        try:
            if self._is_recording:
                work()
            else:
                tally = self._lines[Line(site.span, is_backward=True)]
                self._charged(tally, site.span, lambda _: work(), None)
        finally:
            self._statements, self._is_backward = outer

    def compute(
        self, site: Site, operation: Operation, operands: Sequence[Any], specs: Sequence[Spec]
    ) -> Any:
        """In place of `compute`. It holds no operand, which could then not be overwritten."""
        shapes = [each.shape for each in operands if type(each) is Matrix][:2]
        shapes += [shape for shape, _ in specs[:1] if shape]
        if all(rows * cols < _FEWEST_CELLS for rows, cols in shapes):
            return compute(site, operation, operands, specs)
        watched = _WatchedSite(site)
        start, compiled = perf_counter(), compile_time.spent.seconds
        result = compute(watched, operation, operands, specs)
        seconds = perf_counter() - start - (compile_time.spent.seconds - compiled)
        kernel = f"{operation.name}::{watched.kernel}" if watched.kernel else operation.name
        if self._is_backward:
            self.note(kernel)
        # Waiting for a backend after every operation would change what is measured.
        if not self._synchronize:
            callers = self._statements[-_MOST_PLACES:-1][::-1]
            self._add_step((site.span, *callers), kernel, shapes, seconds)
        return result

    @contextmanager
    def recording(self) -> Iterator[list[Span]]:
        """A call is being recorded for replay, so its statements do none of their work."""
        outer, self._statements, self._is_recording = self._statements, [], True
        try:
            yield self._statements
        finally:
            self._statements, self._is_recording = outer, False

    def note_step(self, label: Any, seconds: float) -> None:
        """For a step of a replay, with its `Label`."""
        span, kernel = label.site.span, f"{label.name}::{label.kernel}"
        tally = self._lines[Line(span, step=label.name)]
        tally.take_from(self._current, seconds)
        tally.kernels[kernel] = None
        self.note("replayed")
        places = span, *label.site.callers, *reversed(self.statements())
        self._add_step(places[:_MOST_PLACES], kernel, label.shapes, seconds)

    def _add_step(self, places: tuple[Span, ...], kernel: str, shapes: Any, seconds: float) -> None:
        step = Step(places, self._is_backward, kernel, tuple(map(dims_of, shapes)))
        if len(self._steps) >= _MOST_STEPS and step not in self._steps:
            step = step._replace(places=places[:1], dims=())
        tally = self._steps[step]
        tally.seconds += seconds
        tally.calls += 1

    def note_kernel(self, operation: str, kernel: str) -> None:
        self.note(f"{operation}::{kernel}")

    def note(self, text: str) -> None:
        self._current.kernels[text] = None

    def note_transfer(self, destination: str, size: int) -> None:
        self._current.transfers[destination] += 1
        self._current.bytes_moved[destination] += size

    def report(self, rows: int | None) -> str:
        return report(self._lines, self._steps, rows)


def _wait(synchronize: Callable[[], None], span: Span) -> None:
    try:
        synchronize()
    except FAILURES as failure:
        raise located(failure, span) from None
