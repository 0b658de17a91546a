"""What is written reads back exactly, or is refused; and other programs agree on the bytes."""

import csv
import gzip
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from daphne_kernels.system import memory
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix

from .support import exact, frame, matrix, read, refusal, write

TEXT_FORMATS = [".csv", ".tsv", ".csv.gz", ".parquet"]
FORMATS = [*TEXT_FORMATS, ".npy", ".mtx", ".dbdf"]
DTYPES = ["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64", "float32", "float64"]
STRINGS = ["\ufeffa", "", " ", 'say "hi"', "a,b", "x\ny", "\r\n", "1", "007", "NA", "é;\t", "\\"]


def extremes(dtype):
    if dtype == "bool":
        return np.array([1, 0, 0, 1, 1, 1, 0, 1], bool)
    if "int" in dtype:
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.max, 0, 1, limits.max - 1, 7, 8, 9], dtype)
    limits = np.finfo(dtype)
    odd = [np.nan, -0.0, np.inf, -np.inf, limits.max, limits.smallest_subnormal, 1 / 3, 2]
    return np.array(odd, dtype)


def assert_survives(table, extension):
    write(table, "data" + extension)
    assert exact(read(type(table), "data" + extension)) == exact(table)


@pytest.mark.parametrize("extension", FORMATS)
def test_numbers(extension):
    for dtype in DTYPES:
        for shape in [(2, 4), (8, 1), (1, 8)]:
            assert_survives(matrix(extremes(dtype).reshape(shape)), extension)
        assert_survives(matrix(np.eye(3), dtype), extension)
    assert_survives(matrix(np.full((3, 2), np.nan)), extension)
    assert_survives(matrix(np.arange(12).reshape(3, 4).T), extension)


@pytest.mark.parametrize("extension", FORMATS)
def test_random_bits(extension):
    rng = np.random.default_rng(1)
    for dtype in (np.float32, np.float64):
        cells = np.frombuffer(rng.bytes(24_000), dtype).reshape(-1, 3)
        assert_survives(matrix(cells[~np.isnan(cells).any(axis=1)]), extension)


@pytest.mark.parametrize("extension", FORMATS)
@pytest.mark.parametrize("shape", [(0, 0), (0, 1), (0, 3), (3, 0)])
def test_empty_shapes(extension, shape):
    empty = matrix(np.zeros(shape, np.int32))
    if (extension, shape) == (".parquet", (3, 0)):
        assert "rows without columns" in refusal(write, empty, "data.parquet")
    else:
        assert_survives(empty, extension)


@pytest.mark.parametrize("extension", [*TEXT_FORMATS, ".npy"])
def test_strings(extension):
    for cols in (1, 3, 12):
        assert_survives(matrix(np.array(STRINGS, object).reshape(-1, cols)), extension)
    assert_survives(matrix([["", ""], ["", ""]]), extension)
    assert_survives(matrix([["a\r\n" * 999, "b"], ["c", "d"]], object), extension)
    assert_survives(matrix([["sep=", ""], ["a", "b"]]), extension)


@given(st.data(), st.integers(1, 3), st.integers(1, 4))
def test_any_strings_in_csv(data, cols, rows):
    cell = st.text("a1=-' \\,;\"\n\r\t#.\0\x0c\ufeff", max_size=3)
    cells = data.draw(st.lists(cell, min_size=rows * cols, max_size=rows * cols))
    strings = np.array(cells, object).reshape(rows, cols)
    assert_survives(matrix(strings), ".csv")
    numbered = [*(matrix(column) for column in strings.T), matrix(np.arange(rows))]
    assert_survives(Frame("abcd"[: cols + 1], numbered), ".csv")


@pytest.mark.parametrize("extension", [*TEXT_FORMATS, ".dbdf"])
def test_frames(extension):
    columns = {dtype: extremes(dtype) for dtype in DTYPES} | {'a "b",\n é': np.arange(8)}
    columns |= {"": np.arange(8)} | ({} if extension == ".dbdf" else {"text": STRINGS[:8]})
    assert_survives(frame(**columns), extension)
    assert_survives(frame(**{k: np.array(v)[:0] for k, v in columns.items()}), extension)
    assert_survives(frame(), extension)


