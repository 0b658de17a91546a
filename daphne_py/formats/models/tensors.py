"""Named tensors in a safetensors file."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors

from daphne_kernels.reference.convert import from_bfloat16
from daphne_kernels.registry import Array
from daphne_kernels.system import memory
from daphne_py.diagnostics import DaphneError, counted, spelling_hint
from daphne_py.formats import atomic
from daphne_py.formats.problems import malformed, quoted, unfit
from daphne_py.values.dims import checked_shape
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.storage.base import Outline
from daphne_py.values.types import BOOL, F32, F64, SI8, SI32, SI64, UI8, UI32, UI64

# The 16-bit types widen, which loses nothing.
_TYPES = {
    "BOOL": BOOL,
    "I8": SI8,
    "U8": UI8,
    "I16": SI32,
    "U16": UI32,
    "I32": SI32,
    "U32": UI32,
    "I64": SI64,
    "U64": UI64,
    "F16": F32,
    "BF16": F32,
    "F32": F32,
    "F64": F64,
}
# Where cells lie otherwise than in memory. A bool may be any byte.
_STORED = {"BOOL": "u1", "I16": "i2", "U16": "u2", "F16": "f2", "BF16": "u2"}
_NAMES_SHOWN = 8
_LONGEST_HEADER = 100_000_000  # bytes; readers refuse more


def read(path: Path, name: str | None = None) -> dict[str, Matrix]:
    """The tensor of that name, or all of them in the file's order."""
    path.open("rb").close()  # the library reports every failure to open as a missing file
    try:
        with safetensors.safe_open(path, "np"), path.open("rb") as file:
            # The library checks the file. As a reader it would sort the names, refuse bfloat16,
            # and keep the whole file in memory beside the tensors.
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            data_start = file.tell()
            header.pop("__metadata__", None)
            if name is not None and name not in header:
                raise _unknown(name, sorted(header))

            def tensor(name: str) -> Matrix:
                stored, (start, _) = header[name]["dtype"], header[name]["data_offsets"]
                if (value_type := _TYPES.get(stored)) is None:
                    raise unfit(f"{quoted(name)} holds {stored} values, which no matrix can")
                require_room(shape := checked_shape(header[name]["shape"]), value_type)
                file.seek(data_start + start)
                dtype = np.dtype(_STORED.get(stored, value_type.dtype)).newbyteorder("<")
                cells = np.fromfile(file, dtype, shape[0] * shape[1]).reshape(shape)
                if stored == "BF16":
                    cells = from_bfloat16(cells)
                return Matrix(cells.astype(value_type.dtype, copy=False), value_type, shape)

            return {each: tensor(each) for each in (header if name is None else [name])}
    except (safetensors.SafetensorError, ValueError) as error:
        problem = f"it is damaged, or not a safetensors file ({error})"
        raise malformed(problem, _what_else(path)) from None


def _what_else(path: Path) -> str | None:
    """The two files that are most often taken for published weights."""
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; `git lfs pull` fetches the weights"
    if start.startswith(b"PK\x03\x04"):
        return "it is a ZIP archive, as `torch.save` writes; use `safetensors.torch.save_file`"
    return None


def outlines(path: Path) -> dict[str, Matrix] | None:
    """What `read` would give, without cells. None if it would fail."""
    try:
        with safetensors.safe_open(path, "np"), path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        return {
            name: Matrix(Outline(checked_shape(each["shape"])), _TYPES[each["dtype"]])
            for name, each in header.items()
        }
    except (safetensors.SafetensorError, KeyError):
        return None


def _unknown(name: str, names: Sequence[str]) -> DaphneError:
    listed = ", ".join(map(quoted, names[:_NAMES_SHOWN])) + ", ..." * (len(names) > _NAMES_SHOWN)
    hint = spelling_hint(name, names) or f"it has {counted(len(names), 'tensor')}: {listed}"
    return DaphneError("bad-argument", f"it has no tensor {quoted(name)}", hint=hint.rstrip(": "))


def write(path: Path, matrices: Mapping[str, Matrix]) -> None:
    if "__metadata__" in matrices:
        raise unfit("the format reserves the name `__metadata__`")
    arrays = {name: matrix.to_host().reshape(matrix.dims) for name, matrix in matrices.items()}
    with atomic.replacing(path) as file:
        file.writelines(pieces(arrays))


def pieces(arrays: Mapping[str, Array]) -> Iterator[bytes]:
    """A file's content, tensor by tensor. The library would hold two more copies of them all."""
    header, end = {}, 0
    widest_first = sorted(arrays, key=lambda name: -arrays[name].itemsize)  # so each is aligned
    for name in widest_first:
        cells, start, end = arrays[name], end, end + arrays[name].nbytes
        kind = "BOOL" if cells.dtype == bool else f"{cells.dtype.kind.upper()}{8 * cells.itemsize}"
        header[name] = {"dtype": kind, "shape": cells.shape, "data_offsets": (start, end)}
    text = json.dumps({name: header[name] for name in arrays}, ensure_ascii=False).encode()
    if len(text := text + b" " * (-len(text) % 8)) > _LONGEST_HEADER:
        raise unfit("the names of its tensors are too long")
    yield len(text).to_bytes(8, "little") + text
    for name in widest_first:
        memory.require(arrays[name].nbytes, "a tensor")
        yield arrays[name].tobytes()
