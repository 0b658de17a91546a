"""The layer library apart from its gradients: finding it, starting values, limits and messages."""

import gc
import itertools
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import daphne_py as dp
from daphne_py.diagnostics import Source
from daphne_py.resolve.imports import STDLIB
from neural.support import SCRIPTS, importing, layers
from neural.test_gradients import CASES, LAYERS, as_tuple
from script_cases import error_of, output_of

RELU = 'import "nn/layers/relu.daph"; print(sum(relu.forward([-1, 2])));'


@pytest.fixture(scope="module")
def library():
    return importing(*(file.relative_to(STDLIB) for file in STDLIB.glob("nn/*/*.daph")))


def test_a_users_own_file_wins():
    assert output_of(RELU) == "2\n"
    for folder, number, options in [("lib", 8, {"default_dirs": ["lib"]}), (".", 9, {})]:
        Path(folder, "nn/layers").mkdir(parents=True)
        Path(folder, "nn/layers/relu.daph").write_text(f"def forward(X) {{ return [{number}]; }}")
        assert output_of(RELU, import_paths=options) == f"{number}\n"


def test_a_misspelt_layer_gets_a_hint():
    assert error_of('import "nn/conv2d.daph";').hint == "did you mean `nn/layers/conv2d.daph`?"
    assert "cannot find" in error_of('import "../__init__.py";').message


def test_the_checker_finds_nothing_in_the_library_or_the_networks():
    for file in [*STDLIB.rglob("*.daph"), *SCRIPTS.glob("networks/*.daph")]:
        assert list(map(str, dp.Interpreter().check(Source.read(file)))) == []


@pytest.mark.parametrize(
    ("start", "shapes", "fan_in"),
    [
        ("affine.init(200, 50", [(200, 50), (1, 50)], 200),
        ("conv2d.init(40, 60, 3, 2, groups=2", [(60, 120), (60, 1)], 120),
        ("conv2d_transpose.init(40, 60, 3, 2, groups=2", [(40, 180), (60, 1)], 120),
    ],
)
def test_starting_weights(library, start, shapes, fan_in):
    for like, dtype in [("", np.float32), (", like=[1.0]", np.float64)]:
        W, b = library.eval(f"{start}, seed=1{like})")
        assert ([W.shape, b.shape], W.dtype, b.dtype) == (shapes, dtype, dtype)
        assert np.mean(W**2) == pytest.approx(2 / fan_in, rel=0.05)
        assert not b.any()
        assert np.array_equal(W, library.eval(f"{start}, seed=1{like})")[0])
    assert not np.array_equal(library.eval(f"{start})")[0], library.eval(f"{start})")[0])


def test_batch_norm_predicts_with_what_it_saw_in_training():
    it = layers("batch_norm2d")
    it.run("""X = randNormal(8, 30, 5.0f, 3.0f, 1);
        gamma, beta, mean, variance = batch_norm2d.init(3);
        Y, mean, variance, m, s = batch_norm2d.forward(X, gamma, beta, mean, variance, momentum=1);
        Z = batch_norm2d.predict(X, gamma, beta, mean, variance);""")
    planes = it["Y"].reshape(8, 3, 10)
    np.testing.assert_allclose(planes.mean((0, 2)), 0, atol=1e-6)
    np.testing.assert_allclose(planes.var((0, 2)), 1, atol=1e-5)
    np.testing.assert_allclose(it["Z"], it["Y"], atol=1e-6, strict=True)


