import tracemalloc
from functools import reduce
from operator import add

import numpy as np
import pytest

import daphne_py as dp
from daphne_kernels.fusion import Formula, Step
from daphne_kernels.simd import units
from daphne_kernels.simd.fused.plan import FusedPlan
from daphne_kernels.simd.runtime import compiler
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.system import buffers
from random_programs import outcome


def test_small_work_is_not_compiled():
    script = "X = fill(1.0, 300, 300); for (i in 1:{}) Y = X * 2 + X;"
    assert "+::not fused, as too little work" in outcome(script.format(3))[1]
    assert "+::fused" in outcome(script.format(200))[1]


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(70_001, 3), (3, 70_001), (600, 1100), (200_003, 1)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_many_tiles_against_numpy_on_any_number_of_threads(dtype, shape, order):
    chance = np.random.default_rng(2)
    x, m = (
        chance.normal(size=shape).astype(dtype, order),
        chance.normal(size=(1, shape[1])).astype(dtype),
    )
    script = """Y = (X - m) * X;
        rows = sum((X - m) ^ 2, 0); cols = mean((X - m) ^ 2, 1); all = sum((X - m) ^ 2);"""
    one, three = (dp.run(script, {"X": x, "m": m}, threads=count) for count in (1, 3))
    squares, tolerance = np.square(x - m).astype(np.float64), 1e-6 if dtype == np.float32 else 1e-13
    np.testing.assert_array_equal(one["Y"], (x - m) * x)
    np.testing.assert_allclose(one["rows"][:, 0], squares.sum(1), tolerance)
    np.testing.assert_allclose(one["cols"][0], squares.mean(0), tolerance)
    np.testing.assert_allclose(one["all"], squares.sum(), tolerance)
    for name in one:
        np.testing.assert_array_equal(one[name], three[name])


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize(
    ("formula", "results"),
    [("(X - 1) / N * X + (X > 0 ? sqrt(X) : as.f32(N))", 1), ("sum((X - N) ^ 2, 0)", 0)],
)
def test_only_the_result_is_allocated(formula, results):
    it = dp.Interpreter()
    it.run(f"X = fill(1.0, 2000, 500); N = fill(2, 2000, 500); def f(X, N) {{ return {formula}; }}")
    it.eval("f(X, N)")
    buffers.release()
    tracemalloc.start()
    it.eval("f(X, N)")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (results + 0.05) * 8_000_000


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(1, 700), (3, 5000), (5000, 9), (40, 300), (1000, 50)])
def test_sums_along_an_axis_add_first_to_last_as_daphne_does(jit, order, shape):
    x = np.random.default_rng(3).normal(size=shape).copy(order)
    out = dp.run("rows = sum(X * 3, 0); cols = sum(X * 3, 1);", {"X": x}, jit=jit)
    for name, lines in (("rows", x * 3), ("cols", x.T * 3)):
        assert out[name].ravel().tolist() == [reduce(add, line) for line in lines.tolist()]


@pytest.mark.usefixtures("forced")
def test_nothing_moves_across_the_clock_or_a_call():
    for later in ("now()", "loud()"):
        script = f'def loud() {{ print("ran"); return 1; }} X = [1, 2]; Y = (X * X + X) * {later};'
        assert "+::fused, *::reference" in outcome(script)[1]
    error, output, _ = outcome(script.replace("X * X + X", "X / (X - 1)"))[0]
    assert ("division by zero" in error, output) == (True, "")


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("later", ["X @ X", "1 / 0", "X + [1, 2, 3]", "ln(X - 9) + 1"])
def test_the_first_of_two_errors_is_the_one_reported(later):
    script = f"def f(X) {{ return sqrt(X - 5) * 2 + ({later}); }}\nY = f([1, 2]);"
    result = outcome(script)[0]
    assert "sqrt needs" in result[0]
    assert result == outcome(script, jit=False)[0]


@pytest.mark.usefixtures("forced")
def test_a_very_long_tree_and_one_with_strings():
    script = f'X = [1, 2]; Y = {" + ".join(["X"] * 300)}; Z = (X * 2 + 1) + "!" == "3!";'
    assert outcome(script)[0] == outcome(script, jit=False)[0]


@pytest.mark.parametrize("unit", units.UNITS.values(), ids=units.UNITS)
def test_no_unit_contracts_a_product_and_a_sum(unit):
    f64 = np.dtype(np.float64)
    steps = Step("operand", f64, (0,)), Step("multiply", f64, (0, 0)), Step("add", f64, (1, 0))
    plan = FusedPlan(unit, steps, ("dense",), None, None, Formula(steps, (1, 1)).accumulator)
    assembly = compiler.assembly(GeneratedKernel(plan).source(), unit)
    assert "mul" in assembly
    assert not any(word in assembly for word in ("fmadd", "fmla"))
