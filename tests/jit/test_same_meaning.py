"""With compilation forced on and off, a script gives the same values and the same errors."""

import os
import random
from pathlib import Path

import numpy as np
import pytest

import daphne_py as dp
from daphne_kernels.simd import units
from random_programs import fusion_script, loop_script, outcome
from script_cases import cases, run_case

pytestmark = pytest.mark.usefixtures("forced")
PROGRAMS = int(os.environ.get("DAPHPY_TEST_PROGRAMS", "90"))
FILES = sorted(Path(__file__).parents[1].glob("scripts/**/*.daph"))


@pytest.mark.parametrize(
    ("generate", "sign"), [(loop_script, "loop compiled"), (fusion_script, "::fused")]
)
def test_random_programs(generate, sign, monkeypatch):
    compiled = failing = 0
    for seed in range(PROGRAMS):
        monkeypatch.setenv(units.CAP_VARIABLE, units.runnable()[seed % len(units.runnable())].name)
        script = generate(random.Random(seed))
        result, profile = outcome(script)
        assert result == outcome(script, jit=False)[0], f"seed {seed}:\n{script}"
        compiled += sign in profile
        failing += result[0] is not None
    assert compiled > PROGRAMS * 0.6
    assert PROGRAMS * 0.1 < failing < PROGRAMS * 0.7


@pytest.mark.parametrize(
    "script", [case for file in FILES for case in cases(file.read_text("utf-8"), file.stem)]
)
def test_script_cases(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_case(script)


def ulps(ours, exact):
    ordinary = np.isfinite(exact) & (exact != 0)
    np.testing.assert_array_equal(ours[~ordinary], exact[~ordinary])
    np.testing.assert_array_equal(np.signbit(ours[exact == 0]), np.signbit(exact[exact == 0]))
    return np.abs((ours[ordinary] - exact[ordinary]) / np.spacing(exact[ordinary])).max()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "formula",
    [
        *("exp(x)", "ln(abs(x))", "tanh(x)", "log(abs(x), x * x + 2)", "abs(x) ^ 0.3f", "x ^ 2"),
        *(
            "sin(x)",
            "cos(x)",
            "tan(x)",
            "atan(x)",
            "sinh(x)",
            "cosh(x)",
            "asin(x % 1)",
            "acos(x % 1)",
        ),
    ],
)
def test_functions_agree_within_4_ulp(formula, dtype):
    chance, limits = np.random.default_rng(1), np.finfo(dtype)
    edges = [
        0,
        -0.0,
        1,
        np.inf,
        -np.inf,
        np.nan,
        limits.max,
        limits.smallest_subnormal,
        709.7,
        -745,
    ]
    spread = [chance.normal(0, scale, 2000) for scale in (1e-9, 0.3, 3, 300)]
    x = np.concatenate([edges, *spread, 1 + spread[0], np.exp(spread[2] * 5)]).astype(dtype)
    script = f"def f(x) {{ return {formula} * 1; }} fused = f(X); compiled = map(X, f);"
    ours, plain = dp.run(script, {"X": x}), dp.run(script, {"X": x}, jit=False)
    for name in ("fused", "compiled"):
        assert ulps(ours[name], plain[name]) <= 4, name
