"""Importing ResNet-50, against loading it with `onnx` and writing its weights."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import safetensors.numpy

from benchmarks.models import model_file
from benchmarks.timing import medians, print_table
from daphne_py.onnx.importer import import_to_files

_PEAK = """
import re, sys
from pathlib import Path
from daphne_py.cli.main import main
main(["import", sys.argv[1], "-o", sys.argv[2], "--force"])
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


def _copy_weights(model: Path, target: Path) -> None:
    stored = onnx.load(model).graph.initializer
    safetensors.numpy.save_file({e.name: onnx.numpy_helper.to_array(e) for e in stored}, target)
    with target.open("rb") as file:
        os.fsync(file.fileno())


def main() -> None:
    model = model_file("resnet50")
    with tempfile.TemporaryDirectory() as folder:
        times = medians(
            {
                "ours": lambda: import_to_files(model, Path(folder), force=True),
                "plain": lambda: _copy_weights(model, Path(folder, "plain.safetensors")),
            },
            rounds=5,
        )
        printed = subprocess.check_output([sys.executable, "-c", _PEAK, model, folder])
    peak, size = int(printed.split()[-1]) * 1024, model.stat().st_size
    rows = (
        ("Time, ms", times["ours"] * 1e3, "`onnx.load` and writing", times["plain"] * 1e3),
        ("Peak memory of the whole command, MB", peak / 1e6, "the model's size", size / 1e6),
    )
    print_table(
        ("Measure", "Import", "Against", "", "Ratio", "Target"),
        ((what, f"{a:.0f}", peer, f"{b:.0f}", f"{a / b:.2f}x", "3x") for what, a, peer, b in rows),
    )
