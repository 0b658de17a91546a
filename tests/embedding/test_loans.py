"""Later writes to an input show through its own variable, and through nothing else."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import daphne_py as dp
from daphne_kernels.system import memory
from script_cases import cuda_device

KEPT = [
    *("Y = X;", "Y = t(X);", "Y = reshape(X, 2, 8);", "Y = X[0:3, ];", "Y = as.f64(X);", "Y = +X;"),
    *("Y = 1 ? X : X;", "Y = [1.0]; Y[, ] = X;", "def f(A) { return A, 1; } Y, n = f(X);"),
    *("Y = X; X = 0;", "Y = as.matrix(as.frame(X)[, 0]);"),
]


@pytest.fixture
def it():
    return dp.Interpreter()


@pytest.mark.parametrize("script", KEPT)
@pytest.mark.parametrize("ending", ["", "stop();"])
def test_another_variable_gets_its_own_cells(it, script, ending):
    it["X"] = buffer = np.ones((4, 4))
    if ending:
        with pytest.raises(dp.DaphneError, match="stopped"):
            it.run(script + ending)
    else:
        it.run(script)
    buffer[:] = 7
    assert np.unique(it["Y"]).tolist() == [1]


@pytest.mark.parametrize("script", KEPT)
def test_on_the_gpu(script):
    with cuda_device() as cupy:
        it = dp.Interpreter("cuda")
        it["X"] = buffer = cupy.asarray(np.ones((4, 4)))
        it.run(script)
        buffer[:] = 7
        assert it.eval("aggMax(Y)") == 1


def test_only_the_value_that_was_bound_stays_borrowed(it):
    buffer = np.ones((2, 2))
    it.update(A=buffer, B=buffer, C=buffer)
    it.run("A = A; B = t(B); D = A;")
    buffer[:] = 2
    assert [it.eval(f"sum({name})") for name in "ABCD"] == [8, 4, 8, 4]


def test_a_refilled_buffer_leaves_lists_and_frames_alone(it):
    buffer = np.zeros((2, 1))
    it["L"] = [buffer]
    for step in (1, 2, 3):
        buffer[:] = step
        it["X"] = buffer
        it.run(f'L = append(L, X); F{step} = {{"a": X}};')
    assert [each[0, 0] for each in it["L"]] == [1, 1, 2, 3]
    assert [it[f"F{step}"]["a"][0].as_py() for step in (1, 2, 3)] == [1, 2, 3]


def test_a_table_and_its_views(it):
    column = np.ones(3)
    it["F"] = table = pd.DataFrame({"a": column}, copy=False)
    it.run('G = F; Y = as.matrix(F); registerView("one", F);')
    it.call("registerView", "two", table)
    column[:] = 2
    frames = "F", "G", "Y", 'sql("SELECT a FROM one")', 'sql("SELECT a FROM two")'
    assert [it.eval(f"sum(as.matrix({frame}))") for frame in frames] == [6, 3, 3, 3, 3]


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_a_sparse_input(it, form):
    it["S"] = lent = scipy.sparse.eye_array(3000, format=form)
    it.run("A = S; B = t(S); L = createList(S); C = S[0:3000, ];")
    lent.data[:] = 2
    names = "S", "A", "B", "C", "getElementInList(L, 0)"
    assert [it.eval(f"sum({name})") for name in names] == [6000, 3000, 3000, 3000, 3000]
    assert it.peek("B").is_sparse


def test_a_python_function_may_refill_an_input(it):
    it["X"] = buffer = np.zeros((1, 1))
    it.register("refill", buffer.fill)
    it.run("L = createList(X); for (i in 1:3) { refill(i); L = append(L, X); }")
    assert [each.item() for each in it["L"]] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda cells: cells[1:], "R"),
        (lambda cells: [cells], "getElementInList(R, 0)"),
        (lambda cells: pd.DataFrame({"a": cells}, copy=False), "as.matrix(R)"),
    ],
)
def test_the_result_of_a_python_function(it, wrap, unwrap):
    buffer = np.ones(4)
    it.register("source", lambda: wrap(buffer))
    it.run("R = source();")
    buffer[:] = 2
    assert it.eval(f"aggMax({unwrap})") == 1


def test_aliases_share_one_copy_and_an_input_is_not_copied(it):
    it["X"] = buffer = np.ones((2, 2))
    it.run("A = X; B = X;")
    assert it.peek("A") is it.peek("B")
    assert np.shares_memory(it.peek("X").to_host(), buffer)


def test_a_variable_that_cannot_be_copied_is_unset(it, monkeypatch):
    it["X"] = np.ones((20, 20))
    monkeypatch.setattr(memory, "UNCHECKED_BYTES", 100)
    monkeypatch.setattr(memory, "available_bytes", lambda: 100)
    with pytest.raises(dp.DaphneError, match="`Y` shares an input's cells"):
        it.run("Y = X;")
    assert list(it) == ["X"]
