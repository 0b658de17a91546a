import numpy as np
import pytest

from daphne_kernels.system import buffers
from daphne_py.values.matrix import Matrix, is_unshared
from daphne_py.values.types import F64

SHAPE, DTYPE = (300, 100), np.dtype(np.float64)


@pytest.fixture(autouse=True)
def nothing_kept():
    buffers.release()


def test_a_buffer_is_reused_only_once_every_view_of_it_is_gone():
    first = buffers.empty(SHAPE, DTYPE)
    address, view = first.ctypes.data, first[5:].T
    del first
    second = buffers.empty(SHAPE, DTYPE)
    assert not np.shares_memory(second, view)
    del view
    assert buffers.empty(SHAPE, DTYPE).ctypes.data == address
    assert address % 64 == 0


def test_what_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(buffers, "KEPT_BYTES", 1_000_000)
    arrays = [buffers.empty(SHAPE, DTYPE) for _ in range(20)]
    arrays.clear()
    assert 700_000 < sum(map(len, buffers._free)) <= 1_000_000


def test_what_is_kept_makes_room_for_a_new_peak(monkeypatch):
    monkeypatch.setattr(buffers, "KEPT_BYTES", 1_000_000)
    monkeypatch.setattr(buffers, "_Use", type("Unused", (), {"now": 0, "peak": 0}))
    arrays = [buffers.empty(SHAPE, DTYPE) for _ in range(4)]
    arrays.clear()
    large = buffers.empty((1000, 300), DTYPE)
    assert 0 < sum(map(len, buffers._free)) <= large.nbytes / 8


def test_a_leased_matrix_can_be_written_in_place_until_it_is_viewed():
    holder = [Matrix(buffers.empty(SHAPE, DTYPE), F64)]
    assert is_unshared(holder, 0)
    holder.append(holder[0].to_host()[1:])
    assert not is_unshared(holder, 0)
