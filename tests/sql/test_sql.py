"""DAPHNE's dialect, the limits on what a query can reach, and how it runs."""

import math
import subprocess
import sys

import duckdb
import numpy as np
import pytest

import daphne_py as dp
from daphne_kernels.errors import KernelError
from daphne_kernels.system import memory, threads
from daphne_py.sql import engine
from daphne_py.sql.query import run_query
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import BY_DTYPE
from script_cases import error_of, output_of


def frame(columns):
    arrays = [np.array(c, object if isinstance(c[0], str) else None) for c in columns.values()]
    return Frame(columns, [Matrix(a.reshape(-1, 1), BY_DTYPE[a.dtype]) for a in arrays])


VIEWS = {
    "f": frame({"a": [3, 1, 2, 1], "b": ["x", "y", "x", "z"], "c": [0.5, np.nan, 2.5, 1.0]}),
    "g": frame({"a": [1, 3, 7], "on": [True, False, True]}),
    "h": frame({"x.a": [2], "A": [5], "q\"'`": [7]}),
    'o"; `dd': frame({"p.n": [1], "q.n": [2]}),
}


def summary(result):
    """`label:type=cells` for each column."""
    return " ".join(
        f"{label}:{column.type}={','.join(map(str, column.flat().tolist()))}"
        for label, column in zip(result.labels, result.columns, strict=True)
    )


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ('SELECT f.a FROM f WHERE f.b <> "x";', "f.a:si64=1,1"),
        (r"""SELECT "\"\t\\n\d\1\a" AS s, 'it\'s' AS t""", "s:str=\"\t\\n\\d\\1\\a t:str=it's"),
        (
            "SELECT -7 / 2, 7.0 / 2, 0.1 + 0.2 = 0.3",
            "-7/2:si64=-3 7.0/2:f64=3.5 0.1+0.2=0.3:f64=0.0",
        ),
        ("SELECT c / 0 AS q, a > 1 AS t FROM f LIMIT 2", "q:f64=inf,nan t:si64=1,0"),
        ("SELECT b + a + c AS s FROM f LIMIT 1", "s:str=x30.500000"),
        ("SELECT a FROM f WHERE a BETWEEN 3 AND 2", "a:si64=3,2"),
        ("SELECT c FROM f WHERE c > 1 OR 2 <= c OR c = c + 1", "c:f64=2.5"),
        ("SELECT MAX( f.c ), avg(a) FROM f", "MAX(f.c):f64=2.5 avg(a):f64=1.75"),
        (
            "SELECT sum(a), count(DISTINCT a) FROM f WHERE 0",
            "sum(a):si64=0 count(DISTINCT a):si64=0",
        ),
        ("SELECT sum(g.on), product(a) FROM g", "sum(g.on):si64=2 product(a):f64=21.0"),
        ("SELECT *, sum(a) FROM f GROUP BY b HAVING sum(a) < 5", "f.b:str=y,z sum(a):si64=1,1"),
        ("SELECT * FROM f, g GROUP BY g.*", "g.a:si64=1,3,7 g.on:bool=True,False,True"),
        (r"""SELECT 'a\"b' AS s, "a\'b" AS t""", "s:str=a\"b t:str=a'b"),
        ('SELECT "a""b" AS s, "a\'\'b" AS t', "s:str=a\"b t:str=a''b"),
        ("SELECT floor(a) / 2 AS p, sign(c) / 2 AS q FROM f LIMIT 1", "p:si64=1 q:f64=0.5"),
        ("SELECT max(DISTINCT c) AS m FROM f", "m:f64=2.5"),
        ("SELECT c FROM f WHERE c IN (SELECT c FROM f)", "c:f64=0.5,2.5,1.0"),
        ("SELECT DISTINCT a FROM f", "a:si64=1,2,3"),
        ("SELECT b FROM f ORDER BY a", "b:str=y,z,x,x"),
        ("SELECT f.a FROM f AS t LIMIT 1 OFFSET 2", "f.a:si64=2"),
        ("SELECT * FROM h", "h.a:si64=2 h.A:si64=5 h.q\"'`:si64=7"),
        ("SELECT `x.a`, h.x.a + `q\"'``` AS s FROM h", "x.a:si64=2 s:si64=9"),
        ('SELECT t.* FROM `o"; ``dd` t', "t.p.n:si64=1 t.q.n:si64=2"),
        ("SELECT * FROM (SELECT a FROM f ORDER BY b DESC) s", "s.a:si64=1,1,3,2"),
        (
            "WITH w(n) AS (SELECT a FROM g) SELECT u.n / 2 AS m FROM w u JOIN w USING (n)",
            "m:si64=0,1,3",
        ),
        ("SELECT a FROM f UNION ALL SELECT a FROM g", "a:si64=3,1,2,1,1,3,7"),
        ("SELECT f.a FROM f UNION SELECT g.a FROM g ORDER BY f.a DESC", "f.a:si64=7,3,2,1"),
        ("SELECT row_number() OVER (ORDER BY b) AS n FROM f", "n:si64=1,3,2,4"),
        ("SELECT sum(a) OVER (PARTITION BY b) AS s FROM f", "s:si64=5,1,5,1"),
        ("SELECT g.a FROM f LEFT JOIN g ON f.a = g.a", "g.a:f64=3.0,1.0,nan,1.0"),
        ("SELECT a FROM g WHERE a IN (SELECT a FROM f LIMIT 1)", "a:si64=3"),
        ("SELECT * FROM (VALUES (2), (1)) v(n)", "v.n:si64=2,1"),
        (
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3) "
            "SELECT i FROM n",
            "i:si64=1,2,3",
        ),
    ],
)
def test_answers(query, expected):
    assert summary(run_query(query, VIEWS)) == expected


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("SELECT * FROM F", "did you mean `f`?"),
        ("SELECT f.bb FROM f", "did you mean `b`?"),
        ("SELECT B FROM f", "no column `B`"),
        ("SELECT ff.a FROM f", "`ff.a` names no view"),
        ("SELECT a FROM f, g", "more than one view has a column `a`"),
        ("SELECT 1 FROM f, f", "used twice"),
        ("SELECT a, b AS a FROM f", "label `a` on more than one column"),
        ("SELECT a, b FROM f GROUP BY a", "`b` must appear in the GROUP BY"),
        ("SELECT a FROM f UNION ALL SELECT * FROM g", "1 and 2 columns"),
        ("SELECT a / 0 FROM f", "divides by zero"),
        ("SELECT a * 9223372036854775807 FROM f", "Overflow"),
        ('SELECT a FROM f WHERE a = "c"', "a name goes in backticks"),
        ('SELECT a FROM f WHERE a IN ("1")', "a string with a number"),
        ('SELECT count(*) FROM f GROUP BY "b"', "a name goes in backticks"),
        ('SELECT sum(a) OVER (PARTITION BY "b") FROM f', "a name goes in backticks"),
        ("SELECT sum(b) FROM f", "needs numbers"),
        ("SELECT a FROM f WHERE", "syntax error"),
        ("SELECT 'a", "unclosed quote"),
        (f"SELECT {'(' * 500}1{')' * 500}", "nests more than"),
        ("", "SELECT query"),
        ("SELECT 1; SELECT 2", "one query"),
        ("DELETE FROM f", "only reads"),
        ("SET threads = 1", "only reads"),
        ("SELECT * INTO t FROM f", "only reads"),
        ("SELECT * FROM read_csv('data.csv')", "registered views only"),
        ("SELECT * FROM 'data.csv'", "no view `data.csv`"),
        ("SELECT * FROM information_schema.tables", "registered views only"),
        ("SELECT * FROM duckdb_tables", "no view"),
        ("SELECT current_setting('threads')", "registered views only"),
    ],
    ids=lambda text: text[:40],
)
def test_errors(query, complaint):
    with pytest.raises(dp.DaphneError) as caught:
        run_query(query, VIEWS)
    assert complaint in caught.value.render()


