import signal
import subprocess

import numpy as np
import pytest

import daphne_py as dp
from command import COMMAND
from daphne_py.runtime.jit import native
from random_programs import outcome


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DAPHPY_CACHE_DIR", str(tmp_path))


def test_only_a_loop_that_has_run_long_enough_is_compiled():
    assert "compiled" not in outcome("s = 0; for (i in 1:100) s = s + i;")[1]
    assert "compiled" not in outcome("s = 0; for (i in 1:50000) s = s + i;", jit=False)[1]
    for loop in (
        "for (i in 1:500000) s = s + i;",
        "i = 0; while (i < 500000) { i = i + 1; s = s + i; }",
    ):
        (_, output, _), profile = outcome(f"s = 0; {loop} print(s);")
        assert (output, "loop compiled" in profile) == ("125000250000\n", True)


def test_a_short_loop_of_long_calls_is_compiled():
    fib = "def fib(n) { if (n < 2) return n; return fib(n - 1) + fib(n - 2); }"
    (_, output, _), profile = outcome(fib + "s = 0; for (i in 5:30) s = s + fib(i); print(s);")
    assert (output, "loop compiled" in profile) == ("2178301\n", True)


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("print(i);", "`print` is called on line 1"),
        ("Y = X + i;", "depends on a number above 128"),
        ("y = X[0:i + 1, ];", "the length of a range may change"),
        ("y = X[0:100, ];", "more than 128"),
        ("y = exp(X[i, ]);", "last bits of `exp`"),
        ("t = text + i;", "`text` is not a number"),
        ("s = as.str(i);", "string"),
    ],
)
def test_the_profile_says_why_not(body, reason):
    script = f'X = fill(0, 300, 2); text = "a"; for (i in 0:2) {{ {body} }}'
    result, profile = outcome(script)
    assert reason in profile.partition("loop not compiled: ")[2]
    assert result == outcome(script, jit=False)[0]


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize(
    "script",
    [
        "def f(X) { for (i in 0:9) if (X[i, 0] > 3) return X[i:, ]; return X; } Y = f(seq(0, 9));",
        "def g(a, b) -> si64 { r = a; if (b) r = g(b, a % b); return r; }"
        "y = 0; for (i in 1:9) y = y + g(i, 6);",
        "def g(a, b) { if (b) return g(b, a % b); return a; }"
        "y = 0; for (i in 1:9) y = g(i*1.0, 6.0);",
        "def v(n) { if (n) v(n - 1); x = 1 / (n - 4); } for (i in 1:9) v(i);",
        "def f(n) { t = 0; for (k in 1:2) t = t + 0.5; if (!n) return t; return f(n - 1) + t; }"
        "s = 0; for (i in 1:5) s = s + f(i);",
        "v = seq(1, 4); w = t(v); for (i in 0:3) { v[i, ] = w[, 3 - i] * 2; w[, i] = [0](1, 1); }",
        "X = [0]; for (i in 1:9) X[0, 0] = X[0, ] + 4.0 / i;",
        "v = fill(1.5, 4, 3);"
        "for (i in 0:3) { s = 0; for (j in 0:2) s = s + v[i, j]; v[i, 0] = s; }",
        "v = [7]; n = 0; for (k in 0:9) n = n + nrow(v) + ncol(v) - ncell(v);",
        "v = seq(0, 9); for (k in 0:9) { lo = 0; hi = nrow(v); while (lo < hi) {"
        "m = (lo + hi) / 2; if (v[m, ] < k) lo = m + 1; else hi = m; } v[k, ] = hi; }",
        'for (i in 1:9) if (i == 5) stop("at " + i);',
        "def f(x) { if (x == 3) stop(); } def g(x) { f(x); } for (i in 1:9) g(i);",
        "def f(x) { if (x < 3) return x; } y = 0; for (i in 1:9) y = f(i);",
        "def d(n) { if (!n) return 0; return 1 + d(n-1); } y=0; for (i in 19999:20002) y = d(i);",
        "def d(n) -> si64 { if (n) return d(n - 1) + n; return 0; } y = 0; for (i in 1:9) y=d(i);",
        "def swap(a, b) { return b, a; } a = 1; b = 2; for (i in 1:3) a, b = swap(a, b);",
        "n = 0; for (i in 9223372036854775805:9223372036854775807) n = n + 1;",
        "n = 0; for (k in 1:2) for (i in -9223372036854775808:9223372036854775807:2^62) n = n + 1;",
        "n = 0; for (k in 1:0) for (i in 1:3:k) n = n + 1;",
        "i = 0.5; k = 0; do { k = k + 1; if (k < 3) continue; for (i in k:1) {} } while (k < 5);",
        "s = [0.0]; X = seq(1, 5); for (i in 0:4) s = s + X[i, 0] * s[0, -1] + 1;",
        "X = seq(1, 5); Y = X; T = t(X); for (i in 1:4) { X[i, 0] = X[i - 1, 0]; T[0, i] = 0; }",
        "X = as.ui8(seq(1, 5)); for (i in 0:4) X[i, 0] = 100 * i;",
        "X = seq(1, 5); for (i in 0:4) y = X[18446744073709551615u, 0];",
        "y = 0; for (i in 0:45) y = y + 3 ^ i + i ^ 2 + 2 ^ -i;",
        "X = reshape(seq(0.1, 3.6, 0.1), 12, 3); k = 2; y = 0;"
        "for (i in -6:6) y = t(X[i * k:(i + 1) * k, 1:-1]) @ X[0:k, ];",
        "A = [1.0, 2, 3, 4](2, 2); for (i in 1:3) { A = t(A); A[0, ] = A[1, ] + i; }",
        "X = fill(1e308, 3, 4); m = 0; z = 1;"
        "for (i in 0:2) { m = mean(X[i, ]); z = sum(-0.0 * X[, i]); }",
        "X = [-0.0, 0.0, nan, nan, nan, 1](3, 2); a = 0; b = 0; c = 1; d = 1;"
        "for (i in 0:1) { a = aggMax(X, 0); b = idxMin(X, 0); Z = fill(-0.0, 2, 2);"
        "c = Z @ abs(Z); d = Z[0, ] @ [1.0, 1.0]; }",
        "X = fill(0, 4, 2); for (i in 0:3) X[i, ] = [i, 1.0 / (i + 1)](1, 2);",
        "def f(x) { return 6 / x; } Y = map(t(reshape(seq(-3, 4), 2, 4)), f);",
        "def f(x) { return x > 0 ? x / 2.0f : 0; } Y = map(t(reshape(seq(-3, 4), 2, 4)), f);",
    ],
)
def test_compiled_as_evaluated(script):
    result, profile = outcome(script)
    assert "loop compiled" in profile or "map compiled" in profile
    assert result == outcome(script, jit=False)[0]


