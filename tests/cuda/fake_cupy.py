"""A stand-in for CuPy, for tests of where matrices live. NumPy does the arithmetic.

Its arrays refuse to mix with NumPy's, it has only the names and keywords in the tables below, and
it goes wrong where CuPy does. test_with_cupy_api.py checks the tables against the real thing.
"""

import contextlib
import functools
import operator
import sys
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

__version__ = "14.2.0"

_REDUCTION = "axis out keepdims"
# Each name with the keywords that it takes.
FUNCTIONS = {
    **dict.fromkeys(["where", "ix_", "isneginf", "flatnonzero", "broadcast_to", "diagflat"], ""),
    **dict.fromkeys(["reshape", "transpose", "triu", "tril", "linalg.solve", "linalg.norm"], ""),
    **dict.fromkeys(["zeros", "ones", "full", "eye", "arange", "tri"], "dtype"),
    **dict.fromkeys(["empty_like", "zeros_like", "ones_like"], "dtype shape"),
    **dict.fromkeys(["ascontiguousarray", "asfortranarray"], "dtype"),
    **dict.fromkeys(["concatenate", "count_nonzero", "take"], "axis"),
    **dict.fromkeys(["matmul", "dot"], "out"),
    "argsort": "axis kind",
    "empty": "dtype order",
}
METHODS = {
    **dict.fromkeys(["min", "max", "any", "all"], _REDUCTION),
    **dict.fromkeys(["sum", "prod", "mean"], _REDUCTION + " dtype"),
    **dict.fromkeys(["cumsum", "cumprod"], "axis dtype out"),
    **dict.fromkeys(["reshape", "ravel", "transpose", "swapaxes", "diagonal", "view", "fill"], ""),
    **dict.fromkeys(["item", "tolist"], ""),
    "copy": "order",
    "astype": "order copy",
    "take": "axis",
}
ATTRIBUTES = "shape", "size", "ndim", "dtype", "strides", "nbytes", "itemsize"
UFUNC_METHODS = {"__call__": "out dtype casting", "reduce": _REDUCTION + " dtype"}
DTYPES = "float32", "float64", "int32", "int64", "bool_"

USED = set()  # (name, number of positional arguments, keywords) of each call
TRANSFERS = []  # ("up" or "down", shape) of each array that crossed
state = SimpleNamespace(total_bytes=16 << 30, free_bytes=16 << 30, linalg="ignore", waits=0)


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,}).")


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class CompileException(Exception):
    pass


class ndarray(NDArrayOperatorsMixin):
    __array_priority__ = 100

    def __init__(self, host, base=None):
        if base is None and host.nbytes > state.free_bytes:
            raise OutOfMemoryError(host.nbytes, 0)
        self.host, self.base = host, base

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return getattr(self.host, name)
        if name not in METHODS:
            raise AttributeError(f"the stand-in for cupy.ndarray has no {name}")
        method = _QUIRKS.get(name) or getattr(np.ndarray, name)
        return functools.partial(_call, f"ndarray.{name}", METHODS[name], method, self)

    @property
    def T(self):
        return self.transpose()

    @property
    def flags(self):
        flags = self.host.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host.ctypes.data, host=self.host)

    @property
    def device(self):
        return SimpleNamespace(id=0)

    @property
    def __cuda_array_interface__(self):
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (self.data.ptr, False)}

    def get(self, order="C"):
        TRANSFERS.append(("down", self.shape))
        return self.host.copy(order)

    def set(self, cells):
        assert (type(cells), cells.shape, cells.dtype) == (np.ndarray, self.shape, self.dtype)
        assert self.host.flags.forc, "Cannot set to non-contiguous array"
        TRANSFERS.append(("up", self.shape))
        self.host[...] = cells

    def __array__(self, *args, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack__(self, **keywords):
        raise BufferError("the memory is on a CUDA device")

    def __dlpack_device__(self):
        return 2, 0

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        if "out" in keywords:
            (keywords["out"],) = keywords["out"]
        if ufunc.__name__.startswith(("greater", "less", "equal", "not_equal")):
            inputs = [x.item() if type(x) is np.ndarray and not x.ndim else x for x in inputs]
        return _ufunc(ufunc.__name__, method, *inputs, **keywords)

    def __array_function__(self, function, types, args, keywords):
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return _function(name)(*args, **keywords) if name in FUNCTIONS else NotImplemented

    def __getitem__(self, key):
        return _wrap(self.host[_wrapped_around(key, self.shape)], [self])

    def __setitem__(self, key, value):
        key, value = _wrapped_around(key, self.shape), _unwrap(value, [])
        if not any(isinstance(part, np.ndarray) for part in key):
            # A scalar that equals 0 is written by clearing the bytes.
            clears = np.isscalar(value) and value == 0 and self.host[key].flags.c_contiguous
            self.host[key] = 0 if clears else value
            return
        # Any one of several writers to a cell may win. Here it is the first; in NumPy, the last.
        cells = np.arange(self.size).reshape(self.shape)[key]
        self.host.flat[cells.ravel()[::-1]] = np.broadcast_to(value, cells.shape).ravel()[::-1]

    def __len__(self):
        return len(self.host)

    def __bool__(self):
        return bool(self.host)

    def __int__(self):
        return int(self.host)

    def __float__(self):
        return float(self.host)

    def __format__(self, spec):
        return format(self.host, spec)


def _wrapped_around(key, shape):
    """CuPy does not check positions that come in arrays."""
    parts = [_unwrap(part, []) for part in (key if isinstance(key, tuple) else (key,))]
    for axis, part in enumerate(parts):
        if isinstance(part, np.ndarray) and part.dtype.kind in "iu" and part.size:
            parts[axis] = part % shape[axis]
    return tuple(parts)


def _unwrap(value, seen):
    if isinstance(value, ndarray):
        if value.size >= 2**31:
            raise AssertionError("CuPy's kernels may overflow silently on this array")
        seen.append(value)
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, tuple | list):
        return type(value)(_unwrap(each, seen) for each in value)
    return value


