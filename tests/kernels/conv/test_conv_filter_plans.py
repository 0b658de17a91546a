"""The generated filter gradients, on every plan and vector unit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conv_cases import (
    capped,
    dtypes,
    each_unit,
    geometries,
    guarded,
    guarded_buffers,
    needs_guards,
)
from conv_filter_cases import (
    LAYER,
    assert_close,
    operands,
    plain_loops,
    suited,
)
from daphne_kernels.simd import units
from daphne_kernels.simd.conv.filter_gradient import direct_plan as filter_direct_plan
from daphne_kernels.simd.conv.filter_gradient import kernel as filter_kernels
from daphne_kernels.simd.conv.filter_gradient import launch as filter_launch
from daphne_kernels.simd.conv.filter_gradient import plan as filter_plan
from daphne_kernels.simd.conv.filter_gradient import sparse_plan as filter_sparse_plan
from daphne_kernels.simd.conv.filter_gradient import winograd_plan as filter_winograd_plan
from daphne_kernels.simd.conv.filter_gradient.plan import GRADIENT, INPUT
from daphne_kernels.simd.runtime import compiler

each_method = pytest.mark.parametrize(
    "method", ["across filters", "along rows", "winograd", "sparse input", "sparse gradient"]
)


def plans(method, problem, images):
    if method == "winograd":
        return list(filter_winograd_plan.candidates(problem, images))
    if method.startswith("sparse"):
        listed = INPUT if method == "sparse input" else GRADIENT
        return list(filter_sparse_plan.candidates(problem, images, listed))
    along_rows = method == "along rows"
    build = filter_direct_plan.along_rows if along_rows else filter_direct_plan.across_filters
    return list(build(problem, images))


@needs_guards
@each_unit
@each_method
@settings(max_examples=4)
@given(geometries(planes=40), dtypes, st.data())
def test_any_plan_is_right_and_stays_inside_its_buffers(unit, method, geometry, dtype, data):
    geometry = suited(geometry, method)
    arrays = operands(geometry, dtype, images=3)
    with capped(unit):
        problem = filter_kernels.problem_of(*arrays, geometry)
    problem = problem._replace(contiguous=data.draw(st.sampled_from([True, True, False])))
    schedule = data.draw(st.sampled_from(plans(method, problem, 2))).schedule(3)
    function, tables = filter_launch._load(schedule.plan)
    expected = plain_loops(*arrays, geometry)
    for at_end in (True, False):
        loaded = function, [guarded(np.atleast_1d(table), at_end) for table in tables]
        with guarded_buffers(unit, at_end), pytest.MonkeyPatch.context() as patch:
            patch.setattr(filter_launch, "_load", lambda _, loaded=loaded: loaded)
            result, failures = filter_launch.run(schedule, *(guarded(a, at_end) for a in arrays))
        assert not failures[0]
        assert_close(result, expected)


@each_method
@pytest.mark.parametrize(
    ("unit", "multiply_add"),
    [(units.AVX512, "%zmm"), (units.AVX2, "%ymm"), (units.NEON, "fmla")],
    ids=["avx512", "avx2", "neon"],
)
def test_code_compiles_for_any_unit(method, unit, multiply_add):
    problem = filter_plan.FilterProblem(LAYER, unit, itemsize=8, contiguous=True)
    plan = filter_plan.cheapest(plans(method, problem, 2), 2).plan
    lines = compiler.assembly(plan.generate(), unit).splitlines()
    found = [line for line in lines if multiply_add in line and ("fmadd" in line or "fmla" in line)]
    assert len(found) >= plan.tile.rows * plan.tile.vectors
