import copy
import io
import operator

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from daphne_py import DaphneError
from daphne_py.daphnelib import DaphneContext, Frame, Matrix, Scalar

A = np.array([[1.0, 2.0, 4.0], [8.0, 3.0, 5.0]])
AWKWARD = 'a"); stop("\\n {0} $x'


@pytest.fixture
def dc():
    return DaphneContext()


@pytest.fixture
def X(dc):
    return dc.from_numpy(A)


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "ne"]
)
def test_operators_keep_their_operands_in_order(X, name):
    apply = getattr(operator, name)
    assert_allclose(apply(X, 3.0).compute(), apply(A, 3.0))
    assert_allclose(apply(A + 1, X).compute(), apply(A + 1, A))
    assert_allclose(apply(X.aggMax(), X).compute(), apply(8.0, A))
    assert apply(X.aggMax(), 3.0).compute() == apply(8.0, 3.0)
    assert apply(np.float64(3), X.aggMax()).compute() == apply(3.0, 8.0)


def test_methods_come_from_the_builtins(dc, X):
    assert_allclose(((-X) ** 2 @ X.t()).compute(), A**2 @ A.T)
    assert_array_equal(X.sum(axis=0).compute(), [[7], [16]])
    assert X.sum(axis=None).compute() == 23
    assert_array_equal(X.max(other=3.0).compute(), np.maximum(A, 3))
    assert_array_equal((X > 3).ifElse(X, 0.0).compute(), np.where(A > 3, A, 0))
    assert_array_equal(X.order([0], [False], False).compute(), A[::-1])
    Q, R = X.t().qr()
    assert_allclose((Q @ R).compute(), A.T)
    assert X.asType(vtype="f32").compute().dtype == np.float32
    assert dc.randNormal(2, 5, seed=1).compute().shape == (2, 5)
    F = X.asType("frame")
    results = X.sum(), X.sum(1), X.cumSum(), X.nrow().sqrt(), X.sum() + X, F.cbind(F), F.ncol()
    assert list(map(type, results)) == [Scalar, Matrix, Matrix, Scalar, Matrix, Frame, Scalar]


def test_a_write_changes_only_its_matrix(dc, X):
    before, twin = X.sum(), copy.deepcopy(X)
    X[0, 1:] = dc.fill(0.0, 1, 2)
    X[-1, : X.ncol() - 2] = 7
    assert_array_equal(X.compute(), [[1, 0, 0], [7, 3, 5]])
    assert_array_equal(twin[dc.seq(1, 0, -1), [2]].compute(), [[5], [4]])
    assert before.compute() == A.sum() == 23


def test_arrays_get_two_dims(dc):
    cube = np.arange(12, dtype=np.int16).reshape(2, 3, 2)
    matrix, shape = dc.from_numpy(cube, return_shape=True)
    assert_array_equal(matrix.sum(0).compute(), [[15], [51]])
    assert shape == (2, 3, 2)
    assert dc.from_python(["a", "b"]).compute().tolist() == [["a"], ["b"]]
    assert dc.from_numpy(np.empty((0, 2, 2))).compute().shape == (0, 4)
    assert not np.shares_memory(dc.from_numpy(A).compute(), A)


def test_tensors(dc):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(8.0, requires_grad=True).reshape(2, 2, 2)
    matrix, shape = dc.from_pytorch(tensor, return_shape=True)
    assert torch.equal((matrix + matrix).compute(asPyTorch=True, shape=shape), tensor * 2)


def test_frames_and_their_index(dc):
    table = pd.DataFrame({"n": [1, 2], "s": ["x", "y"]}, index=[7, 9])
    back = dc.from_pandas(table, keepIndex=True).compute(useIndexColumn=True)
    assert back.to_dict() == table.to_dict()
    assert list(table) == list(dc.from_pandas(table).compute()) == ["n", "s"]
    special = pd.DataFrame({"c": pd.Categorical(["b", "a"]), "z": pd.arrays.SparseArray([0, 5])})
    assert_array_equal(dc.from_pandas(special).toMatrix().compute(), [[1, 0], [0, 5]])
    assert isinstance(special["c"].dtype, pd.CategoricalDtype)


