"""The short forms of the layers on images, and their gradients, against PyTorch."""

import numpy as np
import pytest

import daphne_py as dp
from neural.support import flat, relative_error

torch = pytest.importorskip("torch")
F = torch.nn.functional
torch.set_num_threads(1)

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-12}
seeds = pytest.mark.parametrize("seed", range(12))


def compare(call, expected_of, seed, **dims):
    """The result, its dims and every gradient. Odd seeds run in f32."""
    dtype, rng = (np.float64, np.float32)[seed % 2], np.random.default_rng(seed)
    arrays = {name: rng.standard_normal(each).astype(dtype) for name, each in dims.items()}
    leaves = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays.values()]
    expected = expected_of(*leaves)
    incoming = rng.standard_normal(expected.shape).astype(dtype)
    expected.backward(torch.tensor(incoming, dtype=torch.float64))
    members = "".join(f'{n} = reshape(P["{n}"], {written(d)[1:-1]});' for n, d in dims.items())
    interpreter = dp.Interpreter(threads=1)
    interpreter.run(f"""
        def loss(P, D) {{ {members} Y = {call}; return sum(Y * D), Y, dims(Y); }}
        def all(P, D) {{ L, G, Y, sizes = valueAndGrad(loss, P, D); return G, Y, sizes; }}
    """)
    given = {name: flat(each) for name, each in arrays.items()}
    gradients, found, sizes = interpreter.call("all", given, flat(incoming))
    assert tuple(sizes.ravel()) == expected.shape, call
    pairs = zip([found, *gradients.values()], [expected, *(e.grad for e in leaves)], strict=True)
    for ours, theirs in pairs:
        assert ours.dtype == dtype
        assert relative_error(ours, flat(theirs.detach())) <= TOLERANCE[dtype], call


def written(values):
    return str(list(values))


def drawn(seed):
    """The number of axes, and a function that draws a number for each."""
    rng, axes = np.random.default_rng(seed), 1 if seed % 3 == 2 else 2
    return axes, lambda low, high: rng.integers(low, np.add(high, 1), axes).tolist()


def padded(x, before, after, value=0.0):
    return F.pad(
        x, [n for ends in zip(before[::-1], after[::-1], strict=True) for n in ends], value=value
    )


