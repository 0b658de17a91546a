"""What bounds the driver's memory and the scheduler's graph, and what happens when workers die."""

import gc
import os
import signal
import time
from pathlib import Path

import distributed
import psutil
import pytest

import daphne_py as dp
from daphne_kernels.distributed import checkpoint, engine
from daphne_kernels.distributed.cluster import Cluster
from daphne_kernels.distributed.connection import connected
from daphne_py.cli.repl.echo import echo

SCRIPTS = Path(__file__).parents[2] / "scripts"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def kill_one_of(cluster, addresses):
    """The one that holds most blocks. Its nanny starts another."""
    workers = [cluster.scheduler.workers[each] for each in addresses]
    busiest = max(workers, key=lambda worker: len(worker.has_what))
    os.kill(cluster.workers[busiest.name].pid, signal.SIGKILL)
    addresses.remove(busiest.address)


@pytest.fixture
def short_history(monkeypatch):
    monkeypatch.setattr(engine, "MOST_STEPS", 4)
    monkeypatch.setattr(engine, "MOST_HISTORY", 3)


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        *[("cumSum(X)", "cumSum"), ("print(X)", "print"), ("order(X, 0, true, false)", "order")],
        *[("reshape(X, 1, 1e13)", "reshape"), ("X @ t(X[0:1e6, ])", "@"), ("t(X) @ X", "@")],
        *[("X[seq(9999999, 0, -1), ]", "[seq"), ('write(X, "x.npy")', "write"), ("svd(X)", "svd")],
        *[("as.frame(X)", "`as`"), ("as.str(X)", "`as`"), ("map(X, f)", "`map`")],
    ],
)
def test_gathering_too_much_is_refused_by_name(
    client, make_twins, monkeypatch, tmp_path, statement, name
):
    monkeypatch.chdir(tmp_path)
    interpreter = make_twins(client, threshold="1 GB", **{"block-size": "1 TB"}).spread
    with pytest.raises(dp.DaphneError) as caught:
        interpreter.run(f"def f(x) {{ return x; }} X = fill(1.0, 1e7, 1e6);\n{statement};")
    assert (caught.value.code, caught.value.line) == ("too-large", 2)
    assert name in caught.value.message
    assert "would gather a" in caught.value.message


def test_too_many_blocks_are_refused(twins):
    with pytest.raises(dp.DaphneError, match=r"daphpy\.block-size"):
        twins.spread.run("X = fill(1.0, 1e9, 1e6);")


def test_a_small_part_of_a_huge_matrix_is_all_that_is_made(client):
    interpreter = dp.Interpreter(dask=client)
    interpreter.run("X = fill(1.0, 1e8, 1e3) * 2;")
    for _ in range(2):
        assert interpreter.eval("sum(X[5000:5003, ])") == 6000
    assert set(echo(interpreter.peek("X")).splitlines()[-1].split()) == {"2", "..."}


@pytest.mark.parametrize("shape", ["200, 3", "30, 90", "5, 50"])
def test_the_repl_shows_a_split_matrix_without_gathering_it(twins, shape):
    twins.run(f"X = rand({shape}, 1, 999, 1, 1); T = t(X);")
    for name in "XT":
        assert echo(twins.spread.peek(name), 30) == echo(twins.local.peek(name), 30)
        assert not twins.spread.peek(name).storage.twin


@pytest.mark.usefixtures("short_history")
@pytest.mark.parametrize(
    "step",
    ["X = X * 0.5 + 1;", "X = X - mean(X, 1) / 2;", "X[i, 0] = i;", "v = X @ (t(X) @ v) / 90;"],
)
def test_the_graph_stays_bounded_across_a_loop(cluster, twins, step):
    gc.collect()
    before, counts = set(cluster.scheduler.tasks), []
    twins.spread.register(
        "count", lambda: counts.append(len(set(cluster.scheduler.tasks) - before))
    )
    twins.local.register("count", lambda: None)
    twins.run(f"X = rand(64, 4, 0.0, 1.0, 1, 1); v = X[, 0]; for (i in 0:47) {{ {step} count(); }}")
    # Two blocks a generation, and some that the scheduler is about to forget.
    assert max(counts) <= 24
    twins.require_same("X")
    twins.require_same("v")


@pytest.mark.usefixtures("short_history")
def test_nothing_is_left_on_the_cluster(cluster, client, make_twins):
    gc.collect()
    folders = {
        Path(each).parent
        for each in client.run(lambda dask_worker: dask_worker.local_directory).values()
    }

    def held():
        # Unlike a glob, `walk` bears with a folder that is being deleted.
        listings = (listing for each in folders for listing in os.walk(each))
        files = {Path(folder, name) for folder, _, names in listings for name in names}
        return {*cluster.scheduler.tasks, *(each for each in files if each.suffix == ".npy")}

    before, interpreter = held(), make_twins(client).spread
    interpreter.run("X = rand(64, 4, 0.0, 1.0, 1, 1); for (i in 1:20) X = X + 1;")
    assert any(isinstance(each, Path) for each in held() - before)
    interpreter.run("X = 0;")
    eventually(lambda: held() <= before)


