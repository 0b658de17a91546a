"""Has Lark compile the grammar, and keeps the result as plain data.

Only a cold cache loads Lark. It does not promise the layout of its rules and parse table, so
pyproject.toml bounds its version, and a test compares our parser with Lark's own.
"""

import functools
import pickle
import re
from importlib.resources import files
from typing import Any, NamedTuple

from daphne_kernels.system.cache import cached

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
    grammar = (files("daphne_py.grammar") / "daphne.lark").read_text(encoding="utf-8")
    key = f"parser {grammar} {(files('daphne_py.syntax') / 'tables.py').read_bytes()!r}"
    loaded: Tables = pickle.loads(cached(key, lambda: pickle.dumps(_compiled(grammar))))
    return loaded


def _compiled(grammar: str) -> Tables:
    from lark import Lark

    lark = Lark(grammar, parser="lalr", lexer="basic", start="script")
    table = lark.parse_interactive("").parser_state.parse_conf
    rules = {rule: _rule(rule) for rule in lark.rules}
    actions = {
        state: {str(symbol).lstrip("$"): rules.get(step, step) for symbol, (_, step) in row.items()}
        for state, row in table.states.items()
    }
    terminals = sorted(lark.terminals, key=lambda each: -each.priority)
    fixed = {t.pattern.value: str(t.name) for t in terminals if t.pattern.type == "str"}
    patterns = {t.name: t.pattern.to_regexp() for t in terminals if t.pattern.type == "re"}
    ignored = "|".join(patterns.pop(name) for name in lark.ignore_tokens)
    # A keyword is scanned as a name. Of the marks, the longest that fits wins.
    marks = sorted((text for text in fixed if not text.isidentifier()), key=len, reverse=True)
    patterns |= {"MARK": "|".join(map(re.escape, marks)), STRAY: ".", END: r"\Z"}
    groups = "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items())
    scanner = re.compile(f"(?P<{IGNORED}>{ignored})*(?:{groups})")
    number = "|".join(f"(?P<{name}>{patterns[name]})" for name in ("FLOAT", "INTEGER"))
    number_and_comma = re.compile(f"(?:{ignored})*+(?P<minus>-)?(?>{number}) *,")
    return Tables(scanner, number_and_comma, fixed, actions, table.start_state, table.end_state)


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
