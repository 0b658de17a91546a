"""What every kernel for a convolution or its data gradient must do."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conv_cases import Case, dtypes, each_type, each_way, geometries, record_field, shape, unaligned
from daphne_kernels.errors import KernelError
from daphne_kernels.simd.runtime import tasks
from daphne_kernels.system import buffers, threads
from daphne_kernels.threaded import im2col
from effort import examples

GENERATED = ["direct", "winograd", "sparse"]
each_kernel = pytest.mark.parametrize("kernel", ["naive", "im2col", *GENERATED])
each_fast_kernel = pytest.mark.parametrize("kernel", ["im2col", *GENERATED])
each_generated_kernel = pytest.mark.parametrize("kernel", GENERATED)


@each_way
@pytest.mark.parametrize("kernel", ["naive", "im2col"])
@examples(15)
@given(geometries(planes=7), dtypes, st.booleans())
def test_numpy_kernels_on_random_geometries(kernel, backward, geometry, dtype, biased):
    Case.random(geometry, backward, dtype, biased=biased).check(kernel)


@each_way
@examples(12)
@given(geometries(planes=7), dtypes, st.integers(1, 20_000))
def test_im2col_in_tiles_of_any_size(backward, geometry, dtype, scratch_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(im2col, "SCRATCH_BYTES", scratch_bytes)
        Case.random(geometry, backward, dtype, images=1).check("im2col")


@each_way
@pytest.mark.parametrize("kernel", ["naive", "im2col", None])
@pytest.mark.parametrize(
    "geometry",
    [
        pytest.param(shape(1, 1, (1, 1), (1, 1)), id="one cell"),
        pytest.param(shape(40, 9, (9, 1), (23, 1)), id="pointwise"),
        pytest.param(shape(6, 6, (20, 3, 1, 1), (33, 3, 1, 1), groups=6), id="depthwise"),
        pytest.param(shape(301, 10, (5, 3, 1, 1), (6, 3, 1, 1)), id="several chunks"),
        pytest.param(shape(1, 2, (1, 1), (9000, 5, 1, 2)), id="one long row"),
        pytest.param(shape(2, 2, (40, 37), (50, 41)), id="large filter"),
        pytest.param(shape(3, 5, (34, 16, 16), (50, 16, 16)), id="patches"),
        pytest.param(shape(2, 3, (5, 3, 2**62), (5, 3)), id="stride that could overflow"),
        pytest.param(shape(2, 3, (7, 2, 10**9), (9, 3, 10**9, 1)), id="huge stride"),
        pytest.param(shape(2, 3, (7, 2, 10**9, 10**9), (9, 3, 1, 10**9, 10**9)), id="huge padding"),
    ],
)
def test_unusual_geometries(kernel, backward, geometry):
    Case.random(geometry, backward).check(kernel)


@each_way
@each_kernel
@pytest.mark.parametrize("poisoned", range(3), ids=["images", "filters", "bias"])
@pytest.mark.parametrize("poison", [np.inf, np.nan, [np.inf, np.nan, -np.inf]], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
def test_nan_and_infinity_reach_the_same_cells(kernel, backward, poisoned, poison, stride):
    case = Case.random(shape(3, 10, (9, 3, stride, 1), (21, 2, stride, 1)), backward)
    cells = case[poisoned].reshape(-1)
    cells[[-1, 0, len(cells) // 2][: np.size(poison)]] = poison
    with np.errstate(invalid="ignore"):
        case.check(kernel)


@each_way
@each_kernel
@pytest.mark.parametrize("zeroed", range(2), ids=["images", "filters"])
def test_zeros_give_zeros(kernel, backward, zeroed):
    case = Case.random(shape(3, 10, (9, 3, 1, 1), (21, 2, 1, 1)), backward, biased=False)
    case[zeroed][...] = 0
    assert not case.run(kernel).any()


@each_way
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
def test_operands_in_any_layout(kernel, backward, dtype, layout):
    geometry = shape(4, 6, (7, 3, 2, 1), (19, 3, 1, 1), groups=2)
    case = Case.random(geometry, backward, dtype, images=3).map(layout)
    for array in case[:3]:
        array.flags.writeable = False
    case.check(kernel)


@each_way
@each_kernel
def test_no_images_however_wide(kernel, backward):
    geometry = shape(2, 3, (5, 3), (2**40, 3))
    result = Case.random(geometry, backward, images=0).run(kernel)
    assert result.shape == (0, geometry.input_cells if backward else geometry.output_cells)


@each_way
@pytest.mark.parametrize("kernel", ["im2col", "direct"])
def test_a_sum_of_a_million_terms_is_accurate(kernel, backward):
    planes = (2, 1_000_000) if backward else (1_000_000, 2)
    case = Case.random(shape(*planes, (1, 1), (2, 1)), backward, images=1, biased=False)
    case.check(kernel)
    case.map(np.abs).check(kernel)


@each_way
@each_fast_kernel
@pytest.mark.parametrize(
    ("geometry", "images"),
    [
        pytest.param(shape(3, 3, (40, 3), (40, 3)), 2000, id="many images"),
        pytest.param(shape(3, 3, (1600, 3, 1, 1), (1600, 3, 1, 1)), 1, id="large image"),
        pytest.param(shape(3, 3, (1, 1), (2_500_000, 5)), 1, id="long row"),
        pytest.param(shape(3, 3, (1800, 3, 1, 0, 800), (1800, 3, 1, 0, 800)), 1, id="dilated"),
    ],
)
def test_scratch_memory_is_bounded(kernel, backward, geometry, images):
    if kernel in ("winograd", "sparse") and geometry.width.dilation > 1:
        pytest.skip("it declines such a dilation")
    case = Case.random(geometry, backward, images=0, biased=False).map(np.ones_like)
    ones = np.broadcast_to(np.float32(1), (images, case.images.shape[1]))  # a copy is 30 MB
    if kernel in GENERATED:  # so that compiling is not traced
        case._replace(images=ones[:1]).run(kernel)
    buffers.release()
    token = threads.limit.set(2)
    tracemalloc.start()
    try:
        result = case._replace(images=ones).run(kernel)
        assert tracemalloc.get_traced_memory()[1] - result.nbytes < 20 << 20
    finally:
        tracemalloc.stop()
        threads.limit.reset(token)
    products = images * geometry.output_cells * geometry.filter_cells
    assert result.sum(dtype=np.float64) == pytest.approx(products, rel=1e-2)


@each_way
@each_generated_kernel
@pytest.mark.parametrize("images", [1, 5])
def test_bits_do_not_depend_on_the_threads(kernel, backward, images, monkeypatch):
    case = Case.random(shape(50, 83, (30, 3, 1, 1), (41, 3, 1, 1)), backward, images=images)
    results = {case.run(kernel).tobytes()}
    for count, work_per_call in product((1, 2, 3, 7), (tasks.WORK_PER_CALL, 100_000)):
        monkeypatch.setattr(threads, "count", lambda count=count: count)
        monkeypatch.setattr(tasks, "WORK_PER_CALL", work_per_call)
        results.add(case.run(kernel).tobytes())
    assert len(results) == 1


@each_way
@each_generated_kernel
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
def test_operands_that_do_not_fit_are_refused(kernel, backward, operand, spoil, message):
    case = Case.random(shape(2, 2, (5, 3, 1, 1), (5, 3, 1, 1)), backward)
    arrays = list(case[:3])
    arrays[operand] = spoil(arrays[operand])
    with pytest.raises(KernelError, match=message):
        case.operation(*arrays, case.geometry, hint=kernel)
