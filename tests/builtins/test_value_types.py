"""Casts and cell-wise operations in every value type, against Python's own arithmetic.

Each operation runs on scalars and on 1x1 matrices, which must agree in value and in type.
"""

import itertools
import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daphne_py as dp

# In the order of promotion.
DTYPES = {
    "bool": np.bool_,
    "si8": np.int8,
    "ui8": np.uint8,
    "si32": np.int32,
    "ui32": np.uint32,
    "si64": np.int64,
    "ui64": np.uint64,
    "f32": np.float32,
    "f64": np.float64,
}
FLOATS = ("f32", "f64")
PRINTED = dict(
    zip(
        DTYPES,
        "bool int8_t uint8_t int32_t uint32_t int64_t uint64_t float double".split(),  # noqa: SIM905
        strict=True,
    )
)


class UndefinedError(Exception):
    """The script must stop with a domain error."""


def limits(name):
    return int(np.iinfo(DTYPES[name]).min), int(np.iinfo(DTYPES[name]).max)


def cast(value, name):
    if name == "bool":
        return value != 0
    if name == "f64":
        return float(value)
    if name == "f32":
        # Beyond 2^60, an integer rounded twice may land on the wrong side of a tie.
        if isinstance(value, int) and (spare := abs(value).bit_length() - 24) > 0:
            value = round(Fraction(value, 2**spare)) * 2**spare
        with np.errstate(over="ignore"):
            return float(np.float32(float(value)))
    least, most = limits(name)
    if not isinstance(value, float):
        return (value - least) % (most - least + 1) + least
    if math.isnan(value):
        raise UndefinedError
    return int(min(max(value, least), most))


def corners(name):
    if name == "bool":
        return [False, True]
    if name in FLOATS:
        below_half = float(np.nextafter(DTYPES[name](0.5), 0))
        usual = [0.0, -0.0, 0.5, -2.5, 1.0, -1.0, 2.0, 7.25, below_half, 2.0**23 + 1, 2.0**63]
        return [*usual, float(np.finfo(DTYPES[name]).max), math.inf, -math.inf, math.nan]
    return sorted({cast(value, name) for value in (0, 1, 2, 7, -1, -3, *limits(name))})


def values(name):
    if name in FLOATS:
        return st.sampled_from(corners(name)) | st.floats(width=int(name[1:]))
    return st.booleans() if name == "bool" else st.integers(*limits(name))


def ieee(function):
    """As C computes it in double, where Python's `math` would raise."""

    def compute(*operands):
        with np.errstate(all="ignore"):
            return float(function(*np.array([[float(x), 0] for x in operands]))[0])

    return compute


def quotient(a, b):
    if isinstance(a, float):
        return ieee(np.divide)(a, b)
    if not b:
        raise UndefinedError
    return math.trunc(Fraction(a, b))


def remainder(a, b):
    if isinstance(a, float):
        return math.nan if math.isinf(a) or not b else math.fmod(a, b)
    return a - quotient(a, b) * b


def unless_nan(pick):
    # Adding zero hides which of 0 and -0 is picked, which depends on the processor.
    return lambda a, b: pick(a, b) + 0 if a == a and b == b else math.nan


def power(base, exponent):
    if isinstance(exponent, int) and abs(exponent) > 99:  # as a float, it would lose its parity
        exponent = (1000 if exponent > 0 else -1000) + exponent % 2
    return ieee(np.power)(base, exponent)


BINARY = {
    "{} + {}": operator.add,
    "{} - {}": operator.sub,
    "{} * {}": operator.mul,
    "{} / {}": quotient,
    "{} % {}": remainder,
    "{} ^ {}": power,
    "log({}, {})": ieee(lambda a, b: np.log(a) / np.log(b)),
    "min({}, {}) + false": unless_nan(min),
    "max({}, {}) + false": unless_nan(max),
    "{} == {}": operator.eq,
    "{} != {}": operator.ne,
    "{} < {}": operator.lt,
    "{} <= {}": operator.le,
    "{} > {}": operator.gt,
    "{} >= {}": operator.ge,
    "{} && {}": lambda a, b: bool(a and b),
    "{} || {}": lambda a, b: bool(a or b),
}


