"""Turns the text of cells into values, and finds their type where none is declared."""

import contextlib
import re
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daphne_kernels.registry import Array
from daphne_py.formats.csv import notation as patterns
from daphne_py.formats.csv.layout import Layout
from daphne_py.formats.problems import option, quoted
from daphne_py.formats.tables import loses_whole_numbers
from daphne_py.values.arrow import arrow_type, from_numpy, text_scalar, to_numpy
from daphne_py.values.types import BOOL, F32, F64, SI64, STR, UI8, UI64, ValueType

_PIECE = 1 << 14
_ROUND_HINT = f"a type given by {option('valueType', 'f64')} may round, and str keeps every digit"


class BadCell(Exception):
    def __init__(self, index: int, problem: str, hint: str | None = None) -> None:
        self.index, self.problem, self.hint = index, problem, hint


class Cells:
    """The text of one column, or of all the columns of a matrix, one after the other."""

    def __init__(self, columns: list[Any], layout: Layout) -> None:
        chunks = [chunk for column in columns for chunk in column.chunks]
        self.texts, self.layout = pa.chunked_array(chunks, pa.large_string()), layout
        self.prose: BadCell | None = None  # the cell for which numbers were left as text

    def values(self, value_type: ValueType | None, in_frame: bool) -> Array:
        if value_type is STR:
            texts, escaped = self.texts, f"^'({patterns.FORMULA})"
            if self.layout.escapes_formulas:
                texts = pc.replace_substring_regex(texts, escaped, r"\1", max_replacements=1)
            return to_numpy(texts)
        trimmed, notation = pc.utf8_trim_whitespace(self.texts), self.layout.notation
        self.missing = to_numpy(pc.is_in(trimmed, from_numpy(np.array(notation.missing, object))))
        self.plain = _in_plain_notation(trimmed, notation)
        self.whole = _matches(self.plain, patterns.INTEGER) & ~self.missing
        words = ~(self.missing | (self.whole if self.whole.all() else _are_numbers(self.plain)))
        if (
            not value_type
            and words.size
            and words.all()
            and _matches(trimmed, patterns.TRUTH).all()
        ):
            return _matches(trimmed, "(?i:true)")
        if value_type and words.any():
            self.plain = pc.replace_substring_regex(self.plain, "^(?i:true)$", "1")
            self.plain = pc.replace_substring_regex(self.plain, "^(?i:false)$", "0")
            words &= ~_matches(trimmed, patterns.TRUTH)
        if value_type is None and self._is_text(trimmed, words, in_frame):
            return to_numpy(self.texts)
        if words.any():
            raise self._word(int(words.argmax()), in_frame)
        if value_type is None and len(self.whole) and self.whole.all():
            with contextlib.suppress(BadCell):
                return self._integers(SI64)
            value_type = SI64 if _matches(self.plain, "-.*").any() else UI64
        if value_type and not value_type.is_float:
            return self._integers(value_type)
        return self._floats(value_type or F64, bool(value_type) and self.layout.may_round)

    def _is_text(self, trimmed: Any, words: Array, in_frame: bool) -> bool:
        # Leading zeros mark a code, such as a postal one, which a number would change.
        if in_frame and _matches(trimmed, "0[0-9]+").any():
            return True
        if not words.any():
            return False
        words = words & ~_matches(trimmed, patterns.ANY_NUMBER)
        numbers = np.count_nonzero(~(words | self.missing))
        if not numbers or not in_frame:
            return not numbers
        words &= ~_matches(trimmed, patterns.MARKER)
        prose = words & _matches(trimmed, r"(?s).*(?:\pL.*\s|\s.*\pL).*")
        # One or two stray words are more likely markers. Codes such as `A5` and `113` mix freely.
        kinds = len(pc.unique(trimmed.filter(from_numpy(words))))
        if prose.any() or kinds > 2 or np.count_nonzero(words) > numbers:
            index = int((prose if prose.any() else words).argmax())
            hint = f"{option('valueType', 'str,,f64')} sets the type of each column"
            self.prose = self._bad(index, "is not a number, so the column is read as text", hint)
        return self.prose is not None

    def _word(self, index: int, in_frame: bool) -> BadCell:
        cell = self.texts[index].as_py().strip()
        if patterns.is_numeric(cell):
            hint = f"say which, as in {option('decimal', ',')} or {option('thousands', ',')}"
            return self._bad(index, "has a comma, point or space of unclear meaning", hint)
        text = option("valueType", "str,,f64") if in_frame else "readFrame"
        hint = f"{option('missing', quoted(cell)[1:-1])} makes it NaN; columns of text need {text}"
        if re.fullmatch(patterns.TRUTH, cell):
            hint = f"{option('valueType', 'f64')} reads truth values as 1 and 0"
        return self._bad(index, "is not a number", hint)

    def _floats(self, value_type: ValueType, may_round: bool) -> Array:
        plain = self.plain
        if self.missing.any():
            plain = pc.if_else(from_numpy(self.missing), text_scalar("nan"), plain)
        values = to_numpy(pc.cast(plain, arrow_type(value_type)))
        infinite = np.isinf(values)
        if infinite.any() and (overflowed := infinite & _matches(plain, patterns.FINITE)).any():
            raise self._bad(int(overflowed.argmax()), f"is too large for {value_type}")
        if may_round:
            return values
        lost = np.zeros_like(infinite)
        if value_type is F32:
            lost = loses_whole_numbers(to_numpy(pc.cast(plain, pa.float64())), values)
        for index in np.flatnonzero(self.whole & (np.abs(values) >= 2**53)).tolist():
            lost[index] = Decimal(plain[index].as_py()) != Decimal(float(values[index]))
        if lost.any():
            problem = f"is an integer that {value_type} cannot hold exactly"
            raise self._bad(int(lost.argmax()), problem, _ROUND_HINT)
        return values

    def _integers(self, value_type: ValueType) -> Array:
        if self.missing.any():
            problem = f"the cell is empty, and {value_type} has no NaN"
            raise BadCell(int(self.missing.argmax()), problem, "fill it, or read it as f64")
        stored = UI8 if value_type is BOOL else value_type
        limits = np.iinfo(stored.dtype)
        highest = 1 if value_type is BOOL else limits.max
        values = np.empty(len(self.plain), stored.dtype)
        # In pieces, so that one odd cell sends few others the slow way.
        for start in range(0, len(values), _PIECE):
            piece = self.plain[start : start + _PIECE]
            part = values[start : start + len(piece)]
            with contextlib.suppress(pa.ArrowInvalid):
                part[:] = to_numpy(pc.cast(piece, arrow_type(stored)))
                if part.max() <= highest:
                    continue
            for at, text in enumerate(piece.to_pylist()):  # such as `+1`, `2.0` or `1e3`
                number = _exact(text)
                if number.is_nan() or number != number.to_integral_value():
                    raise self._bad(start + at, f"is not a whole number, as {value_type} needs")
                if not limits.min <= number <= highest:
                    raise self._bad(start + at, f"is out of range for {value_type}", _ROUND_HINT)
                part[at] = int(number)
        return values.astype(value_type.dtype, copy=False)

    def _bad(self, index: int, problem: str, hint: str | None = None) -> BadCell:
        return BadCell(index, f"{quoted(self.texts[index].as_py())} {problem}", hint)


