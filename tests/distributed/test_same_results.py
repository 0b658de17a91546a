"""Every operation gives on the workers what it gives on one machine."""

import numpy as np
import pytest

from neural.layer_cases import NETWORK

# X has four blocks. The others have the same rows, cut in other places.
OPERANDS = """
X = rand(61, 7, -1.0, 1.0, 1, 1);
F = rand(61, 7, as.f32(-1), as.f32(1), 1, 2);
I = rand(61, 7, -9, 9, 0.7, 3);
B = as.bool(I);
Y = rand(61, 3, -1.0, 1.0, 1, 4);
N = X > 0.8 ? nan : (X < -0.9 ? inf : X);
N[0:20, 0] = nan;
N[, 1] = nan;
W = rand(7, 2, -1.0, 1.0, 1, 5);
row = t(seq(1.0, 7.0));
column = seq(1.0, 61.0);
"""
ON_WORKERS = [
    *("X + F * I", "2 - X / row", "X * column", "column - X", "X - Y[, 1]", "t(X) * t(F) + t(row)"),
    *("-I % 4 + I / 2", "I ^ 2", "sqrt(abs(X))", "B && !B || I", "max(N, 0)", "isNan(N)"),
    *("X > 0 ? I : F", "replace(N, nan, 3.0)", "as.si8(X * 500)", "as.f32(I)", "relu(F)"),
    *("outerEq(I[, 0], row)", "outerAdd(t(row), t(X[, 2]))", "softmax(F)", "t(t(X))"),
    *(
        f"{name}({operand}{axis})"
        for name, operand in [
            *[("sum", "X"), ("sum", "t(F)"), ("sum", "B"), ("sum", "I * 9223372036854775807")],
            *[("mean", "I"), ("mean", "N"), ("var", "X + 100"), ("var", "N"), ("stddev", "F")],
            *[("aggMin", "N"), ("aggMax", "t(I)")],
        ]
        for axis in ("", ", 0", ", 1")
    ),
    *("idxMin(N, 0)", "idxMin(N, 1)", "idxMax(I, 1)", "idxMax(t(I), 0)", "idxMin(t(N), 1)"),
    *("mean(N, 1, skipNan=true)", "stddev(N, 0, skipNan=true, ddof=1)", "var(F, ddof=1)"),
    *("cor(X)", "cov(N, skipNan=true)", "round(X, 2)", "cbind(X, Y, F)"),
    "cor(cbind(N, isNan(N) * 1e9 + X), skipNan=true)",
    *("norm(X)", "norm(t(F))", "norm(X * 1e200) / 1e200", "sparsity(I)"),
    *("X @ W", "t(X) @ Y", "t(W) @ t(X)", "t(column) @ X", "t(X) @ column", "syrk(F)"),
    *("gemv(X, Y[, 0])", "t(I) @ I", "t(B) @ B", "t(X) @ (X @ W)", "affine(X, W, W[0, ])"),
    *("X[5:50, ]", "X[-1, ]", "X[17, 3]", "X[3:3, ]", "X[, 2:4]", "X[, [6, 0]]", "t(X)[1:3, 9:]"),
    *("X[[1, 1, 30, 60], ]", "X[[60, -1, 2, 30, 2], [1, 0]]", "X[[column > 20, ]]"),
    *("X[1:, ] - X[:-1, ]", "cbind(X, Y)", "cbind(column, I)", "rbind(X, F)", "rbind(row, X)"),
    *("cbind(t(X), t(row))", "rbind(t(X), t(Y))", "fill(3, 61, 7) + I", "fill(true, 200, 7)"),
]
THROUGH_THE_DRIVER = [
    *("median(X, 1)", "sort(X)", "unique(I)", "lstsq(X, Y)", "cor(X, Y)"),
    *("cumSum(X)", "reverse(X)", "reshape(X, 7, 61)", "order(X, 2, false, false)", "X @ t(X)"),
    *("X[0:30, ] @ t(X)", "X[[X[, 0] > 0, ]]", "X[abs(I[, 0]), ]", "as.matrix(as.frame(X))"),
    *("(X @ t(X)) - t(X @ t(X + 1))", "rbind(X, t(X[0:7, ] + X[7:14, ]))", "as.f64(as.str(I))"),
    *("cbind(X, t(X @ t(X)))", "X[, 0:0] + 1", "X @ W[, 0:0]", "t(X) @ t(X @ t(X))"),
]


@pytest.fixture(scope="module")
def operands(client, make_twins):
    twins = make_twins(client)
    twins.run(OPERANDS + "t0 = now();")
    assert all(map(twins.is_split, "XFIBYN"))
    return twins


@pytest.mark.parametrize("expression", ON_WORKERS)
def test_an_operation_that_gathers_no_operand(operands, gathered, expression):
    operands.run(f"R = {expression};")
    assert not gathered
    operands.require_same("R")


