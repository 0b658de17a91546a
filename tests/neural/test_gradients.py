"""Every gradient, of a builtin or of a layer, against finite differences in f64."""

import functools

import numpy as np
import pytest

from daphne_py.builtins import BUILTINS
from daphne_py.resolve.imports import STDLIB
from neural.support import SCRIPTS, Geometry, flat, importing, layers, relative_error

SEEDS = range(12)
STEP, DIRECTIONS = 1e-6, 3
LAYERS = {file.stem for file in (STDLIB / "nn/layers").iterdir()} - {"tkdnn"}

# Each case takes `call` and a seed. It gives the operands; `forward(*operands)`, whose first result
# is the output; and `backward(dout, *operands)`, with a result for each operand.
CASES = {}


def case(*names):
    def register(function):
        CASES.update({name: functools.partial(function, name) for name in names})
        return function

    return register


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def check_gradients(operands, forward, backward, step=STEP):
    """The slope of sum(output * dout) along random directions, for one operand at a time."""
    rng = np.random.default_rng(0)
    dout = rng.standard_normal(np.shape(as_tuple(forward(*operands))[0]))
    gradients = as_tuple(backward(dout, *operands))
    for at, (operand, gradient) in enumerate(zip(operands, gradients, strict=True)):
        assert (gradient.shape, gradient.dtype) == (operand.shape, np.float64)
        for direction in rng.standard_normal((DIRECTIONS, *operand.shape)):
            ahead, behind = (
                as_tuple(forward(*operands[:at], operand + by * direction, *operands[at + 1 :]))[0]
                for by in (step, -step)
            )
            slope = np.sum((ahead - behind) * dout) / (2 * step)
            assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6, abs=1e-6), at


@case("conv2d_backward_data", "conv2d_backward_filter")
def conv_builtins(name, call, seed):
    g = Geometry.random(seed)
    X, W, _ = map(flat, g.operands(np.random.default_rng(seed)))
    varied, fixed = (X, W) if name.endswith("data") else (W, X)

    def forward(varied):
        pair = (varied, fixed) if name.endswith("data") else (fixed, varied)
        return call("conv2d", *pair, g.images, g.channels, *g.size, *g.sliding, **g.options)

    return [varied], forward, lambda d, _: call(name, fixed, d, *g.gradient_sizes, **g.options)


@case("max_pool2d_backward", "avg_pool2d_backward")
def pool_builtins(name, call, seed):
    g = Geometry.random(seed, pooling=True)
    sizes = g.images, g.channels, *g.size, *g.sliding
    return (
        [flat(g.operands(np.random.default_rng(seed))[0])],
        lambda X: call(name.removesuffix("_backward"), X, *sizes),
        lambda dout, X: call(name, X, dout, *sizes),
    )


@case("relu_backward")
def relu_builtin(name, call, seed):
    X = np.random.default_rng(seed).standard_normal((1 + seed % 4, 7))
    return [X], lambda X: call("relu", X), lambda dout, X: call(name, X, dout)


@case("batch_norm2d_backward", "batch_norm2d")
def batch_norm(name, call, seed):
    g, rng = Geometry.random(seed), np.random.default_rng(seed)
    gamma, beta, running = rng.standard_normal((3, g.channels, 1))

    def forward(*operands):
        function = "batch_norm2d.forward" if name in LAYERS else "batch_norm2d_train"
        return call(function, *operands, running, running**2, 1e-3, 0.1)

    def backward(dout, X, gamma, beta):
        moments = forward(X, gamma, beta)[3:]
        if name in LAYERS:
            return call("batch_norm2d.backward", dout, X, gamma, *moments)
        return call(name, *moments, X, dout, gamma, 1e-3)

    return [flat(g.operands(rng)[0]) + 2, gamma, beta], forward, backward


def layer(name, call, operands, *sizes, **options):
    """`backward` takes what `forward` takes, except for a bias."""
    return (
        operands,
        lambda *given: call(f"{name}.forward", *given, *sizes, **options),
        lambda dout, *given: call(f"{name}.backward", dout, *given[:2], *sizes, **options),
    )


@case("conv2d", "conv2d_transpose")
def conv_layers(name, call, seed):
    g, rng = Geometry.random(seed, tight=name != "conv2d"), np.random.default_rng(seed)
    X, W, Y = map(flat, g.operands(rng))
    if name == "conv2d":
        operands, sizes = [X, W, rng.standard_normal((g.filters, 1))], (g.channels, *g.size)
    else:
        operands, sizes = [Y, W, rng.standard_normal((g.channels, 1))], (g.filters, *g.out)
    return layer(name, call, operands, *sizes, *g.sliding, **g.options)


