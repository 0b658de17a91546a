import io
import json
import random
import re
from pathlib import Path

import pytest

import daphne_py as dp
from daphne_py.cli.main import main
from daphne_py.diagnostics import Source
from effort import EFFORT

ROOT = Path(__file__).parents[2]
BAD = "B = fill(1, 2, 3) @ fill(1, 2, 3);"
UNKNOWN = "now() > 0"
CONV = 'import "nn/layers/conv2d.daph";'


def found(script, **args):
    return [(f.severity, f.code, f.line) for f in dp.Interpreter().check(script, args)]


def test_all_findings_come_in_one_go_and_nothing_runs(capsys):
    script = """X = rand(5, 10 * 32 * 32, 0.0, 1.0, 1.0, $seed); print("never");
    W = rand(64, 250, 0.0, 1.0, 1.0, -1);
    Y, P, Q = conv2d(X, W, 5, 10, 28, 28, 5, 5, 1, 1, 1, 1);
    Y, P, Q = conv2d(X, W, 5, 10, 32, 32, 5, 5, 1, 1, 1, 1);
    Z, P, Q = max_pool2d(relu(Y) * sum(X), 5, 64, P, Q, 2, 2, 2, 2, 0, 0);
    print(Z @ fill(0.0, 64 * P * Q + 1, 1) + typo);
    print("a" * nrow(Z));
    print(Z[5, ]);
    huge = fill(1.0, 1000000, 1000000) + 1;
    F = {"a": seq(1, 3)}[, "b"];
    """
    assert found(script) == [
        ("error", "shape-mismatch", 3),
        ("error", "shape-mismatch", 6),
        ("error", "unknown-name", 6),
        ("error", "type-mismatch", 7),
        ("error", "index", 8),
        ("error", "label", 10),
    ]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("script", "severity"),
    [
        (f"if (1 < 2) {BAD}", "error"),
        (f"for (i in 1:100) {BAD}", "error"),
        (f"do {BAD} while ({UNKNOWN});", "error"),
        (f"def f() {{ {BAD} }} f();", "error"),
        (f"for (i in 1:9) if ({UNKNOWN}) break; {BAD}", "error"),
        ("X = [1]; for (i in 1:100) X = X + i; Y = X @ [1, 2];", "error"),
        ("X = [1, 2]; for (i in 1:100) X = rbind(X, X + [1, 2]);", "error"),
        ("def f(A, n: si64) { return fill(0, n, 1) + A; } Y = f([1, 2], 3.5);", "error"),
        ("def f(A: matrix) {} f(1);", "error"),
        (f"if ({UNKNOWN}) X = [1, 2]; else X = [3, 4]; Y = X @ X;", "error"),
        ("X = fill(0, 100, 1); for (i in 1:nrow(X)) X[i, 0] = 1;", "error"),
        (f'X = [1, 2]; if ({UNKNOWN}) {{ X = [1]; stop("no"); }} Y = X @ X;', "error"),
        ("X = readImage($file, 8, 8); Y = X @ X;", "error"),
        ("W, b, g, e, m, v = readTkdnn($file, 2, 3, 4, false, true); Y = W + b;", "error"),
        ("plot([1, 2], $file, x=[1, 2, 3]);", "error"),
        ('imshow(fill(0, 2, 8), "a.png", 3, 3);', "error"),
        ('writeMatrix("a.csv", [1]);', "error"),
        ('X = fill(0, $n, "a");', "error"),
        (f"{CONV} W, b = conv2d.init(3, 8, 3, 3, groups=2);", "error"),
        (f"{CONV} if ({UNKNOWN}) W, b = conv2d.init(3, 8, 3, 3, groups=2);", "warning"),
        (f"if ({UNKNOWN}) for (i in 0:9) x = seq(1, 9)[i, ];", "warning"),
        (f"for (i in 0:9) {{ if ({UNKNOWN}) continue; x = seq(1, 9)[i, ]; }}", "warning"),
        (f"for (i in 0:9) {{ if ({UNKNOWN}) break; x = seq(1, 9)[i, ]; }}", None),
        ("for (i in 0:9) if (i < 9) x = seq(1, 9)[i, ];", None),
        ("X = [1]; for (i in 1:9) { X = rbind(X, [i]); x = X[i, ]; }", None),
        (f'def fail() {{ stop("no"); }} if (true) if ({UNKNOWN}) fail();', None),
        ('if (false) stop("no"); if ($n) stop("no");', None),
        (f"if ({UNKNOWN}) {BAD}", "warning"),
        (f"if (false) {BAD}", "warning"),
        (f"while ({UNKNOWN}) {BAD}", "warning"),
        (f"for (i in 1:0:1) {BAD}", "warning"),
        (f"def f() {{ {BAD} }}", "warning"),
        (f"def f() {{ if ({UNKNOWN}) return; {BAD} }} f();", "warning"),
        (f"def f() {{ for (i in 1:9) if ({UNKNOWN}) return; {BAD} }} f();", "warning"),
        (f"for (i in 1:9) {{ if ({UNKNOWN}) continue; {BAD} }}", "warning"),
        ("X = [1]; for (i in 1:9) X = rbind(X, [i]); Y = X + seq(0, 9);", None),
        ("n = 0; for (i in 1:50) if (i > 40) n = n + 1; Y = fill(0, n, 1) + seq(1, 10);", None),
        (f"X = [1, 2]; if ({UNKNOWN}) X = t(X); Y = X @ [1, 2];", None),
        ("X = [0, 0]; X[0, 0] = 3; Y = fill(1, X[0, 0], 1) + [1, 2, 3];", None),
        ("X = [1]; X[, ] = [1, 2, 3]; Y = X + [1, 2, 3];", None),
        ("X = fill(0, $n, 2) + [1, 2, 3](1, 3);", "error"),
        ("X = fill(0, $n, 5); Y = X @ X + solve(X, X[, 0]);", None),
        ("X = reshape(fill(0, $n, 10), -1, 97); Y = X + fill(0, 20, 97);", None),
        (f"X = fill(0, 2, 3, 4); if ({UNKNOWN}) X = X + 1; Y = permute(X, 1, 0);", "error"),
        (f"X = fill(0, 2, 12); if ({UNKNOWN}) X = fill(0, 2, 3, 4); n = dim(X, 2);", None),
        ("X = readMatrix($file)[0:4, ]; n = dim(X + 1, 3); Y = upper(X);", None),
        ("s = 2 * dims(fill(0, 2, 3)); s[0, 0] = 5; Y = fill(0, s[0, 0], 1) + seq(1, 4);", "error"),
        ("n = sum(sample(9, 2, true, 1)); Y = fill(0, n, 1) + seq(1, 99);", None),
        ("X = dropout([1, 2], 0.5); if (as.scalar(X[0, 0]) == 0) stop();", None),
        ("def f(A, B) { if (ncol(A) == nrow(B)) A = A @ B; } f([1, 2], [1, 2]);", None),
        ("A = [1, 2]; for (i in 0:2) { if (i > 0) B = A @ A; A = [1]; }", None),
        ("check = false; A = [1, 2]; for (i in 0:2) if (check) B = A @ A;", "warning"),
        ('P = dict("a", [1, 2]); P[$key] = [1]; Y = P["a"] @ P["b"];', None),
        (f'P = dict(); if ({UNKNOWN}) P["a"] = 1; x = P["a"];', None),
        ('P = dict("a", createList([1])); Q = P; Q["a"][0] = [1, 2]; Y = P["a"][0] @ [1];', None),
        ('P = dict("a", createList([1])); P["a"][0] = [1, 2](1, 2); Y = P["a"][0] @ [1];', "error"),
        ("L = createList(map([1], sqrt), 1); x = L[1];", None),
        ("L = createList(); for (i in 1:99) L = append(L, i); x = L[98];", None),
        ("L = createList(1); for (i in 1:30) L = createList(L, L); x = L[1][1];", None),
        ("X = fill(0, $n, 2); Y = X[[[0, 1, 1], ]]; X[[0, 2], ] = fill(0, $n, 2);", None),
        ("X = expand(fill(0, $n, 2), [5, 2]); Y = cbind(X, X); Z = fill(0, 0, 2);", None),
        ("F = createFrame(fill(0, $n, 1), fill(0, 0, 1));", None),
        ("f = sqrt; x = f(1, 2);", "error"),
        ("L = createList(1); x = L[0](2);", "error"),
        ("def f(x) { return x; } g = grad(f, 2);", "error"),
        ("n = 0; if (n > 0) x = 1 / n;", None),
        ("Y = fill(0, $n, 1) + [1, 2, 3];", None),
        (
            "def f(n) { if (!n) return [1]; return rbind(f(n - 1), [1]); } Y = f(2) + seq(1, 3);",
            None,
        ),
    ],
)
def test_an_error_only_where_the_code_is_certain_to_run(script, severity):
    assert [finding[0] for finding in found(script)] == ([severity] if severity else [])