def _exact(text: str) -> Decimal:
    try:
        return Decimal(text)
    except InvalidOperation:  # an exponent of twenty digits
        return Decimal("inf")


def _matches(texts: Any, pattern: str) -> Array:
    return to_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def _are_numbers(texts: Any) -> Array:
    """A cast is faster than a pattern, so only pieces that fail it are looked at cell by cell."""
    found = np.ones(len(texts), bool)
    for start in range(0, len(texts), _PIECE):
        try:
            pc.cast(texts[start : start + _PIECE], pa.float64())
        except pa.ArrowInvalid:
            found[start : start + _PIECE] = _matches(texts[start : start + _PIECE], patterns.NUMBER)
    return found


def _in_plain_notation(texts: Any, notation: patterns.Notation) -> Any:
    """With a decimal point and no thousands marks. What breaks the notation stays no number."""
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.replace_substring(texts, "\u2212", "-")
    if notation.thousands:
        mark = "[ \xa0\u202f]" if notation.thousands.isspace() else re.escape(notation.thousands)
        grouped = rf"[-+]?[0-9]{{1,3}}(?:{mark}[0-9]{{2,3}})*{mark}[0-9]{{3}}"
        fits = _matches(texts, rf"{grouped}(?:[{notation.decimal}][0-9]*)?")
        texts = pc.if_else(from_numpy(fits), pc.replace_substring_regex(texts, mark, ""), texts)
    if notation.decimal == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    return texts
