"""The example networks against PyTorch: training, checkpoints and published weights."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from neural.support import SCRIPTS, importing, relative_error

torch = pytest.importorskip("torch")
torch.set_num_threads(1)

from safetensors.torch import load_file, save_file  # noqa: E402

from neural import torch_networks  # noqa: E402

# Of each loss. In f32, rounding flips a few ReLUs, and Adam magnifies the difference.
TOLERANCE = {"f64": 1e-9, "f32": 5e-3}
ADAM = "M, V = adam.init(P);", "P, M, V = adam.update(P, G, M, V, $step);", torch.optim.Adam
OPTIMIZERS = {
    "lenet": (
        "V = nesterov.init(P);",
        "P, V = nesterov.update(P, G, V, 0.01);",
        partial(torch.optim.SGD, lr=0.01, momentum=0.9, nesterov=True),
    ),
    "resnet8": ADAM,
    "unet": ADAM,
    "transformer": (
        "M, V = adamw.init(P);",
        "P, M, V = adamw.update(P, clipping.byNorm(G, 1), M, V, $step);",
        torch.optim.AdamW,
    ),
}
# The module, the first weights, one batch as X and Y, and its gradients.
NETWORKS = {
    "lenet": (
        torch_networks.LeNet,
        "P = lenet.init(1, like=like);",
        "X, Y = shapes.labelled(8, 28, $step % 3); X = castLike(mean(X, over=1), like);",
        "loss, G = valueAndGrad(lenet.loss, P, X, Y);",
    ),
    "resnet8": (
        torch_networks.ResNet8,
        "P, S = resnet8.init(4, 1, like=like);",
        "X, Y = shapes.labelled(4, 32, $step % 3); X = castLike(X, like);",
        "loss, G, S = valueAndGrad(resnet8.loss, P, S, X, Y);",
    ),
    "unet": (
        torch_networks.UNet,
        "P = unet.init(1, like=like);",
        "X, Y = shapes.discsAndCrosses(2, 64, $step % 3); X = castLike(X, like);",
        "loss, G = valueAndGrad(unet.loss, P, X, Y);",
    ),
    "transformer": (
        torch_networks.Transformer,
        "P = transformer.init(11, 12, 1, like=like);",
        "X = rand(4, 13, 0, 10, 1.0, $step % 3);",
        "loss, G = valueAndGrad(transformer.loss, P, X);",
    ),
}


def started(name, value_type="f32"):
    optimizers = (
        f"nn/optimizers/{each}.daph" for each in ("adam", "adamw", "nesterov", "clipping")
    )
    networks = (SCRIPTS / f"networks/{each}.daph" for each in (name, "shapes"))
    it = importing(*networks, *optimizers, "nn/batch_norm.daph", shaped=True)
    it.run(f"like = as.{value_type}(0); S = dict(); {NETWORKS[name][1]} {OPTIMIZERS[name][0]}")
    return it


def batch(it, name):
    x = torch.tensor(it["X"])
    if name == "transformer":
        return (x,)
    return x, torch.tensor(it["Y"] if name == "unet" else it["Y"].ravel())


def checkpoint(it):
    it.run('writeTensors("ours.safetensors", merge(P, S));')
    return load_file("ours.safetensors")


@pytest.mark.parametrize("value_type", TOLERANCE)
@pytest.mark.parametrize("name", NETWORKS)
def test_twenty_steps_give_the_same_losses(name, value_type):
    module, _, draw, gradients = NETWORKS[name]
    it = started(name, value_type)
    peer = module().to(torch.float64 if value_type == "f64" else torch.float32)
    peer.load_state_dict(checkpoint(it), strict=True)
    optimizer = OPTIMIZERS[name][2](peer.parameters())
    ours, theirs = [], []
    for step in range(1, 21):
        it.run(draw + gradients + OPTIMIZERS[name][1], {"step": step})
        optimizer.zero_grad()
        loss = peer.loss(*batch(it, name))
        loss.backward()
        if name == "transformer":
            torch.nn.utils.clip_grad_norm_(peer.parameters(), 1)
        optimizer.step()
        ours.append(it["loss"])
        theirs.append(loss.item())
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE[value_type])
    assert ours[18] < ours[0]  # on the same batch
    trained = checkpoint(it)
    assert {key: each.dtype for key, each in trained.items()} == {
        key: each.dtype for key, each in peer.state_dict().items()
    }
    if value_type == "f64":  # with batch norm's moments and counts
        torch.testing.assert_close(trained, dict(peer.state_dict()), rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_checkpoint_of_pytorch_predicts_the_same(name):
    module, _, draw, _ = NETWORKS[name]
    it = started(name)
    it.run(draw, {"step": 1})
    torch.manual_seed(0)
    peer, x = module(), batch(it, name)[0][:, :12]  # the transformer's context
    peer(x)  # moves batch norm's moments
    save_file(peer.state_dict(), "theirs.safetensors")
    it["X"] = x.numpy()
    it.run('P, S = batch_norm.split(readTensors("theirs.safetensors"), S);')
    found = it.eval(
        "resnet8.forward(P, S, X, false)" if name == "resnet8" else f"{name}.forward(P, X)"
    )
    scores = found[0] if name == "resnet8" else found
    assert relative_error(scores, peer.eval()(x).detach().numpy()) < 1e-5
    torch.testing.assert_close(checkpoint(it), dict(peer.state_dict()), rtol=0, atol=0)


def published(model, file="model.safetensors"):
    return pytest.importorskip("huggingface_hub").hf_hub_download(model, file)


def test_resnet18_predicts_and_trains_on_its_published_weights():
    from matplotlib.cbook import get_sample_data

    weights = published("timm/resnet18.a1_in1k")
    peer = torch_networks.ResNet18()
    peer.load_state_dict(load_file(weights), strict=True)
    # A US Navy portrait of Grace Hopper, in the public domain.
    photograph = str(get_sample_data("grace_hopper.jpg", asfileobj=False))
    it = importing(SCRIPTS / "networks/resnet18.daph", "nn/batch_norm.daph", shaped=True)
    it.run(
        """X = readImage($image, 224, 224);
        model = readTensors($weights);
        scores = resnet18.predict(model, resnet18.normalized(X));""",
        {"image": photograph, "weights": weights},
    )
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = peer.eval()((torch.tensor(it["X"]) - mean) / deviation).detach().numpy()
    assert it["scores"].dtype == np.float32
    assert relative_error(it["scores"], expected) < 1e-4
    assert 652 in np.argsort(it["scores"][0])[-5:]  # military uniform

    it.run("P, S = resnet18.init(1000, 1);")
    torch_networks.ResNet18().load_state_dict(checkpoint(it), strict=True)
    it["X"] = x = np.random.default_rng(0).standard_normal((2, 3, 64, 64))
    it.run("""P, S = batch_norm.split(model, S);
        for (name in P) P[name] = as.f64(P[name]);
        loss, G, S = valueAndGrad(resnet18.loss, P, S, X, [3, 652]);""")
    peer.double().train().loss(torch.tensor(x), torch.tensor([3, 652])).backward()
    gradients = {name: torch.tensor(each) for name, each in it["G"].items()}
    torch.testing.assert_close(gradients, {name: p.grad for name, p in peer.named_parameters()})


def test_distilgpt2_writes_what_transformers_does():
    transformers = pytest.importorskip("transformers")
    name, prompt = "distilbert/distilgpt2", "Alan Turing was a British mathematician who"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    peer = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokens = peer.generate(
        **tokenizer(prompt, return_tensors="pt"), max_new_tokens=20, do_sample=False
    )[0]
    it = importing(SCRIPTS / "networks/gpt2.daph")
    it["prompt"] = tokens[:-20].numpy()
    it.run("tokens = gpt2.generate(readTensors($file), prompt, 20);", {"file": published(name)})
    assert it["tokens"].ravel().tolist() == tokens.tolist()

    files = published(name), published(name, "tokenizer.json")
    command = sys.executable, SCRIPTS / "gpt2_generate.py", *files, "--prompt", prompt, "--tokens=3"
    written = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert written == tokenizer.decode(tokens[:-17]) + "\n"