def test_duckdb_itself_refuses_files_settings_and_python_variables(tmp_path):
    (path := tmp_path / "data.csv").write_text("a\n1\n")
    numbers = np.arange(3)  # noqa: F841
    with engine.connect(1) as connection:
        for statement in (
            f"SELECT * FROM read_csv('{path}')",
            f"COPY (SELECT 1) TO '{tmp_path}/out.csv'",
            "SET enable_external_access = true",
            "SET threads = 3",
            "SELECT * FROM numbers",
        ):
            with pytest.raises(duckdb.Error):
                connection.execute(statement)
    assert list(tmp_path.iterdir()) == [path]


def test_views_belong_to_one_interpreter():
    assert output_of('registerView("v", createFrame([1], "a")); print(sql("SELECT * FROM v"));')
    assert "no view `v`" in error_of('sql("SELECT * FROM v");').message
    with engine.connect(1) as connection:
        assert connection.execute("SHOW ALL TABLES").fetchall() == []


def on_threads(count, query, views):
    token = threads.limit.set(count)
    try:
        return [column.flat().tolist() for column in run_query(query, views).columns]
    finally:
        threads.limit.reset(token)


def test_threads_change_neither_order_nor_bits():
    rng = np.random.default_rng(0)
    keys, values = rng.integers(0, 5, 400_000), rng.normal(size=400_000)
    views = {"t": frame({"k": keys, "v": values}), "d": frame({"k": [4, 0, 2]})}
    for query in (
        "SELECT k, sum(v), avg(v * 3 - k) FROM t GROUP BY k",
        "SELECT k, sum(exp(v * 30)), stddev(v) FROM t GROUP BY k",
        "SELECT t.v FROM d JOIN t ON d.k = t.k ORDER BY t.k LIMIT 1000",
    ):
        assert on_threads(1, query, views) == on_threads(4, query, views)
    assert on_threads(4, "SELECT v FROM t WHERE k > 0", views) == [values[keys > 0].tolist()]
    (sums,) = on_threads(4, "SELECT sum(v) FROM t GROUP BY k", views)
    assert sums == pytest.approx([math.fsum(values[keys == k]) for k in range(5)], rel=1e-15)


