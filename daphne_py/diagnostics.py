"""Script text, positions in it, and the one error type that points at them."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from daphne_kernels.errors import KernelError, Refusal

_EXCERPT_WIDTH = 120
_CALLS_SHOWN = 10
_LONGEST_COMPARED = 200
_LIKENESS_OF_A_SLIP = 0.8  # one wrong letter in five


class Source:
    """The text of a script. `path` is None for text that is not in a file."""

    __slots__ = ("first_line", "name", "path", "text")

    def __init__(self, text: str, name: str, path: Path | None = None, first_line: int = 1) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.name = name
        self.path = path
        self.first_line = first_line  # above 1 for a piece of a longer input

    @classmethod
    def decode(
        cls, content: bytes, name: str, path: Path | None = None, first_line: int = 1
    ) -> "Source":
        try:
            return cls(content.decode(), name, path, first_line)
        except UnicodeDecodeError as error:
            offset = len(cls(content[: error.start].decode(), name).text)
            raise DaphneError(
                "encoding",
                f"the script is not UTF-8 text (byte 0x{content[error.start]:02x})",
                Span(
                    cls(content.decode(errors="replace"), name, path, first_line),
                    offset,
                    offset + 1,
                ),
                hint="save it with the UTF-8 encoding",
            ) from None

    @classmethod
    def read(cls, path: Path) -> "Source":
        try:
            content = path.read_bytes()
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise DaphneError("file", f"cannot read {path}: {cause}") from None
        return cls.decode(content, str(path), path)


class Span(NamedTuple):
    """A stretch of a script, as offsets into its text."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + self.source.first_line

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line_text(self) -> str:
        text = self.source.text
        end = text.find("\n", self.start)
        return text[self.start - self.column + 1 : end if end >= 0 else None]

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"


class DaphneError(Exception):
    """Something wrong with a script or its input. `str()` gives the whole report."""

    def __init__(
        self, code: str, message: str, span: Span | None = None, hint: str | None = None
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.span = span
        self.hint = hint
        self.severity = "error"
        # Whether the script had started. Errors of syntax and of the check pass come before.
        self.at_run_time = False
        # The calls and imports that led here, innermost first: what happened, and where.
        self.calls: list[tuple[str, Span]] = []
        # Further errors that the same check pass or run found.
        self.others: list[DaphneError] = []

    @property
    def file(self) -> str | None:
        return self.span.source.name if self.span else None

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None

    @property
    def column(self) -> int | None:
        return self.span.column if self.span else None

    def at(self, span: Span) -> "DaphneError":
        """Give the error this position, unless it has a more exact one already."""
        self.span = self.span or span
        return self

    def __str__(self) -> str:
        return "\n\n".join(error.render() for error in (self, *self.others))

    def render(self) -> str:
        """The report for this error alone."""
        lines = [f"{self.severity}[{self.code}]: {self.message}"]
        margin = " " * len(str(self.line or 0))
        if self.span:
            shown, marks = _excerpt(self.span)
            lines += [f"{margin}--> {self.span}", f"{self.line} | {shown}", f"{margin} | {marks}"]
        if self.hint:
            lines.append(f"{margin} = hint: {self.hint}")
        lines += [f"{margin} = {call}" for call in _abridged(self.calls)]
        return "\n".join(lines)


def warning(code: str, message: str, span: Span, hint: str | None = None) -> DaphneError:
    finding = DaphneError(code, message, span, hint)
    finding.severity = "warning"
    return finding


# What an operation can raise when it is the script that is at fault.
FAILURES = (DaphneError, KernelError, MemoryError)


def located(failure: Exception, span: Span) -> DaphneError:
    """One of `FAILURES` as an error with a position."""
    if isinstance(failure, DaphneError):
        return failure.at(span)
    if isinstance(failure, Refusal):
        return DaphneError(failure.code, f"`{span.text}` {failure}", span)
    if isinstance(failure, KernelError):
        return DaphneError(failure.code, str(failure), span)
    return DaphneError("too-large", f"out of memory. {failure}".strip(), span)


def _excerpt(span: Span) -> tuple[str, str]:
    """The part of the line around the span, and the carets that go under it."""
    line = "".join(char if char.isprintable() else " " for char in span.line_text)
    offset = span.column - 1
    first = max(0, min(offset - _EXCERPT_WIDTH // 2, len(line) - _EXCERPT_WIDTH))
    last = first + _EXCERPT_WIDTH
    lead = "..." if first else ""
    shown = lead + line[first:last] + ("..." if len(line) > last else "")
    width = max(1, min(span.end - span.start, min(last, len(line)) - offset))
    return shown, " " * (len(lead) + offset - first) + "^" * width


def _abridged(calls: list[tuple[str, Span]]) -> list[str]:
    def described(some: list[tuple[str, Span]]) -> list[str]:
        return [f"{what} at {span}" for what, span in some]

    if len(calls) <= _CALLS_SHOWN:
        return described(calls)
    half = _CALLS_SHOWN // 2
    skipped = f"... {len(calls) - _CALLS_SHOWN} more calls ..."
    return [*described(calls[:half]), skipped, *described(calls[-half:])]


def nearest(name: str, known: Iterable[str], most: int) -> list[str]:
    """Those that are at all like it, the nearest first. Case does not count."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    typed = name[:_LONGEST_COMPARED].lower()
    return [by_lower_case[each] for each in difflib.get_close_matches(typed, by_lower_case, most)]


def spelling_hint(name: str, known: Iterable[str]) -> str | None:
    """Only for what looks like a slip of the fingers: `cor` is no way to mistype `cos`."""
    import difflib

    typed = name[:_LONGEST_COMPARED].lower()
    for match in nearest(name, known, 5):
        is_swapped_or_doubled = set(match.lower()) == set(typed)
        is_cut_short = len(typed) > 2 and match.lower().startswith(typed)
        likeness = difflib.SequenceMatcher(None, match.lower(), typed).ratio()
        if is_swapped_or_doubled or is_cut_short or likeness >= _LIKENESS_OF_A_SLIP:
            return f"did you mean `{match}`?"
    return None


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
