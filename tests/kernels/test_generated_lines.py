"""Generated norms, softmax and attention against their references in f64."""

import numpy as np
import pytest

import daphne_py as dp
from conv_cases import TOLERANCE, guarded, guarded_buffers, needs_guards
from daphne_kernels.errors import KernelError
from daphne_kernels.fusion import Fault
from daphne_kernels.reference.features.attention import Heads
from daphne_kernels.reference.features.lines import Lines
from daphne_kernels.reference.features.normalization import Norm
from daphne_kernels.registry import OPERATIONS
from daphne_kernels.simd import units
from daphne_kernels.simd.attention.plan import AttentionPlan
from daphne_kernels.simd.runtime import compiler
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.simd.schedule.builder import Schedule
from kernel_choice import first_choice

pytestmark = needs_guards
BEST = units.required()
WIDE = BEST._replace(name="wide", vector_bytes=64, registers=32)  # AVX-512's logic, anywhere
F32, F64 = (BEST, np.float32), (units.runnable()[-1], np.float64)


def name_of(parameter):
    return getattr(parameter, "name", None)


def changed(operands, change):
    return [change(each) if type(each) is np.ndarray else each for each in operands]


def floats_as(dtype):
    return lambda cells: cells.astype(dtype) if cells.dtype.kind == "f" else cells


def check(name, operands, unit, dtype, at_end=True):
    operands = changed(operands, floats_as(dtype))
    with np.errstate(all="ignore"):
        exact = OPERATIONS[name].reference(*changed(operands, floats_as(np.float64)))
    with guarded_buffers(unit, at_end):
        found = OPERATIONS[name](*changed(operands, lambda x: guarded(x, at_end)), hint="generated")
    assert (found.shape, found.dtype) == (exact.shape, dtype)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(found[~finite], exact[~finite])
    scale = np.linalg.norm(np.maximum(abs(exact[finite]), 0.1))
    assert np.linalg.norm(found[finite] - exact[finite]) <= TOLERANCE[dtype] * scale


def poisoned(rng, cells, count=3):
    cells = cells.copy()
    cells.flat[rng.integers(0, cells.size, count)] = rng.choice([np.nan, np.inf, -np.inf], count)
    return cells


@pytest.mark.parametrize(("unit", "dtype"), [F32, F64, (WIDE, np.float32)], ids=name_of)
def test_softmax_and_its_relatives(unit, dtype):
    rng = np.random.default_rng(0)
    for at, (outer, length) in enumerate([(1, 1), (1, 10), (3, 8), (2, 77), (1, 9000)] * 2):
        lines, (x, d) = Lines(outer, length), 5 * rng.normal(size=(2, 5, outer * length))
        if at >= 5:
            x = poisoned(rng, x)
            x[0, :length] = -np.inf
        labels = rng.integers(0, length, (5, outer))
        heads = Heads(1, outer, length, 1, 1, 1.0, at % 2 == 1, (1, 1, 1))
        for name, operands in {
            "softmax": (x + 1000, lines),
            "log_softmax": (20 * x, lines),
            "softmax_backward": (x / 5 / length, d, lines),
            "log_softmax_backward": (-abs(x), d, lines),
            "cross_entropy": (x, labels, lines),
            "cross_entropy_backward": (x, labels, d[:, :1], lines),
            "attention_weights": (x, heads),
        }.items():
            check(name, operands, unit, dtype, at % 2)


