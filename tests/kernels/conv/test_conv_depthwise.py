"""The depthwise convolution and its two gradients."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import conv_filter_cases as filter_cases
from conv_cases import (
    Case,
    dtypes,
    each_type,
    each_way,
    each_width,
    guarded,
    guarded_buffers,
    needs_guards,
    record_field,
    shape,
    unaligned,
)
from daphne_kernels.errors import KernelError
from daphne_kernels.reference.convolution import conv2d, conv2d_backward_filter
from daphne_kernels.simd import units
from daphne_kernels.simd.conv.depthwise import plan as depthwise_plan
from daphne_kernels.simd.runtime import compiler, generated
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.system import buffers, threads
from effort import examples
from kernel_choice import first_choice


def layer(planes, height, width=None):
    return shape(planes, planes, height, width or height, groups=planes)


LAYER = layer(32, (9, 3, 2, 1), (21, 3, 1, 1))


@st.composite
def axes(draw, longest):
    window, stride = draw(st.integers(1, 7)), draw(st.sampled_from([1, 1, 2, 2, 3, 4]))
    dilation = draw(st.sampled_from([1, 1, 2, 3]))
    reach = (window - 1) * dilation + 1
    padding = draw(st.integers(0, reach - 1))
    size = max(dilation, reach - 2 * padding) + draw(st.integers(0, longest))
    return size, window, stride, padding, dilation


layers = st.builds(layer, st.integers(1, 35), axes(12), axes(45))


@pytest.fixture
def any_band(monkeypatch):
    """Gives a function that sets the rows of a band, for the plans that are made from then on."""

    def with_band(rows):
        def planned(choose, *request):
            plan = choose(*request)
            return GeneratedKernel(plan._replace(band=min(rows, plan.target_shape[0])))

        monkeypatch.setattr(generated, "planned", planned)

    return with_band


@needs_guards
@each_width
@pytest.mark.parametrize("role", ["forward", "data gradient", "filter gradient"])
def test_any_plan_is_right_and_stays_inside_its_buffers(unit, role, any_band):
    @examples(12)
    @given(layers, dtypes, st.integers(1, 12))
    def check(geometry, dtype, band):
        any_band(band)
        for at_end in (True, False):
            with guarded_buffers(unit, at_end):
                if role == "filter gradient":
                    arrays = filter_cases.operands(geometry, dtype, images=3)
                    arrays = [guarded(array, at_end) for array in arrays]
                    filter_cases.check("depthwise", *arrays, geometry)
                else:
                    case = Case.random(geometry, role != "forward", dtype)
                    case.map(lambda array, end=at_end: guarded(array, end)).check("depthwise")

    # A result that is not finite is computed again by `direct`, which would hide a fault.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("daphne_kernels.simd.conv.filter_gradient.kernel.Direct.run", None)
        check()


@each_way
@pytest.mark.parametrize(
    ("geometry", "kernel"),
    [
        pytest.param(layer(32, (7, 3, 1, 1)), "depthwise", id="small"),
        pytest.param(layer(16, (1, 1, 1, 0, 2), (50, 3, 1, 2, 2)), "depthwise", id="one row"),
        pytest.param(layer(3, (7, 3, 1, 1)), "direct", id="few planes"),
        pytest.param(layer(16, (64, 21, 1, 10), (512, 1)), "direct", id="tall window"),
    ],
)
def test_it_is_chosen_where_it_is_faster(backward, geometry, kernel):
    case = Case.random(geometry, backward, images=1)
    case.check("depthwise")
    assert first_choice(case.operation, *case[:4]) == kernel
    arrays = filter_cases.operands(case.geometry, images=1, zeros=(0, 0))
    assert first_choice(conv2d_backward_filter, *arrays, case.geometry) == kernel


@each_way
@pytest.mark.parametrize(
    ("geometry", "reason"),
    [
        (shape(16, 32, (5, 3), (5, 3), groups=16), "one channel and one filter"),
        (layer(16, (40, 33)), "windows up to 32"),
        (layer(16, (40, 3, 5)), "strides up to 4"),
        (layer(16, (4, 3, 1, 3)), "wholly in the padding"),
        (layer(16, (2, 2, 1, 3, 5)), "wholly in the padding"),
        (layer(16, (3, 3), (513, 3)), "up to 512 cells wide"),
    ],
)
def test_what_it_declines_is_left_to_other_kernels(backward, geometry, reason):
    case = Case.random(geometry, backward)
    with pytest.raises(KernelError, match=reason):
        case.run("depthwise")
    case.check()


@each_way
@pytest.mark.parametrize("poisoned", range(3), ids=["images", "filters", "bias"])
@pytest.mark.parametrize("poison", [np.inf, [np.inf, np.nan, -np.inf]], ids=str)
def test_nan_and_infinity_reach_the_same_cells(backward, poisoned, poison):
    case = Case.random(LAYER, backward)
    cells = case[poisoned].reshape(-1)
    cells[[0, -1, len(cells) // 2][: np.size(poison)]] = poison
    case.check("depthwise")


@pytest.mark.parametrize("poisoned", range(2), ids=["input", "gradient"])
def test_infinity_reaches_the_same_cells_of_the_filter_gradient(poisoned):
    arrays = filter_cases.operands(LAYER)
    arrays[poisoned].flat[0] = np.inf
    filter_cases.check("depthwise", *arrays, LAYER)


@each_type
@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        np.flip,
        lambda array: np.broadcast_to(array[:1], array.shape),
        lambda array: np.broadcast_to(array.max(), array.shape),
        unaligned,
        record_field,
    ],
    ids=["transposed", "reversed", "one row", "one value", "unaligned", "record field"],
)
def test_operands_in_any_layout(dtype, layout):
    for backward in (False, True):
        Case.random(LAYER, backward, dtype).map(layout).check("depthwise")
    images, gradient = filter_cases.operands(LAYER, dtype)
    filter_cases.check("depthwise", layout(images), gradient, LAYER)
    filter_cases.check("depthwise", images, layout(gradient), LAYER)


@pytest.mark.parametrize("zeroed", range(2), ids=["first operand", "second operand"])
def test_zeros_give_zeros(zeroed):
    for backward in (False, True):
        case = Case.random(LAYER, backward, biased=False)
        case[zeroed][...] = 0
        assert not case.run("depthwise").any()
    arrays = filter_cases.operands(LAYER)
    arrays[zeroed][...] = 0
    assert not conv2d_backward_filter(*arrays, LAYER, hint="depthwise").any()


def test_no_images():
    for backward in (False, True):
        assert len(Case.random(LAYER, backward, images=0).run("depthwise")) == 0
    result = conv2d_backward_filter(*filter_cases.operands(LAYER, images=0), LAYER)
    np.testing.assert_array_equal(result, np.zeros((32, 9), np.float32), strict=True)


def test_operands_that_do_not_fit_are_refused():
    images, gradient = filter_cases.operands(LAYER)
    with pytest.raises(KernelError, match="gradient has the shape"):
        conv2d_backward_filter(images, gradient[1:], LAYER, hint="depthwise")
    with pytest.raises(KernelError, match="filter has the shape"):
        conv2d(images, np.ones((32, 8), np.float32), None, LAYER, hint="depthwise")


def test_bits_do_not_depend_on_the_threads(monkeypatch):
    geometry = layer(45, (60, 3, 1, 1))
    cases = [Case.random(geometry, backward, images=9) for backward in (False, True)]
    results = set()
    for count in (1, 2, 7):
        monkeypatch.setattr(threads, "count", lambda count=count: count)
        arrays = [case.run("depthwise") for case in cases]
        arrays.append(
            conv2d_backward_filter(cases[0].images, cases[1].images, geometry, hint="depthwise")
        )
        results.add(tuple(array.tobytes() for array in arrays))
    assert len(results) == 1


@pytest.mark.parametrize(
    ("geometry", "images"),
    [(layer(2, (4, 3)), 1_000_000), (layer(2, (9000, 7), (512, 7)), 1)],
    ids=["many images", "large image"],
)
def test_millions_of_equal_terms_are_accurate_in_bounded_memory(geometry, images):
    x = np.broadcast_to(np.float32(0.1), (images, geometry.input_cells))
    y = np.broadcast_to(np.float32(0.7), (images, geometry.output_cells))
    conv2d_backward_filter(x[:1], y[:1], geometry, hint="depthwise")
    buffers.release()
    token = threads.limit.set(2)
    tracemalloc.start()
    try:
        result = conv2d_backward_filter(x, y, geometry, hint="depthwise")
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
        threads.limit.reset(token)
    total = y.size / 2 * float(x[0, 0]) * float(y[0, 0])
    filter_cases.assert_close(result, np.full(result.shape, total))


@pytest.mark.parametrize("role", ["forward", "data gradient", "filter gradient"])
@pytest.mark.parametrize(
    ("unit", "sign"), [(units.AVX512, "%zmm"), (units.NEON, "fmla")], ids=["avx512", "neon"]
)
def test_it_compiles_for_other_processors(role, unit, sign):
    plan = depthwise_plan.choose(LAYER, role, unit, 4, True)
    assert sign in compiler.assembly(GeneratedKernel(plan).source(), unit)
