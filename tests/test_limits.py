"""Scripts that are very long, very deep or slightly broken."""

import io
import random
import re
import tracemalloc
from pathlib import Path

import pytest

import daphne_py as dp
from daphne_kernels.system import memory
from daphne_py.resolve.expressions import MAX_ERRORS, MAX_NESTING
from effort import EFFORT
from script_cases import error_of, output_of


def test_a_sum_of_5000_terms():
    assert output_of(f"x = 1; print({' + '.join(['x'] * 5000)});") == "5000\n"


def test_a_literal_of_100000_elements():
    assert output_of(f"print(sum([{', '.join(map(str, range(100_000)))}]));") == "4999950000\n"


def test_a_chain_of_3000_branches():
    branches = " else ".join(f"if (x == {i}) y = {-i};" for i in range(3000))
    assert output_of(f"x = 2999; {branches} else y = 0; print(y);") == "-2999\n"


@pytest.mark.parametrize(("opening", "closing"), [("(", ")"), ("[", "]"), ("abs(", ")")])
def test_brackets_nest_deeply_but_not_without_limit(opening, closing):
    assert output_of(f"print(as.scalar({opening * 900}1{closing * 900}));") == "1\n"
    error = error_of(f"x = {opening * 10_000}1{closing * 10_000};")
    assert (error.code, error.line) == ("too-deep", 1)
    assert len(str(error)) < 500


def test_nesting_without_brackets_has_a_limit_too():
    assert output_of(f"print({'!' * (MAX_NESTING - 10)}1);") == "1\n"
    assert error_of(f"x = {'!' * (MAX_NESTING + 1)}1;").code == "too-deep"


def test_an_integer_of_10000_digits():
    assert error_of(f"x = {'9' * 10_000};").code == "literal"


def test_a_flood_of_errors_is_cut_short():
    assert len(error_of("x = y;\n" * 1000).others) == MAX_ERRORS - 1


@pytest.mark.parametrize(
    "script",
    [
        "X = fill(1.0, 1000000, 1000000);",
        "X = fill(1.0, 4294967296, 4294967296);",
        "X = fill(1.0, 1000000, 1); Y = X @ t(X);",
    ],
)
def test_a_matrix_beyond_memory_is_refused(script):
    assert error_of(script).code == "too-large"


@pytest.mark.parametrize(
    "script",
    [
        's = "ab"; for (i in 1:22) s = s + s;',
        's = "ab"; for (i in 1:22) s = concat(s, s);',
        's = "😀"; for (i in 1:19) s = s + s;',
        'S = fill("ab", 30, 2); for (i in 1:17) S = S + S;',
        'S = ["ab", "c"]; for (i in 1:20) S = outerConcat(S[, 0], t(S[, 0]));',
        'F = {"a": ["x", "y"]}; for (i in 1:22) F = {"a": as.matrix(F) + as.matrix(F)};',
        's = "ab"; for (i in 1:12) s = s + s; S = upper(fill(s, 500, 1));',
        's = "ab"; for (i in 1:12) s = s + s; write({"a": fill(s, 500, 1)}, "text.parquet");',
    ],
)
def test_text_beyond_memory_is_refused(script, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(memory, "UNCHECKED_BYTES", 1000)
    monkeypatch.setattr(memory, "available_bytes", lambda: 1_000_000)
    error = error_of(script)
    assert (error.code, error.line) == ("too-large", 1)


@pytest.mark.parametrize("start", ['"a"', '["a", ""]'])
def test_a_string_has_a_longest_length(start, monkeypatch):
    monkeypatch.setattr("daphne_py.values.text.MAX_CHARACTERS", 1024)
    script = f"s = {start}; for (i in 1:$n) s = s + s;"
    assert output_of(script, args={"n": 10}) == ""
    assert "2,048 characters; the limit is 1,024" in error_of(script, args={"n": 11}).message


def peak_bytes(interpreter, script):
    tracemalloc.start()
    try:
        interpreter.run(script)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("script", "copies"),
    [
        ("for (i in 1:20) { row = X[i, ]; X[i - 1, ] = row * last(X); X[i, 0] = i; }", 0),
        ("G = t(X) @ X;", 0),
        ("Y = ((X + 1) * 2 - X) / 3;", 1),
    ],
)
def test_no_needless_copy_is_made(script, copies):
    interpreter = dp.Interpreter()
    interpreter.run("X = fill(1.0, 50000, 20); def last(M) { return M[nrow(M) - 1, 0]; }")
    assert peak_bytes(interpreter, script) < (copies + 0.1) * 50000 * 20 * 8


def test_mutated_scripts_give_a_result_or_a_daphne_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Path(__file__).with_name("scripts") / "language"
    text = "// ---".join(file.read_text("utf-8") for file in sorted(folder.glob("*.daph")))
    # A mutated loop or recursion may well be endless, and rightly so.
    valid = [c for c in text.split("// ---") if not re.search(r"// error|while|depth|fib", c)]
    token = re.compile(r'"[^"\n]*"|[\w.]+|[=!<>]=|&&|\|\||\S')
    scripts = [token.findall(re.sub(r"//.*", "", case)) for case in valid]
    words = sorted({word for script in scripts for word in script if len(word) < 9})
    by_start = {kind: [w for w in words if w[0].isalnum() == kind] for kind in (False, True)}
    chance = random.Random(3)
    ran = 0
    for _ in range(1000 * EFFORT):
        tokens = list(chance.choice(scripts))
        at = chance.randrange(len(tokens))
        similar = by_start[tokens[at][0].isalnum()]
        tokens[at : at + chance.choice([0, 1, 1, 1])] = chance.choice(
            [[], [chance.choice(similar)]]
        )
        try:
            dp.run(" ".join(tokens), stdout=io.StringIO(), stderr=io.StringIO())
            ran += 1
        except dp.DaphneError as error:
            assert error.line is not None, str(error)  # noqa: PT017
    assert ran > 33 * EFFORT
