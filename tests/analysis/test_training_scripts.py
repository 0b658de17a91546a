"""One mistake at a time in scripts that train a network. Without it, nothing is reported."""

import io
import itertools

import numpy as np
import pytest
import safetensors.numpy

import daphne_py as dp
from daphne_py.cli.main import main

BY_HAND = """
import "nn/layers/affine.daph";
import "nn/layers/conv2d.daph";
import "nn/layers/relu.daph";
import "nn/layers/softmax_cross_entropy.daph" as "loss";
import "nn/optimizers/adam.daph";
DATA
Y = oneHot(labels, [10]);
W1, b1 = conv2d.init(1, 4, 3, 3);
W2, b2 = affine.init(4 * 6 * 6, 10);
model = createList(W1, b1, W2, b2);
M, V = adam.init(model);
for (i in 0:nrow(X) / 8 - 1) {
    rows = sample(nrow(X), 8, false, i);
    images = X[rows, ];
    wanted = Y[i * 8:(i + 1) * 8, ];
    C, height, width = conv2d.forward(images, model[0], model[1], 1, 8, 8, 3, 3);
    A = relu.forward(C);
    scores = affine.forward(A, getElementInList(model, 2), model[3]);
    dA, dW2, db2 = affine.backward(loss.backward(scores, wanted), A, model[2]);
    dW1, db1 = conv2d.backwardParameters(relu.backward(dA, C), images, model[0], 1, 8, 8, 3, 3);
    model, M, V = adam.update(model, createList(dW1, db1, dW2, db2), M, V, i + 1);
}
"""
BY_HAND_BUGS = [
    ("conv2d.init(1, 4", "conv2d.init(3, 4"),
    ("4 * 6 * 6", "4 * 8 * 8"),
    ("createList(W1, b1, W2, b2)", "createList(W2, b1, W1, b2)"),
    ("createList(dW1, db1, dW2, db2)", "createList(dW1, db1, t(dW2), db2)"),
    ("createList(dW1, db1, dW2, db2)", "createList(dW1, db1, dW2)"),
    ("(i + 1) * 8, ]", "(i + 1) * 8 - 1, ]"),
    ("[10]", "[12]"),
    ("8, false", "16, false"),
]

WITH_GRAD = """
import "nn/init.daph";
import "nn/optimizers/adam.daph";
DATA
X = reshape(X, -1, 1, 8, 8);
sizes = dict("stem", [4, 1, 3, 3], "out", [10, 4 * 4 * 4]);
for (i in 1:6) sizes["block" + i] = [4, 4, 3, 3];
P = init.he(sizes);
def conv(P, name, X) { return conv2d(X, P[name + ".weight"], P[name + ".bias"], pad=1); }
def pool(X) { return max_pool2d(X, 2); }
def rows(X) { return flatten(X, 1); }
def loss(P, X, labels) {
    X = conv(P, "stem", X);
    for (i in 1:6) X = X + conv(P, "block" + i, relu(X));
    for (layer in createList(relu, pool, rows)) X = layer(X);
    scores = linear(X, P["out.weight"], P["out.bias"]);
    return cross_entropy(scores, labels);
}
M, V = adam.init(P);
for (step in 1:STEPS) {
    batch = sample(nrow(X), 8, false, step);
    L, G = valueAndGrad(loss, P, X[batch, ], labels[batch, ]);
    P, M, V = adam.update(P, G, M, V, step);
}
print(mean(conv(P, "stem", X)));
"""
WITH_GRAD_BUGS = [
    ("[4, 1, 3, 3]", "[4, 3, 3, 3]"),
    ("4 * 4 * 4", "4 * 8 * 8"),
    ("= [4, 4, 3, 3]", "= [i == 5 ? 2 : 4, 4, 3, 3]"),
    ("= [4, 4, 3, 3]", "= [4, 4, i == 4 ? 5 : 3, 3]"),
    ("1:6) X", "1:7) X"),
    ('"out.bias"', '"out.bais"'),
    ("cross_entropy(scores, labels)", "scores ^ 2"),
    ("relu, pool, rows", "relu, rows, pool"),
    ("    P, M, V =", '    G["out.weight"] = t(G["out.weight"]);\n    P, M, V ='),
    ('mean(conv(P, "stem"', 'mean(conv(P, "block1"'),
]

