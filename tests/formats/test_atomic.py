"""However a write ends, the file reads as the old value or the new one."""

import errno
import itertools
import os
import shutil
import stat
import threading
from pathlib import Path

import pytest

from daphne_py.diagnostics import DaphneError
from daphne_py.formats import atomic, meta
from daphne_py.formats.csv import reader as csv_reader
from daphne_py.formats.options import Style
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix

from .support import exact, frame, matrix, read, refusal, write

# Of one shape, so that the wrong .meta file, or none, would pass unnoticed.
OLD, NEW = frame(code=["1", "2"]), frame(size=[3.0, 4.0])


def before_each_step(patch, action):
    for name in ("open", "fsync", "replace", "unlink"):
        real = getattr(os, name)
        patch.setattr(os, name, lambda *a, real=real, **k: (action(), real(*a, **k))[1])


def test_a_kill_at_any_step(monkeypatch):
    """A kill leaves the folder as it is at that moment, so each moment is kept by hard links."""
    Path("live").mkdir()
    write(OLD, "live/x.csv")
    moments = []

    def keep():
        moments.append(Path(f"moment{len(moments)}"))
        shutil.copytree("live", moments[-1], copy_function=os.link)

    with monkeypatch.context() as patch:
        before_each_step(patch, keep)
        write(NEW, "live/x.csv")
    states = []
    for moment in moments:
        table = NEW if (moment / "x.csv").read_text().startswith("3") else OLD
        assert exact(read(Frame, moment / "x.csv")) == exact(table)
        visible = moment / "x.csv.meta"
        described = meta.encode(table, moment / "x.csv", style=Style(), usual=",")
        assert not visible.exists() or visible.read_bytes() == described
        states.append((table is NEW, visible.exists()))
        write(frame(other=[5]), moment / "x.csv")
        assert read(Frame, moment / "x.csv").labels == ("other",)
    assert len(set(states)) == 4


@pytest.mark.parametrize("new", [NEW, frame(other=[5])])
def test_a_write_during_a_read(monkeypatch, new):
    write(OLD, "x.csv")
    real, pending = csv_reader.read, [new]

    def read_after_a_write(*arguments):
        while pending:
            write(pending.pop(), "x.csv")
        return real(*arguments)

    monkeypatch.setattr(csv_reader, "read", read_after_a_write)
    assert exact(read(Frame, "x.csv")) == exact(new)


def test_a_read_at_any_step_of_a_write(monkeypatch):
    write(OLD, "x.csv")
    writer, readers, found = threading.current_thread(), [], []

    def start_a_read():
        if threading.current_thread() is writer:
            readers.append(threading.Thread(target=lambda: found.append(read(Frame, "x.csv"))))
            readers[-1].start()

    with monkeypatch.context() as patch:
        before_each_step(patch, start_a_read)
        write(NEW, "x.csv")
    for reader in readers:
        reader.join()
    assert len(found) == len(readers) > 6
    assert all(exact(table) in (exact(OLD), exact(NEW)) for table in found)


def test_a_full_disk_at_any_step(monkeypatch):
    failures = 0
    for failing in range(16):
        write(OLD, "x.csv")
        steps = itertools.count()

        def fail(steps=steps, failing=failing):
            if next(steps) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            before_each_step(patch, fail)
            try:
                write(NEW, "x.csv")
                expected, message = NEW, None
            except DaphneError as error:
                expected, message = OLD, error.message
        assert message in (None, "cannot write x.csv: No space left on device")
        assert exact(read(Frame, "x.csv")) == exact(expected)
        failures += expected is OLD
    assert failures >= 6


@pytest.mark.parametrize("extension", [".csv", ".csv.gz", ".parquet", ".mtx", ".npy", ".dbdf"])
def test_running_out_of_room_in_the_data(extension):
    resource = pytest.importorskip("resource")
    name, large = "x" + extension, matrix([1 / n for n in range(1, 9999)])
    write(matrix([1]), name)
    files, limits = set(Path().iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        message = refusal(write, large, name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"cannot write {name}" in message
    assert exact(read(Matrix, name)) == exact(matrix([1]))
    assert set(Path().iterdir()) == files


def test_links_and_permissions_stay():
    write(OLD, "real.csv")
    Path("real.csv").chmod(0o640)
    Path("link.csv").symlink_to("real.csv")
    write(NEW, "link.csv")
    assert Path("link.csv").is_symlink()
    assert stat.S_IMODE(Path("real.csv").stat().st_mode) == 0o640
    assert exact(read(Frame, "real.csv")) == exact(NEW)
    write(OLD, "real.csv")
    assert exact(read(Frame, "link.csv")) == exact(OLD)


def test_only_regular_files():
    os.mkfifo("pipe.csv")
    Path("folder.csv").mkdir()
    for name in ("pipe.csv", "folder.csv"):
        assert "not a regular file" in refusal(write, OLD, name)
        assert "not a regular file" in refusal(read, Frame, name)
    assert "cannot read absent.csv: No such file" in refusal(read, Frame, "absent.csv")


def test_without_a_sidecar():
    path = Path("state")
    path.write_bytes(b"old")
    with atomic.replacing(path) as file:
        file.write(b"new")
        assert path.read_bytes() == b"old"
    assert [each.read_bytes() for each in Path().iterdir()] == [b"new"]
