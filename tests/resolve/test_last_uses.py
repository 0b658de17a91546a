"""Values move at their last use: no result changes, nothing is lost, and nothing is copied."""

import contextlib
import io
import random
import sys
import tracemalloc

import numpy as np
import pytest

import daphne_py as dp
from daphne_py.diagnostics import Source
from daphne_py.resolve import last_uses
from daphne_py.runtime.jit import budget
from daphne_py.values import backup
from daphne_py.values.matrix import Matrix

CELLS = 1_000_000
SET = """
def set(x, i) { x[i, 0] = i + 1.0; return x; }
def fail(x, n) { for (i in 0:n) x[i, 0] = -1.0; stop("no"); return x; }
"""
START = f"x = seq(1.0, {CELLS}.0) * 0.0;"


@pytest.fixture
def copies(monkeypatch):
    """The sizes of the matrices that were copied for a write."""
    sizes, copy = [], Matrix.copy
    monkeypatch.setattr(Matrix, "copy", lambda self: sizes.append(self.size) or copy(self))
    return sizes


def printed(script, method="run", **options):
    output = io.StringIO()
    getattr(dp.Interpreter(stdout=output, **options), method)(Source(script, "test"))
    return output.getvalue()


UPDATES = {
    "call": "for (i in 0:19) x = set(x, i);",
    "nested calls": "for (i in 0:9) x = set(set(x, 2 * i), 2 * i + 1);",
    "keywords": "for (i in 0:19) x = set(i=i, x=x);",
    "declared types": "for (i in 0:19) x = typed(x, i);",
    "two results": "for (i in 0:19) n, x = both(x, i);",
    "another name": "for (i in 0:19) { y = set(x, i); x = y; }",
    "recursion": "x = down(x, 19);",
    "branches": "for (i in 0:19) if (i % 2) x = set(x, i); else x = typed(x, i);",
    "jumps": "i = -1; while (1) { i = i + 1; if (i > 19) break; x = set(x, i); continue; }",
    "do": "i = 0; do { x = set(x, i); i = i + 1; } while (i < 20);",
    "slice": "for (i in 0:19) { s = x[0:600000, ]; v = s[-1, 0]; x[i, 0] = v + i + 1; }",
    "summed slice": "for (i in 0:19) { s = x[20:, ]; v = sum(s * 2); x[i, 0] = v + i + 1; }",
    "unread slice": "for (i in 0:19) { s = x[20:, ]; if (i < 0) print(s); x[i, 0] = i + 1; }",
    "slice in a loop": """for (i in 0:19) {
        s = t(x); v = 0; for (j in 30:32) v = v + s[0, j]; x[i, 0] = v + i + 1; }""",
    "unused result": "for (i in 0:19) { x, y = twice(x); x[i, 0] = i + 1; }",
    "unused parameter": "for (i in 0:19) x = second(x, x, i);",
}
FUNCTIONS = """
def typed(x: matrix<f64>, i: f64) -> matrix<f64> { x[i, 0] = i + 1; return x; }
def both(x, i) { x = set(x, i); return nrow(x), x; }
def down(x, i) { if (i < 0) return x; y = down(x, i - 1); return set(y, i); }
def twice(x) { return x, x; }
def second(unused, x, i) { return set(x, i); }
"""


@pytest.mark.parametrize("place", ["function", "command", "interpreter"])
@pytest.mark.parametrize("update", UPDATES)
def test_an_update_of_a_few_cells_copies_nothing(update, place, copies):
    body = f"{START} {UPDATES[update]} print(sum(x));"
    script = SET + FUNCTIONS + (f"def all() {{ {body} }} all();" if place == "function" else body)
    assert printed(script, "run_last" if place == "command" else "run") == "210\n"
    assert copies == []


def test_an_imported_script_moves_its_values_and_keeps_its_last_ones(tmp_path, copies):
    (tmp_path / "a.daph").write_text(f"{SET} {START} {UPDATES['call']} n = nrow(x);")
    assert printed(f'import "{tmp_path}/a.daph"; print(sum(a.x));') == "210\n"
    assert copies == []


def test_a_compiled_loop_in_a_function_copies_nothing(copies, monkeypatch):
    monkeypatch.setattr(budget, "available", lambda done, ahead: 10**15)
    script = f"""def run(x, at) {{ for (i in 0:39) x[at + i, 0] = 1.0; return x; }}
        {START} for (k in 0:9) x = run(x, 40 * k); print(sum(x));"""
    assert printed(script) == printed(script, "run_last") == "400\n"
    assert copies == []


def test_many_writes_cost_one_copy_in_place_of_a_long_backup(copies):
    script = f"def run(x) {{ for (i in 0:{CELLS - 1}) x[i, 0] = 1.0; return x; }}"
    assert printed(f"{script} {START} x = run(x); print(sum(x) == {CELLS});") == "1\n"
    assert copies == [CELLS]


