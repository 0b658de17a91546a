"""The generated matrix product, and the layers that it serves."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conv_cases import guarded, guarded_buffers
from daphne_kernels.epilogues import fused_conv2d, fused_linear
from daphne_kernels.fusion import Step
from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.reference import convolution, linear_algebra
from daphne_kernels.reference.features.linear import linear
from daphne_kernels.simd import units
from daphne_kernels.simd.matmul import batched, layers, pointwise
from daphne_kernels.simd.matmul.plan import ProductPlan
from daphne_kernels.simd.runtime import compiler
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.simd.schedule.builder import Schedule
from daphne_kernels.system import threads
from effort import examples
from kernel_choice import first_choice

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
HOST = units.required()
# Each has code of its own to compile, so the types take turns.
TARGETS = list(zip(units.runnable(), [F32, F64, F32], strict=False))
on_each_unit = pytest.mark.parametrize(("unit", "dtype"), TARGETS, ids=lambda each: each.name)


def whole(*shape, dtype=F32):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def residual(dtype, last="relu"):
    """Of the layer's result times a row, plus a matrix."""
    steps = [("operand", (at,)) for at in range(3)]
    steps += [("multiply", (0, 1)), ("add", (3, 2)), (last, (4,))]
    return tuple(Step(name, dtype, inputs) for name, inputs in steps)


def run(scheduler, *operands, unit=HOST, team=1, is_kept=False, at_end=True):
    """With guard pages around every array. One thread does the tasks of the whole team."""

    def fenced(array):
        if array.flags.f_contiguous:
            return guarded(array.T, at_end).T
        return guarded(array, at_end) if array.flags.c_contiguous else array

    arrays = [fenced(each) for each in operands if isinstance(each, np.ndarray)]
    with guarded_buffers(unit, at_end), pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "count", lambda: team)
        schedule, rest = Schedule(is_forced=True), iter(arrays)
        buffers = [
            schedule.given(next(rest), is_kept and at == 1) if isinstance(e, np.ndarray) else e
            for at, e in enumerate(operands)
        ]
        program = schedule.program(scheduler(schedule, *buffers))
        patch.undo()
        return program.run(arrays, [{} for _ in arrays])[0]


@on_each_unit
@examples(20)
@given(
    rows=st.sampled_from([1, 2, 5, 7, 13, 49, 530]),
    terms=st.sampled_from([1, 3, 16, 37, 257, 600]),
    columns=st.sampled_from([15, 16, 31, 160]),
    order=st.sampled_from("CF"),
    team=st.sampled_from([1, 3]),
    flags=st.tuples(*[st.booleans()] * 3),
)
def test_linear_layers_are_exact_on_whole_numbers(
    unit, dtype, rows, terms, columns, order, team, flags
):
    has_bias, is_kept, at_end = flags
    inputs = whole(rows, terms, dtype=dtype)
    weights = whole(columns, terms, dtype=dtype).copy(order)
    bias = whole(columns, dtype=dtype) if has_bias else None
    others = whole(1, columns, dtype=dtype), whole(rows, columns, dtype=dtype)
    operands = inputs, weights, bias, residual(dtype), *others
    options = {"unit": unit, "team": team, "is_kept": is_kept, "at_end": at_end}
    found = run(layers.fused_linear.scheduler, *operands, **options)
    np.testing.assert_array_equal(found, fused_linear.reference(*operands))


@on_each_unit
@pytest.mark.parametrize(
    ("channels", "filters", "groups", "height", "width"),
    [  # an axis has a size, a window, a stride, a padding and a dilation
        (3, 31, 1, (9, 7, 2, 3, 1), (25, 7, 2, 3, 1)),
        (3, 16, 1, (4, 3, 1, 5, 1), (2, 4, 1, 5, 1)),
        (3, 15, 1, (8, 4, 4, 0, 1), (32, 4, 4, 0, 1)),
        (20, 32, 1, (5, 3, 1, 2, 2), (14, 3, 1, 2, 2)),
        (70, 16, 1, (3, 3, 1, 1, 1), (6, 4, 1, 0, 1)),
        (270, 15, 1, (3, 3, 2, 1, 1), (3, 3, 2, 1, 1)),
        (17, 160, 1, (5, 1, 2, 0, 1), (15, 1, 2, 0, 1)),
        (15, 93, 3, (4, 3, 1, 1, 1), (9, 1, 1, 0, 1)),
        (3, 45, 3, (1, 1, 1, 0, 1), (1, 3, 1, 1, 1)),
    ],
)
def test_convolutions_are_exact_on_whole_numbers(
    unit, dtype, channels, filters, groups, height, width
):
    geometry = ConvGeometry(channels, filters, Axis("y", *height), Axis("x", *width), groups)
    images = whole(2, geometry.input_cells, dtype=dtype)
    filters = whole(geometry.filters, geometry.filter_cells, dtype=dtype)
    operands = images, filters, whole(geometry.filters, dtype=dtype), geometry, ()
    expected = fused_conv2d.reference(*operands)
    for team, at_end in ((1, True), (2, False)):
        found = run(layers.convolve, *operands, unit=unit, team=team, at_end=at_end)
        np.testing.assert_array_equal(found, expected)


