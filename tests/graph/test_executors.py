"""Every operation of a script reaches the current executor, and can be computed later."""

import io

import numpy as np
import pytest

import daphne_py as dp
from daphne_py.builtins.site import Executor
from daphne_py.graph.record import Recorder, node_of

CELLS = np.arange(1.0, 7).reshape(2, 3)


class Log(Executor):
    computes = False

    def __init__(self):
        self.entries = []

    def apply(self, site, operation, operands, specs):
        self.entries.append((operation.name, list(operands)))
        return super().apply(site, operation, operands, specs)


def started():
    it = dp.Interpreter(stdout=io.StringIO())
    it["given"] = CELLS
    it.run("X = given + 0.0; N = as.si64(X); c = X[1, 1]; v = X[0, ];")
    return it


def run_with(executor, script):
    it = started()
    it._session.machine.context.run_with(executor, it.run, script)
    return it


SEEN = {
    "R = X + X;": "add",
    "R = 1 + 2.5;": "add",
    "s = 4.0; R = -sqrt(s);": "sqrt negative",
    "R = max(1, 2);": "maximum",
    "R = X * N;": "convert multiply",
    "R = as.f32(X);": "convert",
    "R = as.f32(2.5);": "convert",
    "R = as.scalar(c);": "item",
    "R = as.matrix(2);": "literal",
    "R = true ? N : X;": "convert",
    "def f(A: matrix<f32>, s: f64) -> si64 { return s; } R = f(X, c);": "convert item convert",
    "R = [1, 2.5];": "literal",
    "R = [c];": "item literal",
    "R = fill(c, 2, 2);": "item fill",
    "R = t(X);": "transpose",
    "R = syrk(X);": "transpose matmul",
    "R = X[1, 2];": "extract",
    "R = X[, 1:3];": "extract",
    "R = X; R[0, 1] = 9.0;": "literal assign",
    "R = X; R[0, ] = N[1, ];": "extract convert assign",
    "R = sum(X);": "total",
    "R = order(X, 0, false, false);": "extract sort_order extract",
    "Q, R = qr(N);": "convert qr",
    "R, values = recode(t(v), true);": "transpose recode",
    "R = biasAdd(X, v);": "bias_add",
}


@pytest.mark.parametrize(("script", "names"), SEEN.items())
def test_an_executor_sees_every_kind_of_operation(script, names):
    log, plain = Log(), started()
    it = run_with(log, script)
    assert [name for name, _ in log.entries] == names.split()
    plain.run(script)
    np.testing.assert_array_equal(it["R"], plain["R"], strict=True)


@pytest.mark.usefixtures("forced")
def test_no_loop_is_compiled_and_nothing_is_fused_behind_an_executor():
    log = Log()
    run_with(log, "s = 0; for (i in 1:3) s = s + i; R = X * X - X;")
    assert [name for name, _ in log.entries] == [*["add"] * 3, "multiply", "subtract"]


def test_a_per_channel_vector_is_seen_as_the_matrix_that_the_script_has():
    log = Log()
    it = run_with(log, "R = biasAdd(X, v);")
    assert log.entries[0][1] == [it.peek("X"), it.peek("v")]


def test_a_write_leaves_what_an_executor_has_kept_alone():
    log = Log()
    it = run_with(log, "X[0, 0] = 9.0;")
    np.testing.assert_array_equal(log.entries[-1][1][0].to_host(), CELLS)
    assert it["X"][0, 0] == 9


@pytest.mark.parametrize("script", SEEN)
def test_a_recorded_graph_gives_the_same_values_later(script):
    plain = started()
    plain.run(script)
    found = run_with(Recorder({}), script).peek("R")
    found = found.to_host() if hasattr(found, "storage") else found
    np.testing.assert_array_equal(found, plain["R"])


def test_a_recorded_error_waits_and_keeps_its_position():
    node = node_of(run_with(Recorder({}), "A = sqrt(-X);\nR = t(A) * 2;").peek("R"))
    assert (node.operation.name, node.shape, node.count) == ("multiply", (3, 2), 4)
    with pytest.raises(dp.DaphneError, match="sqrt needs") as caught:
        node.evaluate()
    assert caught.value.line == 1