@pytest.mark.parametrize(
    ("table", "name"),
    [
        *((matrix(["a"]), name) for name in ("x.mtx", "x.dbdf")),
        *((frame(a=[1]), name) for name in ("x.mtx", "x.npy", "x.txt", "x", "no/x.csv", "\0.csv")),
        (matrix(["a\0"], object), "x.npy"),
        (matrix(["\ud800"]), "x.csv"),
    ],
)
def test_what_cannot_be_kept_is_refused(table, name):
    assert f"cannot write {name}" in refusal(write, table, name)
    assert not list(Path().iterdir())


def test_csv_and_meta_bytes_are_daphnes():
    write(frame(n=[1, -2], x=[2.0, 0.1], s=["a b", 'c,"d"']), "f.csv")
    assert Path("f.csv").read_bytes() == b'1,2.0,a b\n-2,0.1,"c,""d"""\n'
    write(matrix([[1, 2]]), "m.csv.gz")
    assert gzip.decompress(Path("m.csv.gz").read_bytes()) == b"1,2\n"
    described = json.loads(Path("m.csv.gz.meta").read_text())
    assert described.pop("checksum")
    assert described == {"numCols": 2, "numRows": 1, "valueType": "si64"}


def test_text_that_a_spreadsheet_would_run():
    risky = ["=1+1", "@SUM(A1)", "+a", "-", "\tx", "\rx", "'=1", "''-5", "=a,b"]
    harmless = ["-5", "+1.5e3", "'quoted'", "a=b", "a\n=b"]
    table = frame(text=risky + harmless, n=np.full(14, -np.inf))
    assert_survives(table, ".csv")
    with Path("data.csv").open(newline="") as file:
        expected = [f"'{text}" for text in risky] + harmless
        assert list(csv.reader(file)) == [[text, "-inf"] for text in expected]
    write(matrix(["=1", "'=1"]), "raw.csv", escapeFormulas="false")
    assert Path("raw.csv").read_text() == "=1\n'=1\n"
    assert exact(read(Matrix, "raw.csv")) == exact(matrix(["=1", "'=1"]))


def test_other_libraries_read_ours():
    cells = np.array([[1.5, 2], [3, 4], [5, 6]])
    for name in ("x.npy", "x.mtx", "x.parquet"):
        write(matrix(cells), name)
    for theirs in (np.load("x.npy"), scipy.io.mmread("x.mtx", spmatrix=False)):
        np.testing.assert_array_equal(theirs, cells)
    assert pq.read_table("x.parquet").to_pydict() == {"col_0": [1.5, 3, 5], "col_1": [2, 4, 6]}


def test_parquet_of_others():
    pq.write_table(pa.table({"n": [1, None], "big": [2**53 + 1, 0], "s": ["a", None]}), "x.parquet")
    expected = frame(n=[1, np.nan], big=[2**53 + 1, 0], s=["a", ""])
    assert exact(read(Frame, "x.parquet")) == exact(expected)
    assert "column 3 (`s`) holds strings" in refusal(read, Matrix, "x.parquet")
    pq.write_table(pa.table({"x": [0.5], "big": [2**53 + 1]}), "x.parquet")
    assert "row 1, column 2" in refusal(read, Matrix, "x.parquet")


def test_parquet_decimals_lose_nothing():
    prices = [Decimal(cents) / 100 for cents in range(2000)]
    pq.write_table(pa.table({"price": prices, "id": [Decimal(2**53 + 1)] * 2000}), "x.parquet")
    expected = frame(price=list(map(float, prices)), id=[2**53 + 1] * 2000)
    assert exact(read(Frame, "x.parquet")) == exact(expected)


def test_a_pandas_index_is_data_only_with_a_name():
    table = pd.DataFrame({"a": [1.5, 2.5, 3.5]}, index=[0, 1, 7])
    table.to_parquet("x.parquet")
    assert exact(read(Matrix, "x.parquet")) == exact(matrix([1.5, 2.5, 3.5]))
    table.rename_axis("id").to_parquet("x.parquet")
    assert read(Frame, "x.parquet").labels == ("a", "id")


