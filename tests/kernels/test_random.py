"""`rand` against a generator that takes one word at a time, and the other random builtins."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daphne_py as dp
from daphne_kernels.reference import random as kernels

INTEGERS = [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64]
WORD = 2**32


def twister(seed):
    """The words of MT19937."""
    state = [seed % WORD]
    for i in range(1, 624):
        state.append((1812433253 * (state[-1] ^ state[-1] >> 30) + i) % WORD)
    while True:
        for i in range(624):
            joined = state[i] & 0x80000000 | state[(i + 1) % 624] & 0x7FFFFFFF
            word = state[i] = state[(i + 397) % 624] ^ joined >> 1 ^ joined % 2 * 0x9908B0DF
            word ^= word >> 11
            word ^= word << 7 & 0x9D2C5680
            word ^= word << 15 & 0xEFC60000
            yield word ^ word >> 18


def below(words, choices):
    while True:
        if choices > WORD:
            value = below(words, (choices - 1) // WORD + 1) * WORD + next(words)
            if value < choices:
                return value
        else:
            value, rest = divmod(next(words) * choices, WORD)
            if rest >= WORD % choices:
                return value


def non_zero(words, low, high):
    kind = type(low)
    while True:
        if kind is np.float64:
            value = (next(words) + next(words) * WORD) / WORD**2 * (high - low) + low
        elif kind is np.float32:
            value = kind(next(words) / WORD) * (high - low) + low
        else:
            value = int(low) + below(words, int(high) - int(low) + 1)
        if value:
            return value


def expected_cells(count, low, high, sparsity, seed):
    values, places = twister(seed), twister(3 * seed)
    dense = sparsity >= 0.5
    cells = [non_zero(values, low, high) if dense else 0 for _ in range(count)]
    wanted = math.floor((1 - Fraction(sparsity) if dense else Fraction(sparsity)) * count + 0.5)
    for i in range(count):
        if wanted and below(places, count) % (count - i) < wanted:
            cells[i] = 0 if dense else non_zero(values, low, high)
            wanted -= 1
    return cells


def evaluate(expression, **variables):
    interpreter = dp.Interpreter()
    interpreter.update(variables)
    return interpreter.eval(expression)


def assert_stream(rows, cols, low, high, sparsity, seed):
    found = evaluate(f"rand({rows}, {cols}, a, b, s, {seed})", a=low, b=high, s=sparsity)
    assert (found.shape, found.dtype) == ((rows, cols), low.dtype)
    assert found.ravel().tolist() == expected_cells(rows * cols, low, high, sparsity, seed)


@st.composite
def ranges(draw, kind):
    if kind in INTEGERS:
        least, most = np.iinfo(kind).min, np.iinfo(kind).max
        near = st.integers(max(least, -3), 3) | st.sampled_from([least, most, most // 3 * 2])
        ends = st.integers(least, most) | near
    else:
        ends = st.integers(-8000, 8000).map(lambda n: n / 7)
    return [kind(end) for end in sorted(draw(st.tuples(ends, ends).filter(any)))]


@pytest.mark.parametrize("kind", [*INTEGERS, np.float32, np.float64])
@given(
    data=st.data(),
    shape=st.tuples(st.integers(1, 12), st.integers(1, 12)),
    sparsity=st.integers(0, 16).map(lambda n: n / 16),
    seed=st.integers(0, 2**40) | st.integers(-1000, -2),
)
def test_rand_follows_the_stream(kind, data, shape, sparsity, seed):
    assert_stream(*shape, *data.draw(ranges(kind)), sparsity, seed)


@pytest.mark.parametrize("sparsity", [1 / 64, 0.375, 0.5, 0.875, 1.0])
@pytest.mark.parametrize(
    "ends", [np.array([-1.0, 1.0]), np.array([-1, 1], np.int8), np.array([1, 2**63 + 2**40], "u8")]
)
def test_the_stream_continues_across_chunks(ends, sparsity, monkeypatch):
    monkeypatch.setattr(kernels, "_CHUNK", 200)
    assert_stream(37, 41, *ends, sparsity, 11)


# What libstdc++ 12 draws from std::mt19937(7), zeros left out: the first value and the 70,000th.
@pytest.mark.parametrize(
    ("kind", "low", "high", "first", "last"),
    [
        (np.float64, -2.5, 7, -0.34027878783528509, 2.6504528981473578),
        (np.float32, -2.5, 7, -1.7750712633132935, 3.3623476028442383),
        (np.int8, -128, 127, -109, 17),
        (np.uint8, 0, 255, 19, 111),
        (np.int32, -2 * 10**9, 10**9, -1771075127, -1804528837),
        (np.uint32, 0, 2**32 - 1, 327741615, 2650377898),
        (np.int64, 0, 2**32, 976413892, 3505727676),
        (np.int64, -5 * 10**9, 9 * 10**9, -4023586108, 7936585510),
        (np.int64, -(2**63), 2**63 - 1, -7815732517915138876, -3143092013033158420),
        (np.uint64, 1, 13 * 10**18, 10138944342860507639, 1334978066658457523),
    ],
)
def test_rand_agrees_with_libstdcxx(kind, low, high, first, last):
    found = evaluate("rand(70000, 1, a, b, 1, 7)", a=kind(low), b=kind(high))
    assert found[[0, -1], 0].tolist() == [first, last]


def test_the_stream_for_huge_sparse_matrices(monkeypatch):
    call = "rand(200, 500, 1, 9, 0.005, 3)"
    usual = evaluate(call)
    monkeypatch.setattr(kernels, "_OWN_STREAM_CELLS", 1000)
    found = evaluate(call)
    assert np.count_nonzero(found) == 500
    assert 200 < np.count_nonzero(found[:100]) < 300
    assert (found == evaluate(call)).all()
    assert (found != usual).any()


def test_a_range_wider_than_the_largest_float():
    found = evaluate("rand(1000, 1, -1.5e308, 1.5e308, 1, 1)")
    assert np.isfinite(found).all()
    assert 400 < (found > 0).sum() < 600


@pytest.mark.parametrize(
    "call", ["rand(9, 9, 0.0, 1.0, 1, $s)", "randNormal(9, 9, seed=$s)", "sample(1.0, 81, 1, $s)"]
)
def test_only_a_seed_repeats(call):
    first, again, free, free_again = (
        dp.Interpreter().eval(call, {"s": seed}).tolist() for seed in (5, 5, -1, -1)
    )
    assert first == again
    assert free != free_again


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_normal_values(kind):
    found = evaluate("randNormal(400, 250, m, s, 1)", m=kind(3), s=kind(2))
    assert (found.shape, found.dtype) == ((400, 250), kind)
    assert (found.mean(), found.std()) == pytest.approx((3, 2), abs=0.03)
    assert (abs(found - 3) < 2).mean() == pytest.approx(math.erf(0.5**0.5), abs=0.01)


@given(
    kind=st.sampled_from([*INTEGERS, np.float32, np.float64]),
    size=st.integers(1, 40),
    room=st.integers(0, 80),
    replace=st.booleans(),
    seed=st.integers(0, 99),
)
def test_sample_stays_in_range(kind, size, room, replace, seed):
    found = evaluate(f"sample(n, {size}, r, {seed})", n=kind(size + room), r=replace)
    assert (found.shape, found.dtype) == ((size, 1), kind)
    assert 0 <= found.min() <= found.max() < size + room
    assert replace or len(set(found.flat)) == size