@pytest.mark.parametrize("expression", THROUGH_THE_DRIVER)
def test_an_operation_that_may_gather(operands, expression):
    operands.run(f"R = {expression};")
    operands.require_same("R")


@pytest.mark.parametrize(
    "assignment",
    [
        *("R[20, 3] = 5", "R[10:50, ] = X[0:40, ] * 2", "R[, 1] = column", "R[, 2:5] = Y"),
        *("R[[60, 0, 60], ] = X[0:3, ]", "R[[column > 30, ]] = 0", "R[3:3, ] = 1"),
        *("R = t(R); R[2, 5:45] = t(column[0:40, ])", "R = column; R[, 0] = X[, 1]"),
        *("R = I; R[, 0:3] = round(Y * 9)", "R[seq(60, 0, -1), ] = X"),
    ],
)
def test_an_assignment_changes_only_its_own_variable(operands, assignment):
    operands.run(f"R = X; before = R + 0; {assignment};")
    for name in ("R", "X", "before"):
        operands.require_same(name, exactly=True)


def test_the_spread_of_equal_huge_and_tiny_values(twins):
    twins.run("""X = fill(1.0, 90, 5) * t([0.7, 0, 1e308, 1e300, 1e-300]);
        X[0:40, 3:5] = 0; R = stddev(X, 1); none = var(fill(0.7, 90, 5));""")
    share = (40 * 50) ** 0.5 / 90
    wanted = [0, 0, 0, share * 1e300, share * 1e-300]
    assert twins.is_split("X")
    for each in (twins.local, twins.spread):
        assert each["R"].ravel().tolist() == pytest.approx(wanted, 1e-14, 0)
        assert each["none"] == 0


def test_a_waiting_step_does_not_see_later_writes(operands):
    operands.run("v = row + 0; R = X * v; v[0, 0] = 9.0; v = v * 2;")
    operands.require_same("R", exactly=True)


@pytest.mark.parametrize(
    "call",
    [
        *(f"rand(90, 5, -1.0, 1.0, {sparsity}, 7)" for sparsity in (1, 0.7, 0.2, 0)),
        *("rand(90, 5, as.f32(0), as.f32(1), 1, 7)", "rand(90, 5, -1, 1, 0.6, 7)"),
        *("rand(90, 5, 0, 6000000000000000000, 1, 7)", "rand(2, 300, 1, 3000000000, 1, 7)"),
        *("randNormal(91, 5, seed=7)", "randNormal(1, 301, as.f32(1), as.f32(2), 7)"),
    ],
)
def test_random_values_are_those_of_one_machine(twins, call):
    twins.run(f"R = {call};")
    assert twins.is_split("R")
    twins.require_same("R", exactly=True)


@pytest.mark.parametrize(
    "statement",
    [
        *(
            "R = sqrt(X)",
            "R = ln(t(sign(X)))",
            "R = 1 / I",
            "R = I % 0",
            "R = as.si64(N)",
            "R = X + Y",
        ),
        *("R = X[61, ]", "R = I; R[, 0] = X[, 0]", "R = X @ X", "R = I ^ -1 + as.si64(-I ^ 0.5)"),
    ],
)
def test_an_error_comes_at_its_place_though_the_result_is_unused(operands, statement):
    operands.require_same_error(f"{statement};\nstop();")


@pytest.mark.parametrize("value_type", ["f32", "f64"])
def test_the_layers_and_their_gradients(client, make_twins, gathered, value_type):
    twins = make_twins(client, threshold=2048, **{"block-size": 4096})
    twins.run(f"""
        def some(rows, cols, seed) {{ return as.{value_type}(randNormal(rows, cols, seed=seed)); }}
        X = some(23, 2 * 36, 1); W = some(3, 18, 2); b = some(3, 1, 3); g = some(1, 3, 4);
        conv, h, w = conv2d(X, W, 23, 2, 6, 6, 3, 3, 1, 1, 1, 1, b);
        hinted, h, w = conv2d::im2col(X, W, 23, 2, 6, 6, 3, 3, 2, 2, 0, 0);
        wide, h, w = conv2d_transpose(conv, W, 23, 3, 6, 6, 3, 3, 2, 2, 0, 0);
        fixed = batch_norm2d(biasAdd(conv, b), g, b, b, g * g, 1e-5);
        normal, mean1, var1, mu, invVar = batch_norm2d_train(conv, g, b, b, g * g, 1e-5, 0.1);
        most, h, w = max_pool2d(X, 23, 2, 6, 6, 2, 2, 2, 2, 0, 0);
        average, h, w = avg_pool2d(X, 23, 2, 6, 6, 2, 2, 2, 2, 0, 0);
        dMost = max_pool2d_backward(X, average, 23, 2, 6, 6, 2, 2, 2, 2, 0, 0);
        dAverage = avg_pool2d_backward(X, most, 23, 2, 6, 6, 2, 2, 2, 2, 0, 0);
        dOut = relu_backward(normal, some(23, 3 * 36, 5));
        dConv, dGamma, dBeta = batch_norm2d_backward(mu, invVar, conv, dOut, g, 1e-5);
        dX = conv2d_backward_data(W, dConv, 1, 1, 1, 1, 23, 2, 6, 6, 3, 2, 3, 3);
        dW = conv2d_backward_filter(X, dConv, 1, 1, 1, 1, 23, 2, 6, 6, 3, 2, 3, 3);
    """)
    assert not gathered
    for name in twins.local:
        twins.require_same(name)