@pytest.mark.usefixtures("forced")
def test_a_borrowed_matrix_is_not_written_and_a_new_definition_is_seen():
    it, x = dp.Interpreter(), np.zeros((3, 2))
    it.run(
        "def value() { return 1; } def set(X) { for (i in 0:2) X[i, 0] = value(); return sum(X); }"
    )
    assert it.call("set", x) == 3
    it.run("def value() { return 2; }")
    assert (it.call("set", x), x.sum()) == (6, 0)


@pytest.mark.usefixtures("forced")
def test_each_size_of_a_slice_gets_its_own_code_and_the_bits_of_numpy():
    it, chance = dp.Interpreter(profile=True), np.random.default_rng(2)
    it.run("""def sums(X, k) {
        R = fill(0.0, 2, 1); for (i in 0:1) R[i, 0] = sum(t(X[i:i + k, ])); return R; }""")
    for rows, cols in ((1, 7), (1, 8), (3, 8), (3, 9), (1, 128), (1, 129), (1, 7)):
        cells = chance.normal(size=(5, cols)) * 10.0 ** chance.integers(-5, 5, (5, cols))
        wanted = [[cells[i : i + rows].T.ravel().sum()] for i in (0, 1)]
        assert it.call("sums", cells, rows).tolist() == wanted
    assert "loop compiled" in it.profile_report()


@pytest.mark.usefixtures("forced")
def test_slices_of_a_vector_keep_their_dims():
    it = dp.Interpreter(profile=True)
    it["v"] = np.arange(9.0)
    it.run("a = 0; b = 0; c = 0;")
    it.run("for (i in 0:5) { a = v[i:i + 3, ] * 2; b = v[i:i + 3, 0]; c = a[1, ]; }")
    assert "loop compiled" in it.profile_report()
    assert [it.peek(name).dims for name in "abc"] == [(3,), (3, 1), (1, 1)]


