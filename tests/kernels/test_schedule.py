"""Sequences of launches: their order, their memory, and what is kept between runs."""

from typing import NamedTuple

import numpy as np
import pytest

from daphne_kernels.fusion import Fault
from daphne_kernels.registry import Cannot, Slower
from daphne_kernels.simd import units
from daphne_kernels.simd.codegen.builder import TaskCode
from daphne_kernels.simd.runtime import tasks
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.simd.schedule import arena
from daphne_kernels.simd.schedule.builder import Schedule
from daphne_kernels.simd.schedule.kernel import Scheduled
from daphne_kernels.simd.schedule.places import Home
from daphne_kernels.system import threads

SIZE = 1 << 12


class MirrorPlan(NamedTuple):
    unit: units.VectorUnit


class Mirror(GeneratedKernel):
    """Adds each cell to its mirror image, so that a task needs what another has written."""

    def _generate(self):
        code = TaskCode(self.unit, 8, 5)
        left, right, target, size, flag = code.arguments
        for at in code.tasks():
            total = (code.floats(left) + at).load(1) + (code.floats(right) + (size - at - 1)).load(
                1
            )
            (code.floats(target) + at).store(total)
            with code.when(total.first_exceeds(code.constant(1e100))):
                code.integers(flag).add_atomically(1)
        return code


MIRROR = Mirror(MirrorPlan(units.required()))


def mirrored(schedule, left, right, flag=None, only_if=None, result=None):
    result = result or schedule.empty(left.shape, left.dtype)
    arguments = left, right, result, left.size, flag or schedule.fault
    schedule.launch(MIRROR, arguments, left.size, work=1e6, only_if=only_if)
    return result


def numbers(seed=0):
    return np.random.default_rng(seed).normal(size=SIZE)


@pytest.mark.parametrize("team", [1, 2, 5])
@pytest.mark.parametrize("work_per_call", [tasks.WORK_PER_CALL, 300_000, 2_500_000])
def test_each_launch_sees_all_of_the_one_before(team, work_per_call, monkeypatch):
    monkeypatch.setattr(threads, "count", lambda: team)
    monkeypatch.setattr(tasks, "WORK_PER_CALL", work_per_call)
    schedule = Schedule()
    older, newer = schedule.given(numbers()), schedule.given(numbers())
    expected = [numbers(1), numbers(2)]
    for _ in range(60):
        older, newer = newer, mirrored(schedule, older, newer)
        expected = [expected[1], expected[0] + expected[1][::-1]]
    program = schedule.program(newer)
    assert program.flags.start < 4 * 8 * SIZE  # three temporaries live at a time
    for _ in range(5):
        np.testing.assert_array_equal(program.run([numbers(1), numbers(2)])[0], expected[1])


def test_python_between_launches_may_keep_a_view():
    schedule, x = Schedule(), numbers()
    given = schedule.given(x)
    (view,) = schedule.call(
        lambda cells: cells, [mirrored(schedule, given, given)], (x.shape, x.dtype)
    )
    later = mirrored(schedule, mirrored(schedule, given, view), view)
    found = schedule.program(later, view.part(0, 3, 7)).run([x])
    once = x + x[::-1]
    np.testing.assert_array_equal(found[0], x + once[::-1] + once[::-1])
    np.testing.assert_array_equal(found[1], once[3:7])


def test_a_flag_decides_on_a_later_launch_and_a_fault_is_raised():
    schedule = Schedule()
    x, y, flag = schedule.given(numbers()), schedule.given(numbers()), schedule.flag()
    result = mirrored(schedule, x, x, flag)
    program = schedule.program(mirrored(schedule, y, y, only_if=flag, result=result))
    ones, huge = np.ones(SIZE), np.full(SIZE, 1e200)
    assert program.run([huge, 5 * ones])[0][0] == 10
    assert program.run([ones, huge])[0][0] == 2
    with pytest.raises(Fault):
        program.run([huge, huge])


@pytest.mark.parametrize("is_kept", [True, False])
def test_what_is_derived_from_kept_operands_is_computed_once(is_kept):
    calls = []

    def doubled(schedule, cells):
        return schedule.call(
            lambda x: calls.append(1) or 2 * x, [cells], (cells.shape, cells.dtype)
        )[0]

    def program():
        schedule = Schedule()
        x, weights = schedule.given(numbers()), schedule.given(numbers(), is_kept)
        twice = schedule.derived("doubled", [weights], doubled)
        return schedule.program(
            mirrored(schedule, x, schedule.derived("doubled", [twice], doubled))
        )

    weights, keeper = numbers(1), {}
    for seed in (2, 3):  # the second program finds what the first has derived
        (found,) = program().run([numbers(seed), weights], [None, keeper])
        np.testing.assert_array_equal(found, numbers(seed) + 4 * weights[::-1])
    assert len(calls) == (2 if is_kept else 4)


def test_a_scheduler_as_a_kernel():
    @Scheduled
    def kernel(schedule, cells, least):
        if cells.dtype != np.float64:
            return Cannot("it takes f64")
        if cells.size < least and not schedule.is_forced:
            return Slower("too few cells", None)
        cells = schedule.contiguous(cells)
        return mirrored(schedule, cells, cells)

    x = numbers()[::2]
    np.testing.assert_array_equal(kernel(x, 1)(x, 1), x + x[::-1])
    np.testing.assert_array_equal(kernel(x, SIZE).run(x, SIZE), x + x[::-1])
    assert kernel(np.float32(x), 1) == Cannot("it takes f64")


def test_temporaries_that_live_at_once_do_not_overlap():
    random = np.random.default_rng(0)
    lifetimes = {
        Home("temporary", int(size)): (int(first), int(first + span))
        for size, first, span in random.integers(0, [5000, 40, 6], (80, 3))
    }
    places, total = arena.offsets(lifetimes)
    for step in range(46):
        spans = sorted((places[h], h.size) for h, (a, b) in lifetimes.items() if a <= step <= b)
        ends = [0, *(start + size for start, size in spans)]
        assert all(end <= start for end, (start, _) in zip(ends, [*spans, (total, 0)], strict=True))
    assert total < sum(home.size for home in lifetimes) / 3