@pytest.mark.parametrize("writes", [0, 3, 500, 100_000])
@pytest.mark.parametrize(
    "failing", ["x = fail(x, $n);", "y = set(x, 5); y = fail(y, $n); x = y;", "x = outer(x, $n);"]
)
def test_a_variable_keeps_its_value_if_the_function_fails(failing, writes):
    it = dp.Interpreter()
    it.run(f"""{SET} {START} x = set(x, 1);
        def outer(x, n) {{ x[[7, 1, 7], ] = 9; x[0:4, 0] = 8; return fail(x + 1, n); }}""")
    with pytest.raises(dp.DaphneError):
        it.run(failing, {"n": writes})
    assert it.eval("sum(x)") == 2
    assert np.flatnonzero(it["x"]).tolist() == [1]


class Interrupting(io.StringIO):
    def write(self, text):
        raise KeyboardInterrupt


@pytest.mark.parametrize("read", ["__getitem__", "take", "eval"])
def test_variables_keep_their_values_after_ctrl_c(read):
    it = dp.Interpreter(stdout=Interrupting())
    it.run(f'{SET} {START} s = "a"; def loud(x) {{ x = set(x, 3); print(1); return x; }}')
    with pytest.raises(KeyboardInterrupt):
        it.run("x = set(x, 0); x = loud(x);")
    assert np.flatnonzero(getattr(it, read)("x")).tolist() == [0]
    with pytest.raises(KeyboardInterrupt):
        it.run('s = s + "b"; s = s + "c" + sum(loud(seq(1, 4)));')
    assert it["s"] == "ab"


def test_python_sees_in_mid_run_what_was_last_assigned():
    it, seen = dp.Interpreter(), []
    it.register("look", lambda: seen.append((it["x"].sum(), it.eval("sum(x)"), it["local"].sum())))
    it.run(f"""{START} def f(x, i) {{ x[i, 0] = 1.0; look(); x[i, 0] = 2.0; return x; }}
        for (i in 0:1) {{ local = [5, 6]; print(sum(local)); x = f(x, i); }}""")
    assert seen == [(0, 0, 11), (2, 2, 11)]
    assert it["x"].sum() == 4


def test_a_borrowed_input_is_copied_once_and_never_written(copies):
    given = np.zeros((CELLS, 1))
    assert dp.run(SET + UPDATES["call"], {"x": given})["x"].sum() == 210
    assert not given.any()
    assert copies == [CELLS]


@contextlib.contextmanager
def allocating_less_than(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.gettrace() is not None, reason="a traced CPython copies the string")
def test_a_string_grows_in_place():
    it, step = dp.Interpreter(), 'for (i in 1:50) s = s + "x" + i % 10 + ",";'
    it.run(f's = ""; {step}')
    with allocating_less_than(1.5 * CELLS):
        it["s"] = "a" * CELLS
        it.run(step)
    assert it["s"] == "a" * CELLS + "".join(f"x{i % 10}," for i in range(1, 51))


def test_appending_to_a_string_changes_no_other():
    result = dp.run('s = "a"; t = s; s = s + s + 7; u = s; s = s + 1 + 2; u = u + ["x", "y"];')
    assert (result["s"], result["t"]) == ("aa712", "a")
    assert result["u"].tolist() == [["aa7x"], ["aa7y"]]


def test_a_list_grows_in_place_and_changes_no_other():
    it = dp.Interpreter()
    it.run("one = [1]; L = createList(one); for (i in 1:20000) L = append(L, one);")
    it.run(step := "A = append(L, [2]); n = length(A); last = getElementInList(A, n - 1); L = A;")
    with allocating_less_than(20_000):
        it.run(step)
    it.run("A = append(L, [3]); B = append(L, [4]); C = append(A, [5]);")
    ends = [[each.item() for each in it[name][20_001:]] for name in "LABC"]
    assert ends == [[2, 2], [2, 2, 3], [2, 2, 4], [2, 2, 3, 5]]


@pytest.mark.parametrize(
    ("start", "bind"),
    [
        ("reshape(seq(1, 200000), 50000, 4)", "rbind(X, X[0, ])"),
        ("seq(1, 200000)", "rbind(rbind(X, [1]), [2])"),
        ("t(seq(1, 200000))", "cbind(X, [1])"),
        (
            "cbind(seq(1, 1000), seq(1, 1000)); for (i in 1:160) X = cbind(X, X[, 0])",
            "cbind(X, X[, 0])",
        ),
        ('createFrame(seq(1, 200000), fill("a", 200000, 1), "n", "s")', "rbind(X, X[0, ])"),
    ],
)
def test_binding_in_a_loop_seldom_copies(start, bind):
    it = dp.Interpreter()
    it.run(f"X = {start}; for (i in 1:3) X = {bind};")
    with allocating_less_than(500_000):
        it.run(f"for (i in 1:10) X = {bind};")


