"""Small models from ONNX's text form, checked against ONNX's own evaluator."""

import numpy as np
import onnx
import onnx.parser

import daphne_py as dp

rng = np.random.default_rng(0)


def normal(*dims):
    return rng.standard_normal(dims).astype(np.float32)


def model_of(graph, opset=17, **stored):
    """A float becomes an f32 without dims, and a list an int64 vector."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {graph}')
    for name, value in stored.items():
        cells = np.asarray(value, np.float32 if type(value) is float else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(cells, name))
    return model


def checked_script(model, *feeds):
    network = dp.load_onnx(model, threads=1, jit=False)
    for feed in feeds:
        require_results(network(**feed), model, feed)
    return network.script


def require_results(found, model, feed):
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        wanted = ReferenceEvaluator(model).run(None, feed)
    for one, other in zip(found if len(wanted) > 1 else [found], wanted, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5, strict=True)


def hybrid():
    """Convolutions, attention and helpers of nn/onnx.daph, with a feed of 24 samples."""
    model = model_of(
        """(float[n, 2, 4, 4] x, int64[n, 4] ids) => (float y, int64 best, bool seen) {
            c = Conv<pads=[1, 1, 1, 1]>(x, filters) r = Relu(c)
            p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r) f = Reshape(p, tokens)
            e = Gather(table, ids) s = Add(f, e) h = LayerNormalization(s, g, g) q = MatMul(h, w)
            k = Transpose<perm=[0, 2, 1]>(h) scores = MatMul(q, k) seen = Less(ids, four)
            keys = Unsqueeze(seen, second) z = Where(keys, scores, low) a = Softmax(z)
            o = MatMul(a, h) m = ReduceMax<axes=[1], keepdims=0>(o) y = Sqrt(m)
            best = ArgMax<axis=1, keepdims=0>(m)
        }""",
        filters=normal(4, 2, 3, 3),
        table=normal(5, 4),
        g=normal(4),
        w=normal(4, 4),
        tokens=[0, 4, 4],
        second=[1],
        four=4,
        low=-1e38,
    )
    return model, {"x": normal(24, 2, 4, 4), "ids": rng.integers(-5, 5, (24, 4))}