def test_dropout_drops_its_share_and_keeps_the_mean(library):
    X = np.ones((200, 100), np.float32)
    out, _ = library.call("dropout.forward", X, 0.2, 1)
    assert set(out.flat) == {0, 1.25}
    assert out.mean() == pytest.approx(1, abs=0.01)
    assert np.array_equal(library.call("dropout.forward", X, 0)[0], X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_scores_stay_finite(library, dtype):
    scores, Y = np.array([[1e4, -1e4, -np.inf], [1e4, -1e4, 0]], dtype), np.eye(2, 3, dtype=int)
    assert library.call("softmax_cross_entropy.forward", scores, Y) == 1e4
    gradient = library.call("softmax_cross_entropy.backward", scores, Y)
    assert (gradient.dtype, gradient.tolist()) == (dtype, [[0, 0, 0], [0.5, -0.5, 0]])
    assert library.call("sigmoid.forward", scores)[1].tolist() == [1, 0, 0.5]
    assert library.call("sigmoid.backward", np.ones_like(scores), scores)[1].tolist() == [
        0,
        0,
        0.25,
    ]


@pytest.mark.parametrize(
    ("start", "update"),
    [
        ("", "W = sgd.update(W, dW, 0.1);"),
        ("V = nesterov.init(W);", "W, V = nesterov.update(W, dW, V, 0.1);"),
        ("M, V = adam.init(W);", "W, M, V = adam.update(W, dW, M, V, step, 0.1);"),
    ],
)
def test_optimizers_treat_a_list_as_its_matrices(library, start, update):
    def trained(W, dW):
        library.update(W=W, dW=dW)
        library.run(f"{start} for (step in 1:3) {update}")
        return library["W"]

    rng = np.random.default_rng(0)
    W, dW = ([rng.random(shape, np.float32) for shape in [(2, 3), (4, 1)]] for _ in range(2))
    for together, alone, before in zip(trained(W, dW), map(trained, W, dW), W, strict=True):
        assert together.dtype == np.float32
        assert np.array_equal(together, alone)
        assert (together < before).all()


@pytest.mark.parametrize("name", sorted(set(CASES) - {"softmax_cross_entropy", "squared_error"}))
def test_a_gradient_of_the_wrong_shape_gets_both_sizes(library, name):
    for seed in itertools.count():
        operands, forward, backward = CASES[name](library.call, seed)
        out = as_tuple(forward(*operands))[0]
        if min(out.shape) > 1:
            break
    # The first two would broadcast.
    for wrong in (out[:1], out[:, :1], out[:, 1:]):
        with pytest.raises(dp.DaphneError) as caught:
            backward(wrong, *operands)
        for rows, cols in (wrong.shape, out.shape):
            assert f" {rows}x{cols}" in caught.value.message


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ("conv2d.init(5, 4, 3, 3, groups=2)", "5 channels do not divide into 2 groups"),
        ("conv2d.init(4, 5, 3, 3, groups=2)", "5 filters do not divide into 2 groups"),
        ("conv2d.init(4, 4, 3, 3, groups=0)", "groups must be at least 1, not 0"),
        ("conv2d_transpose.init(5, 4, 3, 3, 2)", "5 channels do not divide into 2 groups"),
        ('tkdnn.readDeconv("f", 4, 5, 3, 3, 2)', "5 filters do not divide into 2 groups"),
        ("global_avg_pool2d.forward([1, 2], 2, 3, 3)", "2x1 matrix, but must be 2x18"),
        ("global_avg_pool2d.backward([1], [1], 1, 2, 3)", "`X` is a 1x1 matrix, but must be 1x6"),
        ("affine.backward([1], [1], [1, 2])", "`W` is a 2x1 matrix, but must be 1x1"),
        ("conv2d.backwardParameters([1], [1], t([1, 2]), 1, 1, 1, 1, 1)", "`W` is a 1x2 matrix"),
        ("softmax_cross_entropy.forward(fill(0, 2, 3), [1, 2])", "2x1 matrix, but must be 2x3"),
        ("softmax_cross_entropy.backward(fill(0, 2, 3), [1, 2])", "2x1 matrix, but must be 2x3"),
        ("squared_error.forward([1, 2], [1])", "1x1 matrix, but must be 2x1"),
        ("squared_error.backward([1, 2], [1])", "1x1 matrix, but must be 2x1"),
        ("sgd.update([1, 2], [1], 0.1)", "`dW` is a 1x1 matrix, but must be 2x1"),
        ("nesterov.update([1, 2], [1, 2], [1], 0.1)", "`V` is a 1x1 matrix, but must be 2x1"),
        ("sgd.update(createList([1]), createList([1], [1]), 1)", "2, but must have length 1"),
        ("adam.update([1], [1], [0], [0], 0)", "counts its steps from 1"),
        ("dropout.forward([1.0], 1)", "below 1, not 1"),
    ],
)
def test_mistakes(library, mistake, complaint):
    with pytest.raises(dp.DaphneError) as caught:
        library.eval(mistake)
    assert complaint in caught.value.message


