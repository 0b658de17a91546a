"""The profile's tables, on a clock that only the script's own `work` and `build` advance."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import daphne_py as dp
from daphne_kernels import compile_time
from daphne_kernels.simd import units
from daphne_py.cli.main import main
from daphne_py.runtime import profiler

LAYERS = """def layer(X, W) {
    return relu(linear(X, W));
}
def network(P, X) {
    X = layer(X, P["a"]);
    X = layer(X, P["b"]);
    return layer(X, P["b"]);
}
def loss(P, X) { return sum(network(P, X)); }
P = dict("a", rand(96, 64, -1.0, 1.0, 1, 1), "b", rand(96, 96, -1.0, 1.0, 1, 2));
X = rand(80, 64, -1.0, 1.0, 1, 3);
"""


def tables(report):
    """Each row as the cells that are not empty."""
    return [
        [re.split(" {2,}", row) for row in table.splitlines()[1:]] for table in report.split("\n\n")
    ]


def lines_in(chain):
    return [int(number) for number in re.findall(r":(\d+)", chain)]


@pytest.fixture
def clocked(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)

    def work(milliseconds):
        clock.seconds += milliseconds / 1e3
        return 0

    for module in (profiler, compile_time):
        monkeypatch.setattr(module, "perf_counter", lambda: clock.seconds)
    it = dp.Interpreter(profile=True)
    it.register("work", work)
    it.register("build", compile_time.counted()(compile_time.counted()(work)))
    it.run("""def f() { return work(30) + build(500); }
        x = work(4);
        x = work(60) + f();
        for (i in 1:2) x = work(3);""")
    return it


def test_lines_are_ranked_and_compiling_is_apart(clocked):
    (rows,) = tables(clocked.profile_report())
    assert [lines_in(row[0]) for row in rows[:4]] == [[3], [1], [4], [2]]
    assert [row[1:4] for row in rows[:2]] == [
        ["60.000", "60.0%", "1"],
        ["30.000", "30.0%", "500.0"],
    ]
    assert rows[-1] == ["total", "100.000", "100.0%", "500.0"]


def test_the_rest_is_summed_up(clocked):
    (rows,) = tables(clocked.profile_report(2))
    assert (len(rows), rows[2]) == (4, ["2 more", "10.000", "10.0%"])
    with pytest.raises(dp.DaphneError, match="1 or more, not 0"):
        clocked.profile_report(0)


@pytest.mark.parametrize("jit", [False, True])
def test_the_layers_of_one_line_are_told_apart(jit):
    it = dp.Interpreter(profile=True, jit=jit)
    it.run(LAYERS + "Y = network(P, X);")
    _, steps = tables(report := it.profile_report())
    found = {(*lines_in(row[5]), row[4]) for row in steps if "linear" in row[0]}
    assert found == {
        (2, 5, 12, "80x64, 96x64, 80x96"),
        (2, 6, 12, "80x96, 96x96, 80x96"),
        (2, 7, 12, "80x96, 96x96, 80x96"),
    }
    assert ("replayed" in report) == (jit and units.host() is not None)


def test_the_pass_backward_is_on_the_forward_line():
    it, script = dp.Interpreter(profile=True, jit=False), LAYERS + "G = grad(loss, P, X);"
    it.run(script)
    lines, steps = tables(it.profile_report())
    assert sorted(lines_in(row[0]) for row in lines if "backward" in row[0]) == [[2], [9]]
    chains = {tuple(lines_in(row[5])) for row in steps if ":2 backward" in row[5]}
    assert chains == {(2, caller, 9, 12) for caller in (5, 6, 7)}
    np.testing.assert_array_equal(it["G"]["a"], dp.run(script, jit=False)["G"]["a"])


def test_the_command_shows_twenty_rows_unless_told(tmp_path, capsys):
    (script := tmp_path / "s.daph").write_text("x = 1;\n" * 30)
    for option, rest in (("--profile", "10 more"), ("--profile-rows=3", "27 more")):
        assert main(["run", option, str(script)]) == 0
        assert tables(capsys.readouterr().err)[0][-2][0] == rest
    assert main(["run", "--profile-rows=0", str(script)]) == 1
    assert "1 or more" in capsys.readouterr().err
