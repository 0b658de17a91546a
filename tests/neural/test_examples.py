"""The example scripts. `make check-examples` runs LeNet and ResNet-18 on their real data."""

import re
from pathlib import Path

import numpy as np
import pytest

import daphne_py as dp
from daphne_kernels.reference import convolution
from neural.support import SCRIPTS, example

SPARSE = {"n": 2, "mb": 3, "ic": 20, "ih": 9, "iw": 12, "oc": 17, "strh": 2, "strw": 1}


def test_lenet_learns_and_its_checkpoint_predicts_the_same():
    # Sorted by label like the real file. Each class is a bar at a height of its own.
    labels = np.repeat(np.arange(10), 16)
    pictures = np.random.default_rng(0).integers(0, 60, (160, 28, 28))
    pictures[np.arange(160), 4 + 2 * labels] = 255
    np.savetxt("digits.csv", np.c_[pictures.reshape(160, -1), labels], "%d", ",")
    files = {"digits": "digits.csv", "model": "model.safetensors"}
    trained, report = example("lenet-train.daph", epochs=10, plot="loss.png", **files)
    assert set(trained["testLabels"].flat) == set(range(10))
    assert not {*map(bytes, trained["X"])} & {*map(bytes, trained["testX"])}
    assert "32 of 32 unseen digits are right" in report
    assert Path("loss.png").read_bytes().startswith(b"\x89PNG")
    assert "32 of 32 unseen digits are right" in example("lenet-predict.daph", **files)[1]


def test_conv_algorithms_checks_every_kernel(capsys):
    # The job itself takes seconds, so its sizes shrink here.
    script = (SCRIPTS / "conv-algorithms.daph").read_text("utf-8")
    small, count = re.subn(r"(?m)^(compare\(.*\]), \d+, (\d+), \d+,", r"\1, 2, \2, 16,", script)
    assert count
    dp.run(small, threads=1)
    timed = re.findall(r"(\w+): [\d.]+ ms, relative error", capsys.readouterr().out)
    algorithms = {kernel.name for kernel in convolution.conv2d.kernels}
    # The job has no groups, its windows overlap, and few of its taps lie in the padding.
    assert set(timed) == algorithms - {"depthwise", "product", "regions"} | {"default"}

    it = dp.Interpreter(threads=1)
    naive = convolution.conv2d.reference
    it.register_kernel("conv2d", "im2col", lambda *operands: 1.001 * naive(*operands))
    with pytest.raises(dp.DaphneError, match="im2col differs from the reference"):
        it.run(small)


@pytest.mark.parametrize(("sparsity", "kh", "kw"), [(0, 3, 3), (90, 2, 5), (100, 1, 1)])
def test_the_sparse_gradient_is_timed_and_verified(sparsity, kh, kw):
    found, report = example("conv-backward-sparse.daph", sparsity=sparsity, kh=kh, kw=kw, **SPARSE)
    assert np.mean(found["X"] == 0) == pytest.approx(sparsity / 100, abs=0.01)
    times = re.findall(r"run \d: (\S+) ms", report)
    assert len(times) == 2
    assert f"minimum: {min(times, key=float)} ms" in report
    assert report.endswith("passed\n")


def test_a_wrong_sparse_gradient_fails_its_verification():
    it = dp.Interpreter(threads=1)
    naive = convolution.conv2d_backward_filter.reference
    it.register_kernel("conv2d_backward_filter", "off", lambda *operands: 1.001 * naive(*operands))
    with pytest.raises(dp.DaphneError, match="the verification failed"):
        it.run_file(
            SCRIPTS / "conv-backward-sparse.daph", {"sparsity": 5, "kh": 3, "kw": 3} | SPARSE
        )
