"""Imported ONNX models against the faster of ONNX Runtime and OpenVINO, from array to array."""

import statistics
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

import daphne_py as dp
from benchmarks import timing
from benchmarks.models import model_file
from benchmarks.networks import runtimes
from benchmarks.networks.contest import Action, compare, importing, print_profile
from daphne_kernels.registry import Array

_TOKENS = 32
_PEERS = "ONNX Runtime", "OpenVINO"
_HEADER = "Network", "Batch", "daphpy, ms", *(f"{peer}, ms" for peer in _PEERS), "Speed-up"


class Model(NamedTuple):
    name: str  # in `benchmarks.models`
    title: str
    batches: tuple[int, ...] = (1,)

    def inputs(self, batch: int) -> dict[str, Array]:
        rng = np.random.default_rng(2)
        if self.name != "minilm":
            return {"images": rng.standard_normal((batch, 3, 224, 224), np.float32)}
        tokens = rng.integers(1000, 30000, (batch, _TOKENS))
        mask, types = np.ones_like(tokens), np.zeros_like(tokens)
        return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": types}


RESNET50 = Model("resnet50", "ResNet-50", (1, 8))
MAIN = (
    Model("resnet18", "ResNet-18", (1, 16)),
    RESNET50,
    Model("mobilenetv2", "MobileNetV2", (1, 8)),
    Model("vit", "ViT-B/16"),
    Model("minilm", "MiniLM", (1, 32)),
)
FURTHER = (
    Model("efficientnet", "EfficientNet-B0"),
    Model("convnext", "ConvNeXt-T"),
    Model("densenet", "DenseNet-121"),
    Model("shufflenet", "ShuffleNetV2"),
    Model("deit", "DeiT-S"),
)


def among(models: Sequence[Model], names: Collection[str]) -> list[Model]:
    """All of them if there are no names."""
    return [model for model in models if model.name in names or not names]


def race(models: Sequence[Model], names: Collection[str], profile: bool) -> None:
    chosen = among(models, names)
    if profile:
        for model in chosen:
            for batch in model.batches:
                network = dp.load_onnx(model_file(model.name), profile=True)
                print(f"{model.title}, batch {batch}\n")
                print_profile(network.interpreter, partial(network, **model.inputs(batch)))
    elif chosen:
        timing.print_table(_HEADER, _rows(chosen))


def _rows(models: Sequence[Model]) -> Iterator[tuple[object, ...]]:
    speedups = []
    for model in models:
        network = dp.load_onnx(model_file(model.name))
        for batch in model.batches:
            inputs = model.inputs(batch)
            ours: dict[str, Action] = {model.title: partial(network, **inputs)}
            if model.name == "resnet18":
                ours[f"{model.title} as a script"] = _resnet18_script(inputs["images"])
            times = _medians(model, inputs, ours)
            peers = [times[peer] for peer in _PEERS]
            speedups.append(min(peers) / times[model.title])
            for title in ours:
                milliseconds = (f"{seconds * 1e3:.2f}" for seconds in (times[title], *peers))
                yield title, batch, *milliseconds, f"{min(peers) / times[title]:.2f}x"
    if len(models) > 1:
        yield "Geometric mean", "", "", "", "", f"{statistics.geometric_mean(speedups):.2f}x"


def _medians(model: Model, inputs: dict[str, Array], ours: dict[str, Action]) -> dict[str, float]:
    path = model_file(model.name)
    first = runtimes.onnx_runtime(path, inputs, runtimes.free_sizes(path, inputs))
    contenders = ours | dict(zip(_PEERS, (first, runtimes.openvino(path, inputs)), strict=True))
    expected = first()
    for name, run in contenders.items():
        compare(f"{model.title}, {name}", run(), expected)
    timing.medians(contenders, rounds=1, pause=0, turn=0.3)
    return timing.medians(contenders, turn=0.2)


def _resnet18_script(images: Array) -> Action:
    """scripts/networks/resnet18.daph, on the checkpoint that the ONNX file was made from."""
    from huggingface_hub import hf_hub_download

    it = importing("resnet18")
    file = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    it.run("model = readTensors($file);", {"file": file})

    def predict() -> object:
        it["X"] = images
        return it.eval("resnet18.predict(model, X)")

    return predict
