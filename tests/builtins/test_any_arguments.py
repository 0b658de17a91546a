"""Whatever a builtin is given, it answers promptly with a well-formed result or a DaphneError.

The calls follow the declarations, so a new builtin is covered as soon as it is declared.
"""

import contextlib
import io
import itertools
import random
import signal

import numpy as np
import pytest

import daphne_py as dp
from daphne_kernels.system import memory
from daphne_py import interop
from daphne_py.builtins import BUILTINS
from daphne_py.builtins.site import Site
from daphne_py.values.containers import Dict, List, leaves
from daphne_py.values.frame import Frame
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import OF_SCALAR, STR
from effort import EFFORT

CALLS = 50 * EFFORT
SECONDS_FOR_A_CALL = 20
TYPES = ["bool", "si8", "ui8", "si32", "ui32", "si64", "ui64", "f32", "f64"]

SMALL = ["0", "1", "1", "1", "2", "2", "3", "4"]
EXTREMES = [
    *("-1", "-3", "0.5", "-0.0", "true", "false", "nan", "inf", "-inf", "nrow([1, 2])"),
    *("2147483648", "4294967297", "4611686018427387904", "18446744073709551615u"),
    *("9223372036854775807", "-9223372036854775808", "1.7e308", "-1.7e308", "5.0e-324"),
    *("as.si8(-128)", "as.ui8(255)", "as.ui32(7)", "as.f32(3.0e38)", "as.f32(1.0e-45)"),
]
TEXTS = ['""', '"a"', '"1.5"', '"%d {} é"']
SHAPES = [(1, 1), (1, 1), (2, 2), (2, 2), (4, 1), (1, 4), (2, 1), (1, 2), (2, 4), (3, 3)]
EMPTY_SHAPES = [(0, 0), (0, 1), (1, 0), (0, 4), (2, 0), (0, 2**50), (2**50, 0)]
FUNCTIONS = """
def same(x) { return x; }
def text(x) -> str { return "" + x; }
def twice(x) { return [x, x]; }
"""


def number(rng):
    return rng.choice(SMALL if rng.random() < 0.6 else EXTREMES)


def matrix(rng):
    if rng.random() < 0.25:
        rows, cols = rng.choice(EMPTY_SHAPES)
        cell = rng.choice([*TEXTS[:1], *(f"as.{each}(1)" for each in TYPES)])
        return f"fill({cell}, {rows}, {cols})"
    rows, cols = rng.choice(SHAPES)
    pool = rng.choice([SMALL, SMALL, SMALL, EXTREMES, [rng.choice(EXTREMES), "0"], TEXTS])
    literal = f"[{', '.join(rng.choices(pool, k=rows * cols))}]({rows}, {cols})"
    if pool is SMALL:
        literal = f"as.{rng.choice(TYPES)}({literal})"
    dims = rng.choice([f"{rows}, 1, {cols}", f"1, {rows}, {cols}, 1", "-1"])
    return rng.choice([literal, literal, literal, f"t({literal})", f"reshape({literal}, {dims})"])


def integers(rng):
    return f"[{number(rng)}, {number(rng)}]" if rng.random() < 0.2 else number(rng)


def frame(rng):
    """Labelled from `TEXTS`, so that a text argument often names a column."""
    rows = rng.choice([0, 1, 3, 3])

    def column():
        pool = rng.choice([SMALL, SMALL, EXTREMES, TEXTS])
        literal = f"[{', '.join(rng.choices(pool, k=3))}]"
        typed = f"as.{rng.choice(TYPES)}({literal})" if pool is SMALL else literal
        return f"{typed}[0:{rows}, ]"

    labels = rng.sample(TEXTS, rng.choice([0, 1, 2, 2, 4, 4]))
    literal = "{" + ", ".join(f"{label}: {column()}" for label in labels) + "}"
    return rng.choice([literal, literal, f'setColLabelsPrefix({literal}, "p")'])


