"""A `parfor` on real worker processes does what `for` does."""

import io
import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

import daphne_py as dp
from daphne_py.runtime.parfor import processes
from parfor_cases import Both, share_at_once

SHARED = ["parfor on 2 processes"]


@pytest.fixture(scope="module")
def kept():
    return Both()


@pytest.fixture
def both(kept, monkeypatch):
    share_at_once(monkeypatch)
    return kept


@pytest.mark.parametrize(
    "script",
    [
        "R = fill(7.0, 30, 3); parfor (i in 29:0:-2) R[i, ] = rand(1, 3, 0.0, 1.0, 1.0, i);",
        "R = t(rand(30, 3, 0.0, 1.0, 1.0, 1)); parfor (i in 0:29) R[, i] = R[, i] / nrow(R);",
        # Later passes overwrite earlier ones, also with the value that was there at first.
        "R = fill(0, 3, 1); parfor (i in 0:29) R[i % 3, 0] = i < 27 ? i : 0;",
        "R = fill(0, 60, 1); parfor (i in 0:29) for (j in 0:1) if (i % 4) R[i * 2 + j, 0] = j + i;",
        "R = seq(1, 29, 1); b = 3; parfor (i in 0:9) { lo = i * b; hi = min(lo + b, nrow(R));"
        " R[lo:hi, ] = cumSum(R[lo:hi, ]); }",
        'R = fill("", 9, 1); parfor (i in 0:8) R[[seq(0, 8, 1) == i, ]] = "row " + i;',
        "R = fill(0.0, 4, 2, 3); parfor (i in 0:3) R[i, ] = fill(1.5 * i, 1, 6);",
        "R = fill(1, 1, 1); parfor (i in 0:8) R[0, 0] = i;",
        "L = createList(0, 0, 0, 0, 0); D = dict(); parfor (i in 0:4) {"
        ' D["k" + (4 - i) % 3] = i;'
        " L[i] = createList(i, fill(as.f32(i), 2, 2, 2)); }",
        "L = createList([1], [2], [3], [4]); parfor (i in 0:3) L[i][0, 0] = 10 * L[i][0, 0];",
        "i = 0; j = 0; last = 0; odd = [0]; parfor (i in 1:20) { last = i;"
        " if (i % 7 == 0) continue; if (i % 2 && i < 12) odd = [i, i]; for (j in 0:i) { } }",
        'parfor (i in 1:20) { print(i); print("aside " + i, err=true); print(2 ^ (9 - i)); }',
        "def f(n) { if (n < 2) return 1; return n * f(n - 1); }"
        " def f(a, b = 2, c = 3) { return c; }"
        " def loss(w) { return sum(w * w); } g = createList(f, sqrt); R = fill(0.0, 9, 3);"
        " parfor (i in 0:8) { R[i, 0] = g[i % 2](i); R[i, 1] = f(1, 2);"
        " R[i, 2] = grad(loss, [0.5 * i]); }",
        'F = {"a": [1, 2, 3, 4], "b": ["w", "x", "y", "z"]}; parfor (i in 0:3) print(F[i, ]);',
        "R = fill(0, 4, 4); parfor (i in 0:3) parfor (j in 0:3) R[i, j] = i * j;",
        "R = fill(0.0, 2100, 2100); S = R; S[3, 4] = 2; parfor (i in 0:5) R[i, i] = sum(S[i, ]);",
    ],
)
def test_same_as_for(both, script):
    assert SHARED[0] in both.run(script)
    assert not both.error


def test_compiled_passes(both):
    script = "R = fill(0, 300000, 1); parfor (i in 0:299999) if (i % 5) R[299999 - i, 0] = i * i;"
    assert both.run(script) == SHARED


def test_bits_of_sums_and_threaded_products(both):
    cells = np.random.default_rng(1).normal(size=(20_000, 40))
    script = """R = fill(0.0, 4, 4); parfor (i in 0:3) { R[i, 0] = sum(t(X) @ X); R[i, 1] = sum(F);
        R[i, 2] = sum(V); R[i, 3] = sum(solve(S, S[, i] + 1)); }"""
    square = cells.reshape(-1)[:40_000].reshape(200, 200)
    assert both.run(script, X=cells, F=cells.T, V=cells.T[::-3, 5::2], S=square) == SHARED


