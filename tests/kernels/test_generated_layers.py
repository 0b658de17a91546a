"""The generated layer kernels against the references, which have tests of their own."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daphne_py as dp
from conv_cases import TOLERANCE, capped, dtypes, each_type, each_unit, guarded, needs_guards
from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import Axis
from daphne_kernels.reference import aggregate, per_channel, pooling
from daphne_kernels.reference.features import activations
from daphne_kernels.simd import units
from daphne_kernels.simd.channels import kernel as channels
from daphne_kernels.simd.pooling import kernel as generated_pooling
from daphne_kernels.simd.runtime import compiler
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.system import buffers, threads
from effort import examples
from kernel_choice import first_choice, what_ran

SAME_BITS = [
    activations.relu,
    per_channel.bias_add,
    per_channel.batch_norm2d,
    activations.relu_backward,
]
PER_CHANNEL = [*SAME_BITS, per_channel.batch_norm2d_train, per_channel.batch_norm2d_backward]
POOLS = [
    *(pooling.max_pool2d, pooling.avg_pool2d),
    *(pooling.max_pool2d_backward, pooling.avg_pool2d_backward),
]


def each(operations):
    return pytest.mark.parametrize("operation", operations, ids=lambda found: found.name)


def normal(rng, shape):
    return rng.standard_normal(shape)


def tied(rng, shape):
    return rng.integers(-2, 1, shape).astype(float)


def zero(rng, shape):
    return np.zeros(shape)


def poisoned(rng, shape):
    odd = rng.choice([np.nan, np.inf, -np.inf, -0.0], shape)
    return np.where(rng.random(shape) < rng.choice([0.003, 0.05, 0.9]), odd, normal(rng, shape))


def bottomless(rng, shape):
    return np.full(shape, -np.inf)


def operands(operation, dtype, count, planes, height, width, cells=normal, seed=0):
    """Each axis is (size, window, stride, padding), or a prefix of that."""
    rng = np.random.default_rng(seed)
    height, width = Axis("height", *height), Axis("width", *width)
    images = cells(rng, (count, planes * height.size * width.size)).astype(dtype)
    shape = (count, planes * height.out * width.out) if operation in POOLS else images.shape
    gradient = (poisoned if cells is poisoned else normal)(rng, shape).astype(dtype)
    gamma, beta, mean, spread = normal(rng, (4, planes)).astype(dtype)
    return {
        "relu": (images,),
        "relu_backward": (images, gradient),
        "bias_add": (images, beta),
        "batch_norm2d": (images, gamma, beta, mean, abs(spread), 1e-3),
        "batch_norm2d_train": (images, gamma, beta, mean, abs(spread), 1e-3, 0.1),
        "batch_norm2d_backward": (images, gradient, mean, abs(spread), gamma),
        "max_pool2d": (images, planes, height, width),
        "avg_pool2d": (images, planes, height, width),
        "max_pool2d_backward": (images, gradient, planes, height, width),
        "avg_pool2d_backward": (gradient, planes, height, width),
    }[operation.name]


def changed(arguments, change):
    return [change(each) if isinstance(each, np.ndarray) else each for each in arguments]


def results(operation, kernel, arguments):
    with np.errstate(all="ignore"):
        found = operation(*arguments, hint=kernel)
    return found if isinstance(found, tuple) else (found,)


def check(operation, arguments):
    found = results(operation, "generated", arguments)
    dtype = arguments[0].dtype
    assert found[0].dtype == dtype
    if operation in SAME_BITS:
        (expected,) = results(operation, "reference", arguments)
        np.testing.assert_array_equal(found[0], expected, strict=True)
        assert (np.signbit(found[0]) == np.signbit(expected))[expected == 0].all()
        return
    exact = results(operation, "reference", changed(arguments, np.float64))
    for ours, expected in zip(found, exact, strict=True):
        assert ours.shape == expected.shape
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(ours[~finite], expected[~finite])
        # The terms are of size 1, however they cancel.
        scale = np.linalg.norm(np.maximum(abs(expected[finite]), 1))
        assert np.linalg.norm(ours[finite] - expected[finite]) <= TOLERANCE[dtype.type] * scale


@contextlib.contextmanager
def tasks_of(cells):
    with pytest.MonkeyPatch.context() as patch:
        for module in (channels, generated_pooling):
            patch.setattr(module, "TASK_CELLS", cells)
        patch.setattr(generated_pooling, "_prepare", generated_pooling._prepare.__wrapped__)
        yield patch


def check_between_guards(operation, arguments, task_cells):
    for at_end in (True, False):

        def fenced(array, at_end=at_end):
            return guarded(array, at_end)

        with tasks_of(task_cells) as patch:
            # No result is likely to be this, so it shows a cell that was never written.
            patch.setattr(buffers, "empty", lambda shape, dtype: fenced(np.full(shape, 7e7, dtype)))
            check(operation, changed(arguments, fenced))


contents = st.sampled_from([normal, normal, tied, poisoned, poisoned, zero, bottomless])
task_sizes = st.sampled_from([7, 100, channels.TASK_CELLS])
seeds = st.integers(0, 999)


@st.composite
def axes(draw, longest):
    window = draw(st.sampled_from([1, 2, 2, 3, 3, 4, 5, 9, 20]))
    stride = draw(st.sampled_from([1, 2, 2, 3, 5, window, window]))
    padding = draw(st.sampled_from([0, 0, 1, window // 2, window + 1]))
    size = max(1, window - 2 * padding) + draw(st.sampled_from(range(longest)))
    return size, window, stride, padding


@needs_guards
@each_unit
@each(PER_CHANNEL)
@examples(20)
@given(dtypes, st.integers(1, 40), st.integers(1, 9), contents, task_sizes, seeds, st.data())
def test_channels_of_any_size(unit, operation, dtype, count, planes, cells, task, seed, data):
    plane = data.draw(st.sampled_from([1, 2, 9, 15, 16, 17, 49, 64, 130]))
    arguments = operands(operation, dtype, count, planes, (1, 1), (plane, 1), cells, seed)
    with capped(unit):
        check_between_guards(operation, arguments, task)


@needs_guards
@each_unit
@each(POOLS)
@examples(14)
@given(dtypes, st.integers(1, 3), axes(40), axes(100), task_sizes, seeds)
def test_pools_of_any_geometry(unit, operation, dtype, planes, height, width, task, seed):
    with capped(unit):
        for cells in (normal, tied, poisoned, bottomless):
            arguments = operands(operation, dtype, 2, planes, height, width, cells, seed)
            check_between_guards(operation, arguments, task)


@needs_guards
@each(POOLS)
@each_type
@pytest.mark.parametrize(
    ("height", "width"),
    [
        pytest.param((28, 2, 2), (28, 2, 2), id="LeNet"),
        pytest.param((112, 3, 2, 1), (112, 3, 2, 1), id="ResNet"),
        pytest.param((7, 7), (7, 7), id="global"),
        pytest.param((2, 2), (2, 2), id="global and tiny"),
        pytest.param((1, 1), (1, 1), id="one cell"),
        pytest.param((200, 100, 7), (9, 3, 2, 1), id="tall window"),
        pytest.param((7, 2, 10**9), (9, 3, 10**9, 1), id="huge stride"),
        pytest.param((7, 2, 10**9, 10**9), (9, 10**9, 10**9, 10**9), id="huge padding"),
    ],
)
def test_pools_of_note(operation, dtype, height, width):
    for cells in (poisoned, tied, zero):
        arguments = operands(operation, dtype, 2, 19, height, width, cells)
        check_between_guards(operation, arguments, channels.TASK_CELLS)


@needs_guards
@each_unit
@examples(20)
@given(dtypes, st.integers(1, 400), st.integers(1, 300), st.sampled_from([0, 1, None]), seeds)
def test_sums_have_the_bits_of_the_reference(unit, dtype, rows, columns, axis, seed):
    matrix = np.random.default_rng(seed).lognormal(0, 9, (rows, columns)).astype(dtype)
    (expected,) = results(aggregate.total, "reference", (matrix, axis))
    with capped(unit):
        (found,) = results(aggregate.total, "generated", (guarded(matrix, at_end=True), axis))
    np.testing.assert_array_equal(found, expected, strict=True)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@each(PER_CHANNEL + POOLS)
@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(np.asfortranarray, id="transposed"),
        pytest.param(np.flip, id="reversed"),
        pytest.param(lambda array: np.repeat(array, 2, axis=-1)[..., ::2], id="every other cell"),
        pytest.param(lambda array: np.broadcast_to(array[:1], array.shape), id="one row"),
        unaligned,
    ],
)
def test_operands_in_any_layout(operation, layout):
    check(operation, changed(operands(operation, np.float32, 3, 5, *[(28, 2, 2)] * 2), layout))


@each([*SAME_BITS, *POOLS])
def test_no_images(operation):
    check(operation, operands(operation, np.float32, 0, 5, *[(28, 2, 2)] * 2))


@each([pooling.avg_pool2d, per_channel.batch_norm2d_train])
def test_long_sums_far_from_zero_are_accurate(operation):
    def offset(rng, shape):
        return 20 + normal(rng, shape)

    check(operation, operands(operation, np.float32, 1, 1, *[(1500, 1500)] * 2, offset))


@each(PER_CHANNEL + POOLS)
def test_bits_do_not_depend_on_the_threads(operation, monkeypatch):
    arguments = operands(operation, np.float32, 9, 20, *[(112, 3, 2, 1)] * 2)
    outcomes = set()
    for count in (1, 2, 5):
        monkeypatch.setattr(threads, "count", lambda count=count: count)
        outcomes.add(b"".join(map(np.ndarray.tobytes, results(operation, "generated", arguments))))
    assert len(outcomes) == 1


@pytest.mark.parametrize("unit", [units.AVX512, units.AVX2, units.NEON], ids=lambda unit: unit.name)
@pytest.mark.parametrize("itemsize", [4, 8])
def test_compiles_for_every_unit_on_any_host(unit, itemsize, monkeypatch):
    sources = {}

    def launch(kernel, *arguments, **named):
        sources[kernel.plan] = kernel.source()

    monkeypatch.setattr(GeneratedKernel, "launch", launch)
    monkeypatch.setattr(generated_pooling, "_prepare", generated_pooling._prepare.__wrapped__)
    monkeypatch.setattr(units, "host", lambda: unit)
    for operation in PER_CHANNEL + POOLS:
        for axis in [(3, 3, 30), (40, 3, 2, 1)]:
            results(operation, "generated", operands(operation, f"f{itemsize}", 1, 2, axis, axis))
    register = {"avx512": "%zmm", "avx2": "%ymm", "neon": "v0."}[unit.name]
    for source in sources.values():
        assembly = compiler.assembly(source, unit)
        assert register in assembly
        assert not any(word in assembly for word in ("\tcallq\t", "\tbl\t", "\tblr\t"))


@each(PER_CHANNEL[1:] + POOLS)
@pytest.mark.parametrize(
    "spoil",
    [lambda array: array[:, 1:], lambda array: array.astype(np.int32)],
    ids=["size", "type"],
)
def test_operands_that_do_not_fit_are_refused(operation, spoil):
    first, *others = operands(operation, np.float32, 2, 3, *[(4, 2, 2)] * 2)
    with pytest.raises(KernelError):
        results(operation, "generated", [spoil(first), *others])


@each(PER_CHANNEL + POOLS)
def test_only_large_floats_are_taken(operation):
    small, large = (operands(operation, np.float32, n, 16, *[(28, 2, 2)] * 2) for n in (1, 16))
    assert what_ran(operation, *small) == "reference"
    assert what_ran(operation, *large) == "generated"
    assert first_choice(operation, *changed(large, np.int64)) == "reference"


def test_a_kernel_with_the_same_bits_runs_once_an_interpreter_has_work_enough():
    for passes, expected in [(100, True), (1, False)]:
        it = dp.Interpreter(profile=True)
        it.run(f"X = fill(1.0, 5, 57600); for (i in 1:{passes}) Y = relu(X);")
        assert ("relu::generated" in it.profile_report()) == expected