MADE = "X = rand(16, 64, 0.0f, 1.0f, 1.0, 1); labels = seq(0, 15) % 10;"
READ = "table = readMatrix($file); X = as.f32(table[, :64]) / 255; labels = table[, 64];"
BUGS = [(BY_HAND, *bug) for bug in BY_HAND_BUGS] + [(WITH_GRAD, *bug) for bug in WITH_GRAD_BUGS]


def written(template, data, steps=500):
    return template.replace("DATA", data).replace("STEPS", str(steps))


def check(script):
    return dp.Interpreter().check(script)


@pytest.mark.parametrize("template", [BY_HAND, WITH_GRAD], ids=["by hand", "with grad"])
def test_the_correct_scripts_run_and_report_nothing(template):
    dp.run(written(template, MADE, steps=1), stdout=io.StringIO())
    report = dp.Interpreter().check_report(written(template, MADE))
    assert report.findings == check(written(template, READ)) == []
    assert report.followed == report.operations > 50


@pytest.mark.parametrize(
    ("data", "template", "right", "wrong"),
    [(data, *bug) for data, bug in zip(itertools.cycle([READ, MADE]), BUGS)],
    ids=[bug[2] for bug in BUGS],
)
def test_a_planted_bug_is_found_where_a_run_meets_it(data, template, right, wrong):
    assert template.count(right) == 1
    template = template.replace(right, wrong)
    with pytest.raises(dp.DaphneError) as failure:
        dp.run(written(template, MADE, steps=1), stdout=io.StringIO())
    expected = failure.value.span.text, failure.value.line, failure.value.code
    found = check(written(template, data, steps=1))
    assert expected in [(each.span.text, each.line, each.code) for each in found]
    assert data is READ or "error" in [each.severity for each in found]


def test_an_unknown_number_of_rows_is_shown_as_such():
    (found,) = check("X = readMatrix($file)[, :784]; Y = X @ fill(0.0, 100, 10);")
    assert "a ?x784 matrix by a 100x10 matrix" in found.message


def test_a_range_keeps_its_length_when_its_start_is_unknown():
    script = "X = fill(0, 90, 2); b = 9; Y = X[$i * b:{}, ] + fill(0, 8, 2);"
    script = "i = as.si64($i); " + script.replace("$i", "i")
    assert [each.code for each in check(script.format("(i + 1) * b"))] == ["shape-mismatch"]
    assert check(script.format("i * b + 8")) == check(script.format("i * i + 9")) == []


@pytest.mark.parametrize(
    ("read", "write"),
    [
        ('readMatrix("a.npy")', 'write([1], "./a.npy");'),
        ('readMatrix("a.csv")', "write([1], $out);"),
        ('readTensor("a.safetensors", "W")', 'writeTensors("a.safetensors", "W", [1]);'),
    ],
)
def test_headers_give_sizes_until_the_script_writes_the_file(read, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use = f"X = {read}; Y = X @ X;"
    assert check(use) == []
    np.save("a.npy", np.ones((2, 3)))
    dp.run('write(fill(1.0, 2, 3), "a.csv");')
    safetensors.numpy.save_file({"W": np.ones((2, 3))}, "a.safetensors")
    assert ["2x3" in each.message for each in check(use + write)] == [True]
    assert check(write + use) == check(f"for (i in 1:2) {{ if (i > 1) {{ {use} }} {write} }}") == []
    for file in tmp_path.iterdir():
        file.write_bytes(b"damaged")
    assert check(use) == []


def test_the_report_says_how_much_was_followed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    script = "W = fill(1.0, 4, 2) * 2;\nX = readMatrix($file);\nprint(t(X));"
    (tmp_path / "a.daph").write_text(script)
    line = "followed 2 of 4 operations; sizes are unknown from line 2, `readMatrix`"
    assert str(dp.Interpreter().check_report(script)) == line
    assert main(["check", "--format", "json", "a.daph"]) == 0
    assert capsys.readouterr() == ("[]\n", f"a.daph: {line}\n")


def test_the_report_says_when_the_steps_ran_out(monkeypatch):
    monkeypatch.setattr("daphne_py.analysis.expressions.MAX_STEPS", 100)
    report = dp.Interpreter().check_report("for (i in 1:9) " * 9 + "x = i + 1; y = 2 * 3;")
    assert str(report) == "followed 1 of 2 operations; it stopped at its limit of steps"
