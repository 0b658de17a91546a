"""Matrix products in blocks on our threads, and what becomes of BLAS's own."""

import os
import signal

import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st

import daphne_py as dp
from conv_cases import TOLERANCE, dtypes
from daphne_kernels.reference.features.linear import affine
from daphne_kernels.reference.linear_algebra import matmul
from daphne_kernels.system import blas, threads
from daphne_kernels.threaded import products
from kernel_choice import first_choice

pytestmark = pytest.mark.skipif(not blas.has_own_pool(), reason="this BLAS needs no help")
sizes = st.sampled_from([1, 2, 7, 33, 300])
layouts = st.sampled_from(
    [np.asarray, np.asfortranarray, np.flip, lambda array: np.repeat(array, 2, axis=1)[:, ::2]]
)


def random(*shape, dtype=np.float64):
    return np.random.default_rng(shape).standard_normal(shape, dtype)


def in_blocks(operation, team, *operands):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "_WORK_PER_THREAD", 1)
        patch.setattr(threads, "count", lambda: team)
        return operation(*operands, hint="blocks")


def blas_threads():
    return {library.get_num_threads() for library in blas._libraries()}


@given(sizes, sizes, sizes, dtypes, layouts, layouts, st.integers(1, 12))
def test_any_cut_gives_the_product(rows, inner, columns, dtype, first, second, team):
    left = first(random(rows, inner, dtype=dtype))
    right, bias = second(random(inner, columns, dtype=dtype)), random(columns, dtype=dtype)
    found = in_blocks(affine, team, left, right, bias)
    expected = np.einsum("ik,kj", left, right, dtype=np.float64) + bias
    assert (found.shape, found.dtype) == (expected.shape, dtype)
    scale = np.linalg.norm(abs(left) @ abs(right) + abs(bias))
    assert np.linalg.norm(found - expected) <= TOLERANCE[dtype] * scale


@given(sizes, sizes, dtypes, layouts, st.integers(1, 5))
def test_a_matrix_times_its_transpose_is_exactly_symmetric(rows, columns, dtype, layout, team):
    cells = layout(random(rows, columns, dtype=dtype))
    found = in_blocks(matmul, team, cells.T, cells)
    np.testing.assert_array_equal(found, found.T)
    np.testing.assert_allclose(found, cells.T @ cells, atol=100 * TOLERANCE[dtype])


def test_nan_and_infinity_spread_without_a_warning_on_any_thread():
    left, right = random(300, 300), random(300, 301)
    left[::7, 3], right[3, ::2], left[5, 5] = np.inf, 0, np.nan
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(in_blocks(matmul, 4, left, right), left @ right, atol=1e-10)


def test_small_integer_and_very_long_products_are_left_to_the_reference():
    def chosen(size, value=1.0):
        left, right = (np.broadcast_to(np.array(value), (size, size)) for _ in range(2))
        return first_choice(matmul, left, right)

    assert chosen(300) == "blocks"
    assert chosen(10) == chosen(300, 1) == chosen(100_000) == "reference"


@pytest.mark.parametrize("count", [None, 1, 3])
def test_blas_rests_during_a_product_and_is_left_as_it_was(count, monkeypatch):
    seen, multiply = [], products._multiply
    monkeypatch.setattr(
        products, "_multiply", lambda *x: (seen.append(blas_threads()), multiply(*x))
    )
    interpreter = dp.Interpreter(threads=count)
    interpreter["X"] = random(400, 400)
    interpreter.register("blasThreads", lambda: max(blas_threads()))
    with threadpoolctl.threadpool_limits(2):
        interpreter.run("Y = X @ X; after = blasThreads();")
        assert blas_threads() == {2}
    assert seen == [{1}] * (count or len(seen) or 1)
    assert interpreter["after"] == (count or 2)


def test_ctrl_c_stops_a_loop_of_products_and_restores_blas(monkeypatch):
    monkeypatch.setattr(products, "_multiply", lambda *_: os.kill(os.getpid(), signal.SIGINT))
    before = blas_threads()
    with pytest.raises(KeyboardInterrupt):
        dp.run("while (true) Y = X @ X;", {"X": random(300, 300)})
    assert blas_threads() == before
