"""The network builtins, the layer library and the optimizers against PyTorch."""

import numpy as np
import pytest

import daphne_py as dp
from neural.support import Geometry, flat, importing, relative_error

torch = pytest.importorskip("torch")
F = torch.nn.functional
torch.set_num_threads(1)

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-12}
# Large enough for the generated kernels to take their main paths.
LARGER = [
    Geometry(4, 32, 48, 1, (14, 18), (3, 3), (1, 1), (1, 1), (1, 1), (14, 18), (0, 0)),
    Geometry(2, 24, 24, 24, (20, 17), (3, 3), (2, 2), (1, 1), (1, 1), (10, 9), (1, 0)),
]
call = dp.Interpreter(threads=1).call
both_types = pytest.mark.parametrize("dtype", TOLERANCE)


def geometries(**options):
    drawn = [Geometry.random(seed, **options) for seed in range(100, 108)]
    return pytest.mark.parametrize("g", drawn + LARGER[: 1 if options.get("tight") else 2])


def leaves(*arrays):
    """PyTorch always computes in f64."""
    return [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]


def assert_agrees(found, expected, dtype):
    assert found.dtype == dtype
    assert relative_error(found, flat(expected.detach())) <= TOLERANCE[dtype]


@both_types
@geometries()
def test_convolution_and_its_gradients(g, dtype):
    rng = np.random.default_rng(0)
    X, W, dout = g.operands(rng, dtype)
    bias = rng.standard_normal(g.filters).astype(dtype)
    x, w, b = leaves(X, W, bias)
    expected = F.conv2d(x, w, b, g.stride, g.padding, g.dilation, g.groups)
    expected.backward(*leaves(dout))
    X, W, dout, bias = map(flat, (X, W, dout, bias))
    out, *size = call("conv2d", X, W, g.images, g.channels, *g.size, *g.sliding, bias, **g.options)
    assert tuple(size) == expected.shape[2:]
    assert_agrees(out, expected, dtype)
    sizes = g.gradient_sizes
    assert_agrees(call("conv2d_backward_data", W, dout, *sizes, **g.options), x.grad, dtype)
    assert_agrees(call("conv2d_backward_filter", X, dout, *sizes, **g.options), w.grad, dtype)


@both_types
@geometries(tight=True)
def test_deconvolution(g, dtype):
    rng = np.random.default_rng(0)
    _, W, X = g.operands(rng, dtype)
    bias = rng.standard_normal(g.channels).astype(dtype)
    expected = F.conv_transpose2d(*leaves(X, W, bias), g.stride, g.padding, 0, g.groups, g.dilation)
    sizes = g.images, g.filters, *g.out, *g.sliding
    out, *size = call("conv2d_transpose", flat(X), flat(W), *sizes, flat(bias), **g.options)
    assert tuple(size) == expected.shape[2:]
    assert_agrees(out, expected, dtype)


@both_types
@geometries(pooling=True)
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_pooling_and_its_gradient(name, g, dtype):
    rng = np.random.default_rng(0)
    X = g.operands(rng, dtype)[0].round()  # whole numbers tie for the maximum
    (x,) = leaves(X)
    expected = getattr(F, name)(x, g.window, g.stride, g.padding)
    dout = rng.standard_normal(expected.shape).astype(dtype)
    expected.backward(*leaves(dout))
    sizes = g.images, g.channels, *g.size, *g.sliding
    assert_agrees(call(name, flat(X), *sizes)[0], expected, dtype)
    assert_agrees(call(f"{name}_backward", flat(X), flat(dout), *sizes), x.grad, dtype)