def anything(rng):
    return rng.choice([number, number, matrix, matrix, matrix, text, matrix_list, frame])(rng)


def text(rng):
    return rng.choice(TEXTS)


def matrix_list(rng):
    return f"createList({matrix(rng)})"


def mixed_dict(rng):
    return f'dict("a", {matrix(rng)}, "1.5", createList({number(rng)}))'


FITTING = {
    **dict.fromkeys(["number", "size", "integer", "bool", "scalar"], number),
    "integers": integers,
    "matrix": matrix,
    "frame": frame,
    "str": text,
    "list": matrix_list,
    "dict": mixed_dict,
    "frame or dict": lambda rng: rng.choice([frame, frame, frame, mixed_dict])(rng),
    "list or dict": lambda rng: rng.choice([matrix_list, mixed_dict])(rng),
    "function": lambda rng: rng.choice(["same", "text", "twice"]),
}
TAME = {number: lambda rng: "1", integers: lambda rng: "1", matrix: lambda rng: "[1.0]"}


def arguments(builtin, rng):
    """Mostly of the declared kinds, and often all tame but one, to get past the first checks."""
    tame = rng.random() < 0.5
    odd_one = rng.choice(builtin.parameters or [None])
    for parameter in builtin.parameters:
        comes_before_variadic = (
            builtin.signature.variadic
            and parameter.python.kind is not parameter.python.KEYWORD_ONLY
        )
        make = FITTING.get(parameter.kind.name, anything)
        if tame and parameter is not odd_one:
            make = TAME.get(make, make)
        elif rng.random() < 0.1:
            make = anything
        if parameter.python.kind is parameter.python.VAR_POSITIONAL:
            yield from (make(rng) for _ in range(rng.choice([0, 1, 2, 3, 3, 3, 5])))
        elif parameter.name in builtin.signature.required or comes_before_variadic:
            yield make(rng)
        elif rng.random() < 0.6:
            yield f"{parameter.name}={make(rng)}"


def assert_well_formed(value):
    if isinstance(value, List | Dict):
        for leaf in leaves(value):
            assert_well_formed(leaf)
    elif isinstance(value, Function):
        assert value.name
    elif isinstance(value, Matrix) and value.is_sparse:
        stored = value.csr().stored
        stored.check_format()
        assert stored.has_canonical_format
        assert (stored.shape, stored.dtype) == (value.shape, value.type.dtype)
    elif isinstance(value, Matrix):
        assert type(value.to_host()) is np.ndarray
        assert value.to_host().ndim == 2
        assert (value.to_host().shape, value.to_host().dtype) == (value.shape, value.type.dtype)
        assert value.type is not STR or all(type(cell) is str for cell in value.to_host().flat)
    elif isinstance(value, Frame):
        assert len(set(value.labels)) == value.cols
        for column in value.columns:
            assert column.shape == (value.rows, 1)
            assert_well_formed(column)
    elif (scalar_type := OF_SCALAR[type(value)]).is_integer:
        limits = np.iinfo(scalar_type.dtype)
        assert limits.min <= value <= limits.max


class ShortOutput(io.StringIO):
    """Ends a script that prints at length, as a closed pipe would."""

    def write(self, text):
        if self.tell() > 10_000:
            raise dp.DaphneError("file", "enough output")
        return super().write(text)


@pytest.fixture
def strict_surroundings(tmp_path, monkeypatch):
    """Little memory, an alarm for hangs, and results compared with the shape promised for them."""

    def promised(site, operation, operands, *specs):
        result = original(site, operation, operands, *specs)
        if isinstance(result, Matrix):
            assert (result.shape, result.type) == specs[0]
        return result

    original = Site.apply
    monkeypatch.setattr(Site, "apply", promised)
    monkeypatch.setattr(interop, "packed", lambda results, *options: results)
    monkeypatch.setattr(memory, "available_bytes", lambda: 0)
    monkeypatch.chdir(tmp_path)
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the call hangs"))
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


