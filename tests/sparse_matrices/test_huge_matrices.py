"""Matrices at the sizes where they are held sparse, through each door, against SciPy and NumPy."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.csgraph import connected_components

import daphne_py as dp
from daphne_kernels.registry import Cannot
from daphne_kernels.sparse import assign, products
from daphne_kernels.sparse.array import from_dense
from daphne_kernels.system import memory
from daphne_py.cli.repl.echo import echo
from script_cases import cuda_device

N = 200_000
GRAPH = f"G = rand({N}, {N}, -1.0, 1.0, 1e-6, 1); c = seq(1.0, {N});"
MODEST = "M = rand(2048, 2048, -9, 9, 0.002, 1);"


@pytest.fixture
def it(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**30)
    interpreter = dp.Interpreter(stdout=io.StringIO(), profile=True)
    interpreter.run(GRAPH)
    return interpreter


def assert_same(found, expected):
    assert isinstance(found, scipy.sparse.csr_array)
    assert found.shape == expected.shape
    assert abs(found - expected).max() <= 1e-12 * abs(expected.tocsr()).max()


@pytest.mark.parametrize(
    ("script", "in_scipy"),
    [
        ("R = G @ t(G);", lambda g, c: g @ g.T),
        ("R = abs(G - 2 * t(G)) / c;", lambda g, c: abs(g - 2 * g.T) / c),
        ("R = -G * t(c);", lambda g, c: -g * c.T),
        ("R = diagMatrix(sum(G, 0)) - G;", lambda g, c: scipy.sparse.diags_array(g.sum(1)) - g),
        ("R = upperTri(G, false, true);", lambda g, c: scipy.sparse.triu(g, 1)),
        ("R = rbind(G, t(c));", lambda g, c: scipy.sparse.vstack([g, scipy.sparse.coo_array(c.T)])),
        ("R = cbind(G, t(G));", lambda g, c: scipy.sparse.hstack([g, g.T])),
        ("R = G[reverse(c) - 1, 5:90000];", lambda g, c: g[::-1, 5:90000]),
        ("R = G; R[0:90000, ] = 0;", lambda g, c: g * (c > 90000)),
        ("R = -G; R[0:90000, ] = 0;", lambda g, c: -g * (c > 90000)),
        ("R = -G; R[, 0:90000] = 0;", lambda g, c: -g * (c.T > 90000)),
        ("R = oneHot(c - 1, [nrow(c)]);", lambda g, c: scipy.sparse.eye_array(N)),
        ("R = ctable(c[1:, ] - 2, c[1:, ] - 1, nrow(c), nrow(c));", lambda g, c: _shift()),
        (
            "R = order(G, 0, true, false);",
            lambda g, c: g[g[:, [0]].toarray()[:, 0].argsort(stable=True)],
        ),
        ("R = relu_backward(G, 2 * G);", lambda g, c: 2 * g * (g > 0)),
        # Long enough for both compilers to look at them.
        ("R = G; for (i in 1:40) R = R * (c / c + 1) * 0.5 + 0 * G;", lambda g, c: g),
        ("R = G * 0; for (i in 1:30000) R[i - 1, i] = 1;", lambda g, c: _shift() * (c <= 30000)),
    ],
)
def test_what_stays_sparse(it, script, in_scipy):
    it.run(script)
    assert_same(it["R"], in_scipy(it["G"], it["c"]))


@pytest.mark.parametrize(
    "script",
    [
        "R = G * x - G * t(x);",
        "R = G * x + t(G * x);",
        "R = cbind(G * x, G)[, {half}:{half} + nrow(G)];",
        "R = rbind(G * t(x), -G)[{half}:{half} + nrow(G), ];",
        "R = -G; R[0:{half}, 0:{half}] = 0;",
        "R = G * x; R[, 0:{half}] = 0;",
        "R = G; R[0:{half}, ] = -G[0:{half}, ];",
        "R = G; for (i in 0:2) R[i, ] = -R[i, ];",
    ],
)
def test_a_mix_of_zeros_of_both_signs_stays_sparse(it, script):
    def result_at(size):
        it.run(f"G = diagMatrix(seq(1.0, {size})); x = seq(0.0, {size} - 1) % 2 - 0.5;")
        it.run(script.format(half=size // 2) + "p = [0, 1, -2, -1]; corners = R[p, p];")
        return it.peek("R"), it["corners"]

    (huge, found), (small, expected) = result_at(N), result_at(8)
    assert (huge.is_sparse, small.is_sparse) == (True, False)
    assert len(huge.csr().values) <= N
    np.testing.assert_array_equal(found == 0, expected == 0)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))


@pytest.mark.parametrize(
    ("step", "in_scipy"),
    [
        ("R[i, ] = 0;", lambda g, hit: g * ~hit),
        ("R[, i] = 2 * R[, i];", lambda g, hit: g * (1 + hit.T)),
        ("R[i, i] = 1; s = sum(R[i, ]);", lambda g, hit: g + _diagonal(hit)),
        ("R = marked(R, i);", lambda g, hit: g + _diagonal(hit)),
    ],
)
def test_a_loop_of_small_writes_copies_the_entries_once(it, monkeypatch, step, in_scipy):
    copies, merged = [], assign._merged
    monkeypatch.setattr(assign, "_merged", lambda *parts: copies.append(1) or merged(*parts))
    it.run("def marked(M, i) { M[i, i] = 1; return M; }" + f"R = G; for (i in 0:49) {{ {step} }}")
    assert_same(it["R"], in_scipy(it["G"], it["c"] <= 50))
    assert len(copies) == 1


@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("G[[c < 0, ]]", (0, N)),
        ("G[, 3:3]", (N, 0)),
        ("G[0:0, ] @ G", (0, N)),
        ("G @ G[, 0:0]", (N, 0)),
        ("rbind(G[0:0, ], -G)", (N, N)),
        ("cbind(G, G[, 0:0])", (N, N)),
    ],
)
def test_an_empty_selection_needs_no_dense_copy(it, expression, shape):
    assert it.eval(expression).shape == shape


def test_affine_takes_a_sparse_input(it):
    np.testing.assert_allclose(it.eval("affine(G, c, [2.0])"), it["G"] @ it["c"] + 2)


def test_picking_and_clearing_in_a_very_wide_matrix(it):
    it.run("W = ctable([0, 0, 1], [5, 10^11, 7], 1.0, 2, 10^12); p = [10^11, 7, 9, 7];")
    assert it.eval("W[, p]").tolist() == [[1, 0, 0, 0], [0, 1, 0, 1]]
    it.run("W[0, ] = 0;")
    assert it.eval("sum(W, 0)").tolist() == [[0], [1]]


def _diagonal(column):
    return scipy.sparse.diags_array(column[:, 0] * 1.0)


def _shift():
    return scipy.sparse.eye_array(N, k=1)


@pytest.mark.parametrize(
    "expression",
    ["G + 1", "exp(G)", "G * inf", "G / (c - 1)", "cumSum(G)", "solve(G, c)", "print(G)"],
)
def test_what_needs_the_zeros_is_refused_with_their_size(it, expression):
    with pytest.raises(dp.DaphneError, match=f"{N}x{N} matrix of f64 needs 298 GiB") as caught:
        it.run(f"x = 1;\n{expression};")
    assert (caught.value.code, caught.value.line) == ("too-large", 2)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("G / sum(G, 0)", "do not stay zeros"),
        ("diagMatrix(1 / sum(G, 0)) @ G", "nan or inf"),
        ("reshape(G * (c - 5), 2 * nrow(G), ncol(G) / 2)", "0 and -0 are mixed"),
        ("cumSum(G)", "no sparse form"),
    ],
)
def test_a_refusal_says_why_the_result_is_dense(it, expression, cause):
    with pytest.raises(dp.DaphneError, match="needs 298 GiB") as caught:
        it.eval(expression)
    assert cause in caught.value.hint


def test_rand_draws_only_the_non_zeros(it):
    wide = it.eval("rand(1000, 10^12, 1, 9, 1e-11, 3)")
    assert wide.nnz == 10_000
    assert set(wide.data) == set(range(1, 10))
    assert 4800 < (wide.indices < 10**12 // 2).sum() < 5200
    assert 4800 < wide.indptr[500] < 5200


def test_the_profile_names_the_sparse_kernels(it):
    it.run("y = aggMax(G * t(c), 0);")
    report = it.profile_report()
    assert all(f"{name}::sparse" in report for name in ("rand", "*", "aggMax"))


def test_the_echo_shows_the_corners(it):
    it.run("E = -diagMatrix(c);")
    title, first, *_, last = echo(it.peek("E")).splitlines()
    assert title == f"DenseMatrix({N}x{N}, double)"
    assert (first.split()[:2], last.split()[-2:]) == (["-1", "-0"], ["-0", f"-{N}"])


def test_printing_is_that_of_a_dense_matrix():
    it = dp.Interpreter(stdout=(out := io.StringIO()))
    it.run(MODEST + "print(M);")
    assert it.peek("M").is_sparse
    title, *rows = out.getvalue().splitlines()
    assert title == "DenseMatrix(2048x2048, int64_t)"
    assert rows == [" ".join(map(str, row)) for row in it["M"].tolist()]


def test_a_compiled_loop_reads_and_writes_a_modest_matrix():
    it = dp.Interpreter(profile=True)
    it.run(MODEST + "R = M; for (i in 0:2047) for (j in 0:99) R[i, j] = M[j, i] + 1;")
    expected = it["M"]
    expected[:, :100] = it["M"][:100].T + 1
    np.testing.assert_array_equal(it["R"], expected)
    assert "compiled" in it.profile_report()


@pytest.mark.parametrize(("share", "declines"), [(0.01, False), (0.2, True)])
def test_a_product_that_would_fill_up_is_left_to_the_dense_kernel(share, declines):
    cells = (np.random.default_rng(1).random((1500, 1500)) < share) * 1.0
    assert isinstance(products.matmul(from_dense(cells), from_dense(cells)), Cannot) == declines


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia", "bsr", "lil", "dok"])
@pytest.mark.parametrize("family", ["array", "matrix"])
def test_every_scipy_format_goes_in_and_csr_comes_back(layout, family):
    band = scipy.sparse.eye_array(3000, k=2, dtype=np.float32)
    given = getattr(scipy.sparse, f"{layout}_{family}")(band)
    found = dp.Interpreter().call("t", given)
    assert_same(found, band.T)
    assert found.dtype == np.float32


def test_a_small_scipy_argument_is_a_dense_matrix():
    found = dp.run("Y = X + 0;", {"X": scipy.sparse.eye_array(2)})["Y"]
    np.testing.assert_array_equal(found, np.eye(2), strict=True)


def test_a_scipy_argument_is_borrowed_and_results_are_the_callers(it):
    it["X"] = given = scipy.sparse.eye_array(N, format="csr")
    it.run("Y = X; Y[0, 0] = 5; Y[1:3, ] = 0; s = sum(t(X)[0:9, ]);")
    assert (given.data == 1).all()
    given.data[1] = 3
    it["X"].data[:] = it["Y"].data[:] = 0
    assert (it.eval("sum(t(X)[0:9, ])"), it.eval("sum(Y)")) == (11, N + 2)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_the_caller_may_remove_entries_from_a_scipy_argument(it, layout):
    it["X"] = given = scipy.sparse.diags_array(np.arange(1.0, N), offsets=1, format=layout)
    it.run("T = t(X); P = +X; s = X[, 4];")
    before = given.copy()
    given.data[given.data % 2 == 0] = 0
    given.eliminate_zeros()
    assert_same(it["X"], given)
    assert_same(it["T"], before.T)
    assert_same(it["P"], before)
    assert it.eval("X[, 5]")[4] == 5


def test_a_scipy_argument_that_shrinks_is_an_error(it):
    it["X"] = given = scipy.sparse.eye_array(N, format="csr")
    given.resize((5, 5))
    with pytest.raises(dp.DaphneError, match="changed its shape"):
        it.eval("sum(X)")
    with pytest.raises(dp.DaphneError, match="changed its shape"):
        it["X"]


def test_a_column_of_a_scipy_argument_shows_the_callers_writes(it):
    it["X"] = given = scipy.sparse.csr_array(_shift())
    assert it.eval("X[, 4]")[3] == 1
    given.data[3] = 7
    assert it.eval("X[, 4]")[3] == it.eval("t(X)[4, ]")[0, 3] == it.eval("sum(X[, 4])") == 7


def test_a_compiled_loop_reads_a_modest_scipy_argument_as_it_is_now():
    it = dp.Interpreter(profile=True)
    it["X"] = given = scipy.sparse.eye_array(2048, format="csr")
    it.run(
        "def total(X) { s = 0.0;"
        "for (i in 0:2047) for (j in 0:99) s = s + as.scalar(X[i, j]); return s; }"
    )
    assert it.eval("total(X)") == 100
    given.data[0] = 5
    assert it.eval("total(X)") == 104
    assert "compiled" in it.profile_report()


def test_repeated_and_unsorted_scipy_entries_are_added_in_a_copy(it):
    starts = np.full(N + 1, 3)
    starts[0] = 0
    it["X"] = given = scipy.sparse.csr_array(([1.0, 2, 4], [7, 3, 7], starts), (N, N))
    assert it.eval("X[0, 3:8]").tolist() == [[2, 0, 0, 0, 5]]
    assert given.indices.tolist() == [7, 3, 7]


def test_a_damaged_or_complex_scipy_argument_is_refused(it):
    given = scipy.sparse.eye_array(N, format="csr")
    with pytest.raises(dp.DaphneError, match="complex128"):
        it["X"] = given * 1j
    given.indices[5] = N
    with pytest.raises(dp.DaphneError, match="`X` is a damaged"):
        it["X"] = given


def test_a_python_function_takes_and_gives_scipy(it):
    it.register("lower", lambda matrix: scipy.sparse.tril(matrix))
    assert_same(it.eval("lower(G)"), scipy.sparse.tril(it["G"]))


def test_a_result_with_too_many_rows_for_scipy_is_refused(it):
    with pytest.raises(dp.DaphneError, match=r"sparse 1000000000000x2 matrix .* needs"):
        it.eval("t(ctable([1], [5], 1.0, 2, 10^12))")


def test_the_type_of_a_result_follows_its_size(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**50)
    out = dp.run(MODEST + "D = diagMatrix(seq(1, 16385));")
    assert (type(out["M"]), type(out["D"])) == (np.ndarray, scipy.sparse.csr_array)


def test_on_the_gpu_every_source_gives_a_dense_matrix(tmp_path):
    name = {"f": str(tmp_path / "m.mtx")}
    expected = dp.run(MODEST + "write(M, $f);", args=name)["M"]
    with cuda_device():
        it = dp.Interpreter("cuda")
        it["S"] = scipy.sparse.csr_array(expected)
        it.run(MODEST + "F = readMatrix($f);", name)
        assert not any(it.peek(each).is_sparse for each in "MFS")
        assert it.eval("sum(abs(F + M + S))") == 3 * abs(expected).sum()


def test_small_matrices_do_not_import_scipy(tmp_path):
    script = (
        'write(diagMatrix([1, 0]), "x.dbdf"); x = readMatrix("x.dbdf") * rand(2, 2, 1, 2, 0.1, 1);'
    )
    code = f"import sys, daphne_py; daphne_py.run({script!r}); sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_example_finds_scipys_components(capsys):
    v = dp.run_file(Path(__file__).parents[2] / "scripts" / "components.daph")
    count, labels = connected_components(v["graph"])
    highest = np.zeros(count)
    np.maximum.at(highest, labels, np.arange(1, len(labels) + 1))
    np.testing.assert_array_equal(v["labels"].ravel(), highest[labels])
    largest = np.bincount(labels).max()
    assert capsys.readouterr().out == f"components: {count}\nnodes in the largest: {largest}\n"
