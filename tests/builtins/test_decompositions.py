"""Solvers and decompositions, by their defining equations."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daphne_py as dp


@st.composite
def matrices(draw):
    """Small whole numbers, so that ties, zero pivots and missing rank all occur."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    reach = draw(st.sampled_from([1, 5]))
    cells = rng.integers(-reach, reach + 1, (draw(st.integers(1, 6)), draw(st.integers(1, 6))))
    return cells.astype(draw(st.sampled_from([np.float32, np.float64, np.int32])))


def results(script, names, matrix):
    out = dp.run(script, {"X": matrix})
    found = [out[name] for name in names]
    assert all(each.dtype == ("f4" if matrix.dtype == "f4" else "f8") for each in found)
    return found


def assert_close(found, expected):
    tolerance = (1e-5 if found.dtype == np.float32 else 1e-12) * max(1, abs(expected).max())
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, 0, tolerance)


def assert_orthonormal(columns):
    assert_close(columns.T @ columns, np.eye(columns.shape[1]))


def assert_ordered_and_signed(values, vectors):
    assert values.ravel().tolist() == sorted(values.flat, reverse=True)
    assert (vectors.max(axis=0) >= -vectors.min(axis=0) - 1e-5).all()


@given(matrices())
def test_lu(x):
    p, lower, upper = results("P, L, U = lu(X);", "PLU", x)
    assert_close(lower @ upper, p @ x)
    assert sorted(p.tolist(), reverse=True) == np.eye(len(x)).tolist()
    assert (np.triu(lower) == np.eye(*lower.shape)).all()
    assert not np.tril(upper, -1).any()


@given(matrices())
def test_qr(x):
    q, r = results("Q, R = qr(X);", "QR", x)
    assert_close(q @ r, x)
    assert_orthonormal(q)
    assert len(r) == min(x.shape)
    assert not np.tril(r, -1).any()
    assert (r.diagonal() >= 0).all()


@given(matrices())
def test_svd(x):
    u, s, v = results("U, S, V = svd(X);", "USV", x)
    assert_close(u * s.T @ v.T, x)
    assert_orthonormal(u)
    assert_orthonormal(v)
    assert_ordered_and_signed(s, v)
    assert s.min() >= 0


@given(matrices())
def test_eigen(x):
    a = x.T @ x - 2
    values, vectors = results("w, V = eigen(X);", "wV", a)
    assert_close(vectors * values.T @ vectors.T, a)
    assert_orthonormal(vectors)
    assert_ordered_and_signed(values, vectors)


@given(matrices())
def test_cholesky_solve_and_inverse(x):
    a = x.T @ x + 20 * np.eye(x.shape[1], dtype=x.dtype)
    (lower,) = results("L = cholesky(X);", "L", a)
    assert_close(lower @ lower.T, a)
    assert not np.triu(lower, 1).any()
    a = a[::-1]  # no longer symmetric
    inverse, solution = results("I = inverse(X); S = solve(X, t(X[0, ]));", "IS", a)
    assert_close(a.astype(inverse.dtype) @ inverse, np.eye(len(a)))
    assert_close(a.astype(inverse.dtype) @ solution, a[:1].T)


@given(matrices(), st.sampled_from([1, 1e300, 1e-300]))
def test_norm_neither_overflows_nor_vanishes(x, scale):
    found = dp.run("n = norm(X * s);", {"X": x, "s": float(scale)})["n"]
    assert found == pytest.approx(math.hypot(*x.ravel().tolist()) * scale, 1e-14, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("operand", ["X", "X[1:, 3:]", "t(X[:50, :61])"])
def test_a_product_with_its_own_transpose_is_exactly_symmetric(dtype, operand):
    x = np.random.default_rng(0).standard_normal((67, 83)).astype(dtype)
    out = dp.run(f"Y = {operand}; A = t(Y) @ Y; B = Y @ t(Y); C = syrk(Y);", {"X": x})
    y = out["Y"].astype(np.float64)
    for name, expected in (("A", y.T @ y), ("B", y @ y.T), ("C", y.T @ y)):
        assert (out[name] == out[name].T).all()
        assert_close(out[name], expected)
