"""LeNet's training step against PyTorch's, and its gradients against those written by hand."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from benchmarks import timing
from benchmarks.networks.contest import (
    WARM_UP_SECONDS,
    Action,
    Contest,
    compare,
    importing,
    layouts,
)
from daphne_kernels.registry import Array

_RATE = 0.001
_GRADIENTS = "loss, G = valueAndGrad(lenet.loss, P, X, labels);"


def _batch() -> tuple[Array, Array]:
    rng = np.random.default_rng(3)
    return rng.random((64, 1, 28, 28), np.float32), rng.integers(10, size=64)


def _torch_step(images: Any, labels: Any, model: Mapping[str, Any]) -> Action:
    import torch
    from torch.nn import functional

    w1, b1, w2, b2, w3, b3, w4, b4 = (each.requires_grad_() for each in model.values())
    optimizer = torch.optim.SGD(model.values(), _RATE, momentum=0.9, nesterov=True)

    def step() -> Any:
        optimizer.zero_grad()
        x = functional.max_pool2d(functional.conv2d(images, w1, b1, padding=2), 2).relu_()
        x = functional.max_pool2d(functional.conv2d(x, w2, b2, padding=2), 2).relu_()
        scores = functional.linear(functional.linear(x.flatten(1), w3, b3).relu_(), w4, b4)
        loss = functional.cross_entropy(scores, labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def training(profile: bool) -> Contest:
    images, labels = _batch()
    it = importing("lenet", "nn/optimizers/nesterov", profile=profile)
    it.update(X=images, labels=labels)
    it.run("P = lenet.init(1); V = nesterov.init(P);")
    ours = partial(it.run, f"{_GRADIENTS} P, V = nesterov.update(P, G, V, {_RATE});")
    before = it["P"]
    ours()
    weights, gradients, peers = it["P"], it["G"], {}
    for layout, tensor in layouts().items():
        model = {name: tensor(each) for name, each in before.items()}
        peers[layout] = _torch_step(tensor(images), tensor(labels), model)
        peers[layout]()
        for name, theirs in model.items():
            compare(f"LeNet's {name}", weights[name], theirs.detach().numpy())
            compare(f"The gradient of LeNet's {name}", gradients[name], theirs.grad.numpy())
    return Contest(it, ours, {"LeNet, one training step, batch 64": peers})


def _as_by_hand(name: str, values: Array) -> Array:
    """The layer library has no dims, and its affine layers have a column for each output."""
    rows = values.reshape(len(values), -1)
    return np.ascontiguousarray(rows.T if name.startswith("fc") else rows)


def gradient_contenders() -> dict[str, Action]:
    images, labels = _batch()
    it = importing("lenet", "lenet_by_hand")
    it.update(X=images, labels=labels, Y=np.eye(10, dtype=np.float32)[labels])
    it.run("P = lenet.init(1);")
    it["model"] = [_as_by_hand(*each) for each in it["P"].items()]
    taped = partial(it.run, _GRADIENTS)
    by_hand = partial(it.run, "loss, H = lenet_by_hand.lossAndGradients(X, Y, model);")
    taped()
    by_hand()
    for (name, ours), theirs in zip(it["G"].items(), it["H"], strict=True):
        ours = _as_by_hand(name, ours)
        compare(f"The gradient of LeNet's {name}", ours, theirs.reshape(ours.shape))
    return {"grad": taped, "by hand": by_hand}


def against_by_hand() -> tuple[str, ...]:
    contenders = gradient_contenders()
    timing.medians(contenders, rounds=1, turn=WARM_UP_SECONDS)
    taped, by_hand = timing.medians(contenders, turn=0.2).values()
    milliseconds = (f"{seconds * 1e3:.2f}" for seconds in (taped, by_hand))
    return "LeNet's loss and gradients, batch 64", *milliseconds, f"{by_hand / taped:.2f}x"
