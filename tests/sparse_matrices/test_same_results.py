"""Every expression gives the same result on small matrices held sparse as on dense ones."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daphne_py as dp
from daphne_kernels.sparse import signs
from daphne_kernels.sparse.array import from_dense
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage import sparse
from daphne_py.values.types import BY_DTYPE
from effort import examples

N = 5
# Sums and products of these are exact, so the order of the terms makes no difference.
FINITE = [1, 2, -1, -3, 0.5, -0.0]
PALETTES = [
    (np.float64, FINITE),
    (np.float64, [*FINITE, np.nan, np.inf, -np.inf]),
    (np.float32, [*FINITE, np.nan, np.inf]),
    (np.int64, [1, -2, 3, 2**62]),
    (np.int8, [1, -128, 127, -3]),
    (np.uint8, [1, 255, 128]),
    (np.bool_, [True]),
]
SOURCES = ["A", "t(B)", "(-A)", "(A * r)", "(t(B) * c)", "(A * c * r)", "(B * 0)", "A * c - B * r"]
BINARY = ["+", "-", "*", "/", "%", "^", "==", "!=", "<", ">=", "&&", "||"]
OTHERS = ["Y", "D", "r", "c", "0", "2", "(-1.5)", "inf", "nan", "[3]"]
UNARY = "minus abs sign round floor isNan sqrt sin exp relu t reverse diagVector sparsity"
CASTS = "as.si64 as.f32 as.bool as.ui8 as.str isSymmetric cumSum typeOf"
REGIONS = [
    "1, 2",
    "-1, 0",
    "1:3, ",
    ", 2",
    ", 1:4",
    "p, ",
    ", p",
    "p, p",
    "2:2, ",
    "1:3, p",
    "3, ",
    "0:2, 3",
    "[-1, 2], 1:4",
    "[c, ]",
]
WITH_LINES = ["R = X * Y[1, ];", "R = X[, 1] * Y;", "R = D * X[1, ];", "R = X[, 1] * c;"]
EXACT = {
    "operators": [f"R = X {op} {y};" for op in BINARY for y in OTHERS],
    "reflected": [f"R = {y} {op} X;" for op in BINARY for y in OTHERS[1:]],
    "functions": [
        *(f"R = {name}(X);" for name in (UNARY + " " + CASTS).split()),
        *(f"R = {name}(X, {y});" for name in ("min", "max") for y in OTHERS),
        *("R = !X;", "R = X ? Y : 0;", "R = X ? D : Y;", "R = D ? X : Y;", "R = X ? 1 : 2;"),
        *("R = replace(X, nan, 0);", "R = replace(X, 0, 1);", "R = outerMul(X[, 1], Y[2, ]);"),
        *WITH_LINES,
    ],
    "moves": [
        *(f"R = X[{region}];" for region in REGIONS),
        *(f"R = {bind}({pair});" for bind in ("cbind", "rbind") for pair in ("X, Y", "D, X")),
        *("R = cbind(X, c);", "R = rbind(r, X);", "R = rbind(X, D[0:0, ]);"),
        *("R = reshape(X, 1, 25);", "R = reshape(X[0:4, ], 2, 10);"),
        *(f"R = {f}Tri(X, {a});" for f in ("lower", "upper") for a in ("0, 1", "1, 1", "1, 0")),
        *(f"R = order(X, 1, 3, true, false, {each});" for each in ("true", "false")),
        "R = relu_backward(X, Y);",
        *(f"R = idx{which}(X, {axis});" for which in ("Min", "Max") for axis in (0, 1)),
    ],
    "writes": [
        *(f"R = X; R[{at}] = {y}[{at}];" for at in REGIONS[:-1] for y in ("Y", "D", "t(R)")),
        *(f"R = X; R[{at}] = {y};" for at in REGIONS[:-1] for y in ("0", "1", "-0.0")),
        "R = X; R[0, 0] = 1; S = R; R[0, 0] = 0; R[1, 1] = S[0, 0]; R = cbind(cbind(R, S), X);",
        *(
            f"R = X; R[{at}] = D[{at}]; S = R; R[1, 2] = 1; R = rbind(R[{read}], S[{read}]);"
            for at, read in pairwise(REGIONS[:-1])
        ),
        "R = as.si64(A != 0); R[0:2, ] = Y[1:3, ];",
    ],
    "makers": [
        "R = diagMatrix(c);",
        "R = ctable(abs(p), reverse(abs(p)), -2.0, 3, 9);",
        "R = oneHot(cbind(abs(p), D[0:4, 0:2]), t([5, -1, 0]));",
        'R = oneHot(["a", "b", "a"], [4]);',
        *(f"R = rand(9, 7, {limits}, 0.2, 5);" for limits in ("-1.0, 1.0", "-2, 2")),
        "R = rand(9, 7, 1, 2, 0, 5);",
    ],
}
# Which of 0 and -0 these give depends on the order of the terms in dense kernels too.
ROUNDED = [
    *(
        f"R = {name}(X{axis});"
        for name in ("sum", "mean", "var", "stddev", "aggMin", "aggMax")
        for axis in ("", ", 0", ", 1")
    ),
    *("R = X @ Y;", "R = X @ D;", "R = D @ X;", "R = X @ c;", "R = r @ X;"),
    *("R = affine(X, D, r);", "R = affine(X, Y, r);"),
    *("R = syrk(X);", "R = gemv(X, c);", "R = norm(X);", "R = isSymmetric(X + t(X));"),
]


@pytest.fixture(autouse=True)
def small_matrices_stay_sparse(monkeypatch):
    monkeypatch.setattr(sparse, "pays", lambda shape, entries: entries < shape[0] * shape[1])
    monkeypatch.setattr(sparse, "_SMALL_REGION", 3 * N)
    monkeypatch.setattr(sparse.Csr, "wears_out", lambda self, cost: False)


@st.composite
def operands(draw):
    dtype, palette = draw(st.sampled_from(PALETTES))
    chance = np.random.default_rng(draw(st.integers(0, 2**32)))

    def cells(shape, share):
        values = chance.choice(np.array(palette, dtype), shape)
        return np.where(chance.random(shape) < share, values, dtype(0))

    arrays = {name: cells((N, N), chance.choice([0, 0.2, 0.5, 0.9])) for name in "ABD"}
    arrays["A"][2, 3] = arrays["B"][3, 2] = 0
    arrays |= {"r": cells((1, N), 0.9), "c": cells((N, 1), 0.9), "p": chance.integers(-4, N, 4)}
    return arrays, "X = {}; Y = {};".format(*chance.choice(SOURCES, 2))


def outcomes(arrays, setup, scripts, is_sparse):
    with pytest.MonkeyPatch.context() as patch:
        it = dp.Interpreter()
        it.update(arrays)
        if is_sparse:
            for name in "AB":
                cells = arrays[name]
                matrix = Matrix(sparse.Csr(from_dense(cells)), BY_DTYPE[cells.dtype])
                it._session.assign(name, matrix)
        else:
            patch.setattr(sparse, "pays", lambda shape, entries: False)
        it.run(setup)
        return [outcome(it, script) for script in scripts]


def outcome(it, script):
    try:
        it.run(script)
    except dp.DaphneError as error:
        return error.message
    value = it.peek("R")
    return (value.type if isinstance(value, Matrix) else type(value)), np.asarray(it["R"])


def compared(case, scripts):
    found, expected = (outcomes(*case, scripts, is_sparse) for is_sparse in (True, False))
    for script, ours, dense in zip(scripts, found, expected, strict=True):
        if isinstance(ours, str) or isinstance(dense, str):
            assert ours == dense, script
        else:
            assert ours[0] is dense[0], script
            yield script, ours[1], dense[1]


@pytest.mark.parametrize("family", EXACT)
@examples(10)
@given(operands())
def test_the_same_cells_down_to_the_sign_of_zero(family, case):
    assert_identical(case, EXACT[family])


def assert_identical(case, scripts):
    for script, found, expected in compared(case, scripts):
        np.testing.assert_array_equal(found, expected, script, strict=True)
        if expected.dtype.kind == "f":
            zeros = expected == 0
            assert (np.signbit(found[zeros]) == np.signbit(expected[zeros])).all(), script


@pytest.mark.parametrize("most_kinds", [2, signs.MOST_KINDS])
@examples(7)
@given(operands())
def test_the_same_cells_when_no_region_counts_as_small(most_kinds, case):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse, "_SMALL_REGION", 0)
        patch.setattr(signs, "MOST_KINDS", most_kinds)
        assert_identical(case, [*EXACT["writes"], *EXACT["moves"], *WITH_LINES])


@given(operands())
def test_the_same_aggregates_and_products(case):
    for script, found, expected in compared(case, ROUNDED):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, 1e-12, err_msg=script, strict=True)
        else:
            np.testing.assert_array_equal(found, expected, script, strict=True)


@pytest.mark.parametrize("name", ["sum", "mean", "aggMin", "aggMax"])
@pytest.mark.parametrize("axis", ["", ", 0", ", 1"])
def test_an_aggregate_of_minus_zeros_has_the_same_sign(name, axis):
    arrays = {"A": np.eye(N), "B": np.zeros((N, N))}
    scripts = [f"R = {name}({arg}{axis});" for arg in ("-A", "-B", "-t(B)")]
    for script, found, expected in compared((arrays, ""), scripts):
        assert (np.signbit(found) == np.signbit(expected)).all(), script