def whole(function):
    def compute(x):
        if not isinstance(x, float) or not math.isfinite(x):
            return x
        return math.copysign(function(Fraction(x)), x)

    return compute


def within(low, high, function):
    def compute(x):
        if x < low or x > high:
            raise UndefinedError
        return ieee(function)(x)

    return compute


KEEPING_TYPE = {
    "+": lambda x: x,
    "-": operator.neg,
    "minus": operator.neg,
    "!": operator.not_,
    "abs": abs,
    "sign": lambda x: (x > 0) - (x < 0) if x == x else x,
    "isNan": lambda x: x != x,
    "floor": whole(math.floor),
    "ceil": whole(math.ceil),
    "round": whole(lambda x: math.floor(abs(x) + Fraction(1, 2))),
}
FRACTIONAL = {
    "sqrt": within(0, math.inf, np.sqrt),
    "ln": within(0, math.inf, np.log),
    "asin": within(-1, 1, np.arcsin),
    "acos": within(-1, 1, np.arccos),
    "atan": math.atan,
    **{name: ieee(getattr(np, name)) for name in ("exp", "sin", "cos", "tan")},
    **{name: ieee(getattr(np, name)) for name in ("sinh", "cosh", "tanh")},
}


def assert_computes(template, operands, oracle, result, exact=True):
    """`operands` are pairs of a value and its type; each is tried as a scalar and as a matrix."""
    interpreter = dp.Interpreter()
    for letter, (value, name) in zip("ab", operands, strict=False):
        interpreter[letter] = DTYPES[name](value)
        interpreter[letter.upper()] = np.array([[value]], DTYPES[name])
    # A 1x1 matrix may take a scalar's shortcut, so one of two cells is needed to reach the kernel.
    through_kernel = ("rbind(A, A)", "B")[: len(operands)]
    for letters in (*itertools.product(*["aA", "bB"][: len(operands)]), through_kernel):
        expression = template.format(*letters)
        try:
            expected = cast(oracle(), result)
        except UndefinedError:
            with pytest.raises(dp.DaphneError, match=r"error\[domain\]"):
                interpreter.eval(expression)
            continue
        found = interpreter.eval(expression)
        if "".join(letters).islower():
            assert interpreter.eval(f"typeOf({expression})") == PRINTED[result], operands
        else:
            shape = 1 + (letters is through_kernel), 1
            assert (found.shape, found.dtype) == (shape, DTYPES[result]), (expression, operands)
            found = found[-1].item()
        if exact or not expected:
            assert repr(found) == repr(expected), (expression, operands)
        else:
            tolerance = 1e-6 if result == "f32" else 1e-14
            assert found == pytest.approx(expected, tolerance, 0, True), (expression, operands)


def assert_binary(template, left, right):
    common = max(left[1], right[1], key=list(DTYPES).index)
    if "log" in template and common != "f32":
        common = "f64"
    result = "ui64" if common in FLOATS and template[3] in "&|" else common
    operands = cast(left[0], common), cast(right[0], common)
    exact = "^" not in template and "log" not in template
    assert_computes(template, [left, right], lambda: BINARY[template](*operands), result, exact)


@pytest.mark.parametrize("template", BINARY)
def test_binary_corner_cases_in_one_type(template):
    for name in DTYPES:
        pairs = list(itertools.product(corners(name), repeat=2))
        if name not in ("si64", "f64"):  # those two have shortcuts of their own
            pairs = random.Random(template).choices(pairs, k=16)
        for a, b in pairs:
            assert_binary(template, (a, name), (b, name))


@pytest.mark.parametrize("template", BINARY)
def test_binary_promotes_every_pair_of_types(template):
    rng = random.Random(template)
    for pair in itertools.permutations(DTYPES, 2):
        assert_binary(template, *((rng.choice(corners(name)), name) for name in pair))


typed_values = st.sampled_from(list(DTYPES)).flatmap(lambda n: st.tuples(values(n), st.just(n)))


