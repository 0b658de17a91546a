"""Each example network takes a few tiny steps, with the same results on the CPU and with CUDA."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import daphne_py as dp
from cuda.kernel_cases import needs_kernels
from daphne_kernels.cuda import direct_plan
from daphne_kernels.simd import units
from neural.support import SCRIPTS, example, importing, relative_error
from script_cases import cuda_device

# The first weights and a batch, and the loss with its gradients.
STEPS = {
    "lenet": (
        "P = lenet.init(1); X, Y = shapes.labelled(2, 28, 1); X = mean(X, over=1);",
        "loss, G = valueAndGrad(lenet.loss, P, X, Y);",
    ),
    "resnet8": (
        "P, S = resnet8.init(4, 1); X, Y = shapes.labelled(2, 8, 1);",
        "loss, G, S = valueAndGrad(resnet8.loss, P, S, X, Y);",
    ),
    "unet": (
        "P = unet.init(1, width=4); X, Y = shapes.discsAndCrosses(1, 8, 1);",
        "loss, G = valueAndGrad(unet.loss, P, X, Y);",
    ),
    "transformer": (
        "P = transformer.init(5, 4, 1, width=8, blocks=1); X = rand(2, 5, 0, 4, 1.0, 1);",
        "loss, G = valueAndGrad(transformer.loss, P, X);",
    ),
}


@pytest.fixture(autouse=True)
def no_generated_kernels(monkeypatch):
    """Compiling these layers would take a minute. The comparisons with PyTorch do it."""
    monkeypatch.setattr(units, "host", lambda: None)
    monkeypatch.setattr(units, "runnable", tuple)
    monkeypatch.setattr(direct_plan, "obstacle", lambda *_: "im2col serves every layer")


def two_losses(name, device):
    files = SCRIPTS / f"networks/{name}.daph", SCRIPTS / "networks/shapes.daph"
    it = importing(*files, "nn/optimizers/sgd.daph", device=device)
    start, gradients = STEPS[name]
    it.run(f"{start} {gradients} first = loss; P = sgd.update(P, G, 0.002); {gradients}")
    return it["first"], it["loss"]


@needs_kernels
@pytest.mark.parametrize("name", STEPS)
def test_a_step_lowers_the_loss_on_both_devices(name):
    first, second = two_losses(name, "cpu")
    assert second < first
    with cuda_device():
        assert two_losses(name, "cuda") == pytest.approx((first, second), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "more", "said"),
    [("resnet8", {}, "of 8 unseen shapes"), ("unet", {"plot": "found.png"}, "on 4 unseen")],
)
def test_the_scripts_that_train_on_shapes(name, more, said):
    found, report = example(f"{name}-train.daph", steps=1, batch=1, model="m.safetensors", **more)
    assert said in report
    saved = dp.Interpreter().call("readTensors", "m.safetensors")
    np.testing.assert_equal({key: saved[key] for key in found["P"]}, found["P"])


def test_the_transformer_reads_and_writes_the_characters_of_its_text(monkeypatch):
    text = 'naïve, "quoted"\n1 2 ' * 3
    Path("text.txt").write_text(text, "utf-8-sig", newline="\r\n")
    monkeypatch.setattr(sys, "argv", ["split_text.py", "text.parquet", "text.txt"])
    runpy.run_path(str(SCRIPTS / "split_text.py"))
    sizes = {"steps": 2, "batch": 1, "length": 3}
    found, report = example("transformer-train.daph", text="text.parquet", model="m", **sizes)
    assert "".join(found["characters"][found["text"].ravel()].flat) == text
    written = report.removesuffix("\nwrote m\n")
    assert (len(written), written[:8]) == (11, text[:8])
    assert set(written) <= set(text)


def tiny_gpt2():
    sizes = {"wte": (9, 128), "wpe": (8, 128), "ln_f": (128,)}
    for block in ("h.0.", "h.1."):
        sizes |= {block + "ln_1": (128,), block + "ln_2": (128,)}
        sizes |= {block + "attn.c_attn": (128, 384), block + "attn.c_proj": (128, 128)}
        sizes |= {block + "mlp.c_fc": (128, 16), block + "mlp.c_proj": (16, 128)}
    normal = np.random.default_rng(0).standard_normal
    return {
        f"transformer.{name}.{part}": 0.3 * normal(shape)
        for name, size in sizes.items()
        for part, shape in (("weight", size), ("bias", size[-1]))
    }


def generated_by_gpt2(device):
    it = importing(SCRIPTS / "networks/gpt2.daph", device=device)
    it["P"] = tiny_gpt2()
    it.run("""tokens = gpt2.generate(P, [1, 5], 3);
        whole, cache = gpt2.forward(P, tokens[:4, ], gpt2.emptyCache(P));
        scores, cache = gpt2.forward(P, tokens[:3, ], gpt2.emptyCache(P));
        scores, cache = gpt2.forward(P, tokens[3, ], cache);
        difference = norm(scores - whole);
        next = as.scalar(idxMax(whole, 0));
        last = as.scalar(tokens[-1, ]);""")
    assert it["difference"] < 1e-10
    assert it["next"] == it["last"]
    with pytest.raises(dp.DaphneError, match="2 tokens and 7 more exceed the model's 8"):
        it.run("gpt2.generate(P, [1, 5], 7);")
    return it.eval("sum(whole * whole)")


def test_the_cache_of_gpt2_changes_no_score():
    expected = generated_by_gpt2("cpu")
    with cuda_device():
        assert relative_error(generated_by_gpt2("cuda"), expected) < 1e-10


def test_lenet_predicts_from_a_checkpoint_in_the_layout_of_release_0_1():
    rng = np.random.default_rng(0)
    np.savetxt("digits.csv", rng.integers(0, 10, (60, 785)) * ([25] * 784 + [1]), "%d", ",")
    it = importing(SCRIPTS / "benchmarks/networks/lenet_by_hand.daph")
    model = it.call("lenet_by_hand.init", 1)
    model = [each + 0.05 * rng.standard_normal(each.shape, np.float32) for each in model]
    names = [kind + layer for layer in "1234" for kind in "Wb"]
    it.call("writeTensors", "old.safetensors", dict(zip(names, model, strict=True)))
    found, _ = example("lenet-predict.daph", digits="digits.csv", model="old.safetensors")
    expected = it.call("lenet_by_hand.forward", found["X"], model)[0]
    assert found["predicted"].ravel().tolist() == expected.argmax(1).tolist()
