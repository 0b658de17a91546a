"""Every filter gradient kernel against plain float64 loops."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conv_cases import (
    capped,
    dtypes,
    each_type,
    geometries,
    shape,
)
from conv_filter_cases import (
    GENERATED,
    LAYER,
    SMALL,
    assert_close,
    check,
    each_kernel,
    operands,
    plain_loops,
    suited,
)
from daphne_kernels.errors import KernelError
from daphne_kernels.reference.convolution import conv2d_backward_filter
from daphne_kernels.simd import units
from daphne_kernels.simd.conv.filter_gradient import direct_plan, winograd_guard
from daphne_kernels.simd.conv.filter_gradient import kernel as filter_kernels
from daphne_kernels.simd.conv.filter_gradient.plan import GRADIENT, INPUT
from daphne_kernels.simd.runtime import tasks
from daphne_kernels.system import buffers, threads
from daphne_kernels.threaded import im2col
from effort import examples
from kernel_choice import first_choice, what_ran


@pytest.fixture
def plans_run(monkeypatch):
    def recording(call, choice):
        seen.append(choice.kernel.plan)
        return launch(call, choice)

    seen, launch = [], filter_kernels.Direct.launch
    monkeypatch.setattr(filter_kernels.Direct, "launch", recording)
    return seen


@pytest.mark.parametrize("kernel", ["naive", "im2col", *GENERATED])
@examples(4)
@given(geometries(), dtypes)
def test_random_geometries(kernel, geometry, dtype):
    geometry = suited(geometry, kernel)
    check(kernel, *operands(geometry, dtype), geometry)


@examples(10)
@given(geometries(planes=4), dtypes, st.integers(1, 20_000))
def test_im2col_in_tiles_of_any_size(geometry, dtype, scratch_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(im2col, "SCRATCH_BYTES", scratch_bytes)
        check("im2col", *operands(geometry, dtype), geometry)


@pytest.mark.parametrize("kernel", ["im2col", "direct", "sparse"])
@pytest.mark.parametrize(
    "geometry",
    [
        pytest.param(shape(1, 1, (1, 1), (1, 1)), id="one cell"),
        pytest.param(shape(6, 6, (20, 3, 1, 1), (33, 3, 1, 1), groups=6), id="depthwise"),
        pytest.param(shape(301, 270, (3, 1), (2, 1)), id="several blocks"),
        pytest.param(shape(1, 2, (1, 1), (3000, 5, 1, 2)), id="one long row"),
        pytest.param(shape(2, 2, (40, 37), (50, 41)), id="large filter"),
        pytest.param(shape(2, 3, (7, 2, 10**9), (9, 3, 10**9, 1)), id="huge stride"),
        pytest.param(shape(2, 3, (7, 2, 10**9, 10**9), (9, 3, 1, 10**9, 10**9)), id="huge padding"),
    ],
)
def test_unusual_geometries(kernel, geometry):
    check(kernel, *operands(geometry), geometry)


@each_type
@pytest.mark.parametrize("window", [5, 7])
def test_winograd_on_wide_filters(dtype, window):
    geometry = shape(8, 16, (30, window, 1, 2), (30, window, 1, 2))
    check("winograd", *operands(geometry, dtype), geometry)


@pytest.mark.parametrize(
    ("zeros", "kernel", "listed"),
    [
        ((0, 0), "winograd", None),
        ((0.99, 0.5), "sparse", INPUT),
        ((0.5, 0.99), "sparse", GRADIENT),
    ],
)
def test_the_choice_follows_the_zeros(zeros, kernel, listed, plans_run):
    arrays = operands(LAYER, images=16, zeros=zeros)
    assert first_choice(conv2d_backward_filter, *arrays, LAYER) == kernel
    check(None, *arrays, LAYER)
    assert [getattr(plan, "listed", None) for plan in plans_run] == [listed]


@pytest.mark.skipif(units.AVX2 not in units.runnable(), reason="the costs are those of AVX2")
def test_zeros_are_not_listed_lane_by_lane_for_few_filters():
    geometry = shape(256, 64, (56, 1), (56, 1))
    with capped(units.AVX2):
        kernel = first_choice(conv2d_backward_filter, *operands(geometry, zeros=(0.7, 0)), geometry)
    assert kernel == "product"


def test_a_small_layer_is_exact_on_small_integers():
    images, gradient = (np.round(4 * array) for array in operands(SMALL))
    result = conv2d_backward_filter(images, gradient, SMALL)
    np.testing.assert_array_equal(result, plain_loops(images, gradient, SMALL))


@pytest.mark.parametrize("zeros", [(0, 0), (1, 0), (0, 1)], ids=str)
@pytest.mark.parametrize("poisoned", [INPUT, GRADIENT], ids=["input", "gradient"])
@pytest.mark.parametrize(("place", "value"), [(0, np.inf), (10_003, np.nan), (-1, -np.inf)])
def test_nan_and_infinity_are_left_to_direct(zeros, poisoned, place, value, plans_run):
    arrays = operands(LAYER, images=16, zeros=zeros)
    arrays[poisoned].flat[place] = value
    result = conv2d_backward_filter(*arrays, LAYER)
    *attempts, last = (isinstance(plan, direct_plan.DirectFilterPlan) for plan in plans_run)
    assert (set(attempts), last) == ({False}, True)
    np.testing.assert_array_equal(result, conv2d_backward_filter(*arrays, LAYER, hint="direct"))


def test_winograd_is_not_misled_by_a_large_cell_that_no_product_needs():
    geometry = shape(2, 2, (40, 3), (40, 3))
    images, gradient = operands(geometry)
    images[:, 5 * 40 + 5 :: 1600] = 1e6
    gradient.reshape(-1, 38, 38)[:, 3:6, 3:6] = 0
    check("winograd", images, gradient, geometry)


@pytest.mark.parametrize("operand", [INPUT, GRADIENT], ids=["input", "gradient"])
@pytest.mark.parametrize("loud", [0, -1], ids=["first image", "last image"])
def test_winograd_judges_a_border_against_the_whole_batch(operand, loud, monkeypatch):
    def recording(planes, suspects, *others):
        searched.extend(suspects)
        return search(planes, suspects, *others)

    searched, search = [], winograd_guard._blank_and_weak_taps
    monkeypatch.setattr(winograd_guard, "_blank_and_weak_taps", recording)
    geometry = shape(8, 8, (32, 3, 1, 1), (32, 3, 1, 1))
    arrays = operands(geometry, images=16)
    planes = arrays[operand].reshape(16, 8, 32, 32)
    planes[:8, 2] = 0  # blank in some slices, which is harmless
    planes[loud, 5, 0] *= 1e6
    assert what_ran(conv2d_backward_filter, *arrays, geometry, hint="winograd") == (
        "winograd (with direct on hard data)"
    )
    assert searched == [5]
    result = conv2d_backward_filter(*arrays, geometry, hint="winograd")
    allowed = 5e-5 * np.sqrt(plain_loops(arrays[0] ** 2, np.ones_like(arrays[1]), geometry))
    allowed *= np.sqrt(plain_loops(np.ones_like(arrays[0]), arrays[1] ** 2, geometry))
    assert (abs(result - plain_loops(*arrays, geometry)) <= allowed).all()


@pytest.mark.parametrize("kernel", ["naive", "im2col", "direct"])
@pytest.mark.parametrize("poisoned", [INPUT, GRADIENT], ids=["input", "gradient"])
@pytest.mark.parametrize(("filters", "stride"), [(1, 1), (1, 2), (16, 2)])
def test_nan_and_infinity_reach_the_same_cells(kernel, poisoned, filters, stride):
    geometry = shape(3, filters, (9, 3, stride, 1), (21, 2, stride, 1))
    arrays = operands(geometry)
    arrays[poisoned].flat[[0, arrays[poisoned].size // 2, -1]] = np.inf, np.nan, -np.inf
    check(kernel, *arrays, geometry)


@pytest.mark.parametrize("kernel", ["winograd", "sparse"])
@pytest.mark.parametrize("poisoned", [INPUT, GRADIENT], ids=["input", "gradient"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_hint_gives_way_on_data_that_is_not_finite(kernel, poisoned, value):
    arrays = operands(SMALL)
    arrays[poisoned][1, 5] = value
    check(kernel, *arrays, SMALL)
    assert what_ran(conv2d_backward_filter, *arrays, SMALL, hint=kernel).startswith("direct (not ")


def test_an_overflow_in_winograd_does_not_reach_the_result():
    images, gradient = operands(SMALL)
    check("winograd", np.sign(images) * np.float32(3e38), gradient * np.float32(1e-30), SMALL)


@each_kernel
@pytest.mark.parametrize("zeros", [(1, 0), (0, 1), (1, 1)], ids=str)
def test_all_zeros(kernel, zeros):
    assert not conv2d_backward_filter(*operands(SMALL, zeros=zeros), SMALL, hint=kernel).any()


@each_kernel
def test_no_images(kernel):
    result = conv2d_backward_filter(*operands(SMALL, images=0), SMALL, hint=kernel)
    np.testing.assert_array_equal(result, np.zeros((6, 18), np.float32), strict=True)


def in_records(array, before):
    """The cells off their alignment: each after a byte, or each image after one."""
    cells = array.shape[1:] if before == "image" else ()
    records = np.zeros(
        array.shape[: 2 - len(cells)], [("", np.uint8), ("value", array.dtype, cells)]
    )
    records["value"] = array
    return records["value"]


@each_kernel
@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(np.asfortranarray, id="transposed"),
        pytest.param(np.flip, id="reversed"),
        pytest.param(lambda array: np.repeat(array, 2, axis=0)[::2], id="every other row"),
        pytest.param(lambda array: np.broadcast_to(array[:1], array.shape), id="one row"),
        pytest.param(lambda array: np.broadcast_to(array.max(), array.shape), id="one value"),
        pytest.param(lambda array: in_records(array, "image"), id="unaligned"),
        pytest.param(lambda array: in_records(array, "cell"), id="record field"),
    ],
)
def test_operands_in_any_layout(kernel, layout):
    images, gradient = operands(SMALL)
    check(kernel, layout(images), gradient, SMALL)
    check(kernel, images, layout(gradient), SMALL)


@pytest.mark.parametrize("kernel", ["im2col", *GENERATED])
@pytest.mark.parametrize(
    ("geometry", "images"),
    [
        pytest.param(shape(1, 1, (40, 3), (40, 3)), 4000, id="many images"),
        pytest.param(shape(1, 1, (2500, 3, 1, 1), (2500, 3, 1, 1)), 1, id="large image"),
        pytest.param(shape(1, 1, (1, 1), (6_000_000, 3)), 1, id="long row"),
    ],
)
def test_millions_of_terms_are_accurate_in_bounded_memory(kernel, geometry, images, monkeypatch):
    monkeypatch.setattr(threads, "count", lambda: 2)
    # Equal terms are the worst case, as their rounding errors do not cancel. A copy is 24 MB.
    x = np.broadcast_to(np.float32(0.1), (images, geometry.input_cells))
    y = np.broadcast_to(np.float32(0.7), (images, geometry.output_cells))
    if kernel in GENERATED:  # so that compiling is not traced
        conv2d_backward_filter(x, y, geometry, hint=kernel)
    buffers.release()
    tracemalloc.start()
    try:
        result = conv2d_backward_filter(x, y, geometry, hint=kernel)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    rows, columns = (
        [len(range(axis.out)[axis.overlap(tap)[0]]) for tap in range(axis.window)]
        for axis in (geometry.height, geometry.width)
    )
    terms = images * np.outer(rows, columns).reshape(1, -1)
    assert_close(result, terms * float(x[0, 0]) * float(y[0, 0]))


@pytest.mark.parametrize("kernel", GENERATED)
@pytest.mark.parametrize("images", [1, 16])
def test_bits_do_not_depend_on_the_threads(kernel, images, monkeypatch):
    arrays, results = operands(LAYER, images=images), set()
    for count, work_per_call in product((1, 2, 7), (tasks.WORK_PER_CALL, 100_000)):
        monkeypatch.setattr(threads, "count", lambda count=count: count)
        monkeypatch.setattr(tasks, "WORK_PER_CALL", work_per_call)
        results.add(conv2d_backward_filter(*arrays, LAYER, hint=kernel).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("kernel", GENERATED)
@pytest.mark.parametrize(
    ("operand", "spoil", "message"),
    [
        (INPUT, lambda array: array[:, 1:], r"input has the shape \(2, 531\), not \(2, 532\)"),
        (INPUT, lambda array: array[0], "input has the shape"),
        (INPUT, lambda array: array.astype(np.int32), "f32 or f64, not int32"),
        (INPUT, lambda array: array.astype(array.dtype.newbyteorder()), "f32 or f64"),
        (GRADIENT, lambda array: array[1:], "gradient has the shape"),
        (GRADIENT, lambda array: array.astype(np.float64), "is float64, but the input is float32"),
    ],
)
def test_operands_that_do_not_fit_are_refused(kernel, operand, spoil, message):
    arrays = operands(SMALL)
    arrays[operand] = spoil(arrays[operand])
    with pytest.raises(KernelError, match=message):
        conv2d_backward_filter(*arrays, SMALL, hint=kernel)


@pytest.mark.parametrize(
    ("kernel", "geometry", "message"),
    [
        ("direct", shape(2, 3, (5, 3, 2**62), (5, 3)), "too large"),
        ("winograd", shape(2, 3, (5, 3, 2), (5, 3)), "a stride and a dilation of 1"),
        ("winograd", shape(2, 3, (5, 1), (5, 1)), "filters from 2 to"),
    ],
)
def test_a_declined_geometry_goes_to_another_kernel(kernel, geometry, message):
    with pytest.raises(KernelError, match=message):
        conv2d_backward_filter(*operands(geometry), geometry, hint=kernel)
    check(None, *operands(geometry), geometry)
