"""ResNet-18 with random weights, here and in PyTorch."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from benchmarks.networks.contest import Action
from daphne_kernels.registry import Array


def random_weights() -> dict[str, Array]:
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
    for name, channels, filters in _blocks():
        add(name + "conv1", name + "bn1", filters, channels, 3)
        add(name + "conv2", name + "bn2", filters, filters, 3)
        if filters > channels:
            add(name + "downsample.0", name + "downsample.1", filters, channels, 1)
    return {name: values.astype(np.float32) for name, values in weights.items()}


def _blocks() -> Iterator[tuple[str, int, int]]:
    channels = 64
    for stage, filters in enumerate((64, 128, 256, 512), 1):
        for block in range(2):
            yield f"layer{stage}.{block}.", channels, filters
            channels = filters


def torch_network(
    images: Any, weights: Mapping[str, Any], tuned: bool = False, training: bool = False
) -> Action:
    """As torchvision has it, or tuned for inference: norms folded, and pooling before ReLU."""
    import torch
    from torch.nn import functional
    from torch.nn.utils.fusion import fuse_conv_bn_weights

    def layer(conv: str, norm: str, stride: int = 1) -> Callable[[Any], Any]:
        filters = weights[f"{conv}.weight"]
        names = "running_mean", "running_var", "weight", "bias"
        mean, variance, gamma, beta = (weights[f"{norm}.{name}"] for name in names)
        sizes = stride, filters.shape[-1] // 2
        if tuned:
            folded = fuse_conv_bn_weights(filters, None, mean, variance, 1e-5, gamma, beta)
            return lambda x: functional.conv2d(x, *folded, *sizes)
        return lambda x: functional.batch_norm(
            functional.conv2d(x, filters, None, *sizes), mean, variance, gamma, beta, training
        )

    stem = layer("conv1", "bn1", 2)
    blocks = [
        (
            layer(name + "conv1", name + "bn1", filters // channels),
            layer(name + "conv2", name + "bn2"),
            layer(name + "downsample.0", name + "downsample.1", 2) if filters > channels else None,
        )
        for name, channels, filters in _blocks()
    ]

    def forward() -> Any:
        with torch.set_grad_enabled(training):
            if tuned:
                x = functional.max_pool2d(stem(images), 3, 2, 1).relu_()
            else:
                x = functional.max_pool2d(stem(images).relu_(), 3, 2, 1)
            for first, second, shortcut in blocks:
                x = second(first(x).relu_()).add_(shortcut(x) if shortcut else x).relu_()
            features = functional.adaptive_avg_pool2d(x, 1).flatten(1)
            return functional.linear(features, weights["fc.weight"], weights["fc.bias"])

    return forward