def require_scalar_type(value):
    """Kernels take Python's own numbers and NumPy's, but no subclass."""
    is_known = isinstance(value, np.generic) or type(value) in (bool, int, float)
    if isinstance(value, int | float) and not is_known:
        raise TypeError(f"Unsupported type {type(value)}")


def _owner(host):
    return host if host.base is None else host.base


def _wrap(result, operands):
    if isinstance(result, tuple):
        return tuple(_wrap(each, operands) for each in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    result = np.asarray(result)
    for operand in operands:
        if result is operand.host:
            return operand
        if result.base is _owner(operand.host):
            return ndarray(result, operand if operand.base is None else operand.base)
    return ndarray(result)


def _call(name, allowed, function, /, *args, **keywords):
    if unknown := keywords.keys() - allowed.split():
        raise TypeError(f"{name} takes no {unknown}")
    USED.add((name, len(args), tuple(keywords)))
    operands = []
    args = _unwrap(args, operands)
    keywords = {key: _unwrap(value, operands) for key, value in keywords.items()}
    with np.errstate(all="ignore"):
        return _wrap(function(*args, **keywords), operands)


def _ufunc(name, method, /, *args, **keywords):
    if method not in UFUNC_METHODS or (method == "reduce" and name not in ("add", "multiply")):
        raise NotImplementedError(f"`cupy_{name}.{method}` is not supported yet")
    if method == "reduce":
        function = getattr(np, name).reduce
        return _call(f"{name}.reduce", UFUNC_METHODS[method], function, *args, **keywords)

    for each in args:
        require_scalar_type(each)

    def compiled(*operands, out=None, **options):
        function = _QUIRKS.get(name) or getattr(np, name)
        result = _flushed(function(*map(_flushed, operands), **options))
        if out is None:
            return result
        np.copyto(out, result)
        return out

    return _call(name, UFUNC_METHODS[method], compiled, *args, **keywords)


def _flushed(values):
    if getattr(values, "dtype", None) != np.float32:
        return values
    return np.where(np.abs(values) < np.finfo(np.float32).tiny, values * 0, values)


def _astype(values, dtype, **options):
    values = values if values.dtype == dtype else _flushed(values)
    if values.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        inside = np.nan_to_num(values).astype(np.longdouble).clip(limits.min, limits.max)
        return inside.astype(dtype)
    return values.astype(dtype, **options)


def _fmod(left, right):
    """Integers go through doubles, and lose their low bits."""
    dtype = np.fmod(left, right).dtype
    if dtype.kind == "f":
        return np.fmod(left, right)
    return np.nan_to_num(np.fmod(left, right, dtype=np.float64)).astype(dtype)


def _floor_divide(left, right):
    if np.result_type(left, right).kind == "f":
        return np.floor(left / right)
    return np.floor_divide(left, right)


def _power(left, right, **options):
    if options.get("dtype", np.result_type(left, right)) not in (np.float32, np.float64):
        return np.where(right < 0, 0, np.power(left, np.maximum(right, 0)))
    # CUDA's pow is not correctly rounded, even where the result is a whole number.
    exact = np.power(left, right, **options)
    return np.where(np.isfinite(exact) & (np.abs(exact) > 1), np.nextafter(exact, 0), exact)


def _extreme(pick, zero_sign):
    """Of 0 and -0, CUDA picks by sign and not by position."""

    def run(left, right):
        result = pick(left, right)
        if result.dtype.kind != "f":
            return result
        return np.where((left == 0) & (right == 0), zero_sign(left, right), result)

    return run


def _argsort(values, **options):
    """A radix sort, to which a NaN with its sign set is the least of all."""
    if 2 * values.nbytes > state.free_bytes:
        raise MemoryError("std::bad_alloc")
    order = np.argsort(values, **options)
    comes_first = (np.isnan(values) & np.signbit(values))[order]
    return np.concatenate((order[comes_first], order[~comes_first]))


def _matmul(left, right, **options):
    if left.dtype.kind != "f" and len(left) > 65_535 * 128:
        raise RuntimeError("CUDA_ERROR_INVALID_VALUE: invalid argument")  # too tall a grid
    return np.matmul(left, right, **options)


def _solve(system, right_side):
    try:
        return np.linalg.solve(system, right_side)
    except np.linalg.LinAlgError:
        if state.linalg == "raise":
            raise
        return np.full_like(right_side, np.nan)


def _filled(shape, value, dtype=None):
    size = int(np.prod(shape, dtype=object)) * np.dtype(dtype or type(value)).itemsize
    if size > state.free_bytes:
        raise OutOfMemoryError(size, 0)
    return np.full(shape, value, dtype)


def _empty(shape, dtype=float, order="C"):
    """Fresh device memory is not zero."""
    return _filled(shape, np.nan if np.dtype(dtype).kind == "f" else 85, dtype).copy(order)


_QUIRKS = {
    "astype": _astype,
    "fmod": _fmod,
    "floor_divide": _floor_divide,
    "remainder": lambda left, right: left - _floor_divide(left, right) * right,
    "power": _power,
    "minimum": _extreme(np.minimum, lambda left, right: -(-left + -right)),
    "maximum": _extreme(np.maximum, operator.add),
    "argsort": _argsort,
    "matmul": _matmul,
    "linalg.solve": _solve,
    "full": _filled,
    "empty": _empty,
}


def _function(name):
    function = _QUIRKS.get(name) or operator.attrgetter(name)(np)
    return functools.partial(_call, name, FUNCTIONS[name], function)


def __getattr__(name):
    if name in FUNCTIONS:
        return _function(name)
    if name in DTYPES:
        return getattr(np, name)
    if isinstance(getattr(np, name, None), np.ufunc):
        return functools.partial(_ufunc, name, "__call__")
    if name == "RawModule":
        from cuda.emulator import RawModule

        return RawModule
    raise AttributeError(f"the stand-in for cupy has no {name}")


def asarray(array, dtype=None):
    USED.add(("asarray", 1, ("dtype",)))
    if isinstance(array, ndarray):
        return array.astype(dtype or array.dtype, copy=False)
    host = np.array(array, dtype)
    if host.dtype.kind not in "biuf":
        raise ValueError(f"Unsupported dtype {host.dtype}")
    TRANSFERS.append(("up", host.shape))
    return ndarray(host)


def asnumpy(array):
    return array.get() if isinstance(array, ndarray) else np.asarray(array)


def from_dlpack(tensor):
    """`tensor` has its memory in `.host`. As in CuPy, the result has no base to tell of it."""
    USED.add(("from_dlpack", 1, ()))
    return ndarray(tensor.host.view())


@contextlib.contextmanager
def _errstate(*, linalg):
    with patch.object(state, "linalg", linalg):
        yield


def _synchronize():
    state.waits += 1


linalg = SimpleNamespace(solve=_function("linalg.solve"), norm=_function("linalg.norm"))
cupyx = SimpleNamespace(errstate=_errstate)
cuda = SimpleNamespace(
    compiler=SimpleNamespace(CompileException=CompileException),
    Device=lambda: SimpleNamespace(compute_capability="90"),
    get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        deviceSynchronize=_synchronize,
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: {
            "name": b"stand-in",
            "major": 9,
            "minor": 0,
            "multiProcessorCount": 132,
        },
        memGetInfo=lambda: (state.free_bytes, state.total_bytes),
    ),
)


