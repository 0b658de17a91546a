"""The bytes of .dbdf files, spelled out here as DAPHNE's serializer lays them down."""

import random
import struct
from pathlib import Path

import numpy as np
import pytest

from daphne_kernels.system import memory
from daphne_py.diagnostics import DaphneError
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix

from .support import exact, frame, matrix, read, refusal, write

SI8, SI64, F64 = 0, 2, 7


def header(kind, rows, cols):
    return struct.pack("<BBQQB", 1, kind, rows, cols, F64)


def block(kind, rows, cols, top=0, left=0):
    return struct.pack("<QQIIB", top, left, rows, cols, kind)


CELLS = matrix([[0, 1.5], [2, 0]])
DENSE = header(1, 2, 2) + block(1, 2, 2) + struct.pack("<B4d", F64, 0, 1.5, 2, 0)
CSR = header(2, 2, 2) + block(2, 2, 2) + struct.pack("<BQ3Q2Q2d", F64, 2, 0, 1, 2, 1, 0, 1.5, 2)
COO = header(1, 2, 2) + block(3, 2, 2) + struct.pack("<BIIIdIId", F64, 2, 0, 1, 1.5, 1, 0, 2)
TILED = (
    header(1, 2, 2)
    + (block(3, 2, 1, left=1) + struct.pack("<BIId", F64, 1, 0, 1.5))
    + (block(1, 1, 1, top=1) + struct.pack("<Bb", SI8, 2))
    + block(0, 1, 1)
)
FRAME = struct.pack("<BBQQBBH1sH2sQQqd", 1, 3, 1, 2, SI64, F64, 1, b"a", 2, b"bc", 0, 0, 7, 0.5)
PATH = Path("x.dbdf")


@pytest.mark.parametrize("content", [DENSE, CSR, COO, TILED])
def test_every_kind_of_block(content):
    PATH.write_bytes(content)
    assert exact(read(Matrix, PATH)) == exact(CELLS)


def test_written_bytes():
    for table, content in [(CELLS, DENSE), (frame(a=[7], bc=[0.5]), FRAME)]:
        write(table, PATH)
        assert PATH.read_bytes() == content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (header(1, 2**31, 2**31) + block(1, 2**31, 2**31) + bytes([F64]), "cut short"),
        (header(1, 2**40, 2) + DENSE[19:], "do not make up"),
        (header(1, 2, 2) + block(0, 1, 2) + block(0, 1, 2), "do not make up"),
        (header(2, 2**32 - 1, 2**32 - 1) + block(0, 2**32 - 1, 2**32 - 1), "overflows"),
        (header(3, 1, 2**40), "too short"),
        (DENSE + b"\0", "damaged"),
    ],
)
def test_lies(content, cause):
    PATH.write_bytes(content)
    assert cause in refusal(read, Matrix, PATH)


@pytest.mark.parametrize(("old", "new"), [("f64", "f32"), ('Rows":2', 'Rows":3')])
def test_a_meta_file_that_disagrees(old, new):
    write(CELLS, PATH)
    meta = Path("x.dbdf.meta")
    meta.write_text(meta.read_text().replace(old, new))
    assert "its .meta file says" in refusal(read, Matrix, PATH)


def test_fuzz(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 0)
    rng = random.Random(5)
    refused = 0
    for _ in range(600):
        content = bytearray(rng.choice([DENSE, CSR, COO, TILED, FRAME]))
        for _ in range(rng.randint(1, 3)):
            at, size = rng.randrange(len(content) + 1), rng.choice([1, 1, 1, 4, 8])
            odd = [rng.randbytes(size), bytes(size), b"\xff" * size, bytes([rng.randrange(9)]), b""]
            content[at : at + size] = rng.choice(odd)
        PATH.write_bytes(content)
        try:
            table = read(rng.choice([Matrix, Frame]), PATH)
        except DaphneError:
            refused += 1
        else:
            assert table.shape == tuple(np.frombuffer(content[2:18], "<u8"))
    assert 300 < refused < 600
