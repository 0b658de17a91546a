"""Python values into scripts and back. Inputs are borrowed, and results are the caller's."""

import sys
from collections.abc import Callable, Mapping
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from daphne_kernels.backend import Backend
from daphne_kernels.errors import KernelError
from daphne_kernels.registry import Array
from daphne_py.diagnostics import DaphneError
from daphne_py.values.casts import to_scalar
from daphne_py.values.compute import moved_to
from daphne_py.values.containers import Dict, List, leaves, rebuilt, with_leaves
from daphne_py.values.dims import MOST_DIMS, shape_of
from daphne_py.values.frame import Frame
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix, Shape, is_unshared, require_room
from daphne_py.values.storage.dense import Dense
from daphne_py.values.storage.placed import Placed
from daphne_py.values.storage.sparse import MODEST_CELLS, Csr, held
from daphne_py.values.taped import bypass, source_of
from daphne_py.values.types import BY_DTYPE, OF_SCALAR, STR, UI64, ValueType
from daphne_py.values.value import Value

MAX_NESTING = 100
_HALF_FLOATS = "float16", "bfloat16"  # they become f32, which loses nothing
Import: TypeAlias = Callable[[Callable[..., Any]], Function]


class UnsupportedValue(DaphneError, TypeError):
    """A Python value that DaphneDSL has no counterpart for."""


def _refuse(what: str, complaint: str, hint: str | None = None) -> UnsupportedValue:
    return UnsupportedValue("unsupported-value", f"{what} {complaint}", hint=hint)


def from_python(
    value: Any,
    what: str,
    backend: Backend | None = None,
    functions: Import | None = None,
    shaped: bool = False,
) -> Value:
    """Borrows the value, which `what` names in an error. `functions` converts callables."""

    def borrowed(leaf: Any, what: str) -> Value:
        converted = _converted(leaf, what, backend, shaped)
        if type(converted) is Matrix and type(converted.storage) is Dense:
            converted.storage.array.flags.writeable = False
        return converted

    return _nested(value, what, borrowed, functions, {})


def _is_container(value: Any) -> bool:
    """SciPy's DOK matrices are dicts too."""
    return isinstance(value, list | tuple | Mapping) and not hasattr(value, "tocsr")


def _nested(
    value: Any,
    what: str,
    convert: Callable[[Any, str], Value],
    functions: Import | None,
    done: dict[int, tuple[Any, Value]],
    path: tuple[int | str, ...] = (),
) -> Value:
    """`done` has the containers converted so far, since one may be a member many times over."""
    if not _is_container(value):
        if functions and callable(value) and not hasattr(value, "__dask_graph__"):
            return functions(value)
        return convert(value, _at(path, what))
    if len(path) >= MAX_NESTING:
        raise _refuse(what, f"is nested more than {MAX_NESTING} deep, or holds itself")

    def member(key: int | str, each: Any) -> Value:
        return _nested(each, what, convert, functions, done, (*path, key))

    if id(value) not in done and isinstance(value, Mapping):
        if others := [key for key in value if not isinstance(key, str)]:
            raise _refuse(_at(path, what), f"has a key of type {_type_name(others[0])}, not str")
        entries = {str.__str__(key): member(key, each) for key, each in value.items()}
        done[id(value)] = value, Dict(entries)
    elif id(value) not in done:
        done[id(value)] = value, List([member(at, each) for at, each in enumerate(value)])
    return done[id(value)][1]


def _at(path: tuple[int | str, ...], what: str) -> str:
    return f"the member {''.join(f'[{key!r}]' for key in path)} of {what}" if path else what


def adopt(
    holder: list[Any],
    slot: int,
    what: str,
    backend: Backend | None = None,
    functions: Import | None = None,
    shaped: bool = False,
) -> None:
    """Makes a Python value in `holder` the script's own, copying it if Python can still see it."""

    def own(leaf: Any, what: str) -> Any:
        adopt(cell := [leaf], 0, what, backend, shaped=shaped)
        return cell[0]

    if _is_container(holder[slot]) or (functions and callable(holder[slot])):
        holder[slot] = _nested(holder[slot], what, own, functions, {})
        return
    holder[slot] = _converted(holder[slot], what, backend, shaped)
    if type(holder[slot]) is Matrix and type(holder[slot].storage) is not Dense:
        holder[slot] = holder[slot].copy()
    elif type(holder[slot]) not in OF_SCALAR:
        holder[slot] = _converted(taken(holder, slot, shaped=True), what, backend, shaped)


def _converted(value: Any, what: str, backend: Backend | None, shaped: bool) -> Value:
    """An array without dims is a scalar, unless it is to come back as it was."""
    if isinstance(value, np.generic):
        return to_scalar(_from_array(np.asarray(value), what), what)
    converted = _of_kind(value, what, backend)
    if type(converted) is Matrix and not (shaped or converted.dims):
        return to_scalar(converted, what)
    return converted


