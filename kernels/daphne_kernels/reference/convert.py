"""Conversions between value types. Strings are Python objects in arrays of dtype object."""

import functools
import re
from typing import Any

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.gradient import unchanged
from daphne_kernels.registry import Array, Traits, operation_with

_NUMBER = re.compile(
    r"\s*[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|nan|inf|infinity)\s*",
    re.IGNORECASE | re.ASCII,
)
_INTEGER = re.compile(r"\s*[-+]?[0-9]{1,30}\s*", re.ASCII)
_limits = functools.cache(lambda dtype: (np.iinfo(dtype).min, np.iinfo(dtype).max))


@operation_with(Traits(cellwise=True, fusable=True))
def convert(cells: Array, dtype: np.dtype[Any]) -> Array:
    """Integers wrap, floats truncate and saturate, and any non-zero number is true."""
    if cells.dtype == dtype:
        return cells
    if dtype.kind == "O":
        pattern = "%f" if cells.dtype.kind == "f" else "%d"
        texts = [pattern % cell for cell in cells.ravel().tolist()]
        return np.array(texts, dtype).reshape(cells.shape)
    if cells.dtype.kind == "O":
        return np.array([_parse(text, dtype) for text in cells.flat], dtype).reshape(cells.shape)
    if cells.dtype.kind == "f" and dtype.kind in "iu":
        return _saturate(cells, dtype)
    return cells.astype(dtype)


convert.gradient = lambda result, cells, dtype: unchanged


def _saturate(cells: Array, dtype: np.dtype[Any]) -> Array:
    least, most = _limits(dtype)
    # The largest integer may have no float of its own; the power of two above it does.
    low, high = float(least), float(most + 1)
    smallest, largest = (cells.min(), cells.max()) if cells.size else (0, 0)
    if np.isnan(smallest):
        raise KernelError("domain", "cannot cast nan to an integer")
    if low <= smallest and largest < high:
        return cells.astype(dtype)
    result = np.where((low <= cells) & (cells < high), cells, 0).astype(dtype)
    result = np.where(cells < low, dtype.type(least), result)
    return np.where(cells >= high, dtype.type(most), result)


def _parse(text: str, dtype: np.dtype[Any]) -> float | int:
    shown = text if len(text) <= 40 else text[:37] + "..."
    if dtype.kind == "b" and text in ("true", "false"):
        return text == "true"
    if not _NUMBER.fullmatch(text):
        raise KernelError("domain", f'cannot cast the string "{shown}" to a number')
    if dtype.kind not in "iu":
        return float(text)
    number = int(text) if _INTEGER.fullmatch(text) else float(text)
    least, most = _limits(dtype)
    if not least - 1 < number < most + 1:
        raise KernelError("domain", f'"{shown}" is not from {least} to {most}')
    return int(number)


def from_bfloat16(bits: Array) -> Array:
    """NumPy lacks the type. It is the upper half of an f32."""
    return np.asarray(np.left_shift(bits, 16, dtype=np.uint32)).view(np.float32)