@case("max_pool2d", "avg_pool2d", "global_avg_pool2d")
def pool_layers(name, call, seed):
    g = Geometry.random(seed, pooling=True)
    X = flat(g.operands(np.random.default_rng(seed))[0])
    return layer(name, call, [X], g.channels, *g.size, *(() if "global" in name else g.sliding))


@case("affine")
def affine(name, call, seed):
    rng = np.random.default_rng(seed)
    n, d, m = rng.permutation(6)[:3] + 1
    return layer(name, call, [rng.standard_normal(shape) for shape in [(n, d), (d, m), (1, m)]])


@case("relu", "leaky_relu", "sigmoid", "tanh", "softmax")
def activations(name, call, seed):
    return layer(name, call, [2 * np.random.default_rng(seed).standard_normal((1 + seed % 4, 7))])


@case("dropout")
def dropout(name, call, seed):
    def forward(X):
        return call("dropout.forward", X, 0.3, seed)

    X = np.random.default_rng(seed).standard_normal((1 + seed % 4, 7))
    return [X], forward, lambda dout, X: call("dropout.backward", dout, forward(X)[1])


@case("softmax_cross_entropy", "squared_error")
def losses(name, call, seed):
    scores, Y = np.random.default_rng(seed).uniform(0, 3, (2, 1 + seed % 4, 7))
    return (
        [scores],
        lambda scores: call(f"{name}.forward", scores, Y),
        lambda dout, scores: float(dout) * call(f"{name}.backward", scores, Y),
    )


@pytest.fixture(scope="module")
def call():
    return layers(*LAYERS).call


def test_no_gradient_is_left_out():
    assert set(CASES) == LAYERS | {name for name in BUILTINS if "_backward" in name}


@pytest.mark.parametrize("pooling", [False, True])
def test_the_geometries_hold_the_awkward_cases(pooling):
    drawn = [Geometry.random(seed, pooling) for seed in SEEDS]
    for axis in (0, 1):
        assert any(g.unused[axis] > g.padding[axis] for g in drawn)
        assert any(g.stride[axis] < g.window[axis] and g.padding[axis] for g in drawn)
        assert pooling or any(g.dilation[axis] > 1 and g.window[axis] > 1 for g in drawn)
    assert any(g.groups == g.channels > 1 for g in drawn)
    assert any(1 < g.groups < g.channels for g in drawn)


def test_the_check_notices_a_small_mistake(call):
    operands, forward, backward = CASES["tanh"](call, 0)
    with pytest.raises(AssertionError):
        check_gradients(operands, forward, lambda *given: 1.0001 * backward(*given))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", CASES)
def test_gradient(call, name, seed):
    check_gradients(*CASES[name](call, seed))


@pytest.mark.parametrize("name", CASES)
def test_f32_stays_f32_and_agrees_with_f64(call, name):
    def narrow_call(function, *arguments, **options):
        narrowed = [a.astype(np.float32) if np.ndim(a) == 2 else a for a in arguments]
        return call(function, *narrowed, **options)

    def results(call):
        operands, forward, backward = CASES[name](call, 1)
        output = as_tuple(forward(*operands))[0]
        dout = np.random.default_rng(0).standard_normal(np.shape(output))
        return output, *as_tuple(backward(dout, *operands))

    for narrow, wide in zip(results(narrow_call), results(call), strict=True):
        assert np.ndim(narrow) == 0 or narrow.dtype == np.float32
        assert relative_error(narrow, wide) < 1e-5


def test_the_whole_of_lenet():
    call = importing(SCRIPTS / "benchmarks/networks/lenet_by_hand.daph").call
    X = np.random.default_rng(0).random((2, 784))

    def backward(dout, *model):
        activations = call("lenet_by_hand.forward", X, list(model))[1]
        return tuple(call("lenet_by_hand.backward", dout, X, list(model), activations))

    # A smaller step, so that none of the many maxima changes hands within it.
    model = call("lenet_by_hand.init", 1, 0.0)
    check_gradients(
        model, lambda *model: call("lenet_by_hand.forward", X, list(model)), backward, 2e-8
    )
