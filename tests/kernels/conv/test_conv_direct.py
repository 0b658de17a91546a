"""The direct convolution and data gradient, on every plan and vector unit."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conv_cases import (
    Case,
    capped,
    dtypes,
    each_type,
    each_unit,
    each_way,
    each_width,
    geometries,
    needs_guards,
    run_guarded,
    shape,
    spilled_sums,
)
from daphne_kernels.errors import KernelError
from daphne_kernels.simd import units
from daphne_kernels.simd.conv.blocking import PatchAxis
from daphne_kernels.simd.conv.direct import plan as direct_plan
from daphne_kernels.simd.conv.problem import Problem
from effort import examples
from kernel_choice import first_choice, what_ran


def cut_anyhow(data, plan, streamed):
    """The plan with a drawn patch, whose input is packed."""

    def cut(axis):
        outputs = data.draw(st.just(axis.out) | st.integers(1, axis.out))
        phases = axis.window if streamed else data.draw(st.sampled_from(direct_plan.phases(axis)))
        return PatchAxis(axis, outputs, phases)

    plan = replace(plan, rows=cut(plan.rows.axis), columns=cut(plan.columns.axis))
    images_per_patch = data.draw(st.integers(1, 4)) if plan.columns.pieces == 1 else 1
    return replace(plan, images_per_patch=images_per_patch, in_place=False, streamed=streamed)


@each_way
def test_it_is_chosen_for_a_small_layer(backward):
    case = Case.random(shape(2, 3, (5, 3), (5, 3)), backward)
    assert first_choice(case.operation, *case[:4]) == "direct"


@each_way
@each_unit
@examples(4)
@given(geometries(), dtypes, st.booleans())
def test_random_geometries(unit, backward, geometry, dtype, biased):
    with capped(unit):
        Case.random(geometry, backward, dtype, biased=biased).check("direct")


@needs_guards
@each_way
@each_unit
@examples(9)
@given(geometries(), dtypes, st.data())
def test_any_plan_is_right_and_stays_inside_its_buffers(unit, backward, geometry, dtype, data):
    case = Case.random(geometry, backward, dtype, images=3)
    plan = direct_plan.choose(Problem.of(geometry, backward), unit, case.images.itemsize, True)
    plan = cut_anyhow(data, plan, streamed=False)
    if direct_plan.can_skip_packing(plan):
        plan = replace(plan, in_place=data.draw(st.booleans()))
    case.assert_right(run_guarded(plan, case, plan.table())[1])


@needs_guards
@each_way
@each_width
@examples(5)
@given(geometries(), dtypes, st.data())
def test_any_streamed_plan_has_the_bits_of_the_chosen_one(unit, backward, geometry, dtype, data):
    case = Case.random(geometry, backward, dtype, images=3)
    chosen = direct_plan.choose(Problem.of(geometry, backward), unit, case.images.itemsize, True)
    plan = replace(cut_anyhow(data, chosen, streamed=True), tile=direct_plan._line_tile(chosen))
    result = run_guarded(plan, case, plan.table())[1]
    case.assert_right(result)
    assert result.tobytes() == run_guarded(chosen, case, chosen.table())[1].tobytes()


@needs_guards
@each_type
@each_width
@pytest.mark.parametrize("band", [1, 4], ids=["strips", "bands"])
def test_short_sums_go_straight_to_the_result(unit, dtype, band):
    case = Case.random(shape(2 * 3, 2 * 11, (7, 3, 1, 1), (75, 3, 2, 1), groups=2), False, dtype)
    plan = direct_plan.choose(Problem.of(case.geometry, False), unit, case.images.itemsize, True)
    rows = plan.rows._replace(outputs=band)
    columns = plan.columns._replace(outputs=38 if band > 1 else 29, phases=3)
    plan = replace(plan, rows=rows, columns=columns)
    assert plan.writes_through
    case.assert_right(run_guarded(plan, case, plan.table())[1])


@each_way
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
def test_many_weights_on_few_pixels_are_streamed(backward, layout):
    geometry = shape(600, 700, (7, 1), (7, 1))
    assert direct_plan.choose(Problem.of(geometry, backward), units.AVX2, 4, True, 4).streamed
    Case.random(geometry, backward, images=5).map(layout).check()


@needs_guards
@each_way
@each_type
@each_unit
def test_pointwise_panels(unit, backward, dtype):
    if unit is units.AVX512:
        pytest.skip("a cache line is a single vector")
    geometry = shape(2 * 70, 2 * 47, (5, 1), (7, 1), groups=2)
    case = Case.random(geometry, backward, dtype, images=3)
    chosen = direct_plan.choose(Problem.of(geometry, backward), unit, case.images.itemsize, True)
    (plan,) = direct_plan._panels(replace(chosen, in_place=False, streamed=False))
    case.assert_right(run_guarded(plan, case, plan.table())[1])


@pytest.mark.parametrize(
    ("channels", "filters", "side", "wanted"),
    [(256, 64, 56, True), (16, 96, 112, False), (256, 64, 256, False)],
    ids=["long sums", "short sums", "planes in one cache set"],
)
def test_panels_are_chosen_only_where_they_pay(channels, filters, side, wanted):
    problem = Problem.of(shape(channels, filters, (side, 1), (side, 1)), False)
    assert direct_plan.choose(problem, units.AVX2, 4, True).is_panel == wanted


@needs_guards
@each_unit
@pytest.mark.parametrize("stride", [1, 2])
def test_gathered_weights_in_several_chunks(unit, stride):
    geometry = shape(5, 50, (20 * stride, 3, stride, 1), (24 * stride, 3, stride, 1))
    case = Case.random(geometry, backward=True)
    plan = direct_plan.choose(Problem.of(geometry, backward=True), unit, 4, True)
    whole = (cut._replace(outputs=cut.axis.out) for cut in (plan.rows, plan.columns))
    plan = replace(plan, rows=next(whole), columns=next(whole))
    assert plan.weight_cells
    assert plan.chunk < plan.problem.terms
    case.assert_right(run_guarded(plan, case, plan.table())[1])


@each_type
def test_a_pointwise_gradient_has_the_same_bits_with_its_filters_transposed(dtype):
    case = Case.random(shape(9, 14, (6, 1), (7, 1)), True, dtype, images=30)
    alone = case._replace(images=case.images[:1]).run("direct")
    assert case.run("direct")[0].tobytes() == alone.tobytes()
    case.filters[3, 2] = float("inf")
    case.check("direct")


@each_way
@each_type
@pytest.mark.parametrize("images", [2, 17, 50])
def test_an_image_gives_the_same_bits_in_any_batch(backward, dtype, images):
    geometry = shape(60, 50, (3, 3, 1, 1), (2, 3, 1, 1))  # small enough to share patches
    case = Case.random(geometry, backward, dtype, images)
    case.images[0] = float("nan")
    result = case.run("direct")
    case.assert_right(result)
    assert result[-1].tobytes() == case._replace(images=case.images[-1:]).run("direct").tobytes()


@pytest.mark.parametrize(
    ("height", "backward", "reason"),
    [
        ((5, 3, 2**62), False, "too large"),
        ((500, 3, 100), True, "a stride of 100"),
        ((500, 3, 2, 0, 101), True, "a dilation of 101"),
    ],
)
def test_what_it_declines_is_left_to_im2col(height, backward, reason):
    case = Case.random(shape(2, 3, height, (5, 3)), backward)
    with pytest.raises(KernelError, match=reason):
        case.run("direct")
    case.check()


@each_way
@pytest.mark.parametrize(
    "geometry",
    [
        shape(512, 2048, (7, 1), (7, 1)),
        shape(512, 512, (7, 3, 1, 1), (7, 3, 1, 1)),
        shape(3, 96, (224, 11, 4, 2), (224, 11, 4, 2)),
        shape(256, 512, (14, 3, 2, 1), (14, 3, 2, 1)),
    ],
    ids=["pointwise", "small images", "wide stride", "masked rows"],
)
@pytest.mark.parametrize("images", [2, 8])
def test_a_tile_keeps_its_sums_in_registers(backward, geometry, images):
    plan = direct_plan.choose(Problem.of(geometry, backward), units.AVX2, 4, True, images)
    assert not spilled_sums(plan, [math.prod(plan.tile) * plan.unroll])


def test_a_dilated_layer_is_streamed_in_pieces():
    axis = 33, 3, 1, 6, 6
    plan = direct_plan.choose(Problem.of(shape(256, 256, axis, axis), False), units.AVX2, 4, True)
    assert plan.streamed
    assert plan.task().scratch_bytes < 3 << 20


def test_a_gradient_with_scattered_weights_is_left_to_winograd():
    case = Case.random(shape(128, 256, (28, 3, 2, 1), (28, 3, 2, 1)), backward=True, images=1)
    assert first_choice(case.operation, *case[:4]) == "winograd"


@each_type
def test_a_gradient_leaves_a_weight_that_is_not_finite_to_im2col(dtype):
    case = Case.random(shape(128, 16, (1, 1, 1, 2), (257, 3, 2, 1), 2), True, dtype)
    case.filters[0, 0] = np.inf
    with np.errstate(invalid="ignore"):
        assert what_ran(case.operation, *case[:4]).startswith("im2col (not direct: ")
        case.check()