@given(typed_values, typed_values)
def test_binary_on_any_values(left, right):
    for template in ("{} + {}", "{} - {}", "{} * {}", "{} / {}", "{} % {}", "{} < {}"):
        assert_binary(template, left, right)


@pytest.mark.parametrize("function", KEEPING_TYPE | FRACTIONAL)
def test_unary(function):
    exact = function in KEEPING_TYPE
    oracle = (KEEPING_TYPE | FRACTIONAL)[function]
    for name in DTYPES:
        result = name if exact or name == "f32" else "f64"
        for x in corners(name):
            assert_computes(function + "({})", [(x, name)], lambda x=x: oracle(x), result, exact)


@pytest.mark.parametrize("target", DTYPES)
def test_cast_corner_cases(target):
    for name in DTYPES:
        for x in corners(name):
            assert_computes(f"as.{target}({{}})", [(x, name)], lambda x=x: x, target)


@given(typed_values)
def test_cast_any_value(operand):
    value, name = operand
    for target in DTYPES:
        assert_computes(f"as.{target}({{}})", [operand], lambda: value, target)
    out = dp.run(f"s = as.str(a); b = as.{name}(s);", {"a": DTYPES[name](value)})
    assert out["s"] == format(value, "f" if name in FLOATS else "d")
    assert repr(out["b"]) == repr(cast(float(out["s"]), name) if name in FLOATS else value)


@pytest.mark.parametrize("template", BINARY)
def test_sizes_act_alike_as_scalars_and_in_matrices(template):
    interpreter = dp.Interpreter()
    interpreter.run("n = nrow([1, 2, 3]); N = [n];")
    for other, flip in itertools.product(["n", "-7", "2.5", "as.si32(2)", "2u"], [1, -1]):
        scalar, matrix = (template.format(*[size, other][::flip]) for size in "nN")
        assert repr(interpreter.eval(scalar)) == repr(interpreter.eval(matrix).item()), scalar
        assert interpreter.eval(f"typeOf([{scalar}]) == typeOf({matrix})"), scalar


@pytest.mark.parametrize("template", BINARY)
@pytest.mark.parametrize("name", ["bool", "si8", "ui64", "f32"])
def test_overwriting_a_large_temporary_changes_no_result(template, name):
    interpreter = dp.Interpreter()
    cells = np.random.default_rng(0).integers(1, 5, (2, 130, 130)).astype(DTYPES[name])
    interpreter["A"], interpreter["B"] = cells
    expected = interpreter.eval(template.format("A", "B"))
    for operands in (("abs(A)", "B"), ("A", "abs(B)")):
        found = interpreter.eval(template.format(*operands))
        np.testing.assert_array_equal(found, expected, strict=True)


def test_f32_scalars_have_the_bits_of_f32_matrices():
    values = np.random.default_rng(0).lognormal(0, 20, 200)
    it = dp.Interpreter()
    it.run("def root(x) { return sqrt(as.f32(x)); }")
    with np.errstate(over="ignore"):
        expected = np.sqrt(values.astype(np.float32))
    assert [it.call("root", float(value)) for value in values] == expected.tolist()
    with pytest.raises(dp.DaphneError, match="sqrt"):
        it.call("root", -1.0)


@pytest.mark.parametrize("template", ["{} + {}", "{} - {}", "{} * {}", "{} / {}", "min({}, {})"])
@pytest.mark.parametrize("sizes", [("a", "b"), ("b", "a"), ("big", "big")])
def test_two_sizes_give_what_the_kernel_gives(template, sizes):
    """The subtraction shows whether the result is signed."""
    start = "a = nrow(seq(1, 3)); b = nrow(seq(1, 2000)); big = b * b * b;"
    scalars, cells = template.format(*sizes), template.format(*(f"[{n}, {n}]" for n in sizes))
    found = dp.run(f"{start} s = {scalars}; m = {cells}; t = s - 2^62; n = m - 2^62;")
    assert (found["s"], found["t"]) == (found["m"][0, 0], found["n"][0, 0])
