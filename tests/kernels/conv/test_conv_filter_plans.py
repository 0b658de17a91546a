"""The generated filter gradients, on every plan and vector unit."""

import pytest
from hypothesis import given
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
from daphne_kernels.simd.conv.filter_gradient import direct_plan, sparse_plan, winograd_plan
from daphne_kernels.simd.conv.filter_gradient import kernel as filter_kernels
from daphne_kernels.simd.conv.filter_gradient import plan as filter_plan
from daphne_kernels.simd.conv.filter_gradient.plan import GRADIENT, INPUT
from daphne_kernels.simd.runtime import compiler
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from effort import examples

each_method = pytest.mark.parametrize(
    "method", ["across filters", "along rows", "winograd", "sparse input", "sparse gradient"]
)


def plans(method, problem, images):
    if method == "winograd":
        return list(winograd_plan.candidates(problem, images))
    if method.startswith("sparse"):
        listed = INPUT if method == "sparse input" else GRADIENT
        return list(sparse_plan.candidates(problem, images, listed))
    along_rows = method == "along rows"
    build = direct_plan.along_rows if along_rows else direct_plan.across_filters
    return list(build(problem, images))


@needs_guards
@each_unit
@each_method
@examples(3)
@given(geometries(planes=40), dtypes, st.data())
def test_any_plan_is_right_and_stays_inside_its_buffers(unit, method, geometry, dtype, data):
    geometry = suited(geometry, method)
    arrays = operands(geometry, dtype, images=3)
    with capped(unit):
        problem = filter_kernels.Direct(*arrays, geometry).problem
    problem = problem._replace(contiguous=data.draw(st.sampled_from([True, True, False])))
    plan = data.draw(st.sampled_from(plans(method, problem, 2)))
    kernel, expected = GeneratedKernel(plan), plain_loops(*arrays, geometry)
    for at_end in (True, False):
        kernel.task = kernel.task._replace(tables=[guarded(t, at_end) for t in plan.tables()])
        with guarded_buffers(unit, at_end):
            fenced = (guarded(array, at_end) for array in arrays)
            choice = filter_kernels.Choice(kernel, plan.slicing(3))
            result, failed, _ = filter_kernels.Direct(*fenced, geometry).launch(choice)
        # A block of so few sums can cancel by chance, which Winograd's check reports.
        assert not failed or (method == "winograd" and geometry.filter_cells < 4)
        assert_close(result, expected)


@each_method
@pytest.mark.parametrize(
    ("unit", "multiply_add"),
    [(units.AVX512, "%zmm"), (units.AVX2, "%ymm"), (units.NEON, "fmla")],
    ids=["avx512", "avx2", "neon"],
)
def test_code_compiles_for_any_unit(method, unit, multiply_add):
    problem = filter_plan.FilterProblem(LAYER, unit, itemsize=8, contiguous=True)
    plan = filter_plan.cheapest(plans(method, problem, 2), 2)
    lines = compiler.assembly(GeneratedKernel(plan).source(), unit).splitlines()
    found = [line for line in lines if multiply_add in line and ("fmadd" in line or "fmla" in line)]
    assert len(found) >= plan.tile.rows * plan.tile.vectors
