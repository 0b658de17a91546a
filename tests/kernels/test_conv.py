"""Every convolution kernel against plain float64 loops."""

import ctypes
import mmap
import sys
import tracemalloc
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daphne_kernels import im2col, threads
from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.reference.convolution import conv2d
from daphne_kernels.simd import conv_plan, direct, tasks, units

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-12}
KERNELS = ["naive", "im2col", "direct"]
each_kernel = pytest.mark.parametrize("kernel", KERNELS)
each_type = pytest.mark.parametrize("dtype", list(TOLERANCE))
each_unit = pytest.mark.parametrize("unit", units.runnable(), ids=lambda unit: unit.name)
dtypes = st.sampled_from(list(TOLERANCE))


def shape(channels, filters, height, width, groups=1):
    """Each axis is (size, window, stride, padding, dilation), or a prefix of that."""
    return ConvGeometry(channels, filters, Axis("height", *height), Axis("width", *width), groups)


@st.composite
def axes(draw, longest):
    window, stride = draw(st.integers(1, 5)), draw(st.sampled_from([1, 1, 1, 2, 2, 3, 4, 6]))
    padding, dilation = draw(st.integers(0, 4)), draw(st.sampled_from([1, 1, 2, 3]))
    least = max(1, (window - 1) * dilation + 1 - 2 * padding)
    return least + draw(st.integers(0, longest)), window, stride, padding, dilation


@st.composite
def geometries(draw):
    groups = draw(st.integers(1, 3))
    channels, filters = groups * draw(st.integers(1, 5)), groups * draw(st.integers(1, 19))
    height, width = draw(axes(12)), draw(axes(70))
    if draw(st.sampled_from([False, False, False, True])):  # pointwise
        height, width = (height[0], 1), (width[0], 1)
    return shape(channels, filters, height, width, groups)


def operands(geometry, dtype, images=2):
    normal = np.random.default_rng(0).standard_normal
    return (
        normal((images, geometry.input_cells), dtype),
        normal((geometry.filters, geometry.filter_cells), dtype),
        normal(geometry.filters, dtype),
    )


