"""The convolution and data gradient that skip zeros."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conv_cases import (
    Case,
    dtypes,
    each_unit,
    each_way,
    geometries,
    needs_guards,
    run_guarded,
    shape,
)
from daphne_kernels.errors import KernelError
from daphne_kernels.simd import units
from daphne_kernels.simd.conv.problem import Problem
from daphne_kernels.simd.conv.skip_zeros import plan as skip_zeros_plan
from daphne_kernels.simd.runtime import compiler
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.system import threads
from effort import examples
from kernel_choice import first_choice, what_ran

SMALL = shape(4, 6, (7, 3, 2, 1), (19, 3, 1, 1), groups=2)
POINTWISE = shape(256, 256, (8, 1), (8, 1))


def with_zeros(case, share=0.6):
    case.images[np.random.default_rng(1).random(case.images.shape) < share] = 0
    return case


@each_way
@examples(4)
@given(geometries(), dtypes, st.booleans())
def test_random_geometries(backward, geometry, dtype, biased):
    with_zeros(Case.random(geometry, backward, dtype, biased=biased)).check("sparse")


@needs_guards
@each_way
@each_unit
@examples(3)
@given(geometries(planes=40), dtypes, st.data())
def test_any_plan_is_right_and_stays_inside_its_buffers(unit, backward, geometry, dtype, data):
    def cut(whole):
        return whole._replace(outputs=data.draw(st.integers(1, whole.axis.out)))

    case = with_zeros(Case.random(geometry, backward, dtype))
    plan = skip_zeros_plan.choose(Problem.of(geometry, backward), unit, case.images.itemsize, True)
    vectors = data.draw(st.integers(1, 3))
    plan = replace(plan, rows=cut(plan.rows), columns=cut(plan.columns), vectors=vectors)
    packed = Case(case.images, *plan.packed(case.filters, case.bias), geometry, backward)
    case.assert_right(run_guarded(plan, packed, *plan.task().tables)[1])


@pytest.mark.parametrize("unit", [units.AVX512, units.AVX2, units.NEON], ids=lambda unit: unit.name)
def test_code_compiles_for_any_unit(unit):
    plan = skip_zeros_plan.choose(Problem.of(POINTWISE, False), unit, 4, True)
    multiply_add = "fmla" if unit == units.NEON else "vfmadd"
    assert (
        compiler.assembly(GeneratedKernel(plan).source(), unit).count(multiply_add) >= plan.vectors
    )


@each_way
def test_the_choice_follows_the_zeros(backward):
    case = Case.random(POINTWISE, backward, images=32)
    assert first_choice(case.operation, *case[:4]) == "product"
    assert first_choice(case.operation, *with_zeros(case, 0.95)[:4]) == "sparse"
    case.check()
    case.filters[3, 5] = np.inf
    with np.errstate(invalid="ignore"):
        assert "(not sparse: an operand holds NaN" in what_ran(case.operation, *case[:4])


@each_way
def test_nan_and_infinity_in_the_input_reach_the_same_cells(backward):
    case = with_zeros(Case.random(SMALL, backward))
    case.images.flat[[0, 100, -1]] = np.inf, np.nan, -np.inf
    case.check("sparse")


@each_way
@pytest.mark.parametrize("layout", [np.asfortranarray, np.flip, np.zeros_like])
def test_strided_and_all_zero_operands(backward, layout):
    with_zeros(Case.random(SMALL, backward)).map(layout).check("sparse")


@each_way
def test_bits_do_not_depend_on_the_threads(backward, monkeypatch):
    case, results = with_zeros(Case.random(POINTWISE, backward, images=32)), set()
    for count in (1, 2, 7):
        monkeypatch.setattr(threads, "count", lambda count=count: count)
        results.add(case.run("sparse").tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    "geometry",
    [shape(3000, 1, (1, 1), (1, 1)), shape(1, 1, (3, 3, 1, 10**6, 10**6), (3, 3))],
    ids=["many channels", "wide window"],
)
def test_it_declines_what_its_lists_cannot_hold(geometry):
    with pytest.raises(KernelError, match="too many for its lists"):
        Case.random(geometry, backward=False).run("sparse")


@each_way
@pytest.mark.parametrize("value", [1 + 2**-14, 1 + 2**-15, 0.1])
def test_long_lists_of_equal_terms(backward, value):
    """Their roundings all go one way, where those of random terms cancel."""
    planes = (8, 2000) if backward else (2000, 8)
    case = Case.random(shape(*planes, (2, 1), (2, 1)), backward, biased=False)
    case.images[:], case.filters[:] = value, 1
    case.check("sparse")
