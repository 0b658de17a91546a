"""The device gives the CPU's result or error, on the values where CuPy alone would not."""

import re

import numpy as np
import pytest

import daphne_py as dp
from script_cases import cuda_device

DTYPES = "bool", "int8", "uint8", "int32", "uint32", "int64", "uint64", "float32", "float64"

EXACT = [
    *(f"A {op} B" for op in ("+", "-", "*", "/", "%", "<", "<=", "==", "!=", "&&", "||")),
    *(f"A {op} N" for op in ("/", "%")),
    *(f"k {op} N" for op in ("-", "/", "%", ">", "&&")),
    *(f"A {op} k" for op in ("-", "/", "%", ">=")),
    *("A / N[0, 0]", "A[0, ] < B", "A[, 0] * B", "outerLt(A[, 0], B[0, ])", "A ^ 2"),
    *("A * 1.0", "as.f32(as.f64(A))", "sum(A[, 5], 1)", "mean(A[, 5])", "aggMax(A[, 5])"),
    *(
        "S ^ t(S)",
        "k ^ S",
        "S ^ k",
        "k ^ S[0, 0]",
        "min(A, B)",
        "max(A, B)",
        "min(k, A)",
        "max(A, k)",
    ),
    *("+A", "-A", "!A", "abs(A)", "sign(A)", "round(A)", "floor(A)", "ceil(A)", "isNan(A)"),
    *("sqrt(A)", "sqrt(abs(A))", "relu(A)", "A ? B : k", "A ? k : k", "replace(A, k, k + k)"),
    *(f"as.{name}(A)" for name in ("bool", "si8", "ui32", "f32", "f64", "str")),
    *(f"as.{name}(A == A ? A : k)" for name in ("si8", "ui8", "si32", "si64", "ui64")),
    *(f"{f}(A{axis})" for f in ("aggMin", "aggMax") for axis in ("", ", 0", ", 1")),
    *(f"{f}(A, {axis})" for f in ("idxMin", "idxMax") for axis in (0, 1)),
    *("sum(S)", "sum(S, 0)", "sum(S, 1)", "cumSum(S)", "cumProd(S)", "cumMin(A)", "cumMax(t(A))"),
    *("aggMin(A[0:0, ])", "sum(A[0:0, ], 1)", "cumSum(A[0:0, ])", "cumMax(A[0:0, ])"),
    *("aggMax(A[0:0, ], 0)", "idxMin(fill(k, 2^50, 0), 1)", "order(A[0:0, ], 0, true, false)"),
    *("sparsity(A)", "isSymmetric(A)", "isSymmetric(syrk(S))", "S @ t(S)", "S @ S[, 0]"),
    *("S[, 0:0] @ S[0:0, ]", "reshape(t(A), 1, ncell(A))", "cbind(A, B)", "rbind(A, t(B))"),
    *("reverse(A)", "diagVector(A)", "diagMatrix(A[, 1])", "lowerTri(A, true, false)"),
    *("upperTri(A, false, true)", "order(t(A), 0, false, true)", "order(B, 1, 0, 1, 0, 0)"),
    *("order(B, 0, false, true)", "order(-B, 0, true, true)", "order(B / B, 0, true, true)"),
    *("A[[2, -1, 2], ]", "A[1:3, [0.9, -2]]", "A[[1, 0], [-1, 2]]", "A[[B[, 0] == k, ]]"),
    *("A[[0, 99], ]", "A[, [-99, 0]]", "A[[0.0, nan], ]", "fill(k, 2, 3)", "oneHot(S[, 0], [9])"),
    *("rand(5, 7, -1.0, 1.0, 0.5, 7)", "seq(0.0, 1.0, 0.1)"),
]
CLOSE = [
    *(f"{f}(S)" for f in ("exp", "ln", "sin", "cos", "tan", "asin", "atan", "sinh", "tanh")),
    *(f"{f}(S{axis})" for f in ("mean", "var", "stddev") for axis in ("", ", 0", ", 1")),
    *("A ^ B", "A ^ 0.5", "S ^ -1", "log(S, k)", "log(k, S)", "norm(A)", "norm(S)"),
    *("solve(S + diagMatrix(fill(50, nrow(S), 1)), S)", "inverse(S * 0)", "inverse(S[0:0, 0:0])"),
    *("affine(S, S, S[0, ])", "biasAdd(S, S[, 0])", "relu_backward(A, B)"),
]
WRITES = [
    "A[[1, 0, 1, -8], ] = B[0:4, ];",
    "A[2:4, [3, 3, 1]] = t(B[0:3, 0:2]);",
    "A[[0, 2, 0], [1, 1, -1]] = t(A)[1:4, 1:4];",
    "A[[0, 2, 0], 1] = k; A[[4, 4], ] = B[1, 0];",
    "A[[B[, 0] == k, ]] = k; A[[B[, 0] != B[, 0] && 0, ]] = B[0:0, ];",
    "A[1:, ] = A[:-1, ];",
    "A[0, 0] = 1; A[1, 1] = A[2, 2];",
    "A[0:1, 0:2] = t([1.0, 300.5]) * 1;",
    "A[2, ] = -0.0; A[3, 3] = -0.0; A[[4, 5], 0] = -0.0;",
    "A[[0, 9], ] = k;",
]
# What CuPy's own kernels compute from A and B. They flush f32 subnormals, as docs/gpu.md says.
FLUSHING = re.compile(r"cum|Tri|order|idx|replace|sparsity|isSymmetric|relu_backward|A \^ B|\[\[B")


