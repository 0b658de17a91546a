"""Weights and pictures

[Neural networks](neural-networks.md) shows these in use.
"""

import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from daphne_kernels.registry import Array
from daphne_kernels.system import memory
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, to_numeric_matrix, to_text
from daphne_py.builtins.files import file_warner
from daphne_py.builtins.literals import single_cell
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.formats.problems import naming, quoted
from daphne_py.values.compute import moved_to
from daphne_py.values.containers import Dict, List, leaves
from daphne_py.values.dims import checked_shape, shape_of
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Outline
from daphne_py.values.types import F32, OF_SCALAR, STR
from daphne_py.values.value import Value

_MOST_TENSORS = 1_000_000  # about what the 100 MB of the format's header can describe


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
    """One tensor of a safetensors file, with its [dims](dims.md).

    F16 and BF16 become f32, and 16-bit integers become 32-bit ones.
    """
    from daphne_py.formats.models import tensors

    with naming("read", filename):
        return tensors.read(_existing(filename), name)[name]


@builtin("readTensors", pure=False)
def read_tensors(site: Site, filename: str) -> Dict:
    """All tensors of a safetensors file, as a dict in the file's order."""
    from daphne_py.formats.models import tensors

    with naming("read", filename):
        found = tensors.read(_existing(filename))
    if backend := site.backend:
        found = {name: moved_to(backend, matrix) for name, matrix in found.items()}
    return Dict(found)


@builtin("writeTensors", pure=False)
def write_tensors(site: Site, filename: str, *tensors: Value) -> None:
    """Writes a safetensors file, from one dict or from pairs of a name and a matrix.

    Members of nested dicts and lists get names such as `blocks.0.weight`. A number becomes a
    tensor without dims. A write that fails leaves the old file as it was.
    """
    from daphne_py.formats.models.tensors import write

    if len(tensors) == 1 and isinstance(tensors[0], Dict):
        pending = list(tensors[0].entries.items())
    elif tensors and not len(tensors) % 2:
        what = "argument {} of writeTensors, a tensor's name,"
        names = [to_text(tensors[at], what.format(at + 2)) for at in range(0, len(tensors), 2)]
        pending = list(zip(names, tensors[1::2], strict=True))
    else:
        raise DaphneError("arguments", "writeTensors needs a dict, or pairs of a name and a matrix")
    matrices: dict[str, Matrix] = {}
    for name, value in _flattened(pending):
        if name in matrices:
            raise DaphneError("bad-argument", f"two tensors have the name {quoted(name)}")
        if OF_SCALAR.get(type(value), STR) is not STR:
            value = site.with_dims(single_cell(site, value), shape_of(()))
        matrices[name] = to_numeric_matrix(value, f"the tensor {quoted(name)}")
    with naming("write", filename):
        write(_path(filename), matrices)


def _flattened(named: list[tuple[str, Value]]) -> Iterator[tuple[str, Value]]:
    """What the containers among them hold, with dotted names."""
    if len(leaves(List(value for _, value in named))) > _MOST_TENSORS:
        raise DaphneError("too-large", f"a file can hold at most {_MOST_TENSORS} tensors")
    pending = named[::-1]
    while pending:
        name, value = pending.pop()
        if isinstance(value, Dict | List):
            members = value.entries.items() if type(value) is Dict else enumerate(value.elements)
            pending += reversed([(f"{name}.{key}", member) for key, member in members])
        else:
            yield name, value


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
    """A picture with dims 1, 3, height, width in f32: red, green and blue, each from 0 to 1.

    It is turned upright, scaled to cover the size and cropped around its centre. Grey fills all
    three channels, and transparent parts are white.
    """
    _require_positive("readImage", height=height, width=width)
    shape = checked_shape((1, 3, height, width))
    if site.context.executor.is_dry_run:
        return Matrix(Outline(shape), F32)
    from daphne_py.formats.models import pictures

    memory.require(40 * height * width, f"a {height}x{width} picture")  # with Pillow's copies
    warn = file_warner(site, filename)
    with naming("read", filename):
        cells = pictures.read(_existing(filename), height, width, warn)
    return Matrix(cells.reshape(shape), F32, shape)
