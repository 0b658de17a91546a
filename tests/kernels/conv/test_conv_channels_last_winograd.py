"""Winograd's convolution with channels last and an epilogue."""

from functools import partial

import numpy as np
import pytest

from conv_cases import Case, each_width, guarded, guarded_buffers, needs_guards, shape
from conv_hard_data import HARD, Trial
from daphne_kernels.epilogues import fused_conv2d
from daphne_kernels.fusion import Step
from daphne_kernels.registry import Slower
from daphne_kernels.simd import units
from daphne_kernels.simd.conv.winograd.channels_last import kernel
from daphne_kernels.simd.runtime import compiler
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.simd.schedule.builder import Schedule
from daphne_kernels.system import threads

LAYERS = {
    "3x3": shape(70, 21, (9, 3, 1, 1), (14, 3, 1, 1)),
    "strided": shape(16, 32, (17, 3, 2, 1), (22, 3, 2, 1)),
    "folded": shape(3, 32, (31, 7, 2, 3), (26, 7, 2, 3)),
    "dilated": shape(9, 9, (11, 3, 1, 2, 2), (23, 5, 1, 0, 3)),
}


def swapped(images, first):
    """Each image as the transpose of a matrix with so many rows."""
    return images.reshape(len(images), first, -1).swapaxes(1, 2).reshape(len(images), -1).copy()


def convolved(case, epilogue=(), further=(), place=np.asarray):
    """With channels first, as the case has them. Also gives how many tiles were redone."""
    geometry, schedule = case.geometry, Schedule()
    arrays = [swapped(case.images, geometry.channels), case.filters, case.bias, *further]
    arrays = [each if each is None else place(each) for each in (*arrays, np.zeros(1, np.int64))]
    images, filters, bias, *rest, redone = (e if e is None else schedule.given(e) for e in arrays)
    layer = kernel.Layer.of(geometry, images, epilogue, rest)
    program = schedule.program(layer.convolve(schedule, images, filters, bias, rest, redone))
    (result,) = program.run([each for each in arrays if each is not None])
    return swapped(result, geometry.height.out * geometry.width.out), arrays[-1][0]


class ChannelsLastTrial(Trial):
    def __init__(self, geometry, dtype=np.float32):
        super().__init__("forward", geometry, dtype)

    def compute(self, planes, weights, kernel="oracle"):
        if kernel == "oracle":
            return super().compute(planes, weights)
        flat = (array.reshape(len(array), -1) for array in (planes, weights))
        result, self.redone = convolved(Case(*flat, None, self.geometry, False))
        return result


@pytest.mark.parametrize(
    ("layer", "dtype"), [*((layer, np.float32) for layer in LAYERS), ("strided", np.float64)]
)
def test_each_cell_is_accurate_and_none_negative(layer, dtype):
    for spoil in HARD if layer != "strided" else HARD[dtype is np.float64 :: 2]:
        ChannelsLastTrial(LAYERS[layer], dtype).check("winograd", spoil)


@needs_guards
def test_a_large_batch_has_tall_tiles_that_keep_the_rules(monkeypatch):
    case = Case.random(shape(32, 16, (19, 3, 1, 1), (9, 3, 1, 1)), False, images=8)
    assert kernel.Layer.of(case.geometry, case.images, (), ()).plan.down.matrices.results == 8
    with guarded_buffers(units.required(), at_end=True):
        result, redone = convolved(case, place=partial(guarded, at_end=True))
    case.assert_right(result)
    assert redone == 0
    monkeypatch.setattr(kernel, "_TALL_TILES_BATCH", 1)
    for spoil in HARD:
        ChannelsLastTrial(case.geometry).check("winograd", spoil)


@pytest.mark.parametrize("layer", LAYERS)
def test_ordinary_data_needs_no_second_try(layer):
    trial = ChannelsLastTrial(LAYERS[layer])
    for planes, weights in [
        (trial.planes, trial.weights),
        (np.maximum(trial.planes, 0), trial.weights),
        (trial.planes, abs(trial.weights)),
        (abs(trial.planes), abs(trial.weights)),
        (0 * trial.planes, trial.weights),
    ]:
        trial.compute(planes, weights, "winograd")
        assert trial.redone == 0


