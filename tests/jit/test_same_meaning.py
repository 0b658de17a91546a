"""With compilation forced on and off, a script gives the same values and the same errors."""

import random
from pathlib import Path

import pytest

from daphne_kernels.simd import units
from daphne_py.runtime.jit import trees
from effort import EFFORT
from random_programs import fusion_script, loop_script, outcome, slice_script
from script_cases import cases, run_case

pytestmark = pytest.mark.usefixtures("forced")
PROGRAMS = 44 * EFFORT
FILES = sorted(Path(__file__).parents[1].glob("scripts/**/*.daph"))


@pytest.mark.parametrize(
    ("generate", "sign", "programs"),
    [
        (loop_script, "loop compiled", PROGRAMS * 2 // 3),
        (slice_script, "loop compiled", PROGRAMS // 2),
        (fusion_script, "::fused", PROGRAMS),
    ],
)
def test_random_programs(generate, sign, programs, monkeypatch):
    if generate is slice_script:  # a fused sum has the order of a long one
        monkeypatch.setattr(trees, "MIN_CELLS", 10**6)
    compiled = failing = 0
    for seed in range(programs):
        monkeypatch.setenv(units.CAP_VARIABLE, units.runnable()[seed % len(units.runnable())].name)
        script = generate(random.Random(seed))
        result, profile = outcome(script)
        assert result == outcome(script, jit=False)[0], f"seed {seed}:\n{script}"
        compiled += sign in profile
        failing += result[0] is not None
    assert compiled > programs * 0.6
    assert programs * 0.1 < failing < programs * 0.7


@pytest.mark.parametrize(
    "script", [case for file in FILES for case in cases(file.read_text("utf-8"), file.stem)]
)
def test_script_cases(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_case(script)
