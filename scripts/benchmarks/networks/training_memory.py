"""Peak memory of training ResNet-18 with Adam at batch 16, here and in PyTorch.

Each contender has a fresh process. Its figure is the peak resident size over three steps, less the
size after its imports. So it includes the weights, Adam's state and, for daphpy, any compiling.
"""

import importlib

import numpy as np
import psutil

from benchmarks import timing
from benchmarks.memory import peak_bytes
from benchmarks.networks import resnet
from benchmarks.networks.contest import compare, importing, in_fresh_process, layouts
from daphne_kernels.registry import Array

_STEPS = 3  # Adam's state is complete from the second on

Measured = tuple[int, float]  # bytes, and the first loss


def main() -> None:
    ours, loss = in_fresh_process(_daphpy)
    rows = []
    for layout in ("contiguous", "channels-last"):
        theirs, their_loss = in_fresh_process(_torch, layout)
        compare("ResNet-18's loss", np.array(loss), np.array(their_loss))
        sizes = (f"{size / 1e6:.0f}" for size in (ours, theirs))
        rows.append(("ResNet-18, training, batch 16", *sizes, layout, f"{ours / theirs:.2f}"))
    timing.print_table(("Work", "daphpy, MB", "PyTorch, MB", "Its layout", "Share"), rows)


def _batch() -> tuple[Array, Array]:
    rng = np.random.default_rng(2)
    return rng.standard_normal((16, 3, 224, 224), np.float32), rng.integers(1000, size=16)


def _parameters_and_moments() -> tuple[dict[str, Array], dict[str, Array]]:
    weights = resnet.random_weights()
    moments = {name: weights.pop(name) for name in list(weights) if ".running_" in name}
    for name in [name for name in moments if name.endswith("running_mean")]:
        moments[name.replace("running_mean", "num_batches_tracked")] = np.zeros(1, np.int64)
    return weights, moments


def _daphpy() -> Measured:
    importlib.import_module("llvmlite.binding")  # which a script would import on first use
    it = importing("resnet18", "nn/optimizers/adam")
    idle = psutil.Process().memory_info().rss
    it["X"], it["labels"] = _batch()
    it["P"], it["S"] = _parameters_and_moments()
    it.run(
        """M, V = adam.init(P);
        losses = createList();
        for (step in 1:$steps) {
            loss, G, S = valueAndGrad(resnet18.loss, P, S, X, labels);
            P, M, V = adam.update(P, G, M, V, step);
            losses = append(losses, loss);
        }""",
        {"steps": _STEPS},
    )
    return peak_bytes() - idle, it["losses"][0]


def _torch(layout: str) -> Measured:
    import torch

    tensor = layouts()[layout]
    torch.optim.Adam([torch.zeros(1)])  # the first optimizer imports much of PyTorch
    idle = psutil.Process().memory_info().rss
    images, labels = map(tensor, _batch())
    parameters, moments = (
        {name: tensor(values) for name, values in each.items()}
        for each in _parameters_and_moments()
    )
    optimizer = torch.optim.Adam([p.requires_grad_() for p in parameters.values()], fused=True)
    forward = resnet.torch_network(images, parameters | moments, training=True)
    losses = []
    for _ in range(_STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return peak_bytes() - idle, losses[0]
