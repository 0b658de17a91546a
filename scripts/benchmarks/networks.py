"""Whole networks from scripts/networks against eager PyTorch, in f32 with random weights.

Name parts to run only those: resnet1, resnet16, lenet, alternating or products.
With `profile` among them, each network's `--profile` table is printed instead.
"""

import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import daphne_py as dp
from benchmarks import conv_peers, timing
from daphne_kernels.registry import Array
from daphne_kernels.system import threads

_NETWORKS = Path(__file__).parents[1] / "networks"
_TOLERANCE = 1e-4  # the errors of some twenty layers add up
_WARM_UP_SECONDS = 3.0  # some kernels are compiled only once they have work enough
_RATE = 0.001

Action = Callable[[], Any]


class Contest(NamedTuple):
    interpreter: dp.Interpreter
    ours: Action
    rows: Mapping[str, Mapping[str, Action]]  # each row's peers, of which the fastest counts


def main(only: Collection[str] = ()) -> None:
    networks: dict[str, Callable[[bool], Contest]] = {
        "resnet1": partial(_resnet, 1),
        "resnet16": partial(_resnet, 16),
        "lenet": _lenet,
    }
    parts = [*networks, "alternating", "products"]
    parts = [part for part in parts if part in only] or parts
    chosen = [build for name, build in networks.items() if name in parts]
    if chosen and not conv_peers.installed("torch"):
        print("PyTorch is not installed, so the networks have no peer and are left out.\n")
    elif "profile" in only:
        for build in chosen:
            _profile(build(True))
    elif chosen:
        rows = (row for build in chosen for row in _rows(build(False)))
        timing.print_table(("Work", "daphpy, ms", "PyTorch, ms", "Its layout", "Speed-up"), rows)
    if "alternating" in parts:
        header = "Script", "ms", "Its two parts, each on its own, ms", "Speed-up"
        timing.print_table(header, _alternating())
    if "products" in parts:
        timing.print_table(("Product", "daphpy, ms", "NumPy, ms", "Speed-up"), _products())


def _rows(contest: Contest) -> Iterator[tuple[str, ...]]:
    timing.medians({"warm-up": contest.ours}, rounds=1, turn=_WARM_UP_SECONDS)
    peers = {f"{row} {name}": run for row, its in contest.rows.items() for name, run in its.items()}
    times = timing.medians({"ours": contest.ours, **peers}, turn=0.2)
    for row, layouts in contest.rows.items():
        best, layout = min((times[f"{row} {layout}"], layout) for layout in layouts)
        milliseconds = (f"{seconds * 1e3:.2f}" for seconds in (times["ours"], best))
        yield (row, *milliseconds, layout, f"{best / times['ours']:.2f}x")


def _profile(contest: Contest) -> None:
    """Over enough calls that compiling, in the first few, hardly shows."""
    timing.medians({"ours": contest.ours}, rounds=1, turn=3 * _WARM_UP_SECONDS)
    print(contest.interpreter.profile_report())


def _importing(name: str, profile: bool) -> dp.Interpreter:
    interpreter = dp.Interpreter(profile=profile, import_paths={"default_dirs": [str(_NETWORKS)]})
    interpreter.run(f'import "{name}.daph";')
    return interpreter


def _layouts() -> dict[str, Callable[[Array], Any]]:
    """For each of PyTorch's layouts, a function that copies an array into it."""
    import torch

    torch.set_num_threads(threads.count())

    def tensor(layout: Any, array: Array) -> Any:
        return torch.from_numpy(array).clone(
            memory_format=layout if array.ndim == 4 else torch.contiguous_format
        )

    return {
        "contiguous": partial(tensor, torch.contiguous_format),
        "channels-last": partial(tensor, torch.channels_last),
    }


def _compare(what: str, ours: Array, theirs: Any) -> None:
    error = np.linalg.norm(ours - theirs.detach().numpy().reshape(ours.shape)) / np.linalg.norm(
        ours
    )
    if not error <= _TOLERANCE:
        raise SystemExit(f"{what}: the result differs from PyTorch's by {error:.1e}")