@both_types
@pytest.mark.parametrize("shape", [(1, 1, 2, 3), (5, 3, 1, 1), (3, 4, 5, 7), (32, 3, 60, 50)])
def test_batch_norm(shape, dtype):
    rng = np.random.default_rng(0)
    X, dout = rng.standard_normal((2, *shape)).astype(dtype)
    X += 3
    vectors = rng.uniform(0.5, 2, (4, shape[1])).astype(dtype)
    x, gamma, beta = leaves(X, *vectors[:2])
    mean, variance = torch.tensor(vectors[2:], dtype=torch.float64)
    old_variance, count = variance.clone(), X.size // shape[1]
    operands = flat(X), *map(flat, vectors), 1e-5

    expected = F.batch_norm(x, mean, variance, gamma, beta)
    assert_agrees(call("batch_norm2d", *operands), expected, dtype)

    expected = F.batch_norm(x, mean, variance, gamma, beta, training=True, momentum=0.25)
    out, new_mean, new_variance, *moments = call("batch_norm2d_train", *operands, 0.25)
    assert_agrees(out, expected, dtype)
    assert_agrees(new_mean, mean, dtype)
    # PyTorch's running variance takes the batch's with Bessel's correction.
    kept = 0.75 * old_variance
    assert_agrees(new_variance, kept + (variance - kept) * (count - 1) / count, dtype)
    assert_agrees(moments[0], x.mean((0, 2, 3)), dtype)
    assert_agrees(moments[1], (x.var((0, 2, 3), correction=0) + 1e-5).rsqrt(), dtype)

    expected.backward(*leaves(dout))
    found = call("batch_norm2d_backward", *moments, flat(X), flat(dout), flat(vectors[0]), 1e-5)
    for gradient, leaf in zip(found, (x, gamma, beta), strict=True):
        assert_agrees(gradient, leaf.grad, dtype)


@both_types
def test_the_simple_builtins(dtype):
    X, dout, W = np.random.default_rng(0).standard_normal((3, 12, 12)).astype(dtype)
    X[0, :3] = 0
    x, d, w = leaves(X, dout, W)
    F.relu(x).backward(d)
    assert_agrees(call("relu", X), F.relu(x), dtype)
    assert_agrees(call("relu_backward", X, dout), x.grad, dtype)
    assert_agrees(call("softmax", X), F.softmax(x, 1), dtype)
    assert_agrees(call("affine", X, W, dout[:1]), F.linear(x, w.T, d[0]), dtype)
    assert_agrees(call("biasAdd", X, W[:3, :1]), x.reshape(12, 3, 4) + w[:3, :1], dtype)


@both_types
@pytest.mark.parametrize("name", ["relu", "leaky_relu", "sigmoid", "tanh"])
def test_activation_layers(name, dtype):
    X = 3 * np.random.default_rng(0).standard_normal((5, 7)).astype(dtype)
    found = importing(f"nn/layers/{name}.daph").call(f"{name}.forward", X)
    assert_agrees(found, getattr(F, name)(*leaves(X)), dtype)


@pytest.mark.parametrize(
    ("name", "peer"), [("softmax_cross_entropy", F.cross_entropy), ("squared_error", F.mse_loss)]
)
def test_losses(name, peer):
    scores, Y = np.random.default_rng(0).random((2, 5, 7))
    found = importing(f"nn/layers/{name}.daph").call(f"{name}.forward", scores, Y)
    assert found == pytest.approx(peer(*leaves(scores, Y)).item(), rel=1e-12)


@pytest.mark.parametrize(
    ("name", "start", "update", "options"),
    [
        ("sgd", "", "W = sgd.update(W, dW, 0.1);", {}),
        (
            "nesterov",
            "V = nesterov.init(W);",
            "W, V = nesterov.update(W, dW, V, 0.1);",
            {"momentum": 0.9, "nesterov": True},
        ),
        ("adam", "M, V = adam.init(W);", "W, M, V = adam.update(W, dW, M, V, $step, 0.1);", {}),
    ],
)
@both_types
def test_optimizers(name, start, update, options, dtype):
    W, *gradients = np.random.default_rng(0).standard_normal((6, 3, 4)).astype(dtype)
    (w,) = leaves(W)
    peer = (torch.optim.Adam if name == "adam" else torch.optim.SGD)([w], lr=0.1, **options)
    it = importing(f"nn/optimizers/{name}.daph")
    it["W"] = W
    it.run(start)
    for step, gradient in enumerate(gradients, 1):
        it["dW"], w.grad = gradient, torch.tensor(gradient, dtype=torch.float64)
        it.run(update, {"step": step})
        peer.step()
    assert_agrees(it["W"], w, dtype)
