"""ONNX's own tests, and fine-tuning against PyTorch. `make test-onnx` runs them."""

import copy
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.backend.test.case.node import collect_testcases
from torch import nn

import daphne_py as dp
from daphne_py.formats.problems import naming
from daphne_py.onnx.operators import TRANSLATORS
from daphne_py.onnx.translation import translate
from daphne_py.onnx.writing.script import write_script
from onnx_import.support import normal

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@pytest.fixture(scope="module")
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases() if len(case.model.graph.node) == 1]
    return [case for case in cases if case.model.graph.node[0].op_type in TRANSLATORS]


def with_constants(model, inputs):
    for info, cells in zip(model.graph.input[1:], inputs[1:], strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(cells), info.name))
    return inputs[:1]


def with_free_sizes(model, inputs):
    for info in model.graph.input:
        dims = info.type.tensor_type.shape.dim
        for dim in dims if len(dims) > 1 else ():
            dim.ClearField("dim_value")
    return inputs


def passed_and_refused(cases, variant, folder):
    """One script calls them all, since reading nn/onnx.daph for each takes most of the time."""
    interpreter = dp.Interpreter(threads=1, jit=False, shaped=True)
    lines, wanted, passed, refused = [], {}, 0, 0
    for case in cases:
        (inputs, outputs), model = case.data_sets[0], copy.deepcopy(case.model)
        inputs, name = (
            variant(model, [array(each) for each in inputs]),
            case.name.replace("-", "minus"),
        )
        try:
            with naming("import", name):
                script = write_script(translate(model, None), name)
        except dp.DaphneError as error:
            if "the type" not in error.message and "other than a tensor" not in error.message:
                refused += 1
                if f"  {model.graph.node[0].op_type} with " not in error.message:
                    raise
            continue
        (path := folder / f"{name}.daph").write_text(script.text)
        given = {f"{name}_in{at}": each for at, each in enumerate([script.weights, *inputs])}
        results = {f"{name}_out{at}": (each, case.rtol) for at, each in enumerate(outputs)}
        interpreter.update(given)
        lines.append(f'import "{path.as_posix()}";')
        lines.append(f"{', '.join(results)} = {name}.forward({', '.join(given)});")
        wanted |= results
        passed += 1
    interpreter.run("\n".join(lines))
    for name, (cells, rtol) in wanted.items():
        cells = np.asarray(array(cells))
        if cells.dtype == np.float16:  # the script computes in f32
            cells, rtol = cells.astype(np.float32), 4e-3
        np.testing.assert_allclose(interpreter[name], cells, rtol, 1e-6, err_msg=name, strict=True)
    return passed, refused


@pytest.mark.parametrize(
    ("variant", "step"), [(lambda _, inputs: inputs, 1), (with_constants, 7), (with_free_sizes, 11)]
)
def test_node_cases_pass_or_are_refused_by_name(node_cases, variant, step, tmp_path):
    cases = node_cases[::step]
    groups = (cases[start : start + 40] for start in range(0, len(cases), 40))
    passed, refused = np.sum([passed_and_refused(each, variant, tmp_path) for each in groups], 0)
    assert passed > max(9 * refused, 400) / step


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_light_network(path):
    model = onnx.load(path)
    if (last := model.graph.node[-1]).op_type == "Softmax":  # which gives 0.001 for any input
        last.CopyFrom(onnx.helper.make_node("Identity", last.input, last.output))
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feed = {each.name: normal(*each.shape) for each in session.get_inputs()}
    np.testing.assert_allclose(dp.load_onnx(model)(**feed), session.run(None, feed)[0], rtol=1e-4)


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.main = nn.Sequential(
            *normalized(before, after, 3, stride), nn.ReLU(), *normalized(after, after, 3, 1)
        )
        self.side = nn.Sequential(*(normalized(before, after, 1, stride) if stride > 1 else ()))

    def forward(self, x):
        return torch.relu(self.main(x) + self.side(x))


def normalized(before, after, size, stride):
    return nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)


def test_resnet18_is_fine_tuned_as_in_pytorch(tmp_path):
    torch.manual_seed(0)
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = *normalized(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    # In f64, since one ReLU that flips by rounding changes the gradients of so small a batch.
    network = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head).double().eval()
    images, labels = torch.randn(2, 3, 48, 48).double(), torch.tensor([3, 7])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = tmp_path / "resnet18.onnx"
        torch.onnx.export(network, (images,), path, dynamo=False, do_constant_folding=False)
    interpreter = dp.load_onnx(path).interpreter
    interpreter.update(X=images.numpy(), labels=labels.numpy())
    interpreter.run("""
        import "nn/optimizers/sgd.daph";
        def loss(P, X, labels) { return cross_entropy(forward(P, X), labels); }
    """)
    optimizer = torch.optim.SGD(network.parameters(), 0.05)
    for _ in range(3):
        interpreter.run("L, G = valueAndGrad(loss, P, X, labels); P = sgd.update(P, G, 0.05);")
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(network(images), labels)).backward()
        optimizer.step()
        assert interpreter["L"] == pytest.approx(loss.item(), rel=1e-6)
    found = interpreter["P"]
    for name, wanted in network.named_parameters():
        np.testing.assert_allclose(found[name], wanted.detach(), atol=1e-7, err_msg=name)
