"""Layers that `grad` joins give the very bits of those that it runs one by one."""

import numpy as np
import pytest

import daphne_py as dp
from daphne_kernels.reference.chains import chain
from daphne_py.graph import chains

SCRIPT = """
def bn(X, P) { return batch_norm2d(X, P["g"], P["b"]); }
def body(P, X) { BODY }
def loss(P, X) { Y = body(P, X); return sum(sin(Y)), Y; }
def slope(P, X) { G = grad(loss, P, X); return sum(G["A"] * G["A"]) + sum(G["g"]), G["A"]; }
"""
BODIES = [
    'return relu(bn(relu(bn(P["A"], P)) * X, P));',
    'Y = relu(P["A"]); Y = relu(bn(Y * X, P) + Y); return relu(bn(Y, P) + bn(Y * Y, P)) + Y;',
    'Y = bn(P["A"], P); Z = relu(Y); return Y + Z + Y + relu(Z + X) + stopGrad(Y + Z);',
    'Y = bn(P["A"] * 2, P) + X; X[0, 0] = [9.0]; Z = Y; Y[1, 1] = [7.0]; return relu(Y + X) * Z;',
    'Y = P["A"] + X; if (sum(Y > 0) > 5) Y = relu(Y); return Y + as.f64(as.si64(Y + X));',
    'return relu(group_norm(P["A"], 2, P["g"], P["b"])) + t(t(P["A"]) + t(X));',
    'return P["A"] + X;',
]


def results(body, function, jit, python=None):
    rng = np.random.default_rng(0)
    it = dp.Interpreter(jit=jit)
    A, X = rng.standard_normal((2, 3, 8, 4, 5))
    it.update(P={"A": A, "g": rng.random(8), "b": rng.random(8)}, X=X)
    if python:
        python(it, X)
    else:  # borrowed cells are not joined
        it.run("X = X * 1; for (key in P) P[key] = P[key] * 1;")
    it.run(SCRIPT.replace("BODY", body) + f"L, G, Y = valueAndGrad({function}, P, X);")
    return [it["L"], it["Y"], *it["G"].values()]


@pytest.fixture(autouse=True)
def ran(monkeypatch):
    """The steps of each chain that has run. Small matrices count as large."""
    monkeypatch.setattr(chains, "FEWEST_CELLS", 100)
    monkeypatch.setattr(chains, "MOST_KEPT_BYTES", 100)
    found, evaluate = [], chains.Chain.evaluate

    def watched(node):
        assert node.operation is chain
        found.append(" ".join(node.steps))
        return evaluate(node)

    monkeypatch.setattr(chains.Chain, "evaluate", watched)
    return found


@pytest.mark.parametrize("function", ["loss", "slope"])
@pytest.mark.parametrize("body", BODIES)
def test_the_same_bits(body, function, ran):
    expected = results(body, function, jit=False)
    assert not ran
    for found, wanted in zip(results(body, function, jit=True), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
    assert ran


def test_a_residual_block_takes_few_passes_and_keeps_no_inner_result(ran):
    body = 'Y = relu(P["A"]); return relu(bn(relu(bn(Y * X, P)) * X, P) + Y);'
    results(body, "loss", jit=True)
    assert ran == ["relu", "norm relu", "norm add relu", "norm relu", "gate add gate"]


def test_python_gets_cells_and_may_change_what_it_lent():
    def python(it, X):
        def meddle(Y):
            X[...] = 0
            return 2 * Y

        it.register("meddle", meddle, gradient=lambda d, Y: 2 * d)

    body = 'Y = P["A"] * 1; Z = Y + X; return relu(meddle(Y + Y) + Y) * Z;'
    expected = results(body, "loss", False, python)
    for found, wanted in zip(results(body, "loss", True, python), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
