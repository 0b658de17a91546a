"""Imported scripts give ONNX's results, with the layers put together again."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import daphne_py as dp
from daphne_py.onnx.manual import manual_table
from onnx_import.support import checked_script, model_of, normal

NUMBERS = {"half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "six": 6.0, "zero": 0.0, "eps": 1e-3}
NUMBERS |= {"root2": 2**0.5, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5}
MOMENT = "s = Pow(c, two) v = ReduceMean<axes=[{}]>(s) e = Add(v, eps) r = Sqrt(e) n = Div(c, r)"
CENTRED = "m = ReduceMean<axes=[{0}]>(x) c = Sub(x, m) " + MOMENT.replace("{}", "{0}")
LOWEST = float(np.finfo(np.float32).min)
ERF = "a = Div(x, {}) e = Erf(a) p = Add(e, one) m = Mul(x, p) y = Mul(m, half)"


@pytest.mark.parametrize(
    ("nodes", "line"),
    [
        (ERF.format("root2"), "gelu(x)"),
        (ERF.format("two"), "x * (erf(x / 2.0f) + 1.0f) * 0.5f"),
        (
            "p = Pow(x, three) c = Mul(cubic, p) s = Add(x, c) a = Mul(s, slope) t = Tanh(a) "
            "u = Add(one, t) h = Mul(half, x) y = Mul(h, u)",
            'gelu(x, approximate="tanh")',
        ),
        ("s = Sigmoid(x) y = Mul(s, x)", "silu(x)"),
        ("a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)", "hardswish(x)"),
        (
            CENTRED.format(-1) + " t = Mul(n, g) y = Add(t, b)",
            'layer_norm(x, P["g"], P["b"], eps=0.001)',
        ),
        (CENTRED.format(1) + " y = Identity(n)", "sqrt(mean("),
        (
            "c = Identity(x) " + MOMENT.format(2) + " y = Mul(g, n)",
            'rms_norm(x, P["g"], eps=0.001)',
        ),
        ("m = MatMul(x, w) y = Add(b, m)", 'linear(x, P["w"], P["b"])'),
        ("y = Sqrt(x)", "onnx.root(x)"),
        ("r = Log(x) y = ReduceMax<axes=[1]>(r)", "onnx.aggMaxOrNan(onnx.logarithm(x), over=1)"),
        ("c = Greater(x, zero) f = Cast<to=1>(c) y = Mul(f, half)", "as.f32(x > 0.0f) * 0.5f"),
        ("h = Cast<to=10>(x) y = Cast<to=1>(h)", "onnx.half(x)"),
    ],
)
def test_forms(nodes, line):
    weights = {"g": normal(4), "b": normal(4), "w": normal(4, 4)}
    model = model_of(f"(float[n, t, 4] x) => (float y) {{ {nodes} }}", **NUMBERS, **weights)
    assert line in checked_script(model, {"x": normal(2, 3, 4)}, {"x": normal(1, 1, 4)})


def test_attention_with_one_projection_and_a_mask():
    model = model_of(
        """(float[n, t, 12] x, bool[n, 1, 1, t] seen) => (float y) {
            size = Shape<end=2>(x) five = Concat<axis=0>(size, parts) r = Reshape(x, five)
            p = Transpose<perm=[2, 0, 3, 1, 4]>(r)
            q = Gather(p, i0) k = Gather(p, i1) v = Gather(p, i2)
            kt = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, kt) scaled = Div(s, three)
            masked = Where(seen, scaled, never) w = Softmax(masked) o = MatMul(w, v)
            back = Transpose<perm=[0, 2, 1, 3]>(o) y = Reshape(back, joined)
        }""",
        parts=[3, 2, 2],
        joined=[0, 0, -1],
        three=3.0,
        never=-np.inf,
        **{f"i{at}": at for at in range(3)},
    )
    seen = np.array([[1, 1, 0], [1, 0, 0]], bool).reshape(2, 1, 1, 3)
    feeds = [{"x": normal(n, t, 12), "seen": seen[:n, ..., :t]} for n, t in ((2, 3), (1, 1))]
    script = checked_script(model, *feeds)
    assert "attention(q, k, v, 2, bias=mask, scale=0.333" in script
    assert "permute" not in script


def test_a_mask_that_hides_nothing_is_dropped():
    model = model_of(
        """(float[n, 3, 4] x) => (float y) {
            n = Shape<end=1>(x) size = Concat<axis=0>(n, ones) seen = Expand(all, size)
            mask = Where(seen, zero, never) k = Transpose<perm=[0, 2, 1]>(x) s = MatMul(x, k)
            masked = Add(s, mask) w = Softmax(masked) y = MatMul(w, x)
        }""",
        ones=[1, 1],
        all=np.ones((3, 3), bool),
        zero=0.0,
        never=-np.inf,
    )
    assert "attention(x, x, x, 1, scale=1.0)" in checked_script(model, {"x": normal(2, 3, 4)})


@pytest.mark.parametrize(
    ("masking", "queries", "fillers"),
    [
        ("z = Add(s, m)", 3, (0, 1)),
        ("a = Add(s, m) z = Where(seen, a, low)", 3, (0, LOWEST)),
        ("a = Where(seen, s, low) z = Add(a, m)", 3, (0, -5)),
        ("z = Add(s, m)", 1, (0, -5)),
    ],
)
def test_masks_are_added_as_the_model_adds_them(masking, queries, fillers):
    model = model_of(
        f"""(float[n, {queries}, 4] x, float[n, 3, 4] v, float[n, 1, 3] m, bool[n, 1, 3] seen)
        => (float y) {{
            k = Transpose<perm=[0, 2, 1]>(x) s = MatMul(x, k) {masking}
            w = Softmax(z) y = MatMul(w, v)
        }}""",
        low=LOWEST,
    )
    feed = {"x": normal(2, queries, 4), "v": normal(2, 3, 4)}
    feed["m"] = np.float32(fillers)[[[[0, 1, 0]], [[1, 0, 0]]]]
    feed["seen"] = np.array([[[0, 0, 0]], [[1, 1, 0]]], bool)
    assert ("attention(" in checked_script(model, feed)) == (queries > 1)


def test_attention_refuses_a_bias_beside_a_mask():
    with pytest.raises(dp.DaphneError, match="`mask` or `bias`, but not both"):
        dp.run("X = fill(1.0, 2, 2); Y = attention(X, X, X, 1, mask=X, bias=X);")


def test_long_lines_are_wrapped_but_never_within_a_name():
    names = [f"encoder.layers.0 + (of, many) [parts].{end}" for end in ("weight", "bias")]
    model = model_of("(float[n, 4] x) => (float y) { h = Gemm(x, w, b) y = Add(h, x) }")
    for at, cells in enumerate([normal(4, 4), normal(4)]):
        model.graph.initializer.append(onnx.numpy_helper.from_array(cells, names[at]))
        model.graph.node[0].input[1 + at] = names[at]
    model.doc_string = "word " * 30
    script = checked_script(model, {"x": normal(2, 4)})
    assert f'    y = linear(x, P["{names[0]}"],\n{" " * 15}P["{names[1]}"]) + x;' in script
    assert max(map(len, script.splitlines())) <= 100


def test_a_row_against_a_column_and_a_column_of_positions():
    model = model_of(
        "(float[n, 1] a, float[m] b, int64[n, k] i) => (float y, float z) "
        "{ y = Add(a, b) z = Gather(b, i) }"
    )
    feed = {"a": normal(2, 1), "b": normal(3), "i": np.array([[-1], [0]])}
    assert "take(" in checked_script(model, feed)


def test_assignments_to_slices_are_folded_where_they_are_constant():
    model = model_of(
        """(float[n, 2] x) => (float y) {
            c = ScatterND(zeros, at, new) f = Cast<to=1>(c) y = ScatterND(x, rows, f)
        }""",
        zeros=np.zeros((2, 2), np.int64),
        at=[[0, 1], [-1, 0]],
        new=[5, 6],
        rows=[[-1], [0]],
    )
    assert checked_script(model, {"x": normal(3, 2)}).count("onnx.scatterND(") == 1


def test_embeddings_of_a_single_token():
    model = model_of("(int64[n, t] i) => (float y) { y = Gather(w, i) }", w=normal(5, 3))
    assert "onnx.embed(" in checked_script(model, {"i": np.array([[-1], [2]])})


def test_a_shared_weight_is_one_member_and_statistics_are_not_trained():
    model = model_of(
        """(int64[n, t] ids) => (float y) {
            e = Gather(table, ids) b = BatchNormalization(e, g, h, m, v)
            w = Transpose(table) y = MatMul(b, w)
        }""",
        table=normal(5, 3),
        **{name: 1 + normal(2) ** 2 for name in "ghmv"},
    )
    interpreter = dp.load_onnx(model).interpreter
    interpreter.run("def loss(P) { return sum(forward(P, [0, 1, 4, -1](2, 2)) ^ 2); }")
    found = {key: bool(each.any()) for key, each in interpreter.eval("grad(loss, P)").items()}
    assert found == {"table": True, "g": True, "h": True, "m": False, "v": False}


def test_inputs_are_held_to_the_dims_that_the_script_relies_on():
    network = dp.load_onnx(model_of("(float[n, 2, 3] a, float[n] b) => (float y) { y = Relu(a) }"))
    assert network(normal(4, 2, 3).astype(float), b=normal(4)).dtype == np.float32
    with pytest.raises(dp.DaphneError, match=r"`a` must have the dims \(4, 2, 3\), not \(4, 3, 2"):
        network(normal(4, 3, 2), normal(4))
    with pytest.raises(dp.DaphneError, match="takes 2 inputs: `a`, `b`"):
        network(normal(4, 2, 3))


def test_nested_lists_are_inputs():
    network = dp.load_onnx(model_of("(int64[n, t] ids) => (int64 y) { y = Neg(ids) }"))
    assert network(ids=[[1, 2, 3]]).tolist() == [[-1, -2, -3]]
    with pytest.raises(dp.DaphneError, match="`ids` differ in length"):
        network([[1, 2], [3]])


def test_local_response_norm_of_an_empty_batch():
    network = dp.load_onnx(model_of("(float[n, 3, 2, 2] x) => (float y) { y = LRN<size=3>(x) }"))
    assert network(normal(0, 3, 2, 2)).shape == (0, 3, 2, 2)


def test_the_manual_has_the_table_of_operators():
    page = (Path(__file__).parents[2] / "docs/onnx.md").read_text("utf-8")
    assert page.endswith(manual_table()), "run `make docs`"
