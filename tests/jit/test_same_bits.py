"""Fused or compiled, every operation gives the bits that it gives in the evaluator."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daphne_py as dp
from effort import examples

UNARY = [
    *("exp", "tanh", "sin", "cos", "tan", "atan", "sinh", "cosh", "round", "floor", "sign", "-"),
]
FORMULAS = [
    *(f"{name}(x)" for name in UNARY),
    *("ln(abs(x))", "sqrt(abs(x))", "asin(x % 1)", "acos(x % 1)", "log(abs(x), x * x + 2)"),
    *("x ^ 2", "x ^ (x * 0 + 2)", "abs(x) ^ 0.5f", "abs(x) ^ 0.3f", "x ^ 3", "x ^ -1", "2 ^ x"),
    *("x % 0.3f", "min(x, -x)", "max(x, -x)", "x / (x + 1)"),
]


def assert_same_bits(script, inputs, *signs):
    it = dp.Interpreter(profile=True)
    it.update(inputs)
    it.run(script)
    for sign in signs:
        assert sign in it.profile_report()
    for name, value in dp.run(script, inputs, jit=False).items():
        found, wanted = np.asarray(it[name]), np.asarray(value)
        np.testing.assert_array_equal(found, wanted, name, strict=True)
        zeros = wanted == 0
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(wanted[zeros]), name)


def awkward(dtype):
    chance, limits = np.random.default_rng(1), np.finfo(dtype)
    edges = [0, -0.0, 1, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal, 89, -745]
    spread = [chance.normal(0, scale, 150) for scale in (1e-9, 0.3, 3, 300)]
    return np.concatenate([edges, *spread, 1 + spread[0], np.exp(spread[2] * 5)]).astype(dtype)


def on_every_path(formula):
    return f"""def f(x) {{ return ({formula}) * 1 * 1; }}
        fused = f(X); scalars = map(X, f);
        cells = +fused; for (i in 0:nrow(X) - 1) cells[i, 0] = f(X[i, 0]);"""


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("formula", FORMULAS)
def test_functions(formula, dtype):
    signs = "::fused", "map compiled", "loop compiled"
    assert_same_bits(on_every_path(formula), {"X": awkward(dtype)}, *signs)


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integer_powers(dtype):
    values = [0, 1, 2, 3, 5, 7, 8, 11, 12, 15, 16, 31, 39, 63, 64, 65, 46341, 3037000500, 2**63 - 1]
    values = np.array([*values, *(-each for each in values), -(2**63)]).astype(dtype)
    bases, exponents = (each.ravel() for each in np.meshgrid(values, values))
    script = """R = +B; for (i in 0:nrow(B) - 1) R[i, 0] = as.scalar(B[i, 0]) ^ as.scalar(E[i, 0]);
        squares = (B * B / (B + !B)) ^ two;"""
    inputs = {"B": bases, "E": exponents, "two": np.array(2).astype(dtype)[()]}
    assert_same_bits(script, inputs, "loop compiled", "::fused")


@pytest.mark.parametrize("dtype", ["float64", "float32", "int32"])
def test_aggregates(forced, dtype):
    """The order of a sum follows the layout, so `later` also shows that the results lie alike."""
    shapes = [(1, 17_000), (17_000, 1), (17_000, 3), (2, 17_000), (17, 9), (130, 40), (9, 2500)]
    shapes += [(16_400, 65), (300, 129), (64, 600), (3, 8192), (50, 200)]
    script = """Y = (X * 3 < Z) * X + (X * 3 - Z); later = sum(Y);
        all = sum(X * 3 - Z); rows = sum(X * 3 - Z, 0); cols = mean(X * 3 - Z, 1);"""

    @examples(20)
    @given(st.sampled_from(shapes), st.sampled_from(["CC", "FF", "CF", "FC"]), st.booleans())
    def check(shape, orders, is_broadcast):
        chance = np.random.default_rng(math.prod(shape))
        # Terms of very different sizes that cancel, so that any other order shows even in f32.
        x, z = chance.normal(size=(2, *shape)) * 100
        if dtype != "int32":
            huge = np.resize([1e12, -1e12], shape[0] * shape[1] // 2 * 2)
            x.reshape(-1)[: huge.size] += huge * (np.arange(huge.size) // 2 % 3 == 0)
        x, z = x.astype(dtype, orders[0]), z.astype(dtype, orders[1])
        assert_same_bits(script, {"X": x, "Z": z[:1] if is_broadcast else z}, "::fused")

    check()


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_extremes_of_zeros(dtype):
    x = np.random.default_rng(0).choice([0.0, -0.0, np.nan], (40, 37)).astype(dtype)
    x[0], x[1] = 0.0, -0.0
    calls = [f"{name}(X * 1{axis})" for name in ("aggMin", "aggMax") for axis in ("", ", 0", ", 1")]
    script = "".join(f"R{i} = {call};" for i, call in enumerate(calls))
    assert_same_bits(script, {"X": x}, "::fused")
    found = dp.run(script, {"X": x})
    assert np.signbit(found["R1"][:3, 0]).tolist() == [False, True, True]
    assert np.signbit(found["R4"][:3, 0]).tolist() == [False, True, False]


def test_a_statement_keeps_its_answer_when_its_loop_gets_hot():
    script = """L = fill(0.0, 40, 2);
        for (i in 0:39) { L[i, 0] = sum(X * 0.1 + X); L[i, 1] = aggMin(floor(log(P, 2))); }"""
    x = np.random.default_rng(0).normal(size=(600, 500))
    it = dp.Interpreter(profile=True)
    it.update({"X": x, "P": np.full(x.shape, 2048, np.float32)})
    it.run(script)
    assert "::fused" in it.profile_report()
    assert it["L"].tolist() == [[it["L"][0, 0], 11]] * 40


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_vector_functions_are_accurate_and_alike_fused_or_not(dtype, order):
    x = np.resize(awkward(dtype), (401, 403)).astype(dtype, order)
    it = dp.Interpreter(profile=True, threads=3)
    for name, function in ("exp", np.exp), ("tanh", np.tanh), ("ln", np.log):
        it["X"] = x = np.abs(x) if name == "ln" else x
        it.run(f"lone = {name}(X); fused = X; for (i in 0:50) fused = {name}(X * 1) * 1;")
        assert "::fused" in it.profile_report()
        np.testing.assert_array_equal(it["fused"], it["lone"], strict=True)
        with np.errstate(all="ignore"):
            wanted = function(x.astype(np.longdouble)).astype(dtype)
        np.testing.assert_array_equal(np.isnan(it["lone"]), np.isnan(wanted))
        np.testing.assert_array_max_ulp(np.nan_to_num(it["lone"]), np.nan_to_num(wanted), 3)
    x[1, -1], x[-1, 0] = -2, -3
    with pytest.raises(dp.DaphneError, match="not -2"):
        dp.run("L = ln(X);", {"X": x}, threads=3)
