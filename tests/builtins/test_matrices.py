"""Aggregation, ordering, coding and sequences against plain Python loops."""

import collections
import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import daphne_py as dp

INTEGERS = [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float32, np.float64]


@st.composite
def matrices(draw, dtypes=(*INTEGERS, *FLOATS), cols=None):
    """With many ties, the ends of the type, and NaN; laid out by row or by column."""
    dtype = draw(st.sampled_from(dtypes))
    if dtype is object:
        cells = st.text("abé", max_size=2)
    elif dtype in FLOATS:
        cells = st.integers(-8, 8).map(lambda n: n / 4) | st.just(math.nan)
    else:
        cells = st.integers(0, 4) | st.sampled_from([np.iinfo(dtype).min, np.iinfo(dtype).max])
    shape = draw(st.integers(1, 7)), cols or draw(st.integers(1, 4))
    return draw(arrays(dtype, shape, elements=cells)).copy(draw(st.sampled_from("CF")))


def evaluate(expression, **variables):
    interpreter = dp.Interpreter()
    interpreter.update(variables)
    return interpreter.eval(expression)


def assert_cells(found, expected, dtype):
    np.testing.assert_array_equal(found, np.array(expected, dtype), strict=True)


def wrapped(value, dtype):
    if dtype.kind == "f":
        return value
    least = np.iinfo(dtype).min
    return (value - least) % 256**dtype.itemsize + least


def widened(dtype):
    return np.dtype(np.int64) if dtype.kind != "f" and dtype.itemsize < 8 else dtype


def skipping_nan(pick):
    return lambda cells: pick((x for x in cells if x == x), default=math.nan)


def variance(cells):
    mean = sum(map(float, cells)) / len(cells)
    return sum((x - mean) ** 2 for x in cells) / len(cells)


def lines(matrix, axis):
    return {None: [matrix.ravel().tolist()], 0: matrix.tolist(), 1: matrix.T.tolist()}[axis]


def assert_aggregates(matrix, axis):
    dtype = matrix.dtype
    fraction = np.dtype(np.float32 if dtype == np.float32 else np.float64)
    smallest, largest = skipping_nan(min), skipping_nan(max)

    def position(pick):
        return lambda cells: 0 if math.isnan(best := pick(cells)) else cells.index(best)

    oracles = {
        "sum": (lambda cells: wrapped(sum(cells), widened(dtype)), widened(dtype)),
        "aggMin": (smallest, dtype),
        "aggMax": (largest, dtype),
        "mean": (lambda cells: sum(map(float, cells)) / len(cells), fraction),
        "var": (variance, fraction),
        "stddev": (lambda cells: variance(cells) ** 0.5, fraction),
    }
    if axis is not None:
        oracles["idxMin"] = position(smallest), np.dtype(np.uint64)
        oracles["idxMax"] = position(largest), np.dtype(np.uint64)
    for name, (oracle, result) in oracles.items():
        found = evaluate(f"[{name}(X)]" if axis is None else f"{name}(X, {axis})", X=matrix)
        expected = np.array([oracle(cells) for cells in lines(matrix, axis)], result)
        expected = expected.reshape((1, -1) if axis else (-1, 1))
        if result.kind == "f":
            # Sums of the ends of a 64-bit type round at about 2^-53 of those ends.
            noise = 1e-14 * float(np.abs(np.nan_to_num(matrix.astype(float))).max())
            noise **= 2 if name == "var" else 1
            np.testing.assert_allclose(found, expected, 1e-6, noise, strict=True, err_msg=name)
        else:
            assert_cells(found, expected, result)


@pytest.mark.parametrize("axis", [None, 0, 1])
@given(matrices())
def test_aggregates(axis, matrix):
    assert_aggregates(matrix, axis)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_aggregates_of_a_tall_narrow_matrix(dtype, axis):
    matrix = np.random.default_rng(1).integers(-99, 99, (9001, 3)).astype(dtype)
    if dtype is np.float32:
        matrix[:5000, 0] = matrix[-1, :2] = math.nan
    assert_aggregates(matrix, axis)


def test_a_long_f32_sum_does_not_drift():
    found = evaluate("sum(fill(as.f32(0.1), 300000, 20), 1)")
    np.testing.assert_allclose(found, 30000, 1e-6)


@given(matrices())
def test_running_aggregates(matrix):
    for name, step in {
        "cumSum": operator.add,
        "cumProd": operator.mul,
        "cumMin": lambda *pair: skipping_nan(min)(pair),
        "cumMax": lambda *pair: skipping_nan(max)(pair),
    }.items():
        dtype = widened(matrix.dtype) if name in ("cumSum", "cumProd") else matrix.dtype
        expected = [
            [wrapped(value, dtype) for value in itertools.accumulate(column, step)]
            for column in matrix.T.tolist()
        ]
        assert_cells(evaluate(f"{name}(X)", X=matrix).T, expected, dtype)


