"""A .meta file describes the data that it was written with, and no other."""

import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daphne_py.formats import meta
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix

from .support import exact, frame, matrix, read, refusal, write

EXTENSIONS = [".csv", ".tsv", ".csv.gz", ".parquet", ".mtx", ".dbdf", ".npy"]
NARROW, WIDE = matrix([2**24, 1], np.float32), matrix([2.0**24 + 1, 1])


def without_checksum(name, **style):
    fields = json.loads(Path(f"{name}.meta").read_text())
    del fields["checksum"]
    Path(f"{name}.meta").write_text(json.dumps(fields, **style))


@pytest.mark.parametrize("large_bytes", [0, 1 << 24])
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_replaced_and_copied_data(monkeypatch, extension, large_bytes):
    monkeypatch.setattr(meta, "_LARGE_BYTES", large_bytes)
    name, copy, other = (stem + extension for stem in ("x", "copy", "other"))
    write(WIDE, other)
    shutil.copy2(other, name)
    Path(f"{name}.meta").touch()  # a .npy file gets one only where there is one
    write(NARROW, name)
    for suffix in (".meta", ""):
        shutil.copyfile(name + suffix, copy + suffix)
    stderr = io.StringIO()
    assert exact(read(Matrix, copy, stderr)) == exact(read(Matrix, name, stderr)) == exact(NARROW)
    assert not stderr.getvalue()
    meta_time = Path(name).stat().st_mtime
    shutil.copyfile(other, name)
    os.utime(name, (meta_time + 5, meta_time + 5))
    assert exact(read(Matrix, name, stderr)) == exact(WIDE)
    assert "has changed since its .meta file was written" in stderr.getvalue()


def test_replaced_data_keeps_its_own_labels():
    for name in ("x.csv", "x.parquet"):
        write(frame(a=[1], b=[2]), name)
    Path("x.csv").write_text("b,c\n3,4\n")
    pq.write_table(pa.table({"b": [3], "c": [4]}), "x.parquet")
    for name in ("x.csv", "x.parquet"):
        assert exact(read(Frame, name)) == exact(frame(b=[3], c=[4]))


def test_windows_line_ends_are_no_change():
    table = frame(code=["1", "=2"])
    write(table, "x.csv")
    Path("x.csv").write_bytes(Path("x.csv").read_bytes().replace(b"\n", b"\r\n"))
    assert exact(read(Frame, "x.csv")) == exact(table)


@pytest.mark.parametrize("extension", [".csv", ".parquet", ".mtx"])
def test_without_a_checksum_no_whole_number_is_rounded(extension):
    name, large = "x" + extension, matrix([123456792, 3e15, 1e30, 0.1], np.float32)
    write(large, name)
    without_checksum(name)
    assert exact(read(Matrix, name)) == exact(large)
    write(matrix([2.0**24 + 1, 0, 0, 0]), "other" + extension)
    shutil.copyfile("other" + extension, name)
    assert "f32 cannot hold" in refusal(read, Matrix, name)


@pytest.mark.parametrize("style", [{"separators": (",", ":")}, {"indent": 2}])
def test_it_changes_no_label_or_value_that_the_data_has(style):
    write(frame(a=np.ones(1, np.float32)), "x.parquet")
    without_checksum("x.parquet", **style)
    for other, cause in ({"b": [1.0]}, "has `b`"), ({"a": [0.1]}, "f32 cannot hold 0.1"):
        pq.write_table(pa.table(other), "x.parquet")
        assert cause in refusal(read, Frame, "x.parquet")
    pq.write_table(pa.table({"col_0": [3]}), "x.parquet")
    assert exact(read(Frame, "x.parquet")) == exact(frame(a=np.float32([3])))


@pytest.mark.parametrize(
    "columns",
    [
        {"who": ["Ada", "Bob"], "at": ["Rome", "Oslo"]},
        {"code": ["none of these", "12", "13"]},
        {"tag": ["# one", "two"], "n": [1, 2]},
    ],
)
def test_an_edit_by_hand_loses_no_row(columns):
    table, path = frame(**columns), Path("x.csv")
    write(table, path)
    path.write_text(path.read_text()[:-1])
    assert '"checksum"' in refusal(read, Frame, path)
    without_checksum(path)
    assert exact(read(Frame, path)) == exact(table)


def test_a_header_may_be_added_by_hand():
    table, path, stderr = frame(who=["Ada"], at=["Rome"]), Path("x.csv"), io.StringIO()
    write(table, path)
    path.write_text("who,at\n" + path.read_text())
    assert exact(read(Frame, path, stderr)) == exact(table)
    assert "row 1 is taken as a header" in stderr.getvalue()