def test_npy_of_others():
    np.save("x.npy", np.array([1, 2], ">i2"))
    assert exact(read(Matrix, "x.npy")) == exact(matrix([1, 2], np.int32))
    for cells, cause in [
        ([{}], "pickled"),
        (np.ones((1,) * 33), "at most 32 dims"),
        ([1j], "complex"),
    ]:
        np.save("x.npy", cells)
        assert cause in refusal(read, Matrix, "x.npy")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("coordinate real symmetric\n% note\n2 2 1\n2 1 +1e+1", [[0, 10.0], [10, 0]]),
        ("coordinate pattern general\r\n1 2 1\r\n1 2 ", [[0, 1.0]]),
        ("array integer skew-symmetric\n2 2\n3\n", [[0, -3], [3, 0]]),
        ("coordinate real general\n1 1 1\n1 1 1,5\n", "line 3: `1 1 1,5`"),
        ("coordinate integer general\n1 1 1\n1 1 1.5\n", "line 3"),
        ("coordinate integer general\n1 1 1\n1 1 9223372036854775808\n", "out of range"),
        ("array real general\n1 1\n1e999\n", "too large"),
        ("coordinate real general\n1 1 99999999999\n1 1 1\n", "but has 1"),
        ("coordinate real general\n1 1 1\n2 1 1\n", "out of bounds"),
        ("coordinate real general\n1 1 2\n1 1 1\n1 1 2\n", "more than one entry"),
        ("coordinate real general\n99999999999999 9999 0\n", "GiB"),
        ("array complex general\n1 1\n1 1\n", "complex"),
    ],
)
@pytest.mark.parametrize(("name", "pack"), [("x.mtx", bytes), ("x.mtx.gz", gzip.compress)])
def test_matrix_market_of_others(text, expected, name, pack):
    Path(name).write_bytes(pack(b"%%MatrixMarket matrix " + text.encode()))
    if isinstance(expected, str):
        assert expected in refusal(read, Matrix, name)
    else:
        assert exact(read(Matrix, name)) == exact(matrix(expected))


def test_compressed_matrix_market(monkeypatch):
    assert_survives(matrix(extremes("float32")), ".mtx.gz")
    write(matrix(np.eye(3)), "x.mtx.gz")
    assert scipy.io.mmread("x.mtx.gz", spmatrix=False).toarray().tolist() == np.eye(3).tolist()
    Path("y.mtx.gz").write_bytes(gzip.compress(b"\n" * 100_000))
    monkeypatch.setattr(memory, "UNCHECKED_BYTES", 1000)
    monkeypatch.setattr(memory, "available_bytes", lambda: 1000)
    assert "its text so far" in refusal(read, Matrix, "y.mtx.gz")


@pytest.mark.parametrize("extension", [".csv.gz", ".mtx.gz", ".parquet", ".npy", ".dbdf"])
def test_a_file_cut_anywhere_is_refused(extension):
    path = Path("x" + extension)
    write(matrix([[1.5, 2.5]]), path)
    content = path.read_bytes()
    for size in range(0, len(content), 3):
        path.write_bytes(content[:size])
        assert f"cannot read {path}" in refusal(read, Matrix, path)


# Files in `written/` came from the first release. They are never to be written again.
OLD = {
    "matrix": matrix([[0.1, -0.0], [np.nan, 5e-324]]),
    "numbers": frame(flag=[True, False], count=np.array([2**64 - 1, 0], np.uint64)),
    "text": frame(name=['a,"b"\n', ""], flag=[True, False]),
}


@pytest.mark.parametrize(
    "name",
    [*("matrix" + each for each in FORMATS), "numbers.dbdf", "text.csv", "text.parquet"],
)
def test_files_of_the_first_release(name):
    expected = OLD[name.partition(".")[0]]
    assert exact(read(type(expected), Path(__file__).parent / "written" / name)) == exact(expected)


def test_small_files_load_neither_pandas_nor_duckdb():
    Path("x.csv").write_text("a,b,c\n1,x,\n2,y,0.5\n")
    script = (
        'F = readFrame("x.csv"); write(F, "y.csv"); write(F, "y.parquet"); readFrame("y.parquet");'
    )
    code = f"import sys, daphne_py; daphne_py.Interpreter().run({script!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"pandas", "duckdb", "scipy", "pyarrow"} & set(loaded) == {"pyarrow"}