@given(matrices([*INTEGERS, *FLOATS, object]), st.data())
def test_order(matrix, data):
    key = st.tuples(st.integers(0, matrix.shape[1] - 1), st.booleans())
    keys = data.draw(st.lists(key, min_size=1, max_size=3))
    positions = list(range(len(matrix)))
    for column, ascending in reversed(keys):
        cells = matrix[:, column].tolist()
        known = [row for row in positions if cells[row] == cells[row]]
        known.sort(key=cells.__getitem__, reverse=not ascending)
        positions = known + [row for row in positions if row not in known]
    written = ", ".join(str(part).lower() for parts in zip(*keys, strict=True) for part in parts)
    assert_cells(evaluate(f"order(X, {written}, true)", X=matrix).T, [positions], np.uint64)
    found = evaluate(f"order(X, {written}, false)", X=matrix)
    assert_cells(found, matrix[positions], matrix.dtype)


@given(matrices([*INTEGERS, *FLOATS, object], cols=1), st.booleans())
def test_recode(column, keep_order):
    cells = [x if x == x else math.inf for x in column.ravel().tolist()]  # NaN is one, last value
    distinct = sorted(set(cells)) if keep_order else list(dict.fromkeys(cells))
    codes, values = evaluate("recode(X, k)", X=column, k=keep_order)
    assert_cells(codes, [[distinct.index(x)] for x in cells], np.int64)
    assert_cells(values, [[math.nan if x == math.inf else x] for x in distinct], column.dtype)


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=20),
    st.sampled_from([*INTEGERS, *FLOATS]),
    st.sampled_from([np.float64(0.5), np.float32(-2), np.int64(3), np.uint8(2)]),
    st.tuples(st.integers(-1, 6), st.integers(-1, 6)),
)
def test_ctable(pairs, dtype, weight, sizes):
    counts = collections.Counter(pairs)
    rows, cols = (n if n >= 0 else 1 + max(p[i] for p in pairs) for i, n in enumerate(sizes))
    expected = [[counts[y, x] * weight.item() for x in range(cols)] for y in range(rows)]
    call = f"ctable(X[, 0], X[, 1], w, {sizes[0]}, {sizes[1]})"
    found = evaluate(call, X=np.array(pairs, dtype), w=weight)
    assert_cells(found, np.reshape(expected, (rows, cols)), widened(weight.dtype))


@given(
    st.lists(st.integers(-1, 4), min_size=1, max_size=4).filter(any),
    st.sampled_from([*INTEGERS, *FLOATS]),
    st.data(),
)
def test_one_hot(widths, dtype, data):
    row = st.tuples(*(st.integers(0, width - 1 if width > 0 else 99) for width in widths))
    rows = data.draw(st.lists(row, min_size=1, max_size=5))
    expected = [
        [
            cell
            for value, width in zip(row, widths, strict=True)
            for cell in ([value] if width < 0 else [value == k for k in range(width)])
        ]
        for row in rows
    ]
    found = evaluate("oneHot(X, W)", X=np.array(rows, dtype), W=np.array([widths]))
    assert_cells(found, expected, dtype)


@given(
    matrices(),
    st.sampled_from([1, 2, 4, 8]),
    st.sampled_from([-300, -2, -0.5, 0, np.uint64(1), np.float32(1.5)]),
    st.sampled_from([2, np.uint64(4), 3.5, 1000]),
)
def test_bin(matrix, bins, low, high):
    start, width = Fraction(float(low)), Fraction(float(high) - float(low)) / bins
    edges = [start + k * width for k in range(1, bins)]
    expected = [[sum(x > e for e in edges) if x == x else x for x in r] for r in matrix.tolist()]
    found = evaluate(f"bin(X, {bins}, a, b)", X=matrix, a=low, b=high)
    assert_cells(found, expected, matrix.dtype)


@given(st.sampled_from(INTEGERS), st.data())
def test_integer_seq(dtype, data):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    start, stop = data.draw(st.tuples(*[st.integers(least, most)] * 2))
    step = data.draw(st.integers(least, most).filter(lambda n: abs(n) > abs(stop - start) // 300))
    found = evaluate("seq(a, b, c)", a=dtype(start), b=dtype(stop), c=dtype(step))
    assert_cells(found.T, [range(start, stop + (1 if step > 0 else -1), step)], dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("bits", [3, 7, 24, 31])
def test_integer_products_are_exact_and_wrap_at_64_bits(dtype, bits):
    rng = np.random.default_rng(bits)
    x, y = (rng.integers(-(2**bits), 2**bits, (17, cols)).astype(dtype) for cols in (16, 18))
    result = widened(x.dtype)
    for call, other in (("t(X) @ Y", y), ("syrk(X)", x)):
        expected = [
            [wrapped(sum(map(operator.mul, left, right)), result) for right in other.T.tolist()]
            for left in x.T.tolist()
        ]
        assert_cells(evaluate(call, X=x, Y=y), expected, result)