def test_a_frozen_worker_does_not_hold_up_the_end(cluster, monkeypatch):
    monkeypatch.setattr(checkpoint, "_DISCARD_SECONDS", 0.1)
    worker = psutil.Process(next(iter(cluster.workers.values())).pid)
    try:
        with connected(cluster.scheduler_address) as joined:
            worker.suspend()
        assert (joined.status, worker.status()) == ("closed", psutil.STATUS_STOPPED)
    finally:
        worker.resume()


def test_ctrl_c_frees_the_cluster_though_its_traceback_is_kept(cluster, twins, monkeypatch):
    def interrupt(self, futures):
        eventually(lambda: futures[0].key in cluster.scheduler.tasks)
        submitted.extend(each.key for each in futures)
        raise KeyboardInterrupt

    submitted = []
    monkeypatch.setattr(Cluster, "wait", interrupt)
    with pytest.raises(KeyboardInterrupt) as kept:
        twins.spread.run("X = sqrt(fill(1.0, 999, 9));")
    eventually(lambda: not any(key in cluster.scheduler.tasks for key in submitted))
    assert kept.traceback


def test_now_waits_for_the_steps_that_were_put_off(twins):
    twins.spread.run("Y = exp(rand(64, 4, 0.0, 1.0, 1, 1));")
    blocks = twins.spread.peek("Y").storage.array.blocks
    assert not blocks.futures
    twins.spread.run("t0 = now();")
    assert [future.status for future in blocks.futures] == ["finished"] * 2


@pytest.mark.usefixtures("short_history")
def test_a_killed_worker_changes_no_bit(cluster, client, make_twins, tmp_path):
    """Its blocks stem from rand, a checkpoint and files, one of which is no longer the same."""
    script = """
        X = rand(128, 4, 0.0, 1.0, 1, 1); write(X * 3, $file); Y = readMatrix($file); Z = X;
        for (i in 1:12) { Z = Z * 0.5 + X - mean(Y * Z, 1) / 9; if (i == 10) disturb(); }
        result = t(Z) @ Y;
    """
    results, bystander = [], make_twins(client).spread
    bystander.run(
        "write(fill(1, 199, 9), $file); X = readMatrix($file);", {"file": tmp_path / "y.csv"}
    )
    (tmp_path / "y.csv").write_text("1")
    first_workers = set(cluster.scheduler.workers)
    doomed = set(cluster.scheduler.running)
    for disturb in (lambda: None, lambda: kill_one_of(cluster, first_workers)):
        interpreter = make_twins(client).spread
        interpreter.register("disturb", disturb)
        interpreter.run(script, {"file": tmp_path / "x.csv"})
        results.append(interpreter["result"].tolist())
    assert results[0] == results[1]
    kill_one_of(cluster, first_workers)
    assert not first_workers
    with pytest.raises(dp.DaphneError, match=r"cannot use .*y\.csv: it has changed"):
        bystander.eval("sum(X)")
    # Not `wait_for_workers`: it replaces the cluster's list of workers, so that late news of a
    # death becomes a KeyError when the cluster closes.
    eventually(lambda: len(set(cluster.scheduler.running) - doomed) == 2)


def test_data_of_twice_the_memory_limit_and_then_a_cluster_that_goes_away(own_cluster, make_twins):
    limit = 300 * 10**6
    with own_cluster(memory_limit=limit) as cluster:
        with distributed.Client(cluster, set_as_default=False) as client:
            settings = {"threshold": "1 MB", "block-size": "8 MB", "patience": "60 s"}
            interpreter = make_twins(client, **settings).spread
            held = psutil.Process().memory_info().rss
            interpreter.run("X = fill(1.0, 750000, 100) * t(seq(1, 100)); t0 = now();")
            assert interpreter.peek("X").storage.array.nbytes >= 2 * limit
            assert interpreter.eval("sum(X)") == 750000 * 5050
            assert psutil.Process().memory_info().rss - held < limit / 3

            impatient = make_twins(client, patience="1 s").spread
            del interpreter["X"]
            cluster.scale(0)
            eventually(lambda: not cluster.scheduler.workers)
            with pytest.raises(dp.DaphneError, match="no Dask worker could take the work for 1 s"):
                impatient.eval("sum(fill(1, 99, 9))")
        with pytest.raises(dp.DaphneError, match="can no longer be reached"):
            impatient.eval("sum(fill(1, 99, 9))")


@pytest.mark.parametrize(
    ("script", "result"), [("kmeans.daph", "centres"), ("linear-regression.daph", "weights")]
)
def test_an_example_script_prints_the_same(client, make_twins, capsys, script, result):
    twins = make_twins(client, threshold="8 KiB", **{"block-size": "64 KiB"})
    twins.spread.run_file(SCRIPTS / script)
    printed = capsys.readouterr().out
    twins.local.run_file(SCRIPTS / script)
    assert printed == capsys.readouterr().out
    assert twins.is_split("X")
    twins.require_same(result)
