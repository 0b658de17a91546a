"""Large matrices that are mostly zeros go to files and come back without a dense copy."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import daphne_py as dp
from daphne_kernels.system import memory
from effort import examples

HUGE, MODEST = 200_000, 2048  # dense, the first takes 320 GB
F64, SI8 = 7, 0  # codes in .dbdf


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name):
    it = dp.Interpreter()
    it.run(f'X = readMatrix("{name}");')
    assert it.peek("X").is_sparse
    return it["X"]


def refusal(script, **inputs):
    with pytest.raises(dp.DaphneError) as caught:
        dp.run(script, inputs)
    return str(caught.value)


def entries(matrix):
    coo = scipy.sparse.coo_array(matrix)
    places = zip(coo.row.tolist(), coo.col.tolist(), strict=True)
    return dict(zip(places, map(repr, coo.data.tolist()), strict=True))


def describe(name, side, non_zeros, value_type="f64"):
    fields = {"numRows": side, "numCols": side, "valueType": value_type, "numNonZeros": non_zeros}
    Path(f"{name}.meta").write_text(json.dumps(fields))


@st.composite
def huge_matrices(draw):
    dtype, palette = draw(
        st.sampled_from(
            [
                (np.float64, [0.1, -5e-324, np.nan, np.inf, -np.inf]),
                (np.float32, [0.1, np.nan, -np.inf]),
                (np.int8, [-128, 7]),
                (np.uint64, [1, 2**64 - 1]),
                (np.bool_, [True]),
            ]
        )
    )
    position = st.sampled_from([0, 1, 2, 777, HUGE - 1])
    cells = draw(st.dictionaries(st.tuples(position, position), st.sampled_from(palette)))
    places = np.array(list(cells), int).reshape(-1, 2).T
    return scipy.sparse.csr_array((np.array(list(cells.values()), dtype), places), (HUGE, HUGE + 1))


@pytest.mark.parametrize("name", ["x.mtx", "x.dbdf"])
@examples(20)
@given(huge_matrices(), st.booleans())
def test_a_round_trip(name, matrix, turned):
    dp.run(f'write({"t(X)" if turned else "X"}, "{name}");', {"X": matrix})
    expected, found = matrix.T if turned else matrix, read(name)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert entries(found) == entries(expected)
    assert json.loads(Path(f"{name}.meta").read_text())["numNonZeros"] == matrix.nnz


def test_scipy_reads_our_matrix_market_and_we_read_its_symmetric_one():
    graph = dp.run(f'G = rand({HUGE}, {HUGE}, -1.0, 1.0, 1e-8, 1); write(G, "g.mtx");')["G"]
    assert entries(scipy.io.mmread("g.mtx", spmatrix=False)) == entries(graph)
    scipy.io.mmwrite("s.mtx", graph + graph.T, symmetry="symmetric")
    assert entries(read("s.mtx")) == entries(graph + graph.T)


def test_the_bytes_of_a_csr_block():
    dp.run(f'X = ctable([1], [5], 2.5, 2, {2**22}); X[0, 3] = 0; write(X, "x.dbdf");')
    assert Path("x.dbdf").read_bytes() == (
        struct.pack("<BBQQB", 1, 2, 2, 2**22, F64)
        + struct.pack("<QQIIBBQ", 0, 0, 2, 2**22, 2, F64, 1)
        + struct.pack("<3QQd", 0, 0, 1, 5, 2.5)
    )


def test_dbdf_blocks_of_every_kind():
    def block(top, left, rows, cols, kind):
        return struct.pack("<QQIIB", top, left, rows, cols, kind)

    half = HUGE // 2
    parts = [
        struct.pack("<BBQQB", 1, 2, HUGE, HUGE, F64),
        block(0, 0, 1, 2, 1) + struct.pack("<B2d", F64, 0, 1.5),
        block(0, 2, 1, HUGE - 2, 2) + struct.pack("<BQ2Q2Q2d", F64, 2, 0, 2, 9, 4, 2, 3),
        block(1, 0, HUGE - 1, half, 0),
        # Of two entries for one cell, the last stays.
        block(1, half, HUGE - 1, half, 3) + struct.pack("<BIIIbIIb", SI8, 2, 5, 6, 1, 5, 6, -4),
    ]
    Path("x.dbdf").write_bytes(b"".join(parts))
    expected = {(0, 1): "1.5", (0, 6): "3.0", (0, 11): "2.0", (6, half + 6): "-4.0"}
    assert entries(read("x.dbdf")) == expected


@pytest.mark.parametrize("name", ["x.csv", "x.parquet"])
def test_daphnes_lists_of_positions(name):
    Path("x.csv").write_text(f"7,3\n0,{HUGE - 1}\n")
    pq.write_table(pa.table({"from": [7, 0], "to": [3, HUGE - 1]}), "x.parquet")
    describe(name, HUGE, 2, "si8")
    assert entries(read(name)) == {(7, 3): "1", (0, HUGE - 1): "1"}
    describe(name, HUGE - 1, 2)
    assert "a position outside in row 2" in refusal(f'readMatrix("{name}");')


def test_a_list_of_no_positions():
    Path("x.csv").write_text("")
    describe("x.csv", HUGE, 0)
    assert read("x.csv").nnz == 0


def test_a_file_with_all_its_zeros_is_held_sparse_if_its_meta_file_counts_the_others():
    cells = np.eye(MODEST, dtype=np.float32)
    cells[3, 4] = -0.0
    np.save("x.npy", cells)
    describe("x.npy", MODEST, MODEST, "f32")
    assert read("x.npy").tobytes() == cells.tobytes()


@pytest.mark.parametrize("name", ["x.csv", "x.npy", "x.mtx"])
def test_the_file_of_a_sparse_matrix_is_that_of_the_dense_one(name):
    it = dp.Interpreter()
    it.run("X = t(rand(1024, 4096, -9, 9, 0.001, 1));")
    assert it.peek("X").is_sparse
    it["Y"] = np.asfortranarray(it["X"])
    it.run(f'write(X, "{name}"); write(Y, "dense-{name}");')
    assert Path(name).read_bytes() == Path(f"dense-{name}").read_bytes()


def test_minus_zeros_are_written_unless_they_are_too_many():
    dp.run(f'write(-diagMatrix(seq(1.0, {MODEST})), "x.dbdf");')
    assert np.signbit(dp.run('X = readMatrix("x.dbdf");')["X"]).all()
    dp.run(f'write(-diagMatrix(seq(1.0, {HUGE})), "x.dbdf");')
    np.testing.assert_array_equal(read("x.dbdf").data, -np.arange(1.0, HUGE + 1))


@pytest.mark.parametrize(
    ("lines", "value_type", "cause"),
    [
        ("1 1 1\n9 70 300\n", "si8", "row 9, column 70: si8 cannot hold 300.0"),
        ("9 70 1\n9 70 2\n", "f64", "row 9, column 70 has more than one entry"),
        ("1 1 1\n\n9 70 1,5\n", "f64", "line 5: `9 70 1,5` is not a valid entry"),
        (f"1 1 1\n{HUGE + 1} 1 1\n", "f64", "out of bounds"),
    ],
)
def test_a_bad_entry_is_named(lines, value_type, cause):
    banner = "%%MatrixMarket matrix coordinate real general"
    Path("x.mtx").write_text(f"{banner}\n{HUGE} {HUGE} 2\n{lines}")
    describe("x.mtx", HUGE, 2, value_type)
    assert cause in refusal('readMatrix("x.mtx");')


@pytest.mark.parametrize(
    ("statement", "size"),
    [
        ('write(X, "x.csv");', "149 GiB"),
        ('write(X, "x.npy");', "298 GiB"),
        ('write(X, "x.parquet");', "298 GiB"),
        ('write(X, "x.mtx"); readFrame("x.mtx");', "298 GiB"),
    ],
)
def test_what_needs_the_zeros_is_refused_with_their_size(statement, size, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**30)
    usage = shutil.disk_usage(".")._replace(free=2**30)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    assert f"needs {size}" in refusal(statement, X=scipy.sparse.eye_array(HUGE))
    assert {path.name for path in Path().iterdir()} <= {"x.mtx", "x.mtx.meta"}