def test_narrow_groups_share_a_vector():
    axes = Axis("height", 6, 3, 1, 1), Axis("width", 23, 3, 2, 1)
    geometry = ConvGeometry(32, 32, *axes, 8)
    images, filters = whole(2, geometry.input_cells), whole(32, geometry.filter_cells)
    images[1, 300] = np.nan
    operands = images, filters, whole(32), geometry, ()
    expected = fused_conv2d.reference(*operands)
    np.testing.assert_array_equal(run(layers.convolve, *operands), expected)


@pytest.mark.parametrize(
    ("count", "size", "window", "stride", "has_bias"),
    [(4, 24, 1, 1, True), (2, 13, 1, 2, False), (2, 17, 2, 2, True)],
)
def test_windows_that_do_not_overlap_in_the_usual_layout(count, size, window, stride, has_bias):
    axes = Axis("height", size, window, stride), Axis("width", size + 1, window, stride)
    geometry = ConvGeometry(29, 31, *axes)
    images, gradient = whole(count, geometry.input_cells), whole(count, geometry.output_cells)
    filters = whole(31, geometry.filter_cells)
    biases = (whole(31), whole(29)) if has_bias else (None, None)
    for kernel, operation, *operands in (
        (pointwise.forward, convolution.conv2d, images, filters, biases[0]),
        (pointwise.backward_data, convolution.conv2d_backward_data, gradient, filters, biases[1]),
        (pointwise.backward_filter, convolution.conv2d_backward_filter, images, gradient),
    ):
        found = run(kernel.scheduler, *operands, geometry, team=2)
        np.testing.assert_array_equal(found, operation.reference(*operands, geometry))


@pytest.mark.parametrize("transposes", [(False, False), (False, True), (True, False)])
@pytest.mark.parametrize(("rows", "terms"), [(1, 5), (61, 300)])
def test_batches_with_either_factor_transposed(transposes, rows, terms):
    factors = [
        linear_algebra.Factor(*(shape[::-1] if flag else shape), flag)
        for shape, flag in zip([(rows, terms), (terms, 31)], transposes, strict=True)
    ]
    operands = whole(3, rows * terms), whole(3, terms * 31), *factors
    found = run(batched.products.scheduler, *operands)
    np.testing.assert_array_equal(found, linear_algebra.batched_matmul.reference(*operands))


def test_a_matrix_times_its_transpose_is_exactly_symmetric():
    cells = np.random.default_rng(0).standard_normal((700, 45), F32)
    found = run(layers.fused_linear.scheduler, cells.T, cells.T, None, ())
    np.testing.assert_array_equal(found, found.T)


def test_small_single_calls_compile_nothing_unless_they_are_hinted():
    small = whole(3, 2 * 20), whole(16, 20), whole(16), 2
    assert first_choice(linear, *small) == "reference"
    np.testing.assert_array_equal(linear(*small, hint="product"), linear.reference(*small))


@pytest.mark.parametrize("order", "CF")
def test_a_large_matrix_and_a_vector(order):
    matrix = np.asarray(whole(700, 801), order=order)
    for left, right in ((whole(1, 700), matrix), (matrix, whole(801, 2)[:, :1])):
        ran = []
        np.testing.assert_array_equal(
            linear_algebra.matmul(left, right, report=ran.append), left @ right
        )
        assert ran == ["product"]


def test_threads_share_a_large_single_call(monkeypatch):
    monkeypatch.setattr(threads, "count", lambda: 3)
    for rows in (2, 200):
        operands = whole(rows, 1100), whole(2000, 1100), whole(2000), 1
        assert first_choice(linear, *operands) == "product"
        np.testing.assert_array_equal(linear(*operands), linear.reference(*operands))


def test_bits_depend_on_neither_threads_nor_kept_weights():
    random = np.random.default_rng(0)
    shapes = (50, 700), (75, 700), (75,), (1, 75), (50, 75)
    inputs, weights, bias, *others = (random.standard_normal(each, F32) for each in shapes)
    operands = inputs, weights / 20, bias, residual(F32, "gelu"), *others
    first = run(layers.fused_linear.scheduler, *operands)
    np.testing.assert_allclose(first, fused_linear.reference(*operands), atol=2e-5)
    other = run(layers.fused_linear.scheduler, *operands, team=5, is_kept=True)
    np.testing.assert_array_equal(first, other)


def test_nan_and_infinity_land_in_the_cells_of_the_reference():
    geometry = ConvGeometry(6, 8, Axis("height", 7, 3, 1, 1), Axis("width", 8, 3, 1, 1), 2)
    images, filters = whole(2, geometry.input_cells), whole(8, geometry.filter_cells)
    images[0, 100], images[1, -1], filters[5, 0] = np.nan, np.inf, np.inf
    with np.errstate(all="ignore"):
        expected = fused_conv2d.reference(images, filters, None, geometry, ())
    found = run(layers.convolve, images, filters, None, geometry, ())
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "plan",
    [
        ProductPlan(units.AVX512, 4, 4, "windows", "panels"),
        ProductPlan(units.NEON, 4, 4, "columns", "columns"),
    ],
    ids=lambda plan: plan.unit.name,
)
def test_it_compiles_for_other_units(plan):
    text = compiler.assembly(GeneratedKernel(plan).source(), plan.unit)
    assert ("zmm" if plan.unit is units.AVX512 else "fmla") in text
