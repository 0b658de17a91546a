"""Workers read and write the files that one machine would."""

import gzip
import re

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daphne_py as dp
from daphne_kernels.system import memory
from daphne_py.formats.codecs import parquet
from daphne_py.formats.csv import reader

WHOLE = [f"{row},{row * row},{-row}" for row in range(5, 705)]
TEXTS = {
    "integers": "\n".join(WHOLE) + "\n",
    "no last line end": "\n".join(WHOLE),
    "a fraction at the end": "\n".join([*WHOLE, "1,2.5,3"]),
    "a gap in the middle": "\n".join([*WHOLE, "1,,3", *WHOLE]),
    "Excel's": "\ufeffa;b;c\r\n" + "".join(f"{row},5;2;-3,25\r\n" for row in range(700)),
    "blank lines": "\n".join([*WHOLE, *[""] * 9000, *WHOLE, "", ""]),
    "NumPy's": "# a b c\n" + "\n".join(WHOLE).replace(",", " "),
    "one column": "".join(f"{row}.5\n" for row in range(900)),
    "lines longer than a block": "\n".join(",".join([f"{row}.25"] * 3000) for row in range(5)),
}


@pytest.fixture
def twins(client, make_twins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the workers are elsewhere
    return make_twins(client, **{"block-size": 8192})


def read_on_workers(twins, filename, options=""):
    script = f'X = readMatrix("{filename}"{options});'
    twins.local.run(script)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(reader, "read")
        patch.delattr(parquet, "read")
        twins.spread.run(script)
    assert twins.is_split("X")
    twins.require_same("X", exactly=True)


@pytest.mark.parametrize("kind", TEXTS)
def test_reading_text(twins, tmp_path, kind):
    (tmp_path / "x.csv").write_bytes(TEXTS[kind].encode())
    read_on_workers(twins, "x.csv")


def test_reading_text_with_options(twins, tmp_path):
    (tmp_path / "x.csv").write_text("\n".join(["1", *WHOLE, "1,?,3"]))
    options = ', {"skipRows": ["1"], "valueType": ["f32"], "missing": ["?"]}'
    read_on_workers(twins, "x.csv", options)


def test_workers_ignore_the_meta_file_of_replaced_data(twins, tmp_path):
    twins.spread.run('write(fill(1.0f, 700, 3), "x.csv");')
    (tmp_path / "x.csv").write_text("16777217,2,3\n" * 700)
    read_on_workers(twins, "x.csv")
    assert twins.spread.eval("aggMax(X)") == 16777217
    assert "has changed" in twins.stderr.getvalue()


def test_a_count_of_non_zeros_does_not_keep_dense_data_on_the_driver(twins, tmp_path):
    (tmp_path / "x.csv").write_text(TEXTS["integers"])
    described = '{"numRows": 700, "numCols": 3, "valueType": "f64", "numNonZeros": 2100}'
    (tmp_path / "x.csv.meta").write_text(described)
    read_on_workers(twins, "x.csv")


@pytest.mark.parametrize("group_rows", [37, 10_000])
@pytest.mark.parametrize("last", [7, None])
def test_reading_parquet(twins, tmp_path, group_rows, last):
    table = pa.table({"a": [*range(1500), last], "b": np.arange(1501, dtype=np.int16)})
    pq.write_table(table, tmp_path / "x.parquet", row_group_size=group_rows)
    read_on_workers(twins, "x.parquet")


def test_reading_a_parquet_folder(twins, tmp_path):
    for at, (rows, dtype) in enumerate(
        [(900, np.int32), (0, float), (5, np.int64), (700, np.int8)]
    ):
        (folder := tmp_path / "x" / f"k={at * 4}").mkdir(parents=True)
        pq.write_table(pa.table({"a": np.arange(rows).astype(dtype)}), folder / "part.parquet")
    (tmp_path / "x" / "_SUCCESS").touch()
    read_on_workers(twins, "x")


def test_the_index_of_pandas_is_no_column(twins, tmp_path):
    frame = pd.DataFrame({"a": np.arange(3000.0), "b": 1.5})
    frame[frame.a % 7 > 1].to_parquet(tmp_path / "x.parquet")
    read_on_workers(twins, "x.parquet")


@pytest.mark.parametrize(
    ("filename", "content", "reason"),
    [
        ("x.csv", "\n".join(f"{line}," for line in WHOLE).encode(), "last column is left out"),
        ("x.csv", "\n".join(f"{line},nan" for line in WHOLE).encode(), "last column is empty"),
        ("x.csv", "\n".join(["a,b,c", *WHOLE, ",,", *WHOLE]).encode(), "skipped 1 such row"),
        ("x.csv", "\r".join(WHOLE).encode(), "line feed"),
        ("x.csv", "\n".join([*WHOLE, '"1\n",2,3']).encode(), "plain numbers"),
        ("x.csv.gz", gzip.compress(TEXTS["integers"].encode()), "not read in parts"),
    ],
    ids=range(6),
)
def test_other_files_are_read_by_the_driver(twins, tmp_path, filename, content, reason):
    (tmp_path / filename).write_bytes(content)
    twins.run("X = readMatrix($file);", file=filename)
    assert reason in twins.stderr.getvalue()
    twins.require_same("X", exactly=True)


@pytest.mark.parametrize(
    "line", ["1,two,3", "1,2", '1,"2,3', '1,"2"5,3', ",,", f"1,{10**20 + 1},3"]
)
def test_a_bad_line_is_reported_as_on_one_machine(twins, tmp_path, line):
    (tmp_path / "x.csv").write_text("\n".join([*WHOLE, line, *WHOLE]))
    twins.require_same_error('X = readMatrix("x.csv");')
    assert not twins.stderr.getvalue()


@pytest.fixture
def no_room_for_text(monkeypatch):
    """From when it is called, the driver cannot hold the file."""

    def shrink():
        monkeypatch.setattr(memory, "UNCHECKED_BYTES", 1000)
        monkeypatch.setattr(memory, "available_bytes", lambda: 1000)

    return shrink


@pytest.mark.parametrize(
    ("line", "value_type"),
    [("1,two,3", ""), ("1,2", ""), ('1,2,"3\r\n4"', ""), ("1,2.5,3", "si64"), ("1,,3", "si32")],
)
def test_a_bad_line_is_found_in_a_file_too_large_for_the_driver(
    twins, tmp_path, no_room_for_text, line, value_type
):
    lines = ['\ufeffa,"b\r\nc",d', *WHOLE, "", *WHOLE, "", line, *WHOLE]
    (tmp_path / "x.csv").write_bytes("\r\n".join(lines).encode())
    options = f', {{"valueType": ["{value_type}"]}}' * bool(value_type)
    script = f'X = readMatrix("x.csv"{options});'
    with pytest.raises(dp.DaphneError, match=r"row 1401 \(line 1405\)") as expected:
        twins.local.run(script)
    no_room_for_text()
    with pytest.raises(dp.DaphneError) as found:
        twins.spread.run(script)
    assert str(found.value) == str(expected.value)


def test_a_file_that_neither_side_can_read_says_why(twins, tmp_path, no_room_for_text):
    (tmp_path / "x.csv").write_text("\n".join([*WHOLE, '1,"2,3', *WHOLE]))
    no_room_for_text()
    with pytest.raises(dp.DaphneError) as caught:
        twins.spread.run('X = readMatrix("x.csv");')
    assert caught.value.code == "too-large"
    assert 300 < int(re.search(r"after row (\d+)", caught.value.hint)[1]) <= len(WHOLE)


def test_other_faults_are_reported_as_on_one_machine(twins, tmp_path):
    (tmp_path / "short.csv").write_text(TEXTS["integers"])
    (tmp_path / "short.csv.meta").write_text('{"numRows": 9, "numCols": 3, "valueType": "f64"}')
    (tmp_path / "blank.csv").write_text("\n" * 2000)
    (tmp_path / "text.parquet").write_text(TEXTS["integers"])
    pq.write_table(pa.table({"a": range(900), "b": ["x"] * 900}), tmp_path / "mixed.parquet")
    for name in ("short.csv", "blank.csv", "text.parquet", "mixed.parquet", "none.csv", "\0.csv"):
        twins.require_same_error("X = readMatrix($file);", file=name)
    for name in ("none/x.csv", "x.txt"):
        twins.require_same_error("write(fill(1, 99, 9), $file);", file=name)


@pytest.mark.parametrize("extension", [".csv", ".tsv", ".csv.gz", ".parquet"])
def test_writing(twins, tmp_path, gathered, extension):
    twins.run("X = as.f32(rand(700, 9, -1.0, 1.0, 0.9, 1)); X[3, 3] = nan;")
    twins.spread.run(f'write(X, "x{extension}");')
    assert not gathered
    assert {each.name for each in tmp_path.iterdir()} == {f"x{extension}", f"x{extension}.meta"}
    twins.local.run(f'X = readMatrix("x{extension}");')
    twins.require_same("X", exactly=True)


@pytest.mark.parametrize(
    "options", ["{}", '{"hasHeader": [1], "bom": [1], "delimiter": [";"], "missing": [""]}']
)
def test_written_text_has_the_same_bytes(twins, tmp_path, options):
    twins.run("X = rand(700, 9, -1.0, 1.0, 0.9, 1); X[5, 5] = nan;")
    twins.spread.run(f'write(X, "spread.csv", {options}); X = readMatrix("spread.csv");')
    twins.local.run(f'write(X, "local.csv", {options});')
    twins.require_same("X", exactly=True)
    for suffix in (".csv", ".csv.meta"):
        spread, local = (tmp_path / f"{name}{suffix}" for name in ("spread", "local"))
        assert spread.read_bytes() == local.read_bytes()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(twins, tmp_path):
    twins.spread.run('write([1, 2], "x.csv");')
    before = {each.name: each.read_bytes() for each in tmp_path.iterdir()}
    # Its last block is lower than it claims, which only the task that writes it finds out.
    lying = da.ones((1000, 4), chunks=(300, 4)).map_blocks(lambda b: b if len(b) == 300 else b[1:])
    twins.spread["X"] = lying
    with pytest.raises(dp.DaphneError, match=r"cannot write x\.csv"):
        twins.spread.run('write(X, "x.csv");')
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == before


def test_a_file_can_be_replaced_by_what_was_computed_from_it(twins, tmp_path):
    (tmp_path / "x.csv").write_text(TEXTS["integers"])
    twins.spread.run('X = readMatrix("x.csv"); write(X * 2, "x.csv"); Y = readMatrix("x.csv");')
    assert twins.spread.eval("sum(Y == X * 2)") == 2100


@pytest.mark.parametrize("name", ["x.npy", "x.dbdf", "x.mtx"])
def test_other_formats_are_written_by_the_driver(twins, name):
    twins.run("X = t(rand(70, 9, -1.0, 1.0, 0.9, 1));")
    twins.spread.run("write(X, $file);", {"file": name})
    expected = twins.local["X"]
    np.testing.assert_array_equal(dp.Interpreter().call("readMatrix", name), expected)
