"""What the tape computes, keeps and refuses."""

import io
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import daphne_py as dp
from daphne_py.builtins import site


def interpreter(script):
    made = dp.Interpreter(stdout=io.StringIO())
    made.run(script)
    return made


@pytest.fixture
def computed(monkeypatch):
    """The names of the operations that have been computed."""
    names, compute = [], site.compute

    def noting(caller, operation, *rest):
        names.append(operation.name)
        return compute(caller, operation, *rest)

    monkeypatch.setattr(site, "compute", noting)
    return names


def test_only_wanted_gradients_are_computed(computed):
    it = interpreter("def f(W, X) { unused = exp(W); return sum(X @ W); }")
    it.run("G = grad(f, fill(1.0, 3, 2), fill(1.0, 4, 3));")
    assert computed.count("matmul") == 2  # forward, and for W but not for X
    np.testing.assert_array_equal(it["G"], np.full((3, 2), 4.0))


def peak_in_matrices(script, cells):
    it = interpreter(script)
    it["X"] = np.full((cells, 1), 0.5)
    it.run("G = grad(f, X[:9, ]);")
    tracemalloc.start()
    try:
        it.run("G = grad(f, X);")
        return tracemalloc.get_traced_memory()[1] / (8 * cells)
    finally:
        tracemalloc.stop()


def test_the_tape_keeps_only_what_a_rule_reads():
    sums = "def f(X) { Y = X; for (i in 1:30) Y = -(Y + X) * 0.5; return sum(Y); }"
    assert peak_in_matrices(sums, 20_000) < 7
    sines = "def f(X) { for (i in 1:30) X = sin(X + 1) * 2; return sum(X); }"
    assert 30 < peak_in_matrices(sines, 20_000) < 36


def test_a_loop_over_cells_copies_no_matrix(monkeypatch):
    from daphne_py.values.storage.dense import Dense

    copies, copy = [], Dense.copy
    monkeypatch.setattr(Dense, "copy", lambda self: copies.append(self.shape) or copy(self))
    it = interpreter("""
        def f(X) { for (i in 1:nrow(X) - 1) X[i, 0] = X[i, 0] + X[i - 1, 0]; return sum(X); }
        G = grad(f, fill(1.0, 50, 1));
    """)
    np.testing.assert_array_equal(it["G"][:, 0], np.arange(50, 0, -1))
    assert len(copies) <= 2


def test_a_long_tape_needs_no_deep_stack():
    it = interpreter("def f(x) { y = x; for (i in 1:5000) y = y + x; return y; }")
    it.run("g = grad(f, 1.0);")
    assert it["g"] == 5001


def test_sparse_operands_stay_sparse():
    """Dense, the matrix would take 80 GB."""
    size, at = 100_000, np.array([5, 77, 99_999])
    it = interpreter("""
        def g(w, S) { return sum((S @ w) ^ 2); }
    """)
    it["S"] = scipy.sparse.csr_array(([1.0, 2.0, 3.0], (at, at[::-1])), (size, size))
    it.run("G = grad(g, fill(1.0, ncol(S), 1), S);")
    np.testing.assert_array_equal(it["G"][at[::-1], 0], [2, 8, 18])
    it.run("def h(s, S) { return sum(S * s); } d = grad(h, 2.0, S);")
    assert it["d"] == 6


def test_a_sparse_argument_gets_the_gradient_of_every_cell():
    cells = np.diag([1.0, 2.0, 3.0])
    it = interpreter("def f(S) { S[0, 2] = S[1, 1]; return sum((S @ S + t(S)) * S[, 1]); }")
    it["S"], it["D"] = scipy.sparse.csr_array(cells), cells
    it.run("same = sum(abs(grad(f, S) - grad(f, D))) == 0 && sum(grad(f, D)) > 0;")
    assert it["same"]


