"""Winograd's convolution and data gradient: any plan, the choice of it, and hard data."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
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
from daphne_kernels.geometry import Axis
from daphne_kernels.simd import units
from daphne_kernels.simd.conv.blocking import RegisterTile
from daphne_kernels.simd.conv.problem import Problem, SlidingAxis
from daphne_kernels.simd.conv.winograd import search as winograd_search
from daphne_kernels.simd.conv.winograd.plan import Report
from effort import examples
from kernel_choice import first_choice, what_ran

BODY = shape(24, 20, (24, 3, 1, 1), (24, 3, 1, 1))


def supported(geometry):
    axes = geometry.height, geometry.width
    return all(axis.stride <= (4 if axis.dilation == 1 else 1) for axis in axes)


tileable = geometries(planes=40, dilations=[1, 1, 2, 3, 5]).filter(supported)


def without_blank_windows(geometry, backward):
    """The nearest geometry in which every result reads the image, as Winograd's own must."""

    def fitted(axis):
        axis = replace(axis, size=max(axis.size, axis.reach), padding=axis.padding % axis.window)
        unread = (axis.padded - axis.reach) % axis.stride if backward else 0
        return replace(axis, size=axis.size + -unread % axis.stride)

    return replace(geometry, height=fitted(geometry.height), width=fitted(geometry.width))


@each_way
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("window", [1, 2, 3, 5, 7, 11, 16])
def test_the_matrices_give_each_product_once(backward, window, stride):
    sliding = SlidingAxis.along(Axis("width", 999, window, stride, padding=1), backward)
    for _, inputs, filters, outputs, *_ in winograd_search.tilings(sliding):
        products = np.einsum("rp,pt,pc->rtc", outputs, filters, inputs)
        expected = np.zeros_like(products)
        for result, tap, cell in np.ndindex(products.shape):
            at = cell - sliding.padding
            image, output = (result, at) if backward else (at, result)
            expected[result, tap, cell] = image == output * stride + tap - 1
        np.testing.assert_allclose(products, expected, atol=1e-11)


@each_way
@each_unit
@examples(3)
@given(tileable, dtypes, st.booleans())
def test_random_geometries(unit, backward, geometry, dtype, biased):
    with capped(unit):
        Case.random(geometry, backward, dtype, biased=biased).check("winograd")


@needs_guards
@each_way
@each_width
@examples(5)
@given(tileable, dtypes, st.data())
def test_any_plan_is_right_and_stays_inside_its_buffers(unit, backward, geometry, dtype, data):
    def tiling(sliding):
        mild = [matrices for matrices in winograd_search.tilings(sliding) if matrices.noise < 12]
        matrices = data.draw(st.sampled_from(mild[::-1]))
        most = winograd_search.spans(sliding, matrices, 1).pieces
        count = data.draw(st.just(most) | st.integers(1, most))
        return matrices, winograd_search.spans(sliding, matrices, count)

    geometry = without_blank_windows(geometry, backward)
    case, problem = Case.random(geometry, backward, dtype, images=3), Problem.of(geometry, backward)
    (down, rows), (across, columns) = tiling(problem.height), tiling(problem.width)
    plan = winograd_search.choose(problem, unit, case.images.itemsize, True, images=3)
    plan = replace(
        plan,
        down=down,
        across=across,
        rows=rows,
        columns=columns,
        chunk=plan.lanes * data.draw(st.integers(1, 3)),
        tile=RegisterTile(data.draw(st.integers(1, 5)), data.draw(st.integers(1, 3))),
        images_per_patch=data.draw(st.integers(1, 4)),
        keeps_filters=problem.groups == 1 and data.draw(st.booleans()),
    )
    patches = 3 * problem.groups * rows.pieces * columns.pieces
    report, result = run_guarded(plan, case, np.zeros(Report.FAILED_PATCHES + patches, np.int64))
    assume(not report.any())  # as when one weight is all that a corner reads
    case.assert_right(result)


@each_type
@pytest.mark.parametrize(
    ("geometry", "backward"),
    [
        pytest.param(shape(128, 32, (24, 3, 1, 1), (24, 3, 1, 1)), False, id="3x3"),
        pytest.param(shape(32, 64, (28, 5, 1, 2), (28, 5, 1, 2)), True, id="5x5"),
        pytest.param(shape(32, 32, (30, 7, 1, 1), (40, 7, 1, 1)), False, id="7x7"),
        pytest.param(shape(48, 48, (32, 7, 2, 3), (32, 7, 2, 3)), True, id="7x7 strided"),
        pytest.param(shape(64, 64, (28, 3, 1, 2, 2), (27, 3, 1, 3, 3)), False, id="dilated"),
        pytest.param(shape(96, 64, (33, 3, 1, 6, 6), (33, 3, 1, 6, 6)), True, id="widely dilated"),
    ],
)
def test_large_layers_use_it_and_are_accurate_on_ordinary_data(geometry, backward, dtype):
    case = Case.random(geometry, backward, dtype)
    for each in (case, case._replace(images=np.maximum(case.images, 0))):
        assert what_ran(case.operation, *each[:4]) == "winograd"
        each.check()