def test_each_wrong_call_into_a_library_is_a_finding():
    script = """import "nn/layers/affine.daph";
    A = affine.forward([1, 2], [1, 2], [0]);
    for (i in 1:9) B = affine.forward([1], [1, 2, 3], [0]);"""
    assert [f.calls[-1][1].line for f in dp.Interpreter().check(script)] == [2, 3]


def test_checking_touches_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = """plot([1], "a.png"); imshow([1], "b.png"); X = readImage("absent.png", 2, 2);
    W, b, g, e, m, v = readTkdnn("absent.bin", 2, 3, 4, false, true);"""
    assert (found(script), list(tmp_path.iterdir())) == ([], [])


def test_given_arguments_are_constants():
    assert found("Y = fill(0, $n, 1) + [1, 2, 3];", n=2) == [("error", "shape-mismatch", 1)]


def test_deep_loops_end_the_analysis_and_keep_its_findings(monkeypatch):
    monkeypatch.setattr("daphne_py.analysis.expressions.MAX_STEPS", 10_000)
    assert found(BAD + "for (i in 1:9) " * 40 + "x = 1;") == [("error", "shape-mismatch", 1)]


def test_loops_over_members_count_as_steps_even_if_they_are_empty(monkeypatch):
    monkeypatch.setattr("daphne_py.analysis.expressions.MAX_STEPS", 2_000)
    script = "L = createList(1); for (i in 1:9) L = extend(L, L);" + "for (x in L) " * 9 + "{}"
    assert dp.Interpreter().check_report(script).is_cut_short


