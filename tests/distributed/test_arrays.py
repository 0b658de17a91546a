"""Dask arrays into scripts and back."""

import dask.array as da
import dask.config
import numpy as np
import pytest

import daphne_py as dp

CELLS = np.arange(60.0 * 12).reshape(60, 12)


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((60, 12), (10, 12)),
        ((60, 12), (25, 5)),
        ((60, 12), ((0, 50, 0, 10), (12,))),
        ((720,), 100),
        ((60, 3, 2, 2), (7, 2, 1, 2)),
    ],
)
def test_a_large_array_stays_on_the_workers(twins, client, gathered, shape, chunks):
    twins.spread["X"] = da.from_array(CELLS.reshape(shape), chunks)
    twins.spread.run("Y = t(X * 2); X[0, 0] = -1;")
    result = twins.spread["Y"]
    assert isinstance(result, da.Array)
    assert not gathered
    np.testing.assert_array_equal(
        result.compute(scheduler=client), 2 * CELLS.reshape(shape[0], -1).T
    )


def test_an_array_in_the_other_byte_order(twins):
    twins.spread["X"] = da.from_array(CELLS.astype(CELLS.dtype.newbyteorder()), 10)
    assert twins.spread.eval("sum(X)") == CELLS.sum()


def test_small_results_and_small_arrays_are_numpys(twins):
    twins.spread.update(X=da.from_array(CELLS, 10), v=da.ones(12), k=da.arange(4).sum())
    result = twins.spread.eval("X @ v * k")
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, 6 * CELLS.sum(1, keepdims=True))


def test_a_result_goes_through_python_and_back(twins):
    twins.spread.register("clip", lambda cells: cells.clip(0, 100))
    twins.spread["X"] = da.from_array(CELLS, 10)
    assert twins.spread.eval("sum(clip(X + 1))") == (CELLS + 1).clip(0, 100).sum()


def test_a_waiting_step_does_not_see_later_writes_to_a_lent_array(twins):
    scale = np.ones((1, 12))
    twins.spread.update(X=da.from_array(CELLS, 10), scale=scale)
    twins.spread.run("Y = X * scale;")
    scale[:] = 0
    assert twins.spread.eval("sum(Y)") == CELLS.sum()


def test_blocks_are_given_the_type_that_their_array_claims(twins):
    twins.spread["X"] = da.from_array(CELLS, (10, 12)).map_blocks(np.int32, dtype=np.float64)
    assert twins.spread.eval("sum(X / (X + X + 1))") == pytest.approx(
        (CELLS / (2 * CELLS + 1)).sum()
    )


def test_blocks_of_another_shape_than_claimed_are_refused(twins):
    twins.spread["X"] = da.from_array(CELLS, (10, 12)).map_blocks(lambda b: b[:1], dtype=float)
    for expression in ("sum(X)", "cumSum(X)"):
        with pytest.raises(dp.DaphneError, match=r"shape \(1, 12\), but its chunks say"):
            twins.spread.eval(expression)


@pytest.mark.parametrize(
    ("array", "complaint"),
    [
        (da.ones((60, 12), dtype=complex), "must hold numbers"),
        (da.ones((60, 12), dtype=np.int16), "unsupported type int16"),
        (da.arange(900)[da.arange(900) > 3], "compute_chunk_sizes"),
        (da.ma.masked_less(da.ones((60, 12)), 0), "not NumPy arrays"),
        (da.ones((60, 12)).map_blocks(lambda b: 1 // 0, meta=CELLS), "ZeroDivisionError"),
    ],
)
def test_an_unfit_array_is_refused(twins, array, complaint):
    with pytest.raises(dp.DaphneError, match=complaint):
        twins.spread["X"] = array


def test_bad_options_are_refused(client, make_twins):
    with pytest.raises(dp.DaphneError, match="needs dask=client"):
        dp.Interpreter()["X"] = da.ones(3)
    with pytest.raises(dp.DaphneError, match=r"must be a distributed\.Client"):
        dp.Interpreter(dask="local")
    with pytest.raises(dp.DaphneError, match="not cuda"):
        dp.Interpreter("cuda", dask=client)
    for value in ("lots", 0, None, "inf"):
        with pytest.raises(dp.DaphneError, match=r"daphpy\.threshold"):
            make_twins(client, threshold=value)


def test_the_profile_shows_that_a_split_bias_is_gathered_once(client):
    with dask.config.set({"daphpy.threshold": 1024, "daphpy.block-size": 1024}):
        it = dp.Interpreter(dask=client, profile=True)
    it.run("X = fill(1.0, 4, 200); b = fill(2.0, 200, 1);\ns = sum(biasAdd(biasAdd(X, b), b));")
    assert it["s"] == 5 * 4 * 200
    assert "1 transfer to host" in it.profile_report()
