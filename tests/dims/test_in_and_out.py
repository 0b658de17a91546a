"""Dims between scripts, Python and files."""

import json

import numpy as np
import pytest
import safetensors.numpy

import daphne_py as dp
from daphne_py.cli.repl.echo import echo
from script_cases import error_of

ALL_DIMS = [(), (1,), (3,), (3, 1), (2, 3, 4), (2, 0, 3), (2, 1, 2, 1, 2)]


def cells(dims, dtype=np.float32):
    return np.arange(np.prod(dims), dtype=dtype).reshape(dims)


@pytest.mark.parametrize("dims", ALL_DIMS)
def test_arrays_come_back_as_they_were(dims):
    X, it, seen = cells(dims), dp.Interpreter(shaped=True), []
    it.register("look", lambda array: seen.append(array.shape) or array)
    it["X"] = X.astype(np.float16)
    it.run('def f(P) { return sum(P["w"] ^ 2); } Y = look(X); G = grad(f, dict("w", X));')
    for found in (it["Y"], it.call("abs", X), it.eval('abs(X - G["w"])'), it.take("X")):
        np.testing.assert_array_equal(found, X, strict=True)
    assert seen == [dims]


def test_by_default_python_gets_two_dims_and_scalars():
    inputs = {"X": cells((2, 3, 4)), "v": cells((3,)), "s": np.array(2.5)}
    found = dp.run("d = dims(X);", inputs)
    assert (found["X"].shape, found["v"].shape, found["s"]) == ((2, 12), (3, 1), 2.5)
    assert found["d"].ravel().tolist() == [2, 3, 4]


@pytest.mark.parametrize("dims", ALL_DIMS)
def test_npy_files_give_dims_and_take_the_matrix(tmp_path, dims):
    X, args = cells(dims), {"a": tmp_path / "a.npy", "b": tmp_path / "b.npy"}
    bfloat16 = np.asarray(X.view(np.uint32) >> 16, "<u2").view("V2")
    for stored in (X.astype(np.float16, order="F"), bfloat16):
        np.save(args["a"], stored)
        found = dp.run("X = readMatrix($a); write(X, $b);", args=args, shaped=True)["X"]
        np.testing.assert_array_equal(found, X, strict=True)
        assert np.load(args["b"]).ndim == 2
        np.testing.assert_array_equal(np.load(args["b"]).ravel(), X.ravel())


def test_a_checkpoint_keeps_its_dims(tmp_path):
    state = {f"layer{at}": cells(dims) for at, dims in enumerate(ALL_DIMS)}
    state["num_batches_tracked"] = np.array(7)
    args = {"a": tmp_path / "a.safetensors", "b": tmp_path / "b.safetensors"}
    safetensors.numpy.save_file(state, args["a"], {"format": "pt"})
    script = "P = readTensors($a); for (k in keys(P)) P[k] = P[k] * 2; writeTensors($b, P);"
    found = dp.run(script, args=args)["P"]
    content = args["a"].read_bytes()
    assert ["__metadata__", *found] == list(
        json.loads(content[8:][: content[0] + 256 * content[1]])
    )
    written = safetensors.numpy.load_file(args["b"])
    assert written.keys() == state.keys()
    for name, array in state.items():
        np.testing.assert_array_equal(written[name], array * 2, strict=True)


def test_nested_members_get_dotted_names(tmp_path):
    P = {"blocks": [{"w": cells((2, 1, 3))}, {"w": cells((2,))}], "step": 3}
    args = {"file": tmp_path / "p.safetensors"}
    dp.run("writeTensors($file, P);", {"P": P}, args)
    shapes = {name: each.shape for name, each in safetensors.numpy.load_file(args["file"]).items()}
    assert shapes == {"blocks.0.w": (2, 1, 3), "blocks.1.w": (2,), "step": ()}
    error = error_of("writeTensors($file, P);", inputs={"P": {**P, "blocks.1.w": 1}}, args=args)
    assert "two tensors have the name" in error.message


@pytest.mark.parametrize("jit", [False, True])
def test_compiled_loops_give_the_same_dims(jit):
    script = """
        for (i in 1:3000) { s = s + 1; }
        cell = [0.0]; row = [0.0];
        for (i in 1:3000) { cell = v[i % 3, ]; v[0, ] = cell; }
        for (i in 1:3000) { row = T[i % 3, ]; }
    """
    inputs = {"s": cells((1, 1, 1)), "v": cells((3,)), "T": cells((3, 1, 1))}
    found = dp.run(script, inputs, shaped=True, jit=jit)
    shapes = [found[name].shape for name in ("s", "v", "cell", "row")]
    assert shapes == [(1, 1, 1), (3,), (1, 1), (1, 1, 1)]


def test_the_repl_shows_dims():
    it = dp.Interpreter()
    it["X"] = cells((1, 2, 2))
    assert echo(it.peek("X")) == "DenseMatrix(1x4, float) with dims 1x2x2\n0  1  2  3"
