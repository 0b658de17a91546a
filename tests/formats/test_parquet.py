"""Parquet as other programs write it: their types, and their folders."""

import io
import uuid
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix

from .support import exact, frame, matrix, read, refusal

ID = uuid.UUID(int=2**127 + 5)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (
            pa.array([datetime.max, datetime.min, None]),
            ["9999-12-31 23:59:59.999999000", "0001-01-01 00:00:00.000000000", ""],
        ),
        (
            pa.array([1_000_000_007, 86_400 * 10**9 - 1], pa.timestamp("ns")),
            ["1970-01-01 00:00:01.000000007", "1970-01-01 23:59:59.999999999"],
        ),
        (pa.array([[datetime(9999, 1, 2)]]), ['["9999-01-02 00:00:00.000000"]']),
    ],
)
def test_int96_keeps_its_range_and_its_digits(times, expected):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"t": times}), "x.parquet", **options)
    assert exact(read(Frame, "x.parquet")) == exact(frame(t=expected))


@pytest.mark.parametrize(
    ("column", "expected", "warns"),
    [
        (pa.array(["é".encode(), None]), ["é", ""], False),
        (pa.array([b"ab", b"cd"], pa.binary(2)), ["ab", "cd"], False),
        (pa.array([b"a", b"a"]).dictionary_encode(), ["a", "a"], False),
        (pa.array([ID.bytes, None], pa.uuid()), [str(ID), ""], False),
        (pa.array([timedelta(minutes=1, milliseconds=500), None]), [60.5, np.nan], False),
        (pa.array([b"\xff\x00", b"a"]), ["ff00", "61"], True),
        (pa.array([b"caf\xe9", None]).view(pa.string()), ["caf\\xe9", ""], True),
        (pa.array([[1, None], None]), ["[1, null]", ""], True),
        (pa.array([[1.5], [2]], pa.list_(pa.float32(), 1)), ["[1.5]", "[2.0]"], True),
        (pa.array([{"é": b"\x01"}, {}]), ['{"é": "01"}', '{"é": null}'], True),
        (pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())), ['[["k", 1]]', "[]"], True),
        (pa.array([2**53 + 1, None]), ["9007199254740993", ""], True),
        (pa.array([Decimal(10**30), Decimal(1)]), [str(10**30), "1"], True),
        (
            pa.array([0, None], pa.timestamp("ms", "No/Where")),
            ["1970-01-01 00:00:00.000", ""],
            True,
        ),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_no_column_blocks_a_file(column, expected, warns):
    pq.write_table(pa.table({"odd": column, "n": [1, 2]}), "x.parquet")
    found = read(Frame, "x.parquet", stderr := io.StringIO())
    assert exact(found) == exact(frame(odd=expected, n=[1, 2]))
    assert ("`odd`" in stderr.getvalue()) == warns


def put(name, **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), name)


def test_a_folder_as_spark_writes_it():
    put("t/day=10/city=a%2Fb/part-0.snappy.parquet", x=[2.5], y=[4])
    put("t/day=9/city=__HIVE_DEFAULT_PARTITION__/000000_0", y=[3], x=[1])
    for name in ("_SUCCESS", "._SUCCESS.crc", "day=9/_committed_1"):
        Path("t", name).touch()
    expected = frame(y=[3, 4], x=[1, 2.5], day=[9, 10], city=["", "a/b"])
    assert exact(read(Frame, "t")) == exact(read(Frame, "t/")) == exact(expected)


def test_a_folder_as_dask_writes_it():
    parts = dd.from_pandas(pd.DataFrame({"a": range(24)}), npartitions=12)
    parts[parts.a > 3].to_parquet(
        "t.parquet", write_metadata_file=True, compute_kwargs={"scheduler": "sync"}
    )
    assert exact(read(Matrix, "t.parquet")) == exact(matrix(range(4, 24)))


@pytest.mark.parametrize(
    "keys", [[-1, 2], [0.5, 2.0], [False, True], ["007", "8"], ["1.10", "1.2"], ["a b", "é=%"]]
)
def test_partitions_as_pandas_writes_them(keys):
    pd.DataFrame({"v": pd.Categorical(["p", "q"]), "k": keys}).to_parquet("t", partition_cols=["k"])
    found = read(Frame, "t")
    assert found.labels == ("v", "k")
    rows = sorted(zip(*(column.flat().tolist() for column in found.columns), strict=True))
    assert repr(rows) == repr([*zip("pq", keys, strict=True)])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: put("t/b", y=[1]), "only one of a and b has a column `x`"),
        (lambda: put("t/k=1/b", x=[1]), "has a column `k`"),
        (lambda: put("t/b", x=["one"]), "b does not fit"),
        (lambda: put("t/b", x=[0.5]), "a does not fit"),
        (lambda: Path("t/notes.txt").write_text("hello"), "notes.txt is damaged, or not a Parquet"),
        (lambda: Path("t/_delta_log").mkdir(), "Delta Lake"),
        (lambda: Path("t/_temporary").mkdir(), "has not finished"),
        (lambda: Path("t/a").unlink(), "without Parquet files"),
        (lambda: Path("t/loop").symlink_to("loop"), "not a regular file"),
    ],
)
def test_a_folder_that_is_no_table(spoil, cause):
    put("t/a", x=[2**53 + 1])
    spoil()
    assert cause in refusal(read, Frame, "t")


def test_repeated_labels_are_numbered():
    days = [pa.array([datetime(year, 1, 1)]) for year in (9999, 2000)]
    table = pa.table([[1], *days, [2.5]], ["a", "t", "t", "a"])
    pq.write_table(table, "x.parquet", use_deprecated_int96_timestamps=True)
    late, early = ([f"{year}-01-01 00:00:00.000000000"] for year in (9999, 2000))
    assert exact(read(Frame, "x.parquet")) == exact(frame(a=[1], t=late, t_2=early, a_2=[2.5]))
    pq.write_table(table.select([0, 3]), "x.parquet")
    assert exact(read(Matrix, "x.parquet")) == exact(matrix([[1, 2.5]]))
