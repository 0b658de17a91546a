"""What the profiler adds up, and its two tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from daphne_py.diagnostics import Span, counted

_SOURCE_WIDTH = 48


class Line(NamedTuple):
    """One of the things that happen on a line: a statement, a replayed step, or a way back."""

    span: Span
    is_backward: bool = False
    step: str = ""


class Step(NamedTuple):
    places: tuple[Span, ...]  # the operation, then the calls that led to it
    is_backward: bool
    kernel: str
    dims: tuple[tuple[int, ...], ...]  # of the first two operands, and of the result


class Tally:
    def __init__(self) -> None:
        self.seconds = self.compiling = 0.0
        self.calls = 0
        self.kernels: dict[str, None] = {}  # a set in the order of first use
        self.transfers: Counter[str] = Counter()  # by destination
        self.bytes_moved: Counter[str] = Counter()

    def take_from(self, caller: "Tally", seconds: float, compiling: float = 0.0) -> None:
        """Counts a call, whose time the caller will add to its own when it ends."""
        self.calls += 1
        self.seconds += seconds
        self.compiling += compiling
        caller.seconds -= seconds
        caller.compiling -= compiling


def report(lines: Mapping[Line, Tally], steps: Mapping[Step, Tally], rows: int | None) -> str:
    """Each table has its slowest `rows`, and one more for the rest."""
    total = _seconds(lines.values())
    text = _line_table(lines, total, rows)
    return f"{text}\n{_step_table(steps, total, rows)}" if steps else text


def _line_table(lines: Mapping[Line, Tally], total: float, most: int | None) -> str:
    groups: defaultdict[tuple[str, str, str], list[Tally]] = defaultdict(list)
    for (span, is_backward, _), tally in lines.items():
        if tally.calls:
            groups[span.source.name, _place(span, is_backward), _source(span)].append(tally)

    def times(tallies: Sequence[Tally]) -> tuple[str, ...]:
        compiling = sum(tally.compiling for tally in tallies) * 1e3
        return *_time(_seconds(tallies), total), f"{compiling:.1f}" if compiling > 0.05 else ""

    ranked = sorted(groups.items(), key=lambda group: -_seconds(group[1]))
    table: list[tuple[str, ...]] = [
        ("line", "ms", "share", "compiling", "calls", "source", "kernels")
    ]
    for (_, place, source), tallies in ranked[:most]:
        kernels = {kernel: None for tally in tallies for kernel in tally.kernels}
        work = ", ".join([*kernels, *_transfers(tallies)])
        table.append((place, *times(tallies), str(max(t.calls for t in tallies)), source, work))
    if rest := ranked[len(table) - 1 :]:
        tallies = [tally for _, group in rest for tally in group]
        moved = ", ".join(_transfers(tallies))
        table.append((f"{len(rest)} more", *times(tallies), "", "", moved))
    table.append(("total", *times(list(lines.values())), "", "", ""))
    return _aligned(table, "<>>>><<")


def _step_table(steps: Mapping[Step, Tally], total: float, most: int | None) -> str:
    ranked = sorted(steps.items(), key=lambda step: -step[1].seconds)
    table = [("operation", "ms", "share", "calls", "operands, result", "line < its callers")]
    for (places, is_backward, kernel, dims), tally in ranked[:most]:
        shapes = ", ".join("x".join(map(str, each)) or "scalar" for each in dims) or "various"
        chain = " < ".join([_place(places[0], is_backward), *map(_place, places[1:])])
        table.append((kernel, *_time(tally.seconds, total), str(tally.calls), shapes, chain))
    if rest := [tally for _, tally in ranked[len(table) - 1 :]]:
        calls = sum(tally.calls for tally in rest)
        table.append((f"{len(rest)} more", *_time(_seconds(rest), total), str(calls), "", ""))
    return _aligned(table, "<>>><<")


def _seconds(tallies: Iterable[Tally]) -> float:
    return sum(tally.seconds for tally in tallies)


def _time(seconds: float, total: float) -> tuple[str, str]:
    return f"{seconds * 1e3:.3f}", f"{seconds / total if total else 0:.1%}"


def _place(span: Span, is_backward: bool = False) -> str:
    name = span.source.path.name if span.source.path else span.source.name
    return f"{name}:{span.line}{' backward' if is_backward else ''}"


def _source(span: Span) -> str:
    text = " ".join(span.line_text.split())
    return text if len(text) <= _SOURCE_WIDTH else text[: _SOURCE_WIDTH - 3] + "..."


def _transfers(tallies: Sequence[Tally]) -> list[str]:
    return [
        f"{counted(count, 'transfer')} to {place} ({sum(t.bytes_moved[place] for t in tallies)} B)"
        for place, count in sum((tally.transfers for tally in tallies), Counter[str]()).items()
    ]


def _aligned(rows: Sequence[Sequence[str]], sides: str) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return "".join(layout.format(*row).rstrip() + "\n" for row in rows)
