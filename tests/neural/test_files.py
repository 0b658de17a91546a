"""Checkpoints, pictures and tkDNN layers."""

import itertools
import json
import os
import random
import subprocess
import sys
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import daphne_py as dp
from neural.support import flat, layers, relative_error

call = dp.Interpreter(threads=1).call
READERS = {
    "readTensor": ["a"],
    "readImage": [2, 2],
    "readTkdnn": [1, 1, 1, False, False],
}


def refusal(*arguments):
    with pytest.raises(dp.DaphneError) as caught:
        call(*arguments)
    return caught.value


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def handmade(**tensors):
    """A safetensors file from (type, shape, bytes) triples."""
    header, data = {}, b""
    for name, (dtype, shape, content) in tensors.items():
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += content
    text = json.dumps(header).encode()
    Path("file").write_bytes(len(text).to_bytes(8, "little") + text + data)
    return "file"


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_tensors_come_back_whatever_their_layout(dtype):
    X = np.arange(24).reshape(4, 6).astype(dtype)
    views = {"whole": X, "t": X.T, "part": X[1:, ::2], "back": X[::-1], "": X[:0], "é/.": X[:, :0]}
    call("writeTensors", "file", *itertools.chain(*views.items()))
    for name, view in views.items():
        assert_same(call("readTensor", "file", name), view)
        assert_same(load_file("file")[name], view)


def test_a_checkpoint_of_release_0_1_still_opens():
    """The fixture stands for users' files: never write it again."""
    file = str(Path(__file__).with_name("checkpoint-0.1.safetensors"))
    assert_same(call("readTensor", file, "W1"), np.float32([[0.5, -1.25, 3], [4, 0, 1e-3]]))
    assert_same(call("readTensor", file, "b1"), np.float64([[0.1], [-np.inf]]))
    assert_same(call("readTensor", file, "step"), np.int64([[2**53 + 1]]))


@pytest.mark.parametrize(
    ("stored", "shape", "content", "expected"),
    [
        ("F16", [2], b"\x00\x3e\xff\xfb", np.float32([[1.5], [-65504]])),
        ("BF16", [1, 3], b"\xc0\x3f\x80\xff\x00\x7f", np.float32([[1.5, -np.inf, 2.0**127]])),
        ("BF16", [0, 2], b"", np.zeros((0, 2), np.float32)),
        ("I16", [], b"\xfe\xff", np.int32([[-2]])),
        ("U16", [1], b"\xfe\xff", np.uint32([[65534]])),
        ("U8", [2, 1, 2, 2], bytes(range(8)), np.arange(8, dtype=np.uint8).reshape(2, 4)),
        ("BOOL", [1, 2], b"\x00\x07", np.array([[False, True]])),
    ],
)
def test_tensors_of_other_programs(stored, shape, content, expected):
    file = handmade(first=("U8", [3], b"abc"), a=(stored, shape, content))
    found = call("readTensor", file, "a")
    assert_same(found, expected)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("tensor", "complaint"),
    [
        (("F8_E4M3", [1], b"\0"), "holds F8_E4M3 values"),
        (("F32", [2], b"1234"), "damaged"),
        (("F32", [2**40, 2**40], b""), "damaged"),
        (("F32", [0, 2**63], b""), "overflows"),
        (("U8", [1] * 99, b"1"), "at most 32 dims"),
    ],
)
def test_tensors_that_make_no_matrix(tensor, complaint):
    assert complaint in refusal("readTensor", handmade(a=tensor), "a").message


def test_a_missing_tensor_gets_the_names_that_exist():
    call("writeTensors", "file", "weight", np.eye(1), "bias", np.eye(1))
    assert refusal("readTensor", "file", "wieght").hint == "did you mean `weight`?"
    assert refusal("readTensor", "file", "x").hint == "it has 2 tensors: `bias`, `weight`"


def test_a_tensor_does_not_depend_on_its_file():
    call("writeTensors", "file", "a", np.eye(50))
    it = dp.Interpreter()
    it.run('X = readTensor("file", "a");')
    Path("file").write_bytes(b"")
    it.run("X[0, 0] = 2;")
    assert it.eval("sum(X)") == 51


@pytest.mark.parametrize(
    ("pairs", "complaint"),
    [
        ([], "pairs of a name and a matrix"),
        (["a", np.eye(1), "b"], "pairs of a name and a matrix"),
        ([np.eye(1), "a"], "must be a string"),
        (["a", "b"], "must be a matrix"),
        (["a", np.array([["text"]], object)], "a matrix of numbers"),
        (["a", np.eye(1), "a", np.eye(1)], "two tensors have the name `a`"),
        (["__metadata__", np.eye(1)], "reserves"),
        (["\ud800", np.eye(1)], "UTF-8"),
    ],
)
def test_refused_checkpoints(pairs, complaint):
    assert complaint in refusal("writeTensors", "file", *pairs).message
    assert not list(Path().iterdir())