def test_ctrl_c_stops_a_compiled_loop(tmp_path):
    # The first call compiles the loop, so the second is in native code at once.
    spin = "def spin(n) { i = 0; while (i != n) i = i + 2; }"
    (tmp_path / "s.daph").write_text(spin + 'spin(1000000); print("ready", err=true); spin(1);')
    with subprocess.Popen(
        [*COMMAND, "run", tmp_path / "s.daph"], stderr=subprocess.PIPE
    ) as process:
        assert process.stderr.readline() == b"ready\n"
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, b"")


def test_a_compiled_nest_stays_native_as_its_outer_loop_gets_shorter(entries):
    script = """total = 0; width = 1;
        while (width <= 1000000) {
            for (low in 0:999999:width) for (i in low:low + width - 1) total = total + i;
            print(width);
            width = 10 * width;
        }"""
    assert dp.run(script)["total"] == 7 * sum(range(1_000_000))
    assert len(entries) == 7


def _ifs(count):
    return "".join(f"if (i == -{k}) s = s + {k};" for k in range(count))


@pytest.mark.parametrize(
    ("loop", "is_compiled"),
    [
        (f"for (i in 1:100) {{ {_ifs(600)} }}", False),
        (f"for (i in 1:100000) {{ {_ifs(20)} }}", True),
        ("for (i in 1:10^9) { s = s + i; if (i == 30000) break; }", False),
        ("for (i in 1:3000) if (i < 0) {" + "s = s + i;" * 100 + "}", False),
        ("for (i in 1:10^5) if (i > 0) {" + "s = s + i;" * 20 + "}", True),
        ("for (i in 1:300) {" + "for (j in 1:2) s = s + j;" * 100 + "}", False),
        ("for (i in 1:1000) for (j in 1:1000) s = s + j;", True),
        ("for (i in 1:3000) for (j in i * i:3000:i) s = s + j;", False),
        ("def f(x) { return x + 1; } Y = map(seq(1, 20000), f);", False),
        ("def f(x) { return x + 1; } Y = map(seq(1, 200000), f);", True),
    ],
    ids=lambda value: str(value)[:40],
)
@pytest.mark.usefixtures("empty_cache")
def test_code_is_compiled_only_if_the_work_pays_for_its_size(loop, is_compiled):
    profile = outcome(f"s = 0; {loop}")[1]
    assert ("loop compiled" in profile or "map compiled" in profile) == is_compiled


def test_each_further_combination_of_types_must_pay_for_itself(monkeypatch):
    made, program = [], native.Program
    monkeypatch.setattr(native, "Program", lambda *given: made.append(1) or program(*given))
    dp.run("""def f(x, n) { for (i in 1:n) x = x + i; return x; }
        f(1, 1000000); f(1.0, 1000); f(1.0f, 1000); f(1u, 1000); f(as.si8(1), 1000);""")
    assert len(made) == 1


@pytest.fixture
def entries(monkeypatch):
    """One item for each time that a loop goes on in native code."""
    made, run = [], native.NativeLoop.run
    monkeypatch.setattr(native.NativeLoop, "run", lambda *given: made.append(1) or run(*given))
    return made


@pytest.mark.parametrize("loop", ["for (i in 0:n - 1)", "i = -1; while (i < n - 1)"])
def test_short_runs_are_native_only_while_that_saves_work(loop, entries):
    step = "i = i + 1;" if "while" in loop else ""
    it = dp.Interpreter()
    it.run(f"""def copy(a, b, n) {{ {loop} {{ {step} b[i, 0] = a[i, 0] + 1; }} return b; }}
        def copies(times, n) {{
            a = seq(1, n); b = a * 0;
            for (k in 1:times) b = copy(a, b, n);
            return sum(b - a);
        }}""")
    assert it.call("copies", 30_000, 2) == 2
    assert len(entries) < 20
    it.call("copies", 6000, 20)
    entries.clear()
    assert (it.call("copies", 1000, 20), len(entries)) == (20, 1000)


@pytest.mark.usefixtures("empty_cache")
def test_a_loop_is_compiled_sooner_if_its_code_is_in_the_cache():
    loop = "s = 0; i = 0; while (i < n) { i = i + 1; s = s + i; }"
    profiles = [outcome(f"n = {n}; {loop}")[1] for n in (160_000, 500_000, 160_000)]
    assert ["loop compiled" in profile for profile in profiles] == [False, True, True]
