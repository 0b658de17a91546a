"""One training step with Adam of the networks in scripts/networks, in f32 on random data.

The peer is PyTorch in the faster of its layouts, with fused Adam. Name networks to run only those.
"""

import runpy
import statistics
import sys
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import conv_peers, timing
from benchmarks.networks.contest import Action, compare, importing, layouts
from daphne_kernels.registry import Array

_PEERS = Path(__file__).parents[2] / "tests/neural/torch_networks.py"
_WARM_UP_SECONDS = 2.0  # some kernels are compiled only once they have work enough


class Network(NamedTuple):
    script: str
    module: str
    images: tuple[int, ...]
    classes: int  # or 0 for a mask
    start: str


NETWORKS = {
    "T1": Network("lenet", "LeNet", (64, 1, 28, 28), 10, "P = lenet.init(1);"),
    "T2": Network("resnet8", "ResNet8", (64, 3, 32, 32), 4, "P, S = resnet8.init(4, 1);"),
    "T3": Network("unet", "UNet", (16, 3, 64, 64), 0, "P = unet.init(1);"),
    "T4": Network(
        "resnet18", "ResNet18", (16, 3, 224, 224), 1000, "P, S = resnet18.init(1000, 1);"
    ),
}


def main(only: Collection[str] = ()) -> None:
    if not conv_peers.installed("torch"):
        print("PyTorch is not installed, so the training steps have no peer and are left out.\n")
        return
    speed_ups: list[float] = []

    def row(name: str) -> tuple[str, ...]:
        contenders = _contenders(NETWORKS[name])
        timing.medians({"ours": contenders["ours"]}, rounds=1, turn=_WARM_UP_SECONDS)
        times = timing.medians(contenders, rounds=5, turn=0.2)
        ours = times.pop("ours")
        best, layout = min((seconds, layout) for layout, seconds in times.items())
        speed_ups.append(best / ours)
        milliseconds = (f"{seconds * 1e3:.1f}" for seconds in (ours, best))
        return f"{name}, {NETWORKS[name].module}", *milliseconds, layout, f"{best / ours:.2f}x"

    header = "Step", "daphpy, ms", "PyTorch, ms", "Its layout", "Speed-up"
    timing.print_table(header, (row(name) for name in NETWORKS if name in only or not only))
    print(f"Geometric mean: {statistics.geometric_mean(speed_ups):.2f}x\n")


def _contenders(network: Network) -> dict[str, Action]:
    """They start from the same weights, and must agree on the first loss and the last gradient."""
    rng, (count, _, *plane) = np.random.default_rng(3), network.images
    images = rng.standard_normal(network.images, np.float32)
    masks = (rng.random((count, 1, *plane)) < 0.3).astype(np.float32)
    targets = rng.integers(network.classes, size=count) if network.classes else masks
    it = importing(network.script, "nn/optimizers/adam")
    it.update(X=images, Y=targets)
    it.run(f"S = dict(); {network.start} M, V = adam.init(P); step = 0;")
    state = ", S" * bool(it["S"])
    ours = partial(
        it.run,
        f"""loss, G{state} = valueAndGrad({network.script}.loss, P{state}, X, Y);
        step = step + 1;
        P, M, V = adam.update(P, G, M, V, step);""",
    )
    weights = it.eval("merge(P, S)")
    ours()
    contenders: dict[str, Action] = {"ours": ours}
    for layout, tensor in layouts().items():
        model = runpy.run_path(str(_PEERS))[network.module]()
        contenders[layout] = _torch_step(model, weights, tensor, images, targets)
        compare(f"{network.module}'s loss", np.array(it["loss"]), np.array(contenders[layout]()))
        name, last = list(model.named_parameters())[-2]
        compare(f"The gradient of {name}", it["G"][name], last.grad.numpy())
    return contenders


def _torch_step(
    model: Any, weights: dict[str, Any], tensor: Callable[[Array], Any], *batch: Array
) -> Action:
    import torch

    model.load_state_dict({name: tensor(np.array(e)) for name, e in weights.items()}, assign=True)
    optimizer, given = torch.optim.Adam(model.parameters(), fused=True), list(map(tensor, batch))

    def step() -> Any:
        optimizer.zero_grad()
        loss = model.loss(*given)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


if __name__ == "__main__":
    main(sys.argv[1:])
