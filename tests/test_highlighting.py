import re
from pathlib import Path

import pytest
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Comment, Error, Keyword, Name, Number, String

from daphne_py.highlighting import CONSTANTS, KEYWORDS, TYPES, DaphneLexer

ROOT = Path(__file__).parents[1]


def tokens(text):
    return list(DaphneLexer().get_tokens(text))


def test_pygments_finds_the_lexer():
    found = [get_lexer_by_name(alias) for alias in ("daphne", "daphnedsl", "daph")]
    found += [get_lexer_for_filename(name) for name in ("a.daph", "a.daphne")]
    assert {type(lexer) for lexer in found} == {DaphneLexer}


@pytest.mark.parametrize(
    ("text", "token"),
    [
        ("def sum(x) {}", (Name.Function, "sum")),
        ("sum(X)", (Name.Builtin, "sum")),
        ("sum = 1", (Name, "sum")),
        ("iffy(1)", (Name, "iffy")),
        ("conv2d::im2col(X)", (Name.Attribute, "im2col")),
        ("as.f32(1)", (Keyword.Type, "f32")),
        ("1'000.5e-3f", (Number.Float, "1'000.5e-3f")),
        ("7ull", (Number.Integer, "7ull")),
        ("$n", (Name.Variable, "$n")),
        ('"a # b"', (String, "a # b")),
        (r'"\""', (String.Escape, r"\"")),
        ('/* "\n*/ 1', (Comment.Multiline, '/* "\n*/')),
    ],
)
def test_tokens(text, token):
    assert token in tokens(text)


def test_every_word_of_the_grammar_is_known():
    grammar = re.sub(r"(?m)^//.*", "", (ROOT / "grammar/daphne.lark").read_text("utf-8"))
    assert set(re.findall(r'"([a-z]\w+)"', grammar)) <= {*KEYWORDS, *CONSTANTS, *TYPES}


def test_the_example_scripts_come_through_whole():
    text = "".join(path.read_text("utf-8") for path in sorted(ROOT.glob("scripts/*.daph")))
    kinds, parts = zip(*tokens(text), strict=True)
    assert "".join(parts) == text
    assert Error not in kinds
