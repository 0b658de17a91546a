"""`daphpy import`, and models that are damaged or cannot be translated."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import daphne_py as dp
from daphne_py.cli.main import main
from onnx_import.support import model_of, normal

W, X = normal(3, 2), normal(4, 3)


@pytest.fixture
def model(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    return model_of("(float[n, 3] x) => (float y) { y = MatMul(x, w) }", w=W)


def imported(model, *options):
    Path("model.onnx").write_bytes(model if type(model) is bytes else model.SerializeToString())
    return main(["import", "model.onnx", *options])


def refusal(model, capsys):
    assert imported(model, "-o", "out") == 1
    assert not Path("out").exists()
    return capsys.readouterr().err


def require_product():
    script = 'import "model.daph"; Y = model.forward(model.load("model.safetensors"), X);'
    np.testing.assert_allclose(dp.run(script, {"X": X})["Y"], X @ W, atol=1e-6)


@pytest.mark.parametrize("name", ["model.daph", "model.safetensors"])
def test_an_edited_file_is_replaced_only_by_force(model, name, capsys):
    assert (imported(model), imported(model)) == (0, 0)
    Path(name).write_bytes(edited := Path(name).read_bytes() + b"# mine")
    assert (imported(model), Path(name).read_bytes()) == (1, edited)
    assert "--force" in capsys.readouterr().err
    assert imported(model, "--force") == 0
    require_product()


@pytest.mark.parametrize(
    "name", ['"]; print("a\\', "a\nstop(1);\r*/ $b", "while", "P", "__metadata__"]
)
def test_names_stay_text(model, name):
    graph = model.graph
    model.doc_string = graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    graph.initializer[0].name = graph.node[0].input[1] = name
    graph.input[0].name = graph.node[0].input[0] = f"{name} "
    graph.output[0].name = graph.node[0].output[0] = f" {name}"
    assert imported(model) == 0
    require_product()


def test_all_refusals_come_at_once(model, capsys):
    nodes = """a = Hardmax(x) b = Conv(a, a) c = Hardmax(b) d = my.Own(c) e = Cast<to=8>(x)
        f = Relu<how=1>(x) y = Sum(d, e, f)"""
    model = model_of(f"(float[1, 1, 2, 2, 2] x) => (float y) {{ {nodes} }}")
    model.opset_import.add(domain="my", version=1)
    message = refusal(model, capsys)
    for part in ("Hardmax, at `a` and 1 more", "Conv with 3 spatial", "my.Own", "string", "how"):
        assert part in message


def test_every_truncation_is_refused(model, capsys):
    content = model.SerializeToString()
    for length in range(0, len(content), 5):
        assert refusal(content[:length], capsys).count("error[") == 1


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("a = Add(x, b) b = Relu(a) y = Relu(b)", "has a cycle"),
        ("y = Relu(z)", "`z` is used, but never defined"),
        ("y = Relu(x) y = Abs(x)", "`y` is defined twice"),
        ("y = Softmax<axis=4>(x)", "Softmax that is not valid: axis 4"),
    ],
)
def test_a_broken_graph(model, nodes, cause, capsys):
    assert cause in refusal(model_of(f"(float[2] x) => (float y) {{ {nodes} }}"), capsys)


@pytest.mark.parametrize("rows", [4, 2**50, -1])
def test_a_tensor_that_claims_other_dims(model, rows, capsys):
    model.graph.initializer[0].dims[0] = rows
    assert "`w` claims the dims" in refusal(model, capsys)


def test_external_data_comes_only_from_the_models_folder(model, tmp_path, capsys):
    (outside := tmp_path / "w.bin").write_bytes(W.tobytes())
    Path("link.bin").symlink_to(outside)
    Path("short.bin").write_bytes(W.tobytes()[:-1])
    Path("w.bin").write_bytes(W.tobytes())
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location, entry = (
        onnx.TensorProto.EXTERNAL,
        tensor.external_data.add(key="location"),
    )
    causes = dict.fromkeys(["../w.bin", str(outside), "link.bin"], "out of the model's folder")
    for entry.value, cause in (causes | {"short.bin": "claims", "none": "no such file"}).items():
        assert cause in refusal(model, capsys)
    entry.value = "w.bin"
    with pytest.raises(dp.DaphneError, match="has no folder"):
        dp.load_onnx(model)
    assert imported(model) == 0
    require_product()


def test_without_the_package_scripts_run_and_import_says_what_to_install(model):
    assert imported(model) == 0
    code = """import sys, daphne_py as dp; sys.modules["onnx"] = None
dp.run('import "model.daph"; P = model.load("model.safetensors");'
    'print(ncol(model.forward(P, fill(1, 1, 3))));')
try: dp.load_onnx("model.onnx")
except dp.DaphneError as error: print(error.hint)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "2\npip install 'daphpy[onnx]'\n"
