import io
import multiprocessing
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import threadpoolctl

import daphne_py as dp
from daphne_py import interpreter
from daphne_py.runtime import session


@pytest.fixture
def it():
    return dp.Interpreter(stdout=io.StringIO())


def test_run_takes_inputs_and_arguments_and_gives_top_level_variables():
    x = np.array([[-1.0, 2.0]])
    out = dp.run("Y = relu(X) * $k; for (i in 1:2) inner = i; n = nrow(Y);", {"X": x}, {"k": 2.0})
    assert sorted(out) == ["X", "Y", "n"]
    assert out["Y"].tolist() == [[0, 4]]
    assert type(out["n"]) is int


def test_run_file(tmp_path):
    (tmp_path / "s.daph").write_text("y = $path;\nz = 1 / $n;")
    assert dp.run_file(tmp_path / "s.daph", args={"path": tmp_path, "n": 1})["y"] == str(tmp_path)
    with pytest.raises(dp.DaphneError) as caught:
        dp.run_file(tmp_path / "s.daph", args={"path": "", "n": 0})
    error = caught.value
    assert (error.file, error.line, error.column) == (str(tmp_path / "s.daph"), 2, 7)
    assert error.message == "integer division by zero"


@pytest.mark.parametrize(
    ("value", "type_name", "back"),
    [
        (3, "int64_t", 3),
        (2**63, "uint64_t", 2**63),
        (0.5, "double", 0.5),
        (True, "bool", True),
        ("é", "const char*", "é"),
        (np.str_("a"), "const char*", "a"),
        (np.float64(2), "double", 2.0),
        (np.float32(2), "float", 2.0),
        (np.array(7, np.uint8), "uint8_t", 7),
    ],
)
def test_scalars(it, value, type_name, back):
    it["x"] = value
    assert it.eval("typeOf(x)") == type_name
    assert (it["x"], type(it["x"])) == (back, type(back))


BLOCK = np.arange(24.0).reshape(4, 6)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    ("array", "shape"),
    [
        (BLOCK, (4, 6)),
        (BLOCK.T, (6, 4)),
        (BLOCK[::-2, 1::2], (2, 3)),
        (BLOCK[:, 0], (4, 1)),
        (BLOCK.reshape(2, 3, 2, 2), (2, 12)),
        (np.broadcast_to(BLOCK[0], (3, 6)), (3, 6)),
    ],
)
@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack])
def test_arrays_go_in_without_a_copy(it, array, shape, wrap):
    it["X"] = wrap(array)
    assert np.shares_memory(it.peek("X").to_host(), BLOCK)
    np.testing.assert_array_equal(it.eval("X + 0"), array.reshape(shape))


@pytest.mark.parametrize(
    "array",
    [
        BLOCK.astype(">f8"),
        BLOCK.reshape(2, 2, 2, 3).transpose(0, 3, 1, 2),
        np.array([["a", "bc"]]),
        np.zeros((0, 2, 2, 2), np.float32),
    ],
)
def test_arrays_that_need_a_copy(it, array):
    it["X"] = array
    assert it["X"].ravel().tolist() == array.ravel().tolist()
    assert len(it["X"]) == len(array)


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ({1}, "set"),
        (None, "NoneType"),
        ([1, None], "NoneType"),
        (1j, "complex"),
        (2**64, "64 bits"),
        (np.zeros(2, np.complex128), "complex128"),
        (np.zeros(2, np.int16), "int16"),
        (np.zeros((1,) * 33), "33 dimensions"),
        (np.array([1, None]), "object"),
        (np.ma.array([1.0]), "MaskedArray"),
        (pa.table({"nested": [[1]]}), "list<"),
    ],
)
def test_an_unsupported_type_is_refused_by_name(it, value, named):
    with pytest.raises(dp.DaphneError, match=named):
        it["X"] = value
    assert "X" not in it


def test_inputs_are_borrowed(it):
    x = np.ones((200, 200))
    it["X"] = x
    x[0, 0] = 5
    assert it.eval("sum(X)") == 40004
    it.run("def f(A) { A[1, 1] = 9; return A + 1; } Y = t(X) + 1; Z = f(X); X[0, 0] = 0;")
    it.call("f", x)
    assert (x.sum(), x.flags.writeable) == (40004, True)


def test_results_are_the_callers(it):
    x = np.ones((2, 2))
    out = dp.run("A = X; B = t(X); C = X + 1; D = C; L = createList(C);", {"X": x})
    for array in (out["X"], out["A"], out["B"], out["C"], out["L"][0]):
        array[:] = 0
    assert (x.sum(), out["D"].sum()) == (4, 8)
    it.run("X = fill(1, 2, 2); def same(A) { return A; }")
    for array in (it["X"], it.eval("X"), it.eval("t(X)"), it.call("same", x)):
        array[:] = 0
    assert (it.eval("sum(X)"), x.sum()) == (4, 4)


