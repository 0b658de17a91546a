"""Cell-wise formulas as launches of a schedule."""

import numpy as np
import pytest

from daphne_kernels.fusion import Fault, Formula, Step
from daphne_kernels.registry import Slower
from daphne_kernels.simd.fused import kernel, lone
from daphne_kernels.simd.schedule.builder import Schedule

F32 = np.dtype(np.float32)
CELLS = np.random.default_rng(0).normal(size=(131, 150)).astype(F32)
LAYOUTS = {
    "whole": CELLS[:, :75].copy(),
    "slice": CELLS[:, 3:78],
    "reversed": CELLS[::-1, ::2],
    "by column": np.asfortranarray(CELLS[:, 75:]),
    "row": CELLS[:1, :75],
    "column": CELLS[:, :1],
    "number": np.array(3, F32),
}


def scheduled(kernel, *operands, is_forced=False):
    schedule = Schedule(is_forced)
    given = [schedule.given(each) if type(each) is np.ndarray else each for each in operands]
    found = kernel.scheduler(schedule, *given)
    if type(found) is Slower:
        return None
    return schedule.program(found).run([each for each in operands if type(each) is np.ndarray])[0]


@pytest.mark.parametrize(
    ("first", "second"), [*(("whole", each) for each in LAYOUTS), ("by column", "row")]
)
def test_operands_of_any_layout(first, second):
    steps = [Step("operand", F32, (at,)) for at in range(3)]
    steps += Step("subtract", F32, (0, 1)), Step("relu", F32, (3,)), Step("add", F32, (4, 2))
    left, right = LAYOUTS[first], LAYOUTS[second]
    found = scheduled(kernel.fuse, Formula(tuple(steps), left.shape), left, right, np.float32(2))
    np.testing.assert_array_equal(found, np.maximum(left - right, 0) + 2, strict=True)


def test_a_lone_function_and_its_fault():
    assert scheduled(lone.ln, abs(CELLS)) is None
    found = scheduled(lone.ln, abs(CELLS), is_forced=True)
    np.testing.assert_array_max_ulp(found, np.log(np.float64(abs(CELLS))).astype(F32), 3)
    with pytest.raises(Fault):
        scheduled(lone.ln, CELLS, is_forced=True)
