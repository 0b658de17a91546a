"""The statistics against NumPy and pandas, on seeded data with NaN, ties and no cells."""

import warnings

import numpy as np
import pandas as pd
import pytest

import daphne_py as dp

SHAPES = [(0, 3), (3, 0), (1, 1), (2, 3), (9, 4), (4100, 19)]


@pytest.fixture(params=SHAPES, ids=str)
def tables(request):
    """One of fractions, one with ties, and one with NaN, in one column throughout."""
    rng = np.random.default_rng(request.param)
    plain = rng.normal(1000, 1, request.param)
    gaps = np.where(rng.random(request.param) < 0.3, np.nan, plain)
    gaps[:, 2:3], gaps[:, 3:4] = np.nan, plain[:, 3:4]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy's, about empty slices
        yield [plain, rng.integers(-2, 3, request.param), gaps]


def same(expression, cells, expected, **tolerance):
    found = dp.run(f"R = {expression};", {"X": cells})["R"]
    assert np.size(found) == np.size(expected), expression
    tolerance = {"rtol": 1e-12} | tolerance
    np.testing.assert_allclose(np.ravel(found), np.ravel(expected), **tolerance, err_msg=expression)


@pytest.mark.parametrize(("axis", "along"), [("", None), (", 0", 1), (", 1", 0)])
def test_aggregates(tables, axis, along):
    for x in tables:
        if along == 1:
            x = x[:50]  # NumPy's quantiles with NaN take each row in turn
        for name, function in (("sum", np.nansum), ("mean", np.nanmean), ("median", np.nanmedian)):
            same(f"{name}(X{axis}, skipNan=true)", x, function(x, along))
        same(f"var(X{axis}, skipNan=true, ddof=1)", x, np.nanvar(x * 1.0, along, ddof=1), rtol=1e-9)
        same(f"stddev(X{axis}, ddof=1)", x, np.std(x, along, ddof=1), rtol=1e-9)
        same(f"median(X{axis})", x, np.median(x, along) if x.size else np.mean(x, along), rtol=0)
        for p in (0, 0.37, 1):
            plain, known = (
                f(x, p, along) if x.size else np.mean(x, along)
                for f in (np.quantile, np.nanquantile)
            )
            same(f"quantile(X, {p}{axis})", x, plain, rtol=0)
            same(f"quantile(X, {p}{axis}, skipNan=true)", x, known, rtol=0)


def test_sorting_and_counting(tables):
    for x in tables:
        same("sort(X)", x, np.sort(x, 0), rtol=0)
        same("sort(X, 0, descending=true)", x, -np.sort(-x, 1), rtol=0)
        same("unique(X)", x, np.unique(x), rtol=0)
        same('valueCounts(X)["count"] + 0', x, pd.Series(x.ravel()).value_counts(dropna=False))


def test_pairs_of_columns(tables):
    for x in tables:
        frame, spoiled = pd.DataFrame(x), np.isnan(x).any(0)
        for name, expected in (("cov", frame.cov()), ("cor", frame.corr())):
            same(f"{name}(X, skipNan=true)", x, expected, atol=1e-10)
            same(
                f"{name}(X)", x, np.where(spoiled | spoiled[:, None], np.nan, expected), atol=1e-10
            )


@pytest.mark.parametrize("outlier", [0, 1.69e9, -1e200, np.inf])
def test_rows_outside_a_pair_do_not_touch_it(outlier):
    times = [1.7e9, 1.7e9 + 1, 1.7e9 + 3, 1.7e9 + 4, outlier]
    x = np.array([times, [1, 2, 4, 3, np.nan], [0.1] * 4 + [7], [5, 3, 0, 1, np.nan]]).T
    with np.errstate(invalid="ignore"):
        for name, expected in (("cov", np.cov(x[:4].T)), ("cor", np.corrcoef(x[:4].T))):
            same(f"{name}(X, skipNan=true)[[1, 3], ]", x, expected[[1, 3]], atol=1e-15)


def test_covariances_of_many_blocks_of_rows():
    x = np.random.default_rng(0).normal(5, 2, (30_001, 20))
    same("cov(X)", x, np.cov(x.T), atol=1e-13)


def test_describe(tables):
    for x in tables:
        if x.size:
            same("as.matrix(describe(X)[, 4:])", x, pd.DataFrame(x).describe().T.values[:, 1:])


def test_options_inside_a_fused_expression():
    x = np.random.default_rng(0).random((700_000, 10))
    x[::7] = np.nan
    same("mean(X * 2 + 1, 1, skipNan=true)", x, np.nanmean(x * 2 + 1, 0), rtol=1e-10)


def test_check_follows_shapes():
    script = """
    def typed(M: matrix<f64>) { return M; }
    X = rand(50, 4, 0.0, 1.0, 1.0, -1);
    F = {"a": X[, 0]};
    F["b"] = round(F["a"], 2) * median(X) + var(X, ddof=1) + mean(X, skipNan=true);
    A = cbind(F["b"], encodeOneHot(F["a"], [1, 2]), sort(X), createList(sum(X)) + F["a"]);
    print(format("{:.2f}", sum(A) + typed(createList(sum(X)))));
    B = cbind(F["b"], sort(X)) @ cor(X, skipNan=true);
    """
    assert [(each.line, each.code) for each in dp.Interpreter().check(script)] == [
        (8, "shape-mismatch")
    ]
