"""The builtins on dims give NumPy's cells and shapes, also on the GPU and in a dry run."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import daphne_py as dp
from daphne_py.runtime.jit import trees
from effort import examples
from script_cases import cuda_device

DTYPES = "float64", "float32", "int64", "uint8", "bool"
quick = examples(15)
sizes = st.sampled_from([2, 3, 1, 4, 2, 3, 1, 0])


def cells(dims, dtype="float64", seed=0):
    return np.array(np.random.default_rng(seed).integers(0, 5, dims), dtype)


@st.composite
def tensors(draw, least=1, dtypes=(*DTYPES, "str")):
    dims, dtype = draw(st.lists(sizes, min_size=least, max_size=4)), draw(st.sampled_from(dtypes))
    return cells(dims, dtype).astype(object) if dtype == "str" else cells(dims, dtype)


def axis_in(data, array):
    return data.draw(st.integers(-array.ndim, array.ndim - 1))


def some_ones(data, dims):
    return [data.draw(st.sampled_from([size, 1])) for size in dims]


def require(expression, expected, **inputs):
    expected, script = np.asarray(expected), f"Y = {expression};"
    with cuda_device():
        for device in ("cpu", "cuda"):
            it = dp.Interpreter(device, shaped=True)
            it.update(inputs)
            assert not it.check(script)
            it.run(script)
            found = it["Y"] if isinstance(it["Y"], np.ndarray) else it["Y"].get()
            assert found.shape == expected.shape
            if found.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, rtol=1e-5)
            else:
                np.testing.assert_array_equal(found, expected)


def column(numbers):
    return np.array(numbers, np.int64)


@quick
@given(tensors(least=0), st.data())
def test_arranging(X, data):
    order = data.draw(st.permutations(range(X.ndim)))
    require("permute(X, a)", X.transpose(order), X=X, a=column(order) - X.ndim)
    counts = data.draw(st.lists(sizes, max_size=4))
    require("tile(X, n)", np.tile(X, counts), X=X, n=column(counts))
    wanted = [2, *(data.draw(sizes) if size == 1 else size for size in X.shape)]
    require("expand(X, n)", np.broadcast_to(X, wanted), X=X, n=column(wanted))
    require("unsqueeze(squeeze(X), [0, -1])", X.squeeze()[None, ..., None], X=X)


@quick
@given(tensors(least=3, dtypes=DTYPES[:3]), st.data())
def test_broadcasting(X, data):
    A, B, C = (cells(some_ones(data, X.shape), X.dtype, seed) for seed in range(3))
    require("max(A - B, C) * X", np.maximum(A - B, C) * X, A=A, B=B, C=C, X=X)
    require("A > 1 ? B : C", np.where(A > 1, B, C), A=A, B=B, C=C)


@quick
@given(tensors(), st.data())
def test_parts(X, data):
    axis, bound = axis_in(data, X), st.integers(-6, 6)
    start, stop, step = data.draw(st.tuples(bound, bound, bound.filter(bool)))
    part = X.take(column(range(X.shape[axis])[start:stop:step]), axis)
    require(f"slice(X, {axis}, {start}, {stop}, {step})", part, X=X)
    require(f"cat({axis}, X, P, X)", np.concatenate([X, part, X], axis), X=X, P=part)
    if X.ndim > 1 and X.dtype != object:
        require(f"tril(X, {start})", np.tril(X, start), X=X)
        require(f"triu(X, {stop})", np.triu(X, stop), X=X)
    if size := X.shape[axis]:
        at = cells(data.draw(st.sampled_from([(), (3,), (2, 2), (0,)])), int) % (2 * size) - size
        require(f"take(X, {axis}, at)", X.take(at, axis), X=X, at=np.asarray(at))
        widths = [(0, 0)] * X.ndim
        widths[axis] = abs(start), abs(stop)
        for mode in ("edge", "reflect", "wrap", *["constant"] * (X.dtype != object)):
            call = f'pad(X, {axis}, {abs(start)}, {abs(stop)}, "{mode}")'
            require(call, np.pad(X, widths, mode), X=X)


def test_long_runs_are_taken_as_rows():
    X = cells((2, 5, 3, 8))
    require("slice(X, 1, 0, 5, 2)", X[:, ::2], X=X)


@quick
@given(tensors(dtypes=DTYPES), st.data())
def test_aggregates(X, data):
    axes = tuple(data.draw(st.sets(st.integers(0, X.ndim - 1))))
    functions = {"sum": np.sum, "prod": np.prod}
    if all(X.shape[axis] for axis in axes):
        functions |= {"mean": np.mean, "var": np.var, "stddev": np.std}
        functions |= {"aggMin": np.min, "aggMax": np.max}
    for name in data.draw(st.permutations(list(functions)))[:3]:
        require(f"{name}(X, over=a)", functions[name](X, axes, keepdims=True), X=X, a=column(axes))
    axis = axis_in(data, X)
    require(f"cumSum(X, over={axis})", X.cumsum(axis), X=X)
    require(f"cumMax(X, over={axis})", np.maximum.accumulate(X, axis), X=X)
    if X.shape[axis]:
        require(f"idxMax(X, over={axis})", X.argmax(axis, keepdims=True), X=X)


@examples(30)
@given(st.lists(sizes, min_size=5, max_size=5), st.sampled_from([*DTYPES[:3], "bool"]), st.data())
def test_matmul(dims, dtype, data):
    *batch, rows, inner, cols = dims
    ranks = st.sampled_from([4, 3, 2, 1])
    A = cells([*some_ones(data, batch), rows, inner][-data.draw(ranks) :], dtype)
    right = [*some_ones(data, batch), inner, cols][-data.draw(ranks) :]
    B = cells(right if len(right) > 1 else [inner], dtype, 1)
    require("matmul(A, B)", A @ B, A=A, B=B)


@pytest.mark.parametrize("dims", [(24, 64, 32, 64), (2, 200, 260, 180), (2, 1, 5000, 16)])
def test_products_on_threads(dims):
    batch, rows, inner, cols = dims
    A, B = cells((batch, rows, inner), "float32"), cells((batch, inner, cols), "float32", 1)
    found = dp.Interpreter(threads=2, shaped=True).call("matmul", A, B)
    np.testing.assert_array_equal(found, A @ B)


def test_fused_trees_keep_dims(monkeypatch):
    monkeypatch.setattr(trees, "HOT_CELLS", 0)
    X, row, col = cells((8, 128, 64)), cells((1, 1, 64), seed=1), cells((8, 128, 1), seed=2)
    script = "Y = (P + X) * 2 * row - col * X; S = sum(X * X + 1, over=-1);"
    found = dp.run(script, {"X": X, "P": X.reshape(8, -1), "row": row, "col": col}, shaped=True)
    np.testing.assert_array_equal(found["Y"], 4 * X * row - col * X, strict=True)
    np.testing.assert_array_equal(found["S"], (X * X + 1).sum(-1, keepdims=True), strict=True)


def test_a_sparse_tensor_too_large_to_be_dense():
    S = scipy.sparse.coo_array(([5.0, 7.0], ([1, 9], [2_000_003, 4])), (100_000, 3_000_000))
    it = dp.Interpreter()
    it["S"] = S
    it.run("T = permute(reshape(S, 100000, 3, -1), 0, 2, 1) * 2;")
    assert it.eval("sum(slice(T, 1, 3, 4))") == 10
    assert it.eval("as.scalar(T[1, 3 * 3 + 2])") == 10
    assert it.eval("sum(cat(0, T, T))") == 48