@pytest.mark.parametrize("condition", ["", "WHERE x.a <> y.a"])
def test_a_result_beyond_memory_is_refused(condition, monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "available_bytes", lambda: 0)
    monkeypatch.chdir(tmp_path)
    with pytest.raises((dp.DaphneError, KernelError)) as caught:
        run_query(f"SELECT * FROM t x, t y {condition}", {"t": frame({"a": np.arange(50_000)})})
    assert caught.value.code == "too-large"
    assert not list(tmp_path.iterdir())


IN_A_PROCESS = """
import os, signal, sys, threading
import daphne_py as dp

it = dp.Interpreter(threads=2)
it.run('registerView("t", createFrame(seq(1, 300000), fill("x", 300000, 1), "a", "b"));')

def total():
    return it.eval('sum(as.matrix(sql("SELECT count(b) FROM t")))')

print(total(), "pandas" in sys.modules, flush=True)
if not (child := os.fork()):
    signal.alarm(30)
    print(total())
    sys.exit()
print(os.waitpid(child, 0)[1])
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    it.run('sql("SELECT sum(x.a % y.a % z.a) FROM t x, t y, t z");')
except KeyboardInterrupt:
    print("stopped", total())
"""


def test_start_up_fork_and_ctrl_c():
    command = [sys.executable, "-c", IN_A_PROCESS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout.splitlines() == ["300000 False", "300000", "0", "stopped 300000"], (
        done.stderr
    )