def test_sql_reads_the_views_as_they_were(dc):
    dc.from_pandas(pd.DataFrame({"n": [1, 2, 3]})).registerView("t")
    dc.readFrame("missing.csv").registerView("unused")
    larger = dc.sql("SELECT t.n AS n FROM t WHERE t.n > 1")
    larger.registerView("t").compute()
    assert dc.sql("SELECT sum(t.n) AS s FROM t").compute()["s"].tolist() == [5]
    assert larger.nrow().compute() == 2


def test_strings_stay_text(dc, tmp_path):
    F = dc.createFrame([dc.fill(AWKWARD, 1, 1)], [AWKWARD])
    assert F[:, AWKWARD].compute().to_dict("list") == {AWKWARD: [AWKWARD]}
    assert list(F.setColLabels([AWKWARD * 2]).compute()) == [AWKWARD * 2]
    path = tmp_path / "{a} $b.csv"
    dc.seq(1, 3).write(file=path).compute()
    assert dc.readMatrix(file=str(path)).sum().compute() == 6
    with pytest.raises(ValueError, match="not one of the types"):
        F.toMatrix(AWKWARD)
    with pytest.raises(DaphneError, match="has no parameter"):
        dc.seq(1, 3).sum(**{AWKWARD: 1})


def test_loops(dc, X):
    a, b = dc.for_loop([0, 1], lambda a, b, i: (b, a + b), 1, 10)
    assert (a.compute(), b.compute()) == (55, 89)
    (total,) = dc.for_loop([0], lambda s, i: dc.for_loop([s], lambda t, j: t + j, 1, i), 5, 1, -2)
    assert total.compute() == 15 + 6 + 1
    assert dc.while_loop([9], lambda n: n < 5, lambda n: n + 1)[0].compute() == 9
    assert dc.do_while_loop([9], lambda n: n < 5, lambda n: n + 1)[0].compute() == 10

    def clear(x, i):
        x[0, i] = 0
        return x

    assert_array_equal((X - dc.for_loop([X], clear, 0, 1)[0]).compute(), [[1, 2, 0], [0, 0, 0]])


def test_only_the_chosen_branch_runs(dc, X):
    def fits():
        return dc.logical_and(X.nrow() == 2, X.sum() > 0)

    assert_array_equal(dc.cond([X], fits, lambda x: x + 1, lambda x: x @ x)[0].compute(), A + 1)
    assert_array_equal(dc.cond([X], lambda: False, lambda x: X @ X)[0].compute(), A)


def test_a_function_leaves_its_arguments_alone(dc, X):
    @dc.function
    def marked(x, mark):
        x[0, 0] = mark.sqrt()
        return x, x.sum()

    assert marked(X, 100.0)[1].compute() == 32
    assert_array_equal(X.compute(), A)


def test_a_value_is_computed_once_where_it_was_made(dc):
    def draw():
        return dc.rand(1, 1, 0.0, 1.0, 1, -1).sum()

    outside = draw()
    assert (outside - outside).compute() == 0
    a, b = dc.for_loop([0.0, 0.0], lambda a, b, i: (outside, a), 1, 2)
    assert (a == b).compute()
    a, b = dc.for_loop([0.0, 0.0], lambda a, b, i: (draw(), a), 1, 2)
    assert (a != b).compute()


def test_deep_and_much_shared_graphs(X):
    for _ in range(60):
        X = (X + X) / 2
    for _ in range(2000):
        X = X + 1
    assert_array_equal(X.compute(), A + 2000)