def test_a_failed_write_leaves_the_old_checkpoint(monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    call("writeTensors", "file", "a", np.eye(2))
    monkeypatch.setattr(os, "fsync", full_disk)
    assert "No space left" in refusal("writeTensors", "file", "a", np.eye(3)).message
    assert_same(call("readTensor", "file", "a"), np.eye(2))
    assert list(Path().iterdir()) == [Path("file")]


@pytest.mark.parametrize("name", ["", ".", "no/folder", "zero\0byte", "x" * 5000, "pipe"])
def test_names_of_no_file(name):
    os.mkfifo("pipe")
    for reader, arguments in READERS.items():
        assert refusal(reader, name, *arguments).code == "file"
    assert refusal("writeTensors", name, "a", np.eye(1)).code == "file"


@pytest.mark.parametrize("kind", ["safetensors", "png", "jpeg", "gif", "tiff", "bmp", "webp"])
def test_damaged_files_give_a_matrix_or_a_message(kind):
    reader, file = "readTensor" if kind == "safetensors" else "readImage", Path(f"file.{kind}")
    if kind == "safetensors":
        call("writeTensors", str(file), "a", np.eye(3))
    else:
        Image.radial_gradient("L").resize((9, 7)).convert("RGB").save(file)
    whole, chance, refused = file.read_bytes(), random.Random(0), 0
    for attempt in range(60):
        at = chance.randrange(len(whole))
        file.write_bytes(whole[:at] + (chance.randbytes(1) + whole[at + 1 :]) * (attempt % 2))
        try:
            assert call(reader, str(file), *READERS[reader]).ndim == 2
        except dp.DaphneError as error:
            refused += error.message.startswith(f"cannot read {file}: ")
    assert refused >= 20


def seen(picture, height, width, name="picture.png", **options):
    picture.save(name, **options)
    cells = call("readImage", name, height, width)
    assert (cells.shape, cells.dtype) == ((1, 3 * height * width), np.float32)
    return cells.reshape(3, height, width)


def test_a_picture_is_planes_of_red_green_and_blue():
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    planes = pixels.transpose(2, 0, 1) / np.float32(255)
    assert_same(seen(Image.fromarray(pixels), 4, 6), planes)
    assert_same(seen(Image.fromarray(pixels), 4, 2), planes[:, :, 2:4])
    assert_same(seen(Image.fromarray(pixels), 2, 6), planes[:, 1:3])


@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_scaling_keeps_proportions_and_the_range(depth):
    pixels = np.zeros((40, 120), depth)
    pixels[10:30, 50:70] = np.iinfo(depth).max
    found = seen(Image.fromarray(pixels), 20, 20)
    assert_same(found[1] > 0.5, np.pad(np.ones((10, 10), bool), 5))
    assert (found.min(), found.max()) == (0, 1)


@pytest.mark.parametrize("name", ["picture.png", "picture.tiff"])
def test_a_picture_is_turned_upright(name):
    upright = np.arange(0, 240, 40, np.uint8).reshape(3, 2)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    found = seen(Image.fromarray(np.rot90(upright)), 3, 2, name, exif=exif)
    np.testing.assert_allclose(found[0], upright / 255, atol=1e-7)


@pytest.mark.parametrize(
    ("mode", "colour", "extension", "options", "expected"),
    [
        ("1", 1, "png", {}, 1),
        ("L", 51, "png", {}, 0.2),
        ("LA", (0, 204), "png", {}, 0.2),
        ("RGBA", (255, 0, 0, 204), "png", {}, [1, 0.2, 0.2]),
        ("RGB", (9, 9, 9), "png", {"transparency": (9, 9, 9)}, 1),
        ("P", (255, 51, 0), "gif", {}, [1, 0.2, 0]),
        ("P", (255, 51, 0), "png", {"transparency": 0}, 1),
        ("CMYK", (255, 0, 0, 0), "tiff", {}, [0, 1, 1]),
        ("I;16", 1000, "png", {}, 1000 / 65535),
        ("I;16", 1000, "png", {"transparency": 1000}, 1),
        ("I;16", 1000, "pgm", {}, 1000 / 65535),
        ("I;16B", 1000, "tiff", {}, 1000 / 65535),
        ("F", 0.25, "tiff", {}, 0.25),
    ],
)
def test_picture_modes(mode, colour, extension, options, expected):
    found = seen(Image.new(mode, (5, 3), colour), 2, 2, f"picture.{extension}", **options)
    np.testing.assert_allclose(found.T, np.broadcast_to(expected, (2, 2, 3)), atol=1e-6)


@pytest.mark.parametrize(("mode", "value"), [("F", 128.0), ("F", np.nan), ("I", -5), ("I", 10**6)])
def test_clipping_is_not_silent(mode, value, capsys):
    picture = Image.new(mode, (2, 2))
    seen(picture, 2, 2, "picture.tiff")
    assert capsys.readouterr().err == ""
    picture.putpixel((0, 0), value)
    seen(picture, 2, 2, "picture.tiff")
    assert "picture.tiff: 1 of its 4 pixels are not from 0 to" in capsys.readouterr().err


def test_reading_in_threads_leaves_the_warning_filters_alone():
    Image.effect_noise((300, 300), 30).save("picture.png")
    np.save("cells.npy", np.eye(2))
    script = 'X = readImage("picture.png", 9, 9); Y = readMatrix("cells.npy");'
    dp.run(script)
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(dp.run, [script] * 40))
    assert warnings.filters == before


