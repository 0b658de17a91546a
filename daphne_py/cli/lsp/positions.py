"""Between offsets into a script and the editor's lines and columns.

pygls's own conversions also break lines at form feeds and U+2028, which the protocol does not.
"""

from bisect import bisect_right
from itertools import accumulate

from lsprotocol import types

from daphne_py.diagnostics import Span

# Python's codec, and the bytes in a code unit.
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Positions:
    def __init__(self, text: str, encoding: str, has_bom: bool = False) -> None:
        """`text` is a `Source`'s. If the editor's has a BOM, that counts in its first line."""
        self._lines = text.split("\n")
        self._starts = list(accumulate((len(line) + 1 for line in self._lines[:-1]), initial=0))
        self._codec, self._unit = _CODECS[encoding]
        self._bom_units = self.units("\ufeff") if has_bom else 0

    def units(self, text: str) -> int:
        return len(text.encode(self._codec, "surrogatepass")) // self._unit

    def position(self, offset: int) -> types.Position:
        line = bisect_right(self._starts, offset) - 1
        units = self.units(self._lines[line][: offset - self._starts[line]])
        return types.Position(line, units + (0 if line else self._bom_units))

    def range(self, span: Span) -> types.Range:
        return types.Range(self.position(span.start), self.position(span.end))

    def offset(self, position: types.Position) -> int:
        if position.line >= len(self._lines):
            return self._starts[-1] + len(self._lines[-1])
        wanted = position.character - (0 if position.line else self._bom_units)
        ends = list(accumulate(map(self.units, self._lines[position.line])))
        return self._starts[position.line] + bisect_right(ends, wanted)