def test_memory_is_flat_over_a_thousand_training_steps():
    it = layers(*LAYERS)
    it.run("""import "nn/optimizers/adam.daph";
        X = randNormal(8, 2 * 8 * 8, 0.0f, 1.0f, 1);
        Y = oneHot(seq(0, 7) % 4, [4]);
        W, b = conv2d.init(2, 4, 3, 3, seed=1);
        gamma, beta, emaMean, emaVar = batch_norm2d.init(4);
        M, V = adam.init(W);
        loss = inf;""")
    steps = """for (step in first:last) {
        C, P, Q = conv2d.forward(X, W, b, 2, 8, 8, 3, 3);
        N, emaMean, emaVar, mean, invVar = batch_norm2d.forward(C, gamma, beta, emaMean, emaVar);
        scores, P, Q = max_pool2d.forward(relu.forward(N), 4, 6, 6, 6, 6);
        loss = softmax_cross_entropy.forward(scores, Y);
        d = max_pool2d.backward(softmax_cross_entropy.backward(scores, Y), N, 4, 6, 6, 6, 6);
        d, dGamma, dBeta = batch_norm2d.backward(relu.backward(d, N), C, gamma, mean, invVar);
        d, dW, db = conv2d.backward(d, X, W, 2, 8, 8, 3, 3);
        W, M, V = adam.update(W, dW, M, V, step, 0.01);
    }"""

    def memory_after(first, last):
        it.update(first=first, last=last)
        it.run(steps)
        gc.collect()
        return np.array([sys.getallocatedblocks(), psutil.Process().memory_info().rss])

    before, first_loss = memory_after(1, 20), it["loss"]
    readings = [before, *(memory_after(first, first + 199) for first in range(21, 1021, 200))]
    assert it["loss"] < first_loss
    # A leak grows in every stretch of 200 steps; a cache that fills once does not. One object
    # kept in each step would be 200 here, and one activation 900 kB.
    objects, resident = np.diff(readings, axis=0).min(axis=0)
    assert objects < 100
    assert resident < 200_000
    assert readings[-1][1] - before[1] < 2**24


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
@pytest.mark.parametrize(
    "use",
    [
        "affine.init(2, 2, seed=1, like=X)",
        "affine.backward(X, X, X)",
        "batch_norm2d.init(2, like=X)",
        "conv2d.backward(X, X, X[0, 0], 1, 1, 2, 1, 1)",
        "conv2d_transpose.backward(X, X, X[0, 0], 1, 1, 2, 1, 1)",
        "dropout.forward(X, 0.3, 1)",
        "global_avg_pool2d.forward(X, 1, 1, 2)",
        "global_avg_pool2d.backward(X[, 0], X, 1, 1, 2)",
        "leaky_relu.forward(X)",
        "leaky_relu.backward(X, X)",
        "sigmoid.forward(X)",
        "sigmoid.backward(X, X)",
        "softmax.backward(X, X)",
        "tanh.backward(X, X)",
        "softmax_cross_entropy.forward(X, [1, 0, 0, 1](2, 2))",
        "squared_error.forward(X, X * 0.3)",
        "squared_error.backward(X, X * 0.3)",
        "sgd.update(X, X, 0.1)",
        "nesterov.update(X, X, X, 0.1)",
        "adam.update(X, X, X, abs(X), 1)",
    ],
)
def test_integer_matrices_count_as_f64(library, use, dtype):
    """Pixels come from files as integers, in which sums wrap and a rate is 0."""
    library["X"] = cells = np.array([[1, 200], [250, 0 if dtype is np.uint8 else -3]], dtype)
    found = as_tuple(library.eval(use))
    library["X"] = cells.astype(float)
    for each, expected in zip(found, as_tuple(library.eval(use)), strict=True):
        np.testing.assert_array_equal(each, expected, strict=True)


def test_f32_parameters_stay_f32_on_f64_data(library):
    library.run("""W = createList([1.0f, 2.0f]); dW = createList([0.5, 0.25]);
        A = sgd.update(W, dW, 0.1);
        B, V = nesterov.update(W, dW, nesterov.init(W), 0.1);
        M, V = adam.init(W);
        C, M, V = adam.update(W, dW, M, V, 1, 0.1);""")
    for name, expected in {"A": [0.95, 1.975], "B": [0.905, 1.9525], "C": [0.9, 1.9]}.items():
        np.testing.assert_allclose(library[name][0][:, 0], np.float32(expected), 1e-6, strict=True)
