"""`--profile`: the time, the calls and the kernels of each script line."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from daphne_py.diagnostics import FAILURES, Span, counted, located
from daphne_py.runtime.closures import Env, Evaluate

_SOURCE_WIDTH = 48


class _Tally:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.calls = 0
        self.kernels: dict[str, None] = {}  # a set in the order of first use
        self.transfers: Counter[str] = Counter()  # by destination
        self.bytes_moved: Counter[str] = Counter()


class Profiler:
    """A line's time leaves out the user functions that it calls: theirs is on their own lines."""

    def __init__(self, synchronize: Callable[[], None] | None = None) -> None:
        """`synchronize` waits for a backend, so that a line pays for the work that it starts."""
        self._synchronize = synchronize
        self._tallies: dict[Span, _Tally] = {}
        self._current = _Tally()
        self._recorded: list[Span] | None = None  # the statements under way in a recording
        self._steps: dict[tuple[str, ...], _Tally] = {}  # of replays, by place, kernel and shapes

    def timed(self, span: Span, run: Evaluate) -> Evaluate:
        tally = self._tallies.setdefault(span, _Tally())

        synchronize = self._synchronize

        def timed(env: Env) -> Any:
            if (recorded := self._recorded) is not None:
                recorded.append(span)
                result = run(env)
                recorded.pop()
                return result
            if synchronize:
                _wait(synchronize, span)
            caller, self._current = self._current, tally
            start = perf_counter()
            try:
                result = run(env)
                if synchronize:
                    _wait(synchronize, span)
                return result
            finally:
                elapsed = perf_counter() - start
                tally.seconds += elapsed
                tally.calls += 1
                caller.seconds -= elapsed
                self._current = caller

        return timed

    @contextmanager
    def recording(self) -> Iterator[list[Span]]:
        """A call is being recorded for replay, so its statements do none of their work."""
        self._recorded = []
        try:
            yield self._recorded
        finally:
            self._recorded = None

    def note_step(self, label: Any, seconds: float) -> None:
        """For a step of a replay, with its `Label`."""
        places = " < ".join(map(_place, (label.site.span, *label.site.callers)))
        shapes = ", ".join(f"{rows}x{cols}" for rows, cols in label.shapes)
        tally = self._steps.setdefault((places, f"{label.name}::{label.kernel}", shapes), _Tally())
        tally.seconds += seconds
        tally.calls += 1
        self.note("replayed")

    def note_kernel(self, operation: str, kernel: str) -> None:
        self._current.kernels[f"{operation}::{kernel}"] = None

    def note(self, text: str) -> None:
        self._current.kernels[text] = None

    def note_transfer(self, destination: str, size: int) -> None:
        self._current.transfers[destination] += 1
        self._current.bytes_moved[destination] += size

    def report(self) -> str:
        lines: dict[tuple[str, int], tuple[Span, list[_Tally]]] = {}
        for span, tally in self._tallies.items():
            if tally.calls:
                lines.setdefault((span.source.name, span.line), (span, []))[1].append(tally)
        rows = [("line", "ms", "calls", "source", "kernels")]
        for _, (span, tallies) in sorted(lines.items()):
            text = " ".join(span.line_text.split())
            rows.append(
                (
                    _place(span),
                    f"{sum(tally.seconds for tally in tallies) * 1e3:.3f}",
                    str(max(tally.calls for tally in tallies)),
                    text if len(text) <= _SOURCE_WIDTH else text[: _SOURCE_WIDTH - 3] + "...",
                    ", ".join(_work(tallies)),
                )
            )
        steps = [("replayed at", "ms", "calls", "kernel", "operands, result")]
        for (places, kernel, shapes), tally in self._steps.items():
            steps.append((places, f"{tally.seconds * 1e3:.3f}", str(tally.calls), kernel, shapes))
        return _table(rows) + (f"\n{_table(steps)}" if self._steps else "")


def _place(span: Span) -> str:
    return f"{span.source.path.name if span.source.path else span.source.name}:{span.line}"


def _table(rows: list[tuple[str, str, str, str, str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "{{:<{}}}  {{:>{}}}  {{:>{}}}  {{:<{}}}  {{}}".format(*widths)
    return "".join(layout.format(*row).rstrip() + "\n" for row in rows)


def _wait(synchronize: Callable[[], None], span: Span) -> None:
    try:
        synchronize()
    except FAILURES as failure:
        raise located(failure, span) from None


def _work(tallies: list[_Tally]) -> list[str]:
    """A line's kernels, then its transfers."""
    work = list({kernel: None for tally in tallies for kernel in tally.kernels})
    for place, count in sum((tally.transfers for tally in tallies), Counter[str]()).items():
        size = sum(tally.bytes_moved[place] for tally in tallies)
        work.append(f"{counted(count, 'transfer')} to {place} ({size} B)")
    return work
