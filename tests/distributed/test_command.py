"""`daphpy run --dask`."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import psutil
import pytest

from command import COMMAND, daphpy
from daphne_kernels.distributed import signals
from daphne_py.cli.main import main

SCRIPT = "X = rand(300, 9, 0.0, 1.0, 1, 1); print(sum(t(X) @ X));"


@pytest.fixture
def environment(tmp_path):
    settings = {"DAPHPY__THRESHOLD": "1kB", "DAPHPY__BLOCK_SIZE": "8kB"}
    settings["TEMPORARY_DIRECTORY"] = str(tmp_path)
    return os.environ | {f"DASK_{name}": value for name, value in settings.items()}


@pytest.fixture
def script(tmp_path):
    (path := tmp_path / "script.daph").write_text(SCRIPT)
    return str(path)


@pytest.mark.parametrize(("number", "status"), [(None, 0), (signal.SIGINT, 130)])
def test_local_workers_listen_on_loopback_and_leave_nothing(environment, tmp_path, number, status):
    ending = "while (true) s = sum(X + 1);" if number else ""
    # More output than a pipe holds keeps the script waiting while we look at its processes.
    script = f"{SCRIPT} print(seq(1, 50000)); {ending}"
    with subprocess.Popen(
        [*COMMAND, "run", "--dask", "local", "--threads", "2", "-"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment | {"PYTHONUNBUFFERED": "1"},
        start_new_session=True,
        # A shell's background job, which this may be, ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            command.stdin.write(script)
            command.stdin.close()
            assert command.stdout.readline() == daphpy("run", "-", stdin=SCRIPT).stdout
            driver = psutil.Process(command.pid)
            children = driver.children(recursive=True)
            sockets = [
                each for process in (driver, *children) for each in process.net_connections()
            ]
            assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
            assert len({each.laddr for each in sockets if each.status == "LISTEN"}) > 2
            assert "50000\n" in command.stdout
            if number:
                os.killpg(command.pid, number)  # as a terminal or a job manager does
            assert (command.wait(60), command.stderr.read()) == (status, "")
        finally:
            command.kill()
    psutil.wait_procs(children, 1)
    assert not [each for each in children if each.is_running() and each.status() != "zombie"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_second_signal_does_not_cut_the_clean_up_short(number):
    done, before = [], signal.signal(number, signal.SIG_DFL)

    def run():
        with signals.orderly_exit() as stack:
            stack.callback(lambda: done.append(signal.raise_signal(number)))
            signal.raise_signal(number)

    try:
        with pytest.raises(SystemExit, match=str(128 + number)):
            run()
        assert (len(done), signal.getsignal(number)) == (1, signal.SIG_DFL)
    finally:
        signal.signal(number, before)


def test_joining_a_cluster_leaves_it_running(cluster, environment):
    workers = set(cluster.scheduler.workers)
    arguments = "run", "--profile", "--dask", cluster.scheduler_address, "-"
    done = daphpy(*arguments, stdin=SCRIPT, env=environment)
    assert (done.returncode, done.stdout) == (0, daphpy("run", "-", stdin=SCRIPT).stdout)
    assert "dask" in done.stderr
    assert workers <= set(cluster.scheduler.workers)


def test_a_scheduler_that_dies_is_one_error(environment, tmp_path):
    described = tmp_path / "scheduler.json"
    start = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--scheduler-file", described]
    start += ["--host=127.0.0.1", "--port=0", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    (script := tmp_path / "script.daph").write_text(f'print("joined", true, true);\n{SCRIPT}')
    with subprocess.Popen(start, stderr=subprocess.DEVNULL) as scheduler:
        try:
            while not (described.exists() and described.read_text().endswith("}")):
                assert scheduler.poll() is None
                time.sleep(0.02)
            run = [*COMMAND, "run", "--dask", json.loads(described.read_text())["address"], script]
            with subprocess.Popen(
                run, stderr=subprocess.PIPE, text=True, env=environment
            ) as command:
                assert command.stderr.readline() == "joined\n"
                scheduler.kill()
                message, place, *excerpt = command.stderr.read().splitlines()
        finally:
            scheduler.kill()
    assert (command.returncode, place, len(excerpt)) == (3, f" --> {script}:2:5", 2)
    assert message.endswith("can no longer be reached")


def test_an_address_where_nothing_listens(script, capsys):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert main(["run", "--dask", address, script]) == 1
    expected = f"error[cluster]: no Dask scheduler answers at {address}: Connection refused\n"
    assert capsys.readouterr() == ("", expected)


def test_an_address_where_something_silent_listens(script, capsys, monkeypatch):
    monkeypatch.setattr("daphne_kernels.distributed.connection._CONNECT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert main(["run", "--dask", f"127.0.0.1:{silent.getsockname()[1]}", script]) == 1
    assert "what listens there is silent" in capsys.readouterr().err


def test_the_address_of_a_worker(cluster, script, capsys):
    assert main(["run", "--dask", next(iter(cluster.scheduler.workers)), script]) == 1
    assert "it is a Worker that listens there" in capsys.readouterr().err


def test_the_address_of_a_server_that_greets_in_another_way(script):
    def greet():
        for _ in range(2):
            with server.accept()[0] as connection, contextlib.suppress(OSError):
                connection.sendall(b"220 ready for your mail\r\n")
                while connection.recv(1024):
                    pass

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=greet, daemon=True).start()
        address = f"127.0.0.1:{server.getsockname()[1]}"
        done = daphpy("run", "--dask", address, script)
    reason = "what listens there is not Dask"
    assert done.stderr == f"error[cluster]: no Dask scheduler answers at {address}: {reason}\n"


@pytest.mark.parametrize("address", ["", "tcp://", "127.0.0.1:99999", "127.0.0.1:x", "ws://"])
def test_what_is_no_address(script, capsys, address):
    assert main(["run", "--dask", address, script]) == 1
    assert "--dask takes `local` or an address" in capsys.readouterr().err


@pytest.mark.parametrize("package", ["distributed", "cryptography"])
def test_without_the_extra(script, capsys, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    assert main(["run", "--dask", "local", script]) == 1
    assert "pip install 'daphpy[dask]'" in capsys.readouterr().err
