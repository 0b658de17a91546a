"""The ONNX files of the benchmarks: `python -m benchmarks.models [NAME...]` makes those not there.

They are kept in data/onnx, or in the folder that `ONNX_MODELS` names. Every batch size is free, and
so is the length of a sequence. Making them needs PyTorch, timm and transformers.
"""

import functools
import os
import shutil
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

FOLDER = Path(os.environ.get("ONNX_MODELS", Path(__file__).parents[2] / "data/onnx"))


@functools.cache
def vision_torch() -> Any:
    """PyTorch, ready for torchvision, whose wheel lacks two operators beside the CPU build."""
    import torch

    # Beside its own kind of build it defines them itself, and twice is an error.
    is_mixed = "+cpu" in torch.__version__ and "+cpu" not in metadata.version("torchvision")
    for name in ("nms", "qnms") if is_mixed else ():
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


def _untrained(name: str, path: Path) -> None:
    """One of torchvision's architectures, or else of timm's."""
    vision_torch().manual_seed(0)
    import timm
    import torchvision

    if name in torchvision.models.list_models():
        network = torchvision.models.get_model(name)
    else:
        network = timm.create_model(name)
    # Untrained, ConvNeXt scales each block's output to nearly nothing, which would hide errors.
    for label, parameter in network.named_parameters():
        if label.endswith("layer_scale"):
            parameter.data.fill_(0.5)
    _export(calibrated(network, 224), path)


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
    "mobilenetv2": functools.partial(_untrained, "mobilenet_v2"),
    "vit": _vit,
    "efficientnet": functools.partial(_untrained, "efficientnet_b0"),
    "convnext": functools.partial(_untrained, "convnext_tiny"),
    "densenet": functools.partial(_untrained, "densenet121"),
    "shufflenet": functools.partial(_untrained, "shufflenet_v2_x1_0"),
    "deit": functools.partial(_untrained, "deit_small_patch16_224"),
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