def valid_scripts():
    files = sorted(ROOT.glob("tests/scripts/**/*.daph"))
    cases = [case for file in files for case in file.read_text("utf-8").split("// ---")]
    return [case for case in cases if "// error" not in case]


def test_no_script_that_runs_is_rejected():
    examples = [Source.read(file) for file in ROOT.glob("scripts/*.daph")]
    for script in [*valid_scripts(), *examples]:
        assert [str(f) for f in dp.Interpreter().check(script) if f.severity == "error"] == []


def test_mutated_scripts_are_rejected_only_if_they_fail(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scripts = [script for script in valid_scripts() if not re.search("while|depth|fib|sql", script)]
    chance, rejected = random.Random(5), 0
    for _ in range(200 * EFFORT):
        script = re.sub(r"// .*", "", chance.choice(scripts))
        if digits := list(re.finditer(r"\b\d\b", script)):
            at = chance.choice(digits).start()
            script = (
                script[:at]
                + chance.choice(["0", "1", "3", "[2]", "sum([2])", '"a"'])
                + script[at + 1 :]
            )
        if any(finding[0] == "error" for finding in found(script)):
            rejected += 1
            with pytest.raises(dp.DaphneError):
                dp.run(script, stdout=io.StringIO(), stderr=io.StringIO())
    assert rejected > 20 * EFFORT


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("doubt.daph").write_text(f"if ($x) {BAD}")
    Path("lib.daph").write_text("def f(A) {\n  return A @ A; }")
    Path("bad.daph").write_text('import "lib.daph"; Y = lib.f([1, 2]);')
    assert main(["check", "doubt.daph"]) == 0
    assert capsys.readouterr().err.startswith("warning[shape-mismatch]")
    assert main(["check", "--format", "json", "bad.daph", "absent.daph"]) == 1
    first, second = json.loads(capsys.readouterr().out)
    place = [first[key] for key in ("severity", "file", "line", "column", "end_column")]
    assert place == ["error", "lib.daph", 2, 12, 13]
    assert first["calls"] == [{"file": "bad.daph", "line": 1, "column": 24}]
    assert "absent.daph" in second["message"]