@pytest.mark.parametrize(
    "geometry",
    [
        pytest.param(shape(256, 64, (28, 1), (28, 1), groups=2), id="pointwise"),
        pytest.param(shape(128, 256, (56, 3, 1, 1), (56, 3, 1, 1), groups=128), id="thin groups"),
        pytest.param(shape(64, 64, (28, 3, 1, 3), (28, 3, 1, 3)), id="windows in the padding"),
    ],
)
def test_layers_with_nothing_to_gain_stay_direct(geometry):
    case = Case.random(geometry, backward=False)
    assert first_choice(case.operation, *case[:4]) == "direct"


def large_mean(images, filters):
    images += 1e4


def large_mean_that_cancels(images, filters):
    images += 1e4
    filters -= filters.mean(axis=(2, 3), keepdims=True)


def wide_range(images, filters):
    for array in (images, filters):
        array *= 10 ** np.random.default_rng(1).uniform(-8, 8, array.shape)


def outlier_under_zero_weights(images, filters):
    """The corner cell meets four taps only, but the transforms mix it with all nine."""
    images[:, :, -1, -1] = 1e12
    filters[:, :, 1:, 1:] = 0


def weight_that_meets_only_zeros(images, filters):
    images[:, :, :-1] = 0
    filters[:, :, 0] = 1e12


def nearly_overflowing(images, filters):
    images[...] = np.sign(images) * (np.finfo(images.dtype).max / 2)
    filters *= 1e-4


def tiny(images, filters):
    images *= 1e-25


@each_type
@pytest.mark.parametrize(
    "spoil",
    [
        large_mean,
        large_mean_that_cancels,
        wide_range,
        outlier_under_zero_weights,
        weight_that_meets_only_zeros,
        nearly_overflowing,
        tiny,
    ],
)
@pytest.mark.parametrize("scale", [1, 1e-30], ids=["", "squares underflow"])
def test_hard_data_stays_accurate(spoil, dtype, scale):
    case = Case.random(BODY, backward=False, dtype=dtype, biased=False)
    spoil(case.images.reshape(2, 24, 24, 24), case.filters.reshape(20, 24, 3, 3))
    case.filters[...] *= 1 if spoil is tiny else scale
    case.assert_right(case.run("winograd"), terms_cancel=True)


@pytest.mark.parametrize(
    ("geometry", "reason"),
    [
        (shape(2, 2, (9, 3, 2, 0, 2), (9, 3)), "none along with a stride"),
        (shape(2, 2, (99, 3, 1, 0, 33), (9, 3)), "dilations up to 32"),
        (shape(2, 2, (30, 17), (9, 3)), "windows up to 16"),
        (shape(2, 2, (30, 3, 5), (9, 3)), "strides up to 4"),
        (shape(1_000_000, 1, (3, 3), (3, 3)), "too many channels"),
    ],
)
def test_a_hint_is_refused_with_the_reason(geometry, reason):
    with pytest.raises(KernelError, match=reason):
        Case.random(geometry, backward=False, images=0).run("winograd")


def test_one_image_is_cut_into_several_tasks():
    for geometry in (
        shape(512, 512, (7, 3, 1, 1), (7, 3, 1, 1)),
        shape(16, 16, (300, 3), (300, 3)),
    ):
        plan = winograd_search.choose(Problem.of(geometry, False), units.AVX512, 4, True, images=1)
        assert plan.task().per_image >= 16


@pytest.mark.parametrize("unit", [units.AVX2, units.AVX512], ids=lambda unit: unit.name)
@pytest.mark.parametrize(
    ("geometry", "images"),
    [
        (shape(64, 64, (56, 3, 1, 1), (56, 3, 1, 1)), 16),
        (shape(256, 256, (28, 3, 1, 1), (28, 3, 1, 1), groups=32), 16),
        (shape(512, 512, (33, 3, 1, 2, 2), (33, 3, 1, 2, 2)), 1),
    ],
    ids=["body", "narrow", "dilated"],
)
def test_a_tile_keeps_its_sums_in_registers(unit, geometry, images):
    plan = winograd_search.choose(Problem.of(geometry, False), unit, 4, True, images)
    sums = plan.tile.rows * plan.tile.vectors
    assert not spilled_sums(plan, [sums, 2 * sums])
