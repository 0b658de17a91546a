"""Fused expressions and compiled loops on the device cuda."""

import random

import numpy as np
import pytest

import daphne_py as dp
from cuda.kernel_cases import column_major, needs_kernels, spaced_out
from daphne_kernels.cuda import fused, launch
from daphne_kernels.simd import units
from effort import EFFORT
from random_programs import fusion_script, loop_script, outcome
from script_cases import ON_GPU, cuda_device

pytestmark = [needs_kernels, pytest.mark.usefixtures("forced", "cupy")]
needs_llvm = pytest.mark.skipif(not units.host(), reason="loops need llvmlite")
PROGRAMS = (150 if ON_GPU else 15) * EFFORT


@pytest.fixture
def cupy():
    with cuda_device() as module:
        yield module


def profile_of(script):
    """The profile on the device, once the outcome is seen to be the evaluator's on both sides."""
    result, profile = outcome(script, device="cuda")
    assert result == outcome(script, device="cuda", jit=False)[0], script
    assert result == outcome(script, jit=False)[0], script
    return profile


def test_random_formulas():
    profiles = [profile_of(fusion_script(random.Random(seed))) for seed in range(PROGRAMS)]
    assert sum("::fused" in profile for profile in profiles) > PROGRAMS * 0.6


@needs_llvm
def test_random_loops():
    for seed in range(PROGRAMS // 3):
        profile_of(loop_script(random.Random(seed)))


@pytest.mark.parametrize("layout", [lambda array: array, column_major, spaced_out])
@pytest.mark.parametrize("shape", [(9001, 3), (3, 9001), (70, 130), (1, 5000), (5000, 1)])
def test_aggregates_of_many_parts(cupy, monkeypatch, shape, layout):
    monkeypatch.setattr(fused, "_FILLING_THREADS", 2048)
    monkeypatch.setattr(launch, "MOST_BLOCKS", 5)
    x = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
    script = "Y = X * 2 - m; a = sum(X * 2 - m); R = mean(X * 2 - m, 0); C = aggMin(X * 2 - m, 1);"
    inputs = {"X": layout(cupy.asarray(x)), "m": x[:1]}
    found = dp.run(script, inputs, device="cuda")
    wanted = dp.run(script, inputs | {"X": x}, jit=False)
    assert found["a"] == wanted["a"]
    for name in "YRC":
        np.testing.assert_array_equal(found[name].get(), wanted[name], strict=True)


def test_a_sum_has_the_same_bits_fused_or_not():
    x = np.random.default_rng(0).normal(size=(90, 700))
    script = "a = sum(X * 3 + X); R = sum(X * 3 + X, 0); C = sum(X * 3 + X, 1);"
    found, plain = (dp.run(script, {"X": x}, device="cuda", jit=jit) for jit in (True, False))
    assert found["a"] == plain["a"]
    for name in "RC":
        np.testing.assert_array_equal(found[name].get(), plain[name].get())


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 2e-15)])
def test_library_functions(dtype, tolerance):
    x = np.random.default_rng(1).uniform(2, 9, (3, 50)).astype(dtype)
    script = "Y = exp(X) * ln(X) * tanh(X) * log(X, X + 1) + relu(X) ^ 2;"
    found = dp.run(script, {"X": x}, device="cuda")["Y"].get()
    np.testing.assert_allclose(found, dp.run(script, {"X": x}, jit=False)["Y"], tolerance)


@pytest.mark.parametrize(
    "script",
    [
        "X = [9223372036854775807, -9223372036854775808, 3]; R = abs(-X) * X / -1 + X % -1 - 5;",
        "X = [1e300, -1e300, -0.5, 2147483647.5]; R = as.si32(X) + as.ui8(X) + as.ui64(X);",
        "X = [1.0, nan](1, 2); R = aggMax(rbind(X, X) * 2, 1); S = as.si8(X * 2) + 1;",
        "X = [2, 0]; R = sum(4 / X + 1);",
        "X = t([1.0, -1.0]); R = sqrt(X) * 2 + fill(1.0, 0, 2);",
    ],
)
def test_edges(script):
    profile_of(script)


def test_a_tree_is_one_kernel_and_nothing_crosses():
    profile = profile_of("X = fill(1.5, 4, 5); m = fill(2, 1, 5);\nY = (X - m) / 3 * X + 1;")
    (line,) = (line for line in profile.splitlines() if "::fused" in line)
    assert (line.count("::"), "transfer" in line) == (1, False)


def test_more_operands_than_a_kernel_takes(monkeypatch):
    monkeypatch.setattr(fused, "_MOST_OPERANDS", 2)
    profile_of("X = [1, 2]; Y = X * 2 + 3; a = sum(X * 2 + 3);")


@needs_llvm
@pytest.mark.parametrize(
    ("before", "is_compiled"),
    [("X = [1, 2];", True), ("X = [1, 2]; sum(X);", False), ("X = fill(1, 2, 1);", False)],
)
def test_a_loop_is_compiled_unless_its_matrix_has_been_to_the_device(before, is_compiled):
    script = f"Y = fill(1, 2, 2); {before} for (i in 0:9) X[i % 2, 0] = X[0, 0] + i; a = sum(X);"
    assert ("loop compiled" in profile_of(script)) == is_compiled