@seeds
def test_convolution(seed):
    axes, draw = drawn(seed)
    stride, dilation, before, after = draw(1, 3), draw(1, 2), draw(0, 3), draw(0, 3)
    groups, convolve = draw(1, 2)[0], (F.conv1d, F.conv2d)[axes - 1]
    compare(
        f"conv{axes}d(X, W, b, {stride}, {before + after}, {dilation}, {groups})",
        lambda x, w, b: convolve(padded(x, before, after), w, b, stride, 0, dilation, groups),
        seed,
        X=(2, 4, *draw(7, 12)),
        W=(6, 4 // groups, *draw(1, 4)),
        b=(6,),
    )


@seeds
def test_deconvolution(seed):
    axes, draw = drawn(seed)
    stride, dilation, before, after = draw(1, 3), draw(1, 3), draw(0, 2), draw(0, 2)
    groups, extra = draw(1, 2)[0], draw(0, np.maximum(stride, dilation) - 1)

    def expected(x, w, b):
        deconvolve = (F.conv_transpose1d, F.conv_transpose2d)[axes - 1]
        whole = deconvolve(x, w, b, stride, 0, extra, groups, dilation)
        return padded(whole, [-n for n in before], [-n for n in after])

    options = f"{stride}, {before + after}, {dilation}, {groups}, outputPadding={extra}"
    dims = {"X": (2, 4, *draw(5, 8)), "W": (4, 6 // groups, *draw(1, 4)), "b": (6,)}
    compare(f"conv{axes}d_transpose(X, W, b, {options})", expected, seed, **dims)


@seeds
@pytest.mark.parametrize("ceil", [False, True])
def test_pooling(seed, ceil):
    axes, draw = drawn(seed)
    size, stride, dilation, X = draw(2, 4), draw(1, 3), draw(1, 2), (2, 3, *draw(7, 12))
    pad, counts_padding = draw(0, np.array(size) // 2), seed % 4 < 2
    options = f"X, {size}, {stride}, {pad}, ceilMode={int(ceil)}"
    maximum, mean = [(F.max_pool1d, F.avg_pool1d), (F.max_pool2d, F.avg_pool2d)][axes - 1]
    compare(
        f"max_pool{axes}d({options}, dilation={dilation})",
        lambda x: maximum(x, size, stride, pad, dilation, ceil),
        seed,
        X=X,
    )
    compare(
        f"avg_pool{axes}d({options}, countIncludePad={int(counts_padding)})",
        lambda x: mean(x, size, stride, pad, ceil, counts_padding),
        seed,
        X=X,
    )


@seeds
def test_a_mean_with_dilation_and_uneven_padding(seed):
    """PyTorch has neither, so the sums and the counts are convolutions."""
    axes, draw = drawn(seed)
    size, stride, dilation = draw(3, 4), draw(1, 3), draw(1, 2)
    before, after = draw(0, 2), draw(0, 2)

    def sums(x):
        ones, convolve = x.new_ones((1, 1, *size)), (F.conv1d, F.conv2d)[axes - 1]
        return convolve(padded(x, before, after), ones, None, stride, 0, dilation)

    options = f"{size}, {stride}, {before + after}, dilation={dilation}, countIncludePad=false"
    X = 2, 1, *draw(7, 12)
    compare(f"avg_pool{axes}d(X, {options})", lambda x: sums(x) / sums(x * 0 + 1), seed, X=X)


@seeds
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_upsampling(seed, mode):
    rng = np.random.default_rng(seed)
    options = {"align_corners": seed % 4 < 2} if mode == "bilinear" else {}
    call = f'mode="{mode}", alignCorners={int(options.get("align_corners", 0))}'
    if seed % 3:
        options["scale_factor"] = rng.choice([0.4, 0.75, 1, 1.05, 1.5, 2, 2.1, 3], 2).tolist()
        call = f"{options['scale_factor']}, {call}"
    else:
        options["size"] = rng.integers(1, 30, 2).tolist()
        call = f"size={options['size']}, {call}"
    X = 2, 3, *rng.integers(3, 12, 2).tolist()
    compare(f"upsample2d(X, {call})", lambda x: F.interpolate(x, mode=mode, **options), seed, X=X)


@pytest.mark.parametrize(("seed", "size"), list(enumerate([[1, 1], [3, 5], [4, 3], [7, 13]])))
def test_adaptive_pooling(seed, size):
    for name in ("adaptive_avg_pool2d", "adaptive_max_pool2d"):
        pool = getattr(F, name)
        compare(f"{name}(X, {size})", lambda x, f=pool: f(x, size), seed, X=(2, 3, 9, 10))


@pytest.mark.parametrize(("seed", "X"), list(enumerate([(5, 3), (4, 3, 6), (8, 3, 60, 50)])))
def test_batch_norm_by_the_batch(seed, X):
    def expected(x, g, b):
        return F.batch_norm(x, None, None, g, b, training=True)

    compare("batch_norm2d(X, g, b)", expected, seed, X=X, g=(3,), b=(3,))


def test_the_unbiased_running_variance():
    X, layer = np.random.default_rng(0).standard_normal((3, 2, 2, 2)), torch.nn.BatchNorm2d(2)
    layer.double()(torch.tensor(X))
    ones, zeros = np.ones((2, 1)), np.zeros((2, 1))
    train = dp.Interpreter().call
    _, mean, variance, _, _ = train(
        "batch_norm2d_train", flat(X), ones, zeros, zeros, ones, unbiased=True
    )
    np.testing.assert_allclose(mean, flat(layer.running_mean), 1e-12)
    np.testing.assert_allclose(variance, flat(layer.running_var), 1e-12)
