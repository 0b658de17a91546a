"""How a CSV file spells its numbers. The patterns suit both Python's `re` and Arrow's RE2."""

import re
from enum import Enum, auto
from itertools import compress, cycle, islice
from typing import NamedTuple, TypeAlias

from daphne_py.formats.options import Options
from daphne_py.formats.problems import malformed, option, quoted

Rows: TypeAlias = list[list[str]]

INTEGER = r"[-+]?[0-9]+"
FINITE = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
NUMBER = rf"{FINITE}|[-+]?(?i:inf|infinity|nan)"
# A number in any country's notation.
ANY_NUMBER = rf"{NUMBER}|[-+]?[0-9]*,[0-9]+(?:[eE][-+]?[0-9]+)?|" + (
    "[-+]?[0-9]{1,3}(?:[,.' \xa0\u202f\u2019][0-9]{3}|,[0-9]{2},[0-9]{3})+(?:[.,][0-9]+)?"
)
TRUTH = r"(?i:true|false)"
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null")
# What people and spreadsheets put in place of a number. Unlike MISSING, it does not read as NaN.
MARKER = (
    r"[-?.:*_/\\!\s" + "\u2013\u2014\u2026\u2212" + r"]*|\\N|#+|#[^a-z\s]{2,}[!?]|Err:\d+|NaT"
    r"|[(<]?(?i:none|null|nil|missing|unknown|undefined|tbd|no data|not available"
    r"|n[./]?[ad]\.?)[)>]?"
)
# Text that a spreadsheet would run, also behind apostrophes, so that one more can be undone.
FORMULA = r"'*[-=+@\t\r]"

_ANY_NUMBER = re.compile(ANY_NUMBER)
_MARKER = re.compile(MARKER)
_OTHER_VALUE = re.compile(rf"{TRUTH}|\W*\d[\d\WTZ]*")
_DECIMAL = re.compile(r"[-+]?[0-9]*([.,])[0-9]+(?:[eE][-+]?[0-9]+)?")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_CELLS_SEEN = 20_000


class Kind(Enum):
    MARKER = auto()  # also a missing cell
    NUMBER = auto()
    OTHER_VALUE = auto()  # a truth value, or digits with hardly a letter: a date, time or amount
    WORD = auto()


class Notation(NamedTuple):
    decimal: str = "."
    thousands: str | None = None
    missing: tuple[str, ...] = MISSING

    def kind(self, cell: str) -> Kind:
        if (cell := cell.strip()) not in self.missing and is_numeric(cell):
            return Kind.NUMBER
        if cell in self.missing or _MARKER.fullmatch(cell):
            return Kind.MARKER
        return Kind.OTHER_VALUE if _OTHER_VALUE.fullmatch(cell) else Kind.WORD


def is_numeric(cell: str) -> bool:
    return _ANY_NUMBER.fullmatch(cell.strip().replace("\u2212", "-")) is not None


def notation_of(rows: Rows, delimiter: str, options: Options, numeric: list[bool]) -> Notation:
    """The decimal mark is a comma only if some number must have it so, and none has a point.

    `numeric` tells, where that is declared, whether all columns or each may hold numbers.
    """
    missing = MISSING if options.missing is None else (*MISSING, options.missing.strip())
    if decimal := options.decimal or {".": ",", ",": "."}.get(options.thousands or ""):
        return Notation(decimal, options.thousands, missing)
    cells = (cell.strip() for row in rows for cell in compress(row, cycle(numeric)))
    decimal, unclear = ".", None
    for number in filter(None, map(_DECIMAL.fullmatch, islice(cells, _CELLS_SEEN))):
        may_be_thousands = _MAY_BE_THOUSANDS.fullmatch(number[0])
        if number[1] == ",":
            decimal = decimal if may_be_thousands else ","
        elif may_be_thousands and delimiter == ";" and not options.thousands:
            unclear = unclear or number[0]  # where semicolons are usual, so are such thousands
        else:
            return Notation(".", options.thousands, missing)
    if unclear:
        hint = f"pass {option('decimal', '.')} or {option('thousands', '.')}"
        raise malformed(f"the point in {quoted(unclear)} may mark a fraction or thousands", hint)
    return Notation(decimal, options.thousands, missing)