def test_a_result_that_nothing_else_holds_is_handed_over(it):
    it.run("X = fill(1.0, 3, 3);")
    address = it.peek("X").to_host().ctypes.data
    assert it.take("X").ctypes.data == address
    assert "X" not in it


def test_tables_are_frames(it):
    table = pd.DataFrame({"k": ["a", None], "n": [1, 2], 7: [0.5, np.nan]})
    it["F"] = table
    assert it.eval("typeOf(F)") == "Frame(2x3, [k:std::string, n:int64_t, 7:double])"
    it["G"] = table.groupby("k")[["n"]].sum()
    assert it["G"].to_pydict() == {"k": ["a"], "n": [1]}
    it["A"] = pa.table({"small": pa.array([1, 2], pa.int16()), "gaps": [1, None]})
    assert it.eval("typeOf(A)") == "Frame(2x2, [small:int32_t, gaps:double])"
    pd.testing.assert_frame_equal(it.eval('F[, "n"]').to_pandas(), pd.DataFrame({"n": [1, 2]}))


def test_variables_survive_an_error_and_a_failed_check_changes_nothing(it):
    with pytest.raises(dp.DaphneError):
        it.run("a = 1; for (i in 1:2) { b = 2; c = 1 / 0; } d = 4; def f() {}")
    with pytest.raises(dp.DaphneError):
        it.run("a = 2; def g() {} print(nothing);")
    assert (dict(it), it.user_functions()) == ({"a": 1}, {})


def test_a_later_definition_replaces_the_one_it_overlaps(it):
    it.run("def f(x) { return 1; } def f(x, y) { return 2; } def g() { return f(0); }")
    it.run("def f(x: si64) { return 3; }")
    assert [it.eval("g()"), it.eval("f(0, 0)")] == [3, 2]
    it.run("def f(x: si64) { return 4, 5; }")
    with pytest.raises(dp.DaphneError, match="returns 2 values"):
        it.eval("g()")


def test_call(it):
    it.run("def f(A, k = 2) { return A * k, k; } def nothing() {}")
    doubled, k = it.call("f", np.ones(2))
    assert (doubled.tolist(), k, it.call("f", 1, k=5)) == ([[2], [2]], 2, (5, 5))
    assert it.call("nothing") is None
    assert it.call("sum", np.ones((2, 3)), axis=0).tolist() == [[3], [3]]
    for name, args in (("f", ()), ("ff", ()), ("sum", ("a",)), ("map", (np.ones(1), 1))):
        with pytest.raises(dp.DaphneError):
            it.call(name, *args)


def test_registered_functions(it):
    kept = np.zeros((1, 1))

    def clip(x, low=0, *, high=1):
        x[x < low] = low
        return np.minimum(x, high)

    def count():
        kept[0, 0] += 1
        return kept

    it.register("clip", clip)
    it.register("count", count)
    it.register("divmod", divmod)
    it.run("X = [-1, 5]; Y = clip(X, high=3); a = count(); b = count(); q, r = divmod(7, 2);")
    assert it.eval('sum(X) + " " + sum(Y) + " " + as.si64(sum(b - a)) + q + r') == "4 3 131"
    for wrong in ("clip();", "clip(X, hi=1);", "x = divmod(7, 2);", "x, y = count();"):
        with pytest.raises(dp.DaphneError) as caught:
            it.run(wrong)
        assert caught.value.code in ("arguments", "results")


@pytest.mark.parametrize("use", ["y = 1 + -fail(1);", "X[0, fail(1)] = X[fail(1), 0];", "g();"])
def test_a_python_exception_keeps_its_cause_and_gains_a_position(it, use):
    it.register("fail", lambda x: {}[x])
    with pytest.raises(dp.DaphneError, match="`fail` raised KeyError") as caught:
        it.run("X = [1];\ndef g() { fail(1); } " + use)
    assert (type(caught.value.__cause__), caught.value.line) == (KeyError, 2)


def test_a_registered_kernel_serves_one_interpreter(it):
    it.register_kernel(
        "relu", "leaky", lambda x: np.maximum(x, x / 10), lambda x: "big" * (x.size > 1)
    )
    assert it.eval("sum(relu([-10.0]))") == -1
    assert it.eval("sum(relu([-10.0, -10.0]))") == it.eval("sum(relu::reference([-10.0]))") == 0
    with pytest.raises(dp.DaphneError, match="cannot be used: big"):
        it.eval("relu::leaky([1, 2])")
    assert dp.Interpreter().eval("sum(relu([-10.0]))") == 0


@pytest.mark.parametrize("kernel", [lambda a, b: a[:1], lambda a, b: None, lambda a, b: a.fill(0)])
def test_a_faulty_kernel_is_an_error_and_harms_nothing(it, kernel):
    it.register_kernel("+", "faulty", kernel)
    with pytest.raises(dp.DaphneError, match="kernel"):
        it.run("X = [1, 2]; Y = X + X;")
    assert it.eval("sum(X)") == 3