def _resnet_weights() -> dict[str, Array]:
    rng = np.random.default_rng(1)
    weights = {"fc.weight": rng.normal(0, 0.04, (1000, 512)), "fc.bias": rng.normal(0, 0.1, 1000)}

    def add(conv: str, norm: str, filters: int, channels: int, window: int) -> None:
        deviation = (channels * window * window) ** -0.5
        weights[f"{conv}.weight"] = rng.normal(0, deviation, (filters, channels, window, window))
        for name in ("weight", "running_var"):
            weights[f"{norm}.{name}"] = rng.uniform(0.5, 1.5, filters)
        for name in ("bias", "running_mean"):
            weights[f"{norm}.{name}"] = rng.normal(0, 0.1, filters)

    add("conv1", "bn1", 64, 3, 7)
    for name, channels, filters in _resnet_blocks():
        add(name + "conv1", name + "bn1", filters, channels, 3)
        add(name + "conv2", name + "bn2", filters, filters, 3)
        if filters > channels:
            add(name + "downsample.0", name + "downsample.1", filters, channels, 1)
    return {name: values.astype(np.float32) for name, values in weights.items()}


def _resnet_blocks() -> Iterator[tuple[str, int, int]]:
    channels = 64
    for stage, filters in enumerate((64, 128, 256, 512), 1):
        for block in range(2):
            yield f"layer{stage}.{block}.", channels, filters
            channels = filters


def _torch_resnet(images: Any, weights: Mapping[str, Any], like_ours: bool) -> Action:
    """As torchvision has it, or with the script's savings: norms folded, pooling before ReLU."""
    import torch
    from torch.nn import functional
    from torch.nn.utils.fusion import fuse_conv_bn_weights

    def layer(conv: str, norm: str, stride: int = 1) -> Callable[[Any], Any]:
        filters = weights[f"{conv}.weight"]
        names = "running_mean", "running_var", "weight", "bias"
        mean, variance, gamma, beta = (weights[f"{norm}.{name}"] for name in names)
        sizes = stride, filters.shape[-1] // 2
        if like_ours:
            folded = fuse_conv_bn_weights(filters, None, mean, variance, 1e-5, gamma, beta)
            return lambda x: functional.conv2d(x, *folded, *sizes)
        return lambda x: functional.batch_norm(
            functional.conv2d(x, filters, None, *sizes), mean, variance, gamma, beta
        )

    stem = layer("conv1", "bn1", 2)
    blocks = [
        (
            layer(name + "conv1", name + "bn1", filters // channels),
            layer(name + "conv2", name + "bn2"),
            layer(name + "downsample.0", name + "downsample.1", 2) if filters > channels else None,
        )
        for name, channels, filters in _resnet_blocks()
    ]

    def forward() -> Any:
        with torch.no_grad():
            if like_ours:
                x = functional.max_pool2d(stem(images), 3, 2, 1).relu_()
            else:
                x = functional.max_pool2d(stem(images).relu_(), 3, 2, 1)
            for first, second, shortcut in blocks:
                x = second(first(x).relu_()).add_(shortcut(x) if shortcut else x).relu_()
            features = functional.adaptive_avg_pool2d(x, 1).flatten(1)
            return functional.linear(features, weights["fc.weight"], weights["fc.bias"])

    return forward


def _resnet(batch: int, profile: bool) -> Contest:
    weights = _resnet_weights()
    images = np.random.default_rng(2).standard_normal((batch, 3, 224, 224), np.float32)
    it = _importing("resnet18", profile)
    it["X"] = images
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "resnet18.safetensors")
        it.call("writeTensors", path, *(each for pair in weights.items() for each in pair))
        it.run("model = resnet18.load($path);", {"path": path})
    ours = partial(it.eval, "resnet18.forward(X, model)")
    rows: dict[str, dict[str, Action]] = {}
    for layout, tensor in _layouts().items():
        tensors = {name: tensor(values) for name, values in weights.items()}
        for like_ours, words in enumerate(("as in torchvision", "with batch norms folded too")):
            peer = _torch_resnet(tensor(images), tensors, bool(like_ours))
            _compare("ResNet-18", ours(), peer())
            rows.setdefault(f"ResNet-18, batch {batch}; PyTorch {words}", {})[layout] = peer
    return Contest(it, ours, rows)