@pytest.mark.usefixtures("strict_surroundings")
@pytest.mark.parametrize("name", sorted(BUILTINS))
def test_result_or_daphne_error(name):
    rng = random.Random(name)
    for _ in range(CALLS):
        forms = BUILTINS[name].forms
        form = rng.choice(forms) if len(forms) > 1 else forms[0]
        call = f"{name}({', '.join(arguments(form, rng))})"
        interpreter = dp.Interpreter(stdout=ShortOutput(), stderr=ShortOutput())
        if any(each.kind.name == "function" for each in BUILTINS[name].parameters):
            interpreter.run(FUNCTIONS)
        signal.alarm(SECONDS_FOR_A_CALL)
        try:
            for result in interpreter.eval(call):
                assert_well_formed(result)
        except dp.DaphneError as error:
            # Sizes must be refused before anything is allocated, and these calls all parse.
            if error.code == "syntax" or "out of memory" in error.message:
                pytest.fail(f"{call}: {error.message}")
        except BaseException as error:
            error.add_note(f"in {call}")
            raise


OTHER_VALUES = 'P = dict("a", [1.0]); L = createList([1.0], 2); def f(x) { return x; } g = f;'
PLAIN = {"matrix": "[1.0]", "frame": '{"a": [1]}', "str": '"a"', "list": "L", "dict": "P"}
PLAIN |= {"function": "g", "list or dict": "L", "matrix or frame": "[1.0]"}
FORMS = [
    *("? + 1", '"a" + ?', "? == ?", "[1.0] * ?", "? @ [1.0]", "[1.0] @ ?", "-?", "!?", "2 ^ ?"),
    *("? && 1", "[?]", "[?, 1]", "[1](?, 1)", '{"a": ?}', "{?: [1]}", '{["a"], [?]}', "?[0, 0]"),
    *("M[?, ]", "M[?:, ]", "M[[?, ]]", "F[, ?]", "F[?, ]", "F[[?, ]]", "L[?]", "L[?:]", "P[?]"),
    *("M[0, 0] = ?", "M[, ] = ?", "M[?, 0] = 1", "?[0, 0] = 1", "?[, ] = M", "P[?] = 1"),
    *("as.f64(?)", "as.matrix(?)", "as.scalar(?)", "as.frame(?)", "as.dict(?)", "as.function(?)"),
    *("if (?) print(1)", "for (i in 1:?) print(1)", 's = "a"; s = s + ?', "typed(?)"),
]


@pytest.mark.usefixtures("strict_surroundings")
def test_a_dict_a_list_or_a_function_as_each_argument():
    interpreter = dp.Interpreter(stdout=io.StringIO(), stderr=io.StringIO())
    interpreter.run(OTHER_VALUES)
    for name, builtin in BUILTINS.items():
        named = [
            each for each in builtin.parameters if each.python.kind is not each.python.KEYWORD_ONLY
        ]
        usual = [PLAIN.get(each.kind.name, "1") for each in named]
        for odd, (at, parameter) in itertools.product("PLg", enumerate(builtin.parameters)):
            given = [*usual[:at], odd, *usual[at + 1 :]]
            if parameter not in named:
                given = [*usual, f"{parameter.name}={odd}"]
            with contextlib.suppress(dp.DaphneError):
                for result in interpreter.eval(f"{name}({', '.join(given)})"):
                    assert_well_formed(result)


@pytest.mark.parametrize("odd", "PLg")
def test_a_dict_a_list_or_a_function_is_no_operand(odd):
    interpreter = dp.Interpreter()
    interpreter.run(OTHER_VALUES + 'M = [1.0]; F = {"a": M}; def typed(x: f64) { return x; }')
    for form in (*(each.replace("?", odd) for each in FORMS), f"{odd} ? 1 : 2", f"M ? {odd} : 2"):
        with pytest.raises(dp.DaphneError) as caught:
            interpreter.run(f"x = {form};" if form[0] == "{" else f"{form};")
        assert (form, caught.value.code, caught.value.line) == (form, "type-mismatch", 1)