def test_the_short_forms_and_grad_gather_no_images(client, make_twins, gathered):
    twins = make_twins(client, threshold=2048, **{"block-size": 16384})
    twins.run("""
        def network(P, X) {
            Y = batch_norm2d(conv2d(X, P["W"], pad=[0, 1, 2, 1]), P["g"], P["b"]);
            Y = upsample2d(max_pool2d(biasAdd(Y, P["g"]), 3, 2, ceilMode=true), 2.5, "bilinear");
            Y = conv2d_transpose(Y, P["W"], pad=[0, 1, 1, 1]);
            Y = avg_pool2d(Y, 2, 1, 1, countIncludePad=false);
            return adaptive_avg_pool2d(Y, 4) * adaptive_max_pool2d(Y, 4);
        }
        def loss(P, X) { return sum(network(P, X) ^ 2); }
        def gradients(P, X) { G = grad(loss, P, X); return G["W"], G["g"], G["b"]; }
        X = reshape(randNormal(23, 2 * 36, seed=1), 23, 2, 6, 6);
        W = reshape(randNormal(3, 18, seed=2), 3, 2, 3, 3);
        P = dict("W", W, "g", [1.0, 2, 3], "b", [0.5, 0, 1]);
        Y = network(P, X);
        dW, dGamma, dBeta = gradients(P, X);
    """)
    assert twins.is_split("Y")
    assert not gathered
    for name in ("Y", "dW", "dGamma", "dBeta"):
        twins.require_same(name)


def test_a_mean_whose_sum_overflows(twins):
    twins.run("X = fill(1.0, 90, 5) * t([1e308, -1.5e308, 1e-300, inf, 2]); R = mean(X, 1);")
    assert twins.is_split("X")
    wanted = [1e308, -1.5e308, 1e-300, np.inf, 2]
    assert twins.spread["R"].ravel().tolist() == pytest.approx(wanted, 1e-14, 0)


@pytest.mark.parametrize("kept", ["X", "t(X)", "X[0:80, ]", "X * 1", "X * row", "cbind(X, X)"])
def test_later_writes_to_an_input_show_in_nothing_else(twins, kept):
    it, buffer, row = twins.spread, np.empty((90, 5)), np.empty((1, 5))
    it.run("L = createList(fill(0.0, 1, 1));")
    for value in (2, 3):
        buffer[:], row[:] = value, 1
        it.update(X=buffer, row=row)
        it.run(f"Y = {kept}; L = append(L, {kept});")
    buffer[:] = row[:] = 7
    it.run("L, first = remove(L, 1); L, second = remove(L, 1);")
    assert [it.eval(f"mean({name})") for name in ("first", "second", "Y", "X")] == [2, 3, 3, 7]


@pytest.mark.parametrize(("lowest", "warnings"), [(-1, 1), (0, 0)])
def test_a_negative_power_on_the_workers_is_reported(twins, gathered, lowest, warnings):
    twins.run(f"E = fill(2, 90, 5); E[89, 4] = {lowest}; R = 3 ^ E;")
    assert twins.is_split("E")
    assert not gathered
    assert twins.stderr.getvalue().count("warning[integer-power]") == warnings
    twins.require_same("R")


def test_split_matrices_in_dicts_and_lists(twins):
    it, buffer = twins.spread, np.ones((90, 5))
    it["P"] = {"L": [buffer]}
    it.run('Q = P; Q["L"] = append(Q["L"], P["L"][0] * 2); R = Q; R["L"][1][0:10, ] = 0;')
    buffer[:] = 7
    sums = [[float(each.sum()) for each in it[name]["L"]] for name in "QR"]
    assert sums == [[450, 900], [450, 800]]


def test_the_layers_on_features_and_their_gradients(client, make_twins, gathered):
    twins = make_twins(client, threshold=4096, **{"block-size": 8192})
    twins.run("X = rand(24, 48, -1.0, 1.0, 1, 1); Y = as.si64(abs(X[, 0:4]) * 6);")
    assert twins.is_split("X")
    twins.run(NETWORK)
    assert not gathered
    twins.require_same("R")