@pytest.mark.parametrize("axis", [0, 1])
def test_binds_and_writes_change_no_other_matrix(axis):
    chance, it = random.Random(axis), dp.Interpreter()
    expected = dict.fromkeys("abc", np.arange(4900.0).reshape(70, 70, order="CF"[axis]))
    it.update(expected)
    for step in range(300):
        target, source = chance.choices("abc", k=2)
        if chance.random() < 0.2:
            it.run(f"{target}[-1, -1] = $step;", {"step": step})
            expected[target] = expected[target].copy()
            expected[target][-1, -1] = step
        else:
            it["more"] = more = np.full((70, 1) if axis else (1, 70), -1.0 * step)
            it.run(f"{target} = {'rc'[axis]}bind({source}, more);")
            expected[target] = np.concatenate((expected[source], more), axis)
        assert all(np.array_equal(it[name], cells) for name, cells in expected.items())


def sharing_script(chance):
    """Three matrices that are shared, sliced, passed and written along all kinds of paths."""

    def value(calls):
        a, b = chance.choices("abc", k=2)
        plain = [a, a, f"{a} + 1", f"{a} - {b}", f"t(t({a}))", f"{a}[0:4, ]", f"n % 2 ? {a} : {b}"]
        return chance.choice(plain + [f"{f}({a}, {value([])}, n)" for f in calls] * 3)

    def statement(depth, calls, jumps):
        a, b, c = chance.choices("abc", k=3)
        simple = [
            *[f"{a} = {value(calls)};"] * 3,
            *[f"n = n + 1; {a}[n % 4, 1] = n;"] * 3,
            f"{a}[1:3, ] = {b}[2:4, ];",
            f"{a}, {b} = swap({c}, {value(calls)});",
            f"local = {a}; {b}[0, 0] = n; {c} = local;",
            f"print(sum({a}));",
            'if (n % 23 == 22) stop("here");',
            *(f"if (sum({a}) % 3 == 1) {{ {b} = {c}; {jump}; }}" for jump in jumps),
        ]
        if depth == 0 or chance.random() < 0.6:
            return chance.choice(simple)
        kind, i = chance.randrange(5), f"i{depth}"
        body = block(depth - 1, calls, jumps + ["break", "continue"] * (kind > 1))
        return [
            f"if (n % 2) {{ {body} }}",
            f"if (n % 3) {{ {body} }} else {{ {block(depth - 1, calls, jumps)} }}",
            f"for ({i} in 1:n % 7:1) {{ {body} }}",
            f"{i} = 0; while ({i} < nrow({a}) - 1) {{ {i} = {i} + 1; {body} }}",
            f"{i} = 0; do {{ {i} = {i} + 1; {body} }} while ({i} < ncol({a}));",
        ][kind]

    def block(depth, calls, jumps):
        return "\n".join(statement(depth, calls, jumps) for _ in range(chance.randint(1, 4)))

    return f"""def swap(a, b) {{ return b, a; }}
        def f(a, b, n) {{ c = a; {block(1, [], ["return a"])} return {value([])}; }}
        def g(a, c, n) {{ b = a; {block(1, ["f"], ["return f(b, c, n)"])} return {value(["f"])}; }}
        n = 0; a = reshape(seq(1, 8), 4, 2); b = a * 2; c = b;
        {block(2, ["f", "g"], [])} {block(2, ["f", "g"], [])} print({chance.choice("abc")});"""


def outcome(script, method):
    it = dp.Interpreter(stdout=(output := io.StringIO()))
    try:
        getattr(it, method)(Source(script, "test"))
    except dp.DaphneError as error:
        if not error.at_run_time:
            raise
        output.write(str(error))
    return output.getvalue(), {name: np.asarray(it[name]).tolist() for name in it}


@pytest.mark.parametrize("seed", range(10))
def test_moves_change_no_result_and_no_variable(seed, monkeypatch):
    monkeypatch.setattr(backup, "STEP_CELLS", 0)
    monkeypatch.setattr("daphne_py.builtins.operators.SMALL_CELLS", 0)
    for script in (sharing_script(random.Random(15 * seed + i)) for i in range(15)):
        moved, ended = outcome(script, "run"), outcome(script, "run_last")
        with monkeypatch.context() as patch:
            patch.setattr(
                last_uses._Liveness, "cross", lambda _, __, live, ___: live.update("abcn")
            )
            expected = outcome(script, "run")
        assert moved == expected, script
        assert ended[0] == expected[0], script
