"""The ONNX files of the benchmarks: `python -m benchmarks.models [NAME...]` makes those not there.

They are kept in data/onnx, or in the folder that `ONNX_MODELS` names. Every batch size is free, and
so is the length of a sequence. Making them needs PyTorch, timm and transformers.
"""

import functools
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

FOLDER = Path(os.environ.get("ONNX_MODELS", Path(__file__).parents[2] / "data/onnx"))


@functools.cache
def vision_torch() -> Any:
    """PyTorch, ready for torchvision, whose wheel lacks two operators beside the CPU build."""
    import torch

    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
    return torch


def calibrated(network: Any, side: int) -> Any:
    """With the batch norm statistics of random pictures, so that activations stay of order 1."""
    torch = vision_torch()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.randn(4, 3, side, side))
    return network.eval()


def _export(network: Any, path: Path) -> None:
    torch = vision_torch()
    torch.onnx.export(
        network.eval(),
        (torch.randn(2, 3, 224, 224),),
        path,
        input_names=["images"],
        output_names=["scores"],
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        external_data=False,
        verbose=False,
    )


def _from_timm(name: str, path: Path) -> None:
    vision_torch()
    import timm

    _export(timm.create_model(name, pretrained=True), path)


def _mobilenet(path: Path) -> None:
    vision_torch().manual_seed(0)
    import torchvision

    _export(calibrated(torchvision.models.mobilenet_v2(), 224), path)


def _vit(path: Path) -> None:
    vision_torch()
    import transformers

    name = "google/vit-base-patch16-224"
    _export(transformers.AutoModelForImageClassification.from_pretrained(name), path)


def _minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


MAKERS: dict[str, Callable[[Path], None]] = {
    "minilm": _minilm,
    "resnet18": functools.partial(_from_timm, "resnet18.a1_in1k"),
    "resnet50": functools.partial(_from_timm, "resnet50.a1_in1k"),
    "mobilenetv2": _mobilenet,
    "vit": _vit,
}


def model_file(name: str) -> Path:
    if not (path := FOLDER / f"{name}.onnx").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        MAKERS[name](draft := path.with_suffix(".part.onnx"))
        draft.replace(path)
    return path


if __name__ == "__main__":
    for each in sys.argv[1:] or MAKERS:
        print(model_file(each), flush=True)