NORMS = {
    "layer": [Norm(Lines(t, n), Lines(t, n), 1e-5) for t, n in [(1, 9), (7, 64), (3, 5003)]]
    + [Norm(Lines(3, 10), Lines(1, 30), 0.1)],
    "rms": [Norm(Lines(4, 37), Lines(4, 37), 0.0, is_centered=False)],
    "group": [Norm(Lines(g, 6 // g * n), Lines(1, 6, n), 1e-5) for g, n in [(2, 49), (6, 3)]],
}


@pytest.mark.parametrize(
    ("kind", "unit", "dtype"),
    [*((kind, *F32) for kind in NORMS), ("layer", *F64), ("layer", WIDE, np.float32)],
    ids=name_of,
)
def test_norms(kind, unit, dtype):
    rng = np.random.default_rng(0)
    for norm in NORMS[kind]:
        x, d = rng.normal(size=(2, 5, norm.groups.outer * norm.groups.length))
        gamma, beta = rng.normal(size=(2, norm.features.length))
        beta = beta if norm.is_centered else None
        far = 1e5 if dtype is np.float32 else 100  # the oracle has digits to spare only for f32
        for at, cells in enumerate([x, x + far, x * 1e25, poisoned(rng, x)]):
            check("normalize", (cells, gamma, beta, norm), unit, dtype, at % 2)
            check("normalize_backward", (cells, d, gamma, norm), unit, dtype, at % 2)
            check("normalize_backward_gamma", (cells, d, norm), unit, dtype, at % 2)


def attention_operands(rng, queries, keys, features, outputs, is_causal, mask):
    mask_dims = {"keys": (1, 1, keys), "scores": (2, queries, keys)}.get(mask, (1, 1, 1))
    heads = Heads(2, queries, keys, features, outputs, features**-0.5, is_causal, mask_dims)
    sizes = queries * features, keys * features, keys * outputs
    added = rng.normal(size=(1 + queries % 2, np.prod(mask_dims)))
    added[added < 0] = -np.inf
    added[0, : keys - keys % 2 * 4] = -np.inf  # no key at all, or none in the first chunks
    return [*(2 * rng.normal(size=(2, 2 * each)) for each in sizes), mask and added, heads]


@pytest.mark.parametrize(
    ("mask", "unit", "dtype"),
    [("keys", *F32), ("scores", *F64), (None, WIDE, np.float32)],
    ids=name_of,
)
def test_attention(mask, unit, dtype):
    rng = np.random.default_rng(0)
    sizes = [(1, 1, 1, 1), (1, 205, 64, 45), (2, 20, 13, 32), (9, 9, 5, 7), (32, 32, 32, 32)]
    for at, each in enumerate([*sizes, (17, 96, 8, 2), (40, 109, 19, 11), (131, 193, 16, 24)]):
        for is_causal in (False, True):
            operands = attention_operands(rng, *each, is_causal, mask)
            check("attention", operands, unit, dtype, is_causal)
            for which in range(3 + bool(mask)) if at in (2, 6) else ():
                hard = [poisoned(rng, x, 1) if n == which else x for n, x in enumerate(operands)]
                check("attention", hard, unit, dtype, at % 2)


def test_attention_reads_slices_of_one_projection_in_place():
    *_, heads = attention_operands(rng := np.random.default_rng(0), 40, 40, 8, 8, True, None)
    schedule, whole = Schedule(is_forced=True), rng.normal(size=(2, 40, 48)).astype(np.float32)
    given, attention = schedule.given(whole), OPERATIONS["attention"]
    parts = (given.part(2, at, at + 16) for at in (0, 16, 32))
    result = attention.kernels[0].answer.scheduler(schedule, *parts, None, heads)
    copies = [each.reshape(2, -1) for each in np.split(whole, 3, 2)]
    expected = attention(*copies, None, heads, hint="generated")
    np.testing.assert_array_equal(schedule.program(result).run([whole])[0], expected)


@pytest.mark.parametrize(
    ("name", "options", "rows"),
    [
        ("additive_mask", (), [[0, 1, 1], [0, 0, 0], [1, 1, 1], [0, 1, 2], [0, 1, np.nan]]),
        ("whole_numbers", (3, "they"), [[0, 2], [-0.0], [3], [-1], [0.5], [np.nan], [np.inf]]),
    ],
)
def test_checks_fail_where_the_reference_does(name, options, rows):
    for row in rows:
        schedule, cells = Schedule(is_forced=True), np.array([[2] * len(row), row], np.float32)
        scheduler = OPERATIONS[name].kernels[0].answer.scheduler
        program = schedule.program(scheduler(schedule, schedule.given(cells), *options))
        try:
            expected = OPERATIONS[name](cells, *options)
        except KernelError:
            with pytest.raises(Fault):
                program.run([cells])
        else:
            np.testing.assert_array_equal(program.run([cells])[0], expected, strict=True)


def test_size_alone_decides_on_a_single_call():
    softmax = OPERATIONS["softmax"]
    assert first_choice(softmax, np.ones((10, 100))) == "reference"
    assert first_choice(softmax, np.ones((1000, 100))) == "generated"
    assert first_choice(softmax, np.ones((50000, 2))) == "reference"


@pytest.mark.parametrize("unit", [units.AVX512, units.NEON], ids=lambda unit: unit.name)
def test_compiles_for_other_units(unit):
    assert compiler.object_code(GeneratedKernel(AttentionPlan(False, None, unit, 4)).source(), unit)


def test_a_replayed_block_has_the_results_of_the_evaluator():
    rng = np.random.default_rng(0)
    inputs = {"X": rng.normal(size=(60, 20, 16)), "W": rng.normal(size=(48, 16)) / 4}
    inputs = {name: each.astype(np.float32) for name, each in inputs.items()}
    script = """
        def block(X, W) {
            P = linear(X, W);
            A = attention(slice(P, 2, 0, 16), slice(P, 2, 16, 32), slice(P, 2, 32, 48), 2, true);
            return softmax(layer_norm(A + X), over=-1);
        }
        Y = block(X, W);
    """
    expected = dp.run(script, inputs, jit=False)["Y"]
    np.testing.assert_allclose(dp.run(script, inputs)["Y"], expected, 1e-4)
