"""The CUDA convolution kernels and their launch code against the reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conv_cases import dtypes, each_type, geometries, shape
from cuda.kernel_cases import ON_GPU, check, cupy, each_layout, needs_kernels, on_device, poison
from daphne_kernels.cuda import direct_plan, launch, networks, tiling
from daphne_kernels.errors import KernelError
from daphne_kernels.reference.convolution import (
    conv2d,
    conv2d_backward_data,
    conv2d_backward_filter,
)
from effort import examples
from kernel_choice import first_choice
from script_cases import cuda_device

pytestmark = needs_kernels
KERNELS = ["direct", "im2col", "naive"]
each_kernel = pytest.mark.parametrize("kernel", KERNELS)
each_operation = pytest.mark.parametrize(
    "operation", [conv2d, conv2d_backward_data, conv2d_backward_filter], ids=lambda each: each.name
)
GROUPED = shape(10, 12, (7, 3, 2, 1), (9, 2, 1, 1, 2), groups=2)
DEPTHWISE = shape(3, 6, (19, 3, 1, 1), (11, 4, 2, 2), groups=3)


def operands(operation, geometry, dtype=np.float32, images=2, biased=True):
    normal = np.random.default_rng(0).standard_normal
    inputs = normal((images, geometry.input_cells), dtype)
    outputs = normal((images, geometry.output_cells), dtype)
    if operation is conv2d_backward_filter:
        return inputs, outputs, geometry
    batch, planes = (
        (inputs, geometry.filters) if operation is conv2d else (outputs, geometry.channels)
    )
    filters = normal((geometry.filters, geometry.filter_cells), dtype)
    return batch, filters, normal(planes, dtype) if biased else None, geometry


@each_operation
def test_direct_is_chosen_by_default(operation):
    on_gpu = networks.operations(cupy)[operation]
    assert [kernel.name for kernel in on_gpu.kernels] == KERNELS
    assert first_choice(on_gpu, *operands(operation, GROUPED)) == "direct"


@each_operation
@each_kernel
@examples(12)
@given(
    geometries(planes=7), dtypes, st.integers(1, 2), st.booleans(), st.none() | st.integers(0, 99)
)
def test_random_geometries(operation, kernel, geometry, dtype, images, biased, poison_seed):
    arguments = operands(operation, geometry, dtype, images, biased)
    if poison_seed is not None:
        poison(arguments[poison_seed % 2], np.random.default_rng(poison_seed))
    check(operation, *arguments, hint=kernel, linear=True)


@each_type
@pytest.mark.parametrize("tile", tiling.TILES, ids=str)
@pytest.mark.parametrize("splits", [1, 2])
def test_every_tile_with_ragged_edges(tile, splits, dtype, monkeypatch):
    monkeypatch.setattr(tiling, "choose", lambda *_: (tile, splits))
    rows, columns = tile.rows + 3, tile.columns // 2 + 5
    for width in (columns, columns + 3):  # scalar stores, then vector stores
        geometry = shape(3, rows, (1, 3, 1, 1), (width, 3, 1, 1))
        check(conv2d, *operands(conv2d, geometry, dtype))
    geometry = shape(columns // 4, rows, (3, 3, 1, 1), (5, 3, 1, 1))
    check(conv2d_backward_filter, *operands(conv2d_backward_filter, geometry, dtype))


@each_operation
@each_kernel
@pytest.mark.parametrize(
    "geometry",
    [
        pytest.param(shape(1, 1, (1, 1), (1, 1)), id="one cell"),
        pytest.param(shape(40, 9, (4, 1), (7, 1)), id="pointwise"),
        pytest.param(DEPTHWISE, id="depthwise"),
        pytest.param(shape(1, 2, (1, 1), (2500, 5, 1, 2)), id="one long row"),
        pytest.param(shape(2, 2, (20, 17), (21, 19)), id="large filter"),
        pytest.param(shape(5, 6, (1, 1, 3, 1), (2, 1, 5, 1)), id="only padding"),
        pytest.param(shape(5, 6, (3, 2, 2**62), (4, 1, 10**9, 1, 2**62)), id="huge steps"),
        pytest.param(shape(2, 5, (3, 2, 10**9, 10**9), (4, 3, 1, 10**9, 10**9)), id="huge padding"),
    ],
)
def test_unusual_geometries(operation, kernel, geometry):
    check(operation, *operands(operation, geometry), hint=kernel, linear=True)


@each_operation
@each_kernel
@pytest.mark.parametrize("geometry", [GROUPED, DEPTHWISE], ids=["tiled", "thin"])
@pytest.mark.parametrize("poisoned", [0, 1])
def test_infinity_at_the_border_reaches_the_same_cells(operation, kernel, geometry, poisoned):
    arguments = operands(operation, geometry)
    arguments[poisoned].flat[[0, -1]] = np.inf, -np.inf
    check(operation, *arguments, hint=kernel)


@each_operation
@each_type
@pytest.mark.parametrize(("groups", "stride"), [(1, 1), (1, 2), (32, 1)])
def test_a_layer_of_a_network(operation, dtype, groups, stride):
    """A GPU gets one large enough for many blocks to run at once."""
    images, planes, size = (8, 128, 56) if ON_GPU else (1, 32, 10)
    geometry = shape(planes, planes, (size, 3, stride, 1), (size, 3, stride, 1), groups)
    check(operation, *operands(operation, geometry, dtype, images))


@each_operation
@each_kernel
def test_no_images(operation, kernel):
    check(operation, *operands(operation, GROUPED, images=0), hint=kernel)


@each_operation
@each_kernel
@each_layout
def test_operands_in_any_layout(operation, kernel, layout):
    check(operation, *operands(operation, GROUPED), hint=kernel, layout=layout)


@each_operation
@each_kernel
@pytest.mark.parametrize("geometry", [GROUPED, DEPTHWISE], ids=["tiled", "thin"])
def test_jobs_that_exceed_the_grid_the_workspace_and_the_longest_sum(
    operation, kernel, geometry, monkeypatch
):
    monkeypatch.setattr(launch, "MOST_BLOCKS", 3)
    monkeypatch.setattr(launch, "WORKSPACE_BYTES", 15_000)
    monkeypatch.setattr(launch, "LONGEST_SUM", 16)
    check(operation, *operands(operation, geometry, images=3), hint=kernel)


@each_operation
@pytest.mark.parametrize("kernel", ["direct", "im2col"])
def test_scratch_memory_is_bounded(operation, kernel, monkeypatch):
    sizes, empty = [], cupy.empty

    def recording(*arguments, **options):
        array = empty(*arguments, **options)
        sizes.append(array.nbytes)
        return array

    monkeypatch.setattr(cupy, "empty", recording)
    monkeypatch.setattr(launch, "WORKSPACE_BYTES", 8000)
    monkeypatch.setattr(launch, "LONGEST_SUM", 8)
    geometry = shape(8, 8, (8, 3, 1, 1), (8, 3, 1, 1))
    check(operation, *operands(operation, geometry), hint=kernel)
    assert 0 < max(sizes) <= 8000


@each_kernel
def test_long_f32_sums_are_accurate(kernel):
    deep, wide = shape(40_000, 1, (1, 1), (1, 1)), shape(1, 1, (1, 1), (300_000, 1))
    for operation, geometry in ((conv2d, deep), (conv2d_backward_filter, wide)):
        first, second, *rest = operands(operation, geometry, images=1)
        check(operation, np.abs(first), np.abs(second), *rest, hint=kernel)


@each_operation
@each_kernel
def test_every_run_gives_the_same_bits(operation, kernel):
    arguments = operands(operation, GROUPED, images=8)
    assert len({on_device(operation, *arguments, hint=kernel)[0].tobytes() for _ in range(3)}) == 1


@pytest.mark.parametrize(
    ("operation", "geometry", "reason"),
    [
        (conv2d, shape(2, 3, (3, 2, 2**40, 2**40), (4, 3)), "padded image is too large"),
        (conv2d_backward_data, shape(1, 1, (80, 1, 40), (80, 1, 40)), "stride is too large"),
    ],
)
def test_what_direct_declines_is_left_to_im2col(operation, geometry, reason):
    with pytest.raises(KernelError, match=reason):
        on_device(operation, *operands(operation, geometry), hint="direct")
    check(operation, *operands(operation, geometry))


def test_a_geometry_is_planned_once(monkeypatch):
    plans, plan = [], direct_plan.forward
    monkeypatch.setattr(direct_plan, "forward", lambda *key: plans.append(key) or plan(*key))
    on_gpu = networks.operations(cupy)[conv2d]
    *arrays, geometry = operands(conv2d, GROUPED)
    with cuda_device():
        for _ in range(3):
            on_gpu(*map(cupy.asarray, arrays), geometry)
    assert len(plans) == 1


@pytest.mark.parametrize("itemsize", [4, 8])
@given(st.integers(64, 512), st.integers(196, 2000), st.integers(2304, 100_000))
def test_a_small_layer_with_long_sums_fills_the_gpu(itemsize, rows, columns, terms):
    work = tiling.Product(1, rows, columns, terms)
    tile, splits = tiling.choose(work, itemsize)
    assert work.blocks(tile.rows, tile.columns) * splits >= 0.75 * tiling.PROCESSORS
    assert terms / splits <= work.span(splits) <= launch.LONGEST_SUM