def _copy_source(program, buffer):
    buffer[:] = program
    return (0,)


# Its "cubin" is the source, and its symbols are the names as written. The emulator compiles them.
nvrtc = SimpleNamespace(
    nvrtcVersion=lambda: (0, 0, 0),
    nvrtcGetSupportedArchs=lambda: (0, [80, 90]),
    nvrtcCreateProgram=lambda source, *_: (0, source),
    nvrtcGetLoweredName=lambda program, name: (0, name),
    nvrtcGetCUBINSize=lambda program: (0, len(program)),
    nvrtcGetCUBIN=_copy_source,
    nvrtcGetProgramLogSize=lambda program: (0, 0),
    **dict.fromkeys(["nvrtcAddNameExpression", "nvrtcCompileProgram"], lambda *_: (0,)),
    **dict.fromkeys(["nvrtcGetProgramLog", "nvrtcDestroyProgram"], lambda *_: (0,)),
)


@contextlib.contextmanager
def installed():
    """Makes `import cupy` give this module, and leaves our own kernels to the emulator."""
    stand_ins = {"cupy": sys.modules[__name__], "cupyx": cupyx, "cuda.bindings.nvrtc": nvrtc}
    real = {name: sys.modules[name] for name in stand_ins if name in sys.modules}
    sys.modules.update(stand_ins)
    TRANSFERS.clear()
    try:
        yield sys.modules[__name__]
    finally:
        for name in stand_ins:
            del sys.modules[name]
        sys.modules.update(real)
