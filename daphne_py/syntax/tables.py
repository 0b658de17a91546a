"""Has Lark compile the grammar, and keeps the result as plain data in tables.json.

`python -m daphne_py.syntax.tables` rewrites that file. Until then, a changed grammar is compiled at
every start. Lark does not promise the layout of its rules and parse table, so pyproject.toml bounds
its version, and a test compares our parser with Lark's own.
"""

import functools
import json
import re
import zlib
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

FILE = Path(__file__).with_suffix(".json")
END, STRAY, IGNORED = "END", "STRAY", "IGNORED"  # kinds of token besides the grammar's terminals


class Rule(NamedTuple):
    symbol: str  # on its left side
    length: int  # of its right side
    method: str  # of the builder; empty if the rule only passes one value on
    # Where each argument of the method is on the right side; -1 for a `[part]` that is left out.
    # None if the arguments are the right side as it stands.
    arguments: tuple[int, ...] | None


class Tables(NamedTuple):
    scanner: re.Pattern[str]  # skips what is ignored, then has a group named after the terminal
    number_and_comma: re.Pattern[str]
    fixed: dict[str, str]  # the terminal of each keyword and punctuation mark
    actions: dict[int, dict[str, int | Rule]]  # by state and symbol: the next state, or a reduction
    start: int
    accept: int


@functools.cache
def tables() -> Tables:
    grammar, data = grammar_text(), json.loads(FILE.read_bytes())
    if data["checksum"] != _checksum(grammar):
        data = compiled(grammar)
    rules = [
        Rule(symbol, length, method, None if arguments is None else tuple(arguments))
        for symbol, length, method, arguments in data["rules"]
    ]
    actions: dict[int, dict[str, int | Rule]] = {}
    for state, (shifts, reductions) in enumerate(data["states"]):
        actions[state] = row = shifts
        for rule, lookaheads in reductions:
            row.update(dict.fromkeys(data["lookaheads"][lookaheads], rules[rule]))
    scanner, number_and_comma = map(re.compile, data["patterns"])
    return Tables(scanner, number_and_comma, data["fixed"], actions, 0, data["accept"])


def grammar_text() -> str:
    return (files("daphne_py.grammar") / "daphne.lark").read_text(encoding="utf-8")


def _checksum(grammar: str) -> int:
    return zlib.crc32(grammar.encode())


def compiled(grammar: str) -> dict[str, Any]:
    from lark import Lark

    lark = Lark(grammar, parser="lalr", lexer="basic", start="script")
    terminals = sorted(lark.terminals, key=lambda each: -each.priority)
    fixed = {t.pattern.value: str(t.name) for t in terminals if t.pattern.type == "str"}
    patterns = {t.name: t.pattern.to_regexp() for t in terminals if t.pattern.type == "re"}
    ignored = "|".join(patterns.pop(name) for name in lark.ignore_tokens)
    # A keyword is scanned as a name. Of the marks, the longest that fits wins.
    marks = sorted((text for text in fixed if not text.isidentifier()), key=len, reverse=True)
    patterns |= {"MARK": "|".join(map(re.escape, marks)), STRAY: ".", END: r"\Z"}
    groups = "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items())
    scanner = f"(?P<{IGNORED}>{ignored})*(?:{groups})"
    number = "|".join(f"(?P<{name}>{patterns[name]})" for name in ("FLOAT", "INTEGER"))
    number_and_comma = f"(?:{ignored})*+(?P<minus>-)?(?>{number}) *,"
    return {
        "checksum": _checksum(grammar),
        "patterns": [scanner, number_and_comma],
        "fixed": fixed,
        **_automaton(lark),
    }


def _automaton(lark: Any) -> dict[str, Any]:
    """Lark's numbers differ from run to run, so all are numbered anew, in order of first use."""
    table = lark.parse_interactive("").parser_state.parse_conf
    reached, states = [table.start_state], []
    rules: dict[Rule, int] = {}
    lookaheads: dict[tuple[str, ...], int] = {}
    for state in reached:  # which grows meanwhile
        shifts, reductions = {}, dict[int, list[str]]()
        for name, (_, step) in sorted(table.states[state].items()):
            symbol = str(name).lstrip("$")
            if isinstance(step, int):
                reached += [] if step in reached else [step]
                shifts[symbol] = reached.index(step)
            else:
                reductions.setdefault(rules.setdefault(_rule(step), len(rules)), []).append(symbol)
        numbered = [
            (rule, lookaheads.setdefault(tuple(symbols), len(lookaheads)))
            for rule, symbols in reductions.items()
        ]
        states.append((shifts, numbered))
    accept = reached.index(table.end_state)
    return {"accept": accept, "rules": [*rules], "lookaheads": [*lookaheads], "states": states}


def file_text() -> str:
    return json.dumps(compiled(grammar_text()), separators=(",", ":")) + "\n"


def _rule(rule: Any) -> Rule:
    symbol, options, length = str(rule.origin.name), rule.options, len(rule.expansion)
    if options.expand1 and length == 1 and not rule.alias:
        return Rule(symbol, length, "", None)
    parts, arguments = enumerate(rule.expansion), []
    for is_left_out in options.empty_indices or [False] * length:
        position, part = (-1, None) if is_left_out else next(parts)
        if part is None or options.keep_all_tokens or not (part.is_term and part.filter_out):
            arguments.append(position)
    method = str(rule.alias or symbol)
    if symbol.startswith("__"):  # Lark's left-recursive rule for a `part*`
        method = "more_repeats" if rule.expansion[0] == rule.origin else "repeats"
    as_written = arguments == list(range(length))
    return Rule(symbol, length, method, None if as_written else tuple(arguments))


if __name__ == "__main__":
    FILE.write_text(file_text(), encoding="utf-8")