@pytest.mark.parametrize("call", ['write(X, "{}.csv")', 'writeTensors("{}.safetensors", "X", X)'])
def test_a_file_does_not_bypass_the_tape(call, tmp_path):
    it = interpreter(f"def f(X) {{ {call.format(tmp_path / 'x')}; return sum(X); }}")
    with pytest.raises(dp.DaphneError, match=r"no gradient rule.*stopGrad"):
        it.run("grad(f, [1.0]);")
    assert not list(tmp_path.iterdir())


def test_an_error_leaves_no_tape_behind():
    it = interpreter('def f(x) { if (x > 1) stop("no"); return x * x; }')
    with pytest.raises(dp.DaphneError, match="no"):
        it.run("grad(f, 2.0);")
    it.run("g = grad(f, 0.5); F = as.frame(g);")
    assert (type(it["g"]), it["g"]) == (float, 1)


def with_python(function, gradient=None):
    it = dp.Interpreter()
    it.register("outside", function, gradient=gradient)
    return it


def test_a_python_function_with_its_rule():
    it = with_python(
        lambda X, scale, shift=0: np.sinh(X) * scale + shift,
        lambda d, X, scale, shift=0: (d * np.cosh(X) * scale, float(np.sum(d * np.sinh(X)))),
    )
    it.run('def f(P) { return sum(outside(P["X"] * 2, P["s"], shift=1) * [1, 10]); }')
    it.run('G = grad(f, dict("X", [0.1, 0.2], "s", 3.0));')
    x = np.array([0.2, 0.4])
    np.testing.assert_allclose(it["G"]["X"][:, 0], 6 * np.cosh(x) * [1, 10])
    assert it["G"]["s"] == pytest.approx(np.sinh(x) @ [1, 10])


def test_a_python_function_of_a_dict_with_several_results():
    it = with_python(
        lambda P: (P["a"] * P["b"], "text", P["a"] + 1),
        lambda product, text, unused, P: {"b": product * P["a"], "a": product * P["b"] + unused},
    )
    it.run("def f(P) { product, text, unused = outside(P); return 2 * product; }")
    it.run('G = grad(f, dict("a", 3.0, "b", 5.0));')
    assert it["G"] == {"a": 10, "b": 6}


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        (None, "`outside` has no gradient rule"),
        (lambda d, X: None, "gives nothing for a 2x1 matrix"),
        (lambda d, X: 1.0, "gives a scalar of f64 for a 2x1 matrix"),
        (lambda d, X: (d, d), "gives 2 gradients for 1 argument"),
        (lambda d, X: 1 / 0, "the gradient rule of `outside` raised ZeroDivisionError"),
    ],
)
def test_a_missing_or_wrong_python_rule(rule, complaint):
    it = with_python(np.sinh, rule)
    it.run("def f(X) {\n return sum(outside(X)); }")
    with pytest.raises(dp.DaphneError, match=complaint) as raised:
        it.run("grad(f, [1.0, 2.0]);")
    assert raised.value.line == 2


def test_a_python_rule_has_no_derivative():
    it = with_python(np.sinh, lambda d, x: d * np.cosh(x))
    it.run("def f(x) { return outside(x); } def slope(x) { return grad(f, x); }")
    assert it.call("slope", 0.0) == 1
    with pytest.raises(dp.DaphneError, match="`outside` has no gradient rule"):
        it.run("grad(slope, 1.0);")


def test_python_may_call_grad_while_a_tape_runs():
    it = with_python(lambda: it.call("slope", 3.0))
    it.run("def square(x) { return x * x; } def slope(x) { return grad(square, x); }")
    it.run("def f(x) { return x * outside(); } g = grad(f, 1.0);")
    assert it["g"] == 6


def test_python_may_refill_an_input_that_the_tape_holds():
    batch = np.ones((1, 1))
    it = with_python(lambda: batch.fill(100))
    it["X"] = batch
    it.run("def f(w, X) { first = sum(X * w); outside(); return first; } g = grad(f, 2.0, X);")
    assert it["g"] == 1
