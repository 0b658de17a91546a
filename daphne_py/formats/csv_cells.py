"""Turns the text of cells into values, and finds their type where none is declared."""

import re
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daphne_kernels.registry import Array
from daphne_py.formats.csv_notation import (
    ANY_NUMBER,
    FINITE,
    INTEGER,
    NUMBER,
    TRUTH,
    Notation,
    is_numeric,
)
from daphne_py.formats.problems import option, quoted
from daphne_py.values.arrow import arrow_type, from_numpy, text_scalar, to_numpy
from daphne_py.values.types import BOOL, F64, SI64, STR, UI8, UI64, ValueType

_PIECE = 1 << 14
_ROUND_HINT = f"pass {option('valueType', 'f64')} to round it, or {option('valueType', 'str')}"


class BadCell(Exception):
    def __init__(self, index: int, problem: str, hint: str | None = None) -> None:
        self.index, self.problem, self.hint = index, problem, hint


class Cells:
    """An Arrow array of strings, from one column or from all of a matrix."""

    def __init__(self, texts: Any, notation: Notation) -> None:
        self.texts, self.notation = texts, notation

    def values(self, value_type: ValueType | None, in_frame: bool) -> Array:
        if value_type is STR:
            return to_numpy(self.texts)
        trimmed = pc.utf8_trim_whitespace(self.texts)
        markers = from_numpy(np.array(self.notation.missing, object))
        self.missing = to_numpy(pc.is_in(trimmed, value_set=markers))
        self.plain = _in_plain_notation(trimmed, self.notation)
        self.whole = _matches(self.plain, INTEGER) & ~self.missing
        self.numeric = self.whole if self.whole.all() else _are_numbers(self.plain)
        self.words = ~(self.numeric | self.missing)
        all_words = self.words.size and self.words.all()
        if all_words and value_type in (None, BOOL) and _matches(trimmed, TRUTH).all():
            return _matches(trimmed, "(?i:true)")
        if value_type is None and self._is_text(trimmed, in_frame):
            return to_numpy(self.texts)
        if self.words.any():
            raise self._word(int(self.words.argmax()), in_frame)
        if value_type is None:
            return self._inferred()
        return self._floats(value_type) if value_type.is_float else self._integers(value_type)

    def _is_text(self, trimmed: Any, in_frame: bool) -> bool:
        numbers, words = np.count_nonzero(self.numeric), np.count_nonzero(self.words)
        # Leading zeros mark a code, such as a postal one, which a number would change.
        if in_frame and _matches(trimmed, "0[0-9]+").any():
            return True
        if not words:
            return False
        others = trimmed.filter(from_numpy(self.words))
        foreign = np.count_nonzero(_matches(others, ANY_NUMBER))
        if not in_frame:
            return not numbers and not foreign
        if foreign == words:
            return False
        # Codes such as `A5` and `113` mix freely. A stray word among numbers is rare, or repeats.
        kinds = len(pc.unique(others))
        return bool(words > numbers or (kinds > 2 and 10 * words > numbers))

    def _word(self, index: int, in_frame: bool) -> BadCell:
        if is_numeric(self.texts[index].as_py()):
            hint = (
                f"say how numbers are written, as in {option('decimal', ',')} "
                f"or {option('thousands', ',')}"
            )
            return self._bad(index, "has a comma, point or space of unclear meaning", hint)
        text = option("valueType", "str,,f64") if in_frame else "readFrame"
        hint = (
            f"columns of text need {text}; {option('missing', '?')} makes a word NaN, "
            f"and {option('skipRows', '1')} skips lines above the table"
        )
        return self._bad(index, "is not a number", hint)

    def _inferred(self) -> Array:
        if len(self.whole) and self.whole.all():
            try:
                return self._integers(SI64)
            except BadCell as error:
                try:
                    return self._integers(UI64)
                except BadCell:
                    raise BadCell(error.index, error.problem, _ROUND_HINT) from None
        values = self._floats(F64)
        for index in np.flatnonzero(self.whole & (np.abs(values) >= 2**53)).tolist():
            if Decimal(self.plain[index].as_py()) != Decimal(values[index]):
                raise self._bad(index, "is an integer that f64 cannot hold exactly", _ROUND_HINT)
        return values

    def _floats(self, value_type: ValueType) -> Array:
        plain = self.plain
        if self.missing.any():
            plain = pc.if_else(from_numpy(self.missing), text_scalar("nan"), plain)
        values = to_numpy(pc.cast(plain, arrow_type(value_type)))
        infinite = np.isinf(values)
        if infinite.any() and (overflowed := infinite & _matches(plain, FINITE)).any():
            raise self._bad(int(overflowed.argmax()), f"is too large for {value_type}")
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
            try:
                part[:] = to_numpy(pc.cast(piece, arrow_type(stored)))
                if part.max() <= highest:
                    continue
            except pa.ArrowInvalid:
                pass
            for at, text in enumerate(piece.to_pylist()):  # such as `+1`, `2.0` or `1e3`
                number = _exact(text)
                if number.is_nan() or number != number.to_integral_value():
                    raise self._bad(start + at, f"is not a whole number, as {value_type} needs")
                if not limits.min <= number <= highest:
                    raise self._bad(start + at, f"is out of range for {value_type}")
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
            found[start : start + _PIECE] = _matches(texts[start : start + _PIECE], NUMBER)
    return found


def _in_plain_notation(texts: Any, notation: Notation) -> Any:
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