def _torch_lenet(images: Any, labels: Any, model: list[Any]) -> Action:
    import torch
    from torch.nn import functional

    w1, b1, w2, b2, w3, b3, w4, b4 = (each.requires_grad_() for each in model)
    optimizer = torch.optim.SGD(model, _RATE, momentum=0.9, nesterov=True)

    def step() -> Any:
        optimizer.zero_grad()
        x = functional.max_pool2d(functional.conv2d(images, w1, b1, padding=2), 2).relu_()
        x = functional.max_pool2d(functional.conv2d(x, w2, b2, padding=2), 2).relu_()
        scores = torch.addmm(b4, torch.addmm(b3, x.flatten(1), w3).relu_(), w4)
        loss = functional.cross_entropy(scores, labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def _lenet(profile: bool) -> Contest:
    rng = np.random.default_rng(3)
    images, labels = rng.random((64, 1, 28, 28), np.float32), rng.integers(10, size=64)
    it = _importing("lenet", profile)
    it.update(X=images, Y=np.eye(10, dtype=np.float32)[labels])
    it.run("""import "nn/optimizers/nesterov.daph";
        model = lenet.init(1); velocity = nesterov.init(model);""")
    ours = partial(it.run, f"model, velocity, loss = lenet.step(X, Y, model, velocity, {_RATE});")
    shapes = (16, 1, 5, 5), (16,), (32, 16, 5, 5), (32,), (1568, 128), (128,), (128, 10), (10,)
    before = [each.reshape(shape) for each, shape in zip(it["model"], shapes, strict=True)]
    ours()
    peers = {}
    for layout, tensor in _layouts().items():
        model = [tensor(each) for each in before]
        peers[layout] = _torch_lenet(tensor(images), tensor(labels), model)
        peers[layout]()
        # The first velocity is the gradient, which a small step would hide in the weights.
        for weights, velocity, theirs in zip(it["model"], it["velocity"], model, strict=True):
            _compare("LeNet's weights", weights, theirs)
            _compare("LeNet's gradient", velocity, theirs.grad)
    return Contest(it, ours, {"LeNet, one training step, batch 64": peers})


def _alternating() -> Iterator[tuple[str, ...]]:
    """A speed-up below 1 means that the threads of one part are in the way of the other."""
    normal = np.random.default_rng(4).standard_normal
    it = dp.Interpreter()
    for name, shape in (("X", (16, 64 * 28 * 28)), ("W", (64, 64 * 3 * 3)), ("A", (512, 512))):
        it[name] = normal(shape, np.float32)
    convolve = partial(it.run, "Y, P, Q = conv2d(X, W, 16, 64, 28, 28, 3, 3, 1, 1, 1, 1);")
    for name, multiply in (
        ("`conv2d` and `@` in turn", partial(it.run, "B = A @ A;")),
        ("The same with NumPy's `@`, on BLAS's threads", partial(np.matmul, it["A"], it["A"])),
    ):
        parts: dict[str, Action] = {"convolve": convolve, "multiply": multiply}
        times = timing.medians({"both": partial(_in_turn, convolve, multiply), **parts}, turn=0.2)
        both, apart = times["both"], times["convolve"] + times["multiply"]
        yield name, f"{both * 1e3:.2f}", f"{apart * 1e3:.2f}", f"{apart / both:.2f}x"


def _in_turn(*actions: Action) -> None:
    for action in actions:
        action()


def _products() -> Iterator[tuple[str, ...]]:
    """What keeping BLAS's threads asleep costs a script that only multiplies."""
    normal = np.random.default_rng(5).standard_normal
    it = dp.Interpreter()
    for rows, inner, columns in ((1500, 1500, 1500), (256, 256, 256), (1500, 1500, 1)):
        left, right = it["A"], it["B"] = normal((rows, inner)), normal((inner, columns))
        peer = partial(np.matmul, left, right)
        times = timing.medians({"ours": partial(it.eval, "A @ B"), "NumPy": peer})
        yield (
            f"{rows}x{inner} `@` {inner}x{columns}, f64",
            *(f"{seconds * 1e3:.2f}" for seconds in times.values()),
            f"{times['NumPy'] / times['ours']:.2f}x",
        )


if __name__ == "__main__":
    main(sys.argv[1:])
