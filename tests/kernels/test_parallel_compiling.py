"""Worker processes give the very bytes that this one does, and none is left behind."""

import subprocess
import sys
import threading

import pytest

from daphne_kernels.simd import units
from daphne_kernels.system import threads

pytestmark = pytest.mark.skipif(units.host() is None, reason="no code is generated here")
parallel = pytest.importorskip("daphne_kernels.simd.runtime.parallel", exc_type=ImportError)
compiler = parallel.compiler


def sources(count):
    text = "define i64 @f(i64 %x) {{\n%y = mul i64 %x, {}\nret i64 %y\n}}\n"
    return [(text.format(1001 + at), units.host()) for at in range(count)]


@pytest.fixture
def started(monkeypatch):
    """The processes, of which one starts for the least work. None may outlive the test."""
    processes, start = [], subprocess.Popen

    def noted(*arguments, **options):
        processes.append(start(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", noted)
    monkeypatch.setattr(threads, "count", lambda: 2)
    monkeypatch.setattr(parallel, "LINES_PER_WORKER", 1)
    yield processes
    assert all(each.returncode is not None for each in processes)


@pytest.fixture
def taken(monkeypatch):
    """Set once a worker has a job."""
    event, target_of = threading.Event(), compiler.target_of

    def noted(unit):
        if threading.current_thread() is not caller:
            event.set()
        return target_of(unit)

    caller = threading.current_thread()
    monkeypatch.setattr(compiler, "target_of", noted)
    return event


def test_a_worker_gives_the_same_code(started, taken, monkeypatch, tmp_path):
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    jobs, here, object_code = sources(3), [], compiler.object_code
    monkeypatch.setattr(compiler, "object_code", lambda *job: here.append(job) or object_code(*job))

    def slowly():
        yield from jobs
        assert taken.wait(60)

    assert parallel.object_codes(slowly()) == [object_code(*job) for job in jobs]
    assert (len(started), jobs[0] in here) == (1, False)


def test_what_a_dead_worker_had_is_compiled_here(started, taken):
    jobs = sources(3)

    def with_a_death():
        yield jobs[0]
        assert taken.wait(60)
        started[0].kill()
        yield from jobs[1:]

    assert parallel.object_codes(with_a_death()) == [compiler.object_code(*job) for job in jobs]


def test_ctrl_c_ends_the_workers(started):
    def interrupted():
        yield from sources(2)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        parallel.object_codes(interrupted())
    assert len(started) == 1


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (threads, "count", lambda: 1),
        (parallel, "LINES_PER_WORKER", 100),
        (sys, "executable", "/missing/python"),
        (sys, "executable", None),
    ],
)
def test_without_a_core_enough_work_or_a_python_none_starts(
    started, monkeypatch, owner, name, value
):
    monkeypatch.setattr(owner, name, value)
    jobs = sources(2)
    assert parallel.object_codes(jobs) == [compiler.object_code(*job) for job in jobs]
    assert not started
