"""The layers on features, activations and losses against PyTorch: values and gradients."""

import numpy as np
import pytest

import daphne_py as dp
from daphne_kernels.fusion import VECTOR_FUNCTION_CELLS
from neural.support import flat, relative_error

torch = pytest.importorskip("torch")
F = torch.nn.functional
torch.set_num_threads(1)

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-12}
both_types = pytest.mark.parametrize("dtype", TOLERANCE)
TOKENS, IMAGES = (2, 5, 12), (2, 6, 3, 4)


def ours(expression, arrays, weights=None):
    """The value and its dims; with weights, the gradients of its weighted sum."""
    names = ", ".join(arrays)
    members = ", ".join(
        f'reshape(P["{name}"], {", ".join(map(str, cells.shape))})'
        for name, cells in arrays.items()
    )
    interpreter = dp.Interpreter(threads=1)
    interpreter.run(f"""
        def layer({names}) {{ return {expression}; }}
        def value(P) {{ Y = as.matrix(layer({members})); return Y, dims(Y); }}
        def weighted(P, R) {{ return sum(layer({members}) * R); }}
        def gradients(P, R) {{ return grad(weighted, P, R); }}
    """)
    given = {name: flat(cells) for name, cells in arrays.items()}
    if weights is None:
        return interpreter.call("value", given)
    return interpreter.call("gradients", given, flat(weights))


def check(expression, peer, dtype, **operands):
    """An operand is its dims, or an array that has no gradient to compare."""
    rng = np.random.default_rng(0)
    drawn = [name for name, each in operands.items() if isinstance(each, tuple)]
    arrays = operands | {
        name: (2 * rng.normal(size=operands[name])).astype(dtype) for name in drawn
    }
    leaves = {
        name: torch.tensor(cells, dtype=torch.float64, requires_grad=True)
        if name in drawn
        else torch.tensor(cells)
        for name, cells in arrays.items()
    }
    expected = peer(*leaves.values())
    found, dims = ours(expression, arrays)
    assert found.dtype == dtype
    assert tuple(dims.ravel()) == (expected.shape or (1, 1))
    expected = torch.atleast_1d(expected)
    assert relative_error(found, flat(expected.detach())) <= TOLERANCE[dtype]
    weights = rng.normal(size=expected.shape).astype(dtype)
    expected.backward(torch.tensor(weights, dtype=torch.float64))
    gradients = ours(expression, arrays, weights)
    for name in drawn:
        assert gradients[name].dtype == dtype
        assert relative_error(gradients[name], flat(leaves[name].grad)) <= TOLERANCE[dtype], name


ACTIVATIONS = {
    "relu(X)": F.relu,
    "sigmoid(X)": torch.sigmoid,
    "silu(X)": F.silu,
    "erf(X)": torch.erf,
    "gelu(X)": F.gelu,
    'gelu(X, approximate="tanh")': lambda x: F.gelu(x, approximate="tanh"),
    "softplus(X)": lambda x: F.softplus(x, threshold=700),
    "hardsigmoid(X)": lambda x: F.relu6(x + 3) / 6,  # its own gradient has 1/6 only in f32
    "hardswish(X)": F.hardswish,
    "leaky_relu(X)": F.leaky_relu,
    "leaky_relu(X, 2)": lambda x: F.leaky_relu(x, 2),
    "elu(X, 0.5)": lambda x: F.elu(x, 0.5),
    "clip(X, -1, 0.5)": lambda x: x.clamp(-1, 0.5),
    "clip(X, high=1)": lambda x: x.clamp(max=1),
    "clip(X, 0)": lambda x: x.clamp(0),
}
each_activation = pytest.mark.parametrize(("expression", "peer"), ACTIVATIONS.items())
each_size = pytest.mark.parametrize("count", [24, VECTOR_FUNCTION_CELLS], ids=["numpy", "vector"])