def test_unseeded_values_differ(both):
    both.it.run("R = fill(0.0, 12, 4); parfor (i in 0:11) R[i, ] = rand(1, 4, 0.0, 1.0, 1.0, -1);")
    assert len(np.unique(both.it["R"], axis=0)) == 12


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("R = seq(1, 9, 1); b = 0; parfor (i in 0:8) R[i * b, 0] = R[i * b, 0] + 1;", "`R`"),
        ("R = seq(1, 4, 1); parfor (i in -4:3) R[i, 0] = R[i, 0] * 2;", "`R`"),
        ('D = dict(); parfor (i in 0:5) D["k" + i] = length(D);', "`D`"),
        ("g = createList(now); parfor (i in 0:5) x = g[0]();", "`now`"),
        ("L = createList(0, 0, 0, 0); parfor (i in 0:3) L[i] = sqrt;", "a function cannot leave"),
        ("parfor (x in createList(1, 2)) print(x);", "members"),
        (
            "def f(w) { R = fill(0.0, 3, 1); parfor (i in 0:2) R[i, 0] = w * i; return sum(R); }"
            " print(grad(f, [2.0]));",
            "recorded",
        ),
        ('F = {"a": [1, 2, 3, 4]}; parfor (i in 0:3) F[i, "a"] = i; print(F);', "the frame `F`"),
    ],
)
def test_ties_that_only_a_run_shows(both, script, reason):
    assert reason in both.run(script)[-1]
    assert not both.error


def test_python_functions_run_here(both):
    seen = []
    assert "Python function" in both.run("parfor (i in 1:4) f(i);", f=seen.append)[0]
    assert seen == [1, 2, 3, 4] * 2


def test_a_worker_that_dies_costs_only_time(both, monkeypatch):
    submit = processes.LocalWorkers.submit

    def killing(workers, chunk):
        if chunk.start > 3:
            workers._idle[-1]._child.kill()
            workers._idle[-1]._child.wait()
        submit(workers, chunk)

    monkeypatch.setattr(processes.LocalWorkers, "submit", killing)
    notes = both.run("R = seq(1, 20, 1); parfor (i in 0:19) { print(i); R[i, 0] = R[i, 0] * 2; }")
    assert "a worker failed" in notes[-1]


def test_the_first_error_stops_all_and_changes_nothing(both):
    script = """
    def f(i) { if (i == 3) stop("three"); while (i > 3) { } return i; }
    R = fill(1.0, 9000, 1); L = createList(0); last = -1;
    parfor (i in 0:19) { R[i, 0] = 2; L[0] = 1; last = i; print(i); x = f(i); }"""
    assert both.run(script) == SHARED
    assert "three" in both.error
    assert (both.it["R"].sum(), both.it["L"], both.it["last"]) == (9000, [0], -1)
    assert not both.it._session.machine.workers._busy


@pytest.mark.parametrize("around", ["", "for (k in 0:9)"])
def test_a_loop_that_stays_here_changes_nothing_either(forced, around):
    it = dp.Interpreter()
    with pytest.raises(dp.DaphneError, match="out of range"):
        it.run(
            f"s = 0; R = fill(1, 3, 1); {around} parfor (i in 0:3) {{ s = s + 1; R[i, 0] = 5; }}"
        )
    assert (it["s"], it["R"].sum()) == (0, 3)


def test_one_thread_starts_no_process(monkeypatch):
    share_at_once(monkeypatch)
    assert Both(threads=1).run("parfor (i in 1:9) print(i);") == [
        "parfor as for: there is one thread"
    ]


def test_ctrl_c_and_the_end_of_the_workers(monkeypatch):
    share_at_once(monkeypatch)
    it, children = dp.Interpreter(threads=2, stdout=io.StringIO()), []

    def interrupted(workers):
        children.extend(psutil.Process(each._child.pid) for each in workers._processes)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(processes.LocalWorkers, "next_done", interrupted)
    with pytest.raises(KeyboardInterrupt):
        it.run("R = fill(1, 9, 1); parfor (i in 0:8) { R[i, 0] = 2; while (i > 0) { } }")
    assert it["R"].sum() == 9
    assert [each.is_running() for each in children] == [False, False]
    it._session.machine.workers.start(1)
    idle = psutil.Process(it._session.machine.workers._processes[0]._child.pid)
    monkeypatch.undo()
    del it
    assert not idle.is_running()


def test_a_busy_worker_ends_with_its_killed_parent():
    """The worker inherits the pipe, which closes only once it has gone."""
    reading, writing = os.pipe()
    program = f"""
import os, signal, subprocess, pytest, daphne_py as dp
from daphne_py.runtime.parfor import processes
from parfor_cases import share_at_once
share_at_once(pytest.MonkeyPatch())
start = subprocess.Popen
subprocess.Popen = lambda *a, pass_fds, **k: start(*a, pass_fds=[*pass_fds, {writing}], **k)
processes.LocalWorkers.next_done = lambda _: os.kill(os.getpid(), signal.SIGKILL)
dp.run("parfor (i in 0:2) while (i > 0) {{ }}", threads=2)
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run(
        [sys.executable, "-c", program], pass_fds=[writing], env=environment, check=False
    )
    os.close(writing)
    with os.fdopen(reading) as pipe:
        assert (ended.returncode, pipe.read()) == (-signal.SIGKILL, "")
