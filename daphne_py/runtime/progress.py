"""A line on the terminal that tells how far a long run's outermost `for` loop has come."""

import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TextIO

from daphne_py.diagnostics import Span

QUIET_SECONDS = 1.0  # a loop that ends sooner shows nothing
_REDRAW_SECONDS = 0.1
_ERASE = "\r\x1b[K"


def length(values: range) -> int:
    """As `len`, which stops at 2^63."""
    return (values[-1] - values.start) // values.step + 1 if values else 0


class Progress:
    def __init__(self, terminal: TextIO) -> None:
        self.terminal = terminal
        self.in_loop = False
        self._shown = False
        self._mid_line = False  # drawing now would overwrite the script's unfinished line

    def track(self, values: range, span: Span) -> Generator[range, None, None]:
        """The values, in stretches that take a moment each. Closing it erases the line."""
        total, done, size, before = length(values), 0, 1, 0.0
        with self.showing(total, span) as advance:
            while done < total:
                yield values[done : done + size]
                done, now = done + size, advance(size)
                size = 2 * size if now - before < _REDRAW_SECONDS / 8 else (size + 1) // 2
                before = now

    @contextmanager
    def showing(self, total: int, span: Span) -> Iterator[Callable[[int], float]]:
        """Gives what takes the passes made since its last call, and tells the seconds so far."""
        done, start = 0, monotonic()
        due = start + QUIET_SECONDS

        def advance(passes: int) -> float:
            nonlocal done, due
            done += passes
            if (now := monotonic()) >= due and done < total:
                due = now + _REDRAW_SECONDS
                self._draw(span, done, total, done / (now - start))
            return now - start

        self.in_loop = True
        try:
            yield advance
        finally:
            self.in_loop = False
            self._erase()

    def _draw(self, span: Span, done: int, total: int, rate: float) -> None:
        if self._mid_line:
            return
        minutes, seconds = divmod(round((total - done) / rate), 60)
        left = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        speed = f"{rate:,.0f}/s" if rate >= 100 else f"{rate:.3g}/s"
        text = f"line {span.line}: {done:,}/{total:,} ({done / total:.0%}), {speed}, {left} left"
        self.terminal.write(_ERASE + text[: shutil.get_terminal_size().columns - 1])
        self.terminal.flush()
        self._shown = True

    def _erase(self) -> None:
        if self._shown:
            self._shown = False
            self.terminal.write(_ERASE)
            self.terminal.flush()

    def make_way(self, text: str) -> None:
        """Called before the script writes `text` to the same terminal."""
        self._erase()
        if text:
            self._mid_line = not text.endswith("\n")
