import re

import pytest

import daphne_py as dp
from daphne_py.builtins import BUILTINS
from daphne_py.diagnostics import spelling_hint
from daphne_py.resolve import habits


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("argmax(X)", "idxMax"),
        ("np.argmax(X)", "idxMax"),
        ("max(X)", "aggMax"),
        ("log(X)", "ln(X)"),
        ("len(X)", "nrow"),
        ("zeros(2, 2)", "fill(0.0"),
        ("X.shape", "ncol"),
        ("X.T", "t(X)"),
        ("X.sum()", "call it as `sum(...)`"),
        ("None", "nan"),
        ("FALSE", "`false`"),
        ("cumsum(X)", "`cumSum`"),
    ],
)
def test_a_habit_gets_the_way_to_write_it(written, advice):
    (error,) = dp.Interpreter().check(f"X = [1.0]; Y = {written};")
    assert advice in error.hint


def test_the_advice_names_only_builtins():
    advice = " ".join(habits._BY_NAME.values())
    assert set(re.findall(r"(?<![\w.])(\w+)\(", advice)) <= set(BUILTINS)


@pytest.mark.parametrize(
    ("typed", "known"), [("sigmoid", "mod"), ("cor", "cos"), ("sort", "sqrt"), ("x", "y")]
)
def test_another_word_is_no_misspelling(typed, known):
    assert spelling_hint(typed, [known]) is None


@pytest.mark.parametrize("typed", ["smu", "summ", "SUM", "tranpose", "transpoes", "transp"])
def test_a_slip_is_corrected(typed):
    meant = "transpose" if typed[0] == "t" else "sum"
    assert spelling_hint(typed, ["sum", "transpose", "sin"]) == f"did you mean `{meant}`?"