def test_output_is_captured(capsys):
    out, err = io.StringIO(), io.StringIO()
    dp.run('print("a"); print("b", err=true);', stdout=out, stderr=err)
    assert (out.getvalue(), err.getvalue(), *capsys.readouterr()) == ("a\n", "b\n", "", "")


def test_the_same_source_is_parsed_once(it, monkeypatch):
    it.run("once = 1;")
    monkeypatch.setattr(interpreter, "parse", None)
    del it["once"]
    it.run("once = 1;")
    assert it["once"] == 1


def deep_convolution(k):
    script = """
    def depth(n) { if (n == 0) return 0; return 1 + depth(n - 1); }
    Y, P, Q = conv2d(fill(1.0, 8, 4096), fill($k, 8, 36), 8, 4, 32, 32, 3, 3, 1, 1, 0, 0);
    result = aggMax(Y) + depth(3000);
    """
    return dp.run(script, args={"k": k}, threads=2)["result"]


def process_state():
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    return sys.getrecursionlimit(), np.geterr(), signal.getsignal(signal.SIGINT), pools


def test_parallel_interpreters_leave_the_process_as_it_was():
    before = process_state()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(deep_convolution, range(12))) == [36 * k + 3000 for k in range(12)]
    with pytest.raises(dp.DaphneError):
        dp.run("x = 1 / 0;", threads=1)
    assert process_state() == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork():
    deep_convolution(1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(deep_convolution, [2]).get(60) == 3072


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_during_a_write_leaves_the_folder_unlocked(tmp_path, monkeypatch):
    script, args = 'writeTensors($file, "a", [1]);', {"file": tmp_path / "weights"}
    replace, pools = Path.replace, []

    def replace_and_fork(draft, target):
        monkeypatch.undo()
        pools.append(multiprocessing.get_context("fork").Pool(1))
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", replace_and_fork)
    dp.run(script, args=args)
    with pools[0] as pool:
        assert pool.apply_async(dp.run, [script, None, args]).get(60) == {}


def test_an_error_can_cross_between_processes():
    with pytest.raises(dp.DaphneError) as caught:
        dp.run("x = (;")
    assert caught.value.__context__ is None  # Dask has that pickled too
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_results_keep_changes_and_can_cross_between_processes():
    x = np.ones((1, 1))
    out = dp.run("k = 2;", {"X": x})
    out["X"][0, 0] = 5
    assert pickle.loads(pickle.dumps(out)) == {"X": [[5]], "k": 2}
    assert (x.item(), repr(out), out.get("Y")) == (1, "{'X': array([[5.]]), 'k': 2}", None)


def test_endless_recursion_through_python_is_an_error(it):
    it.register("back", lambda n: it.call("down", n))
    it.run("def down(n) { if (n == 0) return 0; return 1 + back(n - 1); }")
    with pytest.raises(dp.DaphneError) as caught:
        it.call("down", -1)
    assert caught.value.message == "calls to `back` are nested too deeply"
    assert it.call("down", 100) == 100


def test_a_registered_function_may_take_any_keyword(it):
    it.register("show", lambda first, scale=1, **rest: str((first, scale, rest)))
    assert it.eval("show(1, b=2, scale=3, c=4)") == "(1, 3, {'b': 2, 'c': 4})"
    for wrong in ("show(b=2)", "show(1, b=2, b=3)"):
        assert [error.code for error in it.check(wrong + ";")] == ["arguments"]


def test_user_functions_see_a_later_registration(it):
    it.register("source", lambda: 1)
    it.run("def f() { return source(); }")
    for number in (2, 3):
        it.register("source", lambda number=number: number)
        assert it.call("f") == number


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda: dp.run(Path("s.daph")), "`run_file` takes a path"),
        (lambda: dp.Interpreter().eval(b"1"), "must be a str, not bytes"),
        (lambda: dp.Interpreter().check(None), "must be a str, not NoneType"),
        (lambda: dp.run("", {3: 1}), "3 cannot be a name"),
        (lambda: dp.run("", threads=1.5), "not 1.5"),
        (lambda: dp.run("", threads="2"), "not '2'"),
        (lambda: dp.run("", import_paths=["lib"]), "form of `import_paths`"),
        (lambda: dp.run("", import_paths={"default_dirs": "lib"}), "form of `import_paths`"),
    ],
)
def test_an_argument_of_the_wrong_type(misuse, complaint):
    with pytest.raises(dp.DaphneError, match=complaint):
        misuse()


def test_a_run_looks_only_at_the_variables_it_names(it, monkeypatch):
    it.update({f"other{number}": number for number in range(100)}, weight=1)
    assert it.check("y = wieght;")[0].hint == "did you mean `weight`?"
    with pytest.raises(dp.DaphneError, match="did you mean `weight`"):
        it.run("y = wieght;")
    seen, check = [], session.check
    monkeypatch.setattr(session, "check", lambda *a: seen.append(set(a[1].visible)) or check(*a))
    it.run("for (i in 1:2) { inner = i; weight = weight + inner; }")
    assert (seen, it["weight"], len(it)) == ([{"weight"}], 4, 101)
