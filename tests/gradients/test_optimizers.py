"""Initializers, optimizers and clipping on dicts."""

import numpy as np
import pytest

import daphne_py as dp
from conv_cases import capped, each_type, each_unit
from daphne_kernels.reference.optimizers import Update
from neural.support import importing

UPDATES = {
    "sgd": ("", "W = sgd.update(W, dW, 0.1);"),
    "nesterov": ("V = nesterov.init(W);", "W, V = nesterov.update(W, dW, V, 0.1);"),
    "adam": ("M, V = adam.init(W);", "W, M, V = adam.update(W, dW, M, V, step, 0.1);"),
    "adamw": ("M, V = adamw.init(W);", "W, M, V = adamw.update(W, dW, M, V, step, 0.1);"),
}


def trained(name, W, dW):
    it = dp.Interpreter(shaped=True)
    it["W"], it["dW"] = W, dW
    start, update = UPDATES[name]
    it.run(f'import "nn/optimizers/{name}.daph"; {start} for (step in 1:3) {update}')
    return it["W"]


@pytest.mark.parametrize("name", UPDATES)
def test_a_dict_is_treated_as_its_members(name):
    cube, vector = np.float32(np.arange(8).reshape(2, 2, 2)), np.array([1.0, -2.0])
    W = {"cube": cube, "inner": [{"vector": vector}], "scale": 2.0, "count": np.array(7)}
    dW = {"scale": 0.5, "count": np.array(0), "inner": [{"vector": -vector}], "cube": cube - 3}
    found = trained(name, W, dW)
    assert list(found) == list(W)
    np.testing.assert_array_equal(found["cube"], trained(name, cube, cube - 3), strict=True)
    alone = trained(name, vector, -vector)
    np.testing.assert_array_equal(found["inner"][0]["vector"], alone, strict=True)
    assert found["scale"] == trained(name, np.array([2.0]), np.array([0.5]))[0] != 2
    np.testing.assert_array_equal(found["count"], np.array(7), strict=True)


@pytest.mark.parametrize(
    ("dW", "complaint"),
    [
        ({"a": np.ones(2), "b": np.ones(2)}, 'has the key "b", which W lacks'),
        ({}, "no key `a`"),
        ({"a": np.ones(1)}, "is a 1x1 matrix, but must be 2x1"),
    ],
)
def test_gradients_that_do_not_fit(dW, complaint):
    with pytest.raises(dp.DaphneError, match=complaint):
        trained("adam", {"a": np.ones(2)}, dW)


def test_adamw_shrinks_what_has_no_gradient():
    assert trained("adamw", 2.0, 0.0) == pytest.approx(2 * (1 - 0.1 * 0.01) ** 3)


def test_clipping():
    it = importing("nn/optimizers/clipping.daph")
    it["G"] = {"a": np.float32([[3], [0]]), "b": [-4.0], "count": 9}
    it.run("""size = clipping.totalNorm(G); same = clipping.byNorm(G, 6);
        short = clipping.byNorm(G, 1); cut = clipping.byValue(G, 2);""")
    assert it["size"] == 5
    assert (it["same"]["b"], it["cut"]["b"], it["cut"]["count"]) == ([-4], [-2], 9)
    np.testing.assert_allclose(it["short"]["a"], np.float32([[0.6], [0]]), 1e-6, strict=True)
    assert it["short"]["b"] == [pytest.approx(-0.8)]


@pytest.mark.parametrize(
    ("scheme", "stddev"),
    [("he", (2 / 90) ** 0.5), ("xavier", (2 / (90 + 360)) ** 0.5), ("normal", 0.02)],
)
def test_initializers(scheme, stddev):
    it = dp.Interpreter(shaped=True)
    it.run(f"""import "nn/init.daph";
        layers = dict("a", [40, 10, 3, 3], "b", [40, 10, 3, 3], "norm", [40]);
        P = init.{scheme}(layers, seed=1);
        Q = init.{scheme}(layers, seed=1, bias=false, like=0.0);""")
    P, Q = it["P"], it["Q"]
    assert (P["a.weight"].shape, P["a.weight"].dtype) == ((40, 10, 3, 3), np.float32)
    assert P["a.weight"].std() == pytest.approx(stddev, rel=0.05)
    assert not np.array_equal(P["a.weight"], P["b.weight"])
    for name, value in {"a.bias": 0, "norm.weight": 1, "norm.bias": 0}.items():
        np.testing.assert_array_equal(P[name], np.full(40, value, np.float32), strict=True)
    assert list(Q) == ["a.weight", "b.weight", "norm.weight", "norm.bias"]
    assert Q["a.weight"].dtype == np.float64


@each_unit
@each_type
@pytest.mark.parametrize("name", ["sgd", "nesterov", "adam"])
def test_the_generated_step_is_the_textbook_one_with_the_bits_of_numpy(name, dtype, unit):
    rng = np.random.default_rng(0)
    shapes = (1, 1), (0, 3), (7, 5), (3, 11_001)
    W, G, M, V = ([rng.random(each).astype(dtype) for each in shapes] for _ in range(4))
    G[2] = np.asfortranarray(G[2])
    it = dp.Interpreter()
    it.update(W=W, G=G, M=M, V=V)
    call = {
        "sgd": "A = sgd_step::{}(W, G, 0.1); B = A;",
        "nesterov": "A, B = nesterov_step::{}(W, G, V, 0.1, 0.5);",
        "adam": "A, C, B = adam_step::{}(W, G, M, V, 2, 0.1, 0.5, 0.75, 0.01, 3);",
    }[name]
    it.run(call.format("reference"))
    by_numpy = it["A"] + it["B"]
    with capped(unit):
        it.run(call.format("generated"))
    for found, expected in zip(it["A"] + it["B"], by_numpy, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    for found, *given in zip(it["A"], W, G, M, V, strict=True):
        w, g, m, v = (each.astype(float) for each in given)
        spread = np.sqrt((0.75 * v + 0.25 * g**2) / (1 - 0.75**2)) + 0.01
        direction = {"sgd": g, "nesterov": 1.5 * g + v / 4, "adam": 3 * w + (m + g) / 1.5 / spread}
        np.testing.assert_allclose(found, w - 0.1 * direction[name], 0, 40 * np.finfo(dtype).eps)


def test_a_step_overwrites_only_what_nothing_else_sees(monkeypatch):
    overwritten, operands = [], Update.operands

    def watched(update, arrays):
        overwritten.extend(update.overwrites)
        return operands(update, arrays)

    monkeypatch.setattr(Update, "operands", watched)
    it = dp.Interpreter()
    it.run("""def f() {
            kept = fill(1.0, 2, 2);
            W = dict("a", kept, "b", kept + 1);
            V = dict("b", kept * 0, "a", kept * 0);
            W, V = nesterov_step::generated(W, dict("a", kept, "b", kept), V, 1, 0.5);
            return sum(kept), sum(W["a"]), sum(W["b"]), keys(V);
        }""")
    assert it.call("f") == (4, -2, 2, ["b", "a"])
    assert sorted(overwritten) == [False, True, True, True]