@both_types
@each_size
@each_activation
def test_activations(expression, peer, count, dtype):
    check(expression, peer, dtype, X=(2, 4, count // 8))


@both_types
@each_size
@each_activation
def test_activations_at_corners_and_extremes(expression, peer, count, dtype):
    sizes = [0, 1e-30, 1e-5, 0.5, 1, 3, 10, 100, 1000, 1e30, np.inf, np.nan]
    cells = np.resize(np.array([*sizes, *np.negative(sizes)], dtype), (1, count))
    leaf = torch.tensor(cells, dtype=torch.float64, requires_grad=True)
    expected = peer(leaf)
    expected.sum().backward()
    close = {"rtol": 10 * TOLERANCE[dtype], "atol": 1e-15}
    np.testing.assert_allclose(ours(expression, {"X": cells})[0], expected.detach(), **close)
    slopes, known = ours(expression, {"X": cells}, np.ones_like(cells))["X"], ~np.isnan(cells)
    np.testing.assert_allclose(slopes[known], leaf.grad[known], 0, TOLERANCE[dtype])


@both_types
@pytest.mark.parametrize("dims", [(12,), (7, 12), TOKENS, (2, 3, 2, 12)])
def test_layers_over_the_last_dim(dims, dtype):
    check("linear(X, W, b)", F.linear, dtype, X=dims, W=(3, 12), b=(3,))
    check("linear(X, W)", F.linear, dtype, X=dims, W=(3, 12))
    check("log_softmax(X)", lambda x: x.log_softmax(-1), dtype, X=dims)
    vectors = {"g": (12,), "b": (12,)}
    check(
        "layer_norm(X, g, t(b))", lambda x, *v: F.layer_norm(x, [12], *v), dtype, X=dims, **vectors
    )
    check("layer_norm(X, eps=0.5)", lambda x: F.layer_norm(x, [12], eps=0.5), dtype, X=dims)
    check("rms_norm(X, g, 0.1)", lambda x, g: F.rms_norm(x, [12], g, 0.1), dtype, X=dims, g=(12,))
    check("rms_norm(X)", lambda x: F.rms_norm(x, [12]), dtype, X=dims)


@both_types
@pytest.mark.parametrize("count", [2, 3, 4])
def test_norms_over_several_dims(count, dtype):
    last = IMAGES[-count:]
    given = {"X": IMAGES, "g": last}
    check("layer_norm(X, g, b)", lambda x, *v: F.layer_norm(x, last, *v), dtype, **given, b=last)
    check("rms_norm(X, g, 0.1)", lambda x, g: F.rms_norm(x, last, g, 0.1), dtype, **given)


@both_types
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_group_norm(groups, dtype):
    def peer(x, gamma, beta):
        return F.group_norm(x, groups, gamma, beta)

    check(f"group_norm(X, {groups}, g, b)", peer, dtype, X=IMAGES, g=(6,), b=(6,))


@both_types
@pytest.mark.parametrize("over", [0, 1, 2, -1])
def test_classes_along_any_dim(over, dtype):
    check(f"softmax(X, over={over})", lambda x: x.softmax(over), dtype, X=IMAGES)
    check(f"log_softmax(100 * X, {over})", lambda x: (100 * x).log_softmax(over), dtype, X=IMAGES)
    labels = np.random.default_rng(1).integers(IMAGES[over], size=np.delete(IMAGES, over))

    def peer(scores, labels):
        return F.cross_entropy(scores.movedim(over, 1), labels)

    check(f"cross_entropy(X, as.f64(y), over={over})", peer, dtype, X=IMAGES, y=labels)


@both_types
def test_losses(dtype):
    check("cross_entropy(X, y)", F.cross_entropy, dtype, X=(4, 3), y=np.array([2, 0, 1, 2]))
    check("mse_loss(X, Y)", F.mse_loss, dtype, X=TOKENS, Y=TOKENS)

    def peer(scores, targets):
        return F.binary_cross_entropy_with_logits(50 * scores, targets.sigmoid())

    check("binary_cross_entropy_with_logits(50 * X, sigmoid(Y))", peer, dtype, X=TOKENS, Y=TOKENS)


@both_types
@pytest.mark.parametrize("dims", [(9,), (4, 50), (2, 3, 2)])
def test_embedding(dims, dtype):
    positions = np.random.default_rng(1).integers(6, size=dims)
    check("embedding(p, W)", F.embedding, dtype, p=positions, W=(7, 3))


def attention(queries, keys, values, mask=None, **options):
    split = (each.unflatten(-1, (3, -1)).transpose(-2, -3) for each in (queries, keys, values))
    return F.scaled_dot_product_attention(*split, mask, **options).transpose(-2, -3).flatten(-2)


@both_types
def test_attention(dtype):
    def causal(*operands):
        tokens, keys = (each.shape[-2] for each in operands[:2])
        return attention(*operands, torch.ones(tokens, keys).tril(keys - tokens).bool(), scale=0.3)

    cached = {"Q": TOKENS, "K": (2, 7, 12), "V": (2, 7, 6)}
    check("attention(Q, K, V, 3)", attention, dtype, **cached)
    for operands in cached, dict.fromkeys("QKV", TOKENS), {"Q": (1, 6), "K": (4, 6), "V": (4, 6)}:
        check("attention(Q, K, V, 3, causal=true, scale=0.3)", causal, dtype, **operands)
    for dims in (5, 7), (3, 5, 7), (2, 1, 1, 7), (2, 3, 5, 7):
        check("attention(Q, K, V, 3, mask=M)", attention, dtype, **cached, M=dims)
        kept = np.random.default_rng(2).random(dims) < 0.4
        kept.reshape(-1, 7)[0] = False  # a query that sees nothing
        check("attention(Q, K, V, 3, mask=M)", attention, dtype, **cached, M=kept)
