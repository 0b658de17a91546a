import gc
import random
import re
from contextlib import suppress
from pathlib import Path

import lark
import pytest

from daphne_py.diagnostics import DaphneError, Source
from daphne_py.syntax import tables
from daphne_py.syntax.parser import parse

ROOT = Path(__file__).parents[2]
PIECES = [*'()[]{},;:?-^@=.$"&', "else", "if", "def", "as", "1", "2.5", "x", "::", "->", "# c\n"]


def test_the_text_is_refused_where_larks_own_parser_refuses_it():
    grammar = (ROOT / "grammar/daphne.lark").read_text("utf-8")
    oracle, rng = lark.Lark(grammar, parser="lalr", lexer="basic", start="script"), random.Random(1)
    scripts = [path.read_text("utf-8") for path in sorted(ROOT.glob("scripts/*.daph"))]
    lines = [line for script in scripts for line in script.split("\n") if line.endswith(";")]
    outcomes = set()
    for line in [*scripts, *rng.choices(lines, k=1500)]:
        words = re.findall(r"\w+|\W", line)
        at = rng.randrange(len(words))
        words[at : at + rng.randrange(2)] = [rng.choice(PIECES)]
        text, expected, found = "".join(words), None, None
        try:
            oracle.parse(text)
        except lark.UnexpectedInput as error:
            expected = error.pos_in_stream
        try:
            parse(Source(text, "s"))
        except DaphneError as error:
            if re.match("expected .*, found|unexpected character", error.message):
                found = error.span.start
            elif expected is not None or not error.message.startswith("expected"):
                continue  # it points elsewhere on purpose, or the builder refused it
            else:
                found = -1
        assert found == expected, text
        outcomes.add(found is None)
    assert outcomes == {True, False}


def test_a_run_of_numbers_is_read_as_each_is_alone():
    written = [
        "1",
        "-2",
        "3.5",
        "-1e3f",
        "7u",
        "-7u",
        "- 4",
        "1'000",
        "-0.0",
        "5 + 1",
        "-6 ^ 2",
        "8",
    ]

    def described(node):
        return (
            type(node),
            node.span.text,
            repr(vars(node).get("value")),
            vars(node).get("value_type"),
        )

    [statement] = parse(Source("[" + ", # 9,\n".join(written) + "];", "s"))
    alone = [parse(Source(f"{each};", "s"))[0].value for each in written]
    assert list(map(described, statement.value.elements)) == list(map(described, alone))


@pytest.mark.parametrize(
    ("text", "message", "column"),
    [
        ("[1, 2, 1e999, 4];", "too large", 8),
        ("[1, 2, 3, , 4];", "expected an expression", 11),
        ("[1, 2, 03, 4];", "expected `,` or `]`", 9),
        ("[1, 2, 3, /* 4,", "comment is never closed", 11),
    ],
)
def test_a_mistake_in_a_run_of_numbers_has_its_place(text, message, column):
    with pytest.raises(DaphneError, match=message) as raised:
        parse(Source(text, "s"))
    assert raised.value.column == column


@pytest.mark.parametrize("text", ["x = 1;", "x = ;"])
def test_the_collector_is_left_as_it_was(text):
    for switch, is_on in ((gc.disable, False), (gc.enable, True)):
        switch()
        with suppress(DaphneError):
            parse(Source(text, "s"))
        assert gc.isenabled() == is_on


def test_the_shipped_tables_are_those_of_the_grammar():
    advice = "run `python -m daphne_py.syntax.tables`"
    assert tables.FILE.read_text("utf-8") == tables.file_text(), advice


def test_a_changed_grammar_is_compiled_anew(monkeypatch):
    changed = tables.grammar_text().replace('"while"', '"whilst"')
    monkeypatch.setattr(tables, "grammar_text", lambda: changed)
    assert tables.tables.__wrapped__().fixed["whilst"] == "WHILE"
