"""The options of the file builtins, which settle what a CSV file leaves open."""

import codecs
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from daphne_py.diagnostics import DaphneError, spelling_hint
from daphne_py.formats.problems import option, quoted
from daphne_py.values.frame import Frame
from daphne_py.values.types import BY_DTYPE, ValueType

TYPES = {value_type.name: value_type for value_type in BY_DTYPE.values()}


class Options(NamedTuple):
    """None leaves the choice to the reader."""

    delimiter: str | None = None
    has_header: bool | None = None
    skip_rows: int | None = None
    decimal: str | None = None
    thousands: str | None = None
    missing: str | None = None
    keep_empty_rows: bool | None = None
    value_types: tuple[ValueType | None, ...] | None = None  # one for all columns, or one each
    encoding: str | None = None  # None also for UTF-8
    quote: str | None = None  # empty for none


class Style(NamedTuple):
    """How `write` spells a CSV file."""

    delimiter: str = ","
    has_header: bool = False
    decimal: str = "."
    missing: str | None = None  # in place of NaN
    bom: bool = False
    escapes_formulas: bool = True


def _delimiter(text: str) -> str:
    text = "\t" if text == "\\t" else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n\0':
        raise ValueError(text)
    return text


def _separator(text: str) -> str:
    """A delimiter that no number holds, and that a reader takes for no escape."""
    if (text := _delimiter(text)).isalnum() or text in ".+-\\":
        raise ValueError(text)
    return text


def _quote(text: str) -> str:
    if len(text) > 1 or not text.isascii() or (text and text in ",;| \t\r\n\0"):
        raise ValueError(text)
    return text


def _encoding(name: str) -> str | None:
    "".encode(name)  # refuses codecs that are not for text, such as base64
    return None if codecs.lookup(name).name in ("utf-8", "utf-8-sig") else name


def _count(text: str) -> int:
    if not 0 <= int(text) < 2**63:
        raise ValueError(text)
    return int(text)


def _types(text: str) -> tuple[ValueType | None, ...]:
    return tuple(TYPES[name.strip()] if name.strip() else None for name in text.split(","))


def _one_of(choices: Mapping[str, object]) -> Callable[[str], object]:
    return lambda text: choices[text.lower()]


_Known: TypeAlias = dict[str, tuple[Callable[[str], Any], str]]
_TRUTH = _one_of({"true": True, "1": True, "false": False, "0": False})
# In the order of `Options`: how to read each, and what it may be.
_KNOWN: _Known = {
    "delimiter": (_delimiter, "one ASCII character other than a quote or a line end"),
    "hasHeader": (_TRUTH, '"true" or "false"'),
    "skipRows": (_count, "a whole number that is not negative"),
    "decimal": (_one_of({mark: mark for mark in ".,"}), '"." or ","'),
    "thousands": (_one_of({mark: mark for mark in ",.' \xa0\u202f"}), '",", ".", "\'" or a space'),
    "missing": (str, "a string"),
    "keepEmptyRows": (_TRUTH, '"true" or "false"'),
    "valueType": (_types, f'one of {", ".join(TYPES)}, or a list such as "str,,f64"'),
    "encoding": (_encoding, 'the name of an encoding, such as "cp1252" or "utf-16"'),
    "quote": (_quote, 'one ASCII character that is no delimiter, or "" for none'),
}
# In the order of `Style`.
_OF_WRITE: _Known = {
    "delimiter": (_separator, "one ASCII character that is no quote, line end or part of a number"),
    **{name: _KNOWN[name] for name in ("hasHeader", "decimal", "missing")},
    **dict.fromkeys(("bom", "escapeFormulas"), _KNOWN["hasHeader"]),
}


def parse(frame: Frame | None) -> Options:
    options = Options(*_given(_texts(frame), _KNOWN))
    if options.decimal and options.decimal == options.thousands:
        raise DaphneError("bad-argument", "the options `decimal` and `thousands` must differ")
    if options.quote and options.quote == options.delimiter:
        raise DaphneError("bad-argument", "the options `quote` and `delimiter` must differ")
    return options


def parse_style(frame: Frame | None, usual: str | None) -> Style:
    """`usual` is the delimiter that the extension suggests, and None for a file that is no CSV."""
    return _style(_texts(frame), usual)


def style_of(fields: Mapping[str, object]) -> Style:
    """The reverse of `style_fields`."""
    return _style({name: str(value) for name, value in fields.items()}, ",")


def style_fields(style: Style) -> dict[str, object]:
    """What a reader must know, under the names of the options."""
    named = zip(_OF_WRITE, style[:4], strict=False)
    return {name: value for name, value in named if value is not None}


def _style(texts: dict[str, str], usual: str | None) -> Style:
    given = zip(Style._fields, _given(texts, _OF_WRITE), strict=True)
    chosen = {name: value for name, value in given if value is not None}
    if usual is None:
        if chosen.keys() - {"escapes_formulas"}:
            raise DaphneError("bad-argument", "these options are for CSV files")
        return Style(escapes_formulas=False)
    style = Style(usual)._replace(**chosen)
    if style.decimal == style.delimiter:
        hint = f"pass {option('delimiter', ';')} too"
        message = "the options `decimal` and `delimiter` must differ"
        raise DaphneError("bad-argument", message, hint=hint)
    return style


def _texts(frame: Frame | None) -> dict[str, str]:
    if frame is None:
        return {}
    if frame.cols and frame.rows != 1:
        message = f"the options must be a frame of one row, not {frame.rows}"
        raise DaphneError("bad-argument", message, hint=f"write {option('delimiter', ';')}")
    return {label: str(frame.column(label).to_host().item()) for label in frame.labels}


def _given(texts: dict[str, str], known: _Known) -> list[Any]:
    """A value for each known option, or None."""
    given = dict.fromkeys(known)
    for name, text in texts.items():
        if name not in known:
            hint = spelling_hint(name, known) or f"the options are {', '.join(known)}"
            raise DaphneError("bad-argument", f"there is no option {quoted(name)}", hint=hint)
        read, allowed = known[name]
        try:
            given[name] = read(text)
        except (LookupError, ValueError):
            message = f"the option `{name}` must be {allowed}, not {quoted(text)}"
            raise DaphneError("bad-argument", message) from None
    return list(given.values())
