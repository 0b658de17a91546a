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
    from onnx.reference import ReferenceEvaluator

    network = dp.load_onnx(model, threads=1, jit=False)
    for feed in feeds:
        with np.errstate(all="ignore"):
            wanted = ReferenceEvaluator(model).run(None, feed)
        found = network(**feed)
        for one, other in zip(found if len(wanted) > 1 else [found], wanted, strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5, strict=True)
    return network.script