def test_files_mistaken_for_weights_are_named():
    Path("pointer").write_text("version https://git-lfs.github.com/spec/v1\nsize 46807446\n")
    with zipfile.ZipFile("model.pth", "w") as archive:
        archive.writestr("model/data.pkl", "")
    assert "git lfs pull" in refusal("readTensor", "pointer", "a").hint
    assert "`torch.save`" in refusal("readTensor", "model.pth", "a").hint


def test_refused_pictures(monkeypatch):
    Image.new("L", (9, 9)).save("picture.png")
    Path("text.png").write_text("not a picture")
    assert "not a picture" in refusal("readImage", "text.png", 2, 2).message
    assert "`width` of readImage" in refusal("readImage", "picture.png", 2, 0).message
    assert refusal("readImage", "picture.png", 2**30, 2**30).code == "too-large"
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert "exceeds limit" in refusal("readImage", "picture.png", 2, 2).message


def test_the_format_libraries_load_on_first_use():
    code = "import sys, daphne_py; daphne_py.run('x = 1;'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "daphne_py.builtins.networks.weights" in loaded
    assert not {"PIL", "safetensors"} & set(loaded)


def plain_layer(X, W, groups, transposed):
    """Strides 2 and 1, paddings 1 and 0, for one pair of channels and one tap at a time."""
    (n, _, height, width), (rows, per_group, r, s) = X.shape, W.shape
    if transposed:
        out = np.zeros((n, per_group * groups, 2 * height - 2 + r, width - 1 + s))
    else:
        X = np.pad(X, [(0, 0), (0, 0), (1, 1), (0, 0)])
        out = np.zeros((n, rows, (height + 2 - r) // 2 + 1, width - s + 1))
    for row, column, i, j in np.ndindex(W.shape):
        other, w = row // (rows // groups) * per_group + column, W[row, column, i, j]
        if transposed:
            out[:, other, i::2, j:][:, :height, :width] += w * X[:, row]
        else:
            out[:, row] += w * X[:, other, i::2, j:][:, : out.shape[2], : out.shape[3]]
    return out[:, :, 1:-1] if transposed else out


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("extra_bias", [False, True])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("kind", ["conv", "deconv"])
def test_a_tkdnn_layer(kind, groups, extra_bias, batch_norm):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2, 4, 5, 7), np.float32)
    rows, columns = (6, 4) if kind == "conv" else (4, 6)
    W = rng.standard_normal((rows, columns // groups, 3, 2), np.float32)
    extra, offset, scale, mean, variance = rng.random((5, 6, 1, 1), np.float32)
    variance /= 1000  # small enough for the epsilon to matter
    parts = [W, *[extra] * extra_bias, offset, *[scale, mean, variance] * batch_norm]
    Path("layer.bin").write_bytes(b"".join(part.tobytes() for part in parts))

    expected = plain_layer(X, W, groups, kind == "deconv") + extra * extra_bias
    if batch_norm:
        expected = scale * (expected - mean) / np.sqrt(variance + 1e-5) + offset
    elif not extra_bias:
        expected += offset

    run = layers("tkdnn").call
    sizes = 4, 6, 3, 2, groups
    layer = run(f"tkdnn.read{kind.title()}", "layer.bin", *sizes, extra_bias, batch_norm)
    out, *size = run(f"tkdnn.{kind}", flat(X), layer, 4, 5, 7, 3, 2, 2, 1, 1, 0, groups)
    assert (out.dtype, tuple(size)) == (np.float32, expected.shape[2:])
    assert relative_error(out, flat(expected)) < 1e-6


@pytest.mark.parametrize("length", [0, 52, 57, 60])
def test_a_tkdnn_file_of_the_wrong_length(length):
    Path("layer.bin").write_bytes(bytes(length))
    message = refusal("readTkdnn", "layer.bin", 2, 3, 2, False, True).message
    assert f"it has {length} bytes, but a 2x3 filter and 4 vectors of 2 in f32 make 56" in message