def plain_loops(images, filters, bias, geometry):
    """The definition: each output is its window times a filter, with zeros outside the image."""
    h, w, groups = geometry.height, geometry.width, geometry.groups
    x = images.astype(np.float64).reshape(len(images), groups, 1, -1, h.size, w.size)
    x = np.pad(x, [(0, 0)] * 4 + [(0, 1), (0, 1)])  # index -1 is now the padding
    k = filters.astype(np.float64).reshape(groups, len(filters) // groups, -1, h.window, w.window)

    def windows(axis):
        last = axis.size + axis.padding - 1 - (axis.window - 1) * axis.dilation
        taps = np.arange(axis.window) * axis.dilation
        cells = [start + taps for start in range(-axis.padding, last + 1, axis.stride)]
        return [np.where((at >= 0) & (at < axis.size), at, -1) for at in cells]

    sums = [
        (x[..., rows[:, None], columns] * k).sum(axis=(3, 4, 5))
        for rows, columns in product(windows(h), windows(w))
    ]
    result = np.stack(sums, axis=-1).reshape(len(images), len(filters), -1)
    if bias is not None:
        result += bias.reshape(-1, 1)
    return result.reshape(len(images), -1)


def assert_right(result, images, filters, bias, geometry):
    expected = plain_loops(images, filters, bias, geometry)
    assert (result.shape, result.dtype) == (expected.shape, images.dtype)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(result[~finite], expected[~finite])
    error = np.linalg.norm(result[finite] - expected[finite])
    assert error <= TOLERANCE[images.dtype.type] * np.linalg.norm(expected[finite])


def check(kernel, *arguments):
    assert_right(conv2d(*arguments, hint=kernel), *arguments)


def guarded(array, at_end):
    """A copy with unreadable memory right after its last byte, or right before its first."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (pages[: mmap.PAGESIZE], pages[-mmap.PAGESIZE :]):
        start, length = ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(guard.nbytes)
        assert ctypes.CDLL(None).mprotect(start, length, 0) == 0
    start = mmap.PAGESIZE + (size - array.nbytes if at_end else 0)
    copy = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def test_direct_is_chosen_by_default():
    geometry = shape(2, 3, (5, 3), (5, 3))
    assert [kernel.name for kernel in conv2d.kernels] == KERNELS[::-1]
    assert conv2d.choose(*operands(geometry, np.float32), geometry).name == "direct"


@pytest.mark.parametrize("kernel", ["naive", "im2col"])
@given(geometries(), dtypes, st.booleans())
def test_numpy_kernels_on_random_geometries(kernel, geometry, dtype, biased):
    images, filters, bias = operands(geometry, dtype)
    check(kernel, images, filters, bias if biased else None, geometry)


@settings(max_examples=30)
@given(geometries(), dtypes, st.integers(1, 20_000))
def test_im2col_in_tiles_of_any_size(geometry, dtype, scratch_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(im2col, "SCRATCH_BYTES", scratch_bytes)
        check("im2col", *operands(geometry, dtype, images=1), geometry)


@each_unit
@settings(max_examples=30)
@given(geometries(), dtypes, st.booleans())
def test_direct_on_random_geometries(unit, geometry, dtype, biased):
    images, filters, bias = operands(geometry, dtype)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(units.CAP_VARIABLE, unit.name)
        check("direct", images, filters, bias if biased else None, geometry)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@each_unit
@given(geometries(), dtypes, st.data())
def test_any_plan_is_right_and_stays_inside_its_buffers(unit, geometry, dtype, data):
    def cut(axis):
        outputs = data.draw(st.just(axis.out) | st.integers(1, axis.out))
        return conv_plan.Cut(axis, outputs, data.draw(st.sampled_from(conv_plan.phases(axis))))

    arrays = operands(geometry, dtype, images=3)
    plan = conv_plan.choose(geometry, unit, arrays[0].itemsize, adjacent=True)
    plan = plan._replace(rows=cut(plan.rows.axis), columns=cut(plan.columns.axis))
    abreast = data.draw(st.integers(1, 4)) if plan.columns.pieces == 1 else 1
    plan = plan._replace(abreast=abreast, in_place=False)
    if conv_plan.can_skip_packing(plan):
        plan = plan._replace(in_place=data.draw(st.booleans()))
    kernel = direct.prepare(plan)
    for at_end in (True, False):
        images, filters, bias = (guarded(array, at_end) for array in arrays)
        result = guarded(np.full((3, geometry.output_cells), np.nan, dtype), at_end)
        # NaN shows any use of a scratch cell that was never packed.
        scratch = guarded(np.full(plan.scratch_bytes, 255, np.uint8), at_end)
        with pytest.MonkeyPatch.context() as patch:
            space = scratch, scratch.ctypes.data
            patch.setattr(tasks._Scratch, "at_least", lambda *_, space=space: space)
            patch.setattr(threads, "count", lambda: 1)
            kernel._replace(offsets=guarded(plan.offsets(), at_end)).run(
                images, filters, bias, result
            )
        assert_right(result, *arrays, geometry)


@each_kernel
@pytest.mark.parametrize(
    "geometry",
    [
        pytest.param(shape(1, 1, (1, 1), (1, 1)), id="one cell"),
        pytest.param(shape(40, 9, (9, 1), (23, 1)), id="pointwise"),
        pytest.param(shape(6, 6, (20, 3, 1, 1), (33, 3, 1, 1), groups=6), id="depthwise"),
        pytest.param(shape(301, 10, (5, 3, 1, 1), (6, 3, 1, 1)), id="several chunks"),
        pytest.param(shape(1, 2, (1, 1), (9000, 5, 1, 2)), id="one long row"),
        pytest.param(shape(2, 2, (40, 37), (50, 41)), id="large filter"),
        pytest.param(shape(2, 3, (7, 2, 10**9), (9, 3, 10**9, 1)), id="huge stride"),
        pytest.param(shape(2, 3, (7, 2, 10**9, 10**9), (9, 3, 1, 10**9, 10**9)), id="huge padding"),
    ],
)
def test_unusual_geometries(kernel, geometry):
    check(kernel, *operands(geometry, np.float32), geometry)


@each_type
@pytest.mark.parametrize("images", [2, 17, 50])
def test_an_image_gives_the_same_bits_in_any_batch(dtype, images):
    geometry = shape(60, 16, (3, 3, 1, 1), (2, 3, 1, 1))  # small enough to share patches
    batch, filters, bias = operands(geometry, dtype, images)
    batch[0] = np.nan
    result = conv2d(batch, filters, bias, geometry, hint="direct")
    assert_right(result, batch, filters, bias, geometry)
    alone = conv2d(batch[-1:], filters, bias, geometry, hint="direct")
    assert result[-1].tobytes() == alone.tobytes()


@each_kernel
@pytest.mark.parametrize("poisoned", range(3), ids=["images", "filters", "bias"])
@pytest.mark.parametrize("stride", [1, 2])
def test_nan_and_infinity_reach_the_same_cells(kernel, poisoned, stride):
    geometry = shape(3, 10, (9, 3, stride, 1), (21, 2, stride, 1))
    arrays = operands(geometry, np.float32)
    cells = arrays[poisoned].reshape(-1)
    cells[[0, len(cells) // 2, -1]] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        check(kernel, *arrays, geometry)


def unaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def record_field(array):
    records = np.zeros(array.shape, [("flag", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@each_kernel
@each_type
@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(np.asfortranarray, id="transposed"),
        pytest.param(np.flip, id="reversed"),
        pytest.param(lambda array: np.repeat(array, 2, axis=0)[::2], id="every other row"),
        pytest.param(lambda array: np.broadcast_to(array[:1], array.shape), id="one row"),
        pytest.param(lambda array: np.broadcast_to(array.flat[0], array.shape), id="one value"),
        unaligned,
        record_field,
    ],
)
def test_operands_in_any_layout(kernel, dtype, layout):
    geometry = shape(4, 6, (7, 3, 2, 1), (19, 3, 1, 1), groups=2)
    arrays = [layout(array) for array in operands(geometry, dtype, images=3)]
    for array in arrays:
        array.flags.writeable = False
    check(kernel, *arrays, geometry)


@each_kernel
def test_no_images(kernel):
    geometry = shape(2, 3, (5, 3), (6, 3))
    assert conv2d(*operands(geometry, np.float32, images=0), geometry, hint=kernel).shape == (0, 36)


@pytest.mark.parametrize("kernel", ["im2col", "direct"])
def test_a_sum_of_millions_of_terms_is_accurate(kernel):
    geometry = shape(2_000_000, 2, (1, 1), (2, 1))
    images, filters, _ = operands(geometry, np.float32, images=1)
    check(kernel, images, filters, None, geometry)
    check(kernel, np.abs(images), np.abs(filters), None, geometry)


@pytest.mark.parametrize("kernel", ["im2col", "direct"])
@pytest.mark.parametrize(
    ("geometry", "images"),
    [
        pytest.param(shape(4, 1, (40, 3), (40, 3)), 2000, id="many images"),
        pytest.param(shape(4, 1, (1800, 3, 1, 1), (1800, 3, 1, 1)), 1, id="large image"),
        pytest.param(shape(4, 1, (1, 1), (3_000_000, 5)), 1, id="long row"),
        pytest.param(shape(4, 1, (1800, 3, 1, 0, 800), (1800, 3, 1, 0, 800)), 1, id="dilated"),
    ],
)
def test_scratch_memory_is_bounded(kernel, geometry, images):
    _, filters, bias = operands(geometry, np.float32, images=0)
    ones = np.broadcast_to(np.float32(1), (images, geometry.input_cells))  # a copy would be 48 MB
    conv2d(ones[:1], filters, bias, geometry, hint=kernel)
    token = threads.limit.set(2)
    tracemalloc.start()
    try:
        result = conv2d(ones, filters, bias, geometry, hint=kernel)
        assert tracemalloc.get_traced_memory()[1] - result.nbytes < 20 << 20
    finally:
        tracemalloc.stop()
        threads.limit.reset(token)
    assert np.median(result) == pytest.approx(filters.sum() + bias[0], abs=1e-4)


@pytest.mark.parametrize("images", [1, 5])
def test_bits_do_not_depend_on_the_threads(images, monkeypatch):
    geometry = shape(50, 43, (30, 3, 1, 1), (41, 3, 1, 1))
    arrays = operands(geometry, np.float32, images)
    results = set()
    for count, work_per_call in product((1, 2, 3, 7), (tasks.WORK_PER_CALL, 100_000)):
        monkeypatch.setattr(threads, "count", lambda count=count: count)
        monkeypatch.setattr(tasks, "WORK_PER_CALL", work_per_call)
        results.add(conv2d(*arrays, geometry, hint="direct").tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    ("operand", "spoil", "message"),
    [
        (0, lambda array: array[:, 1:], r"input has the shape \(2, 49\), not \(2, 50\)"),
        (0, lambda array: array[0], "input has the shape"),
        (0, lambda array: array.astype(np.int32), "f32 or f64, not int32"),
        (0, lambda array: array.astype(array.dtype.newbyteorder()), "f32 or f64"),
        (1, lambda array: array[1:], "filter has the shape"),
        (1, lambda array: array.astype(np.float64), "filter is float64, but the input is float32"),
        (2, lambda array: array[1:], "bias has the shape"),
        (2, lambda array: array.astype(np.float16), "bias is float16"),
    ],
)
def test_direct_refuses_operands_that_do_not_fit(operand, spoil, message):
    geometry = shape(2, 3, (5, 3), (5, 3))
    arrays = list(operands(geometry, np.float32))
    arrays[operand] = spoil(arrays[operand])
    with pytest.raises(KernelError, match=message):
        direct.convolve(*arrays, geometry)


def test_a_stride_that_could_overflow_is_left_to_im2col():
    geometry = shape(2, 3, (5, 3, 2**62), (5, 3))
    arrays = operands(geometry, np.float32)
    with pytest.raises(KernelError, match="too large"):
        conv2d(*arrays, geometry, hint="direct")
    check(None, *arrays, geometry)