@pytest.mark.parametrize("layer", ["3x3", "folded"])
def test_whole_numbers_give_exact_results(layer):
    case = Case.random(LAYERS[layer], False).map(lambda cells: np.round(9 * cells))
    np.testing.assert_array_equal(convolved(case)[0], case.plain_loops())


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", ["images", "filters"])
def test_nan_and_infinity_land_in_the_same_cells(layer, value, operand):
    case = Case.random(LAYERS[layer], False)
    getattr(case, operand)[1, [0, 100]] = value
    case.assert_right(convolved(case)[0])


def test_only_the_tiles_that_fail_are_computed_again():
    case = Case.random(LAYERS["3x3"], False)
    before, _ = convolved(case)
    case.images[1, 5 * 14 + 5] = 1e9
    after, redone = convolved(case)
    assert redone > 0
    assert 0 < (after != before).sum() <= 4 * 4 * 21


def test_results_that_cancel_are_computed_again():
    case = Case.random(shape(70, 21, (13, 3), (18, 3)), False, biased=False)
    case.images[...] += 1000
    case.filters[...] -= case.filters.mean(axis=1, keepdims=True)
    result, redone = convolved(case)
    assert redone > 0
    case.assert_right(result, terms_cancel=True)


@needs_guards
@each_width
def test_an_epilogue_stays_inside_its_buffers(unit):
    geometry, f32 = LAYERS["3x3"], np.dtype(np.float32)
    case, normal = Case.random(geometry, False), np.random.default_rng(1).standard_normal
    case.images[0, 0] = case.images[-1, -1] = 1e4  # for the direct way too
    scale = normal((1, geometry.filters), f32)
    residual = normal((2 * geometry.output_cells // geometry.filters, geometry.filters), f32)
    epilogue = (
        *(Step("operand", f32, (at,)) for at in range(3)),
        Step("multiply", f32, (0, 1)),
        Step("add", f32, (3, 2)),
        Step("relu", f32, (4,)),
    )
    sums = swapped(case.plain_loops(), geometry.filters).reshape(residual.shape)
    expected = np.maximum(sums * scale + residual, 0)
    for at_end in (True, False):
        with guarded_buffers(unit, at_end):
            found, _ = convolved(case, epilogue, (scale, residual), partial(guarded, at_end=at_end))
        found = swapped(found, geometry.filters).reshape(residual.shape)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-2)


@needs_guards
@pytest.mark.parametrize("at_end", [True, False])
@pytest.mark.parametrize("layer", ["strided", "folded", "dilated"])
def test_other_layers_stay_inside_their_buffers(layer, at_end):
    case = Case.random(LAYERS[layer], False)
    with guarded_buffers(units.required(), at_end):
        case.assert_right(convolved(case, place=lambda cells: guarded(cells, at_end))[0])


def test_every_size_runs_the_same_code_and_any_team_gives_the_same_bits(monkeypatch):
    plans = set()
    for images, height, width, padding in [(1, 1, 1, 1), (1, 3, 4, 0), (5, 7, 7, 1), (2, 9, 70, 2)]:
        geometry = shape(70, 21, (height, 3, 1, padding), (width, 3, 1, padding))
        case, results = Case.random(geometry, False, images=images), []
        plans.add(kernel.Layer.of(geometry, case.images, (), ()).plan)
        for team in (1, 3):
            monkeypatch.setattr(threads, "count", lambda team=team: team)
            operands = swapped(case.images, 70), case.filters, case.bias, geometry, ()
            results.append(fused_conv2d(*operands, hint="winograd"))
        np.testing.assert_array_equal(*results)
        case.assert_right(swapped(results[0], geometry.height.out * geometry.width.out))
    assert len(plans) == 1


@pytest.mark.parametrize(("size", "channels", "is_slower"), [(28, 64, 0), (9, 64, 1), (99, 3, 1)])
def test_it_gives_way_where_it_saves_nothing(size, channels, is_slower):
    case = Case.random(shape(channels, 64, (size, 3, 1, 1), (size, 3, 1, 1)), False, images=1)
    assert isinstance(kernel.fused_conv2d(*case[:4], ()), Slower) == is_slower


@pytest.mark.parametrize("unit", [units.AVX512, units.NEON], ids=lambda unit: unit.name)
def test_it_compiles_for_other_processors(unit, monkeypatch):
    monkeypatch.setattr(units, "host", lambda: unit)
    plan = kernel.Layer.of(LAYERS["3x3"], np.empty((1, 1), np.float32), (), ()).plan
    assembly = compiler.assembly(GeneratedKernel(plan).source(), unit)
    assert ("zmm" if unit is units.AVX512 else "fmla") in assembly
