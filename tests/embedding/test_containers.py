"""Dicts, lists and functions: to Python and back, and what they cost."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse

import daphne_py as dp
from daphne_py.values import containers
from daphne_py.values.containers import Dict, List, leaves, with_leaves
from daphne_py.values.matrix import Matrix


@pytest.fixture
def it():
    return dp.Interpreter()


def counting(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or original(*given))
    return calls


def test_leaves_come_depth_first_and_go_back():
    value = Dict({"a": List([1, Dict({"b": 2}), List()]), "c": 3})
    other = with_leaves(value, (10 * each for each in leaves(value)))
    assert (leaves(other), list(other.entries)) == ([10, 20, 30], ["a", "c"])
    assert other.entries["a"].elements[1].entries == {"b": 20}
    assert (leaves(5), with_leaves(5, [6])) == ([5], 6)


def test_nested_values_go_in_and_come_back(it):
    weights = np.ones((2, 2))
    it["P"] = {
        "layers": [{"W": weights}, (1, "a", True)],
        "none": {},
        "S": scipy.sparse.eye(2).todok(),
    }
    it.run('P["layers"][0]["W"][0, 0] = 5; P["n"] = sum(P["S"]);')
    back = it["P"]
    assert (list(back), back["n"], back["none"]) == (["layers", "none", "S", "n"], 2, {})
    assert back["layers"][1] == [1, "a", True]
    assert (back["layers"][0]["W"].sum(), weights.sum()) == (8, 4)


def test_calls_and_registered_functions_take_and_give_them(it):
    kept = np.zeros(2)
    it.register("wrap", lambda P: {"names": list(P), "kept": [kept]})
    it.run('def f(P) { P["k"] = 1; return wrap(P); } R = f(dict());')
    kept[:] = 1
    assert it.call("f", {"j": 0})["names"] == ["j", "k"]
    assert it["R"]["kept"][0].sum() == 0


def test_results_share_no_cells():
    out = dp.run('X = [1.0]; P = dict("a", X, "b", createList(X, X)); Q = P;')
    arrays = [out["X"], *(each for P in (out["P"], out["Q"]) for each in (P["a"], *P["b"]))]
    for array in arrays:
        array += 1
    assert [array.item() for array in arrays] == [2] * 7


def test_a_lent_member_shows_only_through_its_own_variable(it):
    lent = np.ones(1)
    it["P"] = {"L": [lent]}
    it.run('Q = P; R = dict("in", P); L = append(P["L"], 0); M = createList(0); M[0] = L;')
    lent[:] = 2
    found = [
        it.eval(f"sum({each}[0])") for each in ('P["L"]', 'Q["L"]', 'R["in"]["L"]', "L", "M[0]")
    ]
    assert found == [2, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("value", "complaint"),
    [({"a": [0, None]}, r"\['a'\]\[1\] of `P` has the unsupported"), ({1: 2}, "key of type int")],
)
def test_a_refusal_names_the_member(it, value, complaint):
    with pytest.raises(dp.DaphneError, match=complaint):
        it["P"] = value


def test_a_list_that_holds_itself_is_refused(it):
    endless = []
    endless += [endless, endless]
    with pytest.raises(dp.DaphneError, match="holds itself"):
        it["L"] = endless


def test_deep_and_repeated_nesting_give_results_or_messages(it):
    it["X"] = np.ones(1)
    it.run(
        "D = X; for (i in 1:3000) D = createList(D); W = X; for (i in 1:80) W = createList(W, W);"
    )
    assert len(it["D"]) == 1
    with pytest.raises(dp.DaphneError, match="cannot be printed"):
        it.run("print(D);")
    with pytest.raises(dp.DaphneError, match="too large"):
        it["W"]


def test_a_failed_nested_write_changes_nothing(it):
    it.run('P = dict("a", createList([1]));')
    with pytest.raises(dp.DaphneError, match="out of range"):
        it.run('P["a"][0][5, 0] = 2;')
    assert it["P"]["a"][0].tolist() == [[1]]


def test_writes_in_a_loop_copy_nothing(it, monkeypatch):
    it.run('P = dict("in", dict("W", fill(0.0, 50, 1))); L = createList();')
    copies = [counting(monkeypatch, owner, "copy") for owner in (Dict, List, Matrix)]
    it.run("""for (i in 0:49) {
        P["k" + i] = i; P["in"]["k" + i] = i; P["in"]["W"][i, 0] = P["k" + i];
        L = append(L, 0); L[i] = L[-1] + length(P);
    }""")
    assert copies == [[], [], []]
    assert (it.eval('sum(P["in"]["W"])'), it["L"]) == (sum(range(50)), list(range(2, 52)))


@pytest.mark.parametrize("step", ["L = append(L, X);", 'P["k" + length(P)] = X;', "L[-1] = X;"])
def test_a_run_looks_only_at_the_members_that_it_adds(it, monkeypatch, step):
    it["X"] = np.ones(1)
    it.run('L = createList(); P = dict(); for (i in 1:200) { L = append(L, X); P["" + i] = X; }')
    looks = counting(monkeypatch, containers, "borrows")
    copies = counting(monkeypatch, Dict, "copy")
    for _ in range(5):
        it.run(step)
    assert (len(looks) < 50, copies) == (True, [])


def test_a_script_function_is_a_callable_and_goes_back_in(it):
    it.run("def parts(x, by=2) { return x / by, x % by; } def on(f, x) { q, r = f(x); return r; }")
    parts = it.eval('dict("f", parts)')["f"]
    assert (parts(9, by=4), it.call("on", parts, 7), it.eval("sum")(np.ones(3))) == ((2, 1), 1, 3)
    assert dp.run("q, r = f(9, by=5);", {"f": parts})["r"] == 4
    assert dp.run("def inc(x) { return x + 1; } f = inc;")["f"](1) == 2


def test_a_python_callable_is_a_function(it):
    it.run("def twice(f, x) { return f(f(x)); }")
    assert it.call("twice", lambda x: x * 3, 2) == 18
    assert it.call("map", np.array([1, 2]), lambda x: -x).tolist() == [[-1], [-2]]
    it["f"] = np.square
    it.register("adder", lambda n: lambda x: x + n)
    assert (it.eval("twice(f, 2)"), it.eval("twice(adder(5), 0)")) == (16, 10)
    assert (it["f"], it.call("f", 3)) == (np.square, 9)


@pytest.mark.parametrize("call", ["f(0)", "map([0], f)"])
def test_an_exception_in_a_callable_gets_the_scripts_line(it, call):
    it["f"] = lambda x: 1 // x
    with pytest.raises(dp.DaphneError, match="ZeroDivisionError") as caught:
        it.run(f"\ny = {call};")
    assert caught.value.line == 2


def test_a_line_is_checked_again_once_its_variable_holds_a_function(it):
    for held, expected in ((0, 2), (lambda x: 7, 7), (0, 2)):
        it["abs"] = held
        assert it.eval("abs(-2)") == expected


def test_an_interpreter_needs_no_collector_to_end():
    gc.disable()
    try:
        reference = weakref.ref(dp.Interpreter())
        assert reference() is None
    finally:
        gc.enable()


def test_hot_loops_agree_with_the_evaluator():
    script = """
    def f(x) { return x + 1; }
    def g(x) { return x + 2; }
    def total(f, n) { s = 0; for (i in 1:n) s = f(s); return s; }
    plain = total(0, 300000); through = total(g, 20000);
    P = dict("W", [0]); L = createList(1, 2); n = 0;
    for (i in 1:3000) { P["W"][0, 0] = i; for (x in L) n = n + x; h = g; }
    last = sum(P["W"]);
    """
    out = dp.run(script)
    assert [out[name] for name in ("plain", "through", "n", "last")] == [300000, 40000, 9000, 3000]


@pytest.mark.parametrize("argument", [2.0, np.ones(1)])
def test_python_cannot_take_a_member_that_grad_follows(it, argument):
    it.run('def loss(x, f) { return f(dict("a", x)); }')
    with pytest.raises(dp.DaphneError, match="no gradient rule"):
        it.call("grad", it.eval("loss"), argument, lambda P: 2 * P["a"])
