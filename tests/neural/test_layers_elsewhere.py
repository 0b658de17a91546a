"""The layers on features on the GPU, on sparse operands, in generated code and in a dry run."""

import math

import numpy as np
import pytest

import daphne_py as dp
from daphne_kernels.reference.features import activations
from daphne_kernels.simd import units
from neural.layer_cases import NETWORK
from script_cases import cuda_device

INPUTS = "X = rand(24, 48, -1.0, 1.0, 1, 1); Y = rand(24, 4, 0, 5, 0.9, 2);"


def test_nothing_leaves_the_gpu():
    with cuda_device():
        interpreter = dp.Interpreter("cuda", profile=True)
        interpreter.run(INPUTS + NETWORK)
        assert "to host" not in interpreter.profile_report()
        found = interpreter["R"].get()
    np.testing.assert_allclose(found, dp.run(INPUTS + NETWORK)["R"], 1e-10, 1e-13)


@pytest.mark.parametrize(
    "expression",
    [
        *("linear(S, D)", "linear(D, S, D[, 0])", "linear(S, S)", "gelu(S)", "sigmoid(S)"),
        *("clip(S, 0, 0.5)", "layer_norm(S)", "attention(S, S, S, 2)", "dropout(S, seed=1)"),
        *("embedding([3, 0], S)", "cross_entropy(S, S[, 0] > 0)", "mse_loss(S, D)"),
        "grad(total, D, S)",
    ],
)
def test_sparse_operands(expression):
    sparse = pytest.importorskip("scipy.sparse").random_array((30, 40), density=0.05, rng=0).tocsr()
    script = f"def total(W, X) {{ return sum(gelu(linear(X, W))); }} R = {expression} + [0];"
    dense = np.cos(np.arange(1200.0)).reshape(30, 40)
    found, expected = (
        dp.run(script, {"S": S, "D": dense})["R"] for S in (sparse, sparse.toarray())
    )
    found = found.toarray() if hasattr(found, "toarray") else found
    np.testing.assert_allclose(found, expected, 1e-12, 1e-14)


@pytest.mark.skipif(not units.runnable(), reason="there is no code generator")
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-7), (np.float64, 1e-13)])
def test_generated_erf_keeps_the_digits_of_each_cell(dtype, tolerance):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 99), np.linspace(0, 7, 901)])
    cells = np.array([sizes, -sizes], dtype)
    expected = np.vectorize(math.erf)(cells.astype(np.float64))
    np.testing.assert_allclose(activations.erf(cells, hint="generated"), expected, tolerance)


def test_check_follows_the_dims_through_every_layer():
    script = """X = reshape(randNormal(2400, 4800), 2400, 4, 1200); Y = rand(2400, 4, 0, 5, 0.9, 2);
        H = dropout(gelu(layer_norm(X)) + embedding(Y, randNormal(6, 1200)));
        H = clip(group_norm(attention(H, H, H, 3, mask=randNormal(4, 4)), 2), sigmoid(sum(H)));
        print(cross_entropy(linear(H, randNormal(6, 1200)), Y));"""
    assert [(each.code, each.line) for each in dp.Interpreter().check(script)] == [
        ("shape-mismatch", 4)
    ]


@pytest.mark.parametrize("dims", ["0, 3, 4", "2, 0, 4", "2, 3, 0"])
def test_tensors_without_cells(dims):
    found = dp.run(f"""
        def loss(X) {{
            H = layer_norm(log_softmax(gelu(X))) + attention(X, X, X, 2, causal=true);
            return sum(linear(group_norm(dropout(H), 1), fill(1.0, 2, dim(X, 2))));
        }}
        L, G = valueAndGrad(loss, reshape(fill(1.0, 0, 0), {dims}));
    """)
    assert (found["L"], found["G"].size) == (0, 0)