def test_options_are_the_interpreters():
    output = io.StringIO()
    assert DaphneContext(stdout=output).seq(1, 3).sum().print().compute() is None
    assert output.getvalue() == "6\n"
    with pytest.raises(DaphneError, match="threads"):
        DaphneContext(threads=0)


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda dc, X: ((X + 1) @ (X * 2)).t(), "(X + 1) @ (X * 2)"),
        (lambda dc, X: (X + 1)[5, :] * 2, "(X + 1)[5, :]"),
        (lambda dc, X: X.abs().reshape(4, 4).sqrt(), "X.abs().reshape(4, 4)"),
        (lambda dc, X: dc.for_loop([X], lambda x, i: x @ x, 1, 2)[0], "x @ x"),
        (lambda dc, X: dc.cond([X], X.t, dc.t)[0], "dc.cond([X], X.t, dc.t)"),
        (lambda dc, X: X + dc.from_python([1j]), "dc.from_python([1j])"),
    ],
)
def test_an_error_points_at_the_python_expression(dc, X, mistake, text):
    with pytest.raises(DaphneError) as raised:
        (mistake(dc, X) + 1).compute()
    assert (raised.value.file, raised.value.span.text) == (__file__, text)


def test_a_warning_points_at_the_python_expression(X, capsys):
    X[X[:, 0] > 1, :].compute()
    assert "X[:, 0] > 1" in capsys.readouterr().err
    assert_array_equal(X[[X[:, 0] > 1]].compute(), A[1:])


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda dc, X: bool(X.sum() > 0), "neither true nor false"),
        (lambda dc, X: X[0], "rows and columns"),
        (lambda dc, X: X[::2, :], "cannot have a step"),
        (lambda dc, X: X[A[:, 0] > 1, :], "not bools"),
        (lambda dc, X: X + None, "not NoneType"),
        (lambda dc, X: X + 2**70, "does not fit 64 bits"),
        (lambda dc, X: X.sqrt(2), "takes 1 argument"),
        (lambda dc, X: X.sqrt().print() + X, "not Action"),
        (lambda dc, X: dc.for_loop(X, max, 1, 2), "must be a list"),
        (lambda dc, X: dc.for_loop([X], lambda x, i: (x, i), 1, 2), "returns 2 values"),
        (lambda dc, X: dc.for_loop([X], lambda x, i: x.compute(), 1, 2), "cannot be computed"),
    ],
)
def test_mistakes_that_show_at_once(dc, X, mistake, complaint):
    with pytest.raises((TypeError, ValueError, DaphneError), match=complaint):
        mistake(dc, X)


def test_a_callback_writes_only_to_its_own_matrices(dc, X):
    def counted_in(Y):
        Y[0, 0] = Y[0, 0] + 1
        return Y

    with pytest.raises(ValueError, match="cannot write to a matrix from outside"):
        dc.for_loop([X], lambda Y, i: Y + counted_in(X), 1, 3)
    assert_array_equal(X.compute(), A)
    (total,) = dc.for_loop([X], lambda Y, i: counted_in(Y) + counted_in(copy.copy(X)), 1, 3)
    assert total.compute()[0, 0] == 1 + 3 * (1 + 2)


def test_a_view_from_a_callback_ends_with_it(dc):
    def body(x, i):
        for name in ("t", "u"):
            dc.createFrame([x], ["a"]).registerView(name)
        return dc.sql("SELECT t.a + 1 FROM t").toMatrix()

    dc.createFrame([[7]], ["a"]).registerView("t")
    (inner,) = dc.for_loop([[1.0]], body, 1, 2)
    outer = dc.sql("SELECT sum(t.a) FROM t").toMatrix()
    assert inner.cbind(outer).compute().tolist() == [[3, 7]]


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
def test_a_frame_is_not_compared_by_identity(dc, compare):
    with pytest.raises(TypeError, match="no operators"):
        compare(dc.createFrame([[1]], ["a"])[0, 0], 1)


def test_a_value_cannot_leak_from_a_callback(dc, X):
    leaked = []
    dc.for_loop([], lambda i: leaked.append(X + i), 1, 2)
    with pytest.raises(ValueError, match="only inside its callback"):
        leaked[0].sum()
