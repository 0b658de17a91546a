"""One translator for each operator. Importing this package registers them all."""

from daphne_py.onnx.operators import (
    arithmetic,
    indexing,
    layers,
    reductions,
    resizing,
    shapes,
    windows,
)
from daphne_py.onnx.operators.registry import TRANSLATORS

__all__ = [
    "TRANSLATORS",
    "arithmetic",
    "indexing",
    "layers",
    "reductions",
    "resizing",
    "shapes",
    "windows",
]