def inputs(dtype, subnormal):
    """A and B pair each of nine awkward values with each. N has no zeros, and S is small."""
    if np.dtype(dtype).kind == "f":
        tiny, huge = np.finfo(dtype).smallest_subnormal * 8, np.finfo(dtype).max
        tiny = tiny if subnormal else np.finfo(dtype).tiny
        values = [np.nan, -0.0, 0.0, 0.1, -3, tiny, huge, np.inf, -np.inf]
    elif dtype == "bool":
        values = [0, 1, 1, 0, 1, 0, 0, 1, 1]
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [0, 1, 3, 7, most, most - 2, least, least // 3 + 5, max(least, -1)]
    square = np.tile(np.array(values, dtype), (9, 1))
    three = np.array(3).astype(dtype)
    small = np.random.default_rng(0).integers(0, 6, square.shape).astype(dtype)
    return {
        "A": square,
        "B": square.T,
        "N": np.where(square.T, square.T, three),
        "S": small,
        "k": three,
    }


def outcome(script, dtype, device):
    subnormal = dtype != "float32" or not FLUSHING.search(script)
    try:
        result = dp.run(script, inputs(dtype, subnormal), device=device)["R"]
    except dp.DaphneError as error:
        return np.array(f"{error.code}: {error.message}")
    return result.get() if hasattr(result, "get") else np.array(result)


def compare(script, exact):
    for dtype in DTYPES:
        expected = outcome(script, dtype, "cpu")
        with cuda_device():
            found = outcome(script, dtype, "cuda")
        if exact or expected.dtype.kind in "UOb":
            np.testing.assert_array_equal(found, expected, dtype, strict=True)
        else:
            tolerance = 1e-5 if expected.dtype == np.float32 else 1e-12
            np.testing.assert_allclose(found, expected, tolerance, tolerance / 100, err_msg=dtype)
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        # Which of 0 and -0 an aggregate keeps depends on the order of its steps.
        if exact and expected.dtype.kind == "f" and not script.startswith(("R = agg", "R = cum")):
            zeros = expected == 0
            assert np.array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros])), dtype


@pytest.mark.parametrize("expression", EXACT + CLOSE)
def test_expression(expression):
    compare(f"R = {expression};", exact=expression in EXACT)


@pytest.mark.parametrize("statements", WRITES)
def test_indexed_assignment(statements):
    compare(f"A = +A; {statements} R = A;", exact=True)


def test_an_integer_product_with_more_rows_than_a_grid_covers():
    tall = np.random.default_rng(0).integers(-99, 99, (65_535 * 128 + 1, 1), np.int8)
    with cuda_device():
        found = dp.run("R = X @ as.si8([3]);", {"X": tall}, device="cuda")["R"].get()
    assert np.array_equal(found, tall * np.int64(3))


def test_the_cases_are_scripts_that_run():
    """Only the cases that are about an error may fail on every type."""
    scripts = [f"R = {each};" for each in EXACT + CLOSE] + [f"{each} R = A;" for each in WRITES]
    failing = [s for s in scripts if all(outcome(s, t, "cpu").dtype.kind == "U" for t in DTYPES)]
    assert failing == [
        "R = A[[0, 99], ];",
        "R = A[, [-99, 0]];",
        "R = A[[0.0, nan], ];",
        "R = inverse(S * 0);",
        "A[[0, 9], ] = k; R = A;",
    ]
