"""The generated copy, and the operations that are no more than that."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conv_cases import needs_guards
from daphne_kernels.reference import tensors
from daphne_kernels.simd import copies, units
from daphne_kernels.simd.runtime import compiler
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.simd.schedule.copy_plan import CopyPlan
from effort import examples
from schedules import run_scheduler

pytestmark = needs_guards
each_unit = pytest.mark.parametrize("unit", units.runnable(), ids=lambda unit: unit.name)


def numbers(shape, dtype="f4"):
    return np.random.default_rng(0).integers(0, 1 << 20, shape).astype(dtype)


@each_unit
@examples(40)
@given(data=st.data())
def test_permuting(unit, data):
    dims = data.draw(st.lists(st.sampled_from([1, 3, 8, 17, 21]), min_size=2, max_size=3))
    order, rows = data.draw(st.permutations(range(len(dims)))), data.draw(st.integers(1, 3))
    cells = numbers((rows, np.prod(dims)), data.draw(st.sampled_from(["f4", "i8", "u1"])))
    cells = data.draw(st.sampled_from([cells, cells[::-1, ::-1], np.asfortranarray(cells)]))
    expected = cells.reshape(rows, *dims).transpose(0, *np.add(order, 1)).reshape(rows, -1)
    found = run_scheduler(copies.permute, unit, cells, dims, order)
    np.testing.assert_array_equal(found, expected, strict=True)


@each_unit
@pytest.mark.parametrize("dims", [(3, 5001), (5001, 3), (131, 203), (8, 2731)])
def test_a_transpose_of_many_blocks(unit, dims):
    cells = numbers((2, *dims))
    found = run_scheduler(copies.permute, unit, cells.reshape(2, -1), dims, (1, 0))
    np.testing.assert_array_equal(found, cells.swapaxes(1, 2).reshape(2, -1))


@each_unit
@pytest.mark.parametrize("columns", [1, 19, 5003])
def test_binding_expanding_and_looking_up(unit, columns):
    left, right = numbers((5, columns)), numbers((5, 40))[:, 3:20]
    found = run_scheduler(copies.bind_columns, unit, left, right)
    np.testing.assert_array_equal(found, np.hstack([left, right]))
    found = run_scheduler(copies.bind_rows, unit, left, left[::-2])
    np.testing.assert_array_equal(found, np.vstack([left, left[::-2]]))
    found = run_scheduler(copies.expand, unit, left, (1, columns, 1), (3, columns, 2))
    np.testing.assert_array_equal(found, np.tile(left.repeat(2, 1), 3))
    if columns > 1:
        positions = np.array([[4, 0, 4], [1, 3, 0]])
        found = run_scheduler(copies.embedding, unit, positions, left)
        np.testing.assert_array_equal(found, left[positions].reshape(2, -1))


@pytest.mark.parametrize(("size", "kernel"), [(30, "reference"), (300, "generated")])
def test_only_a_large_single_call_is_generated(size, kernel):
    ran, cells = [], numbers((size, size))
    found = tensors.permute(cells.reshape(1, -1), (size, size), (1, 0), report=ran.append)
    np.testing.assert_array_equal(found, cells.T.reshape(1, -1))
    assert ran == [kernel]


@pytest.mark.parametrize("unit", [units.AVX512, units.NEON], ids=lambda unit: unit.name)
@pytest.mark.parametrize("method", ["gather", "squares", "interleave", "separate"])
def test_other_units_compile(unit, method):
    assert compiler.object_code(GeneratedKernel(CopyPlan(unit, method, 4, 3)).source(), unit)