def _of_kind(value: Any, what: str, backend: Backend | None) -> Value:
    if isinstance(value, np.ndarray):
        return _from_array(value, what)
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise _refuse(what, "is an int that does not fit 64 bits")
        return int(value) if value < 2**63 else UI64.scalar(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if (scipy_sparse := sys.modules.get("scipy.sparse")) and scipy_sparse.issparse(value):
        return _from_scipy(value, what, backend)
    if hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns"):
        return _from_table(value, what)
    if (pandas := sys.modules.get("pandas")) and isinstance(
        value, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        return _from_series(pandas, value, what)
    if hasattr(value, "__dlpack__") or hasattr(value, "__dask_graph__"):
        return _from_tensor(value, what, backend)
    is_sized = hasattr(value, "__len__") and not isinstance(value, set | bytes)
    hint = "numpy.array() makes a matrix of it" if is_sized else None
    raise _refuse(what, f"has the unsupported type {_type_name(value)}", hint)


def _type_name(value: object) -> str:
    kind = type(value)
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


def _from_tensor(tensor: Any, what: str, backend: Backend | None) -> Matrix:
    try:
        if (torch := sys.modules.get("torch")) and isinstance(tensor, torch.Tensor):
            tensor = tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
        elif str(getattr(tensor, "dtype", "")) in _HALF_FLOATS and hasattr(tensor, "astype"):
            tensor = tensor.astype(np.float32)
        if backend and (array := backend.borrow(tensor)) is not None:
            if not backend.holds(array):
                return _from_array(array, what)
            if array.dtype == np.float16:  # DLPack alone does not tell the type beforehand
                array = array.astype(np.dtype(np.float32))
            shape = _shape_of(tensor if hasattr(tensor, "__dask_graph__") else array, what)
            return _in_two_dimensions(array, shape, what, backend)
        if hasattr(tensor, "__dask_graph__"):
            raise _refuse(what, "is a Dask collection", "a Dask array needs dask=client")
        return _from_array(np.from_dlpack(tensor), what)
    except UnsupportedValue:
        raise
    except KernelError as error:
        raise DaphneError(error.code, f"{what}: {error}") from None
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        on_gpu = not backend and hasattr(tensor, "__cuda_array_interface__")
        hint = 'an array on a GPU needs device="cuda"' if on_gpu else None
        complaint = f"is a {_type_name(tensor)} that cannot be shared: {error}"
        raise _refuse(what, complaint, hint) from error


def _from_scipy(matrix: Any, what: str, backend: Backend | None) -> Matrix:
    from daphne_kernels.sparse.construct import borrow

    value_type = _value_type(matrix.dtype, what)
    shape = _shape_of(matrix, what)
    try:
        entries = borrow(matrix.reshape(shape) if matrix.ndim > 2 else matrix)
        result = Matrix(held(entries, value_type, for_scipy=True), value_type, shape)
        return result.densified() if backend and backend.takes_all else result
    except KernelError as error:
        raise DaphneError(error.code, f"{what}: {error}") from None
    except ValueError as error:
        raise _refuse(what, f"is a damaged {_type_name(matrix)}: {error}") from error


def _from_array(array: Array, what: str) -> Matrix:
    if type(array) is not np.ndarray:
        if hasattr(array, "mask"):
            raise _refuse(what, f"has the unsupported type {_type_name(array)}", "use its filled()")
        array = np.asarray(array)
    if array.dtype.kind in "UT":
        array = array.astype(object)
    elif array.itemsize == 2 and array.dtype.name in _HALF_FLOATS:
        array = array.astype(np.float32)
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return _in_two_dimensions(array, _shape_of(array, what), what)


def _value_type(dtype: np.dtype[Any], what: str) -> ValueType:
    value_type = BY_DTYPE.get(dtype)
    if value_type is None:
        hint = "convert it with astype(), for example to float64 or int64"
        raise _refuse(what, f"has the unsupported type {dtype}", hint)
    return value_type


def _shape_of(array: Array, what: str) -> Shape:
    if array.ndim > MOST_DIMS:
        raise _refuse(what, f"has {array.ndim} dimensions, but a matrix has at most {MOST_DIMS}")
    return shape_of([int(size) for size in array.shape])


def _in_two_dimensions(
    array: Array, shape: Shape, what: str, backend: Backend | None = None
) -> Matrix:
    value_type = _value_type(array.dtype, what)
    if value_type is STR and (others := set(map(type, array.flat)) - {str, np.str_}):
        raise _refuse(what, f"has the unsupported type object, holding {others.pop().__name__}")
    cells = array.view() if array.ndim == 2 else array.reshape((shape[0], shape[1]))
    if backend:
        return Matrix(Placed(cells, backend, borrowed=True), value_type, shape)
    return Matrix(cells, value_type, shape)


def _from_series(pandas: Any, series: Any, what: str) -> Matrix:
    """Its values alone, as a table's column would give them."""
    if isinstance(series, pandas.MultiIndex):
        raise _refuse(what, "is a MultiIndex", "to_frame(index=False) makes a table of it")
    column = {str(getattr(series, "name", None) or 0): getattr(series, "array", series)}
    return _from_table(pandas.DataFrame(column, copy=False), what).columns[0]


def _with_plain_labels(table: Any) -> Any:
    """A pandas table with text for its labels, and for intervals and periods, as `cut` gives."""
    table = table.rename(columns=str)
    for at, dtype in enumerate(table.dtypes):
        inner = dtype.categories.dtype if dtype.name == "category" else dtype
        if inner.name.startswith(("interval", "period")):
            column = table.iloc[:, at].astype(object)
            table.isetitem(at, column.map(str).where(column.notna(), "").astype(object))
    return table


def _from_table(table: Any, what: str) -> Frame:
    import pyarrow as pa

    from daphne_py.values.arrow import from_arrow

    try:
        if hasattr(table, "index"):
            # A pandas index with a name is data, such as the keys of a grouping.
            has_name = any(name is not None for name in table.index.names)
            plain = table.reset_index() if has_name else table
            table = pa.Table.from_pandas(_with_plain_labels(plain), preserve_index=False)
        return from_arrow(pa.table(table))
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise _refuse(what, f"cannot be a frame: {error}") from error


def copied(value: Value, backend: Backend | None = None, shaped: bool = False) -> Any:
    """The value for Python, sharing nothing with the script's. Numbers come in `backend`."""
    if source_of(value):
        raise bypass()
    if isinstance(value, Matrix):
        storage = value.storage
        if type(storage) is Csr:
            is_dense = not storage.for_scipy and _fits_dense(value)
            cells = storage.dense_copy() if is_dense else _to_scipy(storage)
        elif backend and backend.takes_all and type(storage) is Dense and value.type is not STR:
            cells = backend.from_host(storage.array)
        else:
            cells = _exported(value.copy())
        return _with_dims(cells, value) if shaped else cells
    if isinstance(value, List | Dict):
        return rebuilt(value, [copied(leaf, backend, shaped) for leaf in leaves(value)], _plain)
    if isinstance(value, Function):
        return value.for_python()
    if isinstance(value, Frame):
        from daphne_py.values.arrow import to_arrow

        columns = [Matrix(copied(column.on_host()), column.type) for column in value.columns]
        return to_arrow(Frame(value.labels, columns))
    if isinstance(value, np.generic):
        return value.item()
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _with_dims(cells: Any, matrix: Matrix) -> Any:
    return cells if len(matrix.dims) == 2 else cells.reshape(matrix.dims)


def _plain(container: List | Dict, members: list[Any]) -> Any:
    if isinstance(container, Dict):
        return dict(zip(container.entries, members, strict=True))
    return members


def _to_scipy(storage: Csr) -> Any:
    from daphne_kernels.sparse.array import require_entries

    try:
        sparse = storage.merged()
        require_entries(sparse.shape, len(sparse.values))
    except KernelError as error:
        raise DaphneError(error.code, str(error)) from None
    result = sparse.stored.tocsr(copy=True)
    result.eliminate_zeros()
    return result


def _fits_dense(matrix: Matrix) -> bool:
    if matrix.size > MODEST_CELLS:
        return False
    try:
        require_room(matrix.shape, matrix.type)
    except KernelError:
        return False
    return True


def taken(
    holder: list[Any], slot: int, backend: Backend | None = None, shaped: bool = False
) -> Any:
    """Takes a value out of `holder`. A matrix is copied only if its cells are shared."""
    if isinstance(holder[slot], List | Dict):
        held = leaves(holder[slot])
        structure, holder[slot] = with_leaves(holder[slot], repeat(0)), None
        members = [taken(held, at, backend, shaped) for at in range(len(held))]
        return rebuilt(structure, members, _plain)
    alone = (
        type(holder[slot]) is Matrix and not holder[slot].is_sparse and is_unshared(holder, slot)
    )
    value, holder[slot] = holder[slot], None
    if not alone:
        return copied(value, backend, shaped)
    cells = _exported(moved_to(backend, value) if backend else value)
    return _with_dims(cells, value) if shaped else cells


def _exported(matrix: Matrix) -> Any:
    if type(storage := matrix.storage) is not Placed:
        return storage.to_host()
    try:
        return storage.backend.export(storage.array)
    except KernelError as error:
        raise DaphneError(error.code, str(error)) from None


def packed(results: list[Any], backend: Backend | None, shaped: bool) -> Any:
    """Results as Python returns them: None, one value or a tuple."""
    values = [taken(results, slot, backend, shaped) for slot in range(len(results))]
    return tuple(values) if len(values) > 1 else values[0] if values else None
