"""How a CSV file spells its numbers. The patterns suit both Python's `re` and Arrow's RE2."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from daphne_py.formats.options import Options
from daphne_py.formats.problems import malformed, option, quoted

INTEGER = r"[-+]?[0-9]+"
FINITE = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
NUMBER = rf"{FINITE}|[-+]?(?i:inf|infinity|nan)"
# A number in any country's notation.
ANY_NUMBER = rf"{NUMBER}|[-+]?[0-9]*,[0-9]+(?:[eE][-+]?[0-9]+)?|" + (
    "[-+]?[0-9]{1,3}(?:[,.' \xa0\u202f\u2019][0-9]{3}|,[0-9]{2},[0-9]{3})+(?:[.,][0-9]+)?"
)
TRUTH = r"(?i:true|false)"
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null")

_ANY_NUMBER = re.compile(ANY_NUMBER)
_DECIMAL = re.compile(r"[-+]?[0-9]*([.,])[0-9]+(?:[eE][-+]?[0-9]+)?")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_CELLS_SEEN = 20_000


class Notation(NamedTuple):
    decimal: str
    thousands: str | None
    missing: tuple[str, ...]

    def is_missing(self, cell: str) -> bool:
        return cell.strip() in self.missing


def is_numeric(cell: str) -> bool:
    return _ANY_NUMBER.fullmatch(cell.strip().replace("\u2212", "-")) is not None


def notation_of(
    rows: Iterable[list[str]], delimiter: str, options: Options, numeric: list[bool]
) -> Notation:
    """The decimal mark is a comma only if some number must have it so, and none has a point.

    `numeric` tells, where that is declared, whether all columns or each may hold numbers.
    """
    missing = MISSING if options.missing is None else (*MISSING, options.missing.strip())
    implied = {".": ",", ",": "."}.get(options.thousands or "")
    if decimal := options.decimal or implied:
        return Notation(decimal, options.thousands, missing)
    cells = (
        cell for row in rows for cell in itertools.compress(row, itertools.cycle(numeric or [1]))
    )
    decimal, doubtful = ".", None
    for cell in itertools.islice(cells, _CELLS_SEEN):
        if number := _DECIMAL.fullmatch(cell.strip()):
            may_be_thousands = _MAY_BE_THOUSANDS.fullmatch(number[0])
            if number[1] == ",":
                decimal = decimal if may_be_thousands else ","
            elif may_be_thousands and delimiter == ";" and not options.thousands:
                # Spreadsheets write semicolons in countries where a point marks thousands.
                doubtful = doubtful or number[0]
            else:
                return Notation(".", options.thousands, missing)
    if doubtful:
        hint = f"pass {option('decimal', '.')} or {option('thousands', '.')}"
        raise malformed(f"the point in {quoted(doubtful)} may mark a fraction or thousands", hint)
    return Notation(decimal, options.thousands, missing)
