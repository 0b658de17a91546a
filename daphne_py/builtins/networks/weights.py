"""Weights and pictures

[Neural networks](neural-networks.md) shows these in use.
"""

import stat
from collections.abc import Sequence
from pathlib import Path

from daphne_kernels.registry import Array
from daphne_kernels.system import memory
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, to_numeric_matrix, to_text
from daphne_py.builtins.files import file_warner
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.formats.problems import naming, quoted
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Outline
from daphne_py.values.types import F32
from daphne_py.values.value import Value


def _path(filename: str) -> Path:
    if "\0" in filename:
        raise DaphneError("file", "a file's name cannot hold a zero byte")
    return Path(filename)


def _existing(filename: str) -> Path:
    """Opening a pipe could wait for ever."""
    if not stat.S_ISREG((path := _path(filename)).stat().st_mode):
        raise DaphneError("file", "it is not a regular file")
    return path


def _require_positive(function: str, **sizes: int) -> None:
    for name, size in sizes.items():
        if not size:
            raise DaphneError("bad-argument", f"`{name}` of {function} must be at least 1")


@builtin("readTensor", pure=False)
def read_tensor(site: Site, filename: str, name: str) -> Matrix:
    """One tensor of a safetensors file, as its first dimension x all the rest.

    A vector becomes a column. F16 and BF16 become f32, and 16-bit integers become 32-bit ones.
    """
    from daphne_py.formats.models import tensors

    with naming("read", filename):
        return tensors.read(_existing(filename), name)


@builtin("writeTensors", pure=False)
def write_tensors(site: Site, filename: str, *pairs: Value) -> None:
    """Writes a safetensors file: `writeTensors(filename, name, matrix, name, matrix, ...)`.

    A write that fails leaves the old file as it was.
    """
    from daphne_py.formats.models import tensors

    if not pairs or len(pairs) % 2:
        raise DaphneError("arguments", "writeTensors needs pairs of a name and a matrix")
    matrices: dict[str, Matrix] = {}
    for at in range(0, len(pairs), 2):
        name = to_text(pairs[at], f"argument {at + 2} of writeTensors, a tensor's name,")
        if name in matrices:
            raise DaphneError("bad-argument", f"two tensors have the name {quoted(name)}")
        matrices[name] = to_numeric_matrix(pairs[at + 1], f"the tensor {quoted(name)}")
    with naming("write", filename):
        tensors.write(_path(filename), matrices)


@builtin("readTkdnn", pure=False)
def read_tkdnn(
    site: Site,
    filename: str,
    num_rows: Count,
    num_cols: Count,
    num_channels: Count,
    extra_bias: bool,
    batch_norm: bool,
) -> tuple[Matrix, Matrix, Matrix, Matrix, Matrix, Matrix]:
    """A tkDNN layer's weights, in f32. Results: filter, bias, gamma, beta, mean and variance.

    The filter is numRows x numCols, and the others are columns of `numChannels` output channels.
    The layer is a convolution or deconvolution with that bias, and then `batch_norm2d` with an
    `eps` of 1e-5. What the file lacks is neutral, so the variance is 1 - 1e-5 without batch norm.
    """
    from daphne_py.formats.models import tkdnn

    _require_positive("readTkdnn", numRows=num_rows, numCols=num_cols, numChannels=num_channels)
    arrays: Sequence[Array | Outline]
    if site.context.executor.is_dry_run:
        arrays = [Outline(shape) for shape in ((num_rows, num_cols), *[(num_channels, 1)] * 5)]
    else:
        with naming("read", filename):
            path = _existing(filename)
            arrays = tkdnn.read(path, num_rows, num_cols, num_channels, extra_bias, batch_norm)
    filters, bias, gamma, beta, mean, variance = (Matrix(cells, F32) for cells in arrays)
    return filters, bias, gamma, beta, mean, variance


@builtin("readImage", pure=False)
def read_image(site: Site, filename: str, height: Count, width: Count) -> Matrix:
    """A picture as 1 x (3·height·width) in f32: red, green and blue, each from 0 to 1.

    It is turned upright, scaled to cover the size and cropped around its centre. Grey fills all
    three channels, and transparent parts are white.
    """
    _require_positive("readImage", height=height, width=width)
    if site.context.executor.is_dry_run:
        return Matrix(Outline((1, 3 * height * width)), F32)
    from daphne_py.formats.models import pictures

    memory.require(40 * height * width, f"a {height}x{width} picture")  # with Pillow's copies
    warn = file_warner(site, filename)
    with naming("read", filename):
        return Matrix(pictures.read(_existing(filename), height, width, warn).reshape(1, -1), F32)
