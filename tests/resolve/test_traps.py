"""Expressions that seldom mean what they seem to."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import daphne_py as dp
from daphne_py.diagnostics import Source
from script_cases import cuda_device, error_of, output_of

DATA = "X = reshape(seq(1, 6), 3, 2); y = [1, 0, 2]; x = 3; F = as.f32(X);\n"


def warnings_in(stream):
    return re.findall(r"(?m)^warning\[([\w-]+)\]", stream.getvalue())


def run_warnings(script, **options):
    stderr = io.StringIO()
    output_of(script, stderr=stderr, **options)
    return warnings_in(stderr)


def check_warnings(script):
    found = dp.Interpreter().check(script)
    assert all(each.severity == "warning" and each.hint for each in found)
    return [each.code for each in found]


@pytest.mark.parametrize(
    ("chain", "right", "left"),
    [
        ("x < 0 ? -1 : x > 0 ? 1 : 0", "x < 0 ? -1 : (x > 0 ? 1 : 0)", "(x < 0 ? -1 : x > 0) ? 1"),
        ("(x) ? f() : (y)\n  ? [1](1, 1) : g(1)", "(x) ? f() : ((y) ? [1](1, 1) : g(1))", "(y)) ?"),
        ("1 ? 2 : 3 ? 4 : 5 ? 6 : 7", "1 ? 2 : (3 ? 4 : (5 ? 6 : 7))", "((1 ? 2 : 3) ? 4 : 5) ? 6"),
        (f"{'x' * 99} ? 1 : 2 ? 3 : 4", "a ? b : (c ? d : e)", "(a ? b : c) ? d : e"),
    ],
)
@pytest.mark.parametrize("place", ["print({});", "def h() {{ if (1) {}; }}"])
def test_a_chain_of_conditionals_shows_both_readings(place, chain, right, left):
    error = error_of(place.format(chain))
    assert (error.code, error.at_run_time) == ("syntax", False)
    assert f"`{right}`" in error.hint
    assert left in error.hint


def test_conditionals_with_one_reading():
    script = """print(1 ? 2 : (0 ? 3 : 4)); print((1 ? 0 : 1) ? 3 : 4); print(1 ? 0 ? 5 : 6 : 7);
    for (i in 1 ? 8 : 0 : 0 ? 0 : 9) print(i);"""
    assert output_of(script).split() == ["2", "4", "6", "8", "9"]


@pytest.mark.parametrize("flag", ["0.5", "1.0f", '"b"', "[1]", "X", "mean(X)", '{"a": y}'])
@pytest.mark.parametrize(("before", "name"), [("", "newline"), ("true, ", "err"), ("err=", "err")])
def test_a_flag_of_print_is_no_second_value(flag, before, name):
    script = f'{DATA} print("a", {before}{flag});'
    for error in (error_of(script), *dp.Interpreter().check(script)):
        assert error.message.startswith(f"`{name}` of print must be true or false")
    assert dp.Interpreter().check(script)


def test_a_flag_of_print_may_be_an_integer():
    assert output_of("print(1, 0); print(2, 1 > 2); print(3, as.bool(0.5));") == "123\n"


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        *(
            (f"r = {power};", "precedence")
            for power in ("-x ^ 2", "-2 ^ x", "exp(-(X - 1) ^ 2 / 2)", "1 * -t(X) @ X ^ 2")
        ),
        *(
            (f"r = {power};", "integer-power")
            for power in (
                *("10 ^ -3", "x ^ -i", "X ^ -1", "2 ^ [1, -1]", "[2, 2] ^ [1, -1]", "pow(x, -2)"),
                *("nrow(X) ^ -1", "sum(X) ^ -1", "outerPow(y, [-1, 1](1, 2))", "as.ui8(X) ^ -1"),
            )
        ),
        *(
            (statement, "comparison-index")
            for statement in (
                *("r = X[y > 0, ];", "r = X[, t(X[0, ] == 1)];", "r = X[y > 0 && y < 2, 0];"),
                *("keep = !y; same = keep; r = X[same, ];", "X[y == 1, ] = 0;"),
                *("r = as.frame(X)[isNan(y), ];", "r = X[(X > 1)[, 0], ];"),
            )
        ),
    ],
)
def test_run_and_check_warn_once(statement, code):
    script = f"{DATA} for (i in 1:9) {{ {statement} }}"
    assert run_warnings(script) == check_warnings(script) == [code]


@pytest.mark.parametrize(
    "statement",
    [
        *("r = (-x) ^ 2 + -(x ^ 2) + 1 -x ^ 2 + (-2) ^ 2 + -x ^ 3;", "r = (-t(X) @ X) ^ 2;"),
        *("r = 10.0 ^ -3 + 10 ^ -3.0 + (-1) ^ -x + X ^ y;", "r = as.f64(X) ^ -1;"),
        *("r = X[[y > 0, ]];", "r = X[x > 0, ];", "r = X[y[0, 0] > 0, ];", "r = X[y, ];"),
        *('r = ["no", "yes"][y > 0, ];', "r = X[as.si64(y > 0), ];", "r = X[(y > 0) + 1, ];"),
        *("m = y > 0; m = y; r = X[m, ];", "m = y; if (x < 0) m = y > 0; r = X[m, ];"),
        *("r = F * 0.5f + 2;", "r = F * as.f64(0.5);", "r = X * 0.5;", "r = as.f64(F) * 0.5;"),
        "r = F * sum(as.f64(X)); s = sum(F) * 0.5;",
    ],
)
def test_no_false_alarm(statement):
    assert run_warnings(DATA + statement) == check_warnings(DATA + statement) == []


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        ("F * 0.5", "`0.5f`"),
        ("1e-3 + relu(F)", "`1e-3f`"),
        ("max(F, 0.0)", "`0.0f`"),
        ("y[0, 0] + (F > 1 ? F : nan)", "`as.f32(nan)`"),
        ("F * (1.0 / 255)", "suffix `f`"),
        ("F - rate * F", "suffix `f`"),
        ("F + [0.5, 1.5](1, 2)", "suffix `f`"),
    ],
)
def test_only_check_warns_of_a_constant_that_widens(value, fix):
    script = f"{DATA} rate = 0.1; r = {value};"
    (found,) = dp.Interpreter().check(script)
    assert (found.severity, found.code, fix in found.hint) == ("warning", "widening", True)
    assert run_warnings(script) == []


def test_check_warns_of_a_comparison_of_data_from_a_file():
    assert check_warnings('X = readMatrix("x.csv"); Y = X[X[, 0] > 1, ];') == ["comparison-index"]


@pytest.mark.parametrize(
    "script",
    [
        "s = 0; for (i in 1:200000) s = s + 1 + 2 ^ (i < 199990 ? 1 : -1);",
        "s = 0; for (i in 1:200000) s = s + 2 ^ -i;",
        "def f(k) { return 2 ^ k; } Y = map(seq(99999, -1, -1) % 5, f);",
        "E = fill(1, 300, 300); for (i in 1:150) Y = 1 + 2 ^ (E * 149 - i) % 7;",
    ],
)
def test_compiled_code_warns_of_a_negative_power_too(script):
    assert run_warnings(script) == ["integer-power"]


def test_compiled_code_gives_no_false_alarm():
    assert run_warnings("s = 0; for (i in 1:200000) s = s + (-1) ^ -i + 2 ^ (i % 5);") == []


def test_a_negative_exponent_is_found_wherever_it_is_held():
    exponents = scipy.sparse.csr_array(([-1], ([0], [0])), (3000, 3000))
    assert run_warnings("E = E ^ E;", inputs={"E": exponents}) == ["integer-power"]
    with cuda_device():
        assert run_warnings("r = 2 ^ (seq(1, 3) - 2);", device="cuda") == ["integer-power"]


def test_warnings_over_several_runs():
    stderr = io.StringIO()
    it = dp.Interpreter(stderr=stderr)
    it.run(DATA + "keep = y > 0; order = y > 0;")
    it["order"] = np.array([2, 1, 0])
    for k in range(3):
        it.run("r = -$k ^ 2; A = X[keep, ]; B = X[order, ];", {"k": k})
    assert warnings_in(stderr) == ["precedence", "comparison-index"]


def test_the_shipped_scripts_have_no_traps():
    root = Path(__file__).parents[2]
    for file in [*root.glob("scripts/**/*.daph"), *root.glob("daphne_py/stdlib/**/*.daph")]:
        assert [str(each) for each in dp.Interpreter().check(Source.read(file))] == []
