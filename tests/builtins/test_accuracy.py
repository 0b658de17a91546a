"""Results that rounding, wrapping or overflow could spoil, against exact arithmetic."""

import contextlib
import statistics
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from hypothesis import example, given
from hypothesis import strategies as st

import daphne_py as dp
from script_cases import cuda_device

INTEGERS = [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64]


def evaluate(expression, **inputs):
    return dp.run(f"R = {expression};", inputs)["R"]


def test_long_f32_sums_do_not_drift():
    x, count = np.full((400_000, 2), 0.7, np.float32), 400_000
    exact = (np.arange(1, count + 1) * float(x[0, 0])).astype(np.float32)
    np.testing.assert_array_equal(evaluate("cumSum(X)", X=x), np.c_[exact, exact], strict=True)
    script = """F = {"k": fill(1, nrow(X), 1), "v": X[, 0]};
        grouped = as.scalar(groupSum(F, "k", "v")[, 1]);
        J, rows = groupJoin({"id": [1]}, F, "id", "k", "v"); joined = as.scalar(J[, 1]);"""
    found = dp.run(script, {"X": x})
    assert found["grouped"] == found["joined"] == exact[-1]
    growth = np.full((count, 1), 1.00001, np.float32)
    last = evaluate("cumProd(X)", X=growth)[-1, 0]
    assert last == pytest.approx(float(growth[0, 0]) ** count, 2e-7)


@pytest.mark.parametrize("product", ["t(X) @ v", "t(v) @ X", "t(v) @ X[, 0]", "(t(X) + 0) @ v"])
@pytest.mark.parametrize("count", [4097, 20_000, 500_001])
def test_f32_products_with_a_vector_do_not_drift(product, count):
    x, v = np.full((count, 3), 0.1, np.float32), np.ones((count, 1), np.float32)
    np.testing.assert_allclose(evaluate(product, X=x, v=v), count / 10, 5e-5)


@pytest.mark.parametrize("dtype", INTEGERS[:4])
def test_sums_of_narrow_integers_are_si64(dtype):
    most = int(np.iinfo(dtype).max)
    script = """F = {"k": X[, 0], "v": X[, 0]}; registerView("f", F);
        grouped = as.scalar(groupSum(F, "k", "v")[, 1]);
        queried = as.scalar(sql("SELECT sum(f.v) FROM f"));
        counted = aggMax(ctable(X[, 0] * 0, X[, 0] * 0, as.scalar(X[0, 0])));
        stored = sum(S); difference = sum(X) - sum(rbind(X, X));"""
    sparse = scipy.sparse.diags_array(np.full(300, most, dtype), dtype=dtype).tocsr()
    found = dp.run(script, {"X": np.full((300, 1), most, dtype), "S": sparse})
    assert {found[name] for name in ("grouped", "queried", "counted", "stored")} == {300 * most}
    assert found["difference"] == -300 * most


@given(st.sampled_from(INTEGERS), st.data())
def test_integer_powers_are_exact_or_saturate(dtype, data):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    exponent = data.draw(st.integers(max(least, -3), 70))
    root = int(most ** (1 / max(exponent, 1)))
    near = [0, 1, -1, 2, -2, root - 1, root, root + 1, -root, -root - 1, least, most]
    bases = [each for each in near if least <= each <= most and (each or exponent >= 0)]
    wanted = [min(max(int(Fraction(each) ** exponent), least), most) for each in bases]
    x, n = np.array(bases, dtype), dtype(exponent)
    for call in ("X ^ n", "X ^ fill(n, nrow(X), 1)"):
        assert evaluate(call, X=x, n=n).ravel().tolist() == wanted
    assert [evaluate("x ^ n", x=each, n=n) for each in x] == wanted


def test_the_parity_of_a_huge_exponent_counts():
    assert evaluate("(-1) ^ 9007199254740993") == -1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(st.integers(-500, 500), st.integers(1, 99), st.integers(0, 3000), st.integers(0, 3))
def test_seq_of_decimals_has_the_nearest_floats_and_its_end(dtype, start, step, steps, places):
    for direction in (step, -step):
        wanted = ((start + direction * np.arange(steps + 1)) / 10**places).astype(dtype)
        inc = dtype(direction / 10**places)
        for stop in (wanted[-1], wanted[-1] + inc / 2):
            found = evaluate("seq(a, b, c)", a=wanted[0], b=stop, c=inc)
            np.testing.assert_array_equal(found.ravel(), wanted, strict=True)


@pytest.mark.parametrize(
    ("call", "count", "last"),
    [
        ("seq(0.0f, 100000.0f, 0.1f)", 1_000_001, 100_000),
        ("seq(0.0, 50000.0, 0.1)", 500_001, 50_000),
        ("seq(0.0, 1.0, 0.1f)", 11, 1),
        ("seq(0.0, 1.0, 1.0 / 49)", 50, 1),
        ("seq(0.0, 1.0e-15, 3.0e-16)", 4, pytest.approx(9e-16, 1e-15, 0)),
        ("seq(0.0f, 16777215.0f, 4096.0f)", 4096, 4095 * 4096),
    ],
)
def test_seq_neither_loses_nor_passes_its_end(call, count, last):
    found = evaluate(call)
    assert (len(found), found[-1, 0]) == (count, last)


def spread_cases():
    ramp = np.arange(30.0) % 7
    constants = [np.full(30, each) for each in (0.7, 0, 1e308, -1e-310, 1e17 / 3)]
    return np.column_stack([*constants, ramp, ramp * 1e300, ramp * 1e-300, 1e15 + ramp / 8])


