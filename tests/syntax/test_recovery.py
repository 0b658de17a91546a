"""Parsing on after a syntax error."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daphne_py as dp
from daphne_py.diagnostics import DaphneError, Source
from daphne_py.syntax.parser import parse
from daphne_py.syntax.recovery import MAX_ERRORS, parse_past_errors

SCRIPT = """\
import "nn/init.daph" as "init";
def f(A: matrix<f64>, k = 2) -> matrix {
    do { k = k - 1; } while (k > 0);
    for (i in 1:3) A[i, ] = A[0, ] * (i > 1 ? 2 : 3);
    if (k == 0) { return A; } else return t(A);
}
F = {"a": [1, 2, 3], "b": [4, 5, 6]}; /* two columns */
a, b = eigen(f(as.matrix<f64>(F), k=$k));
while (false) { print("x\\n"); break; }
"""


@pytest.mark.parametrize(
    ("script", "lines"),
    [
        ("a = 1\nb = 2\nprint(a + b)", [1, 2, 3]),
        ("a = max(1,\nb = 2;\nprint(a + b);\nc = *;", [2, 4]),
        ('print("a);\nb = "x";\nprint(b);\nc = *;', [1, 4]),
        ("if (1 > ) {\n  a = *;\n} else {\n  a = 2;\n}\nprint(a);", [1, 2]),
        ("def f(a, : ) {\n  return a +;\n}\nprint(f(1, 2));", [1, 2]),
        ("for (i in 1:) {\n  print(i);\n}\n}\n1 = 2;\nx = 1 & 2;", [1, 4, 5, 6]),
        ("a = max(1 2,\n        3);\nprint(a);", [1]),
        ("def f() {\n  if (true) {\n    a = 1;\n", [1, 2]),
        ("a = ;\n/* never closed", [1, 2]),
        ("do { a = 1; }\nb = 2;\nc = *;", [2, 3]),
        ("do { a = 1; } while (1 > );\nb = 2;\nc = *;", [1, 3]),
        ("if (true) { a } else b = 1;\nc = *;", [1, 2]),
        ("def f(a) {\n  if (a)\n}\nc = *;", [3, 4]),
        ("a = 1}\nb = 2;", [1]),
    ],
)
def test_each_mistake_is_reported_once_and_causes_no_other(script, lines):
    found = dp.Interpreter().check(script)
    assert [(each.code, each.line) for each in found] == [("syntax", line) for line in lines]


def test_the_number_of_errors_is_limited():
    assert len(dp.Interpreter().check("a = ;\n" * 1000)) == MAX_ERRORS


@settings(max_examples=200)
@given(st.data())
def test_a_damaged_script_has_errors_exactly_if_it_does_not_parse(data):
    pieces = re.findall(r"\w+|\s+|.", SCRIPT)
    position = st.integers(0, len(pieces))
    for _ in range(data.draw(st.integers(1, 3))):
        at, removed = data.draw(position), data.draw(st.sampled_from([0, 1, 3, 1000]))
        pieces[at : at + removed] = data.draw(st.lists(st.sampled_from(pieces or [""]), max_size=1))
    source = Source("".join(pieces), "damaged")
    errors = parse_past_errors(source).errors
    try:
        parse(source)
    except DaphneError:
        assert errors
        assert set(map(str, errors)) <= set(map(str, dp.Interpreter().check(source)))
    else:
        assert not errors
