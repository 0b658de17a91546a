"""Deals out a loop's passes in chunks, and applies what comes back in the order of the passes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from daphne_py.diagnostics import DaphneError
from daphne_py.resolve.dependences import Tie
from daphne_py.runtime.parfor import transport
from daphne_py.runtime.parfor.writes import Writes
from daphne_py.runtime.progress import length

_SHORTEST, _LONGEST = 0.01, 0.5  # seconds for a chunk, whose output waits for its end
_SHARES = 3  # a chunk is at most this fraction of a worker's share of the rest, so all end together
_MOST_WAITING = 32  # reports for each worker, while an earlier chunk is still running


class Report(NamedTuple):
    """Of one chunk."""

    output: list[tuple[str, Any]]  # the `Context` method to call, and its text or warning
    error: DaphneError | None
    refusal: str | None  # why the driver must run these passes itself
    writes: dict[str, Writes]
    left_behind: dict[str, Any]
    seconds: float = 0.0  # for the passes
    overhead: float = 0.0  # for finding the writes


class Workers(Protocol):
    def submit(self, chunk: range) -> None: ...

    def next_done(self) -> tuple[range, bytes]: ...


@contextmanager
def failures_as_ties() -> Iterator[None]:
    """The driver has applied only whole chunks, so it can go on from there without workers."""
    try:
        yield
    except (OSError, EOFError) as failure:
        raise Tie(f"a worker failed ({str(failure) or 'it ended'})") from None


def reports(
    workers: Workers, count: int, counts: range, pace: float
) -> Iterator[tuple[range, Report]]:
    """In order, up to the first that has an error. `pace` is a guess at the seconds of a pass."""
    waiting: dict[int, tuple[range, Report]] = {}
    ready: list[tuple[range, Report]] = []
    due, running, longest = counts.start, 0, _LONGEST / 8
    even_share = length(counts) // count
    while counts or running or ready:
        while counts and running < count and len(waiting) < _MOST_WAITING * count:
            share = max(length(counts) // (_SHARES * count), int(_SHORTEST / pace))
            size = max(1, min(share, int(longest / pace), even_share))
            with failures_as_ties():
                workers.submit(counts[:size])
            counts, running = counts[size:], running + 1
        for chunk, report in ready:  # only now, so that no worker waits for it
            if report.refusal:
                raise Tie(report.refusal)
            yield chunk, report
        ready = []
        if running:
            with failures_as_ties():
                chunk, data = workers.next_done()
            report, running = transport.loads(data), running - 1
            waiting[chunk.start] = chunk, report
            if report.error or report.refusal:
                counts = counts[:0]
            pace = max(report.seconds / length(chunk), pace / 4)
            longest = max(min(2 * longest, _LONGEST), 10 * report.overhead)
        while due in waiting:
            ready.append(waiting.pop(due))
            due = ready[-1][0][-1] + counts.step