@pytest.mark.parametrize("place", ["dense", "sparse", "cuda"])
def test_spread_is_zero_for_equal_values_and_never_overflows(place):
    x = spread_cases()
    if place == "sparse":
        x = np.c_[x, np.zeros((30, 3000))]
    script = "cols = stddev(X, 1); rows = stddev(t(X), 0); all = stddev(X); one = var(X[, 0]);"
    if place == "cuda":
        with cuda_device():
            found = dp.run(script, {"X": x}, device="cuda")
            found = {**found, "cols": found["cols"].get(), "rows": found["rows"].get()}
    else:
        found = dp.run(script, {"X": scipy.sparse.csr_array(x) if place == "sparse" else x})
    wanted = [statistics.pstdev(column) for column in x.T[:10].tolist()]
    for name in ("cols", "rows"):
        np.testing.assert_allclose(found[name].ravel()[:10], wanted, 1e-14)
    assert found["all"] == pytest.approx(statistics.pstdev(x.ravel().tolist()), 1e-13)
    assert found["one"] == 0


def in_units(matrix, chance, rows, cols):
    size = len(matrix)
    down, across = (10.0 ** chance.integers(-each, each + 1, size) for each in (rows, cols))
    return matrix * down[:, None] * across, down, across


UNITS = st.sampled_from([(0, 0), (0, 14), (14, 0), (14, 14)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(st.sampled_from([2, 3, 4, 10, 17, 60]), UNITS, st.booleans(), st.integers(0, 999))
def test_a_matrix_that_is_singular_up_to_rounding_is_refused(dtype, size, units, is_gram, seed):
    chance = np.random.default_rng(seed)
    data = chance.normal(size=(500 if is_gram else size, size))
    data[:, -1] = data[:, :-1] @ chance.normal(size=size - 1)
    system = in_units(data.T @ data if is_gram else data, chance, *units)[0].astype(dtype)
    for call in ("inverse(A)", "solve(A, fill(1.0, nrow(A), 1))"):
        with pytest.raises(dp.DaphneError, match="singular"):
            evaluate(call, A=system)


@example(60, (14, 0), 0.125, 0)
@given(st.sampled_from([2, 3, 4, 10, 17, 60]), UNITS, st.floats(0, 1), st.integers(0, 999))
def test_rows_and_columns_in_any_units_solve(size, units, density, seed):
    chance = np.random.default_rng(seed)
    regular = chance.uniform(-1, 1, (size, size)) * (chance.random((size, size)) < density)
    regular = chance.permutation(regular + size * np.eye(size))
    system, down, across = in_units(regular, chance, *units)
    wanted = chance.uniform(1, 2, size)
    found = evaluate("solve(A, b)", A=system, b=regular @ wanted * down)
    np.testing.assert_allclose(found.ravel() * across, wanted, 4e-9)


def test_nan_in_a_system_is_passed_on():
    assert np.isnan(evaluate("solve([nan, 1, 1, 1](2, 2), [1, 2])")).all()


def test_an_ill_conditioned_matrix_still_solves():
    hilbert = 1 / (np.arange(10)[:, None] + np.arange(10) + 1)
    np.testing.assert_allclose(evaluate("solve(A, sum(A, 0))", A=hilbert), 1, 1e-2)


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        (np.int64(1), np.float64(0.5), np.float64),
        (np.float32(0.5), np.int64(3), np.float32),
        (np.int64(2**24 + 1), np.float32(0.5), np.float64),
        (np.int8(-1), np.uint8(200), np.int64),
        (np.int64(2**53 + 1), np.float64(2), np.int64),
        (np.bool_(True), np.int8(5), np.int8),
    ],
)
def test_columns_of_two_types_keep_their_values(first, second, dtype):
    for call in ('as.matrix({"a": [a], "b": [b]})', 'as.matrix(rbind({"x": [a]}, {"x": [b]}))'):
        found = evaluate(call, a=first, b=second)
        assert (found.dtype, found.ravel().tolist()) == (dtype, [first.item(), second.item()])


def test_numbers_beside_text_keep_their_digits():
    found = evaluate('as.matrix(rbind({"x": ["n/a"]}, {"x": [3.4e-9, 0.5, 1.0 / 3, nan]}))')
    assert found.ravel().tolist() == ["n/a", "3.4e-09", "0.500000", repr(1 / 3), "nan"]
    assert evaluate('as.matrix({"x": [1.0e-9f], "id": ["007"]})').tolist() == [["1e-09", "007"]]


@pytest.mark.parametrize("call", ['as.matrix({"a": A, "b": B})', 'rbind({"x": A}, {"x": B})'])
def test_columns_that_no_type_holds_are_refused(call):
    with pytest.raises(dp.DaphneError, match=r"no (one )?type holds"):
        evaluate(call, A=np.array([2**53 + 1]), B=np.array([0.5]))


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("held", ["dense", "sparse", "cuda"])
@pytest.mark.parametrize("operand", ["X", "X * 1"])
def test_a_mean_whose_sum_overflows(held, operand):
    x = np.array([[1.5e308, 1e-300, np.inf], [1.5e308, 3e-300, 1], [0, 2e-300, 1]])
    script = f"C = mean({operand}, 1); m = mean(X[, 0] * 1);"
    with cuda_device() if held == "cuda" else contextlib.nullcontext():
        it = dp.Interpreter("cuda" if held == "cuda" else "cpu")
        it["X"] = scipy.sparse.csr_array(x) if held == "sparse" else x
        it.run(script)
        found = [it.eval(f"as.scalar({each})") for each in ("C[0, 0]", "C[0, 1]", "C[0, 2]", "m")]
    assert found == pytest.approx([1e308, 2e-300, np.inf, 1e308], 1e-15, 0)
